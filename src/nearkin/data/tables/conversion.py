"""Building X from the columns of a table that a schema names."""

import math

import numpy as np
import pyarrow.compute as pc
lazy import pandas as pd

from nearkin.data.schema import Column, Schema
from nearkin.data.shapes import coerce_array, unflatten_images
from nearkin.data.spelling import NO_MATCH, match_spellings
from nearkin.data.tables.matching import ColumnIndices, validate_column_order
from nearkin.data.tables.parsing.categories import MISSING_CODE, parse_categories
from nearkin.data.tables.parsing.columns import convert_to_strings
from nearkin.data.tables.parsing.numbers import PERCENT
from nearkin.data.tables.raw_table import RawTable
from nearkin.runtime.errors import format_parameter
from nearkin.runtime.formatting import format_value, format_values
from nearkin.runtime.threads import parallel_for

MAX_ROW_NAME_LENGTH = 200
TRANSPOSE_BLOCK_ROWS = 2000
TRANSPOSE_BLOCK_COLUMNS = 128  # so that a block fits in the CPU cache
MAX_SUGGESTED_NA_VALUES = 3


def build_features(
    table: RawTable, schema: Schema, column_indices: ColumnIndices, is_training: bool = False
) -> tuple[pd.DataFrame | np.ndarray, list[str]]:
    """Return X in the form that `schema.kind` names, and notes on categories that the training data lacks."""
    if schema.kind in ("images", "vectors"):
        return coerce_matrix(build_matrix(table, schema, column_indices), schema, table.source), []
    columns = {}
    notes = []
    for column in schema.features:
        index = column_indices[column.name]
        if column.role == "number":
            columns[column.name] = _read_numbers(table, index, column, is_training).astype(np.float64, copy=False)
        elif column.role == "text":
            columns[column.name] = pd.array(convert_to_strings(table.columns[index]), dtype="str")
        else:
            columns[column.name] = values = _read_categories(table, index, column, schema)
            if unknown := list(values.categories[len(column.categories) :]):
                notes.append(
                    f"No training row has {format_values(unknown, 3)} in the column {format_value(column.name)}."
                )
    return pd.DataFrame(columns), notes


def build_matrix(table: RawTable, schema: Schema, column_indices: ColumnIndices) -> np.ndarray:
    """Return the features as a C-ordered matrix, in the smallest dtype that holds all columns."""
    columns = []
    for column in schema.features:
        index = column_indices[column.name]
        columns.append(_read_numbers(table, index, column, is_training=False))
        if table.get_numbers(index, column.unit).valid_count < len(table):
            problem = "is a missing value, which images and vectors cannot have. Fill it in."
            table.validate_cells(index, np.isnan(columns[-1]), problem)
    matrix = np.empty((len(table), len(columns)), np.result_type(*{values.dtype for values in columns}))

    def transpose_block(start: int, stop: int) -> None:
        for left in range(0, len(columns), TRANSPOSE_BLOCK_COLUMNS):
            right = left + TRANSPOSE_BLOCK_COLUMNS
            matrix[start:stop, left:right] = np.array([values[start:stop] for values in columns[left:right]]).T

    parallel_for(transpose_block, len(table), TRANSPOSE_BLOCK_ROWS)
    return matrix


def coerce_matrix(matrix: np.ndarray, schema: Schema, source: str) -> np.ndarray:
    """Convert flat rows to the schema's shape. Images that must be resized first get their own shape."""
    if schema.kind == "images" and matrix.shape[1] != math.prod(schema.shape):
        matrix = unflatten_images(matrix, schema)
    return coerce_array(matrix, schema, source)


def read_row_names(table: RawTable, schema: Schema, column_indices: ColumnIndices) -> np.ndarray | None:
    """Return the values of the schema's identifier column, or None if the table lacks it."""
    if schema.identifier not in column_indices:
        return None
    identifiers = convert_to_strings(table.columns[column_indices[schema.identifier]])
    return np.array(pc.utf8_slice_codeunits(identifiers, 0, MAX_ROW_NAME_LENGTH).to_pylist(), str)


def _read_numbers(table: RawTable, index: int, column: Column, is_training: bool) -> np.ndarray:
    """Return the values of a numeric feature, which must all be on the scale that it has in training."""
    numbers = table.get_numbers(index, column.unit)
    if numbers.invalid_mask is not None or numbers.ambiguous_mask is not None:
        table.get_valid_numbers(index, column.unit, _format_remedy(table, index, column, is_training))
    remedy = "Write all values in the same way."
    if column.unit == PERCENT:  # a workbook stores 25% as 0.25
        is_unscaled = np.abs(numbers.values) > 1
        if numbers.percent_mask is not None:
            is_unscaled &= ~numbers.percent_mask
        table.validate_cells(index, is_unscaled, f"lacks the % that this column has in training. {remedy}")
    elif not column.holds_shares:
        table.validate_cells(index, numbers.percent_mask, f"has a % that this column lacks in training. {remedy}")
    table.validate_cells(index, numbers.other_currency_mask, "is in another currency than the rows above. Convert it.")
    return numbers.values


def _format_remedy(table: RawTable, index: int, column: Column, is_training: bool) -> str:
    invalid_mask = table.get_numbers(index, column.unit).invalid_mask
    if invalid_mask is None:
        return ""
    invalid_cells = pc.unique(convert_to_strings(table.columns[index].filter(invalid_mask)))
    na_values = [cell[:MAX_ROW_NAME_LENGTH] for cell in invalid_cells[:MAX_SUGGESTED_NA_VALUES].to_pylist()]
    remedy = f"Fix the cell, or pass {format_parameter('na_values', na_values)} to read it as a missing value"
    if not is_training:
        return f"{remedy}."
    reference = table.get_header_name(index) or index
    return f"{remedy}, or {format_parameter('ignore', reference)} or {format_parameter('categorical', reference)}."


def _read_categories(table: RawTable, index: int, column: Column, schema: Schema) -> pd.Categorical:
    """Return the values with the training categories, followed by any new ones."""
    parsed = parse_categories(table.get_dictionary(index), column.categories)
    codes = np.array([*match_spellings(parsed.categories, column.categories), MISSING_CODE])
    unknown_indices = np.flatnonzero(codes[:-1] == NO_MATCH)
    unknown = [parsed.categories[position] for position in unknown_indices]
    if len(unknown) == len(parsed.categories) and not (table.header and schema.has_header):
        validate_column_order(table, schema, index, unknown)
    codes[unknown_indices] = len(column.categories) + np.arange(len(unknown))
    return pd.Categorical.from_codes(codes[parsed.codes], [*column.categories, *unknown], validate=False)
