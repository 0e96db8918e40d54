"""Estimators that select their voting parameters by cross-validation, with one search per fold."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import is_classifier
lazy from sklearn.metrics import check_scoring
lazy from sklearn.model_selection import BaseCrossValidator, GroupKFold, LeaveOneOut, StratifiedGroupKFold, check_cv

from nearkin.base.parameters import CALLABLE, NONE, STRING, IntegerRange, Options, Predicate, validate_parameter
from nearkin.base.serializable import State, get_stored_array, make_corrupt_state_error
from nearkin.base.targets import ALL_ROWS, ClassTargets, ClassWeight, RowSelection
from nearkin.base.validation import MatrixLike, validate_groups
from nearkin.neighbors.estimators.base import Metric
from nearkin.neighbors.estimators.classifiers import KNeighborsClassifier
from nearkin.neighbors.estimators.folds import Fold, Scorer
from nearkin.neighbors.estimators.regressors import KNeighborsRegressor
from nearkin.neighbors.estimators.supervised import KNeighborsSupervisedBase, SupervisedBase, SupervisedSnapshot
from nearkin.neighbors.scoring import make_voting_grid, suggest_temperatures
from nearkin.neighbors.voting import DEFAULT_TEMPERATURE, Neighborhoods, VotingParams, Weights
from nearkin.runtime.errors import InputError
from nearkin.runtime.threads import parallel_for, resolve_thread_count
from nearkin.search import NeighborIndex

type Split = tuple[RowSelection, RowSelection]  # (train, test)
type CrossValidator = int | str | BaseCrossValidator | Iterable[tuple[ArrayLike, ArrayLike]]

DEFAULT_N_NEIGHBORS = (1, 3, 5, 7, 9, 11, 15, 21, 31)

# A search on this many values is too short to keep all cores busy, so two folds run concurrently.
CONCURRENT_FOLD_DATA_SIZES = range(1 << 16, 1 << 24)

# The constraints on each candidate of a grid parameter.
CANDIDATE_CONSTRAINTS = {name: SupervisedBase._constraints[name] for name in VotingParams._fields} | {
    "n_neighbors": [IntegerRange(1)]
}


class CrossValidatedBase(KNeighborsSupervisedBase):
    """An estimator in which each field of `VotingParams` is a list of candidates."""

    _constraints: ClassVar = {
        **{name: value for name, value in SupervisedBase._constraints.items() if name not in CANDIDATE_CONSTRAINTS},
        "cv": [
            IntegerRange(2),
            Options("loo", None),
            Predicate(
                "a splitter or an iterable of splits",
                lambda value: not isinstance(value, str) and (hasattr(value, "split") or isinstance(value, Iterable)),
            ),
        ],
        "scoring": [STRING, CALLABLE, NONE],
    }

    _fit_time_parameters = (*KNeighborsSupervisedBase._fit_time_parameters, *VotingParams._fields)

    weights: Any
    temperature: Any
    cv: CrossValidator
    scoring: str | Scorer | None

    def fit(self, X: MatrixLike, y: ArrayLike, groups: ArrayLike | None = None, **params: Any) -> Self:
        """Score every candidate on each fold, select the best, and index all rows.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
        groups : array-like of shape (n_samples,), optional
            With an integer `cv` or with "loo", no row is predicted from its own group. A splitter receives `groups`.
        **params
            `sample_weight`, of shape (n_samples,), multiplies each row's vote. It does not weight the scores.
        """
        with self._begin_fit():
            snapshot = self._fit_snapshot(X, y, params)
            temperatures, scores = self._cross_validate(snapshot, groups)
            self._snapshot = replace(snapshot, selected_params=self._select_best(temperatures, scores))
        return self

    def _cross_validate(self, snapshot: SupervisedSnapshot, groups: ArrayLike | None) -> tuple[list[float], np.ndarray]:
        """Return the candidate temperatures, and scores of shape (splits, grid), which are NaN for an infeasible k."""
        group_codes = validate_groups(groups, len(snapshot.index))
        splits = self._make_splits(snapshot, group_codes, groups)
        max_k = self._get_max_feasible_k(splits, group_codes, len(snapshot.index))
        first_fold = self._make_fold(snapshot, splits[0], max_k, group_codes)
        temperatures = self._get_temperatures(first_fold)
        grid = self._make_grid(temperatures)
        feasible_grid = [params for params in grid if params.n_neighbors <= max_k]
        fold_scores = {}

        def score_fold(position: int, _stop: int) -> None:
            fold = self._make_fold(snapshot, splits[position], max_k, group_codes) if position else first_fold
            if self.scoring is None:
                fold_scores[position] = fold.compute_default_scores(feasible_grid)
            else:
                fold_scores[position] = fold.apply_scorer(check_scoring(self, self.scoring), feasible_grid)

        parallel_for(score_fold, len(splits), 1, self._get_concurrent_fold_count(snapshot), "Cross-validating")
        feasible_scores = np.vstack([fold_scores[position] for position in range(len(splits))])
        scores = np.full((len(feasible_scores), len(grid)), np.nan)
        scores[:, [params.n_neighbors <= max_k for params in grid]] = feasible_scores
        return temperatures, scores

    def _get_candidates(self, name: str) -> list[Any]:
        value: Any = getattr(self, name, VotingParams._field_defaults.get(name))
        candidates = list(value) if np.ndim(value) else [value]
        if not candidates:
            raise InputError(f"{name} must have at least one candidate, got {value!r}.")
        for candidate in candidates:
            validate_parameter(name, candidate, CANDIDATE_CONSTRAINTS[name], type(self).__name__)
        return candidates

    def _tunes_temperature_from_data(self) -> bool:
        return self.temperature is None and "softmax" in self._get_candidates("weights")

    def _get_temperatures(self, fold: Fold) -> list[float]:
        if self._tunes_temperature_from_data():
            # Iterating to the end fills the fold's cache, so that scoring needs no second search.
            first_suggestion, *_ = map(suggest_temperatures, fold.iterate_neighborhoods())
            return first_suggestion
        return self._get_given_temperatures()

    def _get_given_temperatures(self) -> list[float]:
        return [DEFAULT_TEMPERATURE] if self.temperature is None else self._get_candidates("temperature")

    def _make_grid(self, temperatures: Sequence[float]) -> list[VotingParams]:
        n_neighbors, weights, tie_breaks = map(self._get_candidates, ("n_neighbors", "weights", "tie_break"))
        return make_voting_grid(n_neighbors, weights, tie_breaks, temperatures)

    def _make_splits(
        self, snapshot: SupervisedSnapshot, group_codes: np.ndarray | None, groups: ArrayLike | None
    ) -> list[Split]:
        if isinstance(self.cv, str | LeaveOneOut):
            return [(ALL_ROWS, ALL_ROWS)]
        targets = snapshot.targets
        y = np.atleast_1d(targets.codes.T.squeeze()) if is_classifier(self) else targets.decode_rows(ALL_ROWS)
        splitter = check_cv(self.cv, y, classifier=is_classifier(self))
        if group_codes is not None and isinstance(self.cv, int | np.integer | None):
            is_stratified = isinstance(targets, ClassTargets) and targets.output_count == 1
            splitter = (StratifiedGroupKFold if is_stratified else GroupKFold)(splitter.get_n_splits())
            groups = group_codes
        row_indices = np.arange(len(snapshot.index))
        splits: list[Split] = []
        for train, test in splitter.split(snapshot.index.data, y, groups):
            if not len(row_indices[test]):
                raise InputError(f"Split {len(splits)} of cv={self.cv!r} has no test rows.")
            splits.append((row_indices[train], row_indices[test]))
        if not splits:
            raise InputError(f"cv={self.cv!r} yielded no splits.")
        return splits

    def _get_max_feasible_k(self, splits: list[Split], group_codes: np.ndarray | None, row_count: int) -> int:
        """Return the largest candidate k that no fold's number of training rows is below."""
        max_group_size = 1 if group_codes is None else np.bincount(group_codes).max()
        training_count = min(
            len(train) if isinstance(train, np.ndarray) else row_count - max_group_size for train, _ in splits
        )
        candidates = self._get_candidates("n_neighbors")
        if min(candidates) > training_count:
            raise InputError(
                f"With n_samples = {row_count}, a fold has {training_count} training rows, "
                f"fewer than every value of n_neighbors={self.n_neighbors!r}. Lower n_neighbors, or fit more rows."
            )
        if max(candidates) > training_count:
            logging.getLogger("nearkin").info("A fold has %d training rows, so no larger k was tried.", training_count)
        return int(max(k for k in candidates if k <= training_count))

    def _make_fold(self, snapshot: SupervisedSnapshot, split: Split, k: int, group_codes: np.ndarray | None) -> Fold:
        train, test = split

        def search() -> Iterator[Neighborhoods]:
            if train is ALL_ROWS and group_codes is None:
                return self._search_in_batches(snapshot.index, None, k)
            X = snapshot.index.data
            if train is ALL_ROWS:
                # The estimator's own index has no groups, because rows that partial_fit adds have none.
                return self._search_in_batches(self._build_index(X, group_codes), None, k, group_codes)
            if self.metric == "precomputed":
                X = X[:, train]
            return self._search_in_batches(self._build_index(X[train]), X[test], k)

        return Fold(snapshot, train, test, search, getattr(self, "class_weight", None), self.n_jobs)

    def _get_concurrent_fold_count(self, snapshot: SupervisedSnapshot) -> int:
        X = snapshot.index.data
        is_short = isinstance(X, np.ndarray) and X.size in CONCURRENT_FOLD_DATA_SIZES
        is_unlimited = self.n_jobs in (None, -1) and self.memory is None and resolve_thread_count(self.n_jobs) > 1
        options = [self.metric, self.scoring, *self.effective_metric_params_.values(), *self._get_candidates("weights")]
        is_thread_safe = not any(map(callable, options))  # a user's function may not be
        return 2 if is_short and is_unlimited and is_thread_safe else 1

    def _select_best(self, temperatures: list[float], scores: np.ndarray) -> VotingParams:
        """Set the result attributes from scores of shape (splits, grid), and return the best entry of the grid."""
        grid = self._make_grid(temperatures)
        # GridSearchCV sums along contiguous rows. Doing the same gives the same rounding, and so the same ties.
        scores_by_params = np.ascontiguousarray(scores.T)
        mean_scores = scores_by_params.mean(axis=1)
        if np.isnan(mean_scores).all():
            raise InputError("Every candidate scored NaN. Check scoring and sample_weight, or use larger folds.")
        losses = np.where(np.isnan(mean_scores), np.inf, -mean_scores)
        param_dicts = [self._convert_to_dict(params) for params in grid]
        names = dict.fromkeys(name for params in param_dicts for name in params)
        self.cv_results_ = {
            "params": param_dicts,
            **{f"param_{name}": np.array([params.get(name, np.nan) for params in param_dicts]) for name in names},
            "mean_test_score": mean_scores,
            "std_test_score": scores_by_params.std(axis=1),
            "rank_test_score": 1 + np.searchsorted(np.sort(losses), losses),
            **{f"split{split}_test_score": split_scores for split, split_scores in enumerate(scores)},
        }
        self.n_splits_ = len(scores)
        self.best_index_ = int(losses.argmin())
        self.best_score_ = float(mean_scores[self.best_index_])
        self.best_params_ = param_dicts[self.best_index_]
        best = grid[self.best_index_]
        self.n_neighbors_ = best.n_neighbors
        self.weights_ = best.weights
        self.temperature_ = self.best_params_.get("temperature")
        if is_classifier(self):
            self.tie_break_ = best.tie_break
        self._temperatures = temperatures
        return best

    def _convert_to_dict(self, params: VotingParams) -> dict[str, Any]:
        """Return the fields that affect this estimator, as keyword arguments of its base class."""
        fields = params._asdict()
        if not is_classifier(self):
            del fields["tie_break"]
        if params.weights != "softmax":
            del fields["temperature"]
        return fields

    def _export_snapshot(self, snapshot: SupervisedSnapshot) -> State:
        state = super()._export_snapshot(snapshot)
        state["scores"] = np.array([self.cv_results_[f"split{split}_test_score"] for split in range(self.n_splits_)])
        if self._tunes_temperature_from_data():
            state["temperatures"] = np.array(self._temperatures)
        return state

    def _restore_snapshot(self, index: NeighborIndex, state: State) -> SupervisedSnapshot:
        temperatures = self._get_given_temperatures()
        if self._tunes_temperature_from_data():
            temperatures = get_stored_array(state, "temperatures", "f", (None,)).tolist()
            if not all(temperature > 0 for temperature in temperatures):
                raise make_corrupt_state_error("temperatures")
        scores = get_stored_array(state, "scores", "f", (None, len(self._make_grid(temperatures))))
        if not scores.size:
            raise make_corrupt_state_error("scores")
        snapshot = super()._restore_snapshot(index, state)
        return replace(snapshot, selected_params=self._select_best(temperatures, scores))


