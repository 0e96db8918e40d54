"""The `Reader` for tables of every format."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa

from nearkin.data.dataset import Dataset
from nearkin.data.labels import UNLABELED
from nearkin.data.options import Options
from nearkin.data.schema import Column, Schema
from nearkin.data.tables.cleaning import clean_table
from nearkin.data.tables.conversion import build_features, read_row_names
from nearkin.data.tables.distributions import describe_drift
from nearkin.data.tables.formats.arrow import DATAFRAME_SOURCE, read_dataframe, read_parquet_shards
from nearkin.data.tables.formats.registry import detect_format
from nearkin.data.tables.formats.table_file import TableFile
from nearkin.data.tables.image_columns import find_image_column
from nearkin.data.tables.inference.groups import read_groups
from nearkin.data.tables.inference.label_column import find_label_column, make_unknown_label_error
from nearkin.data.tables.inference.labels import read_labels
from nearkin.data.tables.inference.layout import crop_columns
from nearkin.data.tables.inference.non_data_rows import drop_subtotals, find_blank_rows
from nearkin.data.tables.inference.roles import ColumnRoles, assign_group_and_time, assign_roles
from nearkin.data.tables.matching import ColumnIndices, match_columns
from nearkin.data.tables.parsing.lists import split_into_columns
from nearkin.data.tables.raw_table import RawTable, ReadRequest, concatenate_tables
from nearkin.data.tables.training import LabeledRows, build_training_dataset, infer_table_task
from nearkin.runtime.errors import InputError, format_parameter
from nearkin.runtime.formatting import format_count, format_value
lazy from nearkin.data.images import ImageReader, ImageSource


@dataclass
class TableReader:
    read_tables: Callable[[ReadRequest], Iterator[RawTable]]  # yields consecutive batches of rows
    source: str
    options: Options
    path: Path | None = None  # listed images are looked for relative to this file

    @classmethod
    def from_file(cls, file: TableFile, options: Options) -> Self:
        return cls(partial(detect_format(file).read, file), str(file), options, file.path)

    @classmethod
    def from_parquet_shards(cls, directory: Path, paths: list[Path], options: Options) -> Self:
        return cls(partial(read_parquet_shards, directory, paths), str(directory), options, paths[0])

    @classmethod
    def from_dataframe(cls, frame: object, options: Options) -> Self:
        return cls(partial(read_dataframe, frame), DATAFRAME_SOURCE, options, Path("DataFrame"))

    @classmethod
    def from_array(cls, X: np.ndarray, y: np.ndarray | None, source: str, options: Options) -> Self:
        """Read `X` as a table without a header. `y`, if given, is its last column."""
        columns = split_into_columns(X.reshape(len(X), -1))
        if y is not None:
            columns.append(pa.chunked_array([y]))
        table = RawTable(source, None, columns, np.arange(len(X)))
        return cls(lambda request: iter([table]), source, options)

    def read_training(self) -> Dataset:
        options = self.options
        table, row_indices = self._read_full_table(None)
        table = crop_columns(table, options)
        table.parse_in_parallel()
        label_index = find_label_column(table, options)
        if label_index is None and options.requires_labels:
            raise make_unknown_label_error(table)
        rows = self._select_labeled_rows(table, row_indices, label_index)
        if label_index is not None:
            rows = self._validate_training_labels(rows, format_value(table.names[label_index]))
        roles = assign_roles(rows.table, label_index, options)
        task = infer_table_task(rows, roles, options)
        assign_group_and_time(roles, rows.y, task == "regression", options)
        data = self._read_training_images(rows, roles) or build_training_dataset(rows, roles, task, options)
        return replace(
            data,
            task=task,
            groups=roles.groups,
            group_column=roles.group_column,
            times=roles.times,
            time_column=roles.time_column,
        )

    def read_test(self, schema: Schema) -> Dataset:
        table, row_indices = self._read_full_table(schema)
        if image_column := self._find_images(table, schema):
            image_index, _ = image_column
            return self._read_test_images(table, row_indices, image_index, schema)
        table_schema = self._add_columns(schema, table)
        column_indices = match_columns(table, table_schema, expects_label=True)
        label_index = column_indices.get(table_schema.label or "")
        rows = self._select_labeled_rows(table, row_indices, label_index, table_schema.label_spellings)
        if rows.y is None or not len(rows.y):
            if self.options.requires_labels:
                return Dataset([], None, schema, self.source)
            rows = LabeledRows(table, row_indices, notes=table.notes)
        data = self._convert_rows(rows.table, table_schema, column_indices)
        if schema.group_column in column_indices:
            groups = read_groups(rows.table, column_indices[schema.group_column], "test")
            data = replace(data, groups=groups, group_column=schema.group_column)
        return replace(data, y=rows.y, schema=schema, notes=(*rows.notes, *data.notes), row_indices=rows.row_indices)

    def iterate_batches(self, schema: Schema) -> Iterator[Dataset]:
        request = ReadRequest(self.options, schema, is_for_prediction=True)
        first_row = 0
        matched: tuple[Schema, ColumnIndices] | None = None
        header = None
        reported_notes: set[str] = set()
        for table in filter(None, self.read_tables(request)):
            row_indices = first_row + np.arange(len(table))
            first_row += len(table)
            table, row_indices = _drop_unusable_rows(table, row_indices, schema)
            if not table:
                continue
            table = clean_table(table, request)
            if image_column := self._find_images(table, schema):
                _, images = image_column
                for batch in ImageReader(images, None, self.source, self.options).iterate_batches(schema):
                    yield replace(batch, row_indices=row_indices[batch.rows])
                continue
            is_first_batch = matched is None
            if matched is None or table.header != header:
                header = table.header
                table_schema = self._add_columns(schema, table)
                matched = (table_schema, match_columns(table, table_schema, expects_label=False))
            batch = self._convert_rows(table, *matched)
            drift_notes = describe_drift(table, *matched) if is_first_batch and schema.kind in ("table", "text") else []
            notes = tuple(note for note in (*table.notes, *batch.notes, *drift_notes) if note not in reported_notes)
            reported_notes.update(notes)
            yield replace(batch, schema=schema, notes=notes, row_indices=row_indices)
        if not first_row:
            raise self._make_no_rows_error()

    def _make_no_rows_error(self) -> InputError:
        return InputError(f"{self.source} has no data rows.")

    def _read_full_table(self, schema: Schema | None) -> tuple[RawTable, np.ndarray]:
        """Return the rows that are not blank, and their indices among all data rows."""
        request = ReadRequest(self.options, schema)
        tables = [table for table in self.read_tables(request) if table.columns]
        if not any(tables):
            raise self._make_no_rows_error()
        table = drop_subtotals(concatenate_tables(tables))
        is_filled = ~find_blank_rows(table)
        if not is_filled.any():
            raise self._make_no_rows_error()
        return clean_table(table.select_rows(is_filled), request), np.flatnonzero(is_filled)

    def _select_labeled_rows(
        self,
        table: RawTable,
        row_indices: np.ndarray,
        label_index: int | None,
        training_spellings: tuple[str, ...] = (),
    ) -> LabeledRows:
        if label_index is None:
            return LabeledRows(table, row_indices, notes=table.notes)
        # A test set may lack the other columns that `categorical` names.
        is_verbatim = any(table.is_referenced(label_index, reference) for reference in self.options.categorical)
        y, labeled_mask, notes = read_labels(table, label_index, is_verbatim, training_spellings)
        return LabeledRows(
            table.select_rows(labeled_mask), row_indices[labeled_mask], label_index, y, (*table.notes, *notes)
        )

    def _validate_training_labels(self, rows: LabeledRows, label_name: str) -> LabeledRows:
        """Raise if the column has no labels, and add a note if the label column was inferred."""
        has_labels = rows.y is not None and len(rows.y) > 0
        if not has_labels or (rows.class_names and np.all(rows.y == UNLABELED) and self.options.requires_labels):
            raise InputError(f"{self.source} has no labels in its column {label_name}.")
        if self.options.label is not None:
            return rows
        note = f"Using {label_name} as the label. {format_parameter('label')} names another column."
        return replace(rows, notes=(*rows.notes, note))

    def _read_training_images(self, rows: LabeledRows, roles: ColumnRoles) -> Dataset | None:
        if self.options.kind not in (None, "images"):
            return None
        ignored = rows.table.find_columns(self.options.ignore, "ignore")
        candidates = [index for index in range(len(rows.table.columns)) if index not in {*ignored, rows.label_index}]
        is_required = self.options.kind == "images" or not roles.features or len(candidates) == 1
        image_column = find_image_column(rows.table, self.path, candidates, is_required)
        if image_column is None:
            return None
        image_index, images = image_column
        data = ImageReader(images, rows.y, self.source, self.options).read_training()
        note = f"Read the images in the column {format_value(rows.table.names[image_index])}, and no other feature."
        return replace(
            data,
            schema=replace(data.schema, class_names=rows.class_names),
            notes=(*rows.notes, note, *data.notes),
            row_indices=rows.row_indices,
        )

    def _read_test_images(self, table: RawTable, row_indices: np.ndarray, image_index: int, schema: Schema) -> Dataset:
        has_label_column = len(table.columns) > 1 and (
            self.options.label is None or table.has_column(self.options.label)
        )
        label_index = (
            find_label_column(table, replace(self.options, ignore=(), group=None, time=None))
            if has_label_column
            else None
        )
        rows = self._select_labeled_rows(table, row_indices, None if label_index == image_index else label_index)
        image_column = find_image_column(rows.table, self.path, [image_index], is_required=True) if rows.table else None
        if image_column is None:
            return Dataset([], None, schema, self.source)
        _, images = image_column
        data = ImageReader(images, rows.y, self.source, self.options).read_test(schema)
        return replace(data, notes=rows.notes, row_indices=rows.row_indices)

    def _find_images(self, table: RawTable, schema: Schema) -> tuple[int, list[ImageSource]] | None:
        if schema.kind != "images":
            return None
        return find_image_column(table, self.path, list(range(len(table.columns))), is_required=True)

    def _add_columns(self, schema: Schema, table: RawTable) -> Schema:
        """If the training data was not a table, return its schema with numbered columns that fit `table`."""
        if schema.columns:
            return schema
        feature_count = math.prod(schema.shape)
        used_columns = table.find_used_columns()
        if len(used_columns) != feature_count + 1:
            return replace(schema, columns=tuple(Column(f"column {index}", "number") for index in range(feature_count)))
        label_index = find_label_column(table.select_columns(used_columns), self.options)
        if label_index is None:
            raise make_unknown_label_error(table)
        columns = [Column(f"column {index}", "number") for index in range(len(used_columns))]
        columns[label_index] = Column(f"column {label_index}", "label")
        return replace(schema, columns=tuple(columns))

    def _convert_rows(self, table: RawTable, schema: Schema, column_indices: ColumnIndices) -> Dataset:
        X, notes = build_features(table, schema, column_indices)
        return Dataset(X, None, schema, self.source, read_row_names(table, schema, column_indices), notes=tuple(notes))


def _drop_unusable_rows(table: RawTable, row_indices: np.ndarray, schema: Schema) -> tuple[RawTable, np.ndarray]:
    """Drop blank rows if the model cannot take missing values. The other rows keep their indices."""
    if schema.kind in ("table", "text"):
        return table, row_indices
    is_blank = find_blank_rows(table)
    if not is_blank.any():
        return table, row_indices
    note = f"Skipped {format_count(int(is_blank.sum()), 'blank row')} of {table.source}."
    return table.select_rows(~is_blank).add_notes(note), row_indices[~is_blank]
