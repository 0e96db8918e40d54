"""Selecting rows, within a memory budget if they are in a memory-mapped file."""

from collections.abc import Iterator

import numpy as np

from nearkin.runtime.memory_maps import DEFAULT_MEMORY_BUDGET, get_memory_map, release_pages, validate_mapped_file
from nearkin.workflow.spilling import concatenate_blocks
from nearkin.workflow.type_aliases import Rows
lazy from nearkin.search.memory_budget import parse_memory_size

# Reading one row can map the whole huge page around it, so scattered rows use far more memory than their size.
HUGE_PAGE_BYTES = 2**21
HUGE_PAGES_PER_BLOCK = 2

MAX_IN_MEMORY_BUDGET_FRACTION = 1 / 16  # a search of the subset needs the rest


def take_rows(rows: Rows, indices: np.ndarray, memory: str | None) -> Rows:
    """Return `rows[indices]`. A subset of a memory map that is large for the budget `memory` is mapped too."""
    if isinstance(rows, list):
        return [rows[index] for index in indices]
    if hasattr(rows, "iloc"):
        return rows.iloc[indices]
    if (np.diff(indices) == 1).all():
        return rows[indices[0] : indices[-1] + 1]
    if not isinstance(rows, np.ndarray) or get_memory_map(rows) is None:
        return rows[indices]
    max_bytes = MAX_IN_MEMORY_BUDGET_FRACTION * (parse_memory_size(memory) or DEFAULT_MEMORY_BUDGET)
    return concatenate_blocks(_iterate_blocks(rows, indices), len(indices), max_bytes)


def get_budget_bytes(rows: Rows, memory: str | None) -> int | None:
    """Return the budget for work on `rows`. By default, only memory-mapped rows have one."""
    if memory:
        return parse_memory_size(memory)
    return DEFAULT_MEMORY_BUDGET if isinstance(rows, np.ndarray) and get_memory_map(rows) is not None else None


def _iterate_blocks(rows: np.ndarray, indices: np.ndarray) -> Iterator[np.ndarray]:
    """Yield `rows[indices]` in blocks that each touch a few huge pages, and release those pages."""
    validate_mapped_file(rows)
    page_numbers = indices * rows[0].nbytes // HUGE_PAGE_BYTES
    page_changes = np.flatnonzero(np.diff(page_numbers)) + 1
    for block_indices in np.split(indices, page_changes[::HUGE_PAGES_PER_BLOCK]):
        block = np.ascontiguousarray(rows[block_indices])
        release_pages(rows)
        yield block
    validate_mapped_file(rows)
