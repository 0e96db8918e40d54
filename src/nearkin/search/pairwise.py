"""The full matrix of canonical distances."""

from typing import Any

import numpy as np

from nearkin.runtime.errors import InputError, format_parameter
from nearkin.runtime.jit import kernel, single_signature
from nearkin.runtime.threads import parallel_for, resolve_thread_count
from nearkin.search.backends.kd_tree.pairwise import fill_short_row_distance_matrix
from nearkin.search.backends.scan.encoder import has_exact_scores
from nearkin.search.backends.scan.pairwise import fill_byte_distance_matrix
from nearkin.search.conversion import convert_to_matrix
from nearkin.search.cost_model import COSTS
from nearkin.search.distance.metric import DistanceComputer, VectorMetric, compute_distance, get_rows_per_l1_block
from nearkin.search.distance.registry import create_metric
from nearkin.search.validation import convert_for_metric

MIN_PACKED_QUERY_COUNT = 13  # fewer queries do not repay packing the rows
MIN_QUERIES_TO_DIVIDE = 64  # with fewer, tasks divide the rows
SECONDS_PER_TASK = 0.002
MAX_SECONDS_PER_TASK = 0.04
PREFERRED_QUERIES_PER_TASK = 16  # so that each block of rows is reused from the cache


def pairwise_distances(
    Q: Any, X: Any = None, metric: str = "euclidean", p: float = 2, n_jobs: int | None = None
) -> np.ndarray:
    """Return the float64 distance from each row of Q to each row of X, or of Q, exactly as `Index` computes it.

    `metric` is "euclidean", "manhattan", "chebyshev", "minkowski" with p >= 1, "cosine" or "inner_product".
    """
    resolve_thread_count(n_jobs)
    query_matrix = convert_to_matrix(Q, "Q")
    vector_metric = create_metric(metric, p, None, query_matrix.shape[1])
    if not isinstance(vector_metric, VectorMetric):
        raise InputError(
            f"{format_parameter('metric')} must be euclidean, manhattan, chebyshev, minkowski with p >= 1, cosine or "
            f"inner_product, got {metric!r}."
        )
    queries = convert_for_metric(query_matrix, "Q", vector_metric, n_jobs, copy=False)
    rows = (
        queries if X is None else convert_for_metric(convert_to_matrix(X, "X"), "X", vector_metric, n_jobs, copy=False)
    )
    if queries.shape[1] != rows.shape[1]:
        raise InputError(f"Q has {queries.shape[1]:,} columns, but X has {rows.shape[1]:,}.")
    distances = np.empty((len(queries), len(rows)))
    if not distances.size:
        return distances
    fill_matrix = _fill_pair_by_pair
    if len(queries) >= MIN_PACKED_QUERY_COUNT:
        if rows.dtype == queries.dtype and has_exact_scores(rows, vector_metric):
            fill_matrix = fill_byte_distance_matrix
        elif vector_metric.is_summed_sequentially(rows.shape[1]):
            fill_matrix = fill_short_row_distance_matrix
    fill_matrix(queries, rows, vector_metric, n_jobs, distances)
    return distances


@single_signature
@kernel
def _fill_block(
    computer: DistanceComputer, query_range: tuple[int, int], row_range: tuple[int, int], out: np.ndarray
) -> None:
    block_size = get_rows_per_l1_block(computer)
    for block_start in range(row_range[0], row_range[1], block_size):
        for query in range(query_range[0], query_range[1]):
            for row in range(block_start, min(block_start + block_size, row_range[1])):
                out[query, row] = compute_distance(computer, query, row)


def _fill_pair_by_pair(
    queries: np.ndarray, rows: np.ndarray, metric: VectorMetric, n_jobs: int | None, out: np.ndarray
) -> None:
    computer = metric.make_distance_computer(rows, queries)
    distance_cost = COSTS.estimate_distance_cost(metric, rows)

    def fill_rows(start: int, stop: int) -> None:
        _fill_block(computer, (0, len(queries)), (start, stop), out)

    def fill_queries(start: int, stop: int) -> None:
        _fill_block(computer, (start, stop), (0, len(rows)), out)

    if len(queries) < MIN_QUERIES_TO_DIVIDE:
        rows_per_task = 1 + int(COSTS.min_parallel_work / distance_cost / len(queries))
        parallel_for(fill_rows, len(rows), rows_per_task, n_jobs, "Computing distances")
        return
    query_cost = distance_cost * len(rows)
    preferred_size = min(1 + int(MAX_SECONDS_PER_TASK / query_cost), PREFERRED_QUERIES_PER_TASK)
    queries_per_task = max(int(SECONDS_PER_TASK / query_cost), preferred_size)
    parallel_for(fill_queries, len(queries), queries_per_task, n_jobs, "Computing distances")
