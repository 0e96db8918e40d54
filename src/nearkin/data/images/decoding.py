"""Decoding one image with Pillow into upright 8-bit pixels."""

import io
import math
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from nearkin.data.images.sources import ImageSource
from nearkin.data.images.transforms import convert_image
from nearkin.data.schema import Schema
from nearkin.runtime.errors import InputError

MAX_PIXEL_COUNT = 80_000_000

# Pillow's other formats include some that start a program, such as EPS.
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "AVIF", "JPEG2000")
_DECODING_ERRORS = (OSError, ValueError, SyntaxError, EOFError, TypeError, RuntimeError, struct.error)
_HIGH_DEPTH_MODES = ("I", "I;16", "I;16B", "I;16L", "F")
_GRAYSCALE_MODES = ("1", "L", "LA", *_HIGH_DEPTH_MODES)
_WHITE_8_BIT = 255
_WHITE_16_BIT = 65535
_CONVENTIONAL_WHITES = (1, _WHITE_8_BIT, _WHITE_16_BIT)
# Resampling overshoots black and white by less than this fraction of the range.
_MAX_OVERSHOOT = 0.25
# A conventional white is not assumed for data that stays below this fraction of it.
_MIN_USED_RANGE = 0.25
# The transposition that makes an image upright, by the value of its EXIF orientation tag.
_EXIF_TRANSPOSITIONS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_AXIS_SWAPPING_ORIENTATIONS = (5, 6, 7, 8)


class ImageHeader(NamedTuple):
    """What an image's header declares. The height and width are those of the upright image."""

    height: int
    width: int
    has_color: bool
    is_16_bit: bool


class DecodedImage(NamedTuple):
    """`float_peak` is the maximum sample of a float or 32-bit image, whose format declares no white level."""

    pixels: np.ndarray
    is_resized: bool
    has_color: bool
    float_peak: float | None


def read_image(path: str, schema: Schema) -> np.ndarray:
    """Return the pixels of the image file `path`, converted as `schema` requires."""
    return decode_image(ImageSource(path, path), schema).pixels


def read_image_header(source: ImageSource) -> ImageHeader:
    with _open_image(source) as image:
        # Pillow reports a TIFF's size upright, and would decode a whole PNG to look for trailing EXIF data.
        has_orientation = image.format != "TIFF" and (image.format != "PNG" or "exif" in image.info)
        is_transposed = has_orientation and _get_orientation(image) in _AXIS_SWAPPING_ORIENTATIONS
        height, width = image.size if is_transposed else image.size[::-1]
        return ImageHeader(height, width, image.mode not in _GRAYSCALE_MODES, _is_16_bit(image))


def decode_image(source: ImageSource, schema: Schema) -> DecodedImage:
    """Decode and convert an image. Without `schema.float_white`, a float image's white is inferred from its peak."""
    with _open_image(source) as encoded_image:
        pixel_count = math.prod(encoded_image.size)
        has_color = encoded_image.mode not in _GRAYSCALE_MODES
        is_16_bit = _is_16_bit(encoded_image)
        _request_reduced_decoding(encoded_image, schema)
        encoded_image.load()
        image = _apply_orientation(encoded_image)
        is_resized = image.size[::-1] != schema.shape[:2] or math.prod(image.size) != pixel_count
        float_peak = None
        if image.mode in _HIGH_DEPTH_MODES:
            samples = np.nan_to_num(np.asarray(image, np.float32), posinf=0, neginf=0)
            float_peak = None if is_16_bit else float(samples.max())
            white = _WHITE_16_BIT if float_peak is None else schema.float_white or infer_float_white(float_peak)
            image = _convert_to_8_bits(samples, white, source)
        return DecodedImage(convert_image(image, schema, _WHITE_8_BIT), is_resized, has_color, float_peak)


def infer_float_white(peak: float) -> float:
    """Return the white level of samples whose maximum is `peak`: 1, 255 or 65535 if it is near, or else `peak`."""
    for white in _CONVENTIONAL_WHITES:
        if _MIN_USED_RANGE * white <= peak <= (1 + _MAX_OVERSHOOT) * white:
            return float(white)
    return peak if peak > 0 else 1.0


def is_encoded_image(content: bytes) -> bool:
    try:
        Image.open(io.BytesIO(content), formats=_FORMATS).close()
    except (Image.DecompressionBombError, *_DECODING_ERRORS) as error:
        return not isinstance(error, UnidentifiedImageError)
    return True


@contextmanager
def _open_image(source: ImageSource) -> Iterator[Image.Image]:
    """Open an image, and translate the errors of opening and decoding it into an `InputError` that names it."""
    location = source.location
    with open(location, "rb") if source.content is None else io.BytesIO(source.content) as file:  # noqa: PTH123
        try:
            with Image.open(file, formats=_FORMATS) as image:
                if image.width * image.height > MAX_PIXEL_COUNT:
                    raise Image.DecompressionBombError
                yield image
        except InputError:
            raise
        except Image.DecompressionBombError as error:
            raise InputError(
                f"{location} exceeds the limit of {MAX_PIXEL_COUNT:,} pixels. Shrink it or remove it."
            ) from error
        except UnidentifiedImageError as error:
            raise InputError(
                f"{location} is corrupt, or not an image in a supported format. Save it as PNG or JPEG, or remove it."
            ) from error
        except _DECODING_ERRORS as error:
            raise InputError(f"{location} is a corrupt image ({error}). Replace it or remove it.") from error


def _is_16_bit(image: Image.Image) -> bool:
    # Pillow decodes a 16-bit PGM into 32-bit integers, rescaled so that white is 65535.
    return image.mode.startswith("I;16") or (image.mode == "I" and image.format == "PPM")


def _request_reduced_decoding(image: Image.Image, schema: Schema) -> None:
    """Let a large JPEG decode at a fraction of its size that is sufficient in either orientation."""
    if schema.shorter_side:
        scale = schema.shorter_side / min(image.size)
    else:
        scale = 2 * max(schema.shape[:2]) / max(image.size)
    if scale < 1 / 2:  # the least reduction that JPEG offers
        image.draft(None, (max(1, int(image.width * scale)), max(1, int(image.height * scale))))


def _get_orientation(image: Image.Image) -> object:
    """Return the EXIF orientation tag, or None. Unreadable metadata does not make the pixels invalid."""
    try:
        return image.getexif().get(ExifTags.Base.Orientation) if image.info else None
    except _DECODING_ERRORS:
        return None


def _apply_orientation(image: Image.Image) -> Image.Image:
    # `ImageOps.exif_transpose` also rewrites the metadata, which fails on any malformed tag.
    transposition = _EXIF_TRANSPOSITIONS.get(_get_orientation(image))  # type: ignore[call-overload]
    return image if transposition is None else image.transpose(transposition)


def _convert_to_8_bits(samples: np.ndarray, white: float, source: ImageSource) -> Image.Image:
    """Rescale so that `white` becomes 255. Pillow's own conversion would clip at 255 instead."""
    if samples.min() < -_MAX_OVERSHOOT * white:
        raise InputError(
            f"{source.location} has samples as low as {samples.min():g}, which would be clipped. "
            "Shift all images so that black is 0."
        )
    return Image.fromarray(np.rint(np.clip(samples / white, 0, 1) * _WHITE_8_BIT).astype(np.uint8))
