"""The arguments of the scan kernel. Within a batch, a query is identified by its slot."""

from typing import NamedTuple, Self

import numpy as np

from nearkin.search.backends.scan.ivf import ProbePlan
from nearkin.search.backends.scan.packing import (
    MASK_WORD_BITS,
    MAX_CACHE_BLOCK_ROWS,
    PackedQueries,
    PackedRows,
    allocate_tile_slots,
)
from nearkin.search.distance.bounds import BoundParams
from nearkin.search.distance.metric import DistanceComputer
from nearkin.search.protocols import RerankBudget
from nearkin.search.selection.filters import RowFilter
from nearkin.search.selection.top_k import TopKSelector
from nearkin.simd.microkernel import QUERIES_PER_TILE

CANDIDATE_QUEUE_CAPACITY = (QUERIES_PER_TILE + 1) * MAX_CACHE_BLOCK_ROWS
# Positions in `Workspace.counters`. The first counts (query, cache block) pairs, the others (query, row) pairs.
COUNTER_COUNT = 4
VISITED_BLOCKS, SCANNED_ROWS, REFINED_ROWS, RERANKED_ROWS = range(COUNTER_COUNT)
# Columns of `ScanData.cache_blocks`.
BLOCK_POSITION, BLOCK_ROW_COUNT, BLOCK_CLUSTER = range(3)


class ScanData(NamedTuple):
    """The encoded rows of a searcher."""

    packed_rows: PackedRows
    coarse_bounds: BoundParams
    fine_codes: np.ndarray  # int16, indexed by row; it has no columns if there is no fine code
    fine_bounds: BoundParams
    has_full_fine_codes: bool  # they cover every column, so nearly all that pass them are within the threshold
    row_indices: np.ndarray  # the row at each packed position
    cache_blocks: np.ndarray


class QueryBatch(NamedTuple):
    """The queries of one task."""

    query_indices: np.ndarray  # for each slot, its index in the last four fields and in the result
    packed_queries: PackedQueries
    coarse_errors: np.ndarray  # the query's error plus the largest row error
    fine_codes: np.ndarray
    fine_errors: np.ndarray
    probe_plan: ProbePlan
    has_exact_scores: bool  # the finest code's score is the distance, or its square
    rerank_budget: RerankBudget
    computer: DistanceComputer
    row_filter: RowFilter
    max_distances: np.ndarray
    distance_scales: np.ndarray


class Workspace(NamedTuple):
    """The mutable state of one task."""

    selector: TopKSelector
    # Per slot.
    code_radii: np.ndarray
    coarse_thresholds: np.ndarray
    final_thresholds: np.ndarray  # for the scores of the finest code
    rerank_counts: np.ndarray
    active_slots: np.ndarray  # the slots that probe the current cache block
    # Per query of the current tile.
    tile_slots: np.ndarray
    scores: np.ndarray
    candidate_masks: np.ndarray
    # The queue of candidates that await reranking.
    queued_scores: np.ndarray
    queued_rows: np.ndarray
    queued_slots: np.ndarray
    counters: np.ndarray

    @classmethod
    def allocate(cls, slot_count: int, k: int, has_costly_candidates: bool) -> Self:
        """Return a workspace for `slot_count` queries."""
        return cls(
            selector=TopKSelector.allocate(slot_count, k, has_costly_candidates),
            code_radii=np.empty(slot_count),
            coarse_thresholds=np.empty(slot_count, np.int64),
            final_thresholds=np.empty(slot_count),
            rerank_counts=np.zeros(slot_count, np.int64),
            active_slots=np.empty(slot_count, np.int64),
            tile_slots=allocate_tile_slots(),
            scores=np.empty((QUERIES_PER_TILE, MAX_CACHE_BLOCK_ROWS), np.uint32),
            candidate_masks=np.empty((QUERIES_PER_TILE, MAX_CACHE_BLOCK_ROWS // MASK_WORD_BITS), np.int64),
            queued_scores=np.empty(CANDIDATE_QUEUE_CAPACITY),
            queued_rows=np.empty(CANDIDATE_QUEUE_CAPACITY, np.int64),
            queued_slots=np.empty(CANDIDATE_QUEUE_CAPACITY, np.uint32),
            counters=np.zeros(COUNTER_COUNT, np.int64),
        )