class KNeighborsClassifierCV(CrossValidatedBase, KNeighborsClassifier):
    """A `KNeighborsClassifier` that selects its voting parameters by cross-validation, with one search per fold.

    The scores equal those of a separate fit for each candidate and fold. Of equal scores, the first candidate wins.

    Parameters
    ----------
    n_neighbors : sequence of int, default=(1, 3, 5, 7, 9, 11, 15, 21, 31)
        A value above a fold's number of training rows scores NaN.
    weights : one value or a sequence of values, default="uniform"
    tie_break : one value or a sequence of values, default="lowest"
    temperature : float or sequence of float, optional
        The candidates for `weights="softmax"`. By default, five values at the scale of the neighbor distances.
    cv : int, "loo", splitter or iterable of (train, test) indices, default=5
        An integer means that many stratified folds, unshuffled. "loo" and `LeaveOneOut()` take one search in total.
    scoring : str or callable, optional
        Any scikit-learn scorer; accuracy by default. With "loo" it scores all left-out predictions together.
    class_weight : dict, list of dicts or "balanced", optional
        "balanced" counts each fold's training rows or, with "loo", all rows. The default score, accuracy, weights
        the classes in the same way.
    algorithm, leaf_size, p, metric, metric_params, n_jobs, include_ties, memory, device
        As in `KNeighborsClassifier`.

    Attributes
    ----------
    n_neighbors_, weights_, tie_break_, temperature_
        The selected values, which `partial_fit` and `remove` keep. `temperature_` is None unless "softmax" won.
    cv_results_, best_index_, best_params_, best_score_, n_splits_
        As in `GridSearchCV`, without the timings.
    """

    def __init__(
        self,
        n_neighbors: int | Sequence[int] = DEFAULT_N_NEIGHBORS,
        *,
        weights: Weights | Sequence[Weights] = "uniform",
        tie_break: Any = "lowest",
        temperature: float | Sequence[float] | None = None,
        cv: CrossValidator = 5,
        scoring: str | Scorer | None = None,
        algorithm: str = "auto",
        leaf_size: int = 30,
        p: float | None = 2,
        metric: Metric = "minkowski",
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        include_ties: bool = False,
        class_weight: ClassWeight = None,
        memory: int | str | None = None,
        device: str = "cpu",
    ) -> None:
        self.n_neighbors = n_neighbors
        self.weights = weights
        self.tie_break = tie_break
        self.temperature = temperature
        self.cv = cv
        self.scoring = scoring
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.p = p
        self.metric = metric
        self.metric_params = metric_params
        self.n_jobs = n_jobs
        self.include_ties = include_ties
        self.class_weight = class_weight
        self.memory = memory
        self.device = device


