"""Machine operations that Numba does not expose, and the two helpers that define every intrinsic of this package.

An intrinsic is written as a typing function. Numba calls it with the typing context and the *types* of the arguments,
and it returns `make_lowering(signature, emit_body)`. A kernel calls the intrinsic with values, and no context.
"""

from collections.abc import Callable

from llvmlite import ir
from numba import types
from numba.core.base import BaseContext
from numba.core.typing import Signature
from numba.extending import intrinsic

from nearkin.runtime.jit import JitFunction
from nearkin.simd.ir_builder import (
    F32,
    F64,
    I1,
    I8,
    I32,
    I64,
    Builder,
    Value,
    emit_bitmask,
    emit_broadcast,
    emit_call,
    emit_load,
    emit_optimization_barrier,
    emit_pointer,
)

type Lowering = tuple[Signature, Callable[[BaseContext, Builder, Signature, list[Value]], Value]]

MASK_BIT_COUNT = 64
# Arguments of llvm.prefetch.
_READ_ACCESS = 0
_L1_LOCALITY = 3
_L2_LOCALITY = 2
_DATA_CACHE = 1


def define_intrinsic(typing_function: Callable[..., Lowering]) -> JitFunction:
    """Decorate a typing function, to make it callable from kernels."""
    return intrinsic(typing_function)


def make_lowering(signature: Signature, emit_body: Callable[..., Value | None]) -> Lowering:
    """Pair `signature` with code that calls `emit_body(builder, *arguments)`. Arrays arrive as data pointers."""

    def generate_code(context: BaseContext, builder: Builder, _signature: Signature, arguments: list[Value]) -> Value:
        values = [
            context.make_array(numba_type)(context, builder, value).data
            if isinstance(numba_type, types.Array)
            else value
            for numba_type, value in zip(signature.args, arguments, strict=True)
        ]
        result = emit_body(builder, *values)
        return context.get_dummy_value() if signature.return_type == types.none else result

    return signature, generate_code


@define_intrinsic
def get_address(_context: object, array: types.Array) -> Lowering:
    """Return the address of the array's first element."""
    return make_lowering(types.int64(array), lambda builder, data: builder.ptrtoint(data, I64))


@define_intrinsic
def call_int_cfunc(_context: object, address: types.Integer, arguments: types.Tuple) -> Lowering:
    """Call the C function at `address` with a tuple of int64 and float64 arguments. It returns an int64."""
    return _lower_indirect_call(types.int64(types.int64, arguments), I64)


@define_intrinsic
def call_float_cfunc(_context: object, address: types.Integer, arguments: types.Tuple) -> Lowering:
    """Call the C function at `address` with a tuple of int64 and float64 arguments. It returns a float64."""
    return _lower_indirect_call(types.float64(types.int64, arguments), F64)


def _lower_indirect_call(signature: Signature, return_type: ir.Type) -> Lowering:
    argument_count = len(signature.args[1])

    def emit_body(builder: Builder, address: Value, argument_tuple: Value) -> Value:
        arguments = [builder.extract_value(argument_tuple, index) for index in range(argument_count)]
        function_type = ir.FunctionType(return_type, [argument.type for argument in arguments])
        return builder.call(builder.inttoptr(address, function_type.as_pointer()), arguments)

    return make_lowering(signature, emit_body)


@define_intrinsic
def prefetch_l1(_context: object, address: types.Integer) -> Lowering:
    """Start loading the cache line at `address` into the L1 cache. An invalid address does not fault."""
    return _lower_prefetch(_L1_LOCALITY)


@define_intrinsic
def prefetch_l2(_context: object, address: types.Integer) -> Lowering:
    """Start loading the cache line at `address` into the L2 cache. An invalid address does not fault."""
    return _lower_prefetch(_L2_LOCALITY)


def _lower_prefetch(locality: int) -> Lowering:
    def emit_body(builder: Builder, address: Value) -> None:
        pointer = emit_pointer(builder, address, I8)
        hints = (I32(_READ_ACCESS), I32(locality), I32(_DATA_CACHE))
        emit_call(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, *hints)

    return make_lowering(types.none(types.int64), emit_body)


@define_intrinsic
def count_trailing_zeros(_context: object, word: types.Integer) -> Lowering:
    """Return the index of the lowest set bit, or 64 for zero."""
    return make_lowering(types.int64(types.int64), lambda builder, word: builder.cttz(word, I1(False)))


@define_intrinsic
def popcount(_context: object, word: types.Integer) -> Lowering:
    """Return the number of set bits."""
    return make_lowering(types.int64(types.int64), lambda builder, word: builder.ctpop(word))


@define_intrinsic
def optimization_barrier(_context: object, number: types.Integer) -> Lowering:
    """Return `number` unchanged. The optimizer can assume nothing about the result."""
    return make_lowering(types.int64(types.int64), emit_optimization_barrier)


@define_intrinsic
def get_float32_bits(_context: object, number: types.Float) -> Lowering:
    """Return the bit pattern of the float32 nearest to `number`."""

    def emit_body(builder: Builder, number: Value) -> Value:
        return builder.zext(builder.bitcast(builder.fptrunc(number, F32), I32), I64)

    return make_lowering(types.int64(types.float64), emit_body)


@define_intrinsic
def add_reassociative(_context: object, total: types.Float, term: types.Float) -> Lowering:
    """Add two floats, and let LLVM reorder the sum to vectorize a loop. Unlike fastmath, nothing else is relaxed."""

    def emit_body(builder: Builder, total: Value, term: Value) -> Value:
        return builder.fadd(total, term, flags=["reassoc", "nsz"])

    return make_lowering(types.float64(types.float64, types.float64), emit_body)


@define_intrinsic
def mask_at_most(_context: object, address: types.Integer, threshold: types.Integer) -> Lowering:
    """Return a mask whose bit i is set if uint32 i of the 64 at `address` is <= `threshold`, which is below 2^32."""

    def emit_body(builder: Builder, address: Value, threshold: Value) -> Value:
        values = emit_load(builder, address, ir.VectorType(I32, MASK_BIT_COUNT))
        thresholds = emit_broadcast(builder, builder.trunc(threshold, I32), MASK_BIT_COUNT)
        return emit_bitmask(builder, builder.icmp_unsigned("<=", values, thresholds))

    return make_lowering(types.int64(types.int64, types.int64), emit_body)
