"""Comparison of a column's values with their distribution in the training data."""

import numpy as np

from nearkin.data.schema import Column, Schema
from nearkin.data.spelling import NO_MATCH, match_spellings
from nearkin.data.tables.parsing.categories import parse_categories
from nearkin.data.tables.parsing.columns import find_blank_cells
from nearkin.data.tables.raw_table import RawTable
from nearkin.runtime.formatting import format_value, format_values

SAMPLE_SIZE = 1000
QUANTILE_COUNT = 9
EDGE_COLUMN_COUNT = 16
MIN_EVIDENCE_ROW_COUNT = 5  # fewer values may all be integers, or all look like classes, by chance
MIN_RESCALING_FACTOR = 5
MIN_SHRINK_FACTOR = 20


def is_edge_column(index: int, column_count: int) -> bool:
    """Return whether the column is near either end, where a shift of all columns by one shows."""
    return min(index, column_count - 1 - index) < EDGE_COLUMN_COUNT


def compute_quantiles(values: np.ndarray) -> tuple[float, ...]:
    """Return evenly spaced quantiles of a sample of the finite `values`, from the minimum to the maximum."""
    sample = np.sort(values[:: 1 + len(values) // SAMPLE_SIZE].astype(np.float64))
    if not len(sample):
        return ()
    return tuple(sample[np.arange(QUANTILE_COUNT) * (len(sample) - 1) // (QUANTILE_COUNT - 1)].tolist())


def is_mismatch(table: RawTable, index: int, expected: Column, classes: tuple[str, ...]) -> bool:
    """Return whether the column at `index` is implausible as the training column `expected`."""
    column = parse_categories(table.get_dictionary(index), expected.categories)
    present_count = column.counts.sum()
    if not present_count:
        return expected.is_feature
    if expected.categories:
        is_unknown = np.array(match_spellings(column.categories, expected.categories)) == NO_MATCH
        return bool(2 * column.counts[is_unknown].sum() > present_count)
    values = table.get_numbers(index, expected.unit).finite_values.astype(np.float64)
    if 2 * len(values) < present_count:
        return expected.role == "number" or bool(expected.quantiles)
    if len(values) >= MIN_EVIDENCE_ROW_COUNT and NO_MATCH not in match_spellings(column.categories, classes):
        # Every value is a class, which is implausible unless the training column had such values too.
        inner_quantiles = [f"{value:g}" for value in expected.quantiles[1:-1]]
        return all(match == NO_MATCH for match in match_spellings(inner_quantiles, classes))
    return bool(expected.quantiles) and _are_implausible_numbers(values, np.array(expected.quantiles))


def are_distinct_integers(table: RawTable, index: int) -> bool:
    values = table.get_numbers(index).values
    return bool((values % 1 == 0).all()) and len(np.unique(values)) == len(values)


def describe_drift(table: RawTable, schema: Schema, column_indices: dict[str, int]) -> list[str]:
    """Return notes on the features that are entirely missing, or that seem to be in another unit."""
    empty_names = []
    notes = []
    for column in schema.features:
        index = column_indices[column.name]
        if _is_empty(table, index, column):
            empty_names.append(column.name)
        elif column.role == "number" and column.quantiles:
            values = table.get_numbers(index, column.unit).finite_values.astype(np.float64)
            if _is_rescaled(values, np.array(column.quantiles)):
                notes.append(
                    f"The column {format_value(column.name)} of {table.source} is typically {np.median(values):g}, but "
                    f"was {column.quantiles[0]:g} to {column.quantiles[-1]:g} in training. Check its unit."
                )
    if empty_names:
        notes.append(f"{table.source} has only missing values in {format_values(empty_names)}.")
    return notes


def _are_implausible_numbers(values: np.ndarray, quantiles: np.ndarray) -> bool:
    is_implausible = np.abs(values - np.clip(values, quantiles[0], quantiles[-1])) > np.ptp(quantiles) / 2
    is_integer = values % 1 == 0
    if (quantiles % 1 == 0).all():
        is_implausible |= ~is_integer
    elif is_integer.all() and len(np.unique(values)) >= MIN_EVIDENCE_ROW_COUNT:
        return True
    return bool(is_implausible.mean() > 0.5)


def _is_empty(table: RawTable, index: int, column: Column) -> bool:
    if column.role == "number":
        return not table.get_numbers(index, column.unit).valid_count
    if column.role == "text":
        return bool(find_blank_cells(table.columns[index]).all())
    return not parse_categories(table.get_dictionary(index), column.categories).categories


def _is_rescaled(values: np.ndarray, quantiles: np.ndarray) -> bool:
    low, high = quantiles[0], quantiles[-1]
    median = np.median(values)
    if low == high:
        return False
    if not low - (high - low) <= median <= high + (high - low):  # such as days for years, or Fahrenheit for Celsius
        return True
    if low > 0 and 0 < MIN_RESCALING_FACTOR * median < low:
        return True
    # Years for days, where the training range starts at 0 and so includes the new values.
    training_size = np.median(np.abs(quantiles))
    return len(values) >= MIN_EVIDENCE_ROW_COUNT and 0 < MIN_SHRINK_FACTOR * np.abs(values).max() < training_size
