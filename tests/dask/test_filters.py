"""The row filters of DaskIndex, against a distance matrix from the oracle."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from support import oracle

pytest.importorskip("distributed")

import dask.array as da

from nearkin import InputError
from nearkin.dask import DaskIndex

rng = np.random.default_rng(0)
X = rng.integers(0, 3, (1000, 4), np.uint8)  # 81 distinct rows, so duplicates and ties span the shards
Q = rng.integers(0, 3, (12, 4), np.uint8)
# Some groups occur in every shard, some in one only, and "z" in none.
GROUPS = np.where(np.arange(1000) < 990, rng.choice(list("abc"), 1000, p=[0.9, 0.09, 0.01]), "d")
QUERY_GROUP_NAMES = list("abcdz")


@pytest.fixture(scope="module")
def index(client):
    return DaskIndex(da.from_array(X, ((600, 0, 3, 390, 7), -1)), groups=GROUPS)


@st.composite
def draw_search(draw):
    """Return queries, keyword arguments for the filters, and a distance matrix in which ineligible rows are NaN."""
    rng = np.random.default_rng(draw(st.integers(0, 999)))
    queries = draw(st.sampled_from([Q, Q, None]))
    distances = oracle.compute_distances(X if queries is None else queries, X)
    if queries is None:
        np.fill_diagonal(distances, np.nan)
    filters = {}
    if (eligible_fraction := draw(st.sampled_from([None, 0.001, 0.02, 0.5, 1]))) is not None:
        filters["mask"] = rng.random(len(X)) < eligible_fraction
        distances[:, ~filters["mask"]] = np.nan
    if (name := draw(st.sampled_from([None, "in_group", "exclude_group"]))) is not None:
        filters[name] = rng.choice(QUERY_GROUP_NAMES, len(distances))
        is_same_group = filters[name][:, None] == GROUPS
        distances[is_same_group if name == "exclude_group" else ~is_same_group] = np.nan
    return queries, filters, distances


@settings(max_examples=25)
@given(draw_search(), st.sampled_from([1, 5, 40]))
def test_filtered_search_equals_the_oracle(index, search, k):
    queries, filters, distances = search
    expected_distances, expected_indices = oracle.select_eligible_top_k(distances, ~np.isnan(distances), k)
    result = index.search(queries, k, pad=True, **filters)
    assert_array_equal(result.distances, expected_distances)
    assert_array_equal(result.indices, expected_indices)


@settings(max_examples=12)
@given(draw_search(), st.sampled_from([0, 1.5]))
def test_filtered_radius_search_equals_the_oracle(index, search, radius):
    queries, filters, distances = search
    sorted_distances, sorted_indices = oracle.select_top_k(distances, len(X))
    is_within = sorted_distances <= radius
    result = index.search_radius(queries, radius, **filters)
    assert_array_equal(result.counts, is_within.sum(axis=1))
    assert_array_equal(result.distances.values, sorted_distances[is_within])
    assert_array_equal(result.indices.values, sorted_indices[is_within])


def test_filters_follow_the_chunks_of_dask_queries(index):
    query_groups = np.resize(QUERY_GROUP_NAMES, len(Q))
    expected = index.search(Q, 12, in_group=query_groups, pad=True)
    actual = index.search(da.from_array(Q, (5, -1)), 12, in_group=query_groups, pad=True)
    assert_array_equal(actual.indices.compute(), expected.indices)


def test_padding_allows_k_above_the_row_count(client):
    assert DaskIndex([[0], [1]]).search([[1]], 3, pad=True).indices.tolist() == [[1, 0, -1]]


def test_groups_stay_aligned_through_add_and_remove(client):
    index = DaskIndex([[0], [1], [2], [3]], groups=list("abab"))
    index.add([[4], [5]], groups=list("ca"))
    index.remove([0, 1])
    assert index.search([[0]], 3, in_group=["a"], pad=True).indices.tolist() == [[0, 3, -1]]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda index: index.search(Q[:2], 11, in_group=["a", "d"]), "Query 1 has only 10 eligible"),
        (lambda index: index.search(Q, mask=np.ones(5, bool)), "mask"),
        (lambda index: index.search(Q, mask=np.ones(1000, int)), "boolean"),
        (lambda index: index.search(Q, exclude_group=["a", "b"]), "exclude_group"),
        (lambda index: index.search(Q, in_group="a", exclude_group="b"), "not both"),
        (lambda index: index.add(Q), "groups"),
        (lambda index: DaskIndex(Q).search(Q, in_group="a"), "index with groups"),
        (lambda index: DaskIndex(Q, groups=[1, 2]), "groups"),
    ],
)
def test_invalid_filters_are_rejected(index, call, message):
    with pytest.raises(InputError, match=message):
        call(index)
