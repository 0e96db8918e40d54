"""Deferred reranking, for a large k and fine codes that cover every column.

A scan normally reranks each row that enters the top k, though most are displaced later. Here the scan ranks by fine
code distance alone and keeps a shortlist of slightly more than k rows, and only those are reranked. Let T be the code
distance of the last one. Every other row has a code distance of at least T, or its coarse code proved that its scaled
true distance is above T. So the result is exact if the k-th true distance gives a code radius below T.
"""

import numpy as np

from nearkin.runtime.jit import kernel, single_signature
from nearkin.search.backends.scan.kernel import scan_blocks
from nearkin.search.backends.scan.state import QueryBatch, ScanData, Workspace
from nearkin.search.distance.bounds import BoundParams, compute_code_radius
from nearkin.search.distance.metric import compute_distance, prefetch_row
from nearkin.search.results import SENTINEL_INDEX, TopKResult
from nearkin.search.selection.top_k import TopKSelector, push_candidate, reset_top_k, write_sorted_result

MIN_DEFERRED_K = 32
EXTRA_FRACTION = 0.08  # of k, to cover the error of the fine codes
EXTRA_COUNT = 8
PREFETCH_DISTANCE = 8  # rows


@single_signature
@kernel
def _rerank_shortlists(
    fine_bounds: BoundParams,
    batch: QueryBatch,
    shortlists: TopKResult,
    selector: TopKSelector,
    out: TopKResult,
    is_verified: np.ndarray,
) -> None:
    for slot, query in enumerate(batch.query_indices):
        rows = shortlists.indices[slot]
        length = 0
        while length < len(rows) and rows[length] < SENTINEL_INDEX:
            length += 1
        reset_top_k(selector, 0, np.inf)
        for rank in range(length):
            prefetch_row(batch.computer, rows[min(rank + PREFETCH_DISTANCE, length - 1)])
            push_candidate(selector, 0, compute_distance(batch.computer, query, rows[rank]), rows[rank])
        write_sorted_result(selector, 0, out, query)
        kth_distance = out.distances[query, selector.k - 1] * batch.distance_scales[query]
        code_radius = compute_code_radius(fine_bounds, kth_distance, batch.fine_errors[slot])
        is_verified[slot] = length < len(rows) or code_radius < shortlists.distances[slot, -1]


def search_by_shortlists(data: ScanData, batch: QueryBatch, k: int, out: TopKResult) -> np.ndarray:
    """Search all rows with no distance limit, and return which slots are exact. The others get upper bounds."""
    slot_count = len(batch.query_indices)
    # In this scan a "distance" is a fine code distance, which the coarse code scales by the ratio of the two scales.
    coarse_scale = data.coarse_bounds.scale / data.fine_bounds.scale
    code_data = data._replace(
        coarse_bounds=data.coarse_bounds._replace(scale=coarse_scale, is_angular=False),
        fine_bounds=data.fine_bounds._replace(scale=1.0, is_angular=False),
    )
    code_batch = batch._replace(
        query_indices=np.arange(slot_count),
        fine_errors=np.zeros(slot_count),
        has_exact_scores=True,
        row_filter=batch.row_filter.select_queries(batch.query_indices),
        max_distances=np.full(slot_count, np.inf),
        distance_scales=np.ones(slot_count),
    )
    length = k + int(EXTRA_FRACTION * k) + EXTRA_COUNT
    shortlists = TopKResult.allocate(slot_count, length)
    workspace = Workspace.allocate(slot_count, length, has_costly_candidates=True)
    scan_blocks(code_data, code_batch, workspace, 0, len(data.cache_blocks), shortlists)
    is_verified = np.empty(slot_count, bool)
    _rerank_shortlists(data.fine_bounds, batch, shortlists, TopKSelector.allocate(1, k), out, is_verified)
    return is_verified
