"""The background thread that owns the recognizer, so that the window never blocks. Slow imports also run on it."""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from queue import SimpleQueue

import numpy as np
from PySide6.QtCore import QObject, Signal, SignalInstance

from nearkin.recognition.results import InputImage
from nearkin.runtime.errors import InputError, MissingExtraError
from nearkin.workflow.background import run_in_background
lazy from nearkin.recognition.model_loading import (
    LoadedModel,
    load_default_model,
    load_image,
    load_model,
    prepare_recognizer,
)
lazy from nearkin.recognition.recognizer import Recognizer
lazy from nearkin.recognition.user_examples import UserExample, get_default_directory


class RecognitionWorker(QObject):
    """Runs jobs in submission order, and reports through signals. Only the latest recognition request is run."""

    model_loaded = Signal(str, bool, object)  # title, whether to offer MNIST, ModelCapabilities
    load_failed = Signal(object)  # the exception
    download_failed = Signal(str)
    image_loaded = Signal(object)  # InputImage
    result_ready = Signal(int, object, float)  # request id, RecognitionResult or None, seconds
    examples_changed = Signal(object)  # the list of all UserExamples
    progress_logged = Signal(str)
    error_occurred = Signal(str)
    job_finished = Signal()  # after the job's other signals
    _download_finished = Signal(object)  # LoadedModel

    def __init__(self, model_path: Path | None, example_directory: Path | None) -> None:
        super().__init__()
        self.latest_request_id = 0
        self.pending_job_count = 0
        self._recognizer: Recognizer  # set by the first job
        self._model_path = model_path
        self._example_directory = example_directory
        self._jobs: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self._thread = threading.Thread(target=self._run_jobs, name="nearkin draw", daemon=True)
        self._log_handler = _CallbackHandler(partial(self._emit_signal, self.progress_logged))
        self._has_modified_examples = False
        self.job_finished.connect(self._count_finished_job)
        self._download_finished.connect(self._submit_downloaded_model)

    def start(self) -> None:
        logging.getLogger("nearkin").addHandler(self._log_handler)
        self._submit_job(self._load_initial_model)
        self._thread.start()

    def stop(self) -> None:
        """Wait for the pending jobs only if one of them may write or delete a user example."""
        logging.getLogger("nearkin").removeHandler(self._log_handler)
        self.cancel_request()
        self._jobs.put(None)
        if self._has_modified_examples:
            self._thread.join()

    def cancel_request(self) -> None:
        self.latest_request_id += 1

    def request_recognition(self, image: InputImage, as_line: bool) -> None:
        self.cancel_request()
        self._submit_job(partial(self._run_recognition, self.latest_request_id, image, as_line))

    def open_image(self, source: Path | np.ndarray) -> None:
        self._submit_job(lambda: self._emit_signal(self.image_loaded, load_image(source)))

    def set_knn_params(self, k: int, metric: str) -> None:
        self._submit_job(lambda: self._recognizer.set_knn_params(k, metric))

    def teach_example(self, image: InputImage, text: str, as_line: bool) -> None:
        self._submit_example_change(lambda: self._recognizer.teach_example(image, text, self._get_directory(), as_line))

    def delete_examples(self, examples: list[UserExample]) -> None:
        self._submit_example_change(lambda: self._recognizer.delete_examples(examples))

    def restore_examples(self, examples: list[UserExample]) -> None:
        self._submit_example_change(lambda: self._recognizer.restore_examples(examples))

    def download_mnist(self) -> None:
        """Download and fit on another thread, so that the current model keeps serving requests."""
        run_in_background(self._load_mnist)

    def _submit_job(self, job: Callable[[], None]) -> None:
        self.pending_job_count += 1
        self._jobs.put(job)

    def _submit_example_change(self, change_examples: Callable[[], None]) -> None:
        def run_change() -> None:
            try:
                change_examples()
            finally:
                self._emit_signal(self.examples_changed, self._recognizer.examples)

        self._has_modified_examples = True
        self._submit_job(run_change)

    def _submit_downloaded_model(self, model: object) -> None:
        def switch_model() -> None:
            assert isinstance(model, LoadedModel)
            try:
                self._activate_model(model)
            except Exception as error:
                self._emit_signal(self.download_failed, _format_error(error))

        self._submit_job(switch_model)

    def _count_finished_job(self) -> None:
        self.pending_job_count -= 1

    def _run_jobs(self) -> None:
        while job := self._jobs.get():
            try:
                job()
            except Exception as error:
                self._emit_signal(self.error_occurred, _format_error(error))
            self._emit_signal(self.job_finished)

    def _emit_signal(self, signal: SignalInstance, *values: object) -> None:
        with suppress(RuntimeError):  # the window has been destroyed
            signal.emit(*values)

    def _get_directory(self) -> Path:
        return self._example_directory or get_default_directory(self._model_path)

    def _load_initial_model(self) -> None:
        try:
            self._activate_model(load_model(self._model_path))
        except Exception as error:
            self._emit_signal(self.load_failed, error)

    def _load_mnist(self) -> None:
        try:
            self._emit_signal(self._download_finished, load_default_model("mnist"))
        except Exception as error:
            self._emit_signal(self.download_failed, _format_error(error))

    def _activate_model(self, model: LoadedModel) -> None:
        self._recognizer, warnings = prepare_recognizer(model, self._get_directory())
        self._emit_signal(self.model_loaded, model.title, model.offers_mnist, self._recognizer.capabilities)
        self._emit_signal(self.examples_changed, self._recognizer.examples)
        if warnings:
            self._emit_signal(self.error_occurred, " ".join(warnings))

    def _run_recognition(self, request_id: int, image: InputImage, as_line: bool) -> None:
        if request_id != self.latest_request_id:
            return
        start_time = time.perf_counter()
        result = None
        try:
            result = self._recognizer.recognize_image(image, as_line)
        finally:  # after an error, None clears the previous result
            self._emit_signal(self.result_ready, request_id, result, time.perf_counter() - start_time)


class _CallbackHandler(logging.Handler):
    def __init__(self, callback: Callable[[str], None]) -> None:
        super().__init__()
        self._callback = callback

    def emit(self, record: logging.LogRecord) -> None:
        self._callback(record.getMessage())


def _format_error(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    return str(error) if isinstance(error, InputError | MissingExtraError) else f"{type(error).__name__}: {error}"
