"""The result of reading: rows, labels and their origin."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from nearkin.data.schema import Column, Kind, Schema
from nearkin.data.task import Task
from nearkin.runtime.formatting import format_values


@dataclass(frozen=True, eq=False)
class Dataset:
    """The data that `read` returns.

    Attributes
    ----------
    X : ndarray, DataFrame or list of ndarray
        The rows, in the form that `schema.kind` names. A list holds images of different shapes.
    y : ndarray or None
        The labels: int64 or float64 if all are numbers, otherwise strings. None for unlabeled data.
    schema : Schema
    source : str
        The file, directory or data set name that was read.
    names : ndarray of str or None
        Each image's file name, or each row's value in the identifier column.
    test : Dataset or None
        The test set, if there is one.
    notes : tuple of str
        What the reader skipped, left out or inferred.
    row_indices : ndarray of int or None
        The values of `rows`, or None if they are 0, 1, 2, ...
    task : {"classification", "regression"} or None
        The task that the labels imply. `read` sets it for labeled data.
    groups : ndarray of str or None
        Each row's subject. A split must keep the rows of a subject together.
    group_column : str or None
        The column that `groups` comes from.
    times : ndarray of datetime64 or float64, or None
        Each row's time, not necessarily sorted. A split must test on the latest rows.
    time_column : str or None
        The column that `times` comes from.
    """

    X: Any
    y: Any
    schema: Schema
    source: str = ""
    names: np.ndarray | None = field(default=None, repr=False)
    test: Dataset | None = None
    notes: tuple[str, ...] = ()
    row_indices: np.ndarray | None = field(default=None, repr=False)
    task: Task | None = None
    groups: np.ndarray | None = field(default=None, repr=False)
    group_column: str | None = None
    times: np.ndarray | None = field(default=None, repr=False)
    time_column: str | None = None

    def __len__(self) -> int:
        return len(self.X)

    @property
    def kind(self) -> Kind:
        return self.schema.kind

    @property
    def rows(self) -> np.ndarray:
        """Each row's zero-based index among the data rows of its source."""
        return np.arange(len(self)) if self.row_indices is None else self.row_indices

    def take(self, rows: slice | np.ndarray) -> Dataset:
        """Return the selected rows, without the test set. A slice of an array is not copied."""
        if isinstance(self.X, list):
            X: Any = [self.X[row] for row in np.arange(len(self))[rows]]
        elif isinstance(self.X, np.ndarray):
            X = self.X[rows]
        else:
            X = self.X.iloc[rows]
        if self.row_indices is None and isinstance(rows, slice):
            row_indices = np.arange(*rows.indices(len(self)))
        else:
            row_indices = self.rows[rows]
        return replace(
            self,
            X=X,
            y=_take_optional(self.y, rows),
            names=_take_optional(self.names, rows),
            groups=_take_optional(self.groups, rows),
            times=_take_optional(self.times, rows),
            row_indices=row_indices,
            test=None,
        )

    def drop_text_columns(self) -> Dataset:
        """Return a mixed table without its text columns, for a model that cannot use text."""
        text_columns = self.schema.text_columns
        if self.kind != "table" or not text_columns:
            return self
        columns = tuple(
            Column(column.name, "ignored") if column.role == "text" else column for column in self.schema.columns
        )
        feature_count = len(self.schema.features) - len(text_columns)
        return replace(
            self,
            X=self.X.drop(columns=list(text_columns)),
            schema=replace(self.schema, columns=columns, shape=(feature_count,)),
            test=None if self.test is None else self.test.drop_text_columns(),
            notes=(*self.notes, f"Left out {format_values(text_columns)}: the model cannot use text."),
        )


def _take_optional(values: np.ndarray | None, rows: slice | np.ndarray) -> np.ndarray | None:
    return None if values is None else values[rows]
