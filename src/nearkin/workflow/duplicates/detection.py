"""Duplicate groups within a data set, and the overlap of a test set with a training set."""

from dataclasses import dataclass

import numpy as np
lazy from scipy.sparse import coo_array
lazy from scipy.sparse.csgraph import connected_components

from nearkin.data import Dataset
from nearkin.runtime.errors import InputError, format_parameter
from nearkin.workflow.duplicates.budget import MemoryBudget
from nearkin.workflow.duplicates.chance import are_repeats_by_chance
from nearkin.workflow.duplicates.descriptors import Descriptors, ImageDescriptors, VectorDescriptors
from nearkin.workflow.duplicates.hashing import find_first_occurrences, hash_rows
lazy from nearkin.workflow.duplicates.matching import Matches, RowSubset, find_matches, find_rounding_representatives

# Narrower vectors are measurements rather than embeddings. They have near-duplicates only under an explicit threshold.
MIN_EMBEDDING_COLUMNS = 16
MIN_DISTINCT_ROWS = 3  # a relative distance needs a third row


@dataclass(frozen=True, eq=False)
class DuplicateGroups:
    """The groups of duplicates in a data set.

    Attributes
    ----------
    group_ids : ndarray of int64
        For each row, the index of the first row of its group. A unique row has its own index.
    exact_ids : ndarray of int64
        The same for groups of identical rows alone.
    threshold : float or None
        The largest relative distance of a near-duplicate, or None if only identical rows were sought.
    chance_repeat_count : int
        The number of rows that repeat an earlier row by chance, and are not grouped.
    """

    group_ids: np.ndarray
    exact_ids: np.ndarray
    threshold: float | None = None
    chance_repeat_count: int = 0

    @property
    def duplicate_count(self) -> int:
        """The number of rows that are not the first of their group."""
        return _count_repeats(self.group_ids)

    @property
    def near_duplicate_count(self) -> int:
        """How many of those are identical to no earlier row."""
        return self.duplicate_count - _count_repeats(self.exact_ids)

    def list_groups(self) -> list[np.ndarray]:
        """Return the ascending row indices of each group of two or more rows, ordered by first row."""
        members = np.flatnonzero(np.bincount(self.group_ids)[self.group_ids] > 1)
        if not len(members):
            return []
        members = members[np.argsort(self.group_ids[members], kind="stable")]
        return np.split(members, np.flatnonzero(np.diff(self.group_ids[members])) + 1)

    def is_exact(self, group: np.ndarray) -> bool:
        """Return whether all rows of a group from `list_groups` are identical."""
        return bool((self.exact_ids[group] == self.exact_ids[group[0]]).all())


@dataclass(frozen=True, eq=False)
class Overlap:
    """The test rows that duplicate a training row.

    Attributes
    ----------
    test_indices : ndarray of int64
        Ascending, without repeats.
    train_indices : ndarray of int64
        For each of them, the first identical training row, or else the nearest near-duplicate.
    is_exact : ndarray of bool
        Whether the two rows are identical.
    threshold : float or None
        As in `DuplicateGroups`.
    """

    test_indices: np.ndarray
    train_indices: np.ndarray
    is_exact: np.ndarray
    threshold: float | None = None

    def __len__(self) -> int:
        return len(self.test_indices)


