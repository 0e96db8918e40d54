"""JSON Lines: one object per line.

Python's `json` parses it, because Arrow's parser rejects the NaN that Python writes, and columns of mixed types.
"""

import json
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
lazy import pandas as pd

from nearkin.data.tables.formats.arrow import read_dataframe
from nearkin.data.tables.formats.table_file import TableFile
from nearkin.data.tables.formats.text import iterate_chunks, resolve_encoding
from nearkin.data.tables.inference.layout import MAX_COLUMN_COUNT
from nearkin.data.tables.raw_table import RawTable, ReadRequest
from nearkin.runtime.errors import InputError

MAX_CELL_COUNT = 2**28


def read_json_lines(file: TableFile, request: ReadRequest) -> Iterator[RawTable]:
    encoding, notes = resolve_encoding(file, request.options)
    lines = (line for text, _ in iterate_chunks(file, encoding) for line in text.removesuffix("\n").split("\n"))
    objects = {number: _parse_object(line, file, number) for number, line in enumerate(lines, 1) if line.strip()}
    key_count = len({key for parsed in objects.values() for key in parsed})
    if key_count > MAX_COLUMN_COUNT or key_count * len(objects) > MAX_CELL_COUNT:
        raise InputError(
            f"{file} has {len(objects):,} objects with {key_count:,} distinct keys. The limits are "
            f"{MAX_COLUMN_COUNT:,} keys and {MAX_CELL_COUNT:,} cells."
        )
    if key_count:
        table = next(read_dataframe(pd.DataFrame(objects.values(), dtype=object), request, str(file)))
        yield replace(table, line_numbers=np.array(list(objects)), line_noun="line", notes=notes)


def _parse_object(line: str, file: TableFile, line_number: int) -> dict[str, object]:
    problem = f"{file}, line {line_number} is not valid JSON Lines, which has one object per line"
    try:
        parsed = json.loads(line)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{problem} ({getattr(error, 'msg', 'too large or too deep')}).") from error
    if not isinstance(parsed, dict):
        raise InputError(f"{problem}.")
    return parsed
