import tracemalloc

import numba
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.metrics import DistanceMetric
from sklearn.metrics.pairwise import nan_euclidean_distances
from support import oracle

from nearkin import Index, InputError
from nearkin.search import PrecomputedIndex
from nearkin.search.distance.additive import BOOLEAN_FORMULAS

W = np.array([3.0, 5, 0, 7])
VI = np.array([[2.0, 1, 0, 0], [1, 3, 0, 1], [0, 0, 0, 0], [0, 1, 0, 5]])  # singular


def create_index(X, metric, params, **options):
    return PrecomputedIndex(X) if metric == "precomputed" else Index(X, metric, metric_params=params, **options)


def compute_differences(Q, X):
    return np.abs(Q[:, None].astype(float) - X)


def compute_manhattan(a, b):
    return np.abs(a - b).sum()


# On small integers these are exact up to the last root, so their ties are true ties.
EXACT_METRICS = {
    "weighted 1": ("minkowski", {"p": 1, "w": W}, lambda Q, X: compute_differences(Q, X) @ W),
    "weighted 2": ("minkowski", {"p": 2, "w": W}, lambda Q, X: np.sqrt(compute_differences(Q, X) ** 2 @ W)),
    "weighted 3": ("minkowski", {"p": 3, "w": W}, lambda Q, X: (compute_differences(Q, X) ** 3 @ W) ** (1 / 3)),
    "weighted inf": (
        "minkowski",
        {"p": np.inf, "w": W},
        lambda Q, X: compute_differences(Q, X)[..., W > 0].max(axis=2),
    ),
    "squared": ("sqeuclidean", {}, lambda Q, X: (compute_differences(Q, X) ** 2).sum(axis=2)),
    "standardized": (
        "seuclidean",
        {"V": [2, 8, 0, 1]},
        lambda Q, X: np.sqrt(compute_differences(Q, X) ** 2 @ [0.5, 0.125, 0, 1]),
    ),
    "mahalanobis": ("mahalanobis", {"VI": VI}, lambda Q, X: cdist(Q, X, "mahalanobis", VI=VI)),
    "hamming": ("hamming", {}, lambda Q, X: (compute_differences(Q, X) > 0).mean(axis=2)),
    "function": (compute_manhattan, {}, lambda Q, X: compute_differences(Q, X).sum(axis=2)),
}


def assert_matches_matrix(matrix, index, Q, k):
    """The k nearest, and the rows within the k-th distance, are those of a matrix of the true distances."""
    expected_distances, expected_rows = oracle.select_top_k(matrix, matrix.shape[1])
    distances, rows = index.search(Q, k)
    assert_array_equal(rows, expected_rows[:, :k])
    assert_allclose(distances, expected_distances[:, :k], rtol=1e-12, atol=1e-14)
    _, within = index.search_radius(Q, distances[:, -1])
    for query, query_distances in enumerate(expected_distances):
        assert_array_equal(within[query], expected_rows[query][query_distances <= query_distances[k - 1]])


def exclude_diagonal(matrix):
    return np.where(np.eye(len(matrix)), np.inf, matrix)


@pytest.mark.parametrize("name", EXACT_METRICS)
@settings(max_examples=12)
@given(st.integers(0, 999), st.integers(1, 30), st.sampled_from([0, 1.7e9]))
def test_true_ties_go_to_the_lowest_row_even_far_from_the_origin(name, seed, k, offset):
    metric, params, distances = EXACT_METRICS[name]
    rng = np.random.default_rng(seed)
    X, Q = rng.integers(0, 3, (31, 4)) + offset, rng.integers(-1, 4, (7, 4)) + offset
    index = create_index(X, metric, params)
    assert_matches_matrix(distances(Q, X), index, Q, k)
    assert_matches_matrix(exclude_diagonal(distances(X, X)), index, None, k)


@pytest.mark.parametrize("name", EXACT_METRICS)
def test_adding_and_removing_rows_equals_building_at_once(name):
    metric, params, distances = EXACT_METRICS[name]
    X = np.random.default_rng(0).integers(0, 200, (60, 4), np.uint8)
    index = create_index(X[:3], metric, params)
    index.add(X[3:])
    index.remove([1, 7])
    assert_matches_matrix(distances(X[:9], np.delete(X, [1, 7], 0)), index, X[:9], 5)


@pytest.mark.parametrize("name", ["weighted 2", "mahalanobis"])
def test_of_many_copies_of_a_row_the_first_are_the_neighbors(name):
    metric, params, distances = EXACT_METRICS[name]
    rng = np.random.default_rng(0)
    X, Q = rng.integers(0, 2, (900, 4)), rng.integers(0, 3, (400, 4))
    index = create_index(X, metric, params)
    for k in 3, 1, 8:
        assert_array_equal(index.search(Q, k)[1], oracle.select_top_k(distances(Q, X), k)[1])
    index.remove([0])
    assert_array_equal(index.search(None, 2)[1], oracle.select_top_k(exclude_diagonal(distances(X[1:], X[1:])), 2)[1])


