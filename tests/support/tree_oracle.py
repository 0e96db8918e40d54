"""A brute-force reference for decision tree splits, which enumerates and scores all of them without nearkin."""

from itertools import combinations

import numpy as np
import pandas as pd

CATEGORICAL_COLUMNS = ("c", "d")


def compute_impurity(y, weights, criterion):
    if criterion == "squared_error":
        return np.average((y - np.average(y, weights=weights)) ** 2, weights=weights)
    probabilities = np.array([weights[y == label].sum() for label in set(y)]) / weights.sum()
    return 1 - probabilities @ probabilities if criterion == "gini" else -probabilities @ np.log2(probabilities)


def compute_gain(branch_masks, y, weights, criterion):
    """Return the impurity decrease on the rows that are in a branch, divided by the weight of all rows."""

    def compute_weighted_impurity(mask):
        return weights[mask].sum() * compute_impurity(y[mask], weights[mask], criterion)

    impurity_before = compute_weighted_impurity(np.any(branch_masks, axis=0))
    return (impurity_before - sum(map(compute_weighted_impurity, branch_masks))) / weights.sum()


def enumerate_splits(column, *, is_categorical, is_binary):
    """Return all splits as lists of row masks. Only CART's binary splits assign missing values to a branch."""
    is_missing = np.isnan(column)
    values = np.unique(column[~is_missing])
    if is_categorical and not is_binary:
        return [[column == value for value in values]]
    if not is_binary:
        return [[column <= value, column > value] for value in values[:-1]]
    if is_categorical:
        subsets = [subset for size in range(len(values)) for subset in combinations(values, size + 1)]
        left_masks = [np.isin(column, subset) for subset in subsets]
    else:
        left_masks = [column <= value for value in values]
    return [[left, ~left] for known_left in left_masks for left in (known_left, known_left | is_missing)]


def make_random_table(seed, row_count, class_count):
    """Return a mixed DataFrame with missing values, its encoded matrix, and noisy targets (real if no classes)."""
    rng = np.random.default_rng(seed)
    matrix = np.column_stack(
        [
            rng.normal(size=row_count),
            rng.integers(-1, 2, row_count),
            rng.integers(0, 3, row_count),
            rng.integers(0, 6, row_count),
            rng.integers(0, 12, row_count) / 4,
        ]
    )
    y = np.sin(matrix * rng.normal(size=5)).sum(axis=1) + rng.normal(0, 0.5, row_count)
    matrix[rng.random(matrix.shape) < rng.choice([0, 0.15], 5)] = np.nan
    frame = pd.DataFrame(matrix, columns=list("abcde"))
    for name in CATEGORICAL_COLUMNS:
        frame[name] = frame[name].map((name + "{:.0f}").format, na_action="ignore")
        matrix[:, frame.columns.get_loc(name)] = frame[name].astype("category").cat.codes.replace(-1, np.nan)
    return frame, matrix, np.argsort(np.argsort(y)) * class_count // row_count if class_count else y
