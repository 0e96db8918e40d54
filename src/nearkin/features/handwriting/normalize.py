"""The transformer that extracts the ink of a character and normalizes its pose."""

import numpy as np

from nearkin.base.parameters import RealRange, validate_parameters
from nearkin.base.validation import normalize_input
from nearkin.features.base import StatelessTransformer
from nearkin.features.blocks import get_block_size, map_blocks
from nearkin.features.handwriting.ink import MAX_CLEAN_SIDE, WORKING_SIDE, downsample_image, extract_ink
from nearkin.features.handwriting.pose import OUTPUT_SIDE, normalize_poses
from nearkin.features.images.conversion import ImageCollection, validate_mixed_images

PRESET_BACK_SLANT_TOLERANCE = 0.15  # of the handwriting preset
MAX_IMAGES_PER_BLOCK = 256
LIST_IMAGES_PER_BLOCK = 4  # the images of a list may be of any size
PROGRESS_LABEL = "Normalizing handwriting"


class NormalizeInk(StatelessTransformer):
    """Convert an image of one character to light ink on black: centered, upright, of standard size and stroke width.

    The input is one array, or a list of arrays and Pillow images of different sizes and modes. Uneven illumination,
    frames, ruled lines and specks are removed first. A blank image gives zeros.

    Parameters
    ----------
    n_jobs : int, optional
        The number of threads. The default is all available cores.
    back_slant_tolerance : float, default=0.0
        The leftward slant, in columns per row, that is left uncorrected. A slight one is more often shape than slant:
        removing it tilts the stem of a 1 with a long flag, which then resembles a 7.
    """

    requires_images = True
    preserves_images = True
    decode_size = WORKING_SIDE

    def __init__(self, n_jobs: int | None = None, back_slant_tolerance: float = 0.0) -> None:
        self.n_jobs = n_jobs
        self.back_slant_tolerance = back_slant_tolerance

    def transform(self, X: ImageCollection) -> np.ndarray:
        """Return uint8 images of shape (n, 32, 32)."""
        X = normalize_input(self, X)
        validate_parameters(self, {"back_slant_tolerance": [RealRange(0, 1)]})
        images = validate_mixed_images(X, self.n_jobs)
        if isinstance(images, list):
            if len({image.shape for image in images}) != 1 or not _is_small(images[0]):
                return map_blocks(
                    self._normalize_individually, images, LIST_IMAGES_PER_BLOCK, self.n_jobs, PROGRESS_LABEL
                )
            images = np.array(images)
        normalize_block = self._normalize_batch if _is_small(images) else self._normalize_individually
        block_size = min(get_block_size(images), MAX_IMAGES_PER_BLOCK)
        return map_blocks(normalize_block, images, block_size, self.n_jobs, PROGRESS_LABEL)

    def _normalize_batch(self, images: np.ndarray) -> np.ndarray:
        return normalize_poses(extract_ink(images), float(self.back_slant_tolerance))

    def _normalize_individually(self, images: np.ndarray | list[np.ndarray]) -> np.ndarray:
        normalized = [self._normalize_batch(downsample_image(image)[None]) for image in images]
        return np.array(normalized, np.uint8).reshape(-1, OUTPUT_SIDE, OUTPUT_SIDE)


def _is_small(images: np.ndarray) -> bool:
    """`images` is one image or a batch, with channels on the last axis."""
    return max(images.shape[-3:-1]) <= MAX_CLEAN_SIDE
