"""Simulating a full disk."""

from contextlib import contextmanager

import pytest


@contextmanager
def limit_file_size(max_bytes):
    """Make writes past `max_bytes` in any file fail with EFBIG."""
    resource = pytest.importorskip("resource")
    previous_limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, previous_limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, previous_limits)
