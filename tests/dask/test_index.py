"""DaskIndex on real worker processes, against the oracle and against Index."""

import copy
import os
import signal
import socket
import time

import numpy as np
import pytest
from support import oracle

distributed = pytest.importorskip("distributed")

import dask  # noqa: E402
import dask.array as da  # noqa: E402

from nearkin import Index, InputError  # noqa: E402
from nearkin.dask import DaskIndex, cluster, connect  # noqa: E402

pytestmark = pytest.mark.usefixtures("client")
UNEVEN_CHUNKS = (0, 700, 3, 0, 1, 290, 6, 0)


def make_tied_rows(row_count, seed=0):
    """Return bytes with many equal distances, so that ties must be broken by row index across shards."""
    return np.random.default_rng(seed).integers(0, 3, (row_count, 6), np.uint8)


def assert_results_equal(actual, expected):
    for actual_array, expected_array in zip(actual, expected, strict=True):
        np.testing.assert_array_equal(actual_array, expected_array, strict=True)


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine", "hamming", "inner_product"])
def test_uneven_empty_and_small_shards_match_a_local_index(metric):
    X = make_tied_rows(1000)
    Q = make_tied_rows(50, 1)
    index = DaskIndex(da.from_array(X, (UNEVEN_CHUNKS, 4)), metric)
    assert (len(index), len(index.shards)) == (1000, 5)
    for k in (1, 10, 1000):
        assert_results_equal(index.search(Q, k), Index(X, metric).search(Q, k))
    if metric in ("euclidean", "manhattan", "cosine"):
        np.testing.assert_array_equal(index.search(Q, 10)[1], oracle.find_neighbors(Q, X, 10, metric)[1])


def test_shards_with_different_storage_dtypes_agree():
    X = make_tied_rows(1000).astype(float)
    X[800:] += np.random.default_rng(0).normal(size=(200, 6))
    assert_results_equal(
        DaskIndex(da.from_array(X, (UNEVEN_CHUNKS, -1))).search(X[::20], 7), Index(X).search(X[::20], 7)
    )


def test_queries_in_a_dask_array_get_dask_arrays():
    X = make_tied_rows(1000)
    Q = make_tied_rows(50, 1)
    index = DaskIndex(da.from_array(X.reshape(-1, 2, 3), (UNEVEN_CHUNKS, 1, 2)))
    distances, rows = index.search(da.from_array(Q, ((0, 30, 1, 19), 2)), 4)
    assert isinstance(rows, da.Array) and rows.shape == (50, 4)
    assert_results_equal(dask.compute(distances, rows), oracle.find_neighbors(Q, X, 4))
    assert index.search(da.from_array(Q[:0]), 4)[1].compute().shape == index.search(Q[:0], 4)[1].shape == (0, 4)


def test_chunks_of_unknown_length_are_counted():
    X = make_tied_rows(1000)
    dask_rows = da.from_array(X, (300, -1))
    assert_results_equal(
        DaskIndex(dask_rows[dask_rows[:, 0] > 0]).search(X[0], 5), oracle.find_neighbors(X[:1], X[X[:, 0] > 0], 5)
    )


@pytest.mark.parametrize("uses_dask_array", [False, True])
def test_self_search_radius_search_add_and_remove_match_a_local_index(uses_dask_array):
    X = make_tied_rows(1000)
    dask_index = DaskIndex(da.from_array(X[:900], (400, -1)) if uses_dask_array else X[:900])
    local_index = Index(X[:900])
    for index in (dask_index, local_index):
        index.add(X[900:])
    assert_results_equal(dask_index.search(None, 3), local_index.search(None, 3))
    radii = np.arange(40) / 20
    for actual, expected in zip(
        dask_index.search_radius(X[:40], radii), local_index.search_radius(X[:40], radii), strict=True
    ):
        assert_results_equal((actual.values, actual.offsets), (expected.values, expected.offsets))
    dask_index.remove([0, 950])
    assert_results_equal(dask_index.search(X[:9], 3), oracle.find_neighbors(X[:9], np.delete(X, [0, 950], axis=0), 3))


