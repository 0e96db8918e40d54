"""Quantizing vectors to int8 on the device, with the CPU's quantizer, sphere maps and bounds.

The arithmetic is in float64, so the error analysis of `distance.bounds` applies unchanged.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
import triton
import triton.language as tl

from nearkin.search.arrays import round_up
from nearkin.search.backends.cuda.device import copy_rows_to_host, copy_to_device, get_block_size
from nearkin.search.backends.cuda.distances import compute_power_of_two_scale, convert_to_float64
from nearkin.search.backends.cuda.scan import MAX_CODE_PRODUCT, MAX_ELIGIBLE_SCORE, get_code_width, get_column_step
from nearkin.search.backends.scan.quantizer import ScalarQuantizer
from nearkin.search.distance.bounds import BoundParams
from nearkin.search.distance.metric import COSINE, INNER_PRODUCT, VectorMetric
from nearkin.search.distance.normalize import NORM_MARGIN, CosineMap, InnerProductMap, get_normalization_error

VECTORS_PER_PROGRAM = 8
SAMPLE_VALUE_COUNT = 2**17
MIN_SAMPLE_SIZE = 32
MAX_SAMPLE_SIZE = 1024
MAX_COORDINATE_ERROR = 2.0**-43  # from computing an int8 code's unrounded value in float64


class Codes(NamedTuple):
    """Quantized vectors. `codes` and `squared_norms` have trailing zero rows; the other tensors do not."""

    codes: torch.Tensor  # int8, with trailing zero columns too
    squared_norms: torch.Tensor  # int32, of the codes
    errors: torch.Tensor  # the Euclidean distance from each code to its unrounded point
    distance_scales: torch.Tensor | float = 1.0  # of queries, as `compute_code_radius` requires


class _SphereTransform(NamedTuple):
    """Maps vector i to `vector × prescales[i] × factors[i]`, followed by `last_coordinates[i]` if there are any."""

    prescales: torch.Tensor | None = None
    factors: torch.Tensor | None = None
    last_coordinates: torch.Tensor | None = None


@triton.jit
def _load_tile(
    vectors: tl.tensor, indices: tl.tensor, columns: tl.tensor, vector_count: tl.tensor, COLUMN_COUNT: tl.constexpr
) -> tl.tensor:
    mask = (indices[:, None] < vector_count) & (columns[None, :] < COLUMN_COUNT)
    return convert_to_float64(tl.load(vectors + indices[:, None] * COLUMN_COUNT + columns[None, :], mask, 0.0))


@triton.jit(do_not_specialize=["vector_count"])
def norm_kernel(
    vectors: tl.tensor,
    prescales: tl.tensor,
    norms: tl.tensor,
    vector_count: tl.tensor,
    COLUMN_COUNT: tl.constexpr,
    STEP: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Write a power of two for each vector, and the norm of their product, which cannot overflow or underflow."""
    indices = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    magnitudes = tl.zeros((BLOCK, STEP), tl.float64)
    for start in range(0, COLUMN_COUNT, STEP):
        values = _load_tile(vectors, indices, start + tl.arange(0, STEP), vector_count, COLUMN_COUNT)
        magnitudes = tl.maximum(magnitudes, tl.abs(values))
    prescale = compute_power_of_two_scale(tl.max(magnitudes, 1))
    squares = tl.zeros((BLOCK, STEP), tl.float64)
    for start in range(0, COLUMN_COUNT, STEP):
        values = _load_tile(vectors, indices, start + tl.arange(0, STEP), vector_count, COLUMN_COUNT)
        values *= prescale[:, None]
        squares += values * values
    tl.store(prescales + indices, prescale, indices < vector_count)
    tl.store(norms + indices, tl.sqrt(tl.sum(squares, 1)), indices < vector_count)


