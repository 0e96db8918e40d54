"""The layout of a tree diagram of bounded width."""

import heapq
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from nearkin.trees.export.formatter import ROOT_BRANCH, Branch, TreeFormatter, format_row_count

# Stands for the root's lightest branches, if it has more than the diagram's width.
_REMAINDER_BRANCH = Branch(parent=0, child=None, condition="is anything else")


@dataclass(frozen=True)
class Box:
    """One node of a diagram. All text is unescaped.

    Attributes
    ----------
    node : int or None
        The node's index in the tree. None for an empty branch, or for several branches merged into one box.
    parent : int or None
        The index of its parent's box in the list.
    depth : int
    x : float
        Its horizontal center. Boxes without children are at 0, 1, 2, ...
    condition : str
        The condition that leads here from the parent, such as "<= 2.45".
    test : str
        The feature that it splits on, or "" if no children are shown.
    outcome, support : str
        Its prediction, and its training rows, such as "5 rows, 1 wrong".
    label : int or None
        The index of the predicted class in `classes_`.
    shares : tuple of float
        The class distribution of its rows. Empty in regression.
    hidden_leaves : int
        The number of leaves that it stands for if the diagram is truncated here, otherwise 0.
    """

    node: int | None
    parent: int | None
    depth: int
    x: float
    condition: str
    test: str
    outcome: str
    support: str
    label: int | None
    shares: tuple[float, ...]
    hidden_leaves: int


class _Slot(NamedTuple):
    """A branch and its position in the diagram."""

    branch: Branch
    parent_box: int | None
    depth: int


def compute_layout(formatter: TreeFormatter, max_leaves: int) -> list[Box]:
    tree = formatter.tree
    expanded = _expand_heaviest_nodes(formatter, max_leaves)
    leaf_counts = formatter.count_leaves()
    slots = _list_slots(expanded)
    centers = _compute_centers([slot.parent_box for slot in slots])
    boxes = []
    for (branch, parent_box, depth), center in zip(slots, centers, strict=True):
        node_index = branch.predicting_node
        is_expanded = branch.child in expanded
        is_truncated = branch.child is not None and not is_expanded and bool(tree.get_children(node_index))
        is_classifier = formatter.class_names is not None
        box = Box(
            node=branch.child,
            parent=parent_box,
            depth=depth,
            x=center,
            condition=branch.condition,
            test=formatter.get_feature_name(node_index) if is_expanded else "",
            outcome=formatter.format_node_prediction(node_index),
            support=formatter.format_support(branch.child),
            label=int(tree.majority_classes[node_index]) if is_classifier else None,
            shares=_normalize_weights(tree.values.get_dense_row(node_index)) if is_classifier else (),
            hidden_leaves=int(leaf_counts[node_index]) if is_truncated else 0,
        )
        if branch == _REMAINDER_BRANCH and len(tree.get_children(0)) >= max_leaves:
            box = _summarize_remainder(box, formatter, expanded[0], leaf_counts)
        boxes.append(box)
    return boxes


def _expand_heaviest_nodes(formatter: TreeFormatter, max_leaves: int) -> dict[int, list[Branch]]:
    """Return the branches to show for each expanded node. Nodes are expanded by descending weight, if they fit."""
    weights = formatter.tree.nodes["weight"]
    expanded = {}
    leaf_count = 1
    frontier = [(0.0, 0)]
    while frontier and leaf_count < max_leaves:
        _, node_index = heapq.heappop(frontier)
        branches = formatter.list_branches(node_index)
        if node_index == 0 and len(branches) > max_leaves:
            heaviest = heapq.nlargest(
                max_leaves - 1, branches, lambda branch: weights[branch.child] if branch.child else 0
            )
            branches = [*heaviest, _REMAINDER_BRANCH]
        if branches and leaf_count + len(branches) - 1 <= max_leaves:
            expanded[node_index] = branches
            leaf_count += len(branches) - 1
            for child in (branch.child for branch in branches if branch.child):
                heapq.heappush(frontier, (-weights[child], child))
    return expanded


def _list_slots(expanded: dict[int, list[Branch]]) -> list[_Slot]:
    """List the visible branches in depth-first order."""
    slots: list[_Slot] = []
    stack = [_Slot(ROOT_BRANCH, None, 0)]
    while stack:
        slot = stack.pop()
        if slot.branch.child in expanded:
            stack += [_Slot(branch, len(slots), slot.depth + 1) for branch in reversed(expanded[slot.branch.child])]
        slots.append(slot)
    return slots


def _compute_centers(parents: list[int | None]) -> list[float]:
    """Given boxes in depth-first order, place the leaves at 0, 1, 2, ... and center each parent over its children."""
    child_centers: list[list[float]] = [[] for _ in parents]
    centers = [0.0] * len(parents)
    last_leaf_position = len(parents) - len(set(parents))  # the set includes the root's None
    for index, parent in reversed(list(enumerate(parents))):
        if child_centers[index]:
            centers[index] = (child_centers[index][0] + child_centers[index][-1]) / 2
        else:
            centers[index] = float(last_leaf_position)
            last_leaf_position -= 1
        if parent is not None:
            child_centers[parent].append(centers[index])
    return centers


def _summarize_remainder(
    box: Box, formatter: TreeFormatter, root_branches: list[Branch], leaf_counts: np.ndarray
) -> Box:
    """Fill the box with the totals of the root's hidden children. Only a classifier has multiway splits."""
    values = formatter.tree.values
    visible_children = [branch.child for branch in root_branches if branch.child]
    visible_weights = sum(values.get_dense_row(child) for child in visible_children)
    class_weights = np.maximum(values.get_dense_row(0) - visible_weights, 0)
    label = int(class_weights.argmax())
    return replace(
        box,
        outcome=formatter.format_prediction(label),
        support=format_row_count(class_weights.sum()),
        label=label,
        shares=_normalize_weights(class_weights),
        hidden_leaves=int(leaf_counts[0] - leaf_counts[visible_children].sum()),
    )


def _normalize_weights(class_weights: np.ndarray) -> tuple[float, ...]:
    return tuple((class_weights / class_weights.sum()).tolist())
