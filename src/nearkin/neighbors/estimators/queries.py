"""scikit-learn's neighbor queries and neighbor graphs, as mixins."""

from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn import get_config

from nearkin.base.validation import MatrixLike
from nearkin.neighbors.estimators.base import NeighborsBase, Snapshot
from nearkin.runtime.errors import InputError
from nearkin.search import RaggedArray

type Graph = sparse.csr_matrix | sparse.csr_array
type Neighbors = np.ndarray | tuple[np.ndarray, np.ndarray]  # indices, or (distances, indices)

GRAPH_MODES = ("connectivity", "distance")


class KNeighborsMixin[SnapshotT: Snapshot](NeighborsBase[SnapshotT]):
    """Queries for the k nearest rows."""

    n_neighbors: Any

    def kneighbors(
        self, X: MatrixLike | None = None, n_neighbors: int | None = None, return_distance: bool = True
    ) -> Neighbors:
        """Find each query's nearest training rows, sorted by distance and then by index.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_queries, n_features), optional
            By default the training rows, each excluded from its own result.
        n_neighbors : int, optional
            Overrides the estimator's value.
        return_distance : bool

        Returns
        -------
        distances : array of shape (n_queries, n_neighbors)
            Only with `return_distance`.
        indices : array of shape (n_queries, n_neighbors)
        """
        distances, indices = self._search_nearest(self._get_snapshot(), X, n_neighbors)
        return (distances, indices) if return_distance else indices

    def kneighbors_graph(
        self, X: MatrixLike | None = None, n_neighbors: int | None = None, mode: str = "connectivity"
    ) -> Graph:
        """Return the result of `kneighbors` as a CSR matrix of ones or distances, of shape (queries, training rows)."""
        _validate_mode(mode)
        snapshot = self._get_snapshot()
        distances, indices = self._search_nearest(snapshot, X, n_neighbors)
        offsets = np.arange(0, indices.size + 1, indices.shape[1])
        return _build_graph(distances.ravel(), indices.ravel(), offsets, len(snapshot.index), mode)

    def _get_n_neighbors(self, snapshot: SnapshotT) -> int:
        return self.n_neighbors

    def _search_nearest(
        self, snapshot: SnapshotT, X: MatrixLike | None, n_neighbors: int | None
    ) -> tuple[np.ndarray, np.ndarray]:
        queries = self._validate_queries(X)
        k = self._get_n_neighbors(snapshot) if n_neighbors is None else n_neighbors
        return snapshot.index.search(queries, validate_n_neighbors(k, len(snapshot.index), queries is None))


class RadiusNeighborsMixin[SnapshotT: Snapshot](NeighborsBase[SnapshotT]):
    """Queries for all rows within a radius."""

    radius: float

    def radius_neighbors(
        self,
        X: MatrixLike | None = None,
        radius: ArrayLike | None = None,
        return_distance: bool = True,
        sort_results: bool = False,
    ) -> Neighbors:
        """Find the training rows at a distance <= `radius` from each query, sorted by distance and then by index.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_queries, n_features), optional
            By default the training rows, each excluded from its own result.
        radius : float or array of shape (n_queries,), optional
            Overrides the estimator's value.
        return_distance : bool
        sort_results : bool
            Has no effect: results are always sorted.

        Returns
        -------
        distances : object array of shape (n_queries,), of arrays
            Only with `return_distance`.
        indices : object array of shape (n_queries,), of arrays
        """
        if sort_results and not return_distance:
            raise InputError("return_distance must be True if sort_results is True.")
        distances, indices = self._search_radius(self._get_snapshot(), X, radius)
        if return_distance:
            return _convert_to_object_array(distances), _convert_to_object_array(indices)
        return _convert_to_object_array(indices)

    def radius_neighbors_graph(
        self,
        X: MatrixLike | None = None,
        radius: ArrayLike | None = None,
        mode: str = "connectivity",
        sort_results: bool = False,
    ) -> Graph:
        """Return the result of `radius_neighbors` as a CSR matrix of ones or distances."""
        _validate_mode(mode)
        snapshot = self._get_snapshot()
        distances, indices = self._search_radius(snapshot, X, radius)
        return _build_graph(distances.values, indices.values, indices.offsets, len(snapshot.index), mode)

    def _search_radius(
        self, snapshot: SnapshotT, X: MatrixLike | None, radius: ArrayLike | None
    ) -> tuple[RaggedArray, RaggedArray]:
        return snapshot.index.search_radius(self._validate_queries(X), self.radius if radius is None else radius)


def validate_n_neighbors(k: object, row_count: int, excludes_self: bool) -> int:
    """Return k as an int. The error types and the start of each message are scikit-learn's."""
    if not isinstance(k, int | np.integer):
        raise TypeError(f"n_neighbors does not take {type(k)} value, enter integer value")
    if k <= 0:
        raise InputError(f"Expected n_neighbors > 0. Got {k}.")
    if k > (row_count - 1 if excludes_self else row_count):
        raise InputError(
            f"Expected n_neighbors {'<' if excludes_self else '<='} n_samples_fit, but n_neighbors = {k}, "
            f"n_samples_fit = {row_count}. Lower n_neighbors, or fit more rows."
        )
    return int(k)


def _validate_mode(mode: str) -> None:
    if mode not in GRAPH_MODES:
        raise InputError(f'Unsupported mode, must be one of "connectivity", or "distance" but got "{mode}" instead')


def _build_graph(distances: np.ndarray, indices: np.ndarray, offsets: np.ndarray, row_count: int, mode: str) -> Graph:
    graph_class = sparse.csr_array if get_config()["sparse_interface"] == "sparray" else sparse.csr_matrix
    values = distances if mode == "distance" else np.ones(len(indices))
    return graph_class((values, indices, offsets), shape=(len(offsets) - 1, row_count))


def _convert_to_object_array(ragged: RaggedArray) -> np.ndarray:
    values = ragged.values
    return np.fromiter((values[start:stop] for start, stop in pairwise(ragged.offsets.tolist())), object, len(ragged))
