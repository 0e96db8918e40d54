"""The metadata that is saved with a model of images, for the drawing app: ink style and training thumbnails."""

import math

import numpy as np

from nearkin.data import Dataset, Schema
from nearkin.data.images import resize_images
from nearkin.runtime.threads import parallel_for
from nearkin.workflow.images.ink_style import MAX_SAMPLE_SIZE, InkStyle

# Keys in a model file's metadata.
INK_STYLE_KEY = "look"
THUMBNAILS_KEY = "pictures"

MAX_THUMBNAIL_SIDE = 48
IMAGES_PER_BLOCK = 64


def build_image_metadata(train: Dataset, include_thumbnails: bool) -> dict[str, object]:
    """Return the ink style of `train`, if it has one, and on request a thumbnail of each image."""
    images = train.X if include_thumbnails else train.X[:: 1 + len(train) // MAX_SAMPLE_SIZE]
    thumbnails = _make_thumbnails(images, train.schema)
    metadata: dict[str, object] = {}
    if ink_style := InkStyle.from_images(thumbnails):
        metadata[INK_STYLE_KEY] = ink_style.to_json()
    if include_thumbnails:
        metadata[THUMBNAILS_KEY] = thumbnails
    return metadata


def rescale_to_uint8(images: np.ndarray, white: float) -> np.ndarray:
    """Map pixel values from 0 to `white` onto 0 to 255."""
    if white == 255 and images.dtype == np.uint8:
        return images
    return np.rint(np.clip(images * (255 / white), 0, 255)).astype(np.uint8)


def _make_thumbnails(images: np.ndarray | list[np.ndarray], schema: Schema) -> np.ndarray:
    if isinstance(images, np.ndarray) and images.dtype == np.uint8 and max(images.shape[1:3]) <= MAX_THUMBNAIL_SIDE:
        return rescale_to_uint8(images, schema.white)
    sample = images[:: 1 + len(images) // MAX_SAMPLE_SIZE]
    height, width = np.median([image.shape[:2] for image in sample], axis=0)
    scale = min(1, MAX_THUMBNAIL_SIDE / max(height, width))
    thumbnail_schema = Schema("images", (math.ceil(height * scale), math.ceil(width * scale), *schema.shape[2:]))
    thumbnails = np.empty((len(images), *thumbnail_schema.shape), np.uint8)

    def resize_block(start: int, stop: int) -> None:
        for index in range(start, stop):
            thumbnails[index] = resize_images(images[index][None], thumbnail_schema, schema.white)[0]

    parallel_for(resize_block, len(images), IMAGES_PER_BLOCK)
    return thumbnails
