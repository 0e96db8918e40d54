"""Color histograms."""

import math

import numpy as np
from numpy import float32
from numpy.typing import ArrayLike

from nearkin.base.validation import normalize_input
from nearkin.features.base import StatelessTransformer
from nearkin.features.blocks import get_block_size, map_blocks
from nearkin.features.images.conversion import get_white_levels, validate_images, view_as_uint8_or_float32
from nearkin.features.validation import validate_integer
from nearkin.runtime.jit import jit_inline, kernel

DEFAULT_BINS_BY_CHANNEL_COUNT = {1: 32, 3: 6}
MAX_BINS_BY_CHANNEL_COUNT = {1: 256, 3: 32}
# Counts are fixed-point integers. In a uniform region every pixel updates the same bins, so the latency of an
# addition limits the speed, and an integer addition has the lower latency.
PIXEL_WEIGHT = float32(2**32)
CHUNK_SIZE = 3 * 256  # values that one vectorized loop quantizes


class ColorHistogram(StatelessTransformer):
    """A joint histogram of red, green and blue, or a histogram of gray levels.

    Each pixel is interpolated linearly between its nearest bins, so the features are continuous in the colors. The
    output is the square root of each bin's fraction, which makes Euclidean distance the Hellinger distance.

    Parameters
    ----------
    bins : int, optional
        Bins per channel. The default is 6 for color (216 values) and 32 for grayscale.
    n_jobs : int, optional
        The number of threads. The default is all available cores.
    """

    requires_images = True

    def __init__(self, bins: int | None = None, n_jobs: int | None = None) -> None:
        self.bins = bins
        self.n_jobs = n_jobs

    def transform(self, X: ArrayLike) -> np.ndarray:
        """Return float32 rows of unit norm."""
        X = normalize_input(self, X)
        images = validate_images(X, self.n_jobs)
        channel_count = images.shape[3]
        if self.bins is None:
            bin_count = DEFAULT_BINS_BY_CHANNEL_COUNT[channel_count]
        else:
            bin_count = validate_integer("bins", self.bins, 2, MAX_BINS_BY_CHANNEL_COUNT[channel_count])

        def transform_block(block: np.ndarray) -> np.ndarray:
            flat_images = view_as_uint8_or_float32(block).reshape(len(block), math.prod(block.shape[1:]))
            return _compute_histograms(flat_images, get_white_levels(block), channel_count, bin_count)

        return map_blocks(transform_block, images, get_block_size(images), self.n_jobs)


@kernel(allocates=True)
def _compute_histograms(images: np.ndarray, white_levels: np.ndarray, channel_count: int, bin_count: int) -> np.ndarray:
    """Each row of `images` is one image with interleaved channels."""
    output = np.empty((len(images), bin_count**channel_count), float32)
    counts = np.zeros(bin_count**channel_count, np.int64)
    lower_bins = np.empty(CHUNK_SIZE, np.uint32)
    fractions = np.empty(CHUNK_SIZE, float32)
    for image_index in range(len(images)):
        for start in range(0, images.shape[1], CHUNK_SIZE):
            chunk = images[image_index, start : start + CHUNK_SIZE]
            white = float32(white_levels[image_index])
            for index in range(len(chunk)):
                lower_bins[index], fractions[index] = _quantize_value(float32(chunk[index]) / white, bin_count)
            if channel_count == 1:
                for index in range(len(chunk)):
                    _add_interpolated(counts, lower_bins[index], PIXEL_WEIGHT, fractions[index])
                continue
            for pixel in range(len(chunk) // 3):
                red = 3 * pixel
                corner = (lower_bins[red] * bin_count + lower_bins[red + 1]) * bin_count + lower_bins[red + 2]
                upper_red_weight = PIXEL_WEIGHT * fractions[red]
                green_fraction = fractions[red + 1]
                blue_fraction = fractions[red + 2]
                lower_red = (corner, PIXEL_WEIGHT - upper_red_weight)
                upper_red = (corner + bin_count * bin_count, upper_red_weight)
                for bin_index, weight in (lower_red, upper_red):
                    _add_interpolated(counts, bin_index, weight - weight * green_fraction, blue_fraction)
                    _add_interpolated(counts, bin_index + bin_count, weight * green_fraction, blue_fraction)
        scale = channel_count / (images.shape[1] * np.float64(PIXEL_WEIGHT))
        for index in range(len(counts)):
            output[image_index, index] = np.sqrt(counts[index] * scale)
            counts[index] = 0
    return output


@jit_inline
def _quantize_value(value: np.float32, bin_count: int) -> tuple[np.int32, np.float32]:
    """Clip `value` to [0, 1], and return the bin below it and the fraction that belongs to the next bin."""
    position = (value if value < 1 else float32(1)) * float32(bin_count - 1) if value > 0 else float32(0)
    lower_bin = min(np.int32(position), np.int32(bin_count - 2))
    return lower_bin, position - float32(lower_bin)


@jit_inline
def _add_interpolated(counts: np.ndarray, bin_index: int, weight: float, upper_fraction: float) -> None:
    """Split `weight` between `bin_index` and the next bin. Unsigned indices skip Numba's check for negative ones."""
    counts[np.uint64(bin_index)] += np.int64(weight - weight * upper_fraction)
    counts[np.uint64(bin_index + 1)] += np.int64(weight * upper_fraction)
