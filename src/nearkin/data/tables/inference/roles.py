"""The role of each column of a training table: a feature of some type, or a reason to leave it out."""

from dataclasses import dataclass, field
from enum import StrEnum

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nearkin.data.options import Options
from nearkin.data.schema import Column
from nearkin.data.tables.inference.groups import infer_group_column, read_groups
from nearkin.data.tables.inference.identifiers import has_identifier_header, is_identifier_column
from nearkin.data.tables.inference.leaks import find_label_leaks
from nearkin.data.tables.inference.names import is_identifier_name, is_postal_code_name
from nearkin.data.tables.inference.text import (
    MAX_FEW_CATEGORIES,
    are_keys,
    are_sentences,
    is_too_varied_for_categories,
)
from nearkin.data.tables.inference.times import (
    infer_time_column,
    is_date_column,
    is_time_of_day_column,
    may_be_serial_dates,
    read_times,
)
from nearkin.data.tables.parsing.categories import merge_spellings, parse_categories
from nearkin.data.tables.parsing.columns import DictionaryColumn, is_scalar_column
from nearkin.data.tables.parsing.missing import MISSING_VALUES
from nearkin.data.tables.parsing.numbers import PERCENT, SECONDS, infer_unit
from nearkin.data.tables.raw_table import RawTable
from nearkin.runtime.errors import InputError, format_parameter
from nearkin.runtime.formatting import format_value, format_values

SAMPLE_SIZE = 1000
MAX_MERGED_VALUE_COUNT = 5000  # merging more spellings is slow, and hardly changes their count
MAX_INVALID_CELL_RATIO = 0.1
MAX_INVALID_SPELLING_COUNT = 2


class Exclusion(StrEnum):
    """Why a column is not a feature. The value is the reason that the notes give."""

    REQUESTED = "as requested"
    DECLARED = "declared as metadata"
    INDEX = "DataFrame index"
    EMPTY = "empty"
    UNSUPPORTED = "not numbers, strings or lists of one length"
    IDENTIFIER = "identifier"
    GROUP = "identifies the subject"
    DATES = "dates"
    TIMES = "times"
    FREE_TEXT = "free text"
    LABEL_COPY = "a copy of the label"
    BESIDE_VECTOR = "beside the pixels or the embedding"


_IRREVERSIBLE_EXCLUSIONS = {Exclusion.REQUESTED, Exclusion.EMPTY, Exclusion.UNSUPPORTED}


@dataclass
class ColumnRoles:
    """The decisions about a table's columns. Each column is the label, a feature or excluded."""

    table: RawTable
    label_index: int | None
    required_indices: set[int]  # the columns that the options require as features
    features: dict[int, Column] = field(default_factory=dict)
    exclusions: dict[int, Exclusion] = field(default_factory=dict)
    groups: np.ndarray | None = None
    group_column: str | None = None
    times: np.ndarray | None = None
    time_column: str | None = None
    leak_names: list[str] = field(default_factory=list)

    def exclude_column(self, index: int, reason: Exclusion) -> None:
        """Leave out a feature. An excluded column keeps its first reason."""
        if index in self.features and index not in self.required_indices:
            del self.features[index]
            self.exclusions[index] = reason

    def build_columns(self) -> list[Column]:
        identifiers = [index for index, reason in self.exclusions.items() if reason is Exclusion.IDENTIFIER]
        columns = [self.features.get(index) or Column(name, "ignored") for index, name in enumerate(self.table.names)]
        if identifiers:
            columns[min(identifiers)] = Column(self.table.names[min(identifiers)], "identifier")
        if self.label_index is not None:
            columns[self.label_index] = Column(self.table.names[self.label_index], "label")
        return columns

    def format_exclusions(self) -> str:
        names_by_reason: dict[Exclusion, list[str]] = {}
        for index, reason in sorted(self.exclusions.items()):
            names_by_reason.setdefault(reason, []).append(self.table.names[index])
        return "; ".join(f"{format_values(names)} ({reason})" for reason, names in names_by_reason.items())

    def build_notes(self) -> list[str]:
        notes = []
        if self.exclusions:
            is_reversible = not _IRREVERSIBLE_EXCLUSIONS.issuperset(self.exclusions.values())
            hint = f" {format_parameter('keep')} makes a column a feature." if is_reversible else ""
            notes.append(f"Left out {self.format_exclusions()}.{hint}")
        if self.leak_names:
            notes.append(
                f"The label is determined by {format_values(self.leak_names)}. "
                f"If new rows will not have that, pass {format_parameter('ignore', self.leak_names[:1])}."
            )
        unconfirmed = [index for index in self.features if index not in self.required_indices]
        if names := [self.table.names[index] for index in unconfirmed if may_be_serial_dates(self.table, index)]:
            notes.append(
                f"{format_values(names)} may hold Excel's serial dates. "
                f"If so, pass {format_parameter('time', names[0])} or {format_parameter('ignore', names[0])}."
            )
        return notes


