"""The widgets that display a result: label, preprocessed input, class probabilities, and neighbors or tree path."""

import html
import math

from PySide6.QtCore import QEvent, QRectF, Qt, Signal
from PySide6.QtGui import QFontMetricsF, QHelpEvent, QKeyEvent, QMouseEvent, QPainter

from nearkin.app.painting import (
    ALIGN_LEFT,
    ALIGN_RIGHT,
    DEFAULT_FONT_SIZE,
    THUMBNAIL_RADIUS,
    PaintedWidget,
    draw_rounded_rect,
    draw_text,
    draw_thumbnail,
    inset_rect,
    resize_font,
)
from nearkin.app.style import (
    ACCENT_COLOR,
    BACKGROUND_COLOR,
    BORDER_COLOR,
    DISABLED_COLOR,
    SECONDARY_TEXT_COLOR,
    SPACING,
    TEXT_COLOR,
    WARNING_COLOR,
)
from nearkin.recognition.results import Neighbor, Prediction, RecognitionResult

DEFAULT_PLACEHOLDER_COUNT = 5


class LabelView(PaintedWidget):
    """The predicted label or number in large type, above a caption."""

    CAPTION_HEIGHT = 26
    MIN_FONT_SIZE = 15
    MAX_FONT_SIZE = 150
    MAX_HEIGHT_FRACTION = 0.8
    MAX_WIDTH_FRACTION = 0.92

    def __init__(self) -> None:
        super().__init__()
        self.setMinimumSize(170, 84)
        self.setAccessibleName("Prediction")
        self.text = ""
        self.caption = ""
        self._is_rejected = False

    def set_result(self, result: RecognitionResult | None, fallback_caption: str) -> None:
        self.text = result.masked_text if result else ""
        self.caption = _describe_result(result) if result else fallback_caption
        self._is_rejected = bool(result and result.is_rejected)
        self.setAccessibleDescription(f"{self.text} {self.caption}")
        self.update()

    def paint(self, painter: QPainter, area: QRectF) -> None:
        label_rect = area.adjusted(0, 0, 0, -self.CAPTION_HEIGHT)
        size = min(self.MAX_HEIGHT_FRACTION * label_rect.height(), self.MAX_FONT_SIZE)
        text_width = QFontMetricsF(resize_font(self.font(), size, bold=True)).horizontalAdvance(self.text)
        shrink_factor = min(1, self.MAX_WIDTH_FRACTION * area.width() / max(text_width, 1))
        size = max(self.MIN_FONT_SIZE, size * shrink_factor)
        if self.text:
            color = WARNING_COLOR if self._is_rejected else ACCENT_COLOR
            draw_text(painter, label_rect, self.text, color, size=size, bold=True)
        else:
            draw_text(painter, label_rect, "–", BORDER_COLOR, size=size)
        caption_rect = area.adjusted(0, label_rect.height(), 0, -6)
        draw_text(painter, caption_rect, self.caption, WARNING_COLOR if self._is_rejected else SECONDARY_TEXT_COLOR)


class PreprocessedView(PaintedWidget):
    """The preprocessed image of each character. A click or an arrow key selects the character to explain."""

    MAX_THUMBNAIL_SIDE = 200

    character_selected = Signal(int)

    def __init__(self) -> None:
        super().__init__()
        self.setMinimumHeight(52)
        self.setAccessibleName("Model input")
        self.predictions: list[Prediction] = []
        self._selected_index = 0

    def set_predictions(self, predictions: list[Prediction], selected_index: int) -> None:
        self.predictions = predictions
        self._selected_index = selected_index
        is_selectable = len(predictions) > 1
        self.setCursor(Qt.CursorShape.PointingHandCursor if is_selectable else Qt.CursorShape.ArrowCursor)
        self.setFocusPolicy(Qt.FocusPolicy.StrongFocus if is_selectable else Qt.FocusPolicy.NoFocus)
        self.update()

    def get_thumbnail_rects(self) -> list[QRectF]:
        area = inset_rect(QRectF(self.rect()), 3)
        return _lay_out_grid(area, max(1, len(self.predictions)), max_side=self.MAX_THUMBNAIL_SIDE, spacing=6)

    def mousePressEvent(self, event: QMouseEvent) -> None:
        for index, rect in enumerate(self.get_thumbnail_rects()):
            if rect.contains(event.position()):
                self.character_selected.emit(index)

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if step := {Qt.Key.Key_Left.value: -1, Qt.Key.Key_Right.value: 1}.get(event.key()):
            self.character_selected.emit((self._selected_index + step) % max(1, len(self.predictions)))
        else:
            super().keyPressEvent(event)

    def paint(self, painter: QPainter, area: QRectF) -> None:
        rects = self.get_thumbnail_rects()
        for index, rect in enumerate(rects):
            draw_thumbnail(painter, rect, self.predictions[index].preprocessed if self.predictions else None)
        if len(rects) > 1:
            outline = inset_rect(rects[self._selected_index], -2)
            draw_rounded_rect(painter, outline, THUMBNAIL_RADIUS + 2, border=ACCENT_COLOR, border_width=2)


