"""Iteration over the rows of an array that may be a memory-mapped file larger than memory."""

import sys
from collections.abc import Iterator

import numpy as np

from nearkin.runtime.memory_maps import release_pages, validate_mapped_file


def iterate_row_blocks(
    array: np.ndarray, block_bytes: int, max_row_count: int = sys.maxsize
) -> Iterator[tuple[int, np.ndarray]]:
    """Yield (index of the first row, rows) for consecutive blocks of about `block_bytes`.

    If `array` is memory-mapped, its pages are released after each block, and a modified file raises `InputError`.
    """
    rows_per_block = min(max_row_count, max(1, block_bytes * len(array) // max(1, array.nbytes)))
    validate_mapped_file(array)
    for start in range(0, len(array), rows_per_block):
        yield start, array[start : start + rows_per_block]
        validate_mapped_file(array)
        if len(array) > rows_per_block:
            release_pages(array)
