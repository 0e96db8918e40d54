"""MNIST: compare pixels, HOG and PCA, and find the number of dimensions at which a kd-tree stops helping.

python examples/handwritten_digits.py [--train 60000] [--test 10000]
"""

import argparse
import time

from sklearn.pipeline import make_pipeline

import nearkin
from nearkin.features import HOG, PCA, Deskew, Pixels

K = 3
COMPONENT_COUNTS = (2, 4, 8, 16, 32, 64)

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--train", type=int, default=60_000)
parser.add_argument("--test", type=int, default=10_000)
options = parser.parse_args()

dataset = nearkin.read("mnist")
train_images = dataset.X[: options.train]
train_labels = dataset.y[: options.train]
test_images = dataset.test.X[: options.test]
test_labels = dataset.test.y[: options.test]

print(f"| Features | Accuracy, k = {K} |\n|---|---|")
pipelines = {"pixels": [Pixels()], "PCA to 50": [PCA(50)], "HOG": [HOG()], "deskew, then HOG": [Deskew(), HOG()]}
for name, steps in pipelines.items():
    model = make_pipeline(*steps, nearkin.KNeighborsClassifier(K)).fit(train_images, train_labels)
    print(f"| {name} | {model.score(test_images, test_labels):.2%} |")


def time_search(X, Q, algorithm):
    """Return the milliseconds to build and search, and the method that the index used."""
    for _ in range(2):  # the first run may compile kernels
        start_time = time.perf_counter()
        index = nearkin.Index(X, algorithm=algorithm)
        index.search(Q, K)
    return round(1000 * (time.perf_counter() - start_time)), index.method


print("\n| Components | Accuracy | kd_tree, ms | brute, ms | auto, ms | auto's method |\n|---|---|---|---|---|---|")
pca = PCA(max(COMPONENT_COUNTS)).fit(train_images)
train_components = pca.transform(train_images)
test_components = pca.transform(test_images)
for component_count in COMPONENT_COUNTS:
    X = train_components[:, :component_count]
    Q = test_components[:, :component_count]
    accuracy = nearkin.KNeighborsClassifier(K).fit(X, train_labels).score(Q, test_labels)
    tree_ms, _ = time_search(X, Q, "kd_tree")
    brute_ms, _ = time_search(X, Q, "brute")
    auto_ms, method = time_search(X, Q, "auto")
    print(f"| {component_count} | {accuracy:.2%} | {tree_ms} | {brute_ms} | {auto_ms} | {method} |")
