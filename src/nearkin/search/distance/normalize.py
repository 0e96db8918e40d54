"""Mapping rows to the unit sphere, where cosine distance and inner product are functions of Euclidean distance.

For unit vectors, |q - x|² = 2 × (cosine distance). A zero vector stays zero, which understates its distance of 1.

For the inner product, let M be at least the largest row norm. A row becomes (x, √(M² - |x|²)) / M, and a query
becomes (q, 0) / |q|. Both are unit vectors, with squared distance 2 × (1 - q·x / (M |q|)). This reduction is due to
Bachrach and others (2014).
"""

import math
from typing import NamedTuple

import numpy as np

from nearkin.runtime.jit import jit_inline, kernel
from nearkin.search.arrays import make_read_only
from nearkin.simd import reductions
from nearkin.simd.intrinsics import add_reassociative

# A sum of squares between these limits has lost nothing significant to underflow or overflow.
MIN_SAFE_SUM = 1e-280
MAX_SAFE_SUM = 1e280

NORM_MARGIN = 1 + 2.0**-20  # keeps M² - |x|² far above its own rounding error


@jit_inline
def compute_power_of_two_scale(max_magnitude: float) -> float:
    """Return a power of two, by which multiplication is exact, that brings `max_magnitude` near 1."""
    return math.ldexp(1.0, min(-math.frexp(max_magnitude)[1], 1000))


def get_normalization_error(column_count: int) -> float:
    """Bound how far a computed unit vector lies from the true one, or from what the canonical distance implies."""
    return (column_count + 64) * 2.0**-50


@kernel
def _normalize_into(rows: np.ndarray, out: np.ndarray) -> None:
    column_count = rows.shape[1]
    for row in range(len(rows)):
        squared_norm = 0.0
        for column in range(column_count):
            out[row, column] = rows[row, column]
            squared_norm = add_reassociative(squared_norm, out[row, column] * out[row, column])
        if not MIN_SAFE_SUM < squared_norm < MAX_SAFE_SUM:
            max_magnitude = 0.0
            for column in range(column_count):
                max_magnitude = max(max_magnitude, abs(out[row, column]))
            scale = compute_power_of_two_scale(max_magnitude)
            squared_norm = 0.0
            for column in range(column_count):
                out[row, column] *= scale
                squared_norm += out[row, column] * out[row, column]
        inverse_norm = 1 / math.sqrt(squared_norm) if squared_norm else 0.0
        for column in range(column_count):
            out[row, column] *= inverse_norm


def normalize_rows(rows: np.ndarray) -> np.ndarray:
    """Return the rows scaled to norm 1, as float64, however large or small their values. Zero rows stay zero."""
    unit_rows = np.empty(rows.shape)
    _normalize_into(make_read_only(rows), unit_rows)
    return unit_rows


@kernel
def _compute_squared_norms_into(rows: np.ndarray, out: np.ndarray) -> None:
    for row in range(len(rows)):
        out[row] = reductions.compute_dot_product(rows[row], rows[row], rows.shape[1])


def compute_squared_norms(rows: np.ndarray) -> np.ndarray:
    """Return the squared Euclidean norm of each row, in float64."""
    squared_norms = np.empty(len(rows))
    _compute_squared_norms_into(make_read_only(rows), squared_norms)
    return squared_norms


class CosineMap:
    """The map for cosine distance: rows and queries alike are scaled to norm 1."""

    map_rows = map_queries = map_sample = staticmethod(normalize_rows)

    def compute_distance_scales(self, queries: np.ndarray) -> np.ndarray:
        """Return ones, since cosine distance does not depend on the norms."""
        return np.ones(len(queries))


class InnerProductMap(NamedTuple):
    """The map from maximum inner product search to Euclidean search. It adds one column."""

    max_norm: float

    @classmethod
    def from_rows(cls, rows: np.ndarray) -> "InnerProductMap":
        """Return the map that is valid for `rows` and any subset of them."""
        return cls(NORM_MARGIN * math.sqrt(compute_squared_norms(rows).max()) or 1.0)

    def map_rows(self, rows: np.ndarray) -> np.ndarray:
        """Return (x, √(M² - |x|²)) / M for each row x."""
        points = np.empty((len(rows), rows.shape[1] + 1))
        np.multiply(rows, 1 / self.max_norm, out=points[:, :-1], dtype=np.float64)
        points[:, -1] = np.sqrt(1 - compute_squared_norms(rows) / self.max_norm**2)
        return points

    def map_queries(self, queries: np.ndarray) -> np.ndarray:
        """Return (q, 0) / |q| for each query q."""
        points = np.zeros((len(queries), queries.shape[1] + 1))
        _normalize_into(make_read_only(queries), points)
        return points

    def map_sample(self, rows: np.ndarray) -> np.ndarray:
        """Map alternate rows as rows and as queries, so that a quantizer fitted to them covers both."""
        points = self.map_rows(rows)
        points[1::2] = self.map_queries(np.ascontiguousarray(rows[1::2]))
        return points

    def compute_distance_scales(self, queries: np.ndarray) -> np.ndarray:
        """Return 1 / (M |q|) for each query, or 0 for a zero query, whose bound then admits every row."""
        norms = np.sqrt(compute_squared_norms(queries))
        return np.divide(1 / self.max_norm, norms, out=np.zeros(len(queries)), where=norms > 0)


type SphereMap = CosineMap | InnerProductMap
