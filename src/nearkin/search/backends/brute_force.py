"""Computing the canonical distance of every eligible pair. It needs no build step and cannot exceed a budget."""

from typing import NamedTuple

import numpy as np

from nearkin.runtime.jit import jit_inline, kernel, single_signature
from nearkin.search.config import IndexConfig
from nearkin.search.cost_model import COSTS
from nearkin.search.distance.metric import (
    DistanceComputer,
    VectorMetric,
    compute_distance,
    get_rows_per_l1_block,
    prefetch_row,
)
from nearkin.search.parallel import run_search_tasks
from nearkin.search.protocols import CostEstimate, SearchParams, SearchStrategy
from nearkin.search.results import TopKResult
from nearkin.search.selection.filters import RowFilter, is_eligible, is_filtering
from nearkin.search.selection.top_k import (
    TopKSelector,
    get_threshold,
    is_full,
    push_candidate,
    reset_top_k,
    write_sorted_result,
)

BATCH_SIZES = range(8, 1024)
MAX_QUERIES_PER_LIST = 32
PREFETCH_DISTANCE = 4  # rows


class RowLists(NamedTuple):
    """For each query, the ascending row indices `members[starts[query]:stops[query]]`."""

    members: np.ndarray
    starts: np.ndarray
    stops: np.ndarray


@jit_inline
def _has_same_list(lists: RowLists, query: int, other_query: int) -> bool:
    return lists.starts[query] == lists.starts[other_query] and lists.stops[query] == lists.stops[other_query]


@jit_inline
def _offer_row(computer: DistanceComputer, query: int, row: int, selector: TopKSelector, slot: int) -> None:
    distance = compute_distance(computer, query, row, get_threshold(selector, slot))
    if distance <= get_threshold(selector, slot):
        push_candidate(selector, slot, distance, row)


@single_signature
@kernel
def _search_row_range(
    computer: DistanceComputer,
    row_filter: RowFilter,
    max_distances: np.ndarray,
    query_range: tuple[int, int],
    row_range: tuple[int, int],
    selector: TopKSelector,
    out: TopKResult,
) -> None:
    query_start, query_stop = query_range
    for query in range(query_start, query_stop):
        reset_top_k(selector, query - query_start, max_distances[query])
    block_size = get_rows_per_l1_block(computer)
    has_filter = is_filtering(row_filter)
    for block_start in range(row_range[0], row_range[1], block_size):
        for query in range(query_start, query_stop):
            slot = query - query_start
            for row in range(block_start, min(block_start + block_size, row_range[1])):
                if not has_filter or is_eligible(row_filter, query, row):
                    _offer_row(computer, query, row, selector, slot)
    for query in range(query_start, query_stop):
        write_sorted_result(selector, query - query_start, out, query)


@single_signature
@kernel
def _search_row_lists(
    computer: DistanceComputer,
    row_filter: RowFilter,
    max_distances: np.ndarray,
    query_range: tuple[int, int],
    lists: RowLists,
    all_rows_tie: bool,
    selector: TopKSelector,
    out: TopKResult,
) -> None:
    block_size = get_rows_per_l1_block(computer)
    first_query = query_range[0]
    while first_query < query_range[1]:
        # Consecutive queries with the same list are searched together, one block of rows at a time.
        list_start, list_stop = lists.starts[first_query], lists.stops[first_query]
        max_slot_count = 1 if all_rows_tie else min(MAX_QUERIES_PER_LIST, query_range[1] - first_query)
        slot_count = 1
        while slot_count < max_slot_count and _has_same_list(lists, first_query, first_query + slot_count):
            slot_count += 1
        for slot in range(slot_count):
            reset_top_k(selector, slot, max_distances[first_query + slot])
        for block_start in range(list_start, list_stop, block_size):
            for slot in range(slot_count):
                for position in range(block_start, min(block_start + block_size, list_stop)):
                    if slot == 0:
                        prefetch_row(computer, lists.members[min(position + PREFETCH_DISTANCE, list_stop - 1)])
                    if is_eligible(row_filter, first_query + slot, lists.members[position]):
                        _offer_row(computer, first_query + slot, lists.members[position], selector, slot)
            if all_rows_tie and is_full(selector, 0):
                break
        for slot in range(slot_count):
            write_sorted_result(selector, slot, out, first_query + slot)
        first_query += slot_count


class BruteForceSearcher:
    """A `Searcher` that compares each query with all rows, or with a list of rows."""

    name = "direct"
    nbytes = 0

    def __init__(self, rows: np.ndarray, metric: VectorMetric) -> None:
        self._rows = rows
        self._metric = metric
        self.seconds_per_pair = COSTS.estimate_rejection_cost(metric, rows)

    def search(self, queries: np.ndarray, params: SearchParams, out: TopKResult) -> None:
        computer = self._metric.make_distance_computer(self._rows, queries)

        def search_task(query_start: int, query_stop: int, row_start: int, row_stop: int, out: TopKResult) -> None:
            selector = TopKSelector.allocate(query_stop - query_start, params.k)
            query_range = query_start, query_stop
            _search_row_range(
                computer, params.row_filter, params.max_distances, query_range, (row_start, row_stop), selector, out
            )

        row_count = len(self._rows)
        run_search_tasks(search_task, out, row_count, row_count * self.seconds_per_pair, BATCH_SIZES, params.n_jobs)

    def search_lists(
        self, queries: np.ndarray, params: SearchParams, lists: RowLists, out: TopKResult, all_rows_tie: bool = False
    ) -> None:
        """Search only the listed rows. With `all_rows_tie`, a query stops once it has k eligible rows."""
        computer = self._metric.make_distance_computer(self._rows, queries)

        def search_task(query_start: int, query_stop: int, _start: int, _stop: int, out: TopKResult) -> None:
            selector = TopKSelector.allocate(min(query_stop - query_start, MAX_QUERIES_PER_LIST), params.k)
            query_range = query_start, query_stop
            _search_row_lists(
                computer, params.row_filter, params.max_distances, query_range, lists, all_rows_tie, selector, out
            )

        mean_length = params.k if all_rows_tie else 1 + (lists.stops - lists.starts).mean()
        batch_sizes = range(MAX_QUERIES_PER_LIST, BATCH_SIZES.stop)
        run_search_tasks(search_task, out, 1, mean_length * self.seconds_per_pair, batch_sizes, params.n_jobs)


class BruteForceStrategy:
    """The `SearchStrategy` of last resort."""

    name = BruteForceSearcher.name
    supersedes = ()
    min_setup_time = COSTS.brute_force_call

    def __init__(self, rows: np.ndarray, metric: VectorMetric) -> None:
        self._rows = rows
        self._metric = metric

    def fit(self, k: int) -> bool:
        return False

    def estimate_cost(self, k: int) -> CostEstimate:
        per_query = COSTS.estimate_brute_force_cost(self._metric, self._rows, k)
        streaming = COSTS.estimate_streaming_cost(self._rows.nbytes) / 2  # it overlaps with the arithmetic
        return CostEstimate(COSTS.brute_force_call, streaming, min_per_query=per_query, max_per_query=per_query)

    def build_searcher(self, rows: np.ndarray) -> BruteForceSearcher:
        return BruteForceSearcher(rows, self._metric)

    def measure_work(self, searcher: BruteForceSearcher, queries: np.ndarray, k: int) -> np.ndarray:
        return np.array([len(queries) * self.estimate_cost(k).min_per_query])


def create_strategies(rows: np.ndarray, metric: VectorMetric, config: IndexConfig) -> list[SearchStrategy]:
    """Return this backend's strategies for the planner."""
    return [BruteForceStrategy(rows, metric)]
