import pickle
import runpy

import numpy as np
import pytest
from support import oracle

from nearkin import Index, pairwise_distances
from nearkin.runtime.errors import InputError

ALGORITHMS = ["auto", "brute", "pruned", "kd_tree"]


def make_points(row_count, columns, seed=0):
    return np.random.default_rng(seed).normal(size=(row_count, columns))


def assert_same_result(result, expected_result):
    for actual, expected in zip(result, expected_result, strict=True):
        np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_hard_cases_get_the_correct_neighbors_or_an_error(shared, algorithm):
    cases = runpy.run_path(shared / "hard_cases.py")
    rejected = {case.__name__ for case in cases["INVALID"]} | {"int64_beyond_2p53", "dataframe_reordered"}
    for case in cases["CASES"] + cases["INVALID"]:
        X, Q, k, metric = case()
        metric = metric if isinstance(metric, tuple) else (metric, 2)
        if case.__name__ in rejected:
            with pytest.raises(InputError):
                Index(X, *metric, algorithm).search(Q, k)
            continue
        distances, rows = Index(X, *metric, algorithm).search(Q, k)
        assert_same_result((distances, rows), oracle.select_top_k(pairwise_distances(Q, X, *metric), k))
        if algorithm == "auto":
            precise = oracle.select_top_k(np.array([[oracle.compute_precise_distance(Q[0], x, *metric) for x in X]]), k)
            np.testing.assert_array_equal(rows[:1], precise[1], case.__name__)
            np.testing.assert_allclose(distances[:1], precise[0], rtol=1e-9, err_msg=case.__name__)


def test_bytes_do_not_wrap():
    assert Index(np.uint8([[10], [200]])).search(np.uint8([[0]]), 2)[0].tolist() == [[10, 200]]
    white, black = np.full((1, 784), 255, np.uint8), np.zeros((20, 784), np.uint8)
    assert set(pairwise_distances(black, white).flat) == {7140}
    assert set(pairwise_distances(black, white, "manhattan").flat) == {199_920}


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_ties_go_to_the_lower_row(algorithm):
    index = Index([[1, 0], [0, 1], [-1, 0], [0, -1]], algorithm=algorithm)
    assert [index.search([0, 0], k)[1].tolist() for k in (2, 3)] == [[[0, 1]], [[0, 1, 2]]]


@pytest.mark.parametrize("columns", [3, 130])
def test_result_is_the_same_for_every_batch_size_and_thread_count(columns):
    X = make_points(1, columns) + 1e-7 * make_points(30_000, columns, 1)
    Q = X[:2000] + 1e-8
    full_result = Index(X).search(Q, 5)
    np.testing.assert_array_equal(full_result[1][:5], oracle.find_neighbors(Q[:5], X, 5)[1])
    for row_count, n_jobs in ((1, 1), (1, 3), (20, 2), (2000, 1), (2000, 5)):
        assert_same_result(Index(X, n_jobs=n_jobs).search(Q[:row_count], 5), [part[:row_count] for part in full_result])


@pytest.mark.parametrize("dtype", ["?", "i1", "u1", "i2", "u2", "i4", "u8", "f2", "f4", ">f4", "f8", "g", "O"])
def test_result_depends_on_values_and_not_on_their_type(dtype):
    X = np.random.default_rng(0).integers(0, 2 if dtype == "?" else 100 if "1" in dtype else 1000, (200, 70))
    assert_same_result(
        Index(X.astype(dtype)).search(np.asfortranarray(X[:9].astype(dtype)), 3), oracle.find_neighbors(X[:9], X, 3)
    )


def test_integer_valued_floats_are_kept_as_bytes():
    assert Index(np.float64([[0, 255], [7, 3]])).data.dtype == np.uint8


def test_index_owns_its_rows():
    X = make_points(50, 4)
    index, before = Index(X), X.copy()
    X[:] = 0
    assert_same_result(index.search(before, 1), (np.zeros((50, 1)), np.arange(50)[:, None]))
    assert not index.data.flags.writeable


def test_a_row_is_excluded_from_its_own_result_by_index():
    assert Index([[5.0]] * 4 + [[6.0]]).search(None, 2)[1].tolist() == [[1, 2], [0, 2], [0, 1], [0, 1], [0, 1]]


