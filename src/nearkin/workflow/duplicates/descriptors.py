"""Short vectors that stay nearly the same when an image is resized or recompressed, or an embedding is recomputed."""

from functools import lru_cache
from typing import Protocol

import numpy as np
lazy from PIL import Image

from nearkin.data import Dataset
from nearkin.data.blocks import iterate_row_blocks
from nearkin.runtime.threads import limit_blas_threads, parallel_for
from nearkin.workflow.duplicates.budget import MemoryBudget, gather_rows, split_into_blocks
from nearkin.workflow.images.metadata import rescale_to_uint8
from nearkin.workflow.subsets import take_rows

VALUES_PER_BATCH = 2**18
IMAGES_PER_BLOCK = 8192

GRID_SIDE = 6
LUMA_WEIGHTS = (0.299, 0.587, 0.114)  # ITU-R BT.601, as in JPEG
# Standard deviations of the Gaussian window around each grid cell, in cells.
WINDOW_STD = 0.45
BLURRED_WINDOW_STD = 0.5
MAX_BLUR_AMOUNT = 1.5  # in units of the difference between those two windows
MAX_COMPENSATION_FACTOR = 3.5  # blur and brightness may shrink a distance by at most this factor

VERIFICATION_SIDE = 16
MAX_DIFFERENCE_TO_CONTRAST = 0.5
COMPRESSION_NOISE = 3.0  # root mean square, in gray levels of 255

PROJECTION_WIDTH = 32
MIN_SAMPLE_ROWS = 32
ROUNDING_TOLERANCE = 4e-6  # the relative error of a long float32 computation
MAX_STANDARDIZED_DIFFERENCE = 0.35  # independent normal columns give 0.73


class Descriptors(Protocol):
    """The descriptors of a data set's rows, and how to compare pairs of rows."""

    vectors: np.ndarray
    max_threshold: float  # the limit of an automatic threshold
    max_refinement: float  # the largest ratio of a Euclidean distance to the result of `compute_distances`
    noise_distance: float  # rows this close are near-duplicates whatever their neighbors

    def compute_distances(self, indices: np.ndarray, other: Descriptors, other_indices: np.ndarray) -> np.ndarray:
        """Return the distances of pairs of rows, less what the expected distortions explain. Indices broadcast."""

    def verify_pairs(self, indices: np.ndarray, other: Descriptors, other_indices: np.ndarray) -> np.ndarray:
        """Return a mask of the pairs that also agree in what the vectors omit."""


