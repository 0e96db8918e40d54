"""Choosing the reader for a file, a directory, a data set name or a DataFrame."""

import os
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from nearkin.data.arrays import ArrayReader, open_array_directory, open_array_file
from nearkin.data.model_file import MAGIC
from nearkin.data.normalization import is_dataframe
from nearkin.data.options import Options, Reader
from nearkin.data.streams import open_decompressed
from nearkin.runtime.errors import InputError
lazy from nearkin.data.datasets import DATASET_NAMES, open_dataset
lazy from nearkin.data.images import ImageReader, find_label_tables, is_image_path, open_image_directory
lazy from nearkin.data.tables.formats.discovery import find_parquet_shards, find_split_tables, find_zip_tables
lazy from nearkin.data.tables.formats.table_file import TableFile
lazy from nearkin.data.tables.reader import TableReader

type Source = str | os.PathLike[str] | tuple[np.ndarray, np.ndarray | None] | Any  # Any: a DataFrame
type ReaderPair = tuple[Reader, Reader | None]  # for the training rows, and for the test rows if the source has any

PREFIX_BYTES = 512
DIRECTORY_SAMPLE_SIZE = 20
IMAGE_SEARCH_DEPTH = 3
ZIP_SIGNATURE = b"PK\x03\x04"


def open_source(source: Source, options: Options, is_for_prediction: bool = False) -> ReaderPair:
    if is_dataframe(source):
        return TableReader.from_dataframe(source, options), None
    if isinstance(source, tuple) and len(source) == 2:
        X, y = source
        return ArrayReader(np.asarray(X), None if y is None else np.asarray(y), "X", options), None
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"The source must be a path, a data set name, a DataFrame or (X, y), got {type(source)}.")
    name = os.fspath(source)
    if not name.strip():  # which would be the current directory, as when a shell variable is unset
        raise InputError("The path of the data is empty. Name a file, a directory or a data set.")
    path = Path(name).expanduser()
    if path.is_dir():
        return _open_directory(path, options, is_for_prediction)
    if path.is_file():
        return _open_file(path, options)
    if path.exists():
        raise InputError(f"{name} is a pipe or a device. Save its content to a file first.")
    if readers := open_dataset(name, options):
        return readers
    hint = "" if path.suffix or len(path.parts) > 1 else f" The named data sets are {', '.join(DATASET_NAMES)}."
    raise InputError(f"There is no file or directory {name}.{hint}")


def _open_file(path: Path, options: Options) -> ReaderPair:
    with open_decompressed(path) as stream:
        prefix = stream.read(PREFIX_BYTES)
    if not prefix:
        raise InputError(f"{path} is empty.")
    if prefix.startswith(MAGIC):
        raise InputError(f"{path} is a nearkin model, not data. Pass it to nearkin predict, before the input.")
    if is_image_path(path):
        return ImageReader.from_files([str(path)], options), None
    if readers := open_array_file(path, prefix, options):
        return readers
    if prefix.startswith(ZIP_SIGNATURE):
        return _open_tables(*find_zip_tables(path), options)
    return _open_tables(TableFile(path), None, options)


def _open_directory(directory: Path, options: Options, is_for_prediction: bool) -> ReaderPair:
    if readers := open_array_directory(directory, options):
        return readers
    has_images = _has_images(directory, IMAGE_SEARCH_DEPTH)
    # Prediction takes every image. A table among them may be an earlier output, which lacks the images added since.
    if not (has_images and is_for_prediction) and (table_readers := _open_directory_tables(directory, options)):
        return table_readers
    training_paths, test_paths = find_parquet_shards(directory)
    if not training_paths or (has_images and training_paths[0].parent == directory and len(training_paths) == 1):
        return open_image_directory(directory, options)
    test_reader = TableReader.from_parquet_shards(directory, test_paths, options) if test_paths else None
    return TableReader.from_parquet_shards(directory, training_paths, options), test_reader


def _open_directory_tables(directory: Path, options: Options) -> ReaderPair | None:
    """Open the tables named train and test, or the tables that label the directory's images."""
    files = [TableFile(path) for path in directory.iterdir() if path.is_file()]
    has_class_directories = any(path.is_dir() for path in directory.glob("train/*"))
    if not has_class_directories and (split_tables := find_split_tables(files)):
        return _open_tables(*split_tables, options)
    label_tables = find_label_tables(directory, requires_labels=options.requires_labels)
    if label_tables is None:
        return None
    training_path, test_path = label_tables
    test_file = None if test_path is None else TableFile(test_path)
    return _open_tables(TableFile(training_path), test_file, replace(options, kind=options.kind or "images"))


def _has_images(directory: Path, depth: int) -> bool:
    """Return whether half of the first entries of `directory`, or of a directory below it, are images."""
    with os.scandir(directory) as scan:
        entries = [entry for entry in islice(scan, DIRECTORY_SAMPLE_SIZE) if not entry.name.startswith(".")]
    image_count = sum(map(is_image_path, entries))
    if 2 * image_count >= len(entries) > 0:
        return True
    return depth > 0 and any(_has_images(Path(entry), depth - 1) for entry in entries if entry.is_dir())


def _open_tables(training_file: TableFile, test_file: TableFile | None, options: Options) -> ReaderPair:
    test_reader = None if test_file is None else TableReader.from_file(test_file, options)
    return TableReader.from_file(training_file, options), test_reader
