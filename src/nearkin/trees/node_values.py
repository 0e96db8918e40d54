"""The class weights, or the mean target, of every node as a sparse matrix."""

from dataclasses import dataclass

import numpy as np

from nearkin.trees.arrays import compute_offsets, concatenate_ranges


@dataclass(frozen=True)
class NodeValues:
    """A CSR matrix of shape (nodes, classes). Most nodes hold few classes, however many the data has.

    SciPy's `csr_array` is not used because constructing and indexing one takes as long as fitting a small tree.

    Attributes
    ----------
    offsets : int64 ndarray of shape (nodes + 1,)
        Node `i` owns `classes[offsets[i]:offsets[i + 1]]` and the same range of `data`. No range is empty.
    classes : int32 ndarray
        Class indices, ascending within a node. All 0 in regression.
    data : float64 ndarray
        The training weight of that class at that node, or the node's mean target.
    class_count : int
        1 in regression.
    """

    offsets: np.ndarray
    classes: np.ndarray
    data: np.ndarray
    class_count: int

    def get_node_indices(self) -> np.ndarray:
        """Return the node that owns each element of `data`."""
        return np.repeat(np.arange(len(self.offsets) - 1), np.diff(self.offsets))

    def get_dense_row(self, node_index: int) -> np.ndarray:
        span = slice(self.offsets[node_index], self.offsets[node_index + 1])
        row = np.zeros(self.class_count)
        row[self.classes[span]] = self.data[span]
        return row

    def reduce_rows(self, operation: np.ufunc) -> np.ndarray:
        """Reduce each node's stored elements, for example with `np.add` or `np.maximum`."""
        return operation.reduceat(self.data, self.offsets[:-1])

    def select_nodes(self, mask: np.ndarray) -> NodeValues:
        lengths = np.diff(self.offsets)[mask]
        positions = concatenate_ranges(self.offsets[:-1][mask], lengths)
        return NodeValues(compute_offsets(lengths), self.classes[positions], self.data[positions], self.class_count)
