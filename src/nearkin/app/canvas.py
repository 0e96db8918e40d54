"""The drawing surface. Qt converts pen and touch events to mouse events, so the mouse handlers serve all three."""

from dataclasses import dataclass

from PySide6.QtCore import QLineF, QPointF, QRectF, Qt, Signal
from PySide6.QtGui import QColor, QImage, QMouseEvent, QPainter, QPainterPath, QPen, QTransform

from nearkin.app.painting import (
    PaintedWidget,
    convert_to_array,
    convert_to_qimage,
    draw_rounded_rect,
    draw_text,
    fit_image_rect,
    inset_rect,
)
from nearkin.app.style import ACCENT_COLOR, BORDER_COLOR, DISABLED_COLOR, TEXT_COLOR, WARNING_COLOR
from nearkin.recognition.results import InputImage, Prediction

# Strokes are stored in scene coordinates, with the origin at the center, so that they scale with the window.
SCENE_RECT = QRectF(-250, -200, 500, 400)
PEN_WIDTH = 13.0
MAX_CORNER_RADIUS = 12.0
IMAGE_MARGIN = 12
DOT_OFFSET = QPointF(0.01, 0.01)  # Qt draws nothing for a path of length 0

# The image that is classified.
RENDERED_INK_HEIGHT = 64  # pixels
MAX_RENDERED_ASPECT_RATIO = 16
MIN_RELATIVE_PEN_WIDTH = 1 / 16
MAX_RELATIVE_PEN_WIDTH = 1 / 10


@dataclass(frozen=True, eq=False)
class CanvasState:
    """One entry of the undo history: strokes, or an opened image."""

    strokes: tuple[QPainterPath, ...] = ()
    image: InputImage | None = None


