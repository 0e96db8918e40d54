"""The drawing app: from a stroke to its painted result, and from the command to a window and a first result.

Needs the `app` extra, and MNIST in the cache. It uses the display if there is one.
"""

import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
lazy from PySide6.QtCore import QPoint, QTimer
lazy from PySide6.QtTest import QTest
lazy from PySide6.QtWidgets import QApplication

from benchmarks.definitions import Benchmark, SelfTimed, TimedCall
lazy import nearkin.cli
lazy import tests.support.pointer as pointer
lazy from nearkin.app.window import MainWindow
lazy from tests.support.strokes import jitter_strokes, write_text

DIGITS_PER_RUN = 60


def select_qt_platform() -> None:
    if sys.platform == "linux" and not {"DISPLAY", "WAYLAND_DISPLAY"} & os.environ.keys():
        os.environ["QT_QPA_PLATFORM"] = "offscreen"


def measure_stroke_latency(window: MainWindow, points: list[QPoint]) -> float:
    """Return the seconds from the stroke's last pointer event until the window is painted with its result."""
    pointer.trace_stroke(window.canvas, points, release=False)
    pointer.wait_for_result(window)
    start_time = time.perf_counter()
    QTest.mouseRelease(window.canvas, pointer.LEFT_BUTTON, pos=points[-1] + QPoint(2, 2))
    pointer.wait_for_result(window)
    QApplication.processEvents()
    return time.perf_counter() - start_time


def prepare_strokes(quantile: float, digit_count: int) -> TimedCall:
    select_qt_platform()
    QApplication([])
    example_directory = tempfile.TemporaryDirectory()
    window = MainWindow(None, Path(example_directory.name))
    window.destroyed.connect(example_directory.cleanup)
    window.show()
    pointer.wait_for_result(window)
    random = np.random.default_rng(0)

    def run() -> SelfTimed:
        latencies = []
        for seed in range(DIGITS_PER_RUN // digit_count):
            text = "".join(map(str, random.integers(10, size=digit_count)))
            strokes = jitter_strokes(write_text(text, spacing=0.4), seed, amount=0.02 / digit_count)
            window.canvas.clear()
            latencies += [
                measure_stroke_latency(window, points) for points in pointer.map_to_canvas(strokes, window.canvas)
            ]
        return SelfTimed(float(np.quantile(latencies, quantile)))

    return run


def run_app_until(milestone: str, example_directory: str) -> None:
    """Run `nearkin draw`, and exit once the "window" is painted, or once it shows its first "result"."""

    def exit_at_milestone(window: MainWindow) -> None:
        is_correct = milestone == "window" or pointer.draw_strokes(window, write_text("3")) == "3"
        window.repaint()
        os._exit(0 if is_correct else 1)

    MainWindow.showEvent = lambda window, _event: QTimer.singleShot(0, partial(exit_at_milestone, window))
    sys.argv[1:] = ["draw", "--taught", example_directory]
    nearkin.cli.main()


def prepare_startup(milestone: str) -> TimedCall:
    select_qt_platform()
    example_directory = tempfile.TemporaryDirectory()
    return lambda: subprocess.run([sys.executable, "-m", __name__, milestone, example_directory.name], check=True)


BENCHMARKS = [
    Benchmark("Stroke to result, median", partial(prepare_strokes, quantile=0.5, digit_count=1)),
    Benchmark("Stroke to result, 99th percentile", partial(prepare_strokes, quantile=0.99, digit_count=1)),
    Benchmark("Stroke to result in rows of 6 digits, 99th percentile", partial(prepare_strokes, 0.99, digit_count=6)),
    Benchmark("Command to window", partial(prepare_startup, "window")),
    Benchmark("Command to first result", partial(prepare_startup, "result")),
]

if __name__ == "__main__":
    run_app_until(*sys.argv[1:])
