"""The on-disk cache of compiled kernels.

Numba's own cache misses edits to a helper in another module, and its index file can pair a signature with the wrong
code when two processes write at once. Here each compiled signature is one immutable file, named by a key that
hashes the source, the signature and everything that affects code generation.

An entry is a SHA-256 checksum followed by a pickle of Numba's compile result. Loading it runs code, so an entry is
ignored if another user could have written it, or if its checksum is wrong. The kernel is then compiled again.
"""

import hashlib
import inspect
import logging
import os
import pickle
import re
import stat
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np
from numba.core import caching, serialize
from numba.core.compiler import CompileResult
from numba.core.cpu import CPUContext
from numba.core.runtime import rtsys

from nearkin.runtime.files import get_cache_directory, write_atomically

_PACKAGE_DIRECTORY = Path(__file__).parent.parent
_JIT_MODULE_NAME = b"nearkin.runtime.jit"
_SUBPACKAGE_IMPORT = re.compile(rb"(?:from|import) nearkin(?:\.| import )(\w+)")
_CHECKSUM_SIZE = hashlib.sha256().digest_size
_FILE_NAME_KEY_LENGTH = 24
_ROOT_USER_ID = 0
# Every setting in `numba.config` is part of the key, except those whose name contains one of these words.
_SETTINGS_WITHOUT_EFFECT_ON_CODE = ("THREAD", "CUDA", "CACHE", "COLOR", "WARN")

_logger = logging.getLogger("nearkin")


class KernelCache(caching.NullCache):
    """Numba's cache interface for the overloads of one function."""

    def __init__(self, function: Callable[..., object]) -> None:
        self._name = f"{function.__module__}.{function.__qualname__}"
        # Hashed at import: an upgrade may replace the files while this process still runs the old code.
        self._source_hash = _hash_sources(Path(inspect.getfile(function)).parent)

    def load_overload(self, sig: object, target_context: CPUContext) -> CompileResult | None:
        key = self._compute_key(sig, target_context)
        payload = _read_entry(self._get_path(key), key)
        if payload is None:
            _log_once(logging.INFO, "Compiling kernels for this processor. Later runs load them from the cache.")
            return None
        rtsys.initialize(target_context)
        return CompileResult._rebuild(target_context, *pickle.loads(payload))

    def save_overload(self, sig: object, cres: Any) -> None:
        if cres.library.has_dynamic_globals:  # the code holds addresses that are valid in this process only
            return
        key = self._compute_key(sig, cres.target_context)
        with suppress(OSError):  # without a writable directory, each process compiles for itself
            _write_entry(self._get_path(key), key, serialize.dumps(cres._reduce()))

    def _compute_key(self, signature: object, context: CPUContext) -> bytes:
        target = context.codegen().magic_tuple()  # the triple, the processor and its features
        parts = (self._name, self._source_hash, str(signature), target, _describe_toolchain())
        return hashlib.sha256(repr(parts).encode()).digest()

    def _get_path(self, key: bytes) -> Path:
        return get_cache_directory("kernels") / f"{self._name}-{key.hex()[:_FILE_NAME_KEY_LENGTH]}"


@cache
def _hash_sources(kernel_directory: Path) -> str:
    """Hash the kernel's whole subpackage and, transitively, each subpackage that its compiled code can import from."""
    if kernel_directory.is_relative_to(_PACKAGE_DIRECTORY):
        kernel_directory = _PACKAGE_DIRECTORY.joinpath(*kernel_directory.relative_to(_PACKAGE_DIRECTORY).parts[:1])
    hashes_by_directory = {}
    pending_directories = {kernel_directory}
    while pending_directories:
        directory = pending_directories.pop()
        hashes_by_directory[directory], imported_directories = _scan_directory(directory)
        pending_directories |= imported_directories - hashes_by_directory.keys()
    return "".join(sorted(hashes_by_directory.values()))


@cache
def _scan_directory(directory: Path) -> tuple[str, frozenset[Path]]:
    """Return the hash of all modules under `directory`, and the subpackages imported by those with compiled code."""
    sources = [path.read_bytes() for path in sorted(directory.rglob("*.py"))]
    imported_directories = frozenset(
        _PACKAGE_DIRECTORY / name.decode()
        for source in sources
        if _JIT_MODULE_NAME in source
        for name in _SUBPACKAGE_IMPORT.findall(source)
    )
    return hashlib.sha256(b"".join(sources)).hexdigest(), imported_directories


def _describe_toolchain() -> tuple[object, ...]:
    settings = [
        (name, value)
        for name, value in vars(numba.config).items()
        if name.isupper() and not any(word in name for word in _SETTINGS_WITHOUT_EFFECT_ON_CODE)
    ]
    return sys.version, numba.__version__, llvmlite.__version__, np.__version__, settings


def _read_entry(path: Path, key: bytes) -> bytes | None:
    """Return the entry's payload, or None if it is missing, untrusted or corrupt."""
    try:
        if not _is_trusted_directory(path.parent):
            return None
        with path.open("rb") as file:
            if not _is_private(os.fstat(file.fileno())):
                return None
            checksum = file.read(_CHECKSUM_SIZE)
            payload = file.read()
    except OSError:
        return None
    return payload if checksum == _compute_checksum(key, payload) else None


def _write_entry(path: Path, key: bytes, payload: bytes) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not _is_trusted_directory(path.parent):
        return
    with write_atomically(path) as file:
        if os.name == "posix":
            os.fchmod(file.fileno(), 0o644)  # the umask may allow the group to write
        file.write(_compute_checksum(key, payload) + payload)


def _compute_checksum(key: bytes, payload: bytes) -> bytes:
    """The key is included, so that an intact entry under another entry's name is rejected too."""
    return hashlib.sha256(key + payload).digest()


def _is_trusted_directory(directory: Path) -> bool:
    if _is_private(directory.stat()):
        return True
    _log_once(
        logging.WARNING,
        f"The kernel cache {directory} is not used, because another user can write to it. "
        "Set NEARKIN_CACHE to a directory of your own to avoid compiling in every run.",
    )
    return False


def _is_private(status: os.stat_result) -> bool:
    """Whether only the current user and root can modify the file. Windows protects the user's profile by ACLs."""
    if os.name != "posix":
        return True
    return status.st_uid in (os.geteuid(), _ROOT_USER_ID) and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


@cache
def _log_once(level: int, message: str) -> None:
    _logger.log(level, message)
