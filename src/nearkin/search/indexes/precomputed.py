"""An index whose rows and queries are precomputed distances."""

__lazy_modules__ = ["nearkin.search.backends.distance_matrix", "scipy.sparse"]

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array

from nearkin.runtime.errors import InputError
from nearkin.runtime.memory_maps import get_memory_map
from nearkin.search.backends.distance_matrix import search_matrix_blocks
from nearkin.search.conversion import convert_to_matrix, is_sparse
from nearkin.search.indexes.labels import RowLabels, SearchFilters, convert_to_keep_mask, validate_groups
from nearkin.search.indexes.padding import pad_or_reject
from nearkin.search.protocols import SearchParams, get_unlimited_distances
from nearkin.search.results import RadiusResult, TopKResult
from nearkin.search.selection.filters import RowFilter
from nearkin.search.selection.merging import sort_neighbors
from nearkin.search.selection.radius import collect_within_radius
from nearkin.search.validation import convert_to_rows, validate_k, validate_radii, validate_values


class _Contents(NamedTuple):
    matrix: Any
    groups: RowLabels | None


class PrecomputedIndex:
    """A `NeighborIndex` in which a query is its distances to the rows. `Index` documents the methods.

    `X` is the square matrix of distances between the rows. In a sparse matrix, only stored entries can be neighbors.
    """

    def __init__(self, X: Any, n_jobs: int | None = None, *, groups: ArrayLike | None = None) -> None:
        self._n_jobs = n_jobs
        matrix = self._validate_distances(X, "X", copy=get_memory_map(X) is None)
        if matrix.shape[0] != matrix.shape[1]:
            raise InputError(
                f"Precomputed matrix must be square. Input is a {matrix.shape[0]}x{matrix.shape[1]} matrix."
            )
        labels = None if groups is None else RowLabels(validate_groups(groups, "groups", matrix.shape[0]))
        self._contents = _Contents(matrix, labels)  # replaced whole, so that a search sees all of a change or none

    def __len__(self) -> int:
        return self._contents.matrix.shape[0]

    @property
    def data(self) -> Any:
        """The matrix of distances between the rows."""
        return self._contents.matrix

    def add(self, X: Any, *, groups: ArrayLike | None = None) -> None:
        raise InputError("Rows cannot be added to precomputed distances. Fit the larger matrix.")

    def remove(self, rows: ArrayLike) -> None:
        matrix, groups = self._contents
        kept = np.flatnonzero(convert_to_keep_mask(rows, matrix.shape[0]))
        self._contents = _Contents(matrix[kept][:, kept], groups and RowLabels(groups.values[kept]))

    def prepare(self, k: int = 1) -> None:
        """Do nothing, since there is nothing to build."""

    def search(
        self,
        Q: Any,
        k: int = 1,
        *,
        mask: ArrayLike | None = None,
        in_group: ArrayLike | None = None,
        exclude_group: ArrayLike | None = None,
        exclude_row: ArrayLike | None = None,
        pad: bool = False,
    ) -> TopKResult:
        queries, row_filter = self._prepare_queries(Q, mask, in_group, exclude_group, exclude_row)
        k = validate_k(k, queries.shape[1], Q is None, pad)
        if not is_sparse(queries):
            params = SearchParams(k, get_unlimited_distances(len(queries)), row_filter, self._n_jobs)
            return pad_or_reject(_search_dense(queries, np.arange(len(queries)), params), k, pad)
        entries = _get_eligible_entries(queries, row_filter)
        if not pad and (min_count := entries.counts.min(initial=k)) < k:
            raise InputError(  # it begins with scikit-learn's words, which callers match
                f"{k} neighbors per samples are required, but some samples have only {min_count} neighbors in the "
                "precomputed graph. Request fewer, or compute the graph with more."
            )
        return pad_or_reject(sort_neighbors(entries).take_first(k), k, pad)

    def search_radius(
        self,
        Q: Any,
        radius: ArrayLike,
        *,
        mask: ArrayLike | None = None,
        in_group: ArrayLike | None = None,
        exclude_group: ArrayLike | None = None,
        exclude_row: ArrayLike | None = None,
    ) -> RadiusResult:
        queries, row_filter = self._prepare_queries(Q, mask, in_group, exclude_group, exclude_row)
        radii = validate_radii(radius, queries.shape[0])
        if is_sparse(queries):
            entries = _get_eligible_entries(queries, row_filter)
            return sort_neighbors(entries.select_entries(entries.distances.values <= radii[entries.query_indices]))

        def search_top_k(query_indices: np.ndarray, k: int) -> TopKResult:
            params = SearchParams(k, radii, row_filter, self._n_jobs).select_queries(query_indices)
            return _search_dense(queries, query_indices, params)

        return collect_within_radius(search_top_k, queries.shape[0], queries.shape[1], self._n_jobs)

    def _validate_distances(self, distances: Any, name: str, copy: bool) -> Any:
        if is_sparse(distances):
            matrix = csr_array(distances, copy=copy)  # not sorted by column, since it is often nearest first already
            validate_values(matrix, name)
        else:
            matrix = convert_to_rows(convert_to_matrix(distances, name), name, self._n_jobs, copy=copy, narrow=copy)
        if (matrix.data if is_sparse(matrix) else matrix).min(initial=0) < 0:
            raise InputError(f"Negative values in data passed as precomputed distances. {name} must be >= 0.")
        return matrix

    def _prepare_queries(
        self,
        Q: Any,
        mask: ArrayLike | None,
        in_group: ArrayLike | None,
        exclude_group: ArrayLike | None,
        exclude_row: ArrayLike | None,
    ) -> tuple[Any, RowFilter]:
        matrix, groups = self._contents
        queries = matrix if Q is None else self._validate_distances(Q, "Q", copy=False)
        if queries.shape[1] != matrix.shape[0]:
            raise InputError(f"Q has {queries.shape[1]:,} columns, but the index has {matrix.shape[0]:,} rows.")
        filters = SearchFilters.from_arguments(
            row_count=matrix.shape[0],
            query_count=queries.shape[0],
            index_groups=None if groups is None else groups.values,
            excludes_self=Q is None,
            mask=mask,
            in_group=in_group,
            exclude_group=exclude_group,
            exclude_row=exclude_row,
        )
        return queries, filters.create_row_filter(groups)


def _search_dense(matrix: np.ndarray, query_indices: np.ndarray, params: SearchParams) -> TopKResult:
    result = TopKResult.allocate(len(query_indices), params.k)
    search_matrix_blocks(lambda start, stop: matrix[query_indices[start:stop]], matrix.shape[1], 1, params, result)
    return result


def _get_eligible_entries(graph: Any, row_filter: RowFilter) -> RadiusResult:
    entries = RadiusResult.from_counts(
        graph.data.astype(np.float64), graph.indices.astype(np.int64), np.diff(graph.indptr)
    )
    return entries.select_entries(row_filter.compute_eligibility(entries.query_indices, entries.indices.values))
