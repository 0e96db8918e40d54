"""Cross-validation strategies: leave-one-out, k-fold, one holdout split, and forward chaining in time."""

import math
from dataclasses import dataclass

import numpy as np

from nearkin.runtime.errors import InputError, format_parameter
from nearkin.workflow.model_selection.splitting import SplitKeys, assign_stratified_folds, split_chronologically

DEFAULT_FOLD_COUNT = 5

# On this many validation rows, the standard error of an accuracy is at most 0.35 percentage points.
MAX_VALIDATION_ROWS = 20_000

# From these sizes, one holdout split separates the configs and five folds would take minutes.
MIN_HOLDOUT_ROWS = 50_000
MIN_HOLDOUT_WIDE_ROWS = 15_000
MIN_WIDE_VALUE_COUNT = 20_000_000


@dataclass(frozen=True, eq=False)
class Fold:
    """One split of the training rows.

    Attributes
    ----------
    is_train : ndarray of bool or None
        None means leave-one-out: all rows are indexed, and each validation row excludes its own group.
    validation_indices : ndarray of int
    parts : list of ndarray of int
        Positions in `validation_indices`. Each part is scored separately, so that a single fold gives a deviation.
    """

    is_train: np.ndarray | None
    validation_indices: np.ndarray
    parts: list[np.ndarray]


@dataclass(frozen=True, eq=False)
class CvStrategy:
    """The folds, the smallest number of rows that any prediction can use, and a description for the user."""

    folds: list[Fold]
    min_training_rows: int
    description: str


def choose_cv_strategy(
    keys: SplitKeys, *, column_count: int, fold_count: int | None, seed: int, allow_leave_one_out: bool
) -> CvStrategy:
    """Return `fold_count` folds or, if that is None, the most precise strategy that is fast on these rows."""
    _validate_row_count(keys, fold_count)
    row_count = len(keys)
    if fold_count is None:
        if allow_leave_one_out and keys.time_ranks is None:
            return make_leave_one_out(keys, MAX_VALIDATION_ROWS, seed)
        is_wide = row_count * column_count >= MIN_WIDE_VALUE_COUNT
        if row_count >= (MIN_HOLDOUT_WIDE_ROWS if is_wide else MIN_HOLDOUT_ROWS):
            return make_holdout(keys, max(DEFAULT_FOLD_COUNT, math.ceil(row_count / MAX_VALIDATION_ROWS)), seed)
        fold_count = min(DEFAULT_FOLD_COUNT, keys.group_count)
    if keys.time_ranks is not None:
        return _make_forward_chaining(keys, fold_count, seed)
    fold_ids = assign_stratified_folds(keys, fold_count, seed)
    folds = [_make_fold(fold_ids != fold_id, fold_ids == fold_id) for fold_id in range(fold_count)]
    grouped = "grouped " if keys.has_groups else ""
    return _make_strategy(folds, f"{grouped}{fold_count}-fold cross-validation on {row_count:,} rows")


def _validate_row_count(keys: SplitKeys, fold_count: int | None) -> None:
    if keys.group_count >= (fold_count or 2):
        return
    unit = "groups of duplicates or subjects" if keys.has_groups else "rows"
    if keys.group_count > 1:
        remedy = f"Pass a smaller {format_parameter('folds')}."
    else:
        remedy = f"Give each parameter one value, such as {format_parameter('k', 1)}."
    raise InputError(
        f"Cross-validation needs at least {fold_count or 2:,} training {unit}, got {keys.group_count:,}. {remedy}"
    )


def make_leave_one_out(keys: SplitKeys, max_validation_rows: int, seed: int) -> CvStrategy:
    """Validate on a stratified sample of the rows, each predicted from all rows outside its own group."""
    indices = sample_rows(keys, max_validation_rows, seed)
    fold = Fold(None, indices, _split_into_parts(keys, indices, seed))
    name = "leave-one-group-out" if keys.has_groups else "leave-one-out"
    count = f"{len(keys):,}" if len(indices) == len(keys) else f"{len(indices):,} of the {len(keys):,}"
    description = f"{name} on {count} training rows, scored in {len(fold.parts)} parts"
    return CvStrategy([fold], len(keys) - int(keys.group_sizes.max()), description)


def make_holdout(keys: SplitKeys, denominator: int, seed: int) -> CvStrategy:
    """Validate on 1 / `denominator` of the rows. There is no fold if the rows cannot be split."""
    if keys.time_ranks is None:
        is_validation = assign_stratified_folds(keys, denominator, seed) == 0
        is_train = ~is_validation
    else:
        is_train, is_validation = split_chronologically(keys, 1 - 1 / denominator, 1, seed)
    indices = np.flatnonzero(is_validation)
    fold = Fold(is_train, indices, _split_into_parts(keys, indices, seed))
    count = f"{len(indices):,}" if keys.time_ranks is None else f"the last {len(indices):,}"
    description = f"holding out {count} of {len(keys):,} training rows, scored in {len(fold.parts)} parts"
    return _make_strategy([fold], description)


def _make_forward_chaining(keys: SplitKeys, fold_count: int, seed: int) -> CvStrategy:
    """Cut the rows into `fold_count` + 1 periods, and predict each but the first from those before it."""
    period_count = fold_count + 1
    folds = [
        _make_fold(*split_chronologically(keys, period / period_count, (period + 1) / period_count, seed))
        for period in range(1, period_count)
    ]
    usable_count = sum(map(_is_usable, folds))
    return _make_strategy(folds, f"chronological {usable_count}-fold cross-validation on {len(keys):,} rows")


def _make_fold(is_train: np.ndarray, is_validation: np.ndarray) -> Fold:
    indices = np.flatnonzero(is_validation)
    return Fold(is_train, indices, [np.arange(len(indices))])


def _is_usable(fold: Fold) -> bool:
    return len(fold.validation_indices) > 0 and bool(np.any(fold.is_train))


def _make_strategy(folds: list[Fold], description: str) -> CvStrategy:
    usable_folds = list(filter(_is_usable, folds))
    training_row_counts = [int(fold.is_train.sum()) for fold in usable_folds if fold.is_train is not None]
    return CvStrategy(usable_folds, min(training_row_counts, default=0), description)


def _split_into_parts(keys: SplitKeys, indices: np.ndarray, seed: int) -> list[np.ndarray]:
    part_ids = assign_stratified_folds(keys.take(indices).without_groups(), DEFAULT_FOLD_COUNT, seed)
    return [np.flatnonzero(part_ids == part_id) for part_id in np.unique(part_ids)]


def sample_rows(keys: SplitKeys, max_row_count: int, seed: int) -> np.ndarray:
    """Return the sorted indices of a stratified sample of at most `max_row_count` rows."""
    fold_ids = assign_stratified_folds(keys.without_groups(), math.ceil(len(keys) / max_row_count), seed)
    return np.flatnonzero(fold_ids == 0)
