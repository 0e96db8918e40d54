"""The text of a tree's splits, branches and leaves, shared by all export formats."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nearkin.trees.encoding import Categories, count_categories
from nearkin.trees.thresholds import format_threshold
from nearkin.trees.tree import Tree

OR_MISSING = " or missing"

_MAX_LISTED_EMPTY_BRANCHES = 8  # a node's empty branches are merged into one if there are more
_MAX_EXACT_INTEGER = 1e15
_MIN_MEAN_WITHOUT_DECIMALS = 1e5


class Branch(NamedTuple):
    """An edge from a node. An empty branch has no child, and predicts what its parent does."""

    parent: int
    child: int | None
    condition: str  # without the feature name, for example "<= 2.45"

    @property
    def predicting_node(self) -> int:
        return self.parent if self.child is None else self.child


ROOT_BRANCH = Branch(parent=0, child=0, condition="")


class Visit(NamedTuple):
    """A step of a depth-first traversal."""

    branch: Branch
    depth: int  # of the branch's parent
    is_expanded: bool  # whether the traversal continues below the branch


def format_label(value: object) -> str:
    """Format a feature name, class or category on one line."""
    is_integer = isinstance(value, float) and value.is_integer() and abs(value) < _MAX_EXACT_INTEGER
    text = f"{value:.0f}" if is_integer else str(value)
    return text if text.isprintable() else "".join(character if character.isprintable() else " " for character in text)


def format_row_count(weight: float) -> str:
    text = _format_weight(weight)
    return "1 row" if text == "1" else f"{text} rows"


def _format_weight(weight: float) -> str:
    return f"{weight:,.2f}".rstrip("0").rstrip(".")


@dataclass(frozen=True)
class TreeFormatter:
    """A tree with the names of its features, categories and classes. `class_names` is None in regression."""

    tree: Tree
    feature_names: Sequence[str]
    class_names: Sequence[str] | None
    categories: Categories
    is_binary: bool
    significant_digits: int
    max_listed_categories: int | None = None

    def get_feature_name(self, node_index: int) -> str:
        return self.feature_names[self.tree.nodes["feature"][node_index]]

    def format_threshold(self, threshold: float) -> str:
        return format_threshold(threshold, self.significant_digits)

    def format_prediction(self, prediction: float) -> str:
        """Format a class index or a regression target."""
        if self.class_names is not None:
            return self.class_names[int(prediction)]
        is_large = _MIN_MEAN_WITHOUT_DECIMALS <= abs(prediction) < _MAX_EXACT_INTEGER
        return f"{prediction:.0f}" if is_large else f"{prediction:.6g}"

    def format_node_prediction(self, node_index: int) -> str:
        predictions = self.tree.values.data if self.class_names is None else self.tree.majority_classes
        return self.format_prediction(predictions.item(node_index))

    def format_support(self, node_index: int | None) -> str:
        """Format the number of training rows at a node, with their errors or their standard deviation."""
        if node_index is None:
            return "no rows"
        node = self.tree.get_node(node_index)
        text = format_row_count(node.weight)
        if not node.impurity:
            return text
        if self.class_names is None:
            return f"{text}, deviation {node.impurity**0.5:.3g}"
        values = self.tree.values
        majority_weight = values.data[values.offsets[node_index] : values.offsets[node_index + 1]].max()
        error_text = _format_weight(max(0, node.weight - majority_weight))
        return text if error_text == "0" else f"{text}, {error_text} wrong"

    def format_leaf(self, branch: Branch) -> str:
        return f"{self.format_node_prediction(branch.predicting_node)} ({self.format_support(branch.child)})"

    def format_condition(
        self, feature: int, branch_index: int, *, threshold: float, missing_branch: int, links: np.ndarray
    ) -> str:
        """Format the condition under which a row takes one branch of a split."""
        if len(links):
            selection = links["branch"] == branch_index if self.is_binary else [branch_index]
            text = self.format_categories(feature, links["category"][selection].tolist())
        elif threshold == np.inf:
            text = "" if branch_index else "is known"
        else:
            text = f"{'>' if branch_index else '<='} {self.format_threshold(threshold)}"
        if not text:
            return "is missing"
        return text + OR_MISSING if missing_branch == branch_index else text

    def format_child_condition(self, child: int) -> str:
        """Format the condition that leads to a node from its parent."""
        parent = self.tree.get_node(self.tree.nodes["parent"][child])
        return self.format_condition(
            parent.feature,
            child - parent.first_child,
            threshold=parent.threshold,
            missing_branch=parent.missing_branch,
            links=self.tree.get_links(parent),
        )

    def format_categories(self, feature: int, category_indices: list[int]) -> str:
        categories = self.categories[feature]
        assert categories is not None
        labels = [format_label(categories[index]) for index in category_indices[: self.max_listed_categories]]
        if len(category_indices) < 2:
            return f"= {labels[0]}" if labels else ""
        omitted_count = len(category_indices) - len(labels)
        suffix = f" and {omitted_count:,} more" if omitted_count else ""
        return f"in {{{', '.join(labels)}{suffix}}}"

    def list_branches(self, node_index: int) -> list[Branch]:
        """Return the node's branches in order, including the empty ones."""
        children = self.tree.get_children(node_index)
        branches = [Branch(node_index, child, self.format_child_condition(child)) for child in children]
        if not branches or self.is_binary:
            return branches
        node = self.tree.get_node(node_index)
        categories = self.categories[node.feature]
        if categories is None:
            return branches
        empty_count = len(categories) - len(branches)
        if empty_count > _MAX_LISTED_EMPTY_BRANCHES:
            return [*branches, Branch(node_index, None, f"is any of {empty_count:,} others")]
        branch_by_category = dict(zip(self.tree.get_links(node)["category"].tolist(), branches, strict=True))
        return [
            branch_by_category.get(category)
            or Branch(node_index, None, self.format_categories(node.feature, [category]))
            for category in range(len(categories))
        ]

    def traverse_branches(self, max_depth: int | None = None) -> Iterator[Visit]:
        """Visit the branches depth-first, down to `max_depth` splits from the root."""
        stack = [(branch, 0) for branch in reversed(self.list_branches(0))] if max_depth != 0 else []
        while stack:
            branch, depth = stack.pop()
            child_branches = [] if branch.child is None or depth + 1 == max_depth else self.list_branches(branch.child)
            yield Visit(branch, depth, bool(child_branches))
            stack += [(child_branch, depth + 1) for child_branch in reversed(child_branches)]

    def count_leaves(self) -> np.ndarray:
        """Count the leaves in each node's subtree, including empty branches."""
        nodes = self.tree.nodes
        counts = (nodes["child_count"] == 0).astype(np.int64)
        if not self.is_binary:
            splits = np.flatnonzero(nodes["link_count"])
            counts[splits] = count_categories(self.categories)[nodes["feature"][splits]] - nodes["link_count"][splits]
        return self.tree.sum_subtrees(counts).astype(np.int64)
