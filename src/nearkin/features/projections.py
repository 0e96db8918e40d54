"""Linear dimensionality reduction. scikit-learn fits each projection; its state is a mean and a matrix."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.utils.validation import check_is_fitted
lazy from sklearn import decomposition, discriminant_analysis

from nearkin.base.serializable import State, get_stored_array
from nearkin.base.validation import normalize_input
from nearkin.features.base import FeatureTransformer
from nearkin.features.blocks import get_block_size, map_blas_blocks
from nearkin.features.validation import (
    is_continuous,
    validate_column_count,
    validate_integer,
    validate_labels,
    validate_rows,
    validate_training_rows,
)
from nearkin.runtime.errors import InputError
from nearkin.runtime.threads import parallel_for

MAX_COMPONENTS = 1 << 20
WHITENING_EPSILON = 1e-6  # relative to the largest variance


class Projection(FeatureTransformer):
    """A fitted linear map, `(X - mean_) @ components_.T`."""

    mean_: np.ndarray
    components_: np.ndarray

    def transform(self, X: ArrayLike) -> np.ndarray:
        """Return float32 rows of shape (n, n_components)."""
        X = normalize_input(self, X)
        check_is_fitted(self)
        axes = self.components_.T.astype(np.float64, copy=False)
        if sparse.issparse(X):
            sparse_rows = _validate_sparse_rows(X)
            validate_column_count(sparse_rows.shape[1], len(self.mean_))
            return (sparse_rows @ axes - self.mean_ @ axes).astype(np.float32)
        rows = validate_rows(X)
        validate_column_count(rows.shape[1], len(self.mean_))
        # With fewer rows than axes in a block, reading the axes from memory would dominate the product.
        block_size = max(get_block_size(rows), axes.shape[1])
        return map_blas_blocks(lambda block: project_rows(block, self.mean_, axes).astype(np.float32), rows, block_size)

    def export_state(self) -> State:
        return {"mean": self.mean_, "components": self.components_}

    def restore_state(self, state: State) -> None:
        self.mean_ = get_stored_array(state, "mean", "f", (None,))
        self.components_ = get_stored_array(state, "components", "f", (None, len(self.mean_)))


class PCA(Projection):
    """scikit-learn's principal component analysis for images, dense rows or sparse rows, storable in a model file.

    Parameters
    ----------
    n_components : int or float, default=50
        The number of components, capped at the number that the data has. For dense input, a float below 1 is the
        fraction of the variance to keep.
    whiten : bool, default=False
        Whether to scale every component to unit variance.

    Attributes
    ----------
    mean_ : ndarray of shape (d,)
    components_ : ndarray of shape (n_components, d)
    """

    accepts_sparse = True

    def __init__(self, n_components: float = 50, whiten: bool = False) -> None:
        self.n_components = n_components
        self.whiten = whiten

    def fit(self, X: ArrayLike, y: ArrayLike | None = None) -> Self:
        normalize_input(self, X, reset=True)
        with np.errstate(invalid="ignore"):  # the explained variance ratio of constant rows is 0 / 0
            pca = self._fit_sparse(_validate_sparse_rows(X)) if sparse.issparse(X) else self._fit_dense(X)
        self.components_ = pca.components_
        if self.whiten:
            variances = pca.explained_variance_[:, None]
            self.components_ = self.components_ / np.sqrt(variances + (WHITENING_EPSILON * variances.max() or 1))
        return self

    def _fit_dense(self, X: ArrayLike) -> decomposition.PCA:
        rows = validate_training_rows(X)
        if len(rows) < 2:
            raise InputError(f"pca requires at least 2 training rows, got {len(rows)}.")
        is_fraction = isinstance(self.n_components, float) and 0 < self.n_components < 1
        n_components = self.n_components if is_fraction else self._get_component_count(min(rows.shape))
        self.mean_ = rows.mean(axis=0, dtype=np.float64)
        # For a fraction, "auto" runs a full SVD on wide rows, which takes many times as long.
        solver = "covariance_eigh" if is_fraction and len(rows) > rows.shape[1] else "auto"
        pca = decomposition.PCA(n_components, copy=False, svd_solver=solver, random_state=0)
        return pca.fit(_center_rows(rows, self.mean_))

    def _fit_sparse(self, rows: sparse.csr_array) -> decomposition.PCA:
        max_count = min(rows.shape) - 1  # ARPACK's limit
        if max_count < 1:
            raise InputError(f"pca requires at least 2 rows and 2 columns of sparse input, got shape {rows.shape}.")
        pca = decomposition.PCA(self._get_component_count(max_count), svd_solver="arpack", random_state=0).fit(rows)
        self.mean_ = pca.mean_.astype(np.float64)
        return pca

    def _get_component_count(self, max_count: int) -> int:
        return min(validate_integer("n_components of pca", self.n_components, 1, MAX_COMPONENTS), max_count)


class LDA(Projection):
    """scikit-learn's linear discriminant analysis for images or rows, storable in a model file.

    Parameters
    ----------
    n_components : int, optional
        The number of components. The default and maximum is the number of classes minus 1.

    Attributes
    ----------
    mean_ : ndarray of shape (d,)
    components_ : ndarray of shape (n_components, d)
    """

    requires_labels = True

    def __init__(self, n_components: int | None = None) -> None:
        self.n_components = n_components

    def fit(self, X: ArrayLike, y: ArrayLike | None = None) -> Self:
        normalize_input(self, X, reset=True)
        rows = validate_training_rows(X)
        class_indices = _encode_classes(validate_labels(y, len(rows), "lda"))
        component_count = min(class_indices.max(), rows.shape[1])
        if self.n_components is not None:
            requested_count = validate_integer("n_components of lda", self.n_components, 1, MAX_COMPONENTS)
            component_count = min(component_count, requested_count)
        if not _has_within_class_variance(rows, class_indices):
            raise InputError("lda requires at least one class whose training rows differ from each other.")
        self.mean_ = rows.mean(axis=0, dtype=np.float64)
        with np.errstate(invalid="ignore"):
            lda = discriminant_analysis.LinearDiscriminantAnalysis().fit(_center_rows(rows, self.mean_), class_indices)
        self.components_ = np.ascontiguousarray(lda.scalings_[:, :component_count].T)
        return self


def project_rows(rows: np.ndarray, mean: np.ndarray, axes: np.ndarray) -> np.ndarray:
    """Return `(rows - mean) @ axes` in float64.

    BLAS's summation order depends on the batch size. The difference almost never survives rounding to float32.
    """
    centered = rows.astype(np.float64)
    centered -= mean
    return centered @ axes


def _validate_sparse_rows(X: ArrayLike) -> sparse.csr_array:
    rows = sparse.csr_array(X)
    if not np.isfinite(rows.data).all():
        raise InputError("The sparse rows contain NaN or infinity. Impute those values or drop the rows.")
    return rows


def _center_rows(rows: np.ndarray, mean: np.ndarray) -> np.ndarray:
    centered = np.empty(rows.shape, np.result_type(rows.dtype, np.float32))

    def center_block(start: int, stop: int) -> None:
        np.subtract(rows[start:stop], mean, out=centered[start:stop])

    parallel_for(center_block, len(rows), get_block_size(rows))
    return centered


def _encode_classes(labels: np.ndarray) -> np.ndarray:
    """Return each label's index among the sorted classes."""
    if is_continuous(labels):
        raise InputError("lda requires class labels, got continuous regression targets. Use pca.")
    classes, class_indices = np.unique(labels, return_inverse=True)
    if len(classes) < 2:
        raise InputError(f"lda requires at least 2 classes, got {len(classes)}.")
    return class_indices


def _has_within_class_variance(rows: np.ndarray, class_indices: np.ndarray) -> bool:
    _, first_row_by_class = np.unique(class_indices, return_index=True)
    first_row_indices = first_row_by_class[class_indices]
    return any(not np.array_equal(row, rows[index]) for row, index in zip(rows, first_row_indices, strict=True))
