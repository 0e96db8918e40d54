"""Routing queries that need only a few rows: those with a selective filter, and zero vectors under an angular metric.

A filtered query can search a list of its eligible rows by brute force, a temporary index of those rows, or the full
index with the filter applied to each candidate. Each distinct subset of rows takes the cheapest of the three.
"""

from typing import NamedTuple

import numpy as np

from nearkin.search.arrays import take_rows
from nearkin.search.backends.brute_force import RowLists
from nearkin.search.config import IndexConfig
from nearkin.search.cost_model import COSTS
from nearkin.search.distance.metric import VectorMetric
from nearkin.search.planning.segment import PlannedSearcher
from nearkin.search.protocols import SearchParams
from nearkin.search.results import TopKResult
from nearkin.search.selection.filters import NO_FILTER, RowFilter
from nearkin.search.selection.sorting import counting_argsort
from nearkin.simd.microkernel import get_fastest_microkernel

BRUTE_FORCE_LIST, TEMPORARY_INDEX, FULL_INDEX = range(3)
MAX_SELECTIVE_FRACTION = 0.6  # with more rows eligible, the full index is always used
SELECTIVITY_SAMPLE_SIZE = 128
FILTER_SLOWDOWN_EXPONENT = 0.35  # with a fraction f eligible, the full index takes about f^-0.35 times as long
MIN_BUILD_GAIN = 0.1  # the full index is built only if the subsets would cost this fraction of its unpruned scan


class _Subsets(NamedTuple):
    """The distinct sets of eligible rows. Subset i is the ascending `members[offsets[i]:offsets[i + 1]]`."""

    members: np.ndarray
    offsets: np.ndarray
    subset_by_query: np.ndarray


