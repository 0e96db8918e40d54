"""Features that are a copy of the label, such as species_id beside species, or price_eur beside price."""

import numpy as np

from nearkin.data.schema import Column
from nearkin.data.spelling import split_words
from nearkin.data.tables.inference.names import LABEL_NAMES
from nearkin.data.tables.raw_table import RawTable

MIN_ROW_COUNT = 20  # in a shorter table, a column may match the label by chance
MIN_ROWS_PER_CLASS = 4  # if most labels are unique, any continuous feature has one value per label
SAMPLE_SIZE = 200
MIN_COPY_CORRELATION = 0.99999  # a change of unit, up to rounding
MIN_NAMED_COPY_RANK_CORRELATION = 0.999  # any monotonic function, such as log_price

# Words that a name gains when its column is recoded as integers or as strings.
_RECODING_WORDS = frozenset(
    {"id", "idx", "index", "code", "coded", "encoded", "enc", "name", "names", "num", "number", "no", "int", "text"}
)


def find_label_leaks(
    table: RawTable, features: dict[int, Column], y: np.ndarray, label_name: str, is_regression: bool
) -> tuple[list[int], list[int]]:
    """Return the features that are copies of the label, and the other features that determine it."""
    if len(y) < MIN_ROW_COUNT:
        return [], []
    one_to_one = _find_one_to_one_features(table, features, y) if table.header else []
    copies = [index for index in one_to_one if _is_recoded_name(features[index].name, label_name)]
    if is_regression:
        copies += [
            index
            for index, column in features.items()
            if column.role == "number"
            and index not in copies
            and _is_rescaled_target(_get_values(table, index, column), y, column.name, label_name)
        ]
    return copies, [index for index in one_to_one if index not in copies]


def _get_values(table: RawTable, index: int, column: Column) -> np.ndarray:
    if column.role == "number":
        return table.get_numbers(index, column.unit).values
    return table.get_dictionary(index).codes


def _find_one_to_one_features(table: RawTable, features: dict[int, Column], y: np.ndarray) -> list[int]:
    candidates = list(features)
    for step in (1 + len(y) // SAMPLE_SIZE, 1):  # the sample rules out nearly every column
        classes, codes = np.unique(y[::step], return_inverse=True)
        candidates = [
            index for index in candidates if _is_bijection(_get_values(table, index, features[index])[::step], codes)
        ]
        if not candidates:
            return []
    return candidates if 0 < MIN_ROWS_PER_CLASS * (len(classes) - 1) < len(y) else []


def _is_bijection(values: np.ndarray, codes: np.ndarray) -> bool:
    value_by_code = np.zeros(codes.max() + 1, values.dtype)
    value_by_code[codes] = values
    return bool((value_by_code[codes] == values).all()) and len(np.unique(value_by_code)) == len(value_by_code)


def _is_recoded_name(name: str, label_name: str) -> bool:
    words = set(split_words(name)) - _RECODING_WORDS
    return bool(words) and words <= {*split_words(label_name), *LABEL_NAMES}


def _is_rescaled_target(values: np.ndarray, y: np.ndarray, name: str, label_name: str) -> bool:
    is_present = np.isfinite(values)
    values = values[is_present].astype(np.float64)
    y = y[is_present].astype(np.float64)
    if len(y) < MIN_ROW_COUNT or np.allclose(np.diff(y), y[1] - y[0], atol=0):
        return False  # a target that rises by equal steps correlates perfectly with any other such column
    if _compute_absolute_correlation(values, y) >= MIN_COPY_CORRELATION:
        return True
    if set(split_words(name)).isdisjoint(split_words(label_name)):
        return False
    return _compute_absolute_correlation(_compute_ranks(values), _compute_ranks(y)) >= MIN_NAMED_COPY_RANK_CORRELATION


def _compute_absolute_correlation(first: np.ndarray, second: np.ndarray) -> float:
    if np.ptp(first) == 0 or np.ptp(second) == 0:
        return 0.0
    return abs(float(np.corrcoef(first / np.abs(first).max(), second / np.abs(second).max())[0, 1]))


def _compute_ranks(values: np.ndarray) -> np.ndarray:
    return np.searchsorted(np.sort(values), values).astype(np.float64)
