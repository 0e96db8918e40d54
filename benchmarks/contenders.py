"""Contenders that several suites share, or that run on Python 3.14, and the check of a search result.

Each function imports its own library, so that no process loads another contender's.
"""

import os
import time
from collections.abc import Callable
from functools import partial
from importlib import import_module

import numpy as np

from benchmarks.definitions import Contender, OnPeerPython, SelfTimed, TimedCall

DEFAULT_K = 10
CHECKED_QUERY_COUNT = 8
CHECK_BLOCK_VALUE_COUNT = 2**22
SCIKIT_IMAGE_SAMPLE_STRIDE = 20


def prepare_nearkin(
    X: np.ndarray, Q: np.ndarray, k: int = DEFAULT_K, metric: str = "euclidean", algorithm: str = "auto"
) -> TimedCall:
    from nearkin import Index

    return lambda: Index(X, metric=metric, algorithm=algorithm).search(Q, k)


def compute_reference_distances(Q: np.ndarray, X: np.ndarray, metric: str = "euclidean") -> np.ndarray:
    """Return SciPy's float64 distance matrix. `X` is converted in blocks, since it may be a large file of bytes."""
    from scipy.spatial.distance import cdist

    blocks = np.array_split(X, 1 + X.size // CHECK_BLOCK_VALUE_COUNT)
    return np.hstack([cdist(Q, block, metric.replace("manhattan", "cityblock")) for block in blocks])


def check_neighbors(
    result: tuple[np.ndarray, np.ndarray], X: np.ndarray, Q: np.ndarray, k: int = DEFAULT_K, metric: str = "euclidean"
) -> None:
    """Compare the neighbors of a sample of the queries with an exhaustive search."""
    sample = np.linspace(0, len(Q) - 1, min(len(Q), CHECKED_QUERY_COUNT)).astype(int)
    distances, indices = (array[sample] for array in result)
    distance_matrix = compute_reference_distances(Q[sample], X, metric)
    expected_indices = np.argsort(distance_matrix, axis=1, kind="stable")[:, :k]
    expected_distances = np.take_along_axis(distance_matrix, expected_indices, axis=1)
    assert_close = partial(np.testing.assert_allclose, rtol=1e-10, atol=1e-14)
    assert_close(distances, expected_distances)
    assert_close(np.take_along_axis(distance_matrix, indices, axis=1), expected_distances)
    assert all(len(set(row)) == k for row in indices)
    if X.dtype.kind in "iu" and metric != "cosine":  # the reference is then exact, so ties must match too
        np.testing.assert_array_equal(indices, expected_indices)


def extrapolate_search[T](
    build: Callable[[], T], search: Callable[[T, np.ndarray], object], Q: np.ndarray, query_fraction: float
) -> TimedCall:
    """Build, search `query_fraction` of the queries, and scale the search time up to all of them."""
    if query_fraction == 1:
        return lambda: search(build(), Q)
    sample = Q[: max(1, round(Q.shape[0] * query_fraction))]

    def run() -> SelfTimed:
        start_time = time.perf_counter()
        index = build()
        built_time = time.perf_counter()
        search(index, sample)
        search_seconds = (time.perf_counter() - built_time) * Q.shape[0] / sample.shape[0]
        return SelfTimed(built_time - start_time + search_seconds, f"from {query_fraction:.0%} of the queries")

    return run


def convert_to_float32(*arrays: np.ndarray) -> list[np.ndarray]:
    """Return C-ordered float32 copies, which are every peer's fastest input."""
    return [np.array(array, np.float32, order="C") for array in arrays]


def prepare_scikit_learn(
    X: np.ndarray,
    Q: np.ndarray,
    k: int = DEFAULT_K,
    metric: str = "euclidean",
    query_fraction: float = 1,
    package: str = "sklearn",
) -> TimedCall:
    X, Q = convert_to_float32(X, Q)
    estimator_class = import_module(f"{package}.neighbors").NearestNeighbors
    model = estimator_class(n_neighbors=k, algorithm="brute", metric=metric, n_jobs=-1)
    return extrapolate_search(partial(model.fit, X), estimator_class.kneighbors, Q, query_fraction)


def prepare_faiss_flat(
    X: np.ndarray, Q: np.ndarray, k: int = DEFAULT_K, metric: str = "euclidean", query_fraction: float = 1
) -> TimedCall:
    import faiss

    X, Q = convert_to_float32(X, Q)
    if metric == "cosine":
        faiss.normalize_L2(X)
        faiss.normalize_L2(Q)
    metric_type = {"euclidean": faiss.METRIC_L2, "manhattan": faiss.METRIC_L1, "cosine": faiss.METRIC_INNER_PRODUCT}[
        metric
    ]
    return extrapolate_search(lambda: X, lambda X, Q: faiss.knn(Q, X, k, metric_type), Q, query_fraction)


def prepare_scipy_tree(X: np.ndarray, Q: np.ndarray, k: int = DEFAULT_K) -> TimedCall:
    from scipy.spatial import KDTree

    worker_count = -1 if len(Q) > 100 else 1  # starting threads takes longer than a few queries
    return lambda: KDTree(X, balanced_tree=False, compact_nodes=False).query(Q, k, workers=worker_count)


def prepare_pykdtree(X: np.ndarray, Q: np.ndarray, k: int = DEFAULT_K) -> TimedCall:
    from pykdtree.kdtree import KDTree

    X, Q = convert_to_float32(X, Q)
    return lambda: KDTree(X).query(Q, k)


def prepare_pynanoflann(X: np.ndarray, Q: np.ndarray, k: int = DEFAULT_K) -> TimedCall:
    from pynanoflann import KDTree

    X, Q = convert_to_float32(X, Q)

    def run() -> object:
        tree = KDTree(n_neighbors=k)
        tree.fit(X)
        return tree.kneighbors(Q, n_jobs=os.cpu_count())

    return run


def get_scan_peers(**options: object) -> dict[str, Contender]:
    """Return the peers that compare each query with every row, with `options` such as k and metric applied."""
    return {
        "scikit-learn": partial(prepare_scikit_learn, **options),
        "Intel": OnPeerPython(partial(prepare_scikit_learn, package="sklearnex", **options)),
        "FAISS": partial(prepare_faiss_flat, **options),
    }


def get_tree_peers(**options: object) -> dict[str, Contender]:
    return {
        "SciPy": partial(prepare_scipy_tree, **options),
        "pykdtree": OnPeerPython(partial(prepare_pykdtree, **options)),
        "pynanoflann": OnPeerPython(partial(prepare_pynanoflann, **options)),
    }


def search_one_by_one(search: Callable[[np.ndarray], object], Q: np.ndarray) -> TimedCall:
    queries = np.split(Q, len(Q))
    return lambda: [search(query) for query in queries]


def prepare_nearkin_single(X: np.ndarray, Q: np.ndarray, metric: str = "euclidean") -> TimedCall:
    from nearkin import Index

    index = Index(X, metric=metric)
    index.prepare(DEFAULT_K)
    return search_one_by_one(partial(index.search, k=DEFAULT_K), Q)


def prepare_faiss_single(X: np.ndarray, Q: np.ndarray) -> TimedCall:
    """Rows of bytes go into FAISS's lossless 8-bit index, which is its fastest for one query."""
    import faiss

    if X.dtype == np.uint8:
        index = faiss.IndexScalarQuantizer(X.shape[1], faiss.ScalarQuantizer.QT_8bit_direct)
    else:
        index = faiss.IndexFlatL2(X.shape[1])
    X, Q = convert_to_float32(X, Q)
    index.add(X)
    return search_one_by_one(partial(index.search, k=DEFAULT_K), Q)


def prepare_scikit_learn_single(X: np.ndarray, Q: np.ndarray, package: str = "sklearn") -> TimedCall:
    X, Q = convert_to_float32(X, Q)
    model = import_module(f"{package}.neighbors").NearestNeighbors(n_neighbors=DEFAULT_K, algorithm="brute", n_jobs=-1)
    return search_one_by_one(model.fit(X).kneighbors, Q)


def prepare_scipy_single(X: np.ndarray, Q: np.ndarray) -> TimedCall:
    from scipy.spatial import KDTree

    return search_one_by_one(partial(KDTree(X).query, k=DEFAULT_K), Q)


def prepare_pykdtree_single(X: np.ndarray, Q: np.ndarray) -> TimedCall:
    from pykdtree.kdtree import KDTree

    return search_one_by_one(partial(KDTree(X).query, k=DEFAULT_K), Q)


def check_single_results(results: list[tuple[np.ndarray, np.ndarray]], X: np.ndarray, Q: np.ndarray, **options) -> None:
    distances, indices = (np.vstack(arrays) for arrays in zip(*results, strict=True))
    check_neighbors((distances, indices), X, Q, **options)


def prepare_estimator(
    X: np.ndarray,
    y: np.ndarray,
    Q: np.ndarray,
    *,
    package: str,
    class_name: str,
    method: str,
    parameters: dict[str, object],
    query_fraction: float = 1,
) -> TimedCall:
    """Fit an estimator from `package`.neighbors, and call `method` on the queries."""
    estimator_class = getattr(import_module(f"{package}.neighbors"), class_name)
    if len(y) > 2000 and not callable(parameters.get("metric")):  # otherwise threads slow scikit-learn down
        parameters = parameters | {"n_jobs": -1}
    return extrapolate_search(
        lambda: estimator_class(**parameters).fit(X, y), lambda model, Q: getattr(model, method)(Q), Q, query_fraction
    )


def prepare_scikit_image_hog(images: np.ndarray, cell_size: int) -> TimedCall:
    from skimage.feature import hog

    def run() -> SelfTimed:
        start_time = time.perf_counter()
        for image in images[::SCIKIT_IMAGE_SAMPLE_STRIDE]:
            hog(
                image,
                pixels_per_cell=(cell_size, cell_size),
                cells_per_block=(2, 2),
                transform_sqrt=True,
                channel_axis=2 if image.ndim == 3 else None,
            )
        seconds = SCIKIT_IMAGE_SAMPLE_STRIDE * (time.perf_counter() - start_time)
        return SelfTimed(seconds, f"from {1 / SCIKIT_IMAGE_SAMPLE_STRIDE:.0%} of the images")

    return run
