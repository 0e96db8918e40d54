"""Metrics that a library or the user computes. Nothing is known about them, so every pair is evaluated."""

__lazy_modules__ = ["scipy.sparse", "scipy.spatial.distance"]

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from itertools import repeat
from typing import Any

import numba
import numpy as np
from numba.extending import is_jitted
from scipy.sparse import csr_matrix
from scipy.spatial.distance import cdist

from nearkin.search.arrays import Rows
from nearkin.search.conversion import is_sparse
from nearkin.search.distance.additive import BOOLEAN_FORMULAS
from nearkin.search.distance.metric import Metric


class ExternalMetric(Metric, ABC):
    """A metric that is only available as a matrix of distances."""

    def convert_rows(self, rows: Rows) -> Any:
        """Return rows or queries in the form that `compute_matrix` takes."""
        if is_sparse(rows):
            return csr_matrix(rows, dtype=np.float64)  # its rows stay 2-D, as users' functions expect
        return np.ascontiguousarray(rows, np.float64)

    def is_thread_safe(self, rows: Rows) -> bool:
        """Return whether `compute_matrix` may run in several threads at once."""
        return True

    @abstractmethod
    def compute_matrix(self, queries: Any, rows: Any) -> np.ndarray:
        """Return the distance from each query to each row. NaN means undefined."""


class ScipyMetric(ExternalMetric):
    """A metric of `scipy.spatial.distance`, for the weighted forms that have no faster implementation here."""

    def __init__(self, name: str, params: dict[str, Any]) -> None:
        self._name = name
        self._params = params

    def convert_rows(self, rows: Rows) -> np.ndarray:
        return np.ascontiguousarray(rows, bool if self._name in BOOLEAN_FORMULAS else np.float64)

    def compute_matrix(self, queries: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return cdist(queries, rows, self._name, **self._params)


class PairwiseObjectMetric(ExternalMetric):
    """An object with a `pairwise` method, such as scikit-learn's `DistanceMetric`."""

    supports_sparse_rows = True

    def __init__(self, pairwise_object: Any) -> None:
        self._pairwise_object = pairwise_object

    def compute_matrix(self, queries: Any, rows: Any) -> np.ndarray:
        return self._pairwise_object.pairwise(queries, rows)


class FunctionMetric(ExternalMetric):
    """A function of two rows. If Numba compiled it, it is called from compiled code on every core."""

    allows_negative_distances = True
    supports_sparse_rows = True

    def __init__(self, function: Callable[..., float], params: dict[str, Any]) -> None:
        self._function: Any = function
        self._params = params

    def _is_compiled_for(self, rows: Rows) -> bool:
        return is_jitted(self._function) and not is_sparse(rows)

    def is_thread_safe(self, rows: Rows) -> bool:
        return self._is_compiled_for(rows)

    def convert_rows(self, rows: Rows) -> Any:
        if self._is_compiled_for(rows):
            return np.array(rows, np.float64, order="C")  # writable, as an explicit Numba signature expects
        return super().convert_rows(rows)

    def compute_matrix(self, queries: Any, rows: Any) -> np.ndarray:
        if self._is_compiled_for(rows):
            arguments = inspect.signature(self._function.py_func).bind(None, None, **self._params)
            arguments.apply_defaults()
            matrix = np.empty((len(queries), len(rows)))
            _call_on_all_pairs(self._function, queries, rows, arguments.args[2:], matrix)
            return matrix
        function = partial(self._function, **self._params) if self._params else self._function
        row_views = list(rows) if queries.shape[0] > 1 else rows
        return np.array(
            [np.fromiter(map(function, repeat(query), row_views), np.float64, rows.shape[0]) for query in queries]
        )


@numba.njit(nogil=True)  # not a `kernel`, because code that calls a user's function cannot be cached
def _call_on_all_pairs(
    function: Any, queries: np.ndarray, rows: np.ndarray, extra_arguments: tuple[Any, ...], out: np.ndarray
) -> None:
    for query in range(len(queries)):
        for row in range(len(rows)):
            out[query, row] = function(queries[query], rows[row], *extra_arguments)
