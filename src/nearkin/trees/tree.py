"""A fitted tree as flat arrays, and its traversal. Nothing recurses, so the depth is unlimited."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from nearkin.runtime.jit import jit_inline, kernel
from nearkin.runtime.threads import parallel_for
from nearkin.search.arrays import make_read_only
from nearkin.trees.arrays import compute_offsets, concatenate_ranges
from nearkin.trees.matrix import MatrixView, create_matrix_view, get_value
from nearkin.trees.node_values import NodeValues

# The row descends every branch, weighted by the branch's fraction of the training weight: a fractional row in C4.5.
ALL_BRANCHES = -1
# The row stops at the node, because no training row had its category there.
NO_BRANCH = -2

_INTERLEAVED_ROW_COUNT = 128
_ROWS_PER_BLOCK = 4096
_MAX_FRACTIONAL_ROWS_PER_BATCH = 1 << 18


class Node(NamedTuple):
    """One record of `Tree.nodes`, as Python scalars."""

    threshold: float  # in a numeric split, values <= threshold take branch 0, and the others branch 1
    weight: float
    impurity: float
    feature: int
    parent: int
    first_child: int
    child_count: int
    missing_branch: int  # the branch for a missing value, or ALL_BRANCHES
    first_link: int
    link_count: int  # 0 unless the split is categorical


NODE_DTYPE = np.dtype(
    [(name, "f8" if field_type is float else "i4") for name, field_type in Node.__annotations__.items()], align=True
)
# A link maps one category to a branch of a categorical split.
LINK_DTYPE = np.dtype([("category", "i4"), ("branch", "i4")], align=True)


class RowBatch(NamedTuple):
    """Fractions of rows, and the nodes that they have reached. A row index may repeat."""

    row_indices: np.ndarray
    node_indices: np.ndarray
    fractions: np.ndarray

    def select(self, index: np.ndarray | slice) -> RowBatch:
        return RowBatch(self.row_indices[index], self.node_indices[index], self.fractions[index])


@dataclass(frozen=True)
class Tree:
    """A decision tree. Node 0 is the root. Siblings are adjacent, and have higher indices than their parent.

    Attributes
    ----------
    nodes : ndarray of NODE_DTYPE
    links : ndarray of LINK_DTYPE
        For each categorical split, the categories that reached it in training, ascending. Other categories have no
        link and no child node, so an empty branch takes no memory.
    values : NodeValues
    """

    nodes: np.ndarray
    links: np.ndarray
    values: NodeValues

    @cached_property
    def majority_classes(self) -> np.ndarray:
        """Each node's most probable class index. Ties go to the lowest."""
        values = self.values
        node_indices = values.get_node_indices()
        probabilities = values.data / self.nodes["weight"][node_indices]
        is_maximum = probabilities == np.maximum.reduceat(probabilities, values.offsets[:-1])[node_indices]
        return np.minimum.reduceat(np.where(is_maximum, values.classes, values.class_count), values.offsets[:-1])

    def get_node(self, node_index: int) -> Node:
        return Node._make(self.nodes.item(node_index))

    def get_children(self, node_index: int) -> range:
        node = self.get_node(node_index)
        return range(node.first_child, node.first_child + node.child_count)

    def get_links(self, node: Node) -> np.ndarray:
        return self.links[node.first_link : node.first_link + node.link_count]

    def get_path(self, node_index: int) -> list[int]:
        """Return the node indices from the root to this node."""
        parents = self.nodes["parent"]
        path = [int(node_index)]
        while path[-1]:
            path.append(int(parents[path[-1]]))
        return path[::-1]

    def compute_impurity_decreases(self) -> np.ndarray:
        """Return each split's decrease of weighted impurity, and 0 for a leaf."""
        weighted_impurities = self.nodes["weight"] * self.nodes["impurity"]
        child_impurities = np.bincount(self.nodes["parent"][1:], weighted_impurities[1:], len(self.nodes))
        return np.where(self.nodes["child_count"] > 0, np.maximum(weighted_impurities - child_impurities, 0), 0)

    def count_ancestors(self, mask: np.ndarray) -> np.ndarray:
        """Count each node's proper ancestors for which `mask` is true."""
        counts = np.zeros(len(mask), np.int64)
        _count_ancestors(make_read_only(self.nodes), mask, counts)
        return counts

    def sum_subtrees(self, node_values: np.ndarray) -> np.ndarray:
        """Sum one value per node over each node's subtree."""
        sums = np.array(node_values, np.float64)
        _sum_subtrees(make_read_only(self.nodes), sums)
        return sums

    def prune(self, leaf_mask: np.ndarray) -> Tree:
        """Return a copy in which the nodes of `leaf_mask` are leaves, and their descendants are removed."""
        keep_mask = self.count_ancestors(leaf_mask) == 0
        new_indices = np.cumsum(keep_mask) - 1
        nodes = self.nodes[keep_mask]
        nodes["child_count"][leaf_mask[keep_mask]] = 0
        nodes["link_count"][leaf_mask[keep_mask]] = 0
        nodes["parent"][1:] = new_indices[nodes["parent"][1:]]
        nodes["first_child"] = np.where(nodes["child_count"] > 0, new_indices[nodes["first_child"]], 0)
        links = self.links[concatenate_ranges(nodes["first_link"], nodes["link_count"])]
        nodes["first_link"] = compute_offsets(nodes["link_count"])[:-1]
        return Tree(nodes, links, self.values.select_nodes(keep_mask))

    def find_stop_nodes(self, matrix: np.ndarray, n_jobs: int | None = None) -> np.ndarray:
        """Return the node at which each row ends, or at which a missing value first sends it to all branches."""
        node_indices = np.zeros(len(matrix), np.int64)
        self._route_rows(create_matrix_view(matrix), np.arange(len(matrix)), node_indices, n_jobs)
        return np.where(node_indices < 0, ~node_indices, node_indices)

    def iterate_terminal_nodes(self, matrix: np.ndarray, n_jobs: int | None = None) -> Iterator[RowBatch]:
        """Yield the nodes at which the rows end, in batches of bounded size. Each row's fractions sum to 1."""
        view = create_matrix_view(matrix)
        batch = RowBatch(np.arange(len(matrix)), np.zeros(len(matrix), np.int64), np.ones(len(matrix)))
        pending: list[RowBatch] = []
        while True:
            self._route_rows(view, batch.row_indices, batch.node_indices, n_jobs)
            is_missing = batch.node_indices < 0
            if is_missing.any():
                stopped = batch._replace(node_indices=~batch.node_indices).select(is_missing)
                max_child_count = int(self.nodes["child_count"][stopped.node_indices].max())
                step = max(1, _MAX_FRACTIONAL_ROWS_PER_BATCH // max_child_count)
                pending += [
                    stopped.select(slice(start, start + step)) for start in range(0, len(stopped.row_indices), step)
                ]
                batch = batch.select(~is_missing)
            yield batch
            if not pending:
                return
            batch = self._distribute_to_children(pending.pop())

    def compute_row_fractions(self, matrix: np.ndarray, node_index: int) -> np.ndarray:
        """Return the fraction of each row that reaches the node."""
        is_node = np.arange(len(self.nodes)) == node_index
        is_in_subtree = is_node | (self.count_ancestors(is_node) > 0)
        fractions = np.zeros(len(matrix))
        for batch in self.iterate_terminal_nodes(matrix):
            np.add.at(fractions, batch.row_indices, np.where(is_in_subtree[batch.node_indices], batch.fractions, 0))
        return fractions

    def predict_values(self, matrix: np.ndarray, *, normalize: bool, n_jobs: int | None = None) -> np.ndarray:
        """Average the values of each row's terminal nodes. `normalize` turns class weights into probabilities."""
        values = self.values
        predictions = np.zeros((len(matrix), values.class_count))
        arrays = [make_read_only(array) for array in (self.nodes, values.offsets, values.classes, values.data)]
        for batch in self.iterate_terminal_nodes(matrix, n_jobs):
            _accumulate_values(*arrays, batch, normalize, predictions)
        return predictions

    def _distribute_to_children(self, batch: RowBatch) -> RowBatch:
        weights = self.nodes["weight"]
        child_counts = self.nodes["child_count"][batch.node_indices]
        children = concatenate_ranges(self.nodes["first_child"][batch.node_indices], child_counts)
        fractions = np.repeat(batch.fractions / weights[batch.node_indices], child_counts) * weights[children]
        return RowBatch(np.repeat(batch.row_indices, child_counts), children, fractions)

    def _route_rows(
        self, matrix: MatrixView, row_indices: np.ndarray, node_indices: np.ndarray, n_jobs: int | None
    ) -> None:
        nodes = make_read_only(self.nodes)
        links = make_read_only(self.links)

        def descend_block(start: int, stop: int) -> None:
            active = np.empty(_INTERLEAVED_ROW_COUNT, np.uint32)
            _descend_rows(nodes, links, matrix, row_indices[start:stop], node_indices[start:stop], active)

        parallel_for(descend_block, len(row_indices), _ROWS_PER_BLOCK, n_jobs)


@jit_inline
def select_branch(node: np.record, links: np.ndarray, value: float) -> int:
    """Return the branch of the node's split that `value` takes, `ALL_BRANCHES` or `NO_BRANCH`."""
    if value != value:
        return node.missing_branch
    if node.link_count == 0:
        return 1 if value > node.threshold else 0
    # A branchless binary search for the category.
    low = np.int64(node.first_link)
    length = np.int64(node.link_count)
    while length > 1:
        half = length >> 1
        low += half if links[low + half].category <= value else 0
        length -= half
    return links[low].branch if links[low].category == value else NO_BRANCH


@kernel
def _descend_rows(
    nodes: np.ndarray,
    links: np.ndarray,
    matrix: MatrixView,
    row_indices: np.ndarray,
    node_indices: np.ndarray,
    active: np.ndarray,
) -> None:
    """Advance `node_indices` in place while each row takes one branch. At `ALL_BRANCHES`, write `~node_index`.

    `len(active)` rows descend in lockstep, so that their cache misses overlap. `active` lists those that are still at
    a split, and is compacted without branching.
    """
    for start in range(0, len(row_indices), len(active)):
        active_count = np.uint64(0)
        for position in range(start, min(start + len(active), len(row_indices))):
            active[active_count] = position
            active_count += np.uint64(nodes[node_indices[position]].child_count > 0)
        while active_count:
            previous_count = np.int64(active_count)
            active_count = np.uint64(0)
            for slot in range(previous_count):
                position = active[slot]
                node = nodes[np.uint64(node_indices[position])]
                branch = select_branch(node, links, get_value(matrix, row_indices[position], node.feature))
                if branch >= 0:
                    child = node.first_child + branch
                    node_indices[position] = child
                    active[active_count] = position
                    active_count += np.uint64(nodes[np.uint64(child)].child_count > 0)
                elif branch == ALL_BRANCHES:
                    node_indices[position] = ~node_indices[position]


@kernel
def _accumulate_values(
    nodes: np.ndarray,
    offsets: np.ndarray,
    classes: np.ndarray,
    data: np.ndarray,
    batch: RowBatch,
    normalize: bool,
    predictions: np.ndarray,
) -> None:
    for position in range(len(batch.row_indices)):
        node_index = batch.node_indices[position]
        divisor = nodes[node_index].weight if normalize else 1.0
        for offset in range(offsets[node_index], offsets[node_index + 1]):
            value = data[offset] / divisor
            predictions[batch.row_indices[position], classes[offset]] += value * batch.fractions[position]


@kernel
def _count_ancestors(nodes: np.ndarray, mask: np.ndarray, counts: np.ndarray) -> None:
    for node_index in range(1, len(nodes)):
        parent = nodes[node_index].parent
        counts[node_index] = counts[parent] + mask[parent]


@kernel
def _sum_subtrees(nodes: np.ndarray, sums: np.ndarray) -> None:
    for node_index in range(len(nodes) - 1, 0, -1):
        sums[nodes[node_index].parent] += sums[node_index]
