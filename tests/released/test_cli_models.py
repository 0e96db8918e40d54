"""Models that release 0.1.0 wrote with `nearkin fit` keep their schema, metadata and predictions.

In the manifest, `fit` holds the arguments that fitted the model, and `predictions` maps the arguments of
`nearkin predict` to its JSON output.
"""

import json
import re

import numpy as np
import pytest
from support.released import RELEASED_DIRECTORY, parse_csv_header, read_manifest, run_command

from nearkin.data import open_model

MODEL_DIRECTORY = RELEASED_DIRECTORY / "cli_models"
MANIFEST = read_manifest("cli_models/manifest.json")
DEFAULT_TOLERANCE = 1e-5
FLOAT32_FEATURE_TOLERANCE = 2e-3
BFLOAT16_FEATURE_TOLERANCE = 0.1
THRESHOLD_CONDITION = re.compile(r"(.+ (?:<=|>)) (\S+)")


def assert_contains(actual, expected, tolerance, path=""):
    """Assert that `actual` equals the parsed JSON `expected`. It may have more keys, and attributes count as keys."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            child = actual[key] if isinstance(actual, dict) else getattr(actual, key)
            assert_contains(child, value, tolerance, f"{path}.{key}")
    elif isinstance(expected, list):
        assert len(actual) == len(expected), path
        for index, value in enumerate(expected):
            assert_contains(actual[index], value, tolerance, f"{path}[{index}]")
    elif isinstance(expected, float):
        assert actual == pytest.approx(expected, rel=tolerance, abs=tolerance), path
    else:
        assert actual == expected, path


def parse_condition(text):
    """Return a tree's condition without its presentation: a threshold's last digits, or the clause after "missing"."""
    if match := THRESHOLD_CONDITION.fullmatch(text):
        return [match[1], float(match[2])]
    return re.sub(r"(is missing), .*", r"\1", text)


def parse_tree_paths(records):
    return [
        record | {"path": list(map(parse_condition, record["path"]))} if "path" in record else record
        for record in records
    ]


def describe_array(value):
    return {"shape": value.shape, "dtype": value.dtype.str} if isinstance(value, np.ndarray) else value


@pytest.mark.parametrize("name", MANIFEST)
def test_model_keeps_its_schema_and_metadata(name):
    if name == "images_dinov2":
        pytest.importorskip("transformers", reason="needs the dinov2 extra")
    saved = open_model(MODEL_DIRECTORY / f"{name}.nearkin")
    assert_contains(saved.schema, MANIFEST[name]["schema"], tolerance=0)
    metadata = {key: describe_array(value) for key, value in saved.metadata.items()}
    assert_contains(metadata, MANIFEST[name]["metadata"], tolerance=0)


@pytest.mark.parametrize("name", [name for name in MANIFEST if name != "images_dinov2"])
def test_predict_gives_the_released_output(name):
    model_path = MODEL_DIRECTORY / f"{name}.nearkin"
    tolerance = FLOAT32_FEATURE_TOLERANCE if "--features" in MANIFEST[name]["fit"] else DEFAULT_TOLERANCE
    for arguments, expected in MANIFEST[name]["predictions"].items():
        actual = json.loads(run_command(["predict", model_path, *arguments.split(), "--json"]))
        assert_contains(parse_tree_paths(actual), parse_tree_paths(expected), tolerance)
    first_arguments = next(iter(MANIFEST[name]["predictions"]))
    assert (
        parse_csv_header(run_command(["predict", model_path, *first_arguments.split()]))
        == (MANIFEST[name]["csv_header"])
    )


def test_dinov2_model_accepts_the_published_weights_and_gives_the_released_labels():
    pytest.importorskip("transformers", reason="needs the dinov2 extra")
    [(arguments, expected)] = MANIFEST["images_dinov2"]["predictions"].items()
    actual = json.loads(
        run_command(["predict", MODEL_DIRECTORY / "images_dinov2.nearkin", *arguments.split(), "--json"])
    )
    for actual_record, expected_record in zip(actual, expected, strict=True):
        assert actual_record["label"] == expected_record["label"]
        # Some processors run the network in bfloat16, which can reorder neighbors at nearly equal distances.
        actual_distances = [neighbor["distance"] for neighbor in actual_record["neighbours"]]
        expected_distances = [neighbor["distance"] for neighbor in expected_record["neighbours"]]
        assert actual_distances == pytest.approx(expected_distances, rel=BFLOAT16_FEATURE_TOLERANCE)


@pytest.mark.parametrize("name", ["table_knn", "table_c45", "regression_svm", "images_handwriting"])
def test_show_prints_the_stored_description(name):
    output = run_command(["show", MODEL_DIRECTORY / f"{name}.nearkin"])
    assert MANIFEST[name]["metadata"]["description"] in " ".join(output.split())
