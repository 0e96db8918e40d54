"""Selecting neighbors from blocks of a distance matrix. Only a few queries' distances are in memory at a time."""

from collections.abc import Callable
from typing import Any

import numpy as np

from nearkin.runtime.jit import kernel, single_signature
from nearkin.runtime.threads import parallel_for
from nearkin.search.arrays import Rows
from nearkin.search.distance.external import ExternalMetric
from nearkin.search.protocols import SearchParams
from nearkin.search.results import TopKResult
from nearkin.search.selection.filters import RowFilter, is_eligible
from nearkin.search.selection.top_k import TopKSelector, get_threshold, push_candidate, reset_top_k, write_sorted_result

MAX_DISTANCES_PER_BLOCK = 2**19
MAX_TERMS_PER_BLOCK = 2**25  # queries × rows × columns, which limits the time that Ctrl-C waits


@single_signature
@kernel
def _select_top_k(
    matrix: np.ndarray,
    first_query: int,
    row_filter: RowFilter,
    max_distances: np.ndarray,
    selector: TopKSelector,
    out: TopKResult,
) -> None:
    for position in range(len(matrix)):
        query = first_query + position
        distances = matrix[position]
        threshold = max_distances[query]
        reset_top_k(selector, 0, threshold)
        for row in range(len(distances)):
            if distances[row] > threshold:
                continue
            distance = np.inf if np.isnan(distances[row]) else distances[row] + 0.0  # adding 0 turns -0.0 into 0.0
            if distance <= threshold and is_eligible(row_filter, query, row):
                push_candidate(selector, 0, distance, row)
                threshold = get_threshold(selector, 0)
        write_sorted_result(selector, 0, out, query)


def search_matrix_blocks(
    get_block: Callable[[int, int], np.ndarray],
    row_count: int,
    terms_per_pair: int,
    params: SearchParams,
    out: TopKResult,
) -> None:
    """Fill `out` from `get_block(query_start, query_stop)`. An undefined (NaN) distance counts as infinite."""

    def search_block(start: int, stop: int) -> None:
        matrix = np.ascontiguousarray(get_block(start, stop), np.float64)
        _select_top_k(matrix, start, params.row_filter, params.max_distances, TopKSelector.allocate(1, params.k), out)

    block_size = 1 + min(MAX_DISTANCES_PER_BLOCK, MAX_TERMS_PER_BLOCK // terms_per_pair) // row_count
    parallel_for(search_block, len(out.indices), block_size, params.n_jobs, "Searching")


class DistanceMatrixSearcher:
    """A `Searcher` for metrics that a library or a user's function computes."""

    name = "direct"
    nbytes = 0

    def __init__(self, rows: Rows, metric: ExternalMetric) -> None:
        self._metric = metric
        self._rows = metric.convert_rows(rows)
        self._is_thread_safe = metric.is_thread_safe(rows)

    def search(self, queries: Any, params: SearchParams, out: TopKResult) -> None:
        def compute_block(start: int, stop: int) -> np.ndarray:
            return self._metric.compute_matrix(self._metric.convert_rows(queries[start:stop]), self._rows)

        row_count, column_count = self._rows.shape
        block_params = params if self._is_thread_safe else params._replace(n_jobs=1)
        search_matrix_blocks(compute_block, row_count, column_count, block_params, out)
