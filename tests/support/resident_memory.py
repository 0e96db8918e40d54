"""Measuring resident memory, including mapped pages, on Linux."""

import ctypes
import gc
import re
from pathlib import Path

RESET_PEAK_COMMAND = "5"  # see clear_refs in proc(5)


def read_status_bytes(field):
    return 1024 * int(re.search(rf"{field}:\s*(\d+) kB", Path("/proc/self/status").read_text())[1])


def measure_peak_memory(function):
    """Return `function()` and its peak resident memory in bytes. An unmeasured first call compiles and imports."""
    function()
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)  # otherwise freed memory would be reused without being counted
    Path("/proc/self/clear_refs").write_text(RESET_PEAK_COMMAND)
    initial_bytes = read_status_bytes("VmRSS")
    result = function()
    return result, read_status_bytes("VmHWM") - initial_bytes
