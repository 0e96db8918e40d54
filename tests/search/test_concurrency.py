"""One index, shared by threads and passed to child processes."""

import multiprocessing
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support import oracle

from nearkin import Index

THREAD_COUNT = 8
TIMEOUT_SECONDS = 300  # long enough to compile the kernels on a busy machine


def generate_low_rank_bytes(row_count, column_count, seed=0):
    basis = np.random.default_rng(0).normal(size=(4, column_count))
    values = np.random.default_rng(seed).normal(size=(row_count, 4)) @ basis
    return (20 * values + 128).clip(0, 255).astype(np.uint8)


def run_concurrently(function):
    """Call `function(thread_index)` on threads that start at the same moment, and return the results."""
    barrier = threading.Barrier(THREAD_COUNT)

    def run_after_barrier(thread_index):
        barrier.wait()
        return function(thread_index)

    with ThreadPoolExecutor(THREAD_COUNT) as pool:
        return list(pool.map(run_after_barrier, range(THREAD_COUNT)))


def serialize_result(result):
    return b"".join(array.tobytes() for array in result)


@pytest.mark.parametrize(
    ("column_count", "options"),
    [(3, {"algorithm": "kd_tree"}), (130, {"algorithm": "pruned"}), (130, {}), (130, {"memory": "2MB"})],
)
def test_concurrent_first_searches_are_correct(column_count, options):
    X = generate_low_rank_bytes(6000, column_count)
    Q = generate_low_rank_bytes(160, column_count, seed=1)
    index = Index(X, **options)
    expected = oracle.find_neighbors(Q, X, 60)

    def search_and_check(thread_index):
        for query_count, k in ((160, 1 + 8 * thread_index), (1, 3), (7 + thread_index, 10), (160, 5)):
            assert_array_equal(index.search(Q[:query_count], k), [array[:query_count, :k] for array in expected])

    run_concurrently(search_and_check)


def test_add_is_atomic_for_concurrent_searches():
    batch_size = 100
    X = generate_low_rank_bytes(40 * batch_size, 70)
    Q = generate_low_rank_bytes(20, 70, seed=1)
    distance_matrix = oracle.compute_distances(Q, X)
    expected_by_row_count = {
        row_count: serialize_result(oracle.select_top_k(distance_matrix[:, :row_count], 5))
        for row_count in range(batch_size, len(X) + 1, batch_size)
    }
    index = Index(X[:batch_size])
    search_completed = threading.Event()
    should_stop = threading.Event()

    def add_batches():
        for start in range(batch_size, len(X), batch_size):
            search_completed.clear()
            assert search_completed.wait(TIMEOUT_SECONDS)  # makes searches and additions interleave
            index.add(X[start : start + batch_size])
        return set()

    def search_repeatedly():
        observations = set()
        while not should_stop.is_set():
            initial_row_count = len(index)
            result = index.search(Q, 5)
            observations.add((initial_row_count, len(index), serialize_result(result)))
            search_completed.set()
        return observations

    def add_or_search(thread_index):
        try:
            return add_batches() if thread_index == 0 else search_repeatedly()
        finally:
            should_stop.set()

    observations = set().union(*run_concurrently(add_or_search))
    assert len({final_row_count for _, final_row_count, _ in observations}) > 10
    for initial_row_count, final_row_count, result in observations:
        possible_row_counts = range(initial_row_count, final_row_count + 1, batch_size)
        assert result in [expected_by_row_count[row_count] for row_count in possible_row_counts]


def test_concurrent_additions_lose_no_rows():
    X = generate_low_rank_bytes(801, 70)
    index = Index(X[:1])

    def add_batches(thread_index):
        for batch in np.split(X[1 + thread_index :: THREAD_COUNT], 20):
            index.add(batch)

    run_concurrently(add_batches)
    assert sorted(map(bytes, index.data)) == sorted(map(bytes, X))
    assert_array_equal(index.search(X[:9], 3), oracle.find_neighbors(X[:9], index.data, 3))


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
def test_forked_child_searches_the_parents_index_with_its_own_threads():
    X = generate_low_rank_bytes(20_000, 130)
    Q = generate_low_rank_bytes(2000, 130, seed=1)
    index = Index(X, n_jobs=2)
    expected = index.search(Q, 5)
    context = multiprocessing.get_context("fork")
    results = context.Queue()
    child = context.Process(target=lambda: results.put((index.search(Q, 5), threading.active_count())), daemon=True)
    child.start()
    result, child_thread_count = results.get(timeout=TIMEOUT_SECONDS)
    child.join()
    assert_array_equal(result, expected)
    assert_array_equal(result[1][:5], oracle.find_neighbors(Q[:5], X, 5)[1])
    assert child_thread_count > 1


def test_spawned_child_searches_a_pickled_index_that_was_already_used():
    X = generate_low_rank_bytes(3000, 130)
    Q = generate_low_rank_bytes(100, 130, seed=1)
    index = Index(X)
    index.search(Q, 5)
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert_array_equal(pool.apply(index.search, (Q, 5)), oracle.find_neighbors(Q, X, 5))
