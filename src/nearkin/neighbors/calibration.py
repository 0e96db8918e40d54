"""Calibrated class probabilities for a k-NN classifier, without changing its predictions.

Vote fractions are poor probabilities: with k = 1 they are always 1. A `Calibration` instead runs a wider softmax vote,
and estimates the probability that the classifier's prediction is correct by logistic regression on two features:

1. the log-odds of the predicted class in that vote;
2. the distance to the nearest neighbor, so that confidence falls far from the training data.

The other classes share the remaining probability in proportion to their votes. The temperature and the coefficients
minimize the log loss on queries whose own row or group was excluded from the search.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
lazy from scipy.optimize import minimize

from nearkin.base.serializable import make_corrupt_state_error
from nearkin.neighbors.scoring import estimate_distance_range, predict_grid, predict_proba_grid
from nearkin.neighbors.voting import (
    NO_PREDICTION,
    Neighborhoods,
    SearchResult,
    VotingParams,
    break_probability_ties,
    compute_weights,
)

MIN_NEIGHBOR_COUNT = 32
MAX_FIT_QUERY_COUNT = 20_000
TEMPERATURE_FACTORS = (1 / 32, 1 / 16, 1 / 8, 1 / 4, 1 / 2, 1, 4)  # times the typical range of neighbor distances
VOTE_SMOOTHING = 0.005  # added to vote fractions, so that no class gets probability 0 or 1
MAX_DISTANCE_FEATURE = 20.0  # keeps the feature finite for an infinite distance

# Coefficients are (vote, distance, intercept). An L2 penalty pulls them toward the plain vote, which matters only with
# few queries. The bounds ensure that neither fewer votes nor a larger distance raises the confidence.
PRIOR_COEFFICIENTS = np.array([1.0, 0.0, 0.0])
PRIOR_STRENGTH = 1.0
COEFFICIENT_BOUNDS = [(0, None), (None, 0), (None, None)]


class CalibrationSample(NamedTuple):
    """The queries that a calibration is fitted on."""

    distances: np.ndarray  # (queries, neighbors)
    indices: np.ndarray
    y_true: np.ndarray
    y_pred: np.ndarray
    weights: np.ndarray  # per query, with mean 1


def get_calibration_neighbor_count(n_neighbors: int, row_count: int) -> int:
    """Return the k of the leave-one-out search from which a classifier with `n_neighbors` is calibrated."""
    return max(1, min(max(n_neighbors, MIN_NEIGHBOR_COUNT), row_count - 1))


@dataclass(frozen=True)
class Calibration:
    """A fitted map from the result of a search for `n_neighbors` to class probabilities."""

    n_neighbors: int
    temperature: float
    distance_center: float
    distance_scale: float
    vote_coefficient: float = 1.0
    distance_coefficient: float = 0.0
    intercept: float = 0.0

    @classmethod
    def fit(
        cls,
        neighbors: SearchResult,
        codes: np.ndarray,
        y_true: np.ndarray,
        params: VotingParams,
        *,
        class_count: int,
        row_weights: np.ndarray | None = None,
    ) -> Self:
        """Fit to the classifier that `params` describes.

        Parameters
        ----------
        neighbors : (distances, indices)
            The result of a leave-one-out, leave-group-out or held-out search. It may be padded.
        codes : array of shape (n_training_rows,)
            The class codes of the training rows.
        y_true : array of shape (n_queries,)
            The class codes of the queries.
        params : VotingParams
        class_count : int
        row_weights : array of shape (n_training_rows,), optional
            The classifier's class weights, per row. The probabilities then refer to the reweighted classes.
        """
        n_neighbors = neighbors[1].shape[1]
        sample = _select_sample(neighbors, codes, y_true, params, class_count, row_weights)
        if not len(sample.y_true):
            return cls(n_neighbors, temperature=1.0, distance_center=0.0, distance_scale=1.0)
        distance_range = estimate_distance_range((sample.distances, sample.indices))
        lower_quartile, median, upper_quartile = np.quantile(sample.distances[:, 0], [0.25, 0.5, 0.75]).tolist()
        distance_scale = (upper_quartile - lower_quartile) or distance_range
        initial_calibrations = [
            cls(n_neighbors, factor * distance_range, median, distance_scale) for factor in TEMPERATURE_FACTORS
        ]
        candidates = [
            initial._fit_coefficients(sample, codes, class_count, row_weights) for initial in initial_calibrations
        ]
        return min(candidates, key=lambda candidate: candidate[1])[0]

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        """Restore the result of `to_json`, which is untrusted."""
        try:
            vote_coefficient, distance_coefficient, intercept = map(float, stored["coefficients"])
            calibration = cls(
                n_neighbors=int(stored["n_neighbors"]),
                temperature=float(stored["temperature"]),
                distance_center=float(stored["distance_center"]),
                distance_scale=float(stored["distance_scale"]),
                vote_coefficient=vote_coefficient,
                distance_coefficient=distance_coefficient,
                intercept=intercept,
            )
        except (LookupError, TypeError, ValueError, OverflowError) as error:
            raise make_corrupt_state_error("calibration") from error
        positive_values = (calibration.n_neighbors, calibration.temperature, calibration.distance_scale)
        real_values = (calibration.distance_center, vote_coefficient, distance_coefficient, intercept)
        if not (all(0 < value < math.inf for value in positive_values) and all(map(math.isfinite, real_values))):
            raise make_corrupt_state_error("calibration")
        return calibration

    def to_json(self) -> dict[str, Any]:
        return {
            "n_neighbors": self.n_neighbors,
            "temperature": self.temperature,
            "distance_center": self.distance_center,
            "distance_scale": self.distance_scale,
            "coefficients": [self.vote_coefficient, self.distance_coefficient, self.intercept],
        }

    def predict(
        self,
        neighbors: SearchResult,
        codes: np.ndarray,
        params: VotingParams,
        *,
        class_count: int,
        row_weights: np.ndarray | None = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the classifier's predicted codes, and probabilities whose argmax is that prediction."""
        distances, indices = neighbors
        y_pred = next(predict_grid(neighbors, codes, [params], row_weights=row_weights))
        if class_count == 1:
            return y_pred, np.ones((len(y_pred), 1))
        grid = [self._get_voting_params(indices.shape[1])]
        _, fractions = next(
            predict_proba_grid(neighbors, codes, grid, class_count=class_count, row_weights=row_weights)
        )
        predicted_cells = (np.arange(len(y_pred)), y_pred)
        predicted_fractions = fractions[predicted_cells]
        coefficients = [self.vote_coefficient, self.distance_coefficient, self.intercept]
        logits = (self._compute_features(predicted_fractions, distances[:, 0]) * coefficients).sum(axis=1)

        probabilities = _compute_error_distribution(fractions, predicted_fractions[:, None], class_count)
        probabilities *= _compute_sigmoid(-logits)[:, None]
        probabilities[predicted_cells] = _compute_sigmoid(logits)
        probabilities[y_pred == NO_PREDICTION] = 1 / class_count
        _make_predictions_most_probable(probabilities, y_pred)
        return y_pred, probabilities

    def _get_voting_params(self, search_k: int) -> VotingParams:
        return VotingParams(min(self.n_neighbors, search_k), "softmax", temperature=self.temperature)

    def _compute_features(self, predicted_fractions: np.ndarray, nearest_distances: np.ndarray) -> np.ndarray:
        log_odds = np.log((predicted_fractions + VOTE_SMOOTHING) / (1 - predicted_fractions + VOTE_SMOOTHING))
        # arcsinh is linear for typical distances and logarithmic for outliers.
        distance_feature = np.arcsinh((nearest_distances - self.distance_center) / self.distance_scale)
        distance_feature = distance_feature.clip(-MAX_DISTANCE_FEATURE, MAX_DISTANCE_FEATURE)
        return np.column_stack([log_odds, distance_feature, np.ones(len(log_odds))])

    def _fit_coefficients(
        self, sample: CalibrationSample, codes: np.ndarray, class_count: int, row_weights: np.ndarray | None
    ) -> tuple[Self, float]:
        """Fit the logistic regression at this temperature. Return the result and its log loss over all classes."""
        neighborhoods = Neighborhoods.from_search((sample.distances, sample.indices))
        votes = compute_weights(neighborhoods, self._get_voting_params(self.n_neighbors), row_weights)
        votes = votes.reshape(sample.indices.shape)
        votes /= votes.sum(axis=1, keepdims=True)
        neighbor_codes = codes[sample.indices]
        predicted_fractions = votes.sum(axis=1, where=neighbor_codes == sample.y_pred[:, None])
        true_fractions = votes.sum(axis=1, where=neighbor_codes == sample.y_true[:, None])

        is_correct = sample.y_pred == sample.y_true
        features = self._compute_features(predicted_fractions, sample.distances[:, 0])
        coefficients, loss = _fit_logistic_regression(features, is_correct, sample.weights)
        true_class_probabilities = _compute_error_distribution(true_fractions, predicted_fractions, class_count)
        loss -= (sample.weights * np.log(true_class_probabilities)).sum(where=~is_correct)
        vote_coefficient, distance_coefficient, intercept = coefficients.tolist()
        fitted = replace(
            self, vote_coefficient=vote_coefficient, distance_coefficient=distance_coefficient, intercept=intercept
        )
        return fitted, loss


