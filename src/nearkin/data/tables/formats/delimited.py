"""CSV, TSV and other delimited text."""

import re
from collections.abc import Iterator
from itertools import chain

import numpy as np

from nearkin.data.tables.formats.csv_parser import CsvParser, merge_ragged_records
from nearkin.data.tables.formats.dialect import (
    Dialect,
    are_single_numbers,
    find_declared_separator,
    get_sample_text,
    infer_dialect,
)
from nearkin.data.tables.formats.table_file import TableFile
from nearkin.data.tables.formats.text import iterate_chunks, resolve_encoding
from nearkin.data.tables.inference.layout import Layout, infer_layout
from nearkin.data.tables.inference.non_data_rows import Record, drop_footer, drop_repeated_headers
from nearkin.data.tables.parsing.numbers import DecimalHints, infer_decimal_separator
from nearkin.data.tables.raw_table import RawTable, ReadRequest

DECIMAL_SAMPLE_CELL_COUNT = 5000
MAX_EMPTY_LINE_FRACTION = 0.4  # with more, the file is double-spaced

_EMPTY_LINE = re.compile("^\n", re.MULTILINE)


def read_delimited(file: TableFile, request: ReadRequest) -> Iterator[RawTable]:
    encoding, notes = resolve_encoding(file, request.options)
    chunks = iterate_chunks(file, encoding)
    text, is_last = next(chunks)
    first_line = text.partition("\n")[0]
    declared_separator = find_declared_separator(first_line)
    if declared_separator:
        text = text.removeprefix(first_line)  # the empty line that remains keeps the line numbers
    sample = get_sample_text(text)
    dialect = infer_dialect(sample, request, declared_separator)
    records = dialect.split_records(dialect.normalize_text(sample))
    layout = infer_layout([record.cells for record in records], str(file), request)
    data_records = records[layout.first_data_row :]
    first_line_number = data_records[0].line_number if data_records else sample.count("\n") + 1
    template = RawTable(
        source=str(file),
        header=layout.header,
        columns=[],
        line_numbers=np.empty(0, np.int64),
        line_noun="line",
        decimal_hints=_infer_decimal_hints(data_records, layout, dialect, request),
        metadata=layout.metadata,
        may_be_one_column=layout.column_count == 2 and _may_be_one_column(sample, request),
    )
    chunks = chain([(text.split("\n", first_line_number - 1)[-1], is_last)], chunks)
    if _are_empty_lines_missing_values(data_records, layout, request):
        chunks = ((_EMPTY_LINE.sub(f"{dialect.quote * 2}\n", chunk), is_last) for chunk, is_last in chunks)
    notes += layout.notes
    for chunk in CsvParser(template, dialect, layout.column_count, first_line_number).parse_chunks(chunks):
        table, ragged_records = chunk.table, chunk.ragged_records
        if chunk.is_last:
            table, ragged_records = drop_footer(table, ragged_records, request)
        yield drop_repeated_headers(merge_ragged_records(table, ragged_records)).add_notes(*notes)
        notes = ()


def _infer_decimal_hints(records: list[Record], layout: Layout, dialect: Dialect, request: ReadRequest) -> DecimalHints:
    rows = [record.cells for record in records if len(record.cells) == layout.column_count]
    cells = chain.from_iterable(rows[: 1 + DECIMAL_SAMPLE_CELL_COUNT // layout.column_count])
    separator = infer_decimal_separator(map(str.strip, cells))
    if dialect.separator != "," or layout.column_count == 1:  # commas between cells contradict a decimal comma
        separator = separator or request.training_decimal_separator
    is_point_default = dialect.separator != ";" and not request.training_decimal_separator
    return DecimalHints(request.options.decimal, separator, is_point_default)


def _may_be_one_column(sample: str, request: ReadRequest) -> bool:
    if request.options.separator or request.options.decimal:
        return False
    return are_single_numbers([line.strip() for line in sample.split("\n") if line.strip()], request.schema)


def _are_empty_lines_missing_values(records: list[Record], layout: Layout, request: ReadRequest) -> bool:
    """Return whether an empty line is a row to predict: in one column, it is how spreadsheets write an empty cell."""
    if not request.is_for_prediction or layout.column_count > 1:
        return False
    return sum(not record.cells for record in records) < MAX_EMPTY_LINE_FRACTION * len(records)
