"""The column that identifies each row's subject. The rows of one subject must stay on one side of a split."""

import re

import numpy as np

from nearkin.data.tables.inference.names import is_entity_name, is_identifier_name, is_subject_name
from nearkin.data.tables.parsing.categories import MISSING_CODE, CategoricalColumn, merge_spellings, parse_categories
from nearkin.data.tables.raw_table import RawTable

MIN_NAMED_SUBJECT_COUNT = 5
MIN_SUBJECT_COUNT = 10
MIN_SUBJECTS_PER_CLASS = 2  # with fewer, the column is a recoding of the label
MIN_REPEATED_ROW_FRACTION = 0.02
MAX_LABEL_DISAGREEMENT = 0.1
SAMPLE_SIZE = 100

_DIGITS = re.compile("[0-9]+")
_SERIAL_CODE = re.compile(r"[^\W\d]+[-_ ]?[0-9]+")
_INTEGER_OR_KEY = re.compile(r"\S*[0-9]\S*")


def infer_group_column(table: RawTable, candidates: list[int], y: np.ndarray | None, is_regression: bool) -> int | None:
    """Return the candidate that identifies subjects, or None.

    A column qualifies if its values repeat, and either its name and its values say so ("subject" with P001, P002, ...)
    or it looks like an identifier and the label is nearly constant for each value. An ordinary category has neither
    such a name nor such values. Of several columns, the one with the fewest subjects leaks least.
    """
    subject_counts = {}
    for index in candidates:
        name = table.names[index]
        if is_entity_name(name) or is_identifier_name(name) or _has_serial_codes(table, index):
            column = _parse_subjects(table, index)
            if _identifies_subjects(column, name, y, is_regression):
                subject_counts[index] = len(column.categories)
    return min(subject_counts, key=subject_counts.__getitem__, default=None)


def read_groups(table: RawTable, index: int, split_name: str = "training") -> np.ndarray:
    """Return each row's subject as a string. A row without a value is a subject of its own."""
    column = _parse_subjects(table, index)
    is_missing = column.codes == MISSING_CODE
    placeholders = [f"({split_name} {row})" for row in np.flatnonzero(is_missing)]
    codes = column.codes.copy()
    codes[is_missing] = len(column.categories) + np.arange(len(placeholders))
    return np.array([*column.categories, *placeholders], str)[codes]


def _parse_subjects(table: RawTable, index: int) -> CategoricalColumn:
    column = parse_categories(table.get_dictionary(index))
    return column if table.get_numbers(index).valid_count else merge_spellings(column)


def _has_serial_codes(table: RawTable, index: int) -> bool:
    """Return whether the values are one prefix with a number, such as P001, P002, ..."""
    if table.get_numbers(index).valid_count:
        return False
    values = table.get_dictionary(index).values
    if len(values) == len(table):
        return False
    sample = list(filter(None, values[:SAMPLE_SIZE].to_pylist()))
    return all(map(_SERIAL_CODE.fullmatch, sample)) and len({_DIGITS.sub("", value) for value in sample}) == 1


def _identifies_subjects(column: CategoricalColumn, name: str, y: np.ndarray | None, is_regression: bool) -> bool:
    subject_count = len(column.categories)
    repeated_row_count = column.counts.sum() - subject_count
    if subject_count < MIN_NAMED_SUBJECT_COUNT or repeated_row_count < MIN_REPEATED_ROW_FRACTION * len(column.codes):
        return False
    are_keys = all(map(_INTEGER_OR_KEY.fullmatch, column.categories[:SAMPLE_SIZE]))
    is_declared = is_subject_name(name) and (are_keys or is_identifier_name(name))
    if y is None:
        return is_declared
    is_present = column.codes != MISSING_CODE
    is_label_constant = (
        _compute_disagreement(column.codes[is_present], y[is_present], is_regression) < MAX_LABEL_DISAGREEMENT
    )
    if is_label_constant and not is_regression and subject_count < MIN_SUBJECTS_PER_CLASS * len(np.unique(y)):
        return False
    return is_declared or (is_label_constant and subject_count >= MIN_SUBJECT_COUNT)


def _compute_disagreement(codes: np.ndarray, y: np.ndarray, is_regression: bool) -> float:
    """Return the labels' variance within subjects as a fraction of their total variance, both unbiased.

    It is 0 if each subject has one label, and about 1 if the label is independent of the subject. For classes, the
    variance is that of their one-hot encoding, which is the Gini impurity.
    """
    subject_sizes = np.bincount(codes)
    if is_regression:
        centered = (y - y.mean()) / (np.ptp(y) or 1)
        total = np.sum(centered**2)
        within = total - np.sum(np.bincount(codes, centered) ** 2 / subject_sizes)
    else:
        _, classes, class_sizes = np.unique(y, return_inverse=True, return_counts=True)
        pairs, pair_counts = np.unique(codes.astype(np.int64) * len(class_sizes) + classes, return_counts=True)
        total = len(y) - np.sum(class_sizes**2) / len(y)
        within = len(y) - np.sum(pair_counts**2 / subject_sizes[pairs // len(class_sizes)])
    if total <= 0:
        return 1.0
    return float((within / (len(y) - len(subject_sizes))) / (total / (len(y) - 1)))
