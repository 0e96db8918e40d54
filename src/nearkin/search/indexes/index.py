"""The public index."""

import copy
import threading
from collections.abc import Iterator, Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from nearkin.runtime.errors import InputError
from nearkin.search.arrays import Rows, take_rows
from nearkin.search.backends.cuda.availability import validate_device, validate_metric
from nearkin.search.config import CPU, IndexConfig
from nearkin.search.conversion import convert_to_array, get_column_names, is_tensor
from nearkin.search.distance.metric import Metric
from nearkin.search.distance.registry import MetricLike, create_metric
from nearkin.search.indexes.batching import (
    convert_for_snapshot,
    convert_to_matrix_or_csr,
    iterate_own_row_batches,
    iterate_query_batches,
    take_ownership,
)
from nearkin.search.indexes.labels import (
    SearchFilters,
    convert_to_keep_mask,
    validate_group_type,
    validate_groups,
    validate_ids,
)
from nearkin.search.indexes.padding import pad_or_reject
from nearkin.search.indexes.serialization import IndexState, export_index_state, parse_index_state
from nearkin.search.indexes.snapshot import Snapshot
from nearkin.search.protocols import SearchParams
from nearkin.search.results import RadiusResult, RaggedArray, TopKResult
from nearkin.search.selection.filters import NO_FILTER
from nearkin.search.selection.radius import collect_within_radius
from nearkin.search.validation import validate_k, validate_radii

TYPICAL_RADIUS_NEIGHBOR_COUNT = 32  # for sizing batches of queries
MAX_SMALL_BATCH_VALUES = 2**18  # so few that they need no batching, even if they are mapped


