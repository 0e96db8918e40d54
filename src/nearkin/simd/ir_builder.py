"""Helpers for emitting LLVM vector IR. Loads and stores assume no alignment."""

from collections.abc import Callable, Sequence

from llvmlite import ir
from numba.core import cgutils

I1 = ir.IntType(1)
I8 = ir.IntType(8)
I16 = ir.IntType(16)
I32 = ir.IntType(32)
I64 = ir.IntType(64)
F32 = ir.FloatType()
F64 = ir.DoubleType()

type Builder = ir.IRBuilder
type Value = ir.Value
type BinaryEmitter = Callable[[Builder, Value, Value], Value]


def get_lane_count(value_type: ir.Type) -> int:
    """Return the number of lanes of a vector type, or 1 for a scalar type."""
    return value_type.count if isinstance(value_type, ir.VectorType) else 1


def make_type_like(value_type: ir.Type, element_type: ir.Type) -> ir.Type:
    """Return the vector or scalar type that has the lanes of `value_type` and elements of `element_type`."""
    return ir.VectorType(element_type, value_type.count) if isinstance(value_type, ir.VectorType) else element_type


def make_constant(value_type: ir.Type, number: float) -> Value:
    """Return a constant with `number` in every lane."""
    return value_type([number] * value_type.count) if isinstance(value_type, ir.VectorType) else value_type(number)


def emit_pointer(builder: Builder, base: Value, value_type: ir.Type, index: Value | int = 0) -> Value:
    """Return `(value_type *) base + index`. `base` is a pointer or an integer address."""
    cast = builder.inttoptr if isinstance(base.type, ir.IntType) else builder.bitcast
    return builder.gep(cast(base, value_type.as_pointer()), [I64(index) if isinstance(index, int) else index])


def emit_load(builder: Builder, base: Value, value_type: ir.Type, index: Value | int = 0) -> Value:
    """Load `((value_type *) base)[index]`."""
    return builder.load(emit_pointer(builder, base, value_type, index), align=1)


def emit_store(builder: Builder, value: Value, base: Value, index: Value | int = 0) -> None:
    """Store `value` at `base`, with `index` counted in units of the value's own type."""
    builder.store(value, emit_pointer(builder, base, value.type, index), align=1)


def emit_strided_index(builder: Builder, index: Value, stride: int, offset: int = 0) -> Value:
    """Return `index * stride + offset`."""
    return builder.add(builder.mul(index, I64(stride)), I64(offset))


def emit_shuffle(builder: Builder, lanes: Sequence[int], first: Value, second: Value | None = None) -> Value:
    """Select `lanes` from the concatenation of `first` and `second`."""
    lane_indices = ir.VectorType(I32, len(lanes))(list(lanes))
    return builder.shuffle_vector(first, first if second is None else second, lane_indices)


def emit_broadcast(builder: Builder, scalar: Value, lane_count: int) -> Value:
    """Return a vector with `scalar` in each of `lane_count` lanes."""
    vector = builder.insert_element(ir.VectorType(scalar.type, lane_count)(None), scalar, I32(0))
    return emit_shuffle(builder, [0] * lane_count, vector)


def emit_concatenation(builder: Builder, vectors: Sequence[Value]) -> Value:
    """Concatenate vectors of one type. Their number must be a power of two."""
    if len(vectors) == 1:
        return vectors[0]
    middle = len(vectors) // 2
    first = emit_concatenation(builder, vectors[:middle])
    second = emit_concatenation(builder, vectors[middle:])
    return emit_shuffle(builder, range(2 * first.type.count), first, second)


def emit_reduction(builder: Builder, combine: BinaryEmitter, vector: Value, lane_count: int = 1) -> Value:
    """Combine the vector's low half with its high half until `lane_count` lanes remain. One lane becomes a scalar."""
    while vector.type.count > lane_count:
        middle = vector.type.count // 2
        low_half = emit_shuffle(builder, range(middle), vector)
        high_half = emit_shuffle(builder, range(middle, 2 * middle), vector)
        vector = combine(builder, low_half, high_half)
    return vector if lane_count > 1 else builder.extract_element(vector, I32(0))


def emit_call(builder: Builder, name: str, return_type: ir.Type, *arguments: Value) -> Value:
    """Declare the function `name` if necessary, and call it."""
    function_type = ir.FunctionType(return_type, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, function_type, name), arguments)


def emit_generic_intrinsic(builder: Builder, name: str, *arguments: Value) -> Value:
    """Call a target-independent LLVM intrinsic, such as "fabs", that returns the type of its first argument."""
    value_type = arguments[0].type
    if isinstance(value_type, ir.VectorType):
        type_suffix = f"v{value_type.count}{value_type.element.intrinsic_name}"
    else:
        type_suffix = value_type.intrinsic_name
    return emit_call(builder, f"llvm.{name}.{type_suffix}", value_type, *arguments)


def emit_float_max(builder: Builder, first: Value, second: Value) -> Value:
    """Return the lane-wise maximum of floats. If either is NaN, the result is `second`."""
    return builder.select(builder.fcmp_ordered(">", first, second), first, second)


def emit_float_min(builder: Builder, first: Value, second: Value) -> Value:
    """Return the lane-wise minimum of floats. If either is NaN, the result is `second`."""
    return builder.select(builder.fcmp_ordered("<", first, second), first, second)


def emit_float_abs(builder: Builder, value: Value) -> Value:
    return emit_generic_intrinsic(builder, "fabs", value)


def emit_unsigned_max(builder: Builder, first: Value, second: Value) -> Value:
    return emit_generic_intrinsic(builder, "umax", first, second)


def emit_unsigned_min(builder: Builder, first: Value, second: Value) -> Value:
    return emit_generic_intrinsic(builder, "umin", first, second)


def emit_absolute_difference(builder: Builder, first: Value, second: Value) -> Value:
    """Return `|first - second|` for unsigned integers."""
    return builder.sub(emit_unsigned_max(builder, first, second), emit_unsigned_min(builder, first, second))


def emit_bitmask(builder: Builder, condition: Value) -> Value:
    """Pack a vector of booleans into one integer, with lane 0 as its lowest bit."""
    return builder.bitcast(condition, ir.IntType(condition.type.count))


def emit_optimization_barrier(builder: Builder, number: Value) -> Value:
    """Pass an int64 through empty inline assembly, so that the optimizer can assume nothing about its value."""
    return builder.asm(ir.FunctionType(I64, [I64]), "", "=r,0", [number], side_effect=False)


def emit_accumulator(builder: Builder, value_type: ir.Type) -> Value:
    """Return a pointer to a variable that is zeroed at this point. LLVM promotes it to a register."""
    return cgutils.alloca_once_value(builder, value_type(None))
