"""The searcher for CSR rows."""

import math
from typing import Any

import numpy as np

from nearkin.runtime.threads import parallel_for
from nearkin.search.arrays import allocate_aligned, divide_rounding_up, make_read_only, round_up, sample_rows
from nearkin.search.backends.sparse import inverted_index
from nearkin.search.backends.sparse.inverted_index import (
    ACCUMULATOR_DTYPE,
    KEYS_PER_CHUNK,
    NOT_DENSE,
    POSTING_DTYPE,
    InvertedIndex,
    ScaledRows,
    SparseAccumulator,
    fill_shard,
    scale_values,
)
from nearkin.search.backends.sparse.kernel import (
    MAX_COLUMNS_PER_VALUE,
    CsrRows,
    SparseSearch,
    SparseWorkspace,
    rerank_shortlists,
    select_shortlists,
)
from nearkin.search.distance.metric import COSINE, EUCLIDEAN, MANHATTAN, VectorMetric
from nearkin.search.distance.normalize import compute_power_of_two_scale
from nearkin.search.protocols import SearchParams
from nearkin.search.results import TopKResult
from nearkin.search.selection.top_k import TopKSelector
from nearkin.simd.reductions import CANONICAL_LANE_COUNT

METRIC_TYPES = {COSINE: inverted_index.COSINE, MANHATTAN: inverted_index.MANHATTAN, EUCLIDEAN: inverted_index.EUCLIDEAN}
MIN_DENSE_FREQUENCY = 1 / 8  # a vector pass over all rows costs as much as a posting list with this fraction of them
MAX_COLUMNS_PER_NONZERO = 32  # in a wider matrix, such as of hashed features, only the used columns get a list
FREQUENCY_SAMPLE_ROWS = 500
ROWS_PER_SHARD = 5000
MIN_POSTINGS_PER_LIST = 4  # on average, so that the shards' offset tables stay smaller than the postings
EXTRA_SHORTLIST_LENGTH = 6  # so that a small tie does not require reranking all rows
STEPS_PER_TASK = 2**23  # a step is about the work of one posting
STEPS_PER_KEY = 0.25
STEPS_PER_RERANKED_VALUE = 10


