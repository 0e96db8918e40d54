import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist

from nearkin import InputError
from nearkin.neighbors import KNeighborsClassifier, KNeighborsClassifierCV, KNeighborsRegressor

X = np.array([[0, 0.5], [1, 0], [2, 2], [3, 3.5]])
y = [0, 1, 0, 1]


@pytest.mark.parametrize("estimator_class", [KNeighborsClassifier, KNeighborsRegressor])
@pytest.mark.parametrize(
    "labels",
    [
        ["a", "b", np.nan, "a"],
        ["a", "b", None, "a"],
        pd.Series(["a", "b", None, "a"], dtype="string"),
        pd.Series([1, 2, None, 1], dtype="category"),
        pd.to_datetime(["2020", "2021", None, "2022"]),
        np.ma.masked_equal([1, 2, 3, 4], 3),
        pd.DataFrame({"a": y, "b": pd.array([1, 2, None, 1])}),
    ],
)
def test_a_missing_value_in_y_is_rejected_with_its_row(estimator_class, labels):
    with pytest.raises(InputError, match=r"missing value .* row 2"):
        estimator_class(1).fit(X, labels)


@pytest.mark.parametrize(
    "labels",
    [
        pd.Series([1, 2, 2**53 + 1, 2**53], dtype="Int64"),
        pd.Series([True, False, True, False], dtype="boolean"),
        np.array(list("abab"), "T"),
    ],
)
def test_nullable_and_string_labels_keep_their_type(labels):
    assert repr(KNeighborsClassifier(1).fit(X, labels).predict(X).tolist()) == repr(labels.tolist())


@pytest.mark.parametrize(("label", "classes"), [("a", None), (2, ["0", "1"])])
def test_a_string_added_to_integer_classes_is_rejected_and_changes_nothing(label, classes):
    model = KNeighborsClassifier(1).fit(X, y)
    with pytest.raises(InputError, match="all strings or all numbers"):
        model.partial_fit([[9, 9]], [label], classes)
    assert (model.n_samples_fit_, model.classes_.tolist()) == (4, [0, 1])


def test_masked_values_are_rejected():
    with pytest.raises(InputError, match="masked"):
        KNeighborsClassifier(1).fit(np.ma.masked_equal(X, 2), y)


@pytest.mark.parametrize("column", [list("abcd"), pd.date_range("2020", periods=4)])
def test_a_non_numeric_column_is_named_in_the_error(column):
    with pytest.raises(InputError, match='Column "odd"'):
        KNeighborsClassifier(1).fit(pd.DataFrame({"size": range(4), "odd": column}), y)


def test_a_list_of_images_equals_an_array_of_images():
    images = np.arange(24).reshape(4, 2, 3)
    assert_array_equal(KNeighborsClassifier(1).fit(list(images), y).predict(images), y)


def test_p_none_is_euclidean_for_sparse_rows_too():
    assert_array_equal(KNeighborsClassifier(1, p=None).fit(sparse.csr_array(X), y).predict(X), y)


def test_removing_a_row_of_precomputed_distances_removes_its_column():
    distances = pd.DataFrame(cdist(X, X), columns=list("abcd"))
    model = KNeighborsClassifier(1, metric="precomputed").fit(distances, y).remove([0])
    assert_array_equal(model.predict(distances.drop(columns="a")), [1, 1, 0, 1])


@pytest.mark.parametrize(
    ("model", "change"),
    [
        (KNeighborsClassifier(1), {"metric": "cosine"}),
        (KNeighborsClassifier(1), {"class_weight": {0: 9}}),
        (KNeighborsClassifierCV([1, 2], cv=2), {"n_neighbors": [3, 2]}),
    ],
)
def test_a_model_whose_fit_parameters_changed_is_not_exported(model, change):
    with pytest.raises(InputError, match=f"{next(iter(change))} has changed since fit"):
        model.fit(X, y).set_params(**change).export_state()
    assert_array_equal(model.fit(X, y).export_state()["rows"], X)


def test_the_input_normalizer_applies_to_queries_until_the_next_fit():
    model = KNeighborsClassifier(1).fit(X, y)
    model.input_normalizer_ = np.flipud
    assert model.predict(X).tolist() == y[::-1]
    assert model.fit(X, y).predict(X).tolist() == y


def test_tensors_are_accepted_as_rows_queries_and_targets():
    torch = pytest.importorskip("torch")
    rows = torch.tensor(X, dtype=torch.bfloat16, requires_grad=True)
    targets = torch.tensor(y, dtype=torch.float32, requires_grad=True)
    model = KNeighborsRegressor(1).fit(rows, targets)
    for queries in (rows, list(rows), X):
        assert_array_equal(model.predict(queries), y)
    assert KNeighborsClassifier(1).fit(torch.zeros(4, 3, 2, 2), y).image_shape_ == (3, 2, 2)


@pytest.mark.parametrize(
    ("library", "make_column"),
    [
        ("pandas", lambda pandas: pandas.Series(list(X))),
        ("pandas", lambda pandas: pandas.DataFrame({"embedding": X.tolist()})),
        ("pyarrow", lambda arrow: arrow.array(X.tolist())),
        ("pyarrow", lambda arrow: arrow.chunked_array([X.tolist()], arrow.list_(arrow.float32(), 2))),
        ("pyarrow", lambda arrow: arrow.table({"embedding": X.tolist()})),
        ("polars", lambda polars: polars.Series(X.tolist())),
        ("polars", lambda polars: polars.Series(X)),
        ("polars", lambda polars: polars.DataFrame({"embedding": X.tolist()})),
        ("polars", lambda polars: polars.DataFrame({"embedding": polars.Series(X)})),
    ],
)
def test_a_column_of_vectors_equals_a_matrix(library, make_column):
    column = make_column(pytest.importorskip(library))
    model = KNeighborsClassifier(1).fit(column, y)
    assert_array_equal(model.index_.data, X)
    assert_array_equal(model.predict(column), y)
