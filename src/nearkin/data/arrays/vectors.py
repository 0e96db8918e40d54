"""The little-endian vector formats of approximate-nearest-neighbor benchmarks.

In fvecs, ivecs and bvecs (TEXMEX), each row is its int32 dimension followed by its values. In fbin and its relatives
(Big ANN), a uint32 row count and dimension precede all the values.
"""

import struct
from pathlib import Path

import numpy as np

from nearkin.data.arrays.payload import read_payload
from nearkin.data.blocks import iterate_row_blocks
from nearkin.data.streams import is_compressed, open_decompressed
from nearkin.runtime.errors import InputError
from nearkin.runtime.memory_maps import get_memory_map

_VECS_DTYPES = {".fvecs": "<f4", ".ivecs": "<i4", ".bvecs": "u1"}
_BIN_DTYPES = {".fbin": "<f4", ".f16bin": "<f2", ".ibin": "<i4", ".u8bin": "u1", ".i8bin": "i1"}
_VECS_DIMENSION = np.dtype("<i4")
_BIN_HEADER = struct.Struct("<II")  # row count, dimension
_BLOCK_BYTES = 2**22


def is_vector_file(path: Path) -> bool:
    return any(suffix.lower() in _VECS_DTYPES | _BIN_DTYPES for suffix in path.suffixes[-2:])


def read_vector_file(path: Path, memory: int | None) -> np.ndarray:
    """Read a file in the format that its suffix names. One too large for `memory` is mapped read-only."""
    suffix = path.suffix.lower()
    if suffix in _BIN_DTYPES:
        return _read_bin(path, np.dtype(_BIN_DTYPES[suffix]), memory)
    if suffix in _VECS_DTYPES:
        return _read_vecs(path, np.dtype(_VECS_DTYPES[suffix]), memory)
    raise InputError(f"{path} is a compressed or renamed vector file. Decompress it, and restore its suffix.")


def _read_bin(path: Path, dtype: np.dtype, memory: int | None) -> np.ndarray:
    with open_decompressed(path) as stream:
        header = stream.read(_BIN_HEADER.size)
        if len(header) < _BIN_HEADER.size:
            raise InputError(f"{path} is truncated within its header. Get a new copy.")
        return read_payload(stream, path, dtype, _BIN_HEADER.unpack(header), memory)


def _read_vecs(path: Path, dtype: np.dtype, memory: int | None) -> np.ndarray:
    prefix_bytes = _VECS_DIMENSION.itemsize
    file_size = path.stat().st_size
    with path.open("rb") as file:
        dimension = int.from_bytes(file.read(prefix_bytes), "little", signed=True)
        record_bytes = prefix_bytes + dimension * dtype.itemsize
        if dimension <= 0 or file_size % record_bytes or is_compressed(path):
            raise InputError(
                f"{path} is truncated or not in {path.suffix} format: its first row declares dimension {dimension:,}, "
                f"but its {file_size:,} bytes are not a multiple of such rows. Get a new copy."
            )
        file.seek(0)
        records = read_payload(file, path, np.dtype(np.uint8), (file_size // record_bytes, record_bytes), memory)
    for start, block in iterate_row_blocks(records[:, :prefix_bytes], _BLOCK_BYTES, 1 + _BLOCK_BYTES // record_bytes):
        mismatched_rows = np.flatnonzero(block.view(_VECS_DIMENSION) != dimension)
        if len(mismatched_rows):
            raise InputError(
                f"{path}, row {start + mismatched_rows[0]} (counted from 0): its dimension differs from the first "
                f"row's, {dimension:,}. Get a new copy."
            )
    vectors = records[:, prefix_bytes:].view(dtype)
    return np.ascontiguousarray(vectors) if get_memory_map(vectors) is None else vectors
