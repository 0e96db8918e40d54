"""C4.5's post-processing (Quinlan, 1993), with the tolerances of Weka's J48: threshold lowering and pruning.

Bottom-up, a subtree is replaced by a leaf, or by its own largest branch (*subtree raising*), if that does not increase
the estimated error. To estimate the branch, a *trial* traversal sends all of the subtree's rows down it.

One loop performs both traversals. It keeps each node's rows contiguous in one array and its state in the nodes, so it
needs no stack, and can return to Python to grow its buffers or to be interrupted.
"""

import math
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from nearkin.runtime.jit import jit_inline, kernel
from nearkin.trees.arrays import reserve_capacity
from nearkin.trees.matrix import MatrixView, create_matrix_view, get_value
from nearkin.trees.pruning.cost_based import prune_to_minimum_cost
from nearkin.trees.pruning.linked_tree import CLASS_WEIGHT_DTYPE, NO_NODE, convert_to_linked_nodes, convert_to_tree
from nearkin.trees.samples import Samples
from nearkin.trees.thresholds import convert_values_to_thresholds
from nearkin.trees.tree import Tree

_WEIGHT_TOLERANCE = 1e-6
_TRAINING_ERROR_TOLERANCE = 1e-3
_ESTIMATED_ERROR_TOLERANCE = 0.1 + _WEIGHT_TOLERANCE
_MAX_RAISING_HEIGHT = 100  # a trial at every level of a chain would take cubic time
_ROWS_PER_KERNEL_CALL = 3_000_000

_STATE_DTYPE = np.dtype(
    [
        ("current_node", "i8"),  # the next node to visit, or NO_NODE when pruning is complete
        ("trial_root", "i8"),  # the node whose largest branch is on trial, or NO_NODE
        ("node_count", "i8"),
        ("class_weight_count", "i8"),
    ]
)


class _PruningParams(NamedTuple):
    confidence: float
    z_score: float  # the standard normal quantile of 1 - confidence
    max_raising_height: int


class _Workspace(NamedTuple):
    matrix: MatrixView
    labels: np.ndarray
    weights: np.ndarray  # by row: the weight of the fraction that reaches the current node
    row_indices: np.ndarray  # grouped by node
    row_buffer: np.ndarray
    row_children: np.ndarray  # the child of each element of `row_buffer`
    child_by_key: np.ndarray  # all NO_NODE between uses
    class_sums: np.ndarray  # all 0 between uses


def lower_thresholds(tree: Tree, matrix: np.ndarray) -> None:
    """Lower each threshold, in place, to the nearest training value of its feature."""
    nodes = tree.nodes
    numeric_splits = np.flatnonzero((nodes["child_count"] > 0) & (nodes["link_count"] == 0))
    features = nodes["feature"][numeric_splits]
    for feature in np.unique(features):
        values = np.sort(matrix[:, feature].astype(np.float64))
        splits = numeric_splits[features == feature]
        lowered = values[np.searchsorted(values, nodes["threshold"][splits], "right") - 1]
        nodes["threshold"][splits] = convert_values_to_thresholds(lowered.astype(matrix.dtype))


def prune_error_based(
    tree: Tree, samples: Samples, category_counts: np.ndarray, *, confidence: float, subtree_raising: bool
) -> Tree:
    """Remove the splits that do not reduce the training error, then prune by the estimated error."""
    training_errors = tree.nodes["weight"] - tree.values.reduce_rows(np.maximum)
    tree = prune_to_minimum_cost(tree, training_errors, tolerance=_TRAINING_ERROR_TOLERANCE)
    row_count = len(samples.matrix)
    max_child_count = max(2, int(category_counts.max()))
    nodes = convert_to_linked_nodes(tree)
    nodes["row_stop"][0] = row_count
    class_weights = np.zeros(len(tree.values.data), CLASS_WEIGHT_DTYPE)
    workspace = _Workspace(
        matrix=create_matrix_view(samples.matrix),
        labels=samples.targets.astype(np.int64),
        weights=samples.weights.copy(),
        row_indices=np.arange(row_count),
        row_buffer=np.empty(row_count, np.int64),
        row_children=np.empty(row_count, np.int64),
        child_by_key=np.full(max_child_count, NO_NODE),
        class_sums=np.zeros(samples.class_count),
    )
    max_raising_height = _MAX_RAISING_HEIGHT if subtree_raising else 0
    params = _PruningParams(float(confidence), NormalDist().inv_cdf(1 - confidence), max_raising_height)
    state = np.array([(0, NO_NODE, len(nodes), 0)], _STATE_DTYPE)
    while state["current_node"][0] != NO_NODE:
        nodes = reserve_capacity(nodes, state["node_count"][0] + max_child_count)
        class_weights = reserve_capacity(class_weights, state["class_weight_count"][0] + samples.class_count)
        _visit_nodes(state, nodes, class_weights, workspace, params)
    return convert_to_tree(nodes, class_weights, samples.class_count)


