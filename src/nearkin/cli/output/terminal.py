"""Plain lines, tables and JSON. Users' text is never markup here, and its control characters are never printed."""

import json
import math
import re
import sys
from collections.abc import Iterable, Iterator, Sequence

from rich.cells import cell_len

from nearkin.cli.output.flags import spell_as_flags
lazy from nearkin.data import Dataset

# DEL, the C1 controls, the line and paragraph separators, and the bidirectional controls. JSON does not escape these.
_EXTENDED_CONTROLS = r"\x7f-\x9f\u2028-\u202e\u2066-\u2069"
_EXTENDED_CONTROL_PATTERN = re.compile(f"[{_EXTENDED_CONTROLS}]")
_CONTROL_PATTERN = re.compile(rf"[\x00-\x1f{_EXTENDED_CONTROLS}]")

_JSON_ENCODER = json.JSONEncoder(ensure_ascii=False, allow_nan=False, default=str)

FIELD_TITLE_WIDTH = 9


def replace_control_characters(value: object) -> str:
    return _CONTROL_PATTERN.sub(" ", str(value))


def print_line(line: str = "") -> None:
    print(replace_control_characters(line))


def print_lines(text: str) -> None:
    print("\n".join(map(replace_control_characters, text.rstrip("\n").split("\n"))))


def print_field(title: str, text: str) -> None:
    print_line(f"{title:{FIELD_TITLE_WIDTH}} {text}")


def print_notice(*lines: str) -> None:
    """Print to standard error, with parameter references spelled as flags."""
    for line in lines:
        print(replace_control_characters(spell_as_flags(line)), file=sys.stderr, flush=True)


def print_batch_notes(batches: Iterable[Dataset]) -> Iterator[Dataset]:
    """Yield each batch after printing those of its notes that no earlier batch had."""
    printed_notes: set[str] = set()
    for batch in batches:
        print_notice(*(note for note in batch.notes if note not in printed_notes))
        printed_notes.update(batch.notes)
        yield batch


def encode_json(value: object) -> str:
    """Return valid JSON without control characters. NaN and infinity, which JSON lacks, become null."""
    try:
        text = _JSON_ENCODER.encode(value)
    except ValueError:
        text = _JSON_ENCODER.encode(_replace_non_finite(value))
    return _EXTENDED_CONTROL_PATTERN.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def _replace_non_finite(value: object) -> object:
    if isinstance(value, dict):
        return {key: _replace_non_finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_replace_non_finite, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value


def print_json(value: object) -> None:
    print(encode_json(value))


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]], left_column_count: int = 1) -> None:
    """Print aligned columns without wrapping. Only the first `left_column_count` are left-aligned."""
    lines = [list(map(replace_control_characters, line)) for line in (headings, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        cells = []
        for index, (cell, width) in enumerate(zip(line, widths, strict=True)):
            padding = " " * (width - cell_len(cell))
            cells.append(cell + padding if index < left_column_count else padding + cell)
        print("  ".join(cells).rstrip())
