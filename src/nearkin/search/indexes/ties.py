"""Top-k search that includes every row tied with the k-th neighbor."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from nearkin.search.protocols import NeighborIndex
from nearkin.search.results import RadiusResult


def search_with_ties(
    index: NeighborIndex, Q: Any, k: int, *, mask: ArrayLike | None = None, **query_filters: Any
) -> RadiusResult:
    """Return each query's k nearest eligible rows, and every other one at the k-th distance.

    `Q` is a 2-D array, a CSR matrix or None. `mask` and the per-query filters are those of `Index.search`.
    """
    distances, indices = index.search(Q, k + 1, mask=mask, pad=True, **query_filters)
    is_tied = distances[:, k] == distances[:, k - 1]
    counts = np.full(len(indices), k)
    if not is_tied.any():
        return RadiusResult.from_counts(distances[:, :k].ravel(), indices[:, :k].ravel(), counts)
    if Q is None or is_tied.all():
        return index.search_radius(Q, distances[:, k - 1].copy(), mask=mask, **query_filters)

    tied_filters = {
        name: values if np.ndim(values) == 0 else np.asarray(values)[is_tied] for name, values in query_filters.items()
    }
    tied = index.search_radius(Q[is_tied], distances[is_tied, k - 1], mask=mask, **tied_filters)
    counts[is_tied] = tied.counts
    is_tied_entry = np.repeat(is_tied, counts)
    result = RadiusResult.from_counts(np.empty(len(is_tied_entry)), np.empty(len(is_tied_entry), np.int64), counts)
    for target, untied_source, tied_source in zip(result, (distances, indices), tied, strict=True):
        target.values[~is_tied_entry] = untied_source[~is_tied, :k].ravel()
        target.values[is_tied_entry] = tied_source.values
    return result
