import numpy as np
import pytest
from PIL import Image
from support.commands import get_error_line, run_command
from support.strokes import (
    GLYPHS,
    lay_out_glyphs,
    render_photo,
    render_strokes,
    write_text,
)

from nearkin.recognition.results import InputImage
from nearkin.recognition.segmentation import LineSegmenter

SLANT = np.array([[1, 0], [-0.35, 1]])


@pytest.mark.parametrize("text", ["4", "5", "11", "41", "007", "1234567890", "3.14", "-20", "-7", ".5"])
def test_line_is_recognized_when_drawn_slanted_or_photographed(recognizer, text):
    strokes = write_text(text, 0.18)
    images = [InputImage(render_strokes(each), True) for each in (strokes, [stroke @ SLANT for stroke in strokes])]
    images.append(InputImage(render_photo(strokes)))
    assert [recognizer.recognize_image(image, as_line=True).text for image in images] == [text] * 3


def test_a_comma_is_a_decimal_point_and_a_small_digit_is_a_digit(recognizer):
    comma = [[(0.08, 0.88), (0, 1.2)]]
    small = [np.array(GLYPHS["0"][0]) * 0.35 + 0.5]
    strokes = lay_out_glyphs([GLYPHS["3"], comma, GLYPHS["6"], small])
    assert recognizer.recognize_image(InputImage(render_strokes(strokes), True), as_line=True).text == "3.60"


def test_digit_of_disconnected_strokes_is_one_character(recognizer):
    four = [[(0.1, 0), (0, 0.55), (0.42, 0.55)], [(0.55, 0), (0.52, 1)]]
    image = InputImage(render_strokes(lay_out_glyphs([GLYPHS["3"], four, GLYPHS["5"]])), True)
    assert len(LineSegmenter(1 - image.pixels / 255)) == 4
    assert recognizer.recognize_image(image, as_line=True).text == "345"


def test_bounding_boxes_enclose_the_characters(recognizer):
    pixels = render_strokes(write_text("70"))
    left, right = (
        prediction.box for prediction in recognizer.recognize_image(InputImage(pixels, True), as_line=True).predictions
    )
    columns = np.flatnonzero((pixels < 255).any(0)) / pixels.shape[1]
    assert left[2] < right[0]
    assert (left[0], right[2]) == pytest.approx(columns[[0, -1]], abs=0.01)


def test_texture_is_one_segment():
    assert len(LineSegmenter(np.tile([1.0, 0.0], (50, 500)))) == 1


def test_predict_reads_numbers_on_request(model_path, tmp_path):
    for text in "007", "25.6":
        Image.fromarray(render_photo(write_text(text))).save(tmp_path / f"{text}.jpg")
    Image.new("L", (300, 80), 240).save(tmp_path / "blank.png")
    assert [row["label"] for row in run_command("predict", model_path, tmp_path, "--number").rows] == [
        "007",
        "25.6",
        "",
    ]
    assert len(run_command("predict", model_path, tmp_path / "007.jpg").rows[0]["label"]) == 1


def test_number_option_requires_a_character_model(tmp_path):
    np.savez(
        tmp_path / "noise.npz", X=np.random.default_rng(0).integers(256, size=(8, 9, 9), dtype=np.uint8), y=[0, 1] * 4
    )
    run_command("fit", tmp_path / "noise.npz", "-k", 1, "-o", tmp_path / "model")
    assert "model of characters" in get_error_line("predict", tmp_path / "model", tmp_path / "noise.npz", "--number")
