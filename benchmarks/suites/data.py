"""Reading files, and saving and loading a model, against the script that a user would otherwise write.

Each peer ends with what `nearkin.read` returns: labels as an array, and a C-ordered matrix or a DataFrame with
categorical columns. MNIST and CIFAR-10 are read from $NEARKIN_DATA.
"""

import gzip
import os
import pickle
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
lazy import cv2
lazy import joblib
lazy import pandas as pd
lazy import polars as pl
lazy from PIL import Image
lazy from pyarrow import csv, parquet
lazy from sklearn.neighbors import KNeighborsClassifier

from benchmarks.datasets import SHARED_DATA_DIRECTORY, load_labeled_pixels
from benchmarks.definitions import Benchmark, Contender, TimedCall
from benchmarks.input_files import INPUT_DIRECTORY, get_cached_file
lazy import nearkin

type RowsAndLabels = tuple[np.ndarray | pd.DataFrame, np.ndarray]

DATASET_DIRECTORY = Path(os.environ.get("NEARKIN_DATA", "."))
MODEL_PATH = INPUT_DIRECTORY / "model"
MAX_TABLE_COLUMN_COUNT = 100  # wider files are returned as a matrix
PHOTO_TARGET_SIZE = (74, 55)  # what nearkin chooses for 1,600 × 1,200


def make_kaggle_digits(row_count: int) -> pd.DataFrame:
    X, y, _ = load_labeled_pixels("mnist")
    table = pd.DataFrame(X[:row_count]).add_prefix("pixel")
    table.insert(0, "label", y[:row_count])
    return table


def make_adult(row_count: int) -> pd.DataFrame:
    """Return the adult census table, repeated up to `row_count` rows."""
    table = pd.read_csv(SHARED_DATA_DIRECTORY / "tables/adult-train.csv", header=None, skipinitialspace=True)
    table.columns = [*"abcdefghijklmn", "label"]
    return table.iloc[np.arange(row_count) % len(table)].reset_index(drop=True)


def make_embeddings(row_count: int) -> pd.DataFrame:
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.standard_normal((row_count, 384), np.float32)).add_prefix("e")
    return table.assign(label=random.integers(10, size=row_count))


def make_measurements(row_count: int) -> pd.DataFrame:
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.standard_normal((row_count, 8)).round(5), columns=[*"abcdefgh"])
    return table.mask(table > 2).assign(label=random.choice(["cat", "dog", "owl"], row_count))


def write_table(table: pd.DataFrame, path: Path) -> None:
    match path.suffix:
        case ".csv":
            table.to_csv(path, index=False, na_rep="NA")
        case ".parquet":
            table.to_parquet(path)
        case ".xlsx":
            table.to_excel(path, index=False)
        case ".npz":
            np.savez(path, y=table.pop("label"), X=np.ascontiguousarray(table))


def write_images(directory: Path, dataset: str, image_count: int, suffix: str, size: tuple[int, int]) -> None:
    data = nearkin.read(dataset)
    for index, (image, label) in enumerate(zip(data.X[:image_count], data.y, strict=False)):
        (directory / str(label)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).resize(size).save(directory / f"{label}/{index}{suffix}")


def split_labels(table: pd.DataFrame) -> RowsAndLabels:
    y = table.pop("label").to_numpy()
    if table.shape[1] > MAX_TABLE_COLUMN_COUNT:
        return np.ascontiguousarray(table), y
    return table.astype(dict.fromkeys(table.select_dtypes("str"), "category")), y


def read_with_polars(path: Path) -> RowsAndLabels:
    table = pl.read_parquet(path) if path.suffix == ".parquet" else pl.read_csv(path, null_values="NA")
    y = table.drop_in_place("label").to_numpy()
    if table.width > MAX_TABLE_COLUMN_COUNT:
        return table.to_numpy(order="c"), y
    return table.with_columns(pl.col(pl.String).cast(pl.Categorical)).to_pandas(), y


def read_with_arrow(path: Path) -> RowsAndLabels:
    if path.suffix == ".parquet":
        table = parquet.read_table(path)
    else:
        table = csv.read_csv(path, convert_options=csv.ConvertOptions(auto_dict_encode=True))
    return split_labels(table.to_pandas(strings_to_categorical=True))


def read_with_pandas(path: Path) -> RowsAndLabels:
    return split_labels(pd.read_excel(path, engine="calamine") if path.suffix == ".xlsx" else pd.read_csv(path))


def read_with_numpy(path: Path) -> RowsAndLabels:
    with np.load(path) as arrays:
        return arrays["X"], arrays["y"]


def read_idx_files(directory: Path) -> list[np.ndarray]:
    return [np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8) for path in directory.glob("*.gz")]


def read_cifar_pickles(directory: Path) -> np.ndarray:
    planes = np.concatenate([pickle.loads(path.read_bytes())[b"data"] for path in directory.glob("*/*_batch*")])
    return np.ascontiguousarray(planes.reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1))


def read_with_pillow(directory: Path, size: tuple[int, int]) -> np.ndarray:
    return np.stack([Image.open(path).resize(size, Image.Resampling.BILINEAR) for path in directory.glob("*/*")])


