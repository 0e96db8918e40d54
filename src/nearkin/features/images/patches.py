"""Pooled filter responses, for small photos.

The design follows Coates, Lee and Ng (2011): whiten each patch, apply a filter bank, rectify and pool. Here the
whitening and the filters are fixed (see `filter_bank`), so one pass over the images serves every fold.
"""

import math
from functools import cache

import numpy as np
from numpy import float32
from numpy.typing import ArrayLike

from nearkin.base.validation import normalize_input
from nearkin.features.base import StatelessTransformer
from nearkin.features.blocks import get_block_size, map_blocks
from nearkin.features.images.conversion import copy_as_float32, resize_plane, scale_to_unit_range, validate_images
from nearkin.features.images.filter_bank import (
    COEFFICIENT_COUNT,
    EVEN_COEFFICIENT_COUNT,
    FILTERS_PER_GROUP,
    PATCH_SIZE,
    build_filter_bank,
)
from nearkin.features.images.loops import add_scaled, fill_zeros
from nearkin.features.validation import validate_integer
from nearkin.runtime.jit import jit_inline, kernel

# Grayscale patches vary less, so they get fewer filters and a finer pooling grid.
GROUP_COUNT_BY_CHANNEL_COUNT = {1: 2, 3: 5}
GRID_SIZE_BY_CHANNEL_COUNT = {1: 4, 3: 3}
RESPONSES_PER_GROUP = 4 * FILTERS_PER_GROUP  # each filter and its horizontal flip, with both signs
ASYMMETRIC_FILTER_COUNT = 24  # filters that are not averaged with their flips, so that left differs from right
RGB_TO_OPPONENT = (np.array([[1, 1, 1], [1, 0, -1], [1, -2, 1]]) / np.sqrt([[3], [2], [6]])).astype(float32)
CONTRAST_EPSILON = 0.2
RELATIVE_THRESHOLD = 0.15  # of the rectifier, relative to the patch's norm
QUANTIZATION_SCALE = 200
MIN_SIDE = 16
MAX_SIDE = 256
MAX_IMAGES_PER_BLOCK = 16


class Patches(StatelessTransformer):
    """The responses of a fixed bank of 5 × 5 filters, rectified and pooled over a coarse grid.

    Most values are invariant to a horizontal flip of the image, which replaces flip augmentation.

    Parameters
    ----------
    side : int, default=32
        An image with more than `side`² pixels, or fewer than a quarter of that, is resized to about `side`² pixels.
    n_jobs : int, optional
        The number of threads. The default is all available cores.
    """

    requires_images = True

    def __init__(self, side: int = 32, n_jobs: int | None = None) -> None:
        self.side = side
        self.n_jobs = n_jobs

    def transform(self, X: ArrayLike) -> np.ndarray:
        """Return uint8 rows of 6,192 values for color images, and 4,864 for grayscale images."""
        X = normalize_input(self, X)
        images = validate_images(X, self.n_jobs)
        _, height, width, channel_count = images.shape
        side = validate_integer("side of patches", self.side, MIN_SIDE, MAX_SIDE)
        grid_size = GRID_SIZE_BY_CHANNEL_COUNT[channel_count]
        target_shape = _get_target_shape(height, width, side, grid_size)
        basis, filters = build_filter_bank(channel_count, GROUP_COUNT_BY_CHANNEL_COUNT[channel_count])
        pool_weights = compute_pool_weights(grid_size)

        def transform_block(block: np.ndarray) -> np.ndarray:
            planes = _convert_to_opponent_planes(block, target_shape)
            return _quantize_responses(compute_pooled_responses(planes, basis, filters, pool_weights))

        block_size = min(get_block_size(images), MAX_IMAGES_PER_BLOCK)
        return map_blocks(transform_block, images, block_size, self.n_jobs, "Filtering patches")


