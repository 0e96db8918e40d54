"""In-place selection and sorting of (key, index) pairs, stored in two parallel arrays. No two pairs are equal.

Array positions are cast to unsigned in inner loops, which removes Numba's check for negative indices.
"""

import numpy as np

from nearkin.runtime.jit import jit_inline, kernel, single_signature

MAX_INSERTION_SORT_LENGTH = 8
MAX_STACK_DEPTH = 64  # quicksort defers the longer side, so the depth is at most log2 of the length


def allocate_sort_stack() -> np.ndarray:
    """Return the workspace that `sort_pairs` needs."""
    return np.empty((MAX_STACK_DEPTH, 2), np.int64)


@jit_inline
def is_before(key: float, index: int, other_key: float, other_index: int) -> bool:
    """Compare two pairs lexicographically, without branching."""
    return (key < other_key) | ((key == other_key) & (index < other_index))


@jit_inline
def _order_positions(keys: np.ndarray, indices: np.ndarray, first: int, second: int) -> tuple[int, int]:
    is_ordered = is_before(keys[first], indices[first], keys[second], indices[second])
    return (first, second) if is_ordered else (second, first)


@jit_inline
def _choose_pivot(keys: np.ndarray, indices: np.ndarray, start: int, stop: int, target: int) -> int:
    """Return the position of the one of three sampled pairs that is likely to land nearest to `target`."""
    length = stop - start
    # The sample positions depend on a hash of the range, so that no regular pattern always gives bad pivots.
    jitter = (((start * 40503 + stop * 30011) & 0xFFFF) * (length // 3)) >> 16
    low, middle = _order_positions(keys, indices, start + jitter, start + length // 3 + jitter)
    middle, high = _order_positions(keys, indices, middle, stop - 1 - jitter)
    low, middle = _order_positions(keys, indices, low, middle)
    if 4 * (target - start) < length:
        return low
    return high if 4 * (stop - target) < length else middle


@jit_inline(forceinline=False)
def _partition_pairs(keys: np.ndarray, indices: np.ndarray, start: int, stop: int, target: int) -> int:
    """Partition the range around a pivot, by Lomuto's scheme, and return the pivot's final position."""
    pivot = _choose_pivot(keys, indices, start, stop, target)
    last = np.uint64(stop - 1)
    boundary = np.uint64(start)
    pivot_key, pivot_index = keys[pivot], indices[pivot]
    keys[pivot], indices[pivot] = keys[last], indices[last]
    for position in range(boundary, last):  # an unconditional swap is cheaper than a mispredicted branch
        key, index = keys[position], indices[position]
        keys[position], indices[position] = keys[boundary], indices[boundary]
        keys[boundary], indices[boundary] = key, index
        boundary += np.uint64(is_before(key, index, pivot_key, pivot_index))
    keys[last], indices[last] = keys[boundary], indices[boundary]
    keys[boundary], indices[boundary] = pivot_key, pivot_index
    return np.int64(boundary)  # type: ignore[return-value]


@jit_inline
def select_nth(keys: np.ndarray, indices: np.ndarray, start: int, stop: int, target: int) -> None:
    """Quickselect: move to position `target` the pair that sorting would put there, with smaller pairs before it."""
    while stop - start > 1:
        pivot = _partition_pairs(keys, indices, start, stop, target)
        if pivot <= target:
            start = pivot + 1
        if pivot >= target:
            stop = pivot


@jit_inline
def _insertion_sort(keys: np.ndarray, indices: np.ndarray, start: int, stop: int) -> None:
    for source in range(start + 1, stop):
        key, index = keys[source], indices[source]
        position = source
        while position > start and is_before(key, index, keys[position - 1], indices[position - 1]):
            keys[position], indices[position] = keys[position - 1], indices[position - 1]
            position -= 1
        keys[position], indices[position] = key, index


@jit_inline(forceinline=False)
def sort_pairs(keys: np.ndarray, indices: np.ndarray, start: int, stop: int, stack: np.ndarray) -> None:
    """Quicksort down to short ranges, which one final insertion sort finishes."""
    low, high = start, stop
    depth = 0
    while high - low > MAX_INSERTION_SORT_LENGTH or depth:
        if high - low <= MAX_INSERTION_SORT_LENGTH:
            depth -= 1
            low, high = stack[depth, 0], stack[depth, 1]
            continue
        pivot = _partition_pairs(keys, indices, low, high, (low + high) // 2)
        if pivot - low < high - pivot:
            stack[depth, 0], stack[depth, 1] = pivot + 1, high
            high = pivot
        else:
            stack[depth, 0], stack[depth, 1] = low, pivot
            low = pivot + 1
        depth += 1
    _insertion_sort(keys, indices, start, stop)


@jit_inline
def _get_bucket(key: float, min_key: float, scale: float, last_bucket: int) -> int:
    position = (key - min_key) * scale  # NaN for an infinite key, which goes to the last bucket
    return np.uint64(np.int64(position) if position < last_bucket else last_bucket)  # type: ignore[return-value]


@jit_inline(forceinline=False)
def bucket_sort_pairs(
    keys: np.ndarray,
    indices: np.ndarray,
    sorted_keys: np.ndarray,
    sorted_indices: np.ndarray,
    bucket_starts: np.ndarray,
    stack: np.ndarray,
) -> None:
    """Sort pairs into two other arrays, with one bucket per pair. `bucket_starts` and `stack` are workspace."""
    count = len(keys)
    min_key, max_key = np.inf, -np.inf
    for position in range(count):
        min_key = min(min_key, keys[position])
        max_key = max(max_key, keys[position])
        bucket_starts[position] = 0
    scale = min(count / (max_key - min_key), 1e300)
    for position in range(count):
        bucket_starts[_get_bucket(keys[position], min_key, scale, count - 1)] += 1
    total = 0
    for bucket in range(count):
        total += bucket_starts[bucket]
        bucket_starts[bucket] = total
    for position in range(count):
        key_bucket = _get_bucket(keys[position], min_key, scale, count - 1)
        bucket_starts[key_bucket] -= 1
        target = np.uint64(bucket_starts[key_bucket])
        sorted_keys[target], sorted_indices[target] = keys[position], indices[position]
    for bucket in range(count):
        stop = bucket_starts[bucket + 1] if bucket + 1 < count else count
        if stop - bucket_starts[bucket] > 2 * MAX_INSERTION_SORT_LENGTH:
            sort_pairs(sorted_keys, sorted_indices, bucket_starts[bucket], stop, stack)
    _insertion_sort(sorted_keys, sorted_indices, np.int64(0), count)


@kernel
def sort_ragged_pairs(keys: np.ndarray, indices: np.ndarray, offsets: np.ndarray, stack: np.ndarray) -> None:
    """Sort each range of a CSR layout, skipping those that are already sorted."""
    for query in range(len(offsets) - 1):
        start, stop = offsets[query], offsets[query + 1]
        for position in range(start + 1, stop):
            if is_before(keys[position], indices[position], keys[position - 1], indices[position - 1]):
                sort_pairs(keys, indices, start, stop, stack)
                break


@single_signature
@kernel
def _scatter_by_key(keys: np.ndarray, next_positions: np.ndarray, order: np.ndarray) -> None:
    for index in range(len(keys)):
        order[next_positions[keys[index]]] = index
        next_positions[keys[index]] += 1


def counting_argsort(keys: np.ndarray, multiple: int = 1) -> np.ndarray:
    """Return a stable argsort of small non-negative int64 keys. Zeros pad each key's range to `multiple`."""
    counts = np.bincount(keys)
    counts += -counts % multiple
    stops = counts.cumsum()
    order = np.zeros(stops[-1], np.int64)
    _scatter_by_key(keys, stops - counts, order)
    return order
