"""Models that release 0.1.0 wrote with `nearkin.save`, for every storable class, give that release's outputs.

In the manifest, `source` is the expression that fitted the model.
"""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support.released import RELEASED_DIRECTORY, call_method, load_input, read_manifest

import nearkin
from nearkin.data import open_model

MODEL_DIRECTORY = RELEASED_DIRECTORY / "python_models"
MANIFEST = read_manifest("python_models/manifest.json")
# Image features are computed in float32, in an order that depends on the processor.
TOLERANCE_BY_DTYPE = {"float32": 1e-3, "float64": 1e-9}


def assert_outputs_match(model, name):
    queries = load_input(MANIFEST[name]["input"])
    with np.load(MODEL_DIRECTORY / "expected.npz") as expected_outputs:
        for method in MANIFEST[name]["methods"]:
            expected = expected_outputs[f"{name}.{method}"]
            actual = call_method(model, method, queries)
            if actual.dtype == object:
                actual = actual.astype(str)
            assert actual.dtype.kind == expected.dtype.kind, method
            if tolerance := TOLERANCE_BY_DTYPE.get(expected.dtype.name):
                assert_allclose(actual, expected, rtol=tolerance, atol=tolerance, err_msg=method, strict=True)
            else:
                assert_array_equal(actual, expected, err_msg=method)


@pytest.mark.parametrize("name", MANIFEST)
def test_model_gives_the_released_outputs(name):
    expected = MANIFEST[name]
    saved = open_model(MODEL_DIRECTORY / f"{name}.nearkin")
    assert type(saved.model).__name__ == expected["class_name"]
    assert expected["schema"] == (saved.schema and {"kind": saved.schema.kind, "shape": list(saved.schema.shape)})
    for attribute, value in expected["attributes"].items():
        assert np.asarray(getattr(saved.model, attribute)).tolist() == pytest.approx(value), attribute
    assert_outputs_match(saved.model, name)


@pytest.mark.parametrize("name", MANIFEST)
def test_model_gives_the_released_outputs_after_being_saved_again(name, tmp_path):
    nearkin.save(nearkin.load(MODEL_DIRECTORY / f"{name}.nearkin"), tmp_path / "copy.nearkin")
    assert_outputs_match(nearkin.load(tmp_path / "copy.nearkin"), name)
