"""The main window: it lays out the widgets, sends requests to the worker, and displays the results."""

import string
from collections.abc import Callable
from pathlib import Path

from PySide6.QtCore import QMimeData, QSize, Qt, QTimer
from PySide6.QtGui import QCloseEvent, QDragEnterEvent, QDropEvent, QGuiApplication, QImage, QKeySequence, QShortcut
from PySide6.QtWidgets import (
    QApplication,
    QCheckBox,
    QFileDialog,
    QGridLayout,
    QProgressBar,
    QPushButton,
    QVBoxLayout,
    QWidget,
)

from nearkin.app.canvas import Canvas
from nearkin.app.controls import Banner, ExamplesCard, ExplanationCard
from nearkin.app.painting import convert_to_array, make_window_icon
from nearkin.app.result_views import DEFAULT_PLACEHOLDER_COUNT, LabelView, PreprocessedView, ProbabilityView
from nearkin.app.style import STYLE_SHEET, Card, make_label, make_palette, make_row_layout
from nearkin.app.worker import RecognitionWorker
from nearkin.recognition.results import ModelCapabilities, RecognitionResult
from nearkin.runtime.formatting import format_count
lazy from nearkin.recognition.user_examples import UserExample

StandardKey = QKeySequence.StandardKey

MNIST_OFFER = "MNIST (12 MB) makes far fewer errors than these 8 × 8 digits."
IMAGE_FILE_FILTER = "Images (*.png *.jpg *.jpeg *.bmp *.gif *.tif *.tiff *.webp *.avif);;All files (*)"
BUSY_INDICATOR_DELAY_MS = 250
MIN_WINDOW_SIZE = QSize(820, 560)
DEFAULT_WINDOW_SIZE = QSize(1080, 660)


