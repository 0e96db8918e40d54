"""Jobs of under a millisecond, where the overhead of a call dominates. The data is clustered float32, and k is 10."""

from functools import partial

import numpy as np

from benchmarks import contenders
from benchmarks.definitions import Benchmark, OnPeerPython
from benchmarks.synthetic import generate_clustered

MAX_TREE_COLUMN_COUNT = 8
SINGLE_QUERY_COUNT = 100
# (row count, column count, query count)
BUILD_AND_SEARCH_SHAPES = [
    (100, 2, 1),
    (100, 8, 100),
    (100, 384, 1),
    (100, 384, 100),
    (1000, 2, 100),
    (1000, 32, 1),
    (1000, 128, 10),
    (1000, 384, 1),
    (10_000, 32, 1),
]
BUILT_INDEX_SHAPES = [(100, 8), (1000, 32), (1000, 384), (10_000, 3), (10_000, 128)]


def make_build_and_search_benchmark(row_count: int, column_count: int, query_count: int) -> Benchmark:
    # scikit-learn and Intel's extension spend longer on validating their input than FAISS does on the whole job.
    peers = {"FAISS": contenders.prepare_faiss_flat}
    if column_count <= MAX_TREE_COLUMN_COUNT:
        peers |= contenders.get_tree_peers()
    return Benchmark(
        f"Build and search, {row_count:,} × {column_count}, queries: {query_count}",
        nearkin=contenders.prepare_nearkin,
        load_inputs=partial(generate_clustered, row_count, column_count, query_count, np.float32),
        peers=peers,
        check_result=contenders.check_neighbors,
    )


def make_built_index_benchmark(row_count: int, column_count: int) -> Benchmark:
    peers = {"FAISS": contenders.prepare_faiss_single}
    if column_count <= MAX_TREE_COLUMN_COUNT:
        peers |= {
            "SciPy": contenders.prepare_scipy_single,
            "pykdtree": OnPeerPython(contenders.prepare_pykdtree_single),
        }
    return Benchmark(
        f"Built index, {row_count:,} × {column_count}, {SINGLE_QUERY_COUNT} single queries",
        nearkin=contenders.prepare_nearkin_single,
        load_inputs=partial(generate_clustered, row_count, column_count, SINGLE_QUERY_COUNT, np.float32),
        peers=peers,
        check_result=contenders.check_single_results,
    )


BENCHMARKS = [
    *(make_build_and_search_benchmark(*shape) for shape in BUILD_AND_SEARCH_SHAPES),
    *(make_built_index_benchmark(*shape) for shape in BUILT_INDEX_SHAPES),
]
