"""Feature expressions, and the properties that all image features have."""

import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_digits
from sklearn.pipeline import make_pipeline

import nearkin
from nearkin import features
from nearkin.features import (
    describe_features,
    get_candidate_features,
    get_decode_size,
    make_steps,
    requires_fit,
    requires_labels,
    requires_text,
)
from nearkin.runtime.errors import InputError

DIGITS = load_digits()
SEPARATELY_TESTED_NAMES = {"dinov2", "sentence", "tfidf", "learned"}
EXPRESSIONS = [
    *(name for name in describe_features() if name not in SEPARATELY_TESTED_NAMES),
    "(deskew,hog)+color,pca:5",
]


def fit_expression(expression, X, y):
    steps = make_steps(expression)
    for step in steps:
        X = step.fit_transform(X, y)
    return steps, X


def apply_steps(steps, X):
    for step in steps:
        X = step.transform(X)
    return X


def test_commas_chain_steps_and_colons_pass_arguments():
    assert repr(make_steps(" Deskew , hog:5, pca:100 ")) == "[Deskew(), HOG(cells=5), PCA(n_components=100)]"
    assert repr(make_steps("binary:127")) == "[Binarize(threshold=127), Pixels()]"


def test_concatenated_parts_have_equal_total_variance():
    _, rows = fit_expression("hog+pixels", DIGITS.images[:100], None)
    assert rows.shape == (100, 324 + 64)
    assert_allclose([rows[:, :324].var(axis=0).sum(), rows[:, 324:].var(axis=0).sum()], 1, rtol=1e-4)


@pytest.mark.parametrize(
    ("expression", "input_type", "message"),
    [
        ("hogg", "images", "Did you mean hog"),
        ("", "images", "expected a name at the end"),
        ("hog,,pca", "images", 'expected a name before ","'),
        ("(hog", "images", r"expected '\)'"),
        ("hog)", "images", r'expected a comma or a plus sign before "\)"'),
        ("pca:many", "images", '"many" is not a valid argument for pca'),
        ("deskew:3", "images", "deskew takes no argument"),
        ("(" * 50 + "hog" + ")" * 50, "images", "parentheses may nest"),
        ("unit," * 300, "vectors", "at most 1,000 characters"),
        ("hog,deskew", "images", "deskew requires images, but its input is numeric rows"),
        ("hog", "text", "hog requires images, but its input is text"),
        ("tfidf", "vectors", "tfidf requires text, but its input is numeric rows"),
        ("pca", "text", "put tfidf or sentence before it"),
        ("tfidf,lda", "text", "put pca before it"),
        ("tfidf+sentence,standardize", "text", "put pca before it"),
        ("hog", "audio", "input_type must be one of"),
    ],
)
def test_an_invalid_expression_raises_an_error_that_names_the_cause(expression, input_type, message):
    with pytest.raises(InputError, match=message):
        make_steps(expression, input_type)


def test_steps_declare_whether_they_require_fitting_and_labels():
    steps = make_steps("hog,pca+unit,pca+lda,lda")
    assert [requires_fit(step) for step in steps] == [False, True, True, True]
    assert [requires_labels(step) for step in steps] == [False, False, True, True]


@pytest.mark.parametrize(
    ("expression", "expected"), [("tfidf,pca", True), ("(sentence,unit)+tfidf", True), ("hog,pca", False)]
)
def test_requires_text_inspects_the_first_steps(expression, expected):
    assert requires_text(expression) == expected


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("handwriting", 256),
        ("ink,hog", 256),
        ("dinov2", 224),
        ("(ink,hog)+dinov2,pca", 256),
        ("hog", None),
        ("handwriting+hog", None),
    ],
)
def test_decode_size_is_set_only_if_all_first_steps_accept_mixed_shapes(expression, expected):
    assert get_decode_size(expression) == expected


def test_device_is_passed_to_nested_pretrained_steps():
    [union, _] = make_steps("dinov2+hog,pca", device="cuda")
    assert union.get_params()["part1__dinov2__device"] == "cuda"


def test_candidate_features_depend_on_color_and_image_count():
    assert "hog+color" in get_candidate_features((32, 32, 3), 100)
    assert "hog+color" not in get_candidate_features((28, 28), 100)
    assert "handwriting" not in get_candidate_features((32, 32, 3), 50_000)


@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_features_are_invariant_to_batch_size_and_to_saving(expression, tmp_path):
    X = DIGITS.images[:80]
    y = DIGITS.target[:80]
    steps, rows = fit_expression(expression, X, y)
    single_rows = [apply_steps(steps, image[None]) for image in X[:5]]
    assert_allclose(np.vstack(single_rows), rows[:5], atol=1e-6)
    assert apply_steps(steps, X[:0]).shape == (0, rows.shape[1])

    nearkin.save(make_pipeline(*steps, nearkin.KNeighborsClassifier(1).fit(rows, y)), tmp_path / "model.nearkin")
    loaded_steps = [step for _, step in nearkin.load(tmp_path / "model.nearkin").steps[:-1]]
    new_images = DIGITS.images[80:90]
    assert_array_equal(apply_steps(loaded_steps, new_images), apply_steps(steps, new_images))


@pytest.mark.parametrize("expression", EXPRESSIONS)
@pytest.mark.parametrize("shape", [(28, 28), (1, 1), (2, 70, 3), (45, 37, 3)])
def test_features_are_finite_for_blank_images_and_any_shape(expression, shape):
    X = np.random.default_rng(0).integers(0, 256, (8, *shape), np.uint8)
    X[0] = 0
    X[1] = 255
    y = np.arange(8) % 2
    _, rows = fit_expression(expression, X, y)
    assert np.isfinite(rows).all()
    if expression != "lda":  # it rejects constant rows
        _, rows = fit_expression(expression, np.zeros_like(X), y)
        assert np.isfinite(rows).all()


@pytest.mark.parametrize("name", ["HOG", "Deskew", "ColorHistogram", "NormalizeInk", "StrokeDirections", "Patches"])
def test_features_are_invariant_to_thread_count(name):
    X = np.kron(DIGITS.images[:600], np.ones((4, 4))).astype(np.uint8) * 15
    transformer_class = getattr(features, name)
    assert_array_equal(transformer_class(n_jobs=1).transform(X), transformer_class(n_jobs=2).transform(X))


def test_building_pretrained_steps_imports_no_network_library():
    program = (
        "import sys; from nearkin.features import make_steps; make_steps('dinov2'); make_steps('sentence', 'text');"
        "print({'torch', 'transformers', 'sentence_transformers'} & sys.modules.keys())"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "set()"


@pytest.mark.parametrize(("extra", "input_type"), [("dinov2", "images"), ("sentence", "text")])
def test_a_missing_extra_raises_an_error_with_the_install_command(extra, input_type, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    [encoder] = make_steps(f"{extra}:a/model", input_type)
    with pytest.raises(ImportError, match=rf"pip install .*\[{extra}\]"):
        encoder.fit([])
