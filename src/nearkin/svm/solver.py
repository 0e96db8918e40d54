"""Preconditioned nonlinear conjugate gradients for the squared hinge loss, for many one-vs-rest problems at once.

Each problem minimizes penalty * |w|² + Σ weight * max(0, 1 - sign * (w·x + b))². liblinear solves one problem at a
time on one core. Here an iteration for a block of problems is two matrix products.
"""

import warnings
from dataclasses import dataclass, fields
from typing import NamedTuple, Self

import numpy as np
from scipy.sparse import csr_matrix, issparse
from sklearn.exceptions import ConvergenceWarning

type Matrix = np.ndarray | csr_matrix

MAX_DENSE_AXIS_COUNT = 256
MAX_SPARSE_AXIS_COUNT = 16  # the axes are dense, so each costs as much as thousands of sparse rows
MAX_SAMPLE_SIZE = 4096

# A problem has converged when the next step is predicted to remove less than this fraction of its objective.
RELATIVE_TOLERANCE = 3e-5
MAX_ITERATIONS = 2000
LINE_SEARCH_ITERATIONS = 2


class Preconditioner(NamedTuple):
    """Approximate leading principal axes of the rows, as columns, and the variance along each, ascending."""

    axes: np.ndarray
    variances: np.ndarray

    @classmethod
    def from_rows(cls, rows: Matrix) -> Self:
        row_count, column_count = rows.shape
        sample = rows[np.random.default_rng(0).permutation(row_count)[:MAX_SAMPLE_SIZE]]
        axis_count = MAX_SPARSE_AXIS_COUNT if issparse(rows) else MAX_DENSE_AXIS_COUNT
        if column_count <= axis_count:
            basis = np.eye(column_count)
        else:  # one step of subspace iteration, starting from some of the rows
            start = sample[:axis_count] if isinstance(sample, np.ndarray) else sample[:axis_count].toarray()
            basis = np.linalg.qr((sample.T @ (sample @ start.T)).astype(np.float64)).Q
        coordinates = sample @ basis
        variances, rotation = np.linalg.eigh(coordinates.T @ coordinates / len(coordinates))
        return cls(basis @ rotation, np.maximum(variances, 0))

    def compute_step(self, residuals: np.ndarray, active_weights: np.ndarray, penalty: float) -> np.ndarray:
        """Return Newton's step, assuming that the rows inside the margin have the covariance of all rows."""
        gains = 1 / (penalty + active_weights * self.variances)
        column_count, axis_count = self.axes.shape
        # Directions outside the axes get the gain of the axis with the least variance.
        default_gains = gains[:, :1] if axis_count < column_count else 0.0
        weight_residuals = residuals[:, :-1]
        weight_steps = (weight_residuals @ self.axes * (gains - default_gains)) @ self.axes.T
        return np.hstack([weight_steps + default_gains * weight_residuals, residuals[:, -1:] / active_weights])


@dataclass
class _Problems:
    """The state of the problems that have not converged. Each array has a row for each problem."""

    indices: np.ndarray
    signs: np.ndarray
    slacks: np.ndarray  # 1 - sign * (w·x + b), for each training row
    coefficients: np.ndarray  # w, then b
    directions: np.ndarray
    previous_steps: np.ndarray
    previous_decrements: np.ndarray

    def select(self, mask: np.ndarray) -> Self:
        return type(self)(*(getattr(self, field.name)[mask] for field in fields(self)))


def minimize_squared_hinge(
    rows: Matrix, signs: np.ndarray, row_weights: np.ndarray, penalty: float, preconditioner: Preconditioner
) -> np.ndarray:
    """Return w followed by b for each row of `signs`. `rows`, `signs` and `row_weights` are float32."""
    solutions = np.empty((len(signs), rows.shape[1] + 1))
    penalties = np.append(np.full(rows.shape[1], penalty), 0)  # the intercept is not penalized
    problems = _Problems(
        indices=np.arange(len(signs)),
        signs=signs,
        slacks=np.ones_like(signs),
        coefficients=np.zeros_like(solutions),
        directions=np.zeros_like(solutions),
        previous_steps=np.zeros_like(solutions),
        previous_decrements=np.ones((len(signs), 1)),
    )
    for _ in range(MAX_ITERATIONS):
        solutions[problems.indices] = problems.coefficients
        is_unconverged = _update_directions(problems, rows, row_weights, penalties, preconditioner)
        if not is_unconverged.any():
            return solutions
        if not is_unconverged.all():
            problems = problems.select(is_unconverged)
        _search_along_directions(problems, rows, row_weights, penalties)
    warnings.warn("The SVM did not converge. Scale the columns, or lower the cost.", ConvergenceWarning, stacklevel=1)
    return solutions


def _update_directions(
    problems: _Problems, rows: Matrix, row_weights: np.ndarray, penalties: np.ndarray, preconditioner: Preconditioner
) -> np.ndarray:
    """Compute the next conjugate directions by the Polak-Ribière rule. Return a mask of the unconverged problems."""
    active_row_weights = (problems.slacks > 0) * row_weights
    weighted_losses = active_row_weights * problems.slacks
    penalty_gradients = penalties * problems.coefficients
    objectives = _dot_rows(penalty_gradients, problems.coefficients) + _dot_rows(weighted_losses, problems.slacks)

    weighted_losses *= problems.signs
    # Half of the negative gradient.
    residuals = np.hstack([weighted_losses @ rows, weighted_losses.sum(axis=1, keepdims=True)]) - penalty_gradients
    steps = preconditioner.compute_step(residuals, 1.0 + active_row_weights.sum(axis=1, keepdims=True), penalties[0])
    decrements = _dot_rows(residuals, steps)
    momentum = np.maximum(0, decrements - _dot_rows(residuals, problems.previous_steps)) / problems.previous_decrements
    problems.directions = steps + momentum * problems.directions
    problems.previous_steps = steps
    problems.previous_decrements = decrements
    return (decrements > RELATIVE_TOLERANCE * (1 + objectives))[:, 0]


def _search_along_directions(problems: _Problems, rows: Matrix, row_weights: np.ndarray, penalties: np.ndarray) -> None:
    """Move each problem to the minimum along its direction, by Newton's method on the step length."""
    directions = problems.directions
    margin_slopes = directions[:, :-1].astype(np.float32) @ rows.T
    margin_slopes += directions[:, -1:].astype(np.float32)
    margin_slopes *= problems.signs
    weighted_slopes = margin_slopes * row_weights
    penalty_slopes = penalties * directions
    for _ in range(LINE_SEARCH_ITERATIONS):
        active_slopes = weighted_slopes * (problems.slacks > 0)
        descents = _dot_rows(active_slopes, problems.slacks) - _dot_rows(penalty_slopes, problems.coefficients)
        curvatures = _dot_rows(active_slopes, margin_slopes) + _dot_rows(penalty_slopes, directions)
        step_lengths = descents / curvatures
        problems.coefficients += step_lengths * directions
        problems.slacks -= step_lengths.astype(np.float32) * margin_slopes


def _dot_rows(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the dot products of corresponding rows, as a column."""
    return np.vecdot(first, second)[:, None]
