"""Reductions over the columns of one pair of rows. Each is called as `compute_*(x, q, column_count)`, with pointers.

There are three families, and all return float64:

- The float64 reductions define the canonical summation order, which makes distances identical on every processor.
  Column i of each full block of 16 is added to lane i. The lanes are then combined by halves: the last 8 onto the
  first 8, and so on. The remaining columns follow one by one. No multiply-add is fused.
- The `_float32` reductions are faster and inexact. They are only used to rule out rows.
- The `_integer` reductions are exact, for two rows that are both int8 or both uint8.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from llvmlite import ir
from numba import types
from numba.core import cgutils

from nearkin.runtime.jit import JitFunction
from nearkin.simd.instruction_sets import INT8_TO_UINT8_OFFSET, OperationName, get_supported_instruction_sets
from nearkin.simd.intrinsics import Lowering, define_intrinsic, make_lowering
from nearkin.simd.ir_builder import (
    F32,
    F64,
    I8,
    I16,
    I32,
    I64,
    BinaryEmitter,
    Builder,
    Value,
    emit_absolute_difference,
    emit_accumulator,
    emit_broadcast,
    emit_float_abs,
    emit_float_max,
    emit_load,
    emit_reduction,
    emit_strided_index,
    emit_unsigned_max,
    get_lane_count,
    make_constant,
    make_type_like,
)

CANONICAL_LANE_COUNT = 16
# The integer reductions need one full vector of the widest instruction set, and their sums must fit in 32 bits.
INTEGER_COLUMN_RANGE = range(64, 2**16 + 1)
INT16_BLOCK_SIZE = 64

# Each float reduction takes the columns in vectors of the first type, and the remainder in the following types.
_FLOAT64_STAGES = (ir.VectorType(F64, CANONICAL_LANE_COUNT), F64)
_FLOAT32_STAGES = (ir.VectorType(F32, 32), ir.VectorType(F32, 4), F32)
_ACCUMULATOR_CHAIN_COUNT = 2  # independent chains hide the latency of an integer accumulate instruction

# (builder, x, q) -> one term per result
type TermEmitter = Callable[[Builder, Value, Value], list[Value]]
# (builder, x, q, is_signed) -> for each result, one pair of operands per accumulator chain
type OperandEmitter = Callable[[Builder, Value, Value, bool], list[list[tuple[Value, Value]]]]


class NormEmitters(NamedTuple):
    """A Minkowski norm, without its final root."""

    emit_term: Callable[[Builder, Value], Value]  # of one column's difference
    combine: BinaryEmitter


def _emit_square(builder: Builder, value: Value) -> Value:
    return builder.fmul(value, value)


NORM_EMITTERS: dict[float, NormEmitters] = {
    1: NormEmitters(emit_float_abs, ir.IRBuilder.fadd),
    2: NormEmitters(_emit_square, ir.IRBuilder.fadd),
    float("inf"): NormEmitters(emit_float_abs, emit_float_max),
}


def emit_float_load(builder: Builder, data: Value, dtype: types.Type, column: Value, float_type: ir.Type) -> Value:
    """Load elements of `dtype` from `column` on, and convert them to the scalar or vector type `float_type`."""
    values = emit_load(builder, builder.gep(data, [column]), make_type_like(float_type, data.type.pointee))
    if isinstance(dtype, types.Integer):
        is_signed = dtype in types.signed_domain
        return builder.sitofp(values, float_type) if is_signed else builder.uitofp(values, float_type)
    return builder.fpext(values, float_type)


def emit_column_loops(
    builder: Builder,
    column_count: Value,
    stages: Sequence[ir.Type],
    result_count: int,
    emit_update: Callable[[list[Value], Value], list[Value]],
    combine: BinaryEmitter,
) -> list[Value]:
    """Emit one loop per type in `stages`, from the widest vector down to a scalar, and return the scalar totals.

    `emit_update(totals, column)` returns the totals after the columns from `column` on. Between two loops, `combine`
    reduces each total to the next loop's lane count.
    """
    start = I64(0)
    totals = [stages[0](None)] * result_count
    for lane_count in map(get_lane_count, stages):
        accumulators = [
            cgutils.alloca_once_value(builder, emit_reduction(builder, combine, total, lane_count)) for total in totals
        ]
        stop = builder.and_(column_count, I64(-lane_count))  # rounds down to a multiple of the lane count
        with cgutils.for_range_slice(builder, start, stop, I64(lane_count)) as (column, _):
            new_totals = emit_update(list(map(builder.load, accumulators)), column)
            for accumulator, total in zip(accumulators, new_totals, strict=True):
                builder.store(total, accumulator)
        start = stop
        totals = list(map(builder.load, accumulators))
    return totals


def _lower_reduction(
    x: types.CPointer, q: types.CPointer, result_count: int, emit_results: Callable[..., list[Value]]
) -> Lowering:
    """One result is returned as a scalar, and several as a tuple."""

    def emit_body(builder: Builder, *arguments: Value) -> Value:
        results = emit_results(builder, *arguments)
        return results[0] if result_count == 1 else cgutils.pack_array(builder, results)

    return_type = types.float64 if result_count == 1 else types.UniTuple(types.float64, result_count)
    return make_lowering(return_type(x, q, types.int64), emit_body)


def _define_float_reduction(
    emit_terms: TermEmitter, combine: BinaryEmitter, result_count: int, stages: Sequence[ir.Type]
) -> JitFunction:
    @define_intrinsic
    def reduce_floats(_context: object, x: types.CPointer, q: types.CPointer, column_count: types.Integer) -> Lowering:
        def emit_results(builder: Builder, x_data: Value, q_data: Value, column_count: Value) -> list[Value]:
            def emit_update(totals: list[Value], column: Value) -> list[Value]:
                x_values = emit_float_load(builder, x_data, x.dtype, column, totals[0].type)
                q_values = emit_float_load(builder, q_data, q.dtype, column, totals[0].type)
                terms = emit_terms(builder, x_values, q_values)
                return [combine(builder, total, term) for total, term in zip(totals, terms, strict=True)]

            totals = emit_column_loops(builder, column_count, stages, result_count, emit_update, combine)
            return [builder.fpext(total, F64) for total in totals]

        return _lower_reduction(x, q, result_count, emit_results)

    return reduce_floats


def _define_norm_reduction(p: float, stages: Sequence[ir.Type]) -> JitFunction:
    norm = NORM_EMITTERS[p]

    def emit_terms(builder: Builder, x: Value, q: Value) -> list[Value]:
        return [norm.emit_term(builder, builder.fsub(x, q))]

    return _define_float_reduction(emit_terms, norm.combine, 1, stages)


def _emit_dot_product_term(builder: Builder, x: Value, q: Value) -> list[Value]:
    return [builder.fmul(x, q)]


def _emit_product_terms(builder: Builder, x: Value, q: Value) -> list[Value]:
    return [builder.fmul(x, q), _emit_square(builder, x), _emit_square(builder, q)]


def _define_integer_reduction(
    operation: OperationName, emit_operands: OperandEmitter, result_count: int
) -> JitFunction:
    """Define a reduction over byte rows from the microkernel's accumulate instruction for `operation`."""

    @define_intrinsic
    def reduce_bytes(_context: object, x: types.CPointer, q: types.CPointer, column_count: types.Integer) -> Lowering:
        instruction_set = get_supported_instruction_sets()[0]
        op = instruction_set.accumulate_ops[operation]
        vector_bytes = instruction_set.vector_bytes
        byte_type = ir.VectorType(I8, vector_bytes)
        operand_bytes = 2 if operation == "wide_dot" else 1
        accumulator_type = ir.VectorType(op.accumulator_type, vector_bytes // (op.columns_per_step * operand_bytes))
        is_result_signed = result_count > 1 and x.dtype.signed  # only dot products can be negative

        def emit_results(builder: Builder, x_data: Value, q_data: Value, column_count: Value) -> list[Value]:
            chains_by_result = [
                [emit_accumulator(builder, accumulator_type) for _ in range(_ACCUMULATOR_CHAIN_COUNT)]
                for _ in range(result_count)
            ]

            def emit_update(column: Value, keep_mask: Value | None) -> None:
                vectors = [emit_load(builder, builder.gep(data, [column]), byte_type) for data in (x_data, q_data)]
                if keep_mask is not None:
                    vectors = [builder.select(keep_mask, vector, byte_type(None)) for vector in vectors]
                operands_by_result = emit_operands(builder, vectors[0], vectors[1], x.dtype.signed)
                for chains, operand_pairs in zip(chains_by_result, operands_by_result, strict=True):
                    for accumulator, operands in zip(chains, operand_pairs, strict=False):
                        builder.store(op.emit(builder, builder.load(accumulator), *operands), accumulator)

            _emit_byte_loop(builder, column_count, vector_bytes, emit_update)
            totals = [builder.add(*map(builder.load, chains)) for chains in chains_by_result]
            return [_emit_integer_total(builder, total, is_result_signed) for total in totals]

        return _lower_reduction(x, q, result_count, emit_results)

    return reduce_bytes


def _emit_byte_loop(
    builder: Builder, column_count: Value, vector_bytes: int, emit_update: Callable[[Value, Value | None], None]
) -> None:
    """Call `emit_update(column, keep_mask)` for each vector of a row, without reading past the row's end."""
    with cgutils.for_range(builder, builder.udiv(column_count, I64(vector_bytes))) as loop:
        emit_update(builder.mul(loop.index, I64(vector_bytes)), None)
    remainder = builder.trunc(builder.urem(column_count, I64(vector_bytes)), I8)
    with builder.if_then(builder.icmp_unsigned("!=", remainder, I8(0))):
        # The last vector ends at the row's end. The lanes that overlap the previous vector are masked out.
        offsets_from_end = ir.VectorType(I8, vector_bytes)(list(reversed(range(vector_bytes))))
        keep_mask = builder.icmp_unsigned("<", offsets_from_end, emit_broadcast(builder, remainder, vector_bytes))
        emit_update(builder.sub(column_count, I64(vector_bytes)), keep_mask)


def _emit_integer_total(builder: Builder, lanes: Value, is_signed: bool) -> Value:
    if lanes.type.element == I8:  # only the maximum is accumulated in bytes
        return builder.uitofp(emit_reduction(builder, emit_unsigned_max, lanes), F64)
    total = emit_reduction(builder, ir.IRBuilder.add, lanes)
    return builder.sitofp(total, F64) if is_signed else builder.uitofp(total, F64)


def _emit_unsigned_bytes(builder: Builder, vector: Value, is_signed: bool) -> Value:
    """Shift int8 values into the range of uint8, which preserves their differences."""
    return builder.xor(vector, make_constant(vector.type, -INT8_TO_UINT8_OFFSET)) if is_signed else vector


def _emit_int16_halves(builder: Builder, vector: Value, is_signed: bool) -> list[Value]:
    """Widen the even bytes and the odd bytes to two int16 vectors, by shifts, which are cheaper than shuffles."""
    byte_pairs = builder.bitcast(vector, ir.VectorType(I16, vector.type.count // 2))
    byte_width = make_constant(byte_pairs.type, 8)
    shift_right = builder.ashr if is_signed else builder.lshr
    return [shift_right(builder.shl(byte_pairs, byte_width), byte_width), shift_right(byte_pairs, byte_width)]


def _emit_byte_operands(builder: Builder, x: Value, q: Value, is_signed: bool) -> list[list[tuple[Value, Value]]]:
    return [[(_emit_unsigned_bytes(builder, x, is_signed), _emit_unsigned_bytes(builder, q, is_signed))]]


def _emit_square_operands(builder: Builder, x: Value, q: Value, is_signed: bool) -> list[list[tuple[Value, Value]]]:
    x = _emit_unsigned_bytes(builder, x, is_signed)
    q = _emit_unsigned_bytes(builder, q, is_signed)
    differences = _emit_int16_halves(builder, emit_absolute_difference(builder, x, q), is_signed=False)
    return [[(half, half) for half in differences]]


def _emit_product_operands(builder: Builder, x: Value, q: Value, is_signed: bool) -> list[list[tuple[Value, Value]]]:
    x_halves = _emit_int16_halves(builder, x, is_signed)
    q_halves = _emit_int16_halves(builder, q, is_signed)
    factors = ((x_halves, q_halves), (x_halves, x_halves), (q_halves, q_halves))
    return [list(zip(first, second, strict=True)) for first, second in factors]


@define_intrinsic
def compute_squared_l2_int16(
    _context: object, x_address: types.Integer, q_address: types.Integer, block_count: types.Integer
) -> Lowering:
    """Return the squared distance, modulo 2^32, between two int16 rows of `block_count × INT16_BLOCK_SIZE` columns."""
    instruction_set = get_supported_instruction_sets()[0]
    op = instruction_set.accumulate_ops["wide_dot"]
    vector_type = ir.VectorType(I16, instruction_set.vector_bytes // 2)
    accumulator_type = ir.VectorType(I32, vector_type.count // op.columns_per_step)
    vectors_per_block = INT16_BLOCK_SIZE // vector_type.count

    def emit_body(builder: Builder, x_address: Value, q_address: Value, block_count: Value) -> Value:
        chains = [emit_accumulator(builder, accumulator_type) for _ in range(_ACCUMULATOR_CHAIN_COUNT)]
        with cgutils.for_range(builder, block_count) as loop:
            for offset in range(vectors_per_block):
                index = emit_strided_index(builder, loop.index, vectors_per_block, offset)
                x = emit_load(builder, x_address, vector_type, index)
                q = emit_load(builder, q_address, vector_type, index)
                differences = builder.sub(x, q)
                accumulator = chains[offset % _ACCUMULATOR_CHAIN_COUNT]
                builder.store(op.emit(builder, builder.load(accumulator), differences, differences), accumulator)
        lanes = builder.add(*map(builder.load, chains))
        return builder.zext(emit_reduction(builder, ir.IRBuilder.add, lanes), I64)

    return make_lowering(types.int64(types.int64, types.int64, types.int64), emit_body)


# The `compute_dot_products` variants return the tuple (x·q, x·x, q·q).
compute_l1 = _define_norm_reduction(1, _FLOAT64_STAGES)
compute_squared_l2 = _define_norm_reduction(2, _FLOAT64_STAGES)
compute_linf = _define_norm_reduction(float("inf"), _FLOAT64_STAGES)
compute_dot_products = _define_float_reduction(_emit_product_terms, ir.IRBuilder.fadd, 3, _FLOAT64_STAGES)
compute_dot_product = _define_float_reduction(_emit_dot_product_term, ir.IRBuilder.fadd, 1, _FLOAT64_STAGES)

compute_l1_float32 = _define_norm_reduction(1, _FLOAT32_STAGES)
compute_squared_l2_float32 = _define_norm_reduction(2, _FLOAT32_STAGES)
compute_linf_float32 = _define_norm_reduction(float("inf"), _FLOAT32_STAGES)
compute_dot_products_float32 = _define_float_reduction(_emit_product_terms, ir.IRBuilder.fadd, 3, _FLOAT32_STAGES)

compute_l1_integer = _define_integer_reduction("sum", _emit_byte_operands, result_count=1)
compute_squared_l2_integer = _define_integer_reduction("wide_dot", _emit_square_operands, result_count=1)
compute_linf_integer = _define_integer_reduction("max", _emit_byte_operands, result_count=1)
compute_dot_products_integer = _define_integer_reduction("wide_dot", _emit_product_operands, result_count=3)