@kernel
def _visit_nodes(
    states: np.ndarray, nodes: np.ndarray, class_weights: np.ndarray, workspace: _Workspace, params: _PruningParams
) -> None:
    """Visit nodes depth-first, until pruning is complete, the row quota is used, or a buffer might overflow."""
    state = states[0]
    visited_row_count = 0
    while (
        state.current_node != NO_NODE
        and visited_row_count < _ROWS_PER_KERNEL_CALL
        and state.node_count + len(workspace.child_by_key) <= len(nodes)
        and state.class_weight_count + len(workspace.class_sums) <= len(class_weights)
    ):
        node = nodes[state.current_node]
        visited_row_count += node.row_stop - node.row_start
        free_records = class_weights[state.class_weight_count :]
        class_count = _sum_class_weights(node, workspace, free_records)
        if state.trial_root == NO_NODE:  # a trial's class weights are overwritten by the next visit
            node.first_class = state.class_weight_count
            node.class_count = class_count
            state.class_weight_count += class_count
        node.leaf_error = _estimate_leaf_error(free_records[:class_count], params)
        node.subtree_error = 0.0
        node.height = 0
        if node.first_child == NO_NODE:
            state.current_node = _finish_subtrees(state, nodes, workspace, params)
        else:
            _partition_rows(state, nodes, workspace)
            state.current_node = _enter_next_child(nodes, node.first_child, node.missing_count, workspace)


@jit_inline
def _sum_class_weights(node: np.record, workspace: _Workspace, buffer: np.ndarray) -> int:
    """Write the total weight of each class among the node's rows to `buffer`, and return the number of classes."""
    class_count = 0
    for row_index in workspace.row_indices[node.row_start : node.row_stop]:
        label = workspace.labels[row_index]
        if workspace.class_sums[label] == 0 and workspace.weights[row_index] > 0:
            buffer[class_count].class_index = label
            class_count += 1
        workspace.class_sums[label] += workspace.weights[row_index]
    for record in buffer[:class_count]:
        record.weight = workspace.class_sums[record.class_index]
        workspace.class_sums[record.class_index] = 0.0
    return class_count


@jit_inline
def _estimate_leaf_error(class_weights: np.ndarray, params: _PruningParams) -> float:
    """Return the upper confidence bound on the number of errors of a leaf."""
    weight = majority_weight = 0.0
    for record in class_weights:
        weight += record.weight
        majority_weight = max(majority_weight, record.weight)
    errors = weight - majority_weight
    upper_bound = _compute_wilson_bound(weight, max(errors, 1.0), params.z_score)
    if errors >= 1:
        return upper_bound
    # Below one error, interpolate from the exact binomial bound for zero errors.
    zero_error_bound = weight * (1 - params.confidence ** (1 / weight))
    return zero_error_bound + errors * (upper_bound - zero_error_bound)


@jit_inline
def _compute_wilson_bound(weight: float, errors: float, z_score: float) -> float:
    """Return the upper end of the continuity-corrected Wilson score interval, as a number of errors."""
    if errors + 0.5 >= weight:
        return max(weight, errors)
    rate = (errors + 0.5) / weight
    z_term = z_score * z_score / weight
    return weight * (rate + z_term / 2 + math.sqrt(z_term * (rate - rate * rate + z_term / 4))) / (1 + z_term)


