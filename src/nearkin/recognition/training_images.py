"""The training images of a saved model, whose index may hold only their features."""

import math

import numpy as np

from nearkin.data import SavedModel
from nearkin.features import Pixels
from nearkin.workflow.images.ink_style import InkStyle
from nearkin.workflow.images.metadata import INK_STYLE_KEY, THUMBNAILS_KEY, rescale_to_uint8
from nearkin.workflow.models.pipeline import split_pipeline

INK_STYLE_SAMPLE_SIZE = 64


class TrainingImages:
    """The stored thumbnails, or else the indexed rows if they are pixels. A model file may have neither."""

    def __init__(self, saved: SavedModel) -> None:
        self._images, self._white = _find_images(saved)
        self.ink_style = InkStyle.from_json(saved.metadata.get(INK_STYLE_KEY))
        if self.ink_style is None and self._images is not None:
            sample = self._images[:: 1 + len(self._images) // INK_STYLE_SAMPLE_SIZE]
            self.ink_style = InkStyle.from_images(rescale_to_uint8(sample, self._white))

    def get_image(self, row_index: int) -> np.ndarray | None:
        if self._images is None:
            return None
        return rescale_to_uint8(np.array(self._images[row_index]), self._white)


def _find_images(saved: SavedModel) -> tuple[np.ndarray | None, int]:
    """Return the images, and their value for white."""
    steps, estimator = split_pipeline(saved.model)
    rows = estimator.index_.data if hasattr(estimator, "kneighbors") else None
    if not isinstance(rows, np.ndarray):
        return None, 255
    thumbnails = saved.metadata.get(THUMBNAILS_KEY)
    if _is_image_array(thumbnails, len(rows)):
        return thumbnails, 255
    if all(isinstance(step, Pixels) for step in steps) and rows.shape[1] == math.prod(saved.schema.shape):
        return rows.reshape(-1, *saved.schema.shape), saved.schema.white
    return None, 255


def _is_image_array(value: object, image_count: int) -> bool:
    if not isinstance(value, np.ndarray) or value.dtype != np.uint8 or value.size == 0:
        return False
    return value.ndim >= 3 and len(value) == image_count and value.shape[3:] in ((), (3,))
