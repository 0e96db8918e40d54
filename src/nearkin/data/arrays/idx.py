"""MNIST's IDX format: two zero bytes, a type code, a dimension count, big-endian axis lengths, then the values."""

import struct
from pathlib import Path

import numpy as np

from nearkin.data.arrays.payload import read_payload
from nearkin.data.streams import open_decompressed
from nearkin.runtime.errors import InputError

_DTYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_MAGIC_NUMBER = struct.Struct(">HBB")  # zero, type code, dimension count
_MAX_DIMENSION_COUNT = 4


def has_idx_signature(prefix: bytes) -> bool:
    if len(prefix) < _MAGIC_NUMBER.size:
        return False
    zero, type_code, dimension_count = _MAGIC_NUMBER.unpack_from(prefix)
    return zero == 0 and type_code in _DTYPES and 1 <= dimension_count <= _MAX_DIMENSION_COUNT


def read_idx(path: Path, memory: int | None) -> np.ndarray:
    """Read an IDX file, which may be compressed."""
    with open_decompressed(path) as stream:
        magic_number = stream.read(_MAGIC_NUMBER.size)
        if not has_idx_signature(magic_number):
            raise InputError(f"{path} does not start with an IDX header. Get a new copy.")
        _, type_code, dimension_count = _MAGIC_NUMBER.unpack(magic_number)
        shape_format = struct.Struct(f">{dimension_count}I")
        shape_bytes = stream.read(shape_format.size)
        if len(shape_bytes) < shape_format.size:
            raise InputError(f"{path} is truncated within its header. Get a new copy.")
        return read_payload(stream, path, np.dtype(_DTYPES[type_code]), shape_format.unpack(shape_bytes), memory)
