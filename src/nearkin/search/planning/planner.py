"""Choosing the strategy with the lowest estimated time for a workload, including its build.

If a strategy's cost depends on the data, it is first profiled on small samples, provided that this is cheap beside the
best known strategy. Once built for a long job, it is profiled again if another comes close, in case the samples misled.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nearkin.search.backends import brute_force
from nearkin.search.backends.kd_tree import searcher as kd_tree
from nearkin.search.backends.scan import strategy as scan
from nearkin.search.backends.sparse import strategy as sparse
from nearkin.search.config import IndexConfig
from nearkin.search.cost_model import COSTS
from nearkin.search.distance.metric import VectorMetric
from nearkin.search.planning.profiling import SAMPLE_FRACTION, SAMPLE_SIZE_RATIO, profile_on_sample, profile_searcher
from nearkin.search.protocols import CostEstimate, Searcher, SearchStrategy

STRATEGY_FACTORIES = (
    kd_tree.create_strategies,
    sparse.create_strategies,
    scan.create_strategies,
    brute_force.create_strategies,
)
"""The backends for dense rows. A query that exceeds one strategy's rerank budget falls back to a later one."""

MAX_PROFILING_FRACTION = 0.1  # of the best known time
MAX_RIVAL_FRACTION = 0.7  # a strategy is profiled only if, at its best, it needs less than this of the best known time
MAX_SAMPLING_ERROR = 2.5  # the factor by which a profile on samples can be wrong
PROFILING_CALL_EQUIVALENT = 8  # the Python overhead of a profile, in search calls
FALLBACK_BUILD_PENALTY = 4  # queries that defeated one code often defeat the next, which wastes its build
SWITCH_PENALTY = 1.3  # a gain within the model's error does not justify the memory of a second searcher
MIN_LONG_JOB_QUERIES = 1000
MIN_LONG_JOB_SECONDS = 0.005


class Workload(NamedTuple):
    """The searches that a plan is made for."""

    query_count: int  # per call
    call_count: float  # expected, including the current one
    k: int
    thread_count: int
    is_fallback: bool


class StrategyState:
    """A strategy for one set of rows, with its searcher once built, and what profiling has shown."""

    def __init__(self, strategy: SearchStrategy, rows: np.ndarray) -> None:
        self.strategy = strategy
        self.searcher: Searcher | None = None
        self.is_disabled = False  # set if it exceeds its budget even for the rows themselves
        self.has_passed_health_check = False
        self.shared_rerank_budget: np.ndarray | None = None
        self._rows = rows
        self._estimates: dict[int, CostEstimate] = {}
        self._profiled_costs: dict[int, float] = {}  # seconds per query, by the bit length of k

    def get_estimate(self, k: int) -> CostEstimate:
        """Return the strategy's estimate, computed once per k."""
        if k not in self._estimates:
            self._estimates[k] = self.strategy.estimate_cost(k)
        return self._estimates[k]

    def fit(self, k: int) -> bool:
        """Fit the strategy to the rows, and return whether its estimates changed."""
        has_changed = self.strategy.fit(k)
        if has_changed:
            self._estimates = {}
        return has_changed

    def build(self, k: int) -> Searcher:
        """Return the searcher, building it on the first call."""
        if self.searcher is None:
            self.fit(k)
            self.searcher = self.strategy.build_searcher(self._rows)
        return self.searcher

    def depends_on_data(self, k: int) -> bool:
        """Return whether the cost per query is known only through a profile."""
        estimate = self.get_estimate(k)
        return estimate.min_per_query < estimate.max_per_query

    def needs_profile(self, k: int) -> bool:
        """Return whether the cost per query is still unknown."""
        return self.depends_on_data(k) and k.bit_length() not in self._profiled_costs

    def profile(self, k: int) -> None:
        """Measure the cost per query: on the searcher if it is built, and otherwise on samples."""
        self.fit(k)
        if self.searcher is None:
            work = profile_on_sample(self.strategy, self._rows, k)
        else:
            work = profile_searcher(self.strategy, self.searcher, self._rows, k)
        estimate = self.get_estimate(k)
        self._profiled_costs[k.bit_length()] = max(work + estimate.query_overhead, estimate.min_per_query)

    def get_query_cost(self, k: int) -> float:
        """Return the profiled cost per query, or else the worst case, which may be infinite."""
        return self._profiled_costs.get(k.bit_length()) or self.get_estimate(k).max_per_query

    def estimate_build_time(self, workload: Workload) -> float:
        """Return the elapsed time of the build that remains to be done."""
        if self.searcher is not None:
            return 0.0
        estimate = self.get_estimate(workload.k)
        build_time = estimate.serial_build + COSTS.estimate_wall_time(estimate.parallel_build, workload.thread_count)
        return FALLBACK_BUILD_PENALTY * build_time if workload.is_fallback else build_time

    def estimate_total_time(self, workload: Workload, query_cost: float) -> float:
        """Return the elapsed time of the build and all calls."""
        estimate = self.get_estimate(workload.k)
        work_per_call = workload.query_count * query_cost + estimate.streaming
        time_per_call = estimate.per_call + COSTS.estimate_wall_time(work_per_call, workload.thread_count)
        return self.estimate_build_time(workload) + workload.call_count * time_per_call


