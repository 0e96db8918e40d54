"""The kd-tree searcher, and its strategy for the planner."""

import math
from functools import lru_cache

import numpy as np

from nearkin.runtime.threads import parallel_for
from nearkin.search.backends.kd_tree.builder import MAX_LEAF_SIZE, build_kd_tree
from nearkin.search.backends.kd_tree.kernel import TreeMetric, TreeQueries, TreeWorkspace, find_leaf_nodes, search_tree
from nearkin.search.config import IndexConfig
from nearkin.search.cost_model import COSTS
from nearkin.search.distance.metric import INNER_PRODUCT, VectorMetric
from nearkin.search.distance.normalize import normalize_rows
from nearkin.search.parallel import run_search_tasks
from nearkin.search.protocols import CostEstimate, SearchParams, SearchStrategy
from nearkin.search.results import TopKResult
from nearkin.search.selection.sorting import counting_argsort

MAX_AUTO_COLUMNS = 32
MAX_LOW_DIMENSION = 4  # up to this many columns, the cost hardly depends on the data
MEAN_LEAF_SIZE = 0.75 * MAX_LEAF_SIZE
CHUNK_SIZE = 2**20  # queries
BATCH_SIZES = range(1, 2**14)
# From these sizes on, queries are sorted by leaf, so that consecutive queries read the same nodes.
MIN_SORTED_QUERIES = 257
MIN_SORTED_ROWS = 8 * MAX_LEAF_SIZE + 1
DESCENT_TASK_SIZE = 2**13


class KdTreeSearcher:
    """A `Searcher` that skips far bounding boxes."""

    name = "kd_tree"

    def __init__(self, rows: np.ndarray, metric: VectorMetric, split: str, n_jobs: int | None) -> None:
        self._rows = rows
        self._metric = metric
        self._tree = build_kd_tree(self._convert_to_points(rows), split, n_jobs)
        self._tree_metric = TreeMetric.from_metric(metric, rows.shape[1])

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self._tree)

    def _convert_to_points(self, vectors: np.ndarray) -> np.ndarray:
        return normalize_rows(vectors) if self._metric.is_angular else vectors.astype(np.float64, copy=False)

    def search(self, queries: np.ndarray, params: SearchParams, out: TopKResult) -> None:
        if len(queries) <= CHUNK_SIZE:
            self.search_chunk(queries, params, out)
            return
        for start in range(0, len(queries), CHUNK_SIZE):
            chunk = slice(start, start + CHUNK_SIZE)
            self.search_chunk(queries[chunk], params.select_queries(chunk), out.select_queries(chunk))

    def search_chunk(self, queries: np.ndarray, params: SearchParams, out: TopKResult) -> int:
        """Search, and return the number of nodes visited."""
        points = self._convert_to_points(queries)
        computer = self._metric.make_distance_computer(self._rows, queries)
        leaf_nodes = np.zeros(len(queries), np.int64)
        if len(queries) >= MIN_SORTED_QUERIES and len(self._rows) >= MIN_SORTED_ROWS:

            def descend_block(start: int, stop: int) -> None:
                find_leaf_nodes(self._tree, points[start:stop], leaf_nodes[start:stop])

            parallel_for(descend_block, len(queries), DESCENT_TASK_SIZE, params.n_jobs)
            order = counting_argsort(leaf_nodes)
            guess_factor = self._choose_guess_factor(len(queries), params.k)
        else:
            order = np.arange(len(queries))
            guess_factor = 0.0
        visit_counts = []

        def search_task(start: int, stop: int, _block_start: int, _block_stop: int, out: TopKResult) -> None:
            task_queries = TreeQueries(
                order[start:stop], points, leaf_nodes, params.max_distances, computer, params.row_filter, guess_factor
            )
            workspace = TreeWorkspace.allocate(params.k)
            visit_counts.append(search_tree(self._tree, self._tree_metric, task_queries, workspace, out))

        seconds_per_query = _estimate_uniform_query_cost(*self._rows.shape, params.k)
        run_search_tasks(search_task, out, 1, seconds_per_query, BATCH_SIZES, params.n_jobs)
        return sum(visit_counts)

    def _choose_guess_factor(self, query_count: int, k: int) -> float:
        """Return 0 unless consecutive queries are close enough for one's k-th distance to predict the next one's."""
        if k <= 2 or 8 * query_count * k <= len(self._rows):
            return 0.0
        volume_ratio = 1 + 4 / math.sqrt(k)  # four standard deviations of a Poisson count with mean k
        radius_ratio = volume_ratio ** (1 / min(self._rows.shape[1], MAX_LOW_DIMENSION))
        return radius_ratio**2 if self._metric.is_angular else radius_ratio


