"""Read-only memory maps: when to use one, releasing its pages, and detecting that its file changed.

A mapped array changes when its file is overwritten in place. Code that computes from one calls
`validate_mapped_file` before and after, so that no result depends on two versions of a file.
"""

import mmap
import os
import weakref
from contextlib import suppress
from typing import IO, NamedTuple

import numpy as np

from nearkin.runtime.errors import InputError

DEFAULT_MEMORY_BUDGET = 2**31


class _WatchedFile(NamedTuple):
    name: str
    descriptor: int
    version: tuple[int, int]


_watched_files: weakref.WeakKeyDictionary[mmap.mmap, _WatchedFile] = weakref.WeakKeyDictionary()


def should_map(byte_count: int, memory: int | None) -> bool:
    """Return whether an array is too large to hold within `memory` bytes, given that an index copies its rows."""
    return 2 * byte_count > (memory or DEFAULT_MEMORY_BUDGET)


def get_memory_map(array: object) -> mmap.mmap | None:
    """Return the read-only memory map that `array` is a view of, or None."""
    owner = array
    while isinstance(owner, (np.ndarray, memoryview)):
        owner = owner.base if isinstance(owner, np.ndarray) else owner.obj
    return owner if isinstance(owner, mmap.mmap) and memoryview(owner).readonly else None


def release_pages(array: object) -> None:
    """Let the operating system reclaim the resident pages of the memory map behind `array`, if there is one."""
    mapping = get_memory_map(array)
    if mapping is not None and hasattr(mmap, "MADV_DONTNEED"):
        with suppress(OSError):
            mapping.madvise(mmap.MADV_DONTNEED)


def watch_mapped_file(array: object, file: IO[bytes] | None = None) -> None:
    """Record the size and modification time of the file behind `array`, for `validate_mapped_file`.

    `file` is the open file that was mapped. Without it, the `filename` of the `np.memmap` is opened. Arrays that are
    not mapped, are already watched or have no such file are ignored.
    """
    mapping = get_memory_map(array)
    if mapping is None or mapping in _watched_files:
        return
    if file is None:
        with suppress(OSError), open(_get_mapped_filename(array), "rb") as reopened_file:  # noqa: PTH123
            watch_mapped_file(array, reopened_file)
        return
    # A descriptor follows the mapped inode, so renaming another file over the path does not count as a change.
    descriptor = os.dup(file.fileno())
    weakref.finalize(mapping, os.close, descriptor)
    _watched_files[mapping] = _WatchedFile(str(file.name), descriptor, _get_file_version(descriptor))


def validate_mapped_file(array: object) -> None:
    """Raise `InputError` if the file behind `array` was modified since `watch_mapped_file`."""
    if not _watched_files or (mapping := get_memory_map(array)) is None:
        return
    watched = _watched_files.get(mapping)
    if watched is not None and _get_file_version(watched.descriptor) != watched.version:
        raise InputError(f"{watched.name} was modified while it was memory-mapped. Load it again.")


def _get_mapped_filename(array: object) -> str:
    while isinstance(array, np.ndarray):
        if isinstance(array, np.memmap) and array.filename:
            return os.fspath(array.filename)
        array = array.base
    return ""


def _get_file_version(descriptor: int) -> tuple[int, int]:
    status = os.fstat(descriptor)
    return status.st_size, status.st_mtime_ns
