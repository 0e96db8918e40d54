from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image, PngImagePlugin
from support.strokes import jitter_strokes, render_photo, render_strokes, write_text

import nearkin
from nearkin import InputError
from nearkin.data import open_model
from nearkin.recognition import user_examples
from nearkin.recognition.model_loading import LoadedModel, prepare_recognizer
from nearkin.recognition.recognizer import Recognizer
from nearkin.recognition.results import InputImage


def make_drawing(text, seed=0):
    return InputImage(render_strokes(jitter_strokes(write_text(text), seed, 0.02 / len(text))), is_drawn=True)


def restart_recognizer(model_path, directory):
    return prepare_recognizer(LoadedModel(open_model(model_path), ""), directory)


def get_vote_details(recognizer, image):
    [prediction] = recognizer.recognize_image(image).predictions
    return prediction.probabilities, [(neighbor.label, neighbor.distance) for neighbor in prediction.neighbors]


@pytest.mark.parametrize("symbol", "★△川#")
def test_one_example_adds_a_class_without_changing_digit_predictions(recognizer, tmp_path, symbol):
    numbers = [make_drawing(text) for text in [*"0123456789", "20", "365"]]
    expected_texts = [recognizer.recognize_image(number, as_line=True).text for number in numbers]
    recognizer.teach_example(make_drawing(symbol), symbol, tmp_path, as_line=True)
    for k in 1, 5, 50:
        recognizer.set_knn_params(k, "euclidean")
        for seed in 1, 2, 3:
            assert recognizer.recognize_image(make_drawing(symbol, seed), as_line=True).masked_text == symbol
    recognizer.set_knn_params(5, "euclidean")
    assert [recognizer.recognize_image(number, as_line=True).text for number in numbers] == expected_texts


def test_correction_applies_to_similar_drawings_under_another_metric(recognizer, tmp_path):
    recognizer.teach_example(make_drawing("0"), " 8 ", tmp_path)
    recognizer.set_knn_params(5, "manhattan")
    assert recognizer.recognize_image(make_drawing("0", 1)).text == "8"
    assert recognizer.capabilities.class_names == list("0123456789")


def test_teaching_the_same_drawing_again_replaces_its_label(recognizer, tmp_path):
    for label in "tsar", "star":
        recognizer.teach_example(make_drawing("★"), label, tmp_path)
    assert recognizer.recognize_image(make_drawing("★")).text == "star"
    assert "tsar" not in recognizer.capabilities.class_names
    assert len(list(tmp_path.iterdir())) == 1


def test_teaching_a_line_stores_only_its_misclassified_characters(recognizer, tmp_path):
    recognizer.teach_example(make_drawing("30★"), "308", tmp_path, as_line=True)
    assert [example.label for example in recognizer.examples] == ["8"]
    assert recognizer.recognize_image(make_drawing("★0", 1), as_line=True).text == "80"


def test_restart_reproduces_the_vote_and_deletion_reverts_it(recognizer, model_path, tmp_path):
    initial_details = get_vote_details(recognizer, make_drawing("★", 1))
    recognizer.teach_example(make_drawing("★"), "<b>../星", tmp_path)
    recognizer.teach_example(InputImage(render_photo(write_text("#"))), "007", tmp_path)
    restarted, warnings = restart_recognizer(model_path, tmp_path)
    assert not warnings
    assert [restarted.recognize_image(make_drawing(symbol, 1)).text for symbol in "★#"] == ["<b>../星", "007"]
    assert get_vote_details(restarted, make_drawing("★", 1)) == get_vote_details(recognizer, make_drawing("★", 1))
    restarted.delete_examples(restarted.examples[:1])
    assert restarted.recognize_image(make_drawing("#", 1)).text == "007"
    restarted.delete_examples(restarted.examples)
    assert get_vote_details(restarted, make_drawing("★", 1)) == initial_details
    assert not list(tmp_path.iterdir())


