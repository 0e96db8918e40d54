"""Finding the nearest rows of a data set, with no labels and no model, one batch of queries at a time."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from nearkin.data import Dataset, Schema, read
from nearkin.runtime.errors import InputError, format_parameter
from nearkin.runtime.formatting import format_count
from nearkin.runtime.progress import track_progress
from nearkin.workflow.config import SearchOptions
from nearkin.workflow.models.pipeline import (
    add_text_step,
    apply_transformers,
    fit_transformers,
    flatten_rows,
    has_supervised_step,
    make_stateless_steps,
    make_trainable_steps,
    set_device,
)
from nearkin.workflow.models.registry import MODELS
from nearkin.workflow.models.spec import ModelConfig
from nearkin.workflow.parameters import Value
from nearkin.workflow.search_options import build_index
from nearkin.workflow.type_aliases import Estimator
lazy from nearkin.features import get_decode_size

# A batch's results take 16 bytes per neighbor. Batches are large because each search reads a mapped file once.
MAX_NEIGHBORS_PER_BATCH = 2**22
NUMPY_SUFFIXES = frozenset({".npy", ".npz"})


@dataclass(frozen=True)
class NeighborBatch:
    """The neighbors of consecutive queries.

    Attributes
    ----------
    query_indices : ndarray of shape (n,)
    indices, distances : ndarray of shape (n, k)
        Nearest first. All indices are row numbers in their source, from 0.
    query_names : ndarray of shape (n,) or None
    names : ndarray of shape (n, k) or None
        File names or identifiers, if the source has them.
    """

    query_indices: np.ndarray
    indices: np.ndarray
    distances: np.ndarray
    query_names: np.ndarray | None
    names: np.ndarray | None


def read_search_data(source: str, read_options: Mapping[str, Any], features: Value) -> Dataset:
    """Read the rows to search, which need no labels."""
    default_options: dict[str, Any] = {}
    if features:
        default_options["size"] = get_decode_size(str(features))
    elif NUMPY_SUFFIXES.intersection(Path(source).suffixes) and not read_options.keys() & {"size", "mode"}:
        # Reading floats as images would convert them to bytes, and so change the distances.
        default_options["kind"] = "vectors"
    return read(source, requires_labels=False, **(default_options | dict(read_options)))


class NeighborSearch:
    """An index of `data`, with the preprocessing and the metric that the hyperparameters `values` select."""

    def __init__(
        self, data: Dataset, k: int, values: Mapping[str, Value], options: SearchOptions, *, excludes_self: bool
    ) -> None:
        _validate_k(k, data, excludes_self)
        self._data = data
        self._k = k
        self._row_indices = data.rows
        self._batch_size = max(1, MAX_NEIGHBORS_PER_BATCH // k)
        config = _make_config(values, data.schema)
        self._steps = set_device(_make_steps(config, data.schema), options.device)
        rows = fit_transformers(self._steps, data.X, component_count=config.get("pca"))
        self._rows = flatten_rows(rows)
        # With one group per row, excluding a query's group excludes the query itself.
        groups = np.arange(len(data)) if excludes_self else None
        metric_params = config.select_values(p="p")
        self._index = build_index(self._rows, config.get("metric"), metric_params, options, groups)

    @property
    def notes(self) -> list[str]:
        """Sentences on how the rows were prepared."""
        if self._data.kind == "table":
            return self._steps[0].describe()
        return []

    def iterate_self_neighbors(self) -> Iterator[NeighborBatch]:
        """Yield the nearest other rows of each row. This requires `excludes_self`."""
        row_count = len(self._data)
        with track_progress("Searching", row_count) as progress:
            for start in range(0, row_count, self._batch_size):
                stop = min(start + self._batch_size, row_count)
                result = self._index.search(self._rows[start:stop], self._k, exclude_group=np.arange(start, stop))
                yield self._make_batch(self._data.take(slice(start, stop)), *result)
                progress.advance(stop - start)

    def iterate_query_neighbors(self, query_batches: Iterable[Dataset]) -> Iterator[NeighborBatch]:
        """Yield the nearest rows of each query in `query_batches`, which were read with the schema of `data`."""
        with track_progress("Searching", None) as progress:
            for query_batch in query_batches:
                for start in range(0, len(query_batch), self._batch_size):
                    queries = query_batch.take(slice(start, start + self._batch_size))
                    query_rows = apply_transformers(self._steps, queries.X)
                    yield self._make_batch(queries, *self._index.search(query_rows, self._k))
                    progress.advance(len(queries))

    def _make_batch(self, queries: Dataset, distances: np.ndarray, indices: np.ndarray) -> NeighborBatch:
        names = None if self._data.names is None else self._data.names[indices]
        return NeighborBatch(queries.rows, self._row_indices[indices], distances, queries.names, names)


def select_single_values(grid: Mapping[str, Sequence[Value]]) -> dict[str, Value]:
    for name, values in grid.items():
        if len(values) > 1:
            raise InputError(f"{format_parameter(name)} takes one value in a search, got {len(values)}.")
    return {name: values[0] for name, values in grid.items()}


def _validate_k(k: int, data: Dataset, excludes_self: bool) -> None:
    max_k = len(data) - 1 if excludes_self else len(data)
    if k > max_k:
        exclusion = ", and a row is not its own neighbor" if excludes_self else ""
        raise InputError(
            f"{format_parameter('k')} must be <= {max_k:,}, got {k:,}: "
            f"{data.source} has {format_count(len(data), 'row')}{exclusion}."
        )


def _make_config(values: Mapping[str, Value], schema: Schema) -> ModelConfig:
    values = dict(values)
    values["features"] = add_text_step(values.get("features"), schema)
    if "p" in values and values.setdefault("metric", "minkowski") != "minkowski":
        raise InputError(f"{format_parameter('p')} applies only to {format_parameter('metric', 'minkowski')}.")
    if schema.kind == "table" and all(column.role == "number" for column in schema.features):
        values.setdefault("scale", "none")
    values.setdefault("metric", "cosine" if schema.kind == "text" else "euclidean")
    return ModelConfig(MODELS["knn"]).with_values(values)


def _make_steps(config: ModelConfig, schema: Schema) -> list[Estimator]:
    steps = make_stateless_steps(config.get("features"), schema) + make_trainable_steps(config, schema)
    if has_supervised_step(steps):
        raise InputError(
            f"{format_parameter('features', config.get('features'))} needs labels, which a search ignores."
        )
    return steps