def find_duplicate_groups(
    dataset: Dataset, threshold: float | None = None, memory: int | None = None
) -> DuplicateGroups:
    """Group identical rows, and near-duplicate images or vectors.

    `threshold` is the largest relative distance of a near-duplicate (see `matching`), and None chooses it from the
    data. With 0, only identical rows are grouped. Any explicit value also groups rows that seem to repeat by chance.
    Descriptors that are large for the budget `memory`, in bytes, are kept in a temporary file.
    """
    _validate_threshold(threshold)
    row_indices = np.arange(len(dataset))
    if len(dataset) < 2:
        return DuplicateGroups(row_indices, row_indices)
    exact_ids = find_first_occurrences(hash_rows([dataset]))
    if threshold is None and are_repeats_by_chance([dataset], exact_ids):
        return DuplicateGroups(row_indices, row_indices, chance_repeat_count=_count_repeats(exact_ids))

    distinct_indices = np.flatnonzero(exact_ids == row_indices)
    if not _can_have_near_duplicates(dataset, threshold) or len(distinct_indices) < MIN_DISTINCT_ROWS:
        return DuplicateGroups(exact_ids, exact_ids)
    budget = MemoryBudget(memory)
    descriptors = _compute_descriptors(dataset, dataset, budget)
    rounding_ids = row_indices.copy()
    rounding_ids[distinct_indices] = find_rounding_representatives(RowSubset(descriptors, distinct_indices))
    group_ids = rounding_ids[exact_ids]
    distinct_indices = np.flatnonzero(group_ids == row_indices)
    if len(distinct_indices) < MIN_DISTINCT_ROWS:
        return DuplicateGroups(group_ids, exact_ids, threshold or descriptors.max_threshold)
    matches = find_matches(RowSubset(descriptors, distinct_indices), None, threshold, budget)
    return DuplicateGroups(_merge_groups(group_ids, matches), exact_ids, matches.threshold)


def find_overlap(train: Dataset, test: Dataset, threshold: float | None = None, memory: int | None = None) -> Overlap:
    """Find the rows of `test` that duplicate a row of `train`. The options are as in `find_duplicate_groups`."""
    _validate_threshold(threshold)
    exact_ids = find_first_occurrences(hash_rows([train, test]))
    matched_indices = exact_ids[len(train) :].copy()
    is_exact = matched_indices < len(train)
    if threshold is None and is_exact.any() and are_repeats_by_chance([train, test], exact_ids):
        no_indices = np.empty(0, np.int64)
        return Overlap(no_indices, no_indices, np.empty(0, bool))

    distinct_indices = np.flatnonzero(exact_ids[: len(train)] == np.arange(len(train)))
    applied_threshold = None
    if _can_have_near_duplicates(train, threshold) and len(distinct_indices) > 1 and not is_exact.all():
        budget = MemoryBudget(memory)
        descriptors = _compute_descriptors(train, train, budget)
        representatives = find_rounding_representatives(RowSubset(descriptors, distinct_indices))
        reference = RowSubset(descriptors, np.unique(representatives))
        queries = RowSubset(_compute_descriptors(test, train, budget), np.flatnonzero(~is_exact))
        matches = find_matches(reference, queries, threshold, budget)
        query_indices, nearest_positions = np.unique(matches.query_indices, return_index=True)
        matched_indices[query_indices] = matches.reference_indices[nearest_positions]
        applied_threshold = matches.threshold
    test_indices = np.flatnonzero(matched_indices < len(train))
    return Overlap(test_indices, matched_indices[test_indices], is_exact[test_indices], applied_threshold)


def _validate_threshold(threshold: float | None) -> None:
    if threshold is not None and not 0 <= threshold < 1:
        raise InputError(
            f"{format_parameter('duplicate_threshold')} must be at least 0 and below 1, got {threshold}. "
            "It is a fraction of the distance to a row's 16th neighbor."
        )


def _can_have_near_duplicates(dataset: Dataset, threshold: float | None) -> bool:
    if threshold == 0:
        return False
    if dataset.kind == "vectors":
        return threshold is not None or dataset.X.shape[1] >= MIN_EMBEDDING_COLUMNS
    return dataset.kind == "images"


def _compute_descriptors(dataset: Dataset, reference: Dataset, budget: MemoryBudget) -> Descriptors:
    if dataset.kind == "images":
        return ImageDescriptors(dataset, budget)
    return VectorDescriptors(dataset, reference, budget)


def _merge_groups(group_ids: np.ndarray, matches: Matches) -> np.ndarray:
    """Return the group ids of the connected components of the graph of matches."""
    edge_count = len(matches.query_indices)
    if not edge_count:
        return group_ids
    edges = (matches.query_indices, matches.reference_indices)
    graph = coo_array((np.ones(edge_count, bool), edges), shape=(len(group_ids), len(group_ids)))
    _, component_ids = connected_components(graph, directed=False)
    return find_first_occurrences(component_ids[group_ids])


def _count_repeats(group_ids: np.ndarray) -> int:
    return int(np.count_nonzero(group_ids != np.arange(len(group_ids))))
