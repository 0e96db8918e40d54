"""CIFAR-10's batch files, binary or pickled, read from a directory, an archive or a single file."""

import re
import tarfile
import zipfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, Any, NamedTuple

import numpy as np

from nearkin.data.arrays.reader import ArrayReader, ArrayReaderPair
from nearkin.data.arrays.restricted_pickle import InvalidPickleError, convert_to_integer_array, load_restricted_pickle
from nearkin.data.options import Options
from nearkin.data.shapes import copy_images
from nearkin.data.spelling import get_natural_sort_key
from nearkin.data.streams import (
    ZIP_ERRORS,
    decompress_stream,
    has_prefix,
    translate_errors,
    validate_decompressed_size,
)
from nearkin.runtime.errors import InputError

CLASS_NAMES = ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck")
MAX_BATCH_BYTES = 256 * 2**20

_PLANAR_SHAPE = (3, 32, 32)
_IMAGE_BYTES = 3 * 32 * 32
_RECORD_BYTES = 1 + _IMAGE_BYTES  # in a binary batch, a label byte precedes each image
_TEST_BATCH_NAME = "test_batch"
_BATCH_FILE = re.compile(r"(?P<name>data_batch_\d{1,3}|test_batch)(?P<binary_suffix>\.bin)?")
_BATCH_OR_METADATA_FILE = re.compile(rf"{_BATCH_FILE.pattern}|batches\.meta(\.txt)?")
_ARCHIVE_SUFFIXES = (".gz", ".tgz", ".tar", ".zip")
# Each archive member counts as at least this large, so that endless empty members also reach the size limit.
_MEMBER_OVERHEAD_BYTES = 2**14
_TAR_BUFFER_BYTES = 2**20
_MAX_CLASS_COUNT = 1000
_MAX_CLASS_NAME_BYTES = 200


class _Batch(NamedTuple):
    planar_images: np.ndarray
    labels: np.ndarray


class _ArchiveMember(NamedTuple):
    name: str
    size: int
    open: Callable[[], Any]


def is_batch_file(path: Path) -> bool:
    return _BATCH_FILE.fullmatch(path.name) is not None


def find_cifar_files(directory: Path) -> list[Path]:
    """Return the batch and metadata files in `directory` or a cifar* subdirectory, or else a CIFAR-10 archive."""
    for candidate in (directory, *sorted(directory.glob("cifar*"))):
        paths = sorted(path for path in candidate.glob("*batch*") if _BATCH_OR_METADATA_FILE.fullmatch(path.name))
        if any(map(is_batch_file, paths)):
            return paths
    archives = [path for path in directory.glob("cifar-10*") if path.suffix in _ARCHIVE_SUFFIXES]
    return sorted(archives)[:1]


def open_cifar(paths: list[Path], source: str, options: Options) -> ArrayReaderPair | None:
    """Return readers for the training and test batches, or None if there are none. A lone test batch comes first."""
    batches, class_names = _parse_files(paths)
    for name, batch in batches.items():
        if not 0 <= batch.labels.min() <= batch.labels.max() < len(class_names):
            raise InputError(f"{source}: {name} has labels outside 0 to {len(class_names) - 1}. Get a new copy.")
    test_batches = [batches.pop(_TEST_BATCH_NAME)] if _TEST_BATCH_NAME in batches else []
    training_batches = [batches.pop(name) for name in sorted(batches, key=get_natural_sort_key)]
    readers = [
        ArrayReader(*_concatenate_batches(split_batches), source, options, class_names)
        for split_batches in (training_batches, test_batches)
        if split_batches
    ]
    if not readers:
        return None
    return readers[0], readers[1] if len(readers) > 1 else None


def iterate_archive_files(file: IO[bytes], source: object) -> Iterator[tuple[str, bytes]]:
    """Yield the name and content of each batch or metadata file in a tar or zip archive, writing nothing to disk."""
    with translate_errors((tarfile.TarError, *ZIP_ERRORS), f"{source} is a corrupt archive"):
        total_bytes = 0
        for member in _iterate_members(file, source):
            total_bytes += max(member.size, 0) + _MEMBER_OVERHEAD_BYTES
            validate_decompressed_size(total_bytes, source)
            name = PurePosixPath(member.name).name
            if _BATCH_OR_METADATA_FILE.fullmatch(name):
                _validate_batch_size(member.size, f"{source}: {name}")
                yield name, member.open().read(member.size)


