"""Choosing a projection matrix from a centered float32 sample. A poor choice makes the search slow, never wrong."""

from functools import cache, partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from nearkin.runtime.threads import limit_blas_threads, parallel_for, resolve_thread_count
from nearkin.search.arrays import divide_rounding_up

MIN_MULTIPLICATIONS_PER_TASK = 2**22
OUTLIER_NORM_FACTOR = 1.5  # a sample row is shrunk to at most this many median norms, so that no outlier gets an axis
CHOLESKY_REGULARIZATION = 1e-11
MIN_RELATIVE_EIGENVALUE = 1e-8
TINY = 1e-30
SPECTRAL_NORM_MARGIN = 1.001
GROUPING_SAMPLE_SIZE = 512
GROUPING_ITERATION_COUNT = 4


class ProjectionMatrix(NamedTuple):
    """An int8 matrix with one axis per row, and a bound on the factor by which it can lengthen a vector."""

    axes: np.ndarray
    spectral_norm_bound: float


class PrincipalAxes(NamedTuple):
    """Approximate principal axes, in order of decreasing variance: the rows of `coefficients @ basis`."""

    coefficients: np.ndarray
    basis: np.ndarray
    explained_variance: np.ndarray  # the cumulative fraction, for the first 1, 2, ... axes


def _multiply_in_threads(left: np.ndarray, right: np.ndarray, n_jobs: int | None) -> np.ndarray:
    """A matrix product on our own thread pool. BLAS's threads would keep spinning on the cores that we need next."""
    product = np.empty((len(left), right.shape[1]), left.dtype)
    length = max(product.shape)
    min_block_size = MIN_MULTIPLICATIONS_PER_TASK * length // (len(left) * right.size)
    block_size = max(divide_rounding_up(length, resolve_thread_count(n_jobs)), min_block_size)

    def multiply_block(start: int, stop: int) -> None:
        if length == len(left):
            np.matmul(left[start:stop], right, out=product[start:stop])
        else:
            np.matmul(left, right[:, start:stop], out=product[:, start:stop])

    parallel_for(multiply_block, length, block_size, n_jobs)
    return product


def _compute_gram_matrix(rows: np.ndarray) -> np.ndarray:
    rows = rows.astype(np.float64, copy=False)
    return rows @ rows.T


def find_principal_axes(points: np.ndarray, axis_count: int, n_jobs: int | None) -> PrincipalAxes:
    """Run one round of subspace iteration, starting from some of the points, and a Rayleigh-Ritz step."""
    multiply = partial(_multiply_in_threads, n_jobs=n_jobs)
    norms = np.sqrt(np.einsum("ij,ij->i", points, points)) + 1
    weights = 1 / np.maximum(norms, OUTLIER_NORM_FACTOR * np.median(norms))[:, None]
    with limit_blas_threads():
        initial_rows = np.arange(axis_count) % len(points)
        initial_axes = points[initial_rows] * weights[initial_rows]
        projections = (multiply(points, initial_axes.T) * weights).astype(np.float64)
        gram = _compute_gram_matrix(projections.T)
        gram += (CHOLESKY_REGULARIZATION * gram.trace() + TINY) * np.eye(axis_count)
        orthonormal = multiply(np.linalg.inv(np.linalg.cholesky(gram)), projections.T)
        basis = multiply(np.multiply(orthonormal, weights.T, dtype=np.float32), points)
        eigenvalues, eigenvectors = np.linalg.eigh(_compute_gram_matrix(basis))
    variances = eigenvalues[::-1]
    is_significant = variances > MIN_RELATIVE_EIGENVALUE * variances[0]
    coefficients = eigenvectors.T[::-1] * (is_significant / np.sqrt(abs(variances) + TINY))[:, None]
    total_variance = float(np.square(norms * weights[:, 0]).sum())
    return PrincipalAxes(coefficients, basis, variances.cumsum() / total_variance)


@cache
def _get_mixing_rotation(size: int) -> np.ndarray:
    """Return the discrete Hartley transform, which is orthogonal and mixes every axis into every other."""
    angles = 2 * np.pi / size * np.outer(np.arange(size), np.arange(size))
    return (np.cos(angles) + np.sin(angles)) / np.sqrt(size)


def quantize_axes(principal: PrincipalAxes, code_widths: tuple[int, ...], n_jobs: int | None) -> ProjectionMatrix:
    """Return a matrix whose first `width - 1` rows span the leading principal axes, for each of `code_widths`."""
    coefficients = principal.coefficients[: code_widths[-1]].copy()
    coefficients[-1] = 0  # the last column of a code holds the residual norm
    with limit_blas_threads():
        # After the rotation all axes have similar ranges, so one quantizer scale suits them all.
        for start, stop in pairwise([0, *(width - 1 for width in code_widths)]):
            coefficients[start:stop] = _get_mixing_rotation(stop - start) @ coefficients[start:stop]
        axes = _multiply_in_threads(coefficients.astype(np.float32), principal.basis, n_jobs)
        integer_axes = np.rint(axes * (np.iinfo(np.int8).max / (abs(axes).max() or 1))).astype(np.int8)
        spectral_norm = float(np.sqrt(np.linalg.eigvalsh(_compute_gram_matrix(integer_axes))[-1]))
    return ProjectionMatrix(integer_axes, SPECTRAL_NORM_MARGIN * spectral_norm or 1.0)


def group_correlated_columns(points: np.ndarray, group_count: int) -> ProjectionMatrix:
    """Return a matrix that sums groups of correlated columns, in which little of a Manhattan distance cancels."""
    columns = np.ascontiguousarray(points[:GROUPING_SAMPLE_SIZE].T)
    cumulative_deviation = np.cumsum(abs(columns).mean(axis=1) + 1e-6)
    quantiles = (np.arange(group_count) + 0.5) / group_count
    centroids = columns[np.searchsorted(cumulative_deviation, quantiles * cumulative_deviation[-1])]
    with limit_blas_threads():
        for _ in range(GROUPING_ITERATION_COUNT):  # spherical k-means
            centroids /= np.linalg.norm(centroids, axis=1, keepdims=True) + 1e-20
            membership = (centroids @ columns.T).argmax(axis=0) == np.arange(group_count)[:, None]
            centroids = membership.astype(np.float32) @ columns
    return ProjectionMatrix(membership.astype(np.int8), spectral_norm_bound=1.0)
