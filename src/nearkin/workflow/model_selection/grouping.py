"""The one grouping of rows that the test split, the folds and leave-one-out all respect."""

import numpy as np
lazy from scipy.sparse import coo_array
lazy from scipy.sparse.csgraph import connected_components

from nearkin.data import Dataset
from nearkin.runtime.errors import format_parameter
from nearkin.runtime.formatting import format_count, format_value
from nearkin.workflow.config import SearchSpace
from nearkin.workflow.model_selection.splitting import SplitKeys
from nearkin.workflow.subsets import get_budget_bytes
lazy from nearkin.workflow.duplicates import DuplicateGroups, find_duplicate_groups, find_overlap

MISSING_TIME_RANK = -1


def find_split_keys(data: Dataset, space: SearchSpace) -> tuple[SplitKeys, list[str]]:
    """Group the rows of `data` by duplicates and subjects, and order them by time. Also return notes for the user."""
    is_regression = bool(space.is_regression)
    if space.split == "random":
        return SplitKeys(data.y, is_regression, np.arange(len(data))), []
    notes = []
    duplicates = find_duplicate_groups(data, space.duplicate_threshold, get_budget_bytes(data.X, space.search.memory))
    group_ids = duplicates.group_ids
    if duplicates.duplicate_count:
        notes.append(f"Found {_format_duplicate_count(duplicates)}. Each stays with its original in every split.")
    if data.groups is not None:
        subjects, subject_ids = np.unique(data.groups, return_inverse=True)
        group_ids = merge_groups(subject_ids, group_ids) if duplicates.duplicate_count else subject_ids
        notes.append(
            f"Grouped the rows by {format_value(data.group_column)}: each of its {len(subjects):,} values stays on "
            "one side of every split."
        )
    time_ranks = None
    if data.times is not None:
        time_ranks = rank_times(data.times)
        notes.append(f"Ordered the rows by {format_value(data.time_column)}: every split tests on later rows.")
    if notes:
        notes[-1] += f" {format_parameter('split', 'random')} treats rows as independent."
    return SplitKeys(data.y, is_regression, group_ids, time_ranks), notes


def _format_duplicate_count(duplicates: DuplicateGroups) -> str:
    count = format_count(duplicates.duplicate_count, "duplicate")
    if duplicates.near_duplicate_count:
        return f"{count}, of which {duplicates.near_duplicate_count:,} are near-duplicates"
    return count


def merge_groups(first_ids: np.ndarray, second_ids: np.ndarray) -> np.ndarray:
    """Return the finest grouping in which rows that share either id share a group. Ids are below the row count."""
    row_count = len(first_ids)
    edges = coo_array((np.ones(row_count, bool), (first_ids, second_ids + row_count)), shape=(2 * row_count,) * 2)
    _, component_ids = connected_components(edges, directed=False)
    return component_ids[first_ids]


def rank_times(times: np.ndarray) -> np.ndarray:
    """Return dense ranks. A missing time ranks first, so that its row is never tested on as if it were the future."""
    return np.where(np.isnan(times), MISSING_TIME_RANK, np.unique(times, return_inverse=True)[1])


def find_test_overlap(train: Dataset, test: Dataset, space: SearchSpace) -> tuple[np.ndarray, list[str]]:
    """Mask the rows of a given test set that duplicate a training row or share its subject. Also return notes."""
    notes = []
    is_overlapping = np.zeros(len(test), bool)
    overlap = find_overlap(train, test, space.duplicate_threshold, get_budget_bytes(train.X, space.search.memory))
    if len(overlap):
        is_overlapping[overlap.test_indices] = True
        kind = "duplicates" if overlap.is_exact.all() else "duplicates or near-duplicates"
        notes.append(f"Test rows that are {kind} of training rows: {len(overlap):,} of {len(test):,}.")
    if train.groups is not None and test.groups is not None:
        shares_subject = np.isin(test.groups, train.groups)
        if shares_subject.any():
            is_overlapping |= shares_subject
            notes.append(
                f"Test rows whose {format_value(train.group_column)} also occurs in training: "
                f"{np.count_nonzero(shares_subject):,} of {len(test):,}."
            )
    if train.times is not None and test.times is not None:
        last_training_time = np.fmax.reduce(train.times)  # skips missing times
        if earlier_count := np.count_nonzero(test.times < last_training_time):
            notes.append(
                f"Test rows that precede a training row in {format_value(train.time_column)}: "
                f"{earlier_count:,} of {len(test):,}. The score does not measure forecasting."
            )
    return is_overlapping, notes
