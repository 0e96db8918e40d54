"""Scalar quantization with a measured error per row. `distance.bounds` explains how that error gives a bound."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from nearkin.runtime.jit import kernel
from nearkin.search.arrays import allocate_aligned, make_read_only, round_up
from nearkin.simd.instruction_sets import NARROW_CODE_RANGE, OperationName
from nearkin.simd.quantize import quantize_row

MAX_SCALE = 1e300
MAX_TYPICAL_SAMPLE_SIZE = 256
OUTLIER_QUANTILE = 0.9
OUTLIER_FACTOR = 2  # a row is an outlier if it is this many times farther from the center than that quantile
WRAPAROUND_QUANTILE = 0.998  # of the distances between sample rows, the fraction whose scores must not wrap around


class CodeRange(NamedTuple):
    """The limits that a microkernel sets on its codes."""

    dtype: type
    max_code: float
    max_distance: float = math.inf  # beyond it, scores wrap around: still a valid bound, but a useless one


INT8_RANGE = CodeRange(np.int8, 127)
CODE_RANGES: dict[OperationName, CodeRange] = {
    "narrow_dot": CodeRange(np.int8, NARROW_CODE_RANGE, max_distance=362),  # √(2 × 2^16)
    "int16_dot": CodeRange(np.int16, 2**14 - 1, max_distance=2**15),
}


class QuantizedVectors(NamedTuple):
    """Codes, and for each an upper bound on its distance from the unrounded point."""

    codes: np.ndarray
    errors: np.ndarray

    def select_rows(self, rows: slice) -> "QuantizedVectors":
        """Return a view of some of the vectors."""
        return QuantizedVectors(self.codes[rows], self.errors[rows])


class _KernelParams(NamedTuple):
    scale: float
    min_code: float
    max_code: float
    max_error: float  # the measured Euclidean error is capped at this,
    error_factor: float  # multiplied by this to bound the error in the metric's norm,
    rounding_error: float  # and increased by this


@kernel
def _quantize_rows(points: np.ndarray, center: np.ndarray, params: _KernelParams, out: QuantizedVectors) -> None:
    for row in range(len(points)):
        squared_error = quantize_row(
            points[row], center, out.codes[row], len(center), params.scale, params.min_code, params.max_code
        )
        for column in range(len(center), out.codes.shape[1]):
            out.codes[row, column] = 0
        out.errors[row] = min(math.sqrt(squared_error), params.max_error) * params.error_factor + params.rounding_error


@dataclass(frozen=True, eq=False)
class ScalarQuantizer:
    """Encodes a point as (point - center) × scale, clipped and rounded. Errors are measured in the `p`-norm."""

    center: np.ndarray
    scale: float
    dtype: type
    min_code: float
    max_code: float
    p: float
    lossless_dtype: np.dtype | None = None  # points of this dtype are their own codes
    width_multiple: int = 1  # codes are padded with zeros to a multiple of this width

    @classmethod
    def from_byte_dtype(cls, dtype: np.dtype, column_count: int, p: float) -> Self:
        """Return the quantizer that maps uint8 or int8 points to themselves."""
        center = np.full(column_count, 128.0 if dtype == np.uint8 else 0.0)
        return cls(center, 1.0, np.int8, -128.0, 127.0, p, lossless_dtype=dtype)

    @classmethod
    def fit_typical(cls, sample: np.ndarray, p: float, dtype: type, typical_code: float, max_code: float) -> Self:
        """Fit a quantizer with headroom, on which the median point's largest code is `typical_code`."""
        points = sample[:MAX_TYPICAL_SAMPLE_SIZE].astype(np.float64, copy=False)
        center = _approximate_median(points, round_count=3)
        magnitudes = abs(points - center).max(axis=1)
        typical_magnitude = np.median(magnitudes[magnitudes > 0]) if magnitudes.any() else 1.0
        return cls(center, _compute_scale(typical_code, typical_magnitude), dtype, -max_code, max_code, p)

    @classmethod
    def fit_range(cls, sample: np.ndarray, p: float, operation: OperationName) -> Self:
        """Fit a quantizer whose code range just spans the sample, excluding outliers."""
        code_range = CODE_RANGES.get(operation, INT8_RANGE)
        points = _drop_outliers(sample.astype(np.float64, copy=False))
        minima = points.min(axis=0)
        maxima = points.max(axis=0)
        scale = _compute_scale(code_range.max_code, (maxima - minima).max() / 2)
        if code_range.max_distance < math.inf:
            long_distance = np.quantile(compute_pair_distances(points, scale), WRAPAROUND_QUANTILE)
            scale *= min(1.0, _compute_scale(code_range.max_distance, long_distance))
        return cls((minima + maxima) / 2, scale, code_range.dtype, -code_range.max_code, code_range.max_code, p)

    @cached_property
    def _kernel_params(self) -> _KernelParams:
        column_count = len(self.center)
        return _KernelParams(
            scale=self.scale,
            min_code=float(self.min_code),
            max_code=float(self.max_code),
            max_error=0.5 if self.p == math.inf and self.dtype is not np.float32 else math.inf,
            error_factor=math.sqrt(column_count) if self.p < 2 else 1.0,
            rounding_error=column_count * self.max_code * 2.0**-50,
        )

    def is_lossless_for(self, points: np.ndarray) -> bool:
        """Return whether `points` are their own codes."""
        return self.lossless_dtype is not None and points.dtype == self.lossless_dtype

    def allocate(self, count: int) -> QuantizedVectors:
        """Return uninitialized output for `count` points."""
        codes = allocate_aligned((count, round_up(len(self.center), self.width_multiple)), np.dtype(self.dtype))
        return QuantizedVectors(codes, np.empty(count))

    def encode(self, points: np.ndarray, out: QuantizedVectors | None = None) -> QuantizedVectors:
        """Quantize `points`. If they are their own codes, they are returned without a copy and `out` is unused."""
        if self.is_lossless_for(points):
            return QuantizedVectors(points, np.zeros(len(points)))
        out = out or self.allocate(len(points))
        _quantize_rows(make_read_only(points), self.center, self._kernel_params, out)
        return out


def compute_pair_distances(points: np.ndarray, scale: float) -> np.ndarray:
    """Return the scaled Euclidean distance from each point to the one before it, as a sample of all distances."""
    differences = (points - np.roll(points, 1, axis=0)) * scale
    return np.sqrt(np.einsum("ij,ij->i", differences, differences))


def _drop_outliers(points: np.ndarray) -> np.ndarray:
    magnitudes = abs(points - _approximate_median(points, round_count=2)).max(axis=1)
    limit = OUTLIER_FACTOR * np.sort(magnitudes)[int(len(magnitudes) * OUTLIER_QUANTILE)]
    return points[magnitudes <= limit] if 0 < limit < magnitudes.max() else points


def _approximate_median(points: np.ndarray, round_count: int) -> np.ndarray:
    """Return each column's remedian: the median of three values, of three such medians, and so on."""
    points = points.take(np.arange(3**round_count), axis=0, mode="wrap")
    for _ in range(round_count):
        first, second, third = points[::3], points[1::3], points[2::3]
        points = np.maximum(np.minimum(first, second), np.minimum(np.maximum(first, second), third))
    return points[0]


def _compute_scale(target: float, magnitude: float | np.floating) -> float:
    return min(target / float(magnitude), MAX_SCALE) if magnitude else 1.0
