"""The microkernel generator: a tile of queries against panels of packed rows, with all accumulators in registers.

A microkernel is a C function:

    int64 microkernel(int64 panels, int64 squared_norms, int64 panel_count, int64 step_count, int64 slots, double p)

panels         The address of the row codes, laid out as [panel][step][row in panel][column in step].
squared_norms  The address of one accumulator-sized integer per row. Only the dot product operations read it.
step_count     The padded column count divided by `AccumulateOp.columns_per_step`.
slots          The address of `SLOT_FIELD_COUNT` int64 fields per query of the tile; see the `SLOT_` constants.
p              The Minkowski exponent. Only `float_powers` reads it.

For each query and row, it writes a uint32 score, and one bit of the candidate mask, which is set if the score is at
most the query's threshold. A float32 score is written as its bit pattern, which orders nonnegative floats. No address
needs to be aligned.

If a query's `SLOT_SCORES` is 0, only its mask is written, which is faster. The mask may then also include scores up to
2 above the threshold, and rows must have at most `MAX_MASK_ONLY_COLUMNS` columns.
"""

from dataclasses import dataclass
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from nearkin.runtime.jit import compile_cfunc
from nearkin.simd.instruction_sets import AccumulateOp, InstructionSet, OperationName, get_supported_instruction_sets
from nearkin.simd.intrinsics import Lowering, define_intrinsic, make_lowering
from nearkin.simd.ir_builder import (
    F32,
    F64,
    I16,
    I32,
    I64,
    Builder,
    Value,
    emit_accumulator,
    emit_bitmask,
    emit_broadcast,
    emit_concatenation,
    emit_load,
    emit_pointer,
    emit_store,
    emit_strided_index,
    emit_unsigned_min,
    make_constant,
    make_type_like,
)

QUERIES_PER_TILE = 6
MAX_ROWS_PER_PANEL = 64  # a multiple of every microkernel's `rows_per_panel`
MAX_MASK_ONLY_COLUMNS = 2**14  # keeps every score of int8 codes below _MAX_MASK_ONLY_SCORE
_MAX_MASK_ONLY_SCORE = 2**30

SLOT_CODES = 0  # the address of the query's codes
SLOT_SQUARED_NORM = 1
SLOT_THRESHOLD = 2
SLOT_SCORES = 3  # the address of the output scores, or 0
SLOT_CANDIDATE_MASK = 4  # the address of the output mask
SLOT_FIELD_COUNT = 5

FUNCTION_TYPE = ir.FunctionType(I64, [I64, I64, I64, I64, I64, F64])
_SIGNATURE = types.int64(types.int64, types.int64, types.int64, types.int64, types.int64, types.float64)


@dataclass(frozen=True, eq=False)
class Microkernel:
    """One operation on one instruction set. Its two functions are compiled when their addresses are first read."""

    instruction_set: InstructionSet
    operation: OperationName

    @cached_property
    def accumulate_op(self) -> AccumulateOp:
        return self.instruction_set.accumulate_ops[self.operation]

    @cached_property
    def lane_count(self) -> int:
        """The number of rows that one accumulator vector covers."""
        accumulator_type = self.accumulate_op.accumulator_type
        lane_bits = 32 if accumulator_type == F32 else accumulator_type.width
        return 8 * self.instruction_set.vector_bytes // lane_bits

    @cached_property
    def rows_per_panel(self) -> int:
        return min(self.lane_count * self.instruction_set.vectors_per_tile, MAX_ROWS_PER_PANEL)

    @cached_property
    def uses_squared_norms(self) -> bool:
        return self.operation.endswith("dot")

    @cached_property
    def tile_address(self) -> int:
        """The address of the function for `QUERIES_PER_TILE` queries."""
        return _compile_microkernel(self, QUERIES_PER_TILE)

    @cached_property
    def single_query_address(self) -> int:
        """The address of the function for one query."""
        return _compile_microkernel(self, 1)


@cache
def get_microkernel(instruction_set: InstructionSet, operation: OperationName) -> Microkernel:
    return Microkernel(instruction_set, operation)


def get_fastest_microkernel(operation: OperationName) -> Microkernel:
    return get_microkernel(get_supported_instruction_sets()[0], operation)


