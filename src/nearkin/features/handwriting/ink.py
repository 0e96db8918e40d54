"""Separating ink from background, for either polarity and under uneven illumination.

An ink map is a float32 plane from 0 for background to 1 for a stroke. Stored models depend on every constant here.
"""

import threading
from contextlib import nullcontext

import numpy as np
from PIL import Image
from scipy import ndimage

from nearkin.features.handwriting.clutter import remove_clutter
from nearkin.features.handwriting.filters import apply_closing, compute_quantile
from nearkin.features.images.conversion import ImageLike, convert_to_grayscale, resize_plane, validate_image

WORKING_SIDE = 256  # a larger image is downsampled until its shorter side is below twice this
MAX_WORKING_ASPECT_RATIO = 16
MAX_CLEAN_SIDE = 32  # an image up to this size with a constant background is assumed to have no clutter
MIN_CONTRAST = 0.03  # of ink, relative to the image's maximum
MIN_LUMA_RANGE_RATIO = 0.25  # below this fraction of the widest channel range, that channel replaces the luma
MIN_BACKGROUND_FRACTION = 0.3
MIN_BORDER_BACKGROUND_FRACTION = 0.4

NOISE_SAMPLE_ROWS = 24
MAX_NOISE_LAG = 3
NOISE_QUANTILE = 0.2
NOISE_QUANTILE_PER_STD = 0.62  # that quantile of the absolute second differences of unit Gaussian noise
MAX_UNSMOOTHED_NOISE = 0.02  # relative to the image's range
BASE_SMOOTHING_SIGMA = 0.6
PIXELS_PER_SMOOTHING_SIGMA = 500
MIN_INK_NOISE_STDS = 8
SUBTRACTED_NOISE_STDS = 3
BIAS_SAMPLE_SIDE = 64
BIAS_QUANTILE = 0.3
MAX_BIAS_FRACTION = 0.5

COARSE_SIDE = 48  # the background is estimated at about this resolution
MIN_COARSE_SIDE = 16
MAX_WINDOW_FRACTION = 0.45  # of the image's side; wider strokes are taken for background
MAX_UNIFORM_BACKGROUND_RANGE = 0.2  # relative to the contrast of the ink
MIN_BORDER_INK_CONTRAST = 0.4
MAX_BORDER_INK_FRACTION = 0.85
MIN_THIN_STROKE_ENERGY = 0.6  # of the smallest window's response, relative to the medium window's

MEDIAN_SAMPLE_SIDE = 16
MEDIAN_WINDOW_SIZE = 7
POLARITY_WEIGHTS = (1, 0.01, 0.001)  # of the responses to the small, medium and large windows
MAX_DECISIVE_POLARITY_RATIO = 0.6

# On images this small the work holds the GIL most of the time, so concurrent threads would only contend for it.
MAX_SERIALIZED_PIXELS = 64 * 64
_small_image_lock = threading.Lock()


def find_ink(picture: ImageLike) -> np.ndarray:
    """Return the ink of one image of handwriting, from 0 for background to 1, as float32 of shape (height, width).

    Uneven illumination, frames, ruled lines and specks are removed. A blank image gives zeros.
    """
    image = validate_image(picture)
    [ink] = extract_ink(downsample_image(image)[None])
    return resize_plane(ink, image.shape).copy()


def extract_ink(images: np.ndarray) -> np.ndarray:
    """Return the ink maps of images of shape (n, height, width, channels)."""
    planes = _select_contrast_planes(images)
    if max(planes.shape[1:]) <= MAX_CLEAN_SIDE:
        ink_maps, is_clean = _extract_from_constant_background(planes)
    else:
        ink_maps = np.empty_like(planes)
        is_clean = np.zeros(len(planes), bool)
    remaining_indices = np.flatnonzero(~is_clean)
    is_serialized = len(remaining_indices) > 0 and planes[0].size <= MAX_SERIALIZED_PIXELS
    with _small_image_lock if is_serialized else nullcontext():
        for index in remaining_indices:
            ink_maps[index] = _extract_from_uneven_background(planes[index])
    return ink_maps


