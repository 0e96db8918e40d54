"""The canonical distances of `distance.exact`, operation for operation, for a list of (query, row) pairs.

IEEE 754 fixes the result of each float64 addition, multiplication, division and square root, so the same operations
in the same order give the same bits as on the CPU. The kernel is compiled with multiply-add fusion off.
"""

import numpy as np
import torch
import triton
import triton.language as tl

from nearkin.runtime.jit import kernel, single_signature
from nearkin.search.backends.cuda.device import copy_rows_to_host, copy_to_device, get_block_size
from nearkin.search.distance import exact, normalize
from nearkin.search.distance.metric import (
    COSINE,
    EUCLIDEAN,
    INNER_PRODUCT,
    DistanceComputer,
    VectorMetric,
    compute_distance,
)
from nearkin.simd.reductions import CANONICAL_LANE_COUNT

PAIRS_PER_PROGRAM = 32
MAX_HOST_VALUES = 2**22  # per block of pairs that the CPU finishes
METRIC_NAMES = {EUCLIDEAN: "euclidean", COSINE: "cosine", INNER_PRODUCT: "inner_product"}
COMPILER_OPTIONS = {"enable_fp_fusion": False}

# A kernel can only read globals of this type.
LANE_COUNT = tl.constexpr(CANONICAL_LANE_COUNT)
MIN_SAFE_SUM = tl.constexpr(normalize.MIN_SAFE_SUM)
MAX_SAFE_SUM = tl.constexpr(normalize.MAX_SAFE_SUM)
MIN_COSINE_SQUARED_NORM = tl.constexpr(exact.MIN_COSINE_SQUARED_NORM)
MAX_COSINE_SQUARED_NORM = tl.constexpr(exact.MAX_COSINE_SQUARED_NORM)
MIN_DIRECT_COSINE_DISTANCE = tl.constexpr(exact.MIN_DIRECT_COSINE_DISTANCE)
MANTISSA_BITS = tl.constexpr(52)
EXPONENT_BIAS = tl.constexpr(1023)
MAX_SCALE_EXPONENT = tl.constexpr(1000)
NEEDS_RESCALING = tl.constexpr(-1.0)  # in place of a Euclidean distance


@triton.jit
def convert_to_float64(values: tl.tensor) -> tl.tensor:
    """Convert any supported dtype, exactly."""
    if values.dtype == tl.bfloat16:  # by its bits, because the interpreter's conversion mishandles subnormals
        values = (values.to(tl.uint16, bitcast=True).to(tl.uint32) << 16).to(tl.float32, bitcast=True)
    return values.to(tl.float64)


@triton.jit
def compute_power_of_two_scale(max_magnitude: tl.tensor) -> tl.tensor:
    """As `normalize.compute_power_of_two_scale`, for a positive `max_magnitude`."""
    exponent = (max_magnitude.to(tl.int64, bitcast=True) >> MANTISSA_BITS) - (EXPONENT_BIAS - 1)
    return ((tl.minimum(-exponent, MAX_SCALE_EXPONENT) + EXPONENT_BIAS) << MANTISSA_BITS).to(tl.float64, bitcast=True)


@triton.jit
def _load_float64(pointers: tl.tensor) -> tl.tensor:
    return convert_to_float64(tl.load(pointers))


@triton.jit
def _is_between(values: tl.tensor, MINIMUM: tl.constexpr, MAXIMUM: tl.constexpr) -> tl.tensor:
    return (values > tl.full((), MINIMUM, tl.float64)) & (values < tl.full((), MAXIMUM, tl.float64))


@triton.jit
def _add_lanes(lanes: tl.tensor, BLOCK: tl.constexpr) -> tl.tensor:
    """Add the 16 lanes by halves. Each sum has two terms, so the compiler has no choice of order."""
    lanes = tl.sum(tl.reshape(lanes, (BLOCK, 2, 8)), 1)
    lanes = tl.sum(tl.reshape(lanes, (BLOCK, 2, 4)), 1)
    return tl.sum(tl.sum(tl.reshape(lanes, (BLOCK, 2, 2)), 1), 1)


