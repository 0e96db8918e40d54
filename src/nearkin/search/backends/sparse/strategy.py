"""The inverted index as a strategy for dense arrays that are almost all zeros, such as one-hot codes.

Such rows tie in great numbers, and a scan must rerank each tie at its full width.
"""

__lazy_modules__ = ["nearkin.search.backends.sparse.searcher", "scipy.sparse"]

import numpy as np
from scipy.sparse import csr_array

from nearkin.search.arrays import sample_rows
from nearkin.search.backends.sparse.searcher import SparseSearcher
from nearkin.search.config import IndexConfig
from nearkin.search.cost_model import COSTS
from nearkin.search.distance.metric import VectorMetric
from nearkin.search.protocols import CostEstimate, SearchParams, SearchStrategy
from nearkin.search.results import TopKResult

MIN_COLUMN_COUNT = 128
MIN_VALUE_COUNT = 2**20
MAX_DENSITY = 0.02
DENSITY_SAMPLE_SIZE = 32


def _convert_to_csr(array: np.ndarray) -> "csr_array":
    positions = np.flatnonzero(array != 0)  # several times faster than SciPy's conversion
    offsets = np.searchsorted(positions, np.arange(len(array) + 1) * array.shape[1])
    return csr_array((array.take(positions), positions % array.shape[1], offsets), shape=array.shape)


class SparsifyingSearcher:
    """A `Searcher` of dense rows and queries, which it converts to CSR."""

    name = "inverted index"

    def __init__(self, rows: np.ndarray, metric: VectorMetric, n_jobs: int | None) -> None:
        self._searcher = SparseSearcher(_convert_to_csr(rows), metric, n_jobs)
        self.nbytes = 3 * self._searcher.nbytes  # with the CSR rows

    def search(self, queries: np.ndarray, params: SearchParams, out: TopKResult) -> None:
        self._searcher.search(_convert_to_csr(queries), params, out)


class InvertedIndexStrategy:
    """The `SearchStrategy` of the inverted index."""

    name = SparsifyingSearcher.name
    supersedes = ("cell scan", "pruned scan")
    min_setup_time = COSTS.inverted_index_call

    def __init__(self, rows: np.ndarray, metric: VectorMetric, n_jobs: int | None, density: float) -> None:
        self._rows = rows
        self._metric = metric
        self._n_jobs = n_jobs
        self._values_per_row = density * rows.shape[1]

    def fit(self, k: int) -> bool:
        return False

    def estimate_cost(self, k: int) -> CostEstimate:
        row_count, column_count = self._rows.shape
        postings_per_row = self._values_per_row**2 / column_count
        per_query = row_count * COSTS.inverted_index_row.evaluate(postings_per_row)
        per_query += k * COSTS.sparse_distance.evaluate(self._values_per_row) + COSTS.estimate_selection_cost(
            row_count, k
        )
        return CostEstimate(
            per_call=COSTS.inverted_index_call,
            streaming=0.0,
            min_per_query=per_query,
            max_per_query=per_query,
            parallel_build=self._rows.size * COSTS.sparsified_value,
        )

    def build_searcher(self, rows: np.ndarray) -> SparsifyingSearcher:
        return SparsifyingSearcher(rows, self._metric, self._n_jobs)

    def measure_work(self, searcher: SparsifyingSearcher, queries: np.ndarray, k: int) -> np.ndarray:
        return np.array([len(queries) * self.estimate_cost(k).min_per_query])


def create_strategies(rows: np.ndarray, metric: VectorMetric, config: IndexConfig) -> list[SearchStrategy]:
    """Return this backend's strategies for the planner. Byte rows are left to a scan whose scores are exact."""
    is_large = rows.shape[1] >= MIN_COLUMN_COUNT and rows.size >= MIN_VALUE_COUNT
    needs_reranking = rows.itemsize > 1 or metric.is_angular
    if not (is_large and needs_reranking and metric.supports_sparse_rows and config.algorithm == "auto"):
        return []
    sample = sample_rows(rows, DENSITY_SAMPLE_SIZE)
    density = np.count_nonzero(sample) / sample.size
    return [InvertedIndexStrategy(rows, metric, config.n_jobs, density)] if 0 < density <= MAX_DENSITY else []
