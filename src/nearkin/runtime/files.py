"""The cache directory, and atomic file output."""

import errno
import os
import secrets
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import platformdirs

_MAX_SYMLINK_DEPTH = 40  # Linux's own limit


def get_cache_directory(name: str) -> Path:
    """Return the subdirectory `name` of the cache, without creating it. Everything in the cache can be rebuilt."""
    root = os.environ.get("NEARKIN_CACHE") or platformdirs.user_cache_dir("nearkin")
    return Path(root).expanduser() / name


def is_stream(path: str | os.PathLike[str]) -> bool:
    """Whether `path` is a pipe, a device or an open descriptor such as /dev/stdout. Writing to it replaces no file."""
    path = Path(path)
    return _find_descriptor(path) is not None or (path.exists() and not path.is_file() and not path.is_dir())


@contextmanager
def write_atomically(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Yield a temporary file that replaces `path` only if the block exits without an exception.

    A stream (see `is_stream`) is written directly, at its current position, and may not be seekable.
    """
    path = Path(path)
    try:
        with _open_stream(path) if is_stream(path) else _open_replacement(path) as file:
            yield file
    except OSError as error:
        if error.filename is None:
            error.filename = str(path)
        raise


def _find_descriptor(path: Path) -> int | None:
    """Return the file descriptor of this process that `path` names, directly or through symbolic links."""
    descriptor_directories = (Path("/dev/fd"), Path("/proc/self").resolve() / "fd")
    for _ in range(_MAX_SYMLINK_DEPTH):
        directory = path.parent.resolve()
        if directory in descriptor_directories and path.name.isdecimal():
            return int(path.name)
        if not path.is_symlink():
            break
        path = directory / path.readlink()
    return None


def _open_stream(path: Path) -> BinaryIO:
    descriptor = _find_descriptor(path)
    if descriptor is None:
        return path.open("wb")
    for standard_stream in filter(None, (sys.stdout, sys.stderr)):
        standard_stream.flush()  # earlier text must come first
    # Opening the path again would truncate a redirected file, and lose the shell's append mode.
    return open(descriptor, "wb", closefd=False)


@contextmanager
def _open_replacement(path: Path) -> Iterator[BinaryIO]:
    target = path.resolve()
    # A rename needs no permission on the file itself, so it would defeat write protection.
    if target.exists() and not os.access(target, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), str(path))
    if target.is_dir():
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), str(path))
    temporary_path = target.with_name(f".{secrets.token_hex(8)}.part")
    try:
        with temporary_path.open("xb") as file:
            if target.exists():
                shutil.copymode(target, temporary_path)
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(target)
    except OSError as error:
        if error.filename == str(temporary_path):
            error.filename = str(path)
        raise
    finally:
        if temporary_path.exists():
            temporary_path.unlink()