@triton.jit(do_not_specialize=["vector_count"])
def quantize_kernel(
    vectors: tl.tensor,
    prescales: tl.tensor,
    factors: tl.tensor,
    last_coordinates: tl.tensor,
    center: tl.tensor,
    scale_and_range: tl.tensor,  # in memory, because Triton passes a Python float as float32
    codes: tl.tensor,
    squared_norms: tl.tensor,
    errors: tl.tensor,
    vector_count: tl.tensor,
    COLUMN_COUNT: tl.constexpr,
    WIDTH: tl.constexpr,
    STEP: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Apply a `_SphereTransform` and then a `ScalarQuantizer`, whose `center` is padded with zeros to `WIDTH`."""
    indices = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    exists = indices < vector_count
    scale = tl.load(scale_and_range)
    min_code = tl.load(scale_and_range + 1)
    max_code = tl.load(scale_and_range + 2)
    code_squares = tl.zeros((BLOCK, STEP), tl.int32)
    error_squares = tl.zeros((BLOCK, STEP), tl.float64)
    for start in range(0, WIDTH, STEP):
        columns = start + tl.arange(0, STEP)
        points = _load_tile(vectors, indices, columns, vector_count, COLUMN_COUNT)
        if prescales is not None:
            points *= tl.load(prescales + indices, exists, 0.0)[:, None]
            points *= tl.load(factors + indices, exists, 0.0)[:, None]
        if last_coordinates is not None:
            last_coordinate = tl.load(last_coordinates + indices, exists, 0.0)
            points = tl.where(columns[None, :] == COLUMN_COUNT, last_coordinate[:, None], points)
        points = tl.minimum(tl.maximum((points - tl.load(center + columns)[None, :]) * scale, min_code), max_code)
        rounded = tl.floor(points + 0.5)
        code = rounded.to(tl.int32)
        tl.store(codes + indices[:, None] * WIDTH + columns[None, :], code.to(tl.int8), exists[:, None])
        code_squares += code * code
        error_squares += (points - rounded) * (points - rounded)
    tl.store(squared_norms + indices, tl.sum(code_squares, 1), exists)
    tl.store(errors + indices, tl.sqrt(tl.sum(error_squares, 1)), exists)


def _compute_norms(vectors: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the prescale of each vector, and the norm of the prescaled vector."""
    vector_count, column_count = vectors.shape
    prescales = torch.empty(vector_count, dtype=torch.float64, device=vectors.device)
    norms = torch.empty_like(prescales)
    block_size = get_block_size(VECTORS_PER_PROGRAM)
    step = get_column_step(get_code_width(column_count))
    norm_kernel[(triton.cdiv(vector_count, block_size),)](
        vectors, prescales, norms, vector_count, COLUMN_COUNT=column_count, STEP=step, BLOCK=block_size
    )
    return prescales, norms


def _invert_nonzero(values: torch.Tensor) -> torch.Tensor:
    return torch.where(values > 0, values.reciprocal(), 0.0)


def _narrow_code_range(quantizer: ScalarQuantizer, width: int) -> ScalarQuantizer:
    """Return a quantizer whose codes of `width` columns have no dot product above `MAX_CODE_PRODUCT`."""
    max_code = math.isqrt(MAX_CODE_PRODUCT // width)
    if max_code >= -quantizer.min_code:
        return quantizer
    scale = quantizer.scale * max_code / -quantizer.min_code
    return replace(quantizer, scale=scale, min_code=-max_code, max_code=max_code, lossless_dtype=None)


class DeviceEncoder:
    """A quantizer fitted to `rows`, their codes padded to a multiple of `row_multiple` rows, and the score bound."""

    def __init__(self, rows: torch.Tensor, metric: VectorMetric, row_multiple: int) -> None:
        self._metric = metric
        self._max_norm = 1.0
        column_count = rows.shape[1]
        transform = self._fit_row_transform(rows)
        quantizer = self._fit_quantizer(rows)
        self._width = get_code_width(len(quantizer.center))
        quantizer = _narrow_code_range(quantizer, self._width)
        self._center = copy_to_device(np.pad(quantizer.center, (0, self._width - len(quantizer.center))), rows.device)
        scale_and_range = np.array([quantizer.scale, quantizer.min_code, quantizer.max_code], np.float64)
        self._scale_and_range = copy_to_device(scale_and_range, rows.device)
        self._bounds = BoundParams.from_metric(metric, column_count, quantizer.scale, score_power=2)

        row_codes = self._quantize_vectors(rows, transform, row_multiple)
        self.row_codes = row_codes.codes
        self.row_squared_norms = row_codes.squared_norms
        float64_error = self._width * MAX_COORDINATE_ERROR
        if metric.is_angular:
            float64_error += quantizer.scale * get_normalization_error(column_count)
        self._shared_error = float(row_codes.errors.max()) + 2 * float64_error  # all but the query's measured error

    def _fit_row_transform(self, rows: torch.Tensor) -> _SphereTransform:
        if not self._metric.is_angular:
            return _SphereTransform()
        prescales, norms = _compute_norms(rows)
        if self._metric is COSINE:
            return _SphereTransform(prescales, _invert_nonzero(norms))
        norms /= prescales
        self._max_norm = NORM_MARGIN * float(norms.max()) or 1.0
        last_coordinates = (1 - (norms / self._max_norm).square()).sqrt()
        return _SphereTransform(torch.ones_like(norms), torch.full_like(norms, 1 / self._max_norm), last_coordinates)

    def _fit_quantizer(self, rows: torch.Tensor) -> ScalarQuantizer:
        row_count, column_count = rows.shape
        sample_size = min(max(SAMPLE_VALUE_COUNT // column_count, MIN_SAMPLE_SIZE), MAX_SAMPLE_SIZE)
        sample = copy_rows_to_host(rows[:: triton.cdiv(row_count, sample_size)])
        if self._metric.is_angular:
            sample = (CosineMap() if self._metric is COSINE else InnerProductMap(self._max_norm)).map_sample(sample)
        elif sample.itemsize == 1:
            return ScalarQuantizer.from_byte_dtype(sample.dtype, column_count, self._metric.p)
        return ScalarQuantizer.fit_range(sample, self._metric.p, "dot")

    def encode_queries(self, queries: torch.Tensor, query_multiple: int) -> Codes:
        """Return the codes of `queries`, padded to a multiple of `query_multiple` rows."""
        if not self._metric.is_angular:
            return self._quantize_vectors(queries, _SphereTransform(), query_multiple)
        prescales, norms = _compute_norms(queries)
        factors = _invert_nonzero(norms)
        codes = self._quantize_vectors(queries, _SphereTransform(prescales, factors), query_multiple)
        if self._metric is INNER_PRODUCT:
            return codes._replace(distance_scales=prescales * factors / self._max_norm)
        return codes

    def _quantize_vectors(self, vectors: torch.Tensor, transform: _SphereTransform, multiple: int) -> Codes:
        vector_count, column_count = vectors.shape
        padded_count = round_up(vector_count, multiple)
        codes = torch.zeros((padded_count, self._width), dtype=torch.int8, device=vectors.device)
        squared_norms = torch.zeros(padded_count, dtype=torch.int32, device=vectors.device)
        errors = torch.empty(vector_count, dtype=torch.float64, device=vectors.device)
        block_size = get_block_size(VECTORS_PER_PROGRAM)
        quantize_kernel[(triton.cdiv(vector_count, block_size),)](
            vectors,
            *transform,
            self._center,
            self._scale_and_range,
            codes,
            squared_norms,
            errors,
            vector_count,
            COLUMN_COUNT=column_count,
            WIDTH=self._width,
            STEP=get_column_step(self._width),
            BLOCK=block_size,
        )
        return Codes(codes, squared_norms, errors)

    def compute_score_limits(self, queries: Codes, distances: torch.Tensor) -> torch.Tensor:
        """Return, for each query, the highest score of a row within its distance: `compute_code_radius` on tensors."""
        bounds = self._bounds
        if bounds.is_angular:
            half_squared_chords = distances * queries.distance_scales + bounds.angular_offset
            distances = (2 * half_squared_chords.clamp(min=0)).sqrt()
        radii = (distances * bounds.scale + queries.errors + self._shared_error) * bounds.error_factor
        limits = ((radii.square() - queries.squared_norms[: len(radii)]) / 2).floor()
        return limits.nan_to_num(MAX_ELIGIBLE_SCORE).clamp(max=MAX_ELIGIBLE_SCORE).int()  # NaN is infinity times zero