class Canvas(PaintedWidget):
    changed = Signal()

    def __init__(self) -> None:
        super().__init__()
        self.setMinimumSize(300, 220)
        self.setCursor(Qt.CursorShape.CrossCursor)
        self.setFocusPolicy(Qt.FocusPolicy.ClickFocus)
        self.setAccessibleName("Canvas")
        self.placeholder_text = "Draw here"
        self._undo_stack = [CanvasState()]  # the last entry is the current state
        self._redo_stack: list[CanvasState] = []
        self._pointer_position: QPointF | None = None  # None unless a stroke is in progress
        self._input_rect = QRectF()  # the part of the scene that the last input image covers
        self._character_outlines: list[tuple[QRectF, str]] = []  # with their colors
        self._displayed_image = QImage()

    @property
    def is_blank(self) -> bool:
        return not (self._state.strokes or self._state.image)

    @property
    def can_undo(self) -> bool:
        return len(self._undo_stack) > 1

    @property
    def can_redo(self) -> bool:
        return bool(self._redo_stack)

    @property
    def _state(self) -> CanvasState:
        return self._undo_stack[-1]

    def undo(self) -> None:
        if self.can_undo:
            self._redo_stack.append(self._undo_stack.pop())
            self._apply_state()

    def redo(self) -> None:
        if self.can_redo:
            self._undo_stack.append(self._redo_stack.pop())
            self._apply_state()

    def clear(self) -> None:
        if not self.is_blank:
            self._push_state(CanvasState())

    def set_image(self, image: InputImage) -> None:
        self._push_state(CanvasState(image=image))

    def render_input(self) -> InputImage | None:
        """Return the image to classify. Strokes are rendered at a fixed height, whatever their size and position."""
        if not self._state.strokes:
            return self._state.image
        bounds = QRectF()
        for stroke in self._state.strokes:
            bounds |= stroke.boundingRect()
        ink_height = max(bounds.height(), bounds.width() / MAX_RENDERED_ASPECT_RATIO, 2 * PEN_WIDTH)
        pen_width = min(max(PEN_WIDTH, MIN_RELATIVE_PEN_WIDTH * ink_height), MAX_RELATIVE_PEN_WIDTH * ink_height)
        scale = RENDERED_INK_HEIGHT / ink_height
        self._input_rect = inset_rect(bounds, -pen_width)

        image = QImage((self._input_rect.size() * scale).toSize(), QImage.Format.Format_RGB32)
        image.fill(QColor("white"))
        with QPainter(image) as painter:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            painter.scale(scale, scale)
            painter.translate(-self._input_rect.topLeft())
            _draw_strokes(painter, self._state.strokes, "black", pen_width)
        return InputImage(convert_to_array(image, grayscale=True), is_drawn=True)

    def outline_characters(self, predictions: list[Prediction], selected_index: int) -> None:
        """Outline the characters that were found in the last result of `render_input`."""
        rect = self._input_rect
        to_scene = QTransform(rect.width(), 0, 0, rect.height(), rect.left(), rect.top())
        outlines = []
        for index, prediction in enumerate(predictions):
            if prediction.box:
                left, top, right, bottom = prediction.box
                color = ACCENT_COLOR if index == selected_index else BORDER_COLOR
                outline = to_scene.mapRect(QRectF(QPointF(left, top), QPointF(right, bottom)))
                outlines.append((outline, WARNING_COLOR if prediction.is_rejected else color))
        if outlines or self._character_outlines:
            self._character_outlines = outlines
            self.update()

    def mousePressEvent(self, event: QMouseEvent) -> None:
        if event.button() == Qt.MouseButton.LeftButton:
            point = self._map_to_scene(event)
            stroke = QPainterPath(point)
            stroke.lineTo(point + DOT_OFFSET)
            self._push_state(CanvasState((*self._state.strokes, stroke)), pointer_position=point)

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        previous_point = self._pointer_position
        if previous_point is None:
            return
        point = self._map_to_scene(event)
        # The corner radius is limited: a fast stroke has few points, and their corners are intended.
        segment_length = max(QLineF(previous_point, point).length(), 1)
        corner_offset = (point - previous_point) * min(0.5, MAX_CORNER_RADIUS / segment_length)
        stroke = self._state.strokes[-1]
        stroke.quadTo(previous_point, previous_point + corner_offset)
        stroke.lineTo(point - corner_offset)
        self._notify_change(point)

    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        if self._pointer_position is not None and event.button() == Qt.MouseButton.LeftButton:
            self._state.strokes[-1].quadTo(self._pointer_position, self._map_to_scene(event))
            self._notify_change(None)

    def paint(self, painter: QPainter, area: QRectF) -> None:
        draw_rounded_rect(painter, inset_rect(area, 0.5), radius=10, fill="white", border=BORDER_COLOR)
        if self.is_blank:
            draw_text(painter, area.translated(0, -14), self.placeholder_text, DISABLED_COLOR, size=22)
            draw_text(painter, area.translated(0, 18), "or drop an image", DISABLED_COLOR, size=14)
            return
        painter.setClipRect(inset_rect(area, 2))
        painter.setTransform(self._get_view_transform())
        if self._state.image:
            painter.setRenderHint(QPainter.RenderHint.SmoothPixmapTransform)
            painter.drawImage(self._input_rect, self._displayed_image)
        for outline, color in self._character_outlines:
            draw_rounded_rect(painter, inset_rect(outline, -4), radius=6, border=color, border_width=1.5)
        _draw_strokes(painter, self._state.strokes, TEXT_COLOR, PEN_WIDTH)

    def _get_view_transform(self) -> QTransform:
        scale = min(self.width() / SCENE_RECT.width(), self.height() / SCENE_RECT.height())
        return QTransform(scale, 0, 0, scale, self.width() / 2, self.height() / 2)

    def _map_to_scene(self, event: QMouseEvent) -> QPointF:
        """Clamp the position to the widget, so that no invisible ink is classified."""
        x = min(max(event.position().x(), 0), self.width())
        y = min(max(event.position().y(), 0), self.height())
        inverse_transform, _ = self._get_view_transform().inverted()
        return inverse_transform.map(QPointF(x, y))

    def _push_state(self, state: CanvasState, pointer_position: QPointF | None = None) -> None:
        self._undo_stack.append(state)
        self._redo_stack.clear()
        self._apply_state(pointer_position)

    def _apply_state(self, pointer_position: QPointF | None = None) -> None:
        self._character_outlines = []
        if self._state.image:
            self._displayed_image = convert_to_qimage(self._state.image.pixels)
            self._input_rect = fit_image_rect(self._displayed_image, inset_rect(SCENE_RECT, IMAGE_MARGIN))
        self._notify_change(pointer_position)

    def _notify_change(self, pointer_position: QPointF | None) -> None:
        self._pointer_position = pointer_position
        self.update()
        self.changed.emit()


def _draw_strokes(painter: QPainter, strokes: tuple[QPainterPath, ...], color: str, width: float) -> None:
    pen = QPen(QColor(color), width, Qt.PenStyle.SolidLine, Qt.PenCapStyle.RoundCap, Qt.PenJoinStyle.RoundJoin)
    for stroke in strokes:
        painter.strokePath(stroke, pen)
