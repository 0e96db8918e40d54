import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal
from support.sample_files import encode_image, make_pixels, write_files

from nearkin import InputError, read
from nearkin.data import read_batches

IMAGES = make_pixels(6, 10, 14)
LABELS = ["ash", "oak"] * 3
ORDER = [4, 0, 5, 1, 3, 2]  # so that the table's order differs from the directory's


def write_images(directory, images=IMAGES):
    return write_files(directory, {f"{row}.png": encode_image(image) for row, image in enumerate(images)})


def write_listing(path, template, **extra_columns):
    table = pd.DataFrame({"image_id": [template.format(row) for row in ORDER], "label": np.array(LABELS)[ORDER]})
    table.assign(**extra_columns).to_csv(path, index=False)
    return path


def assert_has_listed_images(data, images=IMAGES):
    assert data.kind == "images"
    assert_array_equal(data.X, images[ORDER])
    assert_array_equal(data.y, np.array(LABELS)[ORDER])


@pytest.mark.parametrize(
    "template",
    ["photos/{}.png", "./photos/{}.png", "photos\\{}.png", " photos/{}.png", "{}.png", "{}", "/content/photos/{}.png"],
)
def test_column_of_paths_names_or_ids_is_read_as_images(tmp_path, template):
    write_images(tmp_path / "photos")
    assert_has_listed_images(read(write_listing(tmp_path / "labels.csv", template)))


def test_absolute_paths_are_read(tmp_path):
    write_images(tmp_path / "photos")
    (tmp_path / "lists").mkdir()
    assert_has_listed_images(read(write_listing(tmp_path / "lists/a.csv", f"{tmp_path}/photos/{{}}.png")))


def test_other_columns_beside_the_paths_are_not_features(tmp_path):
    write_images(tmp_path / "photos")
    assert_has_listed_images(read(write_listing(tmp_path / "a.csv", "photos/{}.png", width=[3, 1, 4, 1, 5, 9])))


@pytest.mark.parametrize("subdirectory", ["images", "."])
def test_directory_with_a_label_table_is_read_as_images(tmp_path, subdirectory):
    write_images(tmp_path / subdirectory)
    write_listing(tmp_path / "labels.csv", f"{subdirectory}/{{}}.png")
    assert_has_listed_images(read(tmp_path))


def test_class_directories_take_precedence_over_a_table_beside_them(tmp_path):
    write_images(tmp_path / "cat")
    write_images(tmp_path / "dog")
    write_listing(tmp_path / "notes.csv", "cat/{}.png")
    assert read(tmp_path).y.tolist() == ["cat"] * 6 + ["dog"] * 6


def test_hugging_face_image_directory_has_a_training_and_a_test_set(tmp_path):
    lines = "\n".join(json.dumps({"file_name": f"{row}.png", "label": LABELS[row]}) for row in ORDER)
    for split, images in (("train", IMAGES), ("test", 255 - IMAGES)):
        (write_images(tmp_path / split, images) / "metadata.jsonl").write_text(lines)
    data = read(tmp_path)
    assert_has_listed_images(data)
    assert_has_listed_images(data.test, 255 - IMAGES)


def test_equal_ids_in_training_and_test_directories_follow_the_table_name(tmp_path):
    for split, images in (("train", IMAGES), ("test", 255 - IMAGES)):
        write_images(tmp_path / f"{split}_images", images)
        write_listing(tmp_path / f"{split}.csv", "{}")
    data = read(tmp_path)
    assert_has_listed_images(data)
    assert_has_listed_images(data.test, 255 - IMAGES)


@pytest.mark.parametrize("has_struct", [True, False], ids=["Hugging Face", "binary"])
def test_encoded_images_in_parquet_are_read(tmp_path, has_struct):
    contents = [encode_image(IMAGES[row]) for row in ORDER]
    cells = [{"bytes": content, "path": None} for content in contents] if has_struct else contents
    pq.write_table(pa.table({"image": cells, "label": np.array(LABELS)[ORDER]}), tmp_path / "set.parquet")
    assert_has_listed_images(read(tmp_path / "set.parquet"))


def test_listed_images_can_be_predicted_on_with_a_model_of_a_directory(tmp_path):
    write_images(tmp_path / "train/a")
    write_images(tmp_path / "train/b")
    write_images(tmp_path / "new")
    (tmp_path / "new.csv").write_text("path\nnew/3.png\nnew/1.png\n")
    [batch] = read_batches(tmp_path / "new.csv", read(tmp_path / "train").schema)
    assert_array_equal(batch.X, IMAGES[[3, 1]])
    assert batch.names.tolist() == ["new/3.png", "new/1.png"]


def test_missing_image_is_rejected_by_name(tmp_path):
    write_images(tmp_path / "photos", IMAGES[:5])
    with pytest.raises(InputError, match=r'a\.csv lists the image "photos/5\.png", which is not in'):
        read(write_listing(tmp_path / "a.csv", "photos/{}.png"))


def test_paths_of_which_none_exists_are_not_read_as_categories(tmp_path):
    with pytest.raises(InputError, match=r'lists the image "photos/4\.png"'):
        read(write_listing(tmp_path / "a.csv", "photos/{}.png"))


def test_ambiguous_name_is_rejected(tmp_path):
    write_images(tmp_path / "raw")
    write_images(tmp_path / "cropped")
    with pytest.raises(InputError, match=r'could be any of "cropped.4\.png", "raw.4\.png"'):
        read(write_listing(tmp_path / "a.csv", "{}.png"))


def test_file_names_beside_features_are_identifiers_if_the_images_are_absent(tmp_path):
    assert read(write_listing(tmp_path / "a.csv", "{}.png", area=[3.5, 1, 4, 1, 5, 9])).kind == "table"


def test_prediction_reads_every_image_of_a_directory_whatever_its_table_lists(tmp_path):
    write_images(tmp_path)
    write_listing(tmp_path / "labels.csv", "{}.png")
    schema = read(tmp_path).schema
    write_files(tmp_path, {"6.png": encode_image(IMAGES[0])})
    [batch] = read_batches(tmp_path, schema)
    assert_array_equal(batch.X, [*IMAGES, IMAGES[0]])


def test_unrelated_table_is_skipped_if_labels_are_not_required(tmp_path):
    (write_images(tmp_path) / "costs.csv").write_text("item,price\nink,3\n")
    assert_array_equal(read(tmp_path, requires_labels=False).X, IMAGES)
