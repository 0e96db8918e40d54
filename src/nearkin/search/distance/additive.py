"""Metrics that are a formula of two weighted sums over the columns, each taken in column order.

No term decreases as a row's value moves away from the query's. So the point of a bounding box that is nearest in every
column gives a lower bound for all rows in the box.

For the boolean metrics, a column is a word of 64 bits, reinterpreted as a float64 so that one kernel serves all.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from nearkin.runtime.errors import InputError
from nearkin.runtime.jit import jit_inline
from nearkin.search.arrays import round_up
from nearkin.search.distance.metric import Metric
from nearkin.simd.intrinsics import popcount

# The formula types. Kernels test ranges of these values, so the order matters.
CANBERRA, BRAY_CURTIS, HAMMING, FRACTIONAL_POWER, SQUARE_ROOT, NAN_EUCLIDEAN, NAN_SQUARED_EUCLIDEAN = range(7)
DICE, JACCARD, ROGERS_TANIMOTO, RUSSELL_RAO, SOKAL_SNEATH, YULE = range(7, 13)
FIRST_BOOLEAN_FORMULA = DICE

BOOLEAN_FORMULAS = {
    "dice": DICE,
    "jaccard": JACCARD,
    "rogerstanimoto": ROGERS_TANIMOTO,
    "russellrao": RUSSELL_RAO,
    "sokalsneath": SOKAL_SNEATH,
    "yule": YULE,
}

BITS_PER_WORD = 64
MIN_SQUARE = 1e-300  # a smaller positive square is raised to this, so that it cannot pass for 0
MAX_NAN_EUCLIDEAN_MAGNITUDE = 1e150


class Formula(NamedTuple):
    """An additive metric as kernels take it."""

    formula_type: int
    p: float
    column_count: int  # before booleans are packed into words
    weights: np.ndarray


class AdditiveMetric(Metric):
    """Canberra, Bray-Curtis, weighted Hamming, Minkowski with p < 1, and SciPy's boolean metrics."""

    def __init__(self, formula_type: int, weights: np.ndarray, p: float = 1.0) -> None:
        if formula_type == FRACTIONAL_POWER and p == 0.5:
            formula_type = SQUARE_ROOT
        self.formula = Formula(formula_type, float(p), len(weights), weights)
        self.is_boolean = formula_type >= FIRST_BOOLEAN_FORMULA

    def encode_rows(self, rows: np.ndarray) -> np.ndarray:
        """Return the values that kernels see, in any dtype that converts to float64."""
        if not self.is_boolean:
            return rows
        bits = np.zeros((len(rows), round_up(rows.shape[1], BITS_PER_WORD)), bool)
        np.not_equal(rows, 0, out=bits[:, : rows.shape[1]])
        return np.packbits(bits).view(np.float64).reshape(len(rows), -1)

    def validate_distances(self, distances: np.ndarray) -> None:
        """Raise `InputError` if float64 could not represent one of the distances of a result."""


class NanEuclideanMetric(AdditiveMetric):
    """Euclidean distance over the columns that are present in both rows, scaled up to all columns."""

    allows_nan = True

    def __init__(self, column_count: int, squared: bool = False, missing_values: float = np.nan) -> None:
        super().__init__(NAN_SQUARED_EUCLIDEAN if squared else NAN_EUCLIDEAN, np.ones(column_count))
        self._missing_value = missing_values
        # Below this distance, a square that was raised to `MIN_SQUARE` could change the sum.
        self._min_distance = (1e17 * column_count * MIN_SQUARE) ** (1 if squared else 0.5)

    def validate_rows(self, rows: np.ndarray, name: str, first_row: int) -> None:
        if rows.dtype == np.float64 and (abs(self.encode_rows(rows)) > MAX_NAN_EUCLIDEAN_MAGNITUDE).any():
            raise InputError(
                f"{name} has magnitudes above {MAX_NAN_EUCLIDEAN_MAGNITUDE:g}, whose squares overflow. Scale it down."
            )

    def encode_rows(self, rows: np.ndarray) -> np.ndarray:
        return rows if np.isnan(self._missing_value) else np.where(rows == self._missing_value, np.nan, rows)

    def validate_distances(self, distances: np.ndarray) -> None:
        if ((distances > 0) & (distances < self._min_distance)).any():
            raise InputError("Squared differences underflow in float64. Rescale the data.")


@jit_inline
def view_as_word(value: float) -> Any:
    """Return the bits of a float64 as an int64."""
    return np.float64(value).view(np.int64)


@jit_inline
def compute_terms(formula_type: int, x: float, q: float, p: float, is_bound: bool) -> tuple[float, float]:
    """Return what one column adds to each of the two sums. With `is_bound`, x is the nearest value in a box."""
    difference = abs(x - q)
    if formula_type == CANBERRA:
        return (difference / (abs(x) + abs(q)) if difference > 0 else 0.0), 0.0
    if formula_type == BRAY_CURTIS:  # Σ|x + q| <= Σ 2|q| + Σ|x - q|, and that ratio increases with the last sum
        return difference, 2 * abs(q) + difference if is_bound else abs(x + q)
    if formula_type == HAMMING:
        return 1.0 if x != q else 0.0, 1.0
    if formula_type == FRACTIONAL_POWER:
        return math.pow(difference, p), 0.0
    if formula_type == SQUARE_ROOT:
        return math.sqrt(difference), 0.0
    if formula_type <= NAN_SQUARED_EUCLIDEAN:
        square = max(difference * difference, MIN_SQUARE) if difference > 0 else 0.0
        return square, 0.0 if math.isnan(difference) else 1.0
    x_bits, q_bits = view_as_word(x), view_as_word(q)
    return float(popcount(x_bits ^ q_bits)), float(popcount(x_bits & q_bits))


@jit_inline
def _combine_boolean_counts(formula: Formula, differing: float, both_true: float, query_true: float) -> float:
    """SciPy's boolean metrics, from the counts of columns that differ, are true in both, and are true in the query."""
    column_count = formula.column_count
    numerator, denominator = differing, max(both_true + differing, 1.0)  # Jaccard
    if formula.formula_type == DICE:
        denominator = 2 * both_true + differing
    elif formula.formula_type == ROGERS_TANIMOTO:
        numerator, denominator = 2 * differing, column_count + differing
    elif formula.formula_type == RUSSELL_RAO:
        numerator, denominator = column_count - both_true, float(column_count)
    elif formula.formula_type == SOKAL_SNEATH:
        numerator, denominator = 2 * differing, both_true + 2 * differing
    elif formula.formula_type == YULE:
        both_false = column_count - both_true - differing
        discordant = (query_true - both_true) * (differing - query_true + both_true)
        numerator, denominator = 2 * discordant, max(both_true * both_false + discordant, 1.0)
    return numerator / denominator


@jit_inline
def combine_sums(formula_type: int, formula: Formula, first_sum: float, second_sum: float, query_true: float) -> float:
    """Return the distance, or NaN if it is undefined. `formula_type` is a compile-time constant for the family."""
    if formula_type == CANBERRA:
        return first_sum
    if formula_type <= HAMMING:
        return first_sum / second_sum
    if formula_type == FRACTIONAL_POWER:
        return math.pow(first_sum, 1 / formula.p)
    if formula_type == SQUARE_ROOT:
        return first_sum * first_sum
    if formula_type <= NAN_SQUARED_EUCLIDEAN:
        squared_distance = first_sum / second_sum * formula.column_count
        return squared_distance if formula.formula_type == NAN_SQUARED_EUCLIDEAN else math.sqrt(squared_distance)
    return _combine_boolean_counts(formula, first_sum, second_sum, query_true)
