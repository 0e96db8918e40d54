"""The scan searcher: builds the packed codes, and divides a search into tasks for the kernel."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from nearkin.runtime.threads import resolve_thread_count
from nearkin.search.arrays import round_up, take_rows
from nearkin.search.backends.scan.encoder import INTEGER_OPERATIONS, Encoder, has_exact_scores
from nearkin.search.backends.scan.ivf import InvertedFile, ProbePlan
from nearkin.search.backends.scan.kernel import scan_blocks
from nearkin.search.backends.scan.packing import MAX_CACHE_BLOCK_ROWS, PackedRows, pack_queries, pack_rows
from nearkin.search.backends.scan.quantizer import QuantizedVectors
from nearkin.search.backends.scan.shortlist import MIN_DEFERRED_K, search_by_shortlists
from nearkin.search.backends.scan.state import QueryBatch, ScanData, Workspace
from nearkin.search.cost_model import COSTS
from nearkin.search.distance.bounds import FLOAT32_SCORES, BoundParams
from nearkin.search.distance.metric import DistanceComputer, VectorMetric
from nearkin.search.parallel import run_search_tasks
from nearkin.search.protocols import SearchParams
from nearkin.search.results import TopKResult
from nearkin.search.selection.sorting import counting_argsort
from nearkin.simd.microkernel import QUERIES_PER_TILE, Microkernel, get_fastest_microkernel

# Queries are encoded in chunks of about this many bytes, within these counts.
CHUNK_BYTES = 2**25
MAX_CHUNK_SIZE = 2**16
MIN_FLAT_CHUNK_SIZE = 2**10
MIN_IVF_CHUNK_SIZE = 2**14  # grouping queries by cluster needs many of them
FLAT_BATCH_SIZES = range(16 * QUERIES_PER_TILE, 768, QUERIES_PER_TILE)
IVF_BATCH_SIZES = range(4 * QUERIES_PER_TILE, 1536, QUERIES_PER_TILE)
MIN_LONG_ROW_BYTES = 512
# Queries of one batch share the cache misses of the codes, so batches are large if every thread gets several.
PREFERRED_IVF_BATCH_SIZE = 600
MIN_BATCHES_PER_THREAD = 4
MAX_EXCESS_FAILURES = 64  # once this many more queries have failed than succeeded, the others are not attempted

# The status of a query after a pass. An unverified shortlist is searched again, within the distance that it gave.
COMPLETE, OVER_BUDGET, UNVERIFIED = range(3)

_NO_FINE_CODES = np.empty((0, 0), np.int16)


class _EncodedQueries(NamedTuple):
    codes: list[QuantizedVectors]
    computer: DistanceComputer
    distance_scales: np.ndarray
    has_exact_scores: bool


class ScanSearcher:
    """A `Searcher` that prunes rows by their codes. With `uses_ivf`, it also skips whole clusters."""

    def __init__(
        self, name: str, rows: np.ndarray, metric: VectorMetric, encoder: Encoder, uses_ivf: bool, n_jobs: int | None
    ) -> None:
        self.name = name
        self._rows = rows
        self._metric = metric
        self._encoder = encoder
        microkernel = encoder.microkernel
        encoded = encoder.encode(rows, n_jobs)
        coarse_codes = encoded[0].codes
        self._max_row_errors = [float(vectors.errors.max()) for vectors in encoded]

        self._ivf = None
        order = None
        cluster_sizes = np.array([len(rows)])
        if uses_ivf:
            exact_microkernel = get_fastest_microkernel(INTEGER_OPERATIONS.get(metric.p, "max"))
            self._ivf = InvertedFile(coarse_codes, exact_microkernel, n_jobs)
            cluster_sizes = np.bincount(self._ivf.cluster_ids)
            order = counting_argsort(self._ivf.cluster_ids, microkernel.rows_per_panel)  # each cluster starts a panel
        packed_rows = pack_rows(coarse_codes, microkernel, n_jobs, order, metric.p)
        self._data = ScanData(
            packed_rows=packed_rows,
            coarse_bounds=_create_coarse_bounds(metric, rows.shape[1], encoder.scales[0], microkernel),
            fine_codes=encoded[1].codes if len(encoded) > 1 else _NO_FINE_CODES,
            fine_bounds=BoundParams.from_metric(metric, rows.shape[1], encoder.scales[-1], score_power=2),
            has_full_fine_codes=len(encoded) > 1 and encoded[1].codes.shape[1] >= rows.shape[1],
            row_indices=np.arange(len(rows)) if order is None else order,
            cache_blocks=_divide_into_cache_blocks(cluster_sizes, packed_rows),
        )
        self._has_exact_scores = (
            has_exact_scores(rows, metric) and microkernel.operation == INTEGER_OPERATIONS[metric.p]
        )
        self._has_long_rows = rows[0].nbytes >= MIN_LONG_ROW_BYTES
        self._scan_seconds = len(rows) * COSTS.estimate_microkernel_cost(microkernel, coarse_codes.shape[1])
        arrays = packed_rows.codes, packed_rows.squared_norms, self._data.fine_codes, self._data.row_indices
        self.nbytes = sum(array.nbytes for array in arrays)

    def search(
        self, queries: np.ndarray, params: SearchParams, out: TopKResult, counters: np.ndarray | None = None
    ) -> np.ndarray | None:
        """See `Searcher.search`. The kernel's work is added to `counters`, which requires a single thread."""
        statuses = np.full(len(queries), COMPLETE)
        min_chunk_size = MIN_IVF_CHUNK_SIZE if self._ivf else MIN_FLAT_CHUNK_SIZE
        chunk_size = max(min(CHUNK_BYTES // queries[0].nbytes, MAX_CHUNK_SIZE), min_chunk_size)
        for start in range(0, len(queries), chunk_size):
            chunk = slice(start, start + chunk_size)
            chunk_params = params if len(queries) <= chunk_size else params.select_queries(chunk)
            self._search_chunk(queries[chunk], chunk_params, out.select_queries(chunk), statuses[chunk], counters)
        if not np.count_nonzero(statuses):
            return None
        needs_fallback = statuses == OVER_BUDGET
        if len(unverified := np.flatnonzero(statuses == UNVERIFIED)):
            bounded_params = params._replace(max_distances=out.distances[:, -1]).select_queries(unverified)
            result = TopKResult.allocate(len(unverified), params.k)
            if (is_over_budget := self.search(take_rows(queries, unverified), bounded_params, result)) is not None:
                needs_fallback[unverified] = is_over_budget
            out.assign_queries(unverified, result)
        return needs_fallback if needs_fallback.any() else None

    def _search_chunk(
        self,
        queries: np.ndarray,
        params: SearchParams,
        out: TopKResult,
        statuses: np.ndarray,
        counters: np.ndarray | None,
    ) -> None:
        ivf = self._ivf
        encoded = _EncodedQueries(
            codes=self._encoder.encode(queries, params.n_jobs, are_queries=True),
            computer=self._metric.make_distance_computer(self._rows, queries),
            distance_scales=self._encoder.compute_distance_scales(queries),
            has_exact_scores=self._has_exact_scores and self._encoder.quantizers[0].is_lossless_for(queries),
        )
        order = np.arange(len(queries))
        if ivf is not None and len(queries) > QUERIES_PER_TILE:  # queries of one cluster share most of their candidates
            order = counting_argsort(ivf.find_nearest_clusters(encoded.codes[0].codes, params.n_jobs))
        defers_reranking = counters is None and self._can_defer_reranking(params)
        has_costly_candidates = self._has_long_rows and not encoded.has_exact_scores
        excess_failures = 0

        def search_task(query_start: int, query_stop: int, block_start: int, block_stop: int, out: TopKResult) -> None:
            nonlocal excess_failures
            query_indices = order[query_start:query_stop]
            batch = self._create_batch(encoded, query_indices, params)
            if defers_reranking:
                statuses[query_indices[~search_by_shortlists(self._data, batch, params.k, out)]] = UNVERIFIED
                return
            if excess_failures > MAX_EXCESS_FAILURES:
                batch = batch._replace(rerank_budget=params.rerank_budget._replace(per_query=-1))
            workspace = Workspace.allocate(len(query_indices), params.k, has_costly_candidates)
            if ivf:  # clusters are never divided among tasks: one without the nearest cluster would prune poorly
                block_stop = len(self._data.cache_blocks)
            scan_blocks(self._data, batch, workspace, block_start, block_stop, out)
            failed = query_indices[workspace.rerank_counts > batch.rerank_budget.per_query]
            statuses[failed] = OVER_BUDGET
            excess_failures += 2 * len(failed) - len(query_indices)
            if counters is not None:
                np.add(counters, workspace.counters, out=counters)

        if ivf:
            seconds = self._scan_seconds + 3 * params.k * COSTS.estimate_distance_cost(self._metric, self._rows)
            batch_sizes = _get_ivf_batch_sizes(len(queries), params.n_jobs)
            run_search_tasks(search_task, out, 1, seconds, batch_sizes, params.n_jobs)
        else:
            seconds = self._scan_seconds + COSTS.estimate_selection_cost(len(self._rows), params.k)
            run_search_tasks(search_task, out, len(self._data.cache_blocks), seconds, FLAT_BATCH_SIZES, params.n_jobs)

    def _can_defer_reranking(self, params: SearchParams) -> bool:
        return self._data.has_full_fine_codes and params.k >= MIN_DEFERRED_K and params.max_distances.min() == np.inf

    def _create_batch(self, encoded: _EncodedQueries, query_indices: np.ndarray, params: SearchParams) -> QueryBatch:
        coarse, finest = encoded.codes[0], encoded.codes[-1]
        codes = coarse.codes.take(query_indices, axis=0)
        return QueryBatch(
            query_indices=query_indices,
            packed_queries=pack_queries(codes, self._encoder.microkernel),
            coarse_errors=coarse.errors[query_indices] + self._max_row_errors[0],
            fine_codes=_NO_FINE_CODES if finest is coarse else finest.codes.take(query_indices, axis=0),
            fine_errors=finest.errors[query_indices] + self._max_row_errors[-1],
            probe_plan=self._ivf.plan_probes(codes, params.k)
            if self._ivf
            else ProbePlan.from_single_cluster(len(codes)),
            has_exact_scores=encoded.has_exact_scores,
            rerank_budget=params.rerank_budget,
            computer=encoded.computer,
            row_filter=params.row_filter,
            max_distances=params.max_distances,
            distance_scales=encoded.distance_scales,
        )


def _get_ivf_batch_sizes(query_count: int, n_jobs: int | None) -> range:
    if query_count <= IVF_BATCH_SIZES.start:
        return IVF_BATCH_SIZES
    min_size = min(query_count // (MIN_BATCHES_PER_THREAD * resolve_thread_count(n_jobs)), PREFERRED_IVF_BATCH_SIZE)
    return range(max(min_size, IVF_BATCH_SIZES.start), IVF_BATCH_SIZES.stop, IVF_BATCH_SIZES.step)


def _create_coarse_bounds(
    metric: VectorMetric, column_count: int, scale: float, microkernel: Microkernel
) -> BoundParams:
    score_power = 1.0 if microkernel.operation in ("max", "float_max") else metric.p
    score_factor = 0.5 if microkernel.operation == "narrow_dot" else 1.0
    if microkernel.accumulate_op.row_dtype is np.float32:
        score_factor = FLOAT32_SCORES
    return BoundParams.from_metric(metric, column_count, scale, score_power, score_factor)


def _divide_into_cache_blocks(cluster_sizes: np.ndarray, packed_rows: PackedRows) -> np.ndarray:
    """Return `ScanData.cache_blocks`: the first position, row count and cluster of each block."""
    block_size = packed_rows.rows_per_cache_block
    # In a flat scan, a long first block gives a good threshold after few reranked rows.
    first_block_size = MAX_CACHE_BLOCK_ROWS if len(cluster_sizes) == 1 else block_size
    blocks: list[tuple[int, int, int]] = []
    cluster_position = 0
    for cluster, size in enumerate(cluster_sizes.tolist()):
        if size:
            boundaries = [0, *range(first_block_size, size, block_size), size]
            blocks += [(cluster_position + start, stop - start, cluster) for start, stop in pairwise(boundaries)]
            cluster_position += round_up(size, packed_rows.rows_per_panel)
    return np.array(blocks, np.int64)
