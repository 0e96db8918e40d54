"""`DaskIndex` with one local worker per core, against one `Index` on the same cores, and the overhead of a call."""

import atexit
import os
from functools import partial

import numpy as np
lazy import dask
lazy import dask.array as da
lazy from distributed import Client

from benchmarks.contenders import DEFAULT_K, check_neighbors
from benchmarks.definitions import Benchmark, TimedCall
from benchmarks.suites.scale import check_last_query, map_rows, prepare_in_memory
from benchmarks.synthetic import generate_uniform
lazy from nearkin.dask import DaskIndex

WORKER_COUNT = os.cpu_count() or 1
ROW_COUNT = 2_000_000
COLUMN_COUNT = 128
SMALL_SHARD_ROW_COUNT = 100


def start_cluster() -> None:
    client = Client(
        n_workers=WORKER_COUNT,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        memory_limit=None,
    )
    atexit.register(client.close)


def make_worker_loaded_array(X: np.memmap) -> da.Array:
    """Return the rows of `X` as a Dask array with one chunk per worker, which that worker reads from the file."""
    path = X.filename
    shard_shape = (len(X) // WORKER_COUNT, X.shape[1])
    shard_size = shard_shape[0] * shard_shape[1]

    @dask.delayed
    def read_shard(shard_index: int) -> np.ndarray:
        return np.fromfile(path, np.uint8, shard_size, offset=shard_index * shard_size).reshape(shard_shape)

    return da.concatenate([da.from_delayed(read_shard(index), shard_shape, np.uint8) for index in range(WORKER_COUNT)])


def prepare_build_and_search(X: np.memmap, Q: np.ndarray, is_read_by_workers: bool = True) -> TimedCall:
    start_cluster()
    rows = make_worker_loaded_array(X) if is_read_by_workers else np.asarray(X)
    return lambda: DaskIndex(rows).search(Q, DEFAULT_K)


def prepare_search_of_small_shards(X: np.ndarray, Q: np.ndarray) -> TimedCall:
    start_cluster()
    index = DaskIndex(da.from_array(X, chunks=(SMALL_SHARD_ROW_COUNT, -1)))
    return partial(index.search, Q, DEFAULT_K)


BENCHMARKS = [
    Benchmark(
        f"{ROW_COUNT:,} × {COLUMN_COUNT}, 20,000 queries",
        nearkin=prepare_build_and_search,
        load_inputs=partial(map_rows, ROW_COUNT, COLUMN_COUNT, 20_000),
        peers={"one Index": prepare_in_memory},
        check_result=check_last_query,
    ),
    *(
        Benchmark(
            f"{ROW_COUNT:,} × {COLUMN_COUNT}, 100 queries, {description}",
            nearkin=partial(prepare_build_and_search, is_read_by_workers=is_read_by_workers),
            load_inputs=partial(map_rows, ROW_COUNT, COLUMN_COUNT, 100),
            check_result=check_last_query,
        )
        for description, is_read_by_workers in {"read by the workers": True, "sent by the client": False}.items()
    ),
    *(
        Benchmark(
            f"One query, {shard_count} small shards",
            nearkin=prepare_search_of_small_shards,
            load_inputs=partial(generate_uniform, SMALL_SHARD_ROW_COUNT * shard_count, COLUMN_COUNT, 1, np.float32),
            check_result=check_neighbors,
        )
        for shard_count in (WORKER_COUNT, 200)
    ),
]
