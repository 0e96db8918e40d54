"""Building an array from blocks, in a temporary file if it is too large for a memory budget."""

import tempfile
from collections.abc import Iterable
from itertools import chain

import numpy as np

from nearkin.runtime.files import get_cache_directory


def concatenate_blocks(blocks: Iterable[np.ndarray], row_count: int, max_bytes: float | None) -> np.ndarray:
    """Concatenate `row_count` rows. If they exceed `max_bytes`, return a read-only map of a temporary file."""
    blocks = iter(blocks)
    first_block = next(blocks)
    blocks = chain([first_block], blocks)
    if max_bytes is None or row_count * first_block[0].nbytes <= max_bytes:
        return np.concatenate(list(blocks))
    directory = get_cache_directory("rows")  # the system's temporary directory may be backed by memory
    directory.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryFile(dir=directory) as file:
        file.writelines(np.ascontiguousarray(block).data for block in blocks)
        file.flush()
        return np.memmap(file, first_block.dtype, "r", shape=(row_count, *first_block.shape[1:]))
