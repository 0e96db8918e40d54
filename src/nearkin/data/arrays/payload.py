"""Loading the values that follow an array file's header: into memory, or mapped if they are too large to hold."""

import io
import math
from pathlib import Path

import numpy as np

from nearkin.data.streams import is_compressed, translate_errors, validate_decompressed_size
from nearkin.runtime.errors import InputError
from nearkin.runtime.memory_maps import should_map, watch_mapped_file

_READ_BLOCK_BYTES = 2**20


def read_payload(
    stream: io.BufferedIOBase, path: Path, dtype: np.dtype, shape: tuple[int, ...], memory: int | None
) -> np.ndarray:
    """Read the rest of `stream`, which `open_decompressed(path)` returned, as an array in C order."""
    byte_count = math.prod(shape) * dtype.itemsize
    if not byte_count:
        raise InputError(f"{path} contains no values.")
    if is_compressed(path):
        validate_decompressed_size(byte_count, path)
    else:
        validate_payload_size(path.stat().st_size - stream.tell(), byte_count, path)
        if should_map(byte_count, memory):
            array = np.memmap(stream, dtype, "r", stream.tell(), shape)
            watch_mapped_file(array, stream)  # type: ignore[arg-type]
            return array
    # The header of a compressed file may declare more than the file contains, and more than can be allocated.
    with translate_errors((MemoryError,), f"{path} could not be loaded"):
        content = np.empty(byte_count, np.uint8)
    read_count = 0
    while block_bytes := stream.readinto(content[read_count : read_count + _READ_BLOCK_BYTES].data):
        read_count += block_bytes
    validate_payload_size(read_count + len(stream.read(1)), byte_count, path)
    return convert_to_native_order(content.view(dtype).reshape(shape))


def validate_payload_size(actual_bytes: int, expected_bytes: int, source: object) -> None:
    if actual_bytes < expected_bytes:
        raise InputError(
            f"{source} is truncated: it has {actual_bytes:,} bytes of values, but its header declares "
            f"{expected_bytes:,}. Get a new copy."
        )
    if actual_bytes > expected_bytes:
        raise InputError(
            f"{source} has more than the {expected_bytes:,} bytes of values that its header declares. "
            "Get a new copy, or save one array per file."
        )


def convert_to_native_order(array: np.ndarray) -> np.ndarray:
    return array.astype(array.dtype.newbyteorder("="), copy=False)
