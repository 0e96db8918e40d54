"""Assigning rows to a test set or to folds: stratified by label, with groups kept whole, or in time order.

scikit-learn's splitters reject or warn about a class with few rows, which real data often has.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from nearkin.data import Dataset

# In regression, each run of this many rows in order of target is one stratum.
REGRESSION_STRATUM_SIZE = 20
MIXED_LABEL_STRATUM = -1

# A group with more rows than this multiple of the requested test size stays in training.
MAX_TEST_GROUP_RATIO = 1.5

# If groups span the time cutoff, enough of them leave training that this fraction of the later rows can be tested.
MIN_USABLE_LATE_FRACTION = 1 / 3


@dataclass(frozen=True, eq=False)
class SplitKeys:
    """What determines each row's side of a split.

    Attributes
    ----------
    targets : ndarray
        Class labels or regression targets.
    is_regression : bool
    group_ids : ndarray of int
        Rows with the same id stay on one side.
    time_ranks : ndarray of int or None
        If given, every training row precedes every held-out row.
    """

    targets: np.ndarray
    is_regression: bool
    group_ids: np.ndarray
    time_ranks: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.targets)

    def take(self, indices: np.ndarray) -> Self:
        time_ranks = None if self.time_ranks is None else self.time_ranks[indices]
        return replace(self, targets=self.targets[indices], group_ids=self.group_ids[indices], time_ranks=time_ranks)

    def without_groups(self) -> Self:
        return replace(self, group_ids=np.arange(len(self)))

    @cached_property
    def group_indices(self) -> np.ndarray:
        """For each row, the index of its group, from 0."""
        return np.unique(self.group_ids, return_inverse=True)[1]

    @cached_property
    def group_sizes(self) -> np.ndarray:
        return np.bincount(self.group_indices)

    @property
    def group_count(self) -> int:
        return len(self.group_sizes)

    @property
    def has_groups(self) -> bool:
        return self.group_count < len(self)

    def compute_group_strata(self) -> np.ndarray:
        """Return each group's stratum: its class, or the rank interval of its mean target."""
        if self.is_regression:
            mean_targets = np.bincount(self.group_indices, weights=self.targets) / self.group_sizes
            return mean_targets.argsort(kind="stable").argsort() // REGRESSION_STRATUM_SIZE
        class_indices = np.unique(self.targets, return_inverse=True)[1]
        strata = np.empty(self.group_count, np.intp)
        strata[self.group_indices] = class_indices
        strata[self.group_indices[strata[self.group_indices] != class_indices]] = MIXED_LABEL_STRATUM
        return strata


def _shuffle_within_strata(strata: np.ndarray, seed: int) -> np.ndarray:
    """Return indices sorted by stratum and shuffled within each, so that evenly spaced ones are a stratified sample."""
    order = np.random.default_rng(seed).permutation(len(strata))
    return order[np.argsort(strata[order], kind="stable")]


def assign_stratified_folds(keys: SplitKeys, fold_count: int, seed: int) -> np.ndarray:
    """Return each row's fold. The folds' group counts differ by at most 1, in total and in each stratum."""
    group_folds = np.empty(keys.group_count, np.intp)
    group_folds[_shuffle_within_strata(keys.compute_group_strata(), seed)] = np.arange(keys.group_count) % fold_count
    return group_folds[keys.group_indices]


def split_train_test(keys: SplitKeys, test_fraction: float, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of the training rows and of the test rows. Either is empty if no valid split exists."""
    if keys.time_ranks is not None:
        is_train, is_test = split_chronologically(keys, 1 - test_fraction, 1, seed)
        return np.flatnonzero(is_train), np.flatnonzero(is_test)
    is_test = _select_test_groups(keys, test_fraction, seed)[keys.group_indices]
    # Sources are often sorted by class, and in that order a running score or the first N rows would be biased.
    return np.flatnonzero(~is_test), np.random.default_rng(seed).permutation(np.flatnonzero(is_test))


def _select_test_groups(keys: SplitKeys, test_fraction: float, seed: int) -> np.ndarray:
    """Return a mask of a stratified sample of the groups that leaves one group of each stratum in training."""
    strata = keys.compute_group_strata()
    order = _shuffle_within_strata(strata, seed)
    is_small = keys.group_sizes[order] <= max(1, MAX_TEST_GROUP_RATIO * test_fraction * len(keys))
    if np.count_nonzero(is_small) > len(order) / 2:
        order = order[is_small]
    test_count = max(1, round(test_fraction * len(order)))
    # The reserved groups still count in the spacing, so that every stratum contributes the same fraction.
    is_reserved = np.append(True, strata[order[1:]] != strata[order[:-1]])
    positions = ((np.arange(test_count) + 0.5) * len(order) / test_count).astype(np.intp)
    positions = np.minimum(positions + is_reserved[positions], len(order) - 1)
    is_test_group = np.zeros(keys.group_count, bool)
    is_test_group[order[positions[~is_reserved[positions]]]] = True
    return is_test_group


def split_chronologically(keys: SplitKeys, start: float, stop: float, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Return masks of the training rows, before the time quantile `start`, and the held-out rows, up to `stop`.

    Rows with equal times stay on one side. A group that has rows on both sides keeps only those of one side.
    """
    assert keys.time_ranks is not None
    is_early = _mask_rows_before(keys.time_ranks, start)
    is_late = _mask_rows_before(keys.time_ranks, stop) & ~is_early
    early_counts = np.bincount(keys.group_indices, weights=is_early)
    late_counts = np.bincount(keys.group_indices, weights=is_late)
    is_held_out_group = early_counts == 0
    missing_count = MIN_USABLE_LATE_FRACTION * late_counts.sum() - late_counts[is_held_out_group].sum()
    if missing_count > 0:
        spanning_groups = np.random.default_rng(seed).permutation(np.flatnonzero(early_counts * late_counts))
        moved_count = np.searchsorted(late_counts[spanning_groups].cumsum(), missing_count) + 1
        is_held_out_group[spanning_groups[:moved_count]] = True
    is_held_out = is_held_out_group[keys.group_indices]
    return is_early & ~is_held_out, is_late & is_held_out


def _mask_rows_before(time_ranks: np.ndarray, quantile: float) -> np.ndarray:
    """Mask the earliest fraction `quantile` of the rows, and at least those at the first time."""
    if quantile >= 1:
        return np.ones(len(time_ranks), bool)
    position = min(round(quantile * len(time_ranks)), len(time_ranks) - 1)
    cutoff = np.partition(time_ranks, position)[position]
    return time_ranks < max(cutoff, time_ranks.min() + 1)


def select_first_rows(labels: np.ndarray, limit: int | None, per_class: int | None) -> np.ndarray:
    """Return the indices of the first `per_class` rows of each class, and of those the first `limit`."""
    indices = np.arange(len(labels))
    if per_class is not None:
        order = np.argsort(labels, kind="stable")
        sorted_labels = labels[order]
        rank_in_class = indices - np.searchsorted(sorted_labels, sorted_labels)
        indices = np.sort(order[rank_in_class < per_class])
    return indices[:limit]


def take_first_rows(data: Dataset, limit: int | None, per_class: int | None) -> Dataset:
    return data.take(select_first_rows(data.y, limit, per_class))
