"""The ids and groups of rows, and the filter arguments that refer to rows."""

from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from nearkin.runtime.errors import InputError
from nearkin.search.conversion import convert_to_array
from nearkin.search.results import PADDING_INDEX
from nearkin.search.selection.filters import RowFilter

NO_GROUP = -1


class RowLabels:
    """One id or group per row, with a sorted lookup that is built on first use."""

    def __init__(self, values: np.ndarray) -> None:
        self.values = values

    @cached_property
    def _lookup(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return np.unique(self.values, return_index=True, return_inverse=True)

    @property
    def codes(self) -> np.ndarray:
        """Each row's label, as its rank among the distinct labels."""
        return self._lookup[2]

    def encode(self, labels: np.ndarray) -> np.ndarray:
        """Return the code of each label, or `NO_GROUP` if no row has it."""
        distinct = self._lookup[0]
        positions = np.searchsorted(distinct, labels)
        return np.where(distinct.take(positions, mode="clip") == labels, positions, NO_GROUP)

    def find_first_rows(self, labels: np.ndarray) -> np.ndarray:
        """Return the first row with each label, or -1."""
        codes = self.encode(labels)
        return np.where(codes == NO_GROUP, -1, self._lookup[1][codes])


def _convert_to_vector(values: ArrayLike, name: str, length: int | None, item: str) -> np.ndarray:
    vector = convert_to_array(values, name)
    if vector.ndim != 1 or length not in (None, len(vector)):
        count = "" if length is None else f" ({length:,})"
        raise InputError(f"{name} must have one value per {item}{count}, but its shape is {vector.shape}.")
    return vector


def validate_ids(ids: ArrayLike, row_count: int | None) -> np.ndarray:
    """Return a copy of `ids` as int64."""
    vector = _convert_to_vector(ids, "ids", row_count, "row")
    if vector.size and (vector.dtype.kind not in "iu" or vector.max() > np.iinfo(np.int64).max):
        raise InputError(f"ids must be 64-bit signed integers, got dtype {vector.dtype}.")
    if (vector == PADDING_INDEX).any():
        raise InputError(f"ids must not contain {PADDING_INDEX}, which marks padding in results.")
    return vector.astype(np.int64)


def validate_groups(groups: ArrayLike, name: str, length: int, item: str = "row") -> np.ndarray:
    """Return a copy of `groups` as numbers, dates or strings, with no missing value."""
    vector = _convert_to_vector(groups, name, length, item)
    if vector.dtype.kind in "OT":
        values = vector.tolist()
        text_count = sum(isinstance(value, str) for value in values)
        vector = np.array(values)
        if vector.dtype.kind == "O" or 0 < text_count < len(values):
            raise InputError(f"{name} must be all numbers or all strings, with no missing value.")
    if vector.dtype.kind in "fMm" and np.isnan(vector).any():
        raise InputError(f"{name} has a missing value at position {np.isnan(vector).argmax()}.")
    return vector.copy()


def validate_group_type(groups: np.ndarray, name: str, index_groups: np.ndarray) -> None:
    """Reject groups that could never equal those of the index, such as "1" beside 1."""
    kinds = {groups.dtype.kind, index_groups.dtype.kind}
    if len(groups) and len(kinds) > 1 and not kinds <= set("biuf"):
        raise InputError(f"{name} has dtype {groups.dtype}, but the groups of the index have {index_groups.dtype}.")


def convert_to_keep_mask(rows: ArrayLike, row_count: int) -> np.ndarray:
    """Return a mask that is false for `rows`, which are given as indices, as a slice or as a mask."""
    keep_mask = np.ones(row_count, bool)
    try:
        if isinstance(rows, slice):
            keep_mask[rows] = False
        elif (selection := convert_to_array(rows, "rows")).size:
            keep_mask[selection] = False
    except IndexError as error:
        raise InputError(f"These rows cannot be removed from an index of {row_count:,} rows: {error}") from error
    return keep_mask


class SearchFilters(NamedTuple):
    """The validated filter arguments of a search, in terms of the index's row indices and group labels."""

    mask: np.ndarray | None = None
    query_groups: np.ndarray | None = None
    requires_same_group: bool = False
    excluded_rows: np.ndarray | None = None

    @classmethod
    def from_arguments(
        cls,
        *,
        row_count: int,
        query_count: int,
        index_groups: np.ndarray | None,
        excludes_self: bool,
        mask: ArrayLike | None,
        in_group: ArrayLike | None,
        exclude_group: ArrayLike | None,
        exclude_row: ArrayLike | None,
    ) -> Self:
        """Validate the arguments of `Index.search`. Leave-one-out is the filter that excludes row i for query i."""
        row_mask = None if mask is None else _convert_to_vector(mask, "mask", row_count, "row")
        if row_mask is not None and row_count and row_mask.dtype != bool:
            raise InputError(f"mask must be boolean, got dtype {row_mask.dtype}.")
        if in_group is not None and exclude_group is not None:
            raise InputError("Pass in_group or exclude_group, not both.")
        name, groups = ("exclude_group", exclude_group) if in_group is None else ("in_group", in_group)
        query_groups = None
        if groups is not None and row_count:
            if index_groups is None:
                raise InputError(f"{name} requires an index with groups. Pass groups= when you create it.")
            query_groups = validate_groups(_repeat_scalar(groups, query_count), name, query_count, "query")
            validate_group_type(query_groups, name, index_groups)
        excluded_rows = np.arange(query_count) if excludes_self else None
        if exclude_row is not None:
            if excludes_self:
                raise InputError("exclude_row cannot be combined with Q=None, which excludes each query's own row.")
            excluded_rows = _validate_excluded_rows(exclude_row, query_count)
        return cls(row_mask, query_groups, in_group is not None, excluded_rows)

    def select_queries(self, selection: slice | np.ndarray) -> Self:
        """Return the filters for some of the queries."""
        return self._replace(
            query_groups=None if self.query_groups is None else self.query_groups[selection],
            excluded_rows=None if self.excluded_rows is None else self.excluded_rows[selection],
        )

    def create_row_filter(self, groups: RowLabels | None) -> RowFilter:
        """Return the filter as kernels take it."""
        row_filter = RowFilter()
        if self.mask is not None:
            row_filter = row_filter._replace(mask=np.ascontiguousarray(self.mask))
        if self.query_groups is not None and groups is not None:
            row_filter = row_filter._replace(
                row_groups=groups.codes,
                query_groups=groups.encode(self.query_groups),
                requires_same_group=self.requires_same_group,
            )
        if self.excluded_rows is not None:
            row_filter = row_filter._replace(excluded_rows=np.ascontiguousarray(self.excluded_rows))
        return row_filter


def _validate_excluded_rows(exclude_row: ArrayLike, query_count: int) -> np.ndarray:
    excluded_rows = _convert_to_vector(_repeat_scalar(exclude_row, query_count), "exclude_row", query_count, "query")
    if query_count and excluded_rows.dtype.kind not in "iu":
        raise InputError(f"exclude_row must contain row indices, got dtype {excluded_rows.dtype}.")
    return excluded_rows.astype(np.int64)


def _repeat_scalar(values: ArrayLike, count: int) -> ArrayLike:
    return np.full(count, values) if np.isscalar(values) or getattr(values, "ndim", 1) == 0 else values
