"""Raw and thresholded pixel values."""

from numbers import Real

import numpy as np
from numpy.typing import ArrayLike

from nearkin.base.validation import normalize_input
from nearkin.features.base import StatelessTransformer
from nearkin.features.blocks import get_block_size
from nearkin.features.validation import validate_rows, validate_samples
from nearkin.runtime.errors import InputError
from nearkin.runtime.threads import parallel_for

BYTES_PER_BLOCK = 1 << 21


class Pixels(StatelessTransformer):
    """Flatten each image to one row of the same dtype."""

    def transform(self, X: ArrayLike) -> np.ndarray:
        """Return rows of shape (n, height × width × channels), as a view of `X` where possible."""
        X = normalize_input(self, X)
        return validate_rows(X)


class Binarize(StatelessTransformer):
    """Map values above a threshold to 1, and all others to 0.

    Parameters
    ----------
    threshold : float, optional
        By default, the midpoint of each image's minimum and maximum, which suits any value range.
    """

    preserves_images = True

    def __init__(self, threshold: float | None = None) -> None:
        self.threshold = threshold

    def transform(self, X: ArrayLike) -> np.ndarray:
        """Return a uint8 array with the shape of `X`."""
        X = normalize_input(self, X)
        samples = validate_samples(X)
        if self.threshold is None:
            return _threshold_at_midrange(samples)
        if not isinstance(self.threshold, Real):
            raise InputError(f"threshold must be a number, got {self.threshold!r}.")
        return (samples > self.threshold).view(np.uint8)


def _threshold_at_midrange(samples: np.ndarray) -> np.ndarray:
    output = np.empty(samples.shape, bool)
    sample_axes = tuple(range(1, samples.ndim))

    def threshold_block(start: int, stop: int) -> None:
        block = samples[start:stop]
        thresholds = block.min(sample_axes, keepdims=True) / 2 + block.max(sample_axes, keepdims=True) / 2
        if block.dtype == np.uint8:
            # Rounding down gives the same comparisons, and avoids converting every pixel to float.
            thresholds = thresholds.astype(np.uint8)
        np.greater(block, thresholds, out=output[start:stop])

    parallel_for(threshold_block, len(samples), get_block_size(samples, BYTES_PER_BLOCK // samples.itemsize))
    return output.view(np.uint8)
