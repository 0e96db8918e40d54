"""Each call on an estimator sees all of a concurrent update or none of it."""

import copy
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from nearkin import KNeighborsClassifier, KNeighborsClassifierCV, KNeighborsRegressor, RadiusNeighborsClassifier

# Each row is its own class, so any misalignment of rows and targets changes a prediction.
y = np.arange(400)
X = np.random.default_rng(0).normal(size=(400, 8))
MODEL_FACTORIES = {
    "classifier": lambda: KNeighborsClassifier(1),
    "regressor": lambda: KNeighborsRegressor(1),
    "radius": lambda: RadiusNeighborsClassifier(0.01),
    "cross-validated": lambda: KNeighborsClassifierCV([1], cv="loo"),
}
UPDATES = {
    "remove": lambda model, step: model.remove([0]),
    "partial_fit": lambda model, step: model.partial_fit(X[:1] + 100 + step, [-1 - step]),
    "fit": lambda model, step: model.fit(X[step:], y[step:]),
}


@pytest.mark.parametrize("update", UPDATES)
@pytest.mark.parametrize("model_name", MODEL_FACTORIES)
def test_predictions_are_correct_while_another_thread_updates(model_name, update):
    model = MODEL_FACTORIES[model_name]().fit(X, y)
    assert_array_equal(model.predict(X[200:]), y[200:])
    with ThreadPoolExecutor(1) as executor:
        updates = [executor.submit(UPDATES[update], model, step) for step in range(40)]
        while not updates[-1].done():
            assert_array_equal(model.predict(X[200:]), y[200:])
    assert not any(future.exception() for future in updates)


def test_an_update_between_the_search_and_the_vote_does_not_affect_the_vote():
    def remove_first_row(distances):
        model.remove([0])
        return np.ones_like(distances)

    model = KNeighborsClassifier(1, weights=remove_first_row).fit(X, y)
    assert_array_equal(model.predict(X), y)
    assert model.n_samples_fit_ == len(X) - 1


def test_concurrent_updates_are_all_applied():
    model = KNeighborsClassifier(1)
    with ThreadPoolExecutor(4) as executor:
        list(executor.map(lambda row: model.partial_fit(X[row : row + 1], y[row : row + 1]), range(100)))
    assert model.n_samples_fit_ == 100
    assert_array_equal(model.predict(X[:100]), y[:100])


def test_updating_a_shallow_copy_leaves_the_original_unchanged():
    model = KNeighborsClassifier(1).fit(X, y)
    copy.copy(model).remove([0]).partial_fit(X[:1], [-1])
    assert_array_equal(model.predict(X), y)
