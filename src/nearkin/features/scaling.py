"""Standardization and L2 normalization."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from nearkin.base.serializable import State, get_stored_array, make_corrupt_state_error
from nearkin.base.validation import normalize_input
from nearkin.features.base import FeatureTransformer, StatelessTransformer
from nearkin.features.blocks import get_block_size
from nearkin.features.validation import validate_column_count, validate_rows, validate_samples, validate_training_rows
from nearkin.runtime.errors import InputError
from nearkin.runtime.threads import parallel_for

VALUES_PER_MOMENT_BLOCK = 1 << 16


class Standardize(FeatureTransformer):
    """Subtract a mean and divide by a standard deviation, both computed from the training rows.

    Parameters
    ----------
    mean : {"global", "pixel", None}, default="pixel"
        One mean for all values, one per pixel or column, or no centering.
    deviation : {"global", "pixel", "row", None}, default="pixel"
        The same choices for the standard deviation. "row" is the root mean square distance of the rows from their
        mean: feature sets of different widths that are scaled by it contribute equally to a Euclidean distance.
        Constant columns are not scaled.

    Attributes
    ----------
    mean_, scale_ : ndarray of shape (d,)
    """

    preserves_images = True

    def __init__(self, mean: str | None = "pixel", deviation: str | None = "pixel") -> None:
        self.mean = mean
        self.deviation = deviation

    def fit(self, X: ArrayLike, y: ArrayLike | None = None) -> Self:
        normalize_input(self, X, reset=True)
        means, variances = compute_column_moments(validate_training_rows(X))
        mean_by_mode = {"global": means.mean(), "pixel": means, None: 0.0}
        variance_by_mode = {
            "global": variances.mean() + means.var(),
            "pixel": variances,
            "row": variances.sum(),
            None: 1.0,
        }
        _validate_mode("mean", self.mean, list(mean_by_mode))
        _validate_mode("deviation", self.deviation, list(variance_by_mode))
        self.mean_ = np.full(len(means), mean_by_mode[self.mean])
        self.scale_ = np.full(len(means), np.sqrt(variance_by_mode[self.deviation]))
        self.scale_[self.scale_ == 0] = 1
        return self

    def transform(self, X: ArrayLike) -> np.ndarray:
        """Return an array with the shape of `X`: float32 for float32 input, and otherwise float64."""
        X = normalize_input(self, X)
        check_is_fitted(self)
        samples = validate_samples(X)
        rows = validate_rows(samples)
        validate_column_count(rows.shape[1], len(self.mean_))
        is_float32 = rows.dtype == np.float32
        output = np.empty(rows.shape, np.float32 if is_float32 else np.float64)

        def standardize_block(start: int, stop: int) -> None:
            # The difference stays float64, so a float32 result is rounded only once.
            centered = np.subtract(rows[start:stop], self.mean_, out=None if is_float32 else output[start:stop])
            np.divide(centered, self.scale_, out=output[start:stop])

        parallel_for(standardize_block, len(rows), get_block_size(rows))
        return output.reshape(samples.shape)

    def export_state(self) -> State:
        return {"mean": self.mean_, "scale": self.scale_}

    def restore_state(self, state: State) -> None:
        self.mean_ = get_stored_array(state, "mean", "f", (None,))
        self.scale_ = get_stored_array(state, "scale", "f", self.mean_.shape)
        if not (self.scale_ > 0).all():
            raise make_corrupt_state_error("scale")


def _validate_mode(name: str, mode: str | None, valid_modes: list[str | None]) -> None:
    if mode not in valid_modes:
        raise InputError(f"{name} must be one of {valid_modes}, got {mode!r}.")


class UnitLength(StatelessTransformer):
    """Scale each row to unit L2 norm, so that Euclidean distance ranks rows as cosine distance does."""

    def transform(self, X: ArrayLike) -> np.ndarray:
        """Return floating-point rows. A zero row stays zero."""
        X = normalize_input(self, X)
        return normalize_rows(validate_rows(X))


def normalize_rows(rows: np.ndarray) -> np.ndarray:
    """Divide each nonzero row by its L2 norm."""
    output = np.empty(rows.shape, np.result_type(rows.dtype, np.float32))

    def normalize_block(start: int, stop: int) -> None:
        block = rows[start:stop]
        norms = np.sqrt(np.einsum("ij,ij->i", block, block, dtype=np.float64))
        norms[norms == 0] = 1
        np.divide(block, norms.astype(output.dtype)[:, None], out=output[start:stop])

    parallel_for(normalize_block, len(rows), get_block_size(rows))
    return output


def compute_column_moments(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each column's mean and variance.

    The sums are over offsets from the first row, so the variance of a constant column is exactly 0.
    """
    first_row = rows[0].astype(float)
    offset_sums = np.zeros(rows.shape[1])
    squared_offset_sums = np.zeros(rows.shape[1])
    block_size = get_block_size(rows, VALUES_PER_MOMENT_BLOCK)
    for start in range(1, len(rows), block_size):
        offsets = rows[start : start + block_size] - first_row
        offset_sums += offsets.sum(axis=0)
        squared_offset_sums += np.einsum("ij,ij->j", offsets, offsets)
    mean_offsets = offset_sums / len(rows)
    variances = np.maximum(squared_offset_sums / len(rows) - mean_offsets * mean_offsets, 0)
    return first_row + mean_offsets, variances
