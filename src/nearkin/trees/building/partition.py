"""Kernels that apply a level's splits: they assign entries to the children, and build the next level from them."""

import numpy as np

from nearkin.runtime.jit import jit_inline, kernel, single_signature
from nearkin.trees.building.criteria import compute_class_impurity
from nearkin.trees.building.level import SQUARED_ERROR, GrowthParams, Level
from nearkin.trees.matrix import MatrixView, get_value
from nearkin.trees.tree import ALL_BRANCHES, select_branch

# Added in place of a fractional weight that underflows, so that every entry's class is listed at its node.
_MIN_CLASS_WEIGHT = np.finfo(np.float64).tiny


@single_signature
@kernel
def assign_entries(
    level: Level,
    first_node: int,
    links: np.ndarray,
    matrix: MatrixView,
    targets: np.ndarray,
    params: GrowthParams,
    nodes: np.ndarray,
    stats: np.ndarray,
    assignments: np.ndarray,
) -> int:
    """Fill `assignments` for the level's entries, and the weights and statistics of the children.

    `first_node` is the index of `level.nodes[0]` in `nodes` and `stats`, which cover the whole tree. Returns an upper
    bound on the number of class sums that `summarize_children` will write.
    """
    max_class_sum_count = 0
    for parent_index in range(len(level.nodes)):
        parent = level.nodes[parent_index]
        if parent.child_count == 0:
            continue
        start = level.offsets[parent_index]
        stop = level.offsets[parent_index + 1]
        entries = level.entries[start:stop]
        missing_count = _select_children(parent, links, matrix, entries, stats, assignments[start:stop])
        _accumulate_child_stats(entries, assignments[start:stop], missing_count, targets, params, nodes, stats)
        for child in range(parent.first_child, parent.first_child + parent.child_count):
            child_stats = stats[child]
            nodes[child].parent = first_node + parent_index
            child_stats.parent_start = start
            child_stats.parent_stop = stop
            child_stats.sibling_count = parent.child_count - 1
            max_class_sum_count += min(child_stats.entry_count, level.stats[parent_index].class_count)
            if not child_stats.is_impure or child_stats.size < params.min_split_size:
                child_stats.entry_count = 0
    return max_class_sum_count


@jit_inline
def _select_children(
    parent: np.record,
    links: np.ndarray,
    matrix: MatrixView,
    entries: np.ndarray,
    stats: np.ndarray,
    assignments: np.ndarray,
) -> int:
    """Assign each entry to one child or to all of them, and return the number assigned to all."""
    child_stop = parent.first_child + parent.child_count
    missing_count = 0
    known_weight = 0.0
    for position in range(len(entries)):
        entry = entries[position]
        assignment = assignments[position]
        branch = select_branch(parent, links, get_value(matrix, entry.row_index, parent.feature))
        if branch == ALL_BRANCHES:
            assignment.first_child = parent.first_child
            assignment.child_stop = child_stop
            assignment.position = missing_count
            missing_count += 1
        else:
            child = parent.first_child + branch
            assignment.first_child = child
            assignment.child_stop = child + 1
            assignment.position = stats[child].known_entry_count
            stats[child].known_entry_count += 1
            stats[child].missing_fraction += entry.weight
            known_weight += entry.weight
    for child in range(parent.first_child, child_stop):
        stats[child].missing_fraction /= known_weight
    return missing_count


@jit_inline
def _get_fraction(assignment: np.record, child_stats: np.record) -> float:
    """Return the fraction of an entry that one of its assigned children receives."""
    return 1.0 if assignment.child_stop == assignment.first_child + 1 else child_stats.missing_fraction


@jit_inline
def _accumulate_child_stats(
    entries: np.ndarray,
    assignments: np.ndarray,
    missing_count: int,
    targets: np.ndarray,
    params: GrowthParams,
    nodes: np.ndarray,
    stats: np.ndarray,
) -> None:
    for position in range(len(entries)):
        entry = entries[position]
        assignment = assignments[position]
        target = targets[entry.row_index]
        # Entries that go to all children come first in each of them, so that they need only one position.
        assignment.position += missing_count if assignment.child_stop == assignment.first_child + 1 else 0
        for child in range(np.int64(assignment.first_child), np.int64(assignment.child_stop)):
            child_stats = stats[child]
            fraction = _get_fraction(assignment, child_stats)
            weight = fraction * entry.weight
            child_stats.target_offset = child_stats.target_offset if child_stats.entry_count else target
            child_stats.is_impure |= target != child_stats.target_offset
            child_stats.entry_count += 1
            child_stats.size += fraction * entry.size
            nodes[child].weight += weight
            if params.criterion == SQUARED_ERROR:
                centered_target = target - child_stats.target_offset
                child_stats.target_sum += weight * centered_target
                nodes[child].impurity += weight * centered_target * centered_target  # finished in summarize_children


