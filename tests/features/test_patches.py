"""Pooled filter responses, and the patches preset."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from sklearn.pipeline import make_pipeline

import nearkin
from nearkin.features import Patches, make_steps
from nearkin.features.images.filter_bank import build_filter_bank
from nearkin.features.images.patches import compute_pool_weights, compute_pooled_responses


def build_patches_model():
    return make_pipeline(*make_steps("patches"), nearkin.KNeighborsClassifier())


@pytest.mark.parametrize("channel_count", [1, 3])
def test_responses_match_a_direct_convolution(channel_count):
    planes = np.random.default_rng(0).uniform(-0.5, 0.5, (1, channel_count, 18, 25)).astype(np.float32)
    basis, filters = build_filter_bank(channel_count, 2)
    pool_weights = compute_pool_weights(3)
    [actual] = compute_pooled_responses(planes, basis, filters, pool_weights)
    windows = sliding_window_view(planes[0], (5, 5), axis=(1, 2))
    for flip_index, patches in enumerate([windows, windows[..., ::-1]]):
        coefficients = np.einsum("cyxrs,tcrs->yxt", patches, basis)
        norms = np.linalg.norm(coefficients, axis=2)[..., None, None]
        products = np.einsum("yxt,gtl->yxgl", coefficients, filters.reshape(2, 24, 64))
        for sign_index, sign in enumerate([1, -1]):
            responses = np.maximum(sign * products - 0.15 * norms, 0) / np.sqrt(norms + 0.2)
            cell_means = responses.reshape(7, 2, 7, 3, 2, 64).mean(axis=(1, 3))
            expected = np.einsum("ay,bx,yxgl->gabl", pool_weights, pool_weights, cell_means)
            np.testing.assert_allclose(actual[..., flip_index, sign_index, :], expected, atol=1e-5)


def test_most_values_are_invariant_to_a_horizontal_flip():
    images = np.random.default_rng(0).integers(0, 256, (3, 32, 32, 3), np.uint8)
    original = Patches().transform(images).astype(int)
    flipped = Patches().transform(images[:, :, ::-1])
    assert original.shape == (3, 6192)
    assert 0.85 < (abs(original - flipped) <= 1).mean() < 0.99


def test_a_large_image_is_nearest_to_its_own_thumbnail():
    thumbnails = np.random.default_rng(0).random((4, 4, 4, 3)).repeat(8, axis=1).repeat(8, axis=2)
    large_images = (thumbnails.repeat(5, axis=1).repeat(5, axis=2) * 255).astype(np.uint8)
    differences = Patches().transform(large_images)[:, None].astype(float) - Patches().transform(thumbnails)
    distances = np.linalg.norm(differences, axis=2)
    assert (distances.diagonal() < 0.5 * np.sort(distances)[:, 1]).all()


def test_preset_distinguishes_a_shape_from_its_horizontal_flip():
    rng = np.random.default_rng(0)
    y = np.arange(120) % 2
    images = rng.normal(100, 20, (120, 32, 32, 3))
    triangles = [np.tri(14), np.fliplr(np.tri(14))]
    for image, (row, column), label in zip(images, rng.integers(2, 16, (120, 2)), y, strict=True):
        image[row : row + 14, column : column + 14] += triangles[label][..., None] * rng.uniform(30, 90, 3)
    assert build_patches_model().fit(images[:80], y[:80]).score(images[80:], y[80:]) > 0.95


def test_preset_exceeds_50_percent_on_cifar10_with_1000_training_images(dataset_directory):
    cifar = nearkin.read(dataset_directory / "cifar10")
    model = build_patches_model().fit(cifar.X[:1000], cifar.y[:1000])
    assert model.score(cifar.test.X[:500], cifar.test.y[:500]) > 0.5
