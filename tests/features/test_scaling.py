"""Standardization and L2 normalization."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.datasets import load_digits

from nearkin import Index
from nearkin.features import Standardize, UnitLength
from nearkin.runtime.errors import InputError


def find_manhattan_neighbors(transformer=None):
    rng = np.random.default_rng(0)
    images = rng.random((250, 6, 6)) * rng.uniform(1, 255, (6, 6))  # no two distances are equal
    if transformer is not None:
        images = transformer.fit(images[:200]).transform(images)
    rows = images.reshape(250, 36)
    _, indices = Index(rows[:200], metric="manhattan").search(rows[200:], k=5)
    return indices


@pytest.mark.parametrize(
    ("mean", "deviation"), [("global", None), ("pixel", None), (None, "global"), ("pixel", "global")]
)
def test_manhattan_neighbors_are_invariant_to_centering_and_global_scaling(mean, deviation):
    assert_array_equal(find_manhattan_neighbors(Standardize(mean, deviation)), find_manhattan_neighbors())


def test_manhattan_neighbors_change_under_per_pixel_scaling():
    assert (find_manhattan_neighbors(Standardize(None, "pixel")) != find_manhattan_neighbors()).mean() > 0.5


def test_standardize_matches_numpy_and_does_not_scale_constant_pixels():
    X = load_digits().images
    stds = X.std(axis=0)
    assert_allclose(Standardize("global", "global").fit_transform(X), (X - X.mean()) / X.std())
    assert_allclose(Standardize().fit_transform(X), (X - X.mean(axis=0)) / np.where(stds > 0, stds, 1))


def test_unit_length_preserves_a_zero_row():
    assert_allclose(UnitLength().transform([[3, 4], [0, 0]]), [[0.6, 0.8], [0, 0]])


@pytest.mark.parametrize(
    ("transformer", "X", "message"),
    [
        (Standardize("each"), np.eye(3), "mean must be one of"),
        (Standardize(), np.empty((0, 3)), "at least 1 training row"),
        (Standardize(), sparse.eye_array(3), "require a dense array"),
    ],
)
def test_invalid_input_raises_an_error_that_names_the_cause(transformer, X, message):
    with pytest.raises(InputError, match=message):
        transformer.fit(X)
