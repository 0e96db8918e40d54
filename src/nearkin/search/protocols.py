"""The interfaces between the layers of the search code, and the one that it offers to estimators."""

from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import ArrayLike

from nearkin.search.results import RadiusResult, TopKResult
from nearkin.search.selection.filters import NO_FILTER, RowFilter


class NeighborIndex(Protocol):
    """All that estimators and workflows may use. `Index` documents the methods."""

    @property
    def data(self) -> Any: ...

    def __len__(self) -> int: ...

    def search(
        self,
        Q: Any,
        k: int = 1,
        *,
        mask: ArrayLike | None = None,
        in_group: ArrayLike | None = None,
        exclude_group: ArrayLike | None = None,
        pad: bool = False,
    ) -> TopKResult: ...

    def search_radius(
        self,
        Q: Any,
        radius: ArrayLike,
        *,
        mask: ArrayLike | None = None,
        in_group: ArrayLike | None = None,
        exclude_group: ArrayLike | None = None,
    ) -> RadiusResult: ...

    def add(self, X: Any, *, groups: ArrayLike | None = None) -> None: ...

    def remove(self, rows: ArrayLike) -> None: ...

    def prepare(self, k: int = 1) -> None: ...


class RerankBudget(NamedTuple):
    """How many exact distances a scan may compute before another searcher would have been faster."""

    per_query: int
    shared: np.ndarray  # one counter that all queries decrement once they have used `per_query`


UNLIMITED_RERANKING = RerankBudget(2**62, np.zeros(1, np.int64))


_INFINITIES = np.full(1024, np.inf)


def get_unlimited_distances(query_count: int) -> np.ndarray:
    """Return `max_distances` for a search with no limit. The array is shared, and must not be modified."""
    return _INFINITIES[:query_count] if query_count <= len(_INFINITIES) else np.full(query_count, np.inf)


class SearchParams(NamedTuple):
    """The parameters of one top-k search for one batch of queries."""

    k: int
    max_distances: np.ndarray  # per query, inclusive
    row_filter: RowFilter = NO_FILTER
    n_jobs: int | None = None
    rerank_budget: RerankBudget = UNLIMITED_RERANKING
    expects_many_calls: bool = False  # if so, build now whatever many such searches would repay

    @classmethod
    def from_k(cls, k: int, query_count: int, n_jobs: int | None = 1) -> "SearchParams":
        """Return parameters with no distance limit and no filter."""
        return cls(k, get_unlimited_distances(query_count), NO_FILTER, n_jobs)

    def select_queries(self, selection: slice | np.ndarray) -> "SearchParams":
        """Return the parameters for some of the queries."""
        return self._replace(
            max_distances=self.max_distances[selection], row_filter=self.row_filter.select_queries(selection)
        )

    def select_rows(self, row_indices: np.ndarray) -> "SearchParams":
        """Return the parameters for a searcher of the rows that the ascending `row_indices` lists."""
        return self._replace(row_filter=self.row_filter.select_rows(row_indices))


class Searcher(Protocol):
    """Exact top-k search over one immutable set of rows."""

    @property
    def name(self) -> str:
        """A documented value of `Index.method`."""

    @property
    def nbytes(self) -> int:
        """The size of the structures built so far, excluding the rows."""

    def search(self, queries: Any, params: SearchParams, out: TopKResult) -> np.ndarray | None:
        """Write each query's k smallest pairs (distance, row index) among the eligible rows to `out`.

        Positions that no row within `params.max_distances` fills get that limit and a sentinel index.

        Return None, or a mask of the queries that exceeded `params.rerank_budget`. For those, the last distance in
        `out` is only an upper bound on the true one, and the caller must search again by other means.
        """


class CostEstimate(NamedTuple):
    """The predicted cost of a strategy for one value of k, in seconds on one core."""

    per_call: float  # Python overhead, which threads cannot share
    streaming: float  # reading the searcher's data, once per call
    min_per_query: float
    max_per_query: float  # above `min_per_query`, and possibly infinite, if the cost depends on the data
    serial_build: float = 0.0
    parallel_build: float = 0.0
    per_rerank: float = 0.0  # positive if the searcher observes `SearchParams.rerank_budget`
    query_overhead: float = 0.0  # the part of a query that `SearchStrategy.measure_work` does not count
    profiling_setup: float = 0.0  # the serial cost of profiling on samples


class SearchStrategy(Protocol):
    """A way to search dense rows by a vector metric. This is all that the planner knows about a backend."""

    @property
    def name(self) -> str:
        """A documented value of `Index.method`."""

    @property
    def supersedes(self) -> tuple[str, ...]:
        """The names of strategies that are not worth profiling while this one is the fastest known."""

    @property
    def min_setup_time(self) -> float:
        """A lower bound on the time of any first search, which spares small jobs the full estimate."""

    def fit(self, k: int) -> bool:
        """Fit parameters, such as a quantizer, to a sample of the rows. Return whether the estimates changed."""

    def estimate_cost(self, k: int) -> CostEstimate:
        """Predict the cost of building a searcher for all rows, and of using it."""

    def build_searcher(self, rows: np.ndarray) -> Searcher:
        """Build a searcher for all rows or, when profiling, for a sample of them."""

    def measure_work(self, searcher: Any, queries: np.ndarray, k: int) -> np.ndarray:
        """Run a search, count each kind of work in it, and return the predicted seconds for each kind."""
