"""The base classes of classifiers and regressors: targets and weights that stay aligned with the indexed rows."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.metadata_routing import MetadataRequest

from nearkin.base.parameters import (
    ARRAY_LIKE,
    BOOLEAN,
    CALLABLE,
    DICT,
    INTEGER,
    NONE,
    STRING,
    Options,
    Predicate,
    RealRange,
)
from nearkin.base.serializable import State, get_stored_array
from nearkin.base.targets import ClassTargets, RegressionTargets
from nearkin.base.validation import Matrix, MatrixLike, validate_sample_weight, validate_targets
from nearkin.neighbors.estimators.base import IncrementalBase, NeighborsBase, Snapshot, extend_index
from nearkin.neighbors.estimators.batching import search_in_batches
from nearkin.neighbors.estimators.queries import KNeighborsMixin, RadiusNeighborsMixin, validate_n_neighbors
from nearkin.neighbors.voting import TIE_BREAK_NAMES, WEIGHT_NAMES, Neighborhoods, SearchResult, VotingParams, Weights
from nearkin.runtime.errors import InputError
from nearkin.search import NeighborIndex, search_with_ties


@dataclass(frozen=True)
class SupervisedSnapshot[TargetsT: (ClassTargets, RegressionTargets)](Snapshot):
    """The index with the targets and weights of its rows."""

    targets: TargetsT
    sample_weight: np.ndarray | None
    row_weights: list[np.ndarray | None]  # sample weight times class weight, per output of a classifier
    outlier_labels: list[Any] | None = None  # of a radius classifier
    selected_params: VotingParams | None = None  # of a cross-validated estimator


class SupervisedBase(IncrementalBase[SupervisedSnapshot]):
    """An estimator whose training rows have targets."""

    _constraints: ClassVar = {
        **NeighborsBase._constraints,
        "weights": [Options(*WEIGHT_NAMES, None), CALLABLE],
        "temperature": [RealRange(0, include_minimum=False)],
        "tie_break": [Options(*TIE_BREAK_NAMES)],
        "include_ties": [BOOLEAN],
        "class_weight": [Options("balanced", None), DICT, Predicate("a list", lambda value: isinstance(value, list))],
        "outlier_label": [INTEGER, STRING, ARRAY_LIKE, NONE],
    }

    # sample_weight is not in the signature of `fit`, because BaggingClassifier would then pass weights instead of a
    # resample, which assumes that a weight of 2 equals a repeated row. It is not requested by default, so that weights
    # routed to another step or to a scorer bypass this estimator, as they bypass scikit-learn's.
    __metadata_request__fit: ClassVar = {"sample_weight": False}
    __metadata_request__partial_fit: ClassVar = {"sample_weight": False}

    _targets_class: ClassVar[type[ClassTargets | RegressionTargets]]

    weights: Weights
    temperature: float

    def fit(self, X: MatrixLike, y: ArrayLike, **params: Any) -> Self:
        """Index the training rows.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            Images are flattened. With `metric="precomputed"`, the distances between the training rows.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
        **params
            `sample_weight`, of shape (n_samples,), multiplies each row's vote.
        """
        with self._begin_fit():
            self._snapshot = self._fit_snapshot(X, y, params)
        return self

    def partial_fit(self, X: MatrixLike, y: ArrayLike, **params: Any) -> Self:
        """Add training rows, with the same result as fitting all rows at once. See `fit`."""
        with self._lock_updates():
            snapshot = self._snapshot
            if snapshot is None:
                return self.fit(X, y, **params)
            rows = self._validate_rows(X)
            new_targets, new_weight = self._validate_targets(y, params, rows.shape[0])
            targets = snapshot.targets.concatenate(new_targets)
            sample_weight = _concatenate_weights(snapshot.sample_weight, len(snapshot.index), new_weight, rows.shape[0])
            updated = self._make_snapshot(extend_index(snapshot.index, rows), targets, sample_weight)
            self._snapshot = replace(updated, selected_params=snapshot.selected_params)
        return self

    def targets_of(self, rows: ArrayLike | slice) -> np.ndarray:
        """Return the labels or regression targets of training rows, such as those that `kneighbors` returns."""
        return self._get_snapshot().targets.decode_rows(rows)

    def get_metadata_routing(self) -> MetadataRequest:
        """Request `sample_weight` for `score` when auto-requests are enabled, as scikit-learn's estimators do."""
        request = super().get_metadata_routing()
        request.score.add_auto_request("sample_weight")
        return request

    def _validate_targets(self, y: ArrayLike, params: dict[str, Any], row_count: int) -> tuple[Any, np.ndarray | None]:
        """Return the encoded targets, and the sample weights among the keyword arguments of `fit`."""
        if unknown_names := params.keys() - {"sample_weight"}:
            raise TypeError(f"Unexpected keyword argument {min(unknown_names)!r}.")
        targets = self._targets_class.from_array(validate_targets(self, y, row_count))
        return targets, validate_sample_weight(params.get("sample_weight"), row_count)

    def _fit_snapshot(self, X: MatrixLike, y: ArrayLike, params: dict[str, Any]) -> SupervisedSnapshot:
        rows = self._validate_rows(X, reset=True)
        targets, sample_weight = self._validate_targets(y, params, rows.shape[0])
        return self._make_snapshot(self._build_index(rows), targets, sample_weight)

    def _make_snapshot(
        self, index: NeighborIndex, targets: Any, sample_weight: np.ndarray | None
    ) -> SupervisedSnapshot:
        if sample_weight is not None and not sample_weight.any():
            raise InputError("Every sample weight is zero. At least one row must have sample_weight > 0.")
        row_weights = [sample_weight]
        if isinstance(targets, ClassTargets):
            row_weights = targets.compute_row_weights(sample_weight, getattr(self, "class_weight", None))
        return SupervisedSnapshot(index, targets, sample_weight, row_weights)

    def _select_rows(
        self, snapshot: SupervisedSnapshot, index: NeighborIndex, keep_mask: np.ndarray
    ) -> SupervisedSnapshot:
        sample_weight = None if snapshot.sample_weight is None else snapshot.sample_weight[keep_mask]
        updated = self._make_snapshot(index, snapshot.targets.select_rows(keep_mask), sample_weight)
        return replace(updated, selected_params=snapshot.selected_params)

    def _export_snapshot(self, snapshot: SupervisedSnapshot) -> State:
        state = snapshot.targets.export_state()
        if snapshot.sample_weight is not None:
            state["sample_weight"] = snapshot.sample_weight
        return state

    def _restore_snapshot(self, index: NeighborIndex, state: State) -> SupervisedSnapshot:
        row_count = len(index)
        sample_weight = None
        if "sample_weight" in state:
            stored_weight = get_stored_array(state, "sample_weight", "f", (row_count,))
            sample_weight = validate_sample_weight(stored_weight, row_count)
        return self._make_snapshot(index, self._targets_class.from_state(state, row_count), sample_weight)

    def _get_voting_params(self, snapshot: SupervisedSnapshot) -> VotingParams:
        # Radius estimators have no n_neighbors, and regressors no tie_break. Their votes ignore those fields.
        return snapshot.selected_params or VotingParams(
            getattr(self, "n_neighbors", 0), self.weights, getattr(self, "tie_break", "lowest"), self.temperature
        )


