"""Progress bars on standard error, shown only for work that has already run for a noticeable time."""

from __future__ import annotations

__lazy_modules__ = ["rich.console", "rich.progress"]

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import ClassVar

from rich.console import Console
from rich.progress import BarColumn, TaskID, TaskProgressColumn, TextColumn, TimeRemainingColumn
from rich.progress import Progress as Display

DISPLAY_DELAY_SECONDS = 0.7


class Progress:
    """A thread-safe counter of completed work. Its bar appears only on a terminal, and is erased by `close`."""

    _lock: ClassVar = threading.Lock()
    _display: ClassVar[Display | None] = None  # shared, so that nested and concurrent bars stack

    def __init__(self, label: str | None, total: float | None) -> None:
        self._label = label or ""
        self._total = total
        self._completed = 0.0
        self._task_id: TaskID | None = None
        self._start_time = time.monotonic()
        self._is_enabled = label is not None and sys.stderr is not None and sys.stderr.isatty()

    def advance(self, amount: float = 1) -> None:
        if not self._is_enabled:
            return
        with self._lock:
            self._completed += amount
            if time.monotonic() - self._start_time < DISPLAY_DELAY_SECONDS or not self._is_enabled:
                return
            display = Progress._display = Progress._display or _start_display()
            if self._task_id is None:
                self._task_id = display.add_task(self._label, total=self._total, completed=int(self._completed))
            display.update(self._task_id, completed=self._completed)

    def close(self) -> None:
        if not self._is_enabled:
            return
        with self._lock:
            self._is_enabled = False  # a worker that outlives an interrupt may still call `advance`
            display = Progress._display
            if display is None or self._task_id is None:
                return
            display.remove_task(self._task_id)
            if not display.tasks:
                display.stop()
                Progress._display = None


@contextmanager
def track_progress(label: str | None, total: float | None) -> Iterator[Progress]:
    """Yield a counter for `total` units of work (None if unknown). With `label=None`, no bar is shown."""
    progress = Progress(label, total)
    try:
        yield progress
    finally:
        progress.close()


def _start_display() -> Display:
    display = Display(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeRemainingColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    )
    display.start()
    return display
