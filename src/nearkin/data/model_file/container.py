"""The byte layout of a model file: a fixed header, a JSON document, then aligned arrays, each with a CRC-32."""

import json
import math
import os
import re
import struct
import sys
from collections.abc import Iterator
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from isal.isal_zlib import crc32

from nearkin.base.serializable import CorruptModelError
from nearkin.data.blocks import iterate_row_blocks
from nearkin.runtime.errors import InputError
from nearkin.runtime.files import write_atomically
from nearkin.runtime.memory_maps import should_map, watch_mapped_file

type FilePath = str | os.PathLike[str]

MAGIC = b"\x89NEARKIN"
FORMAT_VERSION = 1
MAX_DOCUMENT_BYTES = 64 * 2**20

_HEADER = struct.Struct("<8sIIQ")  # magic, version, CRC-32 of the document, length of the document
_CHECKSUM = struct.Struct("<I")
_ARRAY_ALIGNMENT = 64
_BLOCK_BYTES = 2**22
_MAX_DIMENSION_COUNT = 8
# The file's length does not bound the other axes of an empty array, and callers allocate by them.
_MAX_EMPTY_ARRAY_EXTENT = 2**24
_STORABLE_DTYPE = re.compile(r"\|(b1|[iu]1|S[1-9]\d{0,5})|<([iu][248]|f[248]|U[1-9]\d{0,5}|[Mm]8\[\w{1,2}\])")


