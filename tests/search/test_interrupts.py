"""Ctrl-C during a search. Delays are measured in process CPU time, so that a busy machine cannot fail these tests."""

import signal
import time
from typing import NamedTuple

import numpy as np
import pytest
from support import oracle

from nearkin import Index
from nearkin.runtime.threads import resolve_thread_count

pytestmark = pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs interval timers")

MAX_RESPONSE_SECONDS = 0.5
DATA_GENERATORS = {
    "bytes": lambda shape: np.random.default_rng(0).integers(0, 256, shape, np.uint8),
    "floats": lambda shape: np.random.default_rng(0).random(shape),
    # Two clusters, each too tight for any code to tell its rows apart.
    "tight": lambda shape: np.random.default_rng(0).random(shape) + np.arange(shape[0])[:, None] % 2 * 1e12,
}


class Workload(NamedTuple):
    shape: tuple[int, int]
    query_count: int
    data_name: str
    options: dict


# Each of these would take seconds to finish.
WORKLOADS = {
    "byte scan": Workload((300_000, 256), 60_000, "bytes", {"algorithm": "brute"}),
    "pruned scan": Workload((200_000, 256), 60_000, "bytes", {"algorithm": "pruned"}),
    "ineffective pruning": Workload((100_000, 128), 5000, "tight", {}),
    "high-dimensional kd-tree": Workload((200_000, 24), 20_000, "floats", {"algorithm": "kd_tree"}),
    "kd-tree build": Workload((2_000_000, 3), 2_000_000, "floats", {}),
    "memory budget": Workload((300_000, 256), 60_000, "bytes", {"memory": "40MB"}),
}


@pytest.mark.parametrize("workload", WORKLOADS.values(), ids=list(WORKLOADS))
def test_interrupt_stops_a_search_promptly_and_leaves_the_index_usable(workload):
    X = DATA_GENERATORS[workload.data_name](workload.shape)
    for algorithm in ("brute", "kd_tree" if workload.data_name == "floats" else "pruned"):  # compiles the kernels
        Index(X[:20_000], algorithm=algorithm).search(X[:300], 5)
    thread_count = min(2, resolve_thread_count(None))
    index = Index(X, n_jobs=thread_count, **workload.options)
    previous_handler = signal.signal(signal.SIGPROF, signal.default_int_handler)
    try:
        for delay in (0.03, 0.4):
            interrupt_time = time.process_time() + delay
            with pytest.raises(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_PROF, delay)
                index.search(X[: workload.query_count], 5)
            assert time.process_time() - interrupt_time < MAX_RESPONSE_SECONDS * thread_count
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, previous_handler)
    distance_matrix = np.hstack([oracle.compute_distances(X[:1], block) for block in np.array_split(X, 100)])
    np.testing.assert_array_equal(index.search(X[0], 5)[1], oracle.select_top_k(distance_matrix, 5)[1])
