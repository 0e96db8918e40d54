"""Outlier and novelty detection by the local outlier factor of Breunig, Kriegel, Ng and Sander (2000)."""

import warnings
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import OutlierMixin
from sklearn.utils.metaestimators import available_if

from nearkin.base.parameters import BOOLEAN, IntegerRange, Options, RealRange
from nearkin.base.serializable import State, get_stored_array, make_corrupt_state_error
from nearkin.base.validation import MatrixLike
from nearkin.neighbors.estimators.base import Metric, NeighborsBase, Snapshot
from nearkin.neighbors.estimators.queries import KNeighborsMixin
from nearkin.runtime.errors import InputError
from nearkin.search import NeighborIndex

# scikit-learn's values.
AUTO_OFFSET = -1.5
DISTANCE_EPSILON = 1e-10  # keeps the density of duplicated rows finite
DUPLICATE_WARNING_SCORE = -1e7


@dataclass(frozen=True)
class DensitySnapshot(Snapshot):
    """The index, and per training row its k-th neighbor distance, local reachability density and score."""

    k: int
    k_distances: np.ndarray
    densities: np.ndarray
    scores: np.ndarray


def _require_novelty(estimator: LocalOutlierFactor) -> bool:
    if not estimator.novelty:
        raise AttributeError(
            "Scoring new data is not available when novelty=False. Set novelty=True or, for the training rows, "
            "use fit_predict and negative_outlier_factor_."
        )
    return True


def _require_no_novelty(estimator: LocalOutlierFactor) -> bool:
    if estimator.novelty:
        raise AttributeError("fit_predict is not available when novelty=True. Set novelty=False.")
    return True


