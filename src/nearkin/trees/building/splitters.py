"""The best threshold split of each numeric feature, and the multiway split of each categorical one, at each node."""

import math

import numpy as np

from nearkin.runtime.jit import jit_inline, kernel, single_signature
from nearkin.trees.building.columns import Columns, Histogram, clear_histogram, get_item_value, get_sorted_items
from nearkin.trees.building.criteria import (
    SplitContext,
    SumWorkspace,
    compute_proxy_score,
    compute_x_log_x,
    find_best_cut,
    get_gain_tolerance,
    load_class_sums,
)
from nearkin.trees.building.level import C45, CART, ENTROPY, SIZE_TOLERANCE, GrowthParams, Level
from nearkin.trees.tree import ALL_BRANCHES

# C4.5 requires each side of a threshold to hold this fraction of the mean class size, up to a cap.
_C45_MIN_SIDE_FRACTION = 0.1
_C45_MIN_SIDE_CAP = 25.0
# Without a limit, tiny row fractions could give thousands of branches to each of thousands of small nodes.
_MAX_BRANCHES_PER_ROW = 16


@single_signature
@kernel
def find_threshold_splits(
    columns: Columns,
    start: int,
    stop: int,
    level: Level,
    params: GrowthParams,
    histogram: Histogram,
    sums: SumWorkspace,
    candidates: np.ndarray,
) -> None:
    """Fill `candidates[feature, node]` for the numeric features in `range(start, stop)`.

    ID3 and C4.5 score a cut on the known values. CART tries the missing values on each side, and on a side alone.
    """
    excludes_missing = params.algorithm != CART
    for feature in range(start, stop):
        column = columns.info[feature]
        if column.categorical_index >= 0:
            continue
        for node_index in range(len(level.nodes)):
            if level.offsets[node_index] == level.offsets[node_index + 1]:
                continue
            candidate = candidates[feature, node_index]
            candidate.gain = -np.inf
            candidate.link_count = 0
            items, entries = get_sorted_items(columns, feature, level, node_index, histogram)
            if len(items) == 0:
                continue
            classes = level.classes[load_class_sums(level, node_index, sums)]
            known_count, weight, size = _separate_missing_items(
                items, entries, column, level, node_index, sums, excludes_missing
            )
            min_leaf_size = params.min_leaf_size
            if params.algorithm == C45:
                min_side_size = min(_C45_MIN_SIDE_FRACTION * size / len(sums.total), _C45_MIN_SIDE_CAP)
                min_leaf_size = max(min_leaf_size, min_side_size - SIZE_TOLERANCE)
            node_weight = level.nodes[node_index].weight
            gain_tolerance = get_gain_tolerance(level.nodes[node_index], params.criterion)
            context = SplitContext(classes, weight, size, min_leaf_size, gain_tolerance * node_weight)

            places_missing = not excludes_missing and known_count < len(items)
            for missing_branch in range(2 if places_missing else 1):
                # Items that are not swept stay on the left, in branch 0.
                swept_items = items[: len(items) if missing_branch else known_count]
                improvement, cut, cut_count = find_best_cut(swept_items, entries, sums, context, params.criterion)
                if cut_count and improvement / node_weight > candidate.gain + gain_tolerance:
                    candidate.gain = improvement / node_weight
                    candidate.missing_branch = missing_branch if places_missing else ALL_BRANCHES
                    candidate.low = get_item_value(columns, feature, items[cut - 1], entries)
                    candidate.high = get_item_value(columns, feature, items[cut], entries)
                    candidate.margin = (items[cut].rank - 1.0 - items[cut - 1].rank) / column.missing_rank
                    if cut >= known_count:
                        candidate.low = np.inf
                        candidate.margin = 0.0
                    if params.algorithm == C45:
                        candidate.gain -= math.log2(cut_count) / node_weight  # the MDL cost of choosing a threshold
                        candidate.split_info = _compute_cut_split_info(
                            items[cut:known_count], entries, weight, node_weight, sums.log_table
                        )
            clear_histogram(column, items, entries)


