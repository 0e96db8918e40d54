import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from scipy.spatial.distance import cdist
from sklearn.pipeline import make_pipeline
from support.commands import run_command
from support.strokes import jitter_strokes, make_scribble, render_photo, render_strokes, write_text

import nearkin
from nearkin import InputError
from nearkin.data import open_model
from nearkin.features import make_steps
from nearkin.recognition.model_loading import load_image
from nearkin.recognition.recognizer import Recognizer
from nearkin.recognition.results import InputImage
from nearkin.workflow.images.ink_style import InkStyle, crop_to_ink


def make_drawing(text):
    return InputImage(render_strokes(write_text(text)), is_drawn=True)


def fit_recognizer(tmp_path, data, *options):
    run_command("fit", data, *options, "-o", tmp_path / "model.nearkin")
    return Recognizer(open_model(tmp_path / "model.nearkin"))


@pytest.fixture(scope="module")
def image_directory(tmp_path_factory):
    """Light digits on black, 28 × 28 and off center, a directory for each class."""
    root = tmp_path_factory.mktemp("images")
    for digit in "037":
        (root / digit).mkdir()
        for seed in range(12):
            glyph = Image.fromarray(255 - render_strokes(jitter_strokes(write_text(digit), seed, 0.02), 20, 0.14))
            frame = Image.new("L", (28, 28))
            frame.paste(glyph, (14 - glyph.width // 2, 14 - glyph.height // 2))
            frame.save(root / digit / f"{seed}.png")
    return root


@pytest.mark.parametrize(("metric", "scipy_metric"), [("euclidean",) * 2, ("manhattan", "cityblock"), ("cosine",) * 2])
def test_neighbors_and_probabilities_match_brute_force(recognizer, model_path, metric, scipy_metric):
    digits = nearkin.read("digits")
    model = nearkin.load(model_path)
    recognizer.set_knn_params(9, metric)
    [prediction] = recognizer.recognize_image(make_drawing("9")).predictions
    query = model[1:-1].transform(prediction.preprocessed[None])
    [distances] = cdist(query, model[:-1].transform(digits.X), scipy_metric)
    indices = np.argsort(distances, kind="stable")[:9]
    assert_allclose([neighbor.distance for neighbor in prediction.neighbors], distances[indices], 1e-6)
    assert [neighbor.label for neighbor in prediction.neighbors] == list(map(str, digits.y[indices]))
    assert_allclose([neighbor.pixels for neighbor in prediction.neighbors], digits.X[indices] * (255 / 16), atol=0.5)
    assert_allclose(list(prediction.probabilities.values()), np.bincount(digits.y[indices], minlength=10) / 9)


def test_blank_images_have_no_predictions(recognizer):
    noise = np.random.default_rng(0).normal(180, 3, (200, 300)).astype(np.uint8)
    assert not recognizer.recognize_image(InputImage(np.full((9, 9), 255, np.uint8), is_drawn=True)).predictions
    assert not recognizer.recognize_image(InputImage(noise), as_line=True).predictions


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine"])
def test_scribbles_are_rejected_and_digits_are_not(recognizer, metric):
    recognizer.set_knn_params(5, metric)
    scribbles = [InputImage(render_strokes(make_scribble(seed)), is_drawn=True) for seed in range(20)]
    assert sum(recognizer.recognize_image(scribble).is_rejected for scribble in scribbles) >= 16
    assert not any(recognizer.recognize_image(make_drawing(digit)).is_rejected for digit in "0123456789")


def test_photo_gets_the_same_prediction_as_from_the_predict_command(recognizer, model_path, tmp_path):
    Image.fromarray(render_photo(write_text("6"))).save(path := tmp_path / "six.png")
    [prediction] = recognizer.recognize_image(load_image(path), as_line=True).predictions
    [record] = run_command("predict", model_path, path, "--json", "--explain").json
    assert prediction.label == str(record["label"]) == "6"
    assert prediction.neighbors[0].distance == pytest.approx(record["neighbours"][0]["distance"], rel=0.05)


@pytest.mark.parametrize("options", [(), ("--features", "hog"), ("--model", "bayes"), ("--model", "svm")])
def test_model_without_normalization_receives_ink_in_its_training_style(tmp_path, image_directory, options):
    recognizer = fit_recognizer(tmp_path, image_directory, *options)
    assert [recognizer.recognize_image(make_drawing(digit)).text for digit in "037"] == list("037")
    assert recognizer.recognize_image(InputImage(render_photo(write_text("730"))), as_line=True).text == "730"


def test_ink_style_sets_background_extent_and_stroke_width():
    expected = InkStyle(background=1.0, extent=0.5, stroke_width=0.2)
    pixels = expected.render_ink(1 - make_drawing("2").pixels / np.float32(255), (40, 40))
    actual = InkStyle.from_images(pixels[None])
    assert (actual.background, actual.extent, actual.stroke_width) == pytest.approx((1, 0.5, 0.2), abs=0.04)
    assert max(crop_to_ink(255 - pixels, 0.25).shape) == pytest.approx(len(pixels) / 2, abs=2)
    assert InkStyle.from_images(np.random.default_rng(0).integers(256, size=(9, 20, 20, 3))) is None


def test_drawing_has_the_ink_density_of_low_resolution_training_images(tmp_path):
    recognizer = fit_recognizer(tmp_path, "digits", "-k", 3)
    inputs = [recognizer.recognize_image(make_drawing(digit)).predictions[0].preprocessed for digit in "0123456789"]
    assert np.mean(inputs) / 255 == pytest.approx(nearkin.read("digits").X.mean() / 16, rel=0.2)


def test_a_tree_shows_its_path_and_cannot_be_taught(tmp_path, image_directory):
    recognizer = fit_recognizer(tmp_path, image_directory, "--model", "cart")
    [prediction] = recognizer.recognize_image(make_drawing("0")).predictions
    assert prediction.decision_path[0].startswith("pixel[")
    assert sum(prediction.probabilities.values()) == 1
    with pytest.raises(InputError, match="k-NN classifier"):
        recognizer.teach_example(make_drawing("0"), "o", tmp_path)


def test_regressor_of_color_images_predicts_the_mean_target(tmp_path):
    intensities = np.arange(0, 250, 10, dtype=np.uint8)
    images = np.broadcast_to(intensities[:, None, None, None], (25, 6, 8, 3))
    nearkin.save(nearkin.KNeighborsRegressor(2).fit(images, intensities / 4), tmp_path / "model")
    recognizer = Recognizer(open_model(tmp_path / "model"))
    [prediction] = recognizer.recognize_image(InputImage(np.full((30, 40), 104, np.uint8))).predictions
    assert (prediction.label, prediction.probabilities) == ("26.25", {})
    assert_array_equal(prediction.neighbors[0].pixels, images[10])


def test_model_without_thumbnails_still_lists_its_neighbors(tmp_path):
    digits = nearkin.read("digits")
    model = make_pipeline(*make_steps("handwriting"), nearkin.KNeighborsClassifierCV([3, 5])).fit(digits.X, digits.y)
    nearkin.save(model, tmp_path / "model", schema=digits.schema, metadata={"pictures": np.ones(3), "look": [1]})
    recognizer = Recognizer(open_model(tmp_path / "model"))
    recognizer.set_knn_params(3, "manhattan")
    [prediction] = recognizer.recognize_image(make_drawing("0")).predictions
    assert [(neighbor.label, neighbor.pixels) for neighbor in prediction.neighbors] == [("0", None)] * 3


def test_model_of_one_image_predicts_its_label(tmp_path):
    nearkin.save(nearkin.KNeighborsClassifier(5).fit(np.eye(20, dtype=np.uint8)[None] * 255, ["a"]), tmp_path / "model")
    assert (
        Recognizer(open_model(tmp_path / "model")).recognize_image(make_drawing("1"), as_line=True).masked_text == "a"
    )


def test_a_model_of_a_table_is_rejected(tmp_path):
    nearkin.save(nearkin.KNeighborsClassifier(1).fit([[0], [1]], [0, 1]), tmp_path / "model")
    with pytest.raises(InputError, match="not fitted on images"):
        Recognizer(open_model(tmp_path / "model"))