class ImageDescriptors:
    """The mean luminance around each point of a 6 × 6 grid."""

    max_threshold = 0.3
    max_refinement = MAX_COMPENSATION_FACTOR
    noise_distance = 0.0

    def __init__(self, dataset: Dataset, budget: MemoryBudget) -> None:
        self._images = dataset.X
        self._white = dataset.schema.white
        blocks = split_into_blocks(np.arange(len(dataset)), IMAGES_PER_BLOCK)
        with limit_blas_threads():
            self._grids = budget.concatenate_blocks(map(self._compute_grids, blocks), len(dataset))
        self.vectors = self._grids[:, 0]

    def _compute_grids(self, indices: np.ndarray) -> np.ndarray:
        """For consecutive images, return each one's vector, and the direction in which blurring moves it."""
        grids = np.empty((len(indices), 2, GRID_SIDE**2), np.float32)
        images = self._images[indices[0] : indices[-1] + 1]

        def sample_batch(start: int, stop: int) -> None:
            batch = images[start][None] if isinstance(images, list) else gather_rows(images, slice(start, stop))
            grids[start:stop] = _sample_luminance(batch)

        # Images in a list have their own shapes, and go one at a time.
        batch_size = 1 if isinstance(images, list) else max(1, VALUES_PER_BATCH // images[0].size)
        parallel_for(sample_batch, len(indices), batch_size)
        grids[:, 1] -= grids[:, 0]
        grids[:, 1] -= grids[:, 1].mean(axis=1, keepdims=True)
        return grids

    def compute_distances(self, indices: np.ndarray, other: Descriptors, other_indices: np.ndarray) -> np.ndarray:
        """Resampling blurs an image, and clipped JPEG ringing shifts its brightness. Fit and subtract both."""
        assert isinstance(other, ImageDescriptors)
        grids = gather_rows(self._grids, indices)
        other_grids = gather_rows(other._grids, other_indices)
        differences = grids[..., 0, :] - other_grids[..., 0, :]
        squared_distances = np.vecdot(differences, differences)
        brightness_term = np.einsum("...i->...", differences) ** 2 / GRID_SIDE**2
        # The blur directions sum to zero, so the two least-squares fits are independent.
        directions = (grids[..., 1, :] + other_grids[..., 1, :]) / 2
        products = np.vecdot(differences, directions)
        squared_norms = np.maximum(np.vecdot(directions, directions), np.finfo(np.float32).eps)
        blur_amounts = np.clip(products / squared_norms, -MAX_BLUR_AMOUNT, MAX_BLUR_AMOUNT)
        blur_term = blur_amounts * (2 * products - blur_amounts * squared_norms)
        residuals = squared_distances - brightness_term - blur_term
        return np.sqrt(np.maximum(residuals, squared_distances / MAX_COMPENSATION_FACTOR**2))

    def verify_pairs(self, indices: np.ndarray, other: Descriptors, other_indices: np.ndarray) -> np.ndarray:
        """Compare 16 × 16 color thumbnails, which tell apart textures and colors of equal luminance."""
        assert isinstance(other, ImageDescriptors)
        first = self._make_thumbnails(indices)
        second = other._make_thumbnails(other_indices)
        differences = np.sqrt(np.mean((first - second) ** 2, axis=(1, 2)))
        contrasts = np.sqrt(np.maximum(first.var(axis=1), second.var(axis=1)).mean(axis=1))
        return differences <= MAX_DIFFERENCE_TO_CONTRAST * contrasts + COMPRESSION_NOISE

    def _make_thumbnails(self, indices: np.ndarray) -> np.ndarray:
        """Return an array of shape (images, pixels, channels)."""
        unique_indices, inverse = np.unique(indices, return_inverse=True)
        size = (VERIFICATION_SIDE, VERIFICATION_SIDE)
        source_images = take_rows(self._images, unique_indices, None)
        images = (Image.fromarray(rescale_to_uint8(pixels, self._white)) for pixels in source_images)
        thumbnails = np.array([np.asarray(image.resize(size, Image.Resampling.BILINEAR)) for image in images])
        return thumbnails.reshape(len(unique_indices), VERIFICATION_SIDE**2, -1)[inverse].astype(np.float32)


class VectorDescriptors:
    """A seeded Gaussian random projection, which preserves distances up to a small factor."""

    max_threshold = 0.05  # paraphrases begin at about 0.1
    max_refinement = 1.0

    def __init__(self, dataset: Dataset, reference: Dataset, budget: MemoryBudget) -> None:
        """Descriptors are comparable if they have the same `reference`, which sets their scale."""
        self._rows = dataset.X
        sample_size = max(MIN_SAMPLE_ROWS, VALUES_PER_BATCH // self._rows.shape[1])
        sample = np.array(take_rows(reference.X, sample_indices(len(reference), sample_size), None), np.float64)
        self._scale = float(np.abs(sample).max()) or 1.0  # keeps squares within the range of float64
        sample /= self._scale
        self._column_stds = np.maximum(sample.std(axis=0), np.finfo(np.float64).tiny)

        column_count = sample.shape[1]
        if column_count <= PROJECTION_WIDTH:
            projection = np.eye(column_count)
        else:
            projection = np.random.default_rng(0).standard_normal((column_count, PROJECTION_WIDTH))
        blocks = iterate_row_blocks(self._rows, VALUES_PER_BATCH * self._rows.itemsize)
        self.vectors = budget.concatenate_blocks(
            (block @ projection / self._scale for _, block in blocks), len(dataset)
        )
        # Rounding errors are relative to a row's norm, unless most of that is an offset common to all rows.
        median_norm = np.median(np.linalg.norm(sample @ projection, axis=1))
        std_norm = np.linalg.norm((sample @ projection).std(axis=0))
        self.noise_distance = ROUNDING_TOLERANCE * float(min(median_norm, std_norm))

    def compute_distances(self, indices: np.ndarray, other: Descriptors, other_indices: np.ndarray) -> np.ndarray:
        return np.linalg.norm(gather_rows(self.vectors, indices) - gather_rows(other.vectors, other_indices), axis=-1)

    def verify_pairs(self, indices: np.ndarray, other: Descriptors, other_indices: np.ndarray) -> np.ndarray:
        """Compare each column on its own scale, so that one column of large values cannot decide alone."""
        assert isinstance(other, VectorDescriptors)
        rows = take_rows(self._rows, indices, None)
        differences = np.abs(np.subtract(rows, take_rows(other._rows, other_indices, None), dtype=np.float64))
        standardized_differences = np.minimum(differences / self._scale, self._column_stds) / self._column_stds
        return standardized_differences.mean(axis=1) <= MAX_STANDARDIZED_DIFFERENCE


def sample_indices(row_count: int, max_count: int) -> np.ndarray:
    """Return a seeded random sample in ascending order. A fixed stride could hit only the copies of one row."""
    return np.sort(np.random.default_rng(0).choice(row_count, min(row_count, max_count), replace=False))


def _sample_luminance(images: np.ndarray) -> np.ndarray:
    """Return an array of shape (images, 2, cells): the grid under the plain window, and under the blurred one."""
    image_count, height, width = images.shape[:3]
    pixel_rows = images.reshape(image_count * height, -1).astype(np.float32)
    horizontal_weights = _get_window_weights(width, is_rgb=images.ndim == 4)
    sampled_rows = (pixel_rows @ horizontal_weights).reshape(image_count, height, 2, GRID_SIDE)
    vertical_weights = _get_window_weights(height, is_rgb=False).T.reshape(2, GRID_SIDE, height)
    return (vertical_weights @ sampled_rows.transpose(0, 2, 1, 3)).reshape(image_count, 2, GRID_SIDE**2)


@lru_cache(maxsize=256)
def _get_window_weights(pixel_count: int, is_rgb: bool) -> np.ndarray:
    """Return the matrix that maps one line of pixels to its 6 plain means, followed by its 6 blurred means."""
    pixel_centers = (np.arange(pixel_count) + 0.5) * GRID_SIDE / pixel_count
    offsets = pixel_centers[:, None] - (np.arange(GRID_SIDE) + 0.5)
    weights = np.hstack([np.exp(-0.5 * (offsets / std) ** 2) for std in (WINDOW_STD, BLURRED_WINDOW_STD)])
    weights /= weights.sum(axis=0)
    weights[weights < np.finfo(np.float32).eps ** 2] = 0  # subnormal numbers are slow
    if is_rgb:
        weights = np.kron(weights, np.array(LUMA_WEIGHTS)[:, None])
    return weights.astype(np.float32)
