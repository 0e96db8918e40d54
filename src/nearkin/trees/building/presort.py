"""One-time preparation of each feature, as histogram bins or as a sorted list. See `columns`."""

import numpy as np

from nearkin.runtime.jit import jit_inline, kernel
from nearkin.runtime.threads import parallel_for
from nearkin.trees.building.columns import COLUMN_INFO_DTYPE, Columns
from nearkin.trees.building.level import ITEM_DTYPE
from nearkin.trees.matrix import MatrixView, create_matrix_view, get_value

_MAX_BINNED_VALUES = 256
_MAX_HISTOGRAM_BINS = 1 << 15
_MIN_ROWS_PER_BINNED_VALUE = 16  # a histogram is faster than a sorted list only where values repeat

_HASH_BITS = 10
_HASH_SLOT_COUNT = 1 << _HASH_BITS
_HASH_MULTIPLIER = 0x9E3779B97F4A7C15  # Fibonacci hashing

# Binning reads the matrix in tiles, which is cache-friendly in either memory order.
_TILE_ROW_COUNT = 256
_TILE_FEATURE_COUNT = 16
_BINNED_ROWS_PER_BLOCK = 20_000
_SORTED_ROWS_PER_BLOCK = 50_000

_RADIX_BITS = 12
_RADIX = 1 << _RADIX_BITS
_MANTISSA_BITS = 52
# Digits are aligned to the top of the 64-bit key, so the lowest digit is partial.
_LOWEST_DIGIT_OFFSET = 64 % _RADIX_BITS - _RADIX_BITS


