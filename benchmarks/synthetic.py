"""Seeded synthetic inputs for the search benchmarks. Each generator returns (rows, queries)."""

import numpy as np

type RowsAndQueries = tuple[np.ndarray, np.ndarray]

CLUSTER_COUNT = 50


def generate_uniform(row_count: int, column_count: int, query_count: int, dtype: type = np.float64) -> RowsAndQueries:
    points = np.random.default_rng(0).random((row_count + query_count, column_count), dtype)
    return points[:row_count], points[row_count:]


def generate_gaussian(row_count: int, column_count: int, query_count: int) -> RowsAndQueries:
    points = np.random.default_rng(0).standard_normal((row_count + query_count, column_count), np.float32)
    return points[:row_count], points[row_count:]


def generate_clustered(row_count: int, column_count: int, query_count: int, dtype: type = np.float64) -> RowsAndQueries:
    """Gaussian clusters in the unit cube, with standard deviations from 0.01 to 0.1."""
    random = np.random.default_rng(0)
    centers = random.random((CLUSTER_COUNT, column_count), dtype)
    standard_deviations = random.uniform(0.01, 0.1, (CLUSTER_COUNT, 1))
    cluster_ids = random.integers(CLUSTER_COUNT, size=row_count + query_count)
    points = random.standard_normal((row_count + query_count, column_count), dtype)
    points *= standard_deviations[cluster_ids]
    points += centers[cluster_ids]
    return points[:row_count], points[row_count:]
