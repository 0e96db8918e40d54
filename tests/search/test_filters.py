"""Row filters equal the oracle on every backend, with ties, duplicates and any fraction of eligible rows."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist
from support import oracle
from support.strategies import search_with_every_strategy

from nearkin import Index, InputError, pairwise_distances
from nearkin.search import PrecomputedIndex, search_with_ties
from nearkin.search.indexes.labels import RowLabels, SearchFilters
from nearkin.search.indexes.padding import pad_or_reject

ROW_COUNT = 2000
QUERY_COUNT = 40
filter_cases = given(
    fraction=st.sampled_from([0.001, 0.02, 0.3, 0.9, 1.0]),
    group_argument=st.sampled_from([None, "in_group", "exclude_group"]),
    group_count=st.sampled_from([1, 3, 500]),
    k=st.sampled_from([1, 5, 60]),
    seed=st.integers(0, 999),
)


def make_case(column_count, fraction, group_argument, group_count, seed):
    """Return tied and duplicated rows, their groups, filters for the first rows as queries, and eligibility."""
    rng = np.random.default_rng(seed)
    distinct_rows = rng.integers(0, 3, (300, column_count)) * (rng.random((300, column_count)) < 4 / column_count)
    X = distinct_rows[rng.integers(len(distinct_rows), size=ROW_COUNT)]
    groups = rng.integers(group_count, size=ROW_COUNT)
    arguments = {}
    eligibility = np.ones((QUERY_COUNT, ROW_COUNT), bool)
    if fraction < 1:
        arguments["mask"] = rng.random(ROW_COUNT) < fraction
        eligibility &= arguments["mask"]
    if group_argument:
        arguments[group_argument] = rng.integers(group_count + 1, size=QUERY_COUNT)  # one group has no rows
        eligibility &= (arguments[group_argument][:, None] == groups) == (group_argument == "in_group")
    if seed % 2:
        arguments["exclude_row"] = np.arange(QUERY_COUNT)
        eligibility &= ~np.eye(QUERY_COUNT, ROW_COUNT, dtype=bool)
    return X, groups, arguments, eligibility


@pytest.mark.parametrize(("metric", "column_count"), [("euclidean", 3), ("euclidean", 260), ("cosine", 100)])
@settings(max_examples=12)
@filter_cases
def test_every_dense_strategy_applies_filters(metric, column_count, fraction, group_argument, group_count, k, seed):
    X, groups, arguments, eligibility = make_case(column_count, fraction, group_argument, group_count, seed)
    X = X / (1 + seed % 3)  # bytes, or floats
    filters = SearchFilters(
        arguments.get("mask"), arguments.get(group_argument), group_argument == "in_group", arguments.get("exclude_row")
    )
    row_filter = filters.create_row_filter(RowLabels(groups))
    expected = oracle.select_eligible_top_k(pairwise_distances(X[:QUERY_COUNT], X, metric), eligibility, k)
    for name, result in search_with_every_strategy(X, X[:QUERY_COUNT], k, metric, 2, row_filter=row_filter):
        assert_array_equal(pad_or_reject(result, k, pad=True), expected, name)


def compute_negated_dot_product(first, second):
    return -(first @ second)


def compute_jaccard(Q, X):
    return cdist(Q != 0, X != 0, "jaccard")


# name: (column count, Index arguments, row conversion, reference distances)
BACKENDS = {
    "kd-tree": (3, {"algorithm": "kd_tree"}, np.asarray, cdist),
    "planned": (140, {}, np.asarray, cdist),
    "cosine": (140, {"metric": "cosine"}, np.asarray, lambda Q, X: oracle.compute_distances(Q, X, "cosine")),
    "inner product": (140, {"metric": "inner_product"}, np.asarray, lambda Q, X: -1.0 * Q @ X.T),
    "segments": (140, {"memory": "1MiB"}, np.asarray, cdist),
    "reranked": (6, {"metric": "sqeuclidean"}, np.asarray, lambda Q, X: cdist(Q, X, "sqeuclidean")),
    "monotone": (6, {"metric": "hamming"}, np.asarray, lambda Q, X: cdist(Q, X, "hamming")),
    "box tree": (12, {"metric": "jaccard", "algorithm": "kd_tree"}, np.asarray, compute_jaccard),
    "sparse": (60, {}, sparse.csr_array, cdist),
    "sparse cosine": (
        60,
        {"metric": "cosine"},
        sparse.csr_array,
        lambda Q, X: oracle.compute_distances(Q, X, "cosine"),
    ),
    "function": (3, {"metric": compute_negated_dot_product}, np.asarray, lambda Q, X: -1.0 * Q @ X.T),
}


def assert_filtered_results(index, Q, matrix, eligibility, k, arguments):
    expected_distances, expected_indices = oracle.select_eligible_top_k(matrix, eligibility, k)
    distances, indices = index.search(Q, k, pad=True, **arguments)
    assert_array_equal(indices, expected_indices)
    assert_allclose(distances, expected_distances, atol=1e-15)
    all_distances, all_indices = oracle.select_eligible_top_k(matrix, eligibility, matrix.shape[1])
    within_radius = index.search_radius(Q, distances[:, -1], **arguments).indices
    for query, actual in enumerate(within_radius):
        is_within = (all_distances[query] <= expected_distances[query, -1]) & (all_indices[query] >= 0)
        assert_array_equal(actual, all_indices[query, is_within])


@pytest.mark.parametrize("backend", BACKENDS)
@settings(max_examples=10)
@filter_cases
def test_filters_survive_adding_and_removing_rows(backend, fraction, group_argument, group_count, k, seed):
    column_count, options, convert, compute_matrix = BACKENDS[backend]
    X, groups, arguments, eligibility = make_case(column_count, fraction, group_argument, group_count, seed)
    index = Index(convert(np.vstack([X[:20], X[:1800]])), groups=np.append(groups[:20], groups[:1800]), **options)
    index.remove(np.arange(20))
    index.add(convert(X[1800:]), groups=groups[1800:])
    Q = X[:QUERY_COUNT]
    assert_filtered_results(index, convert(Q), compute_matrix(Q, X), eligibility, k, arguments)


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
@settings(max_examples=5)
@filter_cases
def test_precomputed_distances_apply_filters(convert, fraction, group_argument, group_count, k, seed):
    X, groups, arguments, eligibility = make_case(3, fraction, group_argument, group_count, seed)
    matrix = 1 + cdist(X, X, "cityblock")
    index = PrecomputedIndex(convert(matrix), groups=groups)
    assert_filtered_results(index, convert(matrix[:QUERY_COUNT]), matrix[:QUERY_COUNT], eligibility, k, arguments)


def test_every_route_for_a_selective_filter_gives_the_oracle_result():
    rng = np.random.default_rng(0)
    X = rng.integers(0, 9, (12_000, 48)) / 2
    groups = np.append(np.zeros(5000, int), rng.integers(1, 900, 7000))  # one large group, and many small ones
    query_groups = groups[::20]
    eligibility = query_groups[:, None] == groups
    expected = oracle.select_eligible_top_k(cdist(X[::20], X), eligibility, 4)
    index = Index(X, groups=groups)
    for _ in range(3):  # a reused index builds its full searcher
        assert_array_equal(index.search(X[::20], 4, in_group=query_groups, pad=True), expected)


def test_leave_one_out_combines_with_text_groups():
    index = Index([[0], [1], [2], [3]], groups=["a", "a", "b", "b"])
    assert index.search(None, 1, in_group=index.groups).indices.ravel().tolist() == [1, 0, 3, 2]
    assert index.search(None, 1, exclude_group=index.groups).indices.ravel().tolist() == [2, 2, 1, 1]
    assert index.search([[0]], 1, in_group="b").indices.tolist() == [[2]]


def test_ties_at_the_kth_distance_respect_filters():
    index = Index([[0], [1], [1], [1], [5], [9]], groups=[0, 0, 1, 1, 1, 1])
    result = search_with_ties(index, np.array([[0], [9]]), 1, exclude_group=np.array([0, 0]))
    assert [indices.tolist() for indices in result.indices] == [[2, 3], [5]]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"mask": [True, False, False]}, "query 0 has only 1 eligible rows"),
        ({"mask": [True, False]}, r"one value per row \(3\)"),
        ({"mask": [0, 1, 2]}, "mask must be boolean"),
        ({"in_group": [1, 2]}, r"one value per query \(1\)"),
        ({"in_group": ["1"]}, "groups of the index have int64"),
        ({"in_group": [None]}, "no missing value"),
        ({"exclude_group": [np.nan]}, "missing value at position 0"),
        ({"in_group": 1, "exclude_group": 2}, "not both"),
    ],
)
def test_an_invalid_filter_is_rejected_with_its_cause(arguments, message):
    with pytest.raises(InputError, match=message):
        Index([[0], [1], [2]], groups=[1, 1, 2]).search([[0]], 2, **arguments)
