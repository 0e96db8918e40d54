"""Converting array-like input (lists, DataFrames, tensors, list columns) to a 2-D NumPy array of real numbers."""

import math
from typing import Any

import numpy as np

from nearkin.runtime.errors import InputError

MAX_COLUMN_COUNT = 2**22
MAX_EXACT_INTEGER = 2**53
INEXACT_INTEGER_REASON = "exceeds 2^53, where float64 cannot distinguish integers. Subtract an offset from the column."


def is_sparse(data: object) -> bool:
    """Return whether `data` is a SciPy sparse matrix or array, without importing SciPy."""
    return hasattr(data, "tocsr")


def is_tensor(data: object) -> bool:
    """Return whether `data` is a PyTorch tensor, without importing PyTorch."""
    return hasattr(data, "detach")


def get_column_names(table: object) -> list[str]:
    """Return the string column names of a DataFrame, or an empty list for other input."""
    return [name for name in getattr(table, "columns", ()) if isinstance(name, str)]


def convert_to_matrix(data: Any, name: str, column_count: int | None = None) -> np.ndarray:
    """Return `data` as a 2-D array of real numbers, without copying where possible. Images are flattened.

    A 1-D array of length `column_count` is one row. `name` identifies the argument in error messages.
    """
    array = data if type(data) is np.ndarray else convert_to_array(data, name)
    has_objects = array.dtype.kind == "O"
    if has_objects:
        array = _convert_objects(array, name)
    if array.dtype.kind not in "biuf":
        raise InputError(f"{name} must contain real numbers, got dtype {array.dtype}.")
    if array.ndim != 2:
        array = _reshape_to_matrix(array, name, column_count)
    if not 1 <= array.shape[1] <= MAX_COLUMN_COUNT:
        raise InputError(f"{name} has {array.shape[1]:,} columns, but must have from 1 to {MAX_COLUMN_COUNT:,}.")
    if (has_objects or not isinstance(data, np.ndarray)) and array.dtype == np.float64:
        _validate_integers_are_exact(data, array, name)
    return array


def convert_to_array(data: Any, name: str) -> np.ndarray:
    """Return `data` as a NumPy array of any shape and dtype. PyTorch tensors are detached and copied to the host."""
    if is_sparse(data):
        raise InputError(f"{name} is sparse, but a dense array is required here. Pass {name}.toarray().")
    if isinstance(data, np.ma.MaskedArray) and np.ma.is_masked(data):
        raise InputError(f"{name} has masked values. Fill them, or drop their rows.")
    if isinstance(data, list | tuple) and data and is_tensor(data[0]):
        data = [convert_to_array(row, name) for row in data]
    elif is_tensor(data):
        data = data.detach().cpu()
        if data.is_floating_point() and data.element_size() < 4:
            data = data.float()  # exact; NumPy has no bfloat16 or float8
    try:
        return np.asarray(data)
    except (TypeError, ValueError, OverflowError) as error:
        raise _make_ragged_error(name, error) from error


def _make_ragged_error(name: str, cause: Exception) -> InputError:
    return InputError(f"{name} must consist of rows of numbers, all of the same length: {cause}")


def _convert_objects(array: np.ndarray, name: str) -> np.ndarray:
    """Convert Python numbers, or one column whose cells are vectors (a list column of pandas, Polars or Arrow)."""
    try:
        if array.size and array.size == len(array) and np.ndim(array.flat[0]) > 0:
            vectors = np.stack([convert_to_array(cell, name) for cell in array.flat])
            return vectors.astype(np.float64) if vectors.dtype.kind == "O" else vectors
        return array.astype(np.float64)
    except (TypeError, ValueError, OverflowError) as error:
        raise _make_ragged_error(name, error) from error


def _reshape_to_matrix(array: np.ndarray, name: str, column_count: int | None) -> np.ndarray:
    if array.shape == (column_count,):
        return array[None]
    if array.ndim < 2:
        raise InputError(f"{name} must have rows and columns, but its shape is {array.shape}. Try reshape(-1, 1).")
    return array.reshape(len(array), math.prod(array.shape[1:]))


def _validate_integers_are_exact(data: Any, array: np.ndarray, name: str) -> None:
    """Reject integers that NumPy rounded while converting a list or table that also contains floats."""
    if not (array.size and max(-array.min(), array.max()) >= MAX_EXACT_INTEGER) or is_tensor(data):
        return
    cells = np.asarray(data.astype(object) if hasattr(data, "astype") else data, object)
    if cells.size != array.size:  # a list column
        cells = np.array([list(cell) for cell in cells.flat], object)
    cells = cells.reshape(array.shape)
    for row, column in np.argwhere(abs(array) >= MAX_EXACT_INTEGER):
        value = cells[row, column]
        if isinstance(value, int | np.integer) and int(value) != int(array[row, column]):
            raise InputError(f"{name}, row {row}, column {column}: {value} {INEXACT_INTEGER_REASON}")
