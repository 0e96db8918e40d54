"""Array utilities for the flat, offset-indexed structures of a tree."""

import numpy as np


def compute_offsets(lengths: np.ndarray) -> np.ndarray:
    """Return the exclusive prefix sums of `lengths`, followed by their total, like a CSR matrix's `indptr`."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def concatenate_ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Concatenate `arange(start, start + length)` for each pair."""
    offsets = compute_offsets(lengths)
    return np.repeat(starts - offsets[:-1], lengths) + np.arange(offsets[-1])


def reserve_capacity(array: np.ndarray, min_length: int) -> np.ndarray:
    """Return the 1-D array if it has `min_length` elements, or else a zero-padded copy of twice that length."""
    if min_length <= len(array):
        return array
    resized = np.zeros(2 * min_length, array.dtype)
    resized[: len(array)].view(np.uint8)[:] = array.view(np.uint8)  # NumPy would copy records field by field
    return resized
