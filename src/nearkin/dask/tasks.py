"""The functions that run on the workers."""

import copy
from dataclasses import dataclass
from typing import Any

import numpy as np
from distributed import get_worker
from numpy.typing import ArrayLike

from nearkin.runtime.errors import InputError
from nearkin.search import Index, RadiusResult, TopKResult, merge_top_k
from nearkin.search.conversion import convert_to_matrix
from nearkin.search.indexes.labels import SearchFilters
from nearkin.search.results import PADDING_INDEX
from nearkin.search.validation import convert_to_rows


@dataclass(frozen=True, eq=False)
class Shard:
    """The index of a contiguous range of rows. Its row indices start at 0."""

    index: Index
    nbytes: int

    def __sizeof__(self) -> int:
        """Estimate the size for Dask's memory accounting: the rows, and as much again for the search structures."""
        return 2 * self.nbytes


def validate_block(block: ArrayLike, name: str, first_row: int, row_count: int, allow_nan: bool) -> np.ndarray:
    """Return the rows of one block. An error reports an invalid value by its row in the whole array."""
    rows = convert_to_matrix(block, name)
    if len(rows) != row_count:
        raise InputError(
            f"{name} declares that its chunk at row {first_row:,} has {row_count:,} rows, but it has {len(rows):,}."
        )
    return convert_to_rows(rows, name, 1, copy=True, first_row=first_row, allow_nan=allow_nan)


def build_shard(
    block: ArrayLike,
    first_row: int,
    row_count: int,
    allow_nan: bool,
    groups: np.ndarray | None,
    options: dict[str, Any],
) -> Shard:
    rows = validate_block(block, "X", first_row, row_count, allow_nan)
    options = options | {"n_jobs": options["n_jobs"] or get_worker().state.nthreads}
    return Shard(Index(rows, groups=groups, **options), rows.nbytes)


def remove_shard_rows(shard: Shard, rows: np.ndarray) -> Shard:
    index = copy.copy(shard.index)
    index.remove(rows)
    return Shard(index, shard.nbytes)


def prepare_shard(shard: Shard, k: int) -> None:
    shard.index.prepare(k)


def search_shard(
    shard: Shard, first_row: int, mask: np.ndarray | None, queries: np.ndarray, filters: SearchFilters, k: int
) -> TopKResult:
    """Return at most k neighbors per query, padded, with indices into the whole array."""
    k = min(k, len(shard.index))
    result = shard.index.search(queries, k, mask=mask, pad=True, **_get_filter_arguments(filters, first_row))
    np.add(result.indices, first_row, out=result.indices, where=result.indices != PADDING_INDEX)
    return result


def search_shard_radius(
    shard: Shard,
    first_row: int,
    mask: np.ndarray | None,
    queries: np.ndarray,
    filters: SearchFilters,
    radii: np.ndarray,
) -> RadiusResult:
    """Return the neighbors within `radii`, with indices into the whole array."""
    result = shard.index.search_radius(queries, radii, mask=mask, **_get_filter_arguments(filters, first_row))
    return RadiusResult.from_counts(result.distances.values, result.indices.values + first_row, result.counts)


def finish_top_k(parts: list[TopKResult], k: int, pad: bool, first_query: int) -> TopKResult:
    """Merge the results of all shards. Pad those with fewer than k neighbors or, unless `pad`, raise."""
    distances, indices = merge_top_k(parts, k)
    if pad:
        widths = ((0, 0), (0, k - indices.shape[1]))
        distances = np.pad(distances, widths, constant_values=np.inf)
        indices = np.pad(indices, widths, constant_values=PADDING_INDEX)
    elif (incomplete_queries := np.flatnonzero(indices[:, -1] == PADDING_INDEX)).size:
        query = incomplete_queries[0]
        eligible_count = np.count_nonzero(indices[query] != PADDING_INDEX)
        raise InputError(
            f"Query {first_query + query:,} has only {eligible_count:,} eligible rows, but k={k:,}. "
            "Lower k, or pass pad=True."
        )
    return TopKResult(distances, indices)


def _get_filter_arguments(filters: SearchFilters, first_row: int) -> dict[str, Any]:
    """Return the per-query filters as keyword arguments for the shard that starts at `first_row`."""
    group_parameter = "in_group" if filters.requires_same_group else "exclude_group"
    # An excluded row in another shard gets an index out of range, which excludes nothing.
    excluded_rows = None if filters.excluded_rows is None else filters.excluded_rows - first_row
    return {group_parameter: filters.query_groups, "exclude_row": excluded_rows}
