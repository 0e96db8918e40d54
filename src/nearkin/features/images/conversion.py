"""Image validation, and conversion between shapes, value ranges and dtypes."""

from collections.abc import Sequence
from typing import cast

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from nearkin.features.validation import validate_samples
from nearkin.runtime.errors import InputError

type ImageLike = ArrayLike | Image.Image
type ImageCollection = ArrayLike | Sequence[ImageLike]

LUMA_WEIGHTS = np.array([0.299, 0.587, 0.114], np.float32)  # ITU-R BT.601, as in Pillow and OpenCV
WHITE_LEVELS = np.array([1.0, 255.0, 65535.0])
WHITE_LEVEL_TOLERANCE = 1.001
ARRAY_COMPATIBLE_MODES = ("L", "RGB", "I", "I;16", "F")  # Pillow modes whose arrays hold plain intensities
MIN_LIGHT_FOREGROUND_LEVEL = 0.9  # relative to white


def validate_images(X: ArrayLike, n_jobs: int | None = None) -> np.ndarray:
    """Return `X` with shape (n, height, width, 1 or 3)."""
    images = validate_samples(X, n_jobs)
    if images.ndim == 3:
        return images[..., None]
    if images.ndim != 4 or images.shape[3] not in (1, 3):
        raise InputError(
            f"Expected images of shape (n, height, width) or (n, height, width, 3), got {images.shape}. "
            "Reshape flat rows, and put a single image in a list."
        )
    return images


def validate_mixed_images(X: ImageCollection, n_jobs: int | None = None) -> np.ndarray | list[np.ndarray]:
    """Like `validate_images`, but also accept alpha channels, and a list of images of different sizes and modes."""
    if isinstance(X, list | tuple) or (isinstance(X, np.ndarray) and X.dtype == object and X.ndim == 1):
        return [validate_image(image) for image in X]
    images = validate_samples(cast("ArrayLike", X), n_jobs)
    if images.shape[3:] == (4,):
        return [validate_image(image) for image in images]
    return validate_images(images, n_jobs)


def validate_image(image: ImageLike) -> np.ndarray:
    """Return one array or Pillow image with shape (height, width, 1 or 3)."""
    if isinstance(image, Image.Image) and image.mode not in ARRAY_COMPATIBLE_MODES:
        image = image.convert("RGBA")
    array = np.asarray(image)
    if array.ndim == 3 and array.shape[2] in (2, 4):
        array = _composite_alpha(array)
    return validate_images(array[None])[0]


def _composite_alpha(image: np.ndarray) -> np.ndarray:
    """Composite over white, or over black if the foreground is so light that it would vanish on white."""
    white = float(get_white_levels(image[None])[0])
    color = image[..., :-1]
    alpha = image[..., -1:] / np.float32(white)
    is_light = (color * alpha).sum() > MIN_LIGHT_FOREGROUND_LEVEL * white * color.shape[2] * alpha.sum()
    background = 0 if is_light else white
    return color * alpha + background * (1 - alpha)


def get_white_levels(images: np.ndarray) -> np.ndarray:
    """Return each image's white: 255 for uint8, and otherwise the smallest of `WHITE_LEVELS` that no value exceeds."""
    if images.dtype == np.uint8:
        return np.full(len(images), 255.0)
    maxima = images.max(axis=tuple(range(1, images.ndim)), initial=0).astype(float)
    level_indices = (WHITE_LEVELS * WHITE_LEVEL_TOLERANCE).searchsorted(maxima)
    return np.where(level_indices < len(WHITE_LEVELS), WHITE_LEVELS.take(level_indices, mode="clip"), maxima)


def copy_as_float32(array: np.ndarray) -> np.ndarray:
    """Return a writable, C-contiguous float32 copy: the one array type for which most kernels are compiled."""
    return np.array(array, np.float32, order="C")


def view_as_uint8_or_float32(array: np.ndarray) -> np.ndarray:
    """Return a read-only, C-contiguous array, copying only if necessary, for kernels that cost less than a copy."""
    view = np.require(array, np.uint8 if array.dtype == np.uint8 else np.float32, ["C", "A"]).view()
    view.setflags(write=False)
    return view


def scale_to_unit_range(images: np.ndarray) -> np.ndarray:
    """Return a float32 copy of 4-D `images` in which white is 1."""
    scaled = copy_as_float32(images)
    scaled /= get_white_levels(images).astype(np.float32)[:, None, None, None]
    return scaled


def resize_plane(plane: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Resize one float32 channel to the height and width in `shape`, bilinearly and with antialiasing."""
    if plane.shape == shape[:2]:
        return plane
    return np.asarray(Image.fromarray(plane).resize((shape[1], shape[0]), Image.Resampling.BILINEAR))


def convert_to_grayscale(images: np.ndarray) -> np.ndarray:
    """Return the float32 luma of images whose last axis has 1 or 3 channels, without that axis."""
    if images.shape[-1] == 1:
        return copy_as_float32(images[..., 0])
    red, green, blue = np.moveaxis(images, -1, 0)
    return copy_as_float32(red * LUMA_WEIGHTS[0] + green * LUMA_WEIGHTS[1] + blue * LUMA_WEIGHTS[2])
