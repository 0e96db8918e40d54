"""Holding an index's rows, in memory or in a mapped file, and dividing them into segments that fit the memory budget.

A budget has three parts. One holds a batch of queries. One holds the segment being searched, which is short enough for
the largest searcher that any strategy could build. The last caches built searchers, by their real size.
"""

import math
import threading
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from nearkin.runtime.memory_maps import DEFAULT_MEMORY_BUDGET, get_memory_map, release_pages, validate_mapped_file
from nearkin.search.arrays import Rows, divide_rounding_up
from nearkin.search.backends.kd_tree.searcher import MAX_AUTO_COLUMNS
from nearkin.search.backends.scan.encoder import has_exact_scores
from nearkin.search.config import IndexConfig
from nearkin.search.conversion import is_tensor
from nearkin.search.distance.metric import Metric, VectorMetric
from nearkin.search.planning.factory import create_searcher
from nearkin.search.protocols import Searcher
from nearkin.search.validation import convert_for_metric

# Limits on a segment, so that no single step of a search or a build is long.
MAX_SEGMENT_ROWS = 2**24
MAX_SEGMENT_BYTES = 2**30
# Samples, thread workspaces and read-ahead pages, which do not shrink with a segment.
FIXED_OVERHEAD_BYTES = 2**23
OVERHEAD_BYTES_PER_COLUMN = 2**13
TYPICAL_QUERY_BYTES = 2**27
RESULT_BYTES_PER_NEIGHBOR = 80
# The most that searchers can take per value. A failed scan's codes remain, and codes exist twice while being packed.
LOSSLESS_CODE_BYTES = 2
LOSSY_CODE_BYTES = 12
KD_TREE_BYTES = 26
MAX_PROJECTED_CODE_BYTES = 1200  # per row
INDEX_BYTES_PER_ROW = 64
CONVERTED_ITEMSIZES = {1: 1, 2: 4}  # wider dtypes may become float64
COLUMNS_PER_READ = 4  # of a column-major file, where reading one value can map 2 MB


class Segment(NamedTuple):
    """A range of a storage's rows, and their searcher."""

    first_row: int
    rows: Rows
    searcher: Searcher


@dataclass
class _SegmentCache:
    """One division of a storage into segments, and the segments that are kept between searches."""

    segment_size: int
    capacity: float  # in bytes
    first_uncached_row: int
    segments: dict[int, Segment] = field(default_factory=dict)


