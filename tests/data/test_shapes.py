import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from PIL import Image
from support.sample_files import encode_npy, flatten_planar, make_pixels, write_files

from nearkin import read
from nearkin.data import Schema, read_batches

LABELS = np.arange(12) % 3
# Upscaled noise, in which adjacent pixels are alike, as in photos.
SMOOTH_IMAGES = np.stack([Image.fromarray(image).resize((32, 32)) for image in make_pixels(12, 6, 6, 3)])
FLATTENERS = {"planar": flatten_planar, "interleaved": lambda images: images.reshape(len(images), -1)}


def write_pixel_table(path, rows):
    pd.DataFrame(rows).add_prefix("pixel_").assign(label=LABELS).to_csv(path, index=False)
    return path


@pytest.mark.parametrize(
    "convert",
    [
        lambda X: X.transpose(0, 3, 1, 2),
        lambda X: X.astype(np.float32) / 255,
        lambda X: X.astype(">i4"),
        np.asfortranarray,
    ],
)
def test_images_become_the_same_bytes_however_they_are_stored(tmp_path, convert):
    X = make_pixels(12, 6, 5, 3)
    data = read(write_files(tmp_path, {"X.npy": encode_npy(convert(X)), "y.npy": encode_npy(LABELS)}))
    assert_array_equal(data.X, X, strict=True)


@pytest.mark.parametrize("pixel_order", FLATTENERS)
def test_pixel_order_of_a_table_is_detected_and_applied_to_new_input(tmp_path, pixel_order):
    flatten = FLATTENERS[pixel_order]
    data = read(write_pixel_table(tmp_path / "train.csv", flatten(SMOOTH_IMAGES)))
    assert_array_equal(data.X, SMOOTH_IMAGES)
    noise = make_pixels(12, 32, 32, 3)  # its own order is undetectable
    stored_schema = Schema.from_json(data.schema.to_json())
    [batch] = read_batches(write_pixel_table(tmp_path / "new.csv", flatten(noise)), stored_schema)
    assert_array_equal(batch.X, noise)


@pytest.mark.parametrize("pixel_order", FLATTENERS)
def test_pixel_order_of_flat_input_is_detected_if_training_images_were_not_flat(tmp_path, pixel_order):
    np.save(tmp_path / "new.npy", FLATTENERS[pixel_order](SMOOTH_IMAGES))
    [batch] = read_batches(tmp_path / "new.npy", Schema("images", (32, 32, 3)))
    assert_array_equal(batch.X, SMOOTH_IMAGES)


@pytest.mark.parametrize("pixel_order", FLATTENERS)
def test_pixel_order_of_each_cifar_photo_is_detected(tmp_path, dataset_directory, pixel_order):
    photos = read(dataset_directory / "cifar10/cifar-10-batches-bin/test_batch.bin").X[:200]
    for photo in photos:
        np.save(tmp_path / "new.npy", FLATTENERS[pixel_order](photo[np.newaxis]))
        [batch] = read_batches(tmp_path / "new.npy", Schema("images", (32, 32, 3)))
        assert_array_equal(batch.X[0], photo)