def test_two_windows_keep_each_others_examples(recognizer, model_path, tmp_path):
    other, _ = restart_recognizer(model_path, tmp_path)
    recognizer.teach_example(make_drawing("★"), "star", tmp_path)
    other.teach_example(make_drawing("#"), "hash", tmp_path)
    assert [example.label for example in user_examples.load_examples(tmp_path)[0]] == ["star", "hash"]


def test_corrupt_example_is_reported_and_retained_and_the_others_load(recognizer, model_path, tmp_path):
    recognizer.teach_example(make_drawing("★"), "star", tmp_path)
    (truncated_path := tmp_path / "truncated.png").write_bytes(recognizer.examples[0].path.read_bytes()[:150])
    (tmp_path / ".0123.part").write_bytes(b"partial write")
    restarted, [warning] = restart_recognizer(model_path, tmp_path)
    assert [example.label for example in restarted.examples] == ["star"]
    assert str(truncated_path) in warning
    assert truncated_path.exists()


def test_externally_edited_examples_do_not_prevent_loading(recognizer, model_path, tmp_path):
    for symbol in "★#":
        recognizer.teach_example(make_drawing(symbol), symbol, tmp_path)
    star, erased = recognizer.examples
    user_examples.write_example(replace(star, image=InputImage(np.dstack([star.image.pixels] * 3), is_drawn=True)))
    user_examples.write_example(replace(erased, image=InputImage(np.full((80, 80), 255, np.uint8), is_drawn=True)))
    restarted, [warning] = restart_recognizer(model_path, tmp_path)
    assert restarted.recognize_image(make_drawing("★", 1)).text == "★"
    assert str(erased.path) in warning


def test_the_documented_format_is_read(tmp_path):
    text = PngImagePlugin.PngInfo()
    pixels = make_drawing("★").pixels
    text.add_text("label", "star")
    text.add_text("kind", "drawing")
    Image.fromarray(pixels).save(tmp_path / "any.png", pnginfo=text)
    [example], invalid_paths = user_examples.load_examples(tmp_path)
    assert (example.label, example.image.is_drawn, invalid_paths) == ("star", True, [])
    assert_array_equal(example.image.pixels, pixels)


def test_example_that_cannot_be_stored_is_not_indexed(recognizer, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(OSError, match="file"):
        recognizer.teach_example(make_drawing("★"), "star", tmp_path / "file")
    for image, label in (
        (make_drawing("★"), " "),
        (make_drawing("★"), "x" * 61),
        (InputImage(np.full((9, 9), 255, np.uint8), is_drawn=True), "x"),
    ):
        with pytest.raises(InputError):
            recognizer.teach_example(image, label, tmp_path)
    assert not recognizer.examples
    assert len(recognizer.capabilities.class_names) == 10


@pytest.mark.parametrize("labels", [["cat", "dog"], [False, True], [1.0, 2.0], np.array([0, 255], np.uint8)])
def test_new_class_can_be_added_to_labels_of_any_type(tmp_path, labels):
    images = np.random.default_rng(0).integers(256, size=(2, 20, 20), dtype=np.uint8)
    nearkin.save(nearkin.KNeighborsClassifier(1).fit(images, labels), tmp_path / "model")
    recognizer = Recognizer(open_model(tmp_path / "model"))
    expected_texts = [recognizer.recognize_image(InputImage(pixels)).text for pixels in images]
    recognizer.teach_example(make_drawing("★"), "a long name", tmp_path / "taught")
    assert [recognizer.recognize_image(InputImage(pixels)).text for pixels in images] == expected_texts
    assert recognizer.recognize_image(make_drawing("★")).text == "a long name"


def test_each_model_path_has_its_own_directory(tmp_path):
    models = None, tmp_path / "a/model", tmp_path / "b/model", tmp_path / "a/../b/model"
    assert len({user_examples.get_default_directory(model) for model in models}) == 3