def _select_sample(
    neighbors: SearchResult,
    codes: np.ndarray,
    y_true: np.ndarray,
    params: VotingParams,
    class_count: int,
    row_weights: np.ndarray | None,
) -> CalibrationSample:
    """Select at most `MAX_FIT_QUERY_COUNT` queries that have a prediction."""
    distances, indices = neighbors
    y_pred = next(predict_grid(neighbors, codes, [params], row_weights=row_weights))
    weights = np.ones(len(y_true))
    if row_weights is not None:
        class_sizes = np.bincount(codes, minlength=class_count)
        weights = (np.bincount(codes, row_weights, class_count) / np.maximum(class_sizes, 1))[y_true]
    selected = np.flatnonzero((y_pred != NO_PREDICTION) & np.isfinite(distances[:, 0]) & (weights > 0))
    if len(selected) > MAX_FIT_QUERY_COUNT:
        selected = np.sort(np.random.default_rng(0).choice(selected, MAX_FIT_QUERY_COUNT, replace=False))
    weights = weights[selected]
    if len(selected):
        weights /= weights.mean()
    return CalibrationSample(distances[selected], indices[selected], y_true[selected], y_pred[selected], weights)


def _fit_logistic_regression(
    features: np.ndarray, is_correct: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, float]:
    """Return the coefficients and their penalized log loss."""

    def compute_loss_and_gradient(coefficients: np.ndarray) -> tuple[float, np.ndarray]:
        logits = features @ coefficients
        deviation = coefficients - PRIOR_COEFFICIENTS
        loss = weights @ np.logaddexp(0, np.where(is_correct, -logits, logits))
        gradient = (weights * (_compute_sigmoid(logits) - is_correct)) @ features
        return loss + PRIOR_STRENGTH / 2 * (deviation @ deviation), gradient + PRIOR_STRENGTH * deviation

    result = minimize(compute_loss_and_gradient, PRIOR_COEFFICIENTS, jac=True, bounds=COEFFICIENT_BOUNDS)
    return result.x, float(result.fun)


