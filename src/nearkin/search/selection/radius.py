"""Radius search as a distance-limited top-k search, repeated with a larger k for the queries that filled their k."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from nearkin.runtime.jit import kernel, single_signature
from nearkin.runtime.threads import parallel_for
from nearkin.search.arrays import divide_rounding_up
from nearkin.search.results import SENTINEL_INDEX, RadiusResult, TopKResult

MAX_PAIRS_PER_BATCH = 2**20
PILOT_QUERY_COUNT = 32
PILOT_K = 512
K_GROWTH = 8
MIN_PARALLEL_PAIRS = 2**16
INCOMPLETE = -1  # in place of a neighbor count


class _CompletedQueries(NamedTuple):
    query_indices: np.ndarray
    distances: np.ndarray
    indices: np.ndarray


@single_signature
@kernel
def _compact_neighbors(result: TopKResult, query_indices: np.ndarray, max_count: int, counts: np.ndarray) -> int:
    """Move all neighbors to the start of the flattened `result`, set `counts`, and return their total.

    A query with more than `max_count` neighbors contributes none, and gets the count `INCOMPLETE`.
    """
    flat_distances = result.distances.flat
    flat_indices = result.indices.flat
    total = 0
    for position, query in enumerate(query_indices):
        if max_count < result.indices.shape[1] and result.indices[position, max_count] < SENTINEL_INDEX:
            counts[query] = INCOMPLETE
            continue
        start = total
        for rank in range(result.indices.shape[1]):
            if result.indices[position, rank] >= SENTINEL_INDEX:
                break
            flat_distances[total] = result.distances[position, rank]
            flat_indices[total] = result.indices[position, rank]
            total += 1
        counts[query] = total - start
    return total


@single_signature
@kernel
def _scatter_neighbors(
    part: _CompletedQueries, offsets: np.ndarray, distances: np.ndarray, indices: np.ndarray
) -> None:
    source = 0
    for query in part.query_indices:
        for target in range(offsets[query], offsets[query + 1]):
            distances[target] = part.distances[source]
            indices[target] = part.indices[source]
            source += 1


def collect_within_radius(
    search_top_k: Callable[[np.ndarray, int], TopKResult], query_count: int, row_count: int, n_jobs: int | None
) -> RadiusResult:
    """Return all neighbors of each query. `search_top_k(query_indices, k)` searches within those queries' radii."""
    counts = np.zeros(query_count, np.int64)
    parts: list[_CompletedQueries] = []

    def complete_queries(pending: np.ndarray, k: int) -> None:
        while len(pending) and row_count:
            k = min(k, row_count)
            max_count = k if k == row_count else k - 1  # an unfilled position proves that no neighbor is missing
            batch_size = max(MAX_PAIRS_PER_BATCH // k, 1)
            for start in range(0, len(pending), batch_size):
                batch = pending[start : start + batch_size]
                result = search_top_k(batch, k)
                total = _compact_neighbors(result, batch, max_count, counts)
                distances, indices = (array.ravel()[:total].copy() for array in result)
                parts.append(_CompletedQueries(batch[counts[batch] != INCOMPLETE], distances, indices))
            pending = pending[counts[pending] == INCOMPLETE]
            k *= K_GROWTH

    # An even sample of the queries goes first, and its neighbor counts determine k for the others.
    query_indices = np.arange(query_count)
    stride = divide_rounding_up(query_count, PILOT_QUERY_COUNT) or 1
    complete_queries(query_indices[::stride].copy(), PILOT_K)
    if stride > 1:
        complete_queries(query_indices[query_indices % stride > 0], _estimate_sufficient_k(counts[::stride]))
    if len(parts) == 1:
        return RadiusResult.from_counts(parts[0].distances, parts[0].indices, counts)
    return _assemble_parts(parts, counts, n_jobs)


def _estimate_sufficient_k(pilot_counts: np.ndarray) -> int:
    """Leave a margin above the largest count, unless that count is an outlier."""
    return int(min(1.5 * pilot_counts.max(), 10 * pilot_counts.mean())) + 8


def _assemble_parts(parts: list[_CompletedQueries], counts: np.ndarray, n_jobs: int | None) -> RadiusResult:
    total = counts.sum()
    result = RadiusResult.from_counts(np.empty(total), np.empty(total, np.int64), counts)

    def scatter_part(_start: int, _stop: int) -> None:  # popping frees each part as soon as it is copied
        _scatter_neighbors(parts.pop(), result.indices.offsets, result.distances.values, result.indices.values)

    parallel_for(scatter_part, len(parts), 1, n_jobs if total > MIN_PARALLEL_PAIRS else 1)
    return result
