"""The searcher for dense rows and a vector metric: it plans each search, and handles fallbacks."""

import threading
from typing import NamedTuple

import numpy as np

from nearkin.runtime.threads import resolve_thread_count
from nearkin.search.arrays import sample_rows, take_rows
from nearkin.search.backends.brute_force import BruteForceSearcher
from nearkin.search.config import IndexConfig
from nearkin.search.cost_model import COSTS, estimate_insertion_count
from nearkin.search.distance.metric import VectorMetric
from nearkin.search.planning.planner import StrategyState, Workload, choose_strategy, create_strategy_states
from nearkin.search.protocols import UNLIMITED_RERANKING, RerankBudget, Searcher, SearchParams
from nearkin.search.results import SENTINEL_INDEX, TopKResult

CALL_COUNT_GROWTH = 16  # a caller who keeps returning is expected to make this many times more calls
MAX_AMORTIZED_QUERIES = 4096
MAX_COUNTED_CALLS = 4
# A query may rerank for this many times the next strategy's cost, plus this many times its unavoidable insertions.
FALLBACK_COST_FACTOR = 2
INSERTION_FACTOR = 4
HEALTH_CHECK_QUERY_COUNT = 12
MIN_SAMPLED_THRESHOLD_K = 256
# A sample that holds 32 of the neighbors on average holds 47 of them in less than 1% of cases.
EXPECTED_SAMPLE_NEIGHBORS = 32
SAMPLE_THRESHOLD_RANK = 47


class _Plan(NamedTuple):
    state: StrategyState
    searcher: Searcher
    rerank_budget: RerankBudget


def estimate_call_count(previous_call_count: int, query_count: int) -> float:
    """Estimate how many searches, including this one, will share the cost of building a searcher."""
    future_call_count = CALL_COUNT_GROWTH**previous_call_count - 1
    max_future_call_count = max(MAX_AMORTIZED_QUERIES / query_count, previous_call_count)
    return 1 + min(future_call_count, max_future_call_count)


