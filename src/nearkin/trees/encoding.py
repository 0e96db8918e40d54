"""Conversion of an array or DataFrame to one numeric matrix, with category indices and NaN for missing values."""

from collections.abc import Hashable, Iterable
from contextlib import suppress
from decimal import Decimal
from numbers import Integral, Number

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_array, validate_data

from nearkin.base.validation import (
    NUMERIC_DTYPE_KINDS,
    MatrixLike,
    convert_plain_rows,
    flatten_images,
    normalize_input,
    validate_column_order,
)
from nearkin.runtime.errors import InputError
from nearkin.trees.matrix import SUPPORTED_DTYPES

type Table = np.ndarray | pd.DataFrame
type Categories = list[np.ndarray | None]  # for each feature, its sorted categories, or None if it is numeric
type CategoricalFeatures = str | int | Iterable[str | int | bool] | None

UNKNOWN_CATEGORY = -1
# The results of `pandas.api.types.infer_dtype` for which an object column is numeric.
_NUMERIC_INFERRED_TYPES = ("integer", "floating", "mixed-integer-float", "decimal", "empty")


def convert_to_table(estimator: BaseEstimator, X: MatrixLike, *, reset: bool = False) -> Table:
    """Convert X to a numeric array or a DataFrame, and record its columns (`reset`) or validate them."""
    X = flatten_images(estimator, normalize_input(estimator, X, reset), reset)
    categories = [] if reset else estimator.categories_
    # Fitting needs a DataFrame's dtypes, and so does encoding categorical features.
    needs_dtypes = reset or any(feature_categories is not None for feature_categories in categories)
    if type(X) is np.ndarray or not needs_dtypes:
        rows = convert_plain_rows(estimator, X, reset)
        if rows is not None:
            return rows
    table = _convert_container(estimator, X, categories)
    if not reset:
        validate_column_order(estimator, table)
    return validate_data(estimator, table, reset=reset, skip_check_array=True)


def find_categories(table: Table, categorical_features: CategoricalFeatures) -> Categories:
    """Collect the categories of the declared features, and of every feature that is not numeric."""
    declared_mask = _resolve_categorical_mask(table, categorical_features)
    if isinstance(table, np.ndarray):
        return [
            _get_sorted_values(pd.Series(table[:, feature])) if is_declared else None
            for feature, is_declared in enumerate(declared_mask)
        ]
    categories: Categories = []
    for feature, dtype in enumerate(table.dtypes):
        is_categorical = declared_mask[feature] or (dtype.kind not in "iuf" and _is_categorical(table.iloc[:, feature]))
        categories.append(_get_sorted_values(table.iloc[:, feature]) if is_categorical else None)
    return categories


def count_categories(categories: Categories) -> np.ndarray:
    """Return each feature's number of categories, or -1 if it is numeric."""
    return np.array([-1 if values is None else len(values) for values in categories])


def encode_table(table: Table, categories: Categories) -> np.ndarray:
    """Return a matrix of one of `SUPPORTED_DTYPES`. A category absent from `categories` becomes `UNKNOWN_CATEGORY`."""
    if all(feature_categories is None for feature_categories in categories):
        dtypes = [table.dtype] if isinstance(table, np.ndarray) else set(table.dtypes)
        if all(dtype.kind in NUMERIC_DTYPE_KINDS for dtype in dtypes):
            matrix = table if isinstance(table, np.ndarray) else table.to_numpy()
            if matrix.dtype.kind in NUMERIC_DTYPE_KINDS:  # nullable dtypes may give objects
                return matrix if matrix.dtype in SUPPORTED_DTYPES else matrix.astype(_select_supported_dtype(matrix))
    matrix = np.empty(table.shape, order="F")
    for feature, (_, column) in enumerate(pd.DataFrame(table, copy=False).items()):
        values = categories[feature]
        matrix[:, feature] = _encode_numbers(column) if values is None else _encode_categories(column, values)
    return matrix


def validate_no_infinity(matrix: np.ndarray, table: Table) -> None:
    if matrix.dtype.kind == "f" and np.isinf(matrix).any():
        row_index, feature = np.argwhere(np.isinf(matrix))[0]
        name = f'"{table.columns[feature]}"' if isinstance(table, pd.DataFrame) else feature
        raise InputError(
            f"X has infinity in row {row_index}, column {name}. Use a finite number, or NaN for a missing value."
        )


def _convert_container(estimator: BaseEstimator, X: MatrixLike, categories: Categories) -> Table:
    if sparse.issparse(X):
        raise InputError("Decision trees do not support sparse input. Pass X.toarray().")
    table = X.to_pandas() if hasattr(X, "to_pandas") else X
    if np.ma.isMaskedArray(X) and X.ndim == 2:
        table = pd.DataFrame(X)  # masked values become NaN
    if isinstance(table, pd.DataFrame) and not table.empty:
        return table
    if isinstance(X, list | tuple) and np.asarray(X).dtype.kind in "SU":
        table = np.array(X, object)  # NumPy would otherwise convert its numbers to strings
    array = check_array(table, dtype=None, ensure_all_finite=False, estimator=estimator)
    return array if array.dtype.kind in NUMERIC_DTYPE_KINDS else _convert_to_data_frame(array, categories)


