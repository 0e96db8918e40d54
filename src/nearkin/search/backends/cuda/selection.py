"""Selecting and merging the k smallest pairs (distance, row index) on the device."""

from typing import NamedTuple, Self

import torch

from nearkin.search.results import SENTINEL_INDEX


class DeviceResult(NamedTuple):
    """A `TopKResult` of tensors. An unfilled position has the query's distance limit and `SENTINEL_INDEX`."""

    distances: torch.Tensor
    indices: torch.Tensor

    @classmethod
    def create_unfilled(cls, max_distances: torch.Tensor, k: int) -> Self:
        """Return a result with no neighbors."""
        distances = max_distances[:, None].repeat(1, k)
        return cls(distances, torch.full_like(distances, SENTINEL_INDEX, dtype=torch.int64))

    @classmethod
    def concatenate(cls, batches: list[Self]) -> Self:
        """Join the results of consecutive batches of queries."""
        return batches[0] if len(batches) == 1 else cls(*map(torch.cat, zip(*batches, strict=True)))

    def merge(self, other: Self, k: int) -> Self:
        """Return the best k pairs, or all if there are fewer, of two results for the same queries."""
        indices, order = torch.cat([self.indices, other.indices], dim=1).sort(dim=1)
        distances = torch.cat([self.distances, other.distances], dim=1).gather(1, order)
        order = distances.argsort(dim=1, stable=True)[:, :k]
        return type(self)(distances.gather(1, order), indices.gather(1, order))


def select_top_k(
    query_indices: torch.Tensor, row_indices: torch.Tensor, distances: torch.Tensor, max_distances: torch.Tensor, k: int
) -> DeviceResult:
    """Return each query's best k of the listed pairs, all of which are within its entry of `max_distances`."""
    if not len(distances):
        return DeviceResult.create_unfilled(max_distances, k)
    order = row_indices.int().argsort()
    order = order[distances[order].argsort(stable=True)]
    sorted_queries, query_order = query_indices[order].int().sort(stable=True)
    order = order[query_order]
    query_range = torch.arange(len(max_distances) + 1, dtype=torch.int32, device=order.device)
    offsets = torch.searchsorted(sorted_queries, query_range)[:, None]
    positions = offsets[:-1] + torch.arange(k, device=order.device)
    is_filled = positions < offsets[1:]
    pairs = order[positions.clamp_(max=len(order) - 1)]
    return DeviceResult(
        torch.where(is_filled, distances[pairs], max_distances[:, None]),
        torch.where(is_filled, row_indices[pairs], SENTINEL_INDEX),
    )


def select_from_matrix(distances: torch.Tensor, max_distances: torch.Tensor, k: int) -> DeviceResult:
    """Return the best k of each row of a distance matrix, in which ineligible pairs are infinite."""
    kth_distances = distances.topk(k, largest=False, sorted=False).values.amax(dim=1)
    thresholds = torch.minimum(kth_distances, max_distances).clamp_(max=torch.finfo(torch.float64).max)[:, None]
    is_tied = distances == thresholds
    is_selected = (distances < thresholds) | (is_tied & (is_tied.cumsum(dim=1, dtype=torch.int32) <= k))
    query_indices, row_indices = is_selected.nonzero(as_tuple=True)
    return select_top_k(query_indices, row_indices, distances[query_indices, row_indices], max_distances, k)