class RoutingSearcher:
    """A `Searcher` in front of a `PlannedSearcher`."""

    def __init__(self, rows: np.ndarray, metric: VectorMetric, config: IndexConfig) -> None:
        self._rows = rows
        self._metric = metric
        self._config = config
        self._full = PlannedSearcher(rows, metric, config)
        self._is_reused = False

    @property
    def name(self) -> str:
        return self._full.name

    @property
    def nbytes(self) -> int:
        return self._full.nbytes

    def search(self, queries: np.ndarray, params: SearchParams, out: TopKResult) -> None:
        if self._metric.is_angular and np.count_nonzero(queries[:, 0]) < len(queries):
            is_zero = ~queries.any(axis=1)
            if is_zero.any():
                self._search_zero_queries(queries, params, out, is_zero)
                return
        if params.row_filter is NO_FILTER or not self._is_selective(params.row_filter, len(queries)):
            self._full.search(queries, params, out)
        else:
            self._search_subsets(queries, params, out)
        self._is_reused = True

    def _search_zero_queries(
        self, queries: np.ndarray, params: SearchParams, out: TopKResult, is_zero: np.ndarray
    ) -> None:
        """A zero query is equally far from all rows, so its neighbors are the first k eligible ones."""
        for query_indices, are_zero in (np.flatnonzero(is_zero), True), (np.flatnonzero(~is_zero), False):
            count = len(query_indices)
            result = TopKResult.allocate(count, params.k)
            arguments = take_rows(queries, query_indices), params.select_queries(query_indices)
            if are_zero:
                all_rows = RowLists(
                    np.arange(len(self._rows)), np.zeros(count, np.int64), np.full(count, len(self._rows))
                )
                self._full.brute_force.search_lists(*arguments, all_rows, result, all_rows_tie=True)
            elif count:
                self.search(*arguments, result)
            out.assign_queries(query_indices, result)

    def _is_selective(self, row_filter: RowFilter, query_count: int) -> bool:
        if not (len(row_filter.mask) or row_filter.requires_same_group):
            return False
        positions = np.arange(SELECTIVITY_SAMPLE_SIZE)
        row_indices = (positions * 2654435761) % len(self._rows)  # Knuth's multiplicative hash
        eligible_count = np.count_nonzero(row_filter.compute_eligibility(positions % query_count, row_indices))
        return int(eligible_count) < MAX_SELECTIVE_FRACTION * SELECTIVITY_SAMPLE_SIZE

    def _search_subsets(self, queries: np.ndarray, params: SearchParams, out: TopKResult) -> None:
        subsets = _find_subsets(params.row_filter, len(queries))
        routes = self._choose_routes(subsets, params)
        order = counting_argsort(subsets.subset_by_query)  # queries of one subset share its cache misses
        for route in BRUTE_FORCE_LIST, FULL_INDEX:
            if len(query_indices := order[routes[subsets.subset_by_query[order]] == route]):
                result = TopKResult.allocate(len(query_indices), params.k)
                arguments = take_rows(queries, query_indices), params.select_queries(query_indices)
                if route == FULL_INDEX:
                    self._full.search(*arguments, result)
                else:
                    subset_indices = subsets.subset_by_query[query_indices]
                    lists = RowLists(
                        subsets.members, subsets.offsets[subset_indices], subsets.offsets[subset_indices + 1]
                    )
                    self._full.brute_force.search_lists(*arguments, lists, result)
                out.assign_queries(query_indices, result)
        for subset in np.flatnonzero(routes == TEMPORARY_INDEX):
            query_indices = np.flatnonzero(subsets.subset_by_query == subset)
            row_indices = subsets.members[subsets.offsets[subset] : subsets.offsets[subset + 1]]
            searcher = PlannedSearcher(take_rows(self._rows, row_indices), self._metric, self._config)
            subset_params = params.select_queries(query_indices).select_rows(row_indices)
            result = TopKResult.allocate(len(query_indices), params.k)
            searcher.search(take_rows(queries, query_indices), subset_params, result)
            result.map_indices(row_indices)
            out.assign_queries(query_indices, result)

    def _choose_routes(self, subsets: _Subsets, params: SearchParams) -> np.ndarray:
        """Return the cheapest route for each subset."""
        row_count, column_count = self._rows.shape
        sizes = np.diff(subsets.offsets)
        query_counts = np.bincount(subsets.subset_by_query, minlength=len(sizes))
        pair_counts = sizes * query_counts
        scan_cost = COSTS.estimate_microkernel_cost(get_fastest_microkernel("dot"), column_count)
        build_cost = self._rows[0].nbytes * COSTS.copied_byte + COSTS.int8_encoding.evaluate(column_count)
        costs = np.full((3, len(sizes)), np.inf)
        fetch_costs = sizes * (
            COSTS.estimate_fetch_cost(self._rows) + COSTS.estimate_streaming_cost(self._rows[0].nbytes)
        )
        costs[BRUTE_FORCE_LIST] = fetch_costs + pair_counts * self._full.brute_force.seconds_per_pair
        costs[TEMPORARY_INDEX] = COSTS.temporary_searcher + sizes * build_cost + pair_counts * scan_cost
        query_count = len(subsets.subset_by_query)
        if self._is_reused and costs.min(axis=0).sum() > MIN_BUILD_GAIN * query_count * row_count * scan_cost:
            query_cost = self._full.estimate_query_cost(query_count, params)
            pruned_pair_cost = min(scan_cost, 1.5 * query_cost / row_count)  # a subset prunes nearly as well
            costs[TEMPORARY_INDEX] -= pair_counts * (scan_cost - pruned_pair_cost)
            slowdown = (row_count / np.maximum(sizes, 1)) ** FILTER_SLOWDOWN_EXPONENT
            costs[FULL_INDEX] = np.where(sizes > params.k, query_counts * query_cost * slowdown, np.inf)
        return costs.argmin(axis=0)


def _find_subsets(row_filter: RowFilter, query_count: int) -> _Subsets:
    """List the rows that pass the mask and, if the same group is required, are in each query's group."""
    if not row_filter.requires_same_group:
        members = np.flatnonzero(row_filter.mask)
        return _Subsets(members, np.array([0, len(members)]), np.zeros(query_count, np.int64))
    groups, subset_by_query = np.unique(row_filter.query_groups, return_inverse=True)
    # The last entry serves the query group -1, which no row has.
    subset_by_group = np.full(max(row_filter.row_groups.max(), groups[-1]) + 2, -1)
    subset_by_group[groups] = np.arange(len(groups))
    subset_by_row = subset_by_group[row_filter.row_groups]
    is_member = subset_by_row >= 0
    members = np.flatnonzero(is_member & row_filter.mask if len(row_filter.mask) else is_member)
    member_subsets = subset_by_row[members]
    if len(groups) > 1 and len(members):
        members = members[counting_argsort(member_subsets)]
    offsets = np.append(0, np.bincount(member_subsets, minlength=len(groups)).cumsum())
    return _Subsets(members, offsets, subset_by_query)