def assign_roles(table: RawTable, label_index: int | None, options: Options) -> ColumnRoles:
    """Decide what each column is from its own name and values."""
    ignored = table.find_columns(options.ignore, "ignore")
    categorical = table.find_columns(options.categorical, "categorical")
    roles = ColumnRoles(table, label_index, table.find_columns(options.keep, "keep") | categorical)
    for index in range(len(table.columns)):
        if index == label_index:
            continue
        decision = Exclusion.REQUESTED if index in ignored else _classify_column(table, index)
        if isinstance(decision, Exclusion) and (
            decision in _IRREVERSIBLE_EXCLUSIONS or index not in roles.required_indices
        ):
            roles.exclusions[index] = decision
        elif index in categorical:
            categories = parse_categories(table.get_dictionary(index)).categories
            roles.features[index] = Column(table.names[index], "category", tuple(categories))
        elif options.kind == "text" and table.get_numbers(index).invalid_count:
            roles.features[index] = Column(table.names[index], "text")
        else:
            roles.features[index] = decision if isinstance(decision, Column) else _make_feature(table, index, decision)
    return roles


def restore_last_features(roles: ColumnRoles) -> None:
    """If no feature is left, use the columns that were excluded for their values alone. Raise if there are none."""
    if roles.features:
        return
    table = roles.table
    for reason in (Exclusion.FREE_TEXT, Exclusion.IDENTIFIER):
        for index in [index for index, other in roles.exclusions.items() if other is reason]:
            if not has_identifier_header(table, index):
                del roles.exclusions[index]
                roles.features[index] = _make_feature(table, index, Exclusion.FREE_TEXT)
        if roles.features:
            return
    raise InputError(
        f"{table.source} has no feature column. Left out: {roles.format_exclusions() or 'none'}. "
        f"Pass {format_parameter('keep')}, or {format_parameter('separator')}."
    )


def assign_group_and_time(roles: ColumnRoles, y: np.ndarray | None, is_regression: bool, options: Options) -> None:
    """Find the columns that a split must respect, and leave them out of the features."""
    table = roles.table
    group_index: int | None
    if options.group is not None:
        group_index = _find_split_column(roles, options.group, "group")
    else:
        group_index = infer_group_column(table, _list_split_candidates(roles), y, is_regression)
    if group_index is not None:
        roles.groups = read_groups(table, group_index)
        roles.group_column = table.names[group_index]
        roles.exclude_column(group_index, Exclusion.GROUP)
    time: tuple[int, np.ndarray] | None
    if options.time is not None:
        index = _find_split_column(roles, options.time, "time")
        time = (index, read_times(table, index))
    else:
        time = infer_time_column(table, _list_split_candidates(roles)) if options.group is None else None
    if time is not None:
        time_index, roles.times = time
        roles.time_column = table.names[time_index]
        roles.exclude_column(time_index, Exclusion.TIMES)


def exclude_label_copies(roles: ColumnRoles, y: np.ndarray, label_name: str, is_regression: bool) -> None:
    features = {index: column for index, column in roles.features.items() if index not in roles.required_indices}
    copies, others = find_label_leaks(roles.table, features, y, label_name, is_regression)
    if len(copies) + len(others) == len(roles.features):  # nothing else to learn from
        copies, others = [], [*copies, *others]
    for index in copies:
        roles.exclude_column(index, Exclusion.LABEL_COPY)
    roles.leak_names = [roles.table.names[index] for index in others]


def _find_split_column(roles: ColumnRoles, reference: str | int, parameter: str) -> int:
    index = roles.table.find_column(reference, parameter)
    if index == roles.label_index:
        raise InputError(
            f"The column {format_value(roles.table.names[index])} is both the label and {format_parameter(parameter)}. "
            "Name another column."
        )
    return index


