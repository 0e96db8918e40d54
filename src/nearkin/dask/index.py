"""An index whose rows are sharded across the workers of a Dask cluster.

Each block of queries is searched on every shard. A worker merges the results of its own shards, so only k neighbors
per query leave it, and one more task merges the results of the workers.
"""

import math
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from operator import getitem
from typing import Any, NamedTuple

import dask
import dask.array as da
import numpy as np
from distributed import Client, Future
from numpy.typing import ArrayLike

from nearkin.dask import cluster, tasks
from nearkin.dask.blocks import Block, RowArray, convert_to_dask_rows, iterate_blocks, limit_chunk_size
from nearkin.runtime.errors import InputError
from nearkin.runtime.memory_maps import get_memory_map
from nearkin.runtime.progress import track_progress
from nearkin.search import RadiusResult, TopKResult, merge_radius_results, merge_top_k
from nearkin.search.config import IndexConfig
from nearkin.search.conversion import convert_to_matrix, get_column_names, is_sparse
from nearkin.search.distance.registry import MetricLike, create_metric
from nearkin.search.indexes.labels import SearchFilters, convert_to_keep_mask, validate_group_type, validate_groups
from nearkin.search.validation import convert_for_metric, validate_k, validate_radii

MAX_SHARD_BYTES = 2**28  # for a NumPy array; the chunks of a Dask array are used as they are
MAX_QUERY_BLOCK_BYTES = 2**24
MAX_NEIGHBORS_PER_BLOCK = 2**21


class RemoteShard(NamedTuple):
    """A future of a `tasks.Shard`, and its rows' range in the whole array."""

    future: Future
    first_row: int
    row_count: int

    @property
    def row_range(self) -> slice:
        return slice(self.first_row, self.first_row + self.row_count)


class ShardedRows(NamedTuple):
    """The contents of an index. A search reads this once, and an update replaces it."""

    data: RowArray
    shards: tuple[RemoteShard, ...]  # in row order


class SearchRequest(NamedTuple):
    """The validated queries and row filters of one search."""

    shards: tuple[RemoteShard, ...]
    queries: RowArray
    filters: SearchFilters
    radii: np.ndarray | None = None


