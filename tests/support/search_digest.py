"""Checks every search strategy against the oracle, on few enough dtypes to compile quickly.

As a script, it prints the instruction set and a digest of the results, which is the same on every processor.
"""

import hashlib
import itertools

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal
from support import oracle
from support.data_generators import DATA_GENERATORS
from support.strategies import search_with_every_strategy

from nearkin.simd.instruction_sets import get_supported_instruction_sets

DATA_NAMES = ("bytes", "float ties")  # their values do not depend on the rounding of a matrix product
METRICS = [("euclidean", 2), ("manhattan", 2), ("chebyshev", 2), ("cosine", 2), ("minkowski", 3)]
INTEGER_EXACT_METRICS = ("euclidean", "manhattan", "chebyshev")
# (row count, column count, query count, k)
SHAPES = [(1, 1, 1, 1), (65, 3, 7, 5), (130, 17, 2, 49), (257, 65, 13, 4), (1025, 259, 6, 10), (63, 641, 4, 63)]


def search_and_check(data_name, shape, metric, p):
    """Assert that all strategies return the same, correct result, and return it."""
    row_count, column_count, query_count, k = shape
    points = DATA_GENERATORS[data_name](np.random.default_rng(row_count), row_count + query_count, column_count)
    X, Q = np.split(points, [row_count])
    distance_matrix = oracle.compute_distances(Q, X, metric, p)
    expected_distances, expected_indices = oracle.select_top_k(distance_matrix, k)

    [(_, result), *other_results] = search_with_every_strategy(X, Q, k, metric, p)
    case = f"{data_name}, {shape}, {metric}"
    for strategy_name, other_result in other_results:
        assert_array_equal(other_result, result, f"{strategy_name}, {case}")
    distances, indices = result
    assert_allclose(distances, expected_distances, rtol=1e-12, atol=1e-15, err_msg=case)
    assert_allclose(np.take_along_axis(distance_matrix, indices, 1), expected_distances, rtol=1e-12, atol=1e-15)
    if data_name == "bytes" and metric in INTEGER_EXACT_METRICS:
        assert_array_equal(indices, expected_indices, case)
    return distances, indices


def compute_search_digest():
    digest = hashlib.sha256()
    for data_name, shape, (metric, p) in itertools.product(DATA_NAMES, SHAPES, METRICS):
        distances, indices = search_and_check(data_name, shape, metric, p)
        digest.update(indices.tobytes())
        if p == 2:  # other exponents call the platform's `pow`
            digest.update(distances.tobytes())
    return digest.hexdigest()


if __name__ == "__main__":
    print(get_supported_instruction_sets()[0].name, compute_search_digest())
