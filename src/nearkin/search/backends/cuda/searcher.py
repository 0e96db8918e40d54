"""The `Searcher` for a GPU. It keeps its rows on the device if they fit, and otherwise uploads them for each search."""

import numpy as np
import torch

from nearkin.search.backends.cuda.device import (
    acquire_device,
    copy_to_device,
    get_free_bytes,
    get_workspace_bytes,
    resolve_device,
)
from nearkin.search.backends.cuda.segment import DeviceSegment
from nearkin.search.backends.cuda.selection import DeviceResult
from nearkin.search.backends.cuda.verification import SearcherFactory, search_and_verify
from nearkin.search.distance.metric import VectorMetric
from nearkin.search.protocols import SearchParams
from nearkin.search.results import TopKResult
from nearkin.search.selection.filters import RowFilter

RESULT_BYTES_PER_NEIGHBOR = 32  # a distance and an index, twice while batches are joined


class CudaSearcher:
    """A `Searcher` of validated rows, which are a NumPy array or a tensor on the device."""

    name = "cuda"
    nbytes = 0  # `memory` is a budget for host memory

    def __init__(
        self,
        rows: np.ndarray | torch.Tensor,
        metric: VectorMetric,
        device_name: str,
        create_cpu_searcher: SearcherFactory,
    ) -> None:
        self._create_cpu_searcher = create_cpu_searcher
        self._rows = rows
        self._metric = metric
        self._device = resolve_device(device_name)
        self._resident_segment: DeviceSegment | None = None

    def _load_segment(self) -> DeviceSegment:
        if self._resident_segment is not None:
            return self._resident_segment
        rows = self._rows
        segment = DeviceSegment(
            copy_to_device(rows, self._device) if isinstance(rows, np.ndarray) else rows, self._metric
        )
        # Room must remain to stream another segment of this size, and to search it.
        required_bytes = segment.nbytes + 2 * get_workspace_bytes(self._device)
        if isinstance(rows, torch.Tensor) or get_free_bytes(self._device) >= required_bytes:
            self._resident_segment = segment
        return segment

    def search(self, queries: np.ndarray, params: SearchParams, out: TopKResult) -> None:
        bytes_per_query = queries[0].nbytes + RESULT_BYTES_PER_NEIGHBOR * params.k
        with acquire_device(self._device):
            segment = self._load_segment()
            batch_size = max(get_workspace_bytes(self._device) // (2 * bytes_per_query), 1)
            for start in range(0, len(queries), batch_size):
                batch = slice(start, start + batch_size)
                result = search_and_verify(
                    segment,
                    copy_to_device(queries[batch], self._device),
                    params.k,
                    copy_to_device(params.max_distances[batch], self._device),
                    params.row_filter.select_queries(batch),
                    self._create_cpu_searcher,
                )
                out.assign_queries(batch, TopKResult(*(tensor.cpu().numpy() for tensor in result)))

    def search_tensor(
        self, queries: torch.Tensor, k: int, max_distances: torch.Tensor, row_filter: RowFilter
    ) -> DeviceResult:
        """As `search`, for queries and a result that stay on the device."""
        with acquire_device(self._device):
            return search_and_verify(
                self._load_segment(), queries, k, max_distances, row_filter, self._create_cpu_searcher
            )