class MainWindow(QWidget):
    """`result` is the result on display. `load_error` is the error that closed the window, if any."""

    def __init__(self, model_path: Path | None = None, example_directory: Path | None = None) -> None:
        super().__init__()
        self.setWindowTitle("nearkin")
        QApplication.setPalette(make_palette())  # under a style sheet, children do not inherit the window's palette
        self.setWindowIcon(make_window_icon())
        self.setStyleSheet(STYLE_SHEET)
        self.setAcceptDrops(True)

        self.result: RecognitionResult | None = None
        self.load_error: Exception | None = None
        self.capabilities: ModelCapabilities | None = None  # None until a model has loaded
        self.worker = RecognitionWorker(model_path, example_directory)
        self._model_title = ""
        self._selected_index: int | None = None  # None selects the last character
        self._displayed_request_id = 0
        self._has_unsent_change = False
        self._is_downloading = False
        self._deleted_examples: list[UserExample] = []
        self._busy_timer = QTimer(self, singleShot=True, interval=BUSY_INDICATOR_DELAY_MS)

        self._create_widgets()
        self._create_actions()
        self._lay_out_widgets()
        self._connect_signals()
        self.line_checkbox.hide()
        self.canvas.setFocus()
        self._handle_canvas_change()
        self.worker.start()

    @property
    def is_result_current(self) -> bool:
        """Whether the result on display is that of the canvas's current content."""
        return self.capabilities is not None and not self._is_request_pending and not self._has_unsent_change

    @property
    def is_loading(self) -> bool:
        return self.capabilities is None or self._is_downloading

    @property
    def _is_request_pending(self) -> bool:
        return self._displayed_request_id != self.worker.latest_request_id

    def closeEvent(self, event: QCloseEvent) -> None:
        self.worker.stop()

    def dragEnterEvent(self, event: QDragEnterEvent) -> None:
        if event.mimeData().hasImage() or _find_local_path(event.mimeData()):
            event.acceptProposedAction()

    def dropEvent(self, event: QDropEvent) -> None:
        self._open_mime_data(event.mimeData())

    def _create_widgets(self) -> None:
        self.canvas = Canvas()
        self.label_view = LabelView()
        self.preprocessed_view = PreprocessedView()
        self.probability_view = ProbabilityView()
        self.explanation_card = ExplanationCard()
        self.examples_card = ExamplesCard()
        self.download_banner = Banner("Download", "Not now")
        self.restore_banner = Banner("Restore")
        self.error_banner = Banner(is_error=True)
        self.status_label = make_label("Loading…", "secondary", can_shrink=True)
        self.timing_label = make_label(object_name="secondary")
        self.line_checkbox = QCheckBox("Read a line of digits as a number")
        self.busy_indicator = QProgressBar()
        self.busy_indicator.setRange(0, 0)
        self.busy_indicator.setTextVisible(False)
        self.busy_indicator.setFixedSize(90, 4)

    def _create_actions(self) -> None:
        self.undo_button = self._make_button("Undo", self.canvas.undo, StandardKey.Undo)
        self.redo_button = self._make_button("Redo", self.canvas.redo, StandardKey.Redo, "Ctrl+Shift+Z", "Ctrl+Y")
        self.clear_button = self._make_button("Clear", self.canvas.clear, "Esc", "Ctrl+N")
        self.open_button = self._make_button("Open…", self._choose_file, StandardKey.Open)
        self.paste_button = self._make_button("Paste", self._paste_image, StandardKey.Paste)
        self._add_shortcut(self, self.close, "Ctrl+Q", StandardKey.Close)
        self._add_shortcut(self, self.examples_card.label_input.setFocus, "Ctrl+T")
        self._add_shortcut(self.canvas, self.canvas.clear, "Del", "Backspace")

    def _lay_out_widgets(self) -> None:
        toolbar = make_row_layout(
            self.undo_button, self.redo_button, self.clear_button, None, self.open_button, self.paste_button
        )
        input_layout = QVBoxLayout()
        input_layout.addLayout(toolbar)
        input_layout.addWidget(self.canvas, 1)
        input_layout.addWidget(self.examples_card)
        input_layout.addWidget(self.restore_banner)

        columns = QGridLayout()
        for column, layout in enumerate((input_layout, self._make_result_layout())):
            columns.addLayout(layout, 0, column)
            columns.setColumnStretch(column, 1)
        status_bar = make_row_layout(self.busy_indicator, self.status_label, self.timing_label, self.line_checkbox)
        status_bar.setStretch(1, 1)

        root_layout = QVBoxLayout(self)
        root_layout.setContentsMargins(14, 14, 14, 10)
        root_layout.setSpacing(10)
        root_layout.addLayout(columns, 1)
        root_layout.addLayout(status_bar)
        self.setMinimumSize(MIN_WINDOW_SIZE)
        self.resize(self.screen().availableSize().boundedTo(DEFAULT_WINDOW_SIZE))

    def _make_result_layout(self) -> QGridLayout:
        prediction_card = Card("Prediction")
        prediction_card.body.addWidget(self.label_view, 3)
        prediction_card.body.addWidget(make_label("Model input", "heading"))
        prediction_card.body.addWidget(self.preprocessed_view, 2)
        probability_card = Card("Class probabilities")
        probability_card.body.addWidget(self.probability_view, 1)

        layout = QGridLayout()
        layout.addWidget(prediction_card, 0, 0)
        layout.addWidget(probability_card, 0, 1)
        layout.addWidget(self.explanation_card, 1, 0, 1, 2)
        # In this column, a banner that appears during a stroke does not move the canvas.
        layout.addWidget(self.download_banner, 2, 0, 1, 2)
        layout.addWidget(self.error_banner, 3, 0, 1, 2)
        layout.setRowStretch(0, 3)
        layout.setRowStretch(1, 2)
        layout.setColumnStretch(0, 1)
        layout.setColumnStretch(1, 1)
        return layout

    def _connect_signals(self) -> None:
        self.worker.model_loaded.connect(self._handle_model_loaded)
        self.worker.load_failed.connect(self._handle_load_error)
        self.worker.download_failed.connect(self._handle_download_error)
        self.worker.image_loaded.connect(self.canvas.set_image)
        self.worker.result_ready.connect(self._handle_result)
        self.worker.examples_changed.connect(self.examples_card.set_examples)
        self.worker.progress_logged.connect(self._show_progress)
        self.worker.error_occurred.connect(self.error_banner.show_message)
        self.worker.job_finished.connect(self._update_status)
        self._busy_timer.timeout.connect(self._update_status)
        self.canvas.changed.connect(self._handle_canvas_change)
        self.line_checkbox.toggled.connect(self._request_recognition)
        self.preprocessed_view.character_selected.connect(self._select_character)
        self.explanation_card.settings_changed.connect(self._configure_model)
        self.examples_card.label_submitted.connect(self._teach_example)
        self.examples_card.removal_requested.connect(self._delete_examples)
        self.restore_banner.action_button.clicked.connect(self._restore_examples)
        self.download_banner.action_button.clicked.connect(self._start_download)

    def _make_button(self, text: str, action: Callable[[], object], *keys: str | StandardKey) -> QPushButton:
        button = QPushButton(text)
        button.setFocusPolicy(Qt.FocusPolicy.TabFocus)
        button.clicked.connect(action)
        shortcut = self._add_shortcut(self, action, *keys)
        button.setToolTip(shortcut.key().toString(QKeySequence.SequenceFormat.NativeText))
        return button

    def _add_shortcut(self, parent: QWidget, action: Callable[[], object], *keys: str | StandardKey) -> QShortcut:
        shortcut = QShortcut(parent)
        shortcut.setKeys(list(dict.fromkeys(QKeySequence(key) for key in keys)))
        if parent is not self:
            shortcut.setContext(Qt.ShortcutContext.WidgetShortcut)
        shortcut.activated.connect(action)
        return shortcut

    def _handle_model_loaded(self, title: str, offers_mnist: bool, capabilities: ModelCapabilities) -> None:
        self.capabilities = capabilities
        self._model_title = title
        self._is_downloading = False
        self.explanation_card.set_capabilities(capabilities)
        self.explanation_card.view.set_progress_message("")
        self.examples_card.setVisible(capabilities.accepts_examples)
        self.line_checkbox.setChecked(capabilities.is_character_model)
        self.line_checkbox.setVisible(capabilities.is_character_model)
        has_digit_classes = set(string.digits) <= set(capabilities.class_names)
        self.canvas.placeholder_text = "Draw a digit" if has_digit_classes else "Draw here"
        self.canvas.update()
        if offers_mnist:
            self.download_banner.show_message(MNIST_OFFER)
        self._handle_canvas_change()

    def _handle_load_error(self, error: Exception) -> None:
        self.load_error = error
        self.close()

    def _handle_canvas_change(self) -> None:
        self.undo_button.setEnabled(self.canvas.can_undo)
        self.redo_button.setEnabled(self.canvas.can_redo)
        self.clear_button.setEnabled(not self.canvas.is_blank)
        self.examples_card.set_has_input(self.capabilities is not None and not self.canvas.is_blank)
        self._selected_index = None
        self._request_recognition()

    def _request_recognition(self) -> None:
        """Pointer events arrive faster than results, so changes during a pending request are coalesced."""
        self._has_unsent_change = False
        if self.canvas.is_blank or self.capabilities is None:
            self.worker.cancel_request()
            self._handle_result(self.worker.latest_request_id, None, 0)
        elif self._is_request_pending:
            self._has_unsent_change = True
        elif image := self.canvas.render_input():
            self.worker.request_recognition(image, self.line_checkbox.isChecked())
            self._busy_timer.start()

    def _handle_result(self, request_id: int, result: RecognitionResult | None, seconds: float) -> None:
        if request_id != self.worker.latest_request_id:
            return
        self.result = result
        self._displayed_request_id = request_id
        self.timing_label.setText(f"Classified in {1000 * seconds:.0f} ms  " if result else "")
        self._update_views()
        if self._has_unsent_change:
            self._request_recognition()

    def _select_character(self, index: int) -> None:
        self._selected_index = index
        self._update_views()

    def _update_views(self) -> None:
        predictions = self.result.predictions if self.result else []
        index = self._selected_index
        if index is None or index >= len(predictions):
            index = len(predictions) - 1
        prediction = predictions[index] if predictions else None
        placeholder_count = self.explanation_card.k_input.value() if self.capabilities else DEFAULT_PLACEHOLDER_COUNT
        self.label_view.set_result(self.result, "" if self.capabilities else "Loading the model…")
        self.preprocessed_view.set_predictions(predictions, index)
        self.probability_view.set_prediction(prediction, self.capabilities.class_names if self.capabilities else [])
        self.explanation_card.view.set_prediction(prediction, placeholder_count)
        self.canvas.outline_characters(predictions, index)

    def _configure_model(self, k: int, metric: str) -> None:
        self.worker.set_knn_params(k, metric)
        self._busy_timer.start()
        self._request_recognition()

    def _teach_example(self, label: str) -> None:
        if image := self.canvas.render_input():
            self.error_banner.hide()
            self.worker.teach_example(image, label, self.line_checkbox.isChecked())
            self.canvas.setFocus()
            self._request_recognition()

    def _delete_examples(self, examples: list[UserExample]) -> None:
        """The Delete key also clears the canvas, so an accidental deletion must be easy to undo."""
        self._deleted_examples = examples + (self._deleted_examples if self.restore_banner.isVisible() else [])
        self.restore_banner.show_message(f"Removed {format_count(len(self._deleted_examples), 'taught example')}.")
        self.worker.delete_examples(examples)
        self._request_recognition()

    def _restore_examples(self) -> None:
        self.restore_banner.hide()
        self.worker.restore_examples(sorted(self._deleted_examples, key=lambda example: example.path))
        self._request_recognition()

    def _choose_file(self) -> None:
        file_name, _ = QFileDialog.getOpenFileName(self, "Open an image", "", IMAGE_FILE_FILTER)
        if file_name:
            self.error_banner.hide()
            self.worker.open_image(Path(file_name))

    def _paste_image(self) -> None:
        self._open_mime_data(QGuiApplication.clipboard().mimeData())

    def _open_mime_data(self, mime_data: QMimeData | None) -> None:
        """Prefer a file to an image: a file manager may add the file's icon as an image."""
        self.error_banner.hide()
        if mime_data and (path := _find_local_path(mime_data)):
            self.worker.open_image(path)
        elif mime_data and mime_data.hasImage() and not (image := QImage(mime_data.imageData())).isNull():
            self.worker.open_image(convert_to_array(image, grayscale=False))
        else:
            self.error_banner.show_message("The clipboard holds no image. Copy an image or its file, and paste again.")

    def _start_download(self) -> None:
        self.download_banner.hide()
        self.error_banner.hide()
        self._is_downloading = True
        self.worker.download_mnist()
        self._update_status()

    def _handle_download_error(self, message: str) -> None:
        self._is_downloading = False
        self.download_banner.show_message(MNIST_OFFER)
        self.error_banner.show_message(message)
        self._update_status()

    def _show_progress(self, message: str) -> None:
        if self.capabilities is None:
            self.explanation_card.view.set_progress_message(message)

    def _update_status(self) -> None:
        is_job_slow = self.worker.pending_job_count > 0 and not self._busy_timer.isActive()
        self.busy_indicator.setVisible(self.is_loading or is_job_slow)
        if self._is_downloading:
            self.status_label.setText("Downloading MNIST. You can keep drawing.")
        elif self.capabilities is not None:
            self.status_label.setText(self._model_title)


def _find_local_path(mime_data: QMimeData) -> Path | None:
    return next((Path(url.toLocalFile()) for url in mime_data.urls() if url.isLocalFile()), None)
