"""A mutable tree whose children are linked lists, so that subtree raising can move and add branches."""

import numpy as np
from scipy.special import entr

from nearkin.trees.arrays import compute_offsets, concatenate_ranges
from nearkin.trees.node_values import NodeValues
from nearkin.trees.tree import ALL_BRANCHES, LINK_DTYPE, NODE_DTYPE, Tree

NO_NODE = -1

LINKED_NODE_DTYPE = np.dtype(
    [
        ("threshold", "f8"),
        ("feature", "i8"),
        ("is_categorical", "i8"),
        ("key", "i8"),  # the category, or the side of the threshold, that leads here from the parent
        ("parent", "i8"),
        ("first_child", "i8"),
        ("next_sibling", "i8"),
        ("first_class", "i8"),  # its range of class weight records, which is empty if no row has reached it
        ("class_count", "i8"),
        # The remaining fields are the pruning kernel's state.
        ("row_start", "i8"),  # its rows are row_indices[row_start:row_stop]
        ("row_stop", "i8"),
        ("missing_count", "i8"),  # of its rows that have no value for its feature
        ("fraction", "f8"),  # of the parent's weight with a known value
        ("largest_child", "i8"),
        ("height", "i8"),
        ("leaf_error", "f8"),
        ("subtree_error", "f8"),
    ]
)
CLASS_WEIGHT_DTYPE = np.dtype([("class_index", "i8"), ("weight", "f8")])


def convert_to_linked_nodes(tree: Tree) -> np.ndarray:
    """Convert the structure of a tree with multiway categorical splits. Class weights are left empty."""
    nodes = tree.nodes
    linked_nodes = np.zeros(len(nodes), LINKED_NODE_DTYPE)
    for field in ("threshold", "feature", "parent"):
        linked_nodes[field] = nodes[field]
    linked_nodes["is_categorical"] = nodes["link_count"] > 0
    linked_nodes["first_child"] = np.where(nodes["child_count"] > 0, nodes["first_child"], NO_NODE)

    children = np.arange(1, len(nodes))
    parents = nodes[nodes["parent"][1:]]
    keys = children - parents["first_child"]
    linked_nodes["next_sibling"][1:] = np.where(keys + 1 < parents["child_count"], children + 1, NO_NODE)
    has_link = parents["link_count"] > 0
    keys[has_link] = tree.links["category"][(parents["first_link"] + keys)[has_link]]
    linked_nodes["key"][1:] = keys
    return linked_nodes


def convert_to_tree(linked_nodes: np.ndarray, class_weights: np.ndarray, class_count: int) -> Tree:
    """Convert the nodes that are reachable from the root and have training rows."""
    order, child_counts = _traverse_breadth_first(linked_nodes)
    linked_nodes = linked_nodes[order]
    values = _gather_class_weights(linked_nodes, class_weights, class_count)

    nodes = np.zeros(len(order), NODE_DTYPE)
    nodes["threshold"] = linked_nodes["threshold"]
    nodes["feature"] = linked_nodes["feature"]
    nodes["missing_branch"] = ALL_BRANCHES
    nodes["weight"] = values.reduce_rows(np.add)
    probabilities = values.data / nodes["weight"][values.get_node_indices()]
    nodes["impurity"] = np.add.reduceat(entr(probabilities), values.offsets[:-1]) / np.log(2)
    nodes["child_count"] = child_counts
    nodes["first_child"] = np.where(nodes["child_count"] > 0, 1 + compute_offsets(nodes["child_count"])[:-1], 0)
    nodes["parent"] = np.repeat(np.arange(-1, len(nodes)), [1, *child_counts])
    nodes["link_count"] = np.where(linked_nodes["is_categorical"], child_counts, 0)
    nodes["first_link"] = compute_offsets(nodes["link_count"])[:-1]

    category_children = 1 + np.flatnonzero(linked_nodes["is_categorical"][nodes["parent"][1:]])
    links = np.empty(len(category_children), LINK_DTYPE)
    links["category"] = linked_nodes["key"][category_children]
    links["branch"] = category_children - nodes["first_child"][nodes["parent"][category_children]]
    return Tree(nodes, links, values)


def _traverse_breadth_first(linked_nodes: np.ndarray) -> tuple[list[int], list[int]]:
    """Return the indices of the non-empty nodes, with siblings sorted by key, and each one's number of children."""
    first_children = linked_nodes["first_child"].tolist()
    next_siblings = linked_nodes["next_sibling"].tolist()
    keys = linked_nodes["key"].tolist()
    class_counts = linked_nodes["class_count"].tolist()
    order = [0]
    child_counts = []
    for node_index in order:  # the list is also the queue
        children = []
        child = first_children[node_index]
        while child != NO_NODE:
            if class_counts[child]:
                children.append(child)
            child = next_siblings[child]
        order += sorted(children, key=keys.__getitem__)
        child_counts.append(len(children))
    return order, child_counts


def _gather_class_weights(linked_nodes: np.ndarray, class_weights: np.ndarray, class_count: int) -> NodeValues:
    lengths = linked_nodes["class_count"]
    records = class_weights[concatenate_ranges(linked_nodes["first_class"], lengths)]
    order = np.argsort(np.repeat(np.arange(len(lengths)), lengths) * class_count + records["class_index"])
    classes = records["class_index"][order].astype(np.int32)
    return NodeValues(compute_offsets(lengths), classes, records["weight"][order], class_count)
