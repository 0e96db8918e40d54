"""Build plus search of 1,000 queries, k = 10, as the row count doubles.

Rows are searched in memory, and from a file four times the size of the memory budget. The files take 2 GB in all.
"""

from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.contenders import DEFAULT_K, check_neighbors, prepare_nearkin
from benchmarks.definitions import Benchmark, TimedCall
from benchmarks.input_files import get_cached_file
from benchmarks.synthetic import RowsAndQueries
lazy import nearkin

QUERY_COUNT = 1000
MAX_ROW_COUNT_BY_COLUMN_COUNT = {128: 10_000_000, 784: 1_000_000}
FILE_BLOCK_COUNT = 200
LATENT_DIMENSION = 64


def generate_bytes(row_count: int, column_count: int, seed: int) -> np.ndarray:
    """Narrow rows are uniform, so that nothing can be pruned. Wide ones have a decaying spectrum, as images do."""
    random = np.random.default_rng(seed)
    if column_count <= 128:
        return random.integers(0, 256, (row_count, column_count), np.uint8)
    axis_scales = 25 / (2 + np.arange(LATENT_DIMENSION)) ** 0.7
    axes = np.random.default_rng(0).standard_normal((LATENT_DIMENSION, column_count)) * axis_scales[:, None]
    signal = random.standard_normal((row_count, LATENT_DIMENSION), np.float32) @ axes.astype(np.float32)
    return (signal + random.integers(124, 133, signal.shape, np.uint8)).clip(0, 255).astype(np.uint8)


def write_rows(path: Path, column_count: int) -> None:
    block_row_count = MAX_ROW_COUNT_BY_COLUMN_COUNT[column_count] // FILE_BLOCK_COUNT
    with path.open("wb") as file:
        for seed in range(1, FILE_BLOCK_COUNT + 1):
            file.write(generate_bytes(block_row_count, column_count, seed))


def map_rows(row_count: int, column_count: int, query_count: int = QUERY_COUNT) -> RowsAndQueries:
    path = get_cached_file(f"{column_count}.bytes", partial(write_rows, column_count=column_count))
    X = np.memmap(path, np.uint8, "r", shape=(row_count, column_count))
    return X, generate_bytes(query_count, column_count, seed=FILE_BLOCK_COUNT + 1)


def prepare_in_memory(X: np.memmap, Q: np.ndarray) -> TimedCall:
    return prepare_nearkin(np.fromfile(X.filename, np.uint8, X.size).reshape(X.shape), Q)


def prepare_from_file(X: np.memmap, Q: np.ndarray) -> TimedCall:
    return lambda: nearkin.Index(X, memory=X.nbytes // 4).search(Q, DEFAULT_K)


def check_last_query(result: tuple[np.ndarray, np.ndarray], X: np.ndarray, Q: np.ndarray) -> None:
    """The exhaustive check takes seconds per query at these sizes."""
    distances, indices = result
    check_neighbors((distances[-1:], indices[-1:]), X, Q[-1:])


BENCHMARKS = [
    Benchmark(
        f"{row_count:,} × {column_count}, {location}",
        nearkin=contender,
        load_inputs=partial(map_rows, row_count, column_count),
        check_result=check_last_query,
    )
    for column_count, max_row_count in MAX_ROW_COUNT_BY_COLUMN_COUNT.items()
    for location, contender in {"in memory": prepare_in_memory, "from a file": prepare_from_file}.items()
    for row_count in (max_row_count // 4, max_row_count // 2, max_row_count)
]
