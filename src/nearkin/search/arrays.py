"""Array utilities shared by the search code: aligned allocation, block sizes and deterministic sampling."""

import ctypes
import math
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from scipy.sparse import csr_array

type Rows = np.ndarray | csr_array
"""A validated matrix with one vector per row."""

BYTE_DTYPES = (np.dtype(np.uint8), np.dtype(np.int8))
CACHE_LINE_BYTES = 64
VALUES_PER_BLOCK = 2**18  # a block of this many values stays in the L2 cache
MIN_ALIGNED_BYTES = 2**14  # aligning a smaller array costs more than it saves
GOLDEN_RATIO_CONJUGATE = 0.618034


def divide_rounding_up(numerator: int, denominator: int) -> int:
    """Return the ceiling of an integer quotient."""
    return -(-numerator // denominator)


def round_up(value: int, multiple: int) -> int:
    """Return the smallest multiple of `multiple` that is at least `value`."""
    return value + -value % multiple


def allocate_aligned(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """Return an uninitialized array that starts at a cache line, so that vector loads do not straddle two."""
    byte_count = math.prod(shape) * dtype.itemsize
    if byte_count < MIN_ALIGNED_BYTES:
        return np.empty(shape, dtype)
    buffer = np.empty(byte_count + CACHE_LINE_BYTES, np.uint8)
    address = ctypes.addressof(ctypes.c_char.from_buffer(buffer.data))
    return np.ndarray(shape, dtype, buffer, -address % CACHE_LINE_BYTES)


def make_read_only(array: np.ndarray) -> np.ndarray:
    """Return a read-only view. Numba compiles separately for writable arrays, so kernel inputs are normalized."""
    view = array.view(np.ndarray)
    view.setflags(write=False)
    return view


def get_rows_per_block(array: np.ndarray) -> int:
    """Return how many rows of `array` make a block that stays in the cache."""
    return VALUES_PER_BLOCK // array.shape[1] or 1


def sample_rows(rows: np.ndarray, count: int, skip: int = 0) -> np.ndarray:
    """Return up to `count` rows in a low-discrepancy order, so that every prefix is an even sample too.

    The first `skip` rows of that order are omitted, which gives samples that do not overlap.
    """
    stride = round(GOLDEN_RATIO_CONJUGATE * len(rows))
    while math.gcd(stride, len(rows)) > 1:
        stride += 1
    positions = np.arange(skip, skip + min(count, len(rows)))
    return make_read_only(rows.take(positions * stride % len(rows), axis=0))


def take_rows[RowsT: Rows](rows: RowsT, row_indices: np.ndarray) -> RowsT:
    """Return a copy of the selected rows, in the form that searchers take."""
    if isinstance(rows, np.ndarray):
        return make_read_only(rows.take(row_indices, axis=0))  # type: ignore[return-value]
    return rows[row_indices]
