"""A tree in Graphviz's DOT language."""

import colorsys

from nearkin.trees.export.formatter import ROOT_BRANCH, Branch, TreeFormatter, format_row_count

_FIRST_HUE = 0.58
_HUE_STEP = 0.618  # multiples of the golden ratio stay well separated for any number of classes
_SATURATION = 0.25


def format_graphviz(formatter: TreeFormatter, max_depth: int | None) -> str:
    tree = formatter.tree
    leaf_counts = formatter.count_leaves()

    def format_node(node_id: int, branch: Branch, is_expanded: bool) -> str:
        node_index = branch.predicting_node
        if is_expanded:
            label = _quote_lines(
                formatter.get_feature_name(node_index), format_row_count(tree.nodes["weight"][node_index])
            )
            return f"  {node_id} [label={label}];"
        label_lines = [formatter.format_node_prediction(node_index), formatter.format_support(branch.child)]
        if branch.child is not None and tree.get_children(node_index):
            label_lines.append(f"... {leaf_counts[node_index]:,} leaves")
        color = _get_class_color(tree.majority_classes[node_index])
        return f'  {node_id} [label={_quote_lines(*label_lines)}, style="filled,rounded", fillcolor="{color}"];'

    visits = list(formatter.traverse_branches(max_depth))
    lines = ["digraph tree {", '  node [shape=box, fontname="sans-serif"];', '  edge [fontname="sans-serif"];']
    lines.append(format_node(0, ROOT_BRANCH, bool(visits)))
    for unused_id, (branch, _, is_expanded) in enumerate(visits, start=len(tree.nodes)):
        node_id = branch.child or unused_id  # an empty branch has no node index
        lines.append(format_node(node_id, branch, is_expanded))
        lines.append(f"  {branch.parent} -> {node_id} [label={_quote_lines(' ' + branch.condition)}];")
    return "\n".join([*lines, "}"])


def _get_class_color(class_index: int) -> str:
    channels = colorsys.hsv_to_rgb((class_index * _HUE_STEP + _FIRST_HUE) % 1, _SATURATION, 1)
    return "#" + bytes(round(255 * channel) for channel in channels).hex()


def _quote_lines(*lines: str) -> str:
    # Graphviz interprets backslash escapes and HTML entities even inside quotes.
    escaped = (line.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;") for line in lines)
    return '"' + "\\n".join(escaped) + '"'
