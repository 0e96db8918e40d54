"""Validation of the transformers' parameters and input."""

import math
from numbers import Integral

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
lazy import pandas as pd

from nearkin.features.blocks import get_block_size
from nearkin.runtime.errors import InputError
from nearkin.runtime.threads import parallel_for

VALUES_PER_FINITE_CHECK = 1 << 19


def validate_integer(name: str, value: object, minimum: int, maximum: int) -> int:
    """Validate a parameter that sizes arrays. Kernels check no bounds, and the value may come from a corrupt file."""
    if not isinstance(value, Integral) or not minimum <= int(value) <= maximum:
        raise InputError(f"{name} must be an integer from {minimum} to {maximum:,}, got {value!r}.")
    return int(value)


def validate_samples(X: ArrayLike, n_jobs: int | None = None) -> np.ndarray:
    """Return `X` as a finite numeric array with at least 2 dimensions, without a copy if it is one."""
    if sparse.issparse(X):
        raise InputError("These features require a dense array, got a sparse matrix. Reduce it with pca first.")
    try:
        samples = np.asarray(X)
        if samples.dtype.kind not in "uif":
            samples = samples.astype(np.uint8 if samples.dtype == bool else np.float64, casting="unsafe")
    except (ValueError, TypeError) as error:
        raise InputError(
            "These features require numeric rows or images that all have the same shape. Resize the images first."
        ) from error
    if samples.ndim < 2 or 0 in samples.shape[1:]:
        raise InputError(f"Expected one row or image per sample, got an array of shape {samples.shape}.")

    def validate_block(start: int, stop: int) -> None:
        if not np.isfinite(samples[start:stop]).all():
            first_invalid = next(index for index, sample in enumerate(samples) if not np.isfinite(sample).all())
            raise InputError(f"Sample {first_invalid} contains NaN or infinity. Impute the value or drop the sample.")

    if samples.dtype.kind == "f":
        parallel_for(validate_block, len(samples), get_block_size(samples, VALUES_PER_FINITE_CHECK), n_jobs)
    return samples


def validate_rows(X: ArrayLike) -> np.ndarray:
    """Return `X` with shape (n, d). Images are flattened."""
    samples = validate_samples(X)
    return samples.reshape(len(samples), math.prod(samples.shape[1:]))


def validate_training_rows(X: ArrayLike) -> np.ndarray:
    """Return `X` with shape (n, d), where n >= 1."""
    rows = validate_rows(X)
    if not len(rows):
        raise InputError("Fitting these features requires at least 1 training row, got 0.")
    return rows


def validate_column_count(column_count: int, fitted_column_count: int) -> None:
    if column_count != fitted_column_count:
        raise InputError(
            f"The features were fitted on {fitted_column_count:,} values per sample, got {column_count:,}."
        )


def validate_labels(y: ArrayLike | None, row_count: int, feature_name: str) -> np.ndarray:
    """Return `y` with shape (row_count,)."""
    if y is None or np.shape(y) != (row_count,):
        actual = "y=None" if y is None else f"y of shape {np.shape(y)}"
        raise InputError(
            f"{feature_name} is supervised and requires one label for each of {row_count:,} rows, got {actual}."
        )
    return np.asarray(y)


def is_continuous(labels: np.ndarray) -> bool:
    """Return whether `labels` are regression targets, not classes."""
    return labels.dtype.kind == "f" and bool((labels != labels.round()).any())


def validate_texts(X: ArrayLike) -> list[str]:
    """Return one string per sample. The columns of a 2-D input are joined by a space; missing values are skipped."""
    cells = np.asarray(X, dtype=object)
    if cells.ndim not in (1, 2):
        raise InputError(
            f"Expected one text per sample, got a {type(X).__name__} of shape {cells.shape}. "
            "Put a single text in a list."
        )
    if cells.ndim == 1:
        cells = cells[:, None]
    is_present = ~pd.isna(cells)
    present_cells = cells[is_present]
    # A text column may contain a few cells that were parsed as numbers, but not only such cells.
    if len(present_cells) and not any(isinstance(cell, str) for cell in present_cells):
        raise InputError(f"These features require text, got values of type {type(present_cells[0]).__name__}.")
    return [
        " ".join(str(cell) for cell, is_cell_present in zip(row, row_mask, strict=True) if is_cell_present)
        for row, row_mask in zip(cells.tolist(), is_present.tolist(), strict=True)
    ]
