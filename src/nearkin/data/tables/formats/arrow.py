"""Typed tables that Arrow reads: Parquet, Feather and in-memory DataFrames."""

import json
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
lazy import pandas as pd
lazy from pyarrow import dataset as arrow_dataset
lazy from pyarrow import parquet

from nearkin.data.options import BATCH_BYTES, BATCH_ROWS
from nearkin.data.spelling import normalize_whitespace
from nearkin.data.streams import is_compressed, translate_errors
from nearkin.data.tables.formats.table_file import TableFile
from nearkin.data.tables.parsing.columns import is_numeric_type
from nearkin.data.tables.parsing.numbers import DecimalHints
from nearkin.data.tables.raw_table import ColumnMetadata, RawTable, ReadRequest
from nearkin.runtime.errors import InputError

DATAFRAME_SOURCE = "The DataFrame"
FLOAT64_BYTES = 8
_ARROW_ERRORS = (pa.ArrowException, OSError, UnicodeError)


def read_parquet(file: TableFile, request: ReadRequest) -> Iterator[RawTable]:
    with (
        _translate_arrow_errors(file, "Parquet"),
        parquet.ParquetFile(_open_random_access(file), pre_buffer=False, buffer_size=2**16) as parquet_file,
    ):
        if request.is_for_prediction:
            batches = parquet_file.iter_batches(_estimate_batch_row_count(parquet_file.metadata))
        else:
            batches = [parquet_file.read()]
        yield from _convert_batches(batches, parquet_file.schema_arrow, str(file), request)


def read_parquet_shards(directory: Path, paths: list[Path], request: ReadRequest) -> Iterator[RawTable]:
    """Read Parquet files as one table. A directory named key=value between `directory` and a file adds a column."""
    with _translate_arrow_errors(directory, "Parquet"):
        dataset = arrow_dataset.dataset(list(map(str, paths)), partitioning="hive", partition_base_dir=str(directory))
        fragments = list(dataset.get_fragments())
        for fragment in fragments:
            if set(fragment.physical_schema.names) != set(fragments[0].physical_schema.names):
                raise InputError(f"{fragment.path} has other columns than {fragments[0].path}. Name one file instead.")
        schemas = [dataset.schema, *(fragment.physical_schema for fragment in fragments)]
        schema = pa.unify_schemas(schemas, promote_options="permissive")
        dataset = arrow_dataset.FileSystemDataset(fragments, schema, dataset.format, dataset.filesystem)
        if request.is_for_prediction:
            batches = dataset.to_batches(batch_size=_estimate_batch_row_count(fragments[0].metadata))
        else:
            batches = [dataset.to_table()]
        yield from _convert_batches(batches, schema, str(directory), request)


def read_feather(file: TableFile, request: ReadRequest) -> Iterator[RawTable]:
    """Read Arrow's file format, or its stream format, which Hugging Face's cache uses."""
    with _translate_arrow_errors(file, "Feather"):
        source = _open_random_access(file)
        is_file_format = file.read_prefix(6) == b"ARROW1"
        table = (pa.ipc.open_file(source) if is_file_format else pa.ipc.open_stream(source)).read_all()
        table.validate(full=True)  # the format has no checksum, and Arrow's kernels trust its offsets
        yield from _convert_batches([table], table.schema, str(file), request)


def read_dataframe(frame: Any, request: ReadRequest, source: str = DATAFRAME_SOURCE) -> Iterator[RawTable]:
    if not isinstance(frame, pd.DataFrame):
        table = pa.table(frame)
        yield from _convert_batches([table], table.schema, source, request)
        return
    named_series = [(str(name), series) for name, series in frame.items()]
    index_levels = [frame.index.get_level_values(level) for level in range(frame.index.nlevels)]
    named_levels = [
        (str(level.name or "index"), level)
        for level in index_levels
        if level.name is not None or level.dtype.kind not in "iu"
    ]
    names = [name for name, _ in (*named_series, *named_levels)]
    table = pa.Table.from_arrays([_convert_series(series) for _, series in (*named_series, *named_levels)], names)
    metadata = {index: ColumnMetadata(is_index=True) for index in range(len(named_series), len(names))}
    raw_table = _convert_table(table, metadata, source, request, first_row=0)
    if frame.columns.dtype.kind in "iu" and not named_levels:  # as `read_csv(header=None)` numbers them
        raw_table.header = None
    yield raw_table


def _convert_series(series: pd.Series | pd.Index) -> pa.Array:
    try:
        return pa.array(series, from_pandas=True)
    except pa.ArrowException, TypeError, OverflowError:  # mixed types, or a type that Arrow lacks
        return pa.array(series.astype(object).astype("str"), from_pandas=True)


