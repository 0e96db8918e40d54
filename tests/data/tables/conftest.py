import itertools

import pytest

from nearkin.data.tables.formats import csv_parser, text


@pytest.fixture
def write_file(tmp_path):
    """A function that writes text or bytes to a new file, and returns its path."""
    counter = itertools.count()

    def write(content, name=None):
        path = tmp_path / (name or f"table{next(counter)}.csv")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(text, "CHUNK_LENGTH", 2000)
    monkeypatch.setattr(csv_parser, "THREAD_BLOCK_BYTES", 500)
