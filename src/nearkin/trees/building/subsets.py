"""CART's split of a categorical feature into two subsets. Missing values count as one more category.

With two classes, or in regression, the optimal split is a cut of the categories sorted by their mean target (Breiman,
Friedman, Olshen and Stone, 1984). With more classes, all subsets of a few categories are enumerated. Many categories
are sorted by the fraction of each class in turn, and the best cut of any of these orders is taken.
"""

from typing import NamedTuple

import numpy as np

from nearkin.runtime.jit import jit_inline, kernel, single_signature
from nearkin.trees.building.columns import Columns, Histogram, clear_histogram, get_item_value, get_sorted_items
from nearkin.trees.building.criteria import (
    SplitContext,
    SumWorkspace,
    compute_proxy_score,
    compute_term,
    find_best_cut,
    get_gain_tolerance,
    load_class_sums,
)
from nearkin.trees.building.level import ITEM_DTYPE, GrowthParams, Level
from nearkin.trees.tree import ALL_BRANCHES

_MAX_ENUMERATED_CATEGORIES = 12
_MAX_SORT_ORDERS = 32

# One category at a node: its items are items[start:stop], and `side` is its side of the best split so far.
_CATEGORY_DTYPE = np.dtype(
    [("weight", "f8"), ("size", "f8"), ("start", "i8"), ("stop", "i8"), ("side", "i8")], align=True
)


class SubsetWorkspace(NamedTuple):
    """One thread's buffers for the categories at a node."""

    categories: np.ndarray  # _CATEGORY_DTYPE
    sort_keys: np.ndarray
    order: np.ndarray  # the argsort of `sort_keys`
    items: np.ndarray  # the node's items, with the categories in that order
    class_sums: np.ndarray  # of shape (enumerated categories, classes)


def allocate_subset_workspace(row_count: int, class_count: int) -> SubsetWorkspace:
    return SubsetWorkspace(
        categories=np.empty(row_count, _CATEGORY_DTYPE),
        sort_keys=np.empty(row_count),
        order=np.empty(row_count, np.int64),
        items=np.empty(row_count, ITEM_DTYPE),
        class_sums=np.empty((_MAX_ENUMERATED_CATEGORIES, class_count)),
    )


@single_signature
@kernel
def find_subset_splits(
    columns: Columns,
    start: int,
    stop: int,
    level: Level,
    params: GrowthParams,
    histogram: Histogram,
    sums: SumWorkspace,
    candidates: np.ndarray,
    candidate_links: np.ndarray,
    workspace: SubsetWorkspace,
) -> None:
    """Fill `candidates[feature, node]` for the categorical features in `range(start, stop)`.

    The first category always takes branch 0. Links are stored as in `find_multiway_splits`.
    """
    for feature in range(start, stop):
        column = columns.info[feature]
        if column.categorical_index < 0:
            continue
        for node_index in range(len(level.nodes)):
            if level.offsets[node_index] == level.offsets[node_index + 1]:
                continue
            node = level.nodes[node_index]
            items, entries = get_sorted_items(columns, feature, level, node_index, histogram)
            categories = workspace.categories[: _group_by_category(items, entries, workspace.categories)]
            classes = level.classes[load_class_sums(level, node_index, sums)]
            tolerance = get_gain_tolerance(node, params.criterion) * node.weight
            context = SplitContext(classes, node.weight, level.stats[node_index].size, params.min_leaf_size, tolerance)
            # A minimum leaf size can exclude the optimal cut of the sorted order, so it also calls for enumeration.
            if len(categories) == 1:
                improvement = -np.inf
            elif len(categories) <= _MAX_ENUMERATED_CATEGORIES and (len(classes) > 2 or params.min_leaf_size > 1):
                improvement = _enumerate_subsets(items, entries, categories, workspace, sums, context, params.criterion)
            else:
                improvement = _search_sort_orders(
                    items, entries, categories, workspace, sums, context, params.criterion
                )

            candidate = candidates[feature, node_index]
            candidate.gain = improvement / node.weight
            candidate.margin = 0.0
            candidate.missing_branch = ALL_BRANCHES
            candidate.link_count = 0
            for category in categories:
                item = items[category.start]
                branch = category.side ^ categories[0].side
                if item.rank == column.missing_rank:
                    candidate.missing_branch = branch
                else:
                    link = candidate_links[column.categorical_index, level.offsets[node_index] + candidate.link_count]
                    link.category = get_item_value(columns, feature, item, entries)
                    link.branch = branch
                    candidate.link_count += 1
            clear_histogram(column, items, entries)


@jit_inline
def _group_by_category(items: np.ndarray, entries: np.ndarray, buffer: np.ndarray) -> int:
    """Write one record per run of equal ranks to `buffer`, and return their number."""
    category_count = 0
    for position in range(len(items)):
        if position == 0 or items[position].rank != items[position - 1].rank:
            buffer[category_count].start = position
            buffer[category_count].weight = buffer[category_count].size = 0.0
            category_count += 1
        category = buffer[category_count - 1]
        entry = entries[items[position].entry_index]
        category.stop = position + 1
        category.weight += entry.weight
        category.size += entry.size
    return category_count


