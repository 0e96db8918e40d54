"""Early termination for `max_leaf_nodes`, so that level-wise growth skips what best-first growth would never reach."""

import numpy as np

from nearkin.trees.arrays import reserve_capacity

_RELATIVE_PRIORITY_TOLERANCE = 1e-12


class LeafBudget:
    """Tracks which nodes of a binary tree can be among the first `max_leaf_count - 1` splits of best-first growth.

    Best-first growth reaches a split in the order of its *priority*: the minimum impurity decrease on the path to it,
    including its own. A node whose priority cannot exceed those of enough known splits need not be searched.
    """

    def __init__(self, max_leaf_count: int, root_index: int) -> None:
        self._max_split_count = max_leaf_count - 1
        self._root_index = root_index
        self._top_priorities = np.empty(0)  # of the known splits, ascending
        self._priority_bounds = np.full(root_index + 1, np.inf)  # an upper bound for each node

    def admit_nodes(self, nodes: np.ndarray, start: int, stop: int) -> np.ndarray:
        """Register the new sibling pairs `nodes[start:stop]`, and return a mask of those that may still be split."""
        weights = nodes["weight"]
        impurities = nodes["impurity"]
        parents = nodes["parent"][start:stop:2]
        weighted_impurities = weights[start:stop] * impurities[start:stop]
        decreases = weights[parents] * impurities[parents] - weighted_impurities[::2] - weighted_impurities[1::2]
        priorities = np.minimum(self._priority_bounds[parents], decreases)
        self._top_priorities = np.sort(np.concatenate([self._top_priorities, priorities]))[-self._max_split_count :]

        # No split decreases the impurity by more than the node has.
        self._priority_bounds = reserve_capacity(self._priority_bounds, stop)
        self._priority_bounds[start:stop] = np.minimum(priorities.repeat(2), weighted_impurities)
        min_priority = self._top_priorities[0] if len(self._top_priorities) == self._max_split_count else 0
        tolerance = _RELATIVE_PRIORITY_TOLERANCE * weights[self._root_index] * impurities[self._root_index]
        return self._priority_bounds[start:stop] >= min_priority - tolerance
