"""Row filters: which rows are eligible as neighbors of which query."""

from typing import NamedTuple

import numpy as np

from nearkin.runtime.jit import jit_inline

_NO_MASK = np.empty(0, bool)
_NO_INTEGERS = np.empty(0, np.int64)


class RowFilter(NamedTuple):
    """A row is eligible if it passes all three conditions. Empty arrays disable a condition.

    Every array is C-contiguous, so that one compiled kernel serves all filters.
    """

    mask: np.ndarray = _NO_MASK  # bool per row
    row_groups: np.ndarray = _NO_INTEGERS  # non-negative group code per row
    query_groups: np.ndarray = _NO_INTEGERS  # group code per query; -1 matches no row
    requires_same_group: bool = False  # otherwise the two codes must differ
    excluded_rows: np.ndarray = _NO_INTEGERS  # row index per query, for leave-one-out; may be out of range

    def select_queries(self, selection: slice | np.ndarray) -> "RowFilter":
        """Return the filter for some of the queries."""
        if self is NO_FILTER:
            return self
        return self._replace(
            query_groups=_select_if_present(self.query_groups, selection),
            excluded_rows=_select_if_present(self.excluded_rows, selection),
        )

    def select_row_range(self, start: int, stop: int) -> "RowFilter":
        """Return the filter for the rows from `start` to `stop`, indexed from 0."""
        if self is NO_FILTER:
            return self
        return self._replace(
            mask=self.mask[start:stop],
            row_groups=self.row_groups[start:stop],
            excluded_rows=self.excluded_rows - start,
        )

    def select_rows(self, row_indices: np.ndarray) -> "RowFilter":
        """Return the filter for the rows that the ascending, non-empty `row_indices` lists, indexed from 0."""
        if self is NO_FILTER:
            return self
        positions = np.searchsorted(row_indices, self.excluded_rows)
        is_listed = row_indices.take(positions, mode="clip") == self.excluded_rows
        return self._replace(
            mask=_select_if_present(self.mask, row_indices),
            row_groups=_select_if_present(self.row_groups, row_indices),
            excluded_rows=np.where(is_listed, positions, -1),
        )

    def compute_eligibility(self, query_indices: np.ndarray, row_indices: np.ndarray) -> np.ndarray:
        """The vectorized form of `is_eligible`, for two 1-D arrays of equal length."""
        eligibility = np.ones(len(row_indices), bool)
        if len(self.mask):
            eligibility &= self.mask[row_indices]
        if len(self.query_groups):
            is_same_group = self.row_groups[row_indices] == self.query_groups[query_indices]
            eligibility &= is_same_group == self.requires_same_group
        if len(self.excluded_rows):
            eligibility &= self.excluded_rows[query_indices] != row_indices
        return eligibility


NO_FILTER = RowFilter()


def _select_if_present(values: np.ndarray, selection: slice | np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(values[selection]) if len(values) else values


@jit_inline
def is_filtering(row_filter: RowFilter) -> bool:
    """Return whether any condition is enabled."""
    return len(row_filter.mask) + len(row_filter.query_groups) + len(row_filter.excluded_rows) > 0


@jit_inline
def is_eligible(row_filter: RowFilter, query: int, row: int) -> bool:
    """Return whether `row` may be a neighbor of `query`."""
    eligible = True
    if len(row_filter.mask):
        eligible = row_filter.mask[np.uint64(row)]
    if len(row_filter.query_groups):
        is_same_group = row_filter.row_groups[np.uint64(row)] == row_filter.query_groups[np.uint64(query)]
        eligible &= is_same_group == row_filter.requires_same_group
    if len(row_filter.excluded_rows):
        eligible &= row_filter.excluded_rows[np.uint64(query)] != row
    return eligible
