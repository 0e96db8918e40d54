"""HOG against OpenCV 4 and scikit-image, with the same cells and blocks."""

import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
lazy import cv2

from benchmarks.contenders import prepare_scikit_image_hog
from benchmarks.definitions import Benchmark, Contender, OnPeerPython, TimedCall
lazy import nearkin

MNIST_CELL_SIZE = 7
ORIENTATION_COUNT = 9
L2_HYS_THRESHOLD = 0.2


def load_all_digits() -> tuple[np.ndarray]:
    data = nearkin.read("mnist")
    return (np.concatenate([data.X, data.test.X]),)


def generate_noise_images() -> tuple[np.ndarray]:
    return (np.random.default_rng(0).integers(0, 256, (2000, 128, 128, 3), np.uint8),)


def make_opencv_hog(width: int, height: int, cell_size: int) -> cv2.HOGDescriptor:
    """Return OpenCV's descriptor with the settings of nearkin's."""
    cell = (cell_size, cell_size)
    block = (2 * cell_size, 2 * cell_size)
    return cv2.HOGDescriptor(
        (width, height),
        _blockSize=block,
        _blockStride=cell,
        _cellSize=cell,
        _nbins=ORIENTATION_COUNT,
        _winSigma=cell_size * 4 / 7,
        _L2HysThreshold=L2_HYS_THRESHOLD,
        _gammaCorrection=True,
    )


def prepare_nearkin(images: np.ndarray) -> TimedCall:
    return partial(nearkin.features.HOG().transform, images)


def prepare_opencv(images: np.ndarray, cell_size: int, thread_count: int = 1) -> TimedCall:
    hog = make_opencv_hog(images.shape[2], images.shape[1], cell_size)

    def run() -> np.ndarray:
        with ThreadPoolExecutor(thread_count) as pool:  # OpenCV releases the GIL, but uses one thread per image
            blocks = pool.map(lambda block: list(map(hog.compute, block)), np.array_split(images, thread_count))
            return np.array([row for block in blocks for row in block])

    return run


def check_against_opencv(result: np.ndarray, images: np.ndarray) -> None:
    np.testing.assert_allclose(result[::10], prepare_opencv(images[::10], MNIST_CELL_SIZE)(), rtol=0, atol=0.002)


def get_peers(cell_size: int) -> dict[str, Contender]:
    return {
        "OpenCV": partial(prepare_opencv, cell_size=cell_size),
        "OpenCV in threads": partial(prepare_opencv, cell_size=cell_size, thread_count=os.cpu_count()),
        "scikit-image": OnPeerPython(partial(prepare_scikit_image_hog, cell_size=cell_size)),
    }


BENCHMARKS = [
    Benchmark(
        "MNIST, 70,000 × 28 × 28",
        nearkin=prepare_nearkin,
        load_inputs=load_all_digits,
        peers=get_peers(MNIST_CELL_SIZE),
        check_result=check_against_opencv,
    ),
    Benchmark("Noise, 2,000 × 128 × 128 × 3", prepare_nearkin, generate_noise_images, get_peers(cell_size=16)),
]
