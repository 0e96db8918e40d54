"""The path of `Index` for tensors that are already on its GPU. Rows, queries and results stay there.

Importing this module loads PyTorch, so `Index` imports it only for `device="cuda"`.
"""

import math
from collections.abc import Iterator
from typing import Any

import torch

from nearkin.search.backends.cuda.device import copy_to_device, resolve_device
from nearkin.search.backends.cuda.searcher import CudaSearcher
from nearkin.search.backends.cuda.selection import DeviceResult
from nearkin.search.backends.cuda.tensors import convert_tensor, is_device_tensor, reshape_tensor
from nearkin.search.distance.metric import Metric
from nearkin.search.indexes.labels import SearchFilters
from nearkin.search.indexes.padding import pad_or_reject
from nearkin.search.indexes.snapshot import Partition, Snapshot
from nearkin.search.results import PADDING_INDEX, SENTINEL_INDEX, TopKResult


def get_device_matrix(data: Any, name: str, device_name: str, column_count: int | None) -> torch.Tensor | None:
    """Return `data` as a 2-D tensor whose values are yet to be validated, or None unless it is on a GPU."""
    return reshape_tensor(data, name, column_count) if is_device_tensor(data, resolve_device(device_name)) else None


def copy_rows(matrix: torch.Tensor, metric: Metric, device_name: str) -> torch.Tensor:
    """Return a validated copy of new rows."""
    return convert_tensor(matrix, "X", metric, resolve_device(device_name), copy=True)


def search_tensors(
    snapshot: Snapshot, queries: Any, k: int, filters: SearchFilters | None, pad: bool
) -> tuple[TopKResult, str]:
    """As `Index.search`: return a result of tensors, and the searcher's name. None requires rows that are tensors."""
    device = resolve_device(snapshot.config.device)
    results = []
    first_query = 0
    for batch in _iterate_query_batches(snapshot, queries, device):
        batch_filters = filters and filters.select_queries(slice(first_query, first_query + len(batch)))
        results.append(_search_partitions(snapshot, batch, k, batch_filters))
        first_query += len(batch)
    distances, indices = DeviceResult.concatenate(results)

    if pad or filters is not None:
        is_unfilled = indices >= SENTINEL_INDEX
        if not pad and is_unfilled[:, -1].any():
            pad_or_reject(TopKResult(distances.cpu().numpy(), indices.cpu().numpy()), k, pad)  # raises
        indices = indices.masked_fill(is_unfilled, PADDING_INDEX)
    if snapshot.partitions and snapshot.partitions[0].ids is not None:
        # The ids are on the host. Looking them up there moves k values per query, and not one per row.
        indices = copy_to_device(snapshot.replace_indices_with_ids(indices.cpu().numpy()), device)
    return TopKResult(distances, indices), CudaSearcher.name  # type: ignore[arg-type]


def _iterate_query_batches(
    snapshot: Snapshot, queries: torch.Tensor | None, device: torch.device
) -> Iterator[torch.Tensor]:
    if queries is None:
        yield from (partition.get_stored_live_rows() for partition in snapshot.partitions)
    else:
        yield convert_tensor(queries, "Q", snapshot.metric, device, copy=False)


def _search_partitions(
    snapshot: Snapshot, queries: torch.Tensor, k: int, filters: SearchFilters | None
) -> DeviceResult:
    """As `Snapshot.search`, but the result always has k columns."""
    unlimited = torch.full((len(queries),), math.inf, dtype=torch.float64, device=queries.device)
    best = DeviceResult.create_unfilled(unlimited, k)
    if not len(queries):
        return best
    first_row = 0
    is_first_segment = True
    for partition in snapshot.partitions:
        row_filter = partition.create_row_filter(filters, first_row)
        for segment in partition.storage.iterate_segments(queries):
            assert isinstance(segment.searcher, CudaSearcher)
            segment_size = segment.rows.shape[0]
            segment_filter = row_filter.select_row_range(segment.first_row, segment.first_row + segment_size)
            result = segment.searcher.search_tensor(
                queries, min(k, segment_size), best.distances[:, -1], segment_filter
            )
            result = result._replace(indices=_convert_indices(partition, result.indices, segment.first_row, first_row))
            best = result if is_first_segment and segment_size >= k else best.merge(result, k)
            is_first_segment = False
        first_row += partition.row_count
    return best


def _convert_indices(partition: Partition, indices: torch.Tensor, first_position: int, first_row: int) -> torch.Tensor:
    """As `Partition.convert_result`."""
    if partition.live_mask is None and not first_position + first_row:
        return indices
    ranks = indices + first_position
    if partition.live_mask is not None:
        live_counts = copy_to_device(partition.live_mask, indices.device).cumsum(dim=0)
        ranks = live_counts[ranks.clamp_(max=len(live_counts) - 1)] - 1
    return torch.where(indices < SENTINEL_INDEX, ranks + first_row, indices)
