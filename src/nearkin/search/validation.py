"""Validating search input. Dense rows become read-only, C-ordered arrays of uint8, int8, float32 or float64."""

__lazy_modules__ = ["scipy.sparse"]

from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array

from nearkin.runtime.errors import InputError
from nearkin.runtime.jit import kernel
from nearkin.runtime.threads import parallel_for
from nearkin.search.arrays import (
    BYTE_DTYPES,
    VALUES_PER_BLOCK,
    Rows,
    allocate_aligned,
    get_rows_per_block,
    make_read_only,
)
from nearkin.search.conversion import INEXACT_INTEGER_REASON, MAX_EXACT_INTEGER, is_sparse
from nearkin.search.distance.metric import Metric

MAX_MAGNITUDE = 1e300  # differences, and their sums over all columns, stay finite

_STORAGE_DTYPES = {char: np.dtype(char) for char in "Bbfd"}  # in native byte order


def validate_k(k: Any, row_count: int, excludes_self: bool, pad: bool = False) -> int:
    """Return `k` as an int. Unless the result is padded, `k` must not exceed the number of rows available."""
    if type(k) is not int and isinstance(k, Integral) and not isinstance(k, bool):
        k = int(k)
    if type(k) is not int or k < 1:
        raise InputError(f"k must be an integer >= 1, got k={k!r}.")
    max_k = row_count - 1 if excludes_self and row_count else row_count
    if k > max_k and not pad:
        reason = ", and Q=None excludes each query's own row" if excludes_self else ""
        raise InputError(f"k must be <= {max_k:,}, got k={k:,}: the index has {row_count:,} rows{reason}.")
    return k


def validate_radii(radius: ArrayLike, query_count: int, allow_negative: bool = False) -> np.ndarray:
    """Return one float64 radius per query."""
    radii = np.asarray(radius).ravel()
    minimum = -np.inf if allow_negative else 0
    if radii.dtype.kind not in "iuf" or radii.size not in (1, query_count) or not (radii >= minimum).all():
        bound = "" if allow_negative else " >= 0"
        raise InputError(f"radius must be a number{bound}, or one per query, got radius={radius!r}.")
    return np.add(radii, 0.0, out=np.empty(query_count))  # adding zero turns -0.0 into 0.0


def validate_values(X: Rows, name: str) -> None:
    """Raise for the first value of a dense or CSR matrix that float64 cannot compare, naming its row and column."""
    if not is_sparse(X):
        convert_to_rows(X, name, n_jobs=1, copy=False, narrow=False)
        return
    values = np.asarray(X.data)
    limit = np.float64(MAX_MAGNITUDE) if X.dtype.kind == "f" else np.int64(MAX_EXACT_INTEGER)
    if X.dtype.kind not in "biuf":
        raise InputError(f"{name} must contain real numbers, got dtype {X.dtype}.")
    if values.size and not -limit <= values.min() <= values.max() <= limit:
        position = ((values >= -limit) & (values <= limit)).argmin()
        matrix: Any = X
        row = np.searchsorted(matrix.indptr, position, "right") - 1
        raise InputError(
            f"{name}, row {row}, column {matrix.indices[position]}: {values[position]} cannot be compared. "
            f"Replace NaN and infinity, and keep magnitudes within {limit:g}."
        )


def convert_to_csr(X: Any, name: str, *, copy: bool) -> "csr_array":
    """Return a validated CSR array with sorted column indices and no duplicate entries."""
    matrix = csr_array(X)
    if matrix.ndim != 2:
        matrix = csr_array(matrix.reshape(1, -1))
    if copy or not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    validate_values(matrix, name)
    return matrix


