"""Branchless insertion into a short sorted list of (key, row index) pairs."""

from llvmlite import ir
from numba import types
from numba.core import cgutils

from nearkin.simd.intrinsics import Lowering, define_intrinsic, make_lowering
from nearkin.simd.ir_builder import (
    I64,
    Builder,
    Value,
    emit_broadcast,
    emit_load,
    emit_optimization_barrier,
    emit_shuffle,
    emit_store,
)

INSERT_LANE_COUNT = 4
_VECTOR_TYPE = ir.VectorType(I64, INSERT_LANE_COUNT)
_KEY_VECTOR_TYPE = ir.VectorType(ir.DoubleType(), INSERT_LANE_COUNT)
# The last lane of the previous vector, followed by all but the last lane of the current one.
_SHIFT_BY_ONE_LANE = range(INSERT_LANE_COUNT - 1, 2 * INSERT_LANE_COUNT - 1)


@define_intrinsic
def insert_sorted(
    _context: object,
    keys: types.Array,
    row_indices: types.Array,
    start: types.Integer,
    length: types.Integer,
    key: types.Float,
    row_index: types.Integer,
) -> Lowering:
    """Insert (key, row_index) into the `length` sorted pairs from `start` on, and drop the largest pair.

    `length` must be a multiple of `INSERT_LANE_COUNT`. Keys are float64, and must not be NaN.
    """
    signature = types.none(keys, row_indices, types.int64, types.int64, types.float64, types.int64)
    return make_lowering(signature, _emit_insertion)


def _emit_insertion(
    builder: Builder, keys: Value, row_indices: Value, start: Value, length: Value, key: Value, row_index: Value
) -> None:
    # Each list below has two items: one for the keys and one for the row indices.
    sources = [builder.gep(data, [start]) for data in (keys, row_indices)]
    # If LLVM saw that a store goes where a load came from, it would use a masked store, which stalls the next load.
    targets = [emit_optimization_barrier(builder, builder.ptrtoint(source, I64)) for source in sources]
    inserted = [emit_broadcast(builder, value, INSERT_LANE_COUNT) for value in (builder.bitcast(key, I64), row_index)]
    carries = [cgutils.alloca_once_value(builder, vector) for vector in inserted]
    inserted_keys, inserted_rows = inserted
    with cgutils.for_range(builder, builder.udiv(length, I64(INSERT_LANE_COUNT))) as loop:
        current = [emit_load(builder, source, _VECTOR_TYPE, loop.index) for source in sources]
        current_keys, current_rows = current
        keys_to_compare = [builder.bitcast(vector, _KEY_VECTOR_TYPE) for vector in (current_keys, inserted_keys)]
        precedes = builder.select(
            builder.icmp_signed("<", current_rows, inserted_rows),
            builder.fcmp_ordered("<=", *keys_to_compare),
            builder.fcmp_ordered("<", *keys_to_compare),
        )
        for target, current_values, inserted_values, carry in zip(targets, current, inserted, carries, strict=True):
            # Each lane offers its successor the larger of its own pair and the inserted pair.
            offered = builder.select(precedes, inserted_values, current_values)
            shifted = emit_shuffle(builder, _SHIFT_BY_ONE_LANE, builder.load(carry), offered)
            emit_store(builder, builder.select(precedes, current_values, shifted), target, loop.index)
            builder.store(offered, carry)
