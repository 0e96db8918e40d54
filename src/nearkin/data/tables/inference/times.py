"""Columns of dates and times, and whether one of them orders the rows."""

import numpy as np

from nearkin.data.tables.inference.names import is_date_name, is_time_axis_name
from nearkin.data.tables.parsing.categories import MISSING_CODE, parse_categories
from nearkin.data.tables.parsing.missing import MISSING_NUMBERS
from nearkin.data.tables.parsing.times import DATE, TIME_OF_DAY, parse_times
from nearkin.data.tables.raw_table import RawTable
from nearkin.runtime.errors import format_parameter

SAMPLE_SIZE = 1000
MIN_SERIES_ROW_COUNT = 20
MIN_STEP_COUNT = 8
MIN_NUMERIC_STEP_COUNT = 30
MIN_ORDERED_FRACTION = 0.9  # allows several series, one after another
MAX_MISSING_FRACTION = 0.05
# Excel's serial days (1927 to 2119), YYYYMMDD, and Unix time in seconds and in milliseconds.
NUMERIC_DATE_RANGES = ((10_000, 80_000), (19_000_101, 21_001_231), (10**8, 5 * 10**9), (10**11, 5 * 10**12))
RECENT_SERIAL_DATE_RANGE = (36_526, 49_310)  # the years 2000 to 2034


def is_date_column(table: RawTable, index: int) -> bool:
    """Return whether the cells are written dates, or are numeric dates under a name such as order_date."""
    numbers = table.get_numbers(index)
    if numbers.invalid_count:
        return all(map(DATE.fullmatch, _sample_strings(table, index)))
    if not numbers.valid_count or not is_date_name(table.names[index]):
        return False
    values = numbers.finite_values
    return any(low <= values.min() and values.max() <= high for low, high in NUMERIC_DATE_RANGES)


def may_be_serial_dates(table: RawTable, index: int) -> bool:
    """Return whether the values are integers that Excel would show as recent dates. Only a name could confirm it."""
    values = table.get_numbers(index).finite_values
    low, high = RECENT_SERIAL_DATE_RANGE
    return len(values) > 1 and bool(low <= values.min() < values.max() <= high and (values % 1 == 0).all())


def is_time_of_day_column(table: RawTable, index: int) -> bool:
    if not table.get_numbers(index).invalid_count:
        return False
    return all(map(TIME_OF_DAY.fullmatch, _sample_strings(table, index)))


def infer_time_column(table: RawTable, candidates: list[int]) -> tuple[int, np.ndarray] | None:
    """Return the first candidate by which the rows are sorted, in either direction, and each row's time."""
    if len(table) < MIN_SERIES_ROW_COUNT:
        return None
    for index in candidates:
        if is_date_column(table, index):
            times = _read_if_ordered(table, index, MIN_ORDERED_FRACTION, MIN_STEP_COUNT)
        elif is_time_of_day_column(table, index) or _is_numeric_time_axis(table, index):
            times = _read_if_ordered(table, index, 1.0, MIN_NUMERIC_STEP_COUNT)  # these may be cyclic or durations
        else:
            continue
        if times is not None:
            return index, times
    return None


def read_times(table: RawTable, index: int) -> np.ndarray:
    """Return each row's time from a column that the user named. Raise `InputError` if any is missing or ambiguous."""
    readings = _parse_readings(table, index)
    times = max(readings, key=_compute_ordered_fraction)
    problem = f"is not a date, a time or a number, which {format_parameter('time')} needs in every row."
    table.validate_cells(index, np.isnan(times), problem)
    if _compute_ordered_fraction(times) < MIN_ORDERED_FRACTION:
        is_ambiguous = np.argsort(readings[0], stable=True) != np.argsort(readings[-1], stable=True)
        if is_ambiguous.any():
            problem = "may have the day or the month first. Write the dates as YYYY-MM-DD."
            table.validate_cells(index, readings[0] != readings[-1], problem)
    return times


def _sample_strings(table: RawTable, index: int) -> list[str]:
    """Return some distinct cells that are not missing, or [""] if there are none."""
    values = table.get_dictionary(index).values[:SAMPLE_SIZE].to_pylist()
    return [value for value in values if value.lower() not in MISSING_NUMBERS] or [""]


def _is_numeric_time_axis(table: RawTable, index: int) -> bool:
    return is_time_axis_name(table.names[index]) and not table.get_numbers(index).invalid_count


def _parse_readings(table: RawTable, index: int) -> list[np.ndarray]:
    numbers = table.get_numbers(index)
    if numbers.valid_count >= numbers.invalid_count:
        return [numbers.values.astype(np.float64)]
    column = parse_categories(table.get_dictionary(index))
    return parse_times(column) if (column.codes != MISSING_CODE).any() else [numbers.values]


def _read_if_ordered(table: RawTable, index: int, min_fraction: float, min_step_count: int) -> np.ndarray | None:
    if len(table) > SAMPLE_SIZE:  # parsing every date of an unordered column would be wasted
        sample = table.select_columns([index]).slice_rows(slice(SAMPLE_SIZE))
        if max(map(_compute_ordered_fraction, _parse_readings(sample, 0))) < min_fraction:
            return None
    times = max(_parse_readings(table, index), key=_compute_ordered_fraction)
    is_present = ~np.isnan(times)
    if np.mean(~is_present) > MAX_MISSING_FRACTION or len(np.unique(times[is_present])) <= min_step_count:
        return None
    if _compute_ordered_fraction(times) < min_fraction:
        return None
    # A row without a time takes that of the row above it.
    source_rows = np.maximum.accumulate(np.where(is_present, np.arange(len(times)), is_present.argmax()))
    return times[source_rows]


def _compute_ordered_fraction(times: np.ndarray) -> float:
    """Return the fraction of the changes from row to row that go in the prevailing direction, or 1 without changes."""
    times = times[~np.isnan(times)]
    increase_count = np.count_nonzero(times[1:] > times[:-1])
    decrease_count = np.count_nonzero(times[1:] < times[:-1])
    change_count = increase_count + decrease_count
    return float(max(increase_count, decrease_count) / change_count) if change_count else 1.0
