"""A tree as indented text or as rules, and the decision path of a row."""

from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from nearkin.trees.encoding import Table
from nearkin.trees.export.formatter import OR_MISSING, ROOT_BRANCH, Branch, TreeFormatter, format_label

_MAX_INDENT_DEPTH = 40


@dataclass(frozen=True)
class Explanation:
    """A row's decision path: the conditions that it met, the node indices from the root, and the prediction."""

    steps: list[str]
    nodes: list[int]
    outcome: str

    def __str__(self) -> str:
        return f"{self.outcome}, because {'; '.join(self.steps) or 'the tree is one leaf'}"


class _Constraint(NamedTuple):
    """The conjunction of a path's conditions on one feature. A numeric value lies in (low, high]."""

    text: str = ""
    low: float = -np.inf
    high: float = np.inf
    allows_missing: bool = True


def format_text(formatter: TreeFormatter, max_depth: int | None, show_node_indices: bool) -> str:
    leaf_counts = formatter.count_leaves()

    def format_ending(branch: Branch) -> str:
        is_truncated = branch.child is not None and leaf_counts[branch.child] > 1
        return formatter.format_leaf(branch) + (f" ... {leaf_counts[branch.child]:,} leaves" if is_truncated else "")

    lines = []
    for branch, depth, is_expanded in formatter.traverse_branches(max_depth):
        prefix = "|   " * min(depth, _MAX_INDENT_DEPTH)
        if depth > _MAX_INDENT_DEPTH:
            prefix += f"(depth {depth + 1}) "
        if show_node_indices and branch.child:
            prefix += f"[{branch.child}] "
        line = f"{prefix}{formatter.get_feature_name(branch.parent)} {branch.condition}"
        lines.append(line if is_expanded else f"{line}: {format_ending(branch)}")
    return "\n".join(lines) or format_ending(ROOT_BRANCH)


def format_rules(formatter: TreeFormatter) -> str:
    """Return one rule per leaf, in which each feature appears at most once."""
    lines = []
    path_constraints: list[dict[int, _Constraint]] = [{}]  # by depth, then by feature
    for branch, depth, is_expanded in formatter.traverse_branches():
        feature = formatter.tree.get_node(branch.parent).feature
        constraint = _narrow_constraint(formatter, path_constraints[depth].get(feature, _Constraint()), branch)
        constraints = path_constraints[depth] | {feature: constraint}
        path_constraints[depth + 1 :] = [constraints]
        if not is_expanded:
            conditions = " and ".join(text for text, *_ in constraints.values())
            lines.append(f"if {conditions} then {formatter.format_leaf(branch)}")
    return "\n".join(lines) or f"always {formatter.format_leaf(ROOT_BRANCH)}"


def explain_rows(
    formatter: TreeFormatter, table: Table, matrix: np.ndarray, predictions: np.ndarray
) -> list[Explanation]:
    """Explain each row of `table`, given its encoded `matrix` and its predicted class indices or targets."""
    tree = formatter.tree
    features = tree.nodes["feature"]
    parents = tree.nodes["parent"]
    cells = getattr(table, "iloc", table)

    @cache
    def format_numeric_condition(child: int) -> str:
        return formatter.format_child_condition(child).removesuffix(OR_MISSING)

    def format_step(row_index: int, child: int) -> str:
        feature = features[parents[child]]
        value = matrix[row_index, feature]
        if value != value:
            condition = "is missing"
        elif formatter.categories[feature] is None:
            condition = format_numeric_condition(child)
        else:
            condition = formatter.format_categories(feature, [int(value)])
        return f"{formatter.feature_names[feature]} {condition}"

    def format_stop_reason(row_index: int, node_index: int) -> str:
        name = formatter.get_feature_name(node_index)
        if np.isnan(matrix[row_index, features[node_index]]):
            return f"{name} is missing, so all branches are weighted by their training rows"
        return f"{name} = {format_label(cells[row_index, features[node_index]])}, which no training row here had"

    explanations = []
    for row_index, stop_node in enumerate(tree.find_stop_nodes(matrix)):
        path = tree.get_path(stop_node)
        steps = [format_step(row_index, child) for child in path[1:]]
        if tree.get_children(stop_node):
            steps.append(format_stop_reason(row_index, stop_node))
        explanations.append(Explanation(steps, path, formatter.format_prediction(predictions.item(row_index))))
    return explanations


def _narrow_constraint(formatter: TreeFormatter, constraint: _Constraint, branch: Branch) -> _Constraint:
    """Combine a feature's constraint with one more branch on the same feature."""
    split = formatter.tree.get_node(branch.parent)
    name = formatter.get_feature_name(branch.parent)
    _, low, high, allows_missing = constraint
    if split.link_count:
        text = f"{name} {branch.condition}"  # a categorical split lists only categories that passed the earlier ones
    else:
        branch_index = branch.predicting_node - split.first_child
        if branch_index:
            low = max(low, split.threshold)
        else:
            high = min(high, split.threshold)
        allows_missing = allows_missing and split.missing_branch == branch_index
        text = _format_interval(formatter, name, low, high) + (OR_MISSING if allows_missing and low < np.inf else "")
    return _Constraint(f"({text})" if text.endswith(OR_MISSING) else text, low, high, allows_missing)


def _format_interval(formatter: TreeFormatter, name: str, low: float, high: float) -> str:
    if low == np.inf:
        return f"{name} is missing"
    if high == np.inf:
        return f"{name} is known" if low == -np.inf else f"{name} > {formatter.format_threshold(low)}"
    prefix = "" if low == -np.inf else f"{formatter.format_threshold(low)} < "
    return f"{prefix}{name} <= {formatter.format_threshold(high)}"
