"""Each image transformer against what a user would otherwise run, from one image to ten times a typical batch."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
lazy import cv2
lazy from sklearn import decomposition, discriminant_analysis, preprocessing

from benchmarks.definitions import Benchmark, Contender, TimedCall
from benchmarks.suites.hog import make_opencv_hog
lazy from nearkin.features import make_steps

type ArrayFunction = Callable[[np.ndarray], np.ndarray]

TYPICAL_BATCH_SIZE_BY_SHAPE = {(8, 8): 20_000, (37, 53, 3): 1000, (100, 100): 500, (512, 512, 3): 10}
CLASS_COUNT = 10


def generate_images(image_count: int, shape: tuple[int, ...], dtype: str) -> tuple[np.ndarray, np.ndarray]:
    """Return dark ellipses on a noisy background, and their labels. The classes differ in the ellipse's width."""
    labels = np.arange(image_count) % CLASS_COUNT
    y, x = np.ogrid[-1 : 1 : shape[0] * 1j, -1 : 1 : shape[1] * 1j]
    radii = np.array([np.hypot(y, (x + 0.2 * y) * (1 + label / CLASS_COUNT)) for label in range(CLASS_COUNT)])
    templates = np.where(abs(radii - 0.6) < 0.12, 30, 200).astype(np.uint8)
    images = np.random.default_rng(0).integers(0, 16, (image_count, *shape), np.uint8)
    images += templates[labels, ..., None] if len(shape) == 3 else templates[labels]
    return (images if dtype == "uint8" else np.divide(images, 255, dtype=dtype)), labels


def prepare_nearkin(step_name: str, images: np.ndarray, labels: np.ndarray) -> TimedCall:
    return partial(make_steps(step_name)[0].fit_transform, images, labels)


def prepare_per_image(function: ArrayFunction, images: np.ndarray, _labels: np.ndarray) -> TimedCall:
    function(images[0])  # resolves the lazy import
    return lambda: np.array([function(image) for image in images])


def prepare_on_rows(function: ArrayFunction, images: np.ndarray, _labels: np.ndarray) -> TimedCall:
    return partial(function, images.reshape(len(images), -1))


def convert_to_bytes(image: np.ndarray) -> np.ndarray:
    return image if image.dtype == np.uint8 else cv2.convertScaleAbs(image, alpha=255)


def convert_to_gray(image: np.ndarray) -> np.ndarray:
    return cv2.cvtColor(convert_to_bytes(image), cv2.COLOR_RGB2GRAY) if image.ndim == 3 else convert_to_bytes(image)


def deskew_image(image: np.ndarray) -> np.ndarray:
    """The method of OpenCV's digit recognition tutorial, for dark ink."""
    moments = cv2.moments(255 - convert_to_gray(image))
    skew = moments["mu11"] / moments["mu02"]
    shear = np.array([[1, skew, -0.5 * len(image) * skew], [0, 1, 0]])
    return cv2.warpAffine(image, shear, image.shape[1::-1], flags=cv2.WARP_INVERSE_MAP | cv2.INTER_LINEAR)


def compute_histogram(image: np.ndarray) -> np.ndarray:
    """Each pixel counts in one bin, whereas nearkin interpolates between 2 or 8."""
    bin_counts = [6, 6, 6] if image.ndim == 3 else [32]
    channels = list(range(len(bin_counts)))
    return np.sqrt(
        cv2.calcHist([convert_to_bytes(image)], channels, None, bin_counts, [0, 256] * len(channels)).ravel()
    )


def normalize_ink(image: np.ndarray) -> np.ndarray:
    """Divide by a morphological closing, threshold, crop the largest component, resize and deskew."""
    blurred = cv2.GaussianBlur(convert_to_gray(image), (3, 3), 0)
    closing_size = len(blurred) // 4 | 3  # odd, and at least 3
    background = cv2.morphologyEx(blurred, cv2.MORPH_CLOSE, np.ones((closing_size, closing_size), np.uint8))
    _, ink = cv2.threshold(cv2.divide(blurred, background, scale=255), 0, 255, cv2.THRESH_BINARY_INV | cv2.THRESH_OTSU)
    components = cv2.connectedComponentsWithStats(ink)[2][1:]
    left, top, width, height, _ = max(components, key=lambda component: component[cv2.CC_STAT_AREA])
    crop = cv2.resize(ink[top : top + height, left : left + width], (24, 24), interpolation=cv2.INTER_AREA)
    return deskew_image(255 - cv2.copyMakeBorder(crop, 4, 4, 4, 4, cv2.BORDER_CONSTANT))


