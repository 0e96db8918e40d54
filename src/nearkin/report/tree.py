"""The layout of a decision tree for an SVG, and the gains of the candidate splits at its root."""

import textwrap
from dataclasses import dataclass
from typing import NamedTuple

from rich.cells import chop_cells

from nearkin.data import Dataset
from nearkin.report.charts import ACCENT_COLOR, get_class_colors
from nearkin.workflow.formatting import format_tree_size, truncate_text
from nearkin.workflow.models.named_tree import NamedTree
lazy from nearkin.trees import Box

MAX_DRAWN_LEAVES = 10
MAX_TEXT_LEAVES = 1000
MAX_GAIN_ROWS = 15

# In pixels.
PAGE_WIDTH = 1016
LEVEL_HEIGHT = 118
HALF_BOX_HEIGHT = 29
MIN_LEAF_WIDTH = 101
MAX_LEAF_WIDTH = 170
BOX_SPACING = 8
BOX_PADDING = 4
CHARACTER_WIDTH = 6.6
MIN_BAR_SEGMENT_WIDTH = 0.1


class BarSegment(NamedTuple):
    left: float
    width: float
    color: str


@dataclass(frozen=True)
class TreeNode:
    center: tuple[float, float]
    parent_center: tuple[float, float] | None
    condition_lines: list[str]
    heading_lines: list[str]
    row_count_text: str
    tooltip: str
    is_collapsed: bool
    leaf_color: str | None
    class_bar: list[BarSegment]


@dataclass(frozen=True)
class RootSplits:
    entropy: float
    gini: float
    rows: list[list[str]]  # column, entropy, gain, gain ratio, Gini


@dataclass(frozen=True)
class TreeSection:
    size_text: str
    nodes: list[TreeNode]
    box_width: float
    width: float
    height: float
    text: str | None  # None for a very large tree
    legend: list[tuple[str, str]]  # class names and colors
    root_splits: RootSplits | None  # None in regression


def build_tree_section(tree: NamedTree, train: Dataset) -> TreeSection:
    boxes = tree.compute_layout(MAX_DRAWN_LEAVES)
    class_names = tree.class_names or []
    class_colors = get_class_colors(len(class_names))
    leaf_count = max(box.x for box in boxes) + 1
    leaf_width = max(MIN_LEAF_WIDTH, min(MAX_LEAF_WIDTH, PAGE_WIDTH / leaf_count))
    box_width = leaf_width - BOX_SPACING
    centers = [(round((box.x + 0.5) * leaf_width, 1), box.depth * LEVEL_HEIGHT + HALF_BOX_HEIGHT) for box in boxes]
    return TreeSection(
        size_text=format_tree_size(tree.estimator),
        nodes=[
            _build_node(box, center, None if box.parent is None else centers[box.parent], box_width, class_colors)
            for box, center in zip(boxes, centers, strict=True)
        ],
        box_width=box_width,
        width=leaf_count * leaf_width,
        height=max(y for _, y in centers) + HALF_BOX_HEIGHT + 1,
        text=tree.export() if tree.estimator.get_n_leaves() <= MAX_TEXT_LEAVES else None,
        legend=list(zip(class_names, class_colors, strict=True)),
        root_splits=_compute_root_splits(tree, train) if class_names else None,
    )


def _build_node(
    box: Box,
    center: tuple[float, float],
    parent_center: tuple[float, float] | None,
    box_width: float,
    class_colors: list[str],
) -> TreeNode:
    heading = f"{box.hidden_leaves:,} leaves" if box.hidden_leaves else box.test or box.outcome
    is_leaf = not (box.test or box.hidden_leaves)
    leaf_color = None
    if is_leaf:
        leaf_color = ACCENT_COLOR if box.label is None else class_colors[box.label]
    line_width = int((box_width - BOX_PADDING) / CHARACTER_WIDTH)
    tooltip_lines = [box.condition, heading, "" if is_leaf else box.outcome, box.support]
    return TreeNode(
        center=center,
        parent_center=parent_center,
        condition_lines=_wrap_to_two_lines(box.condition, line_width + 1),
        heading_lines=_wrap_to_two_lines(heading, line_width),
        row_count_text=box.support.partition(", ")[0],
        tooltip="\n".join(filter(None, tooltip_lines)),
        is_collapsed=box.hidden_leaves > 0,
        leaf_color=leaf_color,
        class_bar=_lay_out_class_bar(box.shares, class_colors, box_width - 2 * BOX_PADDING),
    )


def _wrap_to_two_lines(text: str, width: int) -> list[str]:
    lines = textwrap.wrap(text, width) if text.isascii() else chop_cells(text, width)
    return lines if len(lines) <= 2 else [lines[0], truncate_text(" ".join(lines[1:]), width)]


def _lay_out_class_bar(fractions: tuple[float, ...], colors: list[str], bar_width: float) -> list[BarSegment]:
    segments = []
    left = -bar_width / 2
    for fraction, color in zip(fractions, colors, strict=False):
        width = fraction * bar_width
        if width >= MIN_BAR_SEGMENT_WIDTH:
            segments.append(BarSegment(round(left, 1), round(width, 1), color))
        left += width
    return segments


def _compute_root_splits(tree: NamedTree, train: Dataset) -> RootSplits:
    table = tree.compute_gains(train)
    best_splits = sorted(table.attributes, key=lambda split: -split.gain)[:MAX_GAIN_ROWS]
    rows = [
        [split.name, *(f"{value:.3f}" for value in (split.entropy, split.gain, split.gain_ratio, split.gini))]
        for split in best_splits
    ]
    return RootSplits(table.entropy, table.gini, rows)
