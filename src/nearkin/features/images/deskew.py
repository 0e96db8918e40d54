"""Deskewing by image moments."""

import numpy as np
from numpy import float32
from numpy.typing import ArrayLike

from nearkin.base.validation import normalize_input
from nearkin.features.base import StatelessTransformer
from nearkin.features.blocks import get_block_size, map_blocks
from nearkin.features.images.conversion import validate_images, view_as_uint8_or_float32
from nearkin.features.images.moments import compute_moments
from nearkin.runtime.jit import jit_inline, kernel


class Deskew(StatelessTransformer):
    """Shear each image so that its foreground is upright, and translate the centroid to the image's center.

    The background is the median of the border pixels. The foreground is the absolute difference from it, so it may be
    lighter or darker.

    Parameters
    ----------
    n_jobs : int, optional
        The number of threads. The default is all available cores.
    """

    requires_images = True
    preserves_images = True

    def __init__(self, n_jobs: int | None = None) -> None:
        self.n_jobs = n_jobs

    def transform(self, X: ArrayLike) -> np.ndarray:
        """Return images with the shape of `X`: uint8 for uint8 input, and otherwise float32."""
        X = normalize_input(self, X)
        images = validate_images(X, self.n_jobs)
        return map_blocks(_deskew_block, images, get_block_size(images), self.n_jobs, "Deskewing").reshape(np.shape(X))


def _deskew_block(block: np.ndarray) -> np.ndarray:
    images = view_as_uint8_or_float32(block)
    image_count, height, width, channel_count = images.shape
    border = np.concatenate([images[:, 0], images[:, -1], images[:, :, 0], images[:, :, -1]], axis=1, dtype=float32)
    border.sort(axis=1)
    medians = border[:, height + width - 1, None]
    background_rows = medians.repeat(width, axis=1).reshape(image_count, width * channel_count)
    output = np.empty_like(images)
    interleaved_shape = (image_count, height, width * channel_count)
    is_integer = images.dtype == np.uint8
    _shear_images(
        images.reshape(interleaved_shape), background_rows, channel_count, is_integer, output.reshape(interleaved_shape)
    )
    return output


@kernel(allocates=True)
def _shear_images(
    images: np.ndarray, background_rows: np.ndarray, channel_count: int, is_integer: bool, output: np.ndarray
) -> None:
    """Resample `images`, whose rows have interleaved channels. `background_rows` has one constant row per image.

    A horizontal shear translates each row as a whole, so all pixels of a row have the same bilinear weights.
    """
    image_count, height, row_length = images.shape
    width = row_length // channel_count
    foreground = np.empty((height, width), float32)
    # The zero padding on both sides is wide enough for a translation by the full width.
    padded_row = np.zeros(3 * row_length + 2 * channel_count)
    blended_row = padded_row[row_length + channel_count : 2 * row_length + channel_count]
    for image_index in range(image_count):
        image = images[image_index]
        background = background_rows[image_index]
        for row in range(height):
            _subtract_background(image[row], background, foreground[row])
        center_y, center_x, slant, _, _ = compute_moments(foreground)
        for row in range(height):
            offset_y = row - (height - 1) / 2
            top, fraction_y = _split_coordinate(center_y + offset_y, -2, height)
            left, fraction_x = _split_coordinate(center_x + slant * offset_y - (width - 1) / 2, -width - 1, width)
            top_row = image[min(max(top, 0), height - 1)]
            bottom_row = image[min(max(top + 1, 0), height - 1)]
            top_weight = (1 - fraction_y) * (0 <= top < height)
            bottom_weight = fraction_y * (0 <= top + 1 < height)
            for index in range(row_length):
                top_value = float32(top_row[index]) - background[index]
                bottom_value = float32(bottom_row[index]) - background[index]
                blended_row[index] = top_weight * top_value + bottom_weight * bottom_value
            left_values = padded_row[(width + 1 + left) * channel_count :]
            right_values = padded_row[(width + 2 + left) * channel_count :]
            output_row = output[image_index, row]
            for index in range(row_length):
                difference = float32((1 - fraction_x) * left_values[index] + fraction_x * right_values[index])
                value = difference + background[index]
                output_row[index] = np.rint(value) if is_integer else value


@jit_inline
def _subtract_background(pixels: np.ndarray, background: np.ndarray, foreground: np.ndarray) -> None:
    """Write each pixel's absolute difference from the background, summed over its 1 or 3 channels."""
    if len(pixels) == len(foreground):
        for column in range(len(foreground)):
            foreground[column] = abs(pixels[column] - background[column])
    else:
        red, green, blue = background[0], background[1], background[2]
        for column in range(len(foreground)):
            start = 3 * column
            foreground[column] = (
                abs(pixels[start] - red) + abs(pixels[start + 1] - green) + abs(pixels[start + 2] - blue)
            )


@jit_inline
def _split_coordinate(coordinate: float, minimum: int, maximum: int) -> tuple[int, float]:
    """Clip `coordinate` (NaN becomes `minimum`), and return its integer and fractional parts."""
    coordinate = min(coordinate, maximum) if coordinate > minimum else minimum
    return int(np.floor(coordinate)), coordinate - np.floor(coordinate)
