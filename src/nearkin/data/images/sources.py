"""Identifying image files, and listing directories in a platform-independent order."""

import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from nearkin.data.spelling import get_natural_sort_key

# HEIC can't be decoded. It is listed so that a phone's photos are rejected rather than skipped.
_IMAGE_SUFFIX = re.compile(r"\.(png|jpe?g|jpe|jfif|bmp|gif|tiff?|webp|p[bgpn]m|avif|jp2|hei[cf])$", re.IGNORECASE)
_SYSTEM_FILE_NAME = re.compile(r"\..*|__MACOSX|@eaDir|Thumbs\.db|desktop\.ini", re.IGNORECASE)


class ImageSource(NamedTuple):
    """An encoded image.

    `name` identifies it in results. `location` is its file's path or, if `content` contains its bytes, a
    description for error messages.
    """

    name: str
    location: str
    content: bytes | None = None


def is_image_path(path: str | os.PathLike[str]) -> bool:
    return _IMAGE_SUFFIX.search(os.fspath(path)) is not None


def list_entries(directory: str | Path) -> list[os.DirEntry[str]]:
    """Return the entries of `directory` in natural order, without hidden and system files."""
    with os.scandir(directory) as entries:
        visible_entries = [entry for entry in entries if not _SYSTEM_FILE_NAME.fullmatch(entry.name)]
    return sorted(visible_entries, key=lambda entry: get_natural_sort_key(entry.name))


def iterate_files(
    entry: os.DirEntry[str], ancestors: frozenset[Path], max_depth: int = sys.maxsize
) -> Iterator[os.DirEntry[str]]:
    """Yield `entry` if it is a file, or else the files below it. A symbolic link to one of `ancestors` is skipped."""
    if not entry.is_dir():
        yield entry
    elif max_depth and (directory := Path(entry).resolve()) not in ancestors:
        ancestors |= {directory}
        for child in list_entries(entry.path):
            yield from iterate_files(child, ancestors, max_depth - 1)