@single_signature
@kernel
def summarize_children(
    level: Level,
    assignments: np.ndarray,
    params: GrowthParams,
    nodes: np.ndarray,
    stats: np.ndarray,
    classes: np.ndarray,
    class_sums: np.ndarray,
    class_sum_count: int,
    accumulator: np.ndarray,
) -> int:
    """Set each child's impurity, append its class sums from index `class_sum_count` on, and return the new count.

    `accumulator` is a dense (children, classes) matrix of zeros. A split with more children takes several passes.
    """
    for parent_index in range(len(level.nodes)):
        parent = level.nodes[parent_index]
        first_class = level.stats[parent_index].first_class
        parent_classes = level.classes[first_class : first_class + level.stats[parent_index].class_count]
        child_stop = parent.first_child + parent.child_count
        for pass_start in range(parent.first_child, child_stop, len(accumulator)):
            pass_stop = min(pass_start + len(accumulator), child_stop)
            if params.criterion != SQUARED_ERROR:
                for position in range(level.offsets[parent_index], level.offsets[parent_index + 1]):
                    entry = level.entries[position]
                    assignment = assignments[position]
                    for child in range(max(assignment.first_child, pass_start), min(assignment.child_stop, pass_stop)):
                        weight = _get_fraction(assignment, stats[child]) * entry.weight
                        accumulator[child - pass_start, entry.class_index] += max(weight, _MIN_CLASS_WEIGHT)
            for child in range(pass_start, pass_stop):
                node = nodes[child]
                start = class_sum_count
                if params.criterion == SQUARED_ERROR:
                    class_sums[start] = stats[child].target_sum
                    class_sum_count += 1
                    mean = stats[child].target_sum / node.weight
                    node.impurity = max(0.0, node.impurity / node.weight - mean * mean)
                else:
                    for class_index in parent_classes:
                        if accumulator[child - pass_start, class_index] > 0:
                            classes[class_sum_count] = class_index
                            class_sums[class_sum_count] = accumulator[child - pass_start, class_index]
                            class_sum_count += 1
                            accumulator[child - pass_start, class_index] = 0.0
                    class_weights = class_sums[start:class_sum_count]
                    node.impurity = compute_class_impurity(class_weights, node.weight, params.criterion)
                stats[child].first_class = start
                stats[child].class_count = class_sum_count - start
    return class_sum_count


@single_signature
@kernel
def copy_entries(
    parent_entries: np.ndarray,
    assignments: np.ndarray,
    targets: np.ndarray,
    params: GrowthParams,
    first_node: int,
    level: Level,
) -> None:
    """Fill the entries of `level`, whose first node has index `first_node`, from those of the previous level."""
    for position in range(level.stats[0].parent_start, level.stats[-1].parent_stop):
        assignment = assignments[position]
        source = parent_entries[position]
        start = max(assignment.first_child - first_node, 0)
        stop = min(assignment.child_stop - first_node, len(level.nodes))
        for node_index in range(start, stop):
            node_stats = level.stats[node_index]
            if node_stats.entry_count:
                entry_index = level.offsets[node_index] + assignment.position
                fraction = _get_fraction(assignment, node_stats)
                level.row_indices[entry_index] = source.row_index
                entry = level.entries[entry_index]
                entry.row_index = source.row_index
                entry.class_index = source.class_index
                entry.weight = fraction * source.weight
                entry.size = fraction * source.size
                is_regression = params.criterion == SQUARED_ERROR
                factor = targets[source.row_index] - node_stats.target_offset if is_regression else 1.0
                entry.summand = entry.weight * factor


@single_signature
@kernel
def partition_sorted_items(
    column_info: np.ndarray,
    parent_items: np.ndarray,
    assignments: np.ndarray,
    first_node: int,
    level: Level,
    cursors: np.ndarray,
    buffer: np.ndarray,
) -> None:
    """Stably partition the sorted lists of these columns among the level's nodes.

    The result passes through `buffer`, so `level.sorted_items` may be the same array as `parent_items`.
    """
    for column in column_info:
        if column.sorted_index < 0:
            continue
        source = parent_items[column.sorted_index]
        destination = level.sorted_items[column.sorted_index]
        scattered_parent_start = -1
        for node_index in range(len(cursors)):
            cursors[node_index] = level.offsets[node_index]
        for node_index in range(len(level.nodes)):
            node_stats = level.stats[node_index]
            items = source[node_stats.parent_start : node_stats.parent_stop]
            if node_stats.entry_count and node_stats.sibling_count <= 1:
                _filter_items(items, assignments, first_node + node_index, level.offsets[node_index], buffer)
            elif node_stats.entry_count and scattered_parent_start != node_stats.parent_start:
                _scatter_items(items, assignments, first_node, level.offsets, cursors, buffer)
                scattered_parent_start = node_stats.parent_start
        for position in range(len(level.entries)):
            destination[position] = buffer[position]


@jit_inline
def _filter_items(items: np.ndarray, assignments: np.ndarray, child: int, start: int, output: np.ndarray) -> None:
    """Copy one child's items to `output[start:]` without branching. This overwrites one element past their end."""
    cursor = np.uint64(start)
    for position in range(len(items)):
        assignment = assignments[items[position].entry_index]
        output[cursor].rank = items[position].rank
        output[cursor].entry_index = start + assignment.position
        cursor += np.uint64((assignment.first_child <= child) & (child < assignment.child_stop))


@jit_inline
def _scatter_items(
    items: np.ndarray,
    assignments: np.ndarray,
    first_node: int,
    offsets: np.ndarray,
    cursors: np.ndarray,
    output: np.ndarray,
) -> None:
    """Copy the items of all children of a multiway split in one pass."""
    for item in items:
        assignment = assignments[item.entry_index]
        start = max(assignment.first_child - first_node, 0)
        stop = min(assignment.child_stop - first_node, len(offsets) - 1)
        for node_index in range(start, stop):
            cursor = cursors[node_index]
            if cursor < offsets[node_index + 1]:  # false for a final leaf, whose range is empty
                output[cursor].rank = item.rank
                output[cursor].entry_index = offsets[node_index] + assignment.position
                cursors[node_index] += 1
