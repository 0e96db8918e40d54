"""The growth of one boosting tree from histograms. All classes share its splits, and have their own leaf scores."""

from typing import NamedTuple

import numpy as np

from nearkin.features.learned.encoders import compute_bin_edges
from nearkin.features.learned.forest import LEAF_COUNT, SPLIT_COUNT
from nearkin.runtime.jit import jit_inline, kernel, single_signature

MAX_BINS_PER_COLUMN = 256
MIN_BINS_PER_COLUMN = 16
MAX_TOTAL_BINS = 4096
MIN_ROWS_PER_BIN = 16


class BinnedRows(NamedTuple):
    """Rows as bin indices. Column c owns the global bins in `range(column_offsets[c], column_offsets[c + 1])`.

    `sparse_bins` omits each column's most frequent bin, whose sums follow by subtraction. So the zeros of one-hot
    columns cost nothing.
    """

    column_offsets: np.ndarray
    default_bins: np.ndarray  # global
    thresholds: np.ndarray  # by global bin: the values in this bin and below are <= its threshold
    local_bins: np.ndarray  # uint8, of shape (columns, rows)
    row_offsets: np.ndarray
    sparse_bins: np.ndarray  # global; row r owns sparse_bins[row_offsets[r]:row_offsets[r + 1]]


class TreeParams(NamedTuple):
    min_leaf_rows: int
    l2_penalty: float


class TreeWorkspace(NamedTuple):
    """The last axis of the sums holds each score's gradient, then the mean Hessian, then the row count."""

    histogram: np.ndarray  # of shape (bins, scores + 2)
    node_sums: np.ndarray
    left_sums: np.ndarray
    node_ranges: np.ndarray  # each node's (start, stop) in the row indices
    row_buffer: np.ndarray


