"""Each feature's entropy, information gain, gain ratio and Gini impurity at a node, as textbooks compute them."""

from dataclasses import dataclass

import numpy as np
from rich.cells import cell_len
from scipy import sparse
from scipy.special import entr

from nearkin.trees.building.builder import RootSplit, TreeBuilder
from nearkin.trees.building.level import CART, ID3, GrowthParams
from nearkin.trees.encoding import count_categories
from nearkin.trees.export.formatter import TreeFormatter, format_row_count
from nearkin.trees.samples import Samples
from nearkin.trees.tree import ALL_BRANCHES

_HEADER = ["Attribute", "Split", "Entropy", "Gain", "Split info", "Gain ratio", "Gini"]
_LEFT_ALIGNED_COLUMN_COUNT = 2


@dataclass(frozen=True)
class AttributeScores:
    """One feature's best split. `entropy` and `gini` are the weighted impurities of its branches."""

    name: str
    test: str
    entropy: float
    gain: float
    split_info: float
    gain_ratio: float
    gini: float


@dataclass(frozen=True)
class SplitTable:
    """The total weight of a node's rows, their entropy in bits and Gini impurity, and the scores of each feature."""

    rows: float
    entropy: float
    gini: float
    attributes: list[AttributeScores]

    def __str__(self) -> str:
        table = [_HEADER]
        for scores in self.attributes:
            numbers = (scores.entropy, scores.gain, scores.split_info, scores.gain_ratio, scores.gini)
            table.append([scores.name, scores.test, *(f"{number:.3f}" for number in numbers)])
        widths = [max(map(cell_len, column)) for column in zip(*table, strict=True)]
        lines = [f"{format_row_count(self.rows)}, entropy {self.entropy:.3f}, Gini {self.gini:.3f}"]
        for row in table:
            cells = []
            for column_index, text in enumerate(row):
                padding = " " * (widths[column_index] - cell_len(text))  # CJK characters are two cells wide
                cells.append(text + padding if column_index < _LEFT_ALIGNED_COLUMN_COUNT else padding + text)
            lines.append("  ".join(cells))
        return "\n".join(lines)


def compute_split_table(samples: Samples, criterion: int, formatter: TreeFormatter) -> SplitTable:
    """Score the split that CART, or else ID3, would make on each feature without any minimum node size."""
    params = GrowthParams(
        algorithm=CART if formatter.is_binary else ID3,
        criterion=criterion,
        min_split_size=0.0,
        min_leaf_size=0.0,
        min_gain=0.0,
        significant_digits=formatter.significant_digits,
    )
    splits = TreeBuilder(samples, count_categories(formatter.categories), params, n_jobs=None).find_root_splits()
    labels = samples.targets.astype(np.intp)
    attributes = []
    for feature, split in enumerate(splits):
        branches = _assign_branches(split, samples.matrix[:, feature].astype(np.float64))
        test = _format_split(formatter, feature, split)
        attributes.append(_score_split(formatter.feature_names[feature], test, branches, labels, samples.weights))
    entropy, gini = _compute_impurities(np.zeros_like(labels), labels, samples.weights)
    return SplitTable(float(samples.weights.sum()), entropy, gini, attributes)


def _assign_branches(split: RootSplit | None, values: np.ndarray) -> np.ndarray:
    if split is None:
        return np.zeros(len(values), np.intp)
    if len(split.links):
        branches = split.links["branch"][np.searchsorted(split.links["category"][:-1], values)]
    else:
        branches = (values > split.threshold).astype(np.intp)
    branches[np.isnan(values)] = split.missing_branch
    return branches


def _format_split(formatter: TreeFormatter, feature: int, split: RootSplit | None) -> str:
    if split is None:
        return "none"
    if len(split.links) and not formatter.is_binary:
        return f"{len(split.links):,} branches"
    return formatter.format_condition(
        feature, 0, threshold=split.threshold, missing_branch=split.missing_branch, links=split.links
    )


def _score_split(
    name: str, test: str, branches: np.ndarray, labels: np.ndarray, weights: np.ndarray
) -> AttributeScores:
    """Rows that take all branches scale the gain down, and count as one more branch in the split information."""
    is_known = branches != ALL_BRANCHES
    known_labels = labels[is_known]
    known_weights = weights[is_known]
    entropy, gini = _compute_impurities(branches[is_known], known_labels, known_weights)
    known_entropy = _compute_entropy(np.bincount(known_labels, known_weights))
    gain = max(0.0, float((known_entropy - entropy) * known_weights.sum() / weights.sum()))
    split_info = _compute_entropy(np.bincount(branches - ALL_BRANCHES, weights))
    return AttributeScores(name, test, entropy, gain, split_info, gain / split_info if split_info else 0.0, gini)


def _compute_entropy(weights: np.ndarray) -> float:
    return float(entr(weights / weights.sum()).sum() / np.log(2))


def _compute_impurities(branches: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> tuple[float, float]:
    """Return the entropy and the Gini impurity of the labels, averaged over the branches by weight."""
    contingency = sparse.coo_array((weights, (branches, labels)))
    contingency.sum_duplicates()
    branch_weights = np.bincount(contingency.row, contingency.data)[contingency.row]
    probabilities = contingency.data / branch_weights
    branch_fractions = branch_weights / weights.sum()
    entropy = branch_fractions @ entr(probabilities) / np.log(2)
    return float(entropy), float(branch_fractions @ (probabilities * (1 - probabilities)))
