"""A fitted k-NN estimator for interactive use: adjustable k and metric, user examples, and a rejection threshold."""

from typing import Any

import numpy as np

from nearkin.search import Index
from nearkin.workflow.type_aliases import Estimator

SELECTABLE_METRICS = ("euclidean", "manhattan", "cosine", "chebyshev")
SQUARED_METRICS = ("cosine", "correlation", "sqeuclidean")  # proportional to the square of a length
MAX_K = 50

CALIBRATION_SAMPLE_SIZE = 1024
PAIR_SAMPLE_SIZE = 128
NEAREST_DISTANCE_QUANTILE = 0.98
MIN_FRACTION_OF_PAIR_DISTANCE = 0.2

# Rejection thresholds, as multiples of that quantile of the training rows' nearest-neighbor distances.
REJECTION_FACTOR = 1.2
LOW_RESOLUTION_REJECTION_FACTOR = 2.0  # even a good drawing is far from every 8 × 8 training image
USER_EXAMPLE_REJECTION_FACTOR = 1.5  # one example has to cover its whole class

MAX_EXAMPLE_TO_NEAREST_RATIO = 1.4


class IncrementalKnn:
    """Takes ownership of `estimator`. Rows from index `training_row_count` on are user examples.

    Methods that take `distances` and `indices` expect the neighbors of one query, nearest first.
    """

    def __init__(self, estimator: Estimator, is_low_resolution: bool) -> None:
        self.estimator = estimator
        self.training_row_count: int = estimator.n_samples_fit_
        self.k: int = min(getattr(estimator, "n_neighbors_", estimator.n_neighbors), self.training_row_count)
        self.max_k = min(max(MAX_K, self.k), self.training_row_count)
        self.metric: str = estimator.effective_metric_
        self.metrics = tuple(dict.fromkeys([*SELECTABLE_METRICS, self.metric]))

        self._original_metric = self.metric
        self._original_metric_params = {name: getattr(estimator, name) for name in ("metric", "metric_params", "p")}
        self._rejection_factor = LOW_RESOLUTION_REJECTION_FACTOR if is_low_resolution else REJECTION_FACTOR
        sample_indices = np.random.default_rng(0).permutation(self.training_row_count)[:CALIBRATION_SAMPLE_SIZE]
        self._sample = np.array(estimator.index_.data[sample_indices])
        self._calibrate_thresholds()

    def set_metric(self, metric: str) -> None:
        if metric == self.metric:
            return
        if metric == self._original_metric:
            metric_params = self._original_metric_params
        else:
            metric_params = {"metric": metric, "metric_params": None}
        estimator = type(self.estimator)(**self.estimator.get_params(deep=False) | metric_params)
        estimator.restore_state(self.estimator.export_state())
        self.estimator = estimator
        self.metric = metric
        self._calibrate_thresholds()

    def search(self, queries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.estimator.kneighbors(queries, self.k)

    def find_applicable_example(self, distances: np.ndarray, indices: np.ndarray) -> int | None:
        """Return the rank of the first user example that is within its threshold and almost as near as any row."""
        lengths = self._convert_to_lengths(distances)
        max_length = min(self._example_rejection_threshold, MAX_EXAMPLE_TO_NEAREST_RATIO * lengths[0])
        is_applicable = (indices >= self.training_row_count) & (lengths <= max_length)
        return int(is_applicable.argmax()) if is_applicable.any() else None

    def aggregate_votes(self, distances: np.ndarray, indices: np.ndarray, example_rank: int | None) -> Any:
        """Return the estimator's vote. The user example votes k times, or the rows that it corrects would win."""
        vote_counts = np.ones(len(indices), int)
        if example_rank is not None:
            vote_counts[example_rank] = len(indices)
        return self.estimator.vote(distances.repeat(vote_counts)[None], indices.repeat(vote_counts)[None])

    def is_rejected(self, distances: np.ndarray, indices: np.ndarray) -> bool:
        """Return whether every neighbor is beyond its rejection threshold."""
        is_training_row = indices < self.training_row_count
        thresholds = np.where(is_training_row, self._rejection_threshold, self._example_rejection_threshold)
        return bool((self._convert_to_lengths(distances) > thresholds).all())

    def _calibrate_thresholds(self) -> None:
        index = self.estimator.index_
        index.prepare(self.k)
        # The first neighbor of a sampled row is the row itself.
        distances, _ = index.search(self._sample, min(2, len(index)))
        nearest_lengths = self._convert_to_lengths(distances[:, -1])
        # If most rows have a duplicate, the quantile is 0, and the distance between random rows gives the scale.
        base_threshold = max(
            float(np.quantile(nearest_lengths, NEAREST_DISTANCE_QUANTILE)),
            MIN_FRACTION_OF_PAIR_DISTANCE * self._estimate_median_pair_length(),
        )
        base_threshold = base_threshold or np.inf  # a model of one row rejects nothing
        self._rejection_threshold = base_threshold * self._rejection_factor
        self._example_rejection_threshold = base_threshold * USER_EXAMPLE_REJECTION_FACTOR

    def _estimate_median_pair_length(self) -> float:
        index = Index(
            self._sample[:PAIR_SAMPLE_SIZE], self.metric, metric_params=self.estimator.effective_metric_params_
        )
        distances, _ = index.search(self._sample[-PAIR_SAMPLE_SIZE:], len(index) // 2 + 1)
        return float(np.median(self._convert_to_lengths(distances[:, -1])))

    def _convert_to_lengths(self, distances: np.ndarray) -> np.ndarray:
        return np.sqrt(distances) if self.metric in SQUARED_METRICS else distances
