"""Files larger than the memory budget: the same results, inside the budget."""

import sys

import numpy as np
import pytest
from support import commands, oracle
from support.resident_memory import measure_peak_memory

import nearkin
from nearkin import Index, InputError
from nearkin.search.backends.scan import strategy

requires_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
BUDGET = 32_000_000


def save_and_map(directory, array, name="rows"):
    np.save(directory / f"{name}.npy", array)
    return np.load(directory / f"{name}.npy", mmap_mode="r")


def make_pixels(row_count, columns):
    return np.random.default_rng(0).integers(0, 256, (row_count, columns), np.uint8)


FOUR_BUDGETS = {
    "bytes": lambda: make_pixels(4 * BUDGET // 256, 256),
    "floats": lambda: np.random.default_rng(0).random((4 * BUDGET // 800, 100)),
    "few columns": lambda: np.random.default_rng(0).random((4 * BUDGET // 24, 3)),
    "by columns": lambda: make_pixels(256, 4 * BUDGET // 256).T,
}


@requires_linux
@pytest.mark.parametrize("layout", FOUR_BUDGETS)
def test_a_file_of_four_budgets_is_searched_inside_one(tmp_path, layout):
    X = FOUR_BUDGETS[layout]()
    Q = X[:: len(X) // 200].copy()
    path = save_and_map(tmp_path, X).filename

    def search_twice():
        index = Index(np.load(path, "r"), memory=BUDGET)
        return index.search(Q, 5), index.search(Q, 5)

    (first, second), peak = measure_peak_memory(search_twice)
    assert peak < BUDGET
    np.testing.assert_array_equal(first, second)
    matrix = np.hstack([oracle.compute_distances(Q[-1:], part) for part in np.array_split(X, 200)])
    np.testing.assert_array_equal(first[1][-1:], oracle.select_top_k(matrix, 5)[1])


@requires_linux
@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_a_file_of_queries_is_read_inside_the_budget(tmp_path, dtype):
    Q = make_pixels(4 * BUDGET // 512 // np.dtype(dtype).itemsize, 512).astype(dtype)
    index, path = Index(Q[:50], memory=BUDGET), save_and_map(tmp_path, Q).filename
    (distances, rows), peak = measure_peak_memory(lambda: index.search(np.load(path, "r")))
    assert peak - distances.nbytes - rows.nbytes < BUDGET
    np.testing.assert_array_equal(rows[::997], oracle.find_neighbors(Q[::997], Q[:50], 1)[1])


@requires_linux
def test_each_row_of_a_file_is_a_query_inside_the_budget(tmp_path):
    X, budget = make_pixels(BUDGET // 8 // 500, 500).astype(np.float64), BUDGET // 2
    path = save_and_map(tmp_path, X).filename
    (_, rows), peak = measure_peak_memory(lambda: Index(np.load(path, "r"), memory=budget).search(None, 2))
    assert peak < budget
    np.testing.assert_array_equal(rows[-1:], oracle.find_neighbors(X[-1:], X, 3)[1][:, 1:])


@requires_linux
def test_commands_keep_the_budget(tmp_path):
    X = make_pixels(4 * BUDGET // 2000, 2000)
    rows, labels = save_and_map(tmp_path, X).filename, save_and_map(tmp_path, X[:, 0] // 64, "labels").filename
    queries = save_and_map(tmp_path, X[::640], "queries").filename

    def fit_and_predict():
        commands.run_command("fit", rows, "--label", labels, "-k", 1, "-o", tmp_path / "model", "--memory", BUDGET)
        return commands.run_command("predict", tmp_path / "model", queries, "--memory", BUDGET).rows

    predicted, peak = measure_peak_memory(fit_and_predict)
    assert peak < BUDGET
    assert [int(row["label"]) for row in predicted] == (X[::640, 0] // 64).tolist()


@pytest.mark.parametrize("dtype", ["u1", ">f4", "i4"])
def test_many_segments_and_batches_give_the_results_of_one(tmp_path, dtype):
    X = (make_pixels(1500, 70) // 128).astype(dtype)
    index, in_memory = Index(save_and_map(tmp_path, X[:1400]), memory="1MiB"), Index(X)
    index.add(X[1400:])
    np.testing.assert_array_equal(index.search(None, 4), in_memory.search(None, 4))
    for Q in (save_and_map(tmp_path, X[::2], "queries"), X[:9] + 0.25):
        np.testing.assert_array_equal(index.search(Q, 4), oracle.find_neighbors(Q, X, 4))
    radii = np.resize([4.5, 5], len(X))
    for actual, expected in zip(index.search_radius(None, radii), in_memory.search_radius(None, radii), strict=True):
        np.testing.assert_array_equal(actual.offsets, expected.offsets)
        np.testing.assert_array_equal(actual.values, expected.values)


def test_a_bad_value_deep_in_a_file_is_named_by_its_row_there(tmp_path):
    X = np.zeros((20_000, 10))
    X[17_000, 3] = np.nan
    with pytest.raises(InputError, match="X, row 17000, column 3"):
        Index(save_and_map(tmp_path, X), memory="1MiB").search(X[0])
    with pytest.raises(InputError, match="Q, row 17000, column 3"):
        Index(X[:5], memory="1MiB").search(save_and_map(tmp_path, X, "queries"))


@pytest.fixture
def built_sizes(monkeypatch):
    """The number of rows of each scan that is built."""
    sizes = []
    create_searcher = strategy.ScanSearcher

    def record_size(name, rows, *arguments):
        sizes.append(len(rows))
        return create_searcher(name, rows, *arguments)

    monkeypatch.setattr(strategy, "ScanSearcher", record_size)
    return sizes


def test_a_saved_model_of_usual_size_keeps_what_it_builds(tmp_path, built_sizes):
    X = make_pixels(60_000, 784)
    nearkin.save(nearkin.KNeighborsClassifier(1, algorithm="brute").fit(X, X[:, 0] // 64), tmp_path / "model")
    model = nearkin.load(tmp_path / "model")
    for _ in range(3):
        np.testing.assert_array_equal(model.predict(X[:100]), X[:100, 0] // 64)
    assert built_sizes == [60_000]


def test_as_many_segments_are_cached_as_fit_the_budget(tmp_path, built_sizes):
    X = make_pixels(60_000, 784)
    index, counts = Index(save_and_map(tmp_path, X), algorithm="brute", memory="80MB"), []
    for _ in range(3):
        built_sizes.clear()
        assert index.search(X[::600])[1].ravel().tolist() == list(range(0, 60_000, 600))
        counts.append(sum(built_sizes))
    assert counts[0] == 60_000 > counts[1] == counts[2] > 0
