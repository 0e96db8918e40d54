import os
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist
from support.sample_files import make_pixels

from nearkin import Index, InputError, NearestNeighbors, load, save

RNG = np.random.default_rng(0)
ROWS = RNG.standard_normal((80, 6)).astype(np.float32)
QUERIES = RNG.standard_normal((9, 6)).astype(np.float32)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "index.nearkin"


@pytest.mark.parametrize(
    ("metric", "metric_params"),
    [("euclidean", {}), ("cosine", {}), ("minkowski", {"p": 3}), ("seuclidean", {"V": np.arange(1.0, 7)})],
)
def test_loaded_index_finds_the_exact_neighbors(path, metric, metric_params):
    save(Index(ROWS, metric, metric_params=metric_params), path)
    distances, indices = load(path).search(QUERIES, 4)
    expected_distances = cdist(QUERIES, ROWS, metric, **metric_params)
    assert_array_equal(indices, expected_distances.argsort(axis=1)[:, :4])
    assert_allclose(distances, np.sort(expected_distances, axis=1)[:, :4], rtol=1e-9)


def test_sparse_rows_round_trip(path):
    rows = np.maximum(ROWS, 0)
    save(Index(sparse.csr_array(rows)), path)
    assert_array_equal(load(path).search(sparse.csr_array(QUERIES), 1)[1][:, 0], cdist(QUERIES, rows).argmin(axis=1))


def test_ids_groups_additions_and_removals_round_trip(path):
    ids = 1000 + 7 * np.arange(80)
    groups = np.array(["a", "b"])[np.arange(80) % 2]
    index = Index(ROWS[:60], ids=ids[:60], groups=groups[:60])
    index.add(ROWS[60:], ids=ids[60:], groups=groups[60:])
    index.remove_ids(ids[:20])
    save(index, path)
    is_eligible = (np.arange(80) >= 20) & (groups == "b")
    expected_ids = ids[is_eligible][cdist(QUERIES, ROWS[is_eligible]).argsort(axis=1)[:, :3]]
    assert_array_equal(load(path).search(QUERIES, 3, in_group=["b"] * len(QUERIES))[1], expected_ids)


def test_empty_index_can_grow_after_loading(path):
    save(Index(ROWS[:0]), path)
    index = load(path)
    index.add(ROWS)
    assert_array_equal(index.search(QUERIES, 1)[1][:, 0], cdist(QUERIES, ROWS).argmin(axis=1))


def test_index_with_a_callable_metric_is_rejected(path):
    with pytest.raises(InputError, match=r"can't be saved|cannot be saved"):
        save(Index(ROWS, lambda u, v: 0.0), path)
    assert not path.exists()


def test_index_options_are_rejected_if_misspelled_or_passed_for_an_estimator(path):
    save(NearestNeighbors().fit(ROWS), path)
    with pytest.raises(TypeError, match="njobs"):
        load(path, njobs=1)
    with pytest.raises(InputError, match="`n_jobs` applies only to an Index"):
        load(path, n_jobs=1)


def test_loading_an_index_does_not_import_scikit_learn(path):
    save(Index(ROWS), path)
    script = "import sys, nearkin; nearkin.load(sys.argv[1]); print({'sklearn', 'pandas'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", script, path], text=True).strip() == "set()"


@pytest.mark.skipif(sys.platform == "win32", reason="a mapped file can't be truncated")
def test_index_over_its_budget_is_mapped_and_detects_a_modified_file(path):
    rows = make_pixels(3000, 500)
    save(Index(rows), path)
    os.utime(path, (0, 0))
    index = load(path, memory="2MB")
    assert index.search(rows[-1:], 1)[1].item() == len(rows) - 1
    path.write_bytes(b"")
    with pytest.raises(InputError, match=r"index\.nearkin was modified"):
        index.search(rows[-1:], 1)


@pytest.mark.skipif(sys.platform == "win32", reason="a mapped file can't be truncated")
def test_index_of_a_users_memory_map_detects_a_modified_file(tmp_path):
    np.save(tmp_path / "rows.npy", ROWS)
    os.utime(tmp_path / "rows.npy", (0, 0))
    index = Index(np.load(tmp_path / "rows.npy", mmap_mode="r"))
    index.search(QUERIES, 1)
    np.save(tmp_path / "rows.npy", ROWS[::-1])
    with pytest.raises(InputError, match=r"rows\.npy was modified"):
        index.search(QUERIES, 1)
