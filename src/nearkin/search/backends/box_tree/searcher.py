"""The searcher for additive metrics."""

import math

import numpy as np

from nearkin.search.arrays import make_read_only, sample_rows
from nearkin.search.backends.box_tree.builder import TILE_SIZE, BoxTree, compute_spatial_order
from nearkin.search.backends.box_tree.kernel import BoxTreeQueries, BoxTreeWorkspace, search_box_tree
from nearkin.search.config import IndexConfig
from nearkin.search.cost_model import NANOSECOND
from nearkin.search.distance.additive import FRACTIONAL_POWER, AdditiveMetric
from nearkin.search.parallel import run_search_tasks
from nearkin.search.protocols import SearchParams
from nearkin.search.results import SENTINEL_INDEX, TopKResult

SCANS_PER_BUILD = 100  # building the hierarchy takes about as long as this many scans
MIN_HIERARCHY_ROWS = 4 * TILE_SIZE + 1
PROFILE_QUERY_COUNT = 8
MAX_VISITED_FRACTION = 0.4  # a scan reads each tile once for many queries, so boxes must skip most tiles to win
BATCH_SIZES = range(8, 256)
TERM_COST = 0.3 * NANOSECOND
POWER_TERM_COST = 20 * NANOSECOND
NEIGHBOR_COST = 200 * NANOSECOND


class BoxTreeSearcher:
    """A `Searcher` that scans until the queries so far would have repaid a hierarchy, and keeps it if it prunes."""

    def __init__(self, rows: np.ndarray, metric: AdditiveMetric, config: IndexConfig) -> None:
        self._rows = rows
        self._metric = metric
        self._config = config
        self._tree = BoxTree.from_points(metric.encode_rows(rows), np.arange(len(rows)), config.n_jobs)
        self._scans_until_build = {"brute": math.inf, "kd_tree": 0}.get(config.algorithm, SCANS_PER_BUILD)
        self._visited_fraction = 1.0

    @property
    def name(self) -> str:
        return "box tree" if len(self._tree.level_sizes) > 1 else "direct"

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self._tree)

    def _convert_to_points(self, vectors: np.ndarray) -> np.ndarray:
        return make_read_only(np.ascontiguousarray(self._metric.encode_rows(vectors), np.float64))

    def search(self, queries: np.ndarray, params: SearchParams, out: TopKResult) -> None:
        points = self._convert_to_points(queries)
        self._scans_until_build -= len(queries)
        if self._scans_until_build < 0 and len(self._rows) >= MIN_HIERARCHY_ROWS:
            self._scans_until_build = math.inf
            self._build_hierarchy(params.k)
        tree = self._tree

        def search_task(query_start: int, query_stop: int, tile_start: int, tile_stop: int, out: TopKResult) -> None:
            batch = slice(query_start, query_stop)
            batch_params = params.select_queries(batch)
            self._search_tiles(
                tree, points[batch], batch_params, range(tile_start, tile_stop), out.select_queries(batch)
            )

        term_cost = POWER_TERM_COST if self._metric.formula.formula_type == FRACTIONAL_POWER else TERM_COST
        term_count = self._visited_fraction * len(self._rows) * (points.shape[1] + 2)
        seconds_per_query = term_count * term_cost + params.k * NEIGHBOR_COST
        top_tile_count = len(tree.points) if len(tree.level_sizes) == 1 else 1
        run_search_tasks(search_task, out, top_tile_count, seconds_per_query, BATCH_SIZES, params.n_jobs)
        self._metric.validate_distances(out.distances[out.indices < SENTINEL_INDEX])

    def _search_tiles(
        self, tree: BoxTree, points: np.ndarray, params: SearchParams, tiles: range, out: TopKResult
    ) -> int:
        queries = BoxTreeQueries(points, params.max_distances, params.row_filter)
        workspace = BoxTreeWorkspace.allocate(tree, len(points), params.k)
        return search_box_tree(self._metric.formula, tree, queries, tiles.start, tiles.stop, workspace, out)

    def _build_hierarchy(self, k: int) -> None:
        points = self._convert_to_points(self._rows)
        order = compute_spatial_order(self._metric, points, self._config.n_jobs)
        flat_tree = BoxTree.from_points(points, order, self._config.n_jobs)
        tree = flat_tree.add_boxes(self._metric.is_boolean)
        sample = sample_rows(points, PROFILE_QUERY_COUNT)
        params = SearchParams.from_k(k + 1, len(sample))  # each sample row finds itself
        visit_count = self._search_tiles(tree, sample, params, range(1), TopKResult.allocate(len(sample), params.k))
        visited_fraction = visit_count / len(sample) / len(tree.points)
        if visited_fraction < MAX_VISITED_FRACTION or self._config.algorithm == "kd_tree":
            self._tree = tree
            self._visited_fraction = visited_fraction
        else:
            self._tree = flat_tree  # near rows are adjacent in it, so fewer tiles have candidates
