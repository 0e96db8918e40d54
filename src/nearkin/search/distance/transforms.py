"""Metrics that are searched as a vector metric after a change of coordinates.

The transform rounds, which could break a true tie. So the search in transformed coordinates only finds candidates,
and their canonical distances are computed from the original values.
"""

import copy
from abc import ABC, abstractmethod
from typing import Self

import numpy as np

from nearkin.runtime.errors import InputError
from nearkin.runtime.jit import kernel
from nearkin.search.arrays import make_read_only
from nearkin.search.distance.metric import COSINE, EUCLIDEAN, Metric, VectorMetric, get_minkowski_metric

CENTER_SAMPLE_SIZE = 100
# Below these, a sum of powers or a distance may have lost digits to underflow.
MIN_POWER_SUM = 1e-290
MIN_MAHALANOBIS_DISTANCE = 1e-145
NEGATIVE_EIGENVALUE_TOLERANCE = 1e-6
# Margins for the rounding of the haversine formula, which is least accurate at small angles, and of the chord.
HAVERSINE_ERROR = 1e-7
CHORD_ERROR = 1e-11


class TransformedMetric(Metric, ABC):
    """A transform of the rows, the vector metric to search them by, and the relation between the two distances."""

    inner_metric: VectorMetric = EUCLIDEAN

    @abstractmethod
    def transform_rows(self, rows: np.ndarray) -> np.ndarray:
        """Return the coordinates of rows or queries in the space of `inner_metric`."""

    @abstractmethod
    def compute_inner_radii(self, queries: np.ndarray, radii: np.ndarray) -> np.ndarray:
        """Return, for each query, an inner distance that no row within its radius exceeds."""


class MonotoneMetric(TransformedMetric):
    """A transformed metric that is a strictly increasing function of the inner distance, so it needs no reranking."""

    @abstractmethod
    def convert_distances(self, transformed_queries: np.ndarray, inner_distances: np.ndarray) -> np.ndarray:
        """Return the distances for a (query count, k) array of inner distances."""


