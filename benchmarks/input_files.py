"""Generated files of the types that users bring, written once into the user's cache directory."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import platformdirs
lazy import pandas as pd
lazy from PIL import Image

INPUT_DIRECTORY = platformdirs.user_cache_path("nearkin") / "benchmarks"
MAX_LATENT_DIMENSION = 48


def get_cached_file(name: str, write: Callable[[Path], object]) -> Path:
    """Return the path of the input file or directory `name`, which `write(path)` creates if it is missing."""
    path = INPUT_DIRECTORY / name
    if not path.exists():
        INPUT_DIRECTORY.mkdir(parents=True, exist_ok=True)
        partial_path = path.with_name(f"partial-{name}")
        write(partial_path)
        partial_path.rename(path)
    return path


def generate_classes(row_count: int, column_count: int, class_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return overlapping classes with correlated columns and a decaying spectrum, as in measured data."""
    random = np.random.default_rng(0)
    rank = min(column_count, MAX_LATENT_DIMENSION)
    y = random.integers(class_count, size=row_count)
    latent = 0.7 * random.normal(size=(class_count, rank))[y] + random.normal(size=(row_count, rank))
    mixing = random.normal(size=(rank, column_count)) / np.sqrt(1 + np.arange(rank))[:, None]
    noise = random.standard_normal((row_count, column_count), np.float32) / 2
    return latent.astype(np.float32) @ mixing.astype(np.float32) + noise, y


def write_table(path: Path, row_count: int, column_count: int) -> None:
    """Write three classes in "label". Every fourth column is categorical, and the first has missing values."""
    X, y = generate_classes(row_count, column_count, class_count=3)
    categories = np.array(["low", "lower", "middle", "higher", "high"])
    columns = {
        f"column {index}": categories[np.digitize(values, [-2, -0.5, 0.5, 2])] if index % 4 == 3 else values.round(3)
        for index, values in enumerate(X.astype(float).T)
    }
    columns["column 0"][::17] = np.nan
    pd.DataFrame(columns | {"label": np.array(["ash", "birch", "cedar"])[y]}).to_csv(path, index=False)


def write_vectors(path: Path, row_count: int, column_count: int, class_count: int) -> None:
    X, y = generate_classes(row_count, column_count, class_count)
    np.savez(path, X=X, y=y)


def write_images(directory: Path, image_count: int, class_count: int) -> None:
    """Write JPEG files of 64 × 64 pixels, in one subdirectory per class."""
    X, y = generate_classes(image_count, 8 * 8 * 3, class_count)
    for index, (row, label) in enumerate(zip(X, y, strict=True)):
        class_directory = directory / f"class {label}"
        class_directory.mkdir(parents=True, exist_ok=True)
        pixels = (128 + 20 * row).clip(0, 255).astype(np.uint8).reshape(8, 8, 3)
        Image.fromarray(pixels).resize((64, 64)).save(class_directory / f"{index}.jpg")


WRITERS_BY_NAME: dict[str, Callable[[Path], None]] = {
    "table-300x8.csv": partial(write_table, row_count=300, column_count=8),
    "table-20000x20.csv": partial(write_table, row_count=20_000, column_count=20),
    "table-200000x20.csv": partial(write_table, row_count=200_000, column_count=20),
    "table-1000x2000.csv": partial(write_table, row_count=1000, column_count=2000),
    "vectors-300x64.npz": partial(write_vectors, row_count=300, column_count=64, class_count=5),
    "vectors-10000x384.npz": partial(write_vectors, row_count=10_000, column_count=384, class_count=100),
    "vectors-100000x384.npz": partial(write_vectors, row_count=100_000, column_count=384, class_count=1000),
    "images-60": partial(write_images, image_count=60, class_count=3),
    "images-2000": partial(write_images, image_count=2000, class_count=10),
    "images-20000": partial(write_images, image_count=20_000, class_count=100),
}
