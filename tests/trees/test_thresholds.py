"""A printed threshold is the one that prediction applies."""

import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.datasets import load_iris

from nearkin.trees import C45Classifier, CARTClassifier, CARTRegressor, ID3Classifier

ESTIMATORS = [ID3Classifier, C45Classifier, CARTClassifier, CARTRegressor]
LABELS = [0, 0, 1, 1]


def get_printed_threshold(model, X):
    """Return the threshold of a tree with one split, after checking that all formats print the same one."""
    texts = [model.export_text(), model.export_rules(), model.export_graphviz(), model.layout()[1].condition]
    texts.append(str(model.explain(X[:1])[0]))
    (threshold,) = {re.search(r"<= ([-+.\de]+)", text)[1] for text in texts}
    return float(threshold)


def test_a_query_equal_to_the_printed_midpoint_goes_left():
    X = pd.DataFrame({"width": [1.2, 1.2, 1.4, 1.4]})
    y = ["low", "low", "high", "high"]
    model = CARTClassifier().fit(X, y)
    assert model.export_text().startswith("width <= 1.3: low")
    assert model.split_table(X, y).attributes[0].test == "<= 1.3"
    assert model.predict(pd.DataFrame({"width": [1.3, np.nextafter(1.3, 2)]})).tolist() == ["low", "high"]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("estimator_class", ESTIMATORS)
@given(data=st.data())
def test_the_printed_threshold_is_the_decision_boundary(estimator_class, dtype, data):
    decimals = st.builds(lambda digits, exponent: digits / 10**exponent, st.integers(-9999, 9999), st.integers(0, 4))
    floats = st.floats(-(2.0**100), 2.0**100, width=np.finfo(dtype).bits)
    low = dtype(data.draw(decimals | floats))
    high = max(dtype(data.draw(decimals | floats)), np.nextafter(low, dtype(np.inf)))
    X = np.array([[low], [low], [high], [high]])
    model = estimator_class().fit(X, LABELS)
    threshold = get_printed_threshold(model, X)
    assert model.predict(X).tolist() == LABELS
    assert model.predict([[threshold]]) == 0
    assert model.predict([[np.nextafter(max(threshold, float(dtype(threshold))), np.inf)]]) == 1


@pytest.mark.parametrize("estimator_class", ESTIMATORS)
@pytest.mark.parametrize(("low", "high"), [(1.9, 3.0), (0.6, 1.0), (1.2, 1.4), (-1.1, 1.2)])
def test_float32_trees_accept_the_printed_decimal_in_both_precisions(estimator_class, low, high):
    X = np.array([[low], [low], [high], [high]], np.float32)
    model = estimator_class().fit(X, LABELS)
    threshold = get_printed_threshold(model, X)
    assert threshold == (low if estimator_class is C45Classifier else round((low + high) / 2, 2))
    assert model.predict([[threshold]]) == model.predict(np.float32([[threshold]])) == 0


def test_a_stored_unrounded_threshold_is_printed_in_full():
    X = np.array([[1.2], [1.2], [1.4], [1.4]])
    model = CARTClassifier().fit(X, LABELS)
    state = model.export_state()
    state["threshold"][0] = 1.2999999999999998
    model.restore_state(state)
    assert get_printed_threshold(model, X) == 1.2999999999999998
    assert model.predict([[1.3]]) == 1


def test_thresholds_have_no_rounding_noise_and_lose_no_digits():
    X, y = load_iris(return_X_y=True)
    assert CARTClassifier().fit(X.astype(np.float32), y).export_text().startswith("x2 <= 2.45:")
    assert CARTClassifier().fit([[-1.1], [1.2]], [0, 1]).export_text().startswith("x0 <= 0.05:")
    assert CARTClassifier().fit([[1.7e9], [1.7e9 + 1]], [0, 1]).export_text().startswith("x0 <= 1700000000.5:")
