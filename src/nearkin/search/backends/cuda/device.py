"""Selecting a GPU, measuring its memory, and copying arrays to and from it."""

import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import cache

import numpy as np
import torch
import triton

from nearkin.runtime.errors import InputError, format_parameter
from nearkin.search.arrays import make_read_only
from nearkin.search.conversion import convert_to_array

IS_INTERPRETED = bool(triton.knobs.runtime.interpret)
MIN_COMPUTE_CAPABILITY = (8, 0)  # Triton uses int8 tensor cores from Ampere on
MAX_WORKSPACE_BYTES = 2**33
WORKSPACE_FRACTION = 1 / 8  # of the device's memory
INTERPRETER_WORKSPACE_BYTES = 2**28
INTERPRETER_BLOCK_FACTOR = 64

_device_locks: dict[torch.device, threading.Lock] = {}


def resolve_device(name: str) -> torch.device:
    """Return the device for "cuda" or "cuda:N". In Triton's interpreter, that is the CPU."""
    if IS_INTERPRETED:
        return torch.device("cpu")
    option = f"{format_parameter('device')} {name}"
    device_count = torch.cuda.device_count() if torch.version.cuda and torch.cuda.is_available() else 0
    if not device_count:
        raise InputError(f"{option} requires an NVIDIA GPU, but PyTorch {torch.__version__} finds none.")
    index = torch.cuda.current_device() if name == "cuda" else int(name.removeprefix("cuda:"))
    if index >= device_count:
        raise InputError(f"{option} does not exist: the last GPU is cuda:{device_count - 1}.")
    if torch.cuda.get_device_capability(index) < MIN_COMPUTE_CAPABILITY:
        raise InputError(f"{option} is a {torch.cuda.get_device_name(index)}, but compute capability 8.0 is required.")
    return torch.device("cuda", index)


@contextmanager
def acquire_device(device: torch.device) -> Iterator[None]:
    """Launch kernels on `device`, from one thread at a time so that concurrent searches share one workspace."""
    lock = _device_locks.setdefault(device, threading.Lock())
    with lock, nullcontext() if IS_INTERPRETED else torch.cuda.device(device):
        yield


def get_block_size(size_on_gpu: int) -> int:
    """Return the items per kernel program. The interpreter's cost is per operation, so it takes larger blocks."""
    return size_on_gpu * INTERPRETER_BLOCK_FACTOR if IS_INTERPRETED else size_on_gpu


@cache
def get_workspace_bytes(device: torch.device) -> int:
    """Return the budget for the temporary tensors of one search."""
    if IS_INTERPRETED:
        return INTERPRETER_WORKSPACE_BYTES
    return min(int(WORKSPACE_FRACTION * torch.cuda.mem_get_info(device)[0]), MAX_WORKSPACE_BYTES)


def get_free_bytes(device: torch.device) -> float:
    """Return the memory that PyTorch can still allocate, including the unused part of its cache."""
    if IS_INTERPRETED:
        return math.inf
    cached_bytes = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return torch.cuda.mem_get_info(device)[0] + cached_bytes


def copy_to_device(array: np.ndarray, device: torch.device) -> torch.Tensor:
    """Return a contiguous tensor with the dtype and values of `array`."""
    return torch.tensor(np.ascontiguousarray(array), device=device)


def copy_rows_to_host(rows: torch.Tensor) -> np.ndarray:
    """Return validated rows in the form that the CPU kernels take."""
    return make_read_only(np.ascontiguousarray(convert_to_array(rows, "X")))
