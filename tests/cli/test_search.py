import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from support.commands import get_error_line, run_command
from support.sample_files import encode_bin, encode_image, encode_vecs, make_pixels, write_files

from nearkin.workflow import search

RNG = np.random.default_rng(0)
ROWS = RNG.standard_normal((50, 6)).astype(np.float32)
QUERIES = RNG.standard_normal((9, 6)).astype(np.float32)


@pytest.fixture(autouse=True)
def input_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(search, "MAX_NEIGHBORS_PER_BATCH", 12)  # several batches per search
    np.save("rows.npy", ROWS)
    np.save("queries.npy", QUERIES)


def find_expected_neighbors(rows, queries, k, metric="euclidean", **metric_params):
    distances = cdist(rows if queries is None else queries, rows, metric, **metric_params)
    if queries is None:
        np.fill_diagonal(distances, np.inf)
    indices = np.argsort(distances, axis=1, kind="stable")[:, :k]
    return np.take_along_axis(distances, indices, axis=1), indices


def assert_table_has_neighbors(table, expected_distances, expected_indices):
    query_count, k = expected_indices.shape
    assert table["query"].astype(int).tolist() == np.repeat(range(query_count), k).tolist()
    assert table["rank"].astype(int).tolist() == list(range(1, k + 1)) * query_count
    assert_array_equal(table["neighbor"].astype(int), expected_indices.ravel())
    assert_allclose(table["distance"].astype(float), expected_distances.ravel(), rtol=1e-12, atol=1e-12)


def search_to_table(*arguments):
    return pd.DataFrame(run_command("search", *arguments).rows)


@pytest.mark.parametrize(
    ("options", "metric", "metric_params"),
    [([], "euclidean", {}), (["--metric", "cosine"], "cosine", {}), (["-p", "3"], "minkowski", {"p": 3})],
)
def test_neighbors_of_queries_are_printed_as_csv(options, metric, metric_params):
    table = search_to_table("rows.npy", "queries.npy", "-k", 3, *options)
    assert_table_has_neighbors(table, *find_expected_neighbors(ROWS, QUERIES, 3, metric, **metric_params))


def test_inner_product_ranks_the_largest_products_first():
    table = search_to_table("rows.npy", "queries.npy", "-k", 3, "--metric", "inner_product")
    expected = find_expected_neighbors(ROWS, QUERIES, 3, lambda u, v: -u.astype(float) @ v)
    assert_table_has_neighbors(table, *expected)


def test_row_is_not_its_own_neighbor_but_its_duplicate_is():
    rows = np.concatenate([ROWS, ROWS[:2], ROWS[:2]])
    np.save("rows.npy", rows)
    assert_table_has_neighbors(search_to_table("rows.npy", "-k", 3), *find_expected_neighbors(rows, None, 3))


@pytest.mark.parametrize(
    ("name", "read_table"),
    [("o.csv", pd.read_csv), ("o.tsv", pd.read_table), ("o.parquet", pd.read_parquet)],
)
def test_table_output_can_be_written_again(name, read_table):
    for k in (2, 4):
        run_command("search", "rows.npy", "queries.npy", "-k", k, "-o", name)
    assert_table_has_neighbors(read_table(name), *find_expected_neighbors(ROWS, QUERIES, 4))


def test_npz_output_has_one_row_per_query():
    for k in (2, 4):
        run_command("search", "rows.npy", "queries.npy", "-k", k, "-o", "o.npz")
    expected_distances, expected_indices = find_expected_neighbors(ROWS, QUERIES, 4)
    with np.load("o.npz") as arrays:
        assert_array_equal(arrays["indices"], expected_indices, strict=True)
        assert_allclose(arrays["distances"], expected_distances, rtol=1e-12)


def test_ground_truth_is_written_as_ivecs_from_mapped_benchmark_files(tmp_path):
    rows = make_pixels(9000, 128)
    queries = make_pixels(7, 128, seed=1)
    write_files(tmp_path, {"base.bvecs": encode_vecs(rows), "query.u8bin": encode_bin(queries)})
    run_command("search", "base.bvecs", "query.u8bin", "-k", 5, "-o", "truth.ivecs", "--memory", "2MB")
    expected_indices = find_expected_neighbors(rows, queries, 5)[1]
    assert (tmp_path / "truth.ivecs").read_bytes() == encode_vecs(expected_indices.astype("<i4"))


