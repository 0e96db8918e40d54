"""Keeping the k smallest (distance, row index) pairs of each query inside a kernel.

A kernel calls `reset_top_k`, prunes by `get_threshold`, offers the other rows to `push_candidate`, and ends with
`write_sorted_result`.
"""

from typing import NamedTuple

import numpy as np

from nearkin.runtime.jit import jit_inline
from nearkin.search.arrays import CACHE_LINE_BYTES, round_up
from nearkin.search.results import SENTINEL_INDEX, TopKResult
from nearkin.search.selection.sorting import allocate_sort_stack, bucket_sort_pairs, is_before, select_nth
from nearkin.simd.intrinsics import get_address, prefetch_l1
from nearkin.simd.sorted_insert import INSERT_LANE_COUNT, insert_sorted

MAX_SORTED_LIST_K = 48
FREQUENT_REDUCTIONS_PER_K = 5
MAX_PREFETCHED_RESULT_BYTES = 512

_UNUSED_SORT_STACK = allocate_sort_stack()


class TopKSelector(NamedTuple):
    """Workspace for several queries. Each has a slot of `capacity` consecutive pairs.

    For k up to `MAX_SORTED_LIST_K`, a slot is a sorted list. For a larger k it is an unsorted buffer of 2k pairs,
    followed by the threshold pair. Quickselect reduces the buffer to the best k whenever it holds `max_count`.
    """

    distances: np.ndarray
    indices: np.ndarray
    counts: np.ndarray  # the number of pairs in each buffer
    sort_stack: np.ndarray
    k: int
    capacity: int
    threshold_offset: int  # the position in a slot of the pair that a candidate must precede
    max_count: int

    @classmethod
    def allocate(cls, slot_count: int, k: int, has_costly_candidates: bool = False) -> "TopKSelector":
        """Return an uninitialized selector. For costly candidates, a buffer's threshold is updated more often."""
        if k <= MAX_SORTED_LIST_K:
            capacity = round_up(k, INSERT_LANE_COUNT)
            threshold_offset = k - 1
            sort_stack = _UNUSED_SORT_STACK
        else:
            capacity = 2 * k + 1
            threshold_offset = 2 * k
            sort_stack = allocate_sort_stack()
        distances = np.empty(slot_count * capacity)
        indices = np.empty(slot_count * capacity, np.int64)
        counts = np.empty(slot_count, np.int64)
        max_count = k + k // FREQUENT_REDUCTIONS_PER_K if has_costly_candidates else 2 * k
        return cls(distances, indices, counts, sort_stack, k, capacity, threshold_offset, max_count)


@jit_inline
def prefetch_result(out: TopKResult, query: int) -> None:
    """Prefetch the output of a query, for kernels that visit queries out of order."""
    row_bytes = out.indices.itemsize * out.indices.shape[1]
    spanned_bytes = row_bytes + CACHE_LINE_BYTES - out.indices.itemsize
    for offset in range(0, min(spanned_bytes, MAX_PREFETCHED_RESULT_BYTES), CACHE_LINE_BYTES):
        prefetch_l1(get_address(out.distances) + row_bytes * query + offset)
        prefetch_l1(get_address(out.indices) + row_bytes * query + offset)


@jit_inline
def reset_top_k(selector: TopKSelector, slot: int, max_distance: float) -> None:
    """Empty a slot. It will accept only rows at a distance of at most `max_distance`."""
    for offset in range(0 if selector.k <= MAX_SORTED_LIST_K else selector.threshold_offset, selector.capacity):
        position = np.uint64(slot * selector.capacity + offset)  # if signed, the loop compiles to a slow scatter
        selector.distances[position] = max_distance
        selector.indices[position] = SENTINEL_INDEX + offset
    selector.counts[slot] = 0


@jit_inline
def get_threshold(selector: TopKSelector, slot: int) -> float:
    """Return an upper bound on the k-th distance. A row strictly above it cannot be a neighbor."""
    return selector.distances[np.uint64(slot * selector.capacity + selector.threshold_offset)]


@jit_inline
def get_threshold_index(selector: TopKSelector, slot: int) -> int:
    """Return the row index that a row exactly at the threshold must be below."""
    return selector.indices[np.uint64(slot * selector.capacity + selector.threshold_offset)]


@jit_inline
def would_accept(selector: TopKSelector, slot: int, distance: float, row: int) -> bool:
    """Return whether the pair precedes the threshold pair."""
    return is_before(distance, row, get_threshold(selector, slot), get_threshold_index(selector, slot))


@jit_inline
def is_full(selector: TopKSelector, slot: int) -> bool:
    """Return whether at least k rows have been accepted."""
    return selector.counts[slot] >= selector.k or get_threshold_index(selector, slot) < SENTINEL_INDEX


@jit_inline
def _reduce_buffer(selector: TopKSelector, slot: int) -> None:
    start = slot * selector.capacity
    kth_position = start + selector.k - 1
    select_nth(selector.distances, selector.indices, start, start + selector.counts[slot], kth_position)
    selector.distances[start + selector.threshold_offset] = selector.distances[kth_position]
    selector.indices[start + selector.threshold_offset] = selector.indices[kth_position]
    selector.counts[slot] = selector.k


@jit_inline
def push_candidate(selector: TopKSelector, slot: int, distance: float, row: int) -> None:
    """Offer a row to a slot. Each row may be offered at most once."""
    start = slot * selector.capacity
    if selector.k <= MAX_SORTED_LIST_K:
        insert_sorted(selector.distances, selector.indices, start, selector.capacity, distance, row)
    elif would_accept(selector, slot, distance, row):
        count = selector.counts[slot]
        selector.distances[start + count] = distance
        selector.indices[start + count] = row
        selector.counts[slot] = count + 1
        if count + 1 == selector.max_count:
            _reduce_buffer(selector, slot)


@jit_inline
def write_sorted_result(selector: TopKSelector, slot: int, out: TopKResult, query: int) -> None:
    """Write a slot's pairs to `out`, in order. Unfilled positions get the threshold and a sentinel index."""
    start = slot * selector.capacity
    if selector.k <= MAX_SORTED_LIST_K:
        for rank in range(selector.k):
            position = np.uint64(start + rank)
            out.distances[query, rank] = selector.distances[position]
            out.indices[query, rank] = selector.indices[position]
        return
    if selector.counts[slot] > selector.k:
        _reduce_buffer(selector, slot)
    count = selector.counts[slot]
    bucket_sort_pairs(
        selector.distances[start : start + count],
        selector.indices[start:],
        out.distances[query],
        out.indices[query],
        selector.indices[start + selector.k :],  # the second half of the buffer is free
        selector.sort_stack,
    )
    for rank in range(count, selector.k):
        out.distances[query, rank] = get_threshold(selector, slot)
        out.indices[query, rank] = SENTINEL_INDEX + rank
