"""The `Reader` for rows that are stored as one array, with their labels in another."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from nearkin.data.blocks import iterate_row_blocks
from nearkin.data.dataset import Dataset
from nearkin.data.labels import convert_array_labels
from nearkin.data.options import BATCH_BYTES, BATCH_ROWS, Options, Reader
from nearkin.data.schema import Schema
from nearkin.data.shapes import MAX_PIXEL_VALUE, coerce_array, infer_array_schema, validate_finite
from nearkin.runtime.errors import InputError, format_parameter
lazy from nearkin.data.tables.reader import TableReader


@dataclass
class ArrayReader:
    """Reads `X` as images or vectors, or as a table if its columns have different roles.

    `white` is the value of a white pixel in `X`, and `class_names` names the integer labels in `y`.
    """

    X: np.ndarray
    y: np.ndarray | None
    source: str
    options: Options
    class_names: tuple[str, ...] = ()
    white: int = MAX_PIXEL_VALUE

    def __post_init__(self) -> None:
        if self.X.dtype.kind not in "biuf":
            raise InputError(f"{self.source} contains strings, not numbers. Save a table as CSV or Parquet.")

    def read_training(self) -> Dataset:
        has_label_column = self.y is None and self.options.label is not None and self.X.ndim == 2
        if self.y is None and not has_label_column and self.options.requires_labels:
            raise InputError(
                f"{self.source} has no labels. Set {format_parameter('label')} to the file or array that contains "
                "them, or to the index of their column (-1 for the last)."
            )
        if has_label_column or self.options.kind == "table":
            return self._make_table_reader().read_training()
        schema = infer_array_schema(self.X, self.source, self.options)
        return self.read_test(replace(schema, class_names=self.class_names, white=self.white))

    def read_test(self, schema: Schema) -> Dataset:
        if self.y is None:
            if self._requires_table_reader(schema):
                return self._make_table_reader().read_test(schema)
            return self._convert_block(self.X, schema, first_row=0)
        y = convert_array_labels(self.y, len(self.X), self.source)
        return replace(self._convert_block(self.X, schema, first_row=0), y=y)

    def iterate_batches(self, schema: Schema) -> Iterator[Dataset]:
        X = self.X[np.newaxis] if self._is_single_row(schema) else self.X
        for start, block in iterate_row_blocks(X, BATCH_BYTES, BATCH_ROWS):
            batch = self._convert_block(block, schema, first_row=start)
            yield replace(batch, row_indices=start + batch.rows)

    def _is_single_row(self, schema: Schema) -> bool:
        """Return whether `X` is one image or vector that was saved without a row axis."""
        if self.X.ndim == 1:
            return len(self.X) == math.prod(schema.shape)
        return self.X.shape == schema.shape

    def _convert_block(self, block: np.ndarray, schema: Schema, first_row: int) -> Dataset:
        unlabeled_reader = replace(self, X=block, y=None)
        if unlabeled_reader._requires_table_reader(schema):
            return next(unlabeled_reader._make_table_reader().iterate_batches(schema))
        white = None if self.white == MAX_PIXEL_VALUE else self.white
        X = coerce_array(block, schema, self.source, white=white, first_row=first_row)
        validate_finite(X, self.source, first_row)
        return Dataset(X, None, schema, self.source)

    def _requires_table_reader(self, schema: Schema) -> bool:
        has_label_column = self.X.ndim == 2 and len(schema.features) < self.X.shape[1] == len(schema.columns)
        return schema.kind == "table" or has_label_column

    def _make_table_reader(self) -> Reader:
        options = replace(self.options, kind=self.options.kind or "vectors")
        if self.y is None:
            return TableReader.from_array(self.X, None, self.source, options)
        y = convert_array_labels(self.y, len(self.X), self.source)
        return TableReader.from_array(self.X, y, self.source, replace(options, label=-1))


type ArrayReaderPair = tuple[ArrayReader, ArrayReader | None]
