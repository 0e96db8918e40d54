"""The app's colors, style sheet and basic widgets. The colors are those of the HTML report."""

from PySide6.QtCore import Qt
from PySide6.QtGui import QColor, QPalette
from PySide6.QtWidgets import QFrame, QHBoxLayout, QLabel, QSizePolicy, QVBoxLayout, QWidget

TEXT_COLOR = "#1b2330"
SECONDARY_TEXT_COLOR = "#5b6675"
DISABLED_COLOR = "#9aa4b2"
BORDER_COLOR = "#dfe3e9"
BACKGROUND_COLOR = "#f4f6f9"
ACCENT_COLOR = "#2563b8"
HIGHLIGHT_COLOR = "#e4eefc"
WARNING_COLOR = "#c9501a"
SPACING = 8

STYLE_SHEET = f"""
#card {{ background: white; border: 1px solid {BORDER_COLOR}; border-radius: 10px; }}
#banner {{ background: {HIGHLIGHT_COLOR}; border-radius: 10px; }}
#banner[error=true] {{ background: #fdeee4; }}
#heading {{ font-weight: 600; }}
#secondary {{ color: {SECONDARY_TEXT_COLOR}; }}
QPushButton {{
    background: white; border: 1px solid {BORDER_COLOR}; border-radius: 6px; padding: 5px 12px; outline: none;
}}
QPushButton:hover, QPushButton:focus {{ border-color: {ACCENT_COLOR}; }}
QPushButton:pressed {{ background: {BORDER_COLOR}; }}
QPushButton#primary {{ background: {ACCENT_COLOR}; border-color: {ACCENT_COLOR}; color: white; }}
QPushButton#primary:focus, QPushButton#primary:hover {{ background: #1c4f96; }}
QPushButton:disabled, QPushButton#primary:disabled {{
    background: {BACKGROUND_COLOR}; border-color: {BORDER_COLOR}; color: {DISABLED_COLOR};
}}
QLineEdit#label {{ border: 1px solid {BORDER_COLOR}; border-radius: 6px; padding: 4px 6px; }}
QLineEdit#label:focus {{ border-color: {ACCENT_COLOR}; }}
QListWidget {{ border: none; outline: none; }}
QListWidget::item:selected {{ background: {HIGHLIGHT_COLOR}; color: {TEXT_COLOR}; border-radius: 6px; }}
QProgressBar {{ background: {BORDER_COLOR}; border: none; border-radius: 2px; }}
QProgressBar::chunk {{ background: {ACCENT_COLOR}; border-radius: 2px; }}
"""


def make_palette() -> QPalette:
    """Return a light palette, whatever the desktop's theme, to match the white canvas."""
    palette = QPalette(QColor("white"), QColor(BACKGROUND_COLOR))
    for role in QPalette.ColorRole.WindowText, QPalette.ColorRole.Text, QPalette.ColorRole.ButtonText:
        palette.setColor(role, QColor(TEXT_COLOR))
        palette.setColor(QPalette.ColorGroup.Disabled, role, QColor(DISABLED_COLOR))
    palette.setColor(QPalette.ColorRole.Highlight, QColor(ACCENT_COLOR))
    palette.setColor(QPalette.ColorRole.HighlightedText, QColor("white"))
    palette.setColor(QPalette.ColorRole.PlaceholderText, QColor(DISABLED_COLOR))
    return palette


def make_label(text: str = "", object_name: str = "", can_shrink: bool = False) -> QLabel:
    """Return a label that never interprets markup. With `can_shrink`, long text does not widen the window."""
    label = QLabel(text)
    label.setObjectName(object_name)
    label.setTextFormat(Qt.TextFormat.PlainText)
    if can_shrink:
        label.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Preferred)
    return label


def make_row_layout(*widgets: QWidget | None) -> QHBoxLayout:
    """Lay out `widgets` horizontally. None inserts a stretch."""
    layout = QHBoxLayout()
    layout.setSpacing(SPACING)
    for widget in widgets:
        if widget is None:
            layout.addStretch()
        else:
            layout.addWidget(widget)
    return layout


class Card(QFrame):
    """A white panel whose first row holds a heading and optional `controls`."""

    def __init__(self, title: str, *controls: QWidget | None) -> None:
        super().__init__()
        self.setObjectName("card")
        self.heading = make_label(title, "heading")
        self.body = QVBoxLayout(self)
        self.body.setContentsMargins(14, 10, 14, 12)
        self.body.addLayout(make_row_layout(self.heading, *(controls or [None])))
