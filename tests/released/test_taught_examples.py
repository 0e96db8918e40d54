"""The examples that release 0.1.0's drawing app stored are found, read in full, and give the same predictions."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support.released import INPUT_DIRECTORY, RELEASED_DIRECTORY, read_manifest

from nearkin.data import open_model
from nearkin.recognition import user_examples
from nearkin.recognition.model_loading import LoadedModel, prepare_recognizer
from nearkin.recognition.results import InputImage

MANIFEST = read_manifest("taught_examples/manifest.json")
DISTANCE_TOLERANCE = 2e-3


@pytest.fixture(scope="module")
def recognizer(tmp_path_factory):
    directory = shutil.copytree(RELEASED_DIRECTORY / "taught_examples", tmp_path_factory.mktemp("app") / "taught")
    recognizer, warnings = prepare_recognizer(
        LoadedModel(open_model(RELEASED_DIRECTORY / MANIFEST["model"]), ""), directory
    )
    assert warnings == []
    return recognizer


def test_examples_are_read_in_the_order_of_teaching(recognizer):
    actual = [
        {
            "file": item.path.name,
            "label": item.label,
            "is_drawn": item.image.is_drawn,
            "shape": list(item.image.pixels.shape),
        }
        for item in recognizer.examples
    ]
    assert actual == MANIFEST["examples"]


@pytest.mark.parametrize("drawing", MANIFEST["predictions"])
def test_drawing_gets_the_released_prediction(recognizer, drawing):
    expected = MANIFEST["predictions"][drawing]
    with Image.open(INPUT_DIRECTORY / drawing) as image:
        [prediction] = recognizer.recognize_image(InputImage(np.asarray(image), is_drawn=True)).predictions
    assert (prediction.label, prediction.is_from_user_example) == (expected["label"], expected["is_taught"])
    assert [neighbor.label for neighbor in prediction.neighbors] == expected["neighbor_labels"]
    distances = [neighbor.distance for neighbor in prediction.neighbors]
    assert distances == pytest.approx(expected["distances"], abs=DISTANCE_TOLERANCE)


@pytest.mark.skipif(os.name != "posix", reason="the recorded model path is a POSIX path")
@pytest.mark.parametrize(("model_path", "directory_name"), MANIFEST["default_directories"].items())
def test_default_directory_is_the_released_one(model_path, directory_name):
    directory = user_examples.get_default_directory(Path(model_path) if model_path else None)
    assert directory.parts[-3:] == ("nearkin", "taught", directory_name)
