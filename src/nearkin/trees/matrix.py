"""A uint8, float32 or float64 matrix behind one Numba type, so that each kernel is compiled only once."""

from typing import NamedTuple

import numpy as np

from nearkin.runtime.jit import jit_inline
from nearkin.search.arrays import make_read_only

# Read-only, because Numba compiles a second specialization for an array that differs only in being writable.
_EMPTY_BUFFERS = [make_read_only(np.empty(0, dtype)) for dtype in (np.uint8, np.float32, np.float64)]
SUPPORTED_DTYPES = tuple(buffer.dtype for buffer in _EMPTY_BUFFERS)


class MatrixView(NamedTuple):
    """A strided view of the encoded features. Exactly one of the three flat buffers is not empty.

    A category is stored as its index, and a missing value as NaN. Strides are in elements.
    """

    uint8: np.ndarray
    float32: np.ndarray
    float64: np.ndarray
    row_stride: int
    column_stride: int


def create_matrix_view(matrix: np.ndarray) -> MatrixView:
    """Wrap a matrix of one of `SUPPORTED_DTYPES`. It is copied only if it is unaligned or not contiguous."""
    strides = (1, len(matrix)) if matrix.flags.f_contiguous else (matrix.shape[1], 1)
    flat = make_read_only(np.require(np.asarray(matrix).ravel("A"), requirements="A"))
    uint8, float32, float64 = (flat if empty.dtype == flat.dtype else empty for empty in _EMPTY_BUFFERS)
    return MatrixView(uint8, float32, float64, *strides)


@jit_inline
def get_value(matrix: MatrixView, row_index: int, feature: int) -> float:
    """Return `matrix[row_index, feature]` as float64."""
    offset = np.uint64(row_index * matrix.row_stride + feature * matrix.column_stride)  # unsigned: no wraparound check
    if len(matrix.float64):
        return matrix.float64[offset]
    return float(matrix.uint8[offset]) if len(matrix.uint8) else float(matrix.float32[offset])
