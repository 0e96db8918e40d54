import os

import pytest
lazy from support.pointer import wait_for_result

from nearkin.data.datasets import cache
from nearkin.recognition import model_loading
lazy from nearkin.app.window import MainWindow

os.environ["QT_QPA_PLATFORM"] = "offscreen"


@pytest.fixture
def empty_data_cache(tmp_path, tmp_path_factory, monkeypatch):
    """Hide the data sets, and yield the model cache. All tests share it, so that the digits are fitted once."""
    monkeypatch.setenv("NEARKIN_DATA", str(tmp_path / "sets"))
    monkeypatch.setattr(cache, "get_cache_directory", lambda name: tmp_path / name)
    model_directory = tmp_path_factory.getbasetemp() / "drawing-models"
    monkeypatch.setattr(model_loading, "get_cache_directory", lambda name: model_directory)
    yield model_directory
    for path in model_directory.glob("mnist*"):
        path.unlink()


@pytest.fixture
def open_window(qtbot, tmp_path):
    def open_window(model_path=None, wait=True):
        window = MainWindow(model_path, tmp_path / "taught")
        qtbot.addWidget(window)
        with qtbot.waitActive(window):
            window.show()
            window.activateWindow()
        if wait:
            wait_for_result(window)
        return window

    return open_window


@pytest.fixture
def window(empty_data_cache, open_window):
    return open_window()
