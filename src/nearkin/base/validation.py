"""Validation of X, y and sample_weight.

Plain numeric arrays and DataFrames take a fast path, because scikit-learn's validation costs more than a small search.
With `reset=True`, a function records the input's schema on the estimator: `n_features_in_`, `feature_names_in_` and
`image_shape_`. Otherwise it validates the input against that schema.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_array, validate_data
lazy import pandas as pd

from nearkin.runtime.errors import InputError
from nearkin.search.conversion import MAX_EXACT_INTEGER, convert_to_array, convert_to_matrix

type Matrix = np.ndarray | sparse.csr_array | sparse.csr_matrix
type MatrixLike = Any  # an array, list, DataFrame, tensor or sparse matrix

NUMERIC_DTYPE_KINDS = "fiub"


def validate_rows(estimator: BaseEstimator, X: MatrixLike, reset: bool = False) -> Matrix:
    """Convert X to a 2-D array of its own dtype, or to a CSR matrix. Checking for NaN is left to the index."""
    X = normalize_input(estimator, X, reset)
    if type(X) is not np.ndarray or X.dtype == object:
        X = _convert_vector_container(X)
    X = flatten_images(estimator, X, reset)
    rows = convert_plain_rows(estimator, X, reset)
    if rows is None:
        rows = _validate_with_scikit_learn(estimator, X, reset)
    is_converted = rows is not X and isinstance(rows, np.ndarray) and rows.dtype == np.float64
    if is_converted and max(-rows.min(), rows.max()) >= MAX_EXACT_INTEGER:
        convert_to_matrix(X, "X")  # raises if the conversion to float64 rounded an integer
    return rows


def normalize_input(estimator: BaseEstimator, X: MatrixLike, reset: bool = False) -> MatrixLike:
    """Apply a loaded model's `input_normalizer_`, which reads a DataFrame as the model's training file was read."""
    normalizer = getattr(estimator, "input_normalizer_", None)
    if normalizer is None:
        return X
    if reset:
        del estimator.input_normalizer_
        return X
    return normalizer(X)


def convert_plain_rows(estimator: BaseEstimator, X: MatrixLike, reset: bool) -> np.ndarray | None:
    """Return X as an array if it is a plain numeric table that matches the schema, and None otherwise."""
    column_names = []
    if _is_data_frame(X):
        column_names = X.columns.tolist()
        dtypes = set(X.dtypes.tolist())
        has_unique_names = set(map(type, column_names)) == {str} and len(set(column_names)) == len(column_names)
        is_numeric = all(isinstance(dtype, np.dtype) and dtype.kind in NUMERIC_DTYPE_KINDS for dtype in dtypes)
        if not (has_unique_names and is_numeric):
            return None
        X = X.to_numpy(np.result_type(*dtypes))  # by default, pandas converts mixed booleans and numbers to objects
    elif type(X) not in (np.ndarray, np.memmap, list):
        return None
    rows = np.asanyarray(X)
    if not (rows.ndim == 2 and rows.dtype.kind in NUMERIC_DTYPE_KINDS and rows.size):
        return None
    if reset:
        _record_columns(estimator, rows.shape[1], column_names)
    fitted_names = list(getattr(estimator, "feature_names_in_", ()))
    return rows if rows.shape[1] == estimator.n_features_in_ and column_names == fitted_names else None


def flatten_images(estimator: BaseEstimator, X: MatrixLike, reset: bool) -> MatrixLike:
    """Flatten an array or list of images to one row per image. Other input is returned unchanged."""
    is_image_list = isinstance(X, list) and X and getattr(X[0], "ndim", 0) > 1 and not sparse.issparse(X[0])
    images = np.stack(X) if is_image_list else X
    if not (isinstance(images, np.ndarray) and images.ndim > 2):
        if reset and hasattr(estimator, "image_shape_"):
            del estimator.image_shape_
        return X
    image_shape = tuple(length for length in images.shape[1:] if length != 1)
    if reset:
        estimator.image_shape_ = image_shape
    elif getattr(estimator, "image_shape_", image_shape) != image_shape:
        raise InputError(
            f"X has images of shape {images.shape[1:]}, but the estimator was fitted with {estimator.image_shape_}. "
            "Pass images of that shape, with the same channel axis."
        )
    return images.reshape(len(images), math.prod(images.shape[1:]))


def validate_column_order(estimator: BaseEstimator, X: MatrixLike) -> None:
    """Raise if X has the fitted columns in another order, naming the first one that moved."""
    input_names = list(getattr(X, "columns", ()))
    fitted_names = list(getattr(estimator, "feature_names_in_", ()))
    if len(input_names) != len(fitted_names) or set(input_names) != set(fitted_names):
        return
    for input_name, fitted_name in zip(input_names, fitted_names, strict=True):
        if input_name != fitted_name:
            raise InputError(  # The first two lines are scikit-learn's message, which callers match.
                "The feature names should match those that were passed during fit.\n"
                "Feature names must be in the same order as they were in fit.\n"
                f'Expected column "{fitted_name}", got "{input_name}". Pass X[model.feature_names_in_].'
            )


def validate_targets(estimator: BaseEstimator, y: ArrayLike | None, row_count: int) -> np.ndarray:
    """Convert y to an array of `row_count` rows without missing values."""
    if y is None:
        raise InputError(f"This {type(estimator).__name__} requires y to be passed, but the target y is None.")
    targets: Any = convert_to_array(y, "y") if _is_tensor(y) else y
    if not _is_plain_target_array(targets):
        targets = _validate_no_missing_targets(targets)
        is_object_vector = type(targets) is np.ndarray and targets.ndim == 1 and targets.dtype == object
        if not (is_object_vector or _is_plain_target_array(targets)):
            targets = check_array(targets, ensure_2d=False, dtype=None, input_name="y", estimator=estimator)
    if len(targets) != row_count:
        raise InputError(
            f"Found input variables with inconsistent numbers of samples: X has {row_count}, y has {len(targets)}."
        )
    return targets


def validate_sample_weight(sample_weight: ArrayLike | None, row_count: int) -> np.ndarray | None:
    """Copy `sample_weight` to a float64 array of `row_count` entries. A scalar is broadcast, and None is kept."""
    if sample_weight is None:
        return None
    weights = np.asarray(sample_weight).astype(np.float64)
    if weights.shape not in ((), (row_count,)):
        raise InputError(f"sample_weight must have shape ({row_count},), got {weights.shape}.")
    if not (np.isfinite(weights) & (weights >= 0)).all():
        raise InputError("sample_weight must be finite and >= 0.")
    return np.full(row_count, weights)


def validate_groups(groups: ArrayLike | None, row_count: int) -> np.ndarray | None:
    """Encode one group label per row as integers from 0. None is kept."""
    if groups is None:
        return None
    labels = np.asarray(groups)
    if labels.shape not in ((row_count,), (row_count, 1)):
        raise InputError(f"groups must have shape ({row_count},), got {labels.shape}.")
    codes, _ = pd.factorize(labels.ravel(), sort=True)
    if codes.min() < 0:
        raise InputError(f"groups has a missing value in row {codes.argmin()}. Fill it or drop the row.")
    return codes


def _is_data_frame(X: MatrixLike) -> bool:
    return hasattr(X, "iloc") and X.ndim == 2


def _is_tensor(data: object) -> bool:
    return hasattr(data, "detach")


def _convert_vector_container(X: MatrixLike) -> MatrixLike:
    """Convert tensors, and a pandas, Polars or Arrow column of vectors, to an array. Return other input unchanged."""
    if isinstance(X, list | tuple):
        return convert_to_array(X, "X") if X and _is_tensor(X[0]) else X
    if _is_tensor(X):
        return convert_to_array(X, "X")
    is_single_column = tuple(getattr(X, "shape", ()))[1:] in ((), (1,))  # an Arrow array has no shape
    if is_single_column and hasattr(X, "__array__"):
        cells = np.asarray(X)
        if cells.dtype == object and cells.size and np.ndim(cells.flat[0]):
            return convert_to_matrix(cells, "X")
        if cells.shape[1:] not in ((), (1,)):  # Polars has already stacked a fixed-size array column
            return cells
    return X


def _record_columns(estimator: BaseEstimator, column_count: int, column_names: list[str]) -> None:
    estimator.n_features_in_ = column_count
    if column_names:
        estimator.feature_names_in_ = np.array(column_names, object)
    elif hasattr(estimator, "feature_names_in_"):
        del estimator.feature_names_in_


def _validate_with_scikit_learn(estimator: BaseEstimator, X: MatrixLike, reset: bool) -> Matrix:
    if not reset:
        validate_column_order(estimator, X)
    if np.ma.isMaskedArray(X):
        X = convert_to_matrix(X, "X")  # raises for masked values, which scikit-learn would silently unmask
    try:
        return validate_data(estimator, X, reset=reset, accept_sparse="csr", ensure_all_finite=False)
    except TypeError, ValueError:
        if _is_data_frame(X):
            _validate_numeric_columns(X)
        raise


def _validate_numeric_columns(table: pd.DataFrame) -> None:
    for name, column in table.items():
        try:
            column.astype(float)
        except (TypeError, ValueError) as error:
            raise InputError(f'Column "{name}" must be numeric ({error}). Encode it or drop it.') from error


def _is_plain_target_array(y: object) -> bool:
    if type(y) is not np.ndarray or y.ndim not in (1, 2) or not y.size:
        return False
    return y.dtype.kind in "iubU" or (y.dtype.kind == "f" and bool(np.isfinite(y).all()))


def _validate_no_missing_targets(y: ArrayLike) -> ArrayLike:
    """Raise for NaN, NaT, None or a masked value.

    A single column is returned as an array of its own dtype, since scikit-learn converts nullable integers to floats.
    """
    array = np.asarray(y)
    if array.dtype.kind == "T":
        y = array = array.astype(object)
    # In a list of strings, NumPy converts NaN to the string "nan".
    values = np.asarray(y, object) if array.dtype.kind in "SU" else array
    is_missing = pd.isna(values) | np.ma.getmask(y)
    if array.ndim and is_missing.any():
        row = np.argwhere(is_missing)[0, 0]
        raise InputError(f"y has a missing value (NaN or None) in row {row}. Fill it or drop the row.")
    return array if array.ndim == 1 else y
