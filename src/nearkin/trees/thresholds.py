"""Split thresholds, chosen and printed so that the printed number is the one that prediction compares with.

In floating point, (1.2 + 1.4) / 2 is 1.2999999999999998. Printing that as 1.3 would misstate what happens to a query
of 1.3. So the threshold itself is rounded to the precision of the data when the tree is built, and printed exactly.

In float32 data a decimal such as 2.45 stands for two numbers: the nearest float64 and the nearest float32. The
threshold is the larger one, so that both satisfy "<= 2.45".
"""

import math

import numpy as np

from nearkin.runtime.jit import jit_inline

FLOAT32_DIGITS = 7
FLOAT64_DIGITS = 15
# From this magnitude on, float32 data usually holds integers, whose midpoints need more than FLOAT32_DIGITS.
_MAX_FLOAT32_ROUNDED_MAGNITUDE = 1e5
_EXACT_POWERS_OF_TEN = np.array([float(10**exponent) for exponent in range(23)])


def get_significant_digits(dtype: np.dtype) -> int:
    return FLOAT32_DIGITS if dtype == np.float32 else FLOAT64_DIGITS


@jit_inline
def interpolate_threshold(low: float, high: float, fraction: float) -> float:
    """Return the point at `fraction` of the way from `low` to `high`, or `low` if rounding leaves [low, high)."""
    threshold = low * (1 - fraction) + high * fraction
    return threshold if low <= threshold < high else low


@jit_inline
def compute_midpoint_threshold(low: float, high: float, significant_digits: int) -> float:
    """Return the midpoint of two adjacent training values, rounded to a short decimal if that still separates them."""
    midpoint = interpolate_threshold(low, high, 0.5)
    magnitude = max(abs(low), abs(high))
    is_float32 = significant_digits == FLOAT32_DIGITS and magnitude < _MAX_FLOAT32_ROUNDED_MAGNITUDE
    decimal_count = (FLOAT32_DIGITS if is_float32 else FLOAT64_DIGITS) - 1 - math.floor(math.log10(magnitude))
    if not 0 <= decimal_count < len(_EXACT_POWERS_OF_TEN):
        return midpoint
    # The integer and the power of ten are both exact, so their quotient is the float64 nearest to the decimal.
    scale = _EXACT_POWERS_OF_TEN[decimal_count]
    rounded = np.rint(midpoint * scale) / scale + 0.0  # adding 0.0 turns -0.0 into 0.0
    if is_float32:
        rounded = max(rounded, np.float64(np.float32(rounded)))
    return rounded if low <= rounded < high else midpoint


def convert_values_to_thresholds(values: np.ndarray) -> np.ndarray:
    """Return the float64 thresholds that mean "<= value" for training values, which C4.5 uses as thresholds."""
    thresholds = values.astype(np.float64)
    if values.dtype == np.float32:
        return np.maximum(thresholds, values.astype(str).astype(np.float64))
    return thresholds


def format_threshold(threshold: float, significant_digits: int) -> str:
    """Return the shortest decimal that stands for exactly this threshold."""
    threshold = float(threshold)
    if significant_digits == FLOAT32_DIGITS and abs(threshold) <= float(np.finfo(np.float32).max):
        nearest_float32 = np.float32(threshold)
        decimal = float(str(nearest_float32))
        if max(decimal, float(nearest_float32)) == threshold:
            threshold = decimal
    return repr(threshold).removesuffix(".0")
