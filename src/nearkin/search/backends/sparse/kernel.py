"""Searching sparse rows: a shortlist by key, then the canonical distance for the rows that the keys cannot prune."""

from typing import NamedTuple

import numpy as np

from nearkin.runtime.jit import jit_inline, kernel
from nearkin.search.backends.sparse.inverted_index import (
    COSINE,
    InvertedIndex,
    ScaledRows,
    SparseAccumulator,
    accumulate_touched_rows,
    compute_all_keys,
    compute_key_threshold,
    find_next_below,
    touches_few_rows,
)
from nearkin.search.distance.metric import DistanceComputer, compute_distance
from nearkin.search.results import SENTINEL_INDEX, TopKResult
from nearkin.search.selection.filters import RowFilter, is_eligible
from nearkin.search.selection.top_k import (
    TopKSelector,
    get_threshold,
    push_candidate,
    reset_top_k,
    would_accept,
    write_sorted_result,
)
from nearkin.simd.intrinsics import get_address, prefetch_l1
from nearkin.simd.reductions import CANONICAL_LANE_COUNT

MAX_COLUMNS_PER_VALUE = 2 * CANONICAL_LANE_COUNT  # up to this, skipping a pair's empty columns saves no time
MAX_PREFETCHED_VALUES = 256
VALUES_PER_CACHE_LINE = 8
ROW, QUERY = range(2)
NOT_COMPUTED = -1.0


class CsrRows(NamedTuple):
    """A float64 CSR matrix with sorted column indices."""

    offsets: np.ndarray
    columns: np.ndarray
    values: np.ndarray


class SparseSearch(NamedTuple):
    """The read-only inputs of a search."""

    column_count: int
    has_negative_values: bool  # if so, the terms of a key may cancel
    rows: CsrRows
    inverted_index: InvertedIndex
    queries: CsrRows
    scaled_queries: ScaledRows
    max_distances: np.ndarray
    row_filter: RowFilter


class SparseWorkspace(NamedTuple):
    """The mutable state of one task."""

    keys: np.ndarray
    dense_pair: np.ndarray  # [ROW or QUERY][position]; all zero between distance computations
    positions: np.ndarray  # [ROW or QUERY][value]: where each value goes in `dense_pair`
    computer: DistanceComputer  # for `dense_pair`


@jit_inline
def _compact_columns(x_columns: np.ndarray, q_columns: np.ndarray, column_count: int, positions: np.ndarray) -> int:
    """Assign the values of two rows to positions in a short dense pair, and return its length.

    The canonical sums depend only on the order of the columns and on their lanes. Both are preserved, and the blocks of
    lanes that hold no value are omitted.
    """
    tail_start = column_count - column_count % CANONICAL_LANE_COUNT
    block_start = 0
    previous = -CANONICAL_LANE_COUNT
    x_index = q_index = 0
    while x_index < len(x_columns) or q_index < len(q_columns):
        x_column = x_columns[np.uint64(x_index)] if x_index < len(x_columns) else column_count
        q_column = q_columns[np.uint64(q_index)] if q_index < len(q_columns) else column_count
        difference = x_column - q_column
        column = q_column + (difference & (difference >> 63))  # a branchless minimum
        lane = column % CANONICAL_LANE_COUNT
        enters_tail = (previous < tail_start) & (tail_start <= column)
        block_start += CANONICAL_LANE_COUNT * ((lane <= previous % CANONICAL_LANE_COUNT) | enters_tail)
        positions[ROW, np.uint64(x_index)] = positions[QUERY, np.uint64(q_index)] = block_start + lane
        x_index += difference <= 0
        q_index += difference >= 0
        previous = column
    return block_start + (column_count % CANONICAL_LANE_COUNT if previous >= tail_start else CANONICAL_LANE_COUNT)


@jit_inline(forceinline=False)
def _compute_sparse_distance(search: SparseSearch, query: int, row: int, workspace: SparseWorkspace) -> float:
    """Write the two rows out densely, so that the result is bit-identical to that of dense rows."""
    row_range = slice(search.rows.offsets[row], search.rows.offsets[row + 1])
    query_range = slice(search.queries.offsets[query], search.queries.offsets[query + 1])
    x_columns = search.rows.columns[row_range]
    q_columns = search.queries.columns[query_range]
    length = search.column_count
    if length > MAX_COLUMNS_PER_VALUE * (len(x_columns) + len(q_columns)):
        length = _compact_columns(x_columns, q_columns, search.column_count, workspace.positions)
    else:
        for index in range(len(x_columns)):
            workspace.positions[ROW, index] = x_columns[index]
        for index in range(len(q_columns)):
            workspace.positions[QUERY, index] = q_columns[index]
    values = search.rows.values[row_range], search.queries.values[query_range]
    for side in range(2):
        for index in range(len(values[side])):
            workspace.dense_pair[side, workspace.positions[side, index]] = values[side][index]
    full = workspace.computer
    computer = DistanceComputer(full.function_address, full.row_bytes, full.query_bytes, length, full.p)
    distance = compute_distance(computer, 0, 0)
    for side in range(2):
        for index in range(len(values[side])):
            workspace.dense_pair[side, workspace.positions[side, index]] = 0
    return distance


@jit_inline
def _prefetch_sparse_row(rows: CsrRows, row: int) -> None:
    stop = min(rows.offsets[row + 1], rows.offsets[row] + MAX_PREFETCHED_VALUES)
    for position in range(rows.offsets[row], stop, VALUES_PER_CACHE_LINE):
        prefetch_l1(get_address(rows.columns) + rows.columns.itemsize * position)
        prefetch_l1(get_address(rows.values) + rows.values.itemsize * position)


