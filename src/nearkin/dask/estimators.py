"""Classifiers whose training rows are on a Dask cluster. Labels and votes stay in this process."""

from typing import Any

import dask
import numpy as np
from numpy.typing import ArrayLike
lazy import pandas as pd

from nearkin.base.validation import Matrix, MatrixLike
from nearkin.dask.blocks import convert_to_dask_rows
from nearkin.dask.index import DaskIndex
from nearkin.neighbors.estimators import classifiers, cross_validated
from nearkin.neighbors.estimators.supervised import KNeighborsSupervisedBase, SupervisedSnapshot
from nearkin.neighbors.voting import SearchResult
from nearkin.search import NeighborIndex


class DaskEstimatorMixin(KNeighborsSupervisedBase):
    """Builds a `DaskIndex`, and accepts Dask collections as X and y."""

    def _validate_rows(self, X: MatrixLike, reset: bool = False) -> Matrix:
        if not dask.is_dask_collection(X):
            return super()._validate_rows(X, reset)
        super()._validate_rows(_make_example_row(X), reset)
        return convert_to_dask_rows(X, "X")

    def _validate_targets(self, y: ArrayLike, params: dict[str, Any], row_count: int) -> tuple[Any, np.ndarray | None]:
        (local_y,) = dask.compute(y, traverse=False)
        return super()._validate_targets(local_y, params, row_count)

    def _build_index(self, rows: Matrix, groups: np.ndarray | None = None) -> NeighborIndex:
        params = self.effective_metric_params_
        return DaskIndex(rows, self.effective_metric_, metric_params=params, groups=groups, **self._get_index_options())

    def _search_nearest(
        self, snapshot: SupervisedSnapshot, X: MatrixLike | None, n_neighbors: int | None
    ) -> tuple[np.ndarray, np.ndarray]:
        return dask.compute(*super()._search_nearest(snapshot, X, n_neighbors), traverse=False)

    def _search_batch(self, index: NeighborIndex, k: int, queries: Matrix | None, **filters: Any) -> SearchResult:
        if self.include_ties:  # the second search selects the tied queries, so they must be in this process
            (queries,) = dask.compute(queries, traverse=False)
        return dask.compute(*super()._search_batch(index, k, queries, **filters), traverse=False)


class KNeighborsClassifier(DaskEstimatorMixin, classifiers.KNeighborsClassifier):
    """`nearkin.KNeighborsClassifier` on the current Dask cluster. X, y and the queries may be Dask collections."""


class KNeighborsClassifierCV(DaskEstimatorMixin, cross_validated.KNeighborsClassifierCV):
    """`nearkin.KNeighborsClassifierCV` on the current Dask cluster.

    `cv="loo"` without groups searches the existing shards. Any other `cv` builds new shards for each fold.
    """


def _make_example_row(X: MatrixLike) -> np.ndarray | pd.DataFrame:
    """Return one row with the shape or the column names of X, so that validating it computes nothing."""
    if hasattr(X, "columns"):
        return pd.DataFrame(0, [0], X.columns)
    return np.zeros((1, *X.shape[1:]))
