"""Exact top-k search of rows that are in device memory.

1. A scan gives each query's minimum score per bucket and per chunk.
2. The k lowest scores lie in the k lowest buckets of the k lowest chunks. The largest canonical distance of those k
   rows is a threshold that the true k-th distance cannot exceed.
3. The bound turns that threshold into a score limit. The same descent finds every row within the limit, and those
   candidates get the canonical distance.

A query for which the limit prunes too little falls back to the canonical distance of every row.
"""

import math
from typing import NamedTuple, Self

import torch

from nearkin.search.backends.cuda.device import get_workspace_bytes
from nearkin.search.backends.cuda.distances import compute_distances
from nearkin.search.backends.cuda.encoder import DeviceEncoder
from nearkin.search.backends.cuda.filters import DeviceFilter
from nearkin.search.backends.cuda.scan import (
    INELIGIBLE_SCORE,
    LANE_COUNT,
    MAX_ELIGIBLE_SCORE,
    CodeScan,
    get_code_width,
    get_scan_config,
)
from nearkin.search.backends.cuda.selection import DeviceResult, select_from_matrix, select_top_k
from nearkin.search.distance.metric import VectorMetric
from nearkin.search.selection.filters import RowFilter

MIN_DEPTH = 4
MAX_DEPTH = 64
MIN_SCANNED_ROWS = MIN_DEPTH * LANE_COUNT
MAX_CANDIDATE_FRACTION = 1 / 4  # of a query's buckets; with more, computing every distance is faster
SCORE_BYTES = 4
# Upper estimates of temporary memory.
BYTES_PER_BUCKET = 16  # its minimum, a gathered copy, and the indices of the candidates
BYTES_PER_PAIR = 96  # indices, a distance, and sort buffers


class QueryBatch(NamedTuple):
    """Queries, and the search parameters that differ between them."""

    vectors: torch.Tensor
    max_distances: torch.Tensor
    row_filter: DeviceFilter

    def select_queries(self, selection: slice | torch.Tensor) -> Self:
        """Return some of the queries."""
        return type(self)(
            self.vectors[selection], self.max_distances[selection], self.row_filter.select_queries(selection)
        )

    def split(self, batch_size: int) -> list[Self]:
        """Return consecutive batches of at most `batch_size` queries."""
        starts = range(0, len(self.vectors), batch_size)
        return [self.select_queries(slice(start, start + batch_size)) for start in starts]


def choose_depth(row_count: int, column_count: int, k: int) -> int:
    """Balance the bytes of the minima, which fall with the depth, against those of the candidate buckets' codes."""
    expected_bucket_count = 4 * k + 16
    balanced_depth = math.sqrt(SCORE_BYTES * row_count / (expected_bucket_count * get_code_width(column_count)))
    return min(max(2 ** round(math.log2(balanced_depth)), MIN_DEPTH), MAX_DEPTH)


