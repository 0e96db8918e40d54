"""Kernel discriminant analysis by ridge regression on the labels, with radial basis functions (RBF) at landmarks."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg
from sklearn.utils.validation import check_is_fitted

from nearkin.base.serializable import State, get_stored_array
from nearkin.base.validation import normalize_input
from nearkin.features.base import FeatureTransformer
from nearkin.features.blocks import get_block_size, map_blas_blocks
from nearkin.features.projections import project_rows
from nearkin.features.scaling import compute_column_moments
from nearkin.features.validation import (
    is_continuous,
    validate_column_count,
    validate_integer,
    validate_labels,
    validate_rows,
    validate_training_rows,
)
from nearkin.runtime.errors import InputError
from nearkin.runtime.progress import Progress, track_progress
lazy from nearkin.features.handwriting.digit_styles import generate_style_rows

KERNEL_COMPONENT_COUNT = 256  # principal components on which the RBFs are evaluated
OUTPUT_COMPONENT_COUNT = 64  # principal components in the output
MAX_SCORE_COUNT = 128
MAX_GRAM_SIZE = 20_000  # a float32 Gram matrix of this order takes 1.6 GB
RBF_GAMMA = 0.7  # an RBF is exp(-gamma × distance²), on components whose mean squared norm is 1
MIN_RBF_EXPONENT = -30  # avoids subnormal float32 values
SCORE_WEIGHT = 1.5  # of the class scores, relative to the principal components

OVERSAMPLED_COMPONENT_COUNT = KERNEL_COMPONENT_COUNT + 64  # for the randomized eigensolver
POWER_ITERATION_COUNT = 3
WHITENING_EXPONENT = -0.3  # of each component's variance; -0.5 would whiten fully
COLUMN_VARIANCE_EPSILON = 1e-3  # relative to the mean variance
COMPONENT_VARIANCE_EPSILON = 1e-4  # relative to the largest variance
MIN_LANDMARK_WEIGHT = 1e-12

# Each ridge penalty has a second, relative term that exceeds the rounding error of its float32 Gram matrix.
LINEAR_PENALTY_PER_COLUMN = 0.04
LINEAR_RELATIVE_PENALTY = 2e-6
KERNEL_PENALTY = 0.01
KERNEL_RELATIVE_PENALTY = 1e-4

ROWS_PER_BLOCK = 256  # the unit of parallel work
MAX_ROWS_PER_BATCH = 4096  # the unit of progress and of response to Ctrl-C
MAX_VALUES_PER_BATCH = 1 << 24
FIT_PASS_COUNT = 3


class Discriminants(FeatureTransformer):
    """Kernel discriminant scores, one per class, followed by up to 64 principal components.

    A linear ridge regression fits the labels from all columns. A second one fits them from the linear scores and from
    RBFs centered on landmark rows. The scores cluster each class. The principal components rank a class's rows by
    similarity, and separate a class that is added after fitting.

    Parameters
    ----------
    landmarks : int, default=3000
        The maximum number of RBF centers, sampled from the training rows with a preference for large linear residuals.
    whiten : bool, default=False
        Whether to standardize the columns and partly whiten the components. It suits many correlated columns.
    digit_styles : bool, default=False
        Whether to also fit on synthetic digits in many handwriting styles. It takes effect only if the rows are the
        stroke features of the `handwriting` preset, in ten classes that look like the digits 0 to 9.
    """

    requires_labels = True

    def __init__(self, landmarks: int = 3000, whiten: bool = False, digit_styles: bool = False) -> None:
        self.landmarks = landmarks
        self.whiten = whiten
        self.digit_styles = digit_styles

    def fit(self, X: ArrayLike, y: ArrayLike | None = None) -> Self:
        self.fit_transform(X, y)
        return self

    def fit_transform(self, X: ArrayLike, y: ArrayLike | None = None) -> np.ndarray:
        normalize_input(self, X, reset=True)
        rows = validate_training_rows(X)
        labels = validate_labels(y, len(rows), "discriminants")
        input_row_count = len(rows)
        if self.digit_styles and (synthetic := generate_style_rows(rows, labels)):
            style_rows, style_labels = synthetic
            rows = np.vstack([rows, style_rows])
            labels = np.concatenate([labels, style_labels])
        row_count, column_count = rows.shape
        landmark_count = min(row_count, validate_integer("landmarks", self.landmarks, 1, MAX_GRAM_SIZE))
        if min(2 * row_count, column_count) > MAX_GRAM_SIZE:
            raise InputError(
                f"discriminants accepts at most {MAX_GRAM_SIZE:,} values per sample, got {column_count:,}. "
                "Put pca before it."
            )
        rng = np.random.default_rng(0)
        targets = _encode_targets(labels, rng)
        with track_progress("Fitting discriminants", FIT_PASS_COUNT * row_count) as progress:
            self._fit_projection(rows, targets, rng, progress)
            projected = np.vstack(list(_map_batches(self._project_rows, rows, progress)))
            self.landmarks_ = _sample_landmarks(projected, targets, landmark_count, rng)
            self.weights_ = _fit_kernel_ridge(projected, self.landmarks_, targets, progress)
        compute_output = partial(self._compute_output, _build_rbf_matrix(self.landmarks_))
        return map_blas_blocks(compute_output, projected[:input_row_count], ROWS_PER_BLOCK)

    def transform(self, X: ArrayLike) -> np.ndarray:
        """Return float32 rows: the scores, then the principal components."""
        X = normalize_input(self, X)
        check_is_fitted(self)
        rows = validate_rows(X)
        validate_column_count(rows.shape[1], len(self.mean_))
        rbf_matrix = _build_rbf_matrix(self.landmarks_)

        def transform_block(block: np.ndarray) -> np.ndarray:
            return self._compute_output(rbf_matrix, self._project_rows(block))

        return map_blas_blocks(transform_block, rows, ROWS_PER_BLOCK)

    def _fit_projection(
        self, rows: np.ndarray, targets: np.ndarray, rng: np.random.Generator, progress: Progress
    ) -> None:
        """Set `mean_` and `projection_`, whose columns are the linear ridge weights, then the principal axes."""
        self.mean_, variances = compute_column_moments(rows)
        if self.whiten:
            variances = variances + COLUMN_VARIANCE_EPSILON * variances.mean()
        else:
            variances = np.full_like(variances, variances.mean())
        scales = 1 / np.sqrt(np.where(variances > 0, variances, np.inf))

        def standardize_block(block: np.ndarray) -> np.ndarray:
            return (block - self.mean_.astype(np.float32)) * scales.astype(np.float32)

        batches = _map_batches(standardize_block, rows, progress)
        weights, axes = _fit_linear_ridge(batches, targets, rows.shape[1], bool(self.whiten), rng)
        self.projection_ = np.hstack([weights, axes]) * scales[:, None]

    def _project_rows(self, rows: np.ndarray) -> np.ndarray:
        return project_rows(rows, self.mean_, self.projection_)

    def _compute_output(self, rbf_matrix: np.ndarray, projected: np.ndarray) -> np.ndarray:
        score_count = self.weights_.shape[1]
        linear_scores, components = np.hsplit(projected, [score_count])
        linear_weights, rbf_weights = np.vsplit(self.weights_, [score_count])
        scores = linear_scores @ linear_weights + _compute_rbf_features(components, rbf_matrix) @ rbf_weights
        return np.hstack([SCORE_WEIGHT * scores, components[:, :OUTPUT_COMPONENT_COUNT]], dtype=np.float32)

    def export_state(self) -> State:
        return {
            "mean": self.mean_,
            "projection": self.projection_,
            "landmarks": self.landmarks_,
            "weights": self.weights_,
        }

    def restore_state(self, state: State) -> None:
        self.mean_ = get_stored_array(state, "mean", "f", (None,))
        self.projection_ = get_stored_array(state, "projection", "f", (len(self.mean_), None))
        self.landmarks_ = get_stored_array(state, "landmarks", "f", (None, None))
        score_count = self.projection_.shape[1] - self.landmarks_.shape[1]
        self.weights_ = get_stored_array(state, "weights", "f", (score_count + len(self.landmarks_), score_count))


def _map_batches(
    function: Callable[[np.ndarray], np.ndarray], rows: np.ndarray, progress: Progress
) -> Iterator[np.ndarray]:
    """Yield `function(batch)` for consecutive batches of `rows`."""
    batch_size = min(MAX_ROWS_PER_BATCH, get_block_size(rows, MAX_VALUES_PER_BATCH))
    for start in range(0, len(rows), batch_size):
        batch = rows[start : start + batch_size]
        yield map_blas_blocks(function, batch, ROWS_PER_BLOCK)
        progress.advance(len(batch))


def _encode_targets(labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return centered regression targets: a code for each class, or the standardized label if it is continuous."""
    if is_continuous(labels):
        targets = labels[:, None] / (labels.std() or 1)
    else:
        classes, class_indices = np.unique(labels, return_inverse=True)
        if len(classes) <= MAX_SCORE_COUNT:
            targets = np.eye(len(classes))[class_indices]
        else:  # random sign codes are nearly orthogonal
            targets = rng.choice([-1, 1], (len(classes), MAX_SCORE_COUNT))[class_indices] / np.sqrt(MAX_SCORE_COUNT)
    if not np.isfinite(targets).all():
        raise InputError("y contains NaN or infinity. Impute those labels or drop their rows.")
    return (targets - targets.mean(axis=0)).astype(np.float32)