def prepare_columns(
    matrix: np.ndarray, is_categorical: np.ndarray, class_count: int, n_jobs: int | None
) -> tuple[Columns, np.ndarray]:
    """Return the prepared features, and the root's item list for each sorted feature."""
    row_count, feature_count = matrix.shape
    columns = Columns(
        info=np.empty(feature_count, COLUMN_INFO_DTYPE),
        ranks=np.empty((feature_count, row_count), np.uint8),
        distinct_values=np.empty((feature_count, _MAX_BINNED_VALUES)),
        matrix=create_matrix_view(matrix),
    )
    max_values = min(_MAX_BINNED_VALUES, _MAX_HISTOGRAM_BINS // class_count, row_count // _MIN_ROWS_PER_BINNED_VALUE)

    def bin_block(start: int, stop: int) -> None:
        hash_keys = np.full((_TILE_FEATURE_COUNT, _HASH_SLOT_COUNT), np.nan)
        _bin_features(columns, start, stop, max_values, hash_keys, np.empty(hash_keys.shape, np.uint8))

    parallel_for(bin_block, feature_count, _TILE_FEATURE_COUNT * max(1, _BINNED_ROWS_PER_BLOCK // row_count), n_jobs)
    sorted_features = np.flatnonzero(columns.info["sorted_index"] >= 0)
    columns.info["sorted_index"][sorted_features] = np.arange(len(sorted_features))
    columns.info["categorical_index"] = np.where(is_categorical, np.cumsum(is_categorical) - 1, -1)
    sorted_items = np.empty((len(sorted_features), row_count), ITEM_DTYPE)

    def sort_block(start: int, stop: int) -> None:
        keys = np.empty((2, row_count), np.uint64)
        row_indices = np.empty((2, row_count), np.uint32)
        buckets = np.empty(_RADIX, np.uint32)
        _sort_features(columns, sorted_features[start:stop], sorted_items[start:stop], keys, row_indices, buckets)

    parallel_for(sort_block, len(sorted_features), max(1, _SORTED_ROWS_PER_BLOCK // row_count), n_jobs)
    return columns, sorted_items


@jit_inline
def _get_sort_key(matrix: MatrixView, row_index: int, feature: int) -> float:
    """Return the value, with 0.0 for -0.0 and infinity for a missing value."""
    value = get_value(matrix, row_index, feature) + 0.0
    return value if value == value else np.inf


@kernel
def _bin_features(
    columns: Columns, start: int, stop: int, max_values: int, hash_keys: np.ndarray, hash_ids: np.ndarray
) -> None:
    """Bin each feature that has at most `max_values` distinct values, and set the others' `sorted_index` to 0.

    Each feature of a tile has an open-addressing hash table from value to id, in which NaN marks a free slot.
    `missing_rank` counts the distinct values.
    """
    info, ranks, distinct_values, matrix = columns
    row_count = ranks.shape[1]
    for tile_start in range(start, stop, _TILE_FEATURE_COUNT):
        tile_stop = min(tile_start + _TILE_FEATURE_COUNT, stop)
        for feature in range(tile_start, tile_stop):
            info[feature].missing_rank = 0
            info[feature].sorted_index = -1
        for first_row in range(0, row_count, _TILE_ROW_COUNT):
            for feature in range(tile_start, tile_stop):
                column = info[feature]
                if column.sorted_index >= 0:
                    continue
                table = feature - tile_start
                for row_index in range(first_row, min(first_row + _TILE_ROW_COUNT, row_count)):
                    value = _get_sort_key(matrix, row_index, feature)
                    product = np.float64(value).view(np.uint64) * np.uint64(_HASH_MULTIPLIER)
                    slot = np.int64(product >> np.uint64(64 - _HASH_BITS))
                    while hash_keys[table, slot] != value and not np.isnan(hash_keys[table, slot]):
                        slot = (slot + 1) & (_HASH_SLOT_COUNT - 1)
                    if hash_keys[table, slot] != value:
                        if column.missing_rank == max_values:
                            column.sorted_index = 0
                            break
                        hash_keys[table, slot] = distinct_values[feature, column.missing_rank] = value
                        hash_ids[table, slot] = column.missing_rank
                        column.missing_rank += 1
                    ranks[feature, row_index] = hash_ids[table, slot]
        for feature in range(tile_start, tile_stop):
            table = feature - tile_start
            if info[feature].sorted_index < 0:
                _convert_ids_to_ranks(
                    info[feature], ranks[feature], distinct_values[feature], hash_keys[table], hash_ids[table]
                )
            for free_slot in range(_HASH_SLOT_COUNT):
                hash_keys[table, free_slot] = np.nan


@jit_inline
def _convert_ids_to_ranks(
    column: np.record, row_ids: np.ndarray, values: np.ndarray, value_buffer: np.ndarray, rank_buffer: np.ndarray
) -> None:
    """Sort `values`, which are in order of first appearance, and replace each row's id by its value's rank."""
    value_count = column.missing_rank
    for value_id in range(value_count):
        value_buffer[value_id] = values[value_id]
    for value_id in range(value_count):
        rank = 0
        for other_id in range(value_count):
            rank += value_buffer[other_id] < value_buffer[value_id]
        rank_buffer[value_id] = rank
        values[rank] = value_buffer[value_id]
    for row_index in range(len(row_ids)):
        row_ids[row_index] = rank_buffer[row_ids[row_index]]
    if values[value_count - 1] == np.inf:
        column.missing_rank -= 1


@kernel
def _sort_features(
    columns: Columns,
    features: np.ndarray,
    sorted_items: np.ndarray,
    keys: np.ndarray,
    row_indices: np.ndarray,
    buckets: np.ndarray,
) -> None:
    """Sort each feature's rows by value with an LSD radix sort. `keys` and `row_indices` are double buffers.

    Low mantissa digits that are zero in every row, as in float32 and integer data, are skipped.
    """
    sign_bit = np.uint64(1 << 63)
    digit_mask = np.uint64(_RADIX - 1)
    row_count = keys.shape[1]
    for list_index in range(len(features)):
        feature = features[list_index]
        used_bits = np.uint64(0)
        has_missing = False
        for row_index in range(row_count):
            value = _get_sort_key(columns.matrix, row_index, feature)
            bits = np.float64(value).view(np.uint64)
            keys[0, row_index] = ~bits if value < 0 else bits | sign_bit  # an order-preserving map to integers
            row_indices[0, row_index] = row_index
            used_bits |= bits
            has_missing = has_missing or value == np.inf

        source = 0
        for digit_offset in range(_LOWEST_DIGIT_OFFSET, 64, _RADIX_BITS):
            if digit_offset < _MANTISSA_BITS and not used_bits << np.uint64(64 - _RADIX_BITS - digit_offset):
                continue
            shift = np.uint64(max(digit_offset, 0))
            for digit in range(_RADIX):
                buckets[digit] = 0
            for position in range(row_count):
                buckets[keys[source, position] >> shift & digit_mask] += 1
            bucket_start = 0
            for digit in range(_RADIX):
                bucket_size = buckets[digit]
                buckets[digit] = bucket_start
                bucket_start += bucket_size
            for position in range(row_count):
                key = keys[source, position]
                destination = buckets[key >> shift & digit_mask]
                keys[1 - source, destination] = key
                row_indices[1 - source, destination] = row_indices[source, position]
                buckets[key >> shift & digit_mask] = destination + 1
            source = 1 - source

        rank = 0
        for position in range(row_count):
            rank += keys[source, position] != keys[source, max(position - 1, 0)]
            sorted_items[list_index, position].rank = rank
            sorted_items[list_index, position].entry_index = row_indices[source, position]
        columns.info[feature].missing_rank = rank if has_missing else rank + 1