class Index:
    """Exact nearest-neighbor search: the k smallest pairs (distance, row index) among the eligible rows.

    Results are identical for every `algorithm`, `n_jobs`, `device` and processor. Threads may share an index.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n_rows, n_columns), optional
        Real numbers of any dtype and layout; images are flattened. The index keeps a copy, except of a read-only
        memory map. Without rows, the index starts empty.
    metric : str or callable
        A name such as "euclidean", "cosine" or "inner_product", or a function of two rows.
    p : float
        The power of the Minkowski metric.
    algorithm : {"auto", "brute", "pruned", "kd_tree"}
        "auto" chooses from the data and the workload, at the first search.
    n_jobs : int, optional
        The number of threads. None and -1 mean every available core.
    metric_params : dict, optional
        The metric's parameters, as in scikit-learn.
    ids : array-like of int, optional
        A unique id per row. Searches then return ids in place of row indices.
    groups : array-like, optional
        A number or string per row, for `in_group` and `exclude_group`.
    split : {"widest", "variance", "cyclic"}
        How a kd-tree chooses the axis of a split.
    memory : int or str, optional
        A budget for working memory, in bytes or as "500MB". It includes the pages read from a memory map, but not
        results or arrays that are already in memory. The default for a memory map is 2 GiB.
    device : {"cpu", "cuda", "cuda:N"}
        Where to search. A GPU gives the same results, for dense rows and the euclidean, cosine and inner_product
        metrics. Tensors on a GPU stay there. The device is never saved or pickled.

    Attributes
    ----------
    method : str or None
        The strategy of the last search, such as "kd_tree" or "pruned scan".
    """

    def __init__(
        self,
        X: Any = None,
        metric: MetricLike = "euclidean",
        p: float = 2,
        algorithm: str = "auto",
        n_jobs: int | None = None,
        *,
        metric_params: Mapping[str, Any] | None = None,
        ids: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        split: str = "widest",
        memory: int | str | None = None,
        device: str = CPU,
    ) -> None:
        self.metric = metric
        self.p = p
        self.metric_params = (
            copy.deepcopy(metric_params) if metric_params and isinstance(metric, str) else metric_params
        )
        self.method: str | None = None
        self._config = IndexConfig.from_options(algorithm, n_jobs, split, memory, device)
        if self._config.device != CPU:
            validate_device(self._config.device)
        self._write_lock = threading.Lock()
        self._snapshot: Snapshot | None = None  # None until the column count is known
        if X is not None:
            self.add(X, ids=ids, groups=groups)
        elif not metric_params and metric != "haversine":
            self._create_metric(column_count=1)  # rejects a misspelled name now

    def __len__(self) -> int:
        return 0 if self._snapshot is None else self._snapshot.row_count

    def __repr__(self) -> str:
        method = self.method or "not chosen yet"
        return f"<Index of {len(self):,} × {self.columns:,}, {self.metric}, method {method}>"

    def __copy__(self) -> Self:
        """Return an independent index that shares the immutable rows and their searchers."""
        duplicate = object.__new__(type(self))
        duplicate.__dict__.update(self.__dict__, _write_lock=threading.Lock())
        return duplicate

    def __deepcopy__(self, _memo: dict[int, Any]) -> Self:
        """The rows are immutable, so a shallow copy is independent. Unlike pickling, it keeps the device."""
        return copy.copy(self)

    def __getstate__(self) -> dict[str, Any]:
        """Searchers hold addresses of this process, so only the constructor's arguments are pickled."""
        return self._get_arguments()

    def __setstate__(self, arguments: dict[str, Any]) -> None:
        column_names = arguments.pop("column_names")
        Index.__init__(self, **arguments)
        if self._snapshot is not None:
            self._snapshot = self._snapshot._replace(column_names=column_names)

    def _create_metric(self, column_count: int) -> Metric:
        metric = create_metric(self.metric, self.p, self.metric_params, column_count)
        if self._config.device != CPU:
            validate_metric(metric)
        return metric

    def _get_arguments(self) -> dict[str, Any]:
        snapshot = self._snapshot
        options = self._config._asdict()
        del options["device"]  # the machine that loads the index may have no GPU
        return options | {
            "X": snapshot and snapshot.get_rows(),
            "ids": snapshot and snapshot.get_ids(),
            "groups": snapshot and snapshot.get_groups(),
            "column_names": snapshot.column_names if snapshot else [],
            "metric": self.metric,
            "p": self.p,
            "metric_params": self.metric_params,
        }

    def export_state(self) -> IndexState:
        """Return what `nearkin.save` stores: a flat dict of arrays and JSON values."""
        return export_index_state(self._get_arguments())

    @classmethod
    def from_state(cls, state: IndexState, **options: Any) -> Self:
        """Create an index from an exported state. `options` are the fields of `IndexConfig`, such as `device`."""
        index = object.__new__(cls)
        index.__setstate__(parse_index_state(state) | options)
        return index

    @property
    def columns(self) -> int:
        """The number of columns, or 0 if it is not known yet."""
        return 0 if self._snapshot is None else self._snapshot.column_count

    @property
    def data(self) -> Any:
        """The rows, read-only. Their values are the given ones, but their dtype may be narrower."""
        return np.empty((0, 0)) if self._snapshot is None else self._snapshot.get_rows()

    @property
    def ids(self) -> np.ndarray | None:
        """The id of each row, if the index has ids."""
        return None if self._snapshot is None else self._snapshot.get_ids()

    @property
    def groups(self) -> np.ndarray | None:
        """The group of each row, if the index has groups."""
        return None if self._snapshot is None else self._snapshot.get_groups()

    def add(self, X: Any, *, ids: ArrayLike | None = None, groups: ArrayLike | None = None) -> None:
        """Append rows. They need `ids` and `groups` exactly if the existing rows have them."""
        with self._write_lock:
            snapshot = self._snapshot
            if snapshot is None:
                matrix = convert_to_matrix_or_csr(X, "X", device=self._config.device)
                metric = self._create_metric(matrix.shape[1])
                snapshot = Snapshot(metric, self._config, matrix.shape[1], get_column_names(X))
            else:
                matrix = convert_for_snapshot(snapshot, X, "X", self._config.device)
            row_count = matrix.shape[0]
            if row_count:
                new_ids = (
                    None if ids is None else validate_ids(np.atleast_1d(ids) if np.isscalar(ids) else ids, row_count)
                )
                new_groups = None if groups is None else validate_groups(groups, "groups", row_count)
                _validate_new_labels(snapshot, new_ids, new_groups)
                snapshot = snapshot.add_rows(take_ownership(snapshot, matrix), new_ids, new_groups)
            self._snapshot = snapshot

    def remove(self, rows: ArrayLike) -> None:
        """Remove rows, given by index or as a mask. Later rows move up, as with `numpy.delete`; ids do not change."""
        with self._write_lock:
            keep_mask = convert_to_keep_mask(rows, len(self))
            self._snapshot = self._snapshot and self._snapshot.keep_rows(keep_mask)

    def remove_ids(self, ids: ArrayLike) -> None:
        """Remove the rows with these ids. If one is not in the index, nothing is removed."""
        removed_ids = validate_ids(np.atleast_1d(ids) if np.isscalar(ids) else ids, row_count=None)
        with self._write_lock:
            snapshot = self._snapshot
            row_indices = snapshot.find_ids(removed_ids) if snapshot else np.full(len(removed_ids), -1)
            if (is_unknown := row_indices < 0).any():
                raise InputError(f"The index has no row with the id {removed_ids[is_unknown][0]}.")
            self._snapshot = snapshot and snapshot.keep_rows(convert_to_keep_mask(row_indices, snapshot.row_count))

    def prepare(self, k: int = 1) -> None:
        """Build now what many single-query searches would come to need, so that none of them pauses."""
        if (snapshot := self._snapshot) and snapshot.row_count:
            k = validate_k(k, snapshot.row_count, excludes_self=False, pad=True)
            params = SearchParams.from_k(k, 1, self._config.n_jobs)._replace(expects_many_calls=True)
            first_row = snapshot.partitions[0].storage.rows[:1]
            if is_tensor(first_row):
                first_row = convert_to_array(first_row, "X")
            for _, query in iterate_query_batches(snapshot, first_row, k):
                _, self.method = snapshot.search(query, params, filters=None)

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
        """Find each query's k nearest eligible rows.

        Parameters
        ----------
        Q : array-like or sparse matrix of shape (n_queries, n_columns), or None
            One query may be a plain vector. With None, each row is a query and is not its own neighbor.
        k : int
        mask : array-like of bool, optional
            One value per row. Only rows where it is true are eligible.
        in_group, exclude_group : array-like or scalar, optional
            One group per query. Only rows in that group, or only rows outside it, are eligible.
        exclude_row : array-like of int, optional
            One row index per query, which is not eligible. An index out of range excludes nothing.
        pad : bool
            If a query has fewer than k eligible rows, fill its result with infinity and -1 in place of an error.

        Returns
        -------
        distances, indices : arrays of shape (n_queries, k)
            Nearest first. If the index has ids, `indices` holds ids. On a GPU, they are tensors if the queries are.
        """
        snapshot = self._snapshot or self._create_empty_snapshot(Q)
        k = validate_k(k, snapshot.row_count, Q is None, pad)
        device = self._config.device
        queries = None if Q is None else convert_for_snapshot(snapshot, Q, "Q", device)
        filters = _validate_filters(snapshot, queries, mask, in_group, exclude_group, exclude_row)
        if device != CPU and (snapshot.holds_only_tensors() if Q is None else is_tensor(queries)):
            from nearkin.search.indexes.tensor_search import search_tensors

            result, self.method = search_tensors(snapshot, queries, k, filters, pad)
        else:
            result, self.method = _search_arrays(snapshot, queries, k, filters, pad)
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
        """Find all eligible rows at a distance of at most `radius`, which is one number or one per query.

        The other parameters are those of `search`. `distances[i]` and `indices[i]` are query i's, nearest first.
        """
        snapshot = self._snapshot or self._create_empty_snapshot(Q)
        all_queries = None if Q is None else convert_for_snapshot(snapshot, Q, "Q")
        query_count, batches = _get_query_batches(snapshot, all_queries, TYPICAL_RADIUS_NEIGHBOR_COUNT)
        radii = validate_radii(radius, query_count, snapshot.metric.allows_negative_distances)
        filters = _validate_filters(snapshot, all_queries, mask, in_group, exclude_group, exclude_row)
        if not snapshot.row_count:
            return RadiusResult.from_counts(np.empty(0), np.empty(0, np.int64), np.zeros(query_count, np.int64))

        def search_batch(start: int, queries: Rows) -> RadiusResult:
            def search_top_k(query_indices: np.ndarray, k: int) -> TopKResult:
                params = SearchParams(k, radii[start + query_indices], NO_FILTER, self._config.n_jobs)
                selected_filters = filters and filters.select_queries(start + query_indices)
                result, self.method = snapshot.search(take_rows(queries, query_indices), params, selected_filters)
                return result

            return collect_within_radius(search_top_k, queries.shape[0], snapshot.row_count, self._config.n_jobs)

        distances, indices = RadiusResult.concatenate([search_batch(start, queries) for start, queries in batches])
        return RadiusResult(distances, RaggedArray(snapshot.replace_indices_with_ids(indices.values), indices.offsets))

    def _create_empty_snapshot(self, Q: Any) -> Snapshot:
        """Stand in for an index that has never had rows, and so accepts queries of any width."""
        column_count = 1 if Q is None else convert_to_matrix_or_csr(Q, "Q", np.shape(Q)[0]).shape[1]
        return Snapshot(self._create_metric(column_count), self._config, column_count, [])


