"""One program, run with each library's import: fit and then query, on the arrays as a user would have them."""

from collections.abc import Callable
from functools import partial

import numba
import numpy as np
lazy from scipy.spatial.distance import cdist
lazy from sklearn import datasets

from benchmarks.contenders import prepare_estimator
from benchmarks.datasets import generate_tfidf, load_labeled_pixels
from benchmarks.definitions import Benchmark, OnPeerPython
from benchmarks.synthetic import RowsAndQueries, generate_clustered, generate_uniform

type RowsLabelsAndQueries = tuple[np.ndarray, np.ndarray, np.ndarray]

INTEL_CLASS_NAMES = ("KNeighborsClassifier", "KNeighborsRegressor")


def load_bundled(name: str, as_frame: bool = False) -> RowsLabelsAndQueries:
    X, y = getattr(datasets, f"load_{name}")(return_X_y=True, as_frame=as_frame)
    return X[::2], y[::2], X[1::2]


def add_labels(generate: Callable[..., RowsAndQueries], *arguments: int) -> RowsLabelsAndQueries:
    X, Q = generate(*arguments)
    return X, np.arange(X.shape[0]) % 5, Q


def load_mnist_subset(row_count: int, query_count: int, is_binary: bool = False) -> RowsLabelsAndQueries:
    X, y, Q = load_labeled_pixels("mnist")
    X, Q = (pixels > 127 if is_binary else pixels.astype(np.float32) for pixels in (X[:row_count], Q[:query_count]))
    return X, y[:row_count], Q


def generate_distance_matrices() -> RowsLabelsAndQueries:
    X, y, Q = add_labels(generate_uniform, 4_000, 5, 4_000)
    return cdist(X, X), y, cdist(Q, X)


@numba.njit
def compute_chebyshev_compiled(first: np.ndarray, second: np.ndarray) -> float:
    distance = 0.0
    for column in range(len(first)):
        distance = max(distance, abs(first[column] - second[column]))
    return distance


def compute_chebyshev(first: np.ndarray, second: np.ndarray) -> float:
    return np.abs(first - second).max()


LOADERS = {
    "Iris": partial(load_bundled, "iris"),
    "Iris as a DataFrame": partial(load_bundled, "iris", as_frame=True),
    "Digits": partial(load_bundled, "digits"),
    "MNIST, 2,000 queries": partial(load_mnist_subset, 60_000, 2_000),
    "10,000 binary digits": partial(load_mnist_subset, 10_000, 200, is_binary=True),
    "30 points, a grid of 100,000": partial(add_labels, generate_uniform, 30, 2, 100_000),
    "100,000 × 2": partial(add_labels, generate_uniform, 100_000, 2, 20_000),
    "3,000 × 3": partial(add_labels, generate_clustered, 3_000, 3, 100),
    "20,000 × 6": partial(add_labels, generate_clustered, 20_000, 6, 2_000),
    "10,000 × 50": partial(add_labels, generate_clustered, 10_000, 50, 500),
    "TF-IDF": partial(add_labels, generate_tfidf, 10_000, 500, 100),
    "4,000 × 4,000 distances": generate_distance_matrices,
}
PEER_QUERY_FRACTIONS = {"MNIST, 2,000 queries": 0.25}


def make_benchmark(
    data_name: str, class_name: str = "KNeighborsClassifier", method: str = "predict", **parameters: object
) -> Benchmark:
    contender = partial(prepare_estimator, class_name=class_name, method=method, parameters=parameters)
    peer = partial(contender, query_fraction=PEER_QUERY_FRACTIONS.get(data_name, 1))
    peers = {"scikit-learn": partial(peer, package="sklearn")}
    if class_name in INTEL_CLASS_NAMES and "metric" not in parameters:
        peers["Intel"] = OnPeerPython(partial(peer, package="sklearnex"))
    values = [getattr(value, "__name__", str(value)) for name, value in parameters.items() if name != "metric_params"]
    name = ", ".join([f"{data_name}: {class_name}", *values])
    return Benchmark(name, partial(contender, package="nearkin"), LOADERS[data_name], peers)


def make_estimator_benchmarks(data_name: str, radius: float) -> list[Benchmark]:
    return [
        make_benchmark(data_name),
        make_benchmark(data_name, "KNeighborsRegressor", weights="distance"),
        make_benchmark(data_name, "KNeighborsTransformer", "transform"),
        make_benchmark(data_name, "RadiusNeighborsClassifier", radius=radius, outlier_label=0),
        make_benchmark(data_name, "RadiusNeighborsRegressor", radius=radius),
        make_benchmark(data_name, "NearestNeighbors", "radius_neighbors", radius=radius),
    ]


def make_metric_benchmarks(data_name: str, column_count: int) -> list[Benchmark]:
    parameters_by_metric = {
        "minkowski": {"w": np.linspace(1, 2, column_count)},
        "seuclidean": {"V": np.linspace(1, 2, column_count)},
        "mahalanobis": {"VI": np.eye(column_count) + 0.1},
        "correlation": None,
        "hamming": None,
        "canberra": None,
    }
    return [
        make_benchmark(data_name, metric=metric, metric_params=metric_params)
        for metric, metric_params in parameters_by_metric.items()
    ]


BENCHMARKS = [
    *make_estimator_benchmarks("Iris", radius=1),
    *make_estimator_benchmarks("Digits", radius=25),
    *make_estimator_benchmarks("100,000 × 2", radius=0.01),
    *make_estimator_benchmarks("MNIST, 2,000 queries", radius=1_300),
    make_benchmark("Iris as a DataFrame"),
    make_benchmark("30 points, a grid of 100,000"),
    make_benchmark("4,000 × 4,000 distances", metric="precomputed"),
    *(make_benchmark(data_name, metric=compute_chebyshev) for data_name in ("Iris", "3,000 × 3")),
    make_benchmark("20,000 × 6", metric=compute_chebyshev_compiled),
    *(make_benchmark("100,000 × 2", metric=metric) for metric in ("haversine", "canberra", "braycurtis")),
    make_benchmark("10,000 × 50", metric="nan_euclidean"),
    *(make_benchmark("TF-IDF", metric=metric) for metric in ("euclidean", "manhattan")),
    *(make_benchmark("10,000 binary digits", metric=metric) for metric in ("hamming", "jaccard")),
    *make_metric_benchmarks("Iris", column_count=4),
    *make_metric_benchmarks("20,000 × 6", column_count=6),
    *make_metric_benchmarks("10,000 × 50", column_count=50),
]