def _accumulate_normal_equations(
    batches: Iterator[np.ndarray], targets: np.ndarray, column_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the upper triangle of AᵀA, and Aᵀ `targets`, where `batches` yields the rows of A."""
    gram = np.zeros((column_count, column_count), np.float32, order="F")
    target_products = np.zeros((column_count, targets.shape[1]))
    start = 0
    for batch in batches:
        transposed = np.asarray(batch, np.float32).T
        gram = linalg.blas.ssyrk(1, transposed, 1, gram, overwrite_c=True)
        target_products += linalg.blas.sgemm(1, transposed, targets[start : start + len(batch)])
        start += len(batch)
    return gram, target_products


def _solve_ridge(gram: np.ndarray, target_products: np.ndarray, penalty: float) -> np.ndarray:
    """Solve the penalized normal equations, overwriting `gram`."""
    gram[np.diag_indices_from(gram)] += penalty
    cholesky = linalg.cho_factor(gram, overwrite_a=True, check_finite=False)
    return linalg.cho_solve(cholesky, target_products.astype(gram.dtype), check_finite=False)


def _compute_principal_axes(
    gram: np.ndarray, row_count: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return the largest variances, in descending order, and their axes as columns, by randomized power iteration."""
    basis = rng.standard_normal((len(gram), min(len(gram), OVERSAMPLED_COMPONENT_COUNT)), np.float32)
    for _ in range(POWER_ITERATION_COUNT):
        basis, _ = linalg.qr(linalg.blas.ssymm(1, gram, basis), mode="economic", check_finite=False)
    eigenvalues, eigenvectors = linalg.eigh(basis.T @ linalg.blas.ssymm(1 / row_count, gram, basis))
    variances = np.maximum(eigenvalues[::-1][:KERNEL_COMPONENT_COUNT], 0)
    axes = (basis @ eigenvectors)[:, ::-1][:, :KERNEL_COMPONENT_COUNT]
    return variances, axes


def _fit_linear_ridge(
    batches: Iterator[np.ndarray], targets: np.ndarray, column_count: int, whiten: bool, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return the ridge weights, and principal axes that are scaled to give the rows a mean squared norm of 1."""
    row_count = len(targets)
    row_basis = None
    if 2 * row_count < column_count:  # solve in the row space, which is much smaller
        row_basis, coordinates = linalg.qr(np.vstack(list(batches)).T, mode="economic")
        batches = iter([coordinates.T])
    gram_size = column_count if row_basis is None else row_count
    gram, target_products = _accumulate_normal_equations(batches, targets, gram_size)
    variances, axes = _compute_principal_axes(gram, row_count, rng)
    gains = (variances + COMPONENT_VARIANCE_EPSILON * variances[0] + 1e-30) ** (WHITENING_EXPONENT if whiten else 0)
    rms_norm = np.sqrt((variances * gains**2).sum())
    axes = axes * gains / (rms_norm or np.inf)
    penalty = LINEAR_PENALTY_PER_COLUMN * column_count + LINEAR_RELATIVE_PENALTY * row_count * variances[0]
    weights = _solve_ridge(gram, target_products, penalty)
    if row_basis is None:
        return weights, axes
    return row_basis @ weights, row_basis @ axes


def _sample_landmarks(
    projected: np.ndarray, targets: np.ndarray, landmark_count: int, rng: np.random.Generator
) -> np.ndarray:
    """Sample rows of components, with probability proportional to the fourth power of the linear residual."""
    linear_scores, components = np.hsplit(projected, [targets.shape[1]])
    weights = np.square(targets - linear_scores).sum(axis=1) ** 2 + MIN_LANDMARK_WEIGHT
    row_indices = rng.choice(len(projected), landmark_count, replace=False, p=weights / weights.sum())
    return components[row_indices].astype(np.float32)


def _build_rbf_matrix(landmarks: np.ndarray) -> np.ndarray:
    """Return M such that `[x, 1, |x|²] @ M` is `-gamma × |x - landmark|²` for every landmark."""
    matrix = np.empty((len(landmarks), landmarks.shape[1] + 2))
    scaled_landmarks = matrix[:, :-2]
    np.multiply(landmarks, 2 * RBF_GAMMA, out=scaled_landmarks, dtype=float)
    matrix[:, -2] = np.einsum("ij,ij->i", scaled_landmarks, scaled_landmarks) / (-4 * RBF_GAMMA)
    matrix[:, -1] = -RBF_GAMMA
    return matrix.T


def _compute_rbf_features(components: np.ndarray, rbf_matrix: np.ndarray) -> np.ndarray:
    squared_norms = np.square(components).sum(axis=1, keepdims=True)
    augmented = np.hstack([components, np.ones_like(squared_norms), squared_norms], dtype=rbf_matrix.dtype)
    exponents = augmented @ rbf_matrix
    np.clip(exponents, MIN_RBF_EXPONENT, 0, out=exponents)
    return np.exp(exponents, out=exponents)


def _fit_kernel_ridge(
    projected: np.ndarray, landmarks: np.ndarray, targets: np.ndarray, progress: Progress
) -> np.ndarray:
    """Return the ridge weights of the linear scores, then those of the RBF features."""
    score_count = targets.shape[1]
    rbf_matrix = _build_rbf_matrix(landmarks).astype(np.float32)

    def build_design_matrix(block: np.ndarray) -> np.ndarray:
        rbf_features = _compute_rbf_features(block[:, score_count:], rbf_matrix)
        # Centering each row removes the dominant eigenvalue, next to which float32 could not resolve the others.
        rbf_features -= rbf_features.mean(axis=1, keepdims=True)
        return np.hstack([block[:, :score_count], rbf_features], dtype=np.float32)

    batches = _map_batches(build_design_matrix, projected, progress)
    gram, target_products = _accumulate_normal_equations(batches, targets, score_count + len(landmarks))
    penalty = KERNEL_PENALTY + KERNEL_RELATIVE_PENALTY * np.diag(gram)[score_count:].mean()
    weights = _solve_ridge(gram.astype(float), target_products, penalty)
    # Centered weights give the same scores on uncentered RBF features.
    weights[score_count:] -= weights[score_count:].mean(axis=0)
    return weights
