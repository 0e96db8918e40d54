"""The base class of the estimators: parameter validation, index construction, snapshots and serialization.

Everything that a prediction reads about the training data is one immutable `Snapshot`. A query reads the estimator's
snapshot once. An update builds a new one from a copy of the index and then assigns it, so a concurrent query sees all
of an update or none, and a failed update changes nothing. Updates of one estimator are serialized by a lock.
"""

import copy
import threading
import warnings
from abc import abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import BaseEstimator, MultiOutputMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags
lazy from sklearn.metrics import DistanceMetric

from nearkin.base.parameters import (
    CALLABLE,
    DICT,
    INTEGER,
    NONE,
    STRING,
    IntegerRange,
    Options,
    ParameterConstraints,
    Predicate,
    RealRange,
    validate_parameters,
)
from nearkin.base.serializable import (
    CorruptModelError,
    Serializable,
    State,
    export_input_schema,
    get_stored_array,
    make_corrupt_state_error,
    restore_input_schema,
)
from nearkin.base.validation import Matrix, MatrixLike, validate_rows
from nearkin.runtime.errors import InputError
from nearkin.search import ALGORITHMS, METRIC_NAMES, Index, NeighborIndex, PrecomputedIndex
from nearkin.search.indexes.labels import convert_to_keep_mask

type Metric = str | Callable[..., float] | DistanceMetric

METRIC_BY_POWER = {1: "manhattan", 2: "euclidean", np.inf: "chebyshev"}

# The locks are kept outside the estimators, which must remain picklable and copyable.
_update_locks: WeakKeyDictionary[object, threading.RLock] = WeakKeyDictionary()


@dataclass(frozen=True)
class Snapshot:
    """An estimator's training data at one point in time. Its index is never modified."""

    index: NeighborIndex


class NeighborsBase[SnapshotT: Snapshot](Serializable, MultiOutputMixin, BaseEstimator):
    """An estimator that holds its training rows in an index."""

    _constraints: ClassVar[ParameterConstraints] = {
        "n_neighbors": [IntegerRange(1), NONE],
        "radius": [RealRange(0, include_maximum=True), NONE],
        "algorithm": [Options(*ALGORITHMS, "ball_tree")],
        "leaf_size": [IntegerRange(1)],
        "p": [RealRange(0, include_minimum=False, include_maximum=True), NONE],
        "metric": [
            Options(*sorted(METRIC_NAMES), "precomputed"),
            CALLABLE,
            Predicate("a DistanceMetric", lambda value: hasattr(value, "pairwise")),
        ],
        "metric_params": [DICT, NONE],
        "n_jobs": [INTEGER, NONE],
        "memory": [INTEGER, STRING, NONE],
    }

    # These take effect at `fit` and at loading, so a model in which one has changed since `fit` can't be saved.
    _fit_time_parameters: ClassVar[tuple[str, ...]] = ("metric", "p", "metric_params", "class_weight", "outlier_label")

    _snapshot: SnapshotT | None = None

    algorithm: str
    metric: Metric
    metric_params: dict[str, Any] | None
    p: float | None
    n_jobs: int | None
    memory: int | str | None
    device: str
    n_features_in_: int
    feature_names_in_: np.ndarray

    @property
    def index_(self) -> NeighborIndex:
        """The index of the training rows. `partial_fit` and `remove` replace it with a new one."""
        return self._get_snapshot().index

    @property
    def n_samples_fit_(self) -> int:
        return len(self.index_)

    def set_params(self, **params: Any) -> Self:
        """Set parameters. `algorithm`, `n_jobs`, `memory` and `device` take effect without another `fit`."""
        with self._lock_updates():
            super().set_params(**params)
            if self._snapshot is not None and params.keys() & self._get_index_options():
                self._snapshot = replace(self._snapshot, index=self._build_index(self._snapshot.index.data))
        return self

    def export_state(self) -> State:
        snapshot = self._get_snapshot()
        for name, fitted_value in self._fit_time_values.items():
            if repr(getattr(self, name, None)) != repr(fitted_value):
                raise InputError(
                    f"{name} has changed since fit, so the saved model would predict differently from this one. "
                    f"Call fit again, or set {name}={fitted_value!r}."
                )
        return _export_rows(snapshot.index.data) | export_input_schema(self) | self._export_snapshot(snapshot)

    def restore_state(self, state: State) -> None:
        with self._begin_fit():
            try:
                rows = self._validate_rows(_restore_rows(state), reset=True)
                restore_input_schema(self, state)
                self._snapshot = self._restore_snapshot(self._build_index(rows), state)
            except InputError:
                raise
            except (ValueError, TypeError, OverflowError) as error:
                raise CorruptModelError(f"The stored model is corrupt: {error}") from error

    def __sklearn_is_fitted__(self) -> bool:
        return self._snapshot is not None

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.pairwise = self.metric == "precomputed"
        tags.input_tags.positive_only = self.metric == "precomputed"
        tags.input_tags.allow_nan = self.metric == "nan_euclidean"
        return tags

    @abstractmethod
    def _export_snapshot(self, snapshot: SnapshotT) -> State:
        """Return the state of everything in `snapshot` but the index."""

    @abstractmethod
    def _restore_snapshot(self, index: NeighborIndex, state: State) -> SnapshotT: ...

    def _get_snapshot(self) -> SnapshotT:
        snapshot = self._snapshot
        if snapshot is None:
            raise NotFittedError(f"This {type(self).__name__} instance is not fitted yet. Call 'fit' first.")
        return snapshot

    def _lock_updates(self) -> AbstractContextManager[bool]:
        return _update_locks.setdefault(self, threading.RLock())

    @contextmanager
    def _begin_fit(self) -> Iterator[None]:
        """Validate the parameters and hold the update lock. If the body raises, the estimator becomes unfitted."""
        validate_parameters(self, self._constraints)
        with self._lock_updates():
            self._fit_time_values = {name: getattr(self, name, None) for name in self._fit_time_parameters}
            try:
                self.effective_metric_, self.effective_metric_params_ = self._resolve_metric()
                yield
            except BaseException:
                self._snapshot = None  # the input schema or the metric may no longer match it
                raise

    def _resolve_metric(self) -> tuple[Metric, dict[str, Any]]:
        """Return scikit-learn's `effective_metric_` and `effective_metric_params_`."""
        params = dict(self.metric_params or {})
        if "p" in params and self.p is not None:
            message = "Parameter p is found in metric_params. The corresponding parameter from __init__ is ignored."
            warnings.warn(message, SyntaxWarning, stacklevel=5)
        if self.metric != "minkowski":
            return self.metric, params
        power = params.pop("p", self.p or 2)
        column_weights = params.pop("w", None)
        if column_weights is None and power in METRIC_BY_POWER:
            return METRIC_BY_POWER[power], params
        return "minkowski", params | {"p": power, "w": column_weights}

    def _validate_rows(self, X: MatrixLike, reset: bool = False) -> Matrix:
        """Validate queries or, with `reset`, training rows, which may be given as a fitted estimator or a tree."""
        if reset and isinstance(X, NeighborsBase):
            X = X.index_.data
        elif reset and hasattr(X, "query_radius"):  # a KDTree or a BallTree
            X = np.asarray(X.data)
        if self.metric == "precomputed" and sparse.issparse(X) and X.format in ("bsr", "dia"):
            raise TypeError(f"Sparse matrix in {X.format!r} format is not supported: it drops or adds distances of 0.")
        return validate_rows(self, X, reset)

    def _validate_queries(self, X: MatrixLike | None) -> Matrix | None:
        return None if X is None else self._validate_rows(X)

    def _build_index(self, rows: Matrix, groups: np.ndarray | None = None) -> NeighborIndex:
        if self.effective_metric_ == "precomputed":
            if self.device is not None and str(self.device) != "cpu":
                raise InputError(f'metric="precomputed" requires device="cpu", got device={self.device!r}.')
            return PrecomputedIndex(rows, self.n_jobs, groups=groups)
        params = self.effective_metric_params_
        return Index(rows, self.effective_metric_, metric_params=params, groups=groups, **self._get_index_options())

    def _get_index_options(self) -> dict[str, Any]:
        algorithm = "auto" if self.algorithm == "ball_tree" else self.algorithm
        return {"algorithm": algorithm, "n_jobs": self.n_jobs, "memory": self.memory, "device": self.device}