def _get_target_shape(height: int, width: int, side: int, grid_size: int) -> tuple[int, int]:
    scale = side / math.sqrt(height * width)
    if 1 <= scale <= 2:
        scale = 1
    min_length = PATCH_SIZE + 2 * grid_size  # one patch per pooling cell
    return max(round(height * scale), min_length), max(round(width * scale), min_length)


def _convert_to_opponent_planes(images: np.ndarray, target_shape: tuple[int, int]) -> np.ndarray:
    """Return zero-centered float32 planes of shape (n, channels, *target_shape)."""
    planes = scale_to_unit_range(images.transpose(0, 3, 1, 2))
    planes -= float32(0.5)
    if planes.shape[2:] != target_shape:
        resized = [resize_plane(plane, target_shape) for image in planes for plane in image]
        planes = np.reshape(resized, (*planes.shape[:2], *target_shape))
    if planes.shape[1] == 3:
        planes = np.einsum("oc,nchw->nohw", RGB_TO_OPPONENT, planes)
    return copy_as_float32(planes)


@cache
def compute_pool_weights(grid_size: int) -> np.ndarray:
    """Return, along one axis, the Gaussian weight of each cell in each pool: shape (grid_size, 2 × grid_size + 1)."""
    cell_count = 2 * grid_size + 1
    cell_centers = (np.arange(cell_count) + 0.5) * grid_size / cell_count
    weights = np.exp(-2 * (cell_centers - np.arange(grid_size)[:, None] - 0.5) ** 2)
    return (weights / weights.sum(axis=1, keepdims=True)).astype(float32)


def _quantize_responses(pooled: np.ndarray) -> np.ndarray:
    """Take square roots, add each filter's to its flipped filter's in the flipped pool, and round to uint8."""
    roots = np.sqrt(np.maximum(pooled, 0, out=pooled), out=pooled)
    original = roots[:, :, :, :, 0]
    flipped = roots[:, :, :, ::-1, 1]
    # The asymmetric filters are output separately, and doubled to match the scale of the sums.
    asymmetric = np.s_[:, 0, ..., :ASYMMETRIC_FILTER_COUNT]
    flipped_only = 2 * flipped[asymmetric]
    flipped[asymmetric] = original[asymmetric]
    parts = [part.reshape(len(part), math.prod(part.shape[1:])) for part in (original + flipped, flipped_only)]
    scaled = np.concatenate(parts, axis=1) * float32(QUANTIZATION_SCALE)
    return np.minimum(scaled + float32(0.5), 255).astype(np.uint8)


@kernel(allocates=True, fastmath=True)
def compute_pooled_responses(
    planes: np.ndarray, basis: np.ndarray, filters: np.ndarray, pool_weights: np.ndarray
) -> np.ndarray:
    """Return shape (n, groups, pool rows, pool columns, original or flipped, sign, filters per group).

    Responses are first summed within rectangular cells, and the cells are then pooled with `pool_weights`.
    """
    image_count, channel_count, height, width = planes.shape
    grid_size, cell_count = pool_weights.shape
    row_count = height - PATCH_SIZE + 1
    column_count = width - PATCH_SIZE + 1
    pooled = np.zeros((image_count, len(filters), grid_size, grid_size, RESPONSES_PER_GROUP), float32)
    coefficient_maps = np.empty((COEFFICIENT_COUNT, row_count * width - PATCH_SIZE + 1), float32)
    patches = np.empty((coefficient_maps.shape[1], COEFFICIENT_COUNT + 1), float32)
    cell_sums = np.zeros(RESPONSES_PER_GROUP, float32)
    column_pooled = np.zeros((grid_size, RESPONSES_PER_GROUP), float32)
    cells_per_patch = float32(cell_count * cell_count / (row_count * column_count))
    for image_index in range(image_count):
        _whiten_patches(planes[image_index].reshape(channel_count, -1), width, basis, coefficient_maps, patches)
        for group in range(len(filters)):
            for cell_row in range(cell_count):
                row_start = _get_cell_start(cell_row, cell_count, row_count)
                row_stop = _get_cell_start(cell_row + 1, cell_count, row_count)
                for cell_column in range(cell_count):
                    for row in range(row_start, row_stop):
                        column_start = _get_cell_start(cell_column, cell_count, column_count)
                        column_stop = _get_cell_start(cell_column + 1, cell_count, column_count)
                        for patch_index in range(row * width + column_start, row * width + column_stop):
                            _add_responses(patches[patch_index], filters[group], cell_sums)
                    for pool_column in range(grid_size):
                        weight = pool_weights[pool_column, cell_column] * cells_per_patch
                        add_scaled(column_pooled[pool_column], cell_sums, weight)
                    fill_zeros(cell_sums)
                for pool_column in range(grid_size):
                    for pool_row in range(grid_size):
                        pool = pooled[image_index, group, pool_row, pool_column]
                        add_scaled(pool, column_pooled[pool_column], pool_weights[pool_row, cell_row])
                    fill_zeros(column_pooled[pool_column])
    return pooled.reshape(image_count, len(filters), grid_size, grid_size, 2, 2, FILTERS_PER_GROUP)


