"""Where and how neighbors are searched. These options never change a result, and are not stored in a model."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

lazy import numpy as np

from nearkin.workflow.type_aliases import Matrix
lazy from nearkin.dask import DaskIndex, connect
lazy from nearkin.search import Index, NeighborIndex


@dataclass(frozen=True)
class SearchOptions:
    """The address of a Dask `scheduler`, and parameters of `Index`. `device` also applies to pretrained features."""

    algorithm: str | None = None
    memory: str | None = None
    scheduler: str | None = None
    n_jobs: int | None = None
    device: str | None = None

    @property
    def index_parameters(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if value is not None and name != "scheduler"}


def build_index(
    rows: Matrix,
    metric: str,
    metric_params: Mapping[str, Any],
    options: SearchOptions,
    groups: np.ndarray | None = None,
) -> NeighborIndex:
    """Index `rows` in this process, or on the cluster that `options` names."""
    parameters: dict[str, Any] = options.index_parameters | {"metric_params": dict(metric_params), "groups": groups}
    if options.scheduler:
        return DaskIndex(rows, metric, client=connect(options.scheduler), **parameters)
    return Index(rows, metric, **parameters)
