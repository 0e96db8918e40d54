import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.metrics import average_precision_score

from nearkin.api import evaluate
from nearkin.neighbors.metrics import CALIBRATION_BIN_COUNT
from nearkin.workflow import diagnostics


def evaluate_noisy_classes(class_count, k):
    rng = np.random.default_rng(0)
    X = rng.random((400, 2))
    y = np.clip((X[:, 0] + rng.normal(0, 0.2, 400)) * class_count, 0, class_count - 1).astype(int)
    return evaluate((X, y), k=k).evaluations[0]


@pytest.fixture(scope="module")
def evaluation():
    return evaluate_noisy_classes(class_count=3, k=1)


def test_error_examples_are_the_misclassified_rows_with_their_nearest_neighbors(evaluation):
    train = evaluation.model.train
    expected_neighbors = cdist(evaluation.test.X, train.X).argsort(axis=1)[:, :3]
    examples = diagnostics.select_error_examples(evaluation, 1000, 3)
    expected_indices = np.flatnonzero(train.y[expected_neighbors[:, 0]] != evaluation.test.y)
    assert_array_equal(sorted(example.test_index for example in examples), expected_indices)
    for example in examples:
        assert_array_equal(example.neighbor_indices, expected_neighbors[example.test_index])


def test_first_error_examples_cover_each_confusion_once(evaluation):
    examples = diagnostics.select_error_examples(evaluation, 1000, 1)
    confusions = [(evaluation.test.y[example.test_index], example.prediction) for example in examples]
    first_confusions = confusions[: len(set(confusions))]
    assert set(first_confusions) == set(confusions)
    assert first_confusions == sorted(first_confusions, key=confusions.count, reverse=True)


def test_sampled_distances_are_sorted_by_label(evaluation):
    test, train = (data.X[np.argsort(data.y, kind="stable")] for data in (evaluation.test, evaluation.model.train))
    assert_allclose(diagnostics.sample_distances(evaluation).distances, cdist(test, train))


def test_decision_regions_have_the_labels_of_the_nearest_rows_at_their_corners(evaluation):
    train = evaluation.model.train
    regions = diagnostics.compute_decision_regions(evaluation.model)
    left, right, bottom, top = regions.extent
    nearest_indices = cdist([[right, bottom], [left, top]], train.X).argmin(axis=1)
    assert_array_equal([regions.grid_values[0, -1], regions.grid_values[-1, 0]], train.y[nearest_indices])


def test_calibration_curve_has_the_mean_of_each_bin():
    evaluation = evaluate_noisy_classes(class_count=3, k=9)
    confidences = evaluation.probabilities[np.arange(len(evaluation.test)), evaluation.predictions]
    rows = pd.DataFrame({"accuracy": evaluation.scores.is_correct, "confidence": confidences})
    expected = rows.groupby(np.floor(confidences * CALIBRATION_BIN_COUNT).clip(max=CALIBRATION_BIN_COUNT - 1)).mean()
    curve = diagnostics.compute_calibration_curve(evaluation)
    assert_allclose([curve.accuracies, curve.confidences], expected.T)
    errors = abs(expected.accuracy - expected.confidence)
    assert curve.expected_error == pytest.approx(np.average(errors, weights=curve.row_counts))


@pytest.mark.parametrize("class_count", [2, 3, 12])
def test_precision_recall_curves_suit_the_number_of_classes(class_count):
    evaluation = evaluate_noisy_classes(class_count, k=9)
    one_hot_labels = np.eye(class_count)[evaluation.test.y]
    expected = average_precision_score(one_hot_labels, evaluation.probabilities, average=None)
    if class_count == 2:
        expected = expected[[evaluation.scores.positive_label]]
    elif class_count == 12:
        expected = [average_precision_score(one_hot_labels, evaluation.probabilities, average="micro")]
    curves = diagnostics.compute_precision_recall_curves(evaluation)
    assert_allclose([-np.diff(curve.recalls) @ curve.precisions[:-1] for curve in curves], expected)
    assert_allclose([curve.average_precision for curve in curves], expected)
