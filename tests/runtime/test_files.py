"""Atomic writes, writes to streams, and the location of the cache."""

import os
import stat
from pathlib import Path

import pytest
from support.processes import run_python

from nearkin.runtime.files import get_cache_directory, is_stream, write_atomically

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX files")

WRITE_BETWEEN_PRINTS = """
import sys
from nearkin.runtime.files import write_atomically

print("before")
with write_atomically(sys.argv[1]) as file:
    file.write(b"output\\n")
print("after")
"""


def write_bytes(path, content):
    with write_atomically(path) as file:
        file.write(content)


def test_home_directory_is_expanded_in_the_cache_variable(monkeypatch):
    monkeypatch.setenv("NEARKIN_CACHE", "~/cache")
    assert get_cache_directory("kernels") == Path.home() / "cache" / "kernels"


def test_interrupted_write_leaves_the_old_file_and_no_temporary_file(tmp_path):
    path = tmp_path / "model"
    path.write_bytes(b"old")
    with pytest.raises(KeyboardInterrupt), write_atomically(path) as file:
        file.write(b"new")
        raise KeyboardInterrupt
    assert path.read_bytes() == b"old"
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("relative_path", ["missing/model", "file/model", "."])
def test_error_names_the_requested_path(tmp_path, relative_path):
    (tmp_path / "file").touch()
    with pytest.raises(OSError) as raised:
        write_bytes(tmp_path / relative_path, b"")
    assert raised.value.filename == str(tmp_path / relative_path)


@posix_only
def test_replacement_keeps_permissions_and_symbolic_links(tmp_path):
    target = tmp_path / "target"
    target.touch(mode=0o600)
    link = tmp_path / "link"
    link.symlink_to(target)
    write_bytes(link, b"new")
    assert link.is_symlink() and not is_stream(link)
    assert target.read_bytes() == b"new"
    assert stat.S_IMODE(target.stat().st_mode) == 0o600


def test_write_protected_file_is_not_replaced(tmp_path):
    path = tmp_path / "model"
    path.write_bytes(b"old")
    path.chmod(0o444)
    if os.access(path, os.W_OK):
        pytest.skip("root can write to any file")
    with pytest.raises(PermissionError):
        write_bytes(path, b"new")
    assert path.read_bytes() == b"old"


@posix_only
@pytest.mark.parametrize("path", ["/dev/stdout", "/dev/fd/1", "link"])
@pytest.mark.parametrize(("mode", "expected_prefix"), [("a", "earlier\n"), ("w", "")])
def test_redirected_standard_output_is_written_in_order_without_truncation(tmp_path, path, mode, expected_prefix):
    (tmp_path / "link").symlink_to("/dev/stdout")
    log_path = tmp_path / "log.txt"
    log_path.write_text("earlier\n")
    with log_path.open(mode) as log:
        run_python("-c", WRITE_BETWEEN_PRINTS, path, stdout=log, cwd=tmp_path)
    assert log_path.read_text() == f"{expected_prefix}before\noutput\nafter\n"


@posix_only
def test_named_pipe_is_written_and_not_replaced(tmp_path):
    path = tmp_path / "pipe"
    os.mkfifo(path)
    with os.fdopen(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        write_bytes(path, b"output")
        assert reader.read() == b"output"
    assert path.is_fifo() and is_stream(path)
