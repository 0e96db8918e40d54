"""64-bit hashes of rows and cells. Equal hashes count as equal rows: among 1e8 rows, a collision has odds of 3e-4."""

from collections.abc import Iterator, Sequence
from functools import reduce

import numpy as np

from nearkin.data import Dataset
from nearkin.data.blocks import iterate_row_blocks
from nearkin.data.spelling import fold_case, normalize_whitespace

BLOCK_BYTES = 2**20
# The constants of the SplitMix64 generator (Steele, Lea and Flood, 2014).
SPLITMIX_INCREMENT = 0x9E3779B97F4A7C15
SPLITMIX_ROUNDS = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB))
SPLITMIX_FINAL_SHIFT = 31


def hash_rows(datasets: Sequence[Dataset]) -> np.ndarray:
    """Hash the rows of `datasets`, concatenated. Hashes are comparable only within one call."""
    if datasets[0].kind in ("table", "text"):
        return reduce(np.add, iterate_column_hashes(datasets))
    dtype = np.result_type(*(dataset.X[0].dtype for dataset in datasets))
    return np.concatenate([_hash_arrays(dataset.X, dtype) for dataset in datasets])


def iterate_column_hashes(datasets: Sequence[Dataset]) -> Iterator[np.ndarray]:
    """Yield the cell hashes of each column of tables or vectors. Their sum, modulo 2**64, is a hash of the row."""
    is_text = datasets[0].kind == "text"
    for column_index in range(datasets[0].X.shape[1]):
        parts = [_get_column(dataset, column_index) for dataset in datasets]
        bits = np.concatenate([_get_cell_bits(part, is_text) for part in parts])
        yield _mix_bits(bits + np.uint64(SPLITMIX_INCREMENT * (column_index + 1) % 2**64))


def find_first_occurrences(hashes: np.ndarray) -> np.ndarray:
    """For each row, return the index of the first row with the same hash."""
    _, first_indices, inverse = np.unique(hashes, return_index=True, return_inverse=True)
    return first_indices[inverse].astype(np.int64, copy=False)


def hash_block(block: np.ndarray) -> np.ndarray:
    """Hash each row of a numeric array by its bytes."""
    rows = np.ascontiguousarray(block).reshape(len(block), -1)
    if rows.dtype.kind == "f":
        rows = rows + rows.dtype.type(0)  # -0.0 becomes 0.0
    row_bytes = rows.view(f"V{rows[0].nbytes}").ravel().tolist()
    return np.fromiter(map(hash, row_bytes), np.int64, len(rows)).view(np.uint64)


def _hash_arrays(rows: np.ndarray | list[np.ndarray], dtype: np.dtype) -> np.ndarray:
    if isinstance(rows, list):
        hashes = [hash((row.shape, row.astype(dtype, copy=False).tobytes())) for row in rows]
        return np.array(hashes, np.int64).view(np.uint64)
    blocks = iterate_row_blocks(rows, BLOCK_BYTES)
    return np.concatenate([hash_block(block.astype(dtype, copy=False)) for _, block in blocks])


def _get_column(dataset: Dataset, column_index: int) -> np.ndarray:
    if isinstance(dataset.X, np.ndarray):
        return dataset.X[:, column_index]
    return dataset.X.iloc[:, column_index].to_numpy()


def _get_cell_bits(cells: np.ndarray, is_text: bool) -> np.ndarray:
    if cells.dtype.kind in "biuf":
        numbers = cells.astype(np.float64) + 0.0  # -0.0 becomes 0.0
        numbers[np.isnan(numbers)] = np.nan  # one bit pattern for every missing value
        return numbers.view(np.uint64)
    strings = map(str, cells)
    if is_text:
        strings = map(fold_case, map(normalize_whitespace, strings))
    return np.fromiter(map(hash, strings), np.int64, len(cells)).view(np.uint64)


def _mix_bits(bits: np.ndarray) -> np.ndarray:
    for shift, multiplier in SPLITMIX_ROUNDS:
        bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(multiplier)
    return bits ^ (bits >> np.uint64(SPLITMIX_FINAL_SHIFT))
