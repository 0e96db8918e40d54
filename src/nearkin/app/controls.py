"""The input widgets other than the canvas: banners, k-NN settings, and the list of user examples."""

from PySide6.QtCore import QSignalBlocker, QSize, Qt, Signal
from PySide6.QtGui import QIcon, QKeySequence, QPainter, QPixmap, QShortcut
from PySide6.QtWidgets import QComboBox, QFrame, QLineEdit, QListWidget, QListWidgetItem, QPushButton, QSpinBox

from nearkin.app.painting import draw_thumbnail, inset_rect
from nearkin.app.result_views import ExplanationView
from nearkin.app.style import Card, make_label, make_row_layout
from nearkin.recognition.results import ModelCapabilities
lazy from nearkin.recognition.user_examples import UserExample

MIN_CONTROL_HEIGHT = 28
EXAMPLE_ICON_SIZE = QSize(40, 40)
EXAMPLE_CELL_SIZE = QSize(56, 64)


class Banner(QFrame):
    """A dismissible message, with an optional action button."""

    def __init__(self, action_text: str = "", dismiss_text: str = "Dismiss", is_error: bool = False) -> None:
        super().__init__()
        self.setObjectName("banner")
        self.setProperty("error", is_error)
        self.message_label = make_label(can_shrink=True)
        self.message_label.setWordWrap(True)
        self.message_label.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        self.action_button = QPushButton(action_text)
        self.action_button.setObjectName("primary")
        dismiss_button = QPushButton(dismiss_text)
        dismiss_button.clicked.connect(self.hide)

        buttons = [self.action_button, dismiss_button] if action_text else [dismiss_button]
        layout = make_row_layout(self.message_label, *buttons)
        layout.setStretch(0, 1)
        layout.setContentsMargins(14, 8, 8, 8)
        self.setLayout(layout)
        self.hide()

    def show_message(self, text: str) -> None:
        self.message_label.setText(text)
        self.show()


class ExplanationCard(Card):
    """An `ExplanationView` below the controls for k and the metric."""

    settings_changed = Signal(int, str)  # k, metric

    def __init__(self) -> None:
        k_input = QSpinBox()
        metric_input = QComboBox()
        super().__init__("Nearest neighbors", None, k_input, metric_input)
        self.k_input = k_input
        self.metric_input = metric_input
        self.view = ExplanationView()
        self.body.addWidget(self.view, 1)

        k_input.setPrefix("k = ")
        k_input.setKeyboardTracking(False)
        metric_input.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToContents)
        for control, description in (k_input, "Number of neighbors"), (metric_input, "Distance metric"):
            control.setToolTip(description)
            control.setAccessibleName(description)
            control.setMinimumHeight(MIN_CONTROL_HEIGHT)
            control.hide()
        k_input.valueChanged.connect(self._emit_settings)
        metric_input.currentIndexChanged.connect(self._emit_settings)

    def set_capabilities(self, capabilities: ModelCapabilities) -> None:
        with QSignalBlocker(self.k_input), QSignalBlocker(self.metric_input):
            self.k_input.setRange(min(1, capabilities.k), capabilities.max_k)
            self.k_input.setValue(capabilities.k)
            self.metric_input.clear()
            for metric in capabilities.metrics:
                self.metric_input.addItem(metric.capitalize(), metric)
            self.metric_input.setCurrentIndex(self.metric_input.findData(capabilities.metric))
        is_knn = capabilities.k > 0
        self.k_input.setVisible(is_knn)
        self.metric_input.setVisible(is_knn)
        self.heading.setText("Nearest neighbors" if is_knn else "Decision path")

    def _emit_settings(self) -> None:
        self.settings_changed.emit(self.k_input.value(), self.metric_input.currentData())


class ExamplesCard(Card):
    """An input for the correct label, above the list of user examples."""

    label_submitted = Signal(str)
    removal_requested = Signal(object)  # a list of UserExamples

    def __init__(self) -> None:
        label_input = QLineEdit()
        teach_button = QPushButton("Teach")
        remove_button = QPushButton("Remove")
        super().__init__("Teach it", label_input, teach_button, remove_button)
        self.label_input = label_input
        self.example_list = _make_example_list()
        self.examples: list[UserExample] = []  # newest first
        self._teach_button = teach_button
        self._remove_button = remove_button
        self._has_input = False
        self.body.addWidget(self.example_list)

        label_input.setObjectName("label")
        label_input.setPlaceholderText("The correct label, or a new one")
        label_input.setAccessibleName("Label to teach")
        teach_button.setObjectName("primary")
        remove_button.setToolTip("Remove the selected examples (Delete)")
        delete_shortcut = QShortcut(self.example_list)
        delete_shortcut.setKeys([QKeySequence("Del"), QKeySequence("Backspace")])
        delete_shortcut.setContext(Qt.ShortcutContext.WidgetShortcut)

        label_input.returnPressed.connect(self._submit_label)
        teach_button.clicked.connect(self._submit_label)
        delete_shortcut.activated.connect(self._request_removal)
        remove_button.clicked.connect(self._request_removal)
        label_input.textChanged.connect(self._update_buttons)
        self.example_list.itemSelectionChanged.connect(self._update_buttons)
        self.set_examples([])

    def set_examples(self, examples: list[UserExample]) -> None:
        self.examples = examples[::-1]
        self.example_list.clear()
        for example in self.examples:
            self.example_list.addItem(QListWidgetItem(self._make_icon(example), example.label))
        self.example_list.setVisible(bool(examples))
        self._remove_button.setVisible(bool(examples))
        self._update_buttons()

    def set_has_input(self, has_input: bool) -> None:
        self._has_input = has_input
        self._update_buttons()

    def _make_icon(self, example: UserExample) -> QIcon:
        pixel_ratio = self.devicePixelRatio()
        pixmap = QPixmap(EXAMPLE_ICON_SIZE * pixel_ratio)
        pixmap.fill(Qt.GlobalColor.transparent)
        with QPainter(pixmap) as painter:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            draw_thumbnail(painter, inset_rect(pixmap.rect().toRectF(), 0.5), example.image.pixels)
        pixmap.setDevicePixelRatio(pixel_ratio)
        return QIcon(pixmap)

    def _update_buttons(self) -> None:
        self._teach_button.setEnabled(self._has_input and bool(self.label_input.text().strip()))
        self._remove_button.setEnabled(bool(self.example_list.selectedItems()))

    def _submit_label(self) -> None:
        if self._teach_button.isEnabled():
            self.label_submitted.emit(self.label_input.text())
            self.label_input.clear()

    def _request_removal(self) -> None:
        if indices := self.example_list.selectedIndexes():
            self.removal_requested.emit([self.examples[index.row()] for index in indices])


def _make_example_list() -> QListWidget:
    example_list = QListWidget()
    example_list.setAccessibleName("Taught examples")
    example_list.setViewMode(QListWidget.ViewMode.IconMode)
    example_list.setMovement(QListWidget.Movement.Static)
    example_list.setSelectionMode(QListWidget.SelectionMode.ExtendedSelection)
    example_list.setResizeMode(QListWidget.ResizeMode.Adjust)
    example_list.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
    example_list.setWordWrap(False)
    example_list.setIconSize(EXAMPLE_ICON_SIZE)
    example_list.setGridSize(EXAMPLE_CELL_SIZE)
    example_list.setFixedHeight(EXAMPLE_CELL_SIZE.height())
    return example_list
