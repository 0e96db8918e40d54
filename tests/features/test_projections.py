"""PCA and LDA, against scikit-learn."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import decomposition
from sklearn.datasets import load_digits
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from nearkin.features import LDA, PCA
from nearkin.runtime.errors import InputError

DIGITS = load_digits()
ROWS = np.random.default_rng(0).random((5, 4))


@pytest.mark.parametrize(
    ("projection", "reference"),
    [
        (PCA(10), decomposition.PCA(10)),
        (PCA(0.9, whiten=True), decomposition.PCA(0.9, whiten=True)),
        (LDA(), LinearDiscriminantAnalysis()),
    ],
)
def test_projection_matches_scikit_learn(projection, reference):
    expected = reference.fit(DIGITS.data, DIGITS.target).transform(DIGITS.data)
    assert_allclose(projection.fit(DIGITS.images, DIGITS.target).transform(DIGITS.images), expected, atol=0.001)


def test_pca_of_sparse_rows_matches_pca_of_dense_rows():
    expected = decomposition.PCA(10).fit_transform(DIGITS.data)
    assert_allclose(PCA(10).fit_transform(sparse.csr_array(DIGITS.data)), expected, atol=0.001)


def test_pca_caps_the_component_count_at_the_size_of_the_data():
    assert PCA(100).fit_transform(DIGITS.images[:7]).shape == (7, 7)
    assert PCA(100).fit_transform(sparse.csr_array(DIGITS.data[:7])).shape == (7, 6)


def test_transform_rejects_a_different_column_count():
    with pytest.raises(InputError, match="fitted on 4 values per sample, got 3"):
        PCA(2).fit(ROWS).transform(ROWS[:, :3])


@pytest.mark.parametrize(
    ("projection", "X", "y", "message"),
    [
        (PCA(), ROWS[:1], None, "at least 2 training rows"),
        (PCA(0.9), sparse.csr_array(ROWS), None, "must be an integer"),
        (PCA(), sparse.csr_array(ROWS * np.nan), None, "contain NaN"),
        (LDA(), ROWS, None, "requires one label for each of 5 rows, got y=None"),
        (LDA(), ROWS, [1] * 5, "at least 2 classes"),
        (LDA(), ROWS, ROWS[:, 0], "continuous regression targets"),
        (LDA(), np.zeros((4, 3)), [0, 0, 1, 1], "rows differ"),
    ],
)
def test_invalid_input_raises_an_error_that_names_the_cause(projection, X, y, message):
    with pytest.raises(InputError, match=message):
        projection.fit(X, y)
