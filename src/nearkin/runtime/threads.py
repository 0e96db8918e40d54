"""One shared thread pool, which runs GIL-free kernels over short blocks of an index range.

Short blocks balance the load, update the progress bar, and let Python handle Ctrl-C between kernel calls.
"""

from __future__ import annotations

__lazy_modules__ = ["joblib", "threadpoolctl"]

import math
import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import cache
from numbers import Integral

import joblib
from threadpoolctl import ThreadpoolController

from nearkin.runtime.errors import InputError, format_parameter
from nearkin.runtime.progress import Progress, track_progress

_SIGNAL_POLL_SECONDS = 0.1
_blas_lock = threading.Lock()


@cache
def get_cpu_count() -> int:
    """Return how many cores this process may use, given its affinity, its cgroup quota and NUMBA_NUM_THREADS.

    joblib sets that variable in its worker processes, to their share of the machine.
    """
    return _apply_thread_limit(joblib.cpu_count(), "NUMBA_NUM_THREADS")


@cache
def get_default_thread_count() -> int:
    """Return the thread count for `n_jobs=None`. As in scikit-learn, OMP_NUM_THREADS limits it."""
    return _apply_thread_limit(get_cpu_count(), "OMP_NUM_THREADS")


def _apply_thread_limit(thread_count: int, variable: str) -> int:
    """Lower `thread_count` to the value of an environment variable, if that is a positive integer."""
    value = os.environ.get(variable, "").partition(",")[0].strip()  # OpenMP allows one value per nesting level
    return min(thread_count, int(value)) if value.isdecimal() and int(value) > 0 else thread_count


def resolve_thread_count(n_jobs: int | None) -> int:
    """Convert `n_jobs` to a thread count: None is the default count, -1 is every usable core, -2 is all but one."""
    if n_jobs is None:
        return get_default_thread_count()
    if not isinstance(n_jobs, Integral) or n_jobs == 0:
        raise InputError(f"{format_parameter('n_jobs')} must be a nonzero integer or None, got {n_jobs!r}.")
    return int(n_jobs) if n_jobs > 0 else max(1, get_cpu_count() + 1 + int(n_jobs))


@cache
def _get_pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(get_cpu_count(), thread_name_prefix="nearkin")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_get_pool.cache_clear)  # a child process has none of its parent's threads


@cache
def _get_blas_controller() -> ThreadpoolController:
    return ThreadpoolController()


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Run BLAS on one thread. Its workers busy-wait long after a product, on cores that the pool needs next."""
    with _blas_lock, _get_blas_controller().limit(limits=1, user_api="blas"):
        yield


def parallel_for(
    process_block: Callable[[int, int], object],
    item_count: int,
    block_size: int,
    n_jobs: int | None = None,
    label: str | None = None,
    *,
    may_overrun: bool = False,
) -> None:
    """Call `process_block(start, stop)` for each block of `range(item_count)`, on up to `n_jobs` threads.

    The calling thread processes blocks too, so calls may be nested or concurrent without deadlock. After an
    exception, no further block starts.

    Parameters
    ----------
    block_size : int
        Items per block. A block should take 1 to 50 ms.
    label : str, optional
        The title of a progress bar.
    may_overrun : bool
        Whether a block can take far longer than that. The main thread then only waits, so that it can raise
        KeyboardInterrupt at once; blocks that are still running finish in the background.
    """
    caller_only_waits = may_overrun and threading.current_thread() is threading.main_thread()
    if item_count <= block_size and not caller_only_waits:
        if item_count:
            process_block(0, item_count)
        return
    thread_count = min(resolve_thread_count(n_jobs), math.ceil(item_count / block_size))
    with track_progress(label, item_count) as progress:
        queue = _BlockQueue(process_block, item_count, block_size, progress)
        if caller_only_waits:
            _wait_interruptibly(queue, [_get_pool().submit(queue.process_blocks) for _ in range(thread_count)])
            return
        futures = [_get_pool().submit(queue.process_blocks) for _ in range(thread_count - 1)]
        try:
            queue.process_blocks()
        finally:
            for future in futures:
                if not future.cancel():  # one that has not started may be queued behind this very thread
                    future.result()


class _BlockQueue:
    """The remaining blocks of one `parallel_for` call. Any number of threads may consume them."""

    def __init__(
        self, process_block: Callable[[int, int], object], item_count: int, block_size: int, progress: Progress
    ) -> None:
        self._process_block = process_block
        self._item_count = item_count
        self._block_size = block_size
        self._progress = progress
        self._block_starts = iter(range(0, item_count, block_size))  # the GIL makes each `next` atomic
        self.is_canceled = False

    def process_blocks(self) -> None:
        try:
            for start in self._block_starts:
                if self.is_canceled:
                    return
                stop = min(start + self._block_size, self._item_count)
                self._process_block(start, stop)
                self._progress.advance(stop - start)
        except BaseException:
            self.is_canceled = True
            raise


def _wait_interruptibly(queue: _BlockQueue, futures: list[Future[None]]) -> None:
    try:
        while wait(futures, _SIGNAL_POLL_SECONDS).not_done:  # on Windows, Ctrl-C cannot interrupt an unbounded wait
            pass
    finally:
        queue.is_canceled = True
    for future in futures:
        future.result()
