"""Histograms of oriented gradients (Dalal and Triggs, 2005), with OpenCV's conventions."""

from functools import lru_cache

import numpy as np
from numpy import float32
from numpy.typing import ArrayLike

from nearkin.base.validation import normalize_input
from nearkin.features.base import StatelessTransformer
from nearkin.features.blocks import get_block_size, map_blocks
from nearkin.features.images.conversion import copy_as_float32, validate_images
from nearkin.features.images.gradients import CENTRAL_DIFFERENCE, pool_gradient_histograms
from nearkin.features.validation import validate_integer
from nearkin.runtime.jit import jit_inline, kernel

DEFAULT_CELL_SIZE = 7  # pixels
MIN_DEFAULT_CELL_COUNT = 4
MAX_DEFAULT_CELL_COUNT = 8
MAX_CELL_COUNT = 64
MAX_BIN_COUNT = 64
CELLS_PER_BLOCK = 4
WINDOW_SIGMA = 4  # pixels, at the default cell size

# OpenCV's L2-Hys: normalize, clip, and normalize again.
FIRST_NORM_EPSILON_PER_VALUE = 0.1
CLIP_THRESHOLD = 0.2
SECOND_NORM_EPSILON = 0.001


class HOG(StatelessTransformer):
    """Histograms of unsigned gradient directions, in overlapping blocks of 2 × 2 cells.

    On 28 × 28 images the defaults give the 324 values of OpenCV's `HOGDescriptor` with block 14, stride 7, cell 7,
    window sigma 4, L2-Hys at 0.2 and gamma correction, in the same order.

    Parameters
    ----------
    cells : int, optional
        Cells along the longer side. The shorter side has proportionally fewer, and at least 2. The default is one per
        7 pixels, clipped to the range 4 to 8. The cell size may be fractional.
    bins : int, default=9
        Direction bins in 180 degrees.
    n_jobs : int, optional
        The number of threads. The default is all available cores.
    """

    requires_images = True

    def __init__(self, cells: int | None = None, bins: int = 9, n_jobs: int | None = None) -> None:
        self.cells = cells
        self.bins = bins
        self.n_jobs = n_jobs

    def transform(self, X: ArrayLike) -> np.ndarray:
        """Return float32 rows with 4 × `bins` values per block."""
        X = normalize_input(self, X)
        images = validate_images(X, self.n_jobs)
        height, width = images.shape[1:3]
        longer_side = max(height, width)
        cell_count = self._get_cell_count(longer_side)
        bin_count = validate_integer("bins", self.bins, 2, MAX_BIN_COUNT)
        row_weights = _compute_cell_weights(height, max(2, round(cell_count * height / longer_side)))
        column_weights = _compute_cell_weights(width, max(2, round(cell_count * width / longer_side)))

        def transform_batch(batch: np.ndarray) -> np.ndarray:
            corrected = _apply_gamma_correction(copy_as_float32(batch).ravel()).reshape(batch.shape)
            histograms = pool_gradient_histograms(
                corrected, row_weights, column_weights, bin_count, is_signed=False, smoothing=CENTRAL_DIFFERENCE
            )
            return _normalize_blocks(histograms)

        return map_blocks(transform_batch, images, get_block_size(images), self.n_jobs, "Computing HOG")

    def _get_cell_count(self, longer_side: int) -> int:
        if self.cells is not None:
            return validate_integer("cells", self.cells, 2, MAX_CELL_COUNT)
        return min(max(round(longer_side / DEFAULT_CELL_SIZE), MIN_DEFAULT_CELL_COUNT), MAX_DEFAULT_CELL_COUNT)


@lru_cache
def _compute_cell_weights(length: int, cell_count: int) -> np.ndarray:
    """Return, along one axis, each pixel's weight in the two cells of each block: shape (2 × blocks, length)."""
    cell_size = length / cell_count
    offsets_in_block = np.arange(length) - cell_size * np.arange(cell_count - 1)[:, None, None]
    positions = (offsets_in_block + 0.5) / cell_size  # in cells
    is_in_block = (positions > 0) & (positions < 2)
    sigma = cell_size * WINDOW_SIGMA / DEFAULT_CELL_SIZE
    window = np.exp(-0.5 * ((offsets_in_block - cell_size) / sigma) ** 2) * is_in_block
    cell_centers = np.array([[0.5], [1.5]])
    interpolation_weights = np.maximum(0, 1 - abs(positions - cell_centers))
    return (window * interpolation_weights).reshape(-1, length).astype(float32)


@kernel
def _apply_gamma_correction(values: np.ndarray) -> np.ndarray:
    """Replace each value by its signed square root."""
    for index in range(len(values)):
        values[index] = np.copysign(np.sqrt(abs(values[index])), values[index])
    return values


@jit_inline
def _compute_norm(values: np.ndarray) -> float:
    squared_norm = float32(0)
    for index in range(len(values)):
        squared_norm += values[index] * values[index]
    return np.sqrt(squared_norm)


@kernel(allocates=True)
def _normalize_blocks(histograms: np.ndarray) -> np.ndarray:
    """Concatenate the four cell histograms of each block, and normalize them by L2-Hys."""
    image_count, column_count, row_count, bin_count = histograms.shape
    block_length = CELLS_PER_BLOCK * bin_count
    output = np.empty((image_count, column_count * row_count * bin_count), float32)
    for image_index in range(image_count):
        for block_index in range(column_count * row_count // CELLS_PER_BLOCK):
            block_column, block_row = divmod(block_index, row_count // 2)
            block = output[image_index, block_index * block_length : (block_index + 1) * block_length]
            for cell in range(CELLS_PER_BLOCK):
                source = histograms[image_index, 2 * block_column + cell // 2, 2 * block_row + cell % 2]
                target = block[cell * bin_count :]
                for bin_index in range(bin_count):
                    target[bin_index] = source[bin_index]
            scale = float32(1) / (_compute_norm(block) + float32(FIRST_NORM_EPSILON_PER_VALUE * block_length))
            for index in range(block_length):
                block[index] = min(block[index] * scale, float32(CLIP_THRESHOLD))
            scale = float32(1) / (_compute_norm(block) + float32(SECOND_NORM_EPSILON))
            for index in range(block_length):
                block[index] *= scale
    return output