def downsample_image(image: np.ndarray) -> np.ndarray:
    """Reduce an image of shape (height, width, channels) to the working size by an integer factor."""
    shorter_side, longer_side = sorted(image.shape[:2])
    factor = max(shorter_side // WORKING_SIDE, longer_side // (MAX_WORKING_ASPECT_RATIO * WORKING_SIDE))
    if factor < 2:
        return image
    return np.dstack([_downsample_plane(plane.astype(np.float32), factor) for plane in np.moveaxis(image, 2, 0)])


def _downsample_plane(plane: np.ndarray, factor: int) -> np.ndarray:
    return plane if factor == 1 else np.asarray(Image.fromarray(plane).reduce(factor))


def _subsample_plane(plane: np.ndarray, max_side: int) -> np.ndarray:
    return plane[:: 1 + plane.shape[0] // max_side, :: 1 + plane.shape[1] // max_side]


def _get_border(planes: np.ndarray) -> np.ndarray:
    return np.concatenate([planes[..., 0, :], planes[..., -1, :], planes[..., 0], planes[..., -1]], axis=-1)


def _select_contrast_planes(images: np.ndarray) -> np.ndarray:
    """Return each image's luma or, if ink and background have nearly equal luma, its channel of widest range."""
    planes = convert_to_grayscale(images)
    if images.shape[3] == 3:
        for plane, image in zip(planes, images, strict=True):
            ranges = [float(channel.max()) - float(channel.min()) for channel in np.moveaxis(image, 2, 0)]
            if np.ptp(plane) < MIN_LUMA_RANGE_RATIO * max(ranges):
                plane[:] = image[..., np.argmax(ranges)]
    return planes


def _extract_from_constant_background(planes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return ink maps that assume a background at exactly the minimum or maximum, and a mask of where that holds."""
    minima = planes.min(axis=(1, 2), keepdims=True)
    maxima = planes.max(axis=(1, 2), keepdims=True)
    ink_maps = (planes - minima) / np.where(maxima > minima, maxima - minima, 1)
    borders = _get_border(ink_maps)
    light_fractions = (borders == 1).mean(axis=1)
    dark_fractions = (borders == 0).mean(axis=1)
    has_light_background = light_fractions > dark_fractions
    ink_maps[has_light_background] = 1 - ink_maps[has_light_background]
    has_constant_background = (ink_maps == 0).mean(axis=(1, 2)) > MIN_BACKGROUND_FRACTION
    has_constant_border = np.maximum(light_fractions, dark_fractions) > MIN_BORDER_BACKGROUND_FRACTION
    has_contrast = (maxima - minima >= MIN_CONTRAST * abs(maxima)).ravel()
    return ink_maps, has_constant_background & has_constant_border & has_contrast


def _extract_from_uneven_background(plane: np.ndarray) -> np.ndarray:
    noise_std = _estimate_noise_std(plane)
    if noise_std > MAX_UNSMOOTHED_NOISE * np.ptp(plane):
        plane = ndimage.gaussian_filter(plane, BASE_SMOOTHING_SIGMA + min(plane.shape) / PIXELS_PER_SMOOTHING_SIGMA)
        noise_std = _estimate_noise_std(plane)
    contrast = _subtract_background(plane)
    # The background estimate follows local extremes, so noise gives the contrast a positive bias.
    bias = compute_quantile(_subsample_plane(contrast, BIAS_SAMPLE_SIDE), BIAS_QUANTILE)
    bias = min(max(bias, 0), MAX_BIAS_FRACTION * float(contrast.max()))
    if contrast.max() <= bias + max(MIN_INK_NOISE_STDS * noise_std, MIN_CONTRAST * abs(plane).max()):
        return np.zeros_like(plane)
    return remove_clutter(np.maximum(contrast - bias - SUBTRACTED_NOISE_STDS * noise_std, 0))


def _estimate_noise_std(plane: np.ndarray) -> float:
    """Estimate the noise from a low quantile of second differences, which illumination and strokes barely affect."""
    rows = plane[:: 1 + len(plane) // NOISE_SAMPLE_ROWS]
    lag = min(MAX_NOISE_LAG, plane.shape[1] // MIN_COARSE_SIDE)
    if not lag:
        return 0.0
    second_differences = rows[:, 2 * lag :] - 2 * rows[:, lag:-lag] + rows[:, : -2 * lag]
    return compute_quantile(abs(second_differences), NOISE_QUANTILE) / NOISE_QUANTILE_PER_STD


def _subtract_background(plane: np.ndarray) -> np.ndarray:
    """Return each pixel's contrast with the local background, signed so that ink is positive."""
    factor = max(1, min(max(plane.shape) // COARSE_SIDE, min(plane.shape) // MIN_COARSE_SIDE))
    coarse = _downsample_plane(plane, factor)
    max_window_size = MAX_WINDOW_FRACTION * min(max(coarse.shape), 2 * min(coarse.shape))
    window_sizes = [max(round(max_window_size / divisor) | 1, 3) for divisor in (4, 2, 1)]
    dark_top_hats = _compute_top_hats(coarse, window_sizes)
    light_top_hats = _compute_top_hats(-coarse, window_sizes)
    if _is_ink_dark(coarse, dark_top_hats, light_top_hats):
        top_hats = dark_top_hats
    else:
        plane = -plane
        coarse = -coarse
        top_hats = light_top_hats
    background = _estimate_background(coarse, top_hats, window_sizes)
    if factor > 1:
        # Erosion moves each shadow's edge into the lit side. Otherwise upsampling would turn the edge into a stroke.
        background = resize_plane(ndimage.minimum_filter(background, 3), plane.shape)
    return background - plane


def _compute_top_hats(plane: np.ndarray, window_sizes: list[int]) -> list[np.ndarray]:
    """Return the black top-hat transforms, which keep dark structures, for the small, medium and large windows."""
    small, medium, large = window_sizes
    closings = [apply_closing(plane, small), apply_closing(plane, medium), apply_closing(plane, large, "symmetric")]
    return [closing - plane for closing in closings]


def _estimate_background(plane: np.ndarray, top_hats: list[np.ndarray], window_sizes: list[int]) -> np.ndarray:
    """Estimate the background behind dark ink by a morphological closing."""
    _, medium, large = window_sizes
    # Under uniform illumination a dark band along the border is a stroke. Otherwise it may be a shadow or a desk.
    background = apply_closing(plane, large, "symmetric")
    contrast = background - plane
    is_uneven = np.ptp(background) > MAX_UNIFORM_BACKGROUND_RANGE * contrast.max()
    is_surrounded = (_get_border(contrast) > MIN_BORDER_INK_CONTRAST * contrast.max()).mean() > MAX_BORDER_INK_FRACTION
    if not (is_uneven or is_surrounded):
        return background
    # The large window also closes the space between a stroke and a shadow, so thin strokes use the medium one.
    has_thin_strokes = np.square(top_hats[0]).sum() > MIN_THIN_STROKE_ENERGY * np.square(top_hats[1]).sum()
    return apply_closing(plane, medium if has_thin_strokes else large)


def _is_ink_dark(plane: np.ndarray, dark_top_hats: list[np.ndarray], light_top_hats: list[np.ndarray]) -> bool:
    """Choose the polarity whose narrow structures deviate more from the local median."""
    local_median = ndimage.median_filter(_subsample_plane(plane, MEDIAN_SAMPLE_SIDE), MEDIAN_WINDOW_SIZE)
    deviation = plane - resize_plane(local_median, plane.shape)
    dark_score = _score_polarity(-deviation, dark_top_hats)
    light_score = _score_polarity(deviation, light_top_hats)
    if min(dark_score, light_score) > MAX_DECISIVE_POLARITY_RATIO * max(dark_score, light_score):
        # This happens in a tight crop of a bold character, whose corners are still background.
        corners = plane[[0, 0, -1, -1], [0, -1, 0, -1]]
        return bool(corners.mean() + _get_border(plane).mean() > 2 * plane.mean())
    return bool(dark_score > light_score)


def _score_polarity(deviation: np.ndarray, top_hats: list[np.ndarray]) -> float:
    energies = [np.square(np.clip(deviation, 0, top_hat)).sum() for top_hat in top_hats]
    return sum(weight * energy for weight, energy in zip(POLARITY_WEIGHTS, energies, strict=True))