def test_shards_are_balanced_and_never_transferred(client):
    def delay_block(block):
        time.sleep(0.02)
        return block

    X = make_tied_rows(1000)
    index = DaskIndex(da.from_array(X, ((500, 250, 250), -1)))
    workers_by_key = dict(client.who_has(index.shards))
    large_shard_workers, *small_shard_workers = (workers_by_key[shard.key] for shard in index.shards)
    assert small_shard_workers[0] == small_shard_workers[1] != large_shard_workers
    queries = da.from_array(X, (25, -1)).map_blocks(delay_block, meta=X[:0])
    assert_results_equal(dask.compute(*index.search(queries, 5)), Index(X).search(X, 5))
    logs = client.run(lambda dask_worker: [list(entry["keys"]) for entry in dask_worker.transfer_incoming_log])
    transferred_keys = {key for log in logs.values() for keys in log for key in keys}
    assert transferred_keys and not transferred_keys & workers_by_key.keys()
    assert dict(client.who_has(index.shards)) == workers_by_key
    assert "nearkin-search_shard" in client.run_on_scheduler(lambda: distributed.stealing.fast_tasks)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: DaskIndex(da.from_array(np.float64([[0]] * 7 + [[np.nan]]), 3)), "X, row 7, column 0: NaN"),
        (lambda: DaskIndex([[0]]).search(da.from_array(np.array([[0], [1], [np.inf]]), 2))[1].compute(), "Q, row 2,"),
        (lambda: DaskIndex(da.from_delayed(dask.delayed(np.ones)((3, 1)), (2, 1), float)), "has 2 rows, but it has 3"),
        (lambda: DaskIndex(da.zeros((0, 3))), "no rows"),
        (lambda: DaskIndex(da.zeros(3)), "rows and columns"),
        (lambda: DaskIndex(da.zeros((3, 1), dtype=complex)), "real numbers"),
        (lambda: DaskIndex([[0]], "l7"), "metric"),
        (lambda: DaskIndex([[0]], device="abacus"), "device"),
        (lambda: DaskIndex([[0]], algorithm="fast"), "algorithm. must be"),
        (lambda: DaskIndex([[0]]).search(da.zeros((1, 1)), 2), "k=2"),
        (lambda: DaskIndex([[0]]).search([[0]], 1.0), "integer"),
        (lambda: DaskIndex([[0]]).search(da.zeros((1, 2))), "2 columns"),
        (lambda: connect("nonsense://"), "not the address"),
    ],
)
def test_invalid_input_is_rejected_with_its_cause(call, message):
    with pytest.raises(InputError, match=message):
        call()


def test_an_unresponsive_address_and_a_cluster_without_workers_are_rejected(monkeypatch):
    monkeypatch.setattr(cluster, "TIMEOUT_SECONDS", 0.3)
    with socket.socket() as unresponsive_socket, pytest.raises(InputError, match="No Dask scheduler responds"):
        unresponsive_socket.bind(("127.0.0.1", 0))
        connect(f"127.0.0.1:{unresponsive_socket.getsockname()[1]}")
    with (
        distributed.LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address="127.0.0.1:0") as empty_cluster,
        distributed.Client(empty_cluster, set_as_default=False) as client,
        pytest.raises(InputError, match="no workers"),
    ):
        DaskIndex([[0]], client=client)


@pytest.mark.parametrize("uses_dask_array", [False, True])
def test_a_worker_killed_during_a_search_does_not_change_the_result(client, uses_dask_array):
    def block_last_chunk(block, block_id):
        if block_id[0] == 19:
            distributed.Event(f"killed {uses_dask_array}").wait()
        return block

    client.wait_for_workers(2)
    X = make_tied_rows(1000)
    index = DaskIndex(da.from_array(X, (UNEVEN_CHUNKS, -1)) if uses_dask_array else X)
    killed_worker = client.who_has(index.shards[:1])[index.shards[0].key][0]
    process_id = client.run(os.getpid, workers=[killed_worker])[killed_worker]
    distances, rows = index.search(da.from_array(X, (50, -1)).map_blocks(block_last_chunk, meta=X[:0]), 10)
    rows[:50].compute()
    os.kill(process_id, getattr(signal, "SIGKILL", signal.SIGTERM))
    distributed.Event(f"killed {uses_dask_array}").set()
    assert_results_equal(dask.compute(distances, rows), oracle.find_neighbors(X, X, 10))
    assert_results_equal(index.search(X[:9], 3), oracle.find_neighbors(X[:9], X, 3))
    assert killed_worker not in client.nthreads()


def test_updating_a_copy_leaves_the_original_unchanged():
    index = DaskIndex([[0], [1], [2], [3]])
    duplicate = copy.copy(index)
    duplicate.remove([0, 1, 2])
    duplicate.prepare()
    assert duplicate.search([[0]]).distances.tolist() == [[3]]
    assert index.search([[0]], 4).indices.tolist() == [[0, 1, 2, 3]]


def test_nan_euclidean_accepts_missing_values():
    X = np.where(make_tied_rows(100) == 0, np.nan, make_tied_rows(100, 1))
    assert_results_equal(DaskIndex(X, "nan_euclidean").search(X, 3), Index(X, "nan_euclidean").search(X, 3))