class _ArrayEntry(NamedTuple):
    offset: int
    dtype: np.dtype
    shape: tuple[int, ...]

    @property
    def byte_count(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


def make_corrupt_file_error(path: FilePath, cause: str) -> CorruptModelError:
    return CorruptModelError(f"{path} is corrupt: {cause}. Get a new copy, or fit the model again.")


def is_storable_dtype(dtype: np.dtype) -> bool:
    return _STORABLE_DTYPE.fullmatch(dtype.newbyteorder("<").str) is not None


def write_container(path: FilePath, document: dict[str, Any], arrays: list[np.ndarray]) -> None:
    """Write `document` and `arrays` atomically, without copying more than a block of any array."""
    entries = [{"dtype": array.dtype.newbyteorder("<").str, "shape": array.shape} for array in arrays]
    text = json.dumps({**document, "arrays": entries}, allow_nan=False, separators=(",", ":")).encode()
    if len(text) > MAX_DOCUMENT_BYTES:
        raise InputError(f"The model has over {MAX_DOCUMENT_BYTES >> 20} MiB of JSON. Pass long lists as arrays.")
    with write_atomically(path) as file:
        offset = file.write(_HEADER.pack(MAGIC, FORMAT_VERSION, crc32(text), len(text)) + text)
        for array in arrays:
            offset += file.write(bytes(-offset % _ARRAY_ALIGNMENT))
            checksum = 0
            for block in _iterate_byte_blocks(array):
                offset += file.write(block)
                checksum = crc32(block, checksum)
            offset += file.write(_CHECKSUM.pack(checksum))


def _iterate_byte_blocks(array: np.ndarray) -> Iterator[memoryview]:
    """Yield the little-endian bytes of `array` in C order."""
    stored_dtype = array.dtype.newbyteorder("<")
    for _, block in iterate_row_blocks(np.atleast_1d(array), _BLOCK_BYTES):
        yield np.ascontiguousarray(block, stored_dtype).reshape(-1).view(np.uint8).data


class ContainerReader:
    """Reads an open model file. The constructor validates the header, the document and the file's length."""

    def __init__(self, file: BinaryIO, path: FilePath, *, verify_mapped: bool) -> None:
        self._file = file
        self._path = path
        self._verify_mapped = verify_mapped
        self._file_size = os.fstat(file.fileno()).st_size
        self._arrays: dict[int, np.ndarray] = {}
        self.document = self._read_document()
        self._entries = self._locate_arrays()

    def get_array(self, index: int, memory: int | None) -> np.ndarray:
        """Return the verified array at `index`, memory-mapped if it is too large for the budget `memory`."""
        if index not in self._arrays:
            entry = self._entries[index]
            is_mapped = should_map(entry.byte_count, memory)
            self._arrays[index] = self._map_array(entry) if is_mapped else self._read_array(entry)
        return self._arrays[index]

    def _make_error(self, cause: str) -> CorruptModelError:
        return make_corrupt_file_error(self._path, cause)

    def _read_document(self) -> dict[str, Any]:
        header = self._file.read(_HEADER.size)
        if not header or not MAGIC.startswith(header[: len(MAGIC)]):
            problem = "is not a nearkin model" if header else "is empty"
            raise InputError(f"{self._path} {problem}. Create a model with nearkin fit or nearkin.save.")
        if len(header) < _HEADER.size:
            raise self._make_error("it is truncated")
        _, version, checksum, length = _HEADER.unpack(header)
        if version > FORMAT_VERSION:
            raise InputError(
                f"{self._path} has format version {version}, but this release reads version {FORMAT_VERSION}. "
                "Upgrade nearkin."
            )
        if length > self._file_size - _HEADER.size:
            raise self._make_error("it is truncated")
        if version == 0 or length > MAX_DOCUMENT_BYTES:
            raise self._make_error("its header is invalid")
        text = self._file.read(length)
        if crc32(text) != checksum:
            raise self._make_error("its description fails its checksum")
        try:
            return json.loads(text)
        except (ValueError, RecursionError) as error:
            raise self._make_error("its description is not JSON") from error

    def _locate_arrays(self) -> list[_ArrayEntry]:
        try:
            array_types = [_parse_array_type(**description) for description in self.document["arrays"]]
        except (ValueError, TypeError, LookupError) as error:
            raise self._make_error("its list of arrays is invalid") from error
        entries = []
        offset = self._file.tell()
        for dtype, shape in array_types:
            entry = _ArrayEntry(offset + -offset % _ARRAY_ALIGNMENT, dtype, shape)
            entries.append(entry)
            offset = entry.offset + entry.byte_count + _CHECKSUM.size
        if offset != self._file_size:
            raise self._make_error("it is truncated" if self._file_size < offset else "it has trailing bytes")
        return entries

    def _read_array(self, entry: _ArrayEntry) -> np.ndarray:
        content = np.empty(entry.byte_count, np.uint8)
        self._file.seek(entry.offset)
        if self._file.readinto(content.data) != entry.byte_count:  # type: ignore[attr-defined]
            raise self._make_error("it is truncated")
        self._verify_content(entry, content)
        return content.view(entry.dtype).reshape(entry.shape).astype(entry.dtype.newbyteorder("="), copy=False)

    def _map_array(self, entry: _ArrayEntry) -> np.ndarray:
        # Mapping the open file, not its path, keeps this inode even if another file is renamed over the path.
        content = np.memmap(self._file, np.uint8, "r", entry.offset, entry.byte_count)
        watch_mapped_file(content, self._file)
        if self._verify_mapped:
            self._verify_content(entry, content)
        return content.view(entry.dtype).reshape(entry.shape)

    def _verify_content(self, entry: _ArrayEntry, content: np.ndarray) -> None:
        """Verify the bytes that the caller will use, not a second read of the file."""
        checksum = 0
        for _, block in iterate_row_blocks(content, _BLOCK_BYTES):
            checksum = crc32(block.data, checksum)
            if entry.dtype.kind == "U" and block.view("<u4").max() > sys.maxunicode:
                raise self._make_error("a string array is not valid Unicode")
        self._file.seek(entry.offset + entry.byte_count)
        if self._file.read(_CHECKSUM.size) != _CHECKSUM.pack(checksum):
            raise self._make_error("an array fails its checksum")


def _parse_array_type(dtype: str, shape: list[int]) -> tuple[np.dtype, tuple[int, ...]]:
    if not _STORABLE_DTYPE.fullmatch(dtype):
        raise ValueError("unsupported dtype")
    if not isinstance(shape, list) or len(shape) > _MAX_DIMENSION_COUNT:
        raise ValueError("invalid shape")
    if not all(type(length) is int and length >= 0 for length in shape):
        raise ValueError("invalid axis length")
    if 0 in shape and math.prod(filter(None, shape)) > _MAX_EMPTY_ARRAY_EXTENT:
        raise ValueError("an empty array has too long an axis")
    return np.dtype(dtype), tuple(shape)
