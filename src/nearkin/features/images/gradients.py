"""Histograms of gradient directions, pooled with separable weights: a row weight times a column weight.

HOG's Gaussian block window and bilinear cells are separable, and so is the Gaussian grid of `StrokeDirections`.
Pooling the rows first and the columns second makes every inner loop a long vectorized one. Casts of indices to
`uint64` skip Numba's check for negative indices.
"""

import numpy as np
from numpy import float32

from nearkin.features.images.loops import add_scaled, fill_zeros
from nearkin.runtime.jit import jit_inline, kernel

# Values of `smoothing`: the weight of the adjacent rows or columns in a gradient.
CENTRAL_DIFFERENCE = 0.0
SOBEL = 0.5


@kernel(allocates=True, fastmath={"nsz", "nnan"})
def pool_gradient_histograms(
    images: np.ndarray,
    row_weights: np.ndarray,
    column_weights: np.ndarray,
    bin_count: int,
    is_signed: bool,
    smoothing: float,
) -> np.ndarray:
    """Return histograms of shape (n, column pools, row pools, bin_count).

    `row_weights` has shape (row pools, height), and `column_weights` (column pools, width). Each pixel's gradient is
    that of the channel with the largest magnitude. The bins cover 360 degrees if `is_signed`, and otherwise 180.
    """
    image_count, height, width, channel_count = images.shape
    stride = width + 2
    row_pool_count = len(row_weights)
    column_pool_count = len(column_weights)
    pooled = np.zeros((image_count, column_pool_count, row_pool_count * bin_count), float32)
    padded = np.zeros((height + 2) * stride, float32)
    # These two hold the x and y gradients until `_bin_gradients` overwrites them with votes.
    lower_votes = np.zeros(height * stride - 2, float32)
    upper_votes = np.zeros(height * stride - 2, float32)
    lower_bins = np.empty(height * stride, np.uint32)
    pixel_histograms = np.zeros(width * bin_count, float32)
    row_pooled = np.zeros((row_pool_count, width * bin_count), float32)
    column_histograms = np.zeros(row_pool_count * bin_count, float32)
    column_magnitudes = np.zeros(width, float32)
    for image_index in range(image_count):
        fill_zeros(lower_votes)
        fill_zeros(upper_votes)
        for channel in range(channel_count):
            _pad_channel(images[image_index], channel, padded)
            _update_max_gradients(padded, stride, float32(smoothing), lower_votes, upper_votes)
        _bin_gradients(lower_votes, upper_votes, bin_count, is_signed, lower_bins)
        for row_pool in range(row_pool_count):
            fill_zeros(row_pooled[row_pool])
        fill_zeros(column_magnitudes)
        for row in range(height):
            start = row * stride
            if not _accumulate_magnitudes(lower_votes[start:], upper_votes[start:], column_magnitudes):
                continue
            _scatter_votes(
                lower_votes[start:], upper_votes[start:], lower_bins[start:], bin_count, width, pixel_histograms
            )
            for row_pool in range(row_pool_count):
                if row_weights[row_pool, row]:
                    add_scaled(row_pooled[row_pool], pixel_histograms, row_weights[row_pool, row])
        for column in range(width):
            if not column_magnitudes[column]:
                continue
            for row_pool in range(row_pool_count):
                for bin_index in range(bin_count):
                    vote = row_pooled[row_pool, np.uint64(column * bin_count + bin_index)]
                    column_histograms[np.uint64(row_pool * bin_count + bin_index)] = vote
            for column_pool in range(column_pool_count):
                if column_weights[column_pool, column]:
                    add_scaled(pooled[image_index, column_pool], column_histograms, column_weights[column_pool, column])
    return pooled.reshape(image_count, column_pool_count, row_pool_count, bin_count)


@jit_inline
def _pad_channel(image: np.ndarray, channel: int, padded: np.ndarray) -> None:
    """Copy one channel into the flat array `padded`, with a one-pixel border reflected about the edge pixels."""
    height, width, channel_count = image.shape
    for row in range(height + 2):
        source_row = image[min(abs(row - 1), max(2 * height - row - 1, 0), height - 1)]
        target_row = padded[row * (width + 2) + 1 :]
        for column in range(width):
            # The constant index lets the compiler specialize the loop for grayscale images.
            target_row[column] = source_row[column, channel if channel_count > 1 else 0]
        padded[row * (width + 2)] = target_row[min(1, width - 1)]
        target_row[width] = target_row[max(width - 2, 0)]


