"""Converting a DataFrame as `nearkin predict` converts a file, so that a loaded model predicts the same for both."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from nearkin.data.options import Options
from nearkin.data.schema import Column, Schema
from nearkin.data.tables.cleaning import clean_table
from nearkin.data.tables.conversion import build_features
from nearkin.data.tables.formats.arrow import read_dataframe
from nearkin.data.tables.matching import ColumnIndices, match_columns
from nearkin.data.tables.parsing.columns import convert_to_strings
from nearkin.data.tables.raw_table import RawTable, ReadRequest

# `pandas.read_csv` turns these into NaN, while nearkin may have read them as categories.
PANDAS_MISSING_CATEGORIES = ("None", "NA")


def normalize_dataframe(frame: Any, schema: Schema) -> pd.DataFrame | np.ndarray:
    """Return the features of `frame` as `read_batches` would, with one row for each of its rows."""
    if not len(frame) or _is_normalized(frame, schema):
        return frame
    request = ReadRequest(Options(), schema, is_for_prediction=True)
    table = clean_table(next(read_dataframe(frame, request)), request)
    if table.header and not schema.has_header and {column.name for column in schema.features} <= set(table.names):
        schema = replace(schema, has_header=True)  # it has the names that `read` gave the columns
    column_indices = match_columns(table, schema, expects_label=False)
    X, _ = build_features(_restore_categories(table, schema, column_indices), schema, column_indices)
    return X


def _is_normalized(frame: Any, schema: Schema) -> bool:
    """Return whether `frame` is already in the form that `read` returns."""
    if schema.kind not in ("table", "text") or not isinstance(frame, pd.DataFrame):
        return False
    if list(frame.columns) != [column.name for column in schema.features]:
        return False
    return all(
        _has_normalized_dtype(dtype, column, schema)
        for dtype, column in zip(frame.dtypes, schema.features, strict=True)
    )


def _has_normalized_dtype(dtype: Any, column: Column, schema: Schema) -> bool:
    if column.role == "category":
        return (
            isinstance(dtype, pd.CategoricalDtype)
            and tuple(dtype.categories[: len(column.categories)]) == column.categories
        )
    return not schema.na_values and dtype == ("float64" if column.role == "number" else "str")


def _restore_categories(table: RawTable, schema: Schema, column_indices: ColumnIndices) -> RawTable:
    """Read NaN as the category "None" or "NA" if the training column has one of them and this one does not."""
    columns = list(table.columns)
    for column in schema.features:
        candidates = [category for category in PANDAS_MISSING_CATEGORIES if category in column.categories]
        index = column_indices[column.name]
        if len(candidates) == 1 and not table.get_metadata(index).is_categorical:
            cells = convert_to_strings(columns[index])
            if not pc.any(pc.equal(cells, candidates[0])).as_py():
                columns[index] = pc.if_else(pc.equal(cells, ""), candidates[0], cells)
    return replace(table, columns=columns)
