"""One cross-validation fold: a single search, from which a whole grid of voting parameters is scored."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin

from nearkin.base.targets import ALL_ROWS, ClassTargets, ClassWeight, RowSelection
from nearkin.base.validation import Matrix, MatrixLike
from nearkin.neighbors.estimators.classifiers import Classification, Probabilities, classify_neighborhoods
from nearkin.neighbors.estimators.regressors import average_neighborhoods, validate_complete
from nearkin.neighbors.estimators.supervised import SupervisedSnapshot
from nearkin.neighbors.metrics import compute_r2
from nearkin.neighbors.scoring import predict_grid
from nearkin.neighbors.voting import Neighborhoods, VotingParams
from nearkin.runtime.errors import InputError

type Scorer = Callable[[BaseEstimator, Matrix, np.ndarray], float]

MAX_CACHED_NEIGHBORS = 1 << 23


class Fold:
    """A split of a snapshot's rows. Leave-one-out is a single fold with `ALL_ROWS` on both sides.

    `search()` yields the test rows' neighborhoods in batches, with indices relative to `train`.
    """

    def __init__(
        self,
        snapshot: SupervisedSnapshot,
        train: RowSelection,
        test: RowSelection,
        search: Callable[[], Iterator[Neighborhoods]],
        class_weight: ClassWeight,
        n_jobs: int | None,
    ) -> None:
        if class_weight:
            row_weights = snapshot.targets.compute_row_weights(snapshot.sample_weight, class_weight, train)
            snapshot = replace(snapshot, row_weights=row_weights)
        self.snapshot = snapshot
        self.train = train
        self.test = test
        self.class_weight = class_weight
        self.n_jobs = n_jobs
        self._search = search
        self._cached_batches: list[Neighborhoods] | None = None

    def iterate_neighborhoods(self) -> Iterator[Neighborhoods]:
        """Yield the test rows' neighborhoods, with indices relative to all rows.

        They are searched once and cached, unless `include_ties` makes them too large to hold.
        """
        if self._cached_batches is not None:
            yield from self._cached_batches
            return
        batches: list[Neighborhoods] | None = []
        neighbor_count = 0
        for batch in self._search():
            if isinstance(self.train, np.ndarray):
                batch = batch._replace(indices=self.train[batch.indices])
            neighbor_count += len(batch.indices)
            if batches is not None and batch.includes_ties and neighbor_count > MAX_CACHED_NEIGHBORS:
                batches = None
            if batches is not None:
                batches.append(batch)
            yield batch
        self._cached_batches = batches

    def compute_default_scores(self, grid: Sequence[VotingParams]) -> np.ndarray:
        """Compute the R² or the accuracy of each entry of `grid`, as an array of shape (splits, len(grid))."""
        targets = self.snapshot.targets
        if not isinstance(targets, ClassTargets):
            predictions = self._predict_grid([targets.values], grid, regression=True)[0]
            return np.array([[compute_r2(targets.values[self.test], y_pred) for y_pred in predictions]])
        predictions = self._predict_grid(list(targets.codes), grid, regression=False)
        is_correct = (predictions == targets.codes[:, None, self.test]).all(axis=0)
        if self.class_weight:
            # Plain accuracy would favor k = 1, where class weights have no effect.
            class_weights = np.array(targets.compute_row_weights(None, self.class_weight, self.train))
            return np.average(is_correct, axis=1, weights=class_weights.prod(axis=0)[self.test])[None]
        if self.test is ALL_ROWS and targets.output_count == 1:
            return is_correct.T  # one split per row, as in GridSearchCV with LeaveOneOut
        return is_correct.mean(axis=1)[None]

    def apply_scorer(self, scorer: Scorer, grid: Sequence[VotingParams]) -> np.ndarray:
        """Call a scikit-learn scorer for each entry of `grid`. Return an array of shape (1, len(grid))."""
        targets = self.snapshot.targets
        X_test = self.snapshot.index.data[self.test]
        y_test = targets.decode_rows(self.test)
        estimator_class = FoldClassifier if isinstance(targets, ClassTargets) else FoldRegressor
        return np.array([[scorer(estimator_class(self, params, X_test), X_test, y_test) for params in grid]])

    def _predict_grid(self, outputs: list[np.ndarray], grid: Sequence[VotingParams], regression: bool) -> np.ndarray:
        """Return the predictions, with the leading axes (outputs, grid, test rows)."""
        batch_predictions = [
            [
                list(predict_grid(batch, targets, grid, regression=regression, row_weights=weights, n_jobs=self.n_jobs))
                for targets, weights in zip(outputs, self.snapshot.row_weights, strict=True)
            ]
            for batch in self.iterate_neighborhoods()
        ]
        return np.concatenate(batch_predictions, axis=2)


class FoldEstimator(BaseEstimator):
    """The estimator that a scorer receives. It predicts the fold's test rows from their cached neighbors."""

    def __init__(self, fold: Fold, params: VotingParams, X_test: Matrix) -> None:
        self.fold = fold
        self.params = params
        self.X_test = X_test

    def _iterate_neighborhoods(self, X: MatrixLike) -> Iterator[Neighborhoods]:
        if X is not self.X_test and not np.array_equal(X, self.X_test):
            raise InputError("scoring must predict on the X that it receives. For other rows, use GridSearchCV.")
        return (batch.truncate(self.params.n_neighbors) for batch in self.fold.iterate_neighborhoods())


class FoldClassifier(ClassifierMixin, FoldEstimator):
    @property
    def classes_(self) -> np.ndarray | list[np.ndarray]:
        classes = self.fold.snapshot.targets.classes
        return classes if len(classes) > 1 else classes[0]

    def predict(self, X: MatrixLike) -> np.ndarray:
        return self._classify_queries(X, return_fractions=False).decode_labels()

    def predict_proba(self, X: MatrixLike) -> Probabilities:
        return self._classify_queries(X, return_fractions=True).get_probabilities()

    def _classify_queries(self, X: MatrixLike, return_fractions: bool) -> Classification:
        batches = self._iterate_neighborhoods(X)
        result = classify_neighborhoods(self.fold.snapshot, batches, self.params, return_fractions, self.fold.n_jobs)
        return result.validate_complete()


class FoldRegressor(RegressorMixin, FoldEstimator):
    def predict(self, X: MatrixLike) -> np.ndarray:
        batches = self._iterate_neighborhoods(X)
        return validate_complete(average_neighborhoods(self.fold.snapshot, batches, self.params, self.fold.n_jobs))
