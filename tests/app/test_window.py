import threading

import pytest
from support.strokes import jitter_strokes, make_scribble, render_photo, write_text

pytest.importorskip("pytestqt", reason="needs the extra app-test")

from PIL import Image
from PySide6.QtCore import QEvent, QMimeData, QPoint, QPointF, Qt, QUrl
from PySide6.QtGui import QDropEvent, QHelpEvent, QImage
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QApplication, QFileDialog
from support.commands import run_command
from support.pointer import LEFT_BUTTON, draw_strokes, map_to_canvas, trace_stroke, wait_for_result, wait_until

from nearkin.recognition.recognizer import Recognizer


def press_keys(window, keys):
    QTest.keySequence(window, keys)
    return wait_for_result(window)


def submit_label(window, label):
    window.examples_card.label_input.setText(label)
    QTest.keyClick(window.examples_card.label_input, Qt.Key.Key_Return)
    return wait_for_result(window)


@pytest.fixture
def photo(tmp_path):
    Image.fromarray(render_photo(write_text("2065"))).save(tmp_path / "photo.jpg")
    return tmp_path / "photo.jpg"


def test_drawing_fills_every_view_and_clearing_empties_them(window):
    assert window.label_view.text == ""
    assert not any(window.probability_view.probabilities.values())
    assert draw_strokes(window, write_text("3")) == "3"
    assert max(window.probability_view.probabilities, key=window.probability_view.probabilities.get) == "3"
    assert len(window.probability_view.probabilities) == 10
    assert window.preprocessed_view.predictions[0].preprocessed.any()
    assert len(window.explanation_card.view.prediction.neighbors) == 5
    assert press_keys(window, "Esc") == ""
    assert window.explanation_card.view.prediction is None


def test_result_is_shown_before_the_pointer_is_released(window):
    trace_stroke(window.canvas, map_to_canvas(write_text("0"), window.canvas)[0], release=False)
    assert wait_for_result(window) == "0"


def test_result_is_invariant_to_drawing_size_and_window_size(window):
    assert [draw_strokes(window, write_text("6"), fill_fraction) for fill_fraction in (0.15, 0.5, 0.99)] == ["6"] * 3
    window.resize(820, 500)
    window.line_checkbox.click()
    assert wait_for_result(window) == "6"


def test_touch_events_draw(window):
    touch_device = QTest.createTouchDevice()
    points = map_to_canvas(write_text("0"), window.canvas)[0]
    points = [window.canvas.mapTo(window, point) for point in points]
    for action, point in ("press", points[0]), *(("move", point) for point in points[1:]), ("release", points[-1]):
        sequence = QTest.touchEvent(window.windowHandle(), touch_device, False)
        getattr(sequence, action)(0, point, window.windowHandle())
        sequence.commit()
    assert wait_for_result(window) == "0"


def test_undo_redo_and_clear_have_their_shortcuts(window):
    assert draw_strokes(window, write_text("30")) == "30"
    keys = "Ctrl+Z", "Ctrl+Shift+Z", "Del", "Ctrl+Z", "Ctrl+Z", "Ctrl+Y", "Ctrl+Z", "Ctrl+Z", "Ctrl+Z"
    assert [press_keys(window, key) for key in keys] == ["3", "30", "", "30", "3", "30", "3", "", ""]
    assert not window.undo_button.isEnabled()


def test_clearing_in_the_middle_of_a_stroke_ends_it(window):
    trace_stroke(window.canvas, [QPoint(50, 50), QPoint(90, 200)], release=False)
    press_keys(window, "Esc")
    QTest.mouseMove(window.canvas, QPoint(200, 200))
    QTest.mouseRelease(window.canvas, LEFT_BUTTON, pos=QPoint(200, 200))
    assert wait_for_result(window) == ""
    assert window.canvas.is_blank


def test_scribble_is_rejected(window):
    assert draw_strokes(window, make_scribble(1)) == "?"
    assert window.label_view.caption.startswith("Unsure")


def test_k_and_the_metric_change_the_neighbors(window):
    draw_strokes(window, write_text("3"))
    window.explanation_card.k_input.setValue(50)
    window.explanation_card.metric_input.setCurrentText("Cosine")
    wait_for_result(window)
    distances = [neighbor.distance for neighbor in window.explanation_card.view.prediction.neighbors]
    assert len(distances) == 50
    assert distances == sorted(distances)
    assert distances[-1] < 1
    view = window.explanation_card.view
    for y in range(0, view.height(), 5):
        if not view.toolTip():
            QApplication.sendEvent(view, QHelpEvent(QEvent.Type.ToolTip, QPoint(50 + y, y), QPoint()))
    assert view.toolTip().startswith("<b>3</b> at 0.")
    window.grab()  # pytest-qt fails a test if painting raises


