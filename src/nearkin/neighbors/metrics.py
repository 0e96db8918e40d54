"""Evaluation metrics on class codes and regression targets, under scikit-learn's scorer names.

They equal scikit-learn's results. They exist because importing `sklearn.metrics`, or its input validation in a grid
search, takes longer than a typical search. Class codes are integers from 0; a predicted code of -1 counts as wrong.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from nearkin.runtime.errors import InputError

CALIBRATION_BIN_COUNT = 15


class ClassScores(NamedTuple):
    """Per-class scores. An undefined score, such as the precision of a class that is never predicted, is 0."""

    precision: np.ndarray
    recall: np.ndarray
    f1: np.ndarray
    support: np.ndarray


def compute_class_scores(y_true: np.ndarray, y_pred: np.ndarray, class_count: int = 0) -> ClassScores:
    """Compute the scores of each class, in arrays of at least `class_count` entries."""
    class_count = max(class_count, int(y_true.max()) + 1, int(y_pred.max()) + 1)
    support = np.bincount(y_true, minlength=class_count)
    predicted_counts = np.bincount(y_pred[y_pred >= 0], minlength=class_count)
    true_positives = np.bincount(y_true[y_true == y_pred], minlength=class_count)
    return ClassScores(
        precision=true_positives / np.maximum(predicted_counts, 1),
        recall=true_positives / np.maximum(support, 1),
        f1=2 * true_positives / np.maximum(support + predicted_counts, 1),
        support=support,
    )


def compute_accuracy(y_true: np.ndarray, y_pred: np.ndarray) -> float:
    return np.count_nonzero(y_true == y_pred) / len(y_true)


def compute_balanced_accuracy(y_true: np.ndarray, y_pred: np.ndarray) -> float:
    """Compute the mean recall of the classes in `y_true`."""
    scores = compute_class_scores(y_true, y_pred)
    return scores.recall[scores.support > 0].mean()


def compute_weighted_f1(y_true: np.ndarray, y_pred: np.ndarray) -> float:
    scores = compute_class_scores(y_true, y_pred)
    return np.average(scores.f1, weights=scores.support)


def compute_binary_roc_auc(is_positive: np.ndarray, scores: np.ndarray) -> float:
    """Compute the probability that a positive row scores above a negative one; NaN unless there are both."""
    negative_scores = np.sort(scores[~is_positive])
    positive_scores = scores[is_positive]
    pair_count = len(positive_scores) * len(negative_scores)
    lower_count = negative_scores.searchsorted(positive_scores, "left").sum()
    lower_or_equal_count = negative_scores.searchsorted(positive_scores, "right").sum()
    return float(lower_count + lower_or_equal_count) / (2 * pair_count) if pair_count else np.nan


def compute_roc_auc(y_true: np.ndarray, probabilities: np.ndarray) -> float:
    """Compute the ROC AUC or, with more than two classes, its one-vs-rest mean over the classes in `y_true`."""
    codes = [1] if probabilities.shape[1] == 2 else np.unique(y_true).tolist()
    return float(np.mean([compute_binary_roc_auc(y_true == code, probabilities[:, code]) for code in codes]))


def compute_log_loss(y_true: np.ndarray, probabilities: np.ndarray) -> float:
    epsilon = np.finfo(np.float64).eps
    return -np.log(probabilities[np.arange(len(y_true)), y_true].clip(epsilon, 1 - epsilon)).mean()


def compute_calibration_error(confidences: np.ndarray, is_correct: np.ndarray) -> float:
    """Compute the expected calibration error: the mean |accuracy - confidence| over equal-width confidence bins."""
    bins = np.minimum((confidences * CALIBRATION_BIN_COUNT).astype(np.int64), CALIBRATION_BIN_COUNT - 1)
    return float(np.abs(np.bincount(bins, is_correct - confidences)).sum() / len(confidences))


def compute_r2(y_true: np.ndarray, y_pred: np.ndarray) -> float:
    """Compute R², averaged over outputs. A constant output scores 1 if it is predicted exactly, and otherwise 0."""
    residual_sum = ((y_true - y_pred) ** 2).sum(axis=0)
    total_sum = ((y_true - y_true.mean(axis=0)) ** 2).sum(axis=0)
    is_constant = total_sum == 0
    unexplained = np.where(is_constant, np.sign(residual_sum), residual_sum / np.where(is_constant, 1, total_sum))
    return np.mean(1 - unexplained)


type ScoreFunction = Callable[[np.ndarray, np.ndarray], float]


def _make_macro_average(field: str) -> ScoreFunction:
    def compute_macro_average(y_true: np.ndarray, y_pred: np.ndarray) -> float:
        present_codes = np.union1d(y_true, y_pred[y_pred >= 0])
        return getattr(compute_class_scores(y_true, y_pred), field)[present_codes].mean()

    return compute_macro_average


# A higher score is always better. These take (y_true, probabilities), and all others take (y_true, y_pred).
PROBABILITY_SCORES: dict[str, ScoreFunction] = {
    "roc_auc": compute_roc_auc,
    "neg_log_loss": lambda y_true, probabilities: -compute_log_loss(y_true, probabilities),
}
CLASSIFICATION_SCORES: dict[str, ScoreFunction] = {
    "accuracy": compute_accuracy,
    "balanced_accuracy": compute_balanced_accuracy,
    "f1_macro": _make_macro_average("f1"),
    "f1_weighted": compute_weighted_f1,
    "precision_macro": _make_macro_average("precision"),
    "recall_macro": _make_macro_average("recall"),
    **PROBABILITY_SCORES,
}
REGRESSION_SCORES: dict[str, ScoreFunction] = {
    "r2": compute_r2,
    "neg_mean_absolute_error": lambda y_true, y_pred: -np.abs(y_true - y_pred).mean(),
    "neg_mean_squared_error": lambda y_true, y_pred: -((y_true - y_pred) ** 2).mean(),
    "neg_root_mean_squared_error": lambda y_true, y_pred: -np.sqrt(((y_true - y_pred) ** 2).mean(axis=0)).mean(),
}
SCORES = CLASSIFICATION_SCORES | REGRESSION_SCORES


def requires_probabilities(name: str) -> bool:
    return name in PROBABILITY_SCORES


def compute_score(name: str, y_true: np.ndarray, y_pred: np.ndarray, probabilities: np.ndarray | None = None) -> float:
    """Compute the score called `name`. `probabilities`, if it is required, has a column for each class code."""
    if name not in SCORES:
        raise InputError(f"scoring must be one of {', '.join(SCORES)}, got {name!r}.")
    if not requires_probabilities(name):
        return float(SCORES[name](y_true, y_pred))
    if probabilities is None:
        raise InputError(f"scoring={name!r} requires class probabilities.")
    return float(SCORES[name](y_true, probabilities))
