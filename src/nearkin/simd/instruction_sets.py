"""The innermost step of the microkernel, for each operation and instruction set.

A step takes one vector from a panel, which holds a few consecutive columns of several rows, and the same columns of
one query, broadcast across a vector. It adds those columns' contribution to one accumulator lane per row.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Literal

import numpy as np
from llvmlite import binding, ir
from numba.core.registry import cpu_target

from nearkin.simd.ir_builder import (
    F32,
    I8,
    I16,
    I32,
    I64,
    Builder,
    Value,
    emit_absolute_difference,
    emit_call,
    emit_float_abs,
    emit_float_max,
    emit_float_min,
    emit_generic_intrinsic,
    emit_shuffle,
    emit_unsigned_max,
    make_constant,
    make_type_like,
)

# The score that a microkernel computes. Codes are int8 unless stated, or float32 for the `float_` operations.
type OperationName = Literal[
    "dot",  # the squared Euclidean distance modulo 2^32, from the dot product and the squared norms
    "wide_dot",  # the same, with int16 queries
    "int16_dot",  # the same, with int16 queries and rows
    "narrow_dot",  # half of it modulo 2^16, rounded up or down; offered only where it is faster than `dot`
    "sum",  # the Manhattan distance
    "max",  # the Chebyshev distance
    "float_squares",  # the squared Euclidean distance in float32
    "float_sum",  # the Manhattan distance in float32
    "float_max",  # the Chebyshev distance in float32
    "float_powers",  # a lower bound on the sum of |difference|^p
]

MAX_FLOAT_POWER = 16  # the largest p for which `float_powers` is a lower bound
NARROW_CODE_RANGE = 90  # the largest |code| for `narrow_dot`: 2 × (90 + 90) × 90 < 2^15, so pmaddubsw never saturates
INT8_TO_UINT8_OFFSET = 128

_FLOAT32_MANTISSA_SCALE = 2**23
_FLOAT32_EXPONENT_BIAS = 127.0
_LOWERED_EXPONENT_BIAS = 126.91
_MAX_BIASED_EXPONENT = 224.0  # leaves room to sum 2^30 terms without overflow


@dataclass(frozen=True, eq=False)
class AccumulateOp:
    """How one step is emitted, and the code layout that it needs."""

    emit: Callable[..., Value]  # (builder, accumulator, rows, query) -> accumulator; `float_powers` also takes p
    accumulator_type: ir.Type  # of one lane
    columns_per_step: int
    row_dtype: type = np.int8
    query_dtype: type = np.int8
    row_offset: int = 0  # added to the codes, for an instruction that takes unsigned operands
    query_offset: int = 0
    query_copies: int = 1  # of each step's columns, stored side by side


@dataclass(frozen=True, eq=False)
class InstructionSet:
    """A processor family's vector width and accumulate instructions."""

    name: str
    features: tuple[str, ...]  # the LLVM target features that it requires
    vector_bytes: int
    vectors_per_tile: int  # accumulators per query; those of all the tile's queries must fit in the registers
    accumulate_ops: dict[OperationName, AccumulateOp]


def _emit_sign_extension(builder: Builder, vector: Value, element_type: ir.IntType) -> Value:
    if vector.type.element == element_type:
        return vector
    return builder.sext(vector, make_type_like(vector.type, element_type))


def _emit_pairwise_add(builder: Builder, accumulator: Value, terms: Value) -> Value:
    even_terms = emit_shuffle(builder, range(0, terms.type.count, 2), terms)
    odd_terms = emit_shuffle(builder, range(1, terms.type.count, 2), terms)
    return builder.add(accumulator, builder.add(even_terms, odd_terms))


def _emit_portable_dot(builder: Builder, accumulator: Value, rows: Value, query: Value) -> Value:
    products = builder.mul(_emit_sign_extension(builder, rows, I32), _emit_sign_extension(builder, query, I32))
    return _emit_pairwise_add(builder, accumulator, products)


def _emit_portable_sum(builder: Builder, accumulator: Value, rows: Value, query: Value) -> Value:
    differences = builder.zext(emit_absolute_difference(builder, rows, query), make_type_like(rows.type, I32))
    return _emit_pairwise_add(builder, accumulator, differences)


def _emit_portable_max(builder: Builder, accumulator: Value, rows: Value, query: Value) -> Value:
    return emit_unsigned_max(builder, accumulator, emit_absolute_difference(builder, rows, query))


def _emit_float_squares(builder: Builder, accumulator: Value, rows: Value, query: Value) -> Value:
    differences = builder.fsub(rows, query)
    return emit_generic_intrinsic(builder, "fmuladd", differences, differences, accumulator)


