"""Readers for the named data sets."""

from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from nearkin.data.arrays.cifar import find_cifar_files, open_cifar
from nearkin.data.arrays.opening import list_array_files
from nearkin.data.arrays.pairing import open_paired_arrays
from nearkin.data.arrays.reader import ArrayReader, ArrayReaderPair
from nearkin.data.datasets.cache import fetch_dataset
from nearkin.data.datasets.catalog import REMOTE_DATASETS
from nearkin.data.options import Options
from nearkin.runtime.errors import InputError

_DIGITS_PATH = "datasets/data/digits.csv.gz"  # relative to the scikit-learn package
_DIGITS_SHAPE = (8, 8)
_DIGITS_WHITE = 16


def open_dataset(name: str, options: Options) -> ArrayReaderPair | None:
    """Return readers for the data set `name`, downloading it if necessary, or None if there is no such set."""
    name = name.lower().replace("_", "-").replace("cifar-10", "cifar10")
    if name == "digits":
        return ArrayReader(*_read_digits(), name, options, white=_DIGITS_WHITE), None
    if name not in REMOTE_DATASETS:
        return None
    directory = fetch_dataset(name)
    if name == "cifar10":
        readers = open_cifar(find_cifar_files(directory), name, options)
        if readers is None:
            raise InputError(f"The archive in {directory} contains no CIFAR-10 batches. Replace it or remove it.")
        return readers
    loaders = list_array_files(directory, options.memory)
    idx_loaders = {file_name: load_array for file_name, load_array in loaders.items() if "ubyte" in file_name}
    training_reader, test_reader = open_paired_arrays(idx_loaders, name, options)
    return replace(training_reader, class_names=REMOTE_DATASETS[name].class_names), test_reader


def _read_digits() -> tuple[np.ndarray, np.ndarray]:
    """Read the file behind `load_digits`, because importing scikit-learn takes longer than evaluating on it."""
    package = find_spec("sklearn")
    assert package is not None and package.origin is not None
    rows = np.loadtxt(Path(package.origin).parent / _DIGITS_PATH, delimiter=",").astype(np.uint8)
    return np.ascontiguousarray(rows[:, :-1]).reshape(-1, *_DIGITS_SHAPE), rows[:, -1].astype(np.int64)
