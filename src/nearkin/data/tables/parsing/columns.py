"""Helpers for Arrow columns."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc


class DictionaryColumn(NamedTuple):
    """A column as its distinct strings, so that each spelling is parsed only once."""

    codes: np.ndarray  # for each row, the index of its string in `values`
    values: pa.Array  # in order of first appearance
    counts: np.ndarray  # the number of rows for each value

    @classmethod
    def from_column(cls, column: pa.ChunkedArray) -> Self:
        encoded = pc.dictionary_encode(convert_to_strings(column)).combine_chunks()
        codes = encoded.indices.to_numpy()
        return cls(codes, encoded.dictionary, np.bincount(codes, minlength=len(encoded.dictionary)))


def is_string_column(column: pa.ChunkedArray) -> bool:
    return pa.types.is_string(column.type)


def is_numeric_type(dtype: pa.DataType) -> bool:
    return pa.types.is_integer(dtype) or pa.types.is_floating(dtype)


def is_scalar_column(column: pa.ChunkedArray) -> bool:
    """Return whether the column holds strings, numbers or durations, rather than lists, structs or binary data."""
    return is_string_column(column) or is_numeric_type(column.type) or pa.types.is_duration(column.type)


def convert_to_strings(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return the cells as strings. Nulls, and the cells of a column that is not scalar, are empty."""
    if is_string_column(column):
        return column
    if not is_scalar_column(column):
        return pa.chunked_array([pa.repeat("", len(column))])
    return column.cast(pa.string()).fill_null("")


def make_string_columns(rows: Sequence[Sequence[str]]) -> list[pa.ChunkedArray]:
    """Transpose rows of equal length into columns of trimmed strings."""
    return [pa.chunked_array([[cell.strip() for cell in cells]], pa.string()) for cells in zip(*rows, strict=True)]


def find_blank_cells(column: pa.ChunkedArray) -> np.ndarray:
    """Return the mask of the empty or null cells."""
    return convert_to_numpy(pc.equal(column, "") if is_string_column(column) else column.is_null())


def convert_to_numpy(column: pa.Array | pa.ChunkedArray) -> np.ndarray:
    return column.to_numpy(zero_copy_only=False)
