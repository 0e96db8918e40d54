"""The kd-tree's vector code: one query against a group of `FANOUT` points or boxes, with one lane for each.

Distances here are reduced distances, that is, without the final root, and their terms are combined in column order.
"""

import math
from collections.abc import Callable

from llvmlite import ir
from numba import types
from numba.core import cgutils

from nearkin.runtime.jit import JitFunction
from nearkin.simd.intrinsics import Lowering, define_intrinsic, make_lowering
from nearkin.simd.ir_builder import (
    F64,
    I64,
    Builder,
    Value,
    emit_accumulator,
    emit_bitmask,
    emit_broadcast,
    emit_float_max,
    emit_float_min,
    emit_load,
    emit_reduction,
    emit_store,
    emit_strided_index,
    make_constant,
)
from nearkin.simd.reductions import NORM_EMITTERS

FANOUT = 8
_GROUP_TYPE = ir.VectorType(F64, FANOUT)
_CHEBYSHEV_NORM_CODE = 0
# A distance within these margins of the k-th may still precede it once both are computed in the canonical order.
_RELATIVE_MARGIN = 2.0**-40
_ABSOLUTE_MARGIN = 1e-300


def _emit_mask_at_most(builder: Builder, distances: Value, threshold: Value) -> Value:
    is_within = builder.fcmp_ordered("<=", distances, emit_broadcast(builder, threshold, FANOUT))
    return builder.zext(emit_bitmask(builder, is_within), I64)


def _define_group_distances(emit_difference: Callable[[Builder, Value, Value, Value], Value]) -> JitFunction:
    """`emit_difference(builder, table, entry_index, query_value)` gives one column's difference for a whole group."""

    def emit_body(builder: Builder, *arguments: Value) -> Value:
        norm_code, table, group_index, query_address, column_count, threshold, distances, output_index = arguments
        accumulator = emit_accumulator(builder, _GROUP_TYPE)
        first_entry_index = builder.mul(group_index, column_count)
        exit_block = builder.append_basic_block()
        switch = builder.switch(norm_code, exit_block)
        for p, norm in NORM_EMITTERS.items():
            norm_block = builder.append_basic_block()
            switch.add_case(I64(_CHEBYSHEV_NORM_CODE if p == math.inf else int(p)), norm_block)
            builder.position_at_end(norm_block)
            with cgutils.for_range(builder, column_count) as loop:
                query_value = emit_broadcast(builder, emit_load(builder, query_address, F64, loop.index), FANOUT)
                differences = emit_difference(builder, table, builder.add(first_entry_index, loop.index), query_value)
                terms = norm.emit_term(builder, differences)
                builder.store(norm.combine(builder, builder.load(accumulator), terms), accumulator)
            builder.branch(exit_block)
        builder.position_at_end(exit_block)
        totals = builder.load(accumulator)
        emit_store(builder, totals, distances, output_index)
        return _emit_mask_at_most(builder, totals, threshold)

    @define_intrinsic
    def compute_group_distances(
        _context: object,
        norm_code: types.Integer,
        table: types.Type,
        group_index: types.Integer,
        query_address: types.Integer,
        column_count: types.Integer,
        threshold: types.Float,
        distances: types.Type,
        output_index: types.Integer,
    ) -> Lowering:
        """Write the group's distances to `distances[output_index]`, and return the mask of those <= `threshold`.

        `norm_code` is 1 for Manhattan, 2 for Euclidean and 0 for Chebyshev distance. All values are float64.
        """
        int64 = types.int64
        return make_lowering(int64(int64, table, int64, int64, int64, types.float64, distances, int64), emit_body)

    return compute_group_distances


def _emit_point_difference(builder: Builder, points: Value, entry_index: Value, query_value: Value) -> Value:
    return builder.fsub(emit_load(builder, points, _GROUP_TYPE, entry_index), query_value)


