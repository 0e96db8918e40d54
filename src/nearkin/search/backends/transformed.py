"""Searching by a transformed metric, through a searcher of the transformed rows."""

from collections.abc import Callable

import numpy as np

from nearkin.runtime.threads import parallel_for
from nearkin.search.distance.metric import VectorMetric
from nearkin.search.distance.transforms import MonotoneMetric, RerankedMetric, TransformedMetric
from nearkin.search.protocols import Searcher, SearchParams
from nearkin.search.results import SENTINEL_INDEX, RadiusResult, TopKResult
from nearkin.search.selection.merging import sort_neighbors
from nearkin.search.validation import convert_to_rows

VALUES_PER_RERANK_BLOCK = 2**17
MAX_PAIRS_PER_BATCH = 2**22
K_GROWTH = 8


class TransformedSearcher:
    """A `Searcher` that finds candidates in transformed coordinates, and converts or recomputes their distances."""

    def __init__(
        self,
        rows: np.ndarray,
        metric: TransformedMetric,
        n_jobs: int | None,
        create_inner_searcher: Callable[[np.ndarray, VectorMetric], Searcher],
    ) -> None:
        self._rows = rows
        self._metric = metric
        self._inner_rows = convert_to_rows(metric.transform_rows(rows), "X", n_jobs, copy=False)
        self._inner_searcher = create_inner_searcher(self._inner_rows, metric.inner_metric)

    @property
    def name(self) -> str:
        return self._inner_searcher.name

    @property
    def nbytes(self) -> int:
        return self._inner_rows.nbytes + self._inner_searcher.nbytes

    def search(self, queries: np.ndarray, params: SearchParams, out: TopKResult) -> None:
        if isinstance(self._metric, MonotoneMetric):
            inner_queries = self._search_inner(queries, params, out)
            out.distances[:] = self._metric.convert_distances(inner_queries, out.distances)
            out.limit_distances(params.max_distances)
            return
        assert isinstance(self._metric, RerankedMetric)
        # Rounding can reorder near-ties, so a query is repeated with more candidates until the farthest is clearly out.
        pending = np.arange(len(queries))
        params = params._replace(max_distances=params.max_distances.copy())
        candidate_count = params.k + 1
        while len(pending):
            candidate_count = min(candidate_count, len(self._rows))
            batch_count = min(1 + len(pending) * candidate_count // MAX_PAIRS_PER_BATCH, len(pending))
            unresolved = []
            for batch in np.array_split(pending, batch_count):
                batch_params = params.select_queries(batch)
                result, is_unresolved = self._rerank_candidates(
                    self._metric, queries[batch], batch_params, candidate_count
                )
                out.assign_queries(batch, result)
                params.max_distances[batch] = result.distances[:, -1]
                unresolved.append(batch[is_unresolved])
            pending = np.concatenate(unresolved)
            candidate_count *= K_GROWTH

    def _search_inner(self, queries: np.ndarray, params: SearchParams, out: TopKResult) -> np.ndarray:
        """Search the transformed rows within the transformed limits, and return the transformed queries."""
        transformed = self._metric.transform_rows(queries)
        narrow = self._inner_rows.itemsize == 1
        inner_queries = convert_to_rows(transformed, "Q", params.n_jobs, copy=False, narrow=narrow)
        if params.max_distances.min() < np.inf:
            params = params._replace(max_distances=self._metric.compute_inner_radii(queries, params.max_distances))
        self._inner_searcher.search(inner_queries, params, out)
        return inner_queries

    def _rerank_candidates(
        self, metric: RerankedMetric, queries: np.ndarray, params: SearchParams, candidate_count: int
    ) -> tuple[TopKResult, np.ndarray]:
        """Return the best k of each query's nearest candidates, and a mask of the queries that need more."""
        inner = TopKResult.allocate(len(queries), candidate_count)
        self._search_inner(queries, params._replace(k=candidate_count), inner)
        is_filled = inner.indices < SENTINEL_INDEX
        candidates = RadiusResult.from_counts(inner.distances[is_filled], inner.indices[is_filled], is_filled.sum(1))
        query_indices = candidates.query_indices
        distances = candidates.distances.values

        def rerank_block(start: int, stop: int) -> None:
            block_queries = queries.take(query_indices[start:stop], axis=0).astype(np.float64, copy=False)
            block_rows = self._rows.take(candidates.indices.values[start:stop], axis=0).astype(np.float64, copy=False)
            distances[start:stop] = metric.compute_distances(block_queries, block_rows, distances[start:stop])

        parallel_for(rerank_block, len(distances), 1 + VALUES_PER_RERANK_BLOCK // queries.shape[1], params.n_jobs)
        result = sort_neighbors(candidates).take_first(params.k)
        result.limit_distances(params.max_distances)
        may_miss_rows = is_filled[:, -1] & (candidate_count < len(self._rows))
        is_near_boundary = inner.distances[:, -1] <= metric.compute_inner_radii(queries, result.distances[:, -1])
        return result, may_miss_rows & is_near_boundary