@triton.jit
def _compute_euclidean(x: tl.tensor, q: tl.tensor, COLUMN_COUNT: tl.constexpr, BLOCK: tl.constexpr) -> tl.tensor:
    TAIL_START: tl.constexpr = COLUMN_COUNT // LANE_COUNT * LANE_COUNT
    lanes = tl.zeros((BLOCK, LANE_COUNT), tl.float64)
    lane_differs = tl.zeros((BLOCK, LANE_COUNT), tl.int32)
    for start in tl.range(0, TAIL_START, LANE_COUNT, loop_unroll_factor=4):
        columns = start + tl.arange(0, LANE_COUNT)[None, :]
        differences = _load_float64(x[:, None] + columns) - _load_float64(q[:, None] + columns)
        lanes += differences * differences
        lane_differs |= (differences != 0).to(tl.int32)
    total = _add_lanes(lanes, BLOCK)
    differs = tl.max(lane_differs, 1) > 0
    for column in tl.static_range(TAIL_START, COLUMN_COUNT):
        difference = _load_float64(x + column) - _load_float64(q + column)
        total += difference * difference
        differs |= difference != 0
    return tl.where(differs & ~_is_between(total, MIN_SAFE_SUM, MAX_SAFE_SUM), NEEDS_RESCALING, tl.sqrt(total))


@triton.jit
def _compute_dot_products(
    x: tl.tensor, q: tl.tensor, COLUMN_COUNT: tl.constexpr, BLOCK: tl.constexpr
) -> tuple[tl.tensor, ...]:
    """Return x·q, x·x and q·q. The compiler removes the sums that a caller ignores."""
    TAIL_START: tl.constexpr = COLUMN_COUNT // LANE_COUNT * LANE_COUNT
    xq_lanes = tl.zeros((BLOCK, LANE_COUNT), tl.float64)
    xx_lanes = tl.zeros((BLOCK, LANE_COUNT), tl.float64)
    qq_lanes = tl.zeros((BLOCK, LANE_COUNT), tl.float64)
    for start in tl.range(0, TAIL_START, LANE_COUNT, loop_unroll_factor=4):
        columns = start + tl.arange(0, LANE_COUNT)[None, :]
        x_values = _load_float64(x[:, None] + columns)
        q_values = _load_float64(q[:, None] + columns)
        xq_lanes += x_values * q_values
        xx_lanes += x_values * x_values
        qq_lanes += q_values * q_values
    xq = _add_lanes(xq_lanes, BLOCK)
    xx = _add_lanes(xx_lanes, BLOCK)
    qq = _add_lanes(qq_lanes, BLOCK)
    for column in tl.static_range(TAIL_START, COLUMN_COUNT):
        x_value = _load_float64(x + column)
        q_value = _load_float64(q + column)
        xq += x_value * q_value
        xx += x_value * x_value
        qq += q_value * q_value
    return xq, xx, qq


@triton.jit
def _compute_rescaled_cosine(x: tl.tensor, q: tl.tensor, COLUMN_COUNT: tl.constexpr, BLOCK: tl.constexpr) -> tl.tensor:
    """The path for small angles and extreme norms, whose sums are sequential."""
    x_max = tl.zeros((BLOCK,), tl.float64)
    q_max = tl.zeros((BLOCK,), tl.float64)
    for column in range(COLUMN_COUNT):
        x_max = tl.maximum(x_max, tl.abs(_load_float64(x + column)))
        q_max = tl.maximum(q_max, tl.abs(_load_float64(q + column)))
    x_scale = compute_power_of_two_scale(x_max)
    q_scale = compute_power_of_two_scale(q_max)
    xq = tl.zeros((BLOCK,), tl.float64)
    xx = tl.zeros((BLOCK,), tl.float64)
    qq = tl.zeros((BLOCK,), tl.float64)
    for column in range(COLUMN_COUNT):
        x_value = _load_float64(x + column) * x_scale
        q_value = _load_float64(q + column) * q_scale
        xq += x_value * q_value
        xx += x_value * x_value
        qq += q_value * q_value
    orthogonal_sum = tl.zeros((BLOCK,), tl.float64)
    for column in range(COLUMN_COUNT):
        orthogonal = qq * (_load_float64(x + column) * x_scale) - xq * (_load_float64(q + column) * q_scale)
        orthogonal_sum += orthogonal * orthogonal
    cosine = xq / tl.sqrt(xx * qq)
    distance = tl.where(cosine < 0.5, tl.minimum(1 - cosine, 2.0), orthogonal_sum / (qq * qq * xx) / (1 + cosine))
    return tl.where((x_max == 0) | (q_max == 0), 1.0, distance)