class PlannedSearcher:
    """A `Searcher` that builds nothing until a search shows how much work there is."""

    def __init__(self, rows: np.ndarray, metric: VectorMetric, config: IndexConfig) -> None:
        self._rows = rows
        self._metric = metric
        self._config = config
        self._lock = threading.Lock()
        self._states: list[StrategyState] = []
        self._plans: dict[tuple[int, int, int, StrategyState | None], _Plan] = {}
        self._previous_call_count = 0
        self.brute_force = BruteForceSearcher(rows, metric)
        self.name = self.brute_force.name

    @property
    def nbytes(self) -> int:
        return sum(state.searcher.nbytes for state in self._states if state.searcher)

    def search(self, queries: np.ndarray, params: SearchParams, out: TopKResult) -> None:
        if self._is_too_small_to_plan(len(queries), params):
            self.name = self.brute_force.name
            self.brute_force.search(queries, params, out)
        elif (
            params.k < MIN_SAMPLED_THRESHOLD_K or (limits := self._estimate_initial_thresholds(queries, params)) is None
        ):
            self._search_with_fallback(queries, params, out)
        else:
            self._search_with_fallback(queries, params._replace(max_distances=limits), out)
            if (is_incomplete := out.indices[:, -1] >= SENTINEL_INDEX).any():
                self._repeat_search(queries, params, out, is_incomplete, failed_state=None)
        self._previous_call_count = min(self._previous_call_count + 1, MAX_COUNTED_CALLS - 1)

    def estimate_query_cost(self, query_count: int, params: SearchParams) -> float:
        """Return the cost per query of the plan for such a search. This builds its searcher."""
        state = self._get_plan(query_count, params, failed_state=None).state
        return state.get_query_cost(params.k) + state.get_estimate(params.k).streaming / query_count

    def _get_call_count(self, query_count: int, params: SearchParams) -> float:
        if params.expects_many_calls:
            self._previous_call_count = MAX_COUNTED_CALLS - 1
        return estimate_call_count(self._previous_call_count, query_count) if self._previous_call_count else 1

    def _is_too_small_to_plan(self, query_count: int, params: SearchParams) -> bool:
        if self._states or self._config.algorithm not in ("auto", "brute"):
            return False
        query_cost = len(self._rows) * self.brute_force.seconds_per_pair + params.k * COSTS.small_search_neighbor
        return self._get_call_count(query_count, params) * query_count * query_cost < COSTS.planning

    def _search_with_fallback(
        self, queries: np.ndarray, params: SearchParams, out: TopKResult, failed_state: StrategyState | None = None
    ) -> None:
        plan = self._get_plan(len(queries), params, failed_state)
        if failed_state is None:
            self.name = plan.searcher.name
        if plan.rerank_budget is not params.rerank_budget:
            params = params._replace(rerank_budget=plan.rerank_budget)
        needs_fallback = plan.searcher.search(queries, params, out)
        if needs_fallback is None:
            return
        if 2 * np.count_nonzero(needs_fallback) > len(queries):
            self._disable_if_ineffective(plan, params.k)
        upper_bounds = out.distances[:, -1].copy()
        self._repeat_search(queries, params._replace(max_distances=upper_bounds), out, needs_fallback, plan.state)

    def _repeat_search(
        self,
        queries: np.ndarray,
        params: SearchParams,
        out: TopKResult,
        query_mask: np.ndarray,
        failed_state: StrategyState | None,
    ) -> None:
        query_indices = np.flatnonzero(query_mask)
        result = TopKResult.allocate(len(query_indices), params.k)
        selected_queries = take_rows(queries, query_indices)
        self._search_with_fallback(selected_queries, params.select_queries(query_indices), result, failed_state)
        out.assign_queries(query_indices, result)

    def _disable_if_ineffective(self, plan: _Plan, k: int) -> None:
        """Stop offering a strategy if it also fails for the rows themselves. Unusual queries alone do not count."""
        if plan.state.has_passed_health_check:
            return
        queries = sample_rows(self._rows, HEALTH_CHECK_QUERY_COUNT)
        budget = plan.rerank_budget._replace(shared=np.zeros(1, np.int64))
        params = SearchParams.from_k(k + 1, len(queries))._replace(rerank_budget=budget)
        needs_fallback = plan.searcher.search(queries, params, TopKResult.allocate(len(queries), params.k))
        if needs_fallback is not None and 2 * np.count_nonzero(needs_fallback) > len(queries):
            plan.state.is_disabled = True
            self._plans = {}
        else:
            plan.state.has_passed_health_check = True

    def _get_plan(self, query_count: int, params: SearchParams, failed_state: StrategyState | None) -> _Plan:
        call_count = self._get_call_count(query_count, params)
        key = query_count.bit_length(), params.k, self._previous_call_count, failed_state
        if (plan := self._plans.get(key)) is None:
            thread_count = resolve_thread_count(self._config.n_jobs)
            workload = Workload(query_count, call_count, params.k, thread_count, is_fallback=failed_state is not None)
            with self._lock:
                plan = self._plans[key] = self._create_plan(workload, failed_state)
        return plan

    def _create_plan(self, workload: Workload, failed_state: StrategyState | None) -> _Plan:
        self._states = self._states or create_strategy_states(self._rows, self._metric, self._config)
        first = 0 if failed_state is None else self._states.index(failed_state) + 1
        available = [state for state in self._states[first:] if not state.is_disabled]
        is_forced = failed_state is None and self._config.algorithm in ("pruned", "kd_tree")
        chosen = choose_strategy(available[:1] if is_forced else available, workload)
        fallbacks = available[available.index(chosen) + 1 :]
        return _Plan(chosen, chosen.build(workload.k), self._create_rerank_budget(chosen, fallbacks, workload.k))

    def _create_rerank_budget(self, state: StrategyState, fallbacks: list[StrategyState], k: int) -> RerankBudget:
        rerank_cost = state.get_estimate(k).per_rerank
        if not rerank_cost:
            return UNLIMITED_RERANKING
        if state.shared_rerank_budget is None:  # no query falls back until the excess would have paid for a build
            build_costs = (other.get_estimate(k).parallel_build for other in fallbacks if other.searcher is None)
            state.shared_rerank_budget = np.array([min(filter(None, build_costs), default=0) / rerank_cost], np.int64)
        fallback_cost = min(other.get_query_cost(k) for other in fallbacks)
        distance_cost = COSTS.estimate_distance_cost(self._metric, self._rows) + COSTS.sorted_list_insertion
        unavoidable_count = INSERTION_FACTOR * estimate_insertion_count(len(self._rows), k)
        per_query = int(FALLBACK_COST_FACTOR * fallback_cost / distance_cost + unavoidable_count)
        return RerankBudget(per_query, state.shared_rerank_budget)

    def _estimate_initial_thresholds(self, queries: np.ndarray, params: SearchParams) -> np.ndarray | None:
        """Return distances that should each hold slightly more than k rows, if searching a sample for them pays."""
        row_count = len(self._rows)
        sample_size = row_count * EXPECTED_SAMPLE_NEIGHBORS // params.k
        if sample_size < 2 * SAMPLE_THRESHOLD_RANK or params.max_distances.min() < np.inf:
            return None
        state = self._get_plan(len(queries), params, failed_state=None).state
        estimate = state.get_estimate(params.k)
        saved_count = (
            estimate_insertion_count(row_count, params.k)
            - params.k * SAMPLE_THRESHOLD_RANK / EXPECTED_SAMPLE_NEIGHBORS
            - estimate_insertion_count(sample_size, SAMPLE_THRESHOLD_RANK)
        )
        full_cost = estimate.parallel_build + len(queries) * state.get_query_cost(params.k)
        sample_cost = COSTS.temporary_searcher + full_cost * sample_size / row_count
        saved_cost = len(queries) * saved_count * (estimate.per_rerank + COSTS.buffer_insertion)
        if not estimate.per_rerank or saved_cost < sample_cost:
            return None
        sample_indices = np.sort(sample_rows(np.arange(row_count), sample_size))
        sample = take_rows(self._rows, sample_indices)
        sample_params = params.select_rows(sample_indices)._replace(k=SAMPLE_THRESHOLD_RANK)
        result = TopKResult.allocate(len(queries), SAMPLE_THRESHOLD_RANK)
        sample_searcher = PlannedSearcher(sample, self._metric, self._config._replace(algorithm="brute"))
        sample_searcher.search(queries, sample_params, result)
        return result.distances[:, -1].copy()