def _compute_sigmoid(logits: np.ndarray) -> np.ndarray:
    return np.exp(-np.logaddexp(0, -logits))


def _compute_error_distribution(fractions: np.ndarray, predicted_fractions: np.ndarray, class_count: int) -> np.ndarray:
    """Return the probability of the classes with these vote fractions, given that the prediction is wrong."""
    return (fractions + VOTE_SMOOTHING / max(class_count - 1, 1)) / (1 - predicted_fractions + VOTE_SMOOTHING)


def _make_predictions_most_probable(probabilities: np.ndarray, y_pred: np.ndarray) -> None:
    """Ensure, in place, that no class is more probable than the prediction.

    The prediction keeps its calibrated probability, or gets 1 / class_count if that is higher. The other classes are
    capped at that value, and scaled up so that the row still sums to 1.
    """
    class_count = probabilities.shape[1]
    rows = np.flatnonzero((probabilities.argmax(axis=1) != y_pred) & (y_pred != NO_PREDICTION))
    predicted_cells = (np.arange(len(rows)), y_pred[rows])
    others = probabilities[rows]
    caps = np.maximum(others[predicted_cells], 1 / class_count)[:, None]
    others[predicted_cells] = 0
    # Suppose that the j + 1 smallest other classes stay below the cap. Each j gives a lower bound on the scale, and
    # the true j attains it.
    uncapped_sums = np.sort(others, axis=1)[:, 1:].cumsum(axis=1)
    capped_counts = np.arange(class_count - 1, 0, -1)  # including the prediction
    scales = ((1 - capped_counts * caps) / uncapped_sums).max(axis=1, keepdims=True)
    capped = np.minimum(others * scales, caps)
    capped[predicted_cells] = caps[:, 0]
    break_probability_ties(capped, y_pred[rows])
    probabilities[rows] = capped
