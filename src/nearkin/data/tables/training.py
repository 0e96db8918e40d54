"""From the labeled rows of a training table to a `Dataset` and its `Schema`."""

from dataclasses import dataclass, replace

import numpy as np

from nearkin.data.dataset import Dataset
from nearkin.data.options import Options
from nearkin.data.schema import Column, Kind, Schema
from nearkin.data.shapes import infer_array_schema
from nearkin.data.tables.conversion import build_features, build_matrix, coerce_matrix, read_row_names
from nearkin.data.tables.distributions import compute_quantiles, is_edge_column
from nearkin.data.tables.inference.kinds import infer_kind, isolate_vector
from nearkin.data.tables.inference.labels import get_label_spellings
from nearkin.data.tables.inference.roles import ColumnRoles, Exclusion, exclude_label_copies, restore_last_features
from nearkin.data.tables.raw_table import RawTable
from nearkin.data.task import Task, infer_task
from nearkin.runtime.errors import InputError, format_parameter
from nearkin.runtime.formatting import format_shape

MAX_TASK_FEATURE_COUNT = 64


@dataclass(frozen=True)
class LabeledRows:
    """The rows of a table that have a label, or all rows if it has no label column."""

    table: RawTable
    row_indices: np.ndarray
    label_index: int | None = None
    y: np.ndarray | None = None
    notes: tuple[str, ...] = ()

    @property
    def class_names(self) -> tuple[str, ...]:
        return () if self.label_index is None else self.table.get_metadata(self.label_index).class_names


def infer_table_task(rows: LabeledRows, roles: ColumnRoles, options: Options) -> Task | None:
    table = rows.table
    if rows.y is None or rows.label_index is None:
        return None
    is_declared = rows.label_index in table.find_columns(options.categorical, "categorical")
    if is_declared or table.get_metadata(rows.label_index).is_categorical:
        return "classification"
    features = None
    if rows.y.dtype.kind == "i" and roles.features and (options.kind or infer_kind(roles)) == "table":
        numeric = [(index, column.unit) for index, column in roles.features.items() if column.role == "number"]
        columns = [table.get_numbers(index, unit).values for index, unit in numeric[:MAX_TASK_FEATURE_COUNT]]
        features = np.array(columns, np.float64).reshape(len(columns), len(table)).T
    return infer_task(rows.y, table.get_header_name(rows.label_index), features)


def build_training_dataset(rows: LabeledRows, roles: ColumnRoles, task: Task | None, options: Options) -> Dataset:
    """Finalize the features and the kind, and convert the table."""
    table = rows.table
    restore_last_features(roles)
    if rows.y is not None and rows.label_index is not None:
        exclude_label_copies(roles, rows.y, table.names[rows.label_index], is_regression=task == "regression")
    column_order = list(range(len(table.columns)))
    if options.kind == "text":
        _isolate_text(roles)
    elif options.kind != "table" and not options.keep:
        column_order = isolate_vector(roles)
    kind = options.kind or infer_kind(roles)
    columns = [_add_statistics(rows, index, column, kind) for index, column in enumerate(roles.build_columns())]
    schema = Schema(
        kind=kind,
        shape=(len(roles.features),),
        class_names=rows.class_names,
        columns=tuple(columns[index] for index in column_order),
        has_header=table.header is not None,
        decimal_comma=_has_decimal_commas(roles),
        na_values=tuple(options.na_values),
        group_column=roles.group_column,
    )
    column_indices = {name: index for index, name in enumerate(table.names)}
    notes = roles.build_notes()
    if kind in ("images", "vectors"):
        matrix = build_matrix(table, schema, column_indices)
        schema = _infer_matrix_schema(matrix, schema, table.source, options)
        X = coerce_matrix(matrix, schema, table.source)
    else:
        X, _ = build_features(table, schema, column_indices, is_training=True)
    if options.kind is None and schema.kind != "table":
        notes.append(f"Read the rows as {_describe_kind(schema)}. {format_parameter('kind')} overrides that.")
    return Dataset(
        X=X,
        y=rows.y,
        schema=schema,
        source=table.source,
        names=read_row_names(table, schema, column_indices),
        notes=(*rows.notes, *notes),
        row_indices=rows.row_indices,
    )


def _isolate_text(roles: ColumnRoles) -> None:
    if all(column.role != "text" for column in roles.features.values()):
        raise InputError(
            f"{roles.table.source} has no column of strings, which {format_parameter('kind', 'text')} needs."
        )
    for index in [index for index, column in roles.features.items() if column.role != "text"]:
        roles.required_indices.discard(index)
        roles.exclude_column(index, Exclusion.REQUESTED)


def _add_statistics(rows: LabeledRows, index: int, column: Column, kind: Kind) -> Column:
    """Add what helps to recognize and check the column in new input."""
    table = rows.table
    if column.role == "label" and rows.y is not None:
        quantiles = () if rows.y.dtype.kind == "U" else compute_quantiles(rows.y)
        return replace(column, categories=get_label_spellings(table, index, rows.y), quantiles=quantiles)
    if column.role != "number" or not (kind == "table" or is_edge_column(index, len(table.columns))):
        return column
    values = table.get_numbers(index, column.unit).finite_values
    holds_shares = kind == "table" and not column.unit and bool((np.abs(values) <= 1).all())
    return replace(column, holds_shares=holds_shares, quantiles=compute_quantiles(values))


def _has_decimal_commas(roles: ColumnRoles) -> bool:
    separators = [
        roles.table.get_numbers(index, column.unit).decimal_separator
        for index, column in roles.features.items()
        if column.role == "number"
    ]
    return separators.count(",") > separators.count(".")


def _infer_matrix_schema(matrix: np.ndarray, schema: Schema, source: str, options: Options) -> Schema:
    """Add the shape of the images. Columns that only look like pixels by their names become vectors."""
    try:
        inferred = infer_array_schema(matrix, source, replace(options, kind=schema.kind))
    except InputError:
        if options.kind:
            raise
        return replace(schema, kind="vectors")
    return replace(
        schema,
        kind=inferred.kind,
        shape=inferred.shape,
        shorter_side=inferred.shorter_side,
        pixel_order=inferred.pixel_order,
    )


def _describe_kind(schema: Schema) -> str:
    if schema.kind == "images":
        return f"{format_shape(schema.shape)} images"
    return "text" if schema.kind == "text" else "vectors, whose columns are not rescaled"
