"""The NCA objective: each row of a batch is predicted by the softmax-weighted votes of the other rows.

A row's logit for a neighbor is minus their Euclidean distance or, on the unit sphere, their scaled dot product. The
loss is the negative log of the weight on the row's own class, or the squared error of the weighted mean target.
"""

import numpy as np

from nearkin.features.learned.targets import Targets

MIN_SQUARED_DISTANCE = 1e-4  # bounds the gradient of the square root
MIN_LOGIT = -30.0  # smaller weights would become denormal numbers, which are slow
EXCLUDED_LOGIT = -1e9
# Added to the weight on a row's own class, to bound the influence of mislabeled rows and of rare classes.
PROBABILITY_FLOOR = 1e-4
MIN_NORM = 1e-12


def normalize_rows(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows scaled to unit length, and their norms as a column."""
    norms = np.maximum(np.sqrt(np.square(rows).sum(axis=1, keepdims=True)), MIN_NORM)
    return rows / norms, norms


def compute_gradient(outputs: np.ndarray, targets: Targets, cosine_scale: float | None) -> np.ndarray:
    """Return the gradient of the batch's mean loss with respect to the network's outputs."""
    if cosine_scale:
        directions, norms = normalize_rows(outputs)
        slopes = _compute_logit_gradient((directions * cosine_scale) @ directions.T, targets)
        gradient = slopes @ directions + slopes.T @ directions
        gradient -= directions * (gradient * directions).sum(axis=1, keepdims=True)  # the tangential part
        return gradient * (cosine_scale / len(outputs)) / norms
    distances = _compute_distances(outputs, outputs)
    slopes = _compute_logit_gradient(-distances, targets)
    slopes /= distances
    slope_sums = slopes.sum(axis=0) + slopes.sum(axis=1)
    return (slopes @ outputs + slopes.T @ outputs - slope_sums[:, None] * outputs) / len(outputs)


def compute_holdout_loss(
    queries: np.ndarray, query_targets: Targets, rows: np.ndarray, row_targets: Targets, cosine_scale: float | None
) -> float:
    """Return the mean loss of the queries, with `rows` as their candidate neighbors."""
    if cosine_scale:
        logits = (normalize_rows(queries)[0] * cosine_scale) @ normalize_rows(rows)[0].T
    else:
        logits = -_compute_distances(queries, rows)
    weights = _apply_softmax(logits)
    if query_targets.is_regression:
        return float(np.mean(np.square(weights @ row_targets.values - query_targets.values)))
    weights *= query_targets.values[:, None] == row_targets.values
    return float(np.mean(-np.log(weights.sum(axis=1) + PROBABILITY_FLOOR)))


def _compute_distances(queries: np.ndarray, rows: np.ndarray) -> np.ndarray:
    squared = (-2 * queries) @ rows.T
    squared += np.square(queries).sum(axis=1, keepdims=True)
    squared += np.square(rows).sum(axis=1)
    np.maximum(squared, MIN_SQUARED_DISTANCE, out=squared)
    return np.sqrt(squared, out=squared)


def _apply_softmax(logits: np.ndarray) -> np.ndarray:
    """Overwrite each row of logits with its softmax."""
    logits -= logits.max(axis=1, keepdims=True)
    np.maximum(logits, MIN_LOGIT, out=logits)
    np.exp(logits, out=logits)
    logits /= logits.sum(axis=1, keepdims=True)
    return logits


def _compute_logit_gradient(logits: np.ndarray, targets: Targets) -> np.ndarray:
    """Overwrite the logits with the gradient of each row's loss with respect to them."""
    values = targets.values
    np.putmask(logits, targets.groups[:, None] == targets.groups, EXCLUDED_LOGIT)
    weights = _apply_softmax(logits)
    if targets.is_regression:
        predictions = weights @ values
        weights *= values - predictions[:, None]
        weights *= 2 * (predictions - values)[:, None]
        return weights
    own_class_weights = weights * (values[:, None] == values)
    probabilities = own_class_weights.sum(axis=1, keepdims=True)
    weights *= probabilities
    weights -= own_class_weights
    weights /= probabilities + PROBABILITY_FLOOR
    return weights