@jit_inline
def _enumerate_subsets(
    items: np.ndarray,
    entries: np.ndarray,
    categories: np.ndarray,
    workspace: SubsetWorkspace,
    sums: SumWorkspace,
    context: SplitContext,
    criterion: int,
) -> float:
    """Try every subset in Gray code order, set the sides of the best one, and return its improvement."""
    total, right, _, log_table = sums
    classes, weight, size, min_leaf_size, tolerance = context
    category_sums = workspace.class_sums
    node_term_sum = right_weight = right_size = 0.0
    for class_index in classes:
        node_term_sum += compute_term(total[class_index], criterion, log_table)
        right[class_index] = 0.0
        for index in range(len(categories)):
            category_sums[index, class_index] = 0.0
    for index in range(len(categories)):
        for position in range(categories[index].start, categories[index].stop):
            entry = entries[items[position].entry_index]
            category_sums[index, entry.class_index] += entry.summand

    best_score = -np.inf
    best_subset = subset = 0
    for step in range(1, 1 << (len(categories) - 1)):
        toggled = 0
        while not step >> toggled & 1:
            toggled += 1
        subset ^= 1 << toggled
        sign = 1.0 if subset >> toggled & 1 else -1.0
        right_weight += sign * categories[toggled].weight
        right_size += sign * categories[toggled].size
        left_term_sum = right_term_sum = 0.0
        for class_index in classes:
            right[class_index] += sign * category_sums[toggled, class_index]
            right_term_sum += compute_term(right[class_index], criterion, log_table)
            left_term_sum += compute_term(total[class_index] - right[class_index], criterion, log_table)
        score = compute_proxy_score(left_term_sum, weight - right_weight, criterion, log_table)
        score += compute_proxy_score(right_term_sum, right_weight, criterion, log_table)
        if score > best_score + tolerance and right_size >= min_leaf_size and size - right_size >= min_leaf_size:
            best_score = score
            best_subset = subset
    for index in range(len(categories)):
        categories[index].side = best_subset >> index & 1
    return best_score - compute_proxy_score(node_term_sum, weight, criterion, log_table)


@jit_inline
def _search_sort_orders(
    items: np.ndarray,
    entries: np.ndarray,
    categories: np.ndarray,
    workspace: SubsetWorkspace,
    sums: SumWorkspace,
    context: SplitContext,
    criterion: int,
) -> float:
    """Sort the categories by each major class, set the sides of the best cut, and return its improvement."""
    classes = context.classes
    majority_class = classes[0]
    for class_index in classes:
        if sums.total[class_index] > sums.total[majority_class]:
            majority_class = class_index
    min_class_weight = 0.0 if len(classes) <= _MAX_SORT_ORDERS else context.weight / _MAX_SORT_ORDERS
    sorted_items = workspace.items[: len(items)]
    best_improvement = -np.inf
    for class_index in classes:
        if class_index == majority_class or (len(classes) > 2 and sums.total[class_index] > min_class_weight):
            _sort_categories(class_index, items, entries, categories, workspace)
            improvement, cut, _ = find_best_cut(sorted_items, entries, sums, context, criterion)
            if improvement > best_improvement + context.tolerance:
                best_improvement = improvement
                for rank in range(len(categories)):
                    categories[workspace.order[rank]].side = rank >= sorted_items[cut].rank
    return best_improvement


@jit_inline
def _sort_categories(
    class_index: int, items: np.ndarray, entries: np.ndarray, categories: np.ndarray, workspace: SubsetWorkspace
) -> None:
    """Fill `workspace.items` with the categories ranked by their fraction of one class, or by their mean target."""
    for index in range(len(categories)):
        class_sum = 0.0
        for position in range(categories[index].start, categories[index].stop):
            entry = entries[items[position].entry_index]
            class_sum += entry.summand if entry.class_index == class_index else 0.0
        workspace.sort_keys[index] = class_sum / categories[index].weight
    _argsort_keys(workspace.sort_keys, workspace.order[: len(categories)])
    item_count = 0
    for rank in range(len(categories)):
        category = categories[workspace.order[rank]]
        for position in range(category.start, category.stop):
            workspace.items[item_count].rank = rank
            workspace.items[item_count].entry_index = items[position].entry_index
            item_count += 1


@jit_inline
def _argsort_keys(keys: np.ndarray, order: np.ndarray) -> None:
    """Write the stable argsort of `keys[:len(order)]`, by Shellsort. Numba's own sorts take seconds to compile."""
    for position in range(len(order)):
        order[position] = position
    stride = len(order)
    while stride > 1:
        stride = max(1, stride * 5 // 11)  # Gonnet's sequence
        for start in range(stride, len(order)):
            index = order[start]
            position = start
            while position >= stride:
                previous = order[position - stride]
                if keys[previous] < keys[index] or (keys[previous] == keys[index] and previous < index):
                    break
                order[position] = previous
                position -= stride
            order[position] = index
