"""Packing codes into the layout that a microkernel reads, and calling the microkernel.

Rows are stored in panels of `rows_per_panel`, interleaved so that one vector holds a few columns of many rows. A
row's index in that order is its position. Integer codes are int8, int16, or uint8 that stands for its value minus 128.
"""

from typing import NamedTuple

import numpy as np

from nearkin.runtime.jit import jit_inline, kernel, single_signature
from nearkin.runtime.threads import parallel_for
from nearkin.search.arrays import allocate_aligned, divide_rounding_up, get_rows_per_block, make_read_only
from nearkin.simd import reductions
from nearkin.simd.intrinsics import call_int_cfunc, get_address
from nearkin.simd.microkernel import (
    QUERIES_PER_TILE,
    SLOT_CANDIDATE_MASK,
    SLOT_CODES,
    SLOT_FIELD_COUNT,
    SLOT_SCORES,
    SLOT_SQUARED_NORM,
    SLOT_THRESHOLD,
    Microkernel,
)

CACHE_BLOCK_BYTES = 2**18  # stays in the L2 cache while a batch of queries is scored against it
MAX_CACHE_BLOCK_ROWS = 1024
MASK_WORD_BITS = 64
TRANSPOSE_BLOCK_STEPS = 16
UINT8_ZERO_POINT = 128
MIN_INTEGER_COLUMNS = reductions.INTEGER_COLUMN_RANGE[0]
MAX_INTEGER_COLUMNS = reductions.INTEGER_COLUMN_RANGE[-1]


class PackedRows(NamedTuple):
    """Row codes, and the microkernel that reads them."""

    codes: np.ndarray  # raw bytes, one array row per panel
    squared_norms: np.ndarray  # likewise
    step_count: int
    rows_per_panel: int
    rows_per_cache_block: int
    tile_address: int  # of the microkernel for `QUERIES_PER_TILE` queries
    single_query_address: int
    p: float


class PackedQueries(NamedTuple):
    """Query codes as a microkernel reads them."""

    codes: np.ndarray  # raw bytes, one array row per query
    squared_norms: np.ndarray


def get_zero_point(codes: np.ndarray) -> int:
    """Return the stored value that stands for 0."""
    return UINT8_ZERO_POINT if codes.dtype.char == "B" else 0


@kernel
def _offset_codes(
    codes: np.ndarray, offset: int, center: np.ndarray, out_codes: np.ndarray, out_squared_norms: np.ndarray
) -> None:
    column_count = codes.shape[1]
    for row in range(len(out_codes)):
        for column in range(column_count):
            out_codes[row, column] = codes[row, column] + offset
    for row in range(len(codes)):
        if codes.itemsize == 1 and MIN_INTEGER_COLUMNS <= column_count <= MAX_INTEGER_COLUMNS:
            out_squared_norms[row] = reductions.compute_squared_l2_integer(codes[row], center, column_count)
        else:
            out_squared_norms[row] = reductions.compute_squared_l2(codes[row], center, column_count)


@kernel
def _interleave_rows(words: np.ndarray, panels: np.ndarray) -> None:
    panel_count, step_count, rows_per_panel = panels.shape
    for panel in range(panel_count):
        for first_step in range(0, step_count, TRANSPOSE_BLOCK_STEPS):
            last_step = min(first_step + TRANSPOSE_BLOCK_STEPS, step_count)
            for row in range(rows_per_panel):
                for step in range(np.uint64(first_step), np.uint64(last_step)):
                    panels[panel, step, row] = words[np.uint64(panel * rows_per_panel + row), step]


def _convert_codes(
    codes: np.ndarray, microkernel: Microkernel, dtype: type, offset: int, center: np.ndarray | int
) -> PackedQueries:
    """Return `codes + offset` in `dtype`, padded to whole steps, with their squared distances from `center`."""
    count, column_count = codes.shape
    if dtype is np.float32:
        return PackedQueries(codes.view(np.uint8), np.zeros(count, np.int64))
    zero_point = get_zero_point(codes)
    padding = -column_count % microkernel.accumulate_op.columns_per_step
    is_unchanged = codes.dtype == dtype and offset == zero_point and not padding
    converted = np.empty((0 if is_unchanged else count, column_count + padding), dtype)
    if padding:
        converted[:, column_count:] = offset
    center_code = np.empty(column_count, codes.dtype)
    center_code[:] = center + zero_point
    squared_norms = np.empty(count, np.int64)
    _offset_codes(make_read_only(codes), offset - zero_point, center_code, converted, squared_norms)
    return PackedQueries((codes if is_unchanged else converted).view(np.uint8), squared_norms)


def pack_queries(codes: np.ndarray, microkernel: Microkernel, center: np.ndarray | int = 0) -> PackedQueries:
    """Pack query codes. Their squared norms are measured from `center`."""
    op = microkernel.accumulate_op
    packed = _convert_codes(codes, microkernel, op.query_dtype, op.query_offset, center)
    if microkernel.operation == "narrow_dot":  # its scores are halved
        step_words = packed.codes.view(f"u{op.columns_per_step}").repeat(op.query_copies, axis=1)
        return PackedQueries(step_words.view(np.uint8), packed.squared_norms >> 1)
    return packed


