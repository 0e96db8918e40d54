"""Classifying an array as images or vectors, and converting it to the shape and dtype that a schema requires."""

import math
from dataclasses import replace

import numpy as np

from nearkin.data.blocks import iterate_row_blocks
from nearkin.data.options import Options
from nearkin.data.schema import PixelOrder, Schema, is_image_shape
from nearkin.runtime.errors import InputError, format_parameter
from nearkin.runtime.formatting import format_shape, format_value
from nearkin.runtime.threads import parallel_for
lazy from nearkin.data.images.transforms import resize_images

MNIST_PIXEL_COUNT = 28 * 28
MAX_PIXEL_VALUE = 255

_RGB_CHANNEL_COUNT = 3
_BLOCK_BYTES = 2**18
_PIXEL_ORDER_SAMPLE_SIZE = 64
# How far from an integer a pixel may be after it was divided by 255, rounded to float32 and multiplied again.
_RESCALING_TOLERANCE = 1e-3
# Noise has the same adjacent-pixel differences in both pixel orders, so planar must win by this factor.
_PLANAR_ROUGHNESS_MARGIN = 0.9


def infer_array_schema(X: np.ndarray, source: str, options: Options) -> Schema:
    """Return an image schema if `X` has the shape and the values of images, and otherwise a vector schema."""
    column_count = math.prod(X.shape[1:])
    is_flattened = X.ndim == 2 and (column_count == MNIST_PIXEL_COUNT or options.kind == "images")
    image_shape = _infer_square_shape(column_count) if is_flattened else _move_channels_last(X).shape[1:]
    if options.kind != "vectors" and is_image_shape(image_shape) and _has_pixel_values(X):
        schema = Schema("images", options.get_image_shape(image_shape), options.shorter_side)
        if is_flattened and len(image_shape) == 3:
            return replace(schema, pixel_order=_detect_pixel_order(X, image_shape))
        return schema
    if options.kind == "images":
        raise InputError(
            f"{source} can't be read as images, which need integers from 0 to 255 and either the shape "
            "(n, height, width[, 3]) or a square number of columns."
        )
    return Schema("vectors", (column_count,))


def coerce_array(
    X: np.ndarray, schema: Schema, source: str, *, white: int | None = None, first_row: int = 0
) -> np.ndarray:
    """Return `X` with rows of `schema.shape`, without a copy if possible.

    `white` is the value of a white pixel in `X`, if known. `first_row` is the index of `X[0]` in `source`.
    """
    column_count = math.prod(X.shape[1:])
    if schema.kind == "vectors":
        if column_count != math.prod(schema.shape):
            raise _make_column_count_error(column_count, schema, source)
        return X.reshape(len(X), column_count)
    if X.ndim < 3:
        X = _reshape_rows(X.reshape(len(X), column_count), _get_flattened_shape(column_count, schema, source), schema)
    images = _convert_to_uint8(_move_channels_last(X), source, first_row)
    if images.shape[3:] not in ((), (3,), (4,)):
        raise InputError(f"{source} has the shape {format_shape(images.shape)}, not (n, height, width[, 3]).")
    if images.shape[1:] != schema.shape or white not in (None, schema.white):
        return resize_images(images, schema, white or MAX_PIXEL_VALUE)
    return images if images.flags.c_contiguous else copy_images(images, np.empty(images.shape, np.uint8))


def unflatten_images(X: np.ndarray, schema: Schema) -> np.ndarray:
    """Reshape rows of pixels into square grayscale or RGB images, if their length allows."""
    return _reshape_rows(X, _infer_square_shape(X.shape[1]), schema)


