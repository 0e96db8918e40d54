"""Gradient direction features of a normalized character."""

from functools import lru_cache

import numpy as np
from numpy import float32
from numpy.typing import ArrayLike

from nearkin.base.validation import normalize_input
from nearkin.features.base import StatelessTransformer
from nearkin.features.blocks import get_block_size, map_blocks
from nearkin.features.images.conversion import copy_as_float32, validate_images
from nearkin.features.images.gradients import SOBEL, pool_gradient_histograms
from nearkin.features.validation import validate_integer
from nearkin.runtime.jit import kernel

GRID_EXTENT = 0.625  # from the first pooling center to the last, as a fraction of the image's side
POOL_SIGMA = 0.45  # as a fraction of the distance between pooling centers
MIN_POOL_WEIGHT = 0.005
OUTPUT_NORM = 1024
MAX_GRID_SIZE = 64
MAX_DIRECTION_COUNT = 64


class StrokeDirections(StatelessTransformer):
    """Histograms of signed gradient directions around the points of a grid.

    Sobel gradients are interpolated between direction bins and pooled with Gaussian weights. The square roots of the
    sums are scaled so that the row of every nonblank image has the norm 1,024, up to rounding.

    Parameters
    ----------
    grid : int, default=6
        Pooling centers along each side.
    directions : int, default=12
        Direction bins in 360 degrees.
    n_jobs : int, optional
        The number of threads. The default is all available cores.
    """

    requires_images = True

    def __init__(self, grid: int = 6, directions: int = 12, n_jobs: int | None = None) -> None:
        self.grid = grid
        self.directions = directions
        self.n_jobs = n_jobs

    def transform(self, X: ArrayLike) -> np.ndarray:
        """Return uint8 rows of shape (n, `grid`² × `directions`)."""
        X = normalize_input(self, X)
        images = validate_images(X, self.n_jobs)
        grid_size = validate_integer("grid", self.grid, 2, MAX_GRID_SIZE)
        direction_count = validate_integer("directions", self.directions, 2, MAX_DIRECTION_COUNT)
        row_weights = _compute_pool_weights(images.shape[1], grid_size)
        column_weights = _compute_pool_weights(images.shape[2], grid_size)

        def transform_block(block: np.ndarray) -> np.ndarray:
            histograms = pool_gradient_histograms(
                copy_as_float32(block), row_weights, column_weights, direction_count, is_signed=True, smoothing=SOBEL
            )
            return _quantize_square_roots(histograms.reshape(len(block), grid_size * grid_size * direction_count))

        return map_blocks(transform_block, images, get_block_size(images), self.n_jobs, "Computing stroke directions")


@lru_cache
def _compute_pool_weights(length: int, grid_size: int) -> np.ndarray:
    """Return, along one axis, each pixel's weight in each pool: shape (grid_size, length)."""
    pixel_centers = (np.arange(length) + 0.5) / length - 0.5
    pool_centers = np.linspace(-0.5, 0.5, grid_size)[:, None] * GRID_EXTENT
    sigma = POOL_SIGMA * GRID_EXTENT / (grid_size - 1)
    weights = np.exp(-0.5 * ((pixel_centers - pool_centers) / sigma) ** 2)
    return np.where(weights > MIN_POOL_WEIGHT, weights, 0).astype(float32)


@kernel(allocates=True, fastmath={"reassoc"})
def _quantize_square_roots(histograms: np.ndarray) -> np.ndarray:
    """Take square roots, scale each row to `OUTPUT_NORM`, and round to uint8."""
    output = np.empty(histograms.shape, np.uint8)
    for row in range(len(histograms)):
        total = 0.0
        for column in range(histograms.shape[1]):
            total += histograms[row, column]
        scale = float32(OUTPUT_NORM / np.sqrt(total) if total > 0 else 0)
        for column in range(histograms.shape[1]):
            output[row, column] = min(float32(255), np.sqrt(histograms[row, column]) * scale + float32(0.5))
    return output
