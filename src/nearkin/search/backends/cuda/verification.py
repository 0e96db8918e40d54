"""Checking the first search of each kind against the CPU, so that a miscompiled kernel raises an error."""

from collections.abc import Callable

import numpy as np
import torch

from nearkin.search.arrays import divide_rounding_up
from nearkin.search.backends.cuda.device import copy_rows_to_host, copy_to_device
from nearkin.search.backends.cuda.scan import get_code_width, get_scan_config
from nearkin.search.backends.cuda.segment import MIN_SCANNED_ROWS, DeviceSegment
from nearkin.search.backends.cuda.selection import DeviceResult
from nearkin.search.distance.metric import VectorMetric
from nearkin.search.protocols import Searcher, SearchParams
from nearkin.search.results import SENTINEL_INDEX, TopKResult
from nearkin.search.selection.filters import RowFilter

VERIFIED_QUERY_COUNT = 4
MAX_SAMPLE_VALUES = 2**24

type SearcherFactory = Callable[[np.ndarray, VectorMetric], Searcher]

_verified_kinds: set[tuple[object, ...]] = set()


def search_and_verify(
    segment: DeviceSegment,
    queries: torch.Tensor,
    k: int,
    max_distances: torch.Tensor,
    row_filter: RowFilter,
    create_cpu_searcher: SearcherFactory,
) -> DeviceResult:
    """Return `segment.search(...)`. Verify it if this process has not yet run the kernel variants that it uses.

    For a few queries, the CPU searches the reported neighbors and a sample of the other rows. It must find the same.
    """
    result = segment.search(queries, k, max_distances, row_filter)
    rows = segment.rows
    scan_config = len(rows) >= MIN_SCANNED_ROWS and get_scan_config(len(queries), get_code_width(rows.shape[1]))
    has_groups = len(row_filter.query_groups) > 0
    kind = (rows.device, segment.metric, rows.dtype, queries.dtype, rows.shape[1], scan_config, has_groups)
    if kind in _verified_kinds:
        return result

    selection = slice(None, None, divide_rounding_up(len(queries), VERIFIED_QUERY_COUNT))
    actual = TopKResult(*(tensor[selection].cpu().numpy() for tensor in result))
    sample = np.arange(0, len(rows), divide_rounding_up(rows.numel(), MAX_SAMPLE_VALUES))
    row_indices = np.union1d(sample, actual.indices[actual.indices < len(rows)])
    sample_rows = copy_rows_to_host(rows[copy_to_device(row_indices, rows.device)])
    limits = max_distances[selection].cpu().numpy().copy()
    params = SearchParams(k, limits, row_filter.select_queries(selection)).select_rows(row_indices)
    expected = TopKResult.allocate(len(limits), k)
    create_cpu_searcher(sample_rows, segment.metric).search(copy_rows_to_host(queries[selection]), params, expected)
    expected.map_indices(row_indices)
    np.minimum(expected.indices, SENTINEL_INDEX, out=expected.indices)
    if not all(map(np.array_equal, actual, expected)):
        raise RuntimeError(
            f"A search on {rows.device} gave other results than the CPU, with PyTorch {torch.__version__}. "
            "Use the CPU, and report this as a bug in nearkin."
        )
    _verified_kinds.add(kind)
    return result