def test_click_selects_the_character_to_explain(window):
    draw_strokes(window, write_text("306"))
    QTest.mouseClick(
        window.preprocessed_view, LEFT_BUTTON, pos=window.preprocessed_view.get_thumbnail_rects()[0].center().toPoint()
    )
    assert window.explanation_card.view.prediction.label == "3"
    QTest.keyClick(window.preprocessed_view, Qt.Key.Key_Right)
    assert window.explanation_card.view.prediction.label == "0"


def test_a_photo_can_be_opened_dropped_or_pasted(window, photo, monkeypatch):
    monkeypatch.setattr(QFileDialog, "getOpenFileName", lambda *_: (str(photo), ""))
    assert press_keys(window, "Ctrl+O") == "2065"
    assert press_keys(window, "Esc") == ""
    mime_data = QMimeData()
    mime_data.setUrls([QUrl.fromLocalFile(photo)])
    window.dropEvent(
        QDropEvent(QPointF(), Qt.DropAction.CopyAction, mime_data, LEFT_BUTTON, Qt.KeyboardModifier.NoModifier)
    )
    assert wait_for_result(window) == "2065"
    assert press_keys(window, "Esc") == ""
    QApplication.clipboard().setImage(QImage(photo))
    assert press_keys(window, "Ctrl+V") == "2065"
    QApplication.clipboard().clear()


def test_invalid_image_is_reported_and_the_drawing_is_retained(window, tmp_path):
    draw_strokes(window, write_text("3"))
    (tmp_path / "notes.png").write_text("words")
    window.worker.open_image(tmp_path / "notes.png")
    assert wait_for_result(window) == "3"
    assert "notes.png" in window.error_banner.message_label.text()
    assert window.error_banner.isVisible()
    QApplication.clipboard().clear()
    assert press_keys(window, "Ctrl+V") == "3"
    assert "no image" in window.error_banner.message_label.text()


def test_user_example_persists_across_windows_until_deleted(window, open_window):
    draw_strokes(window, write_text("★"))
    assert submit_label(window, "<b>star") == "<b>star"
    window.close()
    window = open_window()
    star = jitter_strokes(write_text("★"), 1, 0.02)
    assert draw_strokes(window, star) == "<b>star"
    assert window.examples_card.example_list.item(0).text() == "<b>star"
    window.examples_card.example_list.setCurrentRow(0)
    window.examples_card.example_list.setFocus()
    assert press_keys(window, "Del") == "?"
    assert not window.canvas.is_blank
    assert draw_strokes(open_window(), star) == "?"


def test_removed_examples_can_be_restored(window, open_window):
    for symbol in "★#△":
        draw_strokes(window, write_text(symbol))
        submit_label(window, symbol)
    window.examples_card.example_list.setFocus()
    window.examples_card.example_list.setCurrentRow(1)
    assert press_keys(window, "Del") == "△"
    window.examples_card.example_list.selectAll()
    assert press_keys(window, "Del") != "△"
    assert not window.examples_card.examples
    assert "Removed 3" in window.restore_banner.message_label.text()
    window.restore_banner.action_button.click()
    assert wait_for_result(window) == "△"
    assert not window.restore_banner.isVisible()
    assert [example.label for example in open_window().examples_card.examples] == list("△#★")


def test_closing_waits_until_an_example_is_written(window, tmp_path):
    draw_strokes(window, write_text("★"))
    window.examples_card.label_submitted.emit("star")
    window.close()
    assert len(list((tmp_path / "taught").glob("*.png"))) == 1


def test_canvas_accepts_strokes_while_the_worker_is_blocked(empty_data_cache, open_window, monkeypatch):
    can_continue = threading.Event()
    threads = set()
    recognize = Recognizer.recognize_image

    def recognize_when_released(*arguments, **options):
        threads.add(threading.current_thread())
        assert can_continue.wait(60)
        return recognize(*arguments, **options)

    monkeypatch.setattr(Recognizer, "recognize_image", recognize_when_released)
    window = open_window(wait=False)
    wait_until(lambda: threads)
    trace_stroke(window.canvas, map_to_canvas(write_text("0"), window.canvas)[0])
    assert window.busy_indicator.isVisible()
    assert window.label_view.text == ""
    can_continue.set()
    assert wait_for_result(window) == "0"
    assert threading.main_thread() not in threads


def test_a_tree_has_no_controls_for_neighbors(open_window, tmp_path):
    run_command("fit", "digits", "--model", "cart", "-o", tmp_path / "tree")
    window = open_window(tmp_path / "tree")
    assert draw_strokes(window, write_text("0")).isdigit()
    assert window.explanation_card.view.prediction.decision_path
    assert not window.explanation_card.k_input.isVisible()
    assert not window.examples_card.isVisible()
    window.grab()
