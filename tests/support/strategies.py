"""Running each dense strategy on its own, whether or not the planner would choose it."""

from nearkin.search.config import IndexConfig
from nearkin.search.distance.registry import create_metric
from nearkin.search.planning.planner import create_strategy_states
from nearkin.search.protocols import SearchParams
from nearkin.search.results import TopKResult
from nearkin.search.selection.filters import NO_FILTER
from nearkin.search.validation import convert_to_rows


def create_all_strategy_states(rows, metric, split="widest"):
    """`algorithm="kd_tree"` offers the tree for any column count, and every other strategy after it."""
    return create_strategy_states(rows, metric, IndexConfig(algorithm="kd_tree", split=split))


def search_with_every_strategy(X, Q, k, metric, p, split="widest", row_filter=NO_FILTER):
    """Yield the name and the result of each strategy."""
    rows = convert_to_rows(X, "X", 1, copy=True)
    queries = convert_to_rows(Q, "Q", 1, copy=True)
    params = SearchParams.from_k(k, len(queries), n_jobs=None)._replace(row_filter=row_filter)
    for state in create_all_strategy_states(rows, create_metric(metric, p, None, rows.shape[1]), split):
        result = TopKResult.allocate(len(queries), k)
        assert state.build(k).search(queries, params, result) is None
        yield state.strategy.name, result
