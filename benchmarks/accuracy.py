"""Print the accuracy of each feature set on each named data set, and the whole command's time, as a Markdown table."""

import argparse
import json
import re
import subprocess
import sys
import time

FEATURES_BY_DATASET = {
    "mnist": ["pixels", "deskew", "hog", "deskew,hog", "ink,strokes", "handwriting"],
    "fashion-mnist": ["pixels", "pca:100", "hog", "patches"],
    "cifar10": ["pixels", "color", "hog", "hog+color", "patches"],
}


def evaluate_features(dataset: str, features: str) -> str:
    """Run `nearkin evaluate`, and return its table row."""
    command = [sys.executable, "-m", "nearkin", "evaluate", dataset, "--features", features, "--json"]
    start_time = time.perf_counter()
    result = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    return f"| {dataset} | `{features}` | {result['accuracy']:.2%} | {time.perf_counter() - start_time:.0f} |"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.accuracy", description=__doc__)
    parser.add_argument("--only", default="", metavar="REGEX", help='the rows to run, matched with "DATASET FEATURES"')
    pattern = parser.parse_args().only
    print("| Data | Features | Accuracy | Seconds |\n|---|---|---|---|", flush=True)
    for dataset, feature_sets in FEATURES_BY_DATASET.items():
        for features in feature_sets:
            if re.search(pattern, f"{dataset} {features}"):
                print(evaluate_features(dataset, features), flush=True)


if __name__ == "__main__":
    main()
