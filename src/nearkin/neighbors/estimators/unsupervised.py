"""Neighbor queries and neighbor graphs without targets."""

from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from nearkin.base.parameters import Options
from nearkin.base.serializable import State
from nearkin.base.validation import MatrixLike
from nearkin.neighbors.estimators.base import IncrementalBase, Metric, NeighborsBase, Snapshot, extend_index
from nearkin.neighbors.estimators.queries import GRAPH_MODES, Graph, KNeighborsMixin, RadiusNeighborsMixin
from nearkin.runtime.errors import InputError
from nearkin.search import NeighborIndex


class UnsupervisedBase(IncrementalBase[Snapshot]):
    """An estimator whose only fitted state is its index."""

    def fit(self, X: MatrixLike, y: object = None) -> Self:
        """Index the rows of X or, with `metric="precomputed"`, the distances between them. y is ignored."""
        with self._begin_fit():
            self._snapshot = Snapshot(self._build_index(self._validate_rows(X, reset=True)))
        return self

    def partial_fit(self, X: MatrixLike, y: object = None) -> Self:
        """Add rows, with the same result as fitting all rows at once."""
        with self._lock_updates():
            if self._snapshot is None:
                return self.fit(X)
            self._snapshot = Snapshot(extend_index(self._snapshot.index, self._validate_rows(X)))
        return self

    def _select_rows(self, snapshot: Snapshot, index: NeighborIndex, keep_mask: np.ndarray) -> Snapshot:
        return Snapshot(index)

    def _export_snapshot(self, snapshot: Snapshot) -> State:
        return {}

    def _restore_snapshot(self, index: NeighborIndex, state: State) -> Snapshot:
        return Snapshot(index)


class NearestNeighbors(KNeighborsMixin[Snapshot], RadiusNeighborsMixin[Snapshot], UnsupervisedBase):
    """Find the k nearest rows, or all rows within a radius.

    Parameters
    ----------
    n_neighbors : int, default=5
    radius : float, default=1.0
    algorithm, leaf_size, metric, p, metric_params, n_jobs, memory, device
        As in `KNeighborsClassifier`.

    Examples
    --------
    >>> NearestNeighbors(n_neighbors=1).fit([[0], [1], [5]]).kneighbors(return_distance=False).tolist()
    [[1], [0], [1]]
    """

    def __init__(
        self,
        *,
        n_neighbors: int = 5,
        radius: float = 1.0,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: Metric = "minkowski",
        p: float | None = 2,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        memory: int | str | None = None,
        device: str = "cpu",
    ) -> None:
        self.n_neighbors = n_neighbors
        self.radius = radius
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.metric = metric
        self.p = p
        self.metric_params = metric_params
        self.n_jobs = n_jobs
        self.memory = memory
        self.device = device


class GraphTransformerBase(ClassNamePrefixFeaturesOutMixin, TransformerMixin, UnsupervisedBase):
    """A transformer with one output column per training row."""

    _constraints: ClassVar = {**NeighborsBase._constraints, "mode": [Options(*GRAPH_MODES)]}

    @property
    def _n_features_out(self) -> int:
        return self.n_samples_fit_


class KNeighborsTransformer(KNeighborsMixin[Snapshot], GraphTransformerBase):
    """Transform rows into a sparse graph of their nearest training rows, for estimators with `metric="precomputed"`.

    Parameters
    ----------
    mode : {"distance", "connectivity"}, default="distance"
    n_neighbors : int, default=5
        A distance graph has one more, because each training row is its own nearest neighbor.
    algorithm, leaf_size, metric, p, metric_params, n_jobs, memory, device
        As in `KNeighborsClassifier`.
    """

    def __init__(
        self,
        *,
        mode: str = "distance",
        n_neighbors: int = 5,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: Metric = "minkowski",
        p: float | None = 2,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        memory: int | str | None = None,
        device: str = "cpu",
    ) -> None:
        self.mode = mode
        self.n_neighbors = n_neighbors
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.metric = metric
        self.p = p
        self.metric_params = metric_params
        self.n_jobs = n_jobs
        self.memory = memory
        self.device = device

    def transform(self, X: MatrixLike) -> Graph:
        """Return a CSR matrix of shape (queries, training rows), with each row sorted by distance."""
        k = self.n_neighbors + 1 if self.mode == "distance" else self.n_neighbors
        return self.kneighbors_graph(X, k, self.mode)


class RadiusNeighborsTransformer(RadiusNeighborsMixin[Snapshot], GraphTransformerBase):
    """Transform rows into a sparse graph of the training rows within a radius, as for `DBSCAN(metric="precomputed")`.

    Parameters
    ----------
    mode : {"distance", "connectivity"}, default="distance"
    radius : float, default=1.0
    algorithm, leaf_size, metric, p, metric_params, n_jobs, memory, device
        As in `KNeighborsClassifier`.
    """

    def __init__(
        self,
        *,
        mode: str = "distance",
        radius: float = 1.0,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: Metric = "minkowski",
        p: float | None = 2,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        memory: int | str | None = None,
        device: str = "cpu",
    ) -> None:
        self.mode = mode
        self.radius = radius
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.metric = metric
        self.p = p
        self.metric_params = metric_params
        self.n_jobs = n_jobs
        self.memory = memory
        self.device = device

    def transform(self, X: MatrixLike) -> Graph:
        """Return a CSR matrix of shape (queries, training rows), with each row sorted by distance."""
        return self.radius_neighbors_graph(X, mode=self.mode)


def kneighbors_graph(
    X: MatrixLike,
    n_neighbors: int,
    *,
    mode: str = "connectivity",
    metric: Metric = "minkowski",
    p: float | None = 2,
    metric_params: dict[str, Any] | None = None,
    include_self: bool | str = False,
    n_jobs: int | None = None,
) -> Graph:
    """Compute the graph of each row's nearest rows, as a CSR matrix. X may also be a fitted estimator."""
    estimator = _get_fitted_estimator(X, n_jobs, metric=metric, p=p, metric_params=metric_params)
    return estimator.kneighbors_graph(_get_graph_queries(X, include_self, mode), n_neighbors, mode)


def radius_neighbors_graph(
    X: MatrixLike,
    radius: float,
    *,
    mode: str = "connectivity",
    metric: Metric = "minkowski",
    p: float | None = 2,
    metric_params: dict[str, Any] | None = None,
    include_self: bool | str = False,
    n_jobs: int | None = None,
) -> Graph:
    """Compute the graph of the rows within a radius of each row, as a CSR matrix. X may also be a fitted estimator."""
    estimator = _get_fitted_estimator(X, n_jobs, metric=metric, p=p, metric_params=metric_params)
    return estimator.radius_neighbors_graph(_get_graph_queries(X, include_self, mode), radius, mode)


def _get_fitted_estimator(X: MatrixLike, n_jobs: int | None, **metric_options: Any) -> NearestNeighbors:
    if not isinstance(X, NeighborsBase):
        return NearestNeighbors(n_jobs=n_jobs, **metric_options).fit(X)
    for name, value in metric_options.items():
        if value != getattr(X, name):
            raise InputError(f"Got {value} for {name}, while the estimator has {getattr(X, name)}.")
    return X


def _get_graph_queries(X: MatrixLike, include_self: bool | str, mode: str) -> MatrixLike | None:
    """Return the training rows, or None, which excludes each row from its own result."""
    if include_self not in (True, False, "auto"):
        raise InputError(f'include_self must be True, False or "auto", got {include_self!r}.')
    if include_self == "auto":
        include_self = mode == "connectivity"
    if not include_self:
        return None
    return X.index_.data if isinstance(X, NeighborsBase) else X
