"""Pixels, thresholding, deskewing, HOG and color histograms, against reference implementations."""

import gzip

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import ndimage
from sklearn.datasets import load_digits

from nearkin.features import HOG, Binarize, ColorHistogram, Deskew, Pixels
from nearkin.runtime.errors import InputError

DIGIT_IMAGES = load_digits().images[:20]
IDX_HEADER_SIZE = 16


def generate_noise(*shape):
    return np.random.default_rng(0).integers(0, 256, shape, np.uint8)


def pad_digits(row_margin, column_margin):
    return np.pad(DIGIT_IMAGES, [(0,), (row_margin,), (column_margin,)])


def test_hog_matches_opencv(shared):
    content = gzip.decompress((shared / "data/mnist/t10k-images-idx3-ubyte.gz").read_bytes())
    images = np.frombuffer(content, np.uint8, 100 * 28 * 28, IDX_HEADER_SIZE).reshape(100, 28, 28)
    expected = np.load(shared / "data/mnist/hog_first100_test.npy")
    assert_allclose(HOG().transform(images), expected, rtol=0, atol=0.001)


@pytest.mark.parametrize("bin_index", range(9))
def test_hog_assigns_a_linear_gradient_to_the_bin_of_its_direction(bin_index):
    angle = np.radians(20 * bin_index + 10)
    rows, columns = np.indices((28, 28))
    image = (50 + rows * np.sin(angle) + columns * np.cos(angle)) ** 2  # HOG takes square roots
    center_block = HOG().transform([image]).reshape(9, 4, 9)[4]
    assert_allclose(center_block, np.tile(0.5 * np.eye(9)[bin_index], (4, 1)), atol=0.005)


@pytest.mark.parametrize(
    ("shape", "column_count"), [((28, 28), 324), ((32, 32, 3), 576), ((8, 8), 324), ((64, 128), 756)]
)
def test_hog_cell_count_depends_on_the_image_size(shape, column_count):
    assert HOG().transform(generate_noise(2, *shape)).shape == (2, column_count)


def test_hog_uses_the_channel_with_the_largest_gradient():
    gray = generate_noise(3, 20, 20)
    color = np.stack([gray // 255, gray, np.zeros_like(gray)], axis=3)
    assert_allclose(HOG().transform(color), HOG().transform(gray))


def test_pixels_flattens_without_a_copy():
    images = generate_noise(3, 4, 5, 3)
    rows = Pixels().transform(images)
    assert rows.shape == (3, 60)
    assert np.shares_memory(rows, images)


def test_binarize_thresholds_at_the_midrange_or_an_explicit_value():
    assert Binarize().transform([[0, 7, 9, 16], [0, 100, 200, 255]]).tolist() == [[0, 0, 1, 1]] * 2
    assert Binarize(100).transform([[0, 100, 101]]).tolist() == [[0, 0, 1]]


def test_deskew_matches_the_affine_transform_from_the_moments():
    images = pad_digits(4, 4)
    for image, actual in zip(images, Deskew().transform(images), strict=True):
        coordinates = np.indices(image.shape).reshape(2, -1)
        covariance = np.cov(coordinates, aweights=image.ravel(), bias=True)
        shear = np.array([[1, 0], [covariance[0, 1] / covariance[0, 0], 1]])
        offset = ndimage.center_of_mass(image) - shear @ [7.5, 7.5]
        assert_allclose(actual, ndimage.affine_transform(image, shear, offset, order=1), atol=0.001)


def test_deskew_applies_one_transform_to_all_channels():
    def stack_channels(gray):
        return np.stack([gray, 255 - gray, np.full_like(gray, 7)], axis=3)

    gray = pad_digits(3, 1) * 15
    actual = Deskew().transform(stack_channels(gray).astype(np.uint8))
    assert_allclose(actual, stack_channels(Deskew().transform(gray)), atol=0.501)


def test_deskew_stays_in_bounds_when_the_moments_overflow():
    assert Deskew().transform(np.float32([[[3e38, -3e38], [3e38, -3e38]]])).shape == (1, 2, 2)


def test_deskew_is_invariant_to_polarity():
    images = pad_digits(2, 2)
    assert_allclose(16 - Deskew().transform(16 - images), Deskew().transform(images), atol=0.001)


def test_color_histogram_is_the_square_root_of_each_color_fraction():
    image = np.array([[[255, 0, 0]] * 3 + [[0, 0, 255]]], np.uint8)
    for variant in image, image / 255, image.astype(np.uint16) * 257:
        assert_allclose(ColorHistogram(2).transform([variant])[0] ** 2, [0, 0.25, 0, 0, 0.75, 0, 0, 0], rtol=1e-6)
    assert_allclose(ColorHistogram(3).transform([[[0.25]]]) ** 2, [[0.5, 0.5, 0]], rtol=1e-6)


@pytest.mark.parametrize(("channel_count", "subscripts"), [(3, "npr,npg,npb->nrgb"), (1, "npv->nv")])
def test_color_histogram_interpolates_linearly_between_bins(channel_count, subscripts):
    images = generate_noise(3, 31, 29, channel_count)
    positions = images.reshape(3, -1, channel_count, 1) / 255 * 4
    bin_weights = np.maximum(0, 1 - abs(positions - np.arange(5)))
    expected = np.einsum(subscripts, *np.moveaxis(bin_weights, 2, 0)) / (31 * 29)
    assert_allclose(ColorHistogram(5).transform(images) ** 2, expected.reshape(3, -1), atol=1e-6)


@pytest.mark.parametrize(
    ("transformer", "X", "message"),
    [
        (HOG(), generate_noise(3, 784), "Reshape flat rows"),
        (HOG(), [generate_noise(4, 4), generate_noise(5, 5)], "Resize the images"),
        (HOG(), [[[1.0]], [[np.nan]]], "Sample 1 contains NaN"),
        (HOG(cells=10**6), generate_noise(1, 8, 8), "cells must be an integer from 2 to 64, got 1000000"),
        (Binarize("half"), generate_noise(1, 8, 8), "threshold must be a number"),
    ],
)
def test_invalid_input_raises_an_error_that_names_the_cause(transformer, X, message):
    with pytest.raises(InputError, match=message):
        transformer.transform(X)