class ProbabilityView(PaintedWidget):
    """A bar for each class or, if they do not all fit, for the most probable classes."""

    MIN_ROW_HEIGHT = 14
    TRUNCATED_ROW_HEIGHT = 22
    MAX_ROW_HEIGHT = 44
    MAX_NAME_WIDTH_FRACTION = 0.4
    PERCENTAGE_WIDTH = 44
    BAR_HEIGHT = 8
    MIN_VISIBLE_PROBABILITY = 0.005

    def __init__(self) -> None:
        super().__init__()
        self.setMinimumSize(150, 10 * self.MIN_ROW_HEIGHT)
        self.setAccessibleName("Class probabilities")
        self.probabilities: dict[str, float] = {}
        self._predicted_label = ""
        self._highlight_color = ACCENT_COLOR

    def set_prediction(self, prediction: Prediction | None, class_names: list[str]) -> None:
        self.probabilities = prediction.probabilities if prediction else dict.fromkeys(class_names, 0.0)
        self._predicted_label = prediction.label if prediction else ""
        self._highlight_color = WARNING_COLOR if prediction and prediction.is_rejected else ACCENT_COLOR
        self.update()

    def paint(self, painter: QPainter, area: QRectF) -> None:
        if not self.probabilities:
            draw_text(painter, area, "This model gives none" if self._predicted_label else "", DISABLED_COLOR)
            return
        names = list(self.probabilities)
        if len(names) > area.height() // self.MIN_ROW_HEIGHT:
            names.sort(key=lambda name: -self.probabilities[name])
            names = names[: max(1, int(area.height() // self.TRUNCATED_ROW_HEIGHT))]
        row_height = min(area.height() / len(names), self.MAX_ROW_HEIGHT)
        font_metrics = QFontMetricsF(resize_font(self.font(), DEFAULT_FONT_SIZE, bold=True))
        name_width = max(map(font_metrics.horizontalAdvance, names)) + 2
        name_width = min(name_width, self.MAX_NAME_WIDTH_FRACTION * area.width())
        for index, name in enumerate(names):
            self._paint_row(painter, QRectF(0, index * row_height, area.width(), row_height), name, name_width)

    def _paint_row(self, painter: QPainter, rect: QRectF, name: str, name_width: float) -> None:
        probability = self.probabilities[name]
        is_predicted = name == self._predicted_label
        name_rect = QRectF(rect.left(), rect.top(), name_width, rect.height())
        name_color = TEXT_COLOR if probability else SECONDARY_TEXT_COLOR
        draw_text(painter, name_rect, name, name_color, bold=is_predicted, alignment=ALIGN_RIGHT)

        radius = self.BAR_HEIGHT / 2
        bar_left = name_width + SPACING
        bar = QRectF(bar_left, rect.center().y() - radius, rect.width() - bar_left - self.PERCENTAGE_WIDTH, 2 * radius)
        draw_rounded_rect(painter, bar, radius, fill=BACKGROUND_COLOR)
        if probability >= self.MIN_VISIBLE_PROBABILITY:
            bar.setWidth(max(self.BAR_HEIGHT, probability * bar.width()))
            draw_rounded_rect(painter, bar, radius, fill=self._highlight_color if is_predicted else DISABLED_COLOR)
            color = TEXT_COLOR if is_predicted else SECONDARY_TEXT_COLOR
            draw_text(painter, rect, f"{probability:.0%}", color, size=12, bold=is_predicted, alignment=ALIGN_RIGHT)


class ExplanationView(PaintedWidget):
    """The nearest training images, nearest first, or the decision path of a tree."""

    MAX_THUMBNAIL_SIDE = 150
    FULL_CAPTION_HEIGHT = 36  # label and distance
    COMPACT_CAPTION_HEIGHT = 14  # label only
    LABEL_HEIGHT = 21
    MAX_SHORT_LABEL_LENGTH = 4
    PATH_ROW_HEIGHT = 19
    MIN_PATH_COLUMN_WIDTH = 190

    def __init__(self) -> None:
        super().__init__()
        self.setMinimumSize(340, 110)
        self.setAccessibleName("Nearest neighbors")
        self.prediction: Prediction | None = None
        self._placeholder_count = DEFAULT_PLACEHOLDER_COUNT
        self._progress_message = ""

    def set_progress_message(self, message: str) -> None:
        """Show `message` in place of the content while a model loads. An empty string removes it."""
        self._progress_message = message
        self.update()

    def set_prediction(self, prediction: Prediction | None, placeholder_count: int) -> None:
        self.prediction = prediction
        self._placeholder_count = placeholder_count
        self.update()

    def paint(self, painter: QPainter, area: QRectF) -> None:
        if self._progress_message:
            draw_text(painter, area, self._progress_message, SECONDARY_TEXT_COLOR)
        elif self.prediction and not self.prediction.neighbors:
            self._paint_decision_path(painter, self._get_content_rect(), self.prediction.decision_path)
        else:
            rects, caption_height = self._lay_out_neighbors()
            for rank, rect in enumerate(rects):
                if self.prediction:
                    self._paint_neighbor(painter, rect, caption_height, self.prediction, rank)
                else:
                    draw_thumbnail(painter, rect, None)

    def event(self, event: QEvent) -> bool:
        """Show the label and distance in a tooltip, since a compact caption omits the distance."""
        if isinstance(event, QHelpEvent) and self.prediction:
            rects, _ = self._lay_out_neighbors()
            tooltip = ""
            for rect, neighbor in zip(rects, self.prediction.neighbors, strict=True):
                if rect.contains(event.pos()):
                    tooltip = f"<b>{html.escape(neighbor.label)}</b> at {_format_distance(neighbor)}"
            self.setToolTip(tooltip)
        return super().event(event)

    def _get_content_rect(self) -> QRectF:
        return QRectF(self.rect()).adjusted(1, 4, -1, 0)

    def _lay_out_neighbors(self) -> tuple[list[QRectF], int]:
        """Return a rectangle for each neighbor, and the height of the captions."""
        area = self._get_content_rect()
        count = len(self.prediction.neighbors) if self.prediction else self._placeholder_count
        rects = _lay_out_grid(area, count, max_side=self.MAX_THUMBNAIL_SIDE, caption_height=self.FULL_CAPTION_HEIGHT)
        if not rects or rects[0].width() >= self.FULL_CAPTION_HEIGHT:
            return rects, self.FULL_CAPTION_HEIGHT
        rects = _lay_out_grid(
            area, count, max_side=self.MAX_THUMBNAIL_SIDE, caption_height=self.COMPACT_CAPTION_HEIGHT, spacing=4
        )
        return rects, self.COMPACT_CAPTION_HEIGHT

    def _paint_neighbor(
        self, painter: QPainter, rect: QRectF, caption_height: int, prediction: Prediction, rank: int
    ) -> None:
        neighbor = prediction.neighbors[rank]
        draw_thumbnail(painter, rect, neighbor.pixels)
        if neighbor.pixels is None:
            draw_text(painter, rect, "not saved", DISABLED_COLOR, size=11)
        if neighbor.is_user_example:
            draw_rounded_rect(painter, rect, THUMBNAIL_RADIUS, border=ACCENT_COLOR, border_width=2)

        color = TEXT_COLOR
        if prediction.probabilities:
            color = ACCENT_COLOR if neighbor.label == prediction.label else WARNING_COLOR
        label_rect = QRectF(rect.left() - 2, rect.bottom(), rect.width() + 4, min(caption_height, self.LABEL_HEIGHT))
        if caption_height == self.COMPACT_CAPTION_HEIGHT:
            draw_text(painter, label_rect, neighbor.label, color, size=10, bold=True)
            return
        has_short_labels = all(len(other.label) <= self.MAX_SHORT_LABEL_LENGTH for other in prediction.neighbors)
        draw_text(painter, label_rect, neighbor.label, color, size=14 if has_short_labels else 11, bold=True)
        distance_rect = label_rect.translated(0, 17)
        distance_size = 12 if rect.width() > 48 else 10
        draw_text(painter, distance_rect, _format_distance(neighbor), SECONDARY_TEXT_COLOR, size=distance_size)

    def _paint_decision_path(self, painter: QPainter, area: QRectF, conditions: list[str]) -> None:
        if not conditions:
            draw_text(painter, area, "This model has no neighbors to show", DISABLED_COLOR)
            return
        row_count = max(1, int(area.height() // self.PATH_ROW_HEIGHT))
        capacity = row_count * max(1, int(area.width() // self.MIN_PATH_COLUMN_WIDTH))
        lines = [f"{number}.  {condition}" for number, condition in enumerate(conditions, 1)]
        if len(lines) > capacity:
            lines[capacity - 1 :] = [f"and {len(lines) - capacity + 1} more"]
        column_width = area.width() / math.ceil(len(lines) / row_count)
        for index, line in enumerate(lines):
            column, row = divmod(index, row_count)
            rect = QRectF(
                column * column_width, area.top() + row * self.PATH_ROW_HEIGHT, column_width, self.PATH_ROW_HEIGHT
            )
            draw_text(painter, rect, line, size=12, alignment=ALIGN_LEFT)


def _describe_result(result: RecognitionResult) -> str:
    if not result.predictions:
        return "The image is blank"
    if result.is_rejected:
        return f"Unsure. Best guess: {result.text}"
    if len(result.predictions) > 1:
        return f"A line of {len(result.predictions)} characters"
    [prediction] = result.predictions
    k = len(prediction.neighbors)
    if k == 0:
        return ""
    if prediction.is_from_user_example:
        return "From a taught example"
    if k == 1:
        return "From the nearest neighbor"
    if not prediction.probabilities:
        return f"From {k} neighbors"
    agreeing_count = sum(neighbor.label == prediction.label for neighbor in prediction.neighbors)
    return f"{agreeing_count} of {k} neighbors {'agrees' if agreeing_count == 1 else 'agree'}"


def _format_distance(neighbor: Neighbor) -> str:
    """Use three significant digits, but no exponent for large distances."""
    return f"{neighbor.distance:,.0f}" if neighbor.distance >= 99.9 else f"{neighbor.distance:#.3g}"


def _lay_out_grid(
    area: QRectF, count: int, *, max_side: float, caption_height: float = 0, spacing: float = SPACING
) -> list[QRectF]:
    """Return `count` equal squares, as large as fit and centered in `area`, each with space for a caption below."""

    def compute_side(row_count: int) -> float:
        cell_width = (area.width() + spacing) / math.ceil(count / row_count)
        cell_height = (area.height() + spacing) / row_count - caption_height
        return max(2, math.floor(min(cell_width - spacing, cell_height - spacing, max_side)))

    if not count:
        return []
    # The divisor favors fewer rows, unless more rows give much larger squares.
    row_count = max(range(1, count + 1), key=lambda candidate: compute_side(candidate) / math.sqrt(candidate))
    column_count = math.ceil(count / row_count)
    side = compute_side(row_count)
    x_step = side + spacing
    y_step = side + caption_height + spacing
    left = round(area.center().x() - (column_count * x_step - spacing) / 2)
    top = round(area.center().y() - (row_count * y_step - spacing) / 2)
    cells = (divmod(index, column_count) for index in range(count))
    return [QRectF(left + column * x_step, top + row * y_step, side, side) for row, column in cells]