class IncrementalBase[SnapshotT: Snapshot](NeighborsBase[SnapshotT]):
    """An estimator whose training rows can be added and removed after `fit`."""

    def remove(self, rows: ArrayLike) -> Self:
        """Remove training rows, given as indices or as a boolean mask. Later rows are renumbered."""
        with self._lock_updates():
            snapshot = self._get_snapshot()
            keep_mask = convert_to_keep_mask(rows, len(snapshot.index))
            if not keep_mask.any():
                raise InputError(f"rows selects all {len(keep_mask):,} training rows, but at least one must remain.")
            index = copy.copy(snapshot.index)
            if not keep_mask.all():
                index.remove(np.flatnonzero(~keep_mask))
            self._snapshot = self._select_rows(snapshot, index, keep_mask)
            if self.effective_metric_ == "precomputed":  # each training row is also a column
                self.n_features_in_ = len(index)
                if hasattr(self, "feature_names_in_"):
                    self.feature_names_in_ = self.feature_names_in_[keep_mask]
        return self

    @abstractmethod
    def _select_rows(self, snapshot: SnapshotT, index: NeighborIndex, keep_mask: np.ndarray) -> SnapshotT:
        """Return the snapshot of the rows in `keep_mask`, which are those of `index`."""


def extend_index(index: NeighborIndex, rows: Matrix) -> NeighborIndex:
    """Return a copy of `index` with `rows` appended. The copy shares the existing rows."""
    extended = copy.copy(index)
    extended.add(rows)
    return extended


def _export_rows(rows: Matrix) -> State:
    if isinstance(rows, np.ndarray):
        return {"rows": rows}
    return {"values": rows.data, "columns": rows.indices, "offsets": rows.indptr, "width": rows.shape[1]}


def _restore_rows(state: State) -> Matrix:
    if "offsets" not in state:
        return get_stored_array(state, "rows", "fiub", (None, None))
    values = get_stored_array(state, "values", "fiub", (None,))
    columns = get_stored_array(state, "columns", "i", values.shape)
    offsets = get_stored_array(state, "offsets", "i", (None,))
    if len(offsets) < 2 or offsets[0] != 0 or offsets[-1] != len(values) or (offsets[1:] < offsets[:-1]).any():
        raise make_corrupt_state_error("offsets")
    column_count = state.get("width")
    if not isinstance(column_count, int) or not ((columns >= 0) & (columns < column_count)).all():
        raise make_corrupt_state_error("columns")
    return sparse.csr_array((values, columns, offsets), shape=(len(offsets) - 1, column_count))
