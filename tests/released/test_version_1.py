"""The small pipelines in version_1/ open, and predict the labels that they were trained on."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from support.released import RELEASED_DIRECTORY

from nearkin.data import open_model

MODEL_DIRECTORY = RELEASED_DIRECTORY / "version_1"
TABLE_QUERIES = pd.DataFrame({"size": [1.5, 10], "port": ["S", "Q"]})


def make_bar_images(offsets):
    """Return a horizontal bar (label 0) and a vertical bar (label 1) for each offset: the training images."""
    images = np.zeros((len(offsets), 2, 16, 16), np.uint8)
    for (horizontal, vertical), offset in zip(images, offsets, strict=True):
        horizontal[offset : offset + 2, 2:14] = 255
        vertical[2:14, offset : offset + 2] = 255
    return images.reshape(-1, 16, 16)


@pytest.mark.parametrize("name", ["table", "regression", "bayes", "svm", "c45", "cart"])
def test_table_model_keeps_its_schema_and_predictions(name):
    saved = open_model(MODEL_DIRECTORY / f"{name}.nearkin")
    assert (saved.schema.kind, saved.schema.shape, saved.schema.has_header) == ("table", (2,), True)
    assert [(column.name, column.role, column.categories) for column in saved.schema.columns] == [
        ("size", "number", ()),
        ("port", "category", ("C", "Q", "S")),
        ("y", "label", ()),
    ]
    expected = [0.5, 9] if name == "regression" else ["small", "大"]
    assert saved.model.predict(TABLE_QUERIES).tolist() == expected


@pytest.mark.parametrize("name", ["pixels", "features", "discriminants"])
def test_image_model_computes_the_features_that_it_stored(name):
    model = open_model(MODEL_DIRECTORY / f"{name}.nearkin").model
    images = make_bar_images([3, 7, 10])
    distances, row_indices = model[-1].kneighbors(model[:-1].transform(images))
    assert_allclose(distances, 0, atol=1e-4)
    assert (row_indices.ravel() % 2).tolist() == [0, 1] * 3
    assert model.predict(images).tolist() == [0, 1] * 3
