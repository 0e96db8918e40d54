"""Writing predictions as CSV, TSV, JSON or Parquet, one batch at a time, and recognizing such files."""

import csv
import io
import json
import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

lazy import pyarrow as pa
lazy from pyarrow import parquet

from nearkin.cli.output.terminal import encode_json, replace_control_characters
from nearkin.data import Schema
from nearkin.runtime.errors import InputError
from nearkin.workflow.outputs import read_prefix
from nearkin.workflow.predict import RESULT_HEADINGS, Columns, PredictionBatch, get_identifier_heading

type TextFormatter = Callable[[Iterable[PredictionBatch]], Iterator[str]]

# Text that a spreadsheet would evaluate as a formula. A plain number or a lone sign is not one.
FORMULA_PATTERN = re.compile(r"\s*(?:[=@]|[+-](?![\d.]*$))")
FORMULA_START_PATTERN = re.compile(r"\| *[=@+-]")

FLATTENED_HEADING_PATTERN = re.compile(r"probability_.*|neighbour_\d+_.+", re.DOTALL)
MAX_HEADER_BYTES = 2**20
PARQUET_MAGIC = b"PAR1"
PARQUET_METADATA = {b"generator": b"nearkin predict"}


def _flatten_columns(batch: PredictionBatch) -> Columns:
    """Return one column of scalars for each class probability and for each field of each neighbor."""
    columns: Columns = {}
    for heading, values in batch.columns.items():
        if heading == "probabilities" and isinstance(values[0], dict):
            columns |= {f"probability_{name}": [row[name] for row in values] for name in values[0]}
        elif isinstance(values[0], list):
            columns[heading] = [" and ".join(conditions) for conditions in values]
        else:
            columns[heading] = values
    for rank, neighbor in enumerate(batch.neighbors, 1):
        for heading, values in neighbor.items():
            columns[f"neighbour_{rank}_{heading}"] = list(map(_join_values, values)) if heading == "values" else values
    return columns


def _join_values(values: dict[str, float | str | None]) -> str:
    cells = {name: f"{value:.15g}" if isinstance(value, float) else value for name, value in values.items()}
    return "; ".join(f"{name}={'' if cell is None else cell}" for name, cell in cells.items())


def _iterate_flat_columns(batches: Iterable[PredictionBatch]) -> Iterator[Columns]:
    headings = None
    for columns in map(_flatten_columns, batches):
        headings = headings or list(columns)
        if list(columns) != headings:
            raise InputError("Some inputs name their rows and others do not. Predict them separately, or pass --json.")
        yield columns


def _escape_cell(value: object) -> object:
    if not isinstance(value, str):
        return value
    text = replace_control_characters(value)
    return f"'{text}" if FORMULA_PATTERN.match(text) else text


def _escape_column(values: list[Any]) -> Iterable[object]:
    """Escape the cells of a column, after one test of the whole column, since few columns need any change."""
    if isinstance(values[0], int | float):
        return values
    text = "|" + "|".join(map(str, values))
    if text.isprintable() and not FORMULA_START_PATTERN.search(text):
        return values
    return map(_escape_cell, values)


def format_delimited(batches: Iterable[PredictionBatch], delimiter: str = ",") -> Iterator[str]:
    """Yield the text of each batch, the first with a header."""
    for batch_index, columns in enumerate(_iterate_flat_columns(batches)):
        buffer = io.StringIO()
        writer = csv.writer(buffer, delimiter=delimiter, lineterminator="\n")
        if batch_index == 0:
            writer.writerow(map(_escape_cell, columns))
        writer.writerows(zip(*map(_escape_column, columns.values()), strict=True))
        yield buffer.getvalue()


def _transpose_to_records(columns: Columns) -> list[dict[str, Any]]:
    return [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]


def format_json(batches: Iterable[PredictionBatch]) -> Iterator[str]:
    """Yield the parts of one JSON list, with an object on each line."""
    is_first = True
    for batch in batches:
        columns = dict(batch.columns)
        if batch.neighbors:
            columns["neighbours"] = list(zip(*map(_transpose_to_records, batch.neighbors), strict=True))
        yield ("[\n" if is_first else ",\n") + ",\n".join(map(encode_json, _transpose_to_records(columns)))
        is_first = False
    yield "[]\n" if is_first else "\n]\n"


TEXT_FORMATTERS: dict[str, TextFormatter] = {
    "csv": format_delimited,
    "tsv": partial(format_delimited, delimiter="\t"),
    "json": format_json,
}


def write_predictions(batches: Iterable[PredictionBatch], output_format: str, file: BinaryIO) -> None:
    if output_format == "parquet":
        _write_parquet(batches, file)
        return
    for text in TEXT_FORMATTERS[output_format](batches):
        file.write(text.encode(errors="backslashreplace"))
        file.flush()


def _write_parquet(batches: Iterable[PredictionBatch], file: BinaryIO) -> None:
    tables = map(pa.table, _iterate_flat_columns(batches))
    # A column has no type until a batch gives it a value, which rejected rows do not.
    head = pa.table({})
    for table in tables:
        head = pa.concat_tables([head, table], promote_options="default")
        if not any(map(pa.types.is_null, head.schema.types)):
            break
    with parquet.ParquetWriter(file, head.schema.with_metadata(PARQUET_METADATA)) as writer:
        writer.write_table(head)
        for table in tables:
            writer.write_table(table.cast(head.schema))


def is_prediction_file(path: Path, schema: Schema) -> bool:
    """Return whether `path` holds predictions and nothing else, for input of `schema`."""
    prefix = read_prefix(path, MAX_HEADER_BYTES)
    try:
        if prefix.startswith(PARQUET_MAGIC):
            return PARQUET_METADATA.items() <= (parquet.read_schema(path).metadata or {}).items()
        lines = prefix.decode(errors="replace").split("\n", 2)
        if lines[0] == "[":
            return _are_prediction_headings(list(json.loads(lines[1].removesuffix(","))), schema)
        headings = next(csv.reader(lines[:1], delimiter="\t" if "\t" in lines[0] else ","))
    except ValueError, TypeError, IndexError, OSError, csv.Error:
        return False
    return _are_prediction_headings(headings, schema)


def _are_prediction_headings(headings: list[str], schema: Schema) -> bool:
    if headings[:1] == ["source"]:
        headings = headings[1:]
    if headings[1:2] != ["label"] or headings[0] not in ("row", "file", get_identifier_heading(schema)):
        return False
    other_headings = set(headings[2:]) - {"class_name"}
    if not other_headings:
        # A file of true labels has such a header too, unless it numbers rows or the data names its label otherwise.
        return headings[0] == "row" or (headings[0] == schema.identifier and schema.label not in (None, "label"))
    feature_names = {column.name for column in schema.features}
    return other_headings.isdisjoint(feature_names) and all(
        heading in RESULT_HEADINGS | {"unsure"} or FLATTENED_HEADING_PATTERN.fullmatch(heading)
        for heading in other_headings
    )
