"""Converting a decoded 8-bit image to the mode, size and white level that a schema requires."""

import numpy as np
from PIL import Image

from nearkin.data.schema import Schema

# An image is composited over black if more than this fraction of its visible pixels is at least this light.
_MIN_LIGHT_FRACTION = 0.9
_MIN_LIGHT_VALUE = 200
# Pillow first shrinks by an integer factor down to this multiple of the target size, which is faster and as sharp.
_REDUCING_GAP = 3


def resize_images(images: np.ndarray, schema: Schema, white: int) -> np.ndarray:
    """Convert an array of uint8 images, in which white has the value `white`, as their files would be converted."""
    return np.stack([convert_image(Image.fromarray(image), schema, white) for image in images])


def convert_image(image: Image.Image, schema: Schema, white: int) -> np.ndarray:
    """Return the opaque pixels of `image`, resized with its aspect ratio and padded to `schema.shape`.

    If `schema.shorter_side` is set, the image is only shrunk to that, and is not padded.
    """
    image = _remove_transparency(image)
    mode = "RGB" if len(schema.shape) == 3 else "L"
    if image.mode != mode:
        image = image.convert(mode)
    if white < schema.white:  # before resizing, whose rounding would merge the few levels
        image = image.point(lambda value: min(255, round(value * schema.white / white)))
    size = _compute_resized_size(image, schema)
    if size != image.size:
        image = image.resize(size, Image.Resampling.BILINEAR, reducing_gap=_REDUCING_GAP)
    pixels = np.array(image)
    if schema.shorter_side:
        # These go to features that accept any range, and that need every level of a dim photo.
        return pixels
    if white > schema.white:
        pixels = np.rint(pixels * (schema.white / white)).astype(np.uint8)
    return pixels if pixels.shape == schema.shape else _pad_image(pixels, schema.shape)


def _remove_transparency(image: Image.Image) -> Image.Image:
    """Composite `image` over white, or over black if it would be invisible on white."""
    if not image.has_transparency_data:
        return image
    image = image.convert("RGBA")
    histogram = np.array(image.convert("L").histogram(mask=image.getchannel("A")))
    is_light = histogram[_MIN_LIGHT_VALUE:].sum() > _MIN_LIGHT_FRACTION * histogram.sum()
    background = Image.new("RGB", image.size, "black" if is_light else "white")
    background.paste(image, mask=image)
    return background


def _compute_resized_size(image: Image.Image, schema: Schema) -> tuple[int, int]:
    if schema.shorter_side:
        scale = min(1.0, schema.shorter_side / min(image.size))
    else:
        scale = min(schema.shape[0] / image.height, schema.shape[1] / image.width)
    return max(1, round(image.width * scale)), max(1, round(image.height * scale))


def _pad_image(pixels: np.ndarray, target_shape: tuple[int, ...]) -> np.ndarray:
    """Center `pixels` on a background with the median color of their border."""
    border = np.concatenate([pixels[0], pixels[-1], pixels[:, 0], pixels[:, -1]])
    padded = np.full(target_shape, np.sort(border, axis=0)[len(border) // 2], np.uint8)
    height, width = pixels.shape[:2]
    top = (target_shape[0] - height) // 2
    left = (target_shape[1] - width) // 2
    padded[top : top + height, left : left + width] = pixels
    return padded
