"""The result types: a dense one for top-k search, and a CSR one for a variable number of neighbors per query."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple, overload

import numpy as np

SENTINEL_INDEX = 2**62
"""Inside the search code, an index from this value up marks a position that no row has filled."""

PADDING_INDEX = -1
"""Marks such a position in a result that `pad=True` returns."""


class TopKResult(NamedTuple):
    """Two arrays of shape (query count, k), sorted by (distance, row index) within each query."""

    distances: np.ndarray
    indices: np.ndarray

    @classmethod
    def allocate(cls, query_count: int, k: int) -> "TopKResult":
        """Return an uninitialized result."""
        return cls(np.empty((query_count, k)), np.empty((query_count, k), np.int64))

    def select_queries(self, selection: slice | np.ndarray) -> "TopKResult":
        """Return the results of some queries: a view for a slice, otherwise a copy."""
        return TopKResult(self.distances[selection], self.indices[selection])

    def assign_queries(self, selection: slice | np.ndarray, source: "TopKResult") -> None:
        """Overwrite the results of some queries."""
        self.distances[selection] = source.distances
        self.indices[selection] = source.indices

    def limit_distances(self, max_distances: np.ndarray) -> None:
        """Mark the entries above each query's limit as unfilled, in place. Unfilled entries get that limit."""
        is_unfilled = (self.indices >= SENTINEL_INDEX) | (self.distances > max_distances[:, None])
        np.copyto(self.distances, max_distances[:, None], where=is_unfilled)
        self.indices[is_unfilled] = SENTINEL_INDEX

    def map_indices(self, new_indices: np.ndarray) -> None:
        """Replace each row index i with `new_indices[i]`, in place. Sentinels are unchanged."""
        is_filled = self.indices < SENTINEL_INDEX
        np.copyto(self.indices, new_indices.take(self.indices, mode="clip"), where=is_filled)


class RaggedArray:
    """One 1-D array per query, in CSR layout: `ragged[i]` is `values[offsets[i]:offsets[i + 1]]`."""

    def __init__(self, values: np.ndarray, offsets: np.ndarray) -> None:
        self.values = values
        self.offsets = offsets

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __repr__(self) -> str:
        return f"<RaggedArray of {len(self):,} arrays, {len(self.values):,} values>"

    def __iter__(self) -> Iterator[np.ndarray]:
        return (self.values[start:stop] for start, stop in pairwise(self.offsets.tolist()))

    @overload
    def __getitem__(self, selection: int) -> np.ndarray: ...

    @overload
    def __getitem__(self, selection: slice | np.ndarray | list[int]) -> "RaggedArray": ...

    def __getitem__(self, selection: int | slice | np.ndarray | list[int]) -> "np.ndarray | RaggedArray":
        starts = self.offsets[:-1][selection]
        stops = self.offsets[1:][selection]
        if np.ndim(starts) == 0:
            return self.values[starts:stops]
        counts = stops - starts
        offsets = _compute_offsets(counts)
        positions = np.arange(offsets[-1]) + np.repeat(starts - offsets[:-1], counts)
        return RaggedArray(self.values[positions], offsets)


class RadiusResult(NamedTuple):
    """A variable number of neighbors per query. Both arrays share their offsets."""

    distances: RaggedArray
    indices: RaggedArray

    @classmethod
    def from_counts(cls, distances: np.ndarray, indices: np.ndarray, counts: np.ndarray) -> "RadiusResult":
        """Wrap flat arrays that hold `counts[i]` consecutive entries for query i."""
        offsets = _compute_offsets(counts)
        return cls(RaggedArray(distances, offsets), RaggedArray(indices, offsets))

    @classmethod
    def concatenate(cls, batches: Sequence["RadiusResult"]) -> "RadiusResult":
        """Join the results of consecutive batches of queries."""
        if len(batches) == 1:
            return batches[0]
        no_integers = np.empty(0, np.int64)
        return cls.from_counts(
            np.concatenate([np.empty(0), *(batch.distances.values for batch in batches)]),
            np.concatenate([no_integers, *(batch.indices.values for batch in batches)]),
            np.concatenate([no_integers, *(batch.counts for batch in batches)]),
        )

    @property
    def counts(self) -> np.ndarray:
        """The number of neighbors of each query."""
        return np.diff(self.indices.offsets)

    @property
    def query_indices(self) -> np.ndarray:
        """The query that each entry of the flat arrays belongs to."""
        return np.repeat(np.arange(len(self.indices)), self.counts)

    def select_entries(self, keep_mask: np.ndarray) -> "RadiusResult":
        """Return the result with only those entries of the flat arrays where `keep_mask` is true."""
        if keep_mask.all():
            return self
        counts = np.bincount(self.query_indices[keep_mask], minlength=len(self.indices))
        return RadiusResult.from_counts(self.distances.values[keep_mask], self.indices.values[keep_mask], counts)

    def take_first(self, k: int) -> TopKResult:
        """Return the first k entries of each query, padded with infinity and `SENTINEL_INDEX`."""
        query_count = len(self.indices)
        result = TopKResult(np.full((query_count, k), np.inf), np.full((query_count, k), SENTINEL_INDEX))
        is_filled = np.arange(k) < self.counts[:, None]
        positions = (self.indices.offsets[:-1, None] + np.arange(k))[is_filled]
        result.distances[is_filled] = self.distances.values[positions]
        result.indices[is_filled] = self.indices.values[positions]
        return result


def _compute_offsets(counts: np.ndarray) -> np.ndarray:
    offsets = np.zeros(len(counts) + 1, np.int64)
    np.cumsum(counts, out=offsets[1:])
    return offsets
