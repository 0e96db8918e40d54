"""k-NN predictors: one directly on an index, and one on a loaded estimator.

The first avoids the estimators, because importing scikit-learn takes longer than classifying MNIST. It creates an
estimator only when the model is saved.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import override

import numpy as np

from nearkin.neighbors.abstention import RejectionRule
from nearkin.neighbors.calibration import Calibration, get_calibration_neighbor_count
from nearkin.neighbors.scoring import predict_grid, predict_proba_grid
from nearkin.neighbors.voting import SearchResult, VotingParams
from nearkin.workflow.models.class_weights import compute_sample_weights
from nearkin.workflow.models.predictor import TOP_CLASS_COUNT, Prediction, TrainingSet, ValidationSet
from nearkin.workflow.models.spec import ModelConfig
from nearkin.workflow.search_options import SearchOptions, build_index
from nearkin.workflow.type_aliases import Estimator, Matrix, Metadata
lazy from nearkin.neighbors import KNeighborsClassifier, KNeighborsRegressor
lazy from nearkin.search import NeighborIndex

# The best five classes are taken from at least this many neighbors, however small k is.
RANKING_NEIGHBOR_COUNT = 20
MAX_REJECTION_SAMPLE_SIZE = 4000


def make_voting_params(config: ModelConfig) -> VotingParams:
    options = config.select_values(weights="weights", tie_break="tie_break", temperature="temperature")
    return VotingParams(config.get("k", 1), **options)


class NeighborPredictor(ABC):
    """A `Predictor` that searches, then votes. Subclasses supply the search and the vote."""

    classes: np.ndarray | None
    params: VotingParams
    row_count: int
    _calibration: Calibration | None = None
    _rejection_rule: RejectionRule | None = None

    @property
    @abstractmethod
    def index(self) -> NeighborIndex: ...

    @property
    @abstractmethod
    def targets(self) -> np.ndarray:
        """For each training row, an index into `classes`, or its regression target."""

    @property
    @abstractmethod
    def row_weights(self) -> np.ndarray | None: ...

    @abstractmethod
    def search(self, rows: Matrix, k: int, exclude_groups: np.ndarray | None = None) -> SearchResult: ...

    @abstractmethod
    def _compute_vote(self, rows: Matrix, neighbors: SearchResult, with_probabilities: bool) -> Prediction:
        """Vote among the first k of `neighbors`, which are those of `rows`."""

    @property
    def is_calibrated(self) -> bool:
        return self._calibration is not None

    @property
    def probability_neighbor_count(self) -> int:
        """The k of the search for a prediction with probabilities."""
        return max(self.params.n_neighbors, self._calibration.n_neighbors if self._calibration else 1)

    def predict(self, rows: Matrix, *, with_probabilities: bool = False, with_ranking: bool = False) -> Prediction:
        calibration = self._calibration if with_probabilities else None
        neighbor_count = self.probability_neighbor_count if with_probabilities else self.params.n_neighbors
        if with_ranking:
            neighbor_count = max(neighbor_count, RANKING_NEIGHBOR_COUNT)
        distances, indices = neighbors = self.search(rows, min(neighbor_count, self.row_count))
        vote = self._compute_vote(rows, neighbors, with_probabilities)
        probabilities = vote.probabilities
        top_classes = None
        if self.classes is not None and calibration:
            _, probabilities = calibration.predict(
                neighbors, self.targets, self.params, class_count=len(self.classes), row_weights=self.row_weights
            )
        if self.classes is not None and with_ranking:
            top_classes = rank_classes(self.targets[indices], np.searchsorted(self.classes, vote.labels))
        return Prediction(vote.labels, probabilities, vote.raw_probabilities, top_classes, distances, indices)

    def fit_calibration(self, validation: ValidationSet) -> Metadata:
        neighbor_count = get_calibration_neighbor_count(self.params.n_neighbors, self.row_count)
        neighbors = self.search(validation.rows, neighbor_count, validation.groups)
        state = {"rejection": RejectionRule.fit(neighbors).to_json()}
        if self.classes is None or neighbor_count < self.params.n_neighbors:
            return state
        is_known = np.isin(validation.targets, self.classes)
        if not is_known.any():
            return state
        calibration = Calibration.fit(
            (neighbors[0][is_known], neighbors[1][is_known]),
            self.targets,
            np.searchsorted(self.classes, validation.targets[is_known]),
            self.params,
            class_count=len(self.classes),
            row_weights=self.row_weights,
        )
        return state | {"neighbors": calibration.to_json()}

    def load_calibration(self, state: Metadata) -> None:
        if "neighbors" in state and self.classes is not None:
            self._calibration = Calibration.from_json(state["neighbors"])
        if "rejection" in state:
            self._rejection_rule = RejectionRule.from_json(state["rejection"])

    def get_rejection_rule(self) -> RejectionRule:
        """Return the rule from `load_calibration` or else one from a sample of the indexed rows."""
        if self._rejection_rule is None:
            sample_size = min(self.row_count, MAX_REJECTION_SAMPLE_SIZE)
            sample_indices = np.sort(np.random.default_rng(0).choice(self.row_count, sample_size, replace=False))
            distances, indices = self.index.search(self.index.data[sample_indices], 2)
            self._rejection_rule = RejectionRule.fit((distances[:, 1:], indices[:, 1:]))  # column 0 is the row itself
        return self._rejection_rule


class KnnPredictor(NeighborPredictor):
    """k-NN on training rows. The index is built on first use."""

    def __init__(self, config: ModelConfig, training: TrainingSet) -> None:
        self._config = config
        self._training = training
        self.params = make_voting_params(config)
        self.row_count = len(training.targets)
        self.classes = None if config.is_regression else np.unique(training.targets)

    @cached_property
    @override
    def targets(self) -> np.ndarray:
        targets = self._training.targets
        return targets if self.classes is None else np.searchsorted(self.classes, targets)

    @cached_property
    @override
    def row_weights(self) -> np.ndarray | None:
        return compute_sample_weights(self._config.get("class_weight"), self.targets)

    @cached_property
    @override
    def index(self) -> NeighborIndex:
        training = self._training
        key = (self._config.get("metric"), self._config.get("p"), training.groups is None)
        if key not in training.cache:
            training.cache.clear()  # an index can be as large as the data
            training.cache[key] = build_config_index(self._config, training.rows, training.search, training.groups)
        return training.cache[key]

    @cached_property
    def estimator(self) -> Estimator:
        parameters = self._config.select_values(
            n_neighbors="k",
            metric="metric",
            p="p",
            weights="weights",
            temperature="temperature",
            tie_break="tie_break",
            class_weight="class_weight",
        )
        estimator_class = KNeighborsRegressor if self._config.is_regression else KNeighborsClassifier
        return estimator_class(**parameters).fit(self._training.rows, self._training.targets)

    @override
    def search(self, rows: Matrix, k: int, exclude_groups: np.ndarray | None = None) -> SearchResult:
        if exclude_groups is None:
            return self.index.search(rows, min(k, self.row_count))
        return self.index.search(rows, k, exclude_group=exclude_groups, pad=True)

    @override
    def _compute_vote(self, rows: Matrix, neighbors: SearchResult, with_probabilities: bool) -> Prediction:
        return next(self.vote_grid(neighbors, [self.params], with_probabilities))

    def vote_grid(
        self, neighbors: SearchResult, grid: Sequence[VotingParams], with_probabilities: bool
    ) -> Iterator[Prediction]:
        """Yield the prediction for each way of voting in `grid`."""
        if self.classes is None:
            yield from map(Prediction, predict_grid(neighbors, self.targets, grid, regression=True))
        elif with_probabilities:
            for class_indices, fractions in predict_proba_grid(
                neighbors, self.targets, grid, class_count=len(self.classes), row_weights=self.row_weights
            ):
                yield Prediction(self.classes[class_indices], fractions, fractions)
        else:
            for class_indices in predict_grid(neighbors, self.targets, grid, row_weights=self.row_weights):
                yield Prediction(self.classes[class_indices])


class StoredKnnPredictor(NeighborPredictor):
    """k-NN on a loaded estimator, which may have sample weights or other options that the commands do not offer."""

    def __init__(self, estimator: Estimator, search: SearchOptions) -> None:
        self.estimator = estimator
        self.classes = getattr(estimator, "classes_", None)
        self.row_count = estimator.n_samples_fit_
        self._search_options = search
        # The cross-validated estimators keep the values that they chose in fitted attributes.
        values = {name: getattr(estimator, f"{name}_", getattr(estimator, name, None)) for name in VotingParams._fields}
        self.params = VotingParams(**{name: value for name, value in values.items() if value is not None})

    @cached_property
    @override
    def targets(self) -> np.ndarray:
        targets = self.estimator.targets_of(np.arange(self.row_count))
        return targets if self.classes is None else np.searchsorted(self.classes, targets)

    @cached_property
    @override
    def row_weights(self) -> np.ndarray | None:
        return compute_sample_weights(getattr(self.estimator, "class_weight", None), self.targets)

    @cached_property
    @override
    def index(self) -> NeighborIndex:
        estimator = self.estimator
        if self._search_options == SearchOptions():
            return estimator.index_
        return build_index(
            estimator.index_.data, estimator.effective_metric_, estimator.effective_metric_params_, self._search_options
        )

    @override
    def search(self, rows: Matrix, k: int, exclude_groups: np.ndarray | None = None) -> SearchResult:
        if self._search_options == SearchOptions():
            return self.estimator.kneighbors(rows, k)  # which also matches a DataFrame's columns
        return self.index.search(rows, k)

    @override
    def _compute_vote(self, rows: Matrix, neighbors: SearchResult, with_probabilities: bool) -> Prediction:
        estimator = self.estimator
        if estimator.include_ties:  # more than k rows may vote, so the estimator must search for itself
            fractions = None if self.classes is None else estimator.predict_proba(rows)
            return Prediction(estimator.predict(rows), fractions, fractions)
        k = self.params.n_neighbors
        vote = estimator.vote(neighbors[0][:, :k], neighbors[1][:, :k])
        if self.classes is None:
            return Prediction(vote)
        labels, fractions = vote
        return Prediction(labels, fractions, fractions)


def build_config_index(
    config: ModelConfig, rows: Matrix, search: SearchOptions, groups: np.ndarray | None = None
) -> NeighborIndex:
    return build_index(rows, config.get("metric"), config.select_values(p="p"), search, groups)


def rank_classes(neighbor_classes: np.ndarray, predicted_classes: np.ndarray) -> np.ndarray:
    """Return each query's `TOP_CLASS_COUNT` best classes, padded with -1.

    The predicted class comes first. The others follow by their total of 1 / rank over the neighbors, which needs no
    matrix of queries by classes.
    """
    query_count, neighbor_count = neighbor_classes.shape
    class_count = int(neighbor_classes.max()) + 1
    pairs, pair_indices = np.unique(
        np.arange(query_count)[:, None] * class_count + neighbor_classes, return_inverse=True
    )
    totals = np.bincount(pair_indices.ravel(), weights=np.tile(1 / np.arange(1, neighbor_count + 1), query_count))
    query_indices, class_indices = np.divmod(pairs, class_count)
    totals[class_indices == predicted_classes[query_indices]] = np.inf
    class_indices = class_indices[np.lexsort((-totals, query_indices))]
    ranks = np.arange(len(pairs)) - np.searchsorted(query_indices, query_indices)
    is_top = ranks < TOP_CLASS_COUNT
    top_classes = np.full((query_count, TOP_CLASS_COUNT), -1)
    top_classes[query_indices[is_top], ranks[is_top]] = class_indices[is_top]
    return top_classes