def _emit_float_sum(builder: Builder, accumulator: Value, rows: Value, query: Value) -> Value:
    return builder.fadd(accumulator, emit_float_abs(builder, builder.fsub(rows, query)))


def _emit_float_max(builder: Builder, accumulator: Value, rows: Value, query: Value) -> Value:
    return emit_float_max(builder, accumulator, emit_float_abs(builder, builder.fsub(rows, query)))


def _emit_float_powers(builder: Builder, accumulator: Value, rows: Value, query: Value, p: Value) -> Value:
    """Add a lower bound on |difference|^p, computed as exp2(p × log2) on float32 bit patterns.

    The bit pattern of x is 2^23 × (log2(x) + 127), too low by at most 0.0861 × 2^23. Reinterpreting the result as a
    float errs by as much in the other direction, so the bias is lowered by 0.09, which also covers rounding errors
    for p <= `MAX_FLOAT_POWER`.
    """
    float_type = accumulator.type
    integer_type = make_type_like(float_type, I32)

    def make_exponent_bits(exponent: float) -> Value:
        return make_constant(float_type, exponent * _FLOAT32_MANTISSA_SCALE)

    differences = emit_float_abs(builder, builder.fsub(rows, query))
    difference_bits = builder.sitofp(builder.bitcast(differences, integer_type), float_type)
    logarithms = builder.fsub(difference_bits, make_exponent_bits(_FLOAT32_EXPONENT_BIAS))
    power_bits = emit_generic_intrinsic(builder, "fmuladd", logarithms, p, make_exponent_bits(_LOWERED_EXPONENT_BIAS))
    power_bits = emit_float_max(builder, power_bits, make_exponent_bits(0.0))
    power_bits = emit_float_min(builder, power_bits, make_exponent_bits(_MAX_BIASED_EXPONENT))
    return builder.fadd(accumulator, builder.bitcast(builder.fptosi(power_bits, integer_type), float_type))


def _emit_call_and_add(name: str, builder: Builder, accumulator: Value, rows: Value, query: Value) -> Value:
    """Add the result of the two-operand instruction `name`. Rows are widened to the query's element type."""
    rows = _emit_sign_extension(builder, rows, query.type.element)
    return builder.add(accumulator, emit_call(builder, name, accumulator.type, query, rows))


def _emit_fused_call(name: str, builder: Builder, accumulator: Value, rows: Value, query: Value) -> Value:
    """Call the instruction `name`, which accumulates by itself."""
    return emit_call(builder, name, accumulator.type, accumulator, query, rows)


def _emit_arm_sum(builder: Builder, accumulator: Value, rows: Value, query: Value) -> Value:
    """Sum each group of four absolute differences, as their dot product with ones."""
    differences = emit_absolute_difference(builder, rows, query)
    ones = make_constant(rows.type, 1)
    return _emit_fused_call("llvm.aarch64.neon.udot.v4i32.v16i8", builder, accumulator, differences, ones)


def _make_float_op(emit: Callable[..., Value]) -> AccumulateOp:
    return AccumulateOp(emit, F32, columns_per_step=1, row_dtype=np.float32, query_dtype=np.float32)


def _make_unsigned_op(emit: Callable[..., Value], accumulator_type: ir.Type, columns_per_step: int) -> AccumulateOp:
    return AccumulateOp(
        emit,
        accumulator_type,
        columns_per_step,
        row_dtype=np.uint8,
        query_dtype=np.uint8,
        row_offset=INT8_TO_UINT8_OFFSET,
        query_offset=INT8_TO_UINT8_OFFSET,
    )


_PORTABLE_DOT = AccumulateOp(_emit_portable_dot, I32, columns_per_step=2, query_dtype=np.int16)
_PORTABLE_OPS: dict[OperationName, AccumulateOp] = {
    "dot": _PORTABLE_DOT,
    "wide_dot": _PORTABLE_DOT,
    "int16_dot": replace(_PORTABLE_DOT, row_dtype=np.int16),
    "sum": _make_unsigned_op(_emit_portable_sum, I32, columns_per_step=2),
    "max": _make_unsigned_op(_emit_portable_max, I8, columns_per_step=1),
    "float_squares": _make_float_op(_emit_float_squares),
    "float_sum": _make_float_op(_emit_float_sum),
    "float_max": _make_float_op(_emit_float_max),
    "float_powers": _make_float_op(_emit_float_powers),
}


def _make_x86_ops(pmaddwd: str, psadbw: str) -> dict[OperationName, AccumulateOp]:
    """The arguments are the LLVM names of those two instructions at one vector width."""
    int16_dot = replace(_PORTABLE_DOT, emit=partial(_emit_call_and_add, pmaddwd))
    byte_sum = _make_unsigned_op(partial(_emit_call_and_add, psadbw), I64, columns_per_step=8)
    int16_rows_dot = replace(int16_dot, row_dtype=np.int16)
    return _PORTABLE_OPS | {"dot": int16_dot, "wide_dot": int16_dot, "int16_dot": int16_rows_dot, "sum": byte_sum}


