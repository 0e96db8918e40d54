"""An inverted index of sparse rows, and the bound by which it prunes.

For one query, each row gets a float32 key from the columns that the two share:

    cosine      -x·q, of unit vectors        which is distance - 1
    Euclidean   |x|² - 2 x·q                 which is distance² - |q|²
    Manhattan   |x|₁ - 2 Σ overlap(x, q)     which is distance - |q|₁

A key is rounded once per value of the query and a few more times, each time by at most 2^-24 × (|x| + |q|)^p, and a
row within r of the query has |x| <= |q| + r. `compute_key_threshold` allows twice that error.

The rows are divided into shards, so that a shard's keys stay in the L1 cache and threads can build in parallel.
"""

import math
from typing import NamedTuple

import numpy as np

from nearkin.runtime.jit import jit_inline, kernel
from nearkin.simd.intrinsics import get_address, prefetch_l1

COSINE, MANHATTAN, EUCLIDEAN = range(3)
KEYS_PER_CHUNK = 64  # keys are compared with the threshold this many at a time
MAX_QUERY_NORM = 1e30  # above it, keys might overflow, so the query prunes no row
FLOAT32_UNDERFLOW = 1e-30
LIST_PREFETCH_DISTANCE = 6
NOT_DENSE = -1
POSTING_DTYPE = np.dtype([("row", "u4"), ("value", "f4")], align=True)
ACCUMULATOR_DTYPE = np.dtype([("epoch", "u4"), ("key", "f4")], align=True)


class ScaledRows(NamedTuple):
    """CSR rows in float32: multiplied by `scale` or, for cosine, normalized."""

    metric_type: int
    scale: float
    offsets: np.ndarray
    columns: np.ndarray
    values: np.ndarray
    norms: np.ndarray  # |x|^p of each row; 0 for cosine


class InvertedIndex(NamedTuple):
    """The rows by shard and column. A column that many rows use is stored densely, and has no posting list."""

    shard_offsets: np.ndarray  # the position in `postings` of each shard
    list_offsets: np.ndarray  # [shard][column], relative to the shard; two extra columns serve the counting sort
    postings: np.ndarray  # of `POSTING_DTYPE`, with rows indexed within the shard
    dense_slots: np.ndarray  # for each column, its slot in `dense_values` or `NOT_DENSE`
    dense_values: np.ndarray  # [shard][slot][row]
    norms: np.ndarray  # [shard][row]; infinite beyond the last row
    min_norms: np.ndarray  # per shard


class SparseAccumulator(NamedTuple):
    """One task's workspace for `accumulate_touched_rows`."""

    entries: np.ndarray  # of `ACCUMULATOR_DTYPE`, initially zero
    candidates: np.ndarray


@kernel
def scale_values(values: np.ndarray, out: ScaledRows) -> bool:
    """Fill in `out.values` and `out.norms`, and return whether any value is negative."""
    has_negative_values = False
    for row in range(len(out.norms)):
        start, stop = np.uint64(out.offsets[row]), np.uint64(out.offsets[row + 1])
        scale = out.scale
        if out.metric_type == COSINE:
            max_magnitude = 1e-300
            for position in range(start, stop):
                max_magnitude = max(max_magnitude, abs(values[position]))
            scale = 1 / max_magnitude
        norm = 0.0
        for position in range(start, stop):
            value = values[position] * scale
            norm += abs(value) if out.metric_type == MANHATTAN else value * value
            has_negative_values |= values[position] < 0
        normalization = 1 / math.sqrt(norm) if out.metric_type == COSINE and norm > 0 else 1.0
        for position in range(start, stop):
            out.values[position] = values[position] * scale * normalization
        out.norms[row] = 0 if out.metric_type == COSINE else norm
    return has_negative_values


@kernel
def fill_shard(rows: ScaledRows, shard: int, index: InvertedIndex) -> None:
    """Fill in a shard from its rows, by a counting sort on the column."""
    offsets = index.list_offsets[shard]
    postings = index.postings[index.shard_offsets[shard] :]
    for column in rows.columns:
        offsets[np.uint64(column + 2)] += 1
    total = 0
    for column in range(len(index.dense_slots)):
        total += offsets[column + 2] * (index.dense_slots[column] == NOT_DENSE)
        offsets[column + 2] = total
    for row in range(len(rows.norms)):
        index.norms[shard, row] = rows.norms[row]
        index.min_norms[shard] = min(index.min_norms[shard], index.norms[shard, row])
        for position in range(np.uint64(rows.offsets[row]), np.uint64(rows.offsets[row + 1])):
            slot = index.dense_slots[np.uint64(rows.columns[position])] if index.dense_values.shape[1] else NOT_DENSE
            if slot != NOT_DENSE:
                index.dense_values[shard, slot, row] = rows.values[position]
            else:
                cursor = np.uint64(rows.columns[position] + 1)
                posting = postings[offsets[cursor]]
                offsets[cursor] += 1
                posting.row = row
                posting.value = rows.values[position]


@jit_inline
def _compute_term(metric_type: int, x: np.float32, q: np.float32) -> np.float32:
    """Return what a shared column subtracts from a key."""
    if metric_type != MANHATTAN:
        return x * (q if metric_type == COSINE else q + q)
    sign = np.float32(math.copysign(1, q))
    overlap = min(max(x * sign, np.float32(0)), q * sign)  # the smaller magnitude, if the signs are equal
    return overlap + overlap


