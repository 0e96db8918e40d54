"""The immutable contents of an index. A change creates a new snapshot, so a search sees all of it or none.

Rows are held in partitions, as in a log-structured merge tree. `add` appends a partition and merges those of similar
size. `remove` only marks rows as deleted, until half of a partition is. A row's index is its rank among the live rows.
"""

__lazy_modules__ = ["scipy.sparse"]

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import vstack

from nearkin.runtime.memory_maps import validate_mapped_file
from nearkin.search.arrays import Rows, make_read_only, take_rows
from nearkin.search.config import IndexConfig
from nearkin.search.conversion import convert_to_array, is_tensor
from nearkin.search.distance.metric import Metric
from nearkin.search.indexes.labels import RowLabels, SearchFilters
from nearkin.search.indexes.storage import RowStorage
from nearkin.search.protocols import SearchParams, get_unlimited_distances
from nearkin.search.results import SENTINEL_INDEX, TopKResult
from nearkin.search.selection.filters import NO_FILTER, RowFilter
from nearkin.search.selection.merging import merge_top_k
from nearkin.search.validation import convert_for_metric

MERGE_RATIO = 2  # the last two partitions are merged unless the earlier one is more than this many times larger


class Partition:
    """A storage, the labels of its rows, and which of them are live (None means all)."""

    def __init__(
        self, storage: RowStorage, ids: RowLabels | None, groups: RowLabels | None, live_mask: np.ndarray | None = None
    ) -> None:
        self.storage = storage
        self.ids = ids
        self.groups = groups
        self.live_mask = live_mask
        self.row_count = storage.rows.shape[0] if live_mask is None else int(np.count_nonzero(live_mask))

    @cached_property
    def _live_positions(self) -> np.ndarray:
        return np.flatnonzero(self.live_mask)  # type: ignore[arg-type]

    @cached_property
    def _ranks(self) -> np.ndarray:
        return np.cumsum(self.live_mask) - 1  # type: ignore[arg-type]

    def get_live_rows(self) -> Rows:
        """Return the live rows on the host. They are a copy if any row is deleted, or if they are stored on a GPU."""
        rows = self.get_stored_live_rows()
        return convert_to_array(rows, "X") if is_tensor(rows) else rows

    def get_stored_live_rows(self) -> Any:
        """Return the live rows in the storage's own format, which may be a tensor."""
        validate_mapped_file(self.storage.rows)
        return self.storage.rows if self.live_mask is None else take_rows(self.storage.rows, self._live_positions)

    def get_live_labels(self, labels: RowLabels) -> np.ndarray:
        """Return the ids or groups of the live rows."""
        return labels.values if self.live_mask is None else labels.values[self.live_mask]

    def convert_positions(self, positions: np.ndarray) -> np.ndarray:
        """Return the rank among the live rows of each position in the storage, or -1 for -1 and for deleted rows."""
        if self.live_mask is None:
            return positions
        return np.where((positions >= 0) & self.live_mask[positions], self._ranks[positions], -1)

    def expand_mask(self, mask: np.ndarray) -> np.ndarray:
        """Return a mask over the storage's rows from one over the live rows."""
        if self.live_mask is None:
            return mask
        expanded = np.zeros(len(self.live_mask), bool)
        expanded[self.live_mask] = mask
        return expanded

    def create_row_filter(self, filters: SearchFilters | None, first_row: int) -> RowFilter:
        """Translate the index's filters to positions in the storage, and exclude the deleted rows."""
        if filters is None:
            return NO_FILTER if self.live_mask is None else RowFilter(self.live_mask)
        mask = self.live_mask
        if filters.mask is not None:
            mask = self.expand_mask(filters.mask[first_row : first_row + self.row_count])
        excluded_rows = None if filters.excluded_rows is None else filters.excluded_rows - first_row
        if excluded_rows is not None and self.live_mask is not None:
            is_here = (excluded_rows >= 0) & (excluded_rows < self.row_count)
            excluded_rows = np.where(is_here, self._live_positions.take(excluded_rows, mode="clip"), -1)
        return filters._replace(mask=mask, excluded_rows=excluded_rows).create_row_filter(self.groups)

    def convert_result(self, result: TopKResult, first_position: int, first_row: int) -> None:
        """Turn a segment's row indices into those of the index, in place."""
        if self.live_mask is None:
            first_row += first_position
        else:
            result.map_indices(self._ranks[first_position:])
        if first_row:
            np.add(result.indices, first_row, out=result.indices, where=result.indices < SENTINEL_INDEX)


