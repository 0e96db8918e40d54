"""Kernel discriminant analysis."""

import numpy as np
import pytest
from sklearn.datasets import load_digits, make_circles
from sklearn.pipeline import make_pipeline

from nearkin import KNeighborsClassifier, KNeighborsRegressor
from nearkin.base.serializable import CorruptModelError
from nearkin.features import Discriminants
from nearkin.runtime.errors import InputError


def compute_holdout_score(transformer, estimator, X, y):
    half = len(X) // 2
    return make_pipeline(transformer, estimator).fit(X[:half], y[:half]).score(X[half:], y[half:])


def test_a_nonlinear_boundary_is_found_among_noise_columns():
    X, y = make_circles(2000, noise=0.05, factor=0.4, random_state=0)
    X = np.hstack([X, np.random.default_rng(0).normal(0, 0.35, (2000, 30))])
    baseline = compute_holdout_score("passthrough", KNeighborsClassifier(), X, y)
    assert compute_holdout_score(Discriminants(300), KNeighborsClassifier(), X, y) > max(0.95, baseline)


@pytest.mark.parametrize("whiten", [False, True])
def test_output_is_invariant_to_input_scale_and_label_dtype(whiten):
    X, y = load_digits(return_X_y=True)
    expected = Discriminants(whiten=whiten).fit_transform(X[:200], y[:200])
    actual = Discriminants(whiten=whiten).fit_transform(X[:200] / 1024, y[:200].astype(str))
    np.testing.assert_allclose(actual[:, :20], expected[:, :20], atol=0.001)


def test_an_unseen_class_is_recognized_from_a_few_examples():
    X, y = load_digits(return_X_y=True)
    is_unseen = y == 4
    rows = Discriminants(500).fit(X[~is_unseen], y[~is_unseen]).transform(X)
    train_indices = np.concatenate([np.flatnonzero(~is_unseen), np.flatnonzero(is_unseen)[::18]])
    classifier = KNeighborsClassifier(1).fit(rows[train_indices], y[train_indices])
    assert classifier.score(rows[is_unseen], y[is_unseen]) > 0.85


def test_regression_targets_are_supported():
    X = np.random.default_rng(0).normal(size=(1000, 40))
    assert compute_holdout_score(Discriminants(100), KNeighborsRegressor(), X, X[:, 0] + 5.5) > 0.85


def test_hundreds_of_classes_are_supported():
    rng = np.random.default_rng(0)
    y = np.arange(1000) % 250
    X = rng.normal(size=(250, 40))[y] + rng.normal(0, 0.3, (1000, 40))
    assert compute_holdout_score(Discriminants(100), KNeighborsClassifier(1), X, y) > 0.98


@pytest.mark.parametrize("y", [[0], [0, 0], [0, 1], [0, 1, 2]])
def test_the_smallest_training_sets_are_supported(y):
    X = np.random.default_rng(0).random((len(y), 30))
    assert make_pipeline(Discriminants(), KNeighborsClassifier(1)).fit(X, y).predict(X).tolist() == y


def test_fit_requires_labels():
    with pytest.raises(InputError, match="is supervised"):
        Discriminants().fit(np.eye(3))


def test_restore_state_rejects_arrays_of_inconsistent_shape():
    X = np.random.default_rng(0).random((20, 5))
    state = Discriminants().fit(X, np.arange(20) % 2).export_state()
    for key, array in state.items():
        with pytest.raises(CorruptModelError):
            Discriminants().restore_state(state | {key: array[:-1]})
