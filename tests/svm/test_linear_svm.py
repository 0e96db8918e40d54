import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.sparse import csr_matrix
from sklearn.datasets import load_digits, load_wine
from sklearn.utils.class_weight import compute_sample_weight
from sklearn.utils.estimator_checks import check_estimator

from nearkin.svm import LinearSVM

RNG = np.random.default_rng(0)
INPUTS = {
    "two classes far from the origin": (RNG.normal(size=(200, 5)) + 1000, RNG.integers(2, size=200)),
    "more classes than one block": (RNG.normal(size=(400, 8)), np.arange(400) % 35),
    "more columns than axes": (RNG.normal(size=(150, 300)) / 10, RNG.integers(3, size=150)),
    "a hard margin": (RNG.normal(size=(40, 300)), np.arange(40) % 2),
    "columns of different scales": load_wine(return_X_y=True),
    "sparse": (RNG.random((200, 100)) * (RNG.random((200, 100)) < 0.1), RNG.integers(3, size=200)),
}


@pytest.mark.parametrize("class_weight", [None, "balanced"])
@pytest.mark.parametrize("name", INPUTS)
def test_objective_is_as_low_as_a_general_optimizer_gets_it(name, class_weight):
    X, y = INPUTS[name]
    svm = LinearSVM(class_weight=class_weight).fit(csr_matrix(X) if name == "sparse" else X, y)
    mean = X.mean(axis=0)
    signs = np.where(y == y.max(), 1, -1)
    row_weights = compute_sample_weight(class_weight, y)

    def compute_objective(coefficients):
        weights = coefficients[:-1]
        losses = np.maximum(0, 1 - signs * ((X - mean) @ weights + coefficients[-1]))
        slopes = -2 * row_weights * losses * signs
        return weights @ weights / 2 + row_weights @ losses**2, np.append(weights + slopes @ (X - mean), slopes.sum())

    method = "BFGS" if X.shape[1] < 50 else "L-BFGS-B"
    expected = minimize(compute_objective, np.zeros(X.shape[1] + 1), jac=True, method=method).fun
    coefficients = np.append(svm.coef_[-1], svm.intercept_[-1] + svm.coef_[-1] @ mean)
    assert compute_objective(coefficients)[0] == pytest.approx(expected, rel=0.01)


def test_normalize_makes_predictions_invariant_to_the_range_of_the_pixels():
    X, y = load_digits(return_X_y=True)
    first, second = (LinearSVM(normalize=True).fit(rows, y).predict(rows) for rows in (X / 16, X * 16 + 64))
    assert (first == second).all() and np.mean(first == y) > 0.95


@pytest.mark.filterwarnings("ignore")
def test_scikit_learns_estimator_checks_pass():
    results = check_estimator(LinearSVM(), on_fail=None)
    assert [result["check_name"] for result in results if result["status"] == "failed"] == []
