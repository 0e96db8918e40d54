"""Building a kd-tree by median splits. All leaves have about the same size, so the tree is balanced on any data.

Nodes are numbered as in a binary heap: the root is 1, and node i has the children 2i and 2i + 1. The nodes 8g to
8g + 7, which descend from node g, form group g; a search tests a group's eight boxes with one vector operation. Equal
coordinates are ordered by row index.
"""

from typing import NamedTuple

import numpy as np

from nearkin.runtime.jit import jit_inline, kernel, single_signature
from nearkin.runtime.threads import parallel_for, resolve_thread_count
from nearkin.search.arrays import allocate_aligned, divide_rounding_up
from nearkin.search.config import SPLIT_RULES
from nearkin.search.selection.sorting import select_nth
from nearkin.simd.bounding_boxes import FANOUT

MAX_LEAF_SIZE = 32
LEVELS_PER_GROUP = 3  # log2 of FANOUT
LANE_MASK = FANOUT - 1
LOWER, UPPER = range(2)
VARIANCE_RULE = SPLIT_RULES.index("variance")
CYCLIC_RULE = SPLIT_RULES.index("cyclic")
SPLIT_SAMPLE_SIZE = 48
MAX_CACHED_VALUES = 2**16
MIN_PARALLEL_ROWS = 4096


class KdTree(NamedTuple):
    """The arrays of a tree. Leaf j is node `len(row_indices) + j`."""

    points: np.ndarray  # [vector of a leaf][column][lane], padded with NaN
    row_indices: np.ndarray  # [leaf][position]
    boxes: np.ndarray  # [group][column][LOWER or UPPER][lane]
    min_row_indices: np.ndarray  # the lowest row index below each node
    split_axes: np.ndarray  # of each internal node


class _PointRange(NamedTuple):
    """Consecutive positions in the tree's order."""

    points: np.ndarray
    order: np.ndarray  # the index into `points` at each position
    keys: np.ndarray  # workspace
    first_position: int
    total_count: int  # of the whole tree


@jit_inline
def _get_node_range(point_range: _PointRange, node: int, depth: int) -> tuple[int, int]:
    """Return the positions of a node's points, relative to the range."""
    rank = node - (1 << depth)
    start = rank * point_range.total_count >> depth
    stop = (rank + 1) * point_range.total_count >> depth
    return start - point_range.first_position, stop - point_range.first_position