class DeviceSegment:
    """Validated, contiguous rows on a device, and their codes."""

    def __init__(self, rows: torch.Tensor, metric: VectorMetric) -> None:
        self.rows = rows
        self.metric = metric
        self._workspace_bytes = get_workspace_bytes(rows.device)
        self._padded_row_count = len(rows)
        self.nbytes = rows.nbytes
        if len(rows) >= MIN_SCANNED_ROWS:
            max_chunk_size = choose_depth(len(rows), rows.shape[1], k=1) * LANE_COUNT
            self._encoder = DeviceEncoder(rows, metric, max_chunk_size)
            self._padded_row_count = len(self._encoder.row_codes)
            self._half_norms = self._encoder.row_squared_norms // 2
            self._half_norms[len(rows) :] = INELIGIBLE_SCORE
            self.nbytes += self._encoder.row_codes.nbytes + 2 * self._half_norms.nbytes

    def search(self, queries: torch.Tensor, k: int, max_distances: torch.Tensor, row_filter: RowFilter) -> DeviceResult:
        """Return the k nearest eligible rows within `max_distances`. There is a query, and k is at most the rows."""
        row_count, column_count = self.rows.shape
        device_filter = DeviceFilter.from_row_filter(row_filter, self._padded_row_count, self.rows.device)
        all_queries = QueryBatch(queries, max_distances, device_filter)
        depth = choose_depth(row_count, column_count, k)
        if row_count < MIN_SCANNED_ROWS or (k + 1) * depth > MAX_CANDIDATE_FRACTION * row_count:
            return self._search_exhaustively(all_queries, k)

        half_norms = self._half_norms
        if device_filter.mask is not None:
            half_norms = torch.where(device_filter.mask, half_norms, INELIGIBLE_SCORE)
        bytes_per_query = (
            BYTES_PER_BUCKET * self._padded_row_count // depth
            + BYTES_PER_PAIR * k * depth
            + get_code_width(column_count)
        )
        batch_count = math.ceil(len(queries) / max(self._workspace_bytes // bytes_per_query, 1))
        batches = all_queries.split(math.ceil(len(queries) / batch_count))
        return DeviceResult.concatenate([self._search_pruned(batch, k, half_norms, depth) for batch in batches])

    def _search_pruned(self, batch: QueryBatch, k: int, half_norms: torch.Tensor, depth: int) -> DeviceResult:
        query_count = len(batch.vectors)
        row_codes = self._encoder.row_codes
        query_block = get_scan_config(query_count, row_codes.shape[1]).query_block
        codes = self._encoder.encode_queries(batch.vectors, query_block)
        scan = CodeScan(codes.codes, query_count, row_codes, half_norms, batch.row_filter, depth)
        thresholds = torch.minimum(self._bound_kth_distances(batch, scan, k), batch.max_distances)
        limits = self._encoder.compute_score_limits(codes, thresholds)
        query_indices, buckets, is_unpruned = _find_candidate_buckets(scan, limits)

        result = None
        buckets_per_block = max(self._workspace_bytes // (2 * BYTES_PER_PAIR * depth), 1)
        for start in range(0, len(buckets), buckets_per_block):
            block = slice(start, start + buckets_per_block)
            pairs = _find_candidate_rows(scan, limits, query_indices[block], buckets[block])
            block_result = self._rerank_candidates(batch, *pairs, thresholds, k)
            result = block_result if result is None else result.merge(block_result, k)
        result = result or DeviceResult.create_unfilled(batch.max_distances, k)

        del scan, query_indices, buckets  # the fallback needs the workspace
        if len(unpruned := is_unpruned.nonzero()[:, 0]):
            fallback = self._search_exhaustively(batch.select_queries(unpruned), k)
            result.distances[unpruned] = fallback.distances
            result.indices[unpruned] = fallback.indices
        return result

    def _bound_kth_distances(self, batch: QueryBatch, scan: CodeScan, k: int) -> torch.Tensor:
        """Return the largest distance of each query's k lowest-scoring eligible rows, or infinity if it has fewer."""
        query_count, chunk_count = scan.chunk_minima.shape
        query_range = torch.arange(query_count, device=self.rows.device)[:, None]
        bucket_count = k if batch.row_filter.excluded_rows is None else k + 1  # one minimum may be the excluded row's
        chunks = _find_lowest(scan.chunk_minima, min(bucket_count, chunk_count))
        positions = _find_lowest(scan.bucket_minima[query_range, chunks].flatten(1), bucket_count)
        buckets = chunks.gather(1, positions // LANE_COUNT) * LANE_COUNT + positions % LANE_COUNT
        scores = scan.score_buckets(query_range.expand(-1, bucket_count).flatten(), buckets.flatten())
        lowest_scores, positions = scores.view(query_count, -1).topk(k, largest=False, sorted=False)
        row_indices = scan.get_row_indices(buckets.gather(1, positions // scan.depth), positions % scan.depth)
        row_indices.clamp_(max=len(self.rows) - 1)  # a padding row has a code, but no vector
        distances = compute_distances(
            self.metric, batch.vectors, self.rows, query_range.expand(-1, k).flatten(), row_indices.flatten()
        )
        return distances.view(-1, k).masked_fill_(lowest_scores > MAX_ELIGIBLE_SCORE, math.inf).amax(dim=1)

    def _rerank_candidates(
        self,
        batch: QueryBatch,
        query_indices: torch.Tensor,
        row_indices: torch.Tensor,
        thresholds: torch.Tensor,
        k: int,
    ) -> DeviceResult:
        distances = compute_distances(self.metric, batch.vectors, self.rows, query_indices, row_indices)
        kept = (distances <= thresholds[query_indices]).nonzero()[:, 0]
        return select_top_k(query_indices[kept], row_indices[kept], distances[kept], batch.max_distances, k)

    def _search_exhaustively(self, queries: QueryBatch, k: int) -> DeviceResult:
        row_count = len(self.rows)
        row_range = torch.arange(row_count, device=self.rows.device)
        results = []
        for batch in queries.split(max(self._workspace_bytes // (BYTES_PER_PAIR * (row_count + k)), 1)):
            query_range = torch.arange(len(batch.vectors), device=self.rows.device)
            # The query varies fastest, so that each row is read from device memory once.
            row_indices, query_indices = torch.meshgrid(row_range, query_range, indexing="ij")
            distances = compute_distances(
                self.metric, batch.vectors, self.rows, query_indices.flatten(), row_indices.flatten()
            )
            distances = distances.view(row_count, -1).T.contiguous()
            distances.masked_fill_(~batch.row_filter.compute_eligibility(query_range[:, None], row_range), math.inf)
            results.append(select_from_matrix(distances, batch.max_distances, k))
        return DeviceResult.concatenate(results)


def _find_lowest(values: torch.Tensor, count: int) -> torch.Tensor:
    return values.topk(count, largest=False, sorted=False).indices


def _find_candidate_buckets(scan: CodeScan, limits: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """Return the pairs (query, bucket) within the limits, and a mask of the queries left out for having too many."""
    query_indices, chunks = (scan.chunk_minima <= limits[:, None]).nonzero(as_tuple=True)
    is_candidate = scan.bucket_minima[query_indices, chunks] <= limits[query_indices, None]
    counts = torch.zeros_like(limits).index_add_(0, query_indices, is_candidate.sum(dim=1, dtype=torch.uint8).int())
    is_unpruned = counts > MAX_CANDIDATE_FRACTION * scan.bucket_minima[0].numel()
    is_candidate &= ~is_unpruned[query_indices, None]
    pairs, lanes = is_candidate.nonzero(as_tuple=True)
    return query_indices[pairs], chunks[pairs] * LANE_COUNT + lanes, is_unpruned


def _find_candidate_rows(
    scan: CodeScan, limits: torch.Tensor, query_indices: torch.Tensor, buckets: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the eligible pairs (query, row) of the listed buckets whose scores are within the limits."""
    pairs, levels = (scan.score_buckets(query_indices, buckets) <= limits[query_indices, None]).nonzero(as_tuple=True)
    return query_indices[pairs], scan.get_row_indices(buckets[pairs], levels)
