"""Rows of a data set as a report displays them: a thumbnail, or the original values of their columns."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nearkin.data import Dataset
from nearkin.report.images import encode_thumbnail
from nearkin.workflow.formatting import UNDEFINED, format_number, truncate_text
from nearkin.workflow.naming import get_class_name, get_row_name
from nearkin.workflow.type_aliases import Label

MAX_COLUMNS = 24
MAX_CELL_WIDTH = 400  # characters
CELL_SIGNIFICANT_DIGITS = 10


@dataclass(frozen=True)
class DisplayRow:
    """All strings are unescaped. `label` is empty without labels, and `distance` unless the row is a neighbor."""

    name: str
    label: str
    image_url: str | None
    cells: list[str]
    distance: str


@dataclass(frozen=True)
class DisplayColumn:
    index: int
    name: str
    is_text: bool


class RowFormatter:
    """Formats rows of `train`, or of its test set. The `important_columns` come first, in their order."""

    def __init__(self, train: Dataset, is_regression: bool, important_columns: Sequence[str] = ()) -> None:
        self.is_regression = is_regression
        self.has_images = train.kind == "images"
        self.has_labels = train.y is not None
        self._schema = train.schema
        ranks = {name: rank for rank, name in enumerate(important_columns)}
        columns = sorted(_list_columns(train), key=lambda column: ranks.get(column.name, len(ranks)))
        self.columns = columns[:MAX_COLUMNS]
        self.omitted_column_count = len(columns) - len(self.columns)

    def format_label(self, label: Label) -> str:
        return format_number(float(label)) if self.is_regression else get_class_name(label, self._schema)

    def format_row(self, data: Dataset, index: int, distance: float | None = None) -> DisplayRow:
        values = getattr(data.X, "iat", data.X)  # a DataFrame or an array
        return DisplayRow(
            name=get_row_name(data, index),
            label="" if data.y is None else self.format_label(data.y[index]),
            image_url=encode_thumbnail(data.X[index], data.schema.white) if self.has_images else None,
            cells=[_format_cell(values[index, column.index]) for column in self.columns],
            distance="" if distance is None else format_number(distance),
        )

    def format_neighbors(self, train: Dataset, indices: np.ndarray, distances: np.ndarray) -> list[DisplayRow]:
        pairs = zip(indices.tolist(), distances.tolist(), strict=True)
        return [self.format_row(train, index, distance) for index, distance in pairs if index >= 0]


def _list_columns(data: Dataset) -> list[DisplayColumn]:
    """Return the columns whose values mean something to a reader, which excludes pixels and embeddings."""
    features = data.schema.features
    if data.kind == "images":
        return []
    if len(features) == data.X.shape[1]:
        return [DisplayColumn(index, column.name, column.role == "text") for index, column in enumerate(features)]
    if data.X.shape[1] <= MAX_COLUMNS:
        return [DisplayColumn(index, f"column {index}", is_text=False) for index in range(data.X.shape[1])]
    return []


def _format_cell(value: str | float) -> str:
    if isinstance(value, str):
        return truncate_text(value, MAX_CELL_WIDTH)
    if np.isnan(value):
        return UNDEFINED
    # The shortest decimal of a float32 is the number that was written.
    return f"{float(str(value)) if isinstance(value, np.floating) else value:.{CELL_SIGNIFICANT_DIGITS}g}"
