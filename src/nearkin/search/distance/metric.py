"""The base class of all metrics, and the vector metrics, whose distance functions kernels call directly."""

import math
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import NamedTuple

import numba
import numpy as np

from nearkin.runtime.errors import InputError
from nearkin.runtime.jit import compile_cfunc, jit_inline
from nearkin.search.arrays import BYTE_DTYPES, CACHE_LINE_BYTES
from nearkin.search.distance import exact
from nearkin.search.distance.normalize import CosineMap, InnerProductMap, SphereMap
from nearkin.simd.intrinsics import call_float_cfunc, get_address, prefetch_l2
from nearkin.simd.reductions import CANONICAL_LANE_COUNT, INTEGER_COLUMN_RANGE

MAX_PREFETCHED_ROW_BYTES = 4096  # the hardware prefetcher follows a longer row by itself
L1_BLOCK_BYTES = 2**14
# Inner products of rows whose largest magnitudes are in this range neither overflow nor underflow.
MIN_INNER_PRODUCT_MAGNITUDE, MAX_INNER_PRODUCT_MAGNITUDE = 1e-135, 1e135

_RAW_BYTES = np.dtype(np.uint8)


class Metric:
    """A distance with all of its parameters bound. The subclass determines which backends can search by it."""

    allows_nan = False
    allows_negative_distances = False
    supports_sparse_rows = False

    def validate_rows(self, rows: np.ndarray, name: str, first_row: int) -> None:
        """Raise `InputError` for finite values that this metric cannot compare."""

    def fit(self, rows: np.ndarray) -> "Metric":
        """Return an equivalent metric that is adapted to `rows`. Only the speed of a search may differ."""
        return self


class DistanceComputer(NamedTuple):
    """What a kernel needs to compute canonical distances. With raw bytes, one kernel serves every dtype."""

    function_address: int
    row_bytes: np.ndarray
    query_bytes: np.ndarray
    column_count: int
    p: float


@dataclass(frozen=True, eq=False)
class VectorMetric(Metric):
    """The p-norm of the difference of two rows or, for an angular metric, a function of their dot product."""

    functions: exact.DistanceFunctions
    p: float = 2.0
    is_angular: bool = False  # backends prune by Euclidean distance on the unit sphere; see `normalize`
    supports_sparse_rows: bool = False

    def make_distance_computer(self, rows: np.ndarray, queries: np.ndarray) -> DistanceComputer:
        """Prepare to compute the distance from any of `queries` to any of `rows`."""
        column_count = rows.shape[1]
        address = _get_function_address(self, rows.dtype, queries.dtype, column_count in INTEGER_COLUMN_RANGE)
        return DistanceComputer(address, rows.view(_RAW_BYTES), queries.view(_RAW_BYTES), column_count, self.p)

    def fit_sphere_map(self, rows: np.ndarray) -> SphereMap | None:
        """Return the map of `rows` and their queries to the unit sphere, if this metric is angular."""
        return CosineMap() if self.is_angular else None

    def is_summed_sequentially(self, column_count: int) -> bool:
        """Return whether the canonical distance is one pass in column order, which SIMD code can reproduce."""
        return self.p in (1, 2, math.inf) and not self.is_angular and column_count < CANONICAL_LANE_COUNT


class InnerProductMetric(VectorMetric):
    """The negated dot product, so that lower is still nearer."""

    allows_negative_distances = True

    def fit_sphere_map(self, rows: np.ndarray) -> SphereMap:
        return InnerProductMap.from_rows(rows)

    def validate_rows(self, rows: np.ndarray, name: str, first_row: int) -> None:
        """Reject float64 rows whose products would overflow or underflow. Narrower dtypes cannot."""
        if rows.dtype != np.float64 or not len(rows):
            return
        magnitudes = np.maximum(rows.max(axis=1), -rows.min(axis=1))
        is_too_small = (magnitudes > 0) & (magnitudes < MIN_INNER_PRODUCT_MAGNITUDE)
        is_invalid = is_too_small | (magnitudes > MAX_INNER_PRODUCT_MAGNITUDE)
        if is_invalid.any():
            row = is_invalid.argmax()
            raise InputError(
                f"{name}, row {first_row + row}: the largest magnitude is {magnitudes[row]:g}, where inner products "
                f"overflow or underflow. Scale the data to between {MIN_INNER_PRODUCT_MAGNITUDE:g} and "
                f"{MAX_INNER_PRODUCT_MAGNITUDE:g}."
            )


EUCLIDEAN = VectorMetric(exact.EUCLIDEAN, supports_sparse_rows=True)
MANHATTAN = VectorMetric(exact.MANHATTAN, p=1.0, supports_sparse_rows=True)
CHEBYSHEV = VectorMetric(exact.CHEBYSHEV, p=math.inf)
COSINE = VectorMetric(exact.COSINE, is_angular=True, supports_sparse_rows=True)
INNER_PRODUCT = InnerProductMetric(exact.INNER_PRODUCT, is_angular=True)


@lru_cache(maxsize=64)
def get_minkowski_metric(p: float) -> VectorMetric:
    """Return the p-norm metric, for p >= 1."""
    return {1: MANHATTAN, 2: EUCLIDEAN, math.inf: CHEBYSHEV}.get(p) or VectorMetric(exact.MINKOWSKI, float(p))


@jit_inline
def compute_distance(computer: DistanceComputer, query: int, row: int, threshold: float = math.inf) -> float:
    """Return the canonical distance, or possibly infinity if that distance is above `threshold`."""
    row_address = get_address(computer.row_bytes) + row * computer.row_bytes.shape[1]
    query_address = get_address(computer.query_bytes) + query * computer.query_bytes.shape[1]
    arguments = (row_address, query_address, computer.column_count, computer.p, np.float64(threshold))
    return call_float_cfunc(computer.function_address, arguments)


@jit_inline
def get_rows_per_l1_block(computer: DistanceComputer) -> int:
    """Return how many rows stay in the L1 cache while many queries are compared with them."""
    return max(8, L1_BLOCK_BYTES // computer.row_bytes.shape[1])


@jit_inline
def prefetch_row(computer: DistanceComputer, row: int) -> None:
    """Start loading a row into the cache."""
    address = get_address(computer.row_bytes) + row * computer.row_bytes.shape[1]
    for offset in range(0, min(computer.row_bytes.shape[1], MAX_PREFETCHED_ROW_BYTES), CACHE_LINE_BYTES):
        prefetch_l2(address + offset)


@lru_cache(maxsize=256)
def _get_function_address(metric: VectorMetric, row_dtype: np.dtype, query_dtype: np.dtype, fills_vector: bool) -> int:
    function = metric.functions.general
    if row_dtype == query_dtype and row_dtype in BYTE_DTYPES and fills_vector:
        function = metric.functions.for_bytes
    elif row_dtype == query_dtype == np.float32:
        function = metric.functions.for_float32
    return _compile_function(function, row_dtype, query_dtype)


@cache
def _compile_function(function: exact.DistanceFunction, row_dtype: np.dtype, query_dtype: np.dtype) -> int:
    pointer_types = (numba.types.CPointer(numba.from_dtype(dtype)) for dtype in (row_dtype, query_dtype))
    return compile_cfunc(function, *pointer_types, numba.int64, numba.float64, numba.float64)
