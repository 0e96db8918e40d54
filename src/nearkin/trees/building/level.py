"""The data structures that the builder's kernels share."""

from typing import NamedTuple

import numpy as np

# Algorithms and criteria are plain integers, so that one compiled kernel serves all of them.
ID3, C45, CART = range(3)
GINI, ENTROPY, SQUARED_ERROR = range(3)

# Sizes are sums of row fractions, so comparisons with a minimum size allow this much rounding error.
SIZE_TOLERANCE = 1e-6

# A training row, or the fraction of one that reached a node. A histogram bin aggregates entries in the same layout.
ENTRY_DTYPE = np.dtype(
    [
        ("summand", "f8"),  # added to its class's sum: the weight, times the centered target in regression
        ("weight", "f8"),
        ("size", "f8"),  # counted toward the minimum node sizes
        ("row_index", "u4"),  # in a histogram bin, the rank of the bin's value
        ("class_index", "u4"),  # 0 in regression
    ],
    align=True,
)

# An element of a list sorted by feature value. Missing values have the highest rank.
ITEM_DTYPE = np.dtype(
    [
        ("rank", "u4"),  # of the value among the feature's distinct values
        ("entry_index", "u4"),  # of the entry or histogram bin that has the value
    ],
    align=True,
)

# What the builder tracks for a node, beyond the fields that the fitted tree keeps.
NODE_STATS_DTYPE = np.dtype(
    [
        ("size", "f8"),
        ("target_offset", "f8"),  # its first target; targets are centered on it, so that a large mean loses no digits
        ("target_sum", "f8"),  # in regression, the weighted sum of the centered targets
        ("missing_fraction", "f8"),  # the fraction that it receives of a row that takes all of its parent's branches
        ("first_class", "i8"),  # its range of `Level.classes` and `Level.class_sums`
        ("class_count", "u4"),
        ("entry_count", "u4"),  # 0 if the node will not be split
        ("is_impure", "u4"),
        ("known_entry_count", "u4"),  # the entries that took only this branch
        ("sibling_count", "u4"),
        ("parent_start", "u4"),  # its parent's range of entries in the previous level
        ("parent_stop", "u4"),
    ],
    align=True,
)

# The best split of one node on one feature.
CANDIDATE_DTYPE = np.dtype(
    [
        ("gain", "f8"),  # -inf if there is no valid split
        ("split_info", "f8"),
        ("margin", "f8"),  # the fraction of the feature's distinct values that lie between `low` and `high`
        ("low", "f8"),  # the largest value on the left, or inf if the split only separates missing values
        ("high", "f8"),  # the smallest value on the right
        ("missing_branch", "i4"),
        ("link_count", "i4"),
    ],
    align=True,
)

# An entry goes to the nodes in range(first_child, child_stop), and has the same position among the entries of each.
ASSIGNMENT_DTYPE = np.dtype([("first_child", "u4"), ("child_stop", "u4"), ("position", "u4")], align=True)


class GrowthParams(NamedTuple):
    """The hyperparameters that the kernels read. The minimum sizes already include `SIZE_TOLERANCE`."""

    algorithm: int
    criterion: int
    min_split_size: float
    min_leaf_size: float
    min_gain: float
    significant_digits: int  # of the feature values, for rounding thresholds


class Level(NamedTuple):
    """Consecutive nodes of equal depth, and the entries that reached them. A final leaf has no entries."""

    nodes: np.ndarray  # NODE_DTYPE
    stats: np.ndarray  # NODE_STATS_DTYPE
    classes: np.ndarray  # the class indices present at each node of the whole tree, ascending within a node
    class_sums: np.ndarray  # the sum of `summand` for each element of `classes`
    offsets: np.ndarray  # node i owns entries[offsets[i]:offsets[i + 1]]
    entries: np.ndarray  # ENTRY_DTYPE
    row_indices: np.ndarray  # a contiguous copy of entries["row_index"], which histograms read once per feature
    sorted_items: np.ndarray  # ITEM_DTYPE, of shape (sorted features, entries); each node's range is sorted by rank
