"""The values of the label column: numbers, or class names that keep their spelling."""

import re
from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from nearkin.data.labels import convert_numeric_labels, convert_text_labels
from nearkin.data.tables.parsing.categories import MISSING_CODE, merge_spellings, parse_categories
from nearkin.data.tables.parsing.columns import DictionaryColumn, is_string_column
from nearkin.data.tables.parsing.numbers import is_number
from nearkin.data.tables.raw_table import RawTable
from nearkin.runtime.errors import InputError, format_parameter
from nearkin.runtime.formatting import format_count, format_value, format_values

MAX_LABEL_LENGTH = 256
MAX_NUMBERED_CLASS_COUNT = 40  # more distinct numbers are a measurement
MIN_UNIQUE_MEASUREMENT_COUNT = 10  # and so are this many, if most occur only once
MAX_STORED_CLASS_COUNT = 1000
MAX_MISSING_LABEL_FRACTION = 0.05  # a more frequent "none" or "-" among numbers is a class
SAMPLE_SIZE = 100_000

_CODE = "^(0[0-9]+|[0-9]{16,})$"  # parsing would lose the zeros of 007, or the last digits of a long code
_VERSION = re.compile(r"[1-9][0-9]*(\.[1-4]?[0-9])?")  # a measurement soon has a value such as 3.05 or 3.75
_ZERO_PADDED_FRACTION = re.compile(r"-?[0-9]+[.,][0-9]*[1-9]0+")


class Labels(NamedTuple):
    y: np.ndarray  # the labels of the rows in `labeled_mask`
    labeled_mask: np.ndarray
    notes: list[str]


def read_labels(table: RawTable, index: int, is_verbatim: bool, training_spellings: tuple[str, ...] = ()) -> Labels:
    """Parse the label column. If `is_verbatim`, every distinct cell that is not blank is a class."""
    if not is_verbatim and _has_numeric_labels(table, index, training_spellings):
        remedy = f"Fix the cell, or pass {_format_categorical_option(table, index)} to make each value a class."
        values = table.get_valid_numbers(index, remedy=remedy).values
        labeled_mask = np.isfinite(values)
        labels = Labels(convert_numeric_labels(values[labeled_mask]), labeled_mask, [])
    else:
        labels = _read_class_names(table, index, is_verbatim)
    if not labels.labeled_mask.all():
        labels.notes.append(_describe_unlabeled_rows(table, index, labels.labeled_mask))
    return labels


def get_label_spellings(table: RawTable, index: int, y: np.ndarray) -> tuple[str, ...]:
    """Return the classes as the file spells them, or () if they are very many or may be a regression target."""
    if y.dtype.kind != "U" and len(np.unique(y)) > min(MAX_NUMBERED_CLASS_COUNT, len(y) / 2):
        return ()
    column = table.get_dictionary(index)
    return tuple(parse_categories(column).categories) if len(column.values) <= MAX_STORED_CLASS_COUNT else ()


def _has_numeric_labels(table: RawTable, index: int, training_spellings: tuple[str, ...]) -> bool:
    spellings = _get_number_spellings(table, index)
    if _has_codes(table, index) or _are_versions(spellings) or _are_versions(training_spellings):
        return False
    numbers = table.get_numbers(index)
    sample = numbers.finite_values[:SAMPLE_SIZE]
    distinct_count = len(np.unique(sample))
    is_measurement = distinct_count > MAX_NUMBERED_CLASS_COUNT or distinct_count >= max(
        MIN_UNIQUE_MEASUREMENT_COUNT, len(sample) / 2
    )
    if is_measurement and numbers.invalid_count < numbers.valid_count:
        return True  # so that a cell such as <1.0 is reported, and does not turn every number into a class
    if numbers.invalid_count or _has_missing_value_as_class(table, index):
        return False
    _validate_unique_spellings(table, index, spellings)
    return True


def _read_class_names(table: RawTable, index: int, is_verbatim: bool) -> Labels:
    dictionary = table.get_dictionary(index)
    original = parse_categories(dictionary, set(dictionary.values.to_pylist()) - {""} if is_verbatim else ())
    column = original if is_verbatim else merge_spellings(original, is_label=True)
    if max(map(len, column.categories), default=0) > MAX_LABEL_LENGTH:
        raise InputError(
            f"{table.source} has a label of over {MAX_LABEL_LENGTH} characters. "
            f"Check {format_parameter('label')}, and the quotes in the file."
        )
    notes = []
    if merged := sorted(set(original.categories) - set(column.categories)):
        notes.append(
            f"Merged the labels {format_values(merged)} with other spellings of them. "
            f"{_format_categorical_option(table, index)} keeps them apart."
        )
    labeled_mask = column.codes != MISSING_CODE
    return Labels(convert_text_labels(column.categories)[column.codes[labeled_mask]], labeled_mask, notes)


def _describe_unlabeled_rows(table: RawTable, index: int, labeled_mask: np.ndarray) -> str:
    row = int(labeled_mask.argmin())
    count = format_count(int(np.count_nonzero(~labeled_mask)), "row")
    note = f"Left out {count} of {table.source} with no label (first: {table.format_location(row)})."
    if cell := table.get_cell(row, index):
        note += f" {_format_categorical_option(table, index)} makes {format_value(cell)} a class."
    return note


def _format_categorical_option(table: RawTable, index: int) -> str:
    return format_parameter("categorical", table.get_header_name(index) or index)


def _has_codes(table: RawTable, index: int) -> bool:
    if not is_string_column(table.columns[index]):
        return False
    return bool(pc.any(pc.match_substring_regex(table.get_dictionary(index).values, _CODE)).as_py())


def _get_number_spellings(table: RawTable, index: int) -> set[str]:
    """Return the distinct cells that are numbers, or an empty set if they are too many to be classes."""
    if not is_string_column(table.columns[index]):
        return set()
    values = table.get_dictionary(index).values
    return set(filter(is_number, values.to_pylist())) if len(values) <= MAX_STORED_CLASS_COUNT else set()


def _are_versions(spellings: Collection[str]) -> bool:
    """Return whether the digits after the point are a counter, as 3.10 shows beside 3.1 or 3.9."""
    if not all(map(_VERSION.fullmatch, spellings)):
        return False
    return any(
        spelling[:-1] in spellings or (spelling.endswith(".10") and spelling.replace(".10", ".9") in spellings)
        for spelling in filter(_ZERO_PADDED_FRACTION.fullmatch, spellings)
    )


def _validate_unique_spellings(table: RawTable, index: int, spellings: set[str]) -> None:
    for spelling in sorted(filter(_ZERO_PADDED_FRACTION.fullmatch, spellings)):
        if spelling.rstrip("0") in spellings:
            raise InputError(
                f"{table.source} has the labels {format_value(spelling.rstrip('0'))} and {format_value(spelling)}. If "
                f"they are two classes, pass {_format_categorical_option(table, index)}. Otherwise spell them alike."
            )


def _has_missing_value_as_class(table: RawTable, index: int) -> bool:
    """Return whether a cell such as "none" or "-" is a class, as in the labels 1, 2 and none."""
    numbers = table.get_numbers(index)
    if len(table) - numbers.valid_count <= MAX_MISSING_LABEL_FRACTION * len(table):
        return False
    other_cells = DictionaryColumn.from_column(table.columns[index].filter(np.isnan(numbers.values)))
    return bool(parse_categories(other_cells).categories)
