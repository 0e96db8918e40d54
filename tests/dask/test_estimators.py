"""The classifiers on a cluster, against those in one process."""

import numpy as np
import pandas as pd
import pytest
from support import oracle

pytest.importorskip("distributed")

import dask.array as da
import dask.dataframe as dd

import nearkin
from nearkin.dask import DaskIndex, KNeighborsClassifier, KNeighborsClassifierCV

pytestmark = pytest.mark.usefixtures("client")
X = np.random.default_rng(0).integers(0, 6, (400, 6), np.uint8)
LABELS = np.array(["low", "middle", "high"])[np.digitize(X.sum(axis=1), [13, 17])]
CHUNKS = (0, 200, 2, 98)


def test_classifier_takes_dask_arrays_and_votes_as_the_oracle_does():
    model = KNeighborsClassifier(5).fit(da.from_array(X[:300], (CHUNKS, 3)), da.from_array(LABELS[:300], 70))
    expected = [oracle.get_majority_label(LABELS[rows]) for rows in oracle.find_neighbors(X[300:], X[:300], 5)[1]]
    assert isinstance(model.index_, DaskIndex)
    assert model.predict(X[300:]).tolist() == model.predict(da.from_array(X[300:], 30)).tolist() == expected
    assert model.score(da.from_array(X[300:], 30), LABELS[300:]) == np.mean(expected == LABELS[300:])
    assert isinstance(model.kneighbors(da.from_array(X[300:], 30))[1], np.ndarray)


def test_weights_ties_and_added_rows_match_a_local_estimator():
    options = {"weights": "distance", "include_ties": True, "metric": "manhattan"}
    model = KNeighborsClassifier(**options).fit(da.from_array(X[:300], (CHUNKS, -1)), LABELS[:300])
    model.partial_fit(da.from_array(X[300:350], 30), LABELS[300:350])
    expected = nearkin.KNeighborsClassifier(**options).fit(X[:350], LABELS[:350]).predict_proba(X[350:])
    np.testing.assert_array_equal(model.predict_proba(da.from_array(X[350:], 20)), expected)


@pytest.mark.parametrize(("cv", "groups"), [("loo", None), ("loo", np.arange(300) % 7), (3, None)])
def test_cross_validation_scores_match_a_local_estimator(cv, groups):
    model = KNeighborsClassifierCV([1, 5, 15], cv=cv).fit(da.from_array(X[:300], (CHUNKS, -1)), LABELS[:300], groups)
    expected = nearkin.KNeighborsClassifierCV([1, 5, 15], cv=cv).fit(X[:300], LABELS[:300], groups)
    np.testing.assert_array_equal(model.cv_results_["mean_test_score"], expected.cv_results_["mean_test_score"])
    np.testing.assert_array_equal(model.predict(X[300:]), expected.predict(X[300:]))


def test_a_table_is_matched_by_its_column_names():
    table = pd.DataFrame(X, columns=list("abcdef"))
    dask_table = dd.from_pandas(table, npartitions=3)
    model = KNeighborsClassifier(1).fit(dask_table, dd.from_pandas(pd.Series(LABELS), npartitions=2))
    assert model.predict(table).tolist() == model.predict(dask_table).tolist() == LABELS.tolist()
    for search in (model.predict, DaskIndex(dask_table).search):
        with pytest.raises(nearkin.InputError, match="order"):
            search(dask_table[list("bacdef")])