def bin_rows(rows: np.ndarray) -> BinnedRows:
    row_count, column_count = rows.shape
    distinct_values = [np.unique(column) for column in rows.T]
    numeric_count = sum(len(values) > 2 for values in distinct_values)
    max_bin_count = min(MAX_TOTAL_BINS // max(numeric_count, 1), row_count // MIN_ROWS_PER_BIN)
    max_bin_count = min(max(max_bin_count, MIN_BINS_PER_COLUMN), MAX_BINS_PER_COLUMN)
    local_bins = np.empty((column_count, row_count), np.uint8)
    thresholds = []
    for index, values in enumerate(distinct_values):
        edges = compute_bin_edges(rows[:, index], values, max_bin_count - 1)[:-1]
        midpoints = edges / 2 + values[np.searchsorted(values, edges) + 1] / 2
        local_bins[index] = np.searchsorted(midpoints, rows[:, index])
        thresholds.append(np.append(midpoints, np.inf))
    column_offsets = np.cumsum([0, *map(len, thresholds)])
    local_default_bins = np.array([np.bincount(bins).argmax() for bins in local_bins])
    is_stored = local_default_bins != local_bins.T
    global_bins = local_bins.T + column_offsets[:-1].astype(np.uint32)
    return BinnedRows(
        column_offsets=column_offsets,
        default_bins=column_offsets[:-1] + local_default_bins,
        thresholds=np.concatenate(thresholds),
        local_bins=local_bins,
        row_offsets=np.append(0, np.cumsum(is_stored.sum(axis=1))),
        sparse_bins=global_bins[is_stored],
    )


def allocate_tree_workspace(binned: BinnedRows, score_count: int) -> TreeWorkspace:
    return TreeWorkspace(
        histogram=np.empty((len(binned.thresholds), score_count + 2), np.float32),
        node_sums=np.empty(score_count + 2),
        left_sums=np.empty(score_count + 2),
        node_ranges=np.empty((SPLIT_COUNT + LEAF_COUNT, 2), np.int64),
        row_buffer=np.empty(binned.local_bins.shape[1], np.int64),
    )


@single_signature
@kernel
def grow_tree(
    binned: BinnedRows,
    row_indices: np.ndarray,
    row_stats: np.ndarray,
    hessians: np.ndarray,
    column_masks: np.ndarray,
    params: TreeParams,
    workspace: TreeWorkspace,
    columns: np.ndarray,
    thresholds: np.ndarray,
    leaf_scores: np.ndarray,
) -> None:
    """Write one tree's `columns`, `thresholds` and Newton steps `leaf_scores`. `row_indices` is reordered.

    `row_stats` has one row per training row, laid out like the workspace's sums. Node i may split on the columns in
    `column_masks[i]`.
    """
    ranges = workspace.node_ranges
    ranges[0, 0] = 0
    ranges[0, 1] = len(row_indices)
    for node in range(SPLIT_COUNT):
        start = ranges[node, 0]
        stop = middle = ranges[node, 1]
        columns[node] = 0
        thresholds[node] = np.inf
        if stop - start >= 2 * params.min_leaf_rows:
            _fill_histogram(binned, row_indices[start:stop], row_stats, workspace)
            column, last_left_bin = _find_best_split(binned, column_masks[node], params, workspace)
            if column >= 0:
                columns[node] = column
                thresholds[node] = binned.thresholds[last_left_bin]
                local_bin = last_left_bin - binned.column_offsets[column]
                middle = start + _partition_rows(
                    row_indices[start:stop], binned.local_bins[column], local_bin, workspace
                )
        ranges[2 * node + 1, 0] = start
        ranges[2 * node + 1, 1] = ranges[2 * node + 2, 0] = middle
        ranges[2 * node + 2, 1] = stop

    for leaf in range(LEAF_COUNT):
        leaf_rows = row_indices[ranges[SPLIT_COUNT + leaf, 0] : ranges[SPLIT_COUNT + leaf, 1]]
        for score_index in range(leaf_scores.shape[1]):
            gradient_sum = hessian_sum = 0.0
            for row_index in leaf_rows:
                gradient_sum += row_stats[row_index, score_index]
                hessian_sum += hessians[row_index, score_index]
            leaf_scores[leaf, score_index] = -gradient_sum / (hessian_sum + params.l2_penalty)


@jit_inline
def _fill_histogram(
    binned: BinnedRows, row_indices: np.ndarray, row_stats: np.ndarray, workspace: TreeWorkspace
) -> None:
    """Sum the rows' statistics into `node_sums`, and into every bin except the default ones."""
    histogram = workspace.histogram
    width = histogram.shape[1]
    for bin_index in range(len(histogram)):
        for stat in range(width):
            histogram[bin_index, stat] = 0
    for stat in range(width):
        workspace.node_sums[stat] = 0
    for row_index in row_indices:
        stats = row_stats[row_index]
        bins = binned.sparse_bins[binned.row_offsets[row_index] : binned.row_offsets[row_index + 1]]
        for stat in range(width):
            workspace.node_sums[stat] += stats[stat]
        if width == 3:  # a single score, unrolled
            gradient, hessian, count = stats[0], stats[1], stats[2]
            for position in range(len(bins)):
                histogram[bins[position], 0] += gradient
                histogram[bins[position], 1] += hessian
                histogram[bins[position], 2] += count
        else:
            for position in range(len(bins)):
                sums = histogram[bins[position]]
                for stat in range(width):
                    sums[stat] += stats[stat]


@jit_inline
def _find_best_split(
    binned: BinnedRows, column_mask: np.ndarray, params: TreeParams, workspace: TreeWorkspace
) -> tuple[int, int]:
    """Return the column and the last left bin that maximize Σ gradient² / Hessian over both sides, or -1 for each."""
    histogram, node_sums, left_sums, _, _ = workspace
    width = len(node_sums)
    hessian = width - 2
    count = width - 1
    best_score = 0.0
    for stat in range(hessian):
        best_score += node_sums[stat] ** 2 / (node_sums[hessian] + params.l2_penalty)
    best_column = best_bin = -1
    for column in range(len(column_mask)):
        if not column_mask[column]:
            continue
        start = binned.column_offsets[column]
        stop = binned.column_offsets[column + 1]
        for stat in range(width):
            default_sum = node_sums[stat]
            for bin_index in range(start, stop):
                default_sum -= histogram[bin_index, stat]
            histogram[binned.default_bins[column], stat] = default_sum
            left_sums[stat] = 0
        for bin_index in range(start, stop - 1):
            if histogram[bin_index, count] == 0:
                continue
            for stat in range(width):
                left_sums[stat] += histogram[bin_index, stat]
            if node_sums[count] - left_sums[count] < params.min_leaf_rows:
                break
            if left_sums[count] >= params.min_leaf_rows:
                left_term = right_term = 0.0
                for stat in range(hessian):
                    left_term += left_sums[stat] ** 2
                    right_term += (node_sums[stat] - left_sums[stat]) ** 2
                score = left_term / (left_sums[hessian] + params.l2_penalty)
                score += right_term / (node_sums[hessian] - left_sums[hessian] + params.l2_penalty)
                if score > best_score:
                    best_score = score
                    best_column = column
                    best_bin = bin_index
    return best_column, best_bin


@jit_inline
def _partition_rows(row_indices: np.ndarray, bins: np.ndarray, last_left_bin: int, workspace: TreeWorkspace) -> int:
    """Stably move the left child's rows to the front, without branching, and return their number."""
    left_count = right_count = 0
    for position in range(len(row_indices)):
        row_index = row_indices[position]
        row_indices[left_count] = workspace.row_buffer[right_count] = row_index
        goes_left = bins[row_index] <= last_left_bin
        left_count += goes_left
        right_count += not goes_left
    for position in range(right_count):
        row_indices[left_count + position] = workspace.row_buffer[position]
    return left_count
