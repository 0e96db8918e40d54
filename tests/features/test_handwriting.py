"""The handwriting features of a character are nearly invariant to how it was written and captured."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis.extra.numpy import array_shapes, arrays
from PIL import Image
from scipy import ndimage
from support.scenes import SCENES, render_chalk, render_dim_noisy, render_frame, render_shadow, render_side_light
from support.strokes import jitter_strokes, render_strokes, write_text

from nearkin.features import NormalizeInk, StrokeDirections, find_ink
from nearkin.features.handwriting.filters import apply_closing, compute_quantile

DIGIT_STROKES = [jitter_strokes(write_text(digit), seed=0) for digit in "0123456789"]
DIGIT_IMAGES = [
    render_strokes(strokes, pen_width=pen_width)
    for strokes, pen_width in zip(DIGIT_STROKES, [0.04, 0.09] * 5, strict=True)
]


def compute_stroke_features(images):
    return StrokeDirections().transform(NormalizeInk().transform(images)).astype(float)


def assert_nearest_to_own_digit(images):
    differences = compute_stroke_features(images)[:, None] - compute_stroke_features(DIGIT_IMAGES)
    distances = np.linalg.norm(differences, axis=2)
    nearest_other_distances = np.where(np.eye(len(distances)), np.inf, distances).min(axis=1)
    np.testing.assert_array_less(distances.diagonal() / nearest_other_distances, 0.65)


def compute_segmentation_error(ink, clean_image):
    """Return the number of misclassified pixels, relative to the number of stroke pixels."""
    expected_mask = clean_image < 128
    return np.count_nonzero((ink > 0.5) != expected_mask) / np.count_nonzero(expected_mask)


@pytest.mark.parametrize("render_scene", SCENES, ids=lambda function: function.__name__)
def test_features_are_nearly_invariant_to_the_scene(render_scene):
    rng = np.random.default_rng(0)
    assert_nearest_to_own_digit([render_scene(image, rng) for image in DIGIT_IMAGES])


@pytest.mark.parametrize(
    ("height", "pen_width", "slant"), [(20, 0.1, 0), (700, 0.01, 0), (100, 0.16, 0), (100, 0.06, 0.35)]
)
def test_features_are_nearly_invariant_to_size_stroke_width_and_slant(height, pen_width, slant):
    shear = np.array([[1, 0], [-slant, 1]])
    slanted_digits = [[stroke @ shear for stroke in strokes] for strokes in DIGIT_STROKES]
    assert_nearest_to_own_digit([render_strokes(strokes, height, pen_width) for strokes in slanted_digits])


def test_normalized_character_is_light_centered_and_upright():
    [image] = NormalizeInk().transform([render_strokes([np.array([[0.3, 0], [0, 1.0]])])])
    assert image.shape == (32, 32)
    assert image.max() > 240
    assert not image[[0, -1]].any()
    np.testing.assert_allclose(ndimage.center_of_mass(image), 15.5, atol=0.3)
    _, top_center_x = ndimage.center_of_mass(image[:16])
    _, bottom_center_x = ndimage.center_of_mass(image[16:])
    assert abs(top_center_x - bottom_center_x) < 1


def test_normalized_character_is_invariant_to_dtype_and_pillow_mode():
    image = DIGIT_IMAGES[3]
    pillow_images = [Image.fromarray(image).convert(mode) for mode in ("RGB", "RGBA", "P", "LA")]
    actual = NormalizeInk().transform([image / 255, image.astype(np.uint16) * 257, *pillow_images])
    assert abs(actual.astype(int) - NormalizeInk().transform([image])).max() <= 2


@pytest.mark.parametrize("render_scene", [render_chalk, render_dim_noisy, render_shadow, render_side_light])
def test_blank_paper_has_no_ink(render_scene):
    rng = np.random.default_rng(0)
    images = [render_scene(np.full((160, 120), 255), rng) for _ in range(3)]
    assert not NormalizeInk().transform(images).any()


def test_find_ink_keeps_every_character_of_a_line_and_removes_the_frame():
    image = render_strokes(write_text("81.70"), height=400, pen_width=0.05)
    ink = find_ink(render_frame(image, np.random.default_rng(0)))
    _, component_count = ndimage.label(ink > 0.5)
    assert ink.shape == image.shape
    assert component_count == 5
    assert compute_segmentation_error(ink, image) < 0.15


@pytest.mark.parametrize("text", ["5345", "641", "1071"])
def test_find_ink_keeps_both_ends_of_a_tightly_cropped_line(text):
    image = render_strokes(write_text(text))[24:-24, 24:-24]
    assert compute_segmentation_error(find_ink(image), image) < 0.1


@pytest.mark.parametrize(
    "strokes",
    [
        [[(0, 0), (1, 0), (1, 1), (0, 1), (0, 0)]],
        [[(0, 0.5), (1, 0.5)], [(0.5, 0), (0.5, 1)]],
        [[(0, 0), (1, 0)], [(0.5, 0), (0.5, 1)]],
        [[(0, 0), (0, 1), (0.7, 1)]],
        [[(0, 0), (1, 0)], [(0, 0.4), (1, 0.4)]],
        [[(0, 0.35), (0, 1)], [(0, 0), (0, 0.02)]],
    ],
    ids=list("□+TL=i"),
)
def test_characters_of_straight_lines_are_not_removed_as_clutter(strokes):
    image = render_strokes([np.array(stroke, float) for stroke in strokes])
    [bounds] = ndimage.find_objects((image < 128).view(np.uint8))
    cropped_image = np.pad(image[bounds], 3, constant_values=255)
    assert compute_segmentation_error(find_ink(image), image) < 0.15
    assert compute_segmentation_error(find_ink(cropped_image), cropped_image) < 0.15


def test_a_long_stroke_inside_a_faint_band_is_not_removed_as_a_ruled_line():
    image = np.full((40, 70), 200.0)
    image[:, 30:48] -= 14
    for segment_of_nine in np.s_[9:39, 40:42], np.s_[9:11, 33:42], np.s_[9:18, 33:35], np.s_[16:18, 33:42]:
        image[segment_of_nine] = 80
    assert find_ink(image)[20:38, 40:42].min() > 0.5


@settings(max_examples=60)
@given(arrays(np.uint8, array_shapes(min_dims=2, max_dims=2, max_side=70)))
def test_ink_of_any_image_is_between_0_and_1(image):
    ink = find_ink(image)
    assert ink.shape == image.shape
    assert ink.dtype == np.float32
    assert ((ink >= 0) & (ink <= 1)).all()
    assert NormalizeInk().transform([image]).any() == ink.any()


def test_closing_removes_a_dark_border_only_with_symmetric_padding():
    plane = np.float32([[0, 9, 9, 9, 9, 0, 9, 9, 9, 9]])
    assert apply_closing(plane, 5, "symmetric").tolist() == [[9] * 10]
    assert apply_closing(plane, 5).tolist() == [[0] + [9] * 9]


@pytest.mark.parametrize("value_count", [1, 2, 11, 500])
@pytest.mark.parametrize("fraction", [0, 0.2, 0.5, 0.85, 1])
def test_quantile_matches_numpy(value_count, fraction):
    values = np.random.default_rng(0).normal(size=(1, value_count))
    assert compute_quantile(values, fraction) == pytest.approx(np.quantile(values, fraction))


def test_stroke_directions_distinguish_rising_and_falling_edges():
    image = np.zeros((32, 32))
    image[:, 16:] = 1
    rising, falling = StrokeDirections().transform([image, 1 - image]).reshape(2, 36, 12).sum(axis=1)
    # Each gradient lies on the boundary between two of the 12 bins.
    assert np.flatnonzero(rising).tolist() == [0, 11]
    assert np.flatnonzero(falling).tolist() == [5, 6]


def test_back_slant_tolerance_keeps_a_slight_leftward_slant_and_no_other():
    def measure_slant(slant, tolerance):
        image = render_strokes([np.array([[0, 0], [slant, 1.0]])])
        [normalized] = NormalizeInk(back_slant_tolerance=tolerance).transform([image])
        coordinates = np.indices(normalized.shape).reshape(2, -1)
        covariance = np.cov(coordinates, aweights=normalized.ravel())
        return covariance[0, 1] / covariance[0, 0]

    assert measure_slant(0.15, tolerance=0) < 0.05
    assert measure_slant(0.15, tolerance=0.15) > 0.15
    assert measure_slant(-0.3, tolerance=0.15) == measure_slant(-0.3, tolerance=0)