def test_float_images_in_an_array_are_searched_as_stored():
    rows = make_pixels(20, 784) / 255
    np.save("rows.npy", rows)
    assert_table_has_neighbors(search_to_table("rows.npy", "-k", 2), *find_expected_neighbors(rows, None, 2))


def test_numeric_table_is_searched_unscaled_unless_asked():
    rows = RNG.standard_normal((30, 3)).round(9) * [1, 10, 100]
    pd.DataFrame(rows, columns=["north", "east", "depth"]).to_csv("points.csv", index=False)
    assert_table_has_neighbors(search_to_table("points.csv", "-k", 2), *find_expected_neighbors(rows, None, 2))
    scaled_table = search_to_table("points.csv", "-k", 2, "--scale", "standard")
    expected_indices = find_expected_neighbors(rows / rows.std(axis=0), None, 2)[1]
    assert_array_equal(scaled_table["neighbor"].astype(int), expected_indices.ravel())


def test_missing_value_in_a_query_becomes_the_median(tmp_path):
    rows = ROWS[:, :2].astype(float).round(6)
    pd.DataFrame(rows, columns=["north", "east"]).to_csv("points.csv", index=False)
    (tmp_path / "new.csv").write_text("north,east\n1.5,2\n0.5,\n")
    expected = find_expected_neighbors(rows, [[1.5, 2], [0.5, np.median(rows[:, 1])]], 2)
    assert_table_has_neighbors(search_to_table("points.csv", "new.csv", "-k", 2), *expected)


def test_images_are_reported_by_name(tmp_path):
    images = make_pixels(4, 8, 8)
    files = {f"photos/={row}.png": encode_image(image) for row, image in enumerate(images)}
    write_files(tmp_path, files | {"new.png": encode_image(images[2] | 1)})
    [row] = run_command("search", "photos", "new.png", "-k", 1).rows
    assert (row["query_name"], row["neighbor_name"]) == ("new.png", "'=2.png")  # escaped for spreadsheets
    run_command("search", "photos", "new.png", "-k", 1, "-o", "o.npz")
    with np.load("o.npz") as arrays:
        assert (arrays["query_names"].tolist(), arrays["names"].tolist()) == (["new.png"], [["=2.png"]])


def test_sentences_are_searched_by_their_words(tmp_path):
    topics = ["my card was lost", "the transfer is late", "the rate seems wrong"]
    sentences = [f"Hello, {topic} since day {day} of this month" for topic in topics for day in range(10)]
    pd.DataFrame({"text": sentences}).to_csv("sentences.csv", index=False)
    (tmp_path / "new.csv").write_text("text\nwhy is the transfer so late\n")
    assert search_to_table("sentences.csv", "new.csv", "-k", 3)["neighbor"].astype(int).between(10, 19).all()


@pytest.mark.parametrize("name", ["o.csv", "o.parquet", "o.npz", "o.ivecs"])
def test_other_files_are_overwritten_only_if_forced(tmp_path, name):
    pd.DataFrame({"query": [1]}).to_csv("o.csv")
    pd.DataFrame({"query": [1]}).to_parquet("o.parquet")
    np.savez("o.npz", indices=[1], distances=[1])
    (tmp_path / "o.ivecs").write_bytes(encode_vecs(np.ones((2, 3), "<i4")))
    old_content = (tmp_path / name).read_bytes()
    assert "--force" in get_error_line("search", "rows.npy", "-o", name)
    assert (tmp_path / name).read_bytes() == old_content
    run_command("search", "rows.npy", "-o", name, "--force")
    assert (tmp_path / name).read_bytes() != old_content


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["rows.npy", "-k", 50], "-k must be <= 49, got 50"),
        (["rows.npy", "-o", "o.xlsx"], "no .xlsx output"),
        (["rows.npy", "--metric", "cosine,euclidean"], "--metric takes one value"),
        (["rows.npy", "--metric", "cosine", "-p", 3], "applies only to --metric minkowski"),
        (["rows.npy", "--features", "lda"], "needs labels"),
        (["rows.npy", "narrow.npy", "-o", "o.csv"], "narrow.npy has 2 values per row"),
        (["rows.npy", "nan.npy", "-o", "o.csv"], "nan.npy, row 5"),
    ],
)
def test_invalid_request_is_rejected_without_output(tmp_path, arguments, message):
    np.save("narrow.npy", QUERIES[:, :2])
    np.save("nan.npy", np.where(np.arange(9)[:, None] == 5, np.nan, QUERIES))
    assert message in get_error_line("search", *arguments)
    assert not list(tmp_path.glob("o.*"))
