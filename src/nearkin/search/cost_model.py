"""The cost of each elementary operation, in seconds on one core.

Only ratios between costs matter, and they affect speed alone, never results. `python -m benchmarks.calibrate`
measures the dominant terms on the current machine and prints them beside these values.
"""

import math
from dataclasses import dataclass

import numpy as np

from nearkin.search.arrays import divide_rounding_up
from nearkin.search.distance.metric import VectorMetric
from nearkin.simd.microkernel import Microkernel
from nearkin.simd.reductions import CANONICAL_LANE_COUNT, INTEGER_COLUMN_RANGE

NANOSECOND = 1e-9
MICROSECOND = 1e-6

# The instructions in one step of a microkernel, relative to a dot product.
RELATIVE_STEP_COSTS = {
    "int16_dot": 1.15,
    "max": 2.0,
    "float_squares": 1.2,
    "float_sum": 2.0,
    "float_max": 2.0,
    "float_powers": 5.0,
}
FUSED_DOT_COLUMNS = 4  # a dot product instruction that takes fewer columns needs a separate addition
UNFUSED_STEP_COST = 1.25
EPILOGUE_STEP_COUNT = 2  # computing the scores and the candidate mask costs as much as this many steps
VECTORIZED_POWERS = (1, 2, math.inf)


@dataclass(frozen=True)
class LinearCost:
    """A cost of the form `fixed + per_unit × size`."""

    fixed_nanoseconds: float
    nanoseconds_per_unit: float

    def evaluate(self, size: float) -> float:
        """Return the cost in seconds for `size` units."""
        return NANOSECOND * (self.fixed_nanoseconds + self.nanoseconds_per_unit * size)


