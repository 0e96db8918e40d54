"""An additive ensemble of trees, and its scores as embedding coordinates."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from nearkin.base.serializable import State, get_stored_array, make_corrupt_state_error
from nearkin.runtime.jit import kernel, single_signature

# Stored models depend on these three constants.
TREE_DEPTH = 6
MAX_LOGIT_DIFFERENCE = 6.0  # classes that are less likely than this are equally far
MULTICLASS_SCALE = 0.5

LEAF_COUNT = 1 << TREE_DEPTH
SPLIT_COUNT = LEAF_COUNT - 1


@dataclass(frozen=True)
class Forest:
    """Complete binary trees in heap order. A row goes to child 2i + 2 if its value exceeds node i's threshold.

    A node that was not split has an infinite threshold. The first tree's leaves include the base score.

    Attributes
    ----------
    columns : int32 ndarray of shape (trees, SPLIT_COUNT)
    thresholds : float64 ndarray of shape (trees, SPLIT_COUNT)
    leaf_scores : float32 ndarray of shape (trees, LEAF_COUNT, scores)
        One score for regression or two classes, otherwise one logit per class.
    """

    columns: np.ndarray
    thresholds: np.ndarray
    leaf_scores: np.ndarray

    @classmethod
    def from_members(cls, members: Sequence[Forest]) -> Self:
        """Return one forest that computes the mean of the members' scores."""
        return cls(
            np.concatenate([member.columns for member in members]),
            np.concatenate([member.thresholds for member in members]),
            np.concatenate([member.leaf_scores for member in members]) / len(members),
        )

    @classmethod
    def from_state(cls, state: State, column_count: int) -> Self:
        columns = get_stored_array(state, "tree_columns", "i", (None, SPLIT_COUNT))
        thresholds = get_stored_array(state, "tree_thresholds", "f", columns.shape)
        leaf_scores = get_stored_array(state, "tree_leaf_scores", "f", (len(columns), LEAF_COUNT, None))
        if not (leaf_scores.size and ((columns >= 0) & (columns < column_count)).all()):
            raise make_corrupt_state_error("tree_columns")
        return cls(
            np.array(columns, np.int32, order="C"),
            np.array(thresholds, np.float64, order="C"),
            np.array(leaf_scores, np.float32, order="C"),
        )

    @property
    def score_count(self) -> int:
        return self.leaf_scores.shape[2]

    def export_state(self) -> State:
        return {"tree_columns": self.columns, "tree_thresholds": self.thresholds, "tree_leaf_scores": self.leaf_scores}

    def compute_scores(self, rows: np.ndarray) -> np.ndarray:
        scores = np.zeros((len(rows), self.score_count), np.float32)
        _add_leaf_scores(
            np.ascontiguousarray(rows, np.float64), self.columns, self.thresholds, self.leaf_scores, scores
        )
        return scores

    def compute_coordinates(self, rows: np.ndarray) -> np.ndarray:
        """Return the scores, with multiclass logits taken relative to the highest."""
        scores = self.compute_scores(rows)
        if self.score_count == 1:
            return scores
        return np.maximum(scores - scores.max(axis=1, keepdims=True), -MAX_LOGIT_DIFFERENCE) * MULTICLASS_SCALE


@single_signature
@kernel
def _add_leaf_scores(
    rows: np.ndarray, columns: np.ndarray, thresholds: np.ndarray, leaf_scores: np.ndarray, scores: np.ndarray
) -> None:
    one = np.uint64(1)  # unsigned indices need no wraparound check
    for tree in range(len(columns)):
        for row_index in range(len(rows)):
            node = np.uint64(0)
            for _ in range(TREE_DEPTH):
                goes_right = rows[row_index, np.uint64(columns[tree, node])] > thresholds[tree, node]
                node = node + node + one + np.uint64(goes_right)
            leaf = node - np.uint64(SPLIT_COUNT)
            if scores.shape[1] == 1:  # avoids the vectorized loop's setup
                scores[row_index, 0] += leaf_scores[tree, leaf, 0]
            else:
                for score_index in range(scores.shape[1]):
                    scores[row_index, score_index] += leaf_scores[tree, leaf, score_index]
