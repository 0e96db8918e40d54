"""Where a table starts among the first rows of a file, and how many columns it has."""

import re
from collections import Counter
from dataclasses import dataclass, field, replace

from nearkin.data.options import Options
from nearkin.data.spelling import normalize_whitespace
from nearkin.data.tables.inference.header import is_header
from nearkin.data.tables.inference.names import is_label_name
from nearkin.data.tables.inference.non_data_rows import count_filled_cells, get_first_word, is_annotation
from nearkin.data.tables.parsing.columns import find_blank_cells
from nearkin.data.tables.raw_table import ColumnMetadata, RawTable, ReadRequest, Row
from nearkin.runtime.errors import InputError
from nearkin.runtime.formatting import format_count, format_values

SAMPLE_ROW_COUNT = 300
MAX_COLUMN_COUNT = 100_000
MAX_TITLE_ROW_COUNT = 50
MAX_LEGEND_FILL_FRACTION = 0.5

_UNIT_CELL = re.compile(r"[(\[]\D.*[)\]]|[-–%$€£¥]+")
_ORANGE_TYPE = re.compile(r"|[cdst]|continuous|discrete|string|text|time|\S+( \S+)+")  # or a list of categories
_ORANGE_FLAG = re.compile(r"|[cimw]|class|ignore|meta|weight")


@dataclass(frozen=True)
class Layout:
    first_data_row: int  # an index into the sampled rows
    column_count: int
    header: Row | None
    notes: tuple[str, ...] = ()
    metadata: dict[int, ColumnMetadata] = field(default_factory=dict)


def infer_layout(rows: list[Row], source: str, request: ReadRequest) -> Layout:
    """Infer the layout from the first `rows` of a file, which may be blank or ragged."""
    row_indices = [index for index, row in enumerate(rows) if any(map(str.strip, row))]
    if not row_indices:
        raise InputError(f"{source} is empty.")
    filled_rows = [rows[index] for index in row_indices]
    column_count = _infer_column_count(filled_rows, source)
    if filled_rows[0][0] == "#" and len(filled_rows[0]) == column_count + 1:  # numpy.savetxt's header
        filled_rows[0] = filled_rows[0][1:]
    top, has_header = _find_top_row(filled_rows, column_count, request)
    notes: tuple[str, ...] = (f"Skipped {format_count(top, 'line')} above the table in {source}.",) if top else ()
    if not has_header:
        if request.schema is None and request.options.header is not False:
            notes += ("Found no header, so the columns are numbered from 0.",)
        # Without a title, blank rows at the top are data rows whose values are all missing.
        return Layout(row_indices[top] if top else 0, column_count, None, notes)
    header = _build_header(filled_rows[top:], column_count, source)
    layout = Layout(row_indices[top] + 1, len(header), header, notes)
    if metadata := _parse_orange_header(rows[layout.first_data_row : layout.first_data_row + 2]):
        return replace(layout, first_data_row=layout.first_data_row + 2, metadata=metadata)
    if [_is_unit_row(row) for row in filled_rows[top + 1 : top + 3]] == [True, False]:
        note = f"Skipped the line of units under the header in {source}."
        return replace(layout, first_data_row=row_indices[top + 1] + 1, notes=(*notes, note))
    return layout


def crop_columns(table: RawTable, options: Options) -> RawTable:
    """Drop the unused columns at the edges, and a legend to the right of an unused column."""
    used_columns = table.find_used_columns()
    stop = used_columns.stop
    for index in reversed(used_columns):
        if table.is_unused_column(index):
            stop = index
        elif not _may_be_legend(table, index, options):
            break
    legend_names = [table.names[index] for index in range(stop, used_columns.stop) if not table.is_unused_column(index)]
    if legend_names:
        table = table.add_notes(f"Left out {format_values(legend_names)} (beside the table).")
    index_columns = range(table.positional_column_count, len(table.columns))
    return table.select_columns([*range(used_columns.start, stop), *index_columns])


def _may_be_legend(table: RawTable, index: int, options: Options) -> bool:
    name = table.names[index]
    if is_label_name(name) or name in (options.label, *options.keep):
        return False
    return (~find_blank_cells(table.columns[index])).mean() <= MAX_LEGEND_FILL_FRACTION


def _infer_column_count(rows: list[Row], source: str) -> int:
    """Return the most frequent row length. A tie goes to the later rows, since titles come first."""
    candidates = [row for row in rows if not is_annotation(row)] or rows
    [(column_count, _)] = Counter(map(len, reversed(candidates))).most_common(1)
    if column_count > MAX_COLUMN_COUNT:
        raise InputError(
            f"{source} has {column_count:,} columns, and the limit is {MAX_COLUMN_COUNT:,}. Save it as NPY."
        )
    return column_count


def _find_top_row(rows: list[Row], column_count: int, request: ReadRequest) -> tuple[int, bool]:
    """Return the index of the table's first row, and whether that row is a header."""
    fill_counts = [
        0 if len(row) != column_count and is_annotation(row) else count_filled_cells(row[:column_count])
        for row in rows[:MAX_TITLE_ROW_COUNT]
    ]
    # The header and the first data rows may have blank cells, so go up from the fullest row to a header or a title.
    top = fill_counts.index(max(fill_counts))
    while request.options.header is False or not is_header(rows[top:], column_count, request):
        if top == 0 or _is_title(rows[top - 1], column_count, request):
            return top, bool(request.options.header)
        top -= 1
    return top, True


def _is_title(row: Row, column_count: int, request: ReadRequest) -> bool:
    return is_annotation(row, column_count) and get_first_word(row) not in request.known_categories


def _build_header(rows: list[Row], column_count: int, source: str) -> Row:
    """Return the column names, given the header row and the rows below it."""
    header = [normalize_whitespace(cell) for cell in rows[0]]
    data_rows = rows[1:]
    if len(header) == column_count - 1 and any(row[-1].strip() for row in data_rows):
        if len({row[0] for row in data_rows}) < len(data_rows):
            raise InputError(
                f"{source} names {len(header)} columns, but its rows have {column_count} cells. Fix the header."
            )
        return ["", *header]  # R writes no name above its row names
    if any(header[column_count:]):
        return header
    return (header + [""] * column_count)[:column_count]


def _is_unit_row(row: Row) -> bool:
    return all(_UNIT_CELL.fullmatch(cell.strip()) for cell in row if cell.strip())


def _parse_orange_header(rows: list[Row]) -> dict[int, ColumnMetadata]:
    """Parse the rows of types and flags that follow the names in Orange's format. Return {} for any other rows."""
    if len(rows) < 2:
        return {}
    types = [cell.strip() for cell in rows[0]]
    flags = [cell.strip() for cell in rows[1]]
    if not (all(map(_ORANGE_TYPE.fullmatch, types)) and all(map(_ORANGE_FLAG.fullmatch, flags))):
        return {}
    if "class" not in flags and {"discrete", "continuous"}.isdisjoint(types):
        return {}  # single letters may be data
    flags += [""] * len(types)
    return {
        index: ColumnMetadata(
            is_label=flags[index] in ("c", "class"),
            is_categorical=column_type in ("d", "discrete") or " " in column_type,
            is_ignored=flags[index] not in ("", "c", "class"),
        )
        for index, column_type in enumerate(types)
    }
