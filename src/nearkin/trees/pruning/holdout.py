"""Pruning by the error on validation rows."""

from typing import NamedTuple

import numpy as np

from nearkin.runtime.jit import kernel
from nearkin.trees.pruning.cost_based import prune_to_minimum_cost
from nearkin.trees.samples import Samples
from nearkin.trees.tree import Tree

_RELATIVE_ERROR_TOLERANCE = 1e-13


class _NodeErrors(NamedTuple):
    """Each node's validation error, without the terms that are equal in all trees: row weights or squared targets."""

    as_leaf: np.ndarray  # on all rows that reach the node
    as_split: np.ndarray  # on the rows that stop at the node, because their category has no branch
    tolerance: float


def prune_reduced_error(tree: Tree, validation: Samples, *, is_regression: bool) -> Tree:
    """Return the smallest pruned tree with the minimum validation error."""
    errors = _compute_squared_errors(tree, validation) if is_regression else _compute_class_errors(tree, validation)
    return prune_to_minimum_cost(tree, errors.as_leaf, errors.as_split, errors.tolerance)


def prune_by_early_stopping(tree: Tree, validation: Samples, *, is_regression: bool) -> Tree:
    """Make a leaf of each node whose own split does not reduce the validation error."""
    errors = _compute_squared_errors(tree, validation) if is_regression else _compute_class_errors(tree, validation)
    child_errors = np.bincount(tree.nodes["parent"][1:], errors.as_leaf[1:], len(tree.nodes))
    return tree.prune(errors.as_leaf <= errors.as_split + child_errors + errors.tolerance)


def _compute_squared_errors(tree: Tree, validation: Samples) -> _NodeErrors:
    root_mean = tree.values.data[0]  # centering on it avoids cancellation
    means = tree.values.data - root_mean
    weight_sums = np.zeros(len(tree.nodes))
    target_sums = np.zeros(len(tree.nodes))
    for row_indices, node_indices, fractions in tree.iterate_terminal_nodes(validation.matrix):
        weights = fractions * validation.weights[row_indices]
        np.add.at(weight_sums, node_indices, weights)
        np.add.at(target_sums, node_indices, weights * (validation.targets[row_indices] - root_mean))
    return _NodeErrors(
        as_leaf=means * (means * tree.sum_subtrees(weight_sums) - 2 * tree.sum_subtrees(target_sums)),
        as_split=means * (means * weight_sums - 2 * target_sums),
        tolerance=_RELATIVE_ERROR_TOLERANCE * tree.nodes["impurity"][0] * validation.weights.sum(),
    )


def _compute_class_errors(tree: Tree, validation: Samples) -> _NodeErrors:
    parents = tree.nodes["parent"].copy()
    majority_classes = tree.majority_classes
    label_count = validation.class_count + 1  # the last index stands for labels that training lacked
    correct_as_leaf = np.zeros(len(tree.nodes))
    correct_as_split = np.zeros(len(tree.nodes))
    for row_indices, node_indices, fractions in tree.iterate_terminal_nodes(validation.matrix):
        keys = node_indices * label_count + validation.targets[row_indices].astype(np.int64)
        unique_keys, key_indices = np.unique(keys, return_inverse=True)
        weights = np.bincount(key_indices, fractions * validation.weights[row_indices]).astype(np.float64)
        terminal_nodes, labels = np.divmod(unique_keys, label_count)
        is_correct = majority_classes[terminal_nodes] == labels
        correct_as_split[terminal_nodes[is_correct]] += weights[is_correct]
        _add_correct_weights(parents, majority_classes, terminal_nodes, labels, weights, correct_as_leaf)
    return _NodeErrors(-correct_as_leaf, -correct_as_split, _RELATIVE_ERROR_TOLERANCE * validation.weights.sum())


@kernel
def _add_correct_weights(
    parents: np.ndarray,
    majority_classes: np.ndarray,
    terminal_nodes: np.ndarray,
    labels: np.ndarray,
    weights: np.ndarray,
    correct_weights: np.ndarray,
) -> None:
    """Add each weight to every node between its terminal node and the root that predicts its label."""
    for position in range(len(terminal_nodes)):
        node_index = terminal_nodes[position]
        while node_index >= 0:
            if majority_classes[node_index] == labels[position]:
                correct_weights[node_index] += weights[position]
            node_index = parents[node_index]
