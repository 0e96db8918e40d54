"""Starting Qt and the main window, with a one-line error if there is no display."""

import os
import signal
import sys
from pathlib import Path

from PySide6.QtCore import QMessageLogContext, Qt, QtMsgType, qInstallMessageHandler
from PySide6.QtWidgets import QApplication

from nearkin.app.window import MainWindow
from nearkin.runtime.errors import InputError

DISPLAY_VARIABLES = ("DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM")
# Each Qt event acquires the GIL many times. At the default interval of 5 ms, strokes would lag while kernels compile.
GIL_SWITCH_INTERVAL_SECONDS = 0.0002


def launch_app(model_path: Path | None, example_directory: Path | None) -> None:
    """Run the event loop until the window closes. If the model fails to load, close the window and raise the error."""
    application = QApplication.instance() or _create_application()
    window = MainWindow(model_path, example_directory)
    window.show()
    previous_interval = sys.getswitchinterval()
    sys.setswitchinterval(GIL_SWITCH_INTERVAL_SECONDS)
    # Qt's event loop would delay Python's SIGINT handler. Terminating loses nothing: examples are saved when taught.
    previous_handler = signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        application.exec()
    finally:
        signal.signal(signal.SIGINT, previous_handler)
        sys.setswitchinterval(previous_interval)
    if window.load_error:
        raise window.load_error
    if window.is_loading:
        os._exit(0)  # a running compilation or download would delay a normal exit


def _create_application() -> QApplication:
    if sys.platform not in ("win32", "darwin") and not any(map(os.environ.get, DISPLAY_VARIABLES)):
        raise InputError("draw needs a display, but DISPLAY is not set. Run it on a desktop, or use nearkin predict.")
    qInstallMessageHandler(_exit_on_fatal_message)
    application = QApplication(["nearkin"])
    qInstallMessageHandler(None)
    application.setStyle("Fusion")
    # Event compression would drop the points of a stroke that arrive while the main thread is busy.
    application.setAttribute(Qt.ApplicationAttribute.AA_CompressHighFrequencyEvents, False)
    return application


def _exit_on_fatal_message(message_type: QtMsgType, context: QMessageLogContext, message: str) -> None:
    """Qt would print a long diagnostic and abort, and an exception cannot propagate through it."""
    if message_type == QtMsgType.QtFatalMsg:
        variables = ", ".join(f"{name}={os.environ[name]}" for name in DISPLAY_VARIABLES if os.environ.get(name))
        remedy = "Check that the display is running and that Qt's libraries, such as libxcb-cursor0, are installed."
        print(f"nearkin: Qt could not open a display ({variables}). {remedy}", file=sys.stderr, flush=True)
        os._exit(1)