@jit_inline
def _partition_rows(state: np.record, nodes: np.ndarray, workspace: _Workspace) -> None:
    """Reorder the current node's rows: those with a missing value first, then each child's.

    A child's range starts `missing_count` before its own rows, where the missing rows will be when it is visited.
    A category that has no child yet, which happens in a raised subtree, gets a new leaf.
    """
    node = nodes[state.current_node]
    row_indices = workspace.row_indices
    child_by_key = workspace.child_by_key
    child_index = node.first_child
    while child_index != NO_NODE:
        child = nodes[child_index]
        child_by_key[child.key] = child_index
        child.row_stop = 0
        child.fraction = 0.0
        child_index = child.next_sibling

    # A counting sort. First count each child's rows in `row_stop`, and their weight in `fraction`.
    node.missing_count = 0
    known_weight = 0.0
    for position in range(node.row_start, node.row_stop):
        row_index = workspace.row_buffer[position] = row_indices[position]
        value = get_value(workspace.matrix, row_index, node.feature)
        if math.isnan(value):
            row_indices[node.row_start + node.missing_count] = row_index
            workspace.row_children[position] = NO_NODE
            node.missing_count += 1
            continue
        key = int(value) if node.is_categorical else int(value > node.threshold)
        if child_by_key[key] == NO_NODE:
            new_leaf = nodes[state.node_count]
            new_leaf.key = key
            new_leaf.first_child = NO_NODE
            new_leaf.next_sibling = node.first_child
            child_by_key[key] = node.first_child = state.node_count
            state.node_count += 1
        child_index = workspace.row_children[position] = child_by_key[key]
        nodes[child_index].row_stop += 1
        nodes[child_index].fraction += workspace.weights[row_index]
        known_weight += workspace.weights[row_index]

    # Turn the counts into write cursors, and find the largest child. Ties go to the highest key, as in J48.
    cursor = node.row_start + node.missing_count
    max_weight = 0.0
    child_index = node.first_child
    while child_index != NO_NODE:
        child = nodes[child_index]
        is_tied = child.fraction > max_weight - _WEIGHT_TOLERANCE
        wins_tie = max_weight == 0 or child.key > nodes[node.largest_child].key
        if child.fraction > max_weight + _WEIGHT_TOLERANCE or (is_tied and wins_tie):
            node.largest_child = child_index
            max_weight = child.fraction
        row_count = child.row_stop
        child.row_start = cursor - node.missing_count
        child.row_stop = cursor
        cursor += row_count
        child.parent = state.current_node
        child.fraction /= known_weight
        child_by_key[child.key] = NO_NODE
        child_index = child.next_sibling

    for position in range(node.row_start, node.row_stop):
        if workspace.row_children[position] != NO_NODE:
            child = nodes[workspace.row_children[position]]
            row_indices[child.row_stop] = workspace.row_buffer[position]
            child.row_stop += 1


@jit_inline
def _enter_next_child(nodes: np.ndarray, child_index: int, missing_count: int, workspace: _Workspace) -> int:
    """Return the first sibling from `child_index` on that has rows, and scale the missing rows by its fraction."""
    while child_index != NO_NODE and nodes[child_index].fraction == 0:
        child_index = nodes[child_index].next_sibling
    if child_index != NO_NODE:
        child = nodes[child_index]
        for position in range(child.row_start, child.row_start + missing_count):
            workspace.weights[workspace.row_indices[position]] *= child.fraction
    return child_index


@jit_inline
def _restore_missing_rows(child: np.record, parent: np.record, workspace: _Workspace) -> None:
    """Undo the scaling of `_enter_next_child`, and move the missing rows to the start of the next child's range."""
    row_indices = workspace.row_indices
    destination = child.row_stop
    for position in range(child.row_stop - 1, child.row_start - 1, -1):
        if math.isnan(get_value(workspace.matrix, row_indices[position], parent.feature)):
            workspace.weights[row_indices[position]] /= child.fraction
            destination -= 1
            row_indices[position], row_indices[destination] = row_indices[destination], row_indices[position]


@jit_inline
def _finish_subtrees(state: np.record, nodes: np.ndarray, workspace: _Workspace, params: _PruningParams) -> int:
    """Ascend from the current leaf, and prune each subtree that is complete. Return the next node to visit."""
    node_index = state.current_node
    error = nodes[node_index].leaf_error
    while node_index:
        child = nodes[node_index]
        node_index = child.parent
        node = nodes[node_index]
        raised_error = np.inf
        if node_index == state.trial_root:
            state.trial_root = NO_NODE
            raised_error = error
        else:
            if node.missing_count:
                _restore_missing_rows(child, node, workspace)
            node.subtree_error += error
            error = node.subtree_error
            node.height = max(node.height, child.height + 1)
            next_child = _enter_next_child(nodes, child.next_sibling, node.missing_count, workspace)
            if next_child != NO_NODE:
                return next_child
            if state.trial_root != NO_NODE:  # a trial only sums errors, and prunes nothing
                continue
            largest_child = nodes[node.largest_child]
            if largest_child.first_child != NO_NODE and node.height <= params.max_raising_height:
                state.trial_root = node_index
                largest_child.row_start = node.row_start
                largest_child.row_stop = node.row_stop
                return node.largest_child

        error = node.subtree_error
        if node.leaf_error <= min(error, raised_error) + _ESTIMATED_ERROR_TOLERANCE:
            error = node.leaf_error
            node.first_child = NO_NODE
            node.height = 0
        elif raised_error <= error + _ESTIMATED_ERROR_TOLERANCE:
            node.feature = child.feature
            node.threshold = child.threshold
            node.is_categorical = child.is_categorical
            node.first_child = child.first_child
            return node_index  # the raised subtree is pruned again, with all of this node's rows
    return NO_NODE
