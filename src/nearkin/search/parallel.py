"""Dividing a search into tasks for the thread pool: by queries if there are enough, and otherwise by rows too."""

from collections.abc import Callable
from functools import partial

from nearkin.runtime.threads import parallel_for, resolve_thread_count
from nearkin.search.arrays import divide_rounding_up, round_up
from nearkin.search.results import TopKResult
from nearkin.search.selection.merging import merge_top_k

MIN_TASK_SECONDS = 3e-4  # a shorter task does not repay the handoff to a thread
MAX_TASK_SECONDS = 4e-2  # a longer one delays Ctrl-C
TASKS_PER_THREAD = 4
MAX_PAIRS_PER_TASK = 2**17  # queries × k

type SearchTask = Callable[[int, int, int, int, TopKResult], None]
"""Called as `task(query_start, query_stop, block_start, block_stop, out)`. `out` covers all queries."""


def run_search_tasks(
    task: SearchTask,
    out: TopKResult,
    row_block_count: int,
    seconds_per_query: float,
    batch_sizes: range,
    n_jobs: int | None,
) -> None:
    """Call `task` so as to cover all queries and all `row_block_count` blocks of rows.

    A block is the backend's own unit of rows. `batch_sizes` lists the query counts that make an efficient task.
    """
    query_count, k = out.indices.shape
    total_seconds = query_count * seconds_per_query
    if total_seconds < 2 * MIN_TASK_SECONDS and query_count <= batch_sizes.stop:
        task(0, query_count, 0, row_block_count, out)
        return

    thread_count = resolve_thread_count(n_jobs)
    batch_size = _choose_batch_size(query_count, k, seconds_per_query, batch_sizes, thread_count)
    batch_count = divide_rounding_up(query_count, batch_size)
    batch_seconds = min(batch_size, query_count) * seconds_per_query
    part_count = max(thread_count if batch_count == 1 else 1, int(batch_seconds / (3 * MAX_TASK_SECONDS)))
    # If pruning fails, a task can take a hundred times its estimate.
    may_overrun = total_seconds > MAX_TASK_SECONDS / 4
    run_tasks = partial(parallel_for, n_jobs=n_jobs, label="Searching", may_overrun=may_overrun)
    if min(part_count, row_block_count) <= 1:
        run_tasks(lambda start, stop: task(start, stop, 0, row_block_count, out), query_count, batch_size)
        return

    blocks_per_part = divide_rounding_up(row_block_count, part_count)
    partial_results = [TopKResult.allocate(query_count, k) for _ in range(0, row_block_count, blocks_per_part)]

    def search_part(task_index: int, _stop: int) -> None:
        batch, part = divmod(task_index, len(partial_results))
        query_start = batch * batch_size
        block_start = part * blocks_per_part
        query_stop = min(query_start + batch_size, query_count)
        block_stop = min(block_start + blocks_per_part, row_block_count)
        task(query_start, query_stop, block_start, block_stop, partial_results[part])

    run_tasks(search_part, batch_count * len(partial_results), 1)
    out.assign_queries(slice(None), merge_top_k(partial_results, k))


def _choose_batch_size(
    query_count: int, k: int, seconds_per_query: float, batch_sizes: range, thread_count: int
) -> int:
    """Return a multiple of `batch_sizes.step` that gives each thread the same number of batches."""
    task_seconds = query_count * seconds_per_query / (TASKS_PER_THREAD * thread_count)
    task_seconds = min(max(task_seconds, MIN_TASK_SECONDS), MAX_TASK_SECONDS)
    max_batch_size = min(batch_sizes.stop, max(MAX_PAIRS_PER_TASK // k, batch_sizes.step))
    batch_size = min(max(int(task_seconds / seconds_per_query), batch_sizes.start), max_batch_size)
    batch_count = divide_rounding_up(query_count, batch_size)
    if batch_count > 1:
        batch_count = round_up(batch_count, thread_count)
    return round_up(divide_rounding_up(query_count, batch_count), batch_sizes.step)
