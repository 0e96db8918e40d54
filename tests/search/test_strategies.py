"""Every strategy gives the same result, bit for bit."""

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from support import oracle
from support.data_generators import DATA_GENERATORS
from support.strategies import create_all_strategy_states, search_with_every_strategy

from nearkin import Index, pairwise_distances
from nearkin.search.arrays import sample_rows
from nearkin.search.distance.registry import create_metric
from nearkin.search.protocols import SearchParams
from nearkin.search.results import TopKResult
from nearkin.search.selection.filters import RowFilter

METRICS = [("euclidean", 2), ("manhattan", 2), ("chebyshev", 2), ("cosine", 2), ("inner_product", 2)]
METRICS += [("minkowski", p) for p in (1.5, 3, 40)]


BEYOND_INNER_PRODUCT_RANGE = ("huge", "tiny", "mixed magnitudes")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("metric", "p"), METRICS)
@settings(max_examples=30)
@given(
    data_name=st.sampled_from(sorted(DATA_GENERATORS)),
    row_count=st.sampled_from([1, 2, 31, 33, 63, 64, 65, 257, 700, 1025]),
    column_count=st.sampled_from([1, 2, 3, 5, 15, 16, 17, 63, 64, 65, 97, 259, 641]),
    query_count=st.sampled_from([1, 3, 4, 6, 7, 13]),
    k=st.sampled_from([1, 2, 4, 5, 48, 49, 1025]),
    split=st.sampled_from(["widest", "variance", "cyclic"]),
    seed=st.integers(0, 999),
)
def test_every_strategy_finds_the_k_smallest_pairs(
    metric, p, data_name, row_count, column_count, query_count, k, split, seed
):
    assume(metric != "inner_product" or data_name not in BEYOND_INNER_PRODUCT_RANGE)
    points = DATA_GENERATORS[data_name](np.random.default_rng(seed), row_count + query_count - 1, column_count)
    X, Q, k = points[:row_count], points[row_count - 1 :], min(k, row_count)
    distances, indices = oracle.select_top_k(pairwise_distances(Q, X, metric, p), k)
    for name, result in search_with_every_strategy(X, Q, k, metric, p, split):
        np.testing.assert_array_equal(result.indices, indices, name)
        np.testing.assert_array_equal(result.distances, distances, name)


@pytest.mark.parametrize(("metric", "p"), [entry for entry in METRICS if entry[0] != "inner_product"])
@pytest.mark.parametrize("data_name", DATA_GENERATORS)
def test_canonical_distance_is_the_true_one(data_name, metric, p):
    for column_count in (3, 70):
        X = DATA_GENERATORS[data_name](np.random.default_rng(1), 4, column_count)
        precise = [[oracle.compute_precise_distance(q, x, metric, p) for x in X] for q in X]
        tolerance = 1e-25 if metric == "cosine" else 1e-322
        np.testing.assert_allclose(pairwise_distances(X, X, metric, p), precise, rtol=1e-11, atol=tolerance)


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "chebyshev"])
@pytest.mark.parametrize("data_name", DATA_GENERATORS)
def test_a_matrix_of_distances_is_the_same_at_once_as_query_by_query(data_name, metric):
    for row_count, column_count in ((70, 1), (7, 3), (70, 15), (70, 16)):
        Q = DATA_GENERATORS[data_name](np.random.default_rng(6), 70, column_count)
        single_results = [pairwise_distances(query[None], Q[:row_count], metric)[0] for query in Q]
        np.testing.assert_array_equal(pairwise_distances(Q, Q[:row_count], metric), single_results)


@pytest.mark.parametrize(("metric", "p"), METRICS[:5])
def test_fractional_and_far_queries_are_correct_against_byte_rows(metric, p):
    rng = np.random.default_rng(2)
    X = DATA_GENERATORS["bytes"](rng, 900, 300)
    Q = np.vstack([X[:5] + rng.random((5, 300)), X[:3] * -1e3, np.zeros((1, 300))])
    for name, result in search_with_every_strategy(X, Q, 5, metric, p):
        np.testing.assert_array_equal(result.indices, oracle.find_neighbors(Q, X, 5, metric, p)[1], name)


@pytest.mark.parametrize("column_count", [2**16, 70_000])
def test_very_wide_bytes_do_not_overflow(column_count):
    X = np.repeat(np.array([[255], [0], [254], [3]], np.uint8), column_count, axis=1)
    for name, result in search_with_every_strategy(X, X[1:2], 4, "euclidean", 2):
        assert result.indices.tolist() == [[1, 3, 2, 0]], name
        np.testing.assert_allclose(result.distances[0], np.sqrt(column_count) * np.array([0, 3, 254, 255]))


@pytest.mark.parametrize(("metric", "p"), METRICS[:5])
@pytest.mark.parametrize("magnitude", [1e-44, 1e-22, 1e-11, 1, 1e14, 1e19, 1e37])
def test_a_float32_sum_drops_no_neighbor_among_near_ties(metric, p, magnitude):
    """The rows are one row's values in other orders, so that only rounding tells their distances apart."""
    rng = np.random.default_rng(4)
    X = (rng.permuted(np.tile(rng.random(203) + 1, (300, 1)), axis=1) * magnitude).astype(np.float32)
    X[:, 0] *= 1 + rng.integers(0, 4, 300) * np.float32(2**-23)
    Q = np.full((2, 203), [[0.3 * magnitude], [-magnitude]], np.float32)
    distances, indices = oracle.select_top_k(pairwise_distances(Q, X, metric, p), 3)
    for name, result in search_with_every_strategy(X, Q, 3, metric, p):
        np.testing.assert_array_equal(result.indices, indices, name)
        np.testing.assert_array_equal(result.distances, distances, name)