def read_with_opencv(directory: Path, size: tuple[int, int] | None = None) -> np.ndarray:
    def read_image(path: Path) -> np.ndarray:
        if size is None:
            return cv2.imread(str(path), cv2.IMREAD_UNCHANGED)
        return cv2.resize(cv2.imread(str(path), cv2.IMREAD_REDUCED_COLOR_8), size, interpolation=cv2.INTER_AREA)

    return np.stack([read_image(path) for path in directory.glob("*/*")])


def prepare_reader(read: Callable[[Path], object], path: Path) -> TimedCall:
    read(path)  # resolves the lazy imports, and fills the page cache
    return partial(read, path)


def make_read_benchmark(
    name: str, get_path: Callable[[], Path], row_count: int, peers: dict[str, Callable[[Path], object]]
) -> Benchmark:
    def check_row_count(data: nearkin.data.Dataset, _path: Path) -> None:
        assert len(data) == len(data.y) == row_count

    return Benchmark(
        name,
        nearkin=lambda path: partial(nearkin.read, path),
        load_inputs=lambda: (get_path(),),
        peers={peer_name: partial(prepare_reader, read) for peer_name, read in peers.items()},
        check_result=check_row_count,
    )


def make_table_benchmark(
    format_name: str, description: str, make_table: Callable[[int], pd.DataFrame], row_count: int
) -> Benchmark:
    suffix, peers = {
        "CSV": (".csv", {"Polars": read_with_polars, "Arrow": read_with_arrow, "pandas": read_with_pandas}),
        "Parquet": (".parquet", {"Polars": read_with_polars, "Arrow": read_with_arrow}),
        "Excel": (".xlsx", {"pandas with calamine": read_with_pandas}),
        "NPZ": (".npz", {"NumPy": read_with_numpy}),
    }[format_name]
    file_name = f"{make_table.__name__.removeprefix('make_')}-{row_count}{suffix}"
    get_path = partial(get_cached_file, file_name, lambda path: write_table(make_table(row_count), path))
    return make_read_benchmark(f"{format_name}, {description}, {row_count:,} rows", get_path, row_count, peers)


def prepare_nearkin_save() -> TimedCall:
    X, y, _ = load_labeled_pixels("cifar10")
    INPUT_DIRECTORY.mkdir(parents=True, exist_ok=True)
    MODEL_PATH.unlink(missing_ok=True)
    return partial(nearkin.save, nearkin.KNeighborsClassifier().fit(X, y), MODEL_PATH)


def prepare_joblib_save() -> TimedCall:
    X, y, _ = load_labeled_pixels("cifar10")
    model = KNeighborsClassifier().fit(X, y)

    def save_model() -> None:
        with MODEL_PATH.open("wb") as file:
            joblib.dump(model, file)
            file.flush()
            os.fsync(file.fileno())  # as nearkin.save does

    return save_model


def prepare_load(prepare_save: Contender, load: Callable[[Path], object]) -> TimedCall:
    prepare_save()()
    return partial(load, MODEL_PATH)


BENCHMARKS = [
    make_read_benchmark(
        "MNIST, gzipped IDX", lambda: DATASET_DIRECTORY / "mnist", 60_000, {"gzip and NumPy": read_idx_files}
    ),
    make_read_benchmark(
        "CIFAR-10, pickled", lambda: DATASET_DIRECTORY / "cifar10-python", 50_000, {"pickle": read_cifar_pickles}
    ),
    make_table_benchmark("CSV", "Kaggle's digits", make_kaggle_digits, 42_000),
    make_table_benchmark("CSV", "embeddings of 384", make_embeddings, 20_000),
    make_table_benchmark("CSV", "adult", make_adult, 32_561),
    make_table_benchmark("CSV", "adult", make_adult, 30 * 32_561),
    make_table_benchmark("CSV", "8 numbers with missing values", make_measurements, 150),
    make_table_benchmark("CSV", "8 numbers with missing values", make_measurements, 1_000_000),
    make_table_benchmark("Parquet", "embeddings of 384", make_embeddings, 100_000),
    make_table_benchmark("Parquet", "adult", make_adult, 30 * 32_561),
    make_table_benchmark("NPZ", "embeddings of 384", make_embeddings, 100_000),
    make_table_benchmark("Excel", "adult", make_adult, 32_561),
    make_read_benchmark(
        "10,000 PNGs of 28 × 28",
        lambda: get_cached_file("digit-images", lambda path: write_images(path, "mnist", 10_000, ".png", (28, 28))),
        10_000,
        {"Pillow": partial(read_with_pillow, size=(28, 28)), "OpenCV": read_with_opencv},
    ),
    make_read_benchmark(
        "300 JPEGs of 1,600 × 1,200",
        lambda: get_cached_file("photos", lambda path: write_images(path, "cifar10", 300, ".jpg", (1600, 1200))),
        300,
        {
            "Pillow": partial(read_with_pillow, size=PHOTO_TARGET_SIZE),
            "OpenCV": partial(read_with_opencv, size=PHOTO_TARGET_SIZE),
        },
    ),
    Benchmark("Save a CIFAR-10 model", nearkin=prepare_nearkin_save, peers={"joblib": prepare_joblib_save}),
    Benchmark(
        "Load a CIFAR-10 model",
        nearkin=lambda: prepare_load(prepare_nearkin_save, nearkin.load),
        peers={
            "joblib": lambda: prepare_load(prepare_joblib_save, joblib.load),
            "joblib, mapped": lambda: prepare_load(prepare_joblib_save, partial(joblib.load, mmap_mode="r")),
        },
    ),
]
