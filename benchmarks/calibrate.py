"""Time each search strategy on one core, and print the times beside the predictions of `nearkin.search.cost_model`.

Only ratios between costs matter to the planner. To recalibrate, scale the terms of a row whose ratio differs from the
median ratio, which is printed last.
"""

import argparse
import statistics
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from benchmarks.contenders import DEFAULT_K
from benchmarks.grid import measure_best_seconds
from benchmarks.synthetic import generate_clustered
from nearkin.search.config import IndexConfig
from nearkin.search.distance.registry import create_metric
from nearkin.search.planning.planner import create_strategy_states
from nearkin.search.protocols import Searcher, SearchParams, SearchStrategy
from nearkin.search.results import TopKResult
from nearkin.search.validation import convert_to_rows

QUERY_COUNT = 240
MAX_KD_TREE_COLUMN_COUNT = 32
DATA_TYPES = [(3, "float64"), (16, "float32"), (128, "uint8"), (128, "float64"), (384, "float32")]  # with column counts


class DominantTerms(NamedTuple):
    """The fields of `CostModel` that dominate a strategy's build, and its queries."""

    build: str
    query: str


FLAT_SCAN_TERMS = DominantTerms("*_encoding", "microkernel_pair")
DOMINANT_TERMS = {
    "direct": DominantTerms("", "*_distance"),
    "kd_tree": DominantTerms("kd_tree_split, kd_tree_stored_value", "kd_tree_visit"),
    "cell scan": DominantTerms("ivf_assignment, *_encoding", "ivf_query, cluster_probe, microkernel_pair"),
    "pruned scan": DominantTerms("projected_*, ivf_assignment", "refinement, microkernel_pair"),
}


class Comparison(NamedTuple):
    stage: str
    terms: str
    measured_seconds: float
    predicted_seconds: float


def generate_rows(row_count: int, column_count: int, dtype: str) -> list[np.ndarray]:
    """Return the rows and the queries, as the search holds them."""
    arrays = generate_clustered(row_count, column_count, QUERY_COUNT)
    if dtype == "uint8":
        arrays = [(255 * array).clip(0, 255) for array in arrays]
    return [convert_to_rows(array.astype(dtype), "X", 1, copy=True) for array in arrays]


def measure_search_seconds(searcher: Searcher, queries: np.ndarray, k: int) -> float:
    params = SearchParams.from_k(k, len(queries), n_jobs=1)
    search = partial(searcher.search, queries, params, TopKResult.allocate(len(queries), k))
    search()  # compiles
    return measure_best_seconds(search)


def compare_strategy(strategy: SearchStrategy, rows: np.ndarray, queries: np.ndarray, k: int) -> Iterator[Comparison]:
    terms = DOMINANT_TERMS.get(strategy.name, FLAT_SCAN_TERMS)
    strategy.fit(k)
    estimate = strategy.estimate_cost(k)
    searcher = strategy.build_searcher(rows)
    if predicted_build := estimate.serial_build + estimate.parallel_build:
        yield Comparison(
            "build", terms.build, measure_best_seconds(partial(strategy.build_searcher, rows)), predicted_build
        )

    predicted_query = estimate.min_per_query
    if estimate.max_per_query > estimate.min_per_query:  # it depends on the data, so the model prices the counted work
        predicted_query = estimate.query_overhead + strategy.measure_work(searcher, queries, k).sum() / len(queries)
    predicted_call = estimate.per_call + estimate.streaming
    batch_seconds = measure_search_seconds(searcher, queries, k)
    yield Comparison(
        f"{len(queries)} queries", terms.query, batch_seconds, predicted_call + len(queries) * predicted_query
    )
    single_seconds = measure_search_seconds(searcher, queries[:1], k)
    yield Comparison("1 query", "*_call, *cached_byte", single_seconds, predicted_call + predicted_query)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.calibrate", description=__doc__)
    parser.add_argument("--rows", type=int, default=20_000, metavar="N")
    parser.add_argument("--metric", default="euclidean", choices=["euclidean", "manhattan", "chebyshev", "cosine"])
    parser.add_argument("-k", type=int, default=DEFAULT_K)
    options = parser.parse_args()
    print("| Data | Strategy | Stage | Measured, µs | Model, µs | Ratio | Dominant terms |\n|" + "---|" * 7)
    ratios = []
    for column_count, dtype in DATA_TYPES:
        rows, queries = generate_rows(options.rows, column_count, dtype)
        metric = create_metric(options.metric, 2, None, column_count)
        config = IndexConfig("kd_tree" if column_count <= MAX_KD_TREE_COLUMN_COUNT else "auto", n_jobs=1)
        for state in create_strategy_states(rows, metric, config):
            for stage, terms, measured, predicted in compare_strategy(state.strategy, rows, queries, options.k):
                ratios.append(measured / predicted)
                times = f"{measured * 1e6:,.0f} | {predicted * 1e6:,.0f} | {ratios[-1]:.2f}"
                print(
                    f"| {column_count} × {dtype} | {state.strategy.name} | {stage} | {times} | `{terms}` |", flush=True
                )
    print(f"\nMedian ratio: {statistics.median(ratios):.2f}")


if __name__ == "__main__":
    main()
