import numpy as np
import pytest
from support.commands import write_iris


@pytest.fixture(autouse=True)
def change_to_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def iris(tmp_path):
    """The arguments that name the iris table and its label column."""
    return write_iris(tmp_path / "iris.csv"), "--label", "species"


@pytest.fixture
def blobs():
    """X_train, y_train, X_test and y_test of three overlapping classes, also saved as blobs.npz."""
    rng = np.random.default_rng(0)
    y = rng.integers(3, size=260)
    X = rng.normal(size=(260, 6)) + np.eye(3, 6)[y] * 2
    arrays = {"X_train": X[:200], "y_train": y[:200], "X_test": X[200:], "y_test": y[200:]}
    np.savez("blobs.npz", **arrays)
    return tuple(arrays.values())