def test_mahalanobis_is_accurate_for_columns_in_very_different_units():
    rng = np.random.default_rng(0)
    mixing, units = rng.normal(size=(4, 4)), np.array([1e-6, 1, 1e3, 1e7])
    X = rng.normal(size=(90, 4)) @ mixing
    inverse = np.linalg.inv(np.cov(X.T))
    index = create_index(X * units, "mahalanobis", {"VI": inverse / np.outer(units, units)})
    assert_matches_matrix(exclude_diagonal(cdist(X, X, "mahalanobis", VI=inverse)), index, None, 4)


def test_hamming_distance_between_rows_of_many_values():
    X = np.random.default_rng(0).integers(0, 40, (1100, 6)) * 2**40
    assert_matches_matrix(cdist(X[:9], X, "hamming"), create_index(X, "hamming", {}), X[:9], 7)


def test_a_constant_row_has_no_correlation_with_anything():
    distances, rows = create_index(np.array([[0.1] * 3, [3, 2, 1], [1, 2, 4]]), "correlation", {}).search(None, 2)
    assert rows.tolist() == [[1, 2], [0, 2], [0, 1]]
    assert distances[:, 0].tolist() == [1, 1, 1]


def test_haversine_wraps_around_the_date_line_and_the_pole():
    index = create_index(np.radians([[0, -179], [0, 170], [89, 180], [80, 0]]), "haversine", {})
    distances, rows = index.search(np.radians([[0, 179], [89, 0]]), 1)
    assert rows.tolist() == [[0], [2]]
    assert_allclose(np.degrees(distances), 2)


@pytest.mark.parametrize("matrix_type", [np.array, sparse.csr_array, sparse.coo_matrix])
def test_precomputed_distances_keep_the_tie_rule(matrix_type):
    matrix = np.random.default_rng(0).integers(1, 5, (20, 20)).astype(float)
    index = PrecomputedIndex(matrix_type(matrix))
    assert_matches_matrix(matrix[:6], index, matrix_type(matrix[:6]), 4)
    assert_matches_matrix(exclude_diagonal(matrix), index, None, 4)
    index.remove([0])
    assert_matches_matrix(exclude_diagonal(matrix[1:, 1:]), index, None, 4)


def test_only_the_stored_entries_of_a_graph_are_neighbors():
    graph = sparse.csr_array(([2.0, 0.0, 1.0, 3.0], [2, 1, 0, 0], [0, 2, 3, 4]))
    index = PrecomputedIndex(graph)
    assert index.search(graph, 1)[1].tolist() == index.search(None, 1)[1].tolist() == [[1], [0], [0]]
    with pytest.raises(InputError, match="only 1 neighbors"):
        index.search(graph, 2)


@pytest.mark.parametrize("metric", BOOLEAN_FORMULAS)
def test_boolean_metrics_agree_with_scipy_on_ties_and_on_empty_rows(metric):
    X = np.random.default_rng(0).choice([0, 0, 1, 2.5], (40, 4))
    X[[0, 9]] = 0
    expected = np.nan_to_num(cdist(X[:7] != 0, X != 0, metric), nan=np.inf)
    assert_matches_matrix(expected, create_index(X, metric, {}), X[:7], 6)


def compute_in_column_order(metric, Q, X, w=None, p=None):
    """The distances as SciPy defines them, with each sum taken in column order."""
    if metric in BOOLEAN_FORMULAS:
        return np.nan_to_num(cdist(Q != 0, X != 0, metric), nan=np.inf)
    difference, w = compute_differences(Q, X), np.ones(X.shape[1]) if w is None else w

    def sum_terms(terms):
        return (np.nan_to_num(terms) * w).cumsum(axis=2)[..., -1]

    with np.errstate(invalid="ignore", divide="ignore"):
        matrix = {
            "canberra": lambda: sum_terms(difference / (abs(Q[:, None]) + abs(X))),
            "braycurtis": lambda: sum_terms(difference) / sum_terms(abs(Q[:, None] + X)),
            "hamming": lambda: sum_terms(difference > 0) / w.sum(),
            "minkowski": lambda: sum_terms(difference**p) ** (1 / p),
            "nan_euclidean": lambda: np.sqrt(sum_terms(difference**2) / sum_terms(difference == difference) * len(w)),
        }[metric]()
    return np.where(np.isnan(matrix), np.inf, matrix)


ADDITIVE_METRICS = [
    *((metric, params) for metric in ("canberra", "braycurtis") for params in ({}, {"w": W})),
    *(("minkowski", params) for params in ({"p": 0.5}, {"p": 0.3, "w": W})),
    ("hamming", {"w": W}),
    ("nan_euclidean", {}),
]


