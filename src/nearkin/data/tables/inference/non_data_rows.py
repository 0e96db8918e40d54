"""Rows that are not data: titles, comments, footnotes, totals, blank rows and repeated headers."""

import re
from collections import Counter
from collections.abc import Iterable
from itertools import islice, pairwise
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from nearkin.data.spelling import fold_case
from nearkin.data.tables.parsing.columns import convert_to_numpy, convert_to_strings, find_blank_cells, is_string_column
from nearkin.data.tables.parsing.missing import MISSING_NUMBERS
from nearkin.data.tables.parsing.numbers import is_number
from nearkin.data.tables.raw_table import RawTable, ReadRequest, Row
from nearkin.runtime.formatting import format_count

MAX_FOOTER_CONTEXT_ROWS = 1000
MAX_FOOTER_CONTEXT_CELLS = 100_000
MIN_UNIQUE_NAME_COUNT = 7  # rows whose first cells must all differ before that column counts as their names
MAX_CATEGORY_WORD_COUNT = 2  # a lone cell with more words is a footnote
SUBTOTAL_SAMPLE_SIZE = 2000
SUM_TOLERANCE = 1e-6

_TOTAL = re.compile(r"((grand ?|sub)?totals?|sum|summe|gesamt|合计|总计):?")
_SUBTOTAL = re.compile(r"(sub[- ]?total|zwischensumme|小计):?", re.IGNORECASE)
_AVERAGE = re.compile(r"(average|avg|mean|median|mittelwert|平均值?):?")
_OTHER_STATISTIC = re.compile(r"(min|max|count|std|st\.? ?dev|sd):?")
_COMMENT = re.compile(r"\s*(#[^\d]|//)")
_COMMENT_IN_FULL_ROW = re.compile(r"\s*(#+|//)\s")  # in a row of the table's width, #ff0000 and #sale are values


class Record(NamedTuple):
    """A row with the number of its first line."""

    line_number: int
    cells: Row


def count_filled_cells(row: Row) -> int:
    return sum(1 for cell in row if cell.strip())


def get_first_word(row: Row) -> str:
    """Return the first cell that is not blank, case-folded."""
    return fold_case(next(filter(str.strip, row), ""))


def is_comment(row: Row, column_count: int | None = None) -> bool:
    pattern = _COMMENT_IN_FULL_ROW if len(row) == column_count else _COMMENT
    return pattern.match(next(filter(str.strip, row), "")) is not None


def is_annotation(row: Row, column_count: int | None = None) -> bool:
    """Return whether `row` is blank, a comment, or a single text cell such as a title."""
    cells = list(islice(filter(str.strip, row), 2))
    return not cells or is_comment(row, column_count) or (len(cells) == 1 and not is_number(cells[0]))


def describe_skipped_rows(count: int, table: RawTable) -> tuple[str, ...]:
    if not count:
        return ()
    return (f"Skipped {format_count(count, table.line_noun)} of comments or totals in {table.source}.",)


def find_blank_rows(table: RawTable) -> np.ndarray:
    return _intersect_masks(map(find_blank_cells, table.columns), len(table))


def drop_repeated_headers(table: RawTable) -> RawTable:
    """Drop the copies of the header that concatenating files leaves."""
    if not table.header or not any(table.header):
        return table
    masks = (
        convert_to_numpy(pc.equal(pc.utf8_lower(pc.utf8_ltrim(convert_to_strings(column), "\ufeff")), name.lower()))
        for name, column in zip(table.header, table.columns, strict=True)
        if name
    )
    return table.select_rows(~_intersect_masks(masks, len(table)))


def drop_subtotals(table: RawTable) -> RawTable:
    """Drop the rows that start with "Subtotal", or with a unique "East Total" directly below "East"."""
    first_column = table.columns[0]
    if not is_string_column(first_column) or not _find_subtotal_names(first_column[:SUBTOTAL_SAMPLE_SIZE].to_pylist()):
        return table
    cells = first_column.to_pylist()
    names = _find_subtotal_names(cells)
    data_rows = table.select_rows(np.array([cell not in names for cell in cells]))
    return data_rows.add_notes(*describe_skipped_rows(len(table) - len(data_rows), table))


