"""NumPy's NPY and NPZ files. Object arrays are rejected, because loading one would run a pickle."""

import io
import math
import tokenize
import warnings
import zipfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy_format

from nearkin.data.arrays.payload import convert_to_native_order, validate_payload_size
from nearkin.data.streams import (
    ZIP_ERRORS,
    is_compressed,
    open_decompressed,
    translate_errors,
    validate_decompressed_size,
)
from nearkin.runtime.errors import InputError
from nearkin.runtime.memory_maps import should_map, watch_mapped_file

NPY_SIGNATURE = npy_format.MAGIC_PREFIX

_MAX_HEADER_BYTES = 2**14
_HEADER_ERRORS = (ValueError, SyntaxError, TypeError, tokenize.TokenError)
# NumPy allocates the size that a compressed file's header declares before it finds the data missing.
_LOAD_ERRORS = (ValueError, MemoryError)


def read_npy(path: Path, memory: int | None) -> np.ndarray:
    """Read an NPY file, which may be compressed. An uncompressed one too large for `memory` is mapped read-only."""
    with open_decompressed(path) as stream:
        header_bytes, payload_bytes = _validate_header(stream, path)
        if is_compressed(path):
            validate_decompressed_size(payload_bytes, path)
            return _load_array(stream, path)
        validate_payload_size(path.stat().st_size - header_bytes, payload_bytes, path)
        if not should_map(payload_bytes, memory):
            return _load_array(stream, path)
    with translate_errors((ValueError,), f"{path} is corrupt"):
        array = np.load(path, mmap_mode="r", allow_pickle=False)
    watch_mapped_file(array)
    return array


def list_npz_arrays(path: Path) -> dict[str, Callable[[], np.ndarray]]:
    """Return a loader for each array in an NPZ file. The result is empty for any other zip archive."""
    with translate_errors(ZIP_ERRORS, f"{path} is corrupt or truncated"), zipfile.ZipFile(path) as archive:
        member_names = [name for name in archive.namelist() if name.endswith(".npy")]
    return {name.removesuffix(".npy"): partial(_read_npz_member, path, name) for name in member_names}


def _read_npz_member(path: Path, member_name: str) -> np.ndarray:
    source = f"{path}: {member_name}"
    with (
        translate_errors(ZIP_ERRORS, f"{path} is corrupt"),
        zipfile.ZipFile(path) as archive,
        archive.open(member_name) as stream,
    ):
        header_bytes, payload_bytes = _validate_header(stream, source)
        validate_payload_size(archive.getinfo(member_name).file_size - header_bytes, payload_bytes, source)
        validate_decompressed_size(payload_bytes, source)
        return _load_array(stream, source)


def _validate_header(stream: IO[bytes], source: object) -> tuple[int, int]:
    """Check the dtype and the shape before any allocation. Return the sizes of the header and of the values."""
    header = io.BytesIO(stream.read(_MAX_HEADER_BYTES))
    stream.seek(0)
    with (
        translate_errors(_HEADER_ERRORS, f"{source} has no valid NPY header"),
        warnings.catch_warnings(action="ignore"),
    ):
        if npy_format.read_magic(header) == (1, 0):
            shape, _, dtype = npy_format.read_array_header_1_0(header)
        else:
            shape, _, dtype = npy_format.read_array_header_2_0(header)
    if dtype.hasobject:
        raise InputError(
            f"{source} contains Python objects, which can't be loaded without running code. "
            "Save it again after array.astype(str) or array.astype(float)."
        )
    if dtype.kind not in "biufSU":
        raise InputError(f"{source} has the dtype {dtype}. Save plain numbers, or save a table as CSV or Parquet.")
    if not shape or min(shape) <= 0 or not dtype.itemsize:
        raise InputError(f"{source} contains no rows.")
    return header.tell(), math.prod(shape) * dtype.itemsize


def _load_array(stream: IO[bytes], source: object) -> np.ndarray:
    with translate_errors(_LOAD_ERRORS, f"{source} could not be loaded"), warnings.catch_warnings(action="ignore"):
        array = np.load(stream, allow_pickle=False)
    # Reading to the end also makes gzip and zip verify their checksums.
    validate_payload_size(array.nbytes + len(stream.read(1)), array.nbytes, source)
    return convert_to_native_order(array)
