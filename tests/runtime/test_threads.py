"""Thread counts and `parallel_for`."""

import threading

import joblib
import numpy as np
import pytest

from nearkin.runtime import threads
from nearkin.runtime.errors import InputError
from nearkin.runtime.threads import parallel_for, resolve_thread_count


@pytest.fixture
def eight_core_machine(monkeypatch):
    monkeypatch.setattr(joblib, "cpu_count", lambda: 8)
    for name in ("get_cpu_count", "get_default_thread_count"):
        monkeypatch.setattr(threads, name, getattr(threads, name).__wrapped__)  # bypasses the cached value
    for variable in ("OMP_NUM_THREADS", "NUMBA_NUM_THREADS"):
        monkeypatch.delenv(variable, raising=False)


@pytest.mark.usefixtures("eight_core_machine")
@pytest.mark.parametrize(
    ("variables", "n_jobs", "expected"),
    [
        ({}, None, 8),
        ({}, -2, 7),
        ({}, -100, 1),
        ({}, np.int64(3), 3),
        ({"OMP_NUM_THREADS": "1"}, None, 1),
        ({"OMP_NUM_THREADS": " 4,2"}, None, 4),
        ({"OMP_NUM_THREADS": "64"}, None, 8),
        ({"OMP_NUM_THREADS": "1"}, 4, 4),
        ({"OMP_NUM_THREADS": "1"}, -1, 8),
        ({"OMP_NUM_THREADS": ""}, None, 8),
        ({"OMP_NUM_THREADS": "0"}, None, 8),
        ({"NUMBA_NUM_THREADS": "2"}, -1, 2),
        ({"NUMBA_NUM_THREADS": "2", "OMP_NUM_THREADS": "3"}, None, 2),
        ({"NUMBA_NUM_THREADS": "auto"}, None, 8),
    ],
)
def test_thread_count_follows_n_jobs_and_the_environment(monkeypatch, variables, n_jobs, expected):
    for variable, value in variables.items():
        monkeypatch.setenv(variable, value)
    assert resolve_thread_count(n_jobs) == expected


@pytest.mark.parametrize("n_jobs", [0, 1.5, "2"])
def test_invalid_n_jobs_is_rejected(n_jobs):
    with pytest.raises(InputError, match="n_jobs"):
        resolve_thread_count(n_jobs)


@pytest.mark.parametrize("may_overrun", [False, True])
@pytest.mark.parametrize("item_count", [0, 1, 7, 8, 1000])
def test_every_item_is_processed_exactly_once(item_count, may_overrun):
    processed = []
    parallel_for(lambda start, stop: processed.extend(range(start, stop)), item_count, 7, 4, may_overrun=may_overrun)
    assert sorted(processed) == list(range(item_count))


def test_one_job_runs_on_the_calling_thread():
    used_threads = set()
    parallel_for(lambda start, stop: used_threads.add(threading.current_thread()), 100, 1, 1)
    assert used_threads == {threading.current_thread()}


@pytest.mark.parametrize("may_overrun", [False, True])
def test_nested_calls_do_not_deadlock(may_overrun):
    processed = []

    def process_outer_block(outer_index, _stop):
        parallel_for(lambda inner_index, _stop: processed.append(20 * outer_index + inner_index), 20, 1, 8)

    parallel_for(process_outer_block, 20, 1, 8, may_overrun=may_overrun)
    assert sorted(processed) == list(range(400))


@pytest.mark.parametrize("may_overrun", [False, True])
def test_exception_reaches_the_caller_and_cancels_the_remaining_blocks(may_overrun):
    started = []

    def process_block(start, _stop):
        started.append(start)
        if start == 3:
            raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        parallel_for(process_block, 10**9, 1, 2, may_overrun=may_overrun)
    assert len(started) < 10**8