def _make_vnni_dot(vpdpbusd: str) -> AccumulateOp:
    emit = partial(_emit_fused_call, vpdpbusd)
    return AccumulateOp(emit, I32, columns_per_step=4, query_dtype=np.uint8, query_offset=INT8_TO_UINT8_OFFSET)


_AVX2_OPS = _make_x86_ops("llvm.x86.avx2.pmadd.wd", "llvm.x86.avx2.psad.bw")
_AVX512_OPS = _make_x86_ops("llvm.x86.avx512.pmaddw.d.512", "llvm.x86.avx512.psad.bw.512")
_AVX2_NARROW_DOT = AccumulateOp(
    partial(_emit_call_and_add, "llvm.x86.avx2.pmadd.ub.sw"),
    I16,
    columns_per_step=2,
    query_dtype=np.uint8,
    query_offset=NARROW_CODE_RANGE,
    query_copies=2,  # a 32-bit broadcast is a plain load, but a 16-bit one also occupies a vector unit
)
_ARM_DOT_OPS: dict[OperationName, AccumulateOp] = _PORTABLE_OPS | {
    "dot": AccumulateOp(partial(_emit_fused_call, "llvm.aarch64.neon.sdot.v4i32.v16i8"), I32, columns_per_step=4),
    "sum": _make_unsigned_op(_emit_arm_sum, I32, columns_per_step=4),
}

INSTRUCTION_SETS = (  # fastest first
    InstructionSet(
        "avx512-vnni",
        features=("avx512bw", "avx512vnni"),
        vector_bytes=64,
        vectors_per_tile=4,
        accumulate_ops=_AVX512_OPS | {"dot": _make_vnni_dot("llvm.x86.avx512.vpdpbusd.512")},
    ),
    InstructionSet(
        "avx-vnni",
        features=("avx2", "avxvnni"),
        vector_bytes=32,
        vectors_per_tile=2,
        accumulate_ops=_AVX2_OPS | {"dot": _make_vnni_dot("llvm.x86.avx512.vpdpbusd.256")},
    ),
    InstructionSet(
        "avx2",
        features=("avx2",),
        vector_bytes=32,
        vectors_per_tile=2,
        accumulate_ops=_AVX2_OPS | {"narrow_dot": _AVX2_NARROW_DOT},
    ),
    InstructionSet("arm-dot", features=("dotprod",), vector_bytes=16, vectors_per_tile=4, accumulate_ops=_ARM_DOT_OPS),
    InstructionSet("portable", features=(), vector_bytes=16, vectors_per_tile=2, accumulate_ops=_PORTABLE_OPS),
)

# Target-independent IR, which LLVM compiles to `sdot` exactly if the target has that instruction.
_BYTE_DOT_PRODUCT_IR = """
define i32 @dot(<16 x i8> %first, <16 x i8> %second) {
    %first.wide = sext <16 x i8> %first to <16 x i32>
    %second.wide = sext <16 x i8> %second to <16 x i32>
    %products = mul <16 x i32> %first.wide, %second.wide
    %sum = call i32 @llvm.vector.reduce.add.v16i32(<16 x i32> %products)
    ret i32 %sum
}
declare i32 @llvm.vector.reduce.add.v16i32(<16 x i32>)
"""


@cache
def get_supported_instruction_sets() -> tuple[InstructionSet, ...]:
    """Return the instruction sets of Numba's target, fastest first. Compiling for any other aborts the process."""
    return find_instruction_sets(*cpu_target.target_context.codegen().magic_tuple())


def find_instruction_sets(triple: str, processor: str, feature_list: str) -> tuple[InstructionSet, ...]:
    """Return the instruction sets of an LLVM target, fastest first. `feature_list` is like "+avx2,-avx512f"."""
    features = {feature[1:] for feature in feature_list.split(",") if feature.startswith("+")}
    if triple.startswith(("aarch64", "arm64")) and _has_arm_dot_product(triple, processor, feature_list):
        features.add("dotprod")
    return tuple(candidate for candidate in INSTRUCTION_SETS if features.issuperset(candidate.features))


def _has_arm_dot_product(triple: str, processor: str, feature_list: str) -> bool:
    """Ask the code generator: on Linux and macOS, `dotprod` is implied by the processor's name and never listed."""
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    machine = binding.Target.from_triple(triple).create_target_machine(processor, feature_list)
    return "sdot" in machine.emit_assembly(binding.parse_assembly(_BYTE_DOT_PRODUCT_IR))
