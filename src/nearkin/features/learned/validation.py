"""Scores of k-NN on held-out rows, from which the voting parameters are chosen."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from nearkin.base.validation import Matrix
from nearkin.features.learned.folds import Fold
from nearkin.features.learned.targets import Targets
from nearkin.search import Index

MAX_REFERENCE_ROWS = 50_000
SOFTMAX_NEIGHBOR_COUNTS = (10, 30, 100)
UNIFORM_NEIGHBOR_COUNTS = (1, 3, 5, 9, 15, 31, 61)
RELATIVE_TEMPERATURES = (1 / 32, 1 / 16, 1 / 8, 1 / 4, 1 / 2, 1, 2, 4)  # times the typical range of distances
MORE_NEIGHBORS_MIN_IMPROVEMENT = 0.003  # fewer neighbors are faster to find and easier to inspect


class HoldoutNeighbors(NamedTuple):
    """The nearest training rows of held-out rows, by ascending distance."""

    distances: np.ndarray
    neighbor_targets: np.ndarray
    targets: np.ndarray


class VotingResult(NamedTuple):
    """The outcome of one voting rule on all held-out rows."""

    neighbor_count: int
    temperature: float  # infinite for uniform weights
    loss: float  # the Brier score, or the mean squared error
    errors: np.ndarray  # each row's 0-1 loss, or its squared error

    @property
    def score(self) -> float:
        """The accuracy, or R², as targets have unit variance."""
        return 1 - float(self.errors.mean())


class BlockWeightSearch:
    """Greedily appends weighted blocks of coordinates to the rows of each fold, to minimize the holdout loss."""

    def __init__(
        self, fold_rows: list[np.ndarray], folds: Sequence[Fold], targets: Targets, n_jobs: int | None
    ) -> None:
        self._fold_rows = fold_rows
        self._folds = folds
        self._targets = targets
        self._n_jobs = n_jobs
        self._has_holdout = len(folds[0].holdout_rows) > 0
        self._result: VotingResult | None = None

    def add_block(self, fold_blocks: list[np.ndarray], weights: Sequence[float]) -> float:
        """Append each fold's block with the best of `weights`, and return that. Without a holdout, return the first."""
        if not self._has_holdout:
            return weights[0]

        def append_block(weight: float) -> list[np.ndarray]:
            return [np.hstack([rows, weight * block]) for rows, block in zip(self._fold_rows, fold_blocks, strict=True)]

        results = {
            weight: self._evaluate_folds(append_block(weight)) if weight else self._get_current_result()
            for weight in weights
        }
        best_weight = min(weights, key=lambda weight: results[weight].loss)
        self._result = results[best_weight]
        self._fold_rows = append_block(best_weight)
        return best_weight

    def get_best_result(self) -> VotingResult | None:
        """Return the result for the blocks so far, or None without a holdout."""
        return self._get_current_result() if self._has_holdout else None

    def _get_current_result(self) -> VotingResult:
        if self._result is None:
            self._result = self._evaluate_folds(self._fold_rows)
        return self._result

    def _evaluate_folds(self, fold_rows: list[np.ndarray]) -> VotingResult:
        neighbors = find_holdout_neighbors(fold_rows, self._folds, self._targets, self._n_jobs)
        return select_softmax_voting(neighbors, is_regression=self._targets.is_regression)


def find_holdout_neighbors(
    fold_rows: Sequence[Matrix], folds: Sequence[Fold], targets: Targets, n_jobs: int | None
) -> HoldoutNeighbors:
    """Search each fold's training rows for its held-out rows, in that fold's representation of all rows."""
    neighbor_count = min(max(SOFTMAX_NEIGHBOR_COUNTS), *(len(fold.training_rows) for fold in folds))
    parts = []
    for rows, fold in zip(fold_rows, folds, strict=True):
        if len(fold.holdout_rows):
            reference_rows = fold.training_rows[:MAX_REFERENCE_ROWS]
            index = Index(rows[reference_rows], n_jobs=n_jobs)
            distances, indices = index.search(rows[fold.holdout_rows], neighbor_count)
            parts.append((distances, targets.values[reference_rows[indices]], targets.values[fold.holdout_rows]))
    return HoldoutNeighbors(*map(np.concatenate, zip(*parts, strict=True)))


def select_softmax_voting(neighbors: HoldoutNeighbors, *, is_regression: bool) -> VotingResult:
    """Return the neighbor count and temperature with the lowest loss."""
    excess_distances = neighbors.distances - neighbors.distances[:, :1]
    distance_range = float(excess_distances[:, -1].mean()) or 1.0
    temperatures = [float(f"{distance_range * factor:.2g}") for factor in RELATIVE_TEMPERATURES]
    results = [
        result
        for temperature in temperatures
        for result in _evaluate_voting(neighbors, SOFTMAX_NEIGHBOR_COUNTS, temperature, is_regression)
    ]

    def penalize_loss(result: VotingResult) -> float:
        return result.loss * (1 + MORE_NEIGHBORS_MIN_IMPROVEMENT * np.log(result.neighbor_count))

    return min(results, key=penalize_loss)


def evaluate_uniform_voting(neighbors: HoldoutNeighbors, *, is_regression: bool) -> list[VotingResult]:
    """Return the result of plain k-NN for several neighbor counts."""
    return list(_evaluate_voting(neighbors, UNIFORM_NEIGHBOR_COUNTS, np.inf, is_regression))


def is_better_than_baseline(learned: VotingResult, baselines: Sequence[VotingResult]) -> bool:
    """Require a lower loss than every baseline's, and an error that is not worse by over two standard errors.

    The Brier score decides, because accuracy on a small holdout is much noisier.
    """
    differences = learned.errors - max(baselines, key=lambda result: result.score).errors
    standard_error = differences.std() / np.sqrt(len(differences))
    has_lower_loss = learned.loss < min(result.loss for result in baselines)
    return bool(has_lower_loss and differences.mean() <= 2 * standard_error)


def _evaluate_voting(
    neighbors: HoldoutNeighbors, neighbor_counts: Sequence[int], temperature: float, is_regression: bool
) -> Iterator[VotingResult]:
    distances, neighbor_targets, targets = neighbors
    all_weights = np.exp((distances[:, :1] - distances) / temperature)
    row_indices = np.arange(len(targets))
    for neighbor_count in sorted({min(count, distances.shape[1]) for count in neighbor_counts}):
        weights = all_weights[:, :neighbor_count] / all_weights[:, :neighbor_count].sum(axis=1, keepdims=True)
        votes = neighbor_targets[:, :neighbor_count]
        if is_regression:
            errors = np.square((weights * votes).sum(axis=1) - targets)
            yield VotingResult(neighbor_count, temperature, float(errors.mean()), errors)
            continue
        class_count = int(max(votes.max(), targets.max())) + 1
        cells = (row_indices[:, None] * class_count + votes).ravel()
        probabilities = np.bincount(cells, weights.ravel(), len(targets) * class_count).reshape(-1, class_count)
        errors = (probabilities.argmax(axis=1) != targets).astype(np.float64)
        probabilities[row_indices, targets] -= 1
        yield VotingResult(neighbor_count, temperature, float(np.square(probabilities).sum() / len(targets)), errors)