class DaskIndex:
    """An index with the results of `nearkin.Index`, bit for bit, whose rows are spread over a Dask cluster.

    Parameters
    ----------
    X : Dask array, Dask DataFrame or array of shape (rows, columns)
        Each chunk of rows becomes a shard; images are flattened. A NumPy array is split into equal shards.
    metric, p, algorithm, metric_params, split, memory, device
        As in `Index`, for each shard. With `device="cuda"`, each worker uses its own GPU.
    n_jobs : int, optional
        Threads per shard. None means the worker's number of threads.
    groups : array-like of shape (rows,), optional
        As in `Index`.
    client : distributed.Client, optional
        By default the current one.
    """

    def __init__(
        self,
        X: Any,
        metric: MetricLike = "euclidean",
        p: float = 2,
        algorithm: str = "auto",
        n_jobs: int | None = None,
        *,
        metric_params: Mapping[str, Any] | None = None,
        split: str = "widest",
        memory: int | str | None = None,
        groups: ArrayLike | None = None,
        device: str = "cpu",
        client: Client | None = None,
    ) -> None:
        if is_sparse(X):
            raise InputError("X is sparse, but a cluster searches only dense rows. Use nearkin.Index.")
        self.metric = metric
        self.n_jobs = n_jobs
        self._column_names = get_column_names(X)
        self._update_lock = threading.Lock()
        rows = self._convert_rows(X, "X", column_count=None)
        if not len(rows):
            raise InputError("X has no rows, but a DaskIndex needs at least one.")
        # Everything but the device, which only the workers need, is validated before any rows are sent.
        IndexConfig.from_options(algorithm, n_jobs, split, memory)
        self._metric = create_metric(metric, p, metric_params, rows.shape[1])
        rows = self._validate_values(rows, "X", copy=True)
        group_labels = None if groups is None else validate_groups(groups, "groups", len(rows))
        self._group_sample = None if group_labels is None else group_labels[:1].copy()  # records the dtype
        self._index_options = {
            "metric": metric,
            "p": p,
            "algorithm": algorithm,
            "n_jobs": n_jobs,
            "metric_params": metric_params,
            "split": split,
            "memory": memory,
            "device": device,
        }
        self.client = client or cluster.get_current_client()
        cluster.disable_work_stealing(
            self.client,
            tasks.build_shard,
            tasks.remove_shard_rows,
            tasks.prepare_shard,
            tasks.search_shard,
            tasks.search_shard_radius,
        )
        self._contents = ShardedRows(rows, self._build_shards(rows, group_labels, first_row=0))

    def __len__(self) -> int:
        return len(self.data)

    def __repr__(self) -> str:
        data, shards = self._contents
        return f"<DaskIndex of {len(data):,} × {data.shape[1]:,}, {self.metric}, in {len(shards):,} shards>"

    @property
    def data(self) -> RowArray:
        """The rows: a Dask array if any were given as one."""
        return self._contents.data

    @property
    def shards(self) -> list[Future]:
        return [shard.future for shard in self._contents.shards]

    def add(self, X: Any, *, groups: ArrayLike | None = None) -> None:
        """Append rows as new shards. `groups` is required if and only if the index has groups."""
        if (groups is None) != (self._group_sample is None):
            raise InputError("groups must be passed to add if and only if it was passed to DaskIndex.")
        rows = self._validate_values(self._convert_rows(X, "X", self.data.shape[1]), "X", copy=True)
        group_labels = None if groups is None else validate_groups(groups, "groups", len(rows))
        if group_labels is not None and self._group_sample is not None:
            validate_group_type(group_labels, "groups", self._group_sample)
        with self._update_lock:
            data, shards = self._contents
            new_shards = self._build_shards(rows, group_labels, first_row=len(data))
            self._contents = ShardedRows(np.concatenate([data, rows]), shards + new_shards)

    def remove(self, rows: ArrayLike) -> None:
        """Remove rows, given as indices or as a boolean mask. Later rows are renumbered, and no shard is rebuilt."""
        with self._update_lock:
            data, shards = self._contents
            keep_mask = convert_to_keep_mask(rows, len(data))
            if not keep_mask.any():
                raise InputError(f"rows selects all {len(data):,} rows, but a DaskIndex needs at least one.")
            kept_shards = []
            first_row = 0
            for shard, worker in zip(shards, self._locate_shards(shards), strict=True):
                removed_rows = np.flatnonzero(~keep_mask[shard.row_range])
                row_count = shard.row_count - len(removed_rows)
                if not row_count:
                    continue
                future = shard.future
                if len(removed_rows):
                    future = self._submit_task(tasks.remove_shard_rows, future, removed_rows, worker=worker)
                kept_shards.append(RemoteShard(future, first_row, row_count))
                first_row += row_count
            cluster.wait_for_futures(shard.future for shard in kept_shards)
            self._contents = ShardedRows(data[np.flatnonzero(keep_mask)], tuple(kept_shards))

    def prepare(self, k: int = 1) -> None:
        """Call `Index.prepare` on every shard."""
        shards = self._contents.shards
        located_shards = zip(shards, self._locate_shards(shards), strict=True)
        cluster.wait_for_futures(
            [self._submit_task(tasks.prepare_shard, shard.future, k, worker=worker) for shard, worker in located_shards]
        )

    def search(
        self,
        Q: Any,
        k: int = 1,
        *,
        mask: ArrayLike | None = None,
        in_group: ArrayLike | None = None,
        exclude_group: ArrayLike | None = None,
        exclude_row: ArrayLike | None = None,
        pad: bool = False,
    ) -> TopKResult:
        """As `Index.search`. If Q is a Dask collection, the result holds Dask arrays, which start computing at once."""
        contents = self._contents
        k = validate_k(k, len(contents.data), Q is None, pad)
        request = self._validate_request(contents, Q, mask, in_group, exclude_group, exclude_row)
        block_results = [
            (block, self._submit_task(tasks.finish_top_k, worker_results, k, pad, block.first_row))
            for block, worker_results in self._submit_searches(request, k)
        ]
        if dask.is_dask_collection(Q):
            return TopKResult(
                _concatenate_lazily(block_results, 0, k, np.float64), _concatenate_lazily(block_results, 1, k, np.int64)
            )
        result = TopKResult.allocate(len(request.queries), k)
        for block, block_result in self._gather_results(block_results):
            result.assign_queries(block.row_range, block_result)
        return result

    def search_radius(
        self,
        Q: Any,
        radius: ArrayLike,
        *,
        mask: ArrayLike | None = None,
        in_group: ArrayLike | None = None,
        exclude_group: ArrayLike | None = None,
        exclude_row: ArrayLike | None = None,
    ) -> RadiusResult:
        """As `Index.search_radius`. The result is always transferred to this process."""
        request = self._validate_request(self._contents, Q, mask, in_group, exclude_group, exclude_row)
        radii = validate_radii(radius, len(request.queries), self._metric.allows_negative_distances)
        request = request._replace(radii=radii)
        block_results = [
            (block, self._submit_merge(worker_results, k=None, worker=None))
            for block, worker_results in self._submit_searches(request, k=None)
        ]
        return RadiusResult.concatenate([block_result for _, block_result in self._gather_results(block_results)])

    def _submit_task(self, function: Callable[..., object], *arguments: object, worker: str | None = None) -> Future:
        return cluster.submit_task(self.client, function, *arguments, worker=worker)

    def _convert_rows(self, X: Any, name: str, column_count: int | None) -> RowArray:
        """Convert X to a 2-D array, and validate its columns."""
        names = get_column_names(X)
        if names and self._column_names and names != self._column_names:
            raise InputError(f"{name} has the columns {names}, but the index has {self._column_names}, in that order.")
        rows: RowArray
        if dask.is_dask_collection(X):
            rows = convert_to_dask_rows(X, name)
        else:
            rows = convert_to_matrix(X.toarray() if is_sparse(X) else X, name, column_count)
        if column_count not in (None, rows.shape[1]):
            raise InputError(f"{name} has {rows.shape[1]:,} columns, but the index has {column_count:,}.")
        return rows

    def _validate_values(self, rows: RowArray, name: str, copy: bool) -> RowArray:
        """Validate an array in memory. The workers validate a Dask array or a memory map as they read it."""
        if isinstance(rows, da.Array) or get_memory_map(rows) is not None:
            return rows
        return convert_for_metric(rows, name, self._metric, None, copy=copy)

    def _validate_request(
        self,
        contents: ShardedRows,
        Q: Any,
        mask: ArrayLike | None,
        in_group: ArrayLike | None,
        exclude_group: ArrayLike | None,
        exclude_row: ArrayLike | None,
    ) -> SearchRequest:
        data, shards = contents
        queries = data
        if Q is not None:
            queries = self._validate_values(self._convert_rows(Q, "Q", data.shape[1]), "Q", copy=False)
        filters = SearchFilters.from_arguments(
            row_count=len(data),
            query_count=len(queries),
            index_groups=self._group_sample,
            excludes_self=Q is None,
            mask=mask,
            in_group=in_group,
            exclude_group=exclude_group,
            exclude_row=exclude_row,
        )
        return SearchRequest(shards, queries, filters)

    def _build_shards(self, rows: RowArray, groups: np.ndarray | None, first_row: int) -> tuple[RemoteShard, ...]:
        """Assign shards, largest first, so that each worker's row count is proportional to its thread count."""
        thread_counts = cluster.get_worker_thread_counts(self.client)
        shards_per_worker = max(1, math.ceil(rows.nbytes / (len(thread_counts) * MAX_SHARD_BYTES)))
        shard_size = max(1, math.ceil(len(rows) / (len(thread_counts) * shards_per_worker)))
        assigned_rows = dict.fromkeys(thread_counts, 0)
        allow_nan = self._metric.allows_nan
        shards = []
        for block in sorted(iterate_blocks(self.client, rows, shard_size), key=lambda block: -block.row_count):
            worker = min(assigned_rows, key=lambda name: (assigned_rows[name] + block.row_count) / thread_counts[name])
            assigned_rows[worker] += block.row_count
            start = first_row + block.first_row
            block_groups = None if groups is None else groups[block.row_range]
            arguments = (block.values, start, block.row_count, allow_nan, block_groups, self._index_options)
            future = self._submit_task(tasks.build_shard, *arguments, worker=worker)
            shards.append(RemoteShard(future, start, block.row_count))
        with track_progress("Indexing", len(shards)) as progress:
            for shard in shards:
                cluster.wait_for_futures([shard.future])
                progress.advance()
        return tuple(sorted(shards, key=lambda shard: shard.first_row))

    def _locate_shards(self, shards: tuple[RemoteShard, ...]) -> list[str | None]:
        """Return the worker that holds each shard, after Dask has recomputed any lost ones."""
        futures = [shard.future for shard in shards]
        cluster.wait_for_futures(futures)
        workers_by_key = self.client.who_has(futures)
        return [next(iter(workers_by_key[future.key]), None) for future in futures]

    def _submit_searches(self, request: SearchRequest, k: int | None) -> Iterator[tuple[Block, list[Future]]]:
        """Yield each block of queries with one result per worker, of a top-k search or, without k, a radius search."""
        submitters_by_worker = defaultdict(list)
        full_mask = request.filters.mask
        search = tasks.search_shard_radius if k is None else tasks.search_shard
        for shard, worker in zip(request.shards, self._locate_shards(request.shards), strict=True):
            # As a task of its own, the mask is transferred once instead of with every block.
            mask = None if full_mask is None else self._submit_task(np.copy, full_mask[shard.row_range], worker=worker)
            submitter = partial(self._submit_task, search, shard.future, shard.first_row, mask, worker=worker)
            submitters_by_worker[worker].append(submitter)

        query_bytes = request.queries.shape[1] * request.queries.itemsize
        block_size = max(1, min(MAX_QUERY_BLOCK_BYTES // query_bytes, MAX_NEIGHBORS_PER_BLOCK // (k or 1)))
        allow_nan = self._metric.allows_nan
        for block in iterate_blocks(self.client, limit_chunk_size(request.queries, block_size), block_size):
            queries = self._submit_task(
                tasks.validate_block, block.values, "Q", block.first_row, block.row_count, allow_nan
            )
            filters = request.filters._replace(mask=None).select_queries(block.row_range)
            limit = k if request.radii is None else request.radii[block.row_range]
            worker_results = [
                self._submit_merge([submit_search(queries, filters, limit) for submit_search in submitters], k, worker)
                for worker, submitters in submitters_by_worker.items()
            ]
            yield block, worker_results

    def _submit_merge(self, parts: list[Future], k: int | None, worker: str | None) -> Future:
        if len(parts) == 1:
            return parts[0]
        if k is None:
            return self._submit_task(merge_radius_results, parts, worker=worker)
        return self._submit_task(merge_top_k, parts, k, worker=worker)

    def _gather_results(self, block_results: list[tuple[Block, Future]]) -> Iterator[tuple[Block, Any]]:
        with track_progress("Searching", len(block_results)) as progress:
            for block, future in block_results:
                yield block, self.client.gather(future)
                progress.advance()


def _concatenate_lazily(block_results: list[tuple[Block, Future]], field: int, k: int, dtype: type) -> Any:
    """Concatenate one field of the blocks' `TopKResult`s as a Dask array."""
    chunks = [
        da.from_delayed(dask.delayed(getitem)(future, field), (block.row_count, k), dtype)
        for block, future in block_results
    ]
    return da.concatenate(chunks) if chunks else da.empty((0, k), dtype=dtype)
