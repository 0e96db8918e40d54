"""Locating the training data's columns in another table: by name, or by position if either table has no header."""

from collections import Counter

import numpy as np

from nearkin.data.schema import Schema
from nearkin.data.spelling import NO_MATCH, fold_case, match_spellings
from nearkin.data.tables.distributions import SAMPLE_SIZE, are_distinct_integers, is_edge_column, is_mismatch
from nearkin.data.tables.inference.names import is_label_name
from nearkin.data.tables.parsing.categories import parse_categories
from nearkin.data.tables.parsing.numbers import is_number
from nearkin.data.tables.raw_table import RawTable
from nearkin.runtime.errors import InputError, format_parameter
from nearkin.runtime.formatting import format_count, format_value, format_values

type ColumnIndices = dict[str, int]  # from a training column's name to its index in the other table

MAX_FOREIGN_LABEL_FRACTION = 0.2


def match_columns(table: RawTable, schema: Schema, expects_label: bool) -> ColumnIndices:
    """Locate every feature of `schema`, and its other columns if the table has them."""
    if not (table.header and schema.has_header):
        return _match_by_position(table, schema, expects_label)
    column_indices = _match_by_name(table, schema)
    missing = [column.name for column in schema.features if column.name not in column_indices]
    if len(missing) == len(schema.features) and _has_positional_features(schema):
        return _match_by_position(table, schema, expects_label)  # pixels are numbered in many ways
    if not missing and not expects_label:
        return column_indices
    matched = set(column_indices.values())
    unmatched = [index for index in table.find_used_columns() if index not in matched]
    if missing:
        raise InputError(_format_missing_columns(table, missing, unmatched))
    if schema.label and schema.label not in column_indices and unmatched == _find_label_positions(schema):
        column_indices[schema.label] = unmatched[0]  # in the same position, under another name
    return column_indices


def validate_column_order(table: RawTable, schema: Schema, index: int, categories: list[str]) -> None:
    """Raise if column `index`, matched by position, has `categories` that belong to another training column."""
    for column in schema.features:
        if categories and NO_MATCH not in match_spellings(categories, column.categories):
            raise InputError(
                f"{table.source} has {format_values(categories, 3)} in column {index}, but the training data has that "
                f"in {format_value(column.name)}. Unless both have a header, the columns must be in the same order."
            )


def _has_positional_features(schema: Schema) -> bool:
    """Return whether the features are pixels or vector components, whose names carry no meaning."""
    return schema.kind != "table" and not schema.text_columns


def _find_label_positions(schema: Schema) -> list[int]:
    return [index for index, column in enumerate(schema.columns) if column.role == "label"]


def _match_by_name(table: RawTable, schema: Schema) -> ColumnIndices:
    names = [column.name for column in schema.columns]
    indices = match_spellings(names, table.names)
    match_counts = Counter(indices)
    # A column that matches one name exactly is not an approximate match for another.
    return {
        name: index
        for name, index in zip(names, indices, strict=True)
        if index != NO_MATCH and (table.names[index] == name or match_counts[index] == 1)
    }


def _match_by_position(table: RawTable, schema: Schema, expects_label: bool) -> ColumnIndices:
    if table.may_be_one_column and not expects_label:
        line = format_value(f"{table.get_cell(0, 0)},{table.get_cell(0, 1)}")
        raise InputError(
            f"{table.source} has lines such as {line}, which may be one number or two columns. Pass "
            f"{format_parameter('decimal', ',')} for one number, or {format_parameter('separator', ',')} for two."
        )
    orders = _list_column_orders(schema)
    for indices in (table.find_used_columns(), range(table.positional_column_count)):
        layouts = [dict(zip(order, indices, strict=True)) for order in orders if len(order) == len(indices)]
        if layouts:
            sample = table.slice_rows(slice(SAMPLE_SIZE))
            # A test set has labels. If they do not match the training labels, a later error says so.
            layout = layouts[0] if expects_label else _choose_input_layout(sample, schema, layouts)
            _validate_not_shifted(sample, schema, layout, expects_label)
            return layout
    input_column_count = len([column for column in schema.columns if column.role != "label"])
    raise InputError(
        f"{table.source} has {format_count(len(table.find_used_columns()), 'column')}, but the training data has "
        f"{input_column_count:,}{' and the label' if schema.label else ''}."
    )


def _list_column_orders(schema: Schema) -> list[list[str]]:
    """Return the column names with and without the label, and with and without the columns that were left out."""
    return [
        [column.name for column in schema.columns],
        [column.name for column in schema.columns if column.is_feature or column.role == "label"],
        [column.name for column in schema.columns if column.role != "label"],
        [column.name for column in schema.features],
    ]


