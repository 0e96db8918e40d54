"""Choosing the backend for a metric and a type of rows."""

__lazy_modules__ = [
    "nearkin.search.backends.box_tree.searcher",
    "nearkin.search.backends.distance_matrix",
    "nearkin.search.backends.sparse.searcher",
    "nearkin.search.backends.transformed",
    "nearkin.search.distance.external",
    "nearkin.search.distance.transforms",
]

from functools import partial

import numpy as np

from nearkin.search.arrays import Rows
from nearkin.search.backends.box_tree.searcher import BoxTreeSearcher
from nearkin.search.backends.brute_force import BruteForceSearcher
from nearkin.search.backends.distance_matrix import DistanceMatrixSearcher
from nearkin.search.backends.sparse.searcher import SparseSearcher
from nearkin.search.backends.transformed import TransformedSearcher
from nearkin.search.config import CPU, IndexConfig
from nearkin.search.distance.additive import AdditiveMetric
from nearkin.search.distance.external import ExternalMetric
from nearkin.search.distance.metric import Metric, VectorMetric
from nearkin.search.distance.transforms import RerankedMetric, TransformedMetric
from nearkin.search.planning.duplicates import DeduplicatingSearcher
from nearkin.search.planning.subsets import RoutingSearcher
from nearkin.search.protocols import Searcher

# Reranking copies is costly only if there are many long rows. The kd-tree skips tied boxes by itself.
MIN_DEDUPLICATED_COLUMNS = 16
MIN_DEDUPLICATED_VALUES = 2**18


def create_searcher(rows: Rows, metric: Metric, config: IndexConfig) -> Searcher:
    """Return a searcher of the validated, non-empty `rows`."""
    if isinstance(metric, VectorMetric):
        if config.device != CPU:
            from nearkin.search.backends.cuda.searcher import CudaSearcher  # loads PyTorch

            return CudaSearcher(rows, metric, config.device, create_cpu_searcher=BruteForceSearcher)
        if not isinstance(rows, np.ndarray):
            return SparseSearcher(rows, metric, config.n_jobs)
        if rows.size < MIN_DEDUPLICATED_VALUES or rows.shape[1] < MIN_DEDUPLICATED_COLUMNS:
            return RoutingSearcher(rows, metric, config)
        return DeduplicatingSearcher(rows, partial(RoutingSearcher, metric=metric, config=config))
    if isinstance(metric, ExternalMetric):
        return DistanceMatrixSearcher(rows, metric)
    assert isinstance(rows, np.ndarray)
    metric = metric.fit(rows)
    if isinstance(metric, AdditiveMetric):
        return BoxTreeSearcher(rows, metric, config)
    assert isinstance(metric, TransformedMetric)
    create_inner = partial(create_searcher, config=config)
    create_transformed = partial(
        TransformedSearcher, metric=metric, n_jobs=config.n_jobs, create_inner_searcher=create_inner
    )
    return (
        DeduplicatingSearcher(rows, create_transformed)
        if isinstance(metric, RerankedMetric)
        else create_transformed(rows)
    )