def prepare_opencv_hog(images: np.ndarray, labels: np.ndarray) -> TimedCall:
    longer_side = max(images.shape[1:3])
    cell_size = longer_side // min(max(round(longer_side / 7), 4), 8)  # nearkin's default
    height, width = (side // cell_size * cell_size for side in images.shape[1:3])
    hog = make_opencv_hog(width, height, cell_size)
    return prepare_per_image(lambda image: hog.compute(convert_to_bytes(image[:height, :width])), images, labels)


def prepare_filter_bank(images: np.ndarray, labels: np.ndarray) -> TimedCall:
    """As many 5 × 5 filters as nearkin's, applied by one matrix product per image and pooled on a 3 × 3 grid."""
    channel_count = images[0, 0, 0].size
    filter_count = 640 if channel_count == 3 else 256
    filters = np.random.default_rng(0).normal(size=(25 * channel_count, filter_count)).astype(np.float32)

    def compute_responses(image: np.ndarray) -> np.ndarray:
        resized = cv2.resize(image, (31, 31), interpolation=cv2.INTER_AREA).astype(np.float32)
        responses = np.lib.stride_tricks.sliding_window_view(resized, (5, 5), (0, 1)).reshape(27 * 27, -1) @ filters
        return np.sqrt([np.maximum(sign * responses, 0).reshape(3, 9, 3, 9, -1).sum((1, 3)) for sign in (1, -1)])

    return prepare_per_image(compute_responses, images, labels)


def prepare_scikit_learn(step_name: str, images: np.ndarray, labels: np.ndarray) -> TimedCall:
    transformer = {
        "standardize": preprocessing.StandardScaler(),
        "unit": preprocessing.Normalizer(),
        "pca": decomposition.PCA(min(50, len(images))),
        "lda": discriminant_analysis.LinearDiscriminantAnalysis(),
    }[step_name]
    return partial(transformer.fit_transform, images.reshape(len(images), -1), labels)


def binarize_rows(rows: np.ndarray) -> np.ndarray:
    thresholds = rows.min(axis=1, keepdims=True) / 2 + rows.max(axis=1, keepdims=True) / 2
    return rows > thresholds.astype(rows.dtype)


def standardize_columns(rows: np.ndarray) -> np.ndarray:
    return (rows - rows.mean(axis=0)) / (rows.std(axis=0) + 1e-9)


def normalize_rows(rows: np.ndarray) -> np.ndarray:
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


PEERS_BY_STEP: dict[str, dict[str, Contender]] = {
    "binary": {"NumPy": partial(prepare_on_rows, binarize_rows)},
    "deskew": {"OpenCV": partial(prepare_per_image, deskew_image)},
    "hog": {"OpenCV": prepare_opencv_hog},
    "strokes": {"OpenCV's HOG": prepare_opencv_hog},
    "color": {"OpenCV": partial(prepare_per_image, compute_histogram)},
    "ink": {"OpenCV": partial(prepare_per_image, normalize_ink)},
    "filters": {"OpenCV and NumPy": prepare_filter_bank},
    "standardize": {
        "NumPy": partial(prepare_on_rows, standardize_columns),
        "scikit-learn": partial(prepare_scikit_learn, "standardize"),
    },
    "unit": {"NumPy": partial(prepare_on_rows, normalize_rows), "scikit-learn": partial(prepare_scikit_learn, "unit")},
    "pca": {"scikit-learn": partial(prepare_scikit_learn, "pca")},
    "lda": {"scikit-learn": partial(prepare_scikit_learn, "lda")},
}


def make_step_benchmarks(step_name: str) -> Iterator[Benchmark]:
    for shape, batch_size in TYPICAL_BATCH_SIZE_BY_SHAPE.items():
        smaller_counts = (
            [2 * batch_size] if step_name in ("pca", "lda") else [1, batch_size]
        )  # those two must be fitted
        for image_count in [*smaller_counts, 10 * batch_size]:
            dimensions = " × ".join(f"{length:,}" for length in (image_count, *shape))
            for dtype in ("uint8", "float64"):
                yield Benchmark(
                    f"{step_name}, {dimensions}, {dtype}",
                    nearkin=partial(prepare_nearkin, step_name),
                    load_inputs=partial(generate_images, image_count, shape, dtype),
                    peers=PEERS_BY_STEP[step_name],
                )


BENCHMARKS = [benchmark for step_name in PEERS_BY_STEP for benchmark in make_step_benchmarks(step_name)]
