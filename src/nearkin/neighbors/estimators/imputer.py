"""Imputation of missing values from the nearest rows."""

import math
from collections.abc import Callable
from numbers import Real
from typing import ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data
lazy from sklearn import impute

from nearkin.base.parameters import (
    BOOLEAN,
    CALLABLE,
    INTEGER,
    NONE,
    IntegerRange,
    Options,
    ParameterConstraints,
    validate_parameters,
)
from nearkin.base.serializable import Serializable, State, export_input_schema, get_stored_array, restore_input_schema
from nearkin.base.validation import MatrixLike, normalize_input
from nearkin.neighbors.scoring import predict_grid
from nearkin.neighbors.voting import VotingParams, Weights
from nearkin.search import Index

FLOAT_DTYPES = (np.float64, np.float32, np.float16)
CANDIDATES_PER_BATCH = 1 << 22

# One search for this many times k, plus a margin, finds k donors for almost every column that is not mostly missing.
CANDIDATE_FACTOR = 3
CANDIDATE_MARGIN = 8


class KNNImputer(Serializable, OneToOneFeatureMixin, TransformerMixin, BaseEstimator):
    """Replace each missing value by the mean of its column in the k nearest rows that have one, called donors.

    The parameters, attributes and results are those of `sklearn.impute.KNNImputer`. If no donor shares a column with
    the row, the value is the column's mean.

    Parameters
    ----------
    missing_values : number, default=np.nan
    n_neighbors : int, default=5
    weights : {"uniform", "distance"} or callable, default="uniform"
    metric : "nan_euclidean" or callable, default="nan_euclidean"
        A callable is left to scikit-learn's imputer.
    copy : bool, default=True
        If False, `transform` imputes in place where possible.
    add_indicator : bool, default=False
        Append a 0/1 column for each column that had missing values at `fit`.
    keep_empty_features : bool, default=False
        Fill the columns that had no value at `fit` with 0, instead of dropping them.
    n_jobs : int, optional
        The number of threads. None means every core that this process may use.

    Examples
    --------
    >>> KNNImputer(n_neighbors=2).fit_transform([[1, 10], [2, np.nan], [3, 30], [9, 90]])[1].tolist()
    [2.0, 20.0]
    """

    _constraints: ClassVar[ParameterConstraints] = {
        "n_neighbors": [IntegerRange(1)],
        "weights": [Options("uniform", "distance", None), CALLABLE],
        "metric": [Options("nan_euclidean"), CALLABLE],
        "copy": [BOOLEAN],
        "add_indicator": [BOOLEAN],
        "keep_empty_features": [BOOLEAN],
        "n_jobs": [INTEGER, NONE],
    }

    def __init__(
        self,
        *,
        missing_values: object = np.nan,
        n_neighbors: int = 5,
        weights: Weights = "uniform",
        metric: str | Callable[..., float] = "nan_euclidean",
        copy: bool = True,
        add_indicator: bool = False,
        keep_empty_features: bool = False,
        n_jobs: int | None = None,
    ) -> None:
        self.missing_values = missing_values
        self.n_neighbors = n_neighbors
        self.weights = weights
        self.metric = metric
        self.copy = copy
        self.add_indicator = add_indicator
        self.keep_empty_features = keep_empty_features
        self.n_jobs = n_jobs

    def fit(self, X: MatrixLike, y: object = None) -> Self:
        """Index the rows of X. y is ignored."""
        validate_parameters(self, self._constraints)
        self._fit_rows(self._validate_rows(X, reset=True))
        return self

    def transform(self, X: MatrixLike) -> np.ndarray:
        """Return X with its missing values imputed."""
        check_is_fitted(self, "index_")
        rows = self._validate_rows(X, reset=False)
        indicators = None if self.indicator_ is None else np.isnan(rows[:, self.indicator_.features_])
        if callable(self.metric):
            rows = self._impute_with_scikit_learn(rows)
        else:
            incomplete_rows = np.flatnonzero((np.isnan(rows) & self._has_donors).any(axis=1))
            candidate_count = min(CANDIDATE_FACTOR * self.n_neighbors + CANDIDATE_MARGIN, len(self.index_))
            batch_size = max(1, CANDIDATES_PER_BATCH // candidate_count)
            for start in range(0, len(incomplete_rows), batch_size):
                batch = incomplete_rows[start : start + batch_size]
                rows[batch] = self._impute_rows(rows[batch], candidate_count)
        if self.keep_empty_features:
            rows[:, ~self._has_donors] = 0
        elif not self._has_donors.all():
            rows = rows[:, self._has_donors]
        return rows if indicators is None else np.hstack([rows, indicators])

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> np.ndarray:
        input_names = super().get_feature_names_out(input_features)
        names = input_names if self.keep_empty_features else input_names[self._has_donors]
        if self.indicator_ is None:
            return names
        return np.concatenate([names, self.indicator_.get_feature_names_out(input_names)])

    def export_state(self) -> State:
        return {"rows": self.index_.data} | export_input_schema(self)

    def restore_state(self, state: State) -> None:
        validate_parameters(self, self._constraints)
        rows = get_stored_array(state, "rows", "fiub", (None, None))
        self.n_features_in_ = rows.shape[1]
        restore_input_schema(self, state)
        self._fit_rows(rows)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = not self._has_numeric_placeholder()
        return tags

    def _has_numeric_placeholder(self) -> bool:
        return isinstance(self.missing_values, Real) and not math.isnan(self.missing_values)

    def _validate_rows(self, X: MatrixLike, reset: bool) -> np.ndarray:
        """Convert X to a float array in which missing values are NaN. `fit` never modifies its input."""
        has_placeholder = self._has_numeric_placeholder()
        rows = validate_data(
            self,
            normalize_input(self, X, reset),
            reset=reset,
            dtype=FLOAT_DTYPES,
            ensure_all_finite=True if has_placeholder else "allow-nan",
            copy=has_placeholder if reset else self.copy,
            force_writeable=has_placeholder or not reset,
        )
        if has_placeholder:
            rows[rows == self.missing_values] = np.nan
        return rows

    def _fit_rows(self, rows: np.ndarray) -> None:
        self.index_ = Index(rows, "nan_euclidean", n_jobs=self.n_jobs)
        self._has_donors = ~np.isnan(rows).all(axis=0)
        self.indicator_ = impute.MissingIndicator(error_on_new=False).fit(rows) if self.add_indicator else None

    def _impute_with_scikit_learn(self, rows: np.ndarray) -> np.ndarray:
        imputer = impute.KNNImputer(
            n_neighbors=self.n_neighbors, weights=self.weights, metric=self.metric, keep_empty_features=True
        )
        return imputer.set_output(transform="default").fit(self.index_.data).transform(rows)

    def _impute_rows(self, rows: np.ndarray, candidate_count: int) -> np.ndarray:
        """Impute all columns from one search, and search again only where it found too few donors."""
        training_rows = self.index_.data
        candidate_distances, candidate_indices = self.index_.search(rows, candidate_count)
        imputed_rows = rows.copy()
        for column in np.flatnonzero(np.isnan(rows).any(axis=0) & self._has_donors):
            receivers = np.flatnonzero(np.isnan(rows[:, column]))
            values = training_rows[:, column].astype(np.float64)
            is_donor = ~np.isnan(values)
            k = min(self.n_neighbors, int(is_donor.sum()))

            # The stable sort moves the donors to the front, still nearest first.
            positions = np.argsort(~is_donor[candidate_indices[receivers]], axis=1, kind="stable")[:, :k]
            distances = candidate_distances[receivers[:, None], positions]
            indices = candidate_indices[receivers[:, None], positions]
            lacks_donors = ~is_donor[indices[:, -1]]
            if lacks_donors.any():
                queries = rows[receivers[lacks_donors]]
                distances[lacks_donors], indices[lacks_donors] = self.index_.search(queries, k, mask=is_donor)

            indices[np.isinf(distances)] = -1  # such a donor shares no column with the row, so it becomes padding
            grid = [VotingParams(k, self.weights)]
            means = next(predict_grid((distances, indices), values, grid, regression=True, n_jobs=self.n_jobs))
            imputed_rows[receivers, column] = np.where(np.isnan(means), values[is_donor].mean(), means)
        return imputed_rows
