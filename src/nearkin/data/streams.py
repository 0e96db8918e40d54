"""Reading files that may be compressed, within a limit on their decompressed size."""

import bz2
import lzma
import zipfile
import zlib
from collections.abc import Iterator
from compression import zstd
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from isal import igzip, isal_zlib

from nearkin.runtime.errors import InputError

type ErrorTypes = tuple[type[Exception], ...]

MAX_DECOMPRESSED_BYTES = 2 * 2**30
# What `zipfile` raises on a corrupt or encrypted archive.
ZIP_ERRORS: ErrorTypes = (
    zipfile.BadZipFile,
    zlib.error,
    lzma.LZMAError,
    EOFError,
    OSError,
    RuntimeError,
    ValueError,
    OverflowError,
)

_GZIP_ERRORS: Any = (igzip.BadGzipFile, isal_zlib.error, zlib.error, EOFError)
# For each compression format: its signatures, the function that opens it, and what it raises on corrupt data.
_DECOMPRESSORS: list[tuple[tuple[bytes, ...], Any, ErrorTypes]] = [
    ((b"\x1f\x8b",), igzip.open, _GZIP_ERRORS),
    (tuple(b"BZh%d1AY&SY" % level for level in range(1, 10)), bz2.open, (OSError, EOFError)),
    ((b"\x28\xb5\x2f\xfd",), zstd.open, (zstd.ZstdError, EOFError)),
    ((b"\xfd7zXZ\0",), lzma.open, (lzma.LZMAError, EOFError)),
]
_MAX_SIGNATURE_LENGTH = 16


def has_prefix(file: IO[bytes], signatures: bytes | tuple[bytes, ...]) -> bool:
    """Return whether `file`, which must be at offset 0 and is left there, starts with one of `signatures`."""
    prefix = file.read(_MAX_SIGNATURE_LENGTH)
    file.seek(0)
    return prefix.startswith(signatures)


def is_compressed(path: Path) -> bool:
    with path.open("rb") as file:
        return any(has_prefix(file, signatures) for signatures, _, _ in _DECOMPRESSORS)


@contextmanager
def translate_errors(error_types: ErrorTypes, problem: str, remedy: str = "Get a new copy.") -> Iterator[None]:
    """Re-raise a library's `error_types` as `InputError`. An `InputError` passes through unchanged."""
    try:
        yield
    except InputError:
        raise
    except error_types as error:
        cause = " ".join(str(error).split())
        raise InputError(f"{problem} ({cause}). {remedy}") from error


@contextmanager
def decompress_stream(file: IO[bytes], source: object) -> Iterator[Any]:
    """Yield the content of `file` as a binary stream, decompressed if it is gzip, bzip2, Zstandard or xz."""
    for signatures, open_stream, error_types in _DECOMPRESSORS:
        if has_prefix(file, signatures):
            with translate_errors(error_types, f"{source} is corrupt or truncated"), open_stream(file, "rb") as stream:
                yield stream
            return
    yield file


@contextmanager
def open_decompressed(path: Path) -> Iterator[Any]:
    """Open `path` as `decompress_stream` does."""
    with path.open("rb") as file, decompress_stream(file, path) as stream:
        yield stream


def validate_decompressed_size(byte_count: int, source: object) -> None:
    if byte_count > MAX_DECOMPRESSED_BYTES:
        raise InputError(
            f"{source} decompresses to more than the limit of {MAX_DECOMPRESSED_BYTES >> 30} GiB. "
            "If it really is that large, decompress it first."
        )
