"""The fixed filter bank of `Patches`. Stored models depend on every constant and on the order of the random draws.

A patch is represented by its lowest-frequency DCT coefficients, each scaled to whiten the typical spectrum of natural
images. The filters are synthetic edges, bars and corners in that representation.
"""

from functools import cache

import numpy as np

from nearkin.features.images.conversion import copy_as_float32

PATCH_SIZE = 5
COEFFICIENT_COUNT = 24
EVEN_COEFFICIENT_COUNT = 15  # these come first and are invariant to a horizontal flip, which negates the others
FILTERS_PER_GROUP = 64  # one group fits in the L1 cache

# One value per opponent color channel: luminance, then two chrominance channels, which have less energy and detail.
FREQUENCY_PENALTIES = np.array([1, 3, 5])
CHANNEL_GAINS = np.array([1, 2.5, 3.75])
PATTERN_AMPLITUDES = np.array([1, 0.18, 0.09])

WHITENING_FREQUENCY_RANGE = (0.042, 0.75)
WHITENING_EXPONENT = 1.3
BASIS_GAIN = 2.4
FILTER_NOISE_STD = 0.06

EDGE_OFFSET_RANGE = (-2, 2)  # pixels from the patch's center
EDGE_BLUR_RANGE = (0.3, 1.2)
EDGE_STEEPNESS = 3
SECONDARY_EDGE_WEIGHT = 0.5
BACKGROUND_WEIGHT = 0.6


@cache
def build_filter_bank(channel_count: int, group_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the whitened DCT basis and the unit-norm filters.

    Their shapes are (coefficients, channels, 5, 5) and (groups, coefficients × filters per group).
    """
    basis = _build_whitened_basis(channel_count)
    rng = np.random.RandomState(0)  # unlike Generator, it guarantees the same stream in every NumPy version
    patterns = _generate_patterns(group_count * FILTERS_PER_GROUP, channel_count, rng)
    filters = _normalize_filters(np.einsum("fcrs,tcrs->ft", patterns, basis))
    filters = _normalize_filters(filters + FILTER_NOISE_STD * rng.normal(size=filters.shape))
    grouped = filters.reshape(group_count, FILTERS_PER_GROUP, COEFFICIENT_COUNT).transpose(0, 2, 1)
    scaled_basis = basis * BASIS_GAIN / np.sqrt(channel_count)
    return copy_as_float32(scaled_basis), copy_as_float32(grouped.reshape(group_count, -1))


def _build_whitened_basis(channel_count: int) -> np.ndarray:
    cosines = np.cos(np.outer(np.arange(PATCH_SIZE), np.arange(PATCH_SIZE) + 0.5) * np.pi / PATCH_SIZE)
    cosines /= np.linalg.norm(cosines, axis=1, keepdims=True)
    coefficients = np.indices((channel_count, PATCH_SIZE, PATCH_SIZE)).reshape(3, -1)
    channel, frequency_y, frequency_x = coefficients
    order = np.argsort((frequency_y**2 + frequency_x**2) * FREQUENCY_PENALTIES[channel], kind="stable")
    is_odd = frequency_x[order] % 2 == 1
    even_indices = order[~is_odd][:EVEN_COEFFICIENT_COUNT]
    odd_indices = order[is_odd][: COEFFICIENT_COUNT - EVEN_COEFFICIENT_COUNT]
    channel, frequency_y, frequency_x = coefficients[:, np.concatenate([even_indices, odd_indices])]
    frequency = np.clip(np.hypot(frequency_y, frequency_x) / PATCH_SIZE, *WHITENING_FREQUENCY_RANGE)
    gains = frequency**WHITENING_EXPONENT * CHANNEL_GAINS[channel]
    channel_masks = np.eye(channel_count)[channel]
    return np.einsum("t,tc,tr,ts->tcrs", gains, channel_masks, cosines[frequency_y], cosines[frequency_x])


def _normalize_filters(filters: np.ndarray) -> np.ndarray:
    return filters / np.linalg.norm(filters, axis=1, keepdims=True)


def _generate_patterns(pattern_count: int, channel_count: int, rng: np.random.RandomState) -> np.ndarray:
    """Return edges, bars and corners, each added to a weaker edge and a constant: shape (patterns, channels, 5, 5)."""
    y, x = np.indices((PATCH_SIZE, PATCH_SIZE)) - PATCH_SIZE // 2
    lines_shape = (3, pattern_count, 1, 1, 1)  # three random lines per pattern
    angles = rng.uniform(0, 2 * np.pi, lines_shape)
    offsets = rng.uniform(*EDGE_OFFSET_RANGE, lines_shape)
    blurs = rng.uniform(*EDGE_BLUR_RANGE, lines_shape)
    signed_distances = (y * np.cos(angles) + x * np.sin(angles) - offsets) / blurs
    edges = 1 / (1 + np.exp(-EDGE_STEEPNESS * signed_distances))
    bars = np.exp(-(signed_distances[0] ** 2))
    corners = edges[0] * edges[1]
    shape_types = np.arange(pattern_count).reshape(-1, 1, 1, 1) % 3
    shapes = np.choose(shape_types, [edges[0], bars, corners])
    shapes -= shapes.mean(axis=(2, 3), keepdims=True)
    colors = rng.normal(size=(3, pattern_count, channel_count)) * PATTERN_AMPLITUDES[:channel_count]
    shape_colors, edge_colors, background_colors = colors[..., None, None]
    secondary_edges = SECONDARY_EDGE_WEIGHT * (edges[2] - 0.5) * edge_colors
    backgrounds = BACKGROUND_WEIGHT * shapes.std(axis=(2, 3), keepdims=True) * background_colors
    return shapes * shape_colors + secondary_edges + backgrounds
