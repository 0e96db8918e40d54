"""The level-wise growth loop, which owns all buffers and calls the kernels."""

import math
import threading
from typing import NamedTuple

import numpy as np

from nearkin.runtime.progress import track_progress
from nearkin.runtime.threads import parallel_for, resolve_thread_count
from nearkin.trees.arrays import reserve_capacity
from nearkin.trees.building.columns import Histogram, allocate_histogram
from nearkin.trees.building.criteria import SumWorkspace, allocate_sum_workspace, create_log_table
from nearkin.trees.building.leaf_budget import LeafBudget
from nearkin.trees.building.level import (
    ASSIGNMENT_DTYPE,
    C45,
    CANDIDATE_DTYPE,
    CART,
    ENTRY_DTYPE,
    ITEM_DTYPE,
    NODE_STATS_DTYPE,
    SIZE_TOLERANCE,
    SQUARED_ERROR,
    GrowthParams,
    Level,
)
from nearkin.trees.building.partition import assign_entries, copy_entries, partition_sorted_items, summarize_children
from nearkin.trees.building.presort import prepare_columns
from nearkin.trees.building.selection import compute_threshold, select_splits
from nearkin.trees.building.splitters import find_multiway_splits, find_threshold_splits
from nearkin.trees.building.subsets import SubsetWorkspace, allocate_subset_workspace, find_subset_splits
from nearkin.trees.node_values import NodeValues
from nearkin.trees.samples import Samples
from nearkin.trees.tree import LINK_DTYPE, NODE_DTYPE, Tree

# While building, node 0 is a sentinel whose only child is the root, so that the root is created like any other node.
_ROOT_INDEX = 1

# A level that would exceed these limits is processed in several parts.
_MAX_CANDIDATES_PER_LEVEL = 1 << 21
_MIN_NODES_PER_LEVEL = 1024
_MIN_EXTRA_ENTRIES = 1 << 16  # beyond one per row, for the fractions of rows with missing values

_MAX_INITIAL_CAPACITY = 1 << 23  # untouched pages of a zeroed buffer cost nothing
_MAX_ACCUMULATOR_SIZE = 1 << 20

# The work of one thread block, in entries times features.
_MIN_BLOCK_WORK = 30_000
_MAX_BLOCK_WORK = 3_000_000
_BLOCKS_PER_THREAD = 8

# C4.5 omits a feature from the average gain if it has at least this many categories per row, unless all do.
_C45_MAX_CATEGORIES_PER_ROW = 0.3


class RootSplit(NamedTuple):
    """One feature's best split of all rows."""

    threshold: float
    missing_branch: int
    links: np.ndarray  # empty for a numeric feature


class _PendingNodes(NamedTuple):
    """The nodes in `range(start, stop)`, whose statistics are known but whose entries are still their parents'."""

    start: int
    stop: int
    depth: int
    parent_entries: np.ndarray
    parent_items: np.ndarray
    assignments: np.ndarray


class _ThreadWorkspace(NamedTuple):
    histogram: Histogram
    sums: SumWorkspace
    item_buffer: np.ndarray
    subsets: SubsetWorkspace | None


