"""The polarity, size and stroke width of ink in training images, and rendering new ink to match them.

A model of raw pixels has no normalization step, so a drawing must resemble its training images before it is classified.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
lazy from PIL import Image
lazy from scipy import ndimage

STORED_KEYS = ("ground", "extent", "stroke")  # of background, extent and stroke_width in a model file
SOLID_INK_FRACTION = 0.25  # of the strongest ink: fainter pixels do not count toward the bounding box

MAX_SAMPLE_SIZE = 256
MIN_INK_CONTRAST = 0.2
BACKGROUND_TOLERANCE = 0.1
MIN_PLAIN_BORDER_FRACTION = 0.6

SUPERSAMPLING_FACTOR = 4  # strokes are dilated at this multiple of the model's resolution
MAX_RENDER_SIDE = 256
HAIRLINE_WIDTH = 1.5  # the width, in pixels, that is measured for an antialiased line of no width


@dataclass(frozen=True)
class InkStyle:
    """How ink appears in images that have a plain background.

    Attributes
    ----------
    background : float
        The background's intensity, from 0 for black to 1 for white.
    extent : float
        The longer side of the ink's bounding box, as a fraction of the image's longer side.
    stroke_width : float
        The width of a stroke, as a fraction of the bounding box's longer side.
    """

    background: float
    extent: float
    stroke_width: float

    @classmethod
    def from_images(cls, images: np.ndarray) -> Self | None:
        """Estimate the median style of uint8 `images`. Return None if they have no plain background in common."""
        intensities = images[:: 1 + len(images) // MAX_SAMPLE_SIZE] / 255
        if intensities.ndim == 4:
            intensities = intensities.mean(axis=3)
        edges = [intensities[:, 0], intensities[:, -1], intensities[:, :, 0], intensities[:, :, -1]]
        border = np.concatenate(edges, axis=1)
        background = float(np.median(border))
        plain_fraction = np.mean(abs(border - background) < BACKGROUND_TOLERANCE)
        inks = [ink / ink.max() for ink in abs(intensities - background) if ink.max() > MIN_INK_CONTRAST]
        if plain_fraction < MIN_PLAIN_BORDER_FRACTION or not inks:
            return None
        ink_sides = np.array([max(crop_to_ink(ink, SOLID_INK_FRACTION).shape) for ink in inks])
        stroke_widths = np.array([_estimate_stroke_width(ink) for ink in inks]) / ink_sides
        extent = float(np.median(ink_sides)) / max(intensities.shape[1:])
        return cls(background, extent, float(np.median(stroke_widths)))

    @classmethod
    def from_json(cls, stored: object) -> Self | None:
        """Invert `to_json`. Return None for any other value, since users can store arbitrary metadata."""
        if not isinstance(stored, dict):
            return None
        values = [stored.get(key) for key in STORED_KEYS]
        valid_values = [value for value in values if isinstance(value, float) and 0 <= value <= 1]
        return cls(*valid_values) if len(valid_values) == len(STORED_KEYS) else None

    def to_json(self) -> dict[str, float]:
        return dict(zip(STORED_KEYS, (self.background, self.extent, self.stroke_width), strict=True))

    def render_ink(self, ink: np.ndarray, target_shape: tuple[int, ...]) -> np.ndarray:
        """Render `ink` (0 to 1) in this style, centered by mass, as grayscale with `target_shape`'s aspect ratio."""
        target_side = max(target_shape[:2])
        supersampling = min(SUPERSAMPLING_FACTOR, MAX_RENDER_SIDE / target_side)
        canvas_shape = np.ceil(np.array(target_shape[:2]) * supersampling).astype(int)
        ink = self._resize_and_dilate(crop_to_ink(ink, SOLID_INK_FRACTION), canvas_shape, target_side)

        centering_offset = np.round(canvas_shape / 2 - ndimage.center_of_mass(ink))
        top, left = np.clip(centering_offset, 0, canvas_shape - ink.shape).astype(int)
        coverage = np.zeros(canvas_shape)
        coverage[top : top + ink.shape[0], left : left + ink.shape[1]] = ink / ink.max()
        foreground = 1.0 if self.background < 0.5 else 0.0
        return np.rint(255 * (self.background + coverage * (foreground - self.background))).astype(np.uint8)

    def _resize_and_dilate(self, ink: np.ndarray, canvas_shape: np.ndarray, target_side: int) -> np.ndarray:
        ink_side = self.extent * canvas_shape.max()
        # stroke_width was measured with the blur of antialiasing, which downsampling will add to this image again.
        blur_width = HAIRLINE_WIDTH * canvas_shape.max() / target_side
        target_width = np.sqrt(max((ink_side * self.stroke_width) ** 2 - blur_width**2, 0))
        current_width = ink_side * _estimate_stroke_width(ink) / max(ink.shape)
        dilation = min(max(0, round(target_width - current_width)), canvas_shape.min() - 1)

        scale = min((np.minimum(ink_side, canvas_shape) - dilation) / ink.shape)
        height, width = (max(1, int(length * scale)) for length in ink.shape)
        resized = np.asarray(Image.fromarray(ink).resize((width, height), Image.Resampling.BILINEAR))
        padded = np.pad(resized, (dilation // 2, dilation - dilation // 2))
        return ndimage.maximum_filter(padded, dilation + 1)


def crop_to_ink(ink: np.ndarray, min_fraction: float = 0) -> np.ndarray:
    """Crop to the bounding box of the pixels above `min_fraction` of the maximum."""
    mask = ink > min_fraction * ink.max()
    row_indices = np.flatnonzero(mask.any(axis=1))
    column_indices = np.flatnonzero(mask.any(axis=0))
    return ink[row_indices[0] : row_indices[-1] + 1, column_indices[0] : column_indices[-1] + 1]


def estimate_stroke_length(ink: np.ndarray) -> float:
    """Estimate the total length of all strokes in pixels: half of their perimeter."""
    gradient_magnitudes = np.hypot(*np.gradient(np.pad(ink, 2)))
    return float(gradient_magnitudes.sum()) / 2


def _estimate_stroke_width(ink: np.ndarray) -> float:
    return float(ink.sum()) / estimate_stroke_length(ink)