@pytest.mark.parametrize("misleading", [False, True])
def test_a_large_k_is_found_whether_or_not_the_sampled_threshold_is_too_low(misleading):
    rng = np.random.default_rng(5)
    X, Q = rng.normal(size=(6000, 60)), rng.normal(size=(150, 60))
    if misleading:  # the rows that a sample takes first are the nearest
        X[sample_rows(np.arange(6000)[:, None], 100).ravel()] /= 10
    np.testing.assert_array_equal(Index(X).search(Q, 400)[1], oracle.find_neighbors(Q, X, 400)[1])


def test_a_strategy_that_does_not_prune_falls_back_and_is_disabled():
    rng = np.random.default_rng(3)
    points = rng.integers(0, 2, (6300, 1)) * 1e6 + rng.normal(size=(6300, 40))  # too fine for bytes
    X, Q = points[:6000], points[6000:]
    index = Index(X, algorithm="pruned")
    np.testing.assert_array_equal(index.search(Q, 3)[1], oracle.find_neighbors(Q, X, 3)[1])
    first = index.method
    np.testing.assert_array_equal(index.search(Q, 3)[1], oracle.find_neighbors(Q, X, 3)[1])
    assert (first, index.method) == ("cell scan", "float scan")


def test_the_inner_product_is_accurate_relative_to_the_norms():
    X = np.random.default_rng(0).normal(size=(5, 70))
    precise = [[oracle.compute_precise_distance(query, row, "inner_product") for row in X] for query in X]
    np.testing.assert_allclose(pairwise_distances(X, X, "inner_product"), precise, rtol=0, atol=1e-13)


@pytest.mark.parametrize("metric", ["cosine", "euclidean", "manhattan"])
def test_dense_rows_that_are_mostly_zeros_use_the_inverted_index(metric):
    X = np.zeros((4000, 300), np.float32)
    X[np.arange(len(X))[:, None], np.random.default_rng(0).integers(300, size=(len(X), 2))] = 0.7
    index = Index(X, metric)
    np.testing.assert_array_equal(
        index.search(X[:400], 70), oracle.select_top_k(pairwise_distances(X[:400], X, metric), 70)
    )
    assert index.method == "inverted index"


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "inner_product"])
@pytest.mark.parametrize(("column_count", "keeps_input_code"), [(300, True), (900, False)])
def test_a_slowly_decaying_spectrum_gets_wider_codes_and_the_same_result(metric, column_count, keeps_input_code):
    rng = np.random.default_rng(0)
    points = (rng.normal(size=(2530, column_count)) * np.exp(-np.arange(column_count) / 125)).astype(np.float32)
    points[::500] *= 1.2
    points[100:300] = points[-2]  # a tie that no shortlist can hold
    points[-1] *= 300  # beyond the range of the codes
    X, Q = points[:2500], points[2500:]
    states = create_all_strategy_states(X, create_metric(metric, 2, None, column_count))
    [state] = [state for state in states if state.strategy.name == "pruned scan"]
    for k in 10, 100:
        result = TopKResult.allocate(len(Q), k)
        state.build(k).search(Q, SearchParams.from_k(k, len(Q)), result)
        np.testing.assert_array_equal(result, oracle.select_top_k(pairwise_distances(Q, X, metric), k))
    mask = rng.random(len(X)) < 0.5
    state.build(k).search(Q, SearchParams.from_k(k, len(Q))._replace(row_filter=RowFilter(mask)), result)
    expected = oracle.select_eligible_top_k(pairwise_distances(Q, X, metric), np.tile(mask, (len(Q), 1)), k)
    np.testing.assert_array_equal(result, expected)
    coarse, fine = state.strategy.encoder.encode(X[:1], 1)
    assert coarse.codes.shape[1] > 64
    assert (fine.codes.shape[1] >= column_count) == keeps_input_code


def test_unusual_queries_do_not_disable_a_strategy():
    rng = np.random.default_rng(0)
    X = DATA_GENERATORS["float32"](rng, 6000, 256)
    index = Index(X, algorithm="pruned")
    outliers = 100 * rng.normal(size=(300, 256)).astype(np.float32)
    np.testing.assert_array_equal(index.search(outliers, 3)[1], oracle.find_neighbors(outliers, X, 3)[1])
    index.search(X[:300], 3)
    assert index.method == "pruned scan"


@pytest.mark.parametrize("metric", ["cosine", "inner_product", "euclidean"])
def test_many_copies_and_zero_queries_give_the_oracle_result(metric):
    rng = np.random.default_rng(0)
    X = rng.integers(-300, 300, (5000, 64)).astype(np.float32)
    X[rng.random(len(X)) < 0.5] = X[0]
    X[::9] = 0
    index = Index(X, metric)
    matrix = pairwise_distances(X[:60], X, metric)
    for k in 3, 1, 60:
        np.testing.assert_array_equal(index.search(X[:60], k), oracle.select_top_k(matrix, k))
    expected = oracle.select_eligible_top_k(matrix, ~np.eye(60, len(X), dtype=bool), 4)
    np.testing.assert_array_equal(index.search(X[:60], 4, exclude_row=np.arange(60)), expected)
