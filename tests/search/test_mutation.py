"""Ids, growth from empty, copies, stored state, and input types."""

import copy
import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from support import oracle

from nearkin import Index, InputError


def test_ids_are_stable_through_any_sequence_of_changes():
    rng = np.random.default_rng(0)
    index = Index()
    rows_by_id = {}
    for _ in range(40):
        new_ids = rng.choice(
            np.setdiff1d(np.arange(-200, 200) * 3, list(rows_by_id)), rng.integers(1, 12), replace=False
        )
        new_rows = rng.integers(0, 4, (len(new_ids), 3))
        index.add(new_rows, ids=new_ids)
        rows_by_id.update(zip(new_ids.tolist(), new_rows, strict=True))
        removed_ids = rng.choice(list(rows_by_id), rng.integers(0, len(rows_by_id)) // 3, replace=False)
        index.remove_ids(removed_ids)
        for removed_id in removed_ids:
            del rows_by_id[removed_id]
        ids = np.array(list(rows_by_id))
        distances, indices = oracle.find_neighbors(new_rows, list(rows_by_id.values()), min(3, len(ids)))
        assert_array_equal(index.search(new_rows, distances.shape[1]), (distances, ids[indices]))
        assert_array_equal(index.search_radius(new_rows[0], np.inf).indices[0][: indices.shape[1]], ids[indices[0]])
        assert_array_equal(index.ids, ids)


def test_removal_keeps_the_built_searcher():
    X = np.random.default_rng(0).normal(size=(50_000, 3))
    index = Index(X)
    index.prepare()
    index.remove([7])
    assert index.search(X[8]).indices.tolist() == [[7]]
    assert index.method == "kd_tree"  # a new searcher would compare one query with every row


@pytest.mark.parametrize("X", [None, np.empty((0, 2))])
def test_an_empty_index_pads_its_results_and_grows(X):
    index = Index(X)
    assert_array_equal(index.search([[0, 0]], 2, pad=True), ([[np.inf, np.inf]], [[-1, -1]]))
    assert index.search_radius([[0, 0]], 1).counts.tolist() == [0]
    with pytest.raises(InputError, match="the index has 0 rows"):
        index.search([[0, 0]])
    index.add([[3, 4]])
    assert_array_equal(index.search([[0, 0]], 2, pad=True), ([[5, np.inf]], [[0, -1]]))
    index.remove([0])
    assert len(index) == 0


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda index: index.add([[2]], ids=[10]), "10 would occur twice"),
        (lambda index: index.add([[2], [3]], ids=[5, 5]), "5 would occur twice"),
        (lambda index: index.add([[2]]), "requires ids="),
        (lambda index: index.add([[2]], ids=[1.5]), "integers"),
        (lambda index: index.add([[2]], ids=[-1]), "marks padding"),
        (lambda index: index.add([[2]], ids=[5], groups=[1]), "no groups"),
        (lambda index: index.add([[np.nan]], ids=[5]), "NaN"),
        (lambda index: index.remove_ids([10, 99]), "no row with the id 99"),
    ],
)
def test_a_rejected_change_changes_nothing(change, message):
    index = Index([[0], [1]], ids=[10, 20])
    with pytest.raises(InputError, match=message):
        change(index)
    assert index.ids.tolist() == [10, 20]


def test_a_copy_is_independent():
    index = Index([[0], [1]])
    duplicate = copy.copy(index)
    duplicate.add([[2]])
    index.remove([0])
    assert (index.data.tolist(), duplicate.data.tolist()) == ([[1]], [[0], [1], [2]])


@pytest.mark.parametrize(
    ("convert", "options"),
    [
        (np.asarray, {"metric": "minkowski", "p": np.inf}),
        (np.asarray, {"metric": "seuclidean", "metric_params": {"V": [1, 4, 9]}}),
        (np.asarray, {"metric": "nan_euclidean", "metric_params": {"squared": True}}),
        (sparse.csr_array, {"metric": "cosine"}),
    ],
)
def test_exported_and_pickled_indexes_give_the_same_results(convert, options):
    X = convert(np.random.default_rng(0).random((30, 3)))
    index = Index(X, ids=np.arange(30) * 7, groups=list("abc") * 10, **options)
    index.remove_ids([14])
    expected = index.search(X, 4, exclude_group="a")
    for restored in Index.from_state(index.export_state()), pickle.loads(pickle.dumps(index)):
        assert_array_equal(restored.search(X, 4, exclude_group="a"), expected)


def test_radius_results_can_be_sliced():
    indices = Index([[0], [1], [2], [9]]).search_radius(None, 1).indices
    assert [row.tolist() for row in indices[:3]] == [[1], [0, 2], [1]]
    assert [row.tolist() for row in indices[::-2]] == [[], [0, 2]]
    assert indices[-3].tolist() == [0, 2]


VECTORS = np.arange(12, dtype=np.float32).reshape(4, 3) ** 2 / 4


@pytest.mark.parametrize(
    "column",
    [
        pd.Series(list(VECTORS)),
        pd.DataFrame({"embedding": VECTORS.tolist()}),
        pd.Series(VECTORS.tolist(), dtype=pd.ArrowDtype(pa.list_(pa.float32()))),
        pa.array(VECTORS.tolist()),
        pa.chunked_array([VECTORS[:1].tolist(), VECTORS[1:].tolist()]),
        pa.FixedSizeListArray.from_arrays(VECTORS.ravel(), 3),
        pa.FixedShapeTensorArray.from_numpy_ndarray(VECTORS),
    ],
    ids=type,
)
def test_a_column_of_vectors_is_a_matrix(column):
    assert_array_equal(Index(column).search(column, 2), oracle.find_neighbors(VECTORS, VECTORS, 2))


def test_polars_list_and_array_columns_are_matrices():
    polars = pytest.importorskip("polars")
    for column in polars.Series(VECTORS), polars.Series(VECTORS.tolist()), polars.DataFrame({"v": VECTORS.tolist()}):
        assert_array_equal(Index(column).data, VECTORS)


def test_tensors_may_be_bfloat16_and_require_gradients():
    torch = pytest.importorskip("torch")
    tensor = torch.tensor(VECTORS, requires_grad=True).bfloat16()
    values = tensor.float().tolist()
    assert_array_equal(Index(tensor).search(list(tensor), 2), oracle.find_neighbors(values, values, 2))


def test_values_whose_inner_products_overflow_are_rejected():
    with pytest.raises(InputError, match=r"X, row 1: .*overflow"):
        Index([[1.5, 2], [1e200, 0]], "inner_product")
