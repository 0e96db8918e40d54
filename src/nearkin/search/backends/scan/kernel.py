"""The scan's outer loops: a batch of queries is scored against one cache block of rows at a time.

The microkernel scores a tile of queries, one per lane, and sets a mask bit for each row within that query's threshold.
Those candidates are queued for `rerank`.
"""

import numpy as np

from nearkin.runtime.jit import jit_inline, kernel, single_signature
from nearkin.search.backends.scan.ivf import FINAL_ROUND
from nearkin.search.backends.scan.packing import MASK_WORD_BITS, MAX_CACHE_BLOCK_ROWS, run_microkernel, set_tile_slot
from nearkin.search.backends.scan.rerank import rerank_candidates, update_thresholds
from nearkin.search.backends.scan.state import (
    BLOCK_CLUSTER,
    BLOCK_POSITION,
    BLOCK_ROW_COUNT,
    RERANKED_ROWS,
    SCANNED_ROWS,
    VISITED_BLOCKS,
    QueryBatch,
    ScanData,
    Workspace,
)
from nearkin.search.results import TopKResult
from nearkin.search.selection.filters import is_eligible, is_filtering
from nearkin.search.selection.top_k import reset_top_k, write_sorted_result
from nearkin.simd.intrinsics import count_trailing_zeros, get_address, mask_at_most, optimization_barrier, popcount
from nearkin.simd.microkernel import MAX_MASK_ONLY_COLUMNS, QUERIES_PER_TILE

WORD_SHIFT = 6  # log2 of MASK_WORD_BITS
MAX_SCORE = 2**32 - 1
SCORE_BYTES = 4
SCORE_BYTES_PER_LANE = SCORE_BYTES * MAX_CACHE_BLOCK_ROWS
MASK_BYTES_PER_LANE = MAX_CACHE_BLOCK_ROWS // 8
# With more candidates than this many times k, plus a constant, the lowest scores are reranked first.
PRESELECTION_FACTOR = 4
PRESELECTION_CONSTANT = 16


@jit_inline
def _count_candidates(workspace: Workspace, lane: int, row_count: int) -> int:
    """Clear a lane's mask bits beyond `row_count`, and return how many remain set."""
    word = (row_count - 1) >> WORD_SHIFT
    workspace.candidate_masks[lane, word] &= ~(-2 << ((row_count - 1) & (MASK_WORD_BITS - 1)))
    count = 0
    while word >= 0:
        count += popcount(workspace.candidate_masks[lane, np.uint64(word)])
        word = optimization_barrier(word - 1)  # too few words for vectorization to pay
    return count


@jit_inline
def _mask_score_range(workspace: Workspace, lane: int, row_count: int, low: int, high: int) -> int:
    """Make the rows with `low < score <= high` a lane's candidates, and return their count."""
    for word in range((row_count + MASK_WORD_BITS - 1) >> WORD_SHIFT):
        address = get_address(workspace.scores) + SCORE_BYTES_PER_LANE * lane + SCORE_BYTES * MASK_WORD_BITS * word
        excluded = mask_at_most(address, low) if low >= 0 else 0
        workspace.candidate_masks[lane, word] = mask_at_most(address, min(high, MAX_SCORE)) & ~excluded
    return _count_candidates(workspace, lane, row_count)


@jit_inline
def _mask_lowest_scores(workspace: Workspace, lane: int, row_count: int) -> int:
    """Bisect for a score limit that admits k to 2k rows, make those the lane's candidates, and return the limit."""
    min_score = np.uint32(MAX_SCORE)
    max_score = np.uint32(0)
    for offset in range(row_count):
        min_score = min(min_score, workspace.scores[lane, offset])
        max_score = max(max_score, workspace.scores[lane, offset])
    k = workspace.selector.k
    too_low = np.int64(min_score) - 1
    sufficient = np.int64(max_score)
    while True:
        limit = (too_low + sufficient + 1) >> 1
        count = _mask_score_range(workspace, lane, row_count, np.int64(-1), limit)
        if limit == sufficient or k <= count <= 2 * k:
            return limit  # type: ignore[return-value]
        if count < k:
            too_low = limit
        else:
            sufficient = limit


@jit_inline
def _queue_candidates(
    data: ScanData,
    batch: QueryBatch,
    workspace: Workspace,
    block: int,
    tile_start: int,
    lanes: tuple[int, int],
    queue_length: int,
) -> int:
    """Append the eligible candidates of a range of lanes to the queue, and return its new length.

    The outer loop is over mask words, so that queries that share a candidate use its row in quick succession.
    """
    first_position = np.uint64(data.cache_blocks[block, BLOCK_POSITION])
    word_count = (data.cache_blocks[block, BLOCK_ROW_COUNT] + MASK_WORD_BITS - 1) >> WORD_SHIFT
    has_filter = is_filtering(batch.row_filter)
    length = np.uint64(queue_length)
    for word in range(np.uint64(0), np.uint64(word_count)):
        for lane in range(np.uint64(lanes[0]), np.uint64(lanes[1])):
            bits = workspace.candidate_masks[lane, word]
            slot = workspace.active_slots[np.uint64(tile_start) + lane]
            while bits:
                offset = (word << np.uint64(WORD_SHIFT)) + np.uint64(count_trailing_zeros(bits))
                bits &= bits - 1
                row = data.row_indices[first_position + offset]
                workspace.queued_scores[length] = workspace.scores[lane, offset]
                workspace.queued_rows[length] = row
                workspace.queued_slots[length] = slot
                is_kept = not has_filter or is_eligible(batch.row_filter, batch.query_indices[slot], row)
                length += np.uint64(is_kept)
    return np.int64(length)  # type: ignore[return-value]


