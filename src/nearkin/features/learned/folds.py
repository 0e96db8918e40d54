"""The split of the rows into each ensemble member's training rows and holdout."""

from itertools import pairwise, starmap
from typing import NamedTuple

import numpy as np
lazy import pandas as pd

from nearkin.base.validation import Matrix
from nearkin.features.learned.targets import Targets

MIN_GROUPS_FOR_HOLDOUT = 5
MIN_ROWS_FOR_HOLDOUT = 30
MAX_HOLDOUT_ROWS = 4000
# With more rows than this per distinct row, repeats are chance, and new data will repeat the training rows too.
MAX_ROWS_PER_DISTINCT_ROW = 8


class Fold(NamedTuple):
    """Row indices in random order, so that any prefix is a random sample."""

    training_rows: np.ndarray
    holdout_rows: np.ndarray


def assign_group_ids(rows: Matrix, groups: np.ndarray | None) -> np.ndarray:
    """Return the int32 ids of the caller's groups, or else ids that are equal for identical rows."""
    if groups is not None:
        return groups.astype(np.int32)
    if not isinstance(rows, np.ndarray):
        spans = starmap(slice, pairwise(rows.indptr))
        keys = (rows.indices[span].tobytes() + rows.data[span].tobytes() for span in spans)
    else:
        keys = (row.tobytes() for row in rows)
    ids, distinct_hashes = pd.factorize(np.fromiter(map(hash, keys), np.int64))
    has_chance_repeats = len(ids) > MAX_ROWS_PER_DISTINCT_ROW * len(distinct_hashes)
    return np.arange(len(ids), dtype=np.int32) if has_chance_repeats else ids.astype(np.int32)


def create_folds(targets: Targets, fold_count: int, holdout_fraction: float, rng: np.random.Generator) -> list[Fold]:
    """Return folds with disjoint, stratified holdouts that split no group. Too few rows give empty holdouts."""
    row_count = len(targets.values)
    row_order = rng.permutation(row_count)
    _, first_rows, group_indices = np.unique(targets.groups, return_index=True, return_inverse=True)
    group_count = len(first_rows)
    if row_count < MIN_ROWS_FOR_HOLDOUT or group_count < MIN_GROUPS_FOR_HOLDOUT:
        return [Fold(row_order, row_order[:0])] * fold_count

    # Groups sorted by target are dealt round-robin into partitions, and each fold holds out one partition.
    partition_count = round(1 / min(holdout_fraction, MAX_HOLDOUT_ROWS / row_count))
    group_order = rng.permutation(group_count)
    group_order = group_order[np.argsort(targets.values[first_rows[group_order]], kind="stable")]
    group_partitions = np.empty(group_count, np.int64)
    group_partitions[group_order] = np.arange(group_count) % partition_count
    partitions = group_partitions[group_indices[row_order]]
    return [Fold(row_order[partitions != index], row_order[partitions == index]) for index in range(fold_count)]