@jit_inline
def _locate_posting_list(index: InvertedIndex, shard: int, queries: ScaledRows, position: int) -> slice:
    """Return the range of `index.postings` for the column of a query value, and prefetch those of later values."""
    offsets = index.list_offsets[shard]
    shard_offset = index.shard_offsets[shard]
    last = len(queries.columns) - 1  # the next query is likely to follow, so prefetching continues into it
    next_column = queries.columns[min(position + LIST_PREFETCH_DISTANCE, last)]
    later_column = queries.columns[min(position + 2 * LIST_PREFETCH_DISTANCE, last)]
    prefetch_l1(get_address(offsets) + offsets.itemsize * later_column)
    prefetch_l1(get_address(index.postings) + index.postings.itemsize * (shard_offset + offsets[next_column]))
    column = queries.columns[position]
    return slice(shard_offset + offsets[column], shard_offset + offsets[column + 1])


@jit_inline(forceinline=False)
def compute_all_keys(index: InvertedIndex, shard: int, queries: ScaledRows, query: int, keys: np.ndarray) -> None:
    """Write the key of every row of a shard."""
    norms = index.norms[shard]
    dense_values = index.dense_values[shard]
    for row in range(len(keys)):
        keys[row] = norms[row]
    if queries.norms[query] > MAX_QUERY_NORM:
        return
    for position in range(queries.offsets[query], queries.offsets[query + 1]):
        slot = index.dense_slots[queries.columns[position]]
        value = queries.values[position]
        for row in range(0 if slot == NOT_DENSE else len(keys)):
            keys[row] -= _compute_term(queries.metric_type, dense_values[np.uint64(slot), row], value)
        for posting in index.postings[_locate_posting_list(index, shard, queries, position)]:
            keys[posting.row] -= _compute_term(queries.metric_type, posting.value, value)


@jit_inline
def touches_few_rows(index: InvertedIndex, shard: int, queries: ScaledRows, query: int) -> bool:
    """Return whether `accumulate_touched_rows` is cheaper than `compute_all_keys`."""
    offsets = index.list_offsets[shard]
    remaining_postings = index.norms.shape[1] // 4
    for column in queries.columns[queries.offsets[query] : queries.offsets[query + 1]]:
        remaining_postings -= np.int64(offsets[column + 1]) - np.int64(offsets[column])
        if remaining_postings < 0 or (index.dense_values.shape[1] and index.dense_slots[column] != NOT_DENSE):
            return False
    return queries.norms[query] <= MAX_QUERY_NORM


@jit_inline
def accumulate_touched_rows(
    index: InvertedIndex,
    shard: int,
    queries: ScaledRows,
    query: int,
    threshold: np.float32,
    accumulator: SparseAccumulator,
    epoch: int,
) -> int:
    """Compute the keys of the rows in the query's posting lists, and list those below `threshold`, some repeatedly.

    Return the length of that list. An entry is valid only if it has this call's `epoch`, so none needs clearing.
    """
    norms = index.norms[shard]
    count = 0
    for position in range(queries.offsets[query], queries.offsets[query + 1]):
        value = queries.values[position]
        for posting in index.postings[_locate_posting_list(index, shard, queries, position)]:
            entry = accumulator.entries[posting.row]
            norm = np.float32(0) if queries.metric_type == COSINE else norms[posting.row]
            key = (entry.key if entry.epoch == epoch else norm) - _compute_term(
                queries.metric_type, posting.value, value
            )
            entry.epoch = epoch
            entry.key = key
            if key < threshold:
                accumulator.candidates[count] = posting.row
                count += 1
    return count


@jit_inline
def compute_key_threshold(queries: ScaledRows, query: int, radius: float) -> np.float32:
    """Return a value above the key of every row within `radius`."""
    norm = queries.norms[query]
    scaled_radius = (radius + 1e-320) * queries.scale  # the addition covers the rounding of a subnormal distance
    relative_error = math.expm1((queries.offsets[query + 1] - queries.offsets[query] + 8) * 2.0**-23)
    if queries.metric_type == COSINE:
        return np.float32(radius - 1 + relative_error)
    if norm > MAX_QUERY_NORM:
        return np.float32(np.inf)
    if queries.metric_type == MANHATTAN:
        return np.float32(scaled_radius - norm + relative_error * (2 * norm + scaled_radius) + FLOAT32_UNDERFLOW)
    error = relative_error * (2 * math.sqrt(norm) + scaled_radius) ** 2
    return np.float32(scaled_radius**2 - norm + error + FLOAT32_UNDERFLOW)


@jit_inline(forceinline=False)
def find_next_below(keys: np.ndarray, row: int, threshold: np.float32) -> int:
    """Return the first row from `row` on whose key is below `threshold`, or `len(keys)`."""
    while row < len(keys):
        if row % KEYS_PER_CHUNK == 0:
            count = np.int32(0)
            for offset in range(KEYS_PER_CHUNK):
                count = np.int32(count + (keys[np.uint64(row + offset)] < threshold))
            if not count:
                row += KEYS_PER_CHUNK
                continue
        if keys[np.uint64(row)] < threshold:
            break
        row += 1
    return row
