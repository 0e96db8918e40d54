"""The course exercise on CIFAR-10: compute distances in four ways, choose k by cross-validation, and plot errors.

python examples/cifar10_exercise.py [--train 5000] [--test 500]
"""

import argparse
import time

import numpy as np
from matplotlib.figure import Figure
from sklearn.model_selection import KFold

import nearkin

CLASS_NAMES = np.array(["plane", "car", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck"])
K_VALUES = [1, 3, 5, 8, 10, 12, 15, 20, 50, 100]
PLOTTED_ERROR_COUNT = 4
PLOTTED_NEIGHBOR_COUNT = 6

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--train", type=int, default=5000)
parser.add_argument("--test", type=int, default=500)
options = parser.parse_args()

dataset = nearkin.read("cifar10")
train_images = dataset.X[: options.train]
train_labels = dataset.y[: options.train]
test_images = dataset.test.X[: options.test]
test_labels = dataset.test.y[: options.test]
# NumPy needs floats, because uint8 subtraction wraps around.
X = train_images.reshape(len(train_images), -1).astype(np.float64)
Q = test_images.reshape(len(test_images), -1).astype(np.float64)


def compute_with_two_loops():
    return np.array([[np.sqrt(np.sum((query - row) ** 2)) for row in X] for query in Q])


def compute_with_one_loop():
    return np.array([np.sqrt(np.sum((X - query) ** 2, axis=1)) for query in Q])


def compute_without_loops():
    # Exact only because pixels are small integers. With other floats, this sum suffers from cancellation.
    return np.sqrt((Q**2).sum(axis=1)[:, None] + (X**2).sum(axis=1) - 2 * Q @ X.T)


def compute_with_nearkin():
    return nearkin.pairwise_distances(test_images, train_images)


expected_distances = compute_with_nearkin()  # the first call compiles the kernel
for compute_distances in (compute_with_two_loops, compute_with_one_loop, compute_without_loops, compute_with_nearkin):
    start_time = time.perf_counter()
    distances = compute_distances()
    print(f"{compute_distances.__name__:24}{time.perf_counter() - start_time:8.3f} s")
    np.testing.assert_array_equal(distances, expected_distances)

model = nearkin.KNeighborsClassifierCV(K_VALUES, cv=KFold(5)).fit(train_images, train_labels)
results = model.cv_results_
for k, mean, std in zip(K_VALUES, results["mean_test_score"], results["std_test_score"], strict=True):
    print(f"k = {k:<4}{mean:.1%} ± {std:.1%}")
predictions = model.predict(test_images)
correct_count = np.sum(predictions == test_labels)
print(f"With k = {model.n_neighbors_}, {correct_count} of {len(test_images)} test images are classified correctly.")

error_indices = np.flatnonzero(predictions != test_labels)[:PLOTTED_ERROR_COUNT]
_, neighbor_indices = model.kneighbors(test_images[error_indices], PLOTTED_NEIGHBOR_COUNT)
figure = Figure(figsize=(8, 5), layout="constrained")
axes_grid = figure.subplots(len(error_indices), 1 + PLOTTED_NEIGHBOR_COUNT, squeeze=False)
for axes_row, test_index, neighbors in zip(axes_grid, error_indices, neighbor_indices, strict=True):
    query_title = f"{CLASS_NAMES[test_labels[test_index]]},\npredicted {CLASS_NAMES[predictions[test_index]]}"
    titles = [query_title, *CLASS_NAMES[train_labels[neighbors]]]
    for axes, image, title in zip(axes_row, [test_images[test_index], *train_images[neighbors]], titles, strict=True):
        axes.imshow(image)
        axes.set_title(title, fontsize=9)
        axes.set_axis_off()
figure.savefig("mistakes.png", dpi=80)
print("mistakes.png shows some misclassified images, each beside its nearest training images.")
