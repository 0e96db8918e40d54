"""A model file stores its training rows' features, so an image must have the same features in every release."""

from pathlib import Path

import numpy as np
import pytest

from nearkin.features import NormalizeInk, Patches, StrokeDirections

STORED_ARRAYS = np.load(Path(__file__).with_name("version_1.npz"))  # never regenerate this file
ROUNDING_TOLERANCE = 2  # instruction sets round differently


@pytest.mark.parametrize("image_name", ["photo", "digit"])
@pytest.mark.parametrize("transformer_class", [NormalizeInk, Patches, StrokeDirections])
def test_features_match_the_first_release(transformer_class, image_name):
    [actual] = transformer_class().transform(STORED_ARRAYS[image_name][None])
    expected = STORED_ARRAYS[f"{transformer_class.__name__} {image_name}"]
    np.testing.assert_allclose(actual.astype(int), expected, rtol=0, atol=ROUNDING_TOLERANCE)
