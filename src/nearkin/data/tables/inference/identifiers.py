"""Columns that identify rows. As a feature, an identifier leaks the label whenever the file is sorted by it."""

import numpy as np

from nearkin.data.spelling import split_words
from nearkin.data.tables.inference.names import get_name_stem, is_identifier_name, is_key_name
from nearkin.data.tables.raw_table import RawTable
from nearkin.data.task import REGRESSION_WORDS

MIN_NAMED_DISTINCT_FRACTION = 0.5
MIN_KEY_DISTINCT_FRACTION = 0.9
MIN_KEY_ROW_COUNT = 20
MIN_LONG_RUN_LENGTH = 50  # this many consecutive integers are not a measurement by chance
MIN_COUNTER_LENGTH = 5
MIN_SERIAL_NUMBER = 10_000
MIN_INCREASING_FRACTION = 0.75
SAMPLE_SIZE = 100


def is_identifier_column(table: RawTable, index: int) -> bool:
    """Return whether the column's name or its integers show that it identifies the rows."""
    numbers = table.get_numbers(index)
    if has_identifier_header(table, index):
        if numbers.invalid_count:
            return len(table.get_dictionary(index).values) > MIN_NAMED_DISTINCT_FRACTION * len(table)
        return _count_distinct_integers(numbers.finite_values) > MIN_NAMED_DISTINCT_FRACTION * len(table)
    if numbers.invalid_count or not numbers.valid_count:
        return False
    values = numbers.finite_values
    if is_key_name(table.names[index]) and _are_nearly_unique(values, MIN_KEY_ROW_COUNT):
        return True
    if index > 0:
        return len(values) >= MIN_LONG_RUN_LENGTH and _is_counter(values)
    if _is_run_of_integers(values):
        return True
    name = table.names[index]
    if get_name_stem(name) is not None:  # a numbered name, or none
        return _are_serial_numbers(values, MIN_INCREASING_FRACTION)
    return REGRESSION_WORDS.isdisjoint(split_words(name)) and _are_serial_numbers(values, 1.0)


def has_identifier_header(table: RawTable, index: int) -> bool:
    """Return whether the name is an identifier's, or is the blank first name that pandas and R write."""
    if table.header is None:
        return False
    return is_identifier_name(table.names[index]) or (index == 0 and not table.header[0])


def _count_distinct_integers(values: np.ndarray) -> int:
    """Return the number of distinct values, or 0 if any is not an integer."""
    return len(np.unique(values)) if (values % 1 == 0).all() else 0


def _are_nearly_unique(values: np.ndarray, min_count: int) -> bool:
    return len(values) >= min_count and _count_distinct_integers(values) >= MIN_KEY_DISTINCT_FRACTION * len(values)


def _is_counter(values: np.ndarray) -> bool:
    """Return whether the values are 0, 1, 2, ... or 1, 2, 3, ..."""
    return values[:2].tolist() in ([0, 1], [1, 2]) and bool((np.diff(values.astype(np.float64)) == 1).all())


def _is_run_of_integers(values: np.ndarray) -> bool:
    """Return whether the values are a short counter, or a long range of integers in any order."""
    if len(values) < MIN_LONG_RUN_LENGTH:
        return len(values) >= MIN_COUNTER_LENGTH and _is_counter(values)
    return float(values.max()) - float(values.min()) + 1 == len(values) == _count_distinct_integers(values)


def _are_serial_numbers(values: np.ndarray, min_increasing_fraction: float) -> bool:
    """Return whether the values are large, nearly unique integers that increase from row to row."""
    if np.median(values[:SAMPLE_SIZE]) < MIN_SERIAL_NUMBER or not _are_nearly_unique(values, MIN_LONG_RUN_LENGTH):
        return False
    return bool(np.mean(values[1:] > values[:-1]) >= min_increasing_fraction)
