"""scikit-learn transformers that convert images, text and numeric rows to vectors for nearest-neighbor search.

`make_steps` builds a pipeline of them from an expression such as "deskew,hog,pca:100".
"""

lazy from nearkin.features.discriminants import Discriminants
lazy from nearkin.features.expression import get_decode_size, make_steps, requires_fit, requires_labels, requires_text
lazy from nearkin.features.handwriting.ink import find_ink
lazy from nearkin.features.handwriting.normalize import NormalizeInk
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
lazy from nearkin.features.registry import describe_features, get_candidate_features
lazy from nearkin.features.scaling import Standardize, UnitLength
lazy from nearkin.features.tfidf import Tfidf

__all__ = [
    "HOG",
    "LDA",
    "PCA",
    "Binarize",
    "ColorHistogram",
    "DINOv2",
    "Deskew",
    "Discriminants",
    "LearnedMetric",
    "NormalizeInk",
    "Patches",
    "Pixels",
    "SentenceEncoder",
    "Standardize",
    "StrokeDirections",
    "Tfidf",
    "UnitLength",
    "describe_features",
    "find_ink",
    "get_candidate_features",
    "get_decode_size",
    "make_steps",
    "requires_fit",
    "requires_labels",
    "requires_text",
]
