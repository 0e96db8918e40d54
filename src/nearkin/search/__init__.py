"""Exact nearest-neighbor search.

The neighbors of a query are the k smallest pairs (distance, row index) among the eligible rows. Each metric has one
canonical distance function, in `distance`. A backend may only prune rows by a lower bound that includes its own
rounding error; the remaining candidates get the canonical distance and go to the top-k selector in `selection`. The
result is therefore identical for every backend, thread count, batch size and instruction set.

`Index` validates input, batches queries and merges the results of its segments. For each segment, `planning` chooses
the backend with the lowest estimated cost. `protocols` defines the interfaces between these layers.
"""

from nearkin.search.config import ALGORITHMS
from nearkin.search.distance.registry import METRIC_NAMES
from nearkin.search.indexes.index import Index
from nearkin.search.indexes.precomputed import PrecomputedIndex
from nearkin.search.indexes.ties import search_with_ties
from nearkin.search.pairwise import pairwise_distances
from nearkin.search.protocols import NeighborIndex
from nearkin.search.results import RadiusResult, RaggedArray, TopKResult
from nearkin.search.selection.merging import merge_radius_results, merge_top_k

__all__ = [
    "ALGORITHMS",
    "METRIC_NAMES",
    "Index",
    "NeighborIndex",
    "PrecomputedIndex",
    "RadiusResult",
    "RaggedArray",
    "TopKResult",
    "merge_radius_results",
    "merge_top_k",
    "pairwise_distances",
    "search_with_ties",
]
