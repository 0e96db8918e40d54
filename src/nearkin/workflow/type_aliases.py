"""Type aliases. They are evaluated lazily, so a dataclass that uses one does not import its library."""

from typing import Any

lazy import numpy as np
lazy from pandas import DataFrame
lazy from scipy.sparse import csr_matrix
lazy from sklearn.base import BaseEstimator

type Matrix = np.ndarray | csr_matrix
"""Rows of shape (row_count, column_count), as a model receives them."""

type Rows = Matrix | DataFrame | list[np.ndarray]
"""Rows at any stage of a pipeline. A list holds images of different shapes."""

type Estimator = BaseEstimator
"""A scikit-learn estimator or transformer."""

type Label = str | int | float
type JsonObject = dict[str, Any]

type Metadata = dict[str, Any]
"""JSON values and plain arrays, as a model file stores them."""
