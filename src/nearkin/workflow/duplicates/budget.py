"""Keeping the arrays of descriptors within a memory budget. No result depends on the budget."""

import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from nearkin.runtime.memory_maps import release_pages
from nearkin.workflow.spilling import concatenate_blocks
from nearkin.workflow.subsets import take_rows

ARRAY_FRACTION = 1 / 16  # of the budget, for each array that stays in memory
INDEX_FRACTION = 1 / 4  # for each of the two indexes
MIN_INDEX_BYTES = 2**21
BUDGET_BYTES_PER_QUERY = 8192  # a query's neighbors and their differences take up to half of this
MIN_QUERIES_PER_BATCH = 256
ROWS_PER_GATHER = 2048


@dataclass(frozen=True)
class MemoryBudget:
    byte_count: int | None  # None means no limit

    @property
    def index_bytes(self) -> int | None:
        return None if self.byte_count is None else max(MIN_INDEX_BYTES, int(INDEX_FRACTION * self.byte_count))

    def concatenate_blocks(self, blocks: Iterable[np.ndarray], row_count: int) -> np.ndarray:
        max_bytes = None if self.byte_count is None else ARRAY_FRACTION * self.byte_count
        return concatenate_blocks(blocks, row_count, max_bytes)

    def split_queries(self, positions: np.ndarray) -> Iterator[np.ndarray]:
        batch_size = max(MIN_QUERIES_PER_BATCH, (self.byte_count or sys.maxsize) // BUDGET_BYTES_PER_QUERY)
        return split_into_blocks(positions, batch_size)


def split_into_blocks(values: np.ndarray, block_size: int) -> Iterator[np.ndarray]:
    return (values[start : start + block_size] for start in range(0, len(values), block_size))


def gather_rows(array: np.ndarray, indices: np.ndarray | slice) -> np.ndarray:
    """Return `array[indices]` in memory, and release the pages of a read-only memory map."""
    if array.flags.writeable:
        return array[indices]
    if isinstance(indices, slice) or not indices.size:
        rows = np.array(array[indices])
    else:
        # In ascending order, scattered rows are read a few pages at a time.
        sorted_indices, positions = np.unique(indices, return_inverse=True)
        rows = np.asarray(take_rows(array, sorted_indices, None))[positions]
    release_pages(array)
    return rows


def iterate_gathered_rows(array: np.ndarray, indices: np.ndarray) -> Iterator[np.ndarray]:
    return (gather_rows(array, block) for block in split_into_blocks(indices, ROWS_PER_GATHER))