@jit_inline
def _update_max_gradients(
    padded: np.ndarray, stride: int, smoothing: float, gradients_x: np.ndarray, gradients_y: np.ndarray
) -> None:
    """Replace each gradient by that of the channel in `padded`, where the latter has the larger magnitude."""
    above = padded
    middle = padded[stride:]
    below = padded[2 * stride :]
    for index in range(len(gradients_x)):
        diagonal = below[index + 2] - above[index]
        antidiagonal = above[index + 2] - below[index]
        x = middle[index + 2] - middle[index] + smoothing * (diagonal + antidiagonal)
        y = below[index + 1] - above[index + 1] + smoothing * (diagonal - antidiagonal)
        previous_x = gradients_x[index]
        previous_y = gradients_y[index]
        is_larger = x * x + y * y > previous_x * previous_x + previous_y * previous_y
        gradients_x[index] = x if is_larger else previous_x
        gradients_y[index] = y if is_larger else previous_y


@jit_inline
def _compute_angle(x: float, y: float) -> np.float32:
    """Return atan2(y, x) in turns, from 0 to 1, to within 0.00001 and without a branch."""
    ratio = min(abs(x), abs(y)) / (max(abs(x), abs(y)) + float32(1e-30))
    square = ratio * ratio
    # The polynomial for the arctangent from Abramowitz and Stegun, 4.4.47.
    series = float32(0.180141) + square * (float32(-0.085133) + square * float32(0.0208351))
    turns = ratio * (float32(0.999866) + square * (float32(-0.3302995) + square * series)) * float32(0.5 / np.pi)
    turns = float32(0.25) - turns if abs(y) > abs(x) else turns
    turns = float32(0.5) - turns if x < 0 else turns
    return float32(1) - turns if y < 0 else turns


@jit_inline
def _bin_gradients(
    gradients_x: np.ndarray, gradients_y: np.ndarray, bin_count: int, is_signed: bool, lower_bins: np.ndarray
) -> None:
    """Split each gradient's magnitude between two adjacent direction bins, in place.

    `gradients_x` receives the votes for `lower_bins`, and `gradients_y` those for the next bins.
    """
    bins_per_turn = float32(bin_count if is_signed else 2 * bin_count)
    for index in range(len(gradients_x)):
        x = gradients_x[index]
        y = gradients_y[index]
        magnitude = np.sqrt(x * x + y * y)
        position = _compute_angle(x, y) * bins_per_turn - float32(0.5)
        lower_bin = np.floor(position)
        upper_vote = magnitude * (position - lower_bin)
        gradients_y[index] = upper_vote
        gradients_x[index] = magnitude - upper_vote
        lower_bin = lower_bin + float32(bin_count) if lower_bin < 0 else lower_bin
        lower_bin = lower_bin - float32(bin_count) if lower_bin >= float32(bin_count) else lower_bin
        # The minimum keeps the index in bounds even if a gradient overflowed.
        lower_bins[index] = min(np.uint32(np.int32(lower_bin)), np.uint32(bin_count - 1))


@jit_inline
def _accumulate_magnitudes(lower_votes: np.ndarray, upper_votes: np.ndarray, column_magnitudes: np.ndarray) -> int:
    """Add one row's magnitudes to `column_magnitudes` and count the nonzero ones, so blank margins can be skipped."""
    nonzero_count = 0
    for column in range(len(column_magnitudes)):
        magnitude = lower_votes[column] + upper_votes[column]
        column_magnitudes[column] += magnitude
        nonzero_count += magnitude > 0
    return nonzero_count


@jit_inline
def _scatter_votes(
    lower_votes: np.ndarray,
    upper_votes: np.ndarray,
    lower_bins: np.ndarray,
    bin_count: int,
    width: int,
    pixel_histograms: np.ndarray,
) -> None:
    """Write one row's votes as one dense histogram per pixel."""
    fill_zeros(pixel_histograms)
    for column in range(width):
        lower_bin = np.int64(lower_bins[column])
        upper_bin = lower_bin + 1 if lower_bin + 1 < bin_count else 0
        pixel_histograms[np.uint64(column * bin_count + lower_bin)] = lower_votes[column]
        pixel_histograms[np.uint64(column * bin_count + upper_bin)] = upper_votes[column]
