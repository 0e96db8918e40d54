"""The names that a feature expression may use. A new feature is one entry in `FEATURES`."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

lazy from nearkin.features.base import FeatureTransformer
lazy from nearkin.features.discriminants import Discriminants
lazy from nearkin.features.handwriting.normalize import PRESET_BACK_SLANT_TOLERANCE, NormalizeInk
lazy from nearkin.features.handwriting.strokes import StrokeDirections
lazy from nearkin.features.images.color import ColorHistogram
lazy from nearkin.features.images.deskew import Deskew
lazy from nearkin.features.images.hog import HOG
lazy from nearkin.features.images.patches import Patches
lazy from nearkin.features.images.pixels import Binarize, Pixels
lazy from nearkin.features.learned import LearnedMetric
lazy from nearkin.features.pretrained.dinov2 import DINOv2
lazy from nearkin.features.pretrained.sentence import SentenceEncoder
lazy from nearkin.features.projections import LDA, PCA
lazy from nearkin.features.scaling import Standardize, UnitLength
lazy from nearkin.features.tfidf import Tfidf

# Color images are rarely handwriting, and extracting the ink takes milliseconds per image.
MAX_COLOR_IMAGES_FOR_HANDWRITING = 5000


@dataclass(frozen=True)
class FeatureSpec:
    """How to build the transformers of one name.

    `parse_argument` converts the text after a colon, or is None if the name takes no argument. `build_steps` receives
    the converted argument, or nothing if there is no colon.
    """

    summary: str
    build_steps: Callable[..., list[FeatureTransformer]]
    parse_argument: Callable[[str], object] | None = None


def _parse_number(argument: str) -> float:
    return int(argument) if argument.isdecimal() else float(argument)


def _parse_scaling_mode(argument: str) -> str:
    if argument not in ("global", "pixel"):
        raise ValueError(argument)
    return argument


def _parse_model_name(argument: str) -> str:
    """Make a directory absolute, so that a stored model finds it from any working directory."""
    if not argument:
        raise ValueError(argument)
    directory = Path(argument).expanduser()
    return str(directory.resolve()) if directory.is_dir() else argument


FEATURES = {
    "pixels": FeatureSpec("raw values", lambda: [Pixels()]),
    "binary": FeatureSpec(
        "values thresholded to 0 or 1; binary:127 sets the threshold", lambda *args: [Binarize(*args)], _parse_number
    ),
    "deskew": FeatureSpec("the image with its foreground upright and centered", lambda: [Deskew()]),
    "hog": FeatureSpec(
        "histograms of oriented gradients; hog:8 sets the cells per side", lambda *args: [HOG(*args)], int
    ),
    "color": FeatureSpec(
        "color histogram; color:4 sets the bins per channel", lambda *args: [ColorHistogram(*args)], int
    ),
    "pca": FeatureSpec(
        "principal components: pca:100, or pca:0.95 of the variance", lambda *args: [PCA(*args)], _parse_number
    ),
    "lda": FeatureSpec("linear discriminants (supervised); lda:5 sets their number", lambda *args: [LDA(*args)], int),
    "center": FeatureSpec(
        "subtract the mean: center:pixel or center:global",
        lambda mode="pixel": [Standardize(mean=mode, deviation=None)],
        _parse_scaling_mode,
    ),
    "standardize": FeatureSpec(
        "zero mean and unit variance: standardize:pixel or standardize:global",
        lambda mode="pixel": [Standardize(mean=mode, deviation=mode)],
        _parse_scaling_mode,
    ),
    "unit": FeatureSpec("scale each row to unit norm", lambda: [UnitLength()]),
    "ink": FeatureSpec("a character with its background removed and its pose normalized", lambda: [NormalizeInk()]),
    "strokes": FeatureSpec(
        "gradient direction histograms; strokes:8 sets the grid size", lambda *args: [StrokeDirections(*args)], int
    ),
    "filters": FeatureSpec(
        "pooled responses of 5 x 5 filters; filters:48 sets the image side", lambda *args: [Patches(*args)], int
    ),
    "discriminants": FeatureSpec(
        "class scores and principal components (supervised); discriminants:1000 sets the landmark count",
        lambda *args: [Discriminants(*args)],
        int,
    ),
    "learned": FeatureSpec(
        "a metric learned from the labels, for tables, text and embeddings; learned:32 sets the dimension",
        lambda n_components=None: [LearnedMetric(n_components=n_components)],
        int,
    ),
    "handwriting": FeatureSpec(
        "for digits and characters: scanned, drawn or photographed",
        lambda: [
            NormalizeInk(back_slant_tolerance=PRESET_BACK_SLANT_TOLERANCE),
            StrokeDirections(),
            Discriminants(digit_styles=True),
        ],
    ),
    "patches": FeatureSpec(
        "for small photos, without a network; patches:48 sets the image side",
        lambda *args: [Patches(*args), Discriminants(whiten=True)],
        int,
    ),
    "dinov2": FeatureSpec(
        "for photos, from a pretrained network (an extra); dinov2:MODEL names another model or a directory",
        lambda *args: [DINOv2(*args)],
        _parse_model_name,
    ),
    "tfidf": FeatureSpec(
        "for text: word and character n-grams; tfidf:20000 limits the vocabulary", lambda *args: [Tfidf(*args)], int
    ),
    "sentence": FeatureSpec(
        "for text, from a pretrained encoder (an extra); sentence:MODEL names another model or a directory",
        lambda *args: [SentenceEncoder(*args)],
        _parse_model_name,
    ),
}
ALIASES = {"colour": "color", "centre": "center", "standardise": "standardize", "tf-idf": "tfidf"}


def describe_features() -> dict[str, str]:
    """Return a one-line summary of each name that a feature expression may use."""
    return {name: spec.summary for name, spec in FEATURES.items()}


def get_candidate_features(image_shape: tuple[int, ...], image_count: int) -> tuple[str, ...]:
    """Return the expressions that `tune` compares on images of shape (height, width) or (height, width, 3)."""
    if image_shape[2:] != (3,):
        return "pixels", "deskew", "hog", "handwriting", "patches"
    if image_count <= MAX_COLOR_IMAGES_FOR_HANDWRITING:
        return "pixels", "color", "hog", "hog+color", "handwriting", "patches"
    return "pixels", "color", "hog", "hog+color", "patches"
