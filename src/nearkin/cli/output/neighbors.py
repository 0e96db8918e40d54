"""Writing the results of `nearkin search` one batch at a time, and recognizing such files."""

import re
import tempfile
import zipfile
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from functools import partial
from itertools import chain
from pathlib import Path
from typing import IO, BinaryIO

import numpy as np
lazy import pyarrow as pa
lazy from pyarrow import parquet

from nearkin.runtime.errors import InputError
from nearkin.runtime.files import get_cache_directory
from nearkin.workflow.outputs import OutputKind, read_prefix
from nearkin.workflow.search import NeighborBatch
lazy from nearkin.cli.output.records import format_delimited
lazy from nearkin.workflow.predict import PredictionBatch

type NeighborWriter = Callable[[Iterable[NeighborBatch], BinaryIO], None]

HEADER_PATTERN = re.compile(rb"query([,\t])rank\1neighbor\1distance(\1query_name)?(\1neighbor_name)?\n")
MAX_HEADER_BYTES = 128
PARQUET_METADATA = {b"generator": b"nearkin search"}
NPZ_COMMENT = b"nearkin search"
# Formatting text makes Python objects of every value, so it takes this many neighbors at a time.
TEXT_BLOCK_SIZE = 2**16


def _get_columns(batch: NeighborBatch) -> dict[str, np.ndarray]:
    """Return the batch as a table with one row for each neighbor of each query."""
    query_count, k = batch.indices.shape
    columns = {
        "query": np.repeat(batch.query_indices, k),
        "rank": np.tile(np.arange(1, k + 1), query_count),
        "neighbor": batch.indices.ravel(),
        "distance": batch.distances.ravel(),
    }
    if batch.query_names is not None:
        columns["query_name"] = np.repeat(batch.query_names, k)
    if batch.names is not None:
        columns["neighbor_name"] = batch.names.ravel()
    return columns


def _write_delimited(batches: Iterable[NeighborBatch], file: BinaryIO, delimiter: str) -> None:
    for text in format_neighbors(batches, delimiter):
        file.write(text.encode(errors="backslashreplace"))


def format_neighbors(batches: Iterable[NeighborBatch], delimiter: str = ",") -> Iterable[str]:
    """Yield the parts of a delimited table."""
    blocks = (
        PredictionBatch({name: values[start : start + TEXT_BLOCK_SIZE].tolist() for name, values in columns.items()})
        for columns in map(_get_columns, batches)
        for start in range(0, len(columns["query"]), TEXT_BLOCK_SIZE)
    )
    return format_delimited(blocks, delimiter)


def _write_parquet(batches: Iterable[NeighborBatch], file: BinaryIO) -> None:
    tables = (pa.table(_get_columns(batch)) for batch in batches)
    first_table = next(tables)
    with parquet.ParquetWriter(file, first_table.schema.with_metadata(PARQUET_METADATA)) as writer:
        for table in chain([first_table], tables):
            writer.write_table(table)


def _write_ivecs(batches: Iterable[NeighborBatch], file: BinaryIO) -> None:
    for batch in batches:
        if batch.indices.max() > np.iinfo(np.int32).max:
            raise InputError("ivecs cannot store row numbers of 2**31 or more. Write .npz or .parquet.")
        k = batch.indices.shape[1]
        file.write(np.insert(batch.indices.astype("<i4"), 0, k, axis=1).data)


def _write_npz(batches: Iterable[NeighborBatch], file: BinaryIO) -> None:
    """Spool the results to disk, because an NPY header needs the final shape."""
    spool_directory = get_cache_directory("rows")  # the system's temporary directory may be in memory
    spool_directory.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        index_spool = stack.enter_context(tempfile.TemporaryFile(dir=spool_directory))
        distance_spool = stack.enter_context(tempfile.TemporaryFile(dir=spool_directory))
        name_parts: dict[str, list[np.ndarray]] = {"query_names": [], "names": []}
        for batch in batches:
            index_spool.write(np.ascontiguousarray(batch.indices, np.int64).data)
            distance_spool.write(np.ascontiguousarray(batch.distances, np.float64).data)
            for key, names in (("query_names", batch.query_names), ("names", batch.names)):
                if names is not None:
                    name_parts[key].append(names.astype(str))
        k = batch.indices.shape[1]
        arrays = {
            "indices": _map_spool(index_spool, np.int64, k),
            "distances": _map_spool(distance_spool, np.float64, k),
        }
        arrays |= {key: np.concatenate(parts) for key, parts in name_parts.items() if parts}
        with zipfile.ZipFile(file, "w") as archive:
            archive.comment = NPZ_COMMENT
            for key, array in arrays.items():
                with archive.open(f"{key}.npy", "w", force_zip64=True) as member:
                    np.save(member, array, allow_pickle=False)


def _map_spool(spool: IO[bytes], dtype: type[np.number], k: int) -> np.ndarray:
    spool.flush()
    return np.memmap(spool, dtype, "r").reshape(-1, k)


WRITERS_BY_SUFFIX: dict[str, NeighborWriter] = {
    ".csv": partial(_write_delimited, delimiter=","),
    ".tsv": partial(_write_delimited, delimiter="\t"),
    ".parquet": _write_parquet,
    ".npz": _write_npz,
    ".ivecs": _write_ivecs,
}


def _is_neighbor_file(path: Path) -> bool:
    """An ivecs file is never recognized, because published ground truth looks the same."""
    prefix = read_prefix(path, MAX_HEADER_BYTES)
    try:
        if prefix.startswith(b"PAR1"):
            return PARQUET_METADATA.items() <= (parquet.read_schema(path).metadata or {}).items()
        if prefix.startswith(b"PK"):
            with zipfile.ZipFile(path) as archive:
                return archive.comment == NPZ_COMMENT
    except ValueError, OSError, zipfile.BadZipFile:
        return False
    return HEADER_PATTERN.match(prefix) is not None


NEIGHBORS_OUTPUT = OutputKind("an output of nearkin search", _is_neighbor_file)
