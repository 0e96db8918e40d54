"""Fitting trees: CART against scikit-learn, and C4.5 against J48 (Debian's weka and default-jdk-headless)."""

import subprocess
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
lazy import pandas as pd
lazy from sklearn import datasets, tree
lazy from sklearn.base import BaseEstimator

from benchmarks.datasets import SHARED_DATA_DIRECTORY, load_labeled_pixels
from benchmarks.definitions import Benchmark, SelfTimed, TimedCall
lazy import nearkin

type TrainingData = tuple[np.ndarray | pd.DataFrame, np.ndarray]

J48_COMMAND = ["java", "-cp", "/usr/share/java/weka.jar", Path(__file__).parents[1] / "TimeJ48.java"]
SHAPES = [(150, 5), (1_000, 5), (1_000, 20), (10_000, 20), (100_000, 20), (1_000_000, 10)]
PREDICTION_TRAINING_ROW_COUNT = 20_000


def load_images(dataset: str) -> TrainingData:
    X, y, _ = load_labeled_pixels(dataset)
    return X, y


def load_table(file_name: str, label: int) -> TrainingData:
    data = nearkin.read(SHARED_DATA_DIRECTORY / "tables" / file_name, label)
    return data.X, data.y


def generate_classification(row_count: int, column_count: int) -> TrainingData:
    X, y = datasets.make_classification(
        row_count, column_count, n_informative=column_count * 3 // 5, n_redundant=0, n_classes=3, random_state=0
    )
    return X.astype(np.float32), y


def generate_regression(row_count: int, column_count: int) -> TrainingData:
    X, y = datasets.make_friedman1(row_count, column_count, noise=1, random_state=0)
    return X.astype(np.float32), y


def prepare_nearkin_fit(X: np.ndarray, y: np.ndarray, class_name: str, **parameters: object) -> TimedCall:
    return partial(getattr(nearkin.trees, class_name)(**parameters).fit, X, y)


def prepare_scikit_learn_fit(X: np.ndarray, y: np.ndarray, class_name: str, **parameters: object) -> TimedCall:
    return partial(getattr(tree, class_name)(random_state=0, **parameters).fit, np.asfortranarray(X, np.float32), y)


def prepare_prediction(model: BaseEstimator, X: np.ndarray, y: np.ndarray) -> TimedCall:
    return partial(model.fit(X[:PREDICTION_TRAINING_ROW_COUNT], y[:PREDICTION_TRAINING_ROW_COUNT]).predict, X)


def prepare_j48_fit(X: pd.DataFrame, y: np.ndarray) -> TimedCall:
    def run() -> SelfTimed:
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory, "rows.csv")
            pd.DataFrame(X).assign(label=[f"class_{label}" for label in y]).to_csv(path, index=False, na_rep="?")
            output = subprocess.run([*J48_COMMAND, path], capture_output=True, check=True).stdout
        return SelfTimed(float(output.split()[-1]))

    return run


def check_training_score(model: BaseEstimator, X: np.ndarray, y: np.ndarray) -> None:
    assert model.score(X, y) > 1 - 1e-9


def check_leaf_count(model: BaseEstimator, _X: np.ndarray, _y: np.ndarray, expected: int) -> None:
    assert model.get_n_leaves() == expected


def make_cart_benchmark(
    name: str, load_inputs: Callable[[], TrainingData], role: str = "Classifier", max_leaf_nodes: int | None = None
) -> Benchmark:
    peer = partial(prepare_scikit_learn_fit, class_name=f"DecisionTree{role}", max_leaf_nodes=max_leaf_nodes)
    return Benchmark(
        f"CART, {name}",
        nearkin=partial(prepare_nearkin_fit, class_name=f"CART{role}", max_leaf_nodes=max_leaf_nodes),
        load_inputs=load_inputs,
        peers={"scikit-learn": peer},
        check_result=partial(check_leaf_count, expected=max_leaf_nodes) if max_leaf_nodes else check_training_score,
    )


def make_c45_benchmark(name: str, load_inputs: Callable[[], TrainingData], leaf_count: int) -> Benchmark:
    return Benchmark(
        f"C4.5, {name}",
        nearkin=partial(prepare_nearkin_fit, class_name="C45Classifier"),
        load_inputs=load_inputs,
        peers={"J48": prepare_j48_fit},
        check_result=partial(check_leaf_count, expected=leaf_count),
    )


BENCHMARKS = [
    make_cart_benchmark("MNIST", partial(load_images, "mnist")),
    make_cart_benchmark("Fashion-MNIST", partial(load_images, "fashion-mnist")),
    *(
        make_cart_benchmark(f"3 classes, {shape[0]:,} × {shape[1]}", partial(generate_classification, *shape))
        for shape in SHAPES
    ),
    *(
        make_cart_benchmark(f"regression, {shape[0]:,} × {shape[1]}", partial(generate_regression, *shape), "Regressor")
        for shape in SHAPES
    ),
    make_cart_benchmark(
        "regression, 32 leaves, 100,000 × 20", partial(generate_regression, 100_000, 20), "Regressor", max_leaf_nodes=32
    ),
    Benchmark(
        "CART, predicting 300,000 × 20",
        nearkin=lambda X, y: prepare_prediction(nearkin.trees.CARTClassifier(), X, y),
        load_inputs=partial(generate_classification, 300_000, 20),
        peers={"scikit-learn": lambda X, y: prepare_prediction(tree.DecisionTreeClassifier(), X, y)},
    ),
    make_c45_benchmark("adult", partial(load_table, "adult-train.csv", -1), leaf_count=564),
    make_c45_benchmark("letters", partial(load_table, "letter-recognition.data", 0), leaf_count=1226),
]
