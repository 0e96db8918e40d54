"""Detecting and removing the ruled lines of lined or squared paper.

The detector is a small Hough transform: it samples a few columns, shears them by each candidate slope, and counts the
samples with ink in each row. Vertical lines are the horizontal lines of the transposed plane.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from nearkin.features.handwriting.filters import compute_quantile
from nearkin.features.handwriting.stroke_statistics import (
    estimate_stroke_contrast,
    estimate_stroke_mass,
    get_stroke_mask,
)
from nearkin.features.images.conversion import copy_as_float32
from nearkin.runtime.jit import kernel

SLOPES = sorted(np.linspace(-0.12, 0.12, 25), key=abs)  # rows per column, up to 7 degrees; ties go to the flattest
SAMPLE_COUNT = 32  # columns
MIN_SAMPLE_CONTRAST = 0.08  # relative to the maximum
MIN_SCORED_TENTHS = 7  # a row adds to a slope's score if more than this many tenths of its samples have ink
MIN_LINE_COVERAGE = 0.72  # the fraction of samples with ink
MIN_CONTINUOUS_CONTRAST = 0.35  # relative to the line's median
MIN_CONTINUOUS_FRACTION = 0.85
MIN_REMAINING_CONTRAST = 0.3  # if less remains without the lines, they are the character
MAX_LIGHT_LINE_MASS = 0.45  # relative to a stroke's
OVERHANG_DIVISOR = 12  # a ruled line extends past the writing by this part of the side, at both ends


class Line(NamedTuple):
    """A nearly horizontal line."""

    first_row: int  # in the middle column
    last_row: int
    slope: float
    mass: float  # the ink in its cross-section
    spans_image: bool  # it runs from the left edge to the right edge, and touches neither of the other edges


def remove_ruled_lines(ink: np.ndarray) -> np.ndarray:
    """Remove long straight lines that are lighter than the writing, or that extend past it to both edges."""
    horizontal_lines = _detect_lines(ink)
    vertical_lines = _detect_lines(ink.T)
    if not (horizontal_lines or vertical_lines):
        return ink
    writing = _erase_line_grid(ink, horizontal_lines, vertical_lines)
    if writing.max() < MIN_REMAINING_CONTRAST * ink.max():
        return ink
    stroke_contrast = estimate_stroke_contrast(writing)
    stroke_mask = get_stroke_mask(writing, stroke_contrast)
    stroke_mass = estimate_stroke_mass(writing, stroke_contrast)
    return _erase_line_grid(
        ink,
        _select_ruled_lines(horizontal_lines, stroke_mask, stroke_mass),
        _select_ruled_lines(vertical_lines, stroke_mask.T, stroke_mass),
    )


def _select_ruled_lines(lines: list[Line], stroke_mask: np.ndarray, stroke_mass: float) -> list[Line]:
    width = stroke_mask.shape[1]
    margin = 1 + width // OVERHANG_DIVISOR
    stroke_columns = np.flatnonzero(stroke_mask.any(axis=0))
    stroke_rows = np.flatnonzero(stroke_mask.any(axis=1))
    has_margins = stroke_columns[0] >= margin and stroke_columns[-1] < width - margin and width > np.ptp(stroke_rows)
    return [
        line for line in lines if line.mass < MAX_LIGHT_LINE_MASS * stroke_mass or (line.spans_image and has_margins)
    ]


def _detect_lines(ink: np.ndarray) -> list[Line]:
    """Return the nearly horizontal lines that cross most of the plane."""
    height, width = ink.shape
    columns, shifts = _get_sampling_pattern(width)
    threshold = np.float32(MIN_SAMPLE_CONTRAST * ink.max())
    slope_index, ink_counts, sheared = _find_best_slope(copy_as_float32(ink[:, columns]), shifts, threshold)
    is_line_row = ink_counts > MIN_LINE_COVERAGE * SAMPLE_COUNT
    if not is_line_row.any():
        return []
    lines = []
    run_labels, _ = ndimage.label(is_line_row)
    for (rows,) in ndimage.find_objects(run_labels):
        # A straight stroke ends or fades, whereas a ruled line keeps its contrast.
        peaks = sheared[:, rows].max(axis=1)
        is_continuous = peaks > MIN_CONTINUOUS_CONTRAST * compute_quantile(peaks, 0.5)
        if is_continuous.mean() > MIN_CONTINUOUS_FRACTION:
            line = Line(
                first_row=rows.start,
                last_row=rows.stop - 1,
                slope=SLOPES[slope_index],
                mass=compute_quantile(sheared[:, rows].sum(axis=1), 0.5),
                spans_image=bool(is_continuous.all()) and rows.start > 0 and rows.stop < height,
            )
            lines.append(line)
    return lines


@lru_cache
def _get_sampling_pattern(width: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the sampled columns, and the row shift of each for each slope."""
    columns = np.linspace(0, width - 1, SAMPLE_COUNT).round().astype(int)
    return columns, np.round(np.outer(SLOPES, columns - width / 2)).astype(int)


