import pickle
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from support import oracle

from nearkin import Index, InputError, pairwise_distances

METRICS = ["cosine", "manhattan", "euclidean"]

VALUE_GENERATORS = {
    "counts": lambda rng, shape: rng.integers(1, 3, shape).astype(float),
    "weights": lambda rng, shape: rng.random(shape),
    "signed": lambda rng, shape: rng.choice([-1.0, 1.0], shape),
    "far": lambda rng, shape: 1e7 + rng.normal(size=shape),
    "mixed scales": lambda rng, shape: rng.normal(size=shape) * 10.0 ** rng.integers(-25, 25, (shape[0], 1)),
    "huge": lambda rng, shape: rng.normal(size=shape) * 1e200,
    "tiny": lambda rng, shape: rng.normal(size=shape) * 1e-200,
}


def make_documents(seed, row_count, column_count, values="weights"):
    """Rows with a few common columns and many rare ones. Some rows are empty, and some repeat."""
    rng = np.random.default_rng(seed)
    present = rng.random((row_count, column_count)) < rng.permutation(0.9 / (1 + np.arange(column_count))) * (
        rng.random((row_count, 1)) > 0.1
    )
    return (VALUE_GENERATORS[values](rng, (row_count, column_count)) * present)[rng.integers(row_count, size=row_count)]


@pytest.mark.parametrize("metric", METRICS)
@settings(max_examples=25)
@given(st.integers(0, 999), st.integers(1, 70), st.integers(1, 90), st.sampled_from(["counts", "signed"]))
def test_integers_give_the_oracles_result_and_its_ties(metric, seed, k, column_count, values):
    Q, X = np.split(make_documents(seed, 140, column_count, values), [12])
    index, matrix = Index(sparse.csr_array(X), metric), oracle.compute_distances(Q, X, metric)
    distances, rows = index.search(sparse.csr_array(Q), k)
    assert_array_equal(rows, oracle.select_top_k(matrix, k)[1])
    assert_allclose(distances, oracle.select_top_k(matrix, k)[0], atol=1e-15)
    _, within = index.search_radius(sparse.csr_array(Q), distances[:, -1])
    for query, query_distances in enumerate(matrix):
        assert_array_equal(
            within[query],
            np.argsort(query_distances, kind="stable")[: np.sum(query_distances <= query_distances[rows[query, -1]])],
        )


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("values", VALUE_GENERATORS)
@pytest.mark.parametrize("column_count", [5, 48, 203])
def test_the_result_is_that_of_the_dense_rows_to_the_last_bit(metric, values, column_count):
    Q, X = np.split(make_documents(column_count, 150, column_count, values), [20])
    index, queries = Index(sparse.csr_array(X), metric), np.vstack([Q, X])
    assert_array_equal(index.search(queries, 4), oracle.select_top_k(pairwise_distances(queries, X, metric), 4))


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("factor", [1e-60, 1e20, 1e60])
def test_queries_may_be_of_another_scale(metric, factor):
    Q, X = np.split(make_documents(0, 100, 20), [9])
    expected = oracle.select_top_k(pairwise_distances(Q * factor, X, metric), 3)
    assert_array_equal(Index(sparse.csr_array(X), metric).search(Q * factor, 3), expected)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("rare", [False, True])
def test_shards_change_nothing(metric, rare, monkeypatch):
    monkeypatch.setattr("nearkin.search.backends.sparse.searcher.ROWS_PER_SHARD", 64)
    rows = make_documents(2, 1130, 30)
    if rare:  # two of 40 columns each, so that a query touches few rows
        rows = np.eye(40)[np.random.default_rng(0).integers(40, size=(2, 3000))].sum(axis=0)
    Q, X = np.split(rows, [30])
    index = Index(sparse.csr_array(X), metric)
    for k in 1, 60:
        assert_array_equal(index.search(Q, k), oracle.select_top_k(pairwise_distances(Q, X, metric), k))


def test_any_width_takes_little_memory():
    X = sparse.csr_array(([3.0, 4, 5, 12], [7, 2**30, 7, 2**25], [0, 2, 4, 4]), shape=(3, 2**31 - 1))
    Q = sparse.csr_array(([3.0, 4], [7, 2**29], [0, 2]), shape=(1, 2**31 - 1))
    index = Index(X, "manhattan")
    index.search(Q, 1)
    tracemalloc.start()
    distances, rows = Index(X, "manhattan").search(Q, 3)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (distances.tolist(), rows.tolist()) == ([[7, 8, 18]], [[2, 0, 1]])
    assert peak < 1e6


def test_a_matrix_with_no_values_can_be_searched():
    distances, rows = Index(sparse.csr_array((4, 3)), "cosine").search(None, 2)
    assert (distances == 1).all()
    assert rows.tolist() == [[1, 2], [0, 2], [0, 1], [0, 1]]


def test_repeated_and_unsorted_entries_add_up_and_the_callers_matrix_is_unchanged():
    X = sparse.csr_matrix(([1.0, 2, 3, 9], [2, 0, 2, 1], [0, 3, 4]))
    index = Index(X, "manhattan")
    assert index.search(X, 2)[0].tolist() == [[0, 15], [0, 15]]
    assert X.indices.tolist() == [2, 0, 2, 1]
    X.data[:] = 0
    assert index.search(None, 1)[0].tolist() == [[15], [15]]


def test_threads_adding_removing_and_pickling_change_nothing(monkeypatch):
    monkeypatch.setattr("nearkin.search.backends.sparse.searcher.STEPS_PER_TASK", 9999)
    X = make_documents(1, 300, 40, "counts")
    index = Index(sparse.csr_array(X[:100].astype(np.uint8)), n_jobs=2)
    index.search(None, 1)
    index.add(X[100:])
    index.remove([0, 1])
    index = pickle.loads(pickle.dumps(index))
    assert_array_equal(index.search(X, 5), oracle.find_neighbors(X, X[2:], 5))
    assert_array_equal(index.search_radius(X, np.inf)[1].values, oracle.find_neighbors(X, X[2:], 298)[1].ravel())


@pytest.mark.parametrize("value", [np.nan, -np.inf, 1e301, 2**60])
def test_a_value_that_cannot_be_compared_is_rejected_with_its_position(value):
    with pytest.raises(InputError, match="row 2, column 1"):
        Index(sparse.csr_array([[1, 0], [0, 0], [0, value]]), "cosine")
