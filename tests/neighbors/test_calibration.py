import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from scipy.special import softmax

from nearkin import Index, InputError, KNeighborsClassifier
from nearkin.base.targets import compute_balanced_class_weights
from nearkin.neighbors.calibration import Calibration, get_calibration_neighbor_count
from nearkin.neighbors.metrics import compute_calibration_error, compute_log_loss
from nearkin.neighbors.voting import VotingParams

CENTERS = 1.5 * np.random.default_rng(0).normal(size=(8, 5))


def sample_gaussian_mixture(row_count, seed):
    rng = np.random.default_rng(seed)
    codes = rng.integers(0, len(CENTERS), row_count)
    return CENTERS[codes] + rng.normal(size=(row_count, CENTERS.shape[1])), codes


def fit_and_predict(X, codes, Q, params, class_count, row_weights=None):
    """Calibrate by leave-one-out, pass the result through strict JSON, and predict the queries."""
    index = Index(X)
    options = {"class_count": class_count, "row_weights": row_weights}
    neighbors = index.search(None, get_calibration_neighbor_count(params.n_neighbors, len(X)))
    stored = json.dumps(Calibration.fit(neighbors, codes, codes, params, **options).to_json(), allow_nan=False)
    calibration = Calibration.from_json(json.loads(stored))
    return calibration.predict(index.search(Q, calibration.n_neighbors), codes, params, **options)


# The log loss of k = 1 is higher, because its prediction must be the most probable class even when it is unlikely.
@pytest.mark.parametrize(("params", "max_loss_ratio"), [(VotingParams(1), 1.5), (VotingParams(15, "distance"), 1.2)])
@pytest.mark.parametrize("scale", [1e-20, 1, 1e20])
def test_probabilities_approach_the_true_posterior(params, max_loss_ratio, scale):
    X, codes = sample_gaussian_mixture(3000, seed=1)
    Q, y_true = sample_gaussian_mixture(6000, seed=2)
    y_pred, probabilities = fit_and_predict(X * scale, codes, Q * scale, params, len(CENTERS))
    posterior = softmax(-cdist(Q, CENTERS, "sqeuclidean") / 2, axis=1)
    assert compute_calibration_error(probabilities.max(axis=1), y_pred == y_true) < 0.03
    assert compute_log_loss(y_true, probabilities) < max_loss_ratio * compute_log_loss(y_true, posterior)


def test_random_labels_get_probabilities_near_chance():
    X, _ = sample_gaussian_mixture(2000, seed=1)
    codes = np.random.default_rng(3).integers(0, 4, len(X))
    _, probabilities = fit_and_predict(X, codes, sample_gaussian_mixture(500, seed=2)[0], VotingParams(1), 4)
    assert probabilities.max(axis=1).mean() < 0.33


@settings(max_examples=30)
@given(st.integers(0, 999), st.integers(2, 50), st.integers(1, 5), st.integers(1, 6), st.booleans())
def test_the_most_probable_class_is_the_classifiers_prediction(seed, row_count, class_count, k, is_balanced):
    rng = np.random.default_rng(seed)
    X = rng.integers(0, 4, (row_count, 2))
    codes = rng.integers(0, class_count, row_count)
    Q = np.vstack([rng.integers(0, 4, (20, 2)), [1e12, 0]])
    params = VotingParams(min(k, row_count - 1), tie_break="nearest")
    row_weights = compute_balanced_class_weights(codes, class_count)[codes] if is_balanced else None
    y_pred, probabilities = fit_and_predict(X, codes, Q, params, class_count, row_weights)
    model = KNeighborsClassifier(**params._asdict()).fit(X, codes, sample_weight=row_weights)
    assert_array_equal(y_pred, model.predict(Q))
    assert_array_equal(probabilities.argmax(axis=1), y_pred)
    assert_allclose(probabilities.sum(axis=1), 1)
    assert (probabilities >= 0).all()


def test_fitting_ignores_queries_without_neighbors():
    neighbors = (np.full((3, 2), np.inf), np.full((3, 2), -1))
    codes = np.array([0, 1, 1])
    calibration = Calibration.fit(neighbors, codes, codes, VotingParams(1), class_count=2)
    assert_allclose(calibration.predict(neighbors, codes, VotingParams(1), class_count=2)[1], 0.5)


@pytest.mark.parametrize(
    "changes",
    [
        {"temperature": 0},
        {"n_neighbors": "x"},
        {"distance_scale": None},
        {"coefficients": [1, 2]},
        {"coefficients": [1, np.nan, 0]},
    ],
)
def test_a_corrupt_calibration_is_rejected(changes):
    with pytest.raises(InputError, match="calibration"):
        Calibration.from_json(Calibration(5, 1.0, 0.0, 1.0).to_json() | changes)