def create_strategy_states(rows: np.ndarray, metric: VectorMetric, config: IndexConfig) -> list[StrategyState]:
    """Return the strategies that `config.algorithm` allows, in fallback order."""
    return [StrategyState(strategy, rows) for create in STRATEGY_FACTORIES for strategy in create(rows, metric, config)]


def choose_strategy(states: Sequence[StrategyState], workload: Workload) -> StrategyState:
    """Return the strategy that should take the least time from now on, with its searcher built."""
    k = workload.k
    while True:
        times = _estimate_times(states, workload)
        best = min(times, key=times.__getitem__)
        if rival := next((state for state in times if _is_worth_profiling(state, best, times[best], workload)), None):
            if rival.estimate_build_time(workload) < MAX_PROFILING_FRACTION * MAX_RIVAL_FRACTION * times[best]:
                rival.build(k)  # so cheap that the real searcher can be profiled
            rival.profile(k)
            continue
        if best.searcher is not None:
            return best
        if best.fit(k):
            continue
        best.build(k)
        runner_up_time = min((time for state, time in times.items() if state is not best), default=math.inf)
        is_close = runner_up_time < MAX_SAMPLING_ERROR * times[best]
        if not (is_close and best.depends_on_data(k) and _is_long_job(workload, times[best])):
            return best
        best.profile(k)


def _estimate_times(states: Sequence[StrategyState], workload: Workload) -> dict[StrategyState, float]:
    """Return each strategy's worst-case time, omitting those whose fixed overhead alone exceeds an earlier one's."""
    times = {}
    best_time = math.inf
    has_built_searcher = any(state.searcher and state.searcher.nbytes for state in states)
    for state in states:
        if state.searcher is not None or state.strategy.min_setup_time < best_time:
            times[state] = state.estimate_total_time(workload, state.get_query_cost(workload.k))
            if state.searcher is None and has_built_searcher:
                times[state] *= SWITCH_PENALTY
            best_time = min(best_time, times[state])
    return times


def _is_long_job(workload: Workload, seconds: float) -> bool:
    return workload.query_count * workload.call_count >= MIN_LONG_JOB_QUERIES and seconds >= MIN_LONG_JOB_SECONDS


def _is_worth_profiling(state: StrategyState, best: StrategyState, best_time: float, workload: Workload) -> bool:
    if state is best or not state.needs_profile(workload.k) or state.strategy.name in best.strategy.supersedes:
        return False
    estimate = state.get_estimate(workload.k)
    sample_builds = (1 + 1 / SAMPLE_SIZE_RATIO) * SAMPLE_FRACTION * estimate.parallel_build
    profiling_time = estimate.profiling_setup + PROFILING_CALL_EQUIVALENT * estimate.per_call + sample_builds
    is_affordable = state.searcher is not None or profiling_time < MAX_PROFILING_FRACTION * best_time
    return (
        is_affordable and state.estimate_total_time(workload, estimate.min_per_query) < MAX_RIVAL_FRACTION * best_time
    )