class CostModel:
    """Measured costs. The comment on each `LinearCost` names its unit of size."""

    # One distance to a row that is in the cache; per column.
    float64_distance = LinearCost(4.5, 0.16)
    float64_angular_distance = LinearCost(9.5, 0.16)
    float32_distance = LinearCost(5, 0.06)
    float32_angular_distance = LinearCost(10, 0.07)
    byte_distance = LinearCost(5, 0.03)
    byte_angular_distance = LinearCost(11, 0.045)
    integer_power_distance = LinearCost(25, 1)
    real_power_distance = LinearCost(25, 15)
    scalar_column = 0.5 * NANOSECOND  # each column after the last full vector

    # Top-k selection.
    result_output = LinearCost(50, 8)  # per neighbor
    sorted_list_insertion = 12 * NANOSECOND
    buffer_insertion = 20 * NANOSECOND
    min_buffered_k = 50

    # Memory.
    cached_byte = 0.015 * NANOSECOND
    uncached_byte = 0.035 * NANOSECOND
    copied_byte = 0.6 * NANOSECOND  # into newly allocated memory
    random_access = LinearCost(5, 0.015)  # per byte of the row
    l2_cache_bytes = 2**21
    l3_cache_bytes = 2**24

    # Python overhead of one search call.
    brute_force_call = 10 * MICROSECOND
    kd_tree_call = 18 * MICROSECOND
    flat_scan_call = 36 * MICROSECOND
    ivf_scan_call = 48 * MICROSECOND
    projected_scan_call = 70 * MICROSECOND
    small_search_neighbor = 100 * NANOSECOND  # all insertions per neighbor, in a search too small to plan
    planning = 80 * MICROSECOND
    temporary_searcher = 300 * MICROSECOND  # creating and planning a searcher for a subset of the rows
    min_parallel_work = 500 * MICROSECOND  # shorter work stays on one thread

    # The kd-tree.
    kd_tree_setup = 25 * MICROSECOND
    kd_tree_stored_value = 4 * NANOSECOND
    kd_tree_split = LinearCost(5, 0.3)  # one row at one level; per column
    kd_tree_visit = LinearCost(15, 2.5)  # per column
    kd_tree_rerank_overhead = 8 * NANOSECOND

    # The inverted index.
    inverted_index_call = 300 * MICROSECOND
    sparsified_value = 0.8 * NANOSECOND
    inverted_index_row = LinearCost(0.3, 2)  # one query and row; per shared nonzero value
    sparse_distance = LinearCost(60, 10)  # per nonzero value of a row

    # Scans: building.
    scan_setup = 50 * MICROSECOND
    quantizer_fit = LinearCost(130_000, 100)  # per column
    lossless_encoding = LinearCost(4, 0.25)  # per column
    int8_encoding = LinearCost(12, 0.6)  # per column
    int16_encoding = LinearCost(12, 1.1)  # per column
    float32_encoding = LinearCost(12, 2)  # per column
    ivf_setup = 220 * MICROSECOND
    ivf_assignment = LinearCost(25, 0.3)  # per code column
    ivf_profiling_per_column = 1.5 * MICROSECOND
    projected_byte = 0.3 * NANOSECOND  # preparing one input value for the projection
    projected_float = 0.8 * NANOSECOND
    projected_coordinate = 1 * NANOSECOND  # quantizing one output value
    axes_fit = LinearCost(2e6, 2000)  # per column
    axes_fit_per_entry = 50 * NANOSECOND  # per column and axis
    eigendecomposition = 1.5 * NANOSECOND  # per cubed axis count

    # Scans: searching.
    microkernel_pair = LinearCost(0.07, 0.0046)  # per accumulated vector byte
    flat_query = 300 * NANOSECOND
    ivf_query = LinearCost(700, 1)  # per code column
    centroid_comparison = 0.3 * NANOSECOND
    cluster_probe = 14 * NANOSECOND
    block_visit = 40 * NANOSECOND
    candidate_collection = 5 * NANOSECOND
    refinement = LinearCost(8, 0.045)  # per byte of the fine code

    def estimate_distance_cost(self, metric: VectorMetric, rows: np.ndarray) -> float:
        """Return the cost of one canonical distance to a cached row."""
        column_count = rows.shape[1]
        if metric.p not in VECTORIZED_POWERS:
            cost = self.integer_power_distance if metric.p in (3, 4) else self.real_power_distance
            return cost.evaluate(column_count)
        if rows.itemsize == 1 and column_count in INTEGER_COLUMN_RANGE:
            return (self.byte_angular_distance if metric.is_angular else self.byte_distance).evaluate(column_count)
        cost = self.float64_angular_distance if metric.is_angular else self.float64_distance
        return cost.evaluate(column_count) + self.scalar_column * (column_count % CANONICAL_LANE_COUNT)

    def estimate_rejection_cost(self, metric: VectorMetric, rows: np.ndarray) -> float:
        """Return the cost of finding that a cached row is above the threshold."""
        if rows.dtype.char != "f" or metric.p not in VECTORIZED_POWERS:
            return self.estimate_distance_cost(metric, rows)
        return (self.float32_angular_distance if metric.is_angular else self.float32_distance).evaluate(rows.shape[1])

    def estimate_brute_force_cost(self, metric: VectorMetric, rows: np.ndarray, k: int) -> float:
        """Return the cost of comparing one query with every row."""
        insertion_cost = self.estimate_distance_cost(metric, rows) + self.sorted_list_insertion
        insertions = estimate_insertion_count(len(rows), k) * insertion_cost
        return len(rows) * self.estimate_rejection_cost(metric, rows) + insertions + self.result_output.evaluate(k)

    def estimate_selection_cost(self, row_count: int, k: int) -> float:
        """Return the cost of keeping the best k of `row_count` rows that arrive in random order."""
        insertion_cost = self.sorted_list_insertion if k < self.min_buffered_k else self.buffer_insertion
        return estimate_insertion_count(row_count, k) * insertion_cost + self.result_output.evaluate(k)

    def estimate_microkernel_cost(self, microkernel: Microkernel, column_count: int) -> float:
        """Return the cost of scoring one query against one code."""
        step_count = divide_rounding_up(column_count, microkernel.accumulate_op.columns_per_step)
        weighted_steps = step_count * RELATIVE_STEP_COSTS.get(microkernel.operation, 1.0) + EPILOGUE_STEP_COUNT
        if microkernel.uses_squared_norms and microkernel.accumulate_op.columns_per_step < FUSED_DOT_COLUMNS:
            weighted_steps *= UNFUSED_STEP_COST
        accumulator_bytes = microkernel.instruction_set.vector_bytes / microkernel.lane_count
        return self.microkernel_pair.evaluate(weighted_steps * accumulator_bytes)

    def estimate_streaming_cost(self, byte_count: float) -> float:
        """Return the cost of reading `byte_count` bytes sequentially."""
        return byte_count * (self.cached_byte if byte_count < self.l3_cache_bytes else self.uncached_byte)

    def estimate_fetch_cost(self, rows: np.ndarray) -> float:
        """Return the cost of waiting for one row that is read out of order."""
        if rows.nbytes < self.l2_cache_bytes:
            return 0.0
        return self.random_access.evaluate(rows.shape[1] * rows.itemsize)

    def estimate_wall_time(self, work: float, thread_count: int) -> float:
        """Return the elapsed time for `work` seconds that threads can share."""
        if work < self.min_parallel_work:
            return work
        return self.min_parallel_work + (work - self.min_parallel_work) / thread_count


COSTS = CostModel()


def estimate_insertion_count(row_count: int, k: int) -> float:
    """Return how many of `row_count` rows in random order are among the best k when they arrive."""
    return k * (1 + math.log(max(row_count / k, 1)))