class SparseSearcher:
    """A `Searcher` for Euclidean, Manhattan or cosine distance between CSR rows."""

    name = "inverted index"

    def __init__(self, rows: Any, metric: VectorMetric, n_jobs: int | None) -> None:
        self._metric = metric
        self._row_count, self._column_count = rows.shape
        self._rows = _convert_to_kernel_rows(rows)
        self._max_row_length = int(np.diff(rows.indptr).max())
        values = self._rows.values
        max_magnitude = max(-values.min(initial=0), values.max(initial=0))
        self._scale = 1.0 if metric is COSINE else compute_power_of_two_scale(max_magnitude)
        self._used_columns = None
        if self._column_count > MAX_COLUMNS_PER_NONZERO * rows.nnz:
            self._used_columns = np.append(
                np.unique(rows.indices), self._column_count
            )  # the last stands for all others
        self._column_frequencies = self._estimate_column_frequencies()
        self._index = self._allocate_index()
        self._has_negative_values = False
        shard_size = self._index.norms.shape[1]

        def build_shard(start: int, stop: int) -> None:
            scaled_rows, has_negative_values = self._scale_rows(self._rows, start, stop)
            fill_shard(scaled_rows, start // shard_size, self._index)
            if has_negative_values:
                self._has_negative_values = True

        parallel_for(build_shard, self._row_count, shard_size, n_jobs, "Indexing")
        self.nbytes = sum(array.nbytes for array in self._index)

    def _map_columns(self, columns: np.ndarray) -> np.ndarray:
        """Return the posting list of each column."""
        if self._used_columns is None:
            return columns
        positions = np.searchsorted(self._used_columns, columns)
        positions[self._used_columns[positions] != columns] = len(self._used_columns) - 1
        return make_read_only(positions.astype(columns.dtype))

    def _estimate_column_frequencies(self) -> np.ndarray:
        """Return the approximate fraction of rows in each posting list."""
        list_count = self._column_count if self._used_columns is None else len(self._used_columns)
        sampling_interval = 1 + self._row_count // FREQUENCY_SAMPLE_ROWS
        columns = self._rows.columns
        if sampling_interval > 1 and len(columns):  # not a slice, which rows of equal length would alias
            columns = sample_rows(columns, len(columns) // sampling_interval)
        return np.bincount(self._map_columns(columns), minlength=list_count) * (sampling_interval / self._row_count)

    def _scale_rows(self, rows: CsrRows, start: int, stop: int) -> tuple[ScaledRows, bool]:
        """Return a range of rows in float32, and whether any value is negative."""
        value_range = slice(rows.offsets[start], rows.offsets[stop])
        columns = self._map_columns(rows.columns[value_range])
        scaled = ScaledRows(
            metric_type=METRIC_TYPES[self._metric],
            scale=self._scale,
            offsets=rows.offsets[start : stop + 1] - value_range.start,
            columns=columns,
            values=np.empty(len(columns), np.float32),
            norms=np.empty(stop - start),
        )
        return scaled, scale_values(rows.values[value_range], scaled)

    def _allocate_index(self) -> InvertedIndex:
        value_count = len(self._rows.values)
        list_count = len(self._column_frequencies)
        shard_count = min(
            math.ceil(self._row_count / ROWS_PER_SHARD), value_count // (MIN_POSTINGS_PER_LIST * list_count)
        )
        min_shard_count = 1 + self._row_count * self._max_row_length // 2**31  # offsets within a shard are 32-bit
        shard_size = round_up(divide_rounding_up(self._row_count, max(shard_count, min_shard_count)), KEYS_PER_CHUNK)
        shard_offsets = self._rows.offsets[:-1:shard_size].copy()
        shard_count = len(shard_offsets)
        dense_columns = np.flatnonzero(self._column_frequencies > MIN_DENSE_FREQUENCY)
        dense_slots = np.full(list_count, NOT_DENSE, np.int32)
        dense_slots[dense_columns] = np.arange(len(dense_columns))
        return InvertedIndex(
            shard_offsets=shard_offsets,
            list_offsets=np.zeros((shard_count, list_count + 2), np.uint32),
            postings=np.empty(value_count, POSTING_DTYPE),
            dense_slots=dense_slots,
            dense_values=_allocate_filled((shard_count, len(dense_columns), shard_size), 0),
            norms=_allocate_filled((shard_count, shard_size), np.inf),
            min_norms=np.full(shard_count, np.inf, np.float32),
        )

    def search(self, queries: Any, params: SearchParams, out: TopKResult) -> None:
        # An empty query ties with every unit vector up to rounding, and so reranks all rows. One serves for all.
        is_empty = queries.indptr[1:] == queries.indptr[:-1]
        has_query_filter = len(params.row_filter.query_groups) or len(params.row_filter.excluded_rows)
        is_shared = is_empty & (params.max_distances == params.max_distances[is_empty.argmax()])
        if has_query_filter or np.count_nonzero(is_shared) < 2:
            self._search_distinct(queries, params, out)
            return
        representatives = np.where(is_shared, is_shared.argmax(), np.arange(len(is_shared)))
        distinct, inverse = np.unique(representatives, return_inverse=True)
        result = TopKResult.allocate(len(distinct), params.k)
        self._search_distinct(queries[distinct], params.select_queries(distinct), result)
        out.assign_queries(slice(None), result.select_queries(inverse))

    def _search_distinct(self, queries: Any, params: SearchParams, out: TopKResult) -> None:
        query_rows = _convert_to_kernel_rows(queries)
        scaled_queries, has_negative_values = self._scale_rows(query_rows, 0, queries.shape[0])
        search = SparseSearch(
            column_count=self._column_count,
            has_negative_values=has_negative_values or self._has_negative_values,
            rows=self._rows,
            inverted_index=self._index,
            queries=query_rows,
            scaled_queries=scaled_queries,
            max_distances=params.max_distances,
            row_filter=params.row_filter,
        )
        shortlist_length = min(params.k + params.k // 8 + EXTRA_SHORTLIST_LENGTH, self._row_count)

        def search_block(start: int, stop: int) -> None:
            workspace = self._allocate_workspace(np.diff(query_rows.offsets[start : stop + 1]).max())
            key_count = len(workspace.keys)
            accumulator = SparseAccumulator(np.zeros(key_count, ACCUMULATOR_DTYPE), np.empty(key_count, np.uint32))
            shortlists = TopKResult.allocate(stop - start, shortlist_length)
            key_selector = TopKSelector.allocate(stop - start, shortlist_length)
            select_shortlists(search, start, workspace.keys, accumulator, key_selector, shortlists)
            rerank_shortlists(search, start, shortlists, workspace, TopKSelector.allocate(1, params.k), out)

        block_size = 1 + int(STEPS_PER_TASK / self._estimate_steps_per_query(scaled_queries, params.k))
        parallel_for(search_block, queries.shape[0], block_size, params.n_jobs, "Searching")

    def _allocate_workspace(self, max_query_length: int) -> SparseWorkspace:
        max_value_count = self._max_row_length + max_query_length
        max_dense_length = min(self._column_count, MAX_COLUMNS_PER_VALUE * max_value_count) + 2 * CANONICAL_LANE_COUNT
        dense_pair = np.zeros((2, max_dense_length))
        return SparseWorkspace(
            keys=_allocate_filled(self._index.norms.shape[1:], 0),
            dense_pair=dense_pair,
            positions=np.empty((2, max_value_count + 1), np.uint64),
            computer=self._metric.make_distance_computer(dense_pair[:1], dense_pair[1:]),
        )

    def _estimate_steps_per_query(self, queries: ScaledRows, k: int) -> float:
        query_count = len(queries.norms)
        visited_fraction = self._column_frequencies[queries.columns].clip(max=MIN_DENSE_FREQUENCY).sum() / query_count
        values_per_pair = len(self._rows.values) / self._row_count + len(queries.values) / query_count
        return self._row_count * (STEPS_PER_KEY + visited_fraction) + k * STEPS_PER_RERANKED_VALUE * (
            10 + values_per_pair
        )


def _convert_to_kernel_rows(matrix: Any) -> CsrRows:
    column_dtype = np.int32 if matrix.shape[1] < 2**31 else np.int64
    return CsrRows(
        offsets=make_read_only(np.ascontiguousarray(matrix.indptr, np.int64)),
        columns=make_read_only(np.ascontiguousarray(matrix.indices[: matrix.nnz], column_dtype)),
        values=make_read_only(np.ascontiguousarray(matrix.data[: matrix.nnz], np.float64)),
    )


def _allocate_filled(shape: tuple[int, ...], value: float) -> np.ndarray:
    array = allocate_aligned(shape, np.dtype(np.float32))
    array.fill(value)
    return array
