"""Moment normalization of a character's position, slant, size and stroke width.

The ink is resampled onto a canvas of twice the output resolution, dilated or eroded there, and then downsampled.
Lengths are in canvas pixels. Stored models depend on every constant here.
"""

import numpy as np
from numpy import float32

from nearkin.features.images.loops import fill_zeros
from nearkin.features.images.moments import compute_moments
from nearkin.runtime.jit import jit_inline, kernel

OUTPUT_SIDE = 32
CANVAS_SIDE = 2 * OUTPUT_SIDE
CANVAS_CENTER = CANVAS_SIDE // 2
CANVAS_MARGIN = 2
TARGET_STD = 11.6  # of the ink along its longer axis
MIN_STROKE_WIDTH = 6.5
MAX_STROKE_WIDTH = 8.5
MAX_STRETCH = 1.5  # of the shorter axis; any more makes a 1 with an upstroke resemble a 7
SLANT_CORRECTION = 0.85  # the remainder of a character's slant is part of its shape
SKEWNESS_CORRECTION = 0.12  # expands the dense side of an asymmetric character, per unit of skewness
MAX_SKEWNESS = 1.4  # keeps that warp monotonic

# Most of the variance that the stroke width contributes is replaced by that of a standard stroke.
STROKE_VARIANCE_DIVISOR = 20
MIN_REMAINING_VARIANCE = 0.25
STANDARD_STROKE_VARIANCE = 0.021  # relative to the larger variance
MIN_STROKE_VARIANCE = 0.1

MAX_SAMPLE_SPACING = 1.25  # in source pixels, so that no thin stroke is missed
MAX_BLURRED_SCALE = 0.3  # source pixels per canvas pixel, below which the edges are sharpened
SHARPENING_OFFSET = 0.15
SHARPENING_MAX = 0.775
DIAGONAL_WEIGHT = 0.41  # about √2 - 1, which makes a 3 × 3 structuring element approximate a disk


@kernel(allocates=True, fastmath=True)
def normalize_poses(ink_maps: np.ndarray, back_slant_tolerance: float) -> np.ndarray:
    """Return uint8 images of shape (n, OUTPUT_SIDE, OUTPUT_SIDE), from float32 ink maps with values from 0 to 1."""
    output = np.zeros((len(ink_maps), OUTPUT_SIDE, OUTPUT_SIDE), np.uint8)
    canvas = np.zeros((CANVAS_SIDE, CANVAS_SIDE), float32)
    workspace = np.zeros((CANVAS_SIDE, CANVAS_SIDE), float32)
    for image_index in range(len(ink_maps)):
        _resample_ink(ink_maps[image_index], back_slant_tolerance, canvas)
        stroke_width = _estimate_stroke_width(canvas)
        if stroke_width:
            edge_shift = (min(max(stroke_width, MIN_STROKE_WIDTH), MAX_STROKE_WIDTH) - stroke_width) / 2
            for step in range(int(np.ceil(abs(edge_shift)))):
                radius = float32(min(abs(edge_shift) - step, 1.0))
                _dilate_or_erode(canvas, workspace, radius, float32(1 if edge_shift > 0 else -1))
            _downsample_canvas(canvas, output[image_index])
    return output


