import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import get_scorer
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor

from nearkin import Index, InputError
from nearkin.neighbors.scoring import make_voting_grid, predict_grid, predict_proba_grid, score_grid
from nearkin.neighbors.voting import VotingParams

rng = np.random.default_rng(0)
X = rng.normal(size=(40, 3))
Q = rng.normal(size=(30, 3))
CODES = rng.integers(0, 3, 40)
QUERY_CODES = rng.integers(0, 3, 30)
GRID = make_voting_grid([1, 6], ["uniform", "distance", "softmax"], temperatures=[0.1, 1])


def fit_scikit_learn(estimator_class, params):
    weights = (lambda d: np.exp(-d / params.temperature)) if params.weights == "softmax" else params.weights
    return estimator_class(params.n_neighbors, weights=weights).fit(X, CODES)


def test_only_softmax_varies_by_temperature():
    assert [params.weights for params in GRID] == ["uniform", "distance", "softmax", "softmax"] * 2


def test_one_search_predicts_as_separate_estimators_do():
    neighbors = Index(X).search(Q, 6)
    models = [fit_scikit_learn(KNeighborsClassifier, params) for params in GRID]
    assert_array_equal(list(predict_grid(neighbors, CODES, GRID)), [model.predict(Q) for model in models])
    for (_, fractions), model in zip(predict_proba_grid(neighbors, CODES, GRID), models, strict=True):
        assert_allclose(fractions, model.predict_proba(Q))


@pytest.mark.parametrize(
    ("regression", "scoring", "scorer_name"),
    [
        (False, None, "accuracy"),
        (False, "f1_macro", "f1_macro"),
        (False, "neg_log_loss", "neg_log_loss"),
        (True, None, "r2"),
        (True, "neg_mean_absolute_error", "neg_mean_absolute_error"),
    ],
)
def test_one_search_scores_as_separate_estimators_do(regression, scoring, scorer_name):
    estimator_class = KNeighborsRegressor if regression else KNeighborsClassifier
    expected = [get_scorer(scorer_name)(fit_scikit_learn(estimator_class, params), Q, QUERY_CODES) for params in GRID]
    actual = score_grid(Index(X).search(Q, 6), CODES, QUERY_CODES, GRID, scoring=scoring, regression=regression)
    assert_allclose(actual, expected)


def test_row_weights_scale_votes():
    neighbors = (np.ones((1, 3)), np.array([[0, 1, 2]]))
    results = predict_proba_grid(neighbors, np.array([0, 0, 1]), [VotingParams(3)], row_weights=np.array([1.0, 1, 6]))
    assert_allclose(next(results)[1], [[0.25, 0.75]])


@pytest.mark.parametrize("weights", ["uniform", "distance", "softmax", np.exp])
def test_padding_has_no_vote(weights):
    neighbors = (np.array([[1, np.inf, np.inf], [np.inf] * 3]), np.array([[0, -1, -1], [-1] * 3]))
    targets = np.array([1, 0])
    grid = [VotingParams(3, weights)]
    assert_array_equal(next(predict_grid(neighbors, targets, grid)), [1, -1])
    assert_array_equal(next(predict_grid(neighbors, targets, grid, regression=True)), [1, np.nan])


@pytest.mark.parametrize(
    ("targets", "params", "message"),
    [
        (CODES[:5], VotingParams(1), "outside"),
        (CODES.astype(str), VotingParams(1), "class codes"),
        (CODES, VotingParams(7), "n_neighbors"),
        (CODES, VotingParams(1, "softmax", temperature=0), "temperature"),
    ],
)
def test_invalid_arguments_are_rejected(targets, params, message):
    with pytest.raises(InputError, match=message):
        next(predict_grid(Index(X).search(Q, 6), targets, [params]))


def test_the_algorithms_import_no_scikit_learn():
    modules = ", ".join(f"nearkin.neighbors.{name}" for name in ("scoring", "audit", "calibration", "abstention"))
    code = f"import sys, nearkin.base.targets, {modules}; sys.exit('sklearn' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
