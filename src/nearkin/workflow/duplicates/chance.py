"""Whether the identical rows of a table are copies of one record, or different records that agree by chance.

New data repeats a training row by chance as often as test rows do, so such repeats are no leak, and grouping them
would make the score too pessimistic.

If rows agree in every column by chance, then others must agree in all columns but one. Those near misses predict the
number of chance repeats: a column in which two rows agree with probability p gives p / (1 - p) repeats per near miss.
Copies produce repeats without near misses.
"""

from collections.abc import Iterator, Sequence
from functools import reduce

import numpy as np

from nearkin.data import Dataset
from nearkin.workflow.duplicates.hashing import iterate_column_hashes

# Vectors are tested like tables if they are this narrow, or moderately wide with few different values.
MAX_NARROW_COLUMNS = 31
MAX_DISCRETE_COLUMNS = 256
MAX_DISCRETE_VALUES = 32
VALUE_SAMPLE_ROWS = 256

# Correlated columns make the prediction too low, by up to 1.9 times on the 14 benchmark tables.
MAX_OBSERVED_TO_EXPECTED = 3.0

# A row is isolated if it expects fewer chance repeats than this. Most such rows must be unique.
MAX_ISOLATED_REPEAT_RATE = 0.05
MIN_ISOLATED_ROWS = 20

# Redundant columns, such as one-hot codes, allow no near misses. A few distinct rows, each frequent, are still chance.
MIN_SATURATED_MULTIPLICITY = 8
MAX_SATURATED_DISTINCT_ROWS = 100


def are_repeats_by_chance(datasets: Sequence[Dataset], exact_ids: np.ndarray) -> bool:
    """Decide for the concatenated `datasets`. `exact_ids` holds the index of each row's first identical row."""
    distinct_indices, multiplicities = np.unique(exact_ids, return_counts=True)
    if len(distinct_indices) == len(exact_ids) or not _is_tabular(datasets[0], distinct_indices):
        return False

    def iterate_columns() -> Iterator[np.ndarray]:
        return (hashes[distinct_indices] for hashes in iterate_column_hashes(datasets))

    if datasets[0].X.shape[1] == 1 or _is_saturated(iterate_columns(), multiplicities):
        return True

    repeat_rates = _estimate_repeat_rates(reduce(np.add, iterate_columns()), iterate_columns(), multiplicities)
    is_repeated = multiplicities > 1
    is_isolated = repeat_rates < MAX_ISOLATED_REPEAT_RATE
    if is_isolated.sum() >= MIN_ISOLATED_ROWS and is_repeated[is_isolated].mean() > 0.5:
        return False
    observed_count = multiplicities[is_repeated].sum()
    expected_count = multiplicities @ np.minimum(repeat_rates, 1)
    return bool(observed_count <= MAX_OBSERVED_TO_EXPECTED * expected_count)


def _is_tabular(dataset: Dataset, distinct_indices: np.ndarray) -> bool:
    if dataset.kind != "vectors":
        return dataset.kind == "table"
    column_count = dataset.X.shape[1]
    if column_count <= MAX_NARROW_COLUMNS:
        return True
    sample_indices = distinct_indices[distinct_indices < len(dataset)][:VALUE_SAMPLE_ROWS]
    return column_count <= MAX_DISCRETE_COLUMNS and len(np.unique(dataset.X[sample_indices])) <= MAX_DISCRETE_VALUES


def _is_saturated(column_hashes: Iterator[np.ndarray], multiplicities: np.ndarray) -> bool:
    if multiplicities.mean() < MIN_SATURATED_MULTIPLICITY:
        return False
    has_few_rows = len(multiplicities) <= MAX_SATURATED_DISTINCT_ROWS
    return has_few_rows or all(len(np.unique(hashes)) <= 2 for hashes in column_hashes)


def _estimate_repeat_rates(
    row_hashes: np.ndarray, column_hashes: Iterator[np.ndarray], multiplicities: np.ndarray
) -> np.ndarray:
    """For each distinct row, estimate how many other rows equal it by chance."""
    distinct_count = len(multiplicities)
    repeat_rates = np.zeros(distinct_count)
    for hashes in column_hashes:
        _, value_counts = np.unique(hashes, return_counts=True)
        if len(value_counts) in (1, distinct_count):
            continue
        agreement_probability = value_counts @ (value_counts - 1.0) / (distinct_count * (distinct_count - 1))
        _, bucket_ids = np.unique(row_hashes - hashes, return_inverse=True)
        near_miss_counts = np.bincount(bucket_ids, multiplicities)[bucket_ids] - multiplicities
        repeat_rates += near_miss_counts * agreement_probability / (1 - agreement_probability)
    return repeat_rates
