"""The accuracy of the handwriting preset on other writers, and its synthetic digit styles."""

import json

import numpy as np
import pytest
from PIL import Image
from sklearn.datasets import load_digits
from sklearn.pipeline import make_pipeline
from support.strokes import jitter_strokes, render_strokes

import nearkin
from nearkin.features import Discriminants, make_steps

DIGITS = load_digits()


def compute_stroke_rows(images):
    return make_pipeline(*make_steps("handwriting")[:-1]).fit_transform(images)


def fit_handwriting_model(X, y):
    return make_pipeline(*make_steps("handwriting"), nearkin.KNeighborsClassifier()).fit(X, y)


def render_chars74k(shared):
    samples_by_digit = json.loads((shared / "data/handwriting/chars74k_strokes.json").read_text())
    images = []
    labels = []
    for digit, samples in samples_by_digit.items():
        for sample in samples:
            strokes = [np.array(stroke, float) for stroke in sample]
            extent = np.ptp(np.vstack(strokes), axis=0).max()
            images.append(render_strokes([stroke / extent for stroke in strokes], height=60))
            labels.append(int(digit))
    return images, labels


def read_labeled_images(paths):
    return [np.asarray(Image.open(path).convert("RGB")) for path in paths], [int(path.parent.name) for path in paths]


def test_a_model_of_the_bundled_digits_classifies_pen_strokes(shared):
    assert fit_handwriting_model(DIGITS.images, DIGITS.target).score(*render_chars74k(shared)) >= 0.98


def test_a_model_of_10000_mnist_digits_classifies_drawings_and_photos(dataset_directory, shared):
    mnist = nearkin.read(dataset_directory / "mnist")
    model = fit_handwriting_model(mnist.X[:10_000], mnist.y[:10_000])
    assert model.score(mnist.test.X[:3000], mnist.test.y[:3000]) > 0.99
    for writer in "drawn-a", "drawn-b", "drawn-c", "small", "photos":
        paths = sorted((shared / "data/handwriting" / writer).glob("*/*"))[::3]
        assert model.score(*read_labeled_images(paths)) >= 0.94, writer
    assert model.score(*read_labeled_images(sorted((shared / "failing/digits").glob("*/*")))) == 1


@pytest.mark.parametrize("label_names", [list(range(10)), list("jihgfedcba")])
def test_styles_that_the_training_set_lacks_are_classified_under_any_label_names(label_names):
    labels = np.array(label_names)
    model = fit_handwriting_model(DIGITS.images, labels[DIGITS.target])
    long_flag_one = np.array([(0, 0.45), (0.45, 0), (0.42, 1)])
    square_six = np.array([(0.5, 0), (0, 0), (0, 1), (0.52, 1), (0.52, 0.55), (0, 0.55)])
    for digit, stroke in (1, long_flag_one), (6, square_six):
        images = [render_strokes(jitter_strokes([stroke], seed, 0.02), pen_width=0.03 + seed / 80) for seed in range(8)]
        assert model.predict(images).tolist() == [labels[digit]] * 8


def test_synthetic_digits_are_not_added_to_the_output():
    rows = compute_stroke_rows(DIGITS.images[:300])
    discriminants = Discriminants(digit_styles=True)
    output = discriminants.fit_transform(rows, DIGITS.target[:300])
    assert len(discriminants.landmarks_) > 300
    np.testing.assert_allclose(output, discriminants.transform(rows), atol=1e-6)


@pytest.mark.parametrize(
    ("X", "y"),
    [
        pytest.param(np.rot90(DIGITS.images[:300], axes=(1, 2)), DIGITS.target[:300], id="other characters"),
        pytest.param(DIGITS.images[:300], np.arange(300) // 30, id="labels unrelated to the digits"),
        pytest.param(DIGITS.images[:300], DIGITS.target[:300] % 5, id="five classes"),
    ],
)
def test_digit_styles_has_no_effect_unless_the_classes_are_the_ten_digits(X, y):
    rows = compute_stroke_rows(X)
    expected = Discriminants().fit_transform(rows, y)
    np.testing.assert_array_equal(Discriminants(digit_styles=True).fit_transform(rows, y), expected)


def test_digit_styles_has_no_effect_on_other_features():
    X = DIGITS.data[:300]
    y = DIGITS.target[:300]
    np.testing.assert_array_equal(
        Discriminants(digit_styles=True).fit_transform(X, y), Discriminants().fit_transform(X, y)
    )