def test_added_and_removed_rows_equal_a_new_index():
    rng = np.random.default_rng(0)
    X = rng.integers(0, 5, (40, 3)).astype(float)
    index = Index(X)
    for step in range(30):
        new_rows = rng.integers(-step, 5, (rng.integers(1, 9), 3)) / (1 + (step > 20))
        index.add(new_rows)
        X = np.vstack([X, new_rows])
        if step % 7 == 0:
            removed_rows = rng.choice(len(X), 9)
            index.remove(removed_rows)
            X = np.delete(X, removed_rows, axis=0)
        assert_same_result(index.search(X[::5], 12), oracle.find_neighbors(X[::5], X, 12))
    np.testing.assert_array_equal(index.data, X)
    assert_same_result(pickle.loads(pickle.dumps(index)).search(X, 4), index.search(X, 4))


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize("own_rows", [False, True])
def test_radius_search_gives_every_row_within_it_inclusive(algorithm, own_rows):
    X = np.random.default_rng(0).integers(0, 9, (600, 3))
    matrix, radii = oracle.compute_distances(X, X), np.resize([0, 1, np.sqrt(5), 4, np.inf], len(X))
    index = Index(X[:500], algorithm=algorithm)
    index.add(X[500:])
    distances, rows = index.search_radius(None if own_rows else X, radii)
    for query, query_distances in enumerate(matrix):
        expected = [row for row in np.argsort(query_distances, kind="stable") if query_distances[row] <= radii[query]]
        expected = [row for row in expected if not (own_rows and row == query)]
        assert_same_result((distances[query], rows[query]), (query_distances[expected], expected))


def test_no_queries_give_an_empty_result():
    index = Index(make_points(9, 2))
    assert index.search(np.empty((0, 2)), 3)[1].shape == (0, 3)
    assert len(index.search_radius(np.empty((0, 2)), 1)[1]) == 0


@pytest.mark.parametrize("split", ["widest", "variance", "cyclic"])
def test_tree_is_correct_on_many_duplicates(split):
    X = np.random.default_rng(0).random((294_000, 1)).round(2) + 0.001
    Q = np.linspace(-1, 2, 300)[:, None]
    result = Index(X, algorithm="kd_tree", split=split).search(Q, 3)
    assert_same_result([part[::30] for part in result], oracle.find_neighbors(Q[::30], X, 3))


def test_auto_chooses_from_the_data_and_the_work():
    def get_chosen_method(X, queries):
        index = Index(X)
        index.search(X[:queries], 5)
        return index.method

    low_rank = make_points(20_000, 6) @ make_points(6, 400, 1)
    assert get_chosen_method(make_points(20_000, 3), 5000) == "kd_tree"
    assert get_chosen_method(make_points(20_000, 24), 5000).endswith("scan")
    assert get_chosen_method(make_points(20_000, 2) @ make_points(2, 24), 20_000) == "kd_tree"
    assert get_chosen_method(low_rank, 10_000) == "pruned scan"
    assert get_chosen_method(low_rank, 1) == "direct"
    assert get_chosen_method(make_points(20_000, 400), 2000) == "byte scan"


def test_prepare_builds_for_single_queries():
    X = make_points(50_000, 3)
    index = Index(X)
    index.prepare()
    assert index.search(X[7])[1].tolist() == [[7]]
    assert index.method == "kd_tree"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Index([[1.0, 2], [3, np.nan]]), "row 1, column 1: NaN"),
        (lambda: Index([[1.0, 2]]).search([[-np.inf, 0]]), "Q, row 0, column 0: -infinity"),
        (lambda: Index([[1e305]]), "overflow"),
        (lambda: Index([[2**53 + 1]]), "exceeds 2\\^53"),
        (lambda: Index([[0.5, 2**53 + 1]]), "exceeds 2\\^53"),
        (lambda: Index([["a"]]), "real numbers"),
        (lambda: Index([[1j]]), "real numbers"),
        (lambda: Index([[1], [1, 2]]), "same length"),
        (lambda: Index([1, 2]), "rows and columns"),
        (lambda: Index([[1]], metric="l7"), "`metric` must be"),
        (lambda: Index([[1]], "minkowski", 0), "`p` must be"),
        (lambda: Index([[1]], algorithm="fast"), "`algorithm` must be"),
        (lambda: Index([[1]], n_jobs=0), "n_jobs"),
        (lambda: Index([[1]], memory="lots"), "memory budget"),
        (lambda: Index([[1]]).search([[1]], 2), "k must be <= 1"),
        (lambda: Index([[1]]).search([[1]], 1.0), "integer"),
        (lambda: Index([[1]]).search([[1, 2]]), "2 columns"),
        (lambda: Index([[1]]).search_radius([[1]], -1), "radius"),
        (lambda: Index([[1]]).remove([4]), "cannot be removed"),
    ],
)
def test_bad_input_is_rejected_with_its_cause(call, message):
    with pytest.raises(InputError, match=message):
        call()
