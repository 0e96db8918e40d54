"""Merging the results that disjoint sets of rows give for the same queries."""

from collections.abc import Sequence

import numpy as np

from nearkin.runtime.jit import kernel, single_signature
from nearkin.search.results import RadiusResult, TopKResult
from nearkin.search.selection.sorting import allocate_sort_stack, is_before, sort_ragged_pairs


@single_signature
@kernel
def _merge_two(first: TopKResult, second: TopKResult, out: TopKResult) -> None:
    for query in range(len(out.indices)):
        first_rank = second_rank = 0
        for rank in range(out.indices.shape[1]):
            takes_first = second_rank == second.indices.shape[1]
            if not takes_first and first_rank < first.indices.shape[1]:
                takes_first = is_before(
                    first.distances[query, first_rank],
                    np.uint64(first.indices[query, first_rank]),  # unsigned, so that the padding index -1 sorts last
                    second.distances[query, second_rank],
                    np.uint64(second.indices[query, second_rank]),
                )
            if takes_first:
                out.distances[query, rank] = first.distances[query, first_rank]
                out.indices[query, rank] = first.indices[query, first_rank]
                first_rank += 1
            else:
                out.distances[query, rank] = second.distances[query, second_rank]
                out.indices[query, rank] = second.indices[query, second_rank]
                second_rank += 1


def merge_top_k(parts: Sequence[tuple[np.ndarray, np.ndarray]], k: int) -> TopKResult:
    """Return the best k pairs, or all if there are fewer, of several sorted (distances, indices) results."""
    query_count = len(parts[0][0])
    merged = TopKResult.allocate(query_count, 0)
    for distances, indices in parts:
        part = TopKResult(np.require(distances, np.float64, ["C", "W"]), np.require(indices, np.int64, ["C", "W"]))
        previous = merged
        merged = TopKResult.allocate(query_count, min(k, previous.indices.shape[1] + part.indices.shape[1]))
        _merge_two(previous, part, merged)
    return merged


def sort_neighbors(result: RadiusResult) -> RadiusResult:
    """Sort each query's neighbors by (distance, row index), in place, and return the result."""
    sort_ragged_pairs(result.distances.values, result.indices.values, result.indices.offsets, allocate_sort_stack())
    return result


def merge_radius_results(parts: Sequence[RadiusResult]) -> RadiusResult:
    """Return all neighbors of several results, sorted within each query."""
    order = np.argsort(np.concatenate([part.query_indices for part in parts]), kind="stable")
    distances = np.concatenate([part.distances.values for part in parts])
    indices = np.concatenate([part.indices.values for part in parts])
    counts = np.sum([part.counts for part in parts], axis=0)
    return sort_neighbors(RadiusResult.from_counts(distances[order], indices[order], counts))
