"""Degradations of a character image: lighting, noise, ruled paper, frames, cropping and compression.

Each `render_*` function takes a uint8 grayscale image, black on white, and a random generator.
"""

import io

import numpy as np
from PIL import Image, ImageDraw
from scipy import ndimage

SUPERSAMPLING_FACTOR = 3


def _to_ink(image):
    return 1 - image / 255


def _to_uint8(intensities):
    return np.clip(intensities, 0, 255).round().astype(np.uint8)


def _simulate_photo(ink, rng, illumination=1.0, contrast=0.6, noise_std=3):
    intensities = 200 * illumination * (1 - contrast * ndimage.gaussian_filter(ink, 0.8))
    return _to_uint8(intensities[..., None] * [1, 0.95, 0.85] + rng.normal(0, noise_std, (*ink.shape, 1)))


def _make_gradient(shape, rng):
    """Return a linear gradient from -1 to 1 in a random direction."""
    angle = rng.uniform(0, 2 * np.pi)
    rows, columns = np.indices(shape)
    gradient = (rows - shape[0] / 2) * np.cos(angle) + (columns - shape[1] / 2) * np.sin(angle)
    return gradient / abs(gradient).max()


def _make_ruling(shape, rng, is_grid, line_width):
    image = Image.new("L", (SUPERSAMPLING_FACTOR * shape[1], SUPERSAMPLING_FACTOR * shape[0]))
    draw = ImageDraw.Draw(image)
    slope = rng.uniform(-0.05, 0.05)
    length = SUPERSAMPLING_FACTOR * max(shape)
    for offset in np.arange(rng.uniform(-0.3, 0), 1.2, 0.3 if is_grid else 0.4) * length:
        draw.line([(0, offset), (length, offset + slope * length)], 255, line_width)
        if is_grid:
            draw.line([(offset, 0), (offset - slope * length, length)], 255, line_width)
    return np.asarray(image.reduce(SUPERSAMPLING_FACTOR)) / 255


def _make_frame(shape, inset, width):
    frame = np.zeros(shape)
    frame[inset : shape[0] - inset, inset : shape[1] - inset] = 1
    frame[inset + width : -inset - width, inset + width : -inset - width] = 0
    return frame


def render_inverted(image, rng):
    return 255 - image


def render_chalk(image, rng):
    return 255 - _simulate_photo(_to_ink(image), rng, noise_std=8)


def render_dim_noisy(image, rng):
    return _simulate_photo(_to_ink(image), rng, illumination=0.3, contrast=0.5, noise_std=4)


def render_faint_pencil(image, rng):
    return _simulate_photo(
        _to_ink(image) * (0.75 + 0.25 * _make_gradient(image.shape, rng)), rng, contrast=0.15, noise_std=1.5
    )


def render_side_light(image, rng):
    return _simulate_photo(_to_ink(image), rng, 0.75 + 0.45 * _make_gradient(image.shape, rng), contrast=0.4)


def render_shadow(image, rng):
    return _simulate_photo(
        _to_ink(image), rng, 0.8 + 0.25 * np.tanh(20 * (_make_gradient(image.shape, rng) - rng.uniform(-0.4, 0.4)))
    )


def render_vignette(image, rng):
    rows, columns = np.indices(image.shape) / np.reshape(image.shape, (2, 1, 1)) - 0.5
    return _simulate_photo(_to_ink(image), rng, 1 - rows**2 - columns**2, contrast=0.5)


def render_ruled_paper(image, rng):
    return _simulate_photo(
        np.maximum(_to_ink(image), 0.5 * _make_ruling(image.shape, rng, is_grid=False, line_width=5)), rng
    )


def render_grid_paper(image, rng):
    return _simulate_photo(
        np.maximum(_to_ink(image), 0.4 * _make_ruling(image.shape, rng, is_grid=True, line_width=4)), rng
    )


def render_frame(image, rng):
    return _to_uint8(
        255 - 255 * np.maximum(0.6 * _to_ink(image), _make_frame(image.shape, rng.integers(8), rng.integers(1, 6)))
    )


def render_sheet_on_table(image, rng):
    sheet = Image.fromarray(_simulate_photo(np.pad(_to_ink(image), 15), rng))
    table = Image.new("RGB", (sheet.width + 50, sheet.height + 50), (60, 40, 30))
    table.paste(sheet, tuple(rng.integers(5, 45, 2).tolist()))
    return np.asarray(table.rotate(rng.uniform(-6, 6), Image.Resampling.BILINEAR, fillcolor=(60, 40, 30)))


def render_specks(image, rng):
    ink = np.pad(_to_ink(image), 40)
    return _simulate_photo(np.maximum(ink, ndimage.maximum_filter(rng.random(ink.shape) < 0.0004, 2)), rng)


def render_adjacent_character(image, rng):
    ink = _to_ink(image)
    last_column = np.flatnonzero(ink.any(0))[-1]
    ink[:, :10] = ink[:, last_column - 9 : last_column + 1]
    return _simulate_photo(ink, rng)


def render_tight_crop(image, rng):
    return image[ndimage.find_objects((image < 128).view(np.uint8))[0]]


def render_small_in_corner(image, rng):
    return _simulate_photo(np.pad(_to_ink(image), ((10, 330), (450, 20))), rng)


def render_thumbnail(image, rng):
    return np.asarray(Image.fromarray(_simulate_photo(_to_ink(image), rng)).reduce(6))


def render_red_on_green(image, rng):
    ink = _to_ink(image)[..., None]
    return _to_uint8(ink * [255, 0, 0] + (1 - ink) * [0, 130, 0])


def render_transparent(image, rng):
    return np.dstack([np.full_like(image, rng.choice([0, 255]))] * 3 + [255 - image])


def render_jpeg(image, rng):
    Image.fromarray(_simulate_photo(_to_ink(image), rng, contrast=0.4)).save(file := io.BytesIO(), "JPEG", quality=25)
    return np.asarray(Image.open(file))


SCENES = [
    render_inverted,
    render_chalk,
    render_dim_noisy,
    render_faint_pencil,
    render_side_light,
    render_shadow,
    render_vignette,
    render_ruled_paper,
    render_grid_paper,
    render_frame,
    render_sheet_on_table,
    render_specks,
    render_adjacent_character,
    render_tight_crop,
    render_small_in_corner,
    render_thumbnail,
    render_red_on_green,
    render_transparent,
    render_jpeg,
]