class Snapshot(NamedTuple):
    """The rows of an index whose column count is known. There are no empty partitions."""

    metric: Metric
    config: IndexConfig
    column_count: int
    column_names: list[str]
    partitions: tuple[Partition, ...] = ()
    row_count: int = 0

    def get_rows(self) -> Rows:
        """Return all live rows."""
        return _join_rows(self.partitions) if self.partitions else make_read_only(np.empty((0, self.column_count)))

    def holds_only_tensors(self) -> bool:
        """Return whether there are rows, and all of them are stored as tensors."""
        return bool(self.partitions) and all(is_tensor(partition.storage.rows) for partition in self.partitions)

    def get_ids(self) -> np.ndarray | None:
        """Return the id of each live row, if rows have ids."""
        return _join_labels(self.partitions, [partition.ids for partition in self.partitions])

    def get_groups(self) -> np.ndarray | None:
        """Return the group of each live row, if rows have groups."""
        return _join_labels(self.partitions, [partition.groups for partition in self.partitions])

    def find_ids(self, ids: np.ndarray) -> np.ndarray:
        """Return the row index of each id, or -1."""
        row_indices = np.full(len(ids), -1)
        first_row = 0
        for partition in self.partitions:
            if partition.ids is not None:
                ranks = partition.convert_positions(partition.ids.find_first_rows(ids))
                np.copyto(row_indices, ranks + first_row, where=ranks >= 0)
            first_row += partition.row_count
        return row_indices

    def replace_indices_with_ids(self, indices: np.ndarray) -> np.ndarray:
        """Return the id for each row index. Padding is unchanged."""
        if not self.partitions or self.partitions[0].ids is None:
            return indices
        ids = indices.copy()
        first_row = 0
        for partition in self.partitions:
            assert partition.ids is not None
            is_here = (indices >= first_row) & (indices < first_row + partition.row_count)
            ranks = indices[is_here] - first_row
            ids[is_here] = partition.ids.values[
                ranks if partition.live_mask is None else partition._live_positions[ranks]
            ]
            first_row += partition.row_count
        return ids

    def add_rows(self, rows: Rows, ids: np.ndarray | None, groups: np.ndarray | None) -> "Snapshot":
        """Return a snapshot with the non-empty `rows` appended. Each row is copied O(log n) times over all calls."""
        partitions = [*self.partitions, self._create_partition(rows, ids, groups, self.row_count)]
        while len(partitions) > 1 and partitions[-2].row_count <= MERGE_RATIO * partitions[-1].row_count:
            if any(partition.storage.is_mapped for partition in partitions[-2:]):
                break
            partitions[-2:] = [self._merge_partitions(partitions[-2:])]
        return Snapshot(*self[:4], tuple(partitions), self.row_count + rows.shape[0])

    def keep_rows(self, keep_mask: np.ndarray) -> "Snapshot":
        """Return a snapshot without the rows where `keep_mask` is false."""
        partitions = []
        first_row = 0
        for partition in self.partitions:
            mask = keep_mask[first_row : first_row + partition.row_count]
            first_row += partition.row_count
            if mask.all():
                partitions.append(partition)
            elif mask.any():
                reduced = Partition(partition.storage, partition.ids, partition.groups, partition.expand_mask(mask))
                is_mostly_deleted = 2 * reduced.row_count < partition.storage.rows.shape[0]
                needs_compaction = is_mostly_deleted and not partition.storage.is_mapped
                partitions.append(self._merge_partitions([reduced]) if needs_compaction else reduced)
        return self._replace(partitions=tuple(partitions), row_count=int(np.count_nonzero(keep_mask)))

    def _create_partition(
        self, rows: Rows, ids: np.ndarray | None, groups: np.ndarray | None, first_row: int
    ) -> Partition:
        storage = RowStorage(rows, self.metric, self.config, first_row)
        return Partition(
            storage, None if ids is None else RowLabels(ids), None if groups is None else RowLabels(groups)
        )

    def _merge_partitions(self, partitions: Sequence[Partition]) -> Partition:
        rows = _join_tensors(partitions) if _hold_tensors_of_one_dtype(partitions) else _join_rows(partitions)
        if isinstance(rows, np.ndarray):  # joining dtypes may have given one that searchers do not take
            rows = convert_for_metric(rows, "X", self.metric, self.config.n_jobs, copy=False)
        ids = _join_labels(partitions, [partition.ids for partition in partitions])
        groups = _join_labels(partitions, [partition.groups for partition in partitions])
        return self._create_partition(rows, ids, groups, first_row=0)

    def search_small_batch(self, queries: np.ndarray, k: int) -> tuple[TopKResult, str] | None:
        """A shortcut for `search` of unvalidated queries with no filter. Return None if the index needs merging."""
        if len(self.partitions) != 1 or (partition := self.partitions[0]).live_mask is not None:
            return None
        if (searcher := partition.storage.get_sole_searcher()) is None:
            return None
        n_jobs = self.config.n_jobs
        narrow = partition.storage.rows.dtype.itemsize == 1
        queries = convert_for_metric(queries, "Q", self.metric, n_jobs, copy=False, narrow=narrow)
        result = TopKResult.allocate(len(queries), k)
        searcher.search(queries, SearchParams(k, get_unlimited_distances(len(queries)), NO_FILTER, n_jobs), result)
        return result, searcher.name

    def search(self, queries: Any, params: SearchParams, filters: SearchFilters | None) -> tuple[TopKResult, str]:
        """Return the best `min(k, stored rows)` pairs of one non-empty batch, and the name of the first searcher."""
        best: TopKResult | None = None
        searcher_name = ""
        first_row = 0
        for partition in self.partitions:
            row_filter = partition.create_row_filter(filters, first_row)
            for segment in partition.storage.iterate_segments(queries):
                segment_size = segment.rows.shape[0]
                segment_params = params
                if segment_size < params.k or row_filter is not NO_FILTER:
                    segment_filter = row_filter.select_row_range(segment.first_row, segment.first_row + segment_size)
                    segment_params = params._replace(k=min(params.k, segment_size), row_filter=segment_filter)
                if best is not None and best.indices.shape[1] == params.k:  # start from the k-th distance so far
                    segment_params = segment_params._replace(max_distances=best.distances[:, -1].copy())
                result = TopKResult.allocate(queries.shape[0], segment_params.k)
                segment.searcher.search(queries, segment_params, result)
                partition.convert_result(result, segment.first_row, first_row)
                best = result if best is None else merge_top_k([best, result], params.k)
                searcher_name = searcher_name or segment.searcher.name
                del segment  # frees its memory before the next one is built
            first_row += partition.row_count
        assert best is not None
        return best, searcher_name


def _join_rows(partitions: Sequence[Partition]) -> Rows:
    parts = [partition.get_live_rows() for partition in partitions]
    if not isinstance(parts[0], np.ndarray):
        return parts[0] if len(parts) == 1 else vstack(parts, format="csr")
    return make_read_only(parts[0] if len(parts) == 1 else np.concatenate(parts))


def _hold_tensors_of_one_dtype(partitions: Sequence[Partition]) -> bool:
    first = partitions[0].storage.rows
    return is_tensor(first) and all(partition.storage.rows.dtype is first.dtype for partition in partitions)


def _join_tensors(partitions: Sequence[Partition]) -> Any:
    import torch

    return torch.cat([partition.get_stored_live_rows() for partition in partitions])


def _join_labels(partitions: Sequence[Partition], labels: Sequence[RowLabels | None]) -> np.ndarray | None:
    parts = [partition.get_live_labels(part) for partition, part in zip(partitions, labels, strict=True) if part]
    return np.concatenate(parts) if parts else None