def _get_query_batches(snapshot: Snapshot, queries: Rows | None, k: int) -> tuple[int, Iterator[tuple[int, Rows]]]:
    """Return the number of queries, and their batches. There are none if there are no queries or no rows."""
    if queries is None:
        return snapshot.row_count, iterate_own_row_batches(snapshot, k)
    query_count = queries.shape[0]
    return query_count, iterate_query_batches(snapshot, queries, k) if query_count and snapshot.row_count else iter(())


def _search_arrays(
    snapshot: Snapshot, queries: Rows | None, k: int, filters: SearchFilters | None, pad: bool
) -> tuple[TopKResult, str | None]:
    """Return the result of `Index.search` as NumPy arrays, and the searcher's name."""
    may_be_unfilled = pad or filters is not None
    outcome = None
    if not may_be_unfilled and isinstance(queries, np.ndarray) and 0 < queries.size <= MAX_SMALL_BATCH_VALUES:
        outcome = snapshot.search_small_batch(queries, k)
    result, searcher_name = outcome or _search_in_batches(snapshot, queries, k, filters)
    if may_be_unfilled:
        result = pad_or_reject(result, k, pad)
    indices = snapshot.replace_indices_with_ids(result.indices)
    return result if indices is result.indices else TopKResult(result.distances, indices), searcher_name


