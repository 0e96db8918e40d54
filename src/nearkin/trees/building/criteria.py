"""Impurity criteria, and the sweep that finds the best cut of a sorted list under any of them.

A set of rows has one sum per class, or in regression one weighted sum of targets. Its *proxy score* is minus its weight
times its impurity, up to a term that no split changes:

    Gini, squared error     Σ sum² / weight
    entropy                 Σ sum · log₂ sum − weight · log₂ weight

A split's *improvement* is the proxy score of its branches minus that of the node, and its *gain* is the improvement
divided by the node's weight. Moving a row across a cut changes one term of Σ on each side, so the cost per row does not
depend on the number of classes.
"""

import math
from typing import NamedTuple

import numpy as np

from nearkin.runtime.jit import jit_inline
from nearkin.trees.building.level import ENTROPY, GINI, SQUARED_ERROR, Level

_MAX_LOG_TABLE_LENGTH = 1 << 16
_RELATIVE_GAIN_TOLERANCE = 1e-12
_ABSOLUTE_GAIN_TOLERANCE = 2e-15


class SumWorkspace(NamedTuple):
    """One thread's class sums, indexed by class. Only the elements for the current node's classes are valid."""

    total: np.ndarray  # of the rows being split
    right: np.ndarray  # of the rows to the right of the cut
    terms: np.ndarray  # of shape (2, classes): each class's term of Σ on the left and on the right
    log_table: np.ndarray  # x · log₂ x for small integers x


class SplitContext(NamedTuple):
    """The rows being split at one node, and the constraints on the split."""

    classes: np.ndarray  # the class indices present
    weight: float
    size: float
    min_leaf_size: float
    tolerance: float  # improvements that differ by less are tied


def create_log_table(row_count: int, criterion: int) -> np.ndarray:
    integers = np.arange(min(row_count + 1, _MAX_LOG_TABLE_LENGTH) if criterion == ENTROPY else 0)
    return integers * np.log2(np.maximum(integers, 1))


def allocate_sum_workspace(class_count: int, log_table: np.ndarray) -> SumWorkspace:
    return SumWorkspace(np.empty(class_count), np.empty(class_count), np.empty((2, class_count)), log_table)


@jit_inline
def load_class_sums(level: Level, node_index: int, sums: SumWorkspace) -> slice:
    """Copy the node's class sums to `sums.total`, and return the node's slice of `level.classes`."""
    start = level.stats[node_index].first_class
    stop = start + level.stats[node_index].class_count
    for position in range(start, stop):
        sums.total[level.classes[position]] = level.class_sums[position]
    return slice(start, stop)


@jit_inline
def compute_x_log_x(x: float, log_table: np.ndarray) -> float:
    if x <= 0:
        return 0.0
    if x < len(log_table) and x == int(x):
        return log_table[int(x)]
    return x * math.log2(x)


@jit_inline
def compute_term(class_sum: float, criterion: int, log_table: np.ndarray) -> float:
    """Return one class's term of Σ."""
    return compute_x_log_x(class_sum, log_table) if criterion == ENTROPY else class_sum * class_sum


@jit_inline
def compute_proxy_score(term_sum: float, weight: float, criterion: int, log_table: np.ndarray) -> float:
    if criterion == ENTROPY:
        return term_sum - compute_x_log_x(weight, log_table)
    # One side's weight is a difference, and only rounding error if the other side is far heavier. Hence the clamps.
    ratio = term_sum / weight if weight > 0 else 0.0
    return weight if criterion == GINI and ratio > weight else ratio


@jit_inline
def get_gain_tolerance(node: np.record, criterion: int) -> float:
    """Return the rounding error of a gain at this node. Gains that differ by less are tied."""
    absolute_tolerance = 0.0 if criterion == SQUARED_ERROR else _ABSOLUTE_GAIN_TOLERANCE
    return _RELATIVE_GAIN_TOLERANCE * node.impurity + absolute_tolerance


@jit_inline
def compute_class_impurity(class_weights: np.ndarray, total_weight: float, criterion: int) -> float:
    """Return the entropy or the Gini impurity of positive class weights."""
    impurity = 0.0
    for weight in class_weights:
        probability = weight / total_weight
        impurity += probability * (math.log2(total_weight / weight) if criterion == ENTROPY else 1 - probability)
    return impurity


@jit_inline
def find_best_cut(
    items: np.ndarray, entries: np.ndarray, sums: SumWorkspace, context: SplitContext, criterion: int
) -> tuple[float, int, int]:
    """Return the best cut's improvement, the position of the first item to its right, and the number of valid cuts.

    Items move to the right side starting from the last. Everything else in `sums.total` stays on the left, so a single
    item can stand for all rows with the lowest value. Among tied cuts, the lowest wins.
    """
    # A constant criterion lets the compiler specialize the inlined loop.
    if criterion == GINI:
        return _sweep_items(items, entries, sums, context, GINI)
    if criterion == ENTROPY:
        return _sweep_items(items, entries, sums, context, ENTROPY)
    return _sweep_items(items, entries, sums, context, SQUARED_ERROR)


@jit_inline
def _sweep_items(
    items: np.ndarray, entries: np.ndarray, sums: SumWorkspace, context: SplitContext, criterion: int
) -> tuple[float, int, int]:
    total, right, terms, log_table = sums
    classes, weight, size, min_leaf_size, tolerance = context
    left_term_sum = right_term_sum = right_target_sum = right_weight = right_size = 0.0
    for class_index in classes:
        terms[0, class_index] = compute_term(total[class_index], criterion, log_table)
        left_term_sum += terms[0, class_index]
        terms[1, class_index] = right[class_index] = 0.0
    node_score = compute_proxy_score(left_term_sum, weight, criterion, log_table)

    best_score = -np.inf
    best_position = cut_count = 0
    position = len(items) - 1
    while position > 0:
        entry = entries[items[position].entry_index]
        right_weight += entry.weight
        right_size += entry.size
        if criterion == SQUARED_ERROR:
            right_target_sum += entry.summand
            left_term_sum = (total[0] - right_target_sum) ** 2
            right_term_sum = right_target_sum**2
        else:
            class_index = entry.class_index
            right[class_index] += entry.summand
            left_term = compute_term(total[class_index] - right[class_index], criterion, log_table)
            right_term = compute_term(right[class_index], criterion, log_table)
            left_term_sum += left_term - terms[0, class_index]
            right_term_sum += right_term - terms[1, class_index]
            terms[0, class_index] = left_term
            terms[1, class_index] = right_term
        is_boundary = items[position].rank != items[position - 1].rank
        if is_boundary and right_size >= min_leaf_size and size - right_size >= min_leaf_size:
            cut_count += 1
            score = compute_proxy_score(left_term_sum, weight - right_weight, criterion, log_table)
            score += compute_proxy_score(right_term_sum, right_weight, criterion, log_table)
            best_position = position if score >= best_score - tolerance else best_position
            best_score = score if score > best_score else best_score
        position -= 1
    return best_score - node_score, best_position, cut_count
