"""Applying a function to blocks of samples on the thread pool."""

import math
from collections.abc import Callable
from contextlib import nullcontext

import numpy as np

from nearkin.runtime.threads import limit_blas_threads, parallel_for

DEFAULT_VALUES_PER_BLOCK = 1 << 18


def get_block_size(samples: np.ndarray, values_per_block: int = DEFAULT_VALUES_PER_BLOCK) -> int:
    """Return the number of samples that hold about `values_per_block` values, and at least 1."""
    return max(1, values_per_block // math.prod(samples.shape[1:]))


def map_blocks[Samples: (np.ndarray, list[np.ndarray])](
    function: Callable[[Samples], np.ndarray],
    samples: Samples,
    block_size: int,
    n_jobs: int | None = None,
    progress_label: str | None = None,
) -> np.ndarray:
    """Compute `function(samples)` in parallel. `function` must return one row per sample, also for an empty block."""
    if len(samples) <= block_size:
        return function(samples)
    empty_output: np.ndarray = function(samples[:0])
    output = np.empty((len(samples), *empty_output.shape[1:]), empty_output.dtype)

    def process_block(start: int, stop: int) -> None:
        output[start:stop] = function(samples[start:stop])

    parallel_for(process_block, len(samples), block_size, n_jobs, progress_label)
    return output


def map_blas_blocks(function: Callable[[np.ndarray], np.ndarray], rows: np.ndarray, block_size: int) -> np.ndarray:
    """Run `map_blocks` with single-threaded BLAS, so that the work around each matrix product is parallel too."""
    with limit_blas_threads() if len(rows) > block_size else nullcontext():
        return map_blocks(function, rows, block_size)
