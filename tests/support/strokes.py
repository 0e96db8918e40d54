"""Synthetic pen strokes, and images of them. A stroke is an array of (x, y) points; a glyph is 1 unit high."""

import numpy as np
from PIL import Image, ImageDraw

POINTS_PER_ARC = 24
MARGIN = 0.3
SUPERSAMPLING_FACTOR = 2
PAPER_COLOR = [235, 228, 210]
INK_COLOR = [40, 50, 120]


def make_arc(center_x, center_y, radius_x, radius_y, start_degrees, stop_degrees):
    angles = np.radians(np.linspace(start_degrees, stop_degrees, POINTS_PER_ARC))
    return np.c_[center_x + radius_x * np.cos(angles), center_y + radius_y * np.sin(angles)].tolist()


GLYPHS = {
    "0": [make_arc(0.3, 0.5, 0.3, 0.5, -90, 275)],
    "1": [[(0.08, 0), (0, 1)]],
    "2": [[*make_arc(0.3, 0.27, 0.28, 0.27, 190, 400), (0, 1), (0.65, 1)]],
    "3": [make_arc(0.25, 0.24, 0.28, 0.24, 210, 450) + make_arc(0.25, 0.74, 0.33, 0.26, -90, 140)],
    "4": [[(0.1, 0), (0, 0.55), (0.65, 0.55)], [(0.55, 0), (0.5, 1)]],
    "5": [[(0.1, 0), *make_arc(0.25, 0.7, 0.33, 0.3, -125, 140)], [(0.2, 0), (0.65, 0)]],
    "6": [make_arc(0.5, 0.7, 0.5, 0.7, 270, 180) + make_arc(0.29, 0.73, 0.29, 0.27, 180, -170)],
    "7": [[(0, 0), (0.6, 0), (0.2, 1)]],
    "8": [make_arc(0.3, 0.23, 0.24, 0.23, 0, 360), make_arc(0.3, 0.73, 0.3, 0.27, 0, 360)],
    "9": [make_arc(0.28, 0.25, 0.28, 0.25, 0, 360), [(0.57, 0.1), (0.5, 1)]],
    ".": [[(0, 0.97), (0.01, 0.98)]],
    "-": [[(0, 0.5), (0.4, 0.5)]],
    "★": [[(0.2, 1), (0.5, 0), (0.8, 1), (0, 0.38), (1, 0.38), (0.2, 1)]],
    "△": [[(0.5, 0), (1, 1), (0, 1), (0.5, 0)]],
    "川": [[(0.1, 0), (0.1, 0.6), (0, 1)], [(0.5, 0.1), (0.5, 0.85)], [(0.95, 0), (0.95, 1)]],
    "#": [[(0.4, 0), (0.25, 1)], [(0.75, 0), (0.6, 1)], [(0, 0.33), (1, 0.33)], [(0, 0.67), (1, 0.67)]],
}


def lay_out_glyphs(glyphs, spacing=0.25):
    """Return the strokes of `glyphs`, arranged from left to right."""
    strokes = []
    left = 0.0
    for glyph in glyphs:
        glyph_strokes = [np.array(stroke, float) for stroke in glyph]
        min_x = min(stroke[:, 0].min() for stroke in glyph_strokes)
        strokes += [stroke + np.array([left - min_x, 0]) for stroke in glyph_strokes]
        left = max(stroke[:, 0].max() for stroke in strokes) + spacing
    return strokes


def write_text(text, spacing=0.25):
    return lay_out_glyphs([GLYPHS[character] for character in text], spacing)


def jitter_strokes(strokes, seed, amount=0.04):
    """Apply a random shear, warp and offset, like the variation between two samples of one writer."""
    rng = np.random.default_rng(seed)
    shear = np.eye(2) + rng.normal(0, 2 * amount, (2, 2))
    warp = rng.normal(0, amount, (2, 2))
    return [stroke @ shear + np.sin(5 * stroke) @ warp + rng.normal(0, amount / 3, 2) for stroke in strokes]


def make_scribble(seed):
    """Return one stroke of random loops, which resembles no character."""
    rng = np.random.default_rng(seed)
    time = np.linspace(0, 1, 200)[:, None, None]
    points = np.sin(rng.uniform(8, 40, (3, 2)) * time + rng.uniform(0, 7, (3, 2))).sum(axis=1)
    return [(points - points.min(axis=0)) / np.ptp(points, axis=0)]


def render_strokes(strokes, height=100, pen_width=0.06):
    """Return a uint8 grayscale image, black on white, in which a glyph is `height` pixels high."""
    points = np.vstack(strokes)
    origin = points.min(axis=0) - MARGIN
    size = (points.max(axis=0) + MARGIN - origin) * SUPERSAMPLING_FACTOR * height
    image = Image.new("L", tuple(size.astype(int).tolist()), 255)
    draw = ImageDraw.Draw(image)
    line_width = SUPERSAMPLING_FACTOR * pen_width * height
    for stroke in strokes:
        vertices = [tuple(point) for point in (stroke - origin) * SUPERSAMPLING_FACTOR * height]
        draw.line(vertices, 0, round(line_width), "curve")
        for endpoint in vertices[0], vertices[-1]:
            draw.circle(endpoint, line_width / 2, 0)
    return np.asarray(image.reduce(SUPERSAMPLING_FACTOR))


def render_photo(strokes, seed=0):
    """Return a uint8 RGB image: blue ink on noisy, unevenly lit paper."""
    ink = 1 - render_strokes(strokes, pen_width=0.045)[..., None] / 255
    illumination = np.linspace(0.95, 0.55, ink.shape[1])[:, None]
    colors = illumination * ((1 - ink) * PAPER_COLOR + ink * INK_COLOR)
    return np.clip(np.random.default_rng(seed).normal(colors, 3), 0, 255).astype(np.uint8)
