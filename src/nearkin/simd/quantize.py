"""Scalar quantization of one row."""

from llvmlite import ir
from numba import types

from nearkin.simd.intrinsics import Lowering, define_intrinsic, make_lowering
from nearkin.simd.ir_builder import (
    F32,
    F64,
    I64,
    Builder,
    Value,
    emit_broadcast,
    emit_float_max,
    emit_float_min,
    emit_generic_intrinsic,
    emit_store,
    make_constant,
    make_type_like,
)
from nearkin.simd.reductions import emit_column_loops, emit_float_load

_STAGES = (ir.VectorType(F64, 32), ir.VectorType(F64, 4), F64)
# Adding this rounds a float64 to the nearest integer, which the sum's low bits then hold in two's complement.
_ROUNDING_CONSTANT = 1.5 * 2.0**52


@define_intrinsic
def quantize_row(
    _context: object,
    row: types.Array,
    center: types.Array,
    codes: types.Array,
    column_count: types.Integer,
    scale: types.Float,
    min_code: types.Float,
    max_code: types.Float,
) -> Lowering:
    """Write `clip((row - center) × scale, min_code, max_code)` to `codes`, rounded to that array's dtype.

    Return the sum of the squared rounding errors, which does not include the errors of clipping.
    """

    def emit_body(
        builder: Builder, row_data: Value, center_data: Value, code_data: Value, column_count: Value, *scalars: Value
    ) -> Value:
        def emit_update(totals: list[Value], column: Value) -> list[Value]:
            [squared_error] = totals
            float_type = squared_error.type
            scale, min_code, max_code = (
                scalar if float_type == F64 else emit_broadcast(builder, scalar, float_type.count) for scalar in scalars
            )
            values = emit_float_load(builder, row_data, row.dtype, column, float_type)
            values = builder.fsub(values, emit_float_load(builder, center_data, center.dtype, column, float_type))
            values = emit_float_max(builder, builder.fmul(values, scale), min_code)
            values = emit_float_min(builder, values, max_code)
            code_values, rounded_values = _emit_rounding(builder, values, code_data.type.pointee)
            emit_store(builder, code_values, builder.gep(code_data, [column]))
            errors = builder.fsub(values, rounded_values)
            return [emit_generic_intrinsic(builder, "fmuladd", errors, errors, squared_error)]

        return emit_column_loops(builder, column_count, _STAGES, 1, emit_update, ir.IRBuilder.fadd)[0]

    float64 = types.float64
    return make_lowering(float64(row, center, codes, types.int64, float64, float64, float64), emit_body)


def _emit_rounding(builder: Builder, values: Value, code_element_type: ir.Type) -> tuple[Value, Value]:
    """Round float64 `values` to float32 or to an integer type. Return the codes, and their values as float64."""
    code_type = make_type_like(values.type, code_element_type)
    if code_element_type == F32:
        codes = builder.fptrunc(values, code_type)
        return codes, builder.fpext(codes, values.type)
    rounding_constant = make_constant(values.type, _ROUNDING_CONSTANT)
    shifted = builder.fadd(values, rounding_constant)
    codes = builder.trunc(builder.bitcast(shifted, make_type_like(values.type, I64)), code_type)
    return codes, builder.fsub(shifted, rounding_constant)