class RerankedMetric(TransformedMetric):
    """A transformed metric whose candidates are reranked from their original values."""

    center: np.ndarray

    def fit(self, rows: np.ndarray) -> Self:
        """Center the transform on `rows`, so that a large common offset does not add rounding error."""
        fitted = copy.copy(self)
        fitted.center = np.median(rows[:: 1 + len(rows) // CENTER_SAMPLE_SIZE].astype(np.float64), axis=0)
        return fitted

    @abstractmethod
    def compute_distances(self, queries: np.ndarray, rows: np.ndarray, inner_distances: np.ndarray) -> np.ndarray:
        """Return the canonical distance from `queries[i]` to `rows[i]`, both float64."""


def _get_summation_error(column_count: int) -> float:
    """Return a generous bound on the relative error of a float64 sum over the columns."""
    return (column_count + 32) * 2.0**-50


class WeightedMinkowskiMetric(RerankedMetric):
    """Minkowski distance with a weight for each column's term. The final root is optional."""

    def __init__(self, p: float, weights: np.ndarray, takes_root: bool = True) -> None:
        self.inner_metric = get_minkowski_metric(p)
        self._p = p
        self._weights = weights
        self._takes_root = takes_root
        self._column_scales = np.where(weights > 0, weights ** (1 / p), 0)

    def transform_rows(self, rows: np.ndarray) -> np.ndarray:
        if (self._column_scales == 1).all():
            return rows  # bytes stay bytes
        transformed = rows - self.center
        transformed *= self._column_scales
        return transformed

    def compute_distances(self, queries: np.ndarray, rows: np.ndarray, inner_distances: np.ndarray) -> np.ndarray:
        differences = np.abs(queries - rows)
        if self._p == np.inf:
            return (differences * self._column_scales).max(axis=1)
        with np.errstate(over="ignore", invalid="ignore"):
            totals = (differences**self._p * self._weights).sum(axis=1)
        if not np.isfinite(totals).all() or (differences[totals < MIN_POWER_SUM] * self._column_scales).any():
            raise InputError(f"Differences to the power {self._p} overflow or underflow in float64. Rescale the data.")
        return totals ** (1 / self._p) if self._takes_root else totals

    def compute_inner_radii(self, queries: np.ndarray, radii: np.ndarray) -> np.ndarray:
        # The transform's error is proportional to a point's norm, and a row within r has a norm of at most |q| + r.
        if not self._takes_root:
            radii = radii ** (1 / self._p)
        query_norms = np.abs(queries - self.center) @ self._column_scales
        return radii + _get_summation_error(queries.shape[1]) * (radii + query_norms)


class MahalanobisMetric(RerankedMetric):
    """The distance √(dᵀ VI d) for a difference d. It is Euclidean once rows are multiplied by a square root of VI."""

    def __init__(self, inverse_covariance: np.ndarray) -> None:
        self._inverse_covariance = make_read_only(np.ascontiguousarray(inverse_covariance))
        column_count = len(inverse_covariance)
        # Scaling to a unit diagonal keeps the square root accurate when the columns' units differ by many orders.
        diagonal = np.abs(np.diag(inverse_covariance))
        self._column_scales = np.sqrt(np.where(diagonal > 0, diagonal, 1))
        symmetric = (inverse_covariance + inverse_covariance.T) / 2
        scaled = symmetric / np.outer(self._column_scales, self._column_scales)
        eigenvalues, eigenvectors = np.linalg.eigh(scaled)
        if eigenvalues[0] < -NEGATIVE_EIGENVALUE_TOLERANCE * eigenvalues[-1]:
            raise InputError("VI is not positive semi-definite, so it defines no distance. Pass an inverse covariance.")
        self._root = eigenvectors * np.sqrt(eigenvalues.clip(0))
        self._transform_error = _get_summation_error(column_count) * column_count
        self._form_error = np.linalg.norm(self._root @ self._root.T - scaled) + self._transform_error
        self._min_eigenvalue = eigenvalues[0] - 2 * self._form_error  # a lower bound, even for the rounded form

    def fit(self, rows: np.ndarray) -> Self:
        fitted = super().fit(rows)
        fitted._max_row_norm = fitted._compute_scaled_norms(rows).max()
        return fitted

    _max_row_norm: float

    def _compute_scaled_norms(self, rows: np.ndarray) -> np.ndarray:
        return np.linalg.norm((rows - self.center) * self._column_scales, axis=1)

    def transform_rows(self, rows: np.ndarray) -> np.ndarray:
        return (rows - self.center) @ (self._column_scales[:, None] * self._root)

    def compute_distances(self, queries: np.ndarray, rows: np.ndarray, inner_distances: np.ndarray) -> np.ndarray:
        squared_distances = np.empty(len(queries))
        differences = np.subtract(queries, rows, order="C")
        _evaluate_quadratic_form(differences, self._inverse_covariance, np.empty(rows.shape[1]), squared_distances)
        has_underflow = ((inner_distances > 0) & (inner_distances < MIN_MAHALANOBIS_DISTANCE)).any()
        if has_underflow or not np.isfinite(squared_distances).all():
            raise InputError("Squared differences overflow or underflow in float64. Rescale the data.")
        return np.sqrt(squared_distances.clip(0))  # a singular VI can round to just below 0

    def compute_inner_radii(self, queries: np.ndarray, radii: np.ndarray) -> np.ndarray:
        # The form's error is proportional to the squared difference, and the transform's error to the two norms.
        query_norms = self._compute_scaled_norms(queries)
        max_differences = query_norms + self._max_row_norm
        if self._min_eigenvalue > 0:  # then the radius limits the difference, and an outlying row is harmless
            max_differences = np.minimum(max_differences, radii / np.sqrt(self._min_eigenvalue))
        form_errors = np.sqrt(self._form_error) * max_differences
        return np.hypot(radii, form_errors) + self._transform_error * (2 * query_norms + max_differences)


@kernel
def _evaluate_quadratic_form(vectors: np.ndarray, matrix: np.ndarray, workspace: np.ndarray, out: np.ndarray) -> None:
    """Compute vᵀ M v for each vector. A BLAS product's summation order would depend on the batch and the CPU."""
    column_count = len(workspace)
    for index in range(len(vectors)):
        for column in range(column_count):
            workspace[column] = 0
        for row in range(column_count):
            coefficient = vectors[index, row]
            matrix_row = matrix[row]
            for column in range(column_count):
                workspace[column] += coefficient * matrix_row[column]
        total = 0.0
        for column in range(column_count):
            total += workspace[column] * vectors[index, column]
        out[index] = total


class HaversineMetric(RerankedMetric):
    """The angle between two (latitude, longitude) points in radians. It increases with the chord between them."""

    def transform_rows(self, rows: np.ndarray) -> np.ndarray:
        latitudes, longitudes = rows.T.astype(np.float64)
        axis_distances = np.cos(latitudes)
        x = axis_distances * np.cos(longitudes)
        y = axis_distances * np.sin(longitudes)
        return np.column_stack([x, y, np.sin(latitudes)])

    def compute_distances(self, queries: np.ndarray, rows: np.ndarray, inner_distances: np.ndarray) -> np.ndarray:
        latitude_terms, longitude_terms = (np.sin((queries - rows) / 2) ** 2).T
        haversines = latitude_terms + np.cos(queries[:, 0]) * np.cos(rows[:, 0]) * longitude_terms
        return 2 * np.arcsin(np.sqrt(haversines.clip(0, 1)))

    def compute_inner_radii(self, queries: np.ndarray, radii: np.ndarray) -> np.ndarray:
        chords = 2 * np.sin(radii.clip(max=np.pi) / 2)
        return np.hypot(chords, HAVERSINE_ERROR) + CHORD_ERROR


class CorrelationMetric(MonotoneMetric):
    """Cosine distance after subtracting each row's own mean. A constant row is at distance 1 from every row."""

    inner_metric = COSINE

    def transform_rows(self, rows: np.ndarray) -> np.ndarray:
        # Subtracting the first column first makes a constant row exactly zero.
        centered = np.subtract(rows, rows[:, :1], dtype=np.float64, order="C")
        centered -= centered.mean(axis=1, keepdims=True)
        return centered

    def compute_inner_radii(self, queries: np.ndarray, radii: np.ndarray) -> np.ndarray:
        return radii

    def convert_distances(self, transformed_queries: np.ndarray, inner_distances: np.ndarray) -> np.ndarray:
        return inner_distances
