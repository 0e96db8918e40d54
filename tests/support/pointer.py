"""Driving the drawing app's window with synthetic pointer events."""

import time
from itertools import pairwise

import numpy as np
from PySide6.QtCore import QEventLoop, QPoint, Qt, QTimer
from PySide6.QtTest import QTest

LEFT_BUTTON = Qt.MouseButton.LeftButton
MAX_POINTER_STEP = 12  # pixels between two move events


def wait_until(condition, timeout_seconds=120):
    """Process Qt events until `condition()` holds. The event loop releases the GIL while it is idle."""
    deadline = time.monotonic() + timeout_seconds
    loop = QEventLoop()

    def check_condition():
        if condition() or time.monotonic() > deadline:
            loop.quit()

    timer = QTimer(timerType=Qt.TimerType.PreciseTimer)
    timer.timeout.connect(check_condition)
    timer.start(1)
    if not condition():
        loop.exec()
    timer.stop()
    assert condition(), f"timed out after {timeout_seconds} s"


def wait_for_result(window):
    """Return the displayed label once the worker is idle."""
    wait_until(lambda: window.load_error or (window.is_result_current and not window.worker.pending_job_count))
    return window.label_view.text


def map_to_canvas(strokes, canvas, fill_fraction=0.7):
    """Convert strokes in any units to lists of QPoints, centered on `canvas` and filling that fraction of it."""
    strokes = [np.array(stroke, float).reshape(-1, 2) for stroke in strokes if len(stroke)]
    points = np.vstack(strokes)
    center = (points.min(axis=0) + points.max(axis=0)) / 2
    canvas_size = np.array(canvas.size().toTuple())
    scale = fill_fraction * min(canvas_size / np.maximum(np.ptp(points, axis=0), 1e-9))
    return [[QPoint(*map(round, canvas_size / 2 + (point - center) * scale)) for point in stroke] for stroke in strokes]


def trace_stroke(canvas, points, release=True):
    QTest.mousePress(canvas, LEFT_BUTTON, pos=points[0])
    for start, stop in pairwise(points):
        step_count = 1 + (stop - start).manhattanLength() // MAX_POINTER_STEP
        for step in range(1, step_count + 1):
            QTest.mouseMove(canvas, start + (stop - start) * (step / step_count))
    if release:
        QTest.mouseRelease(canvas, LEFT_BUTTON, pos=points[-1])


def draw_strokes(window, strokes, fill_fraction=0.7):
    """Clear the canvas, draw, and return the displayed label."""
    window.canvas.clear()
    for points in map_to_canvas(strokes, window.canvas, fill_fraction):
        trace_stroke(window.canvas, points)
    return wait_for_result(window)
