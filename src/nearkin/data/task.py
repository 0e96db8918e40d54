"""Inference of the task, classification or regression, from the labels."""

from typing import Literal

import numpy as np

from nearkin.data.spelling import split_words

type Task = Literal["classification", "regression"]

# The last word of a label column's name that indicates class codes, and any word that indicates a regression target.
CLASS_WORDS = frozenset(
    {"id", "code", "class", "category", "type", "cluster", "digit", "letter", "intent", "zip", "subject", "species"}
)
REGRESSION_WORDS = frozenset(
    {"age", "price", "cost", "salary", "pay", "wage", "income", "revenue", "sales", "amount", "count", "cnt", "score"}
    | {"weight", "height", "length", "duration", "hours", "minutes", "days", "years", "temperature", "quantity"}
    | {"population", "area", "distance", "mileage", "volume"}
)
MAX_FEW_CLASSES = 20  # up to this many distinct integers are classes, unless nearly every row has its own
MIN_UNIQUE_LABEL_COUNT = 6
MIN_UNIQUE_LABEL_FRACTION = 0.8
MAX_SINGLETON_CLASS_FRACTION = 0.15
MIN_VARIANCE_RATIO = 3  # the ANOVA F statistic from which a feature counts as related to the label
MAX_ORDINAL_ROUGHNESS = 0.6  # arbitrary class codes give about 1, an ordered scale gives about 0
SAMPLE_ROW_COUNT = 20_000


def infer_task(y: np.ndarray, label_name: str = "", table_features: np.ndarray | None = None) -> Task:
    """Infer whether `y` holds classes or a regression target.

    Parameters
    ----------
    y : ndarray of shape (n,)
    label_name : str, optional
        The name of the label column.
    table_features : ndarray of shape (n, m), optional
        The numeric features of a table, with NaN for missing values. None for images, vectors and text, whose integer
        labels are classes unless `label_name` says otherwise.
    """
    y = np.asarray(y)
    if y.dtype.kind not in "iuf":
        return "classification"
    if y.dtype.kind == "f" and (y % 1).any():
        return "regression"
    return "regression" if _is_integer_regression_target(y, label_name, table_features) else "classification"


def _is_integer_regression_target(y: np.ndarray, label_name: str, table_features: np.ndarray | None) -> bool:
    words = split_words(label_name)
    if words and words[-1] in CLASS_WORDS:
        return False
    values, codes, counts = np.unique(y, return_inverse=True, return_counts=True)
    has_regression_name = not REGRESSION_WORDS.isdisjoint(words)
    if table_features is None and not has_regression_name:
        return False
    if len(values) >= max(MIN_UNIQUE_LABEL_COUNT, MIN_UNIQUE_LABEL_FRACTION * len(y)):
        return True
    if len(values) <= MAX_FEW_CLASSES:
        return False
    if has_regression_name or table_features is None:
        return True
    roughness = _compute_roughness(table_features, codes)
    if roughness is not None and roughness < MAX_ORDINAL_ROUGHNESS:
        return True
    if np.mean(counts == 1) > MAX_SINGLETON_CLASS_FRACTION:
        return roughness is None or np.mean(counts == 1) > 2 * MAX_SINGLETON_CLASS_FRACTION
    are_consecutive_codes = values[0] in (0, 1) and values[-1] - values[0] + 1 == len(values)
    return roughness is None and not are_consecutive_codes


def _compute_roughness(features: np.ndarray, codes: np.ndarray) -> float | None:
    """Compare the feature means of adjacent label values with those of arbitrary pairs of label values.

    This is von Neumann's ratio, halved, averaged over the features that are related to the label. Return None if no
    feature is related to it.
    """
    step = 1 + len(codes) // SAMPLE_ROW_COUNT
    _, codes, counts = np.unique(codes[::step], return_inverse=True, return_counts=True)
    pair_weights = 2 / (1 / counts[:-1] + 1 / counts[1:])  # the mean of a rare label value is noisy
    ratios = []
    for column in features[::step].T:
        is_present = np.isfinite(column)
        if not is_present.any() or np.ptp(column[is_present]) == 0:
            continue
        scaled = column / np.abs(column[is_present]).max()  # so that the squares cannot overflow
        centered = np.where(is_present, scaled - scaled[is_present].mean(), 0)
        means = np.bincount(codes, centered) / counts
        between_variance = np.dot(counts, means**2) / max(1, len(counts) - 1)
        within_variance = np.sum((centered - means[codes]) ** 2) / max(1, len(codes) - len(counts))
        if between_variance > MIN_VARIANCE_RATIO * within_variance:
            ratios.append(np.mean(pair_weights * np.diff(means) ** 2) / (2 * between_variance))
    return float(np.mean(ratios)) if ratios else None
