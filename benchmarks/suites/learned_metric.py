"""The learned metric beside LightGBM with default parameters.

`python -m benchmarks learned_metric` times fitting. `python -m benchmarks.suites.learned_metric` prints the test score
of the default `evaluate`, of plain k-NN and of LightGBM, all on the same splits.
"""

import argparse
import re
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.datasets import make_classification
from sklearn.metrics import accuracy_score, r2_score
lazy import lightgbm

import nearkin
from benchmarks.datasets import SHARED_DATA_DIRECTORY
from benchmarks.definitions import Benchmark, TimedCall
lazy from nearkin.workflow.config import DataSource, SearchSpace
lazy from nearkin.workflow.evaluate import evaluate_models
lazy from nearkin.workflow.models.pipeline import find_learned_metric
lazy from nearkin.workflow.task import Task, load_task

TEST_FRACTION = 0.2
CLASSIFICATION_DIRECTORY = SHARED_DATA_DIRECTORY / "benchmark_tables"
REGRESSION_LABELS = {
    SHARED_DATA_DIRECTORY / "tables/winequality-red.csv": "quality",
    CLASSIFICATION_DIRECTORY / "adult.csv": "age",
}


def load_table(name: str) -> tuple[np.ndarray, np.ndarray]:
    data = nearkin.read(CLASSIFICATION_DIRECTORY / f"{name}.csv", "target")
    return nearkin.TablePreparation().fit_transform(data.X), data.y


def generate_table(row_count: int) -> tuple[np.ndarray, np.ndarray]:
    return make_classification(row_count, 20, n_informative=8, n_clusters_per_class=8, random_state=0)


def prepare_learned_metric(X: np.ndarray, y: np.ndarray) -> TimedCall:
    return partial(nearkin.features.LearnedMetric().fit_transform, X, y)


def prepare_lightgbm(X: np.ndarray, y: np.ndarray) -> TimedCall:
    return partial(lightgbm.LGBMClassifier(verbose=-1).fit, X, y)


LOADERS = {
    **{name: partial(load_table, name) for name in ("pima", "spambase", "letter", "adult")},
    **{f"{row_count:,} × 20": partial(generate_table, row_count) for row_count in (100_000, 1_000_000)},
}
BENCHMARKS = [
    Benchmark(f"Fit, {name}", nearkin=prepare_learned_metric, load_inputs=loader, peers={"LightGBM": prepare_lightgbm})
    for name, loader in LOADERS.items()
]


def predict_with_lightgbm(task: Task) -> np.ndarray:
    """Categorical columns are passed as such, so LightGBM uses its native categorical splits."""
    table = pd.concat([pd.DataFrame(task.train.X), pd.DataFrame(task.test.X)], ignore_index=True)
    table.columns = [f"column_{index}" for index in range(table.shape[1])]
    table = table.astype(dict.fromkeys(table.select_dtypes(exclude="number").columns, "category"))
    model_class = lightgbm.LGBMRegressor if task.is_regression else lightgbm.LGBMClassifier
    train_count = len(task.train)
    return model_class(n_jobs=1, verbose=-1).fit(table[:train_count], task.train.y).predict(table[train_count:])


def score_models(path: Path, label: str, *, seed: int, is_regression: bool) -> dict[str, float]:
    """Return each model's accuracy or R² in percent, and the CPU time of the default model."""
    space = SearchSpace(seed=seed, is_regression=is_regression)
    task = load_task(DataSource(path, {"label": label}), space, TEST_FRACTION)
    start_time = time.process_time()
    (evaluation,) = evaluate_models(task)
    cpu_seconds = time.process_time() - start_time
    plain_space = replace(task.space, values={"metric": ["euclidean"]})  # any setting turns the learned metric off
    (plain_evaluation,) = evaluate_models(replace(task, space=plain_space))
    score = partial(r2_score if is_regression else accuracy_score, task.test.y)
    return {
        "plain k-NN": 100 * score(plain_evaluation.predictions),
        "LightGBM": 100 * score(predict_with_lightgbm(task)),
        "default": 100 * score(evaluation.predictions),
        "learned metric used": find_learned_metric(evaluation.model.steps) is not None,
        "CPU seconds": cpu_seconds,
    }


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.suites.learned_metric", description=__doc__)
    parser.add_argument("--only", default="", metavar="REGEX", help="the tables to run")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0], help="the splits to average")
    parser.add_argument(
        "--regression", nargs="*", metavar="FILE:LABEL", help="run the regression tables, and these too"
    )
    arguments = parser.parse_args()
    is_regression = arguments.regression is not None
    if is_regression:
        extra_tables = (table.rsplit(":", 1) for table in arguments.regression)
        labels = REGRESSION_LABELS | {Path(path): label for path, label in extra_tables}
    else:
        labels = dict.fromkeys(sorted(CLASSIFICATION_DIRECTORY.glob("*.csv")), "target")
    results = {}
    for path, label in labels.items():
        if re.search(arguments.only, path.stem):
            scores = [score_models(path, label, seed=seed, is_regression=is_regression) for seed in arguments.seeds]
            results[path.stem] = pd.DataFrame(scores).mean()
    table = pd.DataFrame(results).T
    table.loc["mean"] = table.mean()
    print(table.round(2).to_string())


if __name__ == "__main__":
    main()
