"""Cosine search on real embeddings: `python -m benchmarks embeddings --input FILE`, with NPY files or NPZ files with X.

The rows are normalized and shuffled, and a tenth of them, up to 10,000, become the queries. On unit rows, Euclidean
distance and the inner product give the same neighbors as cosine distance, so each peer uses its fastest.
"""

import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
lazy import faiss

from benchmarks import contenders
from benchmarks.definitions import Benchmark, OnPeerPython, SelfTimed, TimedCall
from benchmarks.synthetic import RowsAndQueries

MAX_QUERY_COUNT = 10_000
SINGLE_QUERY_COUNT = 100
EXACT_PEER_QUERY_FRACTION = 0.25

HNSW_LINK_COUNT = 32
HNSW_TARGET_RECALL = 0.99
HNSW_TUNING_QUERY_COUNT = 500
HNSW_EF_GROWTH = 1.2
SIMILARITY_TOLERANCE = 1e-6  # a row that is tied with the k-th neighbor counts as recalled


def load_embeddings(path: Path, query_count: int | None = None) -> RowsAndQueries:
    stored = np.load(path)
    points = (stored["X"] if path.suffix == ".npz" else stored).astype(np.float32)
    points = points[np.random.default_rng(0).permutation(len(points))]
    points /= np.linalg.norm(points, axis=1, keepdims=True)
    held_out_count = min(MAX_QUERY_COUNT, len(points) // 10)
    return points[held_out_count:], points[:held_out_count][:query_count]


def tune_hnsw(index: faiss.IndexHNSWFlat, X: np.ndarray, Q: np.ndarray, k: int) -> float:
    """Raise efSearch until the recall on a sample of the queries reaches the target, and return that recall."""
    sample = Q[:HNSW_TUNING_QUERY_COUNT]
    kth_similarities = faiss.knn(sample, X, k, faiss.METRIC_INNER_PRODUCT)[0][:, -1:]
    index.hnsw.efSearch = k
    while True:
        recall = np.mean(index.search(sample, k)[0] >= kth_similarities - SIMILARITY_TOLERANCE)
        if recall >= HNSW_TARGET_RECALL or index.hnsw.efSearch > len(X):
            return float(recall)
        index.hnsw.efSearch = int(index.hnsw.efSearch * HNSW_EF_GROWTH) + 1


def prepare_hnsw(X: np.ndarray, Q: np.ndarray, k: int) -> TimedCall:
    """The reported time is the search alone. The note gives the time including the build; tuning is not timed."""
    index = faiss.IndexHNSWFlat(X.shape[1], HNSW_LINK_COUNT, faiss.METRIC_INNER_PRODUCT)
    start_time = time.perf_counter()
    index.add(X)
    build_seconds = time.perf_counter() - start_time
    recall = tune_hnsw(index, X, Q, k)

    def run() -> SelfTimed:
        start_time = time.perf_counter()
        index.search(Q, k)
        seconds = time.perf_counter() - start_time
        note = f"{build_seconds + seconds:.3g} with its build, recall {recall:.1%} at efSearch {index.hnsw.efSearch}"
        return SelfTimed(seconds, note)

    return run


def make_batch_benchmark(path: Path, k: int) -> Benchmark:
    peers = contenders.get_scan_peers(k=k, query_fraction=EXACT_PEER_QUERY_FRACTION)
    return Benchmark(
        f"{path.stem}, k = {k}",
        nearkin=partial(contenders.prepare_nearkin, k=k, metric="cosine"),
        load_inputs=partial(load_embeddings, path),
        peers={"Intel": peers["Intel"], "FAISS flat": partial(peers["FAISS"], metric="cosine")},
        approximate_peers={"FAISS HNSW search": partial(prepare_hnsw, k=k)},
        check_result=partial(contenders.check_neighbors, k=k, metric="cosine"),
    )


def make_single_query_benchmark(path: Path) -> Benchmark:
    return Benchmark(
        f"{path.stem}, {SINGLE_QUERY_COUNT} single queries on a built index",
        nearkin=partial(contenders.prepare_nearkin_single, metric="cosine"),
        load_inputs=partial(load_embeddings, path, SINGLE_QUERY_COUNT),
        peers={
            "Intel": OnPeerPython(partial(contenders.prepare_scikit_learn_single, package="sklearnex")),
            "FAISS flat": contenders.prepare_faiss_single,
        },
        check_result=partial(contenders.check_single_results, metric="cosine"),
    )


def make_benchmarks(input_paths: list[Path]) -> list[Benchmark]:
    if not input_paths:
        sys.exit(
            "The embeddings suite needs --input FILE: an NPY file of shape (rows, columns), or an NPZ file with X."
        )
    return [
        benchmark
        for path in input_paths
        for benchmark in (
            make_batch_benchmark(path, k=10),
            make_batch_benchmark(path, k=200),
            make_single_query_benchmark(path),
        )
    ]