@jit_inline(forceinline=False)
def _rerank_all_rows(search: SparseSearch, query: int, workspace: SparseWorkspace, selector: TopKSelector) -> None:
    """Offer every row that its key cannot prune.

    Two ties can be very large and need no computation per row: the empty rows and, for cosine, the rows that share
    no column with the query.
    """
    keys = workspace.keys
    key_threshold = compute_key_threshold(search.scaled_queries, query, get_threshold(selector, 0))
    is_empty_query = search.queries.offsets[query] == search.queries.offsets[query + 1]
    is_cosine = search.scaled_queries.metric_type == COSINE
    zero_key_is_orthogonal = is_empty_query or not search.has_negative_values
    empty_row_distance = NOT_COMPUTED
    for shard in range(len(search.inverted_index.norms)):
        compute_all_keys(search.inverted_index, shard, search.scaled_queries, query, keys)
        position = -1
        while True:
            position = find_next_below(keys, position + 1, key_threshold)
            if position == len(keys):
                break
            row = shard * len(keys) + position
            if not is_eligible(search.row_filter, query, row):
                continue
            is_empty_row = search.rows.offsets[row] == search.rows.offsets[row + 1]
            if is_cosine and keys[position] == 0 and (zero_key_is_orthogonal or is_empty_row):
                distance = 1.0
                if zero_key_is_orthogonal and not would_accept(selector, 0, distance, row):
                    key_threshold = min(key_threshold, np.float32(0))  # no later row of this tie can win either
            elif is_empty_row and empty_row_distance != NOT_COMPUTED:
                distance = empty_row_distance
            else:
                distance = _compute_sparse_distance(search, query, row, workspace)
                empty_row_distance = distance if is_empty_row else empty_row_distance
            push_candidate(selector, 0, distance, row)


@kernel
def select_shortlists(
    search: SparseSearch,
    first_query: int,
    keys: np.ndarray,
    accumulator: SparseAccumulator,
    selector: TopKSelector,
    out: TopKResult,
) -> None:
    """For consecutive queries, find the eligible rows with the lowest keys. `out.distances` receives the keys."""
    index, queries = search.inverted_index, search.scaled_queries
    slot_count = len(out.indices)
    for slot in range(slot_count):
        query = first_query + slot
        reset_top_k(selector, slot, np.float64(compute_key_threshold(queries, query, search.max_distances[query])))
    for shard in range(len(index.norms)):
        first_row = shard * len(keys)
        for slot in range(slot_count):
            query = first_query + slot
            threshold = np.float32(get_threshold(selector, slot))
            # Once no row can qualify by its norm alone, only the rows in the query's posting lists matter.
            if threshold <= index.min_norms[shard] and touches_few_rows(index, shard, queries, query):
                epoch = 1 + shard * slot_count + slot
                count = accumulate_touched_rows(index, shard, queries, query, threshold, accumulator, epoch)
                for candidate in range(count):
                    row = np.int64(accumulator.candidates[candidate])
                    entry = accumulator.entries[row]
                    if entry.key < get_threshold(selector, slot) and is_eligible(
                        search.row_filter, query, first_row + row
                    ):
                        push_candidate(selector, slot, np.float64(entry.key), first_row + row)
                    entry.key = np.inf  # a row may be listed twice
                continue
            compute_all_keys(index, shard, queries, query, keys)
            position = find_next_below(keys, np.int64(0), threshold)
            while position < len(keys):
                if is_eligible(search.row_filter, query, first_row + position):
                    push_candidate(selector, slot, np.float64(keys[position]), first_row + position)
                    threshold = np.float32(get_threshold(selector, slot))
                position = find_next_below(keys, position + 1, threshold)
    for slot in range(slot_count):
        write_sorted_result(selector, slot, out, slot)


@kernel
def rerank_shortlists(
    search: SparseSearch,
    first_query: int,
    shortlists: TopKResult,
    workspace: SparseWorkspace,
    selector: TopKSelector,
    out: TopKResult,
) -> None:
    """Rerank each shortlist until a key prunes the rest. If none does, rerank all rows within the k-th distance."""
    length = shortlists.indices.shape[1]
    for slot in range(len(shortlists.indices)):
        query = first_query + slot
        reset_top_k(selector, 0, search.max_distances[query])
        for rank in range(length):
            row = shortlists.indices[slot, rank]
            key_threshold = compute_key_threshold(search.scaled_queries, query, get_threshold(selector, 0))
            if row >= SENTINEL_INDEX or shortlists.distances[slot, rank] > key_threshold:
                break
            next_row = shortlists.indices[slot, min(rank + 1, length - 1)]
            _prefetch_sparse_row(search.rows, next_row if next_row < SENTINEL_INDEX else row)
            push_candidate(selector, 0, _compute_sparse_distance(search, query, row, workspace), row)
        write_sorted_result(selector, 0, out, query)

        kth_distance = out.distances[query, selector.k - 1]
        is_truncated = shortlists.indices[slot, -1] < SENTINEL_INDEX and length < len(search.rows.offsets) - 1
        if is_truncated and shortlists.distances[slot, -1] <= compute_key_threshold(
            search.scaled_queries, query, kth_distance
        ):
            reset_top_k(selector, 0, kth_distance)
            _rerank_all_rows(search, query, workspace, selector)
            write_sorted_result(selector, 0, out, query)
