"""Morphological closing and quantiles of one float32 plane."""

from typing import Literal

import numpy as np
from scipy import ndimage


def compute_quantile(values: np.ndarray, fraction: float) -> float:
    """Return the linearly interpolated quantile.

    Stored models depend on this rounding: `np.quantile` interpolates by a formula that differs in the last bit.
    """
    rank, remainder = divmod(fraction * (values.size - 1), 1)
    upper_values = np.partition(values, int(rank), axis=None)[int(rank) :]
    if not remainder:
        return float(upper_values[0])
    return float(upper_values[0] + remainder * (upper_values[1:].min() - upper_values[0]))


def apply_closing(plane: np.ndarray, window_size: int, padding: Literal["edge", "symmetric"] = "edge") -> np.ndarray:
    """Remove dark strokes narrower than the odd `window_size`, preserving gradients and the edges of shadows.

    With "edge" padding a dark band along the border is preserved; with "symmetric" padding it counts as a stroke.
    """
    margin = window_size // 2
    height, width = plane.shape
    closed = ndimage.grey_closing(np.pad(plane, margin, padding), window_size)
    return closed[margin : margin + height, margin : margin + width]
