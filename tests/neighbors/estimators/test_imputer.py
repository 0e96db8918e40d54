import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import impute

from nearkin.neighbors import KNNImputer


def make_incomplete_rows(row_count, missing_fractions, seed=0):
    rng = np.random.default_rng(seed)
    rows = rng.normal(size=(row_count, len(missing_fractions)))
    return np.where(rng.random(rows.shape) < missing_fractions, np.nan, rows)


def assert_imputers_agree(X, Q, **params):
    model = KNNImputer(**params).fit(X)
    expected = impute.KNNImputer(**params).fit(X)
    for rows in (X, Q):
        assert_allclose(model.transform(rows), expected.transform(rows), atol=1e-6)
    assert len(model.get_feature_names_out()) == model.transform(Q).shape[1]
    if not model.keep_empty_features:  # scikit-learn omits the names of the empty columns that it keeps
        assert_array_equal(model.get_feature_names_out(), expected.get_feature_names_out())


@settings(max_examples=25)
@given(st.integers(0, 999), st.integers(1, 8), st.sampled_from(["uniform", "distance"]), st.booleans(), st.booleans())
def test_results_equal_scikit_learns(seed, k, weights, add_indicator, keep_empty_features):
    """The columns range from complete to empty, so that some need the second search and some have under k donors."""
    assert_imputers_agree(
        make_incomplete_rows(120, [0, 0.1, 0.3, 0.5, 0.9, 0.97, 1], seed),
        make_incomplete_rows(30, [0.4] * 7, seed + 1),
        n_neighbors=k,
        weights=weights,
        add_indicator=add_indicator,
        keep_empty_features=keep_empty_features,
    )


def test_a_row_that_shares_no_column_with_the_donors_gets_the_column_mean():
    X = np.array([[1, np.nan], [3, np.nan], [np.nan, 10], [np.nan, 30]])
    assert KNNImputer(n_neighbors=1).fit(X).transform([[np.nan, 12], [np.nan, np.nan]]).tolist() == [[2, 12], [2, 20]]


@pytest.mark.parametrize(
    "params",
    [{"weights": lambda d: 1 / (1 + d)}, {"metric": lambda a, b, missing_values: np.nansum(np.abs(a - b))}],
    ids=["weights", "metric"],
)
def test_callables_give_scikit_learns_results(params):
    X = make_incomplete_rows(30, [0, 0.2, 0.2])
    assert_imputers_agree(X, X + 0.1, **params)


def test_a_numeric_placeholder_marks_missing_values_and_the_input_is_unchanged():
    X = np.nan_to_num(make_incomplete_rows(40, [0, 0.2, 0.2]), nan=-1)
    original = X.copy()
    assert_imputers_agree(X, X[::2], missing_values=-1, add_indicator=True)
    assert_array_equal(X, original)


def test_a_data_frame_keeps_its_names_index_and_dtype():
    table = pd.DataFrame(make_incomplete_rows(40, [0, 0.2, 0.2]), np.arange(40) * 2, list("abc"), np.float32)
    actual = KNNImputer(add_indicator=True).set_output(transform="pandas").fit_transform(table)
    expected = impute.KNNImputer(add_indicator=True).set_output(transform="pandas").fit_transform(table)
    pd.testing.assert_frame_equal(actual, expected, atol=1e-5)


def test_batches_do_not_change_the_result(monkeypatch):
    monkeypatch.setattr("nearkin.neighbors.estimators.imputer.CANDIDATES_PER_BATCH", 100)
    X = make_incomplete_rows(60, [0, 0.3, 0.3])
    assert_imputers_agree(X, X + 0.1)
