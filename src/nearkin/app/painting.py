"""QPainter helpers, and conversion between NumPy arrays and QImage."""

import numpy as np
from PySide6.QtCore import QRectF, Qt
from PySide6.QtGui import QBrush, QColor, QFont, QIcon, QImage, QPainter, QPaintEvent, QPen, QPixmap, QTransform
from PySide6.QtWidgets import QWidget

from nearkin.app.style import ACCENT_COLOR, BACKGROUND_COLOR, BORDER_COLOR, TEXT_COLOR

ALIGN_CENTER = Qt.AlignmentFlag.AlignCenter
ALIGN_LEFT = Qt.AlignmentFlag.AlignLeft | Qt.AlignmentFlag.AlignVCenter
ALIGN_RIGHT = Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter

DEFAULT_FONT_SIZE = 13
THUMBNAIL_RADIUS = 6
MAX_SMOOTHED_SCALE = 2  # from this magnification on, pixels are drawn as squares


class PaintedWidget(QWidget):
    """A widget whose subclass implements `paint`."""

    def paint(self, painter: QPainter, area: QRectF) -> None:
        raise NotImplementedError

    def paintEvent(self, event: QPaintEvent) -> None:
        with QPainter(self) as painter:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            self.paint(painter, QRectF(self.rect()))


def draw_text(
    painter: QPainter,
    rect: QRectF,
    text: str,
    color: str = TEXT_COLOR,
    *,
    size: float = DEFAULT_FONT_SIZE,
    bold: bool = False,
    alignment: Qt.AlignmentFlag = ALIGN_CENTER,
) -> None:
    """Draw one line, elided to the width of `rect`."""
    painter.setFont(resize_font(painter.font(), size, bold=bold))
    painter.setPen(QColor(color))
    elided_text = painter.fontMetrics().elidedText(text, Qt.TextElideMode.ElideRight, int(rect.width()))
    painter.drawText(rect, alignment, elided_text)


def resize_font(font: QFont, pixel_size: float, *, bold: bool) -> QFont:
    font = QFont(font)
    font.setPixelSize(max(1, round(pixel_size)))
    font.setWeight(QFont.Weight.DemiBold if bold else QFont.Weight.Normal)
    return font


def draw_rounded_rect(
    painter: QPainter, rect: QRectF, radius: float, *, fill: str = "", border: str = "", border_width: float = 1
) -> None:
    painter.setPen(QPen(QColor(border), border_width) if border else QPen(Qt.PenStyle.NoPen))
    painter.setBrush(QBrush(QColor(fill)) if fill else QBrush())
    painter.drawRoundedRect(rect, radius, radius)


def draw_thumbnail(painter: QPainter, rect: QRectF, pixels: np.ndarray | None) -> None:
    """Draw an image with rounded corners, centered in `rect`, or a placeholder if `pixels` is None."""
    if pixels is None:
        draw_rounded_rect(painter, rect, THUMBNAIL_RADIUS, fill=BACKGROUND_COLOR)
        return
    image = convert_to_qimage(pixels)
    rect = fit_image_rect(image, rect)
    scale = rect.width() / image.width()
    brush = QBrush(image)
    brush.setTransform(QTransform(scale, 0, 0, scale, rect.left(), rect.top()))
    painter.setRenderHint(QPainter.RenderHint.SmoothPixmapTransform, scale < MAX_SMOOTHED_SCALE)
    painter.setPen(Qt.PenStyle.NoPen)
    painter.setBrush(brush)
    painter.drawRoundedRect(rect, THUMBNAIL_RADIUS, THUMBNAIL_RADIUS)
    draw_rounded_rect(painter, rect, THUMBNAIL_RADIUS, border=BORDER_COLOR)


def make_window_icon() -> QIcon:
    pixmap = QPixmap(128, 128)
    pixmap.fill(Qt.GlobalColor.transparent)
    with QPainter(pixmap) as painter:
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        draw_rounded_rect(painter, QRectF(4, 4, 120, 120), radius=28, fill=ACCENT_COLOR)
        draw_text(painter, QRectF(pixmap.rect()), "k", "white", size=96, bold=True)
    return QIcon(pixmap)


def inset_rect(rect: QRectF, margin: float) -> QRectF:
    """Shrink `rect` on all sides. A negative `margin` grows it."""
    return rect.adjusted(margin, margin, -margin, -margin)


def fit_image_rect(image: QImage, bounds: QRectF) -> QRectF:
    """Return the largest centered rectangle within `bounds` that has the image's aspect ratio."""
    rect = QRectF(bounds.topLeft(), image.size().toSizeF().scaled(bounds.size(), Qt.AspectRatioMode.KeepAspectRatio))
    rect.moveCenter(bounds.center())
    return rect


def convert_to_qimage(pixels: np.ndarray) -> QImage:
    """Convert uint8 grayscale or RGB pixels."""
    image_format = QImage.Format.Format_Grayscale8 if pixels.ndim == 2 else QImage.Format.Format_RGB888
    buffer = pixels.tobytes()
    return QImage(buffer, pixels.shape[1], pixels.shape[0], pixels[0].size, image_format).copy()


def convert_to_array(image: QImage, *, grayscale: bool) -> np.ndarray:
    """Convert to uint8 grayscale or RGBA pixels."""
    image = image.convertToFormat(QImage.Format.Format_Grayscale8 if grayscale else QImage.Format.Format_RGBA8888)
    scan_lines = np.frombuffer(image.constBits(), np.uint8).reshape(image.height(), image.bytesPerLine())
    if grayscale:
        return scan_lines[:, : image.width()].copy()
    return scan_lines.reshape(image.height(), image.width(), 4).copy()