@kernel(allocates=True)
def _find_best_slope(samples: np.ndarray, shifts: np.ndarray, threshold: float) -> tuple[int, np.ndarray, np.ndarray]:
    """Find the slope that aligns the most ink in `samples`, of shape (height, SAMPLE_COUNT).

    Return its index, the number of samples with ink in each sheared row, and the sheared samples, transposed.
    """
    height = len(samples)
    dilated_mask = np.zeros((SAMPLE_COUNT, height + 2), np.uint8)  # index 0 is row -1
    for row in range(height):
        for sample in range(SAMPLE_COUNT):
            for dilated_row in range(row, row + 3):
                dilated_mask[sample, dilated_row] |= samples[row, sample] > threshold
    ink_counts = np.zeros((len(shifts), height), np.uint8)
    best_index = 0
    best_score = 0.0
    for slope_index in range(len(shifts)):
        for sample in range(SAMPLE_COUNT):
            shift = shifts[slope_index, sample] + 1
            source = dilated_mask[sample, max(shift, 0) :]
            target = ink_counts[slope_index, max(-shift, 0) :]
            for row in range(min(len(source), len(target))):
                target[row] += source[row]
        score = 0.0
        for count in ink_counts[slope_index]:
            score += max(10 * count - MIN_SCORED_TENTHS * SAMPLE_COUNT, 0)
        if score > best_score:
            best_index = slope_index
            best_score = score
    sheared = np.zeros((SAMPLE_COUNT, height), np.float32)
    for sample in range(SAMPLE_COUNT):
        shift = shifts[best_index, sample]
        for row in range(max(-shift, 0), min(height - shift, height)):
            sheared[sample, row] = samples[row + shift, sample]
    return best_index, ink_counts[best_index], sheared


def _erase_line_grid(ink: np.ndarray, horizontal_lines: list[Line], vertical_lines: list[Line]) -> np.ndarray:
    return _erase_lines(_erase_lines(ink, horizontal_lines).T, vertical_lines).T


def _erase_lines(ink: np.ndarray, lines: list[Line]) -> np.ndarray:
    """Cap each line's pixels by interpolation between the rows above and below it, which keeps crossing strokes."""
    height, width = ink.shape
    padded = np.pad(ink, ((1, 1), (0, 0)))
    columns = np.arange(width)
    for line in lines:
        shifts = np.round(line.slope * (columns - width / 2)).astype(int)
        rows = np.clip(np.arange(line.first_row, line.last_row + 3)[:, None] + shifts, 0, height + 1)
        band = padded[rows, columns]
        top_weights = np.linspace(1, 0, len(rows))[:, None]
        padded[rows, columns] = np.minimum(band, top_weights * band[0] + (1 - top_weights) * band[-1])
    return padded[1:-1]