class TreeBuilder:
    """Builds one tree. `category_counts` has each feature's number of categories, or -1 for a numeric feature."""

    def __init__(self, samples: Samples, category_counts: np.ndarray, params: GrowthParams, n_jobs: int | None) -> None:
        row_count, self._feature_count = samples.matrix.shape
        class_count = samples.class_count
        is_categorical = category_counts >= 0
        self._samples = samples
        self._params = params
        self._thread_count = resolve_thread_count(n_jobs)
        self._categorical_count = int(is_categorical.sum())
        has_few_categories = category_counts < _C45_MAX_CATEGORIES_PER_ROW * samples.sizes.sum() - SIZE_TOLERANCE
        self._counts_toward_average = has_few_categories | (params.algorithm != C45 or not has_few_categories.any())
        self._columns, sorted_items = prepare_columns(samples.matrix, is_categorical, class_count, n_jobs)

        self._max_entry_count = row_count + max(row_count // 2, _MIN_EXTRA_ENTRIES)
        self._row_index_buffer = np.empty(self._max_entry_count, np.uint32)
        self._log_table = create_log_table(row_count, params.criterion)
        self._workspaces: dict[int, _ThreadWorkspace] = {}
        children_per_pass = max(2, min(int(category_counts.max()), _MAX_ACCUMULATOR_SIZE // class_count))
        self._accumulator = np.zeros((children_per_pass, class_count))

        node_capacity = min(2 * row_count, _MAX_INITIAL_CAPACITY) + 2
        class_sum_capacity = min(node_capacity * class_count, _MAX_INITIAL_CAPACITY) + class_count
        self._nodes = np.zeros(node_capacity, NODE_DTYPE)
        self._stats = np.zeros(node_capacity, NODE_STATS_DTYPE)
        self._node_count = _ROOT_INDEX + 1
        self._links = np.zeros(0, LINK_DTYPE)
        self._link_count = 0
        self._classes = np.zeros(class_sum_capacity, np.uint32)
        self._class_sums = np.zeros(class_sum_capacity)
        self._class_sum_count = class_count  # the sentinel lists every class
        self._pending = [self._create_root(sorted_items)]

    def build_tree(self, max_depth: int | None = None, max_leaf_count: int | None = None) -> Tree:
        """Grow the tree. With `max_leaf_count`, grow only the nodes that `prune_best_first` might keep."""
        budget = LeafBudget(max_leaf_count, _ROOT_INDEX) if max_leaf_count else None
        depth_limit = min(math.inf if max_depth is None else max_depth, (max_leaf_count or math.inf) - 1)
        with track_progress("Building the tree", None) as progress:
            while self._pending:
                pending = self._pending.pop()
                if pending.depth < depth_limit and (level := self._create_level(pending)):
                    first_child = self._node_count
                    self._split_nodes(pending, level, *self._find_candidates(pending, level))
                    if budget:
                        is_admitted = budget.admit_nodes(self._nodes, first_child, self._node_count)
                        self._stats["entry_count"][first_child : self._node_count][~is_admitted] = 0
                    progress.advance()
        return self._create_tree()

    def find_root_splits(self) -> list[RootSplit | None]:
        """Return each feature's best split of all rows, or None where it has none. Call this or `build_tree`, once."""
        splits: list[RootSplit | None] = [None] * self._feature_count
        pending = self._pending.pop()
        if level := self._create_level(pending):
            candidates, candidate_links = self._find_candidates(pending, level)
            for feature in np.flatnonzero(candidates["gain"][:, 0] > -np.inf):
                candidate = candidates.view(np.recarray)[feature, 0]
                index = self._columns.info["categorical_index"][feature]
                links = candidate_links[index, : candidate.link_count] if index >= 0 else np.empty(0, LINK_DTYPE)
                splits[feature] = RootSplit(compute_threshold(candidate, self._params), candidate.missing_branch, links)
        return splits

    def _create_root(self, sorted_items: np.ndarray) -> _PendingNodes:
        samples = self._samples
        sentinel = self._nodes[:_ROOT_INDEX]
        sentinel["threshold"] = np.inf
        sentinel["first_child"] = _ROOT_INDEX
        sentinel["child_count"] = 1
        self._stats["class_count"][0] = samples.class_count
        self._classes[: samples.class_count] = np.arange(samples.class_count)

        row_indices = np.arange(len(samples.matrix), dtype=np.uint32)
        entries = np.zeros(len(row_indices), ENTRY_DTYPE)
        entries["row_index"] = row_indices
        entries["weight"] = samples.weights
        entries["size"] = samples.sizes
        if self._params.criterion != SQUARED_ERROR:
            entries["class_index"] = samples.targets
        level = Level(
            nodes=sentinel,
            stats=self._stats[:_ROOT_INDEX],
            classes=self._classes,
            class_sums=self._class_sums,
            offsets=np.array([0, len(entries)]),
            entries=entries,
            row_indices=row_indices,
            sorted_items=sorted_items,
        )
        assignments = self._partition_level(level, first_node=0)
        return _PendingNodes(_ROOT_INDEX, _ROOT_INDEX + 1, 0, entries, sorted_items, assignments)

    def _create_level(self, pending: _PendingNodes) -> Level | None:
        """Create a level from as many pending nodes as the memory limits allow, and requeue the others.

        Returns None if none of its nodes can be split.
        """
        start = pending.start
        max_node_count = max(_MIN_NODES_PER_LEVEL, _MAX_CANDIDATES_PER_LEVEL // self._feature_count)
        offsets = np.zeros(min(pending.stop - start, max_node_count) + 1, np.int64)
        offsets[1:] = self._stats["entry_count"][start : start + len(offsets) - 1]
        np.add.accumulate(offsets, out=offsets)
        if offsets[-1] > self._max_entry_count:
            offsets = offsets[: np.searchsorted(offsets, self._max_entry_count, "right")]
        stop = start + len(offsets) - 1
        entry_count = int(offsets[-1])
        if stop < pending.stop:
            self._pending.append(pending._replace(start=stop))
        if entry_count == 0:
            return None

        sorted_items = pending.parent_items  # overwritten in place, unless it is too short or still needed
        if stop < pending.stop or entry_count > sorted_items.shape[1]:
            sorted_items = np.empty((len(sorted_items), entry_count), ITEM_DTYPE)
        level = Level(
            nodes=self._nodes[start:stop],
            stats=self._stats[start:stop],
            classes=self._classes,
            class_sums=self._class_sums,
            offsets=offsets,
            entries=np.empty(entry_count, ENTRY_DTYPE),
            row_indices=self._row_index_buffer[:entry_count],
            sorted_items=sorted_items,
        )
        copy_entries(pending.parent_entries, pending.assignments, self._samples.targets, self._params, start, level)
        return level

    def _find_candidates(self, pending: _PendingNodes, level: Level) -> tuple[np.ndarray, np.ndarray]:
        """Return the best split of each (feature, node) pair, and the links of the categorical ones."""
        entry_count = len(level.entries)
        candidates = np.empty((self._feature_count, len(level.nodes)), CANDIDATE_DTYPE)
        candidate_links = np.empty((self._categorical_count, entry_count), LINK_DTYPE)

        def search_features(start: int, stop: int) -> None:
            histogram, sums, item_buffer, subsets = self._get_workspace()
            if len(level.sorted_items):
                column_info = self._columns.info[start:stop]
                cursors = np.empty(len(level.offsets), np.uint32)
                partition_sorted_items(
                    column_info, pending.parent_items, pending.assignments, pending.start, level, cursors, item_buffer
                )
            arguments = (self._columns, start, stop, level, self._params, histogram, sums, candidates)
            if self._categorical_count < self._feature_count:
                find_threshold_splits(*arguments)
            if self._categorical_count and self._params.algorithm == CART:
                find_subset_splits(*arguments, candidate_links, subsets)
            elif self._categorical_count:
                find_multiway_splits(*arguments, candidate_links)

        block_work = entry_count * self._feature_count // (_BLOCKS_PER_THREAD * self._thread_count)
        block_work = min(max(block_work, _MIN_BLOCK_WORK), _MAX_BLOCK_WORK)
        parallel_for(search_features, self._feature_count, math.ceil(block_work / entry_count), self._thread_count)
        return candidates, candidate_links

    def _get_workspace(self) -> _ThreadWorkspace:
        thread_id = threading.get_ident()
        if thread_id not in self._workspaces:
            row_count = len(self._samples.matrix)
            class_count = self._samples.class_count
            self._workspaces[thread_id] = _ThreadWorkspace(
                histogram=allocate_histogram(self._columns, row_count, class_count),
                sums=allocate_sum_workspace(class_count, self._log_table),
                item_buffer=np.empty(self._max_entry_count + 1, ITEM_DTYPE),
                subsets=allocate_subset_workspace(row_count, class_count) if self._categorical_count else None,
            )
        return self._workspaces[thread_id]

    def _split_nodes(
        self, pending: _PendingNodes, level: Level, candidates: np.ndarray, candidate_links: np.ndarray
    ) -> None:
        """Apply the best candidate of each node, and queue the children."""
        first_child = self._node_count
        if self._categorical_count:
            self._links = reserve_capacity(self._links, self._link_count + len(level.entries))
        self._node_count, self._link_count = select_splits(
            level,
            candidates,
            candidate_links,
            self._columns.info,
            self._counts_toward_average,
            self._params,
            self._links,
            self._node_count,
            self._link_count,
        )
        if self._node_count == first_child:
            return
        self._nodes = reserve_capacity(self._nodes, self._node_count)
        self._stats = reserve_capacity(self._stats, self._node_count)
        assignments = self._partition_level(level, pending.start)
        depth = pending.depth + 1
        self._pending.append(
            _PendingNodes(first_child, self._node_count, depth, level.entries, level.sorted_items, assignments)
        )

    def _partition_level(self, level: Level, first_node: int) -> np.ndarray:
        """Compute the statistics of the level's children, and return each entry's assignment to them."""
        assignments = np.zeros(len(level.entries), ASSIGNMENT_DTYPE)  # the zero record assigns an entry to no child
        max_new_sum_count = assign_entries(
            level,
            first_node,
            self._links,
            self._columns.matrix,
            self._samples.targets,
            self._params,
            self._nodes,
            self._stats,
            assignments,
        )
        self._classes = reserve_capacity(self._classes, self._class_sum_count + max_new_sum_count)
        self._class_sums = reserve_capacity(self._class_sums, self._class_sum_count + max_new_sum_count)
        self._class_sum_count = summarize_children(
            level,
            assignments,
            self._params,
            self._nodes,
            self._stats,
            self._classes,
            self._class_sums,
            self._class_sum_count,
            self._accumulator,
        )
        return assignments

    def _create_tree(self) -> Tree:
        """Copy the used part of the buffers, without the sentinel."""
        stats = self._stats[_ROOT_INDEX : self._node_count]
        nodes = self._nodes[_ROOT_INDEX : self._node_count].view(np.uint8).copy().view(NODE_DTYPE)
        nodes["parent"] -= _ROOT_INDEX
        nodes["first_child"] = np.maximum(nodes["first_child"] - _ROOT_INDEX, 0)

        class_count = self._samples.class_count
        offsets = np.append(stats["first_class"], self._class_sum_count) - class_count
        classes = self._classes[class_count : self._class_sum_count].astype(np.int32)
        data = self._class_sums[class_count : self._class_sum_count].copy()
        if self._params.criterion == SQUARED_ERROR:
            data = stats["target_offset"] + data / nodes["weight"]
        return Tree(nodes, self._links[: self._link_count].copy(), NodeValues(offsets, classes, data, class_count))