class KNeighborsSupervisedBase(KNeighborsMixin[SupervisedSnapshot], SupervisedBase):
    """An estimator that aggregates the targets of the k nearest rows."""

    include_ties: bool

    def _get_n_neighbors(self, snapshot: SupervisedSnapshot) -> int:
        return self.n_neighbors if snapshot.selected_params is None else snapshot.selected_params.n_neighbors

    def _iterate_neighborhoods(self, snapshot: SupervisedSnapshot, X: MatrixLike | None) -> Iterator[Neighborhoods]:
        queries = self._validate_queries(X)
        k = validate_n_neighbors(self._get_n_neighbors(snapshot), len(snapshot.index), queries is None)
        return self._search_in_batches(snapshot.index, queries, k)

    def _search_in_batches(
        self, index: NeighborIndex, queries: Matrix | None, k: int, groups: np.ndarray | None = None
    ) -> Iterator[Neighborhoods]:
        search = partial(self._search_batch, index, k)
        return search_in_batches(search, index, queries, None if self.include_ties else k, groups)

    def _search_batch(self, index: NeighborIndex, k: int, queries: Matrix | None, **filters: Any) -> SearchResult:
        if self.include_ties:
            return search_with_ties(index, queries, k, **filters)
        return index.search(queries, k, **filters)


class RadiusSupervisedBase(RadiusNeighborsMixin[SupervisedSnapshot], SupervisedBase):
    """An estimator that aggregates the targets of all rows within a radius."""

    def _iterate_neighborhoods(self, snapshot: SupervisedSnapshot, X: MatrixLike | None) -> Iterator[Neighborhoods]:
        search = partial(snapshot.index.search_radius, radius=self.radius)
        return search_in_batches(search, snapshot.index, self._validate_queries(X), neighbor_count=None)


def validate_kneighbors_result(distances: ArrayLike, indices: ArrayLike, row_count: int) -> Neighborhoods:
    """Convert a result of `kneighbors` that the user passes back."""
    distances = np.asarray(distances, np.float64)
    indices = np.asarray(indices)
    is_index_matrix = indices.ndim == 2 and indices.size and indices.dtype.kind in "iu"
    if not (is_index_matrix and indices.shape == distances.shape and 0 <= indices.min() <= indices.max() < row_count):
        raise InputError("distances and rows must be the arrays that this estimator's kneighbors returned.")
    return Neighborhoods.from_search((distances, indices.astype(np.int64, copy=False)))


def make_zero_weights_error() -> InputError:
    return InputError(
        "All neighbors of some sample are getting zero weights. Raise n_neighbors, remove the rows whose "
        "sample_weight or class_weight is 0, or change the weights function."
    )


def _concatenate_weights(
    old_weight: np.ndarray | None, old_count: int, new_weight: np.ndarray | None, new_count: int
) -> np.ndarray | None:
    if old_weight is None and new_weight is None:
        return None
    old_weight = np.ones(old_count) if old_weight is None else old_weight
    new_weight = np.ones(new_count) if new_weight is None else new_weight
    return np.concatenate([old_weight, new_weight])