def _iterate_members(file: IO[bytes], source: object) -> Iterator[_ArchiveMember]:
    if has_prefix(file, b"PK"):
        with zipfile.ZipFile(file) as zip_archive:
            for entry in zip_archive.infolist():
                yield _ArchiveMember(entry.filename, entry.file_size, partial(zip_archive.open, entry))
        return
    with (
        decompress_stream(file, source) as stream,
        tarfile.open(fileobj=stream, mode="r|", bufsize=_TAR_BUFFER_BYTES) as tar_archive,
    ):
        for member in tar_archive:
            name = member.name if member.isfile() else ""
            yield _ArchiveMember(name, member.size, partial(tar_archive.extractfile, member))
        stream.read(_TAR_BUFFER_BYTES)  # gzip verifies its checksum only at the end of the stream


def _iterate_files(paths: list[Path]) -> Iterator[tuple[str, str, bytes]]:
    """Yield the name, the location for error messages, and the content of each batch or metadata file."""
    for path in paths:
        if _BATCH_OR_METADATA_FILE.fullmatch(path.name):
            _validate_batch_size(path.stat().st_size, path)
            yield path.name, str(path), path.read_bytes()
            continue
        with path.open("rb") as file:
            for name, content in iterate_archive_files(file, path):
                yield name, f"{path}: {name}", content


def _validate_batch_size(byte_count: int, source: object) -> None:
    if not 0 <= byte_count <= MAX_BATCH_BYTES:
        raise InputError(f"{source} exceeds the limit of {MAX_BATCH_BYTES >> 20} MiB for a CIFAR-10 batch.")


def _parse_files(paths: list[Path]) -> tuple[dict[str, _Batch], tuple[str, ...]]:
    batches = {}
    class_names: tuple[str, ...] = CLASS_NAMES
    for name, location, content in _iterate_files(paths):
        try:
            if match := _BATCH_FILE.fullmatch(name):
                parse_batch = _parse_binary_batch if match["binary_suffix"] else _parse_pickled_batch
                batches[match["name"]] = parse_batch(content)
            else:
                class_names = _parse_class_names(content, is_text=name.endswith(".txt")) or class_names
        except ValueError as error:
            raise InputError(f"{location} is not a valid CIFAR-10 file: {error}. Get a new copy.") from error
    return batches, class_names


def _parse_binary_batch(content: bytes) -> _Batch:
    if not content or len(content) % _RECORD_BYTES:
        raise ValueError(f"its {len(content):,} bytes are not a multiple of the record size, {_RECORD_BYTES:,}")
    records = np.frombuffer(content, np.uint8).reshape(-1, _RECORD_BYTES)
    return _Batch(records[:, 1:].reshape(-1, *_PLANAR_SHAPE), records[:, 0].astype(np.int64))


def _parse_pickled_batch(content: bytes) -> _Batch:
    entries = load_restricted_pickle(content)
    pixels = convert_to_integer_array(_get_entry(entries, "data"))
    labels = convert_to_integer_array(_get_entry(entries, "labels"))
    if pixels.dtype != np.uint8 or labels.ndim != 1 or not len(labels) or pixels.shape != (len(labels), _IMAGE_BYTES):
        raise ValueError(f"it does not have {_IMAGE_BYTES:,} bytes for each label")
    return _Batch(pixels.reshape(-1, *_PLANAR_SHAPE), labels.astype(np.int64))


def _parse_class_names(content: bytes, *, is_text: bool) -> tuple[str, ...]:
    if is_text:
        names: object = content[: _MAX_CLASS_COUNT * _MAX_CLASS_NAME_BYTES].splitlines()
    else:
        names = _get_entry(load_restricted_pickle(content), "label_names")
    if not isinstance(names, list) or len(names) > _MAX_CLASS_COUNT:
        raise ValueError("it has no list of class names")
    return tuple(filter(None, map(_decode_class_name, names)))


def _decode_class_name(name: object) -> str:
    if not isinstance(name, str | bytes):
        raise ValueError("a class name is not a string")
    text = name if isinstance(name, str) else name.decode("utf-8-sig", "replace")
    return text[:_MAX_CLASS_NAME_BYTES].strip()


def _get_entry(entries: object, key: str) -> object:
    """Look up `key` in an unpickled dict, whose keys are bytes if Python 2 wrote it."""
    if isinstance(entries, dict):
        for stored_key in (key.encode(), key):
            if stored_key in entries:
                return entries[stored_key]
    raise InvalidPickleError(f'it has no entry "{key}"')


def _concatenate_batches(batches: list[_Batch]) -> tuple[np.ndarray, np.ndarray]:
    """Return channels-last images and their labels. Empties `batches`, so that memory holds each image only once."""
    labels = np.concatenate([batch.labels for batch in batches])
    images = np.empty((len(labels), *_PLANAR_SHAPE[1:], _PLANAR_SHAPE[0]), np.uint8)
    start = 0
    while batches:
        planar_images = batches.pop(0).planar_images
        stop = start + len(planar_images)
        copy_images(np.moveaxis(planar_images, 1, 3), images[start:stop])
        start = stop
    return images, labels
