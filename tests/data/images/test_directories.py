import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support.sample_files import encode_image, make_pixels, write_files

from nearkin import InputError, read
from nearkin.data import read_batches

GRAY = make_pixels(10, 14)
COLOR = make_pixels(10, 14, 3)


def write_images(directory, names):
    return write_files(directory, dict.fromkeys(names, encode_image(GRAY)))


def test_subdirectories_are_classes_and_other_files_are_skipped(tmp_path):
    images = {
        "cat/10.png": encode_image(GRAY),
        "cat/2.BMP": encode_image(255 - GRAY, "BMP"),
        "狗/old/a.tif": encode_image(GRAY, "TIFF"),
        "cover.png": encode_image(COLOR),
    }
    other_names = [".DS_Store", "cat/._2.png", "cat/Thumbs.db", "cat/notes.txt", "__MACOSX/cat/a.png"]
    data = read(write_files(tmp_path, images | dict.fromkeys(other_names, b"x")))
    assert data.names.tolist() == ["cat/2.BMP", "cat/10.png", "狗/old/a.tif"]
    assert data.y.tolist() == ["cat", "cat", "狗"]
    assert_array_equal(data.X, [255 - GRAY, GRAY, GRAY])
    for note, expected_text in zip(data.notes, ["notes.txt", "a.tif", "1 image outside"], strict=True):
        assert expected_text in note


@pytest.mark.parametrize("wrapper", ["", "unzipped/"])
def test_train_and_test_directories_are_a_split(tmp_path, wrapper):
    data = read(write_images(tmp_path, [wrapper + name for name in ("train/0/a.png", "train/1/a.png", "test/1/b.png")]))
    assert (data.y.tolist(), data.test.y.tolist(), data.test.names.tolist()) == ([0, 1], [1], ["test/1/b.png"])


@pytest.mark.parametrize(
    ("training", "test"), [("training_set", "test_set"), ("seg_train/seg_train", "seg_test/seg_test"), ("Train", "Val")]
)
def test_split_is_not_read_as_two_classes(tmp_path, training, test):
    data = read(write_images(tmp_path, [f"{training}/a/1.png", f"{training}/b/1.png", f"{test}/b/1.png"]))
    assert (data.y.tolist(), data.test.y.tolist()) == (["a", "b"], ["b"])


def test_split_without_class_directories_has_no_labels(tmp_path):
    with pytest.raises(InputError, match="train has no labels"):
        read(write_images(tmp_path, ["train/cat.1.png", "test/1.png"]))


def test_class_may_be_named_train(tmp_path):
    data = read(write_images(tmp_path, ["bus/a.png", "test/a.png", "train/a.png"]))
    assert data.y.tolist() == ["bus", "test", "train"]
    assert data.test is None


def test_unlabeled_test_directory_is_skipped_but_can_be_predicted_on(tmp_path):
    data = read(write_images(tmp_path, ["train/a/1.png", "train/b/1.png", "test/1.png"]))
    assert data.test is None
    assert "no labels" in data.notes[-1]
    assert [batch.names.tolist() for batch in read_batches(tmp_path, data.schema)] == [[str(tmp_path / "test/1.png")]]


def test_images_without_subdirectories_have_no_labels(tmp_path):
    with pytest.raises(InputError, match="one subdirectory per class"):
        read(write_images(tmp_path, ["1.png"]))


@pytest.mark.parametrize("names", [["1.png", "2.png"], ["1.png", "2.png", "old/3.png"], ["photos/1.png"]])
def test_every_image_is_read_if_labels_are_not_required(tmp_path, names):
    data = read(write_images(tmp_path, names), requires_labels=False)
    assert data.names.tolist() == names
    assert data.y is None
    assert_array_equal(data.X, [GRAY] * len(names))


def test_class_directories_are_labels_even_if_labels_are_not_required(tmp_path):
    assert read(write_images(tmp_path, ["a/1.png", "b/1.png"]), requires_labels=False).y.tolist() == ["a", "b"]


def test_one_color_image_among_many_makes_all_rgb(tmp_path):
    write_images(tmp_path, [f"{row % 2}/{row}.png" for row in range(300)])
    data = read(write_files(tmp_path, {"0/2.png": encode_image(COLOR)}))
    assert_array_equal(data.X[:2], [np.dstack([GRAY] * 3), COLOR])
    assert read(tmp_path, mode="grey").X.shape == (300, 10, 14)


def test_symbolic_link_cycle_is_not_followed(tmp_path):
    write_images(tmp_path, ["a/1.png", "b/1.png"])
    (tmp_path / "a/up").symlink_to(tmp_path)
    assert len(read(tmp_path)) == 2


@pytest.mark.parametrize("name", ["drawn-b", "small", "photos"])
def test_real_digit_directories_are_read(shared, name):
    directory = shared / "data/handwriting" / name
    data = read(directory)
    assert len(data) == len(list(directory.glob("*/*")))
    assert set(data.y) == set(range(10))