def drop_footer(table: RawTable, ragged_records: list[Record], request: ReadRequest) -> tuple[RawTable, list[Record]]:
    """Drop the footnotes and totals at the end of a source.

    `ragged_records` are the rows that are missing from `table` because their cell count is wrong. Return both without
    the footer.
    """
    column_count = len(table.columns)
    row_indices = np.flatnonzero(~find_blank_rows(table))
    if not _ends_in_footer_candidate(_get_last_records(table, row_indices[-2:], ragged_records), column_count):
        return table, ragged_records
    context_size = min(MAX_FOOTER_CONTEXT_ROWS, 2 + MAX_FOOTER_CONTEXT_CELLS // column_count)
    records = _get_last_records(table, row_indices[-context_size:], ragged_records)
    body_size = len(records)
    while _ends_in_footer_candidate(records[max(0, body_size - 2) : body_size], column_count):
        body_size -= 1
    if request.is_for_prediction:
        body_size = _count_input_records(table, records, body_size, request)
    else:
        body_size = _count_labeled_records(records, body_size, column_count, request)
    if body_size == len(records):
        return table, ragged_records
    last_line = records[body_size - 1].line_number
    body = table.select_rows(table.line_numbers <= last_line)
    notes = describe_skipped_rows(len(records) - body_size, table)
    return body.add_notes(*notes), [record for record in ragged_records if record.line_number <= last_line]


def _intersect_masks(masks: Iterable[np.ndarray], row_count: int) -> np.ndarray:
    """Return the conjunction of `masks`, which are not evaluated once it is all False."""
    result = np.ones(row_count, bool)
    for mask in masks:
        result &= mask
        if not result.any():
            break
    return result


def _find_subtotal_names(cells: list[str]) -> set[str]:
    counts = Counter(cells)
    group_totals = {cell for above, cell in pairwise(cells) if cell == f"{above} Total" and counts[cell] == 1}
    return group_totals | set(filter(_SUBTOTAL.fullmatch, counts))


def _get_last_records(table: RawTable, row_indices: np.ndarray, ragged_records: list[Record]) -> list[Record]:
    """Return the rows at `row_indices` and the ragged records, in file order."""
    records = list(ragged_records)
    if len(row_indices):
        tail = table.slice_rows(slice(row_indices[0], row_indices[-1] + 1))
        rows = list(zip(*(convert_to_strings(column).to_pylist() for column in tail.columns), strict=True))
        records += [Record(int(table.line_numbers[row]), list(rows[row - row_indices[0]])) for row in row_indices]
    return sorted(records)


def _ends_in_footer_candidate(records: list[Record], column_count: int) -> bool:
    if len(records) < 2 or column_count < 2:
        return False
    above, last = records[-2:]
    word = get_first_word(last.cells)
    if any(pattern.fullmatch(word) for pattern in (_TOTAL, _AVERAGE, _OTHER_STATISTIC)):
        return True
    # A word or two directly below the table may be a truncated row, or a row with missing values.
    text = " ".join(last.cells)
    is_prose = len(text.split()) > MAX_CATEGORY_WORD_COUNT or text.startswith(("```", "---", "#"))
    return (is_prose or _follows_blank_line(last, above)) and is_annotation(last.cells, column_count)


def _follows_blank_line(record: Record, above: Record) -> bool:
    return record.line_number > above.line_number + 1


def _count_labeled_records(records: list[Record], body_size: int, column_count: int, request: ReadRequest) -> int:
    """Return how many records of a labeled table are data, given that the first `body_size` are."""
    body = [record.cells for record in records[:body_size]]
    first_words = set(map(get_first_word, body))
    starts_with_numbers = is_number(body[-1][0])
    familiar_words = request.known_categories if starts_with_numbers else request.known_categories | first_words
    new_words = {get_first_word(record.cells) for record in records[body_size:]} - familiar_words
    # "Average" is also a grade and "Max" a name, so they need more evidence than "Total" does.
    cannot_be_grades = starts_with_numbers or len(first_words) == body_size >= MIN_UNIQUE_NAME_COUNT
    is_summary = any(map(_TOTAL.fullmatch, new_words)) or (cannot_be_grades and any(map(_AVERAGE.fullmatch, new_words)))

    def is_data(row: Row) -> bool:
        word = get_first_word(row)
        if len(row) < column_count:
            return False
        if word in familiar_words or (not starts_with_numbers and _has_familiar_category(row, body)):
            return True
        is_complete = count_filled_cells(row) >= count_filled_cells(body[-1])
        return not is_summary and bool(_OTHER_STATISTIC.fullmatch(word) or (_AVERAGE.fullmatch(word) and is_complete))

    data_indices = [index for index in range(body_size, len(records)) if is_data(records[index].cells)]
    return data_indices[-1] + 1 if data_indices else body_size


def _has_familiar_category(row: Row, body: list[Row]) -> bool:
    """Return whether a later cell is a string that occurs above it, such as a class. A total has no such cell."""
    return any(
        any(other[index : index + 1] == [cell] for other in body)
        for index, cell in enumerate(row)
        if index > 0 and cell.lower() not in MISSING_NUMBERS and not is_number(cell)
    )


def _count_input_records(table: RawTable, records: list[Record], body_size: int, request: ReadRequest) -> int:
    """Return how many records of input for prediction are data. A row is dropped only if it cannot be data."""
    for index in range(body_size, len(records)):
        record = records[index]
        if len(record.cells) < len(table.columns) or is_comment(record.cells, len(table.columns)):
            return index
        if get_first_word(record.cells) in request.known_categories:
            continue
        is_footnote = is_annotation(record.cells) and _follows_blank_line(record, records[index - 1])
        if is_footnote or _contradicts_or_sums_rows_above(table, record):
            return index
    return len(records)


def _contradicts_or_sums_rows_above(table: RawTable, record: Record) -> bool:
    """Return whether the record has text in a numeric column, or holds the sum of each numeric column above it."""
    row = int(np.searchsorted(table.line_numbers, record.line_number))
    if row == len(table) or table.line_numbers[row] != record.line_number:
        return False  # a ragged record
    are_sums = []
    for index in range(len(table.columns)):
        numbers = table.get_numbers(index)
        values_above = numbers.values[:row][np.isfinite(numbers.values[:row])]
        invalid_mask = np.zeros(len(table), bool) if numbers.invalid_mask is None else numbers.invalid_mask
        if not len(values_above) or invalid_mask[:row].any():
            continue
        if invalid_mask[row]:
            return True
        if np.isfinite(numbers.values[row]):
            is_sum = np.isclose(values_above.sum(dtype=np.float64), numbers.values[row], rtol=SUM_TOLERANCE)
            are_sums.append(len(values_above) > 1 and is_sum)
    return bool(are_sums) and all(are_sums)
