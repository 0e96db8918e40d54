"""Real data for the benchmarks, and generated text. The named data sets are downloaded unless they are cached."""

import numpy as np
lazy import pandas as pd
lazy from PIL import Image
lazy from scipy import sparse
lazy from sklearn.feature_extraction.text import TfidfTransformer

from benchmarks.processes import REPOSITORY_ROOT
from benchmarks.synthetic import RowsAndQueries
lazy import nearkin

SHARED_DATA_DIRECTORY = REPOSITORY_ROOT.parent / "shared/data"
VOCABULARY_SIZE = 100_000
TOPIC_COUNT = 50
TOPIC_VOCABULARY_STRIDE = 1000
TOPICAL_WORD_FRACTION = 0.3


def load_places() -> RowsAndQueries:
    table = pd.read_csv(SHARED_DATA_DIRECTORY / "points/cities500.csv.gz", usecols=["latitude", "longitude"])
    points = table.to_numpy().copy()
    return points, points.copy()


def load_bunny() -> RowsAndQueries:
    points = np.load(SHARED_DATA_DIRECTORY / "points/bunny.npy")
    return points, points.copy()


def flatten_images(images: np.ndarray) -> np.ndarray:
    return np.array(images).reshape(len(images), -1)


def load_labeled_pixels(name: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return a named data set's training rows, their labels and its test rows."""
    data = nearkin.read(name)
    return flatten_images(data.X), data.y, flatten_images(data.test.X)


def load_pixels(name: str) -> RowsAndQueries:
    X, _, Q = load_labeled_pixels(name)
    return X, Q


def load_standardized_pixels(name: str) -> RowsAndQueries:
    X, Q = (pixels.astype(np.float32) for pixels in load_pixels(name))
    mean = X.mean(axis=0)
    std = X.std(axis=0)
    std[std == 0] = 1
    return (X - mean) / std, (Q - mean) / std


def load_resized_pixels(name: str, side: int, row_count: int, query_count: int, mode: str = "L") -> RowsAndQueries:
    def resize_images(images: np.ndarray) -> np.ndarray:
        return flatten_images([Image.fromarray(image).convert(mode).resize((side, side)) for image in images])

    data = nearkin.read(name)
    return resize_images(data.X[:row_count]), resize_images(data.test.X[:query_count])


def load_hog_features(name: str) -> RowsAndQueries:
    data = nearkin.read(name)
    hog = nearkin.features.HOG()
    return hog.transform(data.X), hog.transform(data.test.X)


def generate_tfidf(
    row_count: int, query_count: int, median_word_count: int, stop_word_count: int = 0
) -> tuple[sparse.csr_matrix, sparse.csr_matrix]:
    """Return TF-IDF vectors of generated documents, whose words follow Zipf's law and depend on a topic."""
    random = np.random.default_rng(0)
    document_count = row_count + query_count
    word_counts = 1 + random.lognormal(np.log(median_word_count), 0.7, document_count).astype(int)
    document_indices = np.repeat(np.arange(document_count), word_counts)
    word_ranks = (VOCABULARY_SIZE ** random.random(len(document_indices))).astype(int)
    is_topical = random.random(len(document_indices)) < TOPICAL_WORD_FRACTION
    topic_offsets = TOPIC_VOCABULARY_STRIDE * (1 + document_indices % TOPIC_COUNT)
    word_indices = (word_ranks + np.where(is_topical, topic_offsets, 0)) % VOCABULARY_SIZE
    ones = np.ones(len(document_indices))
    counts = sparse.csr_matrix((ones, (document_indices, word_indices)), (document_count, VOCABULARY_SIZE))
    X = TfidfTransformer().fit_transform(counts[:, stop_word_count:])
    return X[:row_count], X[row_count:]
