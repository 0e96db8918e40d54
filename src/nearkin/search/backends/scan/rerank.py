"""Reranking the candidates that pass the coarse code: first by the fine code, then by the canonical distance.

Candidates wait in a queue, so that their codes and rows can be prefetched well before they are needed.
"""

import math

import numpy as np

from nearkin.runtime.jit import jit_inline
from nearkin.search.arrays import CACHE_LINE_BYTES
from nearkin.search.backends.scan.state import REFINED_ROWS, QueryBatch, ScanData, Workspace
from nearkin.search.distance.bounds import compute_code_radius, compute_score_threshold
from nearkin.search.distance.metric import compute_distance, prefetch_row
from nearkin.search.selection.top_k import get_threshold, push_candidate
from nearkin.simd.intrinsics import get_address, optimization_barrier, prefetch_l2
from nearkin.simd.reductions import INT16_BLOCK_SIZE, compute_squared_l2_int16

FINE_CODE_PREFETCH_DISTANCE = 32  # candidates
ROW_PREFETCH_BYTES = 12288
MIN_ROW_PREFETCH_DISTANCE = 2
MAX_ROW_PREFETCH_DISTANCE = 16


@jit_inline
def update_thresholds(data: ScanData, batch: QueryBatch, workspace: Workspace, slot: int) -> None:
    """Convert a query's current k-th distance to thresholds for its code scores."""
    distance = get_threshold(workspace.selector, slot) * batch.distance_scales[batch.query_indices[slot]]
    coarse_radius = compute_code_radius(data.coarse_bounds, distance, batch.coarse_errors[slot])
    workspace.code_radii[slot] = coarse_radius
    workspace.coarse_thresholds[slot] = compute_score_threshold(data.coarse_bounds, coarse_radius)
    if data.fine_codes.shape[1]:
        fine_radius = compute_code_radius(data.fine_bounds, distance, batch.fine_errors[slot])
        workspace.final_thresholds[slot] = fine_radius * fine_radius
    else:
        workspace.final_thresholds[slot] = workspace.coarse_thresholds[slot]


@jit_inline
def _prefetch_fine_code(data: ScanData, row: int) -> None:
    code_bytes = data.fine_codes.itemsize * data.fine_codes.shape[1]
    address = get_address(data.fine_codes) + code_bytes * row
    offset = 0
    while offset < code_bytes:  # a code is a whole number of pairs of cache lines
        prefetch_l2(address + offset)
        prefetch_l2(address + offset + CACHE_LINE_BYTES)
        offset = optimization_barrier(offset + 2 * CACHE_LINE_BYTES)  # too few iterations for unrolling to pay


@jit_inline
def _refine_candidates(data: ScanData, batch: QueryBatch, workspace: Workspace, start: int, stop: int) -> int:
    """Rescore a range of the queue by the fine codes, keep the candidates that pass, and return the new stop."""
    code_bytes = data.fine_codes.itemsize * data.fine_codes.shape[1]
    block_count = data.fine_codes.shape[1] // INT16_BLOCK_SIZE
    last = np.uint64(stop - 1)
    for position in range(start, min(start + FINE_CODE_PREFETCH_DISTANCE, stop)):
        _prefetch_fine_code(data, workspace.queued_rows[position])
    for position in range(np.uint64(start), np.uint64(stop)):
        _prefetch_fine_code(data, workspace.queued_rows[min(position + np.uint64(FINE_CODE_PREFETCH_DISTANCE), last)])
        row_address = get_address(data.fine_codes) + code_bytes * workspace.queued_rows[position]
        query_address = get_address(batch.fine_codes) + code_bytes * np.int64(workspace.queued_slots[position])
        workspace.queued_scores[position] = compute_squared_l2_int16(row_address, query_address, block_count)
    # Compaction is a separate loop, so that no load above depends on the address of a store here.
    target = np.uint64(start)
    for position in range(np.uint64(start), np.uint64(stop)):
        score = workspace.queued_scores[position]
        slot = workspace.queued_slots[position]
        workspace.queued_scores[target] = score
        workspace.queued_rows[target] = workspace.queued_rows[position]
        workspace.queued_slots[target] = slot
        target += np.uint64(score <= workspace.final_thresholds[slot])
    workspace.counters[REFINED_ROWS] += stop - start
    return np.int64(target)  # type: ignore[return-value]


@jit_inline
def _charge_rerank(batch: QueryBatch, workspace: Workspace, slot: int) -> None:
    """Count one canonical distance. Threads race on the shared counter, which affects only speed."""
    budget = batch.rerank_budget
    if workspace.rerank_counts[slot] == budget.per_query and budget.shared[0] > 0:
        budget.shared[0] -= 1
    else:
        workspace.rerank_counts[slot] += 1


@jit_inline(forceinline=False)
def rerank_candidates(data: ScanData, batch: QueryBatch, workspace: Workspace, start: int, stop: int) -> None:
    """Offer the candidates in a range of the queue to their queries' selectors."""
    if data.fine_codes.shape[1]:
        stop = _refine_candidates(data, batch, workspace, start, stop)
    prefetch_distance = 0
    if not batch.has_exact_scores:
        prefetch_distance = ROW_PREFETCH_BYTES // batch.computer.row_bytes.shape[1]
        prefetch_distance = min(max(prefetch_distance, MIN_ROW_PREFETCH_DISTANCE), MAX_ROW_PREFETCH_DISTANCE)
    for position in range(start, min(start + prefetch_distance, stop)):
        prefetch_row(batch.computer, workspace.queued_rows[position])
    for position in range(np.uint64(start), np.uint64(stop)):
        if prefetch_distance:
            upcoming = min(position + np.uint64(prefetch_distance), np.uint64(stop - 1))
            prefetch_row(batch.computer, workspace.queued_rows[upcoming])
        slot = workspace.queued_slots[position]
        score = workspace.queued_scores[position]
        if score > workspace.final_thresholds[slot]:  # the threshold fell while this candidate was queued
            continue
        row = workspace.queued_rows[position]
        threshold = get_threshold(workspace.selector, slot)
        if batch.has_exact_scores:
            distance = math.sqrt(score) if data.coarse_bounds.score_power == 2 else score
        else:
            rejection_threshold = math.inf if data.has_full_fine_codes else threshold  # infinity skips the float32 test
            distance = compute_distance(batch.computer, batch.query_indices[slot], row, rejection_threshold)
            _charge_rerank(batch, workspace, slot)
        if distance <= threshold:
            push_candidate(workspace.selector, slot, distance, row)
            if get_threshold(workspace.selector, slot) < threshold:
                update_thresholds(data, batch, workspace, slot)
