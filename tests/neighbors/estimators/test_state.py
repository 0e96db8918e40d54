import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.base import clone

from nearkin import Index, InputError, load, neighbors, save

rng = np.random.default_rng(0)
X = rng.integers(0, 9, (40, 3), np.uint8)
y = np.arange(40) % 3
INPUTS = {"array": X, "frame": pd.DataFrame(X, columns=list("abc")), "sparse": sparse.csr_array(X)}
INPUTS["images"] = X.reshape(40, 3, 1)


def round_trip_state(model, **changes):
    """Restore a clone of `model` from its exported state, after passing the non-array values through JSON."""
    state = {
        name: value if isinstance(value, np.ndarray) else json.loads(json.dumps(value))
        for name, value in model.export_state().items()
    }
    assert not any(isinstance(value, np.ndarray) and value.dtype.hasobject for value in state.values())
    restored_model = clone(model)
    restored_model.restore_state(state | changes)
    return restored_model


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("input_format", INPUTS)
@pytest.mark.parametrize("name", [name for name in neighbors.__all__ if "Classifier" in name or "Regressor" in name])
def test_a_restored_estimator_predicts_the_same(name, input_format):
    rows = INPUTS[input_format]
    targets = y.astype(str).astype(object) if "Classifier" in name else y
    model = getattr(neighbors, name)().fit(rows, targets, sample_weight=1 + y)
    assert_array_equal(round_trip_state(model).predict(rows), model.predict(rows))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("input_format", INPUTS)
@pytest.mark.parametrize(
    ("name", "method"),
    [
        ("NearestNeighbors", "kneighbors_graph"),
        ("KNeighborsTransformer", "transform"),
        ("RadiusNeighborsTransformer", "transform"),
    ],
)
def test_a_restored_estimator_builds_the_same_graph(name, method, input_format):
    rows = INPUTS[input_format]
    model = getattr(neighbors, name)().fit(rows)
    assert_array_equal(getattr(round_trip_state(model), method)(rows).toarray(), getattr(model, method)(rows).toarray())


def test_a_restored_outlier_detector_scores_the_same():
    model = neighbors.LocalOutlierFactor(5, contamination=0.2, novelty=True).fit(X)
    assert_array_equal(round_trip_state(model).decision_function(X + 0.5), model.decision_function(X + 0.5))


def test_a_restored_imputer_imputes_the_same():
    table = INPUTS["frame"].mask(X == 0)
    model = neighbors.KNNImputer(add_indicator=True).fit(table)
    restored_model = round_trip_state(model)
    assert_array_equal(restored_model.transform(table), model.transform(table))
    assert_array_equal(restored_model.get_feature_names_out(), model.get_feature_names_out())


def test_temperatures_derived_from_the_data_are_stored():
    model = neighbors.KNeighborsClassifierCV(weights="softmax").fit(X, y)
    restored_model = round_trip_state(model.remove(range(5)))
    assert restored_model.cv_results_["params"] == model.cv_results_["params"]
    assert_array_equal(restored_model.predict_proba(X), model.predict_proba(X))
    with pytest.raises(InputError, match="temperatures"):
        round_trip_state(model, temperatures=np.zeros(5))


def test_bytes_are_stored_as_bytes_and_the_scores_are_kept():
    model = neighbors.KNeighborsClassifierCV().fit(X, y)
    assert model.export_state()["rows"].dtype == np.uint8
    assert_array_equal(round_trip_state(model).cv_results_["std_test_score"], model.cv_results_["std_test_score"])


@pytest.mark.parametrize(
    ("input_format", "changes"),
    [
        ("array", {"codes": y[None] + 1}),
        ("array", {"codes": y[None] - 1}),
        ("array", {"codes": y[None, 1:]}),
        ("array", {"codes": y[None][:0]}),
        ("array", {"classes_0": "abc"}),
        ("array", {"rows": X[:0]}),
        ("array", {"rows": X * np.nan}),
        ("array", {"rows": X.astype(str)}),
        ("array", {"sample_weight": -np.ones(40)}),
        ("array", {"sample_weight": np.ones(4)}),
        ("array", {"scores": np.ones((5, 1))}),
        ("frame", {"feature_names": ["a"]}),
        ("sparse", {"width": 2}),
        ("sparse", {"width": 2**70}),
        ("sparse", {"columns": -INPUTS["sparse"].indices}),
        ("sparse", {"offsets": INPUTS["sparse"].indptr[::-1]}),
    ],
)
def test_a_corrupt_state_is_rejected(input_format, changes):
    with pytest.raises(InputError):
        round_trip_state(neighbors.KNeighborsClassifierCV([1, 3]).fit(INPUTS[input_format], y), **changes)


@pytest.mark.parametrize(
    ("model", "method"),
    [
        (neighbors.KNeighborsClassifier(weights="softmax", temperature=2.5), "predict_proba"),
        (neighbors.KNeighborsRegressorCV(weights="softmax"), "predict"),
        (neighbors.LocalOutlierFactor(novelty=True), "score_samples"),
        (neighbors.KNNImputer(missing_values=0), "transform"),
        (neighbors.KNNImputer(), "transform"),
    ],
)
def test_a_saved_and_loaded_model_gives_the_same_results(model, method, tmp_path):
    save(model.fit(X, y), tmp_path / "model")
    assert_array_equal(getattr(load(tmp_path / "model"), method)(X), getattr(model, method)(X))


def test_the_device_reaches_the_index_and_is_not_saved(tmp_path, monkeypatch):
    devices = []

    def build_cpu_index(*arguments, device, **options):
        devices.append(device)
        return Index(*arguments, **options)

    monkeypatch.setattr("nearkin.neighbors.estimators.base.Index", build_cpu_index)
    save(neighbors.KNeighborsClassifier(device="cuda").fit(X, y), tmp_path / "model")
    assert load(tmp_path / "model").device == "cpu"
    assert devices == ["cuda", "cpu"]


@pytest.mark.parametrize("params", [{"device": "abacus"}, {"device": "cuda", "metric": "precomputed"}])
def test_an_unusable_device_is_rejected(params):
    with pytest.raises(InputError, match="device"):
        neighbors.NearestNeighbors(**params).fit(X[:3])
