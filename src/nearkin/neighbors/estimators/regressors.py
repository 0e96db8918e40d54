"""Regressors by the weighted mean target of the k nearest rows, or of all rows within a radius."""

import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin

from nearkin.base.targets import RegressionTargets
from nearkin.base.validation import MatrixLike
from nearkin.neighbors.estimators.base import Metric
from nearkin.neighbors.estimators.batching import concatenate_batches
from nearkin.neighbors.estimators.supervised import (
    KNeighborsSupervisedBase,
    RadiusSupervisedBase,
    SupervisedBase,
    SupervisedSnapshot,
    make_zero_weights_error,
    validate_kneighbors_result,
)
from nearkin.neighbors.voting import (
    DEFAULT_TEMPERATURE,
    Neighborhoods,
    VotingParams,
    Weights,
    compute_weighted_mean,
    compute_weights,
)


def average_neighborhoods(
    snapshot: SupervisedSnapshot[RegressionTargets],
    batches: Iterable[Neighborhoods],
    params: VotingParams,
    n_jobs: int | None,
) -> np.ndarray:
    """Return the weighted mean targets for consecutive batches of queries; NaN where no neighbor has weight."""
    means = []
    for neighborhoods in batches:
        weights = compute_weights(neighborhoods, params, snapshot.sample_weight)
        means.append(compute_weighted_mean(neighborhoods, snapshot.targets.values, weights, n_jobs))
    return snapshot.targets.restore_shape(concatenate_batches(means))


def validate_complete(predictions: np.ndarray) -> np.ndarray:
    """Raise unless every query has a prediction."""
    if np.count_nonzero(np.isnan(predictions)):
        raise make_zero_weights_error()
    return predictions


class RegressorBase(RegressorMixin, SupervisedBase):
    """An estimator whose targets are numbers."""

    _targets_class = RegressionTargets


class KNeighborsRegressor(KNeighborsSupervisedBase, RegressorBase):
    """Predict the mean target of the k nearest training rows.

    Parameters
    ----------
    n_neighbors, weights, algorithm, leaf_size, p, metric, metric_params, n_jobs, include_ties, temperature, memory, \
device
        As in `KNeighborsClassifier`.

    Attributes
    ----------
    index_, effective_metric_, effective_metric_params_, feature_names_in_, n_features_in_, n_samples_fit_
        As in `KNeighborsClassifier`.

    Examples
    --------
    >>> KNeighborsRegressor(2).fit([[0], [1], [2], [3]], [0, 0, 1, 1]).predict([[1.5]]).tolist()
    [0.5]
    """

    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        weights: Weights = "uniform",
        algorithm: str = "auto",
        leaf_size: int = 30,
        p: float | None = 2,
        metric: Metric = "minkowski",
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        include_ties: bool = False,
        temperature: float = DEFAULT_TEMPERATURE,
        memory: int | str | None = None,
        device: str = "cpu",
    ) -> None:
        self.n_neighbors = n_neighbors
        self.weights = weights
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.p = p
        self.metric = metric
        self.metric_params = metric_params
        self.n_jobs = n_jobs
        self.include_ties = include_ties
        self.temperature = temperature
        self.memory = memory
        self.device = device

    def predict(self, X: MatrixLike | None) -> np.ndarray:
        """Predict each query's targets. With X=None, predict each training row from the other rows."""
        snapshot = self._get_snapshot()
        return self._average_targets(snapshot, self._iterate_neighborhoods(snapshot, X))

    def vote(self, distances: ArrayLike, rows: ArrayLike) -> np.ndarray:
        """Return the predictions for a result of `kneighbors`, without searching again.

        Exactly the given neighbors are averaged, regardless of `n_neighbors` and `include_ties`.
        """
        snapshot = self._get_snapshot()
        return self._average_targets(snapshot, [validate_kneighbors_result(distances, rows, len(snapshot.index))])

    def _average_targets(self, snapshot: SupervisedSnapshot, batches: Iterable[Neighborhoods]) -> np.ndarray:
        params = self._get_voting_params(snapshot)
        return validate_complete(average_neighborhoods(snapshot, batches, params, self.n_jobs))


class RadiusNeighborsRegressor(RadiusSupervisedBase, RegressorBase):
    """Predict the mean target of all training rows within a radius, or NaN if there are none.

    Parameters
    ----------
    radius : float, default=1.0
    weights, algorithm, leaf_size, p, metric, metric_params, n_jobs, temperature, memory, device
        As in `KNeighborsClassifier`.

    Attributes
    ----------
    index_, effective_metric_, effective_metric_params_, feature_names_in_, n_features_in_, n_samples_fit_
        As in `KNeighborsClassifier`.
    """

    def __init__(
        self,
        radius: float = 1.0,
        *,
        weights: Weights = "uniform",
        algorithm: str = "auto",
        leaf_size: int = 30,
        p: float | None = 2,
        metric: Metric = "minkowski",
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        temperature: float = DEFAULT_TEMPERATURE,
        memory: int | str | None = None,
        device: str = "cpu",
    ) -> None:
        self.radius = radius
        self.weights = weights
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.p = p
        self.metric = metric
        self.metric_params = metric_params
        self.n_jobs = n_jobs
        self.temperature = temperature
        self.memory = memory
        self.device = device

    def predict(self, X: MatrixLike | None) -> np.ndarray:
        """Predict each query's targets. With X=None, predict each training row from the other rows."""
        snapshot = self._get_snapshot()
        batches = self._iterate_neighborhoods(snapshot, X)
        predictions = average_neighborhoods(snapshot, batches, self._get_voting_params(snapshot), self.n_jobs)
        if np.isnan(predictions).any():
            message = "One or more samples have no neighbors within specified radius; predicting NaN."
            warnings.warn(message, stacklevel=2)
        return predictions
