"""Synthetic digits that supplement a training set with the handwriting styles that it lacks.

A training set reflects its writers: MNIST has almost no continental 1, with a long flag, and no square digits. The
templates in `digit_glyphs` are randomly distorted and rendered, and their features join the fit of `Discriminants`.
They are never added to the index, so every neighbor is still a real training image.
"""

from functools import lru_cache
from itertools import cycle, islice

import numpy as np
from PIL import Image, ImageDraw

from nearkin.features.handwriting.digit_glyphs import GLYPHS
from nearkin.features.handwriting.normalize import PRESET_BACK_SLANT_TOLERANCE, NormalizeInk
from nearkin.features.handwriting.strokes import StrokeDirections
from nearkin.features.scaling import normalize_rows

DIGIT_COUNT = len(GLYPHS)
MIN_SAMPLE_COUNT = 200  # about four per template
MAX_SAMPLE_COUNT = 3000
MIN_CENTROID_CORRELATION = 0.4

CORNER_CUTTING_ITERATIONS = 3
GLYPH_HEIGHT = 10
# Distortions, in units of the glyph's height.
WIDTH_SCALE_RANGE = (0.75, 1.3)
SLANT_STD = 0.15
ROTATION_STD = 0.06
STROKE_OFFSET_STD = 0.012
WARP_WAVE_COUNT = 4
WARP_FREQUENCY_STD = 4  # radians per height
WARP_AMPLITUDE_STD = 0.025

CANVAS_SIDE = 96
CANVAS_GLYPH_SIZE = 72
PEN_WIDTH_RANGE = (3, 16)  # canvas pixels
DOWNSAMPLING_FACTOR = 3


def generate_style_rows(rows: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """Return synthetic rows and their labels, or None unless `rows` are the stroke features of the ten digits."""
    digit_labels = _match_digits_to_classes(rows, labels)
    if digit_labels is None:
        return None
    style_rows, digits = _compute_digit_features(min(max(len(rows), MIN_SAMPLE_COUNT), MAX_SAMPLE_COUNT))
    return style_rows, digit_labels[digits]


def _match_digits_to_classes(rows: np.ndarray, labels: np.ndarray) -> np.ndarray | None:
    """Return the label of each digit, found by appearance: labels 0 to 9 need not be digits, nor the reverse."""
    classes, class_indices = np.unique(labels, return_inverse=True)
    if len(classes) != DIGIT_COUNT:
        return None
    digit_rows, digits = _compute_digit_features(MIN_SAMPLE_COUNT)
    if rows.shape[1] != digit_rows.shape[1] or rows.dtype != digit_rows.dtype:
        return None
    correlations = (
        _compute_centroid_directions(digit_rows, digits) @ _compute_centroid_directions(rows, class_indices).T
    )
    best_class_indices = correlations.argmax(axis=1)
    is_one_to_one = len(set(best_class_indices)) == DIGIT_COUNT
    if not is_one_to_one or correlations.max(axis=1).min() < MIN_CENTROID_CORRELATION:
        return None
    return classes[best_class_indices]


def _compute_centroid_directions(rows: np.ndarray, class_indices: np.ndarray) -> np.ndarray:
    """Return the unit vector from the mean of the class centroids to each centroid."""
    centroids = np.array([rows[class_indices == index].mean(axis=0) for index in range(DIGIT_COUNT)])
    return normalize_rows(centroids - centroids.mean(axis=0))


@lru_cache(maxsize=4)
def _compute_digit_features(sample_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the stroke features and the digits of synthetic images, cycling through the templates."""
    rng = np.random.default_rng(0)
    templates = [
        (digit, [_parse_stroke(stroke) for stroke in strokes])
        for digit, styles in GLYPHS.items()
        for strokes in styles.values()
    ]
    images = []
    digits = []
    for digit, strokes in islice(cycle(templates), sample_count):
        distorted = _distort_glyph(strokes, rng)
        digits.append(digit)
        images.append(_render_glyph(distorted, pen_width=int(rng.integers(*PEN_WIDTH_RANGE))))
    normalized = NormalizeInk(back_slant_tolerance=PRESET_BACK_SLANT_TOLERANCE).transform(np.array(images))
    return StrokeDirections().transform(normalized), np.array(digits)


def _parse_stroke(stroke: str) -> np.ndarray:
    """Return closely spaced points of shape (n, 2), in units of the glyph's height."""
    stroke_type, *coordinates = stroke.split()
    points = np.array([coordinate.split(",") for coordinate in coordinates], float) / GLYPH_HEIGHT
    for _ in range(CORNER_CUTTING_ITERATIONS):
        starts = points[:-1]
        differences = np.diff(points, axis=0)
        # Chaikin's algorithm replaces each corner by two points. A polyline keeps its corners, and is only subdivided.
        fractions = np.array([0.25, 0.75] if stroke_type == "C" else [0, 0.5])
        inner_points = starts[:, None] + fractions[:, None] * differences[:, None]
        points = np.vstack([points[:1], inner_points.reshape(-1, 2), points[-1:]])
    return points


def _distort_glyph(strokes: list[np.ndarray], rng: np.random.Generator) -> list[np.ndarray]:
    """Apply one smooth random warp and one random linear map to all strokes, and a small offset to each."""
    frequencies = rng.normal(0, WARP_FREQUENCY_STD, (2, WARP_WAVE_COUNT))
    phases = rng.uniform(0, 2 * np.pi, WARP_WAVE_COUNT)
    amplitudes = rng.normal(0, WARP_AMPLITUDE_STD, (WARP_WAVE_COUNT, 2))
    linear_map = np.array(
        [[rng.uniform(*WIDTH_SCALE_RANGE), rng.normal(0, ROTATION_STD)], [rng.normal(0, SLANT_STD), 1]]
    )
    offsets = rng.normal(0, STROKE_OFFSET_STD, (len(strokes), 2))
    return [
        (points + np.sin(points @ frequencies + phases) @ amplitudes) @ linear_map + offset
        for points, offset in zip(strokes, offsets, strict=True)
    ]


def _render_glyph(strokes: list[np.ndarray], pen_width: int) -> np.ndarray:
    """Return a 32 × 32 image, white on black."""
    all_points = np.vstack(strokes)
    center = (all_points.min(axis=0) + all_points.max(axis=0)) / 2
    scale = CANVAS_GLYPH_SIZE / np.ptp(all_points, axis=0).max()
    canvas = Image.new("L", (CANVAS_SIDE, CANVAS_SIDE))
    draw = ImageDraw.Draw(canvas)
    for points in strokes:
        pixels = ((points - center) * scale + CANVAS_SIDE / 2).tolist()
        draw.line(pixels, fill=255, width=pen_width)
        for pixel in pixels:  # round caps and joins
            draw.circle(pixel, (pen_width - 1) / 2, fill=255)
    return np.asarray(canvas.reduce(DOWNSAMPLING_FACTOR))
