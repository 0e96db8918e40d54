"""The canonical distance function of each vector metric.

A distance depends only on the values of the two rows, not on their dtype. On bytes, every sum is an integer below
2^53, which the float64 reductions and the integer reductions both compute exactly.

All functions share one C signature: (row pointer, query pointer, column count, p, threshold). A function may return
infinity in place of a distance that is above `threshold`. For float32 input, a float32 sum at a third of the cost
proves that for most rows.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from nearkin.runtime.jit import jit_inline
from nearkin.search.distance.normalize import MAX_SAFE_SUM, MIN_SAFE_SUM, compute_power_of_two_scale
from nearkin.simd import reductions

type Pointer = Any
type DistanceFunction = Callable[[Pointer, Pointer, int, float, float], float]

FLOAT32_UNDERFLOW = 1e-30  # more than underflow can change a float32 sum
# Squared norms in these ranges can be multiplied together without underflow or overflow.
MIN_COSINE_SQUARED_NORM, MAX_COSINE_SQUARED_NORM = 1e-100, 1e100
MIN_FLOAT32_SQUARED_NORM, MAX_FLOAT32_SQUARED_NORM = 1e-20, 1e30
MIN_DIRECT_COSINE_DISTANCE = 2.0**-10  # below this, 1 - cos loses too many digits to cancellation


class DistanceFunctions(NamedTuple):
    """Implementations of one metric that return identical values."""

    general: DistanceFunction
    for_bytes: DistanceFunction  # both rows have the same one-byte dtype
    for_float32: DistanceFunction


@jit_inline
def get_float32_error_bound(column_count: int) -> float:
    """Return twice the relative error of a float32 sum over the columns. It also covers the canonical distance."""
    return (column_count + 64) * 2.0**-23


@jit_inline
def _is_certainly_above(float32_sum: float, threshold: float, column_count: int) -> bool:
    """Return whether the exact sum is above `threshold`. A sum that overflowed proves nothing."""
    return threshold * (1 + get_float32_error_bound(column_count)) + FLOAT32_UNDERFLOW < float32_sum < math.inf


@jit_inline(forceinline=False)
def _compute_rescaled_norm(x: Pointer, q: Pointer, column_count: int, p: float) -> float:
    """The p-norm of differences whose powers overflow or underflow, computed in units of the largest."""
    max_difference = reductions.compute_linf(x, q, column_count)
    if max_difference == 0:
        return 0.0
    total = 0.0
    for column in range(column_count):
        total += math.pow(abs(np.float64(x[column]) - np.float64(q[column])) / max_difference, p)
    return max_difference * math.pow(total, 1 / p)


@jit_inline
def _compute_euclidean(x: Pointer, q: Pointer, column_count: int, p: float, threshold: float) -> float:
    total = reductions.compute_squared_l2(x, q, column_count)
    if MIN_SAFE_SUM < total < MAX_SAFE_SUM:
        return math.sqrt(total)
    return _compute_rescaled_norm(x, q, column_count, 2.0)


def _compute_euclidean_bytes(x: Pointer, q: Pointer, column_count: int, p: float, threshold: float) -> float:
    total = reductions.compute_squared_l2_integer(x, q, column_count)
    return math.inf if total > threshold * threshold + 1 else math.sqrt(total)


def _compute_euclidean_float32(x: Pointer, q: Pointer, column_count: int, p: float, threshold: float) -> float:
    if threshold < math.inf:
        float32_sum = reductions.compute_squared_l2_float32(x, q, column_count)
        if _is_certainly_above(float32_sum, threshold * threshold, column_count):
            return math.inf
    return _compute_euclidean(x, q, column_count, p, threshold)


def _compute_manhattan(x: Pointer, q: Pointer, column_count: int, p: float, threshold: float) -> float:
    return reductions.compute_l1(x, q, column_count)


def _compute_manhattan_bytes(x: Pointer, q: Pointer, column_count: int, p: float, threshold: float) -> float:
    return reductions.compute_l1_integer(x, q, column_count)


def _compute_manhattan_float32(x: Pointer, q: Pointer, column_count: int, p: float, threshold: float) -> float:
    if threshold < math.inf:
        float32_sum = reductions.compute_l1_float32(x, q, column_count)
        if _is_certainly_above(float32_sum, threshold, column_count):
            return math.inf
    return reductions.compute_l1(x, q, column_count)


def _compute_chebyshev(x: Pointer, q: Pointer, column_count: int, p: float, threshold: float) -> float:
    return reductions.compute_linf(x, q, column_count)


def _compute_chebyshev_bytes(x: Pointer, q: Pointer, column_count: int, p: float, threshold: float) -> float:
    return reductions.compute_linf_integer(x, q, column_count)


def _compute_chebyshev_float32(x: Pointer, q: Pointer, column_count: int, p: float, threshold: float) -> float:
    if threshold < math.inf:
        float32_max = reductions.compute_linf_float32(x, q, column_count)
        if _is_certainly_above(float32_max, threshold, column_count):
            return math.inf
    return reductions.compute_linf(x, q, column_count)


def _compute_minkowski(x: Pointer, q: Pointer, column_count: int, p: float, threshold: float) -> float:
    total = 0.0
    for column in range(column_count):
        difference = abs(np.float64(x[column]) - np.float64(q[column]))
        if p == 3 or p == 4:
            total += difference * difference * (difference if p == 3 else difference * difference)
        elif difference > 0:
            total += math.pow(difference, p)
    if MIN_SAFE_SUM < total < MAX_SAFE_SUM:
        return math.pow(total, 1 / p)
    return _compute_rescaled_norm(x, q, column_count, p)


@jit_inline(forceinline=False)
def _compute_rescaled_cosine(x: Pointer, q: Pointer, column_count: int) -> float:
    """Cosine distance for small angles, where 1 - cos cancels, and for norms whose squares overflow or underflow."""
    x_max = q_max = 0.0
    for column in range(column_count):
        x_max = max(x_max, abs(np.float64(x[column])))
        q_max = max(q_max, abs(np.float64(q[column])))
    if x_max == 0 or q_max == 0:
        return 1.0
    x_scale = compute_power_of_two_scale(x_max)
    q_scale = compute_power_of_two_scale(q_max)
    xq = xx = qq = 0.0
    for column in range(column_count):
        x_value = x[column] * x_scale
        q_value = q[column] * q_scale
        xq += x_value * q_value
        xx += x_value * x_value
        qq += q_value * q_value
    cosine = xq / math.sqrt(xx * qq)
    if cosine < 0.5:
        return min(1 - cosine, 2.0)
    # 1 - cos = sin² / (1 + cos), with sin² taken from the component of x that is orthogonal to q.
    orthogonal_sum = 0.0
    for column in range(column_count):
        orthogonal = qq * (x[column] * x_scale) - xq * (q[column] * q_scale)
        orthogonal_sum += orthogonal * orthogonal
    return orthogonal_sum / (qq * qq * xx) / (1 + cosine)


@jit_inline
def _finish_cosine(dot_products: tuple[float, float, float], x: Pointer, q: Pointer, column_count: int) -> float:
    xq, xx, qq = dot_products
    if (
        MIN_COSINE_SQUARED_NORM < xx < MAX_COSINE_SQUARED_NORM
        and MIN_COSINE_SQUARED_NORM < qq < MAX_COSINE_SQUARED_NORM
    ):
        # A single division, so that equal angles between integer rows give equal distances.
        distance = 1 - math.copysign(math.sqrt(xq * xq / (xx * qq)), xq)
        if distance > MIN_DIRECT_COSINE_DISTANCE:
            return min(distance, 2.0)
    return _compute_rescaled_cosine(x, q, column_count)


def _compute_cosine(x: Pointer, q: Pointer, column_count: int, p: float, threshold: float) -> float:
    return _finish_cosine(reductions.compute_dot_products(x, q, column_count), x, q, column_count)


def _compute_cosine_bytes(x: Pointer, q: Pointer, column_count: int, p: float, threshold: float) -> float:
    return _finish_cosine(reductions.compute_dot_products_integer(x, q, column_count), x, q, column_count)


@jit_inline
def _are_safe_float32_norms(xx: float, qq: float) -> bool:
    return min(xx, qq) > MIN_FLOAT32_SQUARED_NORM and max(xx, qq) < MAX_FLOAT32_SQUARED_NORM


def _compute_cosine_float32(x: Pointer, q: Pointer, column_count: int, p: float, threshold: float) -> float:
    if threshold < math.inf:
        xq, xx, qq = reductions.compute_dot_products_float32(x, q, column_count)
        lower_bound = 1 - xq / math.sqrt(xx * qq) - 2 * get_float32_error_bound(column_count)
        if _are_safe_float32_norms(xx, qq) and lower_bound > threshold:
            return math.inf
    return _finish_cosine(reductions.compute_dot_products(x, q, column_count), x, q, column_count)


def _compute_inner_product(x: Pointer, q: Pointer, column_count: int, p: float, threshold: float) -> float:
    return 0.0 - reductions.compute_dot_product(x, q, column_count)  # unlike negation, this never gives -0.0


def _compute_inner_product_bytes(x: Pointer, q: Pointer, column_count: int, p: float, threshold: float) -> float:
    return 0.0 - reductions.compute_dot_products_integer(x, q, column_count)[0]


def _compute_inner_product_float32(x: Pointer, q: Pointer, column_count: int, p: float, threshold: float) -> float:
    if threshold < math.inf:
        xq, xx, qq = reductions.compute_dot_products_float32(x, q, column_count)
        lower_bound = -xq - get_float32_error_bound(column_count) * math.sqrt(xx * qq)
        if _are_safe_float32_norms(xx, qq) and lower_bound > threshold:
            return math.inf
    return 0.0 - reductions.compute_dot_product(x, q, column_count)


EUCLIDEAN = DistanceFunctions(_compute_euclidean, _compute_euclidean_bytes, _compute_euclidean_float32)
MANHATTAN = DistanceFunctions(_compute_manhattan, _compute_manhattan_bytes, _compute_manhattan_float32)
CHEBYSHEV = DistanceFunctions(_compute_chebyshev, _compute_chebyshev_bytes, _compute_chebyshev_float32)
MINKOWSKI = DistanceFunctions(_compute_minkowski, _compute_minkowski, _compute_minkowski)
COSINE = DistanceFunctions(_compute_cosine, _compute_cosine_bytes, _compute_cosine_float32)
INNER_PRODUCT = DistanceFunctions(_compute_inner_product, _compute_inner_product_bytes, _compute_inner_product_float32)
