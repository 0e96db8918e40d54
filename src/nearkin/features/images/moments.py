"""Image moments, for deskewing and pose normalization."""

import numpy as np

from nearkin.runtime.jit import jit_inline

MIN_VARIANCE = 1e-6
# A nearly horizontal stroke, such as a minus sign, has no slant to remove. Its row variance is raised to this
# fraction of its column variance, which bounds the slant.
MIN_VARIANCE_RATIO = 0.5


@jit_inline(forceinline=False, fastmath={"reassoc", "contract", "nsz"})
def compute_moments(image: np.ndarray) -> tuple[float, float, float, float, float]:
    """Return the centroid's y and x, the slant in columns per row, the y variance and the deskewed x variance."""
    mass = sum_y = sum_x = sum_yy = sum_xx = sum_xy = 0.0
    for row in range(image.shape[0]):
        pixels = image[row]
        row_mass = row_sum_x = row_sum_xx = 0.0
        for column in range(len(pixels)):
            intensity = np.float64(pixels[column])
            x = np.float64(column)
            row_mass += intensity
            row_sum_x += intensity * x
            row_sum_xx += intensity * x * x
        mass += row_mass
        sum_y += row_mass * row
        sum_x += row_sum_x
        sum_yy += row_mass * row * row
        sum_xx += row_sum_xx
        sum_xy += row_sum_x * row
    if not mass:
        return (image.shape[0] - 1) / 2, (image.shape[1] - 1) / 2, 0.0, 0.0, 0.0
    center_y = sum_y / mass
    center_x = sum_x / mass
    variance_y = max(sum_yy / mass - center_y * center_y, 0.0)
    variance_x = max(sum_xx / mass - center_x * center_x, 0.0)
    covariance = sum_xy / mass - center_y * center_x
    slant = covariance / max(variance_y, MIN_VARIANCE_RATIO * variance_x, MIN_VARIANCE)
    deskewed_variance_x = max(variance_x - 2 * slant * covariance + slant * slant * variance_y, 0.0)
    return center_y, center_x, slant, variance_y, deskewed_variance_x
