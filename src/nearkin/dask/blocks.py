"""Splitting NumPy arrays and Dask collections into blocks of complete rows."""

from collections.abc import Iterator
from itertools import accumulate
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
from distributed import Client, Future

from nearkin.runtime.errors import InputError
from nearkin.search.conversion import convert_to_matrix

type RowArray = np.ndarray | da.Array


class Block(NamedTuple):
    """Consecutive rows, which are in this process or being computed on the cluster."""

    first_row: int
    row_count: int
    values: np.ndarray | Future

    @property
    def row_range(self) -> slice:
        return slice(self.first_row, self.first_row + self.row_count)


def convert_to_dask_rows(X: Any, name: str) -> da.Array:
    """Convert a Dask array or DataFrame to a 2-D array whose chunks have complete rows and known lengths."""
    rows = X if isinstance(X, da.Array) else X.to_dask_array()
    if np.isnan(rows.shape).any():
        rows = rows.copy().compute_chunk_sizes()
    if rows.ndim < 2:
        raise InputError(f"{name} must have rows and columns, but its shape is {rows.shape}. Try reshape(-1, 1).")
    column_count = convert_to_matrix(np.empty((0, *rows.shape[1:]), rows.dtype), name).shape[1]
    rows = rows.rechunk(dict.fromkeys(range(1, rows.ndim), -1))
    return rows if rows.ndim == 2 else rows.reshape(rows.shape[0], column_count)


def limit_chunk_size(rows: RowArray, max_row_count: int) -> RowArray:
    """Split the chunks of a Dask array that have more than `max_row_count` rows."""
    if isinstance(rows, np.ndarray) or max(rows.chunks[0]) <= max_row_count:
        return rows
    chunk_sizes = tuple(
        min(max_row_count, size - start) for size in rows.chunks[0] for start in range(0, size, max_row_count)
    )
    return rows.rechunk({0: chunk_sizes})


def iterate_blocks(client: Client, rows: RowArray, block_size: int) -> Iterator[Block]:
    """Yield each non-empty chunk of a Dask array, which starts computing, or each `block_size` rows of an array."""
    if isinstance(rows, np.ndarray):
        chunks = [rows[start : start + block_size] for start in range(0, len(rows), block_size)]
        chunk_sizes = [len(chunk) for chunk in chunks]
    else:
        chunks = client.compute(rows.to_delayed()[:, 0].tolist())
        chunk_sizes = rows.chunks[0]
    for first_row, row_count, values in zip(accumulate(chunk_sizes, initial=0), chunk_sizes, chunks, strict=False):
        if row_count:
            yield Block(first_row, row_count, values)