@jit_inline(fastmath=True)
def _resample_ink(ink: np.ndarray, back_slant_tolerance: float, canvas: np.ndarray) -> None:
    """Center, deskew and scale `ink` onto `canvas`. A narrow character is stretched partway toward a square."""
    center_y, center_x, slant, variance_y, variance_x = compute_moments(ink)
    slant -= min(max(slant, 0.0), back_slant_tolerance)
    slant *= SLANT_CORRECTION
    stroke_variance = _estimate_stroke_width(ink) ** 2 / STROKE_VARIANCE_DIVISOR
    variance_y = max(variance_y - stroke_variance, MIN_REMAINING_VARIANCE * variance_y)
    variance_x = max(variance_x - stroke_variance, MIN_REMAINING_VARIANCE * variance_x)
    stroke_variance = STANDARD_STROKE_VARIANCE * max(variance_y, variance_x) + MIN_STROKE_VARIANCE
    std_y = np.sqrt(variance_y + stroke_variance)
    std_x = np.sqrt(variance_x + stroke_variance)
    max_std = max(std_y, std_x)
    scale_y = max(np.sqrt(std_y * max_std), max_std / MAX_STRETCH) / TARGET_STD
    scale_x = max(np.sqrt(std_x * max_std), max_std / MAX_STRETCH) / TARGET_STD
    skewness_y, skewness_x = _compute_skewness(ink, center_y, center_x, slant, std_y, std_x)
    supersampling = int(max(scale_y, scale_x) / MAX_SAMPLE_SPACING) + 1
    for row in range(CANVAS_SIDE):
        fill_zeros(canvas[row])
    for subrow in range(CANVAS_MARGIN * supersampling, (CANVAS_SIDE - CANVAS_MARGIN) * supersampling):
        y = _warp_offset((subrow + 0.5) / supersampling - CANVAS_CENTER, skewness_y) * scale_y
        if -1 < center_y + y < len(ink):
            canvas_row = canvas[subrow // supersampling]
            for column in range(CANVAS_MARGIN, CANVAS_SIDE - CANVAS_MARGIN):
                for subcolumn in range(supersampling):
                    x = _warp_offset(column + (subcolumn + 0.5) / supersampling - CANVAS_CENTER, skewness_x) * scale_x
                    canvas_row[column] += _sample_bilinear(ink, center_y + y, center_x + slant * y + x)
    if max(scale_y, scale_x) < MAX_BLURRED_SCALE:
        for row in range(CANVAS_SIDE):
            for column in range(CANVAS_SIDE):
                lowered = max(canvas[row, column] - float32(SHARPENING_OFFSET), float32(0))
                canvas[row, column] = min(lowered, float32(SHARPENING_MAX))


@jit_inline
def _sample_bilinear(image: np.ndarray, y: float, x: float) -> float:
    """Interpolate `image` at (y, x), with zeros outside it."""
    height, width = image.shape
    if not (-1 < y < height and -1 < x < width):
        return 0.0
    top = int(y + 1) - 1
    left = int(x + 1) - 1
    value = 0.0
    for row in (top, top + 1):
        for column in (left, left + 1):
            if 0 <= row < height and 0 <= column < width:
                weight = (1 - abs(y - row)) * (1 - abs(x - column))
                value += weight * image[np.uint64(row), np.uint64(column)]
    return value


@jit_inline(fastmath=True)
def _compute_skewness(
    ink: np.ndarray, center_y: float, center_x: float, slant: float, std_y: float, std_x: float
) -> tuple[float, float]:
    """Return the standardized third moments along y and along the deskewed x."""
    mass = 1e-30
    moment_y = moment_x = 0.0
    for row in range(ink.shape[0]):
        y = row - center_y
        for column in range(ink.shape[1]):
            x = column - center_x - slant * y
            mass += ink[row, column]
            moment_y += ink[row, column] * y * y * y
            moment_x += ink[row, column] * x * x * x
    return moment_y / (mass * std_y**3), moment_x / (mass * std_x**3)


@jit_inline(fastmath=True)
def _warp_offset(offset: float, skewness: float) -> float:
    """Apply a quadratic warp that reduces `skewness` and keeps the centroid."""
    strength = SKEWNESS_CORRECTION * min(max(skewness, -MAX_SKEWNESS), MAX_SKEWNESS)
    return offset + strength * (offset * offset / TARGET_STD - TARGET_STD)


@jit_inline(fastmath=True, forceinline=False)
def _estimate_stroke_width(ink: np.ndarray) -> float:
    """Return twice the area over the perimeter. The perimeter is the total Roberts gradient, which tolerates blur."""
    area = gradient_sum = float32(0)
    for row in range(len(ink) - 1):
        upper = ink[row]
        lower = ink[row + 1]
        for column in range(len(upper) - 1):
            diagonal = lower[column + 1] - upper[column]
            antidiagonal = upper[column + 1] - lower[column]
            area += upper[column]
            gradient_sum += np.sqrt(diagonal * diagonal + antidiagonal * antidiagonal)
    return 2 * np.sqrt(2) * area / gradient_sum if gradient_sum else 0.0


@jit_inline(fastmath=True)
def _dilate_or_erode(canvas: np.ndarray, workspace: np.ndarray, radius: float, sign: float) -> None:
    """Dilate if `sign` is 1, or erode if it is -1, by a `radius` of at most one pixel."""
    for row in range(CANVAS_SIDE):
        for column in range(CANVAS_SIDE):
            workspace[row, column] = sign * canvas[row, column]
    for row in range(1, CANVAS_SIDE - 1):
        above = workspace[row - 1]
        middle = workspace[row]
        below = workspace[row + 1]
        target = canvas[row]
        for left in range(CANVAS_SIDE - 2):
            cross_max = max(middle[left], middle[left + 1], middle[left + 2], above[left + 1], below[left + 1])
            square_max = max(above[left], above[left + 2], below[left], below[left + 2], cross_max)
            disk_max = cross_max + float32(DIAGONAL_WEIGHT) * (square_max - cross_max)
            target[left + 1] += sign * radius * (disk_max - middle[left + 1])


@jit_inline(fastmath=True)
def _downsample_canvas(canvas: np.ndarray, output: np.ndarray) -> None:
    """Average 2 × 2 pixels, and scale so that the canvas's maximum is 255."""
    max_value = float32(1e-20)
    for row in range(CANVAS_SIDE):
        for column in range(CANVAS_SIDE):
            max_value = max(max_value, canvas[row, column])
    for row in range(OUTPUT_SIDE):
        upper = canvas[2 * row]
        lower = canvas[2 * row + 1]
        for column in range(OUTPUT_SIDE):
            total = upper[2 * column] + upper[2 * column + 1] + lower[2 * column] + lower[2 * column + 1]
            output[row, column] = np.uint8(total * (255 / 4 / max_value) + 0.5)