@jit_inline
def _choose_split_axis(point_range: _PointRange, start: int, stop: int, split_rule: int) -> int:
    """Return the axis with the largest range or variance in a sample of a node's points."""
    stride = max(3, (stop - start) // SPLIT_SAMPLE_SIZE) | 1
    best_axis = 0
    best_dispersion = -1.0
    for axis in range(point_range.points.shape[1]):
        minimum = maximum = origin = point_range.points[point_range.order[start], axis]
        total = sum_of_squares = count = 0.0
        for position in range(start, stop, stride):
            value = point_range.points[np.uint64(point_range.order[np.uint64(position)]), axis]
            minimum = min(minimum, value)
            maximum = max(maximum, value)
            if split_rule == VARIANCE_RULE:
                total += value - origin
                sum_of_squares += (value - origin) ** 2
                count += 1
        dispersion = sum_of_squares - total * total / count if split_rule == VARIANCE_RULE else maximum - minimum
        if dispersion > best_dispersion:
            best_axis = axis
            best_dispersion = dispersion
    return best_axis


@single_signature
@kernel
def _split_levels(
    point_range: _PointRange, root: int, root_depth: int, level_count: int, split_rule: int, split_axes: np.ndarray
) -> None:
    """Split `root` and its descendants, for `level_count` levels."""
    for level in range(level_count):
        depth = root_depth + level
        for node in range(root << level, (root + 1) << level):
            start, stop = _get_node_range(point_range, node, depth)
            if split_rule == CYCLIC_RULE:
                axis = depth % point_range.points.shape[1]
            else:
                axis = _choose_split_axis(point_range, start, stop, split_rule)
            split_axes[node] = axis
            for position in range(np.uint64(start), np.uint64(stop)):
                point_range.keys[position] = point_range.points[np.uint64(point_range.order[position]), np.uint64(axis)]
            median_position = _get_node_range(point_range, 2 * node, depth + 1)[1]
            select_nth(point_range.keys, point_range.order, start, stop, median_position)


@single_signature
@kernel
def _fill_leaves(
    point_range: _PointRange, row_indices: np.ndarray, first_node: int, stop_node: int, depth: int, tree: KdTree
) -> None:
    """Store the points and bounding boxes of a range of leaf nodes."""
    leaf_count, leaf_capacity = tree.row_indices.shape
    for node in range(first_node, stop_node):
        start, stop = _get_node_range(point_range, node, depth)
        leaf = node - leaf_count
        min_row = point_range.total_count
        for position in range(start, stop):
            row = row_indices[point_range.order[position]]
            tree.row_indices[leaf, position - start] = row
            min_row = min(min_row, row)
        tree.min_row_indices[node] = min_row
        for column in range(point_range.points.shape[1]):
            minimum, maximum = np.inf, -np.inf
            for offset in range(leaf_capacity):
                value = np.nan
                if start + offset < stop:
                    value = point_range.points[np.uint64(point_range.order[start + offset]), column]
                vector = np.uint64(leaf * leaf_capacity + offset) >> LEVELS_PER_GROUP
                tree.points[vector, column, offset & LANE_MASK] = value
                minimum = value if value < minimum else minimum  # a comparison, so that NaN is ignored
                maximum = value if value > maximum else maximum
            tree.boxes[node >> LEVELS_PER_GROUP, column, LOWER, node & LANE_MASK] = minimum
            tree.boxes[node >> LEVELS_PER_GROUP, column, UPPER, node & LANE_MASK] = maximum


@single_signature
@kernel
def _merge_child_boxes(boxes: np.ndarray, min_row_indices: np.ndarray) -> None:
    for node in range(len(min_row_indices) // 2 - 1, 0, -1):
        group, lane = node >> LEVELS_PER_GROUP, node & LANE_MASK
        child_group, left = 2 * node >> LEVELS_PER_GROUP, 2 * node & LANE_MASK
        for column in range(boxes.shape[1]):
            children = boxes[child_group, column]
            boxes[group, column, LOWER, lane] = min(children[LOWER, left], children[LOWER, left + 1])
            boxes[group, column, UPPER, lane] = max(children[UPPER, left], children[UPPER, left + 1])
        min_row_indices[node] = min(min_row_indices[2 * node], min_row_indices[2 * node + 1])


def _allocate_tree(row_count: int, column_count: int, height: int) -> KdTree:
    leaf_count = 1 << height
    vectors_per_leaf = divide_rounding_up(row_count, FANOUT * leaf_count)
    group_count = divide_rounding_up(2 * leaf_count, FANOUT)
    tree = KdTree(
        points=allocate_aligned((leaf_count * vectors_per_leaf, column_count, FANOUT), np.dtype(np.float64)),
        row_indices=np.empty((leaf_count, vectors_per_leaf * FANOUT), np.int32),
        boxes=allocate_aligned((group_count, column_count, 2, FANOUT), np.dtype(np.float64)),
        min_row_indices=np.empty(2 * leaf_count, np.int32),
        split_axes=np.empty(leaf_count, np.int32),
    )
    tree.boxes[0] = 0  # there is no node 0, but its lane is read
    return tree


def build_kd_tree(points: np.ndarray, split: str, n_jobs: int | None) -> KdTree:
    """Build the tree of float64 `points`. The top levels are split breadth first, then each subtree is one task."""
    row_count, column_count = points.shape
    split_rule = SPLIT_RULES.index(split)
    height = ((row_count - 1) // MAX_LEAF_SIZE).bit_length()
    tree = _allocate_tree(row_count, column_count, height)
    all_points = _PointRange(points, np.arange(row_count), np.empty(row_count), 0, row_count)
    depth = 0

    def split_node(rank: int, _stop: int) -> None:
        _split_levels(all_points, (1 << depth) + rank, depth, 1, split_rule, tree.split_axes)

    def build_subtree(rank: int, _stop: int) -> None:
        root = (1 << depth) + rank
        if depth:  # work on a copy of the subtree's points, which fits in the cache
            start, stop = _get_node_range(all_points, root, depth)
            row_indices = all_points.order[start:stop]
            local_points = points.take(row_indices, axis=0)
            subtree = _PointRange(local_points, np.arange(stop - start), all_points.keys[start:stop], start, row_count)
        else:
            row_indices = np.arange(row_count)
            subtree = all_points
        level_count = height - depth
        _split_levels(subtree, root, depth, level_count, split_rule, tree.split_axes)
        _fill_leaves(subtree, row_indices, root << level_count, (root + 1) << level_count, height, tree)

    thread_count = resolve_thread_count(n_jobs) if row_count > MIN_PARALLEL_ROWS else 1
    while depth < height and (points.size >> depth > MAX_CACHED_VALUES or 1 << depth < thread_count):
        parallel_for(split_node, 1 << depth, 1, n_jobs)
        depth += 1
    parallel_for(build_subtree, 1 << depth, 1, n_jobs, "Indexing")
    _merge_child_boxes(tree.boxes, tree.min_row_indices)
    return tree
