"""Why a backend may prune a row by its code.

A backend maps a row x to a code c(x) in two steps. The first step, f, centers, scales, optionally projects, and clips
each coordinate to the code range. It multiplies no distance by more than a known `scale`: clipping only brings points
closer, so an outlier is harmless. The second step rounds, and we measure how far that moves the point:
e(x) >= |c(x) - f(x)|. By the triangle inequality, for a query q and any row x,

    |c(q) - c(x)|  <=  scale × |q - x| + e(q) + e(x).

With the current k-th distance in place of |q - x|, the right side is the code radius. A row whose code lies outside
that radius cannot be a neighbor.

Floating-point error enters in three ways, each with its own margin:

- The canonical distance and a float32 microkernel's sum each have a relative error of at most (columns + 64) × 2^-24.
  `BoundParams.error_factor` allows twice that. An integer microkernel is exact, or wraps around to a lower score.
- Computing f in float64 moves each coordinate by at most 2^-51 of the code range. That is added to e.
- Angular metrics first map rows to the unit sphere (see `normalize`), with an error that is also added to e.
"""

import math
from typing import NamedTuple

from nearkin.runtime.jit import jit_inline
from nearkin.search.distance.exact import FLOAT32_UNDERFLOW, get_float32_error_bound
from nearkin.search.distance.metric import INNER_PRODUCT, VectorMetric
from nearkin.search.distance.normalize import get_normalization_error
from nearkin.simd.intrinsics import get_float32_bits

FLOAT32_SCORES = 0.0  # a value of `BoundParams.score_factor`
MAX_SCORE = 2.0**32


class BoundParams(NamedTuple):
    """Converts a distance between two rows to the highest score that their codes can have."""

    scale: float
    error_factor: float
    score_power: float  # a score is the code distance to this power,
    score_factor: float  # times this factor; or the bits of a float32 if this is `FLOAT32_SCORES`
    is_angular: bool
    angular_offset: float  # half the squared chord on the unit sphere is at most this plus the scaled distance

    @classmethod
    def from_metric(
        cls, metric: VectorMetric, column_count: int, scale: float, score_power: float, score_factor: float = 1.0
    ) -> "BoundParams":
        """Return the parameters for codes that multiply no distance by more than `scale`."""
        # The inner product's rounding error is relative to the norms, not to the result, so it widens the offset.
        angular_offset = 1 + 2 * get_normalization_error(column_count) if metric is INNER_PRODUCT else 0.0
        error_factor = 1 + get_float32_error_bound(column_count)
        return cls(float(scale), error_factor, float(score_power), score_factor, metric.is_angular, angular_offset)


@jit_inline
def compute_code_radius(bounds: BoundParams, distance: float, code_error: float) -> float:
    """Return the largest code distance of two rows at `distance`, given `code_error` = e(q) + e(x).

    For the inner product, `distance` must already be multiplied by the query's distance scale.
    """
    if bounds.is_angular:
        half_squared_chord = distance + bounds.angular_offset
        distance = 0.0 if half_squared_chord < 0 else math.sqrt(2 * half_squared_chord)
    radius = (distance * bounds.scale + code_error) * bounds.error_factor
    return math.inf if math.isnan(radius) else radius  # NaN is infinity times a zero query's scale


@jit_inline
def compute_score_threshold(bounds: BoundParams, code_radius: float) -> int:
    """Return the highest score that a microkernel can give to a code within `code_radius`."""
    if bounds.score_power == 2:
        score = code_radius * code_radius
    elif bounds.score_power == 1:
        score = code_radius
    else:
        score = math.pow(code_radius, bounds.score_power)
    if bounds.score_factor == FLOAT32_SCORES:
        return get_float32_bits(score + FLOAT32_UNDERFLOW)
    return int(min(score * bounds.score_factor + 0.5, MAX_SCORE))
