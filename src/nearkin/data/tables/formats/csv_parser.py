"""Parsing chunks of delimited text with `pyarrow.csv`, keeping each row's line number.

Every cell is read as a string, so that 007 and 3.10 keep their spelling until the column's role is known.
"""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from nearkin.data.tables.formats.dialect import Dialect
from nearkin.data.tables.formats.text import MAX_LINE_LENGTH
from nearkin.data.tables.inference.non_data_rows import Record, describe_skipped_rows, is_annotation
from nearkin.data.tables.parsing.columns import convert_to_numpy, make_string_columns
from nearkin.data.tables.raw_table import RawTable, concatenate_tables
from nearkin.runtime.errors import InputError
from nearkin.runtime.formatting import format_count

THREAD_BLOCK_BYTES = 2**21
# A last row of this text is appended to each chunk. It ends up inside a cell exactly if a quote is still open.
_SENTINEL = "\x03\x03"
_LINE_BREAKS = "\n+"


@dataclass
class ParsedChunk:
    table: RawTable
    ragged_records: list[Record]  # the rows with another number of cells
    is_last: bool


@dataclass
class CsvParser:
    """Parses the lines of one file below its header."""

    template: RawTable  # has everything but the rows
    dialect: Dialect
    column_count: int
    line_number: int  # of the next line

    def parse_chunks(self, chunks: Iterable[tuple[str, bool]]) -> Iterator[ParsedChunk]:
        """Parse each (text, is_last). A quoted cell that continues past a chunk is carried over to the next."""
        carried_text = ""
        for chunk, is_last in chunks:
            text = carried_text + self.dialect.normalize_text(chunk)
            table, ragged_records, open_line_number = self._parse_text(text)
            carried_text = ""
            if open_line_number is None:
                self.line_number += text.count("\n")
            else:
                carried_text = text.split("\n", open_line_number - self.line_number)[-1]
                self.line_number = open_line_number
                if is_last or len(carried_text) > MAX_LINE_LENGTH:
                    raise InputError(
                        f"{table.source}, line {open_line_number}: a quote is never closed. Close it or remove it."
                    )
            yield ParsedChunk(table, ragged_records, is_last)

    def _parse_text(self, text: str) -> tuple[RawTable, list[Record], int | None]:
        """Return the regular rows, the ragged rows, and the line of a last row that has an unclosed quote."""
        content = f"{text}{_SENTINEL}{self.dialect.parser_separator * (self.column_count - 1)}\n".encode()
        columns, invalid_rows = self._read_csv(content)
        is_ragged = np.zeros(len(columns[0]) + len(invalid_rows), bool)
        is_ragged[[row.number - 1 for row in invalid_rows]] = True
        line_numbers = self.line_number + _find_line_offsets(content, columns, invalid_rows, is_ragged)
        is_closed = not is_ragged[-1] and columns[0][-1].as_py() == _SENTINEL
        # The last row is the sentinel, or the row that swallowed it.
        regular_line_numbers = line_numbers[:-1][~is_ragged[:-1]]
        columns = [column[: len(regular_line_numbers)] for column in columns]
        if not text.isascii():
            columns = list(map(pc.utf8_trim_whitespace, columns))
        elif any(character in text for character in f" \t{self.dialect.quote}"):  # a quoted cell may end in a newline
            columns = list(map(pc.ascii_trim_whitespace, columns))
        ragged_records = [
            self._split_ragged_row(row.text, int(line_number))
            for row, line_number in zip(invalid_rows, line_numbers[:-1][is_ragged[:-1]], strict=False)
        ]
        table = replace(self.template, columns=columns, line_numbers=regular_line_numbers)
        filled_records = [record for record in ragged_records if any(record.cells)]
        return table, filled_records, None if is_closed else int(line_numbers[-1])

    def _read_csv(self, content: bytes) -> tuple[list[pa.ChunkedArray], list[pyarrow.csv.InvalidRow]]:
        names = [str(index) for index in range(self.column_count)]
        parse_options = pyarrow.csv.ParseOptions(
            delimiter=self.dialect.parser_separator,
            quote_char=self.dialect.quote,
            escape_char=self.dialect.escape or False,
            newlines_in_values=self.dialect.quote.encode() in content or self.dialect.escape is not None,
        )
        convert_options = pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False)
        if len(content) > THREAD_BLOCK_BYTES:
            # Arrow numbers the invalid rows only without threads, so a chunk that has one is parsed again.
            with suppress(pa.ArrowInvalid):
                read_options = pyarrow.csv.ReadOptions(column_names=names, block_size=THREAD_BLOCK_BYTES)
                return pyarrow.csv.read_csv(
                    pa.BufferReader(content), read_options, parse_options, convert_options
                ).columns, []
        invalid_rows = []

        def collect_invalid_row(row: pyarrow.csv.InvalidRow) -> str:
            invalid_rows.append(row)
            return "skip"

        parse_options.invalid_row_handler = collect_invalid_row
        read_options = pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(content) + 1)
        table = pyarrow.csv.read_csv(pa.BufferReader(content), read_options, parse_options, convert_options)
        return table.columns, invalid_rows

    def _split_ragged_row(self, text: str, line_number: int) -> Record:
        cells = [cell.strip() for record in self.dialect.split_records(text) for cell in record.cells]
        return Record(line_number, cells or [text.strip()])


def merge_ragged_records(table: RawTable, ragged_records: list[Record]) -> RawTable:
    """Add the rows that only have extra empty cells, skip comments, and raise `InputError` at any other ragged row."""
    column_count = len(table.columns)
    padded_records = []
    for record in ragged_records:
        cells = record.cells
        if len(cells) >= column_count and not any(cells[column_count:]):
            padded_records.append(record)
        elif not (is_annotation(cells) and cells[0].startswith(("#", "//"))):
            raise InputError(
                f"{table.source}, line {record.line_number} has {format_count(len(cells), 'cell')}, but the table has "
                f"{column_count}. Fix the line, or quote any cell that contains the separator."
            )
    table = table.add_notes(*describe_skipped_rows(len(ragged_records) - len(padded_records), table))
    if not padded_records:
        return table
    padded_table = replace(
        table,
        columns=make_string_columns([record.cells[:column_count] for record in padded_records]),
        line_numbers=np.array([record.line_number for record in padded_records]),
        notes=(),
    )
    table = concatenate_tables([table, padded_table])
    order = np.argsort(table.line_numbers)
    return replace(
        table, columns=[column.take(order) for column in table.columns], line_numbers=table.line_numbers[order]
    )


def _find_line_offsets(
    content: bytes, columns: list[pa.ChunkedArray], invalid_rows: list[pyarrow.csv.InvalidRow], is_ragged: np.ndarray
) -> np.ndarray:
    """Return the zero-based line on which each row starts. Arrow skips empty lines, and a cell may span lines."""
    line_ends = np.flatnonzero(np.frombuffer(content, np.uint8) == ord("\n"))
    nonempty_lines = np.flatnonzero(np.diff(line_ends, prepend=-1) > 1)
    if len(nonempty_lines) == len(is_ragged):
        return nonempty_lines
    line_counts = np.ones(len(is_ragged), np.int64)  # of nonempty lines, per row
    line_counts[is_ragged] += np.array([len(re.findall(_LINE_BREAKS, row.text)) for row in invalid_rows], np.int64)
    for column in columns:
        line_counts[~is_ragged] += convert_to_numpy(pc.count_substring_regex(column, _LINE_BREAKS))
    return nonempty_lines[np.cumsum(line_counts) - line_counts]
