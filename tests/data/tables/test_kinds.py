"""Tables of pixels, of embeddings and of image paths."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from PIL import Image
from support.sample_files import make_pixels
from support.tables import read_single_batch

from nearkin import InputError, read

IMAGES = make_pixels(30, 28, 28)
IMAGES[:, :2] = IMAGES[:, -2:] = 0
LABELS = np.arange(30) % 10
PIXELS = pd.DataFrame(IMAGES.reshape(30, -1)).add_prefix("pixel")
KAGGLE = pd.concat([pd.Series(LABELS, name="label"), PIXELS], axis=1)
EMBEDDINGS = np.random.default_rng(0).standard_normal((40, 48)).astype(np.float32)


@pytest.mark.parametrize(
    ("frame", "options"),
    [
        (KAGGLE, {"index": False}),
        (KAGGLE, {"index": False, "header": False}),
        (KAGGLE, {"sep": ";", "lineterminator": "\r\n"}),
        (KAGGLE[sorted(KAGGLE)], {"index": False}),
        (KAGGLE.assign(usage="training"), {"index": False}),
        ((PIXELS / 255).assign(digit=LABELS), {"index": False}),
    ],
    ids=["as published", "no header", "row numbers", "columns sorted as strings", "extra column", "divided by 255"],
)
def test_kaggles_layout_is_read_as_images(tmp_path, frame, options):
    frame.to_csv(tmp_path / "train.csv", **options)
    PIXELS.to_csv(tmp_path / "test.csv", index=False)
    data = read(tmp_path)
    assert_array_equal(data.X, IMAGES, strict=True)
    assert_array_equal(data.y, LABELS)
    assert data.test is None
    assert_array_equal(read_single_batch(tmp_path / "test.csv", data.schema).X, IMAGES)


def test_a_model_of_an_image_array_reads_kaggles_layout(tmp_path):
    np.savez(tmp_path / "set.npz", X=IMAGES, y=LABELS)
    KAGGLE.to_csv(tmp_path / "labeled.csv", index=False)
    PIXELS.to_csv(tmp_path / "unlabeled.csv", index=False)
    data = read(tmp_path / "set.npz", test=tmp_path / "labeled.csv")
    assert_array_equal(data.test.y, LABELS)
    assert_array_equal(read_single_batch(tmp_path / "unlabeled.csv", data.schema).X, IMAGES)


def test_a_missing_pixel_is_rejected_with_its_location(write_file):
    with pytest.raises(InputError, match=r'line 31, column "pixel9".*missing value'):
        read(write_file(KAGGLE.assign(pixel9=[0] * 29 + [None]).to_csv(index=False)))


@pytest.mark.parametrize("mode", ["color", "colour"])
def test_both_spellings_of_a_mode_are_accepted(mode):
    assert read(KAGGLE, mode=mode).X.shape == (30, 28, 28, 3)


def test_embeddings_in_columns_or_in_lists_are_vectors(tmp_path):
    labels = ["cat", "dog"] * 20
    pd.DataFrame(EMBEDDINGS.astype(float)).assign(kind=labels).to_csv(tmp_path / "wide.csv", index=False)
    pd.DataFrame({"vector": list(EMBEDDINGS), "label": labels}).to_parquet(tmp_path / "lists.parquet")
    literals = pd.DataFrame({"embedding": EMBEDDINGS.tolist(), "split": ["a", "b"] * 20, "label": labels})
    literals.to_csv(tmp_path / "lists.csv")
    for name in ("wide.csv", "lists.parquet", "lists.csv"):
        data = read(tmp_path / name)
        assert data.kind == "vectors"
        assert data.y.tolist() == labels
        assert_array_equal(data.X, EMBEDDINGS)
        assert_array_equal(read_single_batch(tmp_path / name, data.schema).X, EMBEDDINGS)


@pytest.mark.parametrize("scales", [np.logspace(0, 5, 60), [1] * 59 + [1000]], ids=["all differ", "one differs"])
def test_numbered_columns_of_different_scales_are_a_table(scales):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 60)) * scales).add_prefix("V").assign(label=1)
    assert read(frame).kind == "table"
    assert read(frame, kind="vectors").X.shape == (40, 60)


@pytest.mark.parametrize(
    ("name", "cell_format"), [("path", "images/{}.png"), ("id", "{}.png"), ("id", "{}"), ("photo", "{}")]
)
def test_images_listed_in_a_table_are_read(tmp_path, name, cell_format):
    (tmp_path / "images").mkdir()
    for index, image in enumerate(IMAGES):
        Image.fromarray(image).save(tmp_path / f"images/{index}.png")
    frame = pd.DataFrame({name: [cell_format.format(index) for index in range(30)], "digit": LABELS})[::-1]
    frame.to_csv(tmp_path / "labels.csv", index=False)
    for source in (tmp_path, tmp_path / "labels.csv"):
        data = read(source, test=tmp_path / "labels.csv")
        assert_array_equal(data.X, IMAGES[::-1])
        assert_array_equal(data.test.X, IMAGES[::-1])
        assert data.y.tolist() == data.test.y.tolist() == LABELS[::-1].tolist()
    frame[[name]].to_csv(tmp_path / "new.csv", index=False)
    assert_array_equal(read_single_batch(tmp_path / "new.csv", data.schema).X, IMAGES[::-1])


@pytest.mark.parametrize("name", ["predictions.csv", "predictions.parquet"])
def test_prediction_takes_every_image_despite_an_earlier_output(tmp_path, name):
    for index, image in enumerate(IMAGES[:3]):
        Image.fromarray(image).save(tmp_path / f"{index}.png")
    output = pd.DataFrame({"file": ["0.png", "1.png"], "label": [0, 1]})
    (output.to_csv if name.endswith("csv") else output.to_parquet)(tmp_path / name, index=False)
    assert_array_equal(read_single_batch(tmp_path, read(KAGGLE).schema).X, IMAGES[:3])
