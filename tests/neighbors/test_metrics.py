import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import metrics
from sklearn.dummy import DummyClassifier, DummyRegressor

from nearkin import InputError
from nearkin.neighbors.metrics import (
    CLASSIFICATION_SCORES,
    REGRESSION_SCORES,
    compute_calibration_error,
    compute_class_scores,
    compute_score,
)


class IdentityClassifier(DummyClassifier):
    """Lets a scikit-learn scorer score given probabilities, which are passed as X."""

    def predict(self, X):
        return X.argmax(axis=1)

    def predict_proba(self, X):
        return X


class IdentityRegressor(DummyRegressor):
    def predict(self, X):
        return X


@pytest.mark.parametrize("class_count", [2, 5])
@pytest.mark.parametrize("name", CLASSIFICATION_SCORES)
def test_classification_scores_equal_scikit_learns(name, class_count):
    rng = np.random.default_rng(0)
    y_true = rng.integers(0, class_count, 80)
    probabilities = rng.multinomial(4, np.full(class_count, 1 / class_count), 80) / 4  # with ties and zeros
    scorer = metrics.get_scorer("roc_auc_ovr" if name == "roc_auc" and class_count > 2 else name)
    expected = scorer(IdentityClassifier().fit(probabilities, y_true), probabilities, y_true)
    assert compute_score(name, y_true, probabilities.argmax(axis=1), probabilities) == pytest.approx(expected)


@pytest.mark.parametrize("shape", [(30,), (30, 3)])
@pytest.mark.parametrize("name", REGRESSION_SCORES)
def test_regression_scores_equal_scikit_learns(name, shape):
    y_true, y_pred = np.random.default_rng(0).normal(size=(2, *shape))
    expected = metrics.get_scorer(name)(IdentityRegressor(), y_pred, y_true)
    assert compute_score(name, y_true, y_pred) == pytest.approx(expected)


def test_classes_that_are_absent_or_never_predicted_score_as_in_scikit_learn():
    y_true = np.array([0, 0, 1, 4, 4])
    y_pred = np.array([0, 2, 0, 4, 0])
    expected = metrics.precision_recall_fscore_support(y_true, y_pred, labels=range(6), zero_division=0)
    assert_allclose(compute_class_scores(y_true, y_pred, 6), expected)
    assert compute_score("f1_macro", y_true, y_pred) == pytest.approx(metrics.f1_score(y_true, y_pred, average="macro"))


def test_the_calibration_error_weights_each_bin_by_its_size():
    confidences = np.array([0.5, 0.5, 0.5, 1.0])
    is_correct = np.array([True, True, False, False])
    assert compute_calibration_error(confidences, is_correct) == pytest.approx(3 / 4 * (2 / 3 - 0.5) + 1 / 4)


@pytest.mark.parametrize("name", ["unknown", "roc_auc"])
def test_an_unknown_name_or_missing_probabilities_are_rejected(name):
    with pytest.raises(InputError, match="scoring"):
        compute_score(name, np.array([0, 1]), np.array([0, 1]))
