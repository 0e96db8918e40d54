"""A tree as the plain arrays of a model file, and the validation that makes a loaded tree safe to traverse.

Only each node's own attributes are stored. Indices from one array into another are derived on loading.
"""

import numpy as np

from nearkin.base.serializable import State, get_stored_array, make_corrupt_state_error
from nearkin.trees.arrays import compute_offsets, concatenate_ranges
from nearkin.trees.node_values import NodeValues
from nearkin.trees.tree import ALL_BRANCHES, LINK_DTYPE, NODE_DTYPE, Tree

# Stored key -> record field. The keys are part of the model file format and never change.
_NODE_FIELDS = {
    "parent": "parent",
    "feature": "feature",
    "threshold": "threshold",
    "gap_branch": "missing_branch",
    "n_links": "link_count",
    "weight": "weight",
    "impurity": "impurity",
}
_LINK_FIELDS = {"link_category": "category", "link_branch": "branch"}


def serialize_tree(tree: Tree) -> State:
    links = tree.links[concatenate_ranges(tree.nodes["first_link"], tree.nodes["link_count"])]
    return {
        "value_counts": np.diff(tree.values.offsets).astype(np.int32),
        "value_classes": tree.values.classes,
        "value_data": tree.values.data,
        **{key: np.ascontiguousarray(tree.nodes[field]) for key, field in _NODE_FIELDS.items()},
        **{key: np.ascontiguousarray(links[field]) for key, field in _LINK_FIELDS.items()},
    }


def deserialize_tree(state: State, category_counts: np.ndarray, *, class_count: int | None, is_binary: bool) -> Tree:
    """Rebuild and validate a tree. `class_count` is None in regression."""
    read_values = _read_dense_values if "values" in state else _read_sparse_values
    values = read_values(state, class_count or 1)
    _validate_field(np.isfinite(values.data), "values")
    nodes = _read_records(state, NODE_DTYPE, _NODE_FIELDS, len(values.offsets) - 1)
    _validate_field((nodes["weight"] > 0) & np.isfinite(nodes["weight"]), "weight")
    _validate_field(np.isfinite(nodes["impurity"]), "impurity")
    if class_count:
        _validate_field(values.data >= 0, "values")
        _validate_field(np.allclose(values.reduce_rows(np.add), nodes["weight"], atol=0), "values")
    _derive_children(nodes)
    _validate_field((nodes["link_count"] >= 0) & ((nodes["child_count"] > 0) | (nodes["link_count"] == 0)), "n_links")
    link_offsets = compute_offsets(nodes["link_count"])
    links = _read_records(state, LINK_DTYPE, _LINK_FIELDS, int(link_offsets[-1]))
    nodes["first_link"] = link_offsets[:-1]
    _validate_splits(nodes[nodes["child_count"] > 0], links, category_counts, is_binary)
    return Tree(nodes, links, values)


def _validate_field(condition: np.ndarray | np.bool | bool, key: str) -> None:
    if not np.all(condition):
        raise make_corrupt_state_error(key)


def _read_sparse_values(state: State, class_count: int) -> NodeValues:
    counts = get_stored_array(state, "value_counts", "i", (None,))
    _validate_field(len(counts) > 0 and ((counts > 0) & (counts <= class_count)).all(), "value_counts")
    offsets = compute_offsets(counts)
    classes = get_stored_array(state, "value_classes", "i", (int(offsets[-1]),))
    data = get_stored_array(state, "value_data", "f", classes.shape)
    _validate_field((classes >= 0) & (classes < class_count), "value_classes")
    values = NodeValues(offsets, np.array(classes, np.int32), np.array(data, np.float64), class_count)
    _validate_field((np.diff(values.classes) > 0) | (np.diff(values.get_node_indices()) > 0), "value_classes")
    return values


def _read_dense_values(state: State, class_count: int) -> NodeValues:
    """Read the (nodes, classes) matrix that files from version 0.1 hold."""
    dense = get_stored_array(state, "values", "f", (None, class_count))
    _validate_field(len(dense) > 0, "values")
    is_stored = dense != 0
    is_stored[:, 0] |= ~is_stored.any(axis=1)  # a mean target may be 0
    classes = np.nonzero(is_stored)[1].astype(np.int32)
    data = np.array(dense[is_stored], np.float64)
    return NodeValues(compute_offsets(is_stored.sum(axis=1)), classes, data, class_count)


def _read_records(state: State, dtype: np.dtype, fields: dict[str, str], length: int) -> np.ndarray:
    # Lengths are validated before the allocation, because `length` comes from the file.
    arrays = {key: get_stored_array(state, key, dtype[field].kind, (length,)) for key, field in fields.items()}
    records = np.zeros(length, dtype)
    for key, field in fields.items():
        records[field] = arrays[key]
        _validate_field(records[field] == arrays[key], key)  # rejects NaN and integer overflow
    return records


def _derive_children(nodes: np.ndarray) -> None:
    """Set `first_child` and `child_count` from `parent`. Parents precede their children, so there is no cycle."""
    parents = nodes["parent"][1:]
    _validate_field(nodes["parent"][0] == -1, "parent")
    _validate_field((parents >= 0) & (parents <= np.arange(len(parents))), "parent")
    split_nodes, first_positions, child_counts = np.unique(parents, return_index=True, return_counts=True)
    _validate_field(child_counts >= 2, "parent")
    sibling_positions = concatenate_ranges(first_positions, child_counts)
    _validate_field(np.array_equal(parents[sibling_positions], split_nodes.repeat(child_counts)), "parent")
    nodes["first_child"][split_nodes] = first_positions + 1
    nodes["child_count"][split_nodes] = child_counts
    child_weights = np.bincount(parents, nodes["weight"][1:])[split_nodes]
    _validate_field(np.allclose(child_weights, nodes["weight"][split_nodes], atol=0), "weight")


def _validate_splits(splits: np.ndarray, links: np.ndarray, category_counts: np.ndarray, is_binary: bool) -> None:
    _validate_field((splits["feature"] >= 0) & (splits["feature"] < len(category_counts)), "feature")
    is_categorical = splits["link_count"] > 0
    _validate_field(is_categorical == (category_counts[splits["feature"]] >= 0), "n_links")
    _validate_field(splits["child_count"] == np.where(is_binary | ~is_categorical, 2, splits["link_count"]), "parent")
    max_missing_branch = 1 if is_binary else ALL_BRANCHES
    missing_branches = splits["missing_branch"]
    _validate_field((missing_branches >= ALL_BRANCHES) & (missing_branches <= max_missing_branch), "gap_branch")

    link_splits = splits.repeat(splits["link_count"])
    link_ranks = np.arange(len(links)) - link_splits["first_link"]
    categories = links["category"]
    _validate_field((categories >= 0) & (categories < category_counts[link_splits["feature"]]), "link_category")
    _validate_field((np.diff(categories) > 0) | (link_ranks[1:] == 0), "link_category")
    _validate_field(np.isin(links["branch"], (0, 1)) if is_binary else links["branch"] == link_ranks, "link_branch")
