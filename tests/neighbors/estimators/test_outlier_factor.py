import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn import neighbors as sklearn_neighbors
from sklearn.utils.estimator_checks import check_estimator

from nearkin.neighbors import LocalOutlierFactor

rng = np.random.default_rng(0)
X = rng.standard_t(3, size=(150, 4))
Q = rng.standard_t(2, size=(30, 4))
PARAMS = [{}, {"n_neighbors": 3, "contamination": 0.2}, {"p": 1}, {"metric": "cosine"}]


@pytest.mark.parametrize("params", PARAMS)
def test_training_scores_equal_scikit_learns(params):
    model = LocalOutlierFactor(**params)
    expected = sklearn_neighbors.LocalOutlierFactor(**params)
    assert_array_equal(model.fit_predict(X), expected.fit_predict(X))
    assert_allclose(model.negative_outlier_factor_, expected.negative_outlier_factor_)
    assert model.offset_ == pytest.approx(expected.offset_)


@pytest.mark.parametrize(
    ("params", "rows", "queries"),
    [
        *((params, X, Q) for params in PARAMS),
        ({}, sparse.csr_array(X), sparse.csr_array(Q)),
        ({"metric": "precomputed"}, cdist(X, X), cdist(Q, X)),
    ],
)
def test_novelty_scores_equal_scikit_learns(params, rows, queries):
    model = LocalOutlierFactor(**params, novelty=True).fit(rows)
    expected = sklearn_neighbors.LocalOutlierFactor(**params, novelty=True).fit(rows)
    for method in ("score_samples", "decision_function", "predict"):
        assert_allclose(getattr(model, method)(queries), getattr(expected, method)(queries))
    assert_array_equal(model.predict(), expected.predict())


def test_novelty_mode_passes_scikit_learns_checks():
    check_estimator(LocalOutlierFactor(5, novelty=True), on_skip=None)


@pytest.mark.parametrize("novelty", [False, True])
def test_novelty_determines_the_available_methods(novelty):
    model = LocalOutlierFactor(novelty=novelty)
    assert hasattr(model, "fit_predict") != novelty
    assert all(hasattr(model, method) == novelty for method in ("predict", "decision_function", "score_samples"))


def test_too_few_rows_and_duplicates_raise_scikit_learns_warnings():
    with pytest.warns(UserWarning, match="greater than the total number"):
        assert LocalOutlierFactor().fit(X[:5]).n_neighbors_ == 4
    with pytest.warns(UserWarning, match="Duplicate values"):
        LocalOutlierFactor(2).fit([[0], [0], [0], [1]])