def _translate_arrow_errors(source: object, format_name: str) -> AbstractContextManager[None]:
    return translate_errors(_ARROW_ERRORS, f"{source} is a corrupt {format_name} file")


def _open_random_access(file: TableFile) -> pa.NativeFile:
    if file.member is None and not is_compressed(file.path):
        return pa.OSFile(str(file.path))
    return pa.BufferReader(file.read_bytes())


def _estimate_batch_row_count(metadata: parquet.FileMetaData) -> int:
    if not metadata.num_row_groups:
        return BATCH_ROWS
    row_group = metadata.row_group(0)
    value_count = sum(row_group.column(index).num_values for index in range(row_group.num_columns))
    byte_count = max(1, FLOAT64_BYTES * value_count, row_group.total_byte_size)
    return max(1, min(BATCH_ROWS, BATCH_BYTES * max(1, row_group.num_rows) // byte_count))


def _convert_batches(
    batches: Iterable[pa.RecordBatch | pa.Table], schema: pa.Schema, source: str, request: ReadRequest
) -> Iterator[RawTable]:
    metadata = _read_metadata(schema)
    first_row = 0
    for batch in batches:
        table = batch if isinstance(batch, pa.Table) else pa.Table.from_batches([batch])
        yield _convert_table(table, metadata, source, request, first_row)
        first_row += len(table)


def _read_metadata(schema: pa.Schema) -> dict[int, ColumnMetadata]:
    """Return what pandas and Hugging Face declare about each column. Malformed metadata is ignored."""
    index_names = []
    categorical_names = []
    class_names = {}
    malformed = (ValueError, LookupError, TypeError, AttributeError)
    with suppress(*malformed):
        stored = json.loads(schema.metadata[b"pandas"])
        index_names = list(stored["index_columns"])
        categorical_names = [
            column["field_name"] for column in stored["columns"] if column["pandas_type"] == "categorical"
        ]
    with suppress(*malformed):
        for name, feature in json.loads(schema.metadata[b"huggingface"])["info"]["features"].items():
            if isinstance(feature, dict) and feature.get("_type") == "ClassLabel":
                class_names[name] = tuple(map(str, feature["names"]))
    return {
        index: ColumnMetadata(
            is_label=name in class_names,
            is_categorical=name in categorical_names or name in class_names,
            is_index=name in index_names,
            class_names=class_names.get(name, ()),
        )
        for index, name in enumerate(schema.names)
    }


def _convert_table(
    table: pa.Table, metadata: dict[int, ColumnMetadata], source: str, request: ReadRequest, first_row: int
) -> RawTable:
    entries = []
    for index, (name, column) in enumerate(zip(table.column_names, table.columns, strict=True)):
        column_metadata = metadata.get(index, ColumnMetadata())
        if pa.types.is_dictionary(column.type):
            column_metadata = column_metadata._replace(is_categorical=True)
        entries += [(*named_column, column_metadata) for named_column in _flatten_column(name, column)]
    entries.sort(key=lambda entry: entry[2].is_index)
    return RawTable(
        source=source,
        header=[normalize_whitespace(name) for name, _, _ in entries],
        columns=[column for _, column, _ in entries],
        line_numbers=np.arange(first_row, first_row + len(table)),
        decimal_hints=DecimalHints(request.options.decimal, request.training_decimal_separator),
        metadata={index: column_metadata for index, (_, _, column_metadata) in enumerate(entries)},
    )


def _flatten_column(name: str, column: pa.ChunkedArray) -> Iterator[tuple[str, pa.ChunkedArray]]:
    """Yield the column, or each field of a struct as "name.field". A struct of image bytes stays whole."""
    if pa.types.is_struct(column.type) and column.type.get_field_index("bytes") < 0:
        for field, values in zip(column.type, column.flatten(), strict=True):
            yield from _flatten_column(f"{name}.{field.name}", values)
    else:
        yield name, _normalize_type(column)


def _normalize_type(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Convert a scalar column to numbers or trimmed strings. Durations, lists and binary data keep their type."""
    dtype = column.type
    if pa.types.is_dictionary(dtype):
        return _normalize_type(column.cast(dtype.value_type))
    if isinstance(dtype, pa.BaseExtensionType):  # such as a fixed-shape tensor
        return _normalize_type(pa.chunked_array([chunk.storage for chunk in column.chunks], dtype.storage_type))
    if pa.types.is_decimal(dtype):
        return column.cast(pa.string()).cast(pa.float64())  # the direct cast is not correctly rounded
    if is_numeric_type(dtype) or pa.types.is_duration(dtype) or pa.types.is_nested(dtype):
        return column
    try:
        return pc.utf8_trim_whitespace(column.cast(pa.string())).fill_null("")
    except pa.ArrowInvalid, pa.ArrowNotImplementedError:
        return column
