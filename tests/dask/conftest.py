import logging

import pytest


@pytest.fixture(scope="package")
def client():
    """A client of two worker processes on the loopback interface."""
    distributed = pytest.importorskip("distributed")
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": logging.CRITICAL}
    with (
        distributed.LocalCluster(
            n_workers=2, threads_per_worker=2, scheduler_kwargs={"dashboard": False}, **options
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client