@single_signature
@kernel
def find_multiway_splits(
    columns: Columns,
    start: int,
    stop: int,
    level: Level,
    params: GrowthParams,
    histogram: Histogram,
    sums: SumWorkspace,
    candidates: np.ndarray,
    candidate_links: np.ndarray,
) -> None:
    """Fill `candidates[feature, node]` for the categorical features in `range(start, stop)`: a branch per category.

    A split is valid if two branches have `min_leaf_size`. Its links start at
    `candidate_links[categorical_index, level.offsets[node]]`.
    """
    total, branch_sums, _, log_table = sums
    for feature in range(start, stop):
        column = columns.info[feature]
        if column.categorical_index < 0:
            continue
        for node_index in range(len(level.nodes)):
            if level.offsets[node_index] == level.offsets[node_index + 1]:
                continue
            items, entries = get_sorted_items(columns, feature, level, node_index, histogram)
            classes = level.classes[load_class_sums(level, node_index, sums)]
            known_count, known_weight, _ = _separate_missing_items(
                items, entries, column, level, node_index, sums, True
            )
            node_term_sum = class_term_sum = branch_term_sum = 0.0
            for class_index in classes:
                node_term_sum += compute_x_log_x(total[class_index], log_table)
                branch_sums[class_index] = 0.0

            branch_start = branch_count = large_branch_count = 0
            while branch_start < known_count:
                branch_stop = branch_start
                weight = size = 0.0
                while branch_stop < known_count and items[branch_stop].rank == items[branch_start].rank:
                    entry = entries[items[branch_stop].entry_index]
                    branch_sums[entry.class_index] += entry.summand
                    weight += entry.weight
                    size += entry.size
                    branch_stop += 1
                for position in range(branch_start, branch_stop):
                    class_index = entries[items[position].entry_index].class_index
                    class_term_sum += compute_x_log_x(branch_sums[class_index], log_table)
                    branch_sums[class_index] = 0.0
                link = candidate_links[column.categorical_index, level.offsets[node_index] + branch_count]
                link.category = get_item_value(columns, feature, items[branch_start], entries)
                link.branch = branch_count
                branch_term_sum += compute_x_log_x(weight, log_table)
                branch_count += 1
                large_branch_count += size >= params.min_leaf_size
                branch_start = branch_stop

            node_weight = level.nodes[node_index].weight
            node_score = compute_proxy_score(node_term_sum, known_weight, ENTROPY, log_table)
            improvement = class_term_sum - branch_term_sum - node_score
            max_branch_count = _MAX_BRANCHES_PER_ROW * max(level.stats[node_index].size, 2.0)
            is_valid = large_branch_count >= 2 and branch_count <= max_branch_count
            candidate = candidates[feature, node_index]
            candidate.gain = improvement / node_weight if is_valid else -np.inf
            candidate.split_info = _compute_split_info(branch_term_sum, known_weight, node_weight, log_table)
            candidate.missing_branch = ALL_BRANCHES
            candidate.link_count = branch_count
            clear_histogram(column, items, entries)


@jit_inline
def _separate_missing_items(
    items: np.ndarray,
    entries: np.ndarray,
    column: np.record,
    level: Level,
    node_index: int,
    sums: SumWorkspace,
    excludes_missing: bool,
) -> tuple[int, float, float]:
    """Return the number of items with a known value, and the weight and size of the rows to split.

    With `excludes_missing`, rows with a missing value are subtracted from the weight, the size and `sums.total`.
    """
    weight = level.nodes[node_index].weight
    size = level.stats[node_index].size
    known_count = len(items)
    while known_count and items[known_count - 1].rank == column.missing_rank:
        known_count -= 1
        if excludes_missing:
            entry = entries[items[known_count].entry_index]
            sums.total[entry.class_index] -= entry.summand
            weight -= entry.weight
            size -= entry.size
    return known_count, weight, size


@jit_inline
def _compute_cut_split_info(
    right_items: np.ndarray, entries: np.ndarray, known_weight: float, node_weight: float, log_table: np.ndarray
) -> float:
    right_weight = 0.0
    for item in right_items:
        right_weight += entries[item.entry_index].weight
    term_sum = compute_x_log_x(right_weight, log_table) + compute_x_log_x(known_weight - right_weight, log_table)
    return _compute_split_info(term_sum, known_weight, node_weight, log_table)


@jit_inline
def _compute_split_info(
    branch_term_sum: float, known_weight: float, node_weight: float, log_table: np.ndarray
) -> float:
    """Return the entropy of the branch weights, counting the missing values as one more branch."""
    term_sum = branch_term_sum + compute_x_log_x(node_weight - known_weight, log_table)
    return -compute_proxy_score(term_sum, node_weight, ENTROPY, log_table) / node_weight
