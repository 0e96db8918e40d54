"""Gradient boosting with Newton steps, row and column subsampling, and early stopping on held-out rows."""

from collections.abc import Callable

import numpy as np

from nearkin.features.learned.folds import Fold
from nearkin.features.learned.forest import LEAF_COUNT, SPLIT_COUNT, Forest
from nearkin.features.learned.histogram_tree import BinnedRows, TreeParams, allocate_tree_workspace, grow_tree
from nearkin.features.learned.targets import Targets

LEARNING_RATE = 0.1
MAX_TREE_COUNT = 300
TREE_COUNT_WITHOUT_HOLDOUT = 30
EARLY_STOPPING_ROUNDS = 25
MIN_RELATIVE_IMPROVEMENT = 1e-3
ROW_FRACTION = 0.8
MAX_ROWS_PER_TREE = 32_000  # in expectation; each tree draws its own sample, so all rows still contribute
COLUMN_FRACTION = 0.5  # at each node
MIN_EXPECTED_COLUMNS = 4
MIN_LEAF_ROWS = 6
L2_PENALTY = 1.0
MIN_PROBABILITY = 1e-7


def train_forest(
    rows: np.ndarray,
    binned: BinnedRows,
    targets: Targets,
    fold: Fold,
    rng: np.random.Generator,
    report_progress: Callable[[float], None],
) -> Forest:
    """Train on the fold's training rows. `report_progress` receives fractions of the work that sum to 1."""
    expected = _encode_expected_outputs(targets)
    score_count = expected.shape[1]
    max_tree_count = MAX_TREE_COUNT if len(fold.holdout_rows) else TREE_COUNT_WITHOUT_HOLDOUT
    columns = np.empty((max_tree_count, SPLIT_COUNT), np.int32)
    thresholds = np.empty((max_tree_count, SPLIT_COUNT))
    leaf_scores = np.empty((max_tree_count, LEAF_COUNT, score_count), np.float32)
    workspace = allocate_tree_workspace(binned, score_count)
    params = TreeParams(MIN_LEAF_ROWS, L2_PENALTY)
    training_rows = np.sort(fold.training_rows)
    row_fraction = min(ROW_FRACTION, MAX_ROWS_PER_TREE / len(training_rows))
    row_stats = np.ones((len(rows), score_count + 2), np.float32)

    base_scores = _compute_base_scores(expected[training_rows], targets.is_regression)
    scores = np.tile(base_scores, (len(rows), 1))
    predictions = _apply_link(scores, targets.is_regression)
    best_loss = np.inf
    best_tree_count = 0
    for index in range(max_tree_count):
        hessians = np.ones_like(scores) if targets.is_regression else predictions * (1 - predictions)
        row_stats[:, :score_count] = predictions - expected
        row_stats[:, score_count] = hessians @ np.full(score_count, 1 / score_count, np.float32)
        sampled_rows = training_rows[rng.random(len(training_rows), np.float32) < row_fraction]
        column_masks = _sample_column_masks(rows.shape[1], rng)
        tree_arrays = (columns[index], thresholds[index], leaf_scores[index])
        grow_tree(binned, sampled_rows, row_stats, hessians, column_masks, params, workspace, *tree_arrays)
        leaf_scores[index] *= LEARNING_RATE
        scores += Forest(*(array[None] for array in tree_arrays)).compute_scores(rows)
        predictions = _apply_link(scores, targets.is_regression)
        report_progress(1 / max_tree_count)

        errors = predictions[fold.holdout_rows] - expected[fold.holdout_rows]
        loss = float(np.square(errors).sum())
        if loss <= best_loss * (1 - MIN_RELATIVE_IMPROVEMENT):  # always true without a holdout
            best_loss = loss
            best_tree_count = index + 1
        elif index + 1 - best_tree_count >= EARLY_STOPPING_ROUNDS:
            report_progress(1 - (index + 1) / max_tree_count)
            break
    leaf_scores[0] += base_scores
    return Forest(columns[:best_tree_count], thresholds[:best_tree_count], leaf_scores[:best_tree_count])


def _encode_expected_outputs(targets: Targets) -> np.ndarray:
    """Return one column for regression or two classes, and otherwise the one-hot classes."""
    if targets.class_count <= 2:
        return targets.values.astype(np.float32)[:, None]
    return np.eye(targets.class_count, dtype=np.float32)[targets.values]


def _compute_base_scores(expected: np.ndarray, is_regression: bool) -> np.ndarray:
    means = expected.mean(axis=0)
    if is_regression:
        return means
    means = means.clip(MIN_PROBABILITY, 1 - MIN_PROBABILITY)
    return np.log(means / (1 - means) if len(means) == 1 else means)


def _apply_link(scores: np.ndarray, is_regression: bool) -> np.ndarray:
    """Convert scores to predictions, by the identity, the logistic function or softmax."""
    if is_regression:
        return scores
    if scores.shape[1] == 1:
        return 0.5 + 0.5 * np.tanh(0.5 * scores)
    exponentials = np.exp(scores.clip(-30, 30))
    return exponentials / (exponentials @ np.ones((scores.shape[1], 1), np.float32))  # faster than sum over short rows


def _sample_column_masks(column_count: int, rng: np.random.Generator) -> np.ndarray:
    probability = max(COLUMN_FRACTION, MIN_EXPECTED_COLUMNS / column_count)
    return rng.random((SPLIT_COUNT, column_count), np.float32) < probability
