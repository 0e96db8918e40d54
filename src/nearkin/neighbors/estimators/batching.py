"""Searching in batches of queries, so that a prediction never holds the neighbors of all queries at once."""

from collections.abc import Callable, Iterator

import numpy as np
from scipy import sparse

from nearkin.base.validation import Matrix
from nearkin.neighbors.voting import Neighborhoods, SearchResult
from nearkin.runtime.errors import InputError
from nearkin.runtime.progress import track_progress
from nearkin.search import NeighborIndex
from nearkin.search.validation import convert_to_rows, validate_values

NEIGHBORS_PER_BATCH = 1 << 20
MIN_BATCH_SIZE = 128
MAX_BATCH_GROWTH = 32


def search_in_batches(
    search: Callable[..., SearchResult],
    index: NeighborIndex,
    queries: Matrix | None,
    neighbor_count: int | None,
    groups: np.ndarray | None = None,
) -> Iterator[Neighborhoods]:
    """Yield the neighborhoods of consecutive batches of queries.

    Parameters
    ----------
    search : callable
        `search(queries, **row_filters)` searches `index`.
    index : NeighborIndex
    queries : matrix or None
        None means the rows of `index`, each excluded from its own result.
    neighbor_count : int or None
        The number of neighbors per query, or None if it varies, as with ties or a radius.
    groups : array of shape (len(index),), optional
        With `queries=None`, the groups of the index. Each row's whole group is then excluded.
    """
    query_count = len(index) if queries is None else queries.shape[0]
    batch_size = max(MIN_BATCH_SIZE, NEIGHBORS_PER_BATCH // (neighbor_count or len(index)))
    # A self-search for a fixed k is linear in the size of the index, so it needs no batches.
    if query_count <= batch_size or (queries is None and neighbor_count is not None):
        yield Neighborhoods.from_search(search(queries) if groups is None else search(None, exclude_group=groups))
        return

    rows = index.data if queries is None else queries

    def search_batch(start: int, stop: int) -> SearchResult:
        if groups is not None:
            return search(rows[start:stop], exclude_group=groups[start:stop])
        if queries is None:
            return search(rows[start:stop], exclude_row=np.arange(start, stop))
        try:
            return search(rows[start:stop])
        except InputError:
            # Report an invalid value by its row among all queries, not in the batch.
            if sparse.issparse(rows):
                validate_values(rows, "Q")
            else:
                convert_to_rows(np.asarray(rows[start:stop]), "Q", 1, copy=False, narrow=False, first_row=start)
            raise

    start = 0
    with track_progress("Predicting", query_count) as progress:
        while start < query_count:
            stop = min(start + batch_size, query_count)
            neighborhoods = Neighborhoods.from_search(search_batch(start, stop))
            # The mean neighbor count of this batch determines the size of the next.
            mean_neighbor_count = max(1, len(neighborhoods.indices) // (stop - start))
            batch_size = min(MAX_BATCH_GROWTH * batch_size, NEIGHBORS_PER_BATCH // mean_neighbor_count)
            batch_size = max(MIN_BATCH_SIZE, batch_size)
            yield neighborhoods
            progress.advance(stop - start)
            start = stop


def concatenate_batches(batches: list[np.ndarray]) -> np.ndarray:
    """Concatenate per-batch results, without copying a single batch."""
    return batches[0] if len(batches) == 1 else np.concatenate(batches)