@jit_inline
def _get_cell_start(cell: int, cell_count: int, length: int) -> int:
    """Return `cell * length / cell_count`, rounded. `cell_count` is odd, so the cells are symmetric under a flip."""
    return (2 * cell * length + cell_count) // (2 * cell_count)


@jit_inline(fastmath=True)
def _whiten_patches(
    planes: np.ndarray, width: int, basis: np.ndarray, coefficient_maps: np.ndarray, patches: np.ndarray
) -> None:
    """Write to `patches` each patch's coefficients, divided by the square root of their norm, then its threshold."""
    for coefficient in range(COEFFICIENT_COUNT):
        fill_zeros(coefficient_maps[coefficient])
        for channel in range(len(planes)):
            for tap in range(PATCH_SIZE * PATCH_SIZE):
                row, column = divmod(tap, PATCH_SIZE)
                weight = basis[coefficient, channel, row, column]
                if weight:
                    add_scaled(coefficient_maps[coefficient], planes[channel][row * width + column :], weight)
    for patch_index in range(len(patches)):
        squared_norm = float32(0)
        for coefficient in range(COEFFICIENT_COUNT):
            squared_norm += coefficient_maps[coefficient, patch_index] * coefficient_maps[coefficient, patch_index]
        scale = float32(1) / np.sqrt(np.sqrt(squared_norm) + float32(CONTRAST_EPSILON))
        for coefficient in range(COEFFICIENT_COUNT):
            patches[patch_index, coefficient] = coefficient_maps[coefficient, patch_index] * scale
        patches[patch_index, COEFFICIENT_COUNT] = float32(RELATIVE_THRESHOLD) * np.sqrt(squared_norm) * scale


@jit_inline(fastmath=True)
def _add_responses(patch: np.ndarray, filters: np.ndarray, sums: np.ndarray) -> None:
    """Add one patch's rectified responses. The even and odd parts give a filter, its flip and their negatives."""
    threshold = patch[COEFFICIENT_COUNT]
    for index in range(FILTERS_PER_GROUP):
        even = odd = float32(0)
        for coefficient in range(EVEN_COEFFICIENT_COUNT):
            even += patch[coefficient] * filters[coefficient * FILTERS_PER_GROUP + index]
        for coefficient in range(EVEN_COEFFICIENT_COUNT, COEFFICIENT_COUNT):
            odd += patch[coefficient] * filters[coefficient * FILTERS_PER_GROUP + index]
        sums[index] += max(even + odd - threshold, float32(0))
        sums[FILTERS_PER_GROUP + index] += max(-even - odd - threshold, float32(0))
        sums[2 * FILTERS_PER_GROUP + index] += max(even - odd - threshold, float32(0))
        sums[3 * FILTERS_PER_GROUP + index] += max(odd - even - threshold, float32(0))
