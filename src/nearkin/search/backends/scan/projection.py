"""Short codes for wide rows: a few coordinates whose distance is a lower bound on the true one.

Let P be any matrix that lengthens no vector. Then the residual norm r(v) = √(|v|² - |Pv|²) is a seminorm, so

    |q - x|²  =  |P(q - x)|² + r(q - x)²  >=  |Pq - Px|² + (r(q) - r(x))².

Here P is an integer matrix near the leading principal axes, divided by slightly more than its spectral norm. It need
not be orthonormal, and a microkernel multiplies by it without rounding. For Manhattan distance, P sums groups of
columns, and there is no residual.

The GPU library certex and FAISS's Panorama prune by the same inequality.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nearkin.runtime.jit import kernel, single_signature
from nearkin.search.arrays import BYTE_DTYPES
from nearkin.search.backends.scan.code_widths import fit_projection_matrix
from nearkin.search.backends.scan.packing import (
    PackedQueries,
    compute_all_scores,
    get_zero_point,
    pack_queries,
    pack_rows,
)
from nearkin.search.backends.scan.quantizer import QuantizedVectors, ScalarQuantizer
from nearkin.simd.instruction_sets import OperationName
from nearkin.simd.intrinsics import add_reassociative
from nearkin.simd.microkernel import get_fastest_microkernel
from nearkin.simd.reductions import INT16_BLOCK_SIZE

QUANTIZER_SAMPLE_SIZE = 768
INPUT_HEADROOM = 24  # the int16 input range, in units of a typical row's largest value
TYPICAL_FINE_CODE = 1000
MAX_FINE_CODE = 2**14 - 1  # differences between fine codes must fit in int16
RESIDUAL_ERROR = 1e-9  # relative to the norm; P shortens every vector by 0.1% or more, so few digits cancel


class _IntegerProducts(NamedTuple):
    scores: np.ndarray  # -2 × (axis · code), per row and axis
    squared_norms: np.ndarray  # of code - center
    errors: np.ndarray


@single_signature
@kernel
def _write_coordinates(
    products: _IntegerProducts, center_scores: np.ndarray, factor: float, has_residual: bool, out: np.ndarray
) -> None:
    """Write P(code - center) on the leading axes and, if `has_residual`, r(code - center) in the last column."""
    axis_count = out.shape[1] - has_residual
    for row in range(len(out)):
        projected_squared_norm = 0.0
        for axis in range(axis_count):
            coordinate = (center_scores[axis] - products.scores[row, axis]) * factor
            out[row, axis] = coordinate
            projected_squared_norm = add_reassociative(projected_squared_norm, coordinate * coordinate)
        if has_residual:
            out[row, axis_count] = math.sqrt(products.squared_norms[row] - projected_squared_norm)
        products.errors[row] += RESIDUAL_ERROR * math.sqrt(products.squared_norms[row])


class Projection:
    """Encodes points as a coarse code for a microkernel and, for wide rows, a longer int16 code.

    The fine code is projected too, unless that would omit few columns. Then it is the quantized input itself.

    `quantizers` and `scales` have one entry per code. A code multiplies no distance by more than its scale.
    """

    def __init__(
        self, sample: np.ndarray, p: float, row_bytes: int, k: int, operation: OperationName, n_jobs: int | None
    ) -> None:
        self._has_residual = p == 2
        self._input_quantizer = _fit_input_quantizer(sample, p)
        self._microkernel = get_fastest_microkernel("dot" if sample.dtype in BYTE_DTYPES else "wide_dot")

        codes = self._input_quantizer.encode(sample).codes
        zero_point = get_zero_point(codes)
        mean_code = codes[:QUANTIZER_SAMPLE_SIZE].mean(axis=0, dtype=np.float32)
        self._center = np.rint(mean_code - zero_point).astype(np.int32)
        centered = codes.astype(np.float32)
        centered -= (self._center + zero_point).astype(np.float32)
        widths, matrix = fit_projection_matrix(centered, p, row_bytes, k, n_jobs)
        self._code_widths = widths.projected
        self._keeps_input_code = widths.keeps_input_code

        self._factor = 0.5 / matrix.spectral_norm_bound
        self._center_scores = -2.0 * np.einsum("ij,j", matrix.axes, self._center, dtype=np.int64)
        self._packed_axes = pack_rows(matrix.axes, self._microkernel)
        # Without either side's squared norm, the microkernel's score is -2 × the dot product.
        axis_squared_norms = np.square(matrix.axes, dtype=np.int32).sum(axis=1).astype(np.uint32)
        self._packed_axes.squared_norms.view(np.uint32).ravel()[:] -= axis_squared_norms

        products = self._multiply_by_axes(self._input_quantizer.encode(sample[:QUANTIZER_SAMPLE_SIZE]))
        coarse_points, *fine_points = (self._compute_coordinates(products, width) for width in self._code_widths)
        self.quantizers = [ScalarQuantizer.fit_range(coarse_points, p, operation)]
        for points in fine_points:
            self.quantizers.append(ScalarQuantizer.fit_typical(points, p, np.int16, TYPICAL_FINE_CODE, MAX_FINE_CODE))
        self.scales = [self._input_quantizer.scale * quantizer.scale for quantizer in self.quantizers]
        if self._keeps_input_code:
            self.quantizers.append(replace(self._input_quantizer, width_multiple=INT16_BLOCK_SIZE))
            self.scales.append(self._input_quantizer.scale)

    def _multiply_by_axes(self, quantized: QuantizedVectors) -> _IntegerProducts:
        codes = np.ascontiguousarray(quantized.codes[:, : len(self._center)])
        packed = pack_queries(codes, self._microkernel, self._center)
        scores = compute_all_scores(self._packed_axes, PackedQueries(packed.codes, np.zeros(len(codes), np.int64)))
        return _IntegerProducts(scores.view(np.int32), packed.squared_norms, quantized.errors.copy())

    def _compute_coordinates(self, products: _IntegerProducts, width: int) -> np.ndarray:
        coordinates = np.empty((len(products.errors), width))
        _write_coordinates(products, self._center_scores, self._factor, self._has_residual, coordinates)
        return coordinates

    def encode(self, points: np.ndarray, outputs: list[QuantizedVectors]) -> None:
        """Write each code of `points`. Its error includes that of quantizing the input."""
        products = self._multiply_by_axes(
            self._input_quantizer.encode(points, outputs[-1] if self._keeps_input_code else None)
        )
        for width, quantizer, out in zip(self._code_widths, self.quantizers, outputs, strict=False):
            quantizer.encode(self._compute_coordinates(products, width), out)
            np.add(out.errors, products.errors * quantizer.scale, out=out.errors)


def _fit_input_quantizer(sample: np.ndarray, p: float) -> ScalarQuantizer:
    column_count = sample.shape[1]
    if sample.dtype in BYTE_DTYPES:
        return ScalarQuantizer.from_byte_dtype(sample.dtype, column_count, p)
    # Twice the dot product with an int8 axis must fit in int32.
    max_code = min(np.iinfo(np.int16).max, 2**30 // (np.iinfo(np.int8).max * column_count))
    return ScalarQuantizer.fit_typical(sample, p, np.int16, max_code / INPUT_HEADROOM, max_code)
