"""Recognizing array files and directories, and locating their labels."""

import re
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from nearkin.data.arrays.cifar import find_cifar_files, is_batch_file, open_cifar
from nearkin.data.arrays.idx import has_idx_signature, read_idx
from nearkin.data.arrays.npy import NPY_SIGNATURE, list_npz_arrays, read_npy
from nearkin.data.arrays.pairing import ArrayLoaders, find_labels_name, open_paired_arrays
from nearkin.data.arrays.reader import ArrayReader, ArrayReaderPair
from nearkin.data.arrays.vectors import is_vector_file, read_vector_file
from nearkin.data.options import Options
from nearkin.runtime.errors import InputError

_ARRAY_FILE_NAME = re.compile(r"[^.].*(ubyte|\.idx\d?|\.npy)(\.gz)?")
_TAR_SIGNATURE = b"ustar"
_TAR_SIGNATURE_OFFSET = 257
_TAR_SUFFIXES = (".tar", ".tar.gz", ".tgz")
_TORCHVISION_SUBDIRECTORY = "raw"


def open_array_file(path: Path, prefix: bytes, options: Options) -> ArrayReaderPair | None:
    """Return readers for the file `path`, or None if it is not in an array format or an archive of arrays.

    `prefix` is the first 512 bytes of its decompressed content.
    """
    is_tar = prefix.startswith(_TAR_SIGNATURE, _TAR_SIGNATURE_OFFSET) or path.name.endswith(_TAR_SUFFIXES)
    if is_tar or is_batch_file(path):
        return open_cifar([path], str(path), options)
    if prefix.startswith(NPY_SIGNATURE) or path.suffix == ".npy":
        X = read_npy(path, options.memory)
    elif is_vector_file(path):
        X = read_vector_file(path, options.memory)
        options = replace(options, kind=options.kind or "vectors")
    elif has_idx_signature(prefix) or "ubyte" in path.name:
        X = read_idx(path, options.memory)
    elif path.suffix.lower() in (".npz", ".zip"):
        loaders = list_npz_arrays(path)
        return open_paired_arrays(loaders, str(path), options) if loaders else open_cifar([path], str(path), options)
    else:
        return None
    return ArrayReader(X, _read_labels(path, options), str(path), options), None


def open_array_directory(directory: Path, options: Options) -> ArrayReaderPair | None:
    """Return readers for the CIFAR-10 batches or the paired IDX or NPY files in `directory`, or None."""
    if cifar_paths := find_cifar_files(directory):
        return open_cifar(cifar_paths, str(directory), options)
    for candidate in filter(Path.is_dir, (directory, directory / _TORCHVISION_SUBDIRECTORY)):
        loaders = list_array_files(candidate, options.memory)
        if any(find_labels_name(name, loaders) for name in loaders):
            return open_paired_arrays(loaders, str(directory), options)
    return None


def list_array_files(directory: Path, memory: int | None) -> ArrayLoaders:
    """Return a loader for each IDX and NPY file in `directory`, by file name."""
    paths = [path for path in sorted(directory.iterdir()) if _ARRAY_FILE_NAME.fullmatch(path.name) and path.is_file()]
    return {path.name: partial(_read_array, path, memory) for path in paths}


def _read_array(path: Path, memory: int | None) -> np.ndarray:
    if ".npy" in path.suffixes:
        return read_npy(path, memory)
    return read_vector_file(path, memory) if is_vector_file(path) else read_idx(path, memory)


def _read_labels(rows_path: Path, options: Options) -> np.ndarray | None:
    """Read the file that `options.label` names or, by default, the one whose name pairs with `rows_path`."""
    label = options.label
    if label is None:
        loaders = list_array_files(rows_path.parent, options.memory)
        labels_name = find_labels_name(rows_path.name, loaders)
        return loaders[labels_name]() if labels_name else None
    if not isinstance(label, str) or label.lstrip("-").isdecimal():  # a column index
        return None
    for labels_path in (Path(label), rows_path.parent / label):
        if labels_path.is_file():
            return _read_array(labels_path, options.memory)
    raise InputError(f"The label file {label} for {rows_path} does not exist.")