class LocalOutlierFactor(OutlierMixin, KNeighborsMixin[DensitySnapshot]):
    """Score rows by the ratio of their neighbors' density to their own, as `sklearn.neighbors.LocalOutlierFactor` does.

    Parameters
    ----------
    n_neighbors : int, default=20
        It is limited to the number of other training rows.
    contamination : "auto" or float in (0, 0.5], default="auto"
        The fraction of training rows that are outliers. With "auto", an outlier has a factor above 1.5.
    novelty : bool, default=False
        Enables `predict`, `decision_function` and `score_samples` for new rows, instead of `fit_predict`.
    algorithm, leaf_size, metric, p, metric_params, n_jobs, memory, device
        As in `KNeighborsClassifier`.

    Attributes
    ----------
    negative_outlier_factor_ : array of shape (n_samples,)
        About -1 for an inlier, and lower for an outlier.
    offset_ : float
        Scores below it are outliers.
    n_neighbors_ : int

    Examples
    --------
    >>> LocalOutlierFactor(2).fit_predict([[0.0], [0.4], [1.0], [50.0]]).tolist()
    [1, 1, 1, -1]
    """

    _constraints: ClassVar = {
        **NeighborsBase._constraints,
        "n_neighbors": [IntegerRange(1)],
        "contamination": [Options("auto"), RealRange(0, 0.5, include_minimum=False, include_maximum=True)],
        "novelty": [BOOLEAN],
    }

    _fit_time_parameters = (*NeighborsBase._fit_time_parameters, "n_neighbors", "contamination")

    def __init__(
        self,
        n_neighbors: int = 20,
        *,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: Metric = "minkowski",
        p: float | None = 2,
        metric_params: dict[str, Any] | None = None,
        contamination: str | float = "auto",
        novelty: bool = False,
        n_jobs: int | None = None,
        memory: int | str | None = None,
        device: str = "cpu",
    ) -> None:
        self.n_neighbors = n_neighbors
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.metric = metric
        self.p = p
        self.metric_params = metric_params
        self.contamination = contamination
        self.novelty = novelty
        self.n_jobs = n_jobs
        self.memory = memory
        self.device = device

    def fit(self, X: MatrixLike, y: object = None) -> Self:
        """Index the rows of X and score each against the others. y is ignored."""
        with self._begin_fit():
            index = self._build_index(self._validate_rows(X, reset=True))
            if self.n_neighbors > len(index):
                warnings.warn(
                    f"n_neighbors ({self.n_neighbors}) is greater than the total number of samples ({len(index)}). "
                    "n_neighbors will be set to (n_samples - 1) for estimation.",
                    stacklevel=2,
                )
            k = self._limit_n_neighbors(len(index))
            distances, indices = index.search(None, k)
            k_distances = distances[:, -1].copy()
            densities = _compute_densities(distances, indices, k_distances)
            scores = _compute_scores(densities, densities[indices])
            if not self.novelty and scores.min() < DUPLICATE_WARNING_SCORE:
                message = "Duplicate values are leading to incorrect results. Increase the number of neighbors."
                warnings.warn(message, stacklevel=2)
            self._snapshot = DensitySnapshot(index, k, k_distances, densities, scores)
            self._set_result_attributes(self._snapshot)
        return self

    @available_if(_require_no_novelty)
    def fit_predict(self, X: MatrixLike, y: object = None) -> np.ndarray:
        """Fit, and label each training row 1 (inlier) or -1 (outlier)."""
        return self.fit(X)._label_scores(self.negative_outlier_factor_)

    @available_if(_require_novelty)
    def predict(self, X: MatrixLike | None = None) -> np.ndarray:
        """Label each new row, or by default each training row, 1 (inlier) or -1 (outlier)."""
        return self._label_scores(self._get_snapshot().scores if X is None else self.score_samples(X))

    @available_if(_require_novelty)
    def decision_function(self, X: MatrixLike) -> np.ndarray:
        """Return `score_samples(X) - offset_`, which is negative for outliers."""
        return self.score_samples(X) - self.offset_

    @available_if(_require_novelty)
    def score_samples(self, X: MatrixLike) -> np.ndarray:
        """Return the negative local outlier factor of each new row."""
        snapshot = self._get_snapshot()
        distances, indices = self._search_nearest(snapshot, X, snapshot.k)
        densities = _compute_densities(distances, indices, snapshot.k_distances)
        return _compute_scores(densities, snapshot.densities[indices])

    def _label_scores(self, scores: np.ndarray) -> np.ndarray:
        return np.where(scores < self.offset_, -1, 1)

    def _limit_n_neighbors(self, row_count: int) -> int:
        if row_count < 2:
            raise InputError(f"LocalOutlierFactor needs at least 2 rows, got n_samples = {row_count}.")
        return min(self.n_neighbors, row_count - 1)

    def _set_result_attributes(self, snapshot: DensitySnapshot) -> None:
        self.n_neighbors_ = snapshot.k
        self.negative_outlier_factor_ = snapshot.scores
        if isinstance(self.contamination, str):
            self.offset_ = AUTO_OFFSET
        else:
            self.offset_ = float(np.quantile(snapshot.scores, self.contamination))

    def _export_snapshot(self, snapshot: DensitySnapshot) -> State:
        return {"k_distances": snapshot.k_distances, "densities": snapshot.densities, "scores": snapshot.scores}

    def _restore_snapshot(self, index: NeighborIndex, state: State) -> DensitySnapshot:
        shape = (len(index),)
        snapshot = DensitySnapshot(
            index,
            k=self._limit_n_neighbors(len(index)),
            k_distances=get_stored_array(state, "k_distances", "f", shape),
            densities=get_stored_array(state, "densities", "f", shape),
            scores=get_stored_array(state, "scores", "f", shape),
        )
        if np.isnan(snapshot.densities).any():
            raise make_corrupt_state_error("densities")
        self._set_result_attributes(snapshot)
        return snapshot


def _compute_densities(distances: np.ndarray, indices: np.ndarray, k_distances: np.ndarray) -> np.ndarray:
    """Compute the local reachability density: the inverse mean of max(distance, the neighbor's own k-th distance)."""
    return 1 / (np.maximum(distances, k_distances[indices]).mean(axis=1) + DISTANCE_EPSILON)


def _compute_scores(densities: np.ndarray, neighbor_densities: np.ndarray) -> np.ndarray:
    return -neighbor_densities.mean(axis=1) / densities