def _convert_to_data_frame(array: np.ndarray, categories: Categories) -> pd.DataFrame:
    """Wrap a non-numeric array. In an array of strings, parse each column that was not fitted with string values."""
    frame = pd.DataFrame(array)
    if array.dtype.kind in "UT":
        string_features = [
            feature for feature, values in enumerate(categories) if values is not None and str in map(type, values)
        ]
        for feature in frame.columns.difference(string_features):
            with suppress(ValueError):
                frame[feature] = array[:, feature].astype(np.float64)
    return frame


def _resolve_categorical_mask(table: Table, categorical_features: CategoricalFeatures) -> list[bool]:
    feature_count = table.shape[1]
    if categorical_features is None:
        return [False] * feature_count
    if isinstance(categorical_features, str) and categorical_features in ("all", "from_dtype"):
        return [categorical_features == "all"] * feature_count  # categorical dtypes are always detected
    is_scalar = isinstance(categorical_features, str) or not isinstance(categorical_features, Iterable)
    selectors = [categorical_features] if is_scalar else list(categorical_features)  # type: ignore[arg-type]
    if len(selectors) == feature_count and all(isinstance(selector, bool | np.bool) for selector in selectors):
        return [bool(selector) for selector in selectors]
    names = list(getattr(table, "columns", ()))
    mask = [False] * feature_count
    for selector in selectors:
        mask[_find_feature_index(selector, names, feature_count)] = True
    return mask


def _find_feature_index(selector: object, names: list[Hashable], feature_count: int) -> int:
    if (
        isinstance(selector, Integral)
        and not isinstance(selector, bool)
        and -feature_count <= int(selector) < feature_count
    ):
        return int(selector)
    if isinstance(selector, str) and selector in names:
        return names.index(selector)
    raise InputError(f"categorical_features contains {selector!r}, which is neither a column name nor a column index.")


def _is_categorical(column: pd.Series) -> bool:
    """Classify a column whose dtype is neither integer nor float."""
    if column.dtype.kind in "mMc":
        raise InputError(f'Column "{column.name}" has dtype {column.dtype}. Convert it to real numbers, or drop it.')
    if column.dtype != object:
        return True
    inferred_type = pd.api.types.infer_dtype(column.dropna())
    if inferred_type in _NUMERIC_INFERRED_TYPES:
        return False
    if inferred_type.startswith("mixed"):
        values = _get_sorted_values(column)
        non_numbers = [value for value in values if not isinstance(value, Number)]
        if 0 < len(non_numbers) < len(values):
            raise InputError(
                f'Column "{column.name}" has both numbers and {non_numbers[0]!r}. '
                "Use None or NaN for a missing value, or list the column in categorical_features."
            )
    return True


def _factorize_column(column: pd.Series) -> tuple[np.ndarray, list[Hashable]]:
    try:
        codes, values = pd.factorize(column)
    except TypeError as error:
        raise TypeError(f'Column "{column.name}": each argument must be a string or a number ({error}).') from error
    return codes, values.tolist()


def _get_sorted_values(column: pd.Series) -> np.ndarray:
    values = _factorize_column(column)[1]
    try:
        values = sorted(values)  # type: ignore[type-var]
    except TypeError:
        values = sorted(values, key=str)
    return np.fromiter(values, object, len(values))


def _select_supported_dtype(matrix: np.ndarray) -> type:
    """Return the smallest of `SUPPORTED_DTYPES` that is wide enough for the matrix."""
    if matrix.dtype.kind != "f" and matrix.min() >= 0 and matrix.max() <= np.iinfo(np.uint8).max:
        return np.uint8
    return np.float32 if matrix.dtype.itemsize <= 2 else np.float64


def _encode_numbers(column: pd.Series) -> np.ndarray:
    if column.dtype.kind in NUMERIC_DTYPE_KINDS:
        return column.to_numpy(np.float64, na_value=np.nan)
    values = pd.to_numeric(column.astype(object), errors="coerce").to_numpy(np.float64, na_value=np.nan)
    is_invalid = np.isnan(values) & column.notna().to_numpy()
    if is_invalid.any():
        row_index = int(is_invalid.argmax())
        raise InputError(
            f'Row {row_index}, column "{column.name}": {column.iloc[row_index]!r} is not a number, '
            "but the column was numeric in training."
        )
    return values


def _encode_categories(column: pd.Series, categories: np.ndarray) -> np.ndarray:
    """Match values by equality, then by their text, then a string with the number that it spells.

    The fallbacks cover a file that has "True" for True, and a batch in which a reader parsed "3" as 3 or 3.0.
    """
    codes, values = _factorize_column(column)
    indices = {category: index for index, category in enumerate(categories)}
    if unmatched_values := [value for value in values if value not in indices]:
        by_text = {str(category): index for category, index in indices.items()}
        by_number = {(isinstance(category, str), _parse_number(category)): index for category, index in indices.items()}
        for value in unmatched_values:
            number_index = by_number.get((not isinstance(value, str), _parse_number(value)), UNKNOWN_CATEGORY)
            indices[value] = by_text.get(str(value), number_index)
    return np.array([*(indices[value] for value in values), np.nan])[codes]  # a missing value has code -1


def _parse_number(value: object) -> Decimal | str:
    """Return the finite number that the value's text spells, or else the text."""
    with suppress(ArithmeticError):
        if (number := Decimal(str(value))).is_finite():
            return number
    return str(value)