@pytest.mark.filterwarnings("ignore:Mind that")
@pytest.mark.parametrize(("metric", "params"), ADDITIVE_METRICS)
@pytest.mark.parametrize("values", ["tied", "positive", "signed"])
def test_boxes_prune_no_neighbor(metric, params, values):
    rng = np.random.default_rng(0)
    rows = rng.integers(-2, 4, (4210, 4)) * 1.0 if values == "tied" else rng.normal(size=(4210, 4))
    rows = np.exp(rows) if values == "positive" else rows
    if metric == "nan_euclidean":
        rows[rng.random(rows.shape) < [0.3, 0.01, 0, 0.001]] = np.nan
    Q, X = np.split(rows, [10])
    matrix = compute_in_column_order(metric, Q, X, **params)
    if metric != "nan_euclidean":
        assert_allclose(matrix, np.nan_to_num(cdist(Q, X, metric, **params), nan=np.inf, posinf=np.inf))
    for algorithm, k in ("kd_tree", 1), ("kd_tree", 70), ("brute", 5):
        assert_matches_matrix(matrix, create_index(X, metric, params, algorithm=algorithm), Q, k)


@pytest.mark.parametrize("metric", BOOLEAN_FORMULAS)
@pytest.mark.parametrize("columns", [9, 64, 130])
def test_boolean_boxes_prune_no_neighbor(metric, columns):
    rng = np.random.default_rng(columns)
    Q, X = np.split(rng.random((4210, columns)) < rng.random((4210, 1)) ** 2, [10])
    Q[0] = False
    assert_matches_matrix(compute_in_column_order(metric, Q, X), create_index(X, metric, {}, algorithm="kd_tree"), Q, 7)


def test_the_result_is_the_same_before_and_after_the_rows_are_sorted():
    Q, X = np.split(np.random.default_rng(0).random((3150, 2)), [150])
    index, matrix = create_index(X, "canberra", {}), compute_in_column_order("canberra", Q, X)
    for batch in slice(2), slice(None), slice(2):
        assert_matches_matrix(matrix[batch], index, Q[batch], 3)


@pytest.mark.parametrize("params", [{}, {"squared": True}, {"missing_values": -1}])
def test_rows_with_missing_values_are_as_far_apart_as_in_scikit_learn(params):
    rng = np.random.default_rng(0)
    X = np.where(rng.random((80, 9)) < 0.2, params.get("missing_values", np.nan), rng.random((80, 9)))
    expected = exclude_diagonal(nan_euclidean_distances(X, **params))
    assert_matches_matrix(expected, create_index(X, "nan_euclidean", params), None, 3)


def test_a_compiled_function_takes_its_parameters():
    @numba.njit
    def compute_first_difference(a, b, shift=0.0, scale=1.0):
        return scale * abs(a[0] - b[0]) + shift

    X = np.random.default_rng(0).integers(0, 9, (30, 2))
    assert_matches_matrix(
        2 * compute_differences(X, X)[..., 0], create_index(X, compute_first_difference, {"scale": 2.0}), X, 4
    )


def test_a_function_may_give_negative_distances():
    X = np.random.default_rng(0).integers(-3, 4, (30, 3))
    distances, rows = create_index(X, lambda a, b: -(a @ b), {}).search(X[:5], 4)
    assert_array_equal((distances, rows), oracle.select_top_k(-X[:5] @ X.T, 4))


def test_an_undefined_distance_comes_last():
    X = np.array([[np.nan, 1], [5, np.nan], [1, 1]])
    distances, rows = create_index(X, "nan_euclidean", {}).search(np.array([[0, np.nan]]), 3)
    assert rows.tolist() == [[2, 1, 0]]
    assert distances[0, 2] == np.inf


def test_a_library_metric_never_holds_the_whole_matrix():
    X = np.random.default_rng(0).random((3000, 2))
    index = create_index(X, DistanceMetric.get_metric("canberra"), {}, n_jobs=1)
    index.search(X[:1], 1)
    tracemalloc.start()
    _, rows = index.search(X, 1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_array_equal(rows[:, 0], np.arange(3000))
    assert peak < 3000 * 3000 * 8 / 4


@pytest.mark.parametrize(
    ("X", "metric", "params", "message"),
    [
        ([[0, 1], [2, np.nan]], "hamming", {}, "row 1, column 1: NaN"),
        ([[0, 2**60 + 1]], "correlation", {}, r"2\^53"),
        ([[0, 1]], "seuclidean", {}, 'requires metric_params={"V"'),
        ([[0, 1]], "minkowski", {"w": [1]}, r"shape \(2,\)"),
        ([[0, 1]], "minkowski", {"w": [1, -1]}, "non-negative"),
        ([[0, 1]], "euclidean", {"VI": 1}, 'takes no "VI"'),
        ([[0, 1]], "mahalanobis", {"VI": [[1, 2], [2, 1]]}, "positive semi-definite"),
        ([[0, 1, 2]], "haversine", {}, "2 columns"),
        ([[0, 1]], "precomputed", {}, "square"),
        ([[-1]], "precomputed", {}, "Negative"),
        ([[0, 0], [1e-200, 0]], "sqeuclidean", {}, "underflow"),
        ([[0, 0], [1e-200, 0]], "nan_euclidean", {}, "underflow"),
        ([[0, 0], [1e200, 0]], "nan_euclidean", {}, "overflow"),
    ],
)
def test_invalid_input_is_rejected_with_its_cause(X, metric, params, message):
    with pytest.raises(InputError, match=message):
        create_index(np.array(X), metric, params).search(None, 1)
