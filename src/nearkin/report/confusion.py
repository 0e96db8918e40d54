"""The layout of a confusion matrix, for an SVG that holds only the nonzero cells."""

import math
from dataclasses import dataclass

import numpy as np
from rich.cells import cell_len

from nearkin.workflow.formatting import truncate_text
from nearkin.workflow.scores import ClassificationScores

MAX_CLASSES = 120
MAX_NAME_WIDTH = 28  # characters
MAX_HALF_PAGE_CLASSES = 12

# In pixels.
HALF_PAGE_SIDE = 400
MAX_HALF_PAGE_CELL_SIDE = 90
FULL_PAGE_SIDE = 900
MAX_FULL_PAGE_CELL_SIDE = 36
MAX_FONT_SIZE = 13
AXIS_TITLE_MARGIN = 30

FONT_TO_CELL_RATIO = 0.92
CHARACTER_ASPECT_RATIO = 0.62


@dataclass(frozen=True)
class ConfusionCell:
    row: int
    column: int
    count: int
    intensity: float  # from 0 to 1
    tooltip: str


@dataclass(frozen=True)
class ConfusionLayout:
    """Lengths are in pixels. Beyond `MAX_CLASSES`, `names` holds the classes with the most errors."""

    names: list[str]
    cells: list[ConfusionCell]
    cell_side: float
    font_size: float
    margin: float
    has_horizontal_headings: bool
    is_wide: bool


def lay_out_confusion_matrix(scores: ClassificationScores, class_names: list[str]) -> ConfusionLayout:
    confused_classes = np.concatenate([scores.y_true[~scores.is_correct], scores.y_pred[~scores.is_correct]])
    error_counts = np.bincount(confused_classes, minlength=len(class_names))
    shown_classes = np.sort(np.argsort(-error_counts, kind="stable")[:MAX_CLASSES]).tolist()
    positions = {class_index: position for position, class_index in enumerate(shown_classes)}
    class_sizes = np.bincount(scores.y_true)
    cells = [
        ConfusionCell(
            row=positions[true_index],
            column=positions[predicted_index],
            count=count,
            intensity=math.sqrt(count / class_sizes[true_index]),  # the root keeps rare errors visible
            tooltip=f"{class_names[true_index]} → {class_names[predicted_index]}: {count:,}",
        )
        for true_index, predicted_index, count in scores.get_confusion_counts()
        if true_index in positions and predicted_index in positions
    ]

    is_wide = len(shown_classes) > MAX_HALF_PAGE_CLASSES
    if is_wide:
        cell_side = min(MAX_FULL_PAGE_CELL_SIDE, FULL_PAGE_SIDE / len(shown_classes))
    else:
        cell_side = min(MAX_HALF_PAGE_CELL_SIDE, HALF_PAGE_SIDE / len(shown_classes))
    font_size = min(MAX_FONT_SIZE, FONT_TO_CELL_RATIO * cell_side)
    names = [truncate_text(class_names[class_index], MAX_NAME_WIDTH) for class_index in shown_classes]
    name_width = max(map(cell_len, names)) * font_size * CHARACTER_ASPECT_RATIO
    return ConfusionLayout(
        names=names,
        cells=cells,
        cell_side=round(cell_side, 2),
        font_size=round(font_size, 2),
        margin=round(name_width + AXIS_TITLE_MARGIN),
        has_horizontal_headings=name_width < cell_side,
        is_wide=is_wide,
    )
