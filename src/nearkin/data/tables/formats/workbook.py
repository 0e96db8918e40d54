"""Excel and OpenDocument workbooks, read by calamine."""

import io
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
lazy import python_calamine as calamine

from nearkin.data.spelling import NO_MATCH, fold_punctuation, match_spellings
from nearkin.data.streams import ZIP_ERRORS, translate_errors
from nearkin.data.tables.formats.table_file import TableFile
from nearkin.data.tables.formats.workbook_xml import CellRange, WorkbookArchive
from nearkin.data.tables.inference.layout import MAX_TITLE_ROW_COUNT, SAMPLE_ROW_COUNT, infer_layout
from nearkin.data.tables.inference.non_data_rows import count_filled_cells, drop_footer, drop_repeated_headers
from nearkin.data.tables.parsing.numbers import DecimalHints, infer_decimal_separator
from nearkin.data.tables.raw_table import RawTable, ReadRequest, Row
from nearkin.runtime.errors import InputError, format_parameter
from nearkin.runtime.formatting import format_value, format_values

type Sheet = list[list[Any]]  # rows of str, float, bool and date cells; an empty cell is ""

SAMPLE_CELL_COUNT = 10_000
MAX_INTEGER = 1e18


def read_workbook(file: TableFile, request: ReadRequest) -> Iterator[RawTable]:
    sheets = _read_sheets(file, request.options.sheet)
    name = _choose_sheet(sheets, file, request)
    sheet = sheets[name]
    sample = sheet[: min(SAMPLE_ROW_COUNT, 10 + MAX_TITLE_ROW_COUNT + SAMPLE_CELL_COUNT // len(sheet[0]))]
    layout = infer_layout(list(map(_format_cells, sample)), str(file), request)
    first_row = layout.first_data_row
    while layout.header is None and all(cell == "" for cell in sheet[first_row]):  # a margin above the table
        first_row += 1
    if first_row >= len(sheet):
        return
    strings = (cell for row in sheet[:SAMPLE_ROW_COUNT] for cell in row if isinstance(cell, str))
    decimal_separator = infer_decimal_separator(strings) or request.training_decimal_separator
    notes = (f"Read the sheet {format_value(name)} of {file}.",) if len(sheets) > 1 else ()
    table = RawTable(
        source=str(file),
        header=layout.header,
        columns=[_make_column(cells) for cells in zip(*sheet[first_row:], strict=True)],
        line_numbers=np.arange(first_row, len(sheet)) + 1,
        notes=(*notes, *layout.notes),
        decimal_hints=DecimalHints(request.options.decimal, decimal_separator),
        metadata=layout.metadata,
    )
    table, _ = drop_footer(table, [], request)
    yield drop_repeated_headers(table)


def _read_sheets(file: TableFile, sheet_name: str | None) -> dict[str, Sheet]:
    """Return the sheet `sheet_name`, or by default every visible sheet."""
    content = file.read_bytes()
    errors: Any = (calamine.CalamineError, SyntaxError, *ZIP_ERRORS)  # XML errors are syntax errors
    with translate_errors(errors, f"{file} is a corrupt or encrypted workbook", "Save it again, or as CSV."):
        archive = WorkbookArchive(content, str(file))
        archive.validate_size()
        with calamine.CalamineWorkbook.from_filelike(io.BytesIO(content)) as workbook:
            if sheet_name is None:
                names = [
                    sheet.name
                    for sheet in workbook.sheets_metadata
                    if sheet.visible == calamine.SheetVisibleEnum.Visible
                ]
            else:
                names = [_find_sheet_name(workbook.sheet_names, sheet_name, file)]
            return {name: _read_sheet(workbook, archive, name) for name in names}


def _find_sheet_name(names: list[str], requested: str, file: TableFile) -> str:
    [index] = match_spellings([requested], names)
    if index == NO_MATCH:
        raise InputError(f"{file} has no sheet {format_value(requested)}. It has {format_values(names)}.")
    return names[index]


def _read_sheet(workbook: calamine.CalamineWorkbook, archive: WorkbookArchive, name: str) -> Sheet:
    """Return a sheet's cells. A cell that is merged over several rows is repeated in each."""
    sheet = workbook.get_sheet_by_name(name, load_merged_cells=False).to_python(skip_empty_area=False)
    if not any("" in row for row in sheet) or not archive.may_have_merged_cells:  # asking parses the sheet again
        return sheet
    ranges: list[CellRange]
    try:
        ranges = workbook.get_sheet_by_name(name, load_merged_cells=True).merged_cell_ranges or []
    except calamine.MergedCellsNotSupported:
        ranges = archive.find_opendocument_merged_ranges(name)
    for (top, left), (bottom, right) in ranges:
        if left == right < len(sheet[0]):
            for row in sheet[top + 1 : bottom + 1]:
                row[left] = sheet[top][left]
    return sheet


def _choose_sheet(sheets: dict[str, Sheet], file: TableFile, request: ReadRequest) -> str:
    """Return the only sheet that holds a table, or the only one that has the required columns."""
    samples = {name: list(map(_format_cells, sheet[:MAX_TITLE_ROW_COUNT])) for name, sheet in sheets.items()}
    names = [name for name, rows in samples.items() if any(map(count_filled_cells, rows))]
    if not names:
        raise InputError(f"{file} is empty.")
    names = [name for name in names if _has_table(samples[name])] or names
    names = [name for name in names if _has_required_columns(samples[name], request)] or names
    if len(names) > 1:
        raise InputError(
            f"{file} has tables on the sheets {format_values(names)}. Choose one with {format_parameter('sheet')}."
        )
    return names[0]


def _has_table(rows: list[Row]) -> bool:
    """Return whether at least two rows have at least two filled cells."""
    return sum(count_filled_cells(row) > 1 for row in rows) > 1


def _has_required_columns(rows: list[Row], request: ReadRequest) -> bool:
    """Return whether some row names all of the training features or, when there is no schema yet, the label."""
    required = [column.name for column in request.schema.features] if request.schema else [str(request.options.label)]
    keys = set(map(fold_punctuation, required))
    return any(keys <= set(map(fold_punctuation, row)) for row in rows)


def _make_column(cells: Sequence[Any]) -> pa.ChunkedArray:
    if not all(type(cell) is float or cell == "" for cell in cells):
        return pa.chunked_array([_format_cells(cells)], pa.string())
    numbers = pa.chunked_array([[None if cell == "" else cell for cell in cells]], pa.float64())
    with suppress(pa.ArrowInvalid):  # unless all are integers
        return numbers.cast(pa.int64())
    return numbers


def _format_cells(cells: Sequence[Any]) -> Row:
    return [cell.strip() if isinstance(cell, str) else _format_cell(cell) for cell in cells]


def _format_cell(cell: object) -> str:
    if not isinstance(cell, float):
        return str(cell).upper() if isinstance(cell, bool) else str(cell)
    if cell.is_integer() and abs(cell) < MAX_INTEGER:
        return str(int(cell))
    # A fourth decimal keeps 1.234 from being read as a thousand if other cells are strings with decimal commas.
    text = repr(cell)
    return f"{text}0" if text[-4:-3] == "." else text
