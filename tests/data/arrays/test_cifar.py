import os
import pickle
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support.sample_files import (
    encode_cifar_binary,
    encode_cifar_pickle,
    encode_cifar_python2_pickle,
    encode_tar,
    encode_zip,
    flatten_planar,
    make_pixels,
    write_files,
)

from nearkin import InputError, read

IMAGES = make_pixels(9, 32, 32, 3)
LABELS = [3, 1, 4, 1, 5, 9, 2, 6, 5]
ENCODERS = {
    "binary": encode_cifar_binary,
    "Python 2": encode_cifar_python2_pickle,
    **{f"protocol {protocol}": partial(encode_cifar_pickle, protocol=protocol) for protocol in range(6)},
    "NumPy scalars": lambda images, labels: encode_cifar_pickle(images, np.array(labels)),
    "str keys": lambda images, labels: pickle.dumps({"data": flatten_planar(images), "labels": np.array(labels)}),
}


def encode_batches(encoding):
    slices = {"data_batch_1": slice(3), "data_batch_2": slice(3, 7), "test_batch": slice(7, 9)}
    suffix = ".bin" if encoding == "binary" else ""
    encode = ENCODERS[encoding]
    return {f"cifar-10-batches/{name}{suffix}": encode(IMAGES[rows], LABELS[rows]) for name, rows in slices.items()}


def assert_has_all_batches(data):
    assert_array_equal(data.X, IMAGES[:7], strict=True)
    assert_array_equal(data.test.X, IMAGES[7:])
    assert [*data.y, *data.test.y] == LABELS
    assert data.schema.class_names[9] == "truck"


@pytest.mark.parametrize("encoding", ENCODERS)
def test_every_batch_encoding_gives_the_same_images(tmp_path, encoding):
    assert_has_all_batches(read(write_files(tmp_path, encode_batches(encoding))))


@pytest.mark.filterwarnings("ignore")
def test_python2_sample_is_a_valid_pickle():
    batch = pickle.loads(encode_cifar_python2_pickle(IMAGES, LABELS), encoding="bytes")
    assert_array_equal(batch[b"data"], flatten_planar(IMAGES))


@pytest.mark.parametrize("encoding", ["binary", "Python 2"])
@pytest.mark.parametrize(
    ("name", "encode_archive"),
    [("a.tar.gz", encode_tar), ("a.tar", partial(encode_tar, mode="w")), ("a.zip", encode_zip)],
)
def test_archive_is_read_without_extraction(tmp_path, encoding, name, encode_archive):
    write_files(tmp_path, {name: encode_archive({**encode_batches(encoding), "../readme.html": b"hello"})})
    assert_has_all_batches(read(tmp_path / name))
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_pickle_that_references_a_function_is_rejected_without_calling_it(tmp_path):
    class DirectoryCreator:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "created"),)

    write_files(tmp_path, {"data_batch_1": pickle.dumps({b"data": DirectoryCreator(), b"labels": [1]})})
    with pytest.raises(InputError, match=r"data_batch_1.*no file may run code"):
        read(tmp_path)
    assert not (tmp_path / "created").exists()


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("data_batch_1.bin", encode_cifar_binary(IMAGES, LABELS)[:-1], "not a multiple of the record size"),
        ("data_batch_1.bin", encode_cifar_binary(IMAGES[:1], [77]), "labels outside 0 to 9"),
        ("data_batch_1", encode_cifar_pickle(IMAGES, LABELS)[:-99], "truncated"),
        ("data_batch_1", encode_cifar_pickle(IMAGES, LABELS[:2]), "bytes for each label"),
        ("data_batch_1", encode_cifar_pickle(IMAGES.astype(object), LABELS), "not an integer array"),
        ("set.tar.gz", encode_tar(encode_batches("binary"))[:-2000], "corrupt"),
        ("set.tar.gz", encode_tar({"photo.jpg": b"x"}), "(?i:extract)"),
    ],
    ids=range(7),
)
def test_invalid_batch_is_rejected_with_its_name_and_the_cause(tmp_path, name, content, cause):
    with pytest.raises(InputError, match=f"{name}.*{cause}"):
        read(write_files(tmp_path, {name: content}) / name)


def test_both_published_encodings_contain_the_same_60000_photos(dataset_directory):
    binary = read(dataset_directory / "cifar10")
    pickled = read(dataset_directory / "cifar10-python")
    assert (binary.X.shape, len(binary.test)) == ((50_000, 32, 32, 3), 10_000)
    assert binary.y[:5].tolist() == [6, 9, 9, 4, 1]
    assert binary.X[0, 0, 0].tolist() == [59, 62, 63]
    assert_array_equal(binary.X[::7], pickled.X[::7])
    assert_array_equal(binary.test.y, pickled.test.y)
    assert binary.schema.class_names == pickled.schema.class_names
