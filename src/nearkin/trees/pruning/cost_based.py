"""Pruning that needs only the tree: by node costs, by cost complexity, by leaf count, and of redundant splits."""

import heapq
from typing import NamedTuple

import numpy as np

from nearkin.trees.tree import Tree

# Each alpha of the cost-complexity path must prune its own subtree, despite rounding.
_RELATIVE_ALPHA_TOLERANCE = 1e-9


class _PruningStep(NamedTuple):
    """A step of the cost-complexity path. In a min-heap, the step with the highest alpha comes first."""

    negative_alpha: float
    added_risk: float
    removed_leaf_count: int


def prune_to_minimum_cost(
    tree: Tree, leaf_costs: np.ndarray, split_costs: np.ndarray | None = None, tolerance: float = 0
) -> Tree:
    """Return the pruned tree of minimum total cost, given each node's own cost as a leaf and as a split.

    A leaf is preferred unless its subtree costs less by more than `tolerance`.
    """
    costs = leaf_costs.tolist()
    subtree_costs = [0.0] * len(costs) if split_costs is None else split_costs.tolist()
    parents = tree.nodes["parent"].tolist()
    is_leaf = (tree.nodes["child_count"] == 0).tolist()
    for index in reversed(range(len(costs))):
        is_leaf[index] = is_leaf[index] or costs[index] <= subtree_costs[index] + tolerance
        if index:
            subtree_costs[parents[index]] += costs[index] if is_leaf[index] else subtree_costs[index]
    return tree.prune(np.array(is_leaf))


def collapse_redundant_splits(tree: Tree) -> Tree:
    """Replace each subtree in which every node predicts the same class by a leaf."""
    classes = tree.majority_classes
    parents = tree.nodes["parent"][1:]
    differing_child_counts = np.bincount(parents, classes[1:] != classes[parents], len(classes))
    return tree.prune(tree.sum_subtrees(differing_child_counts) == 0)


def prune_cost_complexity(tree: Tree, alpha: float) -> Tree:
    return prune_to_minimum_cost(tree, _compute_risks(tree) + alpha, tolerance=alpha * _RELATIVE_ALPHA_TOLERANCE)


def compute_cost_complexity_path(tree: Tree) -> tuple[np.ndarray, np.ndarray]:
    """Return the alphas at which a binary tree's optimal subtree shrinks, from 0 up, and its risk from each one on."""
    split_nodes = np.flatnonzero(tree.nodes["child_count"])[::-1]
    left_children = tree.nodes["first_child"][split_nodes].tolist()
    risk_decreases = (tree.compute_impurity_decreases()[split_nodes] / tree.nodes["weight"][0]).tolist()
    heaps: dict[int, list[_PruningStep]] = {}  # the steps of each subtree whose parent is not yet processed
    for node_index, left_child, risk in zip(split_nodes.tolist(), left_children, risk_decreases, strict=True):
        smaller_heap, heap = sorted([heaps.pop(left_child, []), heaps.pop(left_child + 1, [])], key=len)
        for step in smaller_heap:
            heapq.heappush(heap, step)
        # Pruning this node absorbs every step in its subtree that would otherwise come later.
        leaf_count = 1
        while heap and -heap[0].negative_alpha >= risk / leaf_count:
            step = heapq.heappop(heap)
            risk += step.added_risk
            leaf_count += step.removed_leaf_count
        heapq.heappush(heap, _PruningStep(-risk / leaf_count, risk, leaf_count))
        heaps[node_index] = heap
    steps = sorted(heaps.get(0, []), reverse=True)
    unpruned_risk = _compute_risks(tree)[tree.nodes["child_count"] == 0].sum()
    alphas = np.array([0.0, *(-step.negative_alpha for step in steps)])
    return alphas, np.cumsum([unpruned_risk, *(step.added_risk for step in steps)])


def prune_best_first(tree: Tree, max_leaf_count: int) -> Tree:
    """Return the binary tree that results from repeatedly splitting the leaf with the largest impurity decrease."""
    decreases = tree.compute_impurity_decreases()
    leaf_mask = np.ones(len(tree.nodes), bool)
    frontier: list[tuple[float, int]] = []
    new_leaves = range(1)
    for _ in range(max_leaf_count - 1):
        for node_index in filter(tree.get_children, new_leaves):
            heapq.heappush(frontier, (-decreases[node_index], node_index))
        if not frontier:
            break
        _, node_index = heapq.heappop(frontier)
        leaf_mask[node_index] = False
        new_leaves = tree.get_children(node_index)
    return tree.prune(leaf_mask)


def _compute_risks(tree: Tree) -> np.ndarray:
    """Return each node's impurity, weighted by its fraction of the training weight."""
    return tree.nodes["impurity"] * tree.nodes["weight"] / tree.nodes["weight"][0]
