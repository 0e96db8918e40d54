"""Measuring the cost per query of a strategy whose pruning depends on the data.

The queries of a profile are indexed rows, never the caller's, so that an unusual batch cannot slow down later ones.
"""

import math

import numpy as np

from nearkin.search.arrays import divide_rounding_up, sample_rows
from nearkin.search.protocols import Searcher, SearchStrategy

PROFILE_QUERY_COUNT = 18
SAMPLE_FRACTION = 1 / 24
MIN_SAMPLE_SIZE = 512
MAX_SAMPLE_SIZE = 2**16
SAMPLE_SIZE_RATIO = 4  # between the larger sample and the smaller
SAMPLED_COST_MARGIN = 1.3  # extrapolation tends to underestimate
MIN_GROWTH_EXPONENT = 0.25
GROWTH_DECAY = 1.15  # the exponent falls as rows get denser
MIN_WORK_SECONDS = 1e-12  # avoids dividing by zero


def _measure_work_per_query(strategy: SearchStrategy, searcher: Searcher, queries: np.ndarray, k: int) -> np.ndarray:
    return strategy.measure_work(searcher, queries, k) / len(queries) + MIN_WORK_SECONDS


def profile_searcher(strategy: SearchStrategy, searcher: Searcher, rows: np.ndarray, k: int) -> float:
    """Return the seconds of work per query on a searcher of all rows."""
    queries = sample_rows(rows, PROFILE_QUERY_COUNT, skip=len(rows) // 2)
    k_with_self = min(k + 1, len(rows))
    return float(_measure_work_per_query(strategy, searcher, queries, k_with_self).sum())


def profile_on_sample(strategy: SearchStrategy, rows: np.ndarray, k: int) -> float:
    """Return the seconds of work per query, extrapolated by a power law from searchers of two small samples."""
    sample_size = min(max(int(len(rows) * SAMPLE_FRACTION), MIN_SAMPLE_SIZE), MAX_SAMPLE_SIZE, (len(rows) + 1) // 2)
    large_sample = sample_rows(rows, sample_size)
    small_sample = large_sample[: divide_rounding_up(sample_size, SAMPLE_SIZE_RATIO)]
    queries = sample_rows(rows, PROFILE_QUERY_COUNT, skip=sample_size)
    sample_k = min(k, 5 if k < 30 else 16)
    small_work, large_work = (
        _measure_work_per_query(strategy, strategy.build_searcher(sample), queries, sample_k)
        for sample in (small_sample, large_sample)
    )
    exponents = np.clip(np.log(large_work / small_work) / math.log(SAMPLE_SIZE_RATIO), MIN_GROWTH_EXPONENT, 1)
    # Finding k neighbors among n rows costs about c times as much as finding k / c among n / c.
    k_ratio = k / sample_k
    size_ratio = len(rows) / k_ratio / sample_size
    return SAMPLED_COST_MARGIN * k_ratio * float((large_work * size_ratio ** (exponents**GROWTH_DECAY)).sum())