class KNeighborsRegressorCV(CrossValidatedBase, KNeighborsRegressor):
    """A `KNeighborsRegressor` that selects its voting parameters, by default from one leave-one-out search.

    Parameters
    ----------
    cv : "loo", int, splitter or iterable of (train, test) indices, default="loo"
        An integer means that many unshuffled folds. With "loo", all left-out predictions are scored together.
    scoring : str or callable, optional
        Any scikit-learn scorer; R² by default.
    n_neighbors, weights, temperature, algorithm, leaf_size, p, metric, metric_params, n_jobs, include_ties, memory, \
device
        As in `KNeighborsClassifierCV`.

    Attributes
    ----------
    n_neighbors_, weights_, temperature_, cv_results_, best_index_, best_params_, best_score_, n_splits_
        As in `KNeighborsClassifierCV`.
    """

    def __init__(
        self,
        n_neighbors: int | Sequence[int] = DEFAULT_N_NEIGHBORS,
        *,
        weights: Weights | Sequence[Weights] = "uniform",
        temperature: float | Sequence[float] | None = None,
        cv: CrossValidator = "loo",
        scoring: str | Scorer | None = None,
        algorithm: str = "auto",
        leaf_size: int = 30,
        p: float | None = 2,
        metric: Metric = "minkowski",
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        include_ties: bool = False,
        memory: int | str | None = None,
        device: str = "cpu",
    ) -> None:
        self.n_neighbors = n_neighbors
        self.weights = weights
        self.temperature = temperature
        self.cv = cv
        self.scoring = scoring
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.p = p
        self.metric = metric
        self.metric_params = metric_params
        self.n_jobs = n_jobs
        self.include_ties = include_ties
        self.memory = memory
        self.device = device
