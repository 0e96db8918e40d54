"""Estimates of the typical stroke in a plane of ink contrast."""

import numpy as np

from nearkin.features.handwriting.filters import compute_quantile

MIN_STROKE_CONTRAST = 0.25  # relative to the maximum
STROKE_CONTRAST_QUANTILE = 0.85
# A stroke's width is twice its area over its perimeter. Counting pixel edges overestimates the perimeter.
WIDTH_PER_AREA_RATIO = 2.4


def estimate_stroke_contrast(ink: np.ndarray) -> float:
    """Estimate the contrast at the center of a firm stroke."""
    return compute_quantile(ink[ink >= MIN_STROKE_CONTRAST * ink.max()], STROKE_CONTRAST_QUANTILE)


def get_stroke_mask(ink: np.ndarray, stroke_contrast: float) -> np.ndarray:
    return ink > 0.5 * stroke_contrast


def estimate_stroke_mass(ink: np.ndarray, stroke_contrast: float) -> float:
    """Estimate the ink in a stroke's cross-section: its contrast times its width."""
    mask = get_stroke_mask(ink, stroke_contrast)
    perimeter = np.count_nonzero(mask[1:] != mask[:-1]) + np.count_nonzero(mask[:, 1:] != mask[:, :-1])
    return WIDTH_PER_AREA_RATIO * stroke_contrast * float(np.count_nonzero(mask) / (perimeter or 1))
