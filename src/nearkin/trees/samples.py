"""Encoded, weighted rows for training or validation."""

from dataclasses import dataclass

import numpy as np

# Bounds sample weights and regression targets, so that the square of a sum of their products is finite.
MAX_MAGNITUDE = 1e60


@dataclass(frozen=True)
class Samples:
    """Rows with their targets and weights.

    Attributes
    ----------
    matrix : ndarray of shape (n_samples, n_features)
        The output of `encode_table`.
    targets : float64 ndarray of shape (n_samples,)
        Regression targets or class indices.
    weights : ndarray of shape (n_samples,)
        Positive sample weights.
    sizes : ndarray of shape (n_samples,)
        What each row counts toward `min_samples_split` and `min_samples_leaf`: its weight in C4.5, otherwise 1.
    class_count : int
        1 in regression.
    """

    matrix: np.ndarray
    targets: np.ndarray
    weights: np.ndarray
    sizes: np.ndarray
    class_count: int

    def select_rows(self, mask: np.ndarray) -> Samples:
        return Samples(self.matrix[mask], self.targets[mask], self.weights[mask], self.sizes[mask], self.class_count)

    def split_stratified(self, validation_fraction: float, rng: np.random.RandomState) -> tuple[Samples, Samples]:
        """Return training and validation rows. The latter are spaced evenly over the rows sorted by target."""
        row_count = len(self.matrix)
        order = rng.permutation(row_count)
        order = order[np.argsort(self.targets[order], kind="stable")]
        validation_count = min(max(1, round(row_count * validation_fraction)), row_count - 1)
        positions = ((np.arange(validation_count) + 0.5) * row_count / validation_count).astype(np.intp)
        is_validation = np.zeros(row_count, bool)
        is_validation[order[positions]] = True
        return self.select_rows(~is_validation), self.select_rows(is_validation)
