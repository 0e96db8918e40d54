"""Directories of images: one subdirectory per class, optionally under a training and a test directory."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path

from nearkin.data.dataset import Dataset
from nearkin.data.images.reader import ImageReader
from nearkin.data.images.sources import ImageSource, is_image_path, iterate_files, list_entries
from nearkin.data.labels import convert_text_labels
from nearkin.data.options import Options
from nearkin.data.schema import Schema
from nearkin.data.spelling import TEST_SPLIT_NAMES, normalize_whitespace
from nearkin.runtime.errors import InputError
from nearkin.runtime.formatting import format_count, format_values

_TRAINING_WORD = re.compile("train(ing)?")
_TABLE_SUFFIXES = (".csv", ".tsv", ".jsonl", ".parquet", ".xlsx")
_LABEL_TABLE_NAME = re.compile("label|metadata|annotation|ground.?truth|classes", re.IGNORECASE)
_MAX_LISTED_FILES = 3


@dataclass
class ImageDirectoryReader:
    """Reads the images below a directory, each labeled with the name of its top-level subdirectory.

    An image's entry in `class_names` is empty if it is in no subdirectory.
    """

    images: list[ImageSource]
    class_names: list[str]
    source: str
    options: Options
    notes: tuple[str, ...]

    def read_training(self) -> Dataset:
        reader, notes = self._select_labeled_images()
        data = reader.read_training()
        return replace(data, notes=(*notes, *data.notes))

    def read_test(self, schema: Schema) -> Dataset:
        reader, notes = self._select_labeled_images()
        return replace(reader.read_test(schema), notes=notes)

    def iterate_batches(self, schema: Schema) -> Iterator[Dataset]:
        # Predictions name each image by its full path, since several sources may be given.
        images = [image._replace(name=image.location) for image in self.images]
        for index, batch in enumerate(ImageReader(images, None, self.source, self.options).iterate_batches(schema)):
            yield replace(batch, notes=self.notes) if index == 0 else batch

    def _select_labeled_images(self) -> tuple[ImageReader, tuple[str, ...]]:
        labels = list(filter(None, self.class_names))
        unlabeled_count = len(self.images) - len(labels)
        is_barely_labeled = len(set(labels)) < 2 or unlabeled_count > len(labels)
        if not labels or (is_barely_labeled and not self.options.requires_labels):
            return ImageReader(self.images, None, self.source, self.options), self.notes
        notes = self.notes
        if unlabeled_count:
            notes += (
                f"Skipped {format_count(unlabeled_count, 'image')} outside the class directories of {self.source}.",
            )
        images = list(compress(self.images, self.class_names))
        return ImageReader(images, convert_text_labels(labels), self.source, self.options), notes


def open_image_directory(directory: Path, options: Options) -> tuple[ImageDirectoryReader, ImageDirectoryReader | None]:
    """Return a reader for the training images and, if `directory` has a test subdirectory, for the test images."""
    root = _skip_wrapper_directories(directory)
    training_directory, test_directory = _find_split_directories(root)
    if training_directory is None:
        return _scan_directory(root, root, options), None
    training_reader = _scan_directory(_skip_wrapper_directories(training_directory), root, options)
    unused_names = [
        path.name for path in _list_subdirectories(root) if path not in (training_directory, test_directory)
    ]
    if unused_names:
        training_reader.notes += (f"Skipped the directories {format_values(unused_names)}.",)
    if test_directory is None:
        return training_reader, None
    return training_reader, _scan_directory(_skip_wrapper_directories(test_directory), root, options)


def find_label_tables(directory: Path, *, requires_labels: bool = True) -> tuple[Path, Path | None] | None:
    """Return the tables that label the training and the test images of a directory without class subdirectories.

    The result is None if there is no such table, or if subdirectories already label the images. Unless
    `requires_labels`, a table counts only if it is named like a label file.
    """
    root = _skip_wrapper_directories(directory)
    training_directory, test_directory = _find_split_directories(root)
    image_directory = _skip_wrapper_directories(training_directory or root)
    training_table = _find_label_table(image_directory) or _find_label_table(root) or _find_label_table(directory)
    if training_table is None or not (requires_labels or _LABEL_TABLE_NAME.search(training_table.stem)):
        return None
    ancestors = frozenset([image_directory.resolve()])
    entries_with_images = [
        entry for entry in list_entries(image_directory) if any(map(is_image_path, iterate_files(entry, ancestors)))
    ]
    class_count = sum(entry.is_dir() for entry in entries_with_images)
    if not entries_with_images or class_count > 1:
        return None
    return training_table, _find_label_table(test_directory) if test_directory else None


def _find_label_table(directory: Path) -> Path | None:
    """Return the only table in `directory`, or else the only one named like a label file."""
    tables = [
        Path(entry)
        for entry in list_entries(directory)
        if entry.name.lower().endswith(_TABLE_SUFFIXES) and entry.is_file()
    ]
    if len(tables) > 1:
        tables = [path for path in tables if _LABEL_TABLE_NAME.search(path.stem)]
    return tables[0] if len(tables) == 1 else None


def _list_subdirectories(directory: Path) -> list[Path]:
    return [Path(entry) for entry in list_entries(directory) if entry.is_dir()]


def _skip_wrapper_directories(directory: Path) -> Path:
    """Descend through the single-child directories that extracting an archive creates."""
    entries = [entry for entry in list_entries(directory) if entry.is_dir() or is_image_path(entry)]
    if len(entries) != 1 or not entries[0].is_dir():
        return directory
    child = Path(entries[0])
    grandchildren = list_entries(child)
    has_only_directories = any(entry.is_dir() for entry in grandchildren) and not any(map(is_image_path, grandchildren))
    is_link_cycle = directory.resolve().is_relative_to(child.resolve())
    if (has_only_directories or child.name == directory.name) and not is_link_cycle:
        return _skip_wrapper_directories(child)
    return directory


def _find_split_directories(root: Path) -> tuple[Path | None, Path | None]:
    """Return the training and test subdirectories of `root`. Both are None if its subdirectories are classes."""
    subdirectories = _list_subdirectories(root)
    training_directory, test_directory = _match_split_names(subdirectories)
    if training_directory is None:
        return None, None
    # Beside bus/ and car/, a train/ that contains only images is a class.
    is_only_pair = test_directory is not None and len(subdirectories) == 2
    if is_only_pair or _list_subdirectories(training_directory):
        return training_directory, test_directory
    return None, None


def _match_split_names(directories: list[Path]) -> tuple[Path | None, Path | None]:
    """Find train/ and test/, or a pair such as seg_train/ and seg_test/ whose names differ only in that word."""
    directories_by_name = {path.name.lower(): path for path in directories}
    for name in sorted(directories_by_name, key=len):
        if not _TRAINING_WORD.search(name):
            continue
        test_names = (_TRAINING_WORD.sub(word, name, count=1) for word in TEST_SPLIT_NAMES)
        test_directory = next(filter(None, map(directories_by_name.get, test_names)), None)
        if test_directory or _TRAINING_WORD.fullmatch(name):
            return directories_by_name[name], test_directory
    return None, None


def _scan_directory(directory: Path, root: Path, options: Options) -> ImageDirectoryReader:
    """List the images below `directory`, named by their paths relative to `root`."""
    images = []
    class_names = []
    skipped_names = []
    root_prefix = f"{root}{os.sep}"
    ancestors = frozenset([directory.resolve()])
    for top_entry in list_entries(directory):
        class_name = normalize_whitespace(top_entry.name) if top_entry.is_dir() else ""
        for entry in iterate_files(top_entry, ancestors):
            if is_image_path(entry.name):
                images.append(ImageSource(entry.path.removeprefix(root_prefix).replace(os.sep, "/"), entry.path))
                class_names.append(class_name)
            else:
                skipped_names.append(entry.name)
    if not images:
        raise InputError(f"{directory} contains no images, arrays or CIFAR-10 batches. For a table, pass its file.")
    notes = []
    if skipped_names:
        notes.append(f"Skipped the files {format_values(skipped_names, _MAX_LISTED_FILES)}, which are not images.")
    prefix_length = len(str(directory)) + len(os.sep)
    if nested_image := next((image for image in images if image.location.count(os.sep, prefix_length) > 1), None):
        notes.append(f"Only top-level directories are classes, also for nested images such as {nested_image.location}.")
    return ImageDirectoryReader(images, class_names, str(directory), options, tuple(notes))