class _Arguments(NamedTuple):
    """The parameters of the C function, as IR values."""

    panels: Value
    squared_norms: Value
    panel_count: Value
    step_count: Value
    slots: Value
    p: Value


def emit_microkernel(builder: Builder, microkernel: Microkernel, query_count: int, arguments: list[Value]) -> None:
    """Emit the body of the function for `query_count` queries, whose parameters are `arguments`."""
    _MicrokernelEmitter(builder, microkernel, _Arguments(*arguments)).emit_panel_loop(query_count)


@dataclass(frozen=True)
class _MicrokernelEmitter:
    builder: Builder
    microkernel: Microkernel
    arguments: _Arguments

    def emit_panel_loop(self, query_count: int) -> None:
        query_addresses = [self._emit_slot_load(query_index, SLOT_CODES) for query_index in range(query_count)]
        with cgutils.for_range(self.builder, self.arguments.panel_count) as panel_loop:
            totals_by_query = self._emit_step_loop(panel_loop.index, query_addresses)
            for query_index, totals in enumerate(totals_by_query):
                self._emit_output(panel_loop.index, query_index, totals)

    def _emit_slot_load(self, query_index: int, field: int) -> Value:
        return emit_load(self.builder, self.arguments.slots, I64, SLOT_FIELD_COUNT * query_index + field)

    def _emit_step_loop(self, panel_index: Value, query_addresses: list[Value]) -> list[Value]:
        """Accumulate over all columns of one panel. Return one vector per query, with a lane per row."""
        builder = self.builder
        op = self.microkernel.accumulate_op
        lane_count = self.microkernel.lane_count
        vector_count = self.microkernel.rows_per_panel // lane_count
        row_type = ir.VectorType(_get_element_type(op.row_dtype), lane_count * op.columns_per_step)
        accumulator_type = ir.VectorType(op.accumulator_type, lane_count)
        extra_operands = []
        if self.microkernel.operation == "float_powers":
            extra_operands.append(emit_broadcast(builder, builder.fptrunc(self.arguments.p, F32), lane_count))

        accumulators = [
            [emit_accumulator(builder, accumulator_type) for _ in range(vector_count)] for _ in query_addresses
        ]
        vectors_per_panel = emit_strided_index(builder, self.arguments.step_count, vector_count)
        panel = emit_pointer(builder, self.arguments.panels, row_type, builder.mul(panel_index, vectors_per_panel))
        with cgutils.for_range(builder, self.arguments.step_count) as step_loop:
            row_vectors = [
                emit_load(builder, panel, row_type, emit_strided_index(builder, step_loop.index, vector_count, offset))
                for offset in range(vector_count)
            ]
            for query_address, query_accumulators in zip(query_addresses, accumulators, strict=True):
                query = self._emit_query_broadcast(query_address, step_loop.index)
                for accumulator, rows in zip(query_accumulators, row_vectors, strict=True):
                    builder.store(
                        op.emit(builder, builder.load(accumulator), rows, query, *extra_operands), accumulator
                    )
        return [emit_concatenation(builder, list(map(builder.load, pointers))) for pointers in accumulators]

    def _emit_query_broadcast(self, query_address: Value, step_index: Value) -> Value:
        """Load the query's columns of one step as a single word, and repeat them for each row of a vector."""
        op = self.microkernel.accumulate_op
        lane_count = self.microkernel.lane_count
        element_type = _get_element_type(op.query_dtype)
        word_columns = op.columns_per_step * op.query_copies
        word_type = F32 if element_type == F32 else ir.IntType(element_type.width * word_columns)
        word = emit_load(self.builder, query_address, word_type, step_index)
        words = emit_broadcast(self.builder, word, lane_count // op.query_copies)
        return self.builder.bitcast(words, ir.VectorType(element_type, lane_count * op.columns_per_step))

    def _emit_output(self, panel_index: Value, query_index: int, totals: Value) -> None:
        builder = self.builder
        is_mask_only = builder.icmp_unsigned("==", self._emit_slot_load(query_index, SLOT_SCORES), I64(0))
        with builder.if_else(is_mask_only) as (mask_only_branch, scores_branch):
            with mask_only_branch:
                if self.microkernel.operation == "dot":
                    mask = self._emit_dot_product_mask(panel_index, query_index, totals)
                else:
                    mask = self._emit_mask(query_index, self._emit_scores(panel_index, query_index, totals))
                emit_store(builder, mask, self._emit_slot_load(query_index, SLOT_CANDIDATE_MASK), panel_index)
            with scores_branch:
                scores = self._emit_scores(panel_index, query_index, totals)
                mask = self._emit_mask(query_index, scores)
                emit_store(builder, mask, self._emit_slot_load(query_index, SLOT_CANDIDATE_MASK), panel_index)
                scores = builder.zext(scores, make_type_like(scores.type, I32))
                emit_store(builder, scores, self._emit_slot_load(query_index, SLOT_SCORES), panel_index)

    def _emit_scores(self, panel_index: Value, query_index: int, totals: Value) -> Value:
        """Convert the accumulated totals to unsigned scores of at most 32 bits."""
        builder = self.builder
        if totals.type.element == F32:
            return builder.bitcast(totals, make_type_like(totals.type, I32))
        if totals.type.element == I64:
            return builder.trunc(totals, make_type_like(totals.type, I32))
        if not self.microkernel.uses_squared_norms:
            return totals
        # |x - q|² = |x|² + |q|² - 2 x·q. For `narrow_dot`, the whole equation is halved, as are the stored norms.
        query_norm = builder.trunc(self._emit_slot_load(query_index, SLOT_SQUARED_NORM), totals.type.element)
        query_norms = emit_broadcast(builder, query_norm, totals.type.count)
        products = totals if totals.type.element == I16 else builder.add(totals, totals)
        row_norms = emit_load(builder, self.arguments.squared_norms, totals.type, panel_index)
        return builder.sub(builder.add(row_norms, query_norms), products)

    def _emit_mask(self, query_index: int, scores: Value) -> Value:
        builder = self.builder
        max_score = I64(2**scores.type.element.width - 1)
        threshold = emit_unsigned_min(builder, self._emit_slot_load(query_index, SLOT_THRESHOLD), max_score)
        thresholds = emit_broadcast(builder, builder.trunc(threshold, scores.type.element), scores.type.count)
        return emit_bitmask(builder, builder.icmp_unsigned("<=", scores, thresholds))

    def _emit_dot_product_mask(self, panel_index: Value, query_index: int, products: Value) -> Value:
        """Test x·q >= |x|² / 2 + (|q|² - threshold) / 2, which saves computing the scores. Both halves round down."""
        builder = self.builder
        query_norm = self._emit_slot_load(query_index, SLOT_SQUARED_NORM)
        threshold = self._emit_slot_load(query_index, SLOT_THRESHOLD)
        threshold = emit_unsigned_min(builder, threshold, I64(_MAX_MASK_ONLY_SCORE))
        query_term = builder.ashr(builder.sub(query_norm, threshold), I64(1))
        row_norms = emit_load(builder, self.arguments.squared_norms, products.type, panel_index)
        row_terms = builder.ashr(row_norms, make_constant(products.type, 1))
        query_terms = emit_broadcast(builder, builder.trunc(query_term, I32), products.type.count)
        return emit_bitmask(builder, builder.icmp_signed(">=", products, builder.add(row_terms, query_terms)))


def _get_element_type(dtype: type) -> ir.Type:
    return F32 if dtype is np.float32 else ir.IntType(8 * np.dtype(dtype).itemsize)


def _compile_microkernel(microkernel: Microkernel, query_count: int) -> int:
    def emit_body(builder: Builder, *arguments: Value) -> Value:
        emit_microkernel(builder, microkernel, query_count, list(arguments))
        return I64(0)

    @define_intrinsic
    def score_panels(
        _context: object,
        panels: types.Integer,
        squared_norms: types.Integer,
        panel_count: types.Integer,
        step_count: types.Integer,
        slots: types.Integer,
        p: types.Float,
    ) -> Lowering:
        return make_lowering(_SIGNATURE, emit_body)

    def run_microkernel(
        panels: int, squared_norms: int, panel_count: int, step_count: int, slots: int, p: float
    ) -> int:
        return score_panels(panels, squared_norms, panel_count, step_count, slots, p)

    # The kernel cache tells these closures apart by name.
    name = f"{microkernel.instruction_set.name}_{microkernel.operation}_{query_count}"
    run_microkernel.__qualname__ = name.replace("-", "_")
    return compile_cfunc(run_microkernel, *_SIGNATURE.args)
