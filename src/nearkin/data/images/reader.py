"""The `Reader` for a list of encoded images: choosing their common shape, and decoding them in parallel."""

import math
import os
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from nearkin.data.dataset import Dataset
from nearkin.data.images.sources import ImageSource
from nearkin.data.options import BATCH_BYTES, Options
from nearkin.data.schema import Schema
from nearkin.runtime.errors import InputError, format_parameter
from nearkin.runtime.formatting import format_shape
from nearkin.runtime.threads import parallel_for
lazy from nearkin.data.images import decoding

# One array, or a list of arrays if the images keep their own shapes.
type Images = np.ndarray | list[np.ndarray]

MAX_DECODED_BYTES = 16 * 2**30

_MAX_UNRESIZED_AREA = 128 * 128
_DEFAULT_AREA = 64 * 64
_HEADER_SAMPLE_SIZE = 256
_MIN_LEVEL_COUNT = 8
_MAX_BATCH_SIZE = 4096
# The estimated size of an image that keeps its shape: RGB with an aspect ratio of 4:3.
_BYTES_PER_SQUARED_SIDE = 4
_IMAGES_PER_TASK = 8
# Decoding a smaller file is mostly Python code, which threads only slow down.
_MIN_THREADED_FILE_BYTES = 4096
_FILE_SIZE_SAMPLE_SIZE = 16


class _DecodedImages(NamedTuple):
    X: Images
    is_any_resized: bool
    has_color: bool
    float_white: float | None


