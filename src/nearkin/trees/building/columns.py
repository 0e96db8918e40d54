"""A feature's values at a node in ascending order, without sorting at each node.

A *binned* feature has at most 256 distinct values. It is stored as one byte per row, and a node's entries fill a
histogram over (value, class). Every other feature is *sorted* once, and each split partitions its list stably.
Either way, the splitters receive a list of items by ascending rank, with missing values last.
"""

from typing import NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from nearkin.runtime.jit import jit_inline
from nearkin.trees.building.level import ENTRY_DTYPE, ITEM_DTYPE, Level
from nearkin.trees.matrix import MatrixView, get_value

COLUMN_INFO_DTYPE = np.dtype(
    [
        ("missing_rank", "i8"),  # equal to the number of distinct values
        ("sorted_index", "i8"),  # among the sorted features, or -1 if it is binned
        ("categorical_index", "i8"),  # among the categorical features, or -1 if it is numeric
    ],
    align=True,
)


class Columns(NamedTuple):
    """The prepared features. The rows of `ranks` and `distinct_values` are filled only for binned features."""

    info: np.ndarray  # COLUMN_INFO_DTYPE
    ranks: np.ndarray  # uint8, of shape (features, rows)
    distinct_values: np.ndarray  # of shape (features, 256), by rank
    matrix: MatrixView


class Histogram(NamedTuple):
    """One thread's histogram. All bins are zero between uses."""

    bins: np.ndarray  # ENTRY_DTYPE, at rank * class_count + class_index
    occupancy: np.ndarray  # a bitset of the bins that are not empty
    items: np.ndarray  # ITEM_DTYPE
    class_count: int


def allocate_histogram(columns: Columns, row_count: int, class_count: int) -> Histogram:
    rank_count = int(columns.info["missing_rank"].max(initial=0, where=columns.info["sorted_index"] < 0)) + 1
    bins = np.zeros((rank_count, class_count), ENTRY_DTYPE)
    bins["row_index"] = np.arange(rank_count)[:, None]
    bins["class_index"] = np.arange(class_count)
    occupancy = np.zeros(bins.size // 64 + 1, np.uint64)
    return Histogram(bins.ravel(), occupancy, np.zeros(row_count + 2, ITEM_DTYPE), class_count)


@jit_inline
def get_sorted_items(
    columns: Columns, feature: int, level: Level, node_index: int, histogram: Histogram
) -> tuple[np.ndarray, np.ndarray]:
    """Return the node's items and the entries or bins that they index. Call `clear_histogram` afterwards."""
    column = columns.info[feature]
    start = level.offsets[node_index]
    stop = level.offsets[node_index + 1]
    if column.sorted_index >= 0:
        return level.sorted_items[column.sorted_index][start:stop], level.entries
    item_count = _fill_histogram(
        column, columns.ranks[feature], level.row_indices[start:stop], level.entries[start:stop], histogram
    )
    return histogram.items[:item_count], histogram.bins


@jit_inline
def clear_histogram(column: np.record, items: np.ndarray, entries: np.ndarray) -> None:
    """Zero the bins that `get_sorted_items` filled, if the feature is binned."""
    if column.sorted_index < 0:
        for item in items:
            histogram_bin = entries[item.entry_index]
            histogram_bin.summand = histogram_bin.weight = histogram_bin.size = 0.0


@jit_inline
def get_item_value(columns: Columns, feature: int, item: np.record, entries: np.ndarray) -> float:
    if columns.info[feature].sorted_index < 0:
        return columns.distinct_values[feature, item.rank]
    return get_value(columns.matrix, entries[item.entry_index].row_index, feature)


@jit_inline
def _fill_histogram(
    column: np.record, ranks: np.ndarray, row_indices: np.ndarray, entries: np.ndarray, histogram: Histogram
) -> int:
    """Add the entries to the histogram, list its occupied bins in `histogram.items`, and return their number.

    Entries with a numeric feature's lowest value, such as an image's background, are never right of a cut. They are
    skipped, and represented by one item with zero weight.
    """
    bins, occupancy, items, class_count = histogram
    min_rank = 1 if column.categorical_index < 0 else 0
    selected_count = np.uint64(0)
    for position in range(len(entries)):  # branchless compaction
        rank = ranks[row_indices[position]]
        items[selected_count].rank = rank
        items[selected_count].entry_index = position
        selected_count += np.uint64(rank >= min_rank)
    if selected_count == 0:
        return 0

    for position in range(np.int64(selected_count)):
        entry = entries[items[position].entry_index]
        index = np.uint64(items[position].rank * class_count + entry.class_index)
        occupancy[index >> np.uint64(6)] |= np.uint64(1) << (index & np.uint64(63))
        bins[index].summand += entry.summand
        bins[index].weight += entry.weight
        bins[index].size += entry.size

    items[0].rank = items[0].entry_index = 0
    item_count = 1 if np.int64(selected_count) < len(entries) else 0
    bin_count = min((column.missing_rank + 1) * class_count, len(bins))
    for word_index in range((bin_count + 63) >> 6):
        bits = occupancy[word_index]
        occupancy[word_index] = 0
        while bits:
            bin_index = word_index * 64 + np.int64(trailing_zeros(bits))  # type: ignore[call-arg]
            items[item_count].rank = bins[bin_index].row_index
            items[item_count].entry_index = bin_index
            item_count += 1
            bits &= bits - np.uint64(1)
    return item_count
