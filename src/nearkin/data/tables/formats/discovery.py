"""Finding the training and test tables in a directory or a ZIP archive."""

import os
import zipfile
from collections.abc import Iterator
from itertools import islice
from pathlib import Path, PurePosixPath

from nearkin.data.spelling import TEST_SPLIT_NAMES, get_natural_sort_key, split_words
from nearkin.data.streams import ZIP_ERRORS, translate_errors
from nearkin.data.tables.formats.registry import TABLE_SUFFIXES
from nearkin.data.tables.formats.table_file import TableFile
from nearkin.runtime.errors import InputError
from nearkin.runtime.formatting import format_values

TRAINING_SPLIT_NAME = "train"
MAX_SHARD_DEPTH = 8
DIRECTORY_SAMPLE_SIZE = 20
_WORKBOOK_PARTS = frozenset({"[Content_Types].xml", "mimetype"})


def find_split_tables(files: list[TableFile]) -> tuple[TableFile, TableFile | None] | None:
    """Return the tables named train and test, or None unless exactly one is named train."""
    tables = [file for file in files if file.name.suffix in TABLE_SUFFIXES]
    training_tables = [file for file in tables if file.name.stem == TRAINING_SPLIT_NAME]
    test_tables = [file for file in tables if file.name.stem == "test"]
    if len(training_tables) != 1:
        return None
    return training_tables[0], test_tables[0] if len(test_tables) == 1 else None


def find_zip_tables(path: Path) -> tuple[TableFile, TableFile | None]:
    """Return the archive itself if it is a workbook, and otherwise its train and test tables or its only table."""
    with translate_errors(ZIP_ERRORS, f"{path} is a corrupt workbook or ZIP archive"), zipfile.ZipFile(path) as archive:
        names = archive.namelist()
    if not _WORKBOOK_PARTS.isdisjoint(names) or path.suffix.lower() in (".pt", ".pth", ".numbers"):
        return TableFile(path), None
    files = [TableFile(path, name) for name in names if not name.endswith("/") and not _is_hidden(PurePosixPath(name))]
    tables = [file for file in files if file.name.suffix in TABLE_SUFFIXES]
    if split_tables := find_split_tables(tables):
        return split_tables
    if len(files) == 1 or len(tables) == 1:
        return (tables or files)[0], None
    if tables:
        raise InputError(f"{path} has the tables {format_values(file.member for file in tables)}. Extract one first.")
    raise InputError(f"{path} is a ZIP archive without a table or arrays. Extract it first.")


def find_parquet_shards(directory: Path) -> tuple[list[Path], list[Path]]:
    """Return the Parquet files of the training split and of the test split. Both are empty if there are none."""
    paths = sorted(_iterate_parquet_files(directory, MAX_SHARD_DEPTH), key=lambda path: get_natural_sort_key(str(path)))
    paths_by_split: dict[str, list[Path]] = {}
    for path in paths:
        paths_by_split.setdefault(_get_split_name(path.relative_to(directory)), []).append(path)
    training_paths = paths_by_split.get(TRAINING_SPLIT_NAME) or paths_by_split.get("")
    test_paths = next((paths_by_split[name] for name in TEST_SPLIT_NAMES if name in paths_by_split), [])
    if training_paths is None:
        return test_paths, []
    # Shards of one table differ only in their names and their partitions.
    locations = {tuple(part for part in path.parent.parts if "=" not in part) for path in training_paths}
    if len(locations) > 1:
        names = format_values(sorted(location[-1] for location in locations if location))
        raise InputError(f"{directory} has Parquet tables in several directories: {names}. Name one of them.")
    return training_paths, test_paths


def _is_hidden(path: PurePosixPath) -> bool:
    return any(part.startswith((".", "__MACOSX")) for part in path.parts)


def _is_shard_entry(entry: os.DirEntry[str]) -> bool:
    is_visible = not entry.name.startswith((".", "_"))
    return is_visible and (entry.name.endswith(".parquet") or ("=" in entry.name and entry.is_dir()))


def _iterate_parquet_files(directory: Path, depth: int) -> Iterator[Path]:
    """Yield the Parquet files below `directory`, without listing a directory that starts with other files."""
    with os.scandir(directory) as scan:
        entries = list(scan)
    for entry in entries:
        if entry.is_file() and _is_shard_entry(entry):
            yield Path(entry)
        elif depth and entry.is_dir() and not entry.name.startswith((".", "_")):
            with os.scandir(entry) as scan:
                has_shards = any(map(_is_shard_entry, islice(scan, DIRECTORY_SAMPLE_SIZE)))
            if has_shards:
                yield from _iterate_parquet_files(Path(entry), depth - 1)


def _get_split_name(relative_path: Path) -> str:
    """Return the split that a path such as data/train-00000-of-00002.parquet or split=test/0.parquet names, or ""."""
    for part in reversed(relative_path.parts):
        words = split_words(part.removeprefix("split="))
        if words and words[0] in (TRAINING_SPLIT_NAME, *TEST_SPLIT_NAMES) and "=" not in part.removeprefix("split="):
            return words[0]
    return ""
