"""Images as data URLs, so that a report needs no other file."""

import base64
import io

import numpy as np
from PIL import Image

from nearkin.workflow.images.metadata import rescale_to_uint8

MAX_LOSSLESS_SIDE = 64
MAX_THUMBNAIL_SIDE = 128


def encode_data_url(content: bytes, media_type: str) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def encode_thumbnail(pixels: np.ndarray, white: int) -> str:
    """Encode a small image losslessly, and a large one as a downscaled JPEG."""
    image = Image.fromarray(rescale_to_uint8(pixels, white))
    image_format = "png" if max(image.size) <= MAX_LOSSLESS_SIDE else "jpeg"
    image.thumbnail((MAX_THUMBNAIL_SIDE, MAX_THUMBNAIL_SIDE))
    stream = io.BytesIO()
    image.save(stream, image_format)
    return encode_data_url(stream.getvalue(), f"image/{image_format}")
