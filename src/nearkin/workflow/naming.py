"""Display names for classes and rows."""

import numpy as np

from nearkin.data import Dataset, Schema
from nearkin.workflow.type_aliases import Label


def get_class_name(label: Label, schema: Schema) -> str:
    """Return the name that the data set gives to an integer label, or else the label as text."""
    if isinstance(label, int | np.integer) and 0 <= label < len(schema.class_names):
        return schema.class_names[label]
    return str(label)


def get_row_name(data: Dataset, row_index: int) -> str:
    """Return a row's file name, its identifier, or its number in the source."""
    if data.names is None:
        return f"row {data.take(slice(row_index, row_index + 1)).rows[0]}"
    name = str(data.names[row_index])
    return f"{data.schema.identifier} {name}" if data.schema.identifier else name


def get_name_heading(schema: Schema) -> str:
    """Return the heading for a column of `Dataset.names`."""
    return schema.identifier or "file"


def get_row_text(data: Dataset, row_index: int) -> str:
    """Return the text columns of a row of a text data set, joined by spaces."""
    return " ".join(data.X.iloc[row_index])