@jit_inline
def _score_tile(
    data: ScanData,
    batch: QueryBatch,
    workspace: Workspace,
    block: int,
    tile_start: int,
    lane_count: int,
    mask_only: bool,
) -> None:
    for lane in range(lane_count):
        slot = workspace.active_slots[tile_start + lane]
        scores_address = 0 if mask_only else get_address(workspace.scores) + SCORE_BYTES_PER_LANE * lane
        mask_address = get_address(workspace.candidate_masks) + MASK_BYTES_PER_LANE * lane
        threshold = workspace.coarse_thresholds[slot]
        set_tile_slot(workspace.tile_slots, lane, batch.packed_queries, slot, threshold, scores_address, mask_address)
    position = data.cache_blocks[block, BLOCK_POSITION]
    run_microkernel(
        data.packed_rows, position, data.cache_blocks[block, BLOCK_ROW_COUNT], workspace.tile_slots, lane_count
    )


@jit_inline
def _scan_block(
    data: ScanData, batch: QueryBatch, workspace: Workspace, block: int, active_count: int, mask_only: bool
) -> None:
    """Score one cache block for the first `active_count` of `workspace.active_slots`, and rerank the candidates."""
    row_count = data.cache_blocks[block, BLOCK_ROW_COUNT]
    preselection_count = PRESELECTION_FACTOR * workspace.selector.k + PRESELECTION_CONSTANT
    queue_length = np.int64(0)
    for tile_start in range(0, active_count, QUERIES_PER_TILE):
        lane_count = min(QUERIES_PER_TILE, active_count - tile_start)
        _score_tile(data, batch, workspace, block, tile_start, lane_count, mask_only)
        tile_candidate_count = 0
        for lane in range(lane_count):
            candidate_count = _count_candidates(workspace, lane, row_count)
            if candidate_count > preselection_count and not mask_only:
                # Reranking the lowest scores first gives a threshold that prunes most of the others.
                limit = _mask_lowest_scores(workspace, lane, row_count)
                stop = _queue_candidates(data, batch, workspace, block, tile_start, (lane, lane + 1), queue_length)
                rerank_candidates(data, batch, workspace, queue_length, stop)
                threshold = workspace.coarse_thresholds[workspace.active_slots[tile_start + lane]]
                candidate_count = _mask_score_range(workspace, lane, row_count, limit, threshold)
            tile_candidate_count += candidate_count
        if tile_candidate_count:
            all_lanes = np.int64(0), lane_count
            queue_length = _queue_candidates(data, batch, workspace, block, tile_start, all_lanes, queue_length)
        is_last_tile = tile_start + lane_count == active_count
        if queue_length > MAX_CACHE_BLOCK_ROWS or (queue_length and is_last_tile):
            rerank_candidates(data, batch, workspace, np.int64(0), queue_length)
            queue_length = np.int64(0)
    workspace.counters[VISITED_BLOCKS] += active_count
    workspace.counters[SCANNED_ROWS] += row_count * active_count


@jit_inline
def _select_active_slots(batch: QueryBatch, workspace: Workspace, cluster: int, probe_round: int) -> int:
    """List the slots that must probe `cluster` in this round and are within budget, and return their count."""
    probe_rounds = batch.probe_plan.probe_rounds[cluster]
    lower_bounds = batch.probe_plan.lower_bounds[cluster]
    active_count = 0
    for slot in range(len(batch.query_indices)):
        if probe_rounds[slot] == probe_round:
            workspace.active_slots[np.uint64(active_count)] = slot
            is_within_budget = workspace.rerank_counts[slot] <= batch.rerank_budget.per_query
            active_count += (lower_bounds[slot] <= workspace.code_radii[slot]) & is_within_budget
    return active_count


@single_signature
@kernel
def scan_blocks(
    data: ScanData, batch: QueryBatch, workspace: Workspace, block_start: int, block_stop: int, out: TopKResult
) -> None:
    """Search a range of cache blocks. The result of a query that exceeds its rerank budget is only an upper bound."""
    for slot in range(len(batch.query_indices)):
        reset_top_k(workspace.selector, slot, batch.max_distances[batch.query_indices[slot]])
        update_thresholds(data, batch, workspace, slot)
    needs_coarse_scores = batch.has_exact_scores and not data.fine_codes.shape[1]
    supports_mask_only = not needs_coarse_scores and batch.packed_queries.codes.shape[1] <= MAX_MASK_ONLY_COLUMNS
    for probe_round in range(FINAL_ROUND + 1):
        if not batch.probe_plan.used_rounds >> probe_round & 1:
            continue
        # By the final round the thresholds have nearly converged, so candidates need no scores to order them.
        mask_only = probe_round == FINAL_ROUND and supports_mask_only
        if mask_only:
            for lane in range(QUERIES_PER_TILE):
                for offset in range(MAX_CACHE_BLOCK_ROWS):
                    workspace.scores[lane, offset] = 0
        for block in range(block_start, block_stop):
            active_count = _select_active_slots(batch, workspace, data.cache_blocks[block, BLOCK_CLUSTER], probe_round)
            if active_count:
                _scan_block(data, batch, workspace, block, active_count, mask_only)
    for slot in range(len(batch.query_indices)):
        write_sorted_result(workspace.selector, slot, out, batch.query_indices[slot])
        workspace.counters[RERANKED_ROWS] += workspace.rerank_counts[slot]
