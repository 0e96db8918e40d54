"""When a progress bar is drawn."""

import io
import sys
import threading

import pytest

from nearkin.runtime import progress
from nearkin.runtime.progress import track_progress


def capture_progress(monkeypatch, label, *, is_terminal, delay_seconds):
    stderr = io.StringIO()
    stderr.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stderr", stderr)
    monkeypatch.setattr(progress, "DISPLAY_DELAY_SECONDS", delay_seconds)
    monkeypatch.setenv("TERM", "xterm")
    with track_progress(label, 4) as counter:
        counter.advance(1)
    return counter, stderr


def test_bar_shows_its_label_as_plain_text_and_ignores_late_updates(monkeypatch):
    initial_threads = set(threading.enumerate())
    counter, stderr = capture_progress(monkeypatch, "[red]data.csv", is_terminal=True, delay_seconds=0)
    output = stderr.getvalue()
    assert "[red]data.csv" in output and "25%" in output
    counter.advance(1)
    for thread in set(threading.enumerate()) - initial_threads:
        thread.join(timeout=10)
        assert not thread.is_alive()
    assert stderr.getvalue() == output


@pytest.mark.parametrize(("label", "is_terminal", "delay_seconds"), [(None, True, 0), ("a", False, 0), ("a", True, 60)])
def test_no_bar_without_a_label_a_terminal_or_a_long_wait(monkeypatch, label, is_terminal, delay_seconds):
    _, stderr = capture_progress(monkeypatch, label, is_terminal=is_terminal, delay_seconds=delay_seconds)
    assert stderr.getvalue() == ""