def _estimate_visit_cost(row_count: int, column_count: int) -> float:
    cache_miss_factor = 1 + min(2 * row_count * column_count / COSTS.l3_cache_bytes, 0.7)
    return COSTS.kd_tree_visit.evaluate(column_count) * cache_miss_factor


def _estimate_visit_count(row_count: int, dimension: int, k: int) -> float:
    """An empirical fit to uniform points, which are about the worst case. It saturates at the size of the tree."""
    unbounded_count = math.log2(row_count) / 3 + k / 12 + 0.8 * (1 + k) ** 0.4 * 1.66 ** min(dimension, 64)
    return 1 / (1 / unbounded_count + MEAN_LEAF_SIZE / row_count)


@lru_cache(maxsize=256)
def _estimate_uniform_query_cost(row_count: int, column_count: int, k: int) -> float:
    visits = _estimate_visit_count(row_count, column_count, k) * _estimate_visit_cost(row_count, column_count)
    return visits + COSTS.estimate_selection_cost(2 * k, k)


class KdTreeStrategy:
    """The `SearchStrategy` of the kd-tree."""

    name = KdTreeSearcher.name
    supersedes = ()
    min_setup_time = COSTS.kd_tree_setup + COSTS.kd_tree_call

    def __init__(self, rows: np.ndarray, metric: VectorMetric, config: IndexConfig) -> None:
        self._rows = rows
        self._metric = metric
        self._config = config

    def fit(self, k: int) -> bool:
        return False

    def estimate_cost(self, k: int) -> CostEstimate:
        row_count, column_count = self._rows.shape
        visit_cost = _estimate_visit_cost(row_count, column_count)
        min_visit_count = _estimate_visit_count(row_count, min(column_count, MAX_LOW_DIMENSION), k)
        query_overhead = COSTS.estimate_selection_cost(k, k)
        if not self._metric.is_summed_sequentially(column_count):
            rerank_cost = COSTS.estimate_distance_cost(self._metric, self._rows) + COSTS.kd_tree_rerank_overhead
            query_overhead += (MEAN_LEAF_SIZE + 3 * k) * rerank_cost
        splitting_cost = math.log2(1 + row_count / MEAN_LEAF_SIZE) * COSTS.kd_tree_split.evaluate(column_count)
        return CostEstimate(
            per_call=COSTS.kd_tree_call,
            streaming=0.0,
            min_per_query=min_visit_count * visit_cost + query_overhead,
            max_per_query=_estimate_visit_count(row_count, column_count, k) * visit_cost + query_overhead,
            serial_build=COSTS.kd_tree_setup,
            parallel_build=row_count * (column_count * COSTS.kd_tree_stored_value + splitting_cost),
            query_overhead=query_overhead,
            profiling_setup=2 * COSTS.kd_tree_setup,
        )

    def build_searcher(self, rows: np.ndarray) -> KdTreeSearcher:
        return KdTreeSearcher(rows, self._metric, self._config.split, self._config.n_jobs)

    def measure_work(self, searcher: KdTreeSearcher, queries: np.ndarray, k: int) -> np.ndarray:
        params = SearchParams.from_k(k, len(queries))
        visit_count = searcher.search_chunk(queries, params, TopKResult.allocate(len(queries), k))
        return np.array([visit_count * _estimate_visit_cost(*self._rows.shape)])


def create_strategies(rows: np.ndarray, metric: VectorMetric, config: IndexConfig) -> list[SearchStrategy]:
    """Return this backend's strategies for the planner. Boxes bound the inner product too poorly to offer it."""
    is_allowed = config.algorithm == "kd_tree" or (config.algorithm == "auto" and rows.shape[1] <= MAX_AUTO_COLUMNS)
    return [KdTreeStrategy(rows, metric, config)] if is_allowed and metric is not INNER_PRODUCT else []
