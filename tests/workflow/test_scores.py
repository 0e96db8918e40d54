from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import binomtest
from sklearn.metrics import confusion_matrix

from nearkin.workflow.scores import ClassificationScores, RegressionScores


@pytest.mark.parametrize(("correct_count", "row_count"), [(0, 1), (1, 1), (3, 7), (9705, 10_000)])
def test_interval_equals_scipys_wilson_interval(correct_count, row_count):
    y_pred = (np.arange(row_count) < correct_count).astype(int)
    scores = ClassificationScores.from_labels(np.ones(row_count, int), y_pred)
    assert scores.interval == pytest.approx(binomtest(correct_count, row_count).proportion_ci(method="wilson"))


def test_confusion_counts_include_classes_that_are_only_true_or_only_predicted():
    y_true = np.array(list("aabbbd"))
    y_pred = np.array(list("abbcca"))
    matrix = np.zeros((4, 4), int)
    for true_index, predicted_index, count in ClassificationScores.from_labels(y_true, y_pred).get_confusion_counts():
        matrix[true_index, predicted_index] = count
    assert (matrix == confusion_matrix(y_true, y_pred)).all()


def test_constant_target_has_no_r2():
    assert RegressionScores(np.ones(2), np.array([0.0, 2.0])).to_json() == {"rmse": 1, "mae": 1, "r2": None, "total": 2}


@pytest.mark.parametrize("correct_count", [7, 10])
def test_copies_of_rows_do_not_narrow_the_interval(correct_count):
    y_pred = np.repeat(np.arange(10) < correct_count, 8).astype(int)
    scores = replace(ClassificationScores.from_labels(np.ones(80, int), y_pred), group_ids=np.arange(80) // 8)
    assert scores.interval == pytest.approx(binomtest(correct_count, 10).proportion_ci(method="wilson"))
