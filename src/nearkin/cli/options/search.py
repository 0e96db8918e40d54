"""The options that say where and how neighbors are searched."""

import os
from typing import Annotated, Literal

from nearkin.cli.options.groups import make_option
from nearkin.workflow.search_options import SearchOptions

SECTION = "Search (the results stay the same)"
THREAD_COUNT_VARIABLES = ("NUMBA_NUM_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS")


def get_search_options(
    algorithm: Annotated[
        Literal["auto", "brute", "pruned", "kd_tree"] | None,
        make_option(SECTION, "NAME", "auto, brute, pruned or kd_tree."),
    ] = None,
    memory: Annotated[str | None, make_option(SECTION, "SIZE", "The memory budget, such as 500MB.")] = None,
    scheduler: Annotated[str | None, make_option(SECTION, "ADDRESS", "Search on this Dask cluster.")] = None,
    device: Annotated[
        str | None, make_option(SECTION, "NAME", "cpu, cuda or cuda:N, for the search and pretrained features.")
    ] = None,
    jobs: Annotated[int | None, make_option(SECTION, "N", "The maximum number of threads.", min=1)] = None,
) -> SearchOptions:
    if jobs:  # the environment also limits the feature steps and BLAS, which are not imported yet
        thread_count = min(jobs, os.cpu_count() or 1)
        os.environ.update(dict.fromkeys(THREAD_COUNT_VARIABLES, str(thread_count)))
    return SearchOptions(algorithm=algorithm, memory=memory, scheduler=scheduler, device=device)
