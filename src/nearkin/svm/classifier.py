"""The linear SVM as a scikit-learn classifier."""

import math
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import issparse
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.class_weight import compute_sample_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from nearkin.base.serializable import (
    Serializable,
    State,
    export_labels,
    get_stored_array,
    make_corrupt_state_error,
    restore_labels,
)
from nearkin.base.validation import normalize_input
from nearkin.runtime.errors import InputError
from nearkin.runtime.progress import track_progress
from nearkin.svm.solver import Matrix, Preconditioner, minimize_squared_hinge

CLASSES_PER_BLOCK = 32


class LinearSVM(Serializable, ClassifierMixin, BaseEstimator):
    """A one-vs-rest linear SVM with the objective of scikit-learn's `LinearSVC`, but an unpenalized intercept.

    Parameters
    ----------
    C : float, default=1.0
        The weight of the squared hinge loss.
    normalize : bool, default=False
        Apply `C` as if dense rows were scaled to a root mean square distance of 1 from their mean, so that one value
        suits pixels and embeddings of any width and range.
    class_weight : "balanced", optional

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    coef_ : ndarray of shape (n_classes, n_features), or (1, n_features) for two classes
    intercept_ : ndarray of shape (n_classes,) or (1,)
    """

    def __init__(self, C: float = 1.0, *, normalize: bool = False, class_weight: str | None = None) -> None:
        self.C = C
        self.normalize = normalize
        self.class_weight = class_weight

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        if not 0 < self.C < math.inf:
            raise InputError(f"C must be a finite number > 0, got {self.C!r}.")
        input_rows, labels = validate_data(self, normalize_input(self, X, reset=True), y, accept_sparse="csr")
        check_classification_targets(labels)
        classes, class_indices = np.unique(labels, return_inverse=True)
        if len(classes) < 2:
            raise InputError("The linear SVM needs training rows of at least 2 classes, got 1 class.")
        rows, mean, scale = _center_rows(input_rows, self.normalize)
        row_weights = compute_sample_weight(self.class_weight, class_indices).astype(np.float32)
        preconditioner = Preconditioner.from_rows(rows)
        positive_classes = np.arange(len(classes)) if len(classes) > 2 else np.array([1])
        blocks = []
        with track_progress("Fitting the SVM", len(positive_classes)) as progress:
            for block in np.array_split(positive_classes, math.ceil(len(positive_classes) / CLASSES_PER_BLOCK)):
                signs = np.where(class_indices == block[:, None], np.float32(1), np.float32(-1))
                blocks.append(minimize_squared_hinge(rows, signs, row_weights, 0.5 / self.C, preconditioner))
                progress.advance(len(block))
        solutions = np.concatenate(blocks)
        self.classes_ = classes
        self.coef_ = solutions[:, :-1] / scale
        self.intercept_ = solutions[:, -1] - self.coef_ @ mean
        return self

    def decision_function(self, X: ArrayLike) -> np.ndarray:
        """Return each class's margin or, for two classes, that of the second."""
        check_is_fitted(self)
        rows = validate_data(self, normalize_input(self, X), accept_sparse="csr", reset=False)
        margins = rows @ self.coef_.T + self.intercept_
        return margins[:, 0] if len(self.classes_) == 2 else margins

    def predict(self, X: ArrayLike) -> np.ndarray:
        margins = self.decision_function(X)
        return self.classes_[(margins > 0).astype(np.intp) if margins.ndim == 1 else margins.argmax(axis=1)]

    def export_state(self) -> State:
        return {"classes": export_labels(self.classes_), "coef": self.coef_, "intercept": self.intercept_}

    def restore_state(self, state: State) -> None:
        classes = restore_labels(state.get("classes"))
        if len(classes) < 2:
            raise make_corrupt_state_error("classes")
        problem_count = len(classes) if len(classes) > 2 else 1
        self.coef_ = get_stored_array(state, "coef", "f", (problem_count, None))
        self.intercept_ = get_stored_array(state, "intercept", "f", (problem_count,))
        self.classes_ = classes
        self.n_features_in_ = self.coef_.shape[1]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


def _center_rows(rows: Matrix, normalize: bool) -> tuple[Matrix, np.ndarray, float]:
    """Return (rows - mean) / scale as float32, the mean and the scale. Sparse rows are only converted."""
    if issparse(rows):
        return rows.astype(np.float32), np.zeros(rows.shape[1]), 1.0
    mean = rows.mean(axis=0, dtype=np.float64)
    centered_rows = np.subtract(rows, mean, out=np.empty(rows.shape, np.float32))
    if not normalize:
        return centered_rows, mean, 1.0
    scale = math.sqrt(np.einsum("ij,ij", centered_rows, centered_rows, dtype=np.float64) / len(rows)) or 1.0
    centered_rows /= scale
    return centered_rows, mean, scale