def _emit_box_difference(builder: Builder, boxes: Value, entry_index: Value, query_value: Value) -> Value:
    lower = emit_load(builder, boxes, _GROUP_TYPE, emit_strided_index(builder, entry_index, 2, 0))
    upper = emit_load(builder, boxes, _GROUP_TYPE, emit_strided_index(builder, entry_index, 2, 1))
    nearest_value = emit_float_max(builder, lower, emit_float_min(builder, upper, query_value))
    return builder.fsub(nearest_value, query_value)


compute_point_distances = _define_group_distances(_emit_point_difference)  # table: [group][column][FANOUT]
compute_box_distances = _define_group_distances(_emit_box_difference)  # table: [group][column][lower, upper][FANOUT]


@define_intrinsic
def mask_top_k_candidates(
    _context: object, distances: types.Type, group_count: types.Integer, k: types.Integer
) -> Lowering:
    """Return a mask over `group_count × FANOUT` distances that includes the k smallest and anything tied with them.

    Both `k` and `group_count` must be at most `FANOUT`. NaN is never included.
    """

    def emit_body(builder: Builder, distances: Value, group_count: Value, k: Value) -> Value:
        lane_minima = cgutils.alloca_once_value(builder, make_constant(_GROUP_TYPE, math.inf))
        mask = emit_accumulator(builder, I64)
        with cgutils.for_range(builder, group_count) as loop:
            group = emit_load(builder, distances, _GROUP_TYPE, loop.index)
            builder.store(emit_float_min(builder, group, builder.load(lane_minima)), lane_minima)

        # The minima of n disjoint sets are n distinct entries, so their maximum bounds the k-th smallest for k <= n.
        bound = emit_reduction(builder, emit_float_min, builder.load(lane_minima))
        for set_count in (2, 4, FANOUT):
            set_minima = emit_reduction(builder, emit_float_min, builder.load(lane_minima), set_count)
            looser_bound = emit_reduction(builder, emit_float_max, set_minima)
            bound = builder.select(builder.icmp_signed(">", k, I64(set_count // 2)), looser_bound, bound)
        bound = builder.fadd(builder.fmul(bound, F64(1 + _RELATIVE_MARGIN)), F64(_ABSOLUTE_MARGIN))

        with cgutils.for_range(builder, group_count) as loop:
            group_mask = _emit_mask_at_most(builder, emit_load(builder, distances, _GROUP_TYPE, loop.index), bound)
            shifted_mask = builder.shl(group_mask, emit_strided_index(builder, loop.index, FANOUT))
            builder.store(builder.or_(builder.load(mask), shifted_mask), mask)
        return builder.load(mask)

    return make_lowering(types.int64(distances, types.int64, types.int64), emit_body)


@define_intrinsic
def mask_nearest_pending(
    _context: object,
    distances: types.Type,
    group_index: types.Integer,
    pending_mask: types.Integer,
    threshold: types.Float,
) -> Lowering:
    """Among the lanes of `distances[group_index]` in `pending_mask`, mask the smallest, or none if > `threshold`."""

    def emit_body(
        builder: Builder, distances: Value, group_index: Value, pending_mask: Value, threshold: Value
    ) -> Value:
        lane_bits = ir.VectorType(I64, FANOUT)([1 << lane for lane in range(FANOUT)])
        pending_bits = builder.and_(emit_broadcast(builder, pending_mask, FANOUT), lane_bits)
        is_pending = builder.icmp_unsigned("==", pending_bits, lane_bits)
        group = emit_load(builder, distances, _GROUP_TYPE, group_index)
        pending_distances = builder.select(is_pending, group, emit_broadcast(builder, threshold, FANOUT))
        minimum = emit_float_min(builder, emit_reduction(builder, emit_float_min, pending_distances), threshold)
        return builder.and_(_emit_mask_at_most(builder, group, minimum), pending_mask)

    return make_lowering(types.int64(distances, types.int64, types.int64, types.float64), emit_body)