def pack_rows(
    codes: np.ndarray, microkernel: Microkernel, n_jobs: int | None = 1, order: np.ndarray | None = None, p: float = 2.0
) -> PackedRows:
    """Pack the rows that `order` lists, or all rows. The last row is repeated to fill the last panel."""
    op = microkernel.accumulate_op
    rows_per_panel = microkernel.rows_per_panel
    is_narrow = microkernel.operation == "narrow_dot"
    column_count = codes.shape[1]
    position_count = len(codes) if order is None else len(order)
    panel_count = divide_rounding_up(position_count, rows_per_panel)
    step_count = divide_rounding_up(column_count, op.columns_per_step)
    word_dtype = np.dtype(f"u{op.columns_per_step * np.dtype(op.row_dtype).itemsize}")
    panels = allocate_aligned((panel_count, step_count, rows_per_panel), word_dtype)
    squared_norms = np.empty((panel_count, rows_per_panel), np.uint16 if is_narrow else np.uint32)

    def pack_panels(start: int, stop: int) -> None:
        if order is None and stop * rows_per_panel <= position_count:
            block = codes[start * rows_per_panel : stop * rows_per_panel]
        else:
            positions = np.minimum(np.arange(start * rows_per_panel, stop * rows_per_panel), position_count - 1)
            block = codes.take(positions if order is None else order[positions], axis=0)
        # With s the queries' offset, storing Σ c(c + 2s) as a row's squared norm cancels s in the dot product.
        converted = _convert_codes(block, microkernel, op.row_dtype, op.row_offset, center=-op.query_offset)
        block_norms = converted.squared_norms.reshape(-1, rows_per_panel) - column_count * op.query_offset**2
        squared_norms[start:stop] = (block_norms + 1) >> 1 if is_narrow else block_norms
        _interleave_rows(make_read_only(converted.codes.view(word_dtype)), panels[start:stop])

    parallel_for(pack_panels, panel_count, divide_rounding_up(2 * get_rows_per_block(codes), rows_per_panel), n_jobs)
    panel_bytes = panels.reshape(panel_count, -1).view(np.uint8)
    panels_per_block = min(CACHE_BLOCK_BYTES // panel_bytes.shape[1], MAX_CACHE_BLOCK_ROWS // rows_per_panel)
    return PackedRows(
        codes=panel_bytes,
        squared_norms=squared_norms.view(np.uint8),
        step_count=step_count,
        rows_per_panel=rows_per_panel,
        rows_per_cache_block=rows_per_panel * max(1, panels_per_block),
        tile_address=microkernel.tile_address,
        single_query_address=microkernel.single_query_address,
        p=p,
    )


def allocate_tile_slots() -> np.ndarray:
    """Return the argument table of a microkernel: one slot per query of a tile."""
    return np.empty((QUERIES_PER_TILE, SLOT_FIELD_COUNT), np.int64)


@jit_inline
def set_tile_slot(
    slots: np.ndarray,
    slot: int,
    queries: PackedQueries,
    query: int,
    threshold: int,
    scores_address: int,
    mask_address: int,
) -> None:
    """Assign a query to a slot of the tile. A `scores_address` of 0 requests the candidate mask only."""
    slots[slot, SLOT_CODES] = get_address(queries.codes) + query * queries.codes.shape[1]
    slots[slot, SLOT_SQUARED_NORM] = queries.squared_norms[query]
    slots[slot, SLOT_THRESHOLD] = threshold
    slots[slot, SLOT_SCORES] = scores_address
    slots[slot, SLOT_CANDIDATE_MASK] = mask_address


@jit_inline
def run_microkernel(rows: PackedRows, first_position: int, row_count: int, slots: np.ndarray, slot_count: int) -> None:
    """Score `row_count` rows, starting at a panel boundary, for the first `slot_count` slots."""
    first_panel = first_position // rows.rows_per_panel
    codes_address = get_address(rows.codes) + first_panel * rows.codes.shape[1]
    norms_address = get_address(rows.squared_norms) + first_panel * rows.squared_norms.shape[1]
    panel_count = (row_count + rows.rows_per_panel - 1) // rows.rows_per_panel
    uses_full_tile = 2 * slot_count > QUERIES_PER_TILE
    if uses_full_tile:
        for unused_slot in range(slot_count, QUERIES_PER_TILE):
            for field in range(slots.shape[1]):
                slots[unused_slot, field] = slots[0, field]
    for slot in range(1 if uses_full_tile else slot_count):
        slot_address = get_address(slots) + slots.itemsize * SLOT_FIELD_COUNT * slot
        arguments = codes_address, norms_address, panel_count, rows.step_count, slot_address, rows.p
        call_int_cfunc(rows.tile_address if uses_full_tile else rows.single_query_address, arguments)


@single_signature
@kernel
def _write_all_scores(
    rows: PackedRows, queries: PackedQueries, slots: np.ndarray, unused_mask: np.ndarray, out: np.ndarray
) -> None:
    query_count, position_count = out.shape
    for position in range(0, position_count, rows.rows_per_cache_block):
        row_count = min(rows.rows_per_cache_block, position_count - position)
        for first_query in range(0, query_count, QUERIES_PER_TILE):
            slot_count = min(QUERIES_PER_TILE, query_count - first_query)
            for slot in range(slot_count):
                query = first_query + slot
                scores_address = get_address(out) + out.itemsize * (query * position_count + position)
                set_tile_slot(slots, slot, queries, query, 0, scores_address, get_address(unused_mask))
            run_microkernel(rows, position, row_count, slots, slot_count)


def compute_all_scores(rows: PackedRows, queries: PackedQueries) -> np.ndarray:
    """Return the uint32 score of every query for every position, including the padding of the last panel."""
    scores = np.empty((len(queries.codes), len(rows.codes) * rows.rows_per_panel), np.uint32)
    unused_mask = np.empty(MAX_CACHE_BLOCK_ROWS // MASK_WORD_BITS, np.int64)
    _write_all_scores(rows, queries, allocate_tile_slots(), unused_mask, scores)
    return scores