@dataclass
class ImageReader:
    """Reads `images`, whose labels are `y` if they have any."""

    images: list[ImageSource]
    y: np.ndarray | None
    source: str
    options: Options

    @classmethod
    def from_files(cls, paths: list[str], options: Options) -> Self:
        return cls([ImageSource(path, path) for path in paths], None, paths[0], options)

    def read_training(self) -> Dataset:
        if self.y is None and self.options.requires_labels:
            raise InputError(
                f"{self.source} has no labels. Put the images in one subdirectory per class, "
                "or list them in a table with a path column and a label column."
            )
        with warnings.catch_warnings(action="ignore"):
            headers = [decoding.read_image_header(image) for image in _sample_evenly(self.images, _HEADER_SAMPLE_SIZE)]
        schema = Schema("images", self.options.get_image_shape(_choose_shape(headers)), self.options.shorter_side)
        decoded = self._decode_images(self.images, schema)
        schema = replace(schema, float_white=decoded.float_white)
        X = decoded.X
        if not self.options.mode:
            X, schema = self._adjust_channels(decoded, schema)
        if all(header.is_16_bit for header in headers):
            self._validate_level_count(X)
        notes: tuple[str, ...] = ()
        if decoded.is_any_resized and not schema.shorter_side:
            notes = (
                f"Resized the images to fit {format_shape(schema.shape[:2])}, keeping their aspect ratios. "
                f"{format_parameter('size')} sets another size.",
            )
        return Dataset(X, self.y, schema, self.source, _get_names(self.images), notes=notes)

    def read_test(self, schema: Schema) -> Dataset:
        if self.y is None and self.options.requires_labels:
            return Dataset([], None, schema, self.source)  # the caller discards it, so nothing is decoded
        X = self._decode_images(self.images, schema).X
        return Dataset(X, self.y, schema, self.source, _get_names(self.images))

    def iterate_batches(self, schema: Schema) -> Iterator[Dataset]:
        if schema.shorter_side:
            image_bytes = _BYTES_PER_SQUARED_SIDE * schema.shorter_side**2
        else:
            image_bytes = math.prod(schema.shape)
        batch_size = min(_MAX_BATCH_SIZE, max(1, BATCH_BYTES // image_bytes))
        for start in range(0, len(self.images), batch_size):
            images = self.images[start : start + batch_size]
            X = self._decode_images(images, schema).X
            yield Dataset(
                X, None, schema, self.source, _get_names(images), row_indices=np.arange(start, start + len(images))
            )

    def _adjust_channels(self, decoded: _DecodedImages, schema: Schema) -> tuple[Images, Schema]:
        """Make the set RGB exactly if some image has a colored pixel. The sampled headers may have said otherwise."""
        X = decoded.X
        if decoded.has_color and len(schema.shape) == 2:
            schema = replace(schema, shape=(*schema.shape, 3))
            X = self._decode_images(self.images, schema).X
        if len(schema.shape) == 3 and all(map(_has_equal_channels, X)):
            schema = replace(schema, shape=schema.shape[:2])
            X = [image[..., 0].copy() for image in X] if isinstance(X, list) else X[..., 0].copy()
        return X, schema

    def _validate_level_count(self, X: Images) -> None:
        max_value = max(int(image.max()) for image in X)
        if max_value < _MIN_LEVEL_COUNT:
            raise InputError(
                f"The 16-bit images in {self.source} use so little of their range that in 8 bits they reach only "
                f"{max_value} of 255. Multiply them all by one factor, or save them in 8 bits."
            )

    def _decode_images(self, images: list[ImageSource], schema: Schema) -> _DecodedImages:
        """Decode `images`, with one white level for all the float images among them."""
        self._validate_schema(len(images), schema)
        X: Images = [np.empty(0)] * len(images) if schema.shorter_side else np.empty((len(images), *schema.shape), "u1")
        is_resized = np.zeros(len(images), bool)
        has_color = np.zeros(len(images), bool)
        float_peaks: dict[int, float] = {}

        def decode_rows(rows: range | list[int], row_schema: Schema) -> None:
            def decode_block(start: int, stop: int) -> None:
                for row in rows[start:stop]:
                    X[row], is_resized[row], has_color[row], peak = decoding.decode_image(images[row], row_schema)
                    if peak is not None:
                        float_peaks[row] = peak

            # Pillow warns about malformed metadata, and about sizes that `decode_image` rejects anyway.
            with warnings.catch_warnings(action="ignore"):
                parallel_for(decode_block, len(rows), _IMAGES_PER_TASK, _choose_n_jobs(images), label="Reading images")

        decode_rows(range(len(images)), schema)
        float_white = schema.float_white
        if float_peaks and float_white is None:
            float_white = decoding.infer_float_white(max(float_peaks.values()))
            stale_rows = [row for row, peak in float_peaks.items() if decoding.infer_float_white(peak) != float_white]
            decode_rows(stale_rows, replace(schema, float_white=float_white))
        return _DecodedImages(X, bool(is_resized.any()), bool(has_color.any()), float_white)

    def _validate_schema(self, image_count: int, schema: Schema) -> None:
        if schema.kind != "images":
            raise InputError(f"{self.source} contains images, but the training data does not.")
        if not schema.shorter_side and image_count * math.prod(schema.shape) > MAX_DECODED_BYTES:
            raise InputError(
                f"The images in {self.source} would take over {MAX_DECODED_BYTES >> 30} GiB at "
                f"{format_shape(schema.shape)}. Pass a smaller {format_parameter('size')}."
            )


def _sample_evenly(images: list[ImageSource], max_count: int) -> list[ImageSource]:
    return images[:: 1 + len(images) // max_count]


def _get_names(images: list[ImageSource]) -> np.ndarray:
    return np.array([image.name for image in images])


def _choose_n_jobs(images: list[ImageSource]) -> int | None:
    file_sizes = [
        os.path.getsize(image.location) if image.content is None else len(image.content)  # noqa: PTH202
        for image in _sample_evenly(images, _FILE_SIZE_SAMPLE_SIZE)
    ]
    return 1 if np.mean(file_sizes) < _MIN_THREADED_FILE_BYTES else None


def _choose_shape(headers: list[decoding.ImageHeader]) -> tuple[int, ...]:
    """Return the images' own shape if they share a small one, and otherwise their median shape, shrunk."""
    sizes = np.array([(header.height, header.width) for header in headers])
    median_size = np.median(sizes, axis=0)
    area = median_size.prod()
    if (sizes != median_size).any() or area > _MAX_UNRESIZED_AREA:
        median_size *= min(1, math.sqrt(_DEFAULT_AREA) / math.sqrt(area))
    height, width = (max(1, round(length)) for length in median_size)
    return (height, width, 3) if any(header.has_color for header in headers) else (height, width)


def _has_equal_channels(image: np.ndarray) -> bool:
    return np.array_equal(image[..., 0], image[..., 1]) and np.array_equal(image[..., 0], image[..., 2])
