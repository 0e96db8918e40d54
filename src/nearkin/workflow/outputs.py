"""The rule for what an output may overwrite: only an earlier output of the same kind, recognized by its content."""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from nearkin.runtime.errors import InputError, format_parameter
from nearkin.runtime.files import is_stream, write_atomically
lazy from nearkin.data.model_file import MAGIC

REPORT_MARKER = b'<meta name="generator" content="nearkin'
REPORT_MARKER_SEARCH_BYTES = 1024


@dataclass(frozen=True)
class OutputKind:
    """A kind of output file. `is_earlier_output` tests whether an existing file is of this kind."""

    description: str
    is_earlier_output: Callable[[Path], bool]


def read_prefix(path: Path, byte_count: int) -> bytes:
    with path.open("rb") as file:
        return file.read(byte_count)


MODEL_OUTPUT = OutputKind("a nearkin model", lambda path: read_prefix(path, len(MAGIC)) == MAGIC)
REPORT_OUTPUT = OutputKind(
    "a nearkin report", lambda path: REPORT_MARKER in read_prefix(path, REPORT_MARKER_SEARCH_BYTES)
)


def validate_output(
    path: Path | None, kind: OutputKind, inputs: Iterable[str | os.PathLike[str]] = (), force: bool = False
) -> None:
    """Raise `InputError` if `path` cannot be written, or if writing it would destroy data. Call this before any work.

    `force` allows replacing any file other than `inputs`. An empty file holds no data, and a stream is appended to.
    """
    if path is None:
        return
    if path.is_dir():
        raise InputError(f"The output {path} is a directory. Name a file.")
    if not path.parent.is_dir():
        raise InputError(f"Cannot write {path}: the directory {path.parent} does not exist.")
    if is_stream(path) or not path.exists():
        return
    input_paths = [Path(name).expanduser() for name in inputs]
    if any(input_path.exists() and path.samefile(input_path) for input_path in input_paths):
        raise InputError(f"The output {path} is also an input, which would be lost. Choose another name.")
    if not force and path.stat().st_size > 0 and not kind.is_earlier_output(path):
        raise InputError(
            f"{path} exists and is not recognized as {kind.description}, so its content would be lost. "
            f"Choose another name, or pass {format_parameter('force', True)} to overwrite it."
        )


def write_report_file(path: Path, html: str) -> None:
    with write_atomically(path) as file:
        file.write(html.encode(errors="replace"))
