import hashlib
import json
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.datasets import load_digits
from support.sample_files import encode_idx, encode_tar

from nearkin import InputError, read
from nearkin.data.datasets import REMOTE_DATASETS
from nearkin.runtime.files import get_cache_directory


def test_digits_equal_those_of_scikit_learn():
    data = read("digits")
    expected = load_digits()
    assert_array_equal(data.X, expected.images)
    assert_array_equal(data.y, expected.target)


def test_unknown_name_lists_the_known_ones():
    with pytest.raises(InputError, match=r"minst.*mnist, fashion-mnist"):
        read("minst")


@pytest.mark.parametrize("name", ["mnist", "fashion-mnist"])
def test_real_datasets_match_their_published_checksums(dataset_directory, name):
    data = read(dataset_directory / name)
    arrays = (data.X, data.y.astype(np.uint8), data.test.X, data.test.y.astype(np.uint8))
    checksums = [hashlib.md5(encode_idx(array)).hexdigest() for array in arrays]
    assert checksums == list(REMOTE_DATASETS[name].checksums.values())


# The well-known accuracies of 1-NN on raw pixels with the Euclidean distance.
@pytest.mark.parametrize(("name", "expected_accuracy"), [("mnist", 0.9691), ("cifar10", 0.3539)])
def test_evaluate_fills_an_empty_cache(dataset_directory, mirror, tmp_path, monkeypatch, name, expected_accuracy):
    if name == "mnist":
        mirror.files = {f"/mnist/{path.name}": path.read_bytes() for path in dataset_directory.glob("mnist/*.gz")}
    else:
        batches = {
            f"cifar-10-batches-bin/{path.name}": path.read_bytes() for path in dataset_directory.glob("cifar10/*/*")
        }
        mirror.files = {"/cifar10/cifar-10-binary.tar.gz": encode_tar(batches, "w")}  # gzip would take seconds
    # Only the data cache is empty, so that the kernels need not compile again.
    kernel_cache = get_cache_directory("kernels")
    kernel_cache.mkdir(parents=True, exist_ok=True)
    (tmp_path / "kernels").symlink_to(kernel_cache)
    monkeypatch.setenv("NEARKIN_CACHE", str(tmp_path))
    command = [sys.executable, "-m", "nearkin", "evaluate", name, "-k", "1", "--json"]
    result = json.loads(subprocess.check_output(command, cwd=tmp_path))
    assert result["accuracy"] == pytest.approx(expected_accuracy)
    assert sorted(path.name for path in tmp_path.glob(f"data/{name}/[!.]*")) == sorted(REMOTE_DATASETS[name].checksums)