def _search_in_batches(
    snapshot: Snapshot, queries: Rows | None, k: int, filters: SearchFilters | None
) -> tuple[TopKResult, str | None]:
    """Return the result, which has fewer than k columns if there are fewer rows, and the searcher's name."""
    query_count, batches = _get_query_batches(snapshot, queries, k)
    result = None
    searcher_name = None
    for start, batch in batches:
        selection = slice(start, start + batch.shape[0])
        params = SearchParams.from_k(k, batch.shape[0], snapshot.config.n_jobs)
        batch_result, searcher_name = snapshot.search(batch, params, filters and filters.select_queries(selection))
        if batch.shape[0] == query_count:
            result = batch_result
        else:
            result = result or TopKResult.allocate(query_count, batch_result.indices.shape[1])
            result.assign_queries(selection, batch_result)
    return result or TopKResult.allocate(query_count, 0 if query_count else k), searcher_name


def _validate_filters(
    snapshot: Snapshot,
    queries: Rows | None,
    mask: ArrayLike | None,
    in_group: ArrayLike | None,
    exclude_group: ArrayLike | None,
    exclude_row: ArrayLike | None,
) -> SearchFilters | None:
    """Return None if every row is eligible for every query."""
    if queries is not None and mask is None and in_group is None and exclude_group is None and exclude_row is None:
        return None
    groups = snapshot.partitions[0].groups if snapshot.partitions else None
    return SearchFilters.from_arguments(
        row_count=snapshot.row_count,
        query_count=snapshot.row_count if queries is None else queries.shape[0],
        index_groups=None if groups is None else groups.values,
        excludes_self=queries is None,
        mask=mask,
        in_group=in_group,
        exclude_group=exclude_group,
        exclude_row=exclude_row,
    )


def _validate_new_labels(snapshot: Snapshot, ids: np.ndarray | None, groups: np.ndarray | None) -> None:
    if snapshot.partitions:
        existing = snapshot.partitions[0]
        for name, new_labels, existing_labels in ("ids", ids, existing.ids), ("groups", groups, existing.groups):
            if new_labels is None and existing_labels is not None:
                raise InputError(f"The rows of the index have {name}, so add requires {name}= too.")
            if new_labels is not None and existing_labels is None:
                raise InputError(f"The rows of the index have no {name}, so add cannot take {name}=.")
        if groups is not None and existing.groups is not None:
            validate_group_type(groups, "groups", existing.groups.values)
    if ids is not None:
        sorted_ids = np.sort(ids)
        duplicates = np.append(sorted_ids[1:][sorted_ids[1:] == sorted_ids[:-1]], ids[snapshot.find_ids(ids) >= 0])
        if len(duplicates):
            raise InputError(f"ids must be unique, but {duplicates[0]} would occur twice in the index.")
