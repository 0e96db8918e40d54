"""Searching rows that have many exact copies.

No bound can prune a row that ties with the k-th neighbor, so each copy would be reranked. But ties go to the lower
index, so only the first k copies of a row can be neighbors, and the others need not be indexed.
"""

import math
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from nearkin.runtime.jit import kernel
from nearkin.search.arrays import sample_rows, take_rows
from nearkin.search.protocols import Searcher, SearchParams
from nearkin.search.results import TopKResult
from nearkin.simd import reductions

MIN_QUERY_COUNT = 16  # for fewer queries, finding the copies costs more than reranking them
SAMPLE_SIZE_FACTOR = 2  # times the square root of the row count, by the birthday bound
MIN_COPIES_PER_NEIGHBOR = 4
MIN_MEAN_COPY_COUNT = 32


class _ReducedIndex(NamedTuple):
    max_copy_count: int
    row_indices: np.ndarray
    searcher: Searcher
    nbytes: int


@kernel
def _hash_rows(rows: np.ndarray, weights: np.ndarray, out: np.ndarray) -> None:
    for row in range(len(rows)):
        out[row] = reductions.compute_dot_product(rows[row], weights, len(weights))


@kernel
def _rank_sorted_copies(rows: np.ndarray, order: np.ndarray, hashes: np.ndarray, ranks: np.ndarray) -> None:
    for position in range(1, len(order)):
        row, previous = order[position], order[position - 1]
        if hashes[row] == hashes[previous] and reductions.compute_linf(rows[row], rows[previous], rows.shape[1]) == 0:
            ranks[row] = ranks[previous] + 1


def count_earlier_copies(rows: np.ndarray) -> np.ndarray:
    """Return how many equal rows precede each row. A hash collision can only lower a count."""
    hashes = np.empty(len(rows))
    _hash_rows(rows, np.sin(np.arange(1.0, rows.shape[1] + 1)), hashes)
    ranks = np.zeros(len(rows), np.int64)
    _rank_sorted_copies(rows, hashes.argsort(kind="stable"), hashes, ranks)
    return ranks


class DeduplicatingSearcher:
    """A `Searcher` that omits surplus copies, if a sample shows many and no mask or group filter is in use."""

    def __init__(self, rows: np.ndarray, create_searcher: Callable[[np.ndarray], Searcher]) -> None:
        self._rows = rows
        self._create_searcher = create_searcher
        self._full = create_searcher(rows)
        self._reduced: _ReducedIndex | None = None
        self._last_used = self._full

    @property
    def name(self) -> str:
        return self._last_used.name

    @property
    def nbytes(self) -> int:
        reduced = self._reduced
        return self._full.nbytes + (reduced.nbytes + reduced.searcher.nbytes if reduced else 0)

    @cached_property
    def _mean_copy_count(self) -> float:
        """Estimate the mean number of copies of a row from the equal pairs in a sample."""
        sample = sample_rows(self._rows, SAMPLE_SIZE_FACTOR * math.isqrt(len(self._rows)))
        return 2 * count_earlier_copies(sample).sum() * len(self._rows) / len(sample) ** 2

    def search(self, queries: np.ndarray, params: SearchParams, out: TopKResult) -> None:
        reduced = self._get_reduced_index(len(queries), params)
        searcher = self._last_used = reduced.searcher if reduced else self._full
        searcher.search(queries, params.select_rows(reduced.row_indices) if reduced else params, out)
        if reduced:
            out.map_indices(reduced.row_indices)

    def _get_reduced_index(self, query_count: int, params: SearchParams) -> _ReducedIndex | None:
        row_filter = params.row_filter
        if len(row_filter.mask) or len(row_filter.query_groups):  # the first copies might be ineligible
            return None
        max_copy_count = params.k + 1  # one copy may be the query's own row
        if (reduced := self._reduced) and reduced.max_copy_count >= max_copy_count:
            return reduced
        if query_count < MIN_QUERY_COUNT and not params.expects_many_calls:
            return None
        if self._mean_copy_count < max(MIN_COPIES_PER_NEIGHBOR * max_copy_count, MIN_MEAN_COPY_COUNT):
            return None
        row_indices = np.flatnonzero(count_earlier_copies(self._rows) < max_copy_count)
        rows = take_rows(self._rows, row_indices)
        reduced = self._reduced = _ReducedIndex(max_copy_count, row_indices, self._create_searcher(rows), rows.nbytes)
        return reduced