def convert_to_rows(
    array: np.ndarray,
    name: str,
    n_jobs: int | None,
    *,
    copy: bool,
    narrow: bool = True,
    first_row: int = 0,
    allow_nan: bool = False,
) -> np.ndarray:
    """Return validated, read-only rows with the values of the 2-D `array`.

    With `narrow`, values that all fit in a byte are stored as bytes. `first_row` offsets the row index in errors.
    """
    if (narrow or array.dtype.kind == "b") and (byte_rows := _narrow_to_bytes(array, n_jobs)) is not None:
        return byte_rows
    dtype = _STORAGE_DTYPES.get(array.dtype.char) or _STORAGE_DTYPES["f" if array.itemsize <= 2 else "d"]
    is_in_place = not copy and array.dtype == dtype and (flags := array.flags).c_contiguous and flags.aligned
    buffer = array if is_in_place else allocate_aligned(array.shape, dtype)
    rows = make_read_only(buffer)
    limit = MAX_MAGNITUDE if array.dtype.kind == "f" else float(MAX_EXACT_INTEGER)

    def convert_block(start: int, stop: int) -> None:
        if not is_in_place:
            buffer[start:stop] = array[start:stop]
        if dtype.itemsize > 1 and not (array.itemsize <= 8 and _are_magnitudes_below(rows, start, stop, limit)):
            _validate_block(array[start:stop], rows[start:stop], name, first_row + start, allow_nan)

    if array.size <= VALUES_PER_BLOCK:
        convert_block(0, len(array))
    elif not is_in_place or dtype.itemsize > 1:
        parallel_for(convert_block, len(array), get_rows_per_block(array), n_jobs)
    return rows


def convert_for_metric(
    array: np.ndarray,
    name: str,
    metric: Metric,
    n_jobs: int | None,
    *,
    copy: bool,
    narrow: bool = True,
    first_row: int = 0,
) -> np.ndarray:
    """As `convert_to_rows`, with the metric's own rules for values."""
    rows = convert_to_rows(
        array, name, n_jobs, copy=copy, narrow=narrow, first_row=first_row, allow_nan=metric.allows_nan
    )
    metric.validate_rows(rows, name, first_row)
    return rows


def _narrow_to_bytes(array: np.ndarray, n_jobs: int | None) -> np.ndarray | None:
    """Return a read-only uint8 or int8 copy of a boolean or wider array, if one of those dtypes holds its values."""
    # Testing one value spares most float arrays a trial conversion.
    may_fit = array.dtype.kind == "b" or (array.itemsize > 1 and len(array) and float(array[0, -1]).is_integer())
    for dtype in BYTE_DTYPES if may_fit else ():
        if (rows := _convert_to_bytes(array, dtype, n_jobs)) is not None:
            return make_read_only(rows)
    return None


def _convert_to_bytes(array: np.ndarray, dtype: np.dtype, n_jobs: int | None) -> np.ndarray | None:
    """Return `array` in a one-byte `dtype`, or None if that would change a value."""
    rows = allocate_aligned(array.shape, dtype)
    is_lossless = True

    def convert_block(start: int, stop: int) -> None:
        nonlocal is_lossless
        if is_lossless:
            with np.errstate(invalid="ignore"):
                rows[start:stop] = array[start:stop]
            if not (rows[start:stop] == array[start:stop]).all():
                is_lossless = False

    parallel_for(convert_block, len(array), get_rows_per_block(array), n_jobs)
    return rows if is_lossless else None


@kernel
def _are_magnitudes_below(rows: np.ndarray, start: int, stop: int, limit: float) -> bool:
    """Return whether every magnitude in `rows[start:stop]` is below `limit`. NaN is not."""
    values = rows.flat
    typed_limit = rows.dtype.type(limit)
    is_exceeded = False
    for index in range(np.uint64(start * rows.shape[1]), np.uint64(stop * rows.shape[1])):
        is_exceeded |= not abs(values[index]) < typed_limit
    return not is_exceeded


def _validate_block(original: np.ndarray, converted: np.ndarray, name: str, first_row: int, allow_nan: bool) -> None:
    """The slow path: find and report the first value of a block that cannot be compared."""

    def reject_first(is_invalid: np.ndarray, reason: str) -> None:
        if is_invalid.any():
            row, column = np.argwhere(is_invalid)[0]
            value = str(original[row, column]).replace("nan", "NaN").replace("inf", "infinity")
            raise InputError(f"{name}, row {first_row + row}, column {column}: {value} {reason}")

    if original.dtype.kind != "f":
        with np.errstate(invalid="ignore"):
            is_rounded = converted.astype(original.dtype) != original
        reject_first(is_rounded | (converted >= np.iinfo(original.dtype).max), INEXACT_INTEGER_REASON)
        return
    is_finite = np.isfinite(original)
    reject_first(np.isinf(original) if allow_nan else ~is_finite, "has no distance. Replace it, or drop its row.")
    reject_first(
        abs(converted) > np.float64(MAX_MAGNITUDE),
        f"exceeds {MAX_MAGNITUDE:g}, where distances overflow. Scale the data down.",
    )
    reject_first(is_finite & (converted != original), "is more precise than float64. Convert the data to float64.")
