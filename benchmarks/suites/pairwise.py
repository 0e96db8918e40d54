"""The full distance matrix. scikit-learn's Euclidean and cosine distances use matrix products, and are inexact."""

from functools import partial

import numpy as np
lazy from scipy.spatial.distance import cdist
lazy from sklearn import metrics

from benchmarks.contenders import compute_reference_distances
from benchmarks.definitions import Benchmark, TimedCall
from benchmarks.synthetic import generate_uniform
lazy import nearkin

ROW_COUNT = 5000
QUERY_COUNT = 1000


def generate_inputs(column_count: int, dtype: type) -> tuple[np.ndarray, ...]:
    return tuple((255 * points).astype(dtype) for points in generate_uniform(ROW_COUNT, column_count, QUERY_COUNT))


def prepare_nearkin(X: np.ndarray, Q: np.ndarray, metric: str) -> TimedCall:
    return partial(nearkin.pairwise_distances, Q, X, metric)


def prepare_scipy(X: np.ndarray, Q: np.ndarray, metric: str) -> TimedCall:
    return partial(cdist, Q, X, metric.replace("manhattan", "cityblock"))


def prepare_scikit_learn(X: np.ndarray, Q: np.ndarray, metric: str) -> TimedCall:
    return partial(metrics.pairwise_distances, Q, X, metric)


def check_distances(result: np.ndarray, X: np.ndarray, Q: np.ndarray, metric: str) -> None:
    np.testing.assert_allclose(result[:4], compute_reference_distances(Q[:4], X, metric), rtol=1e-9, atol=1e-14)


BENCHMARKS = [
    Benchmark(
        f"{np.dtype(dtype)} {QUERY_COUNT:,} × {ROW_COUNT:,} × {column_count}, {metric}",
        nearkin=partial(prepare_nearkin, metric=metric),
        load_inputs=partial(generate_inputs, column_count, dtype),
        peers={
            "SciPy": partial(prepare_scipy, metric=metric),
            "scikit-learn": partial(prepare_scikit_learn, metric=metric),
        },
        check_result=partial(check_distances, metric=metric),
    )
    for column_count, dtype in ((3, np.float64), (256, np.float32), (256, np.uint8))
    for metric in ("euclidean", "manhattan", "cosine")
]