@triton.jit
def _compute_cosine(x: tl.tensor, q: tl.tensor, COLUMN_COUNT: tl.constexpr, BLOCK: tl.constexpr) -> tl.tensor:
    xq, xx, qq = _compute_dot_products(x, q, COLUMN_COUNT, BLOCK)
    magnitude = tl.sqrt(xq * xq / (xx * qq))
    distance = tl.minimum(tl.where(xq < 0, 1 + magnitude, 1 - magnitude), 2.0)
    is_direct = (
        _is_between(xx, MIN_COSINE_SQUARED_NORM, MAX_COSINE_SQUARED_NORM)
        & _is_between(qq, MIN_COSINE_SQUARED_NORM, MAX_COSINE_SQUARED_NORM)
        & (distance > MIN_DIRECT_COSINE_DISTANCE)
    )
    if tl.min(is_direct.to(tl.int32), 0) == 0:
        distance = tl.where(is_direct, distance, _compute_rescaled_cosine(x, q, COLUMN_COUNT, BLOCK))
    return distance


@triton.jit(do_not_specialize=["pair_count"])
def distance_kernel(
    queries: tl.tensor,
    rows: tl.tensor,
    query_indices: tl.tensor,
    row_indices: tl.tensor,
    distances: tl.tensor,
    pair_count: tl.tensor,
    METRIC: tl.constexpr,
    COLUMN_COUNT: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Write the distance of each pair. The last program repeats the last pair, so that no load needs a mask."""
    positions = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    pairs = tl.minimum(positions, pair_count - 1)
    q = queries + tl.load(query_indices + pairs) * COLUMN_COUNT
    x = rows + tl.load(row_indices + pairs) * COLUMN_COUNT
    if METRIC == "euclidean":
        distance = _compute_euclidean(x, q, COLUMN_COUNT, BLOCK)
    elif METRIC == "cosine":
        distance = _compute_cosine(x, q, COLUMN_COUNT, BLOCK)
    else:
        dot_product, _, _ = _compute_dot_products(x, q, COLUMN_COUNT, BLOCK)
        distance = tl.zeros((BLOCK,), tl.float64) - dot_product  # unlike negation, this never gives -0.0
    tl.store(distances + positions, distance, positions < pair_count)


def compute_distances(
    metric: VectorMetric,
    queries: torch.Tensor,
    rows: torch.Tensor,
    query_indices: torch.Tensor,
    row_indices: torch.Tensor,
) -> torch.Tensor:
    """Return the canonical distance from `queries[query_indices[i]]` to `rows[row_indices[i]]`, for each i."""
    pair_count = len(row_indices)
    distances = torch.empty(pair_count, dtype=torch.float64, device=rows.device)
    if not pair_count:
        return distances
    block_size = get_block_size(PAIRS_PER_PROGRAM)
    distance_kernel[(triton.cdiv(pair_count, block_size),)](
        queries,
        rows,
        query_indices.contiguous(),
        row_indices.contiguous(),
        distances,
        pair_count,
        METRIC=METRIC_NAMES[metric],
        COLUMN_COUNT=rows.shape[1],
        BLOCK=block_size,
        **COMPILER_OPTIONS,
    )
    # Only float64 differences have squares that overflow or underflow. The rescaled norm calls the C library's `pow`,
    # whose last bit no GPU function reproduces, so the CPU finishes those pairs.
    if metric is EUCLIDEAN and torch.float64 in (queries.dtype, rows.dtype):
        unfinished = (distances == NEEDS_RESCALING.value).nonzero()[:, 0]
        pairs_per_block = 1 + MAX_HOST_VALUES // rows.shape[1]
        for start in range(0, len(unfinished), pairs_per_block):
            pairs = unfinished[start : start + pairs_per_block]
            distances[pairs] = _compute_on_host(metric, queries[query_indices[pairs]], rows[row_indices[pairs]])
    return distances


@single_signature
@kernel
def _compute_paired_distances(computer: DistanceComputer, out: np.ndarray) -> None:
    for pair in range(len(out)):
        out[pair] = compute_distance(computer, pair, pair)


def _compute_on_host(metric: VectorMetric, queries: torch.Tensor, rows: torch.Tensor) -> torch.Tensor:
    distances = np.empty(len(rows))
    computer = metric.make_distance_computer(copy_rows_to_host(rows), copy_rows_to_host(queries))
    _compute_paired_distances(computer, distances)
    return copy_to_device(distances, rows.device)
