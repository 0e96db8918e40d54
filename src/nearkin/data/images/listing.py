"""Images that a table lists in a column: as paths, as file names without a suffix, or as encoded bytes."""

import re
from collections import defaultdict
from contextlib import suppress
from pathlib import Path, PurePosixPath

import pyarrow as pa

from nearkin.data.images.sources import ImageSource, is_image_path, iterate_files, list_entries
from nearkin.data.spelling import TEST_SPLIT_NAMES
from nearkin.runtime.errors import InputError
from nearkin.runtime.formatting import format_value, format_values
lazy from nearkin.data.images.decoding import is_encoded_image

_SAMPLE_SIZE = 16
_MAX_SEARCH_DEPTH = 3
_TEST_NAME = re.compile(rf"(?<![a-z])({'|'.join(TEST_SPLIT_NAMES)})")


def find_listed_images(
    column: pa.ChunkedArray | pa.Array, table_path: Path, *, is_required: bool = False
) -> list[ImageSource] | None:
    """Return the image of each row of `column`, or None if the column does not list images.

    Parameters
    ----------
    column : Arrow array
        Strings, integers, binary values, or Hugging Face's struct of `bytes` and `path`.
    table_path : Path
        The table's file. Relative paths are resolved against its directory.
    is_required : bool, default=False
        Whether the table has no other features. If so, the directories below the table are searched by file name,
        values may lack their suffix, and image paths of which none exists raise instead of returning None.

    Raises
    ------
    InputError
        If the column lists images, but the image of some row is missing or ambiguous.
    """
    sample = [value for value in column.take(_get_sample_indices(len(column))).to_pylist() if value is not None]
    if not sample:
        return None
    if isinstance(sample[0], bytes) or (isinstance(sample[0], dict) and "bytes" in sample[0]):
        return _list_embedded_images(column, sample[0], table_path)
    if not isinstance(sample[0], str | int):
        return None
    return _list_image_files(column, list(map(_normalize_path, sample)), table_path, is_required)


def _list_image_files(
    column: pa.ChunkedArray | pa.Array, sample_paths: list[str], table_path: Path, is_required: bool
) -> list[ImageSource] | None:
    has_image_suffixes = _is_majority(list(map(is_image_path, sample_paths)))
    if not (has_image_suffixes or is_required):
        return None
    resolver = _PathResolver(table_path, sample_paths, search_by_name=is_required)
    are_files_found = _is_majority([bool(resolver.find_files(path)) for path in sample_paths])
    if are_files_found or (has_image_suffixes and is_required):
        return [resolver.resolve_image(_normalize_path(value)) for value in column.to_pylist()]
    return None


def _get_sample_indices(row_count: int) -> pa.Array:
    return pa.array(range(0, row_count, 1 + row_count // _SAMPLE_SIZE), pa.int64())


def _is_majority(flags: list[bool]) -> bool:
    return 2 * flags.count(True) > len(flags)


def _normalize_path(value: object) -> str:
    return "" if value is None else str(value).strip().replace("\\", "/")


def _list_embedded_images(
    column: pa.ChunkedArray | pa.Array, first_value: bytes | dict, table_path: Path
) -> list[ImageSource] | None:
    first_content, first_path = _split_embedded_value(first_value)
    if not (is_encoded_image(first_content) if first_content else is_image_path(first_path)):
        return None
    resolver = _PathResolver(table_path, [first_path], search_by_name=not first_content)
    images = []
    for row, value in enumerate(column.to_pylist()):
        content, path = _split_embedded_value(value)
        if content:
            images.append(ImageSource(path or str(row), f"{table_path}, image {row} (counted from 0),", content))
        else:
            images.append(resolver.resolve_image(path))
    return images


def _split_embedded_value(value: bytes | dict | None) -> tuple[bytes | None, str]:
    """Return the encoded image and the path in a binary cell or a Hugging Face image cell."""
    if isinstance(value, dict):
        return value["bytes"], _normalize_path(value.get("path"))
    return value, ""


class _PathResolver:
    """Maps the paths in a table to files: relative to one base directory or, if none fits, by file name."""

    def __init__(self, table_path: Path, sample_paths: list[str], *, search_by_name: bool) -> None:
        self._table_path = table_path
        self._directory = table_path.parent
        self._base_directory = self._find_base_directory(sample_paths)
        self._files_by_name = self._index_files() if search_by_name and self._base_directory is None else {}

    def find_files(self, path: str) -> list[Path]:
        """Return the files that `path` may refer to."""
        if self._base_directory is not None:
            return [self._base_directory / path] if (self._base_directory / path).is_file() else []
        listed_path = PurePosixPath(path)
        files = self._files_by_name.get(listed_path.name, [])
        if len(files) > 1 and listed_path.parent.name:
            files = [file for file in files if file.parent.name == listed_path.parent.name] or files
        if len(files) > 1:
            files = [file for file in files if self._is_in_same_split(file)] or files
        return files

    def resolve_image(self, path: str) -> ImageSource:
        if not path:
            raise InputError(f"{self._table_path} has a row without an image. Fill in the cell, or remove the row.")
        files = self.find_files(path)
        if not files:
            raise InputError(
                f"{self._table_path} lists the image {format_value(path)}, which is not in "
                f"{self._base_directory or self._directory}. Fix the path, or remove the row."
            )
        if len(files) > 1:
            raise InputError(
                f"{self._table_path} lists the image {format_value(path)}, which could be any of "
                f"{format_values(file.relative_to(self._directory) for file in files)}. List relative paths."
            )
        return ImageSource(path, str(files[0]))

    def _find_base_directory(self, sample_paths: list[str]) -> Path | None:
        candidates = [self._directory, self._directory / self._table_path.stem, self._directory / "images"]
        # A path with a directory part may also be relative to a project's root.
        if all("/" in path for path in sample_paths):
            candidates += [self._directory.absolute().parent, Path()]
        for directory in candidates:
            if _is_majority([is_image_path(path) and (directory / path).is_file() for path in sample_paths]):
                return directory
        return None

    def _index_files(self) -> dict[str, list[Path]]:
        """Index the images below the table's directory by name, with and without the suffix."""
        files_by_name = defaultdict(list)
        ancestors = frozenset([self._directory.resolve()])
        for top_entry in list_entries(self._directory):
            with suppress(PermissionError):
                for entry in filter(is_image_path, iterate_files(top_entry, ancestors, _MAX_SEARCH_DEPTH)):
                    file = Path(entry)
                    files_by_name[file.name].append(file)
                    files_by_name[file.stem].append(file)
        return files_by_name

    def _is_in_same_split(self, file: Path) -> bool:
        """Return whether the table and the directory of `file` are both named for testing, or neither is."""
        is_test_table = _TEST_NAME.search(self._table_path.stem.lower()) is not None
        is_test_file = _TEST_NAME.search(file.parent.relative_to(self._directory).as_posix().lower()) is not None
        return is_test_table == is_test_file
