"""Connecting to a Dask scheduler, and submitting tasks with a preferred worker."""

from collections.abc import Callable, Iterable
from functools import cache
from uuid import uuid4

import dask
from distributed import Client, Future, get_client, stealing

from nearkin.runtime.errors import InputError

TIMEOUT_SECONDS = 10
DISABLE_LARGE_GRAPH_WARNING = {"distributed.admin.large-graph-warning-threshold": 2**62}


@cache
def connect(address: str) -> Client:
    """Return this process's client of the scheduler at an address such as "tcp://127.0.0.1:8786"."""
    try:
        return Client(address, timeout=TIMEOUT_SECONDS, set_as_default=False)
    except ValueError as error:
        raise InputError(f'"{address}" is not the address of a scheduler, such as tcp://127.0.0.1:8786.') from error
    except OSError as error:
        raise InputError(f"No Dask scheduler responds at {address}. Start one with: dask scheduler") from error


def get_current_client() -> Client:
    try:
        return get_client()
    except ValueError as error:
        raise InputError("No Dask client is active. Create a distributed.Client first.") from error


def get_worker_thread_counts(client: Client) -> dict[str, int]:
    """Wait for at least one worker, and return the number of threads by worker address."""
    try:
        client.wait_for_workers(1, TIMEOUT_SECONDS)
    except TimeoutError as error:
        address = client.scheduler.address
        raise InputError(f"The cluster has no workers. Start one with: dask worker {address}") from error
    return client.nthreads()


def submit_task(
    client: Client, function: Callable[..., object], *arguments: object, worker: str | None = None
) -> Future:
    """Submit `function(*arguments)`. It runs on `worker`, unless that worker is lost."""
    # Arrays are embedded in the task instead of scattered, because only then can Dask recompute a lost result.
    with dask.config.set(DISABLE_LARGE_GRAPH_WARNING):
        key = f"{_get_task_prefix(function)}-{uuid4().hex}"
        return client.submit(function, *arguments, key=key, workers=worker, allow_other_workers=bool(worker))


def wait_for_futures(futures: Iterable[Future]) -> None:
    """Wait for the futures and raise the first exception, without transferring their results."""
    for future in futures:
        if future.status != "finished" and (error := future.exception()):
            raise error


def disable_work_stealing(client: Client, *functions: Callable[..., object]) -> None:
    """Keep idle workers from stealing these tasks, which would transfer a shard and rebuild its index."""
    client.run_on_scheduler(_mark_as_unstealable, [_get_task_prefix(function) for function in functions])


def _mark_as_unstealable(task_prefixes: list[str]) -> None:
    stealing.fast_tasks.update(task_prefixes)


def _get_task_prefix(function: Callable[..., object]) -> str:
    return f"nearkin-{function.__name__}"