def _choose_input_layout(sample: RawTable, schema: Schema, layouts: list[ColumnIndices]) -> ColumnIndices:
    """Return the layout of input for prediction, or raise if the plausible layouts disagree about the features."""
    label = schema.label
    plausible = [layout for layout in layouts if label not in layout or _may_be_labels(sample, layout[label], schema)]
    feature_positions = {tuple(layout[column.name] for column in schema.features) for layout in plausible}
    # Features and a label, without the columns that training left out, need known classes as evidence.
    is_unverified = (
        len(layouts) == 1
        and label in layouts[0]
        and len(layouts[0]) < len(schema.columns)
        and not schema.label_spellings
    )
    if len(feature_positions) == 1 and not is_unverified:
        return plausible[0]
    raise InputError(
        f"{sample.source} has {format_count(len(layouts[0]), 'column')}, and nothing shows which are the model's "
        f"{len(schema.features):,}. {_format_remedy(schema)}"
    )


def _validate_not_shifted(sample: RawTable, schema: Schema, layout: ColumnIndices, expects_label: bool) -> None:
    """Raise if `layout` has a label, but the table may instead lack it and have an extra first or last column."""
    if schema.label not in layout:
        return
    label_header = sample.get_header_name(layout[schema.label])
    if is_label_name(label_header) or fold_case(label_header) == "y":
        return
    indices = list(layout.values())
    input_names = [name for name in layout if name != schema.label]
    for end, extra_index, other_indices in (("first", indices[0], indices[1:]), ("last", indices[-1], indices[:-1])):
        shifted = dict(zip(input_names, other_indices, strict=True))
        if _is_shift_plausible(sample, schema, layout, shifted, expects_label):
            remedy = "A test set needs the training data's columns, with the label."
            raise InputError(
                f"{sample.source} has {format_count(len(indices), 'column')}, and its {end} may be an identifier "
                f"rather than {format_value(list(layout)[indices.index(extra_index)])}, with no "
                f"{format_value(schema.label)}. {remedy if expects_label else _format_remedy(schema)}"
            )


def _is_shift_plausible(
    sample: RawTable, schema: Schema, layout: ColumnIndices, shifted: ColumnIndices, expects_label: bool
) -> bool:
    moved = [column.name for column in schema.features if shifted[column.name] != layout[column.name]]
    if not moved:
        return False
    first_index = min(layout.values())
    may_be_identifier = layout[moved[0]] == first_index and are_distinct_integers(sample, first_index)
    advantage = _count_mismatches(sample, schema, layout) - _count_mismatches(sample, schema, shifted)
    if expects_label:  # a test set is meant to have labels, so both conditions must hold
        return may_be_identifier and advantage > 0
    return advantage > 0 or (may_be_identifier and advantage == 0)


def _count_mismatches(sample: RawTable, schema: Schema, layout: ColumnIndices) -> int:
    return sum(
        is_mismatch(sample, layout[column.name], column, schema.label_spellings)
        for position, column in enumerate(schema.columns)
        if column.name in layout
        and (column.role == "label" or (column.is_feature and is_edge_column(position, len(schema.columns))))
    )


def _may_be_labels(sample: RawTable, index: int, schema: Schema) -> bool:
    """Return False if many cells are not training classes and could be values of a feature."""
    if not schema.label_spellings:
        return True
    column = parse_categories(sample.get_dictionary(index))
    feature_categories = {fold_case(category) for feature in schema.features for category in feature.categories}
    classes = sorted(set(map(fold_case, schema.label_spellings)))
    is_foreign = [
        match == NO_MATCH and (is_number(category) or fold_case(category) in feature_categories)
        for category, match in zip(column.categories, match_spellings(column.categories, classes), strict=True)
    ]
    return bool(np.dot(column.counts, is_foreign) <= MAX_FOREIGN_LABEL_FRACTION * column.counts.sum())


def _format_missing_columns(table: RawTable, missing_names: list[str], unmatched_indices: list[int]) -> str:
    unmatched_names = format_values(table.names[index] for index in unmatched_indices)
    hint = f" It has {unmatched_names}, which the training data lacks." if unmatched_indices else ""
    return (
        f"{table.source} lacks {format_count(len(missing_names), 'column')}: {format_values(missing_names)}.{hint} "
        "Add or rename columns."
    )


def _format_remedy(schema: Schema) -> str:
    names = format_values(column.name for column in schema.features)
    return f"{'Add a header, or keep' if schema.has_header else 'Keep'} only {names}."