def _list_split_candidates(roles: ColumnRoles) -> list[int]:
    """Return the columns that may be the group or the time. A required subject column, or the only feature, may not."""
    features = (
        [index for index in roles.features if index not in roles.required_indices] if len(roles.features) > 1 else []
    )
    excluded = [
        index for index, reason in roles.exclusions.items() if reason not in (Exclusion.EMPTY, Exclusion.UNSUPPORTED)
    ]
    return sorted([*features, *excluded])


def _classify_column(table: RawTable, index: int) -> Column | Exclusion:
    numbers = table.get_numbers(index)
    metadata = table.get_metadata(index)
    if not is_scalar_column(table.columns[index]):
        return Exclusion.UNSUPPORTED
    if not numbers.valid_count + numbers.invalid_count:
        return Exclusion.EMPTY
    if metadata.is_ignored:
        return Exclusion.DECLARED
    if metadata.is_index:
        return Exclusion.IDENTIFIER if is_identifier_column(table, index) else Exclusion.INDEX
    if unit := _infer_unit(table, index):
        return Column(table.names[index], "number", unit=unit)
    if is_date_column(table, index):
        return Exclusion.DATES
    if is_identifier_column(table, index):
        return Exclusion.IDENTIFIER
    if _is_numeric(table, index):
        return Column(table.names[index], "number")
    return _classify_strings(table, index) if numbers.invalid_count else _make_category_column(table, index)


def _classify_strings(table: RawTable, index: int) -> Column | Exclusion:
    dictionary = table.get_dictionary(index)
    sample = [value for value in dictionary.values[:SAMPLE_SIZE].to_pylist() if value.lower() not in MISSING_VALUES]
    if len(dictionary.values) < MAX_MERGED_VALUE_COUNT:
        counts = merge_spellings(parse_categories(dictionary)).counts
    else:
        counts = dictionary.counts[np.asarray(pc.binary_length(dictionary.values)) > 0]
    if not is_too_varied_for_categories(sample, len(counts), int(counts.sum())):
        return _make_category_column(table, index)
    if is_time_of_day_column(table, index):
        return Exclusion.TIMES
    if are_sentences(sample):
        return Column(table.names[index], "text")
    return Exclusion.IDENTIFIER if len(counts) == len(table) and are_keys(sample) else Exclusion.FREE_TEXT


def _make_feature(table: RawTable, index: int, reason: Exclusion) -> Column:
    """Return a column that would be excluded for `reason` as a feature."""
    if _is_numeric(table, index):
        return Column(table.names[index], "number")
    if reason is Exclusion.FREE_TEXT:
        return Column(table.names[index], "text")
    return _make_category_column(table, index)


def _make_category_column(table: RawTable, index: int) -> Column:
    column = merge_spellings(parse_categories(table.get_dictionary(index)))
    return Column(table.names[index], "category", tuple(column.categories))


def _infer_unit(table: RawTable, index: int) -> str:
    numbers = table.get_numbers(index)
    if pa.types.is_duration(table.columns[index].type):
        return SECONDS
    if numbers.invalid_count:
        return infer_unit(table.get_dictionary(index))
    return "" if numbers.percent_mask is None else PERCENT


def _is_numeric(table: RawTable, index: int) -> bool:
    """Return whether the column is numeric.

    Numbers with a few invalid cells are numeric, so that those cells are reported. The values 2, 4 and "more" are not.
    """
    numbers = table.get_numbers(index)
    name = table.names[index]
    if table.get_metadata(index).is_categorical or is_postal_code_name(name):
        return False
    if numbers.invalid_mask is None:
        return not (is_identifier_name(name) and len(np.unique(numbers.finite_values)) <= len(table) / 2)
    if numbers.valid_count <= numbers.invalid_count:
        return False
    invalid_cells = DictionaryColumn.from_column(table.columns[index].filter(numbers.invalid_mask))
    if len(np.unique(numbers.finite_values)) <= MAX_FEW_CATEGORIES and invalid_cells.counts.min() > 1:
        return False
    are_few = numbers.invalid_count <= MAX_INVALID_CELL_RATIO * numbers.valid_count
    return are_few or len(invalid_cells.values) <= MAX_INVALID_SPELLING_COUNT
