"""Validating the rows and queries that an index receives, and dividing queries into batches."""

__lazy_modules__ = ["scipy.sparse"]

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from nearkin.runtime.errors import InputError, format_parameter
from nearkin.runtime.memory_maps import get_memory_map, release_pages, validate_mapped_file, watch_mapped_file
from nearkin.search.arrays import Rows
from nearkin.search.config import CPU
from nearkin.search.conversion import convert_to_matrix, get_column_names, is_sparse, is_tensor
from nearkin.search.distance.metric import VectorMetric
from nearkin.search.indexes.snapshot import Snapshot
from nearkin.search.indexes.storage import read_mapped_rows
from nearkin.search.validation import convert_for_metric, convert_to_csr, convert_to_rows

MAX_COPIED_VALUES = 2**22  # per batch, where queries are densified or transformed


def convert_to_matrix_or_csr(data: Any, name: str, column_count: int | None = None, device: str = CPU) -> Rows:
    """Return a validated CSR array, or a 2-D array whose values are yet to be validated.

    If `device` is a GPU, a tensor on a GPU stays a tensor.
    """
    if device != CPU:
        from nearkin.search.indexes.tensor_search import get_device_matrix

        if (tensor := get_device_matrix(data, name, device, column_count)) is not None:
            return tensor
    return convert_to_csr(data, name, copy=False) if is_sparse(data) else convert_to_matrix(data, name, column_count)


def convert_for_snapshot(snapshot: Snapshot, data: Any, name: str, device: str = CPU) -> Rows:
    """As `convert_to_matrix_or_csr`, and check that the columns are those of the index."""
    if snapshot.column_names and (names := get_column_names(data)) and names != snapshot.column_names:
        raise InputError(f"{name} has the columns {names}, but the index has {snapshot.column_names}, in that order.")
    matrix = convert_to_matrix_or_csr(data, name, snapshot.column_count, device)
    if matrix.shape[1] != snapshot.column_count:
        raise InputError(f"{name} has {matrix.shape[1]:,} columns, but the index has {snapshot.column_count:,}.")
    return matrix


def take_ownership(snapshot: Snapshot, matrix: Any) -> Rows:
    """Return a validated copy of new rows, in the format of the existing ones. A read-only map is not copied."""
    if is_tensor(matrix):
        from nearkin.search.indexes.tensor_search import copy_rows

        return copy_rows(matrix, snapshot.metric, snapshot.config.device)
    is_dense = isinstance(matrix, np.ndarray)
    stores_dense = not is_sparse(snapshot.partitions[0].storage.rows) if snapshot.partitions else is_dense
    if not stores_dense:
        if snapshot.config.device != CPU:
            raise InputError(f"{format_parameter('device')} cuda requires dense rows, but X is sparse. Use the CPU.")
        if not snapshot.metric.supports_sparse_rows:
            raise InputError(
                "This metric is not valid for sparse input. Use euclidean, manhattan or cosine, unweighted."
            )
        return convert_to_csr(_convert_to_sparse(matrix, "X", 0) if is_dense else matrix, "X", copy=True)
    if get_memory_map(matrix) is not None:
        watch_mapped_file(matrix)
        return matrix
    dense = matrix if is_dense else matrix.toarray()
    return convert_for_metric(dense, "X", snapshot.metric, snapshot.config.n_jobs, copy=True)


def _convert_to_sparse(matrix: np.ndarray, name: str, first_row: int) -> Rows:
    return csr_array(convert_to_rows(matrix, name, n_jobs=1, copy=False, narrow=False, first_row=first_row))


def iterate_query_batches(snapshot: Snapshot, queries: Any, k: int, first_query: int = 0) -> Iterator[tuple[int, Rows]]:
    """Yield the index of each batch's first query, and the batch, validated and in the format of the rows."""
    storage = snapshot.partitions[0].storage
    query_count = queries.shape[0]
    is_dense = isinstance(queries, np.ndarray)
    stores_dense = not is_sparse(storage.rows)
    if not (is_dense or stores_dense):
        yield first_query, queries
        return
    mapping = get_memory_map(queries)
    batch_size = query_count
    if is_dense and query_count > 1:
        batch_size = storage.get_query_batch_size(queries, k, is_mapped=mapping is not None)
    if is_dense != stores_dense or not isinstance(snapshot.metric, VectorMetric):
        batch_size = min(batch_size, 1 + MAX_COPIED_VALUES // snapshot.column_count)
    # Byte queries help only against byte rows, which a mapped file of another dtype may turn out to hold.
    narrow = storage.rows.dtype.itemsize == 1 or storage.is_mapped
    n_jobs = snapshot.config.n_jobs
    for start in range(0, query_count, batch_size):
        batch = queries if batch_size == query_count else queries[start : start + batch_size]
        first = first_query + start
        if not stores_dense:
            yield first, _convert_to_sparse(batch, "Q", first)
        elif mapping is None:
            dense = batch if is_dense else batch.toarray()
            yield (
                first,
                convert_for_metric(dense, "Q", snapshot.metric, n_jobs, copy=False, narrow=narrow, first_row=first),
            )
        else:
            yield first, read_mapped_rows(batch, "Q", snapshot.metric, n_jobs, first, narrow)
            validate_mapped_file(queries)
            if batch_size < query_count or mapping is not get_memory_map(storage.rows):
                release_pages(queries)


def iterate_own_row_batches(snapshot: Snapshot, k: int) -> Iterator[tuple[int, Rows]]:
    """Yield the index's own rows as batches of queries."""
    first_row = 0
    for partition in snapshot.partitions:
        yield from iterate_query_batches(snapshot, partition.get_live_rows(), k, first_row)
        first_row += partition.row_count
