import os
import shutil
import subprocess
import sys
import threading
import time
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
from support.strokes import (
    GLYPHS,
    jitter_strokes,
    render_strokes,
    write_text,
)

pytest.importorskip("pytestqt", reason="needs the extra app-test")

from PIL import Image
from support.commands import get_error_line
from support.pointer import draw_strokes, wait_for_result, wait_until
from support.sample_files import encode_idx

from nearkin.data import open_model
from nearkin.recognition import model_loading, user_examples

requires_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")


def write_small_mnist(directory):
    drawings = [
        render_strokes(jitter_strokes(write_text(str(index % 10)), index), pen_width=0.12) for index in range(200)
    ]
    images = 255 - np.array([Image.fromarray(drawing).resize((28, 28)) for drawing in drawings])
    directory.mkdir(parents=True)
    for part in "train", "t10k":
        (directory / f"{part}-images-idx3-ubyte").write_bytes(encode_idx(images))
        (directory / f"{part}-labels-idx1-ubyte").write_bytes(encode_idx(np.arange(200, dtype=np.uint8) % 10))


def start_app_process(*arguments, **variables):
    names = "DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM"
    environment = {name: value for name, value in os.environ.items() if name not in names} | variables
    command = [sys.executable, "-m", "nearkin", "draw", *arguments]
    return subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True)


def test_mnist_download_can_be_retried_and_keeps_user_examples(window, tmp_path, monkeypatch):
    draw_strokes(window, write_text("★"))
    window.examples_card.label_submitted.emit("star")
    assert window.download_banner.isVisible()
    assert "1,797" in window.status_label.text()
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as empty_server:
        threading.Thread(target=empty_server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv("NEARKIN_MIRROR", f"http://127.0.0.1:{empty_server.server_port}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        window.download_banner.action_button.click()
        wait_until(window.error_banner.isVisible)
        empty_server.shutdown()
    assert "could not be downloaded" in window.error_banner.message_label.text()
    assert wait_for_result(window) == "star"
    write_small_mnist(tmp_path / "sets/mnist")
    window.download_banner.action_button.click()
    wait_until(lambda: window.status_label.text() == "MNIST, 200 images")
    assert wait_for_result(window) == "star"
    assert not window.download_banner.isVisible()
    assert not window.error_banner.isVisible()


def test_local_mnist_is_used_and_its_model_is_cached_until_corrupt(empty_data_cache, tmp_path):
    write_small_mnist(tmp_path / "sets/mnist")
    assert model_loading.load_model(None).title == "MNIST, 200 images"
    [path] = empty_data_cache.glob("mnist*")
    modification_time = path.stat().st_mtime_ns
    assert not model_loading.load_model(None).offers_mnist
    assert path.stat().st_mtime_ns == modification_time
    path.write_bytes(b"corrupt")
    model_loading.load_model(None)
    assert len(open_model(path).metadata["pictures"]) == 200


def test_corrupt_mnist_falls_back_to_the_bundled_digits(empty_data_cache, tmp_path):
    write_small_mnist(tmp_path / "sets/mnist")
    (tmp_path / "sets/mnist/train-images-idx3-ubyte").write_bytes(b"\0\0\x08\x03")
    loaded = model_loading.load_model(None)
    assert loaded.title.startswith("Bundled digits")
    assert "train-images" in loaded.warnings[0]


def test_invalid_model_gives_a_one_line_error(qapp, tmp_path):
    assert "No such file" in get_error_line("draw", tmp_path / "model")
    (tmp_path / "model").write_text("words")
    assert "not a nearkin model" in get_error_line("draw", tmp_path / "model")


def test_missing_extra_gives_a_one_line_error(monkeypatch):
    monkeypatch.setitem(sys.modules, "PySide6.QtWidgets", None)
    assert "[app]" in get_error_line("draw")


def test_importing_the_window_loads_no_slow_library():
    script = "import sys, nearkin.app.window; print(sorted({'numba', 'pandas', 'sklearn'} & sys.modules.keys()))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"


@requires_linux
@pytest.mark.parametrize("variables", [{}, {"QT_QPA_PLATFORM": "none-such"}])
def test_missing_display_gives_a_one_line_error(variables):
    process = start_app_process(**variables)
    [line] = process.communicate(timeout=60)[1].splitlines()
    assert process.returncode == 1
    assert line.startswith("nearkin: ")
    assert "display" in line


@pytest.fixture
def display():
    if not (shutil.which("Xvfb") and shutil.which("xdotool")):
        pytest.skip("needs Xvfb and xdotool")
    command = ["Xvfb", "-displayfd", "1", "-screen", "0", "1280x800x24", "-nolisten", "tcp", "-noreset"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
        yield f":{server.stdout.readline().strip()}"
        server.terminate()


@requires_linux
def test_example_taught_in_an_x11_window_survives_sigkill(display, empty_data_cache, open_window, tmp_path):
    def run_xdotool(*arguments):
        environment = os.environ | {"DISPLAY": display}
        return subprocess.check_output(["xdotool", *map(str, arguments)], env=environment, text=True, timeout=60)

    with start_app_process("--taught", tmp_path / "taught", DISPLAY=display) as process:
        try:
            window_id = run_xdotool("search", "--sync", "--onlyvisible", "--name", "^nearkin$").strip()
            corners = 100 + 300 * np.array(GLYPHS["★"][0])
            points = np.hstack(np.linspace(corners[:-1], corners[1:], 20)).reshape(-1, 2).astype(int)
            moves = [argument for x, y in points for argument in ("mousemove", "-w", window_id, x, y)]
            run_xdotool("windowfocus", window_id, *moves[:5], "mousedown", 1, *moves, "mouseup", 1)
            run_xdotool("key", "ctrl+t", "type", "star")
            deadline = time.monotonic() + 120
            while (
                not user_examples.load_examples(tmp_path / "taught")[0]
                and time.monotonic() < deadline
                and process.poll() is None
            ):
                run_xdotool("key", "Return", "sleep", 0.2)  # takes effect once the model is loaded
        finally:
            process.kill()
    assert draw_strokes(open_window(), write_text("★")) == "star"