def copy_images(source: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Copy one channel at a time, which is several times faster than one assignment if `source` is planar."""

    def copy_block(start: int, stop: int) -> None:
        for channel in np.ndindex(source.shape[3:]):
            target[start:stop, :, :, *channel] = source[start:stop, :, :, *channel]

    parallel_for(copy_block, len(source), 1 + _BLOCK_BYTES // source[0].size)
    return target


def validate_finite(X: np.ndarray, source: str, first_row: int = 0) -> None:
    """Raise `InputError` at the first NaN or infinity in the 2-D `X`, whose first row is `first_row` of `source`."""
    if X.dtype.kind != "f":
        return
    for start, block in iterate_row_blocks(X, _BLOCK_BYTES):
        is_finite = np.isfinite(block)
        if not is_finite.all():
            row, column = np.argwhere(~is_finite)[0]
            raise InputError(
                f"{source}, row {first_row + start + row}, column {column} (counted from 0): {block[row, column]} is "
                f"not a finite number. Fix or remove the row, or train with {format_parameter('kind', 'table')}, "
                "which allows missing values."
            )


def _make_column_count_error(column_count: int, schema: Schema, source: str) -> InputError:
    return InputError(
        f"{source} has {column_count:,} values per row, but the training data has {math.prod(schema.shape):,}."
    )


def _get_flattened_shape(column_count: int, schema: Schema, source: str) -> tuple[int, ...]:
    """Return the shape of the images that were flattened to `column_count` values."""
    if column_count == math.prod(schema.shape):
        return schema.shape
    if column_count == MNIST_PIXEL_COUNT:
        return _infer_square_shape(column_count)
    raise _make_column_count_error(column_count, schema, source)


def _infer_square_shape(column_count: int) -> tuple[int, ...]:
    """Return the shape of a square image of `column_count` values, or `(column_count,)` if there is none."""
    for channel_shape in ((), (_RGB_CHANNEL_COUNT,)):
        side = math.isqrt(column_count // math.prod(channel_shape))
        shape = (side, side, *channel_shape)
        if math.prod(shape) == column_count:
            return shape
    return (column_count,)


def _reshape_rows(X: np.ndarray, shape: tuple[int, ...], schema: Schema) -> np.ndarray:
    if len(shape) == 3:
        return _reshape_rgb_rows(X, shape, schema.pixel_order or _detect_pixel_order(X, shape))
    return X.reshape(len(X), *shape)


def _reshape_rgb_rows(X: np.ndarray, shape: tuple[int, ...], pixel_order: PixelOrder) -> np.ndarray:
    if pixel_order == "planar":
        return np.moveaxis(X.reshape(len(X), _RGB_CHANNEL_COUNT, *shape[:2]), 1, 3)
    return X.reshape(len(X), *shape)


def _detect_pixel_order(X: np.ndarray, shape: tuple[int, ...]) -> PixelOrder:
    """Return the order in which adjacent pixels are more alike: RGBRGB... or, as in CIFAR-10, RR...GG...BB..."""
    sample = X[:: 1 + len(X) // _PIXEL_ORDER_SAMPLE_SIZE].astype(np.float32)

    def compute_roughness(pixel_order: PixelOrder) -> float:
        images = _reshape_rgb_rows(sample, shape, pixel_order)
        return float(np.abs(np.diff(images, axis=1)).sum() + np.abs(np.diff(images, axis=2)).sum())

    is_planar = compute_roughness("planar") < _PLANAR_ROUGHNESS_MARGIN * compute_roughness("interleaved")
    return "planar" if is_planar else "interleaved"


def _move_channels_last(X: np.ndarray) -> np.ndarray:
    """Convert NCHW to NHWC, and drop a channel axis of length 1."""
    if X.ndim == 4 and X.shape[1] in (1, 3) and X.shape[3] not in (1, 3):
        X = np.moveaxis(X, 1, 3)
    return X[..., 0] if X.ndim == 4 and X.shape[3] == 1 else X


def _infer_pixel_scale(X: np.ndarray) -> int:
    """Return the factor that brings `X` to the range 0 to 255: 255 for floats up to 1, and otherwise 1."""
    if X.dtype.kind == "f" and all(block.max() <= 1 for _, block in iterate_row_blocks(X, _BLOCK_BYTES)):
        return MAX_PIXEL_VALUE
    return 1


def _is_in_pixel_range(block: np.ndarray) -> bool:
    return bool(0 <= block.min() <= block.max() <= MAX_PIXEL_VALUE)


def _has_pixel_values(X: np.ndarray) -> bool:
    """Return whether all values are integers from 0 to 255, or such integers divided by 255."""
    if X.dtype == np.uint8:
        return True
    scale = _infer_pixel_scale(X)
    tolerance = _RESCALING_TOLERANCE if scale > 1 else 0
    for _, block in iterate_row_blocks(X, _BLOCK_BYTES):
        if not _is_in_pixel_range(block):
            return False
        if X.dtype.kind == "f":
            residuals = block * np.float32(scale)
            residuals -= np.rint(residuals)
            if max(residuals.max(), -residuals.min()) > tolerance:
                return False
    return True


def _convert_to_uint8(X: np.ndarray, source: str, first_row: int) -> np.ndarray:
    if X.dtype == np.uint8:
        return X
    scale = _infer_pixel_scale(X)
    pixels = np.empty_like(X, np.uint8, subok=False)
    for start, block in iterate_row_blocks(X, _BLOCK_BYTES):
        if not _is_in_pixel_range(block):
            position = tuple(np.argwhere(~((block >= 0) & (block <= MAX_PIXEL_VALUE)))[0])
            raise InputError(
                f"{source}, row {first_row + start + position[0]} (counted from 0): {format_value(block[position])} "
                "is not a pixel value from 0 to 255."
            )
        pixels[start : start + len(block)] = np.rint(block * np.float32(scale)) if X.dtype.kind == "f" else block
    return pixels