def _split_budget(config: IndexConfig, column_count: int) -> tuple[int, int]:
    """Return the bytes available for queries, and those for segments."""
    budget = config.memory or DEFAULT_MEMORY_BUDGET
    available = max(budget - FIXED_OVERHEAD_BYTES - OVERHEAD_BYTES_PER_COLUMN * column_count, budget // 3)
    query_bytes = min(available // 4, max(available // 8, TYPICAL_QUERY_BYTES))
    return query_bytes, available - query_bytes


def _estimate_max_bytes_per_row(rows: np.ndarray, config: IndexConfig, is_lossless: bool) -> int:
    """Bound the memory of one row, as a query or in a segment: its pages, a converted copy, and its codes."""
    column_count = rows.shape[1]
    is_usable_in_place = (
        rows.flags.c_contiguous and rows.flags.aligned and rows.dtype.isnative and rows.dtype.char in "bBfd"
    )
    narrowed_bytes = 0 if rows.itemsize == 1 else 1
    copy_bytes = narrowed_bytes if is_usable_in_place else CONVERTED_ITEMSIZES.get(rows.itemsize, 8)
    code_bytes = LOSSLESS_CODE_BYTES if is_lossless else LOSSY_CODE_BYTES
    if config.algorithm == "kd_tree" or (config.algorithm == "auto" and column_count <= MAX_AUTO_COLUMNS):
        code_bytes = KD_TREE_BYTES
    projected_bytes = min(2 * column_count, MAX_PROJECTED_CODE_BYTES)
    return column_count * (rows.itemsize + copy_bytes + code_bytes) + projected_bytes + INDEX_BYTES_PER_ROW


def _get_even_part_size(count: int, max_size: int) -> int:
    """Return the size of the fewest equal parts of at most `max_size`."""
    return divide_rounding_up(count, divide_rounding_up(count, max(max_size, 1)))


def read_mapped_rows(
    rows: np.ndarray, name: str, metric: Metric, n_jobs: int | None, first_row: int, narrow: bool
) -> np.ndarray:
    """Validate rows of a mapped file, in place if possible. If they must be copied, their pages are released."""
    source = rows
    if rows.strides[0] < rows.strides[1]:
        source = np.empty_like(rows)
        for start in range(0, rows.shape[1], COLUMNS_PER_READ):
            source[:, start : start + COLUMNS_PER_READ] = rows[:, start : start + COLUMNS_PER_READ]
            release_pages(rows)
    result = convert_for_metric(source, name, metric, n_jobs, copy=False, narrow=narrow, first_row=first_row)
    if not np.may_share_memory(result, rows):
        release_pages(rows)
    return result


class RowStorage:
    """Immutable, non-empty rows. Their searchers are cached while the budget allows, and otherwise rebuilt each time.

    Rows in memory must already be validated. Those of a mapped file are validated as they are read. An index on a GPU
    may also hold a tensor.
    """

    def __init__(self, rows: Rows, metric: Metric, config: IndexConfig, first_row: int = 0) -> None:
        self.rows = rows
        self.is_mapped = get_memory_map(rows) is not None
        self._metric = metric
        self._config = config
        self._first_row = first_row  # for error messages
        self._has_budget = isinstance(rows, np.ndarray) and (self.is_mapped or config.memory is not None)
        self._build_lock = threading.Lock()
        # While all queries have the rows' byte dtype, no lossy codes are ever built.
        self._is_lossless = (
            self._has_budget and isinstance(metric, VectorMetric) and has_exact_scores(np.asarray(rows), metric)
        )
        self._cache = self._plan_segments()

    def _plan_segments(self) -> _SegmentCache:
        row_count = self.rows.shape[0]
        if not isinstance(self.rows, np.ndarray):
            segment_size = _get_even_part_size(row_count, MAX_SEGMENT_ROWS) if is_tensor(self.rows) else row_count
            return _SegmentCache(segment_size, math.inf, row_count)
        max_size = min(MAX_SEGMENT_ROWS, MAX_SEGMENT_BYTES * row_count // self.rows.nbytes)
        capacity = math.inf
        if self._has_budget:
            segment_bytes = _split_budget(self._config, self.rows.shape[1])[1]
            bytes_per_row = _estimate_max_bytes_per_row(self.rows, self._config, self._is_lossless)
            if row_count * bytes_per_row > segment_bytes:
                # If only a small part could be cached, longer segments are the better use of the budget.
                capacity = segment_bytes * 2 // 3 if self.rows.nbytes < 2 * segment_bytes else 0
                max_size = min(max_size, int(segment_bytes - capacity) // bytes_per_row)
        segment_size = row_count if row_count <= max_size else _get_even_part_size(row_count, max_size)
        return _SegmentCache(segment_size, capacity, row_count)

    def get_sole_searcher(self) -> Searcher | None:
        """Return the searcher, if the rows are dense, in memory, and one segment with no budget."""
        cache = self._cache
        if self._has_budget or not isinstance(self.rows, np.ndarray) or cache.segment_size < len(self.rows):
            return None
        return (cache.segments.get(0) or cache.segments.setdefault(0, self._create_segment(0, len(self.rows)))).searcher

    def get_query_batch_size(self, queries: np.ndarray, k: int, is_mapped: bool) -> int:
        """Return how many of the non-empty, dense `queries` the budget allows at a time."""
        if not (self._has_budget or is_mapped):
            return len(queries)
        is_lossless = self._is_lossless and queries.dtype == self.rows.dtype
        bytes_per_query = (
            _estimate_max_bytes_per_row(queries, self._config, is_lossless) + RESULT_BYTES_PER_NEIGHBOR * k
        )
        return _get_even_part_size(len(queries), _split_budget(self._config, queries.shape[1])[0] // bytes_per_query)

    def iterate_segments(self, queries: Any) -> Iterator[Segment]:
        """Yield each segment. The caller must be done with one before it requests the next."""
        if self._is_lossless and queries.dtype != self.rows.dtype:
            self._is_lossless = False
            if (replanned := self._plan_segments()).capacity < math.inf:
                self._cache = replanned
        cache = self._cache
        for start in range(0, self.rows.shape[0], cache.segment_size):
            if self.is_mapped:
                validate_mapped_file(self.rows)
            segment = cache.segments.get(start)
            if cache.capacity == math.inf:
                yield segment or cache.segments.setdefault(start, self._create_segment(start, cache.segment_size))
                continue
            # The budget allows building one segment at a time.
            with nullcontext() if segment and segment.searcher.nbytes else self._build_lock:
                segment = cache.segments.get(start) or self._create_segment(start, cache.segment_size)
                yield segment
                self._cache_if_fits(cache, segment)
        if self.is_mapped:
            validate_mapped_file(self.rows)

    def _create_segment(self, start: int, size: int) -> Segment:
        rows: Any = self.rows if size == self.rows.shape[0] else self.rows[start : start + size]
        if self.is_mapped:
            rows = read_mapped_rows(rows, "X", self._metric, self._config.n_jobs, self._first_row + start, narrow=True)
        return Segment(start, rows, create_searcher(rows, self._metric, self._config))

    def _cache_if_fits(self, cache: _SegmentCache, segment: Segment) -> None:
        """Keep the leading segments that fit. The file's pages stay resident only if they fit too."""
        rows = np.asarray(self.rows)
        candidates = cache.segments
        if segment.first_row < cache.first_uncached_row:
            candidates = candidates | {segment.first_row: segment}
        cached_bytes = 0
        fitting = {}
        for start, candidate in sorted(candidates.items()):
            candidate_rows = np.asarray(candidate.rows)
            cached_bytes += candidate.searcher.nbytes
            cached_bytes += 0 if np.may_share_memory(candidate_rows, rows) else candidate_rows.nbytes
            if cached_bytes > cache.capacity:
                cache.first_uncached_row = min(start, cache.first_uncached_row)
                break
            fitting[start] = candidate
        cache.segments = fitting
        if cache.first_uncached_row < len(rows) or cached_bytes + rows.nbytes > cache.capacity:
            release_pages(rows)
