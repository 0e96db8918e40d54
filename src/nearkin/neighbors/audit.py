"""Detection of probable label errors, duplicate rows, and test rows that also occur in the training set."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from nearkin.neighbors.voting import UNIFORM_WEIGHTS, Neighborhoods, SearchResult, compute_weighted_mode
from nearkin.runtime.errors import InputError
from nearkin.search import NeighborIndex


class SuspectLabels(NamedTuple):
    """Rows whose neighbors favor another label, most suspect first. Each field has one entry per such row."""

    rows: np.ndarray
    suggested: np.ndarray  # the most frequent label among the neighbors
    support: np.ndarray  # the fraction of neighbors with the suggested label
    agreement: np.ndarray  # the fraction of neighbors with the row's own label
    neighbours: np.ndarray  # row indices of shape (suspects, k), nearest first; -1 pads a row with fewer than k
    distances: np.ndarray


class AuditResult(NamedTuple):
    """The result of `audit`."""

    suspects: SuspectLabels | None  # None without labels
    duplicates: list[np.ndarray]  # groups of rows at distance 0 from each other
    overlap: np.ndarray  # of shape (n, 2): a test row, and the first training row at distance 0 from it


def audit(
    index: NeighborIndex,
    labels: ArrayLike | None = None,
    test: Any = None,
    k: int = 10,
    groups: ArrayLike | None = None,
) -> AuditResult:
    """Audit the rows of an index, and look up the rows of `test` in it.

    If the index was built with `groups`, pass them here too. A label is then compared only with rows of other groups,
    so that mislabeled copies can't confirm each other.
    """
    if len(index) < 2:
        raise InputError(f"An audit needs at least 2 rows, got {len(index)}.")
    k = min(k, len(index) - 1)
    neighbors = index.search(None, k if labels is not None and groups is None else 1)
    suspects = None
    if labels is not None:
        label_neighbors = neighbors if groups is None else index.search(None, k, exclude_group=groups, pad=True)
        suspects = find_suspect_labels(label_neighbors, labels, groups)
    overlap = np.empty((0, 2), np.int64) if test is None else find_overlap(index.search(test, 1))
    return AuditResult(suspects, find_duplicate_groups(neighbors), overlap)


def find_suspect_labels(neighbors: SearchResult, labels: ArrayLike, groups: ArrayLike | None = None) -> SuspectLabels:
    """Find the rows whose own label is less frequent among their neighbors than another label.

    `neighbors` is the result of a leave-one-out search or, with `groups`, of a leave-group-out search. Suspects are
    ranked by the difference of the two counts, then by mean neighbor distance.
    """
    distances, indices = neighbors
    classes, codes = np.unique(labels, return_inverse=True)
    if codes.shape != indices.shape[:1]:
        raise InputError(f"labels must have one entry for each of the {len(indices)} rows, got shape {codes.shape}.")
    # A small class could never reach a majority of k, so k is limited to the row's eligible rows of the same class.
    neighborhoods = Neighborhoods.from_search(neighbors).truncate(_count_eligible_class_members(codes, groups))
    neighbor_counts = neighborhoods.stops - neighborhoods.starts
    neighbor_codes = codes[indices].astype(np.int64, copy=False)
    modes, _ = compute_weighted_mode(neighborhoods, neighbor_codes.ravel(), UNIFORM_WEIGHTS, len(classes), "nearest")

    is_counted = np.arange(indices.shape[1]) < neighbor_counts[:, None]
    mode_counts = np.count_nonzero(is_counted & (neighbor_codes == modes[:, None]), axis=1)
    own_counts = np.count_nonzero(is_counted & (neighbor_codes == codes[:, None]), axis=1)
    margins = mode_counts - own_counts
    rows = np.flatnonzero(margins > 0)
    mean_distances = distances[rows].mean(axis=1, where=indices[rows] >= 0)
    rows = rows[np.lexsort((mean_distances, -margins[rows]))]
    return SuspectLabels(
        rows=rows,
        suggested=classes[modes[rows]],
        support=mode_counts[rows] / neighbor_counts[rows],
        agreement=own_counts[rows] / neighbor_counts[rows],
        neighbours=indices[rows],
        distances=distances[rows],
    )


def find_duplicate_groups(neighbors: SearchResult) -> list[np.ndarray]:
    """Group the rows at distance 0 in a leave-one-out search result. Groups are ordered by their first row."""
    distances, indices = neighbors
    members = np.flatnonzero(distances[:, 0] == 0)
    if not members.size:
        return []
    # Ties go to the lowest index, so the first row of a group is the nearest neighbor of all its other rows.
    first_rows = np.minimum(members, indices[members, 0])
    order = np.argsort(first_rows, kind="stable")
    return np.split(members[order], np.flatnonzero(np.diff(first_rows[order])) + 1)


def find_overlap(neighbors: SearchResult) -> np.ndarray:
    """Pair each query that has a training row at distance 0 with the first such row."""
    distances, indices = neighbors
    query_indices = np.flatnonzero(distances[:, 0] == 0)
    return np.column_stack([query_indices, indices[query_indices, 0]])


def _count_eligible_class_members(codes: np.ndarray, groups: ArrayLike | None) -> np.ndarray:
    """Count, for each row, the rows of its class outside its group. Without `groups`, each row is a group."""
    class_sizes = np.bincount(codes)
    if groups is None:
        return class_sizes[codes] - 1
    group_codes = np.unique(groups, return_inverse=True)[1]
    if group_codes.shape != codes.shape:
        raise InputError(f"groups must have one entry for each of the {len(codes)} rows, got {group_codes.shape}.")
    pairs = group_codes * len(class_sizes) + codes
    _, pair_codes, pair_sizes = np.unique(pairs, return_inverse=True, return_counts=True)
    return class_sizes[codes] - pair_sizes[pair_codes]
