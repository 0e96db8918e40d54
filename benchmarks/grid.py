"""Build plus search over a grid of sizes: how close is `auto` to nearkin's best algorithm, and is any peer ahead?

Each peer runs all cells in one process of its own. A contender that is far behind on a sample of the queries is not
run on the rest, and kd-trees skip the cells with many columns.
"""

import argparse
import itertools
import json
import math
import sys
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from benchmarks.contenders import get_scan_peers, get_tree_peers, prepare_nearkin
from benchmarks.definitions import OnPeerPython, TimedCall
from benchmarks.measurement import time_call
from benchmarks.processes import find_peer_python, make_environment, run_module
from benchmarks.synthetic import RowsAndQueries, generate_clustered, generate_uniform

FIXED_ALGORITHMS = ("brute", "pruned", "kd_tree")
PEERS = get_scan_peers() | get_tree_peers()
CONTENDERS = PEERS | {name: partial(prepare_nearkin, algorithm=name) for name in ("auto", *FIXED_ALGORITHMS)}
TREE_CONTENDERS = ("kd_tree", *get_tree_peers())
GENERATORS = {"uniform": generate_uniform, "clustered": generate_clustered}

MAX_QUERY_COUNT = 10_000
MAX_VALUE_COUNT = 1.3e8
MAX_UNSAMPLED_OPERATION_COUNT = 2e9
SMALL_JOB_SECONDS = 1e-3
MAX_RATIO_TO_BEST_ALGORITHM = 1.3
MAX_SMALL_JOB_RATIO_TO_PEER = 2.0


class Cell(NamedTuple):
    distribution: str
    row_count: int
    column_count: int
    query_count: int
    k: int


ALL_CELLS = itertools.starmap(
    Cell,
    itertools.product(
        GENERATORS,
        (100, 1000, 10_000, 100_000, 1_000_000),
        (2, 8, 32, 128, 784, 3072),
        (1, 100, MAX_QUERY_COUNT),
        (1, 10, 1000),
    ),
)
CELLS = [
    cell for cell in ALL_CELLS if cell.k <= cell.row_count and cell.row_count * cell.column_count <= MAX_VALUE_COUNT
]
WARM_UP_CELLS = [
    Cell("clustered", 1000, column_count, query_count, 10) for column_count in (2, 32, 784) for query_count in (1, 1000)
]


@lru_cache(1)
def generate_data(distribution: str, row_count: int, column_count: int) -> RowsAndQueries:
    return GENERATORS[distribution](row_count, column_count, MAX_QUERY_COUNT, np.float32)


def measure_best_seconds(call: TimedCall) -> float:
    """Run up to 30 times within 30 ms, and at least twice unless one run takes 0.3 s."""
    run_seconds = [time_call(call)[0]]
    min_run_count = 2 if run_seconds[0] < 0.3 else 1
    while len(run_seconds) < min_run_count or (len(run_seconds) < 30 and sum(run_seconds) < 0.03):
        run_seconds.append(time_call(call)[0])
    return min(run_seconds)


def measure_cell(contender_name: str, cell: Cell, reference_seconds: float = math.inf) -> float:
    """Return seconds: infinity if the contender is skipped, or an estimate if it is far above `reference_seconds`."""
    is_too_wide_for_trees = cell.column_count > 32 or (cell.column_count > 8 and cell.row_count > 10_000)
    if contender_name in TREE_CONTENDERS and is_too_wide_for_trees:
        return math.inf
    X, Q = generate_data(cell.distribution, cell.row_count, cell.column_count)

    def measure_queries(query_count: int) -> float:
        return measure_best_seconds(CONTENDERS[contender_name](X, Q[:query_count], k=cell.k))

    operation_count = cell.query_count * cell.row_count * cell.column_count
    if reference_seconds < math.inf and operation_count > MAX_UNSAMPLED_OPERATION_COUNT:
        small_count = cell.query_count // 100
        small_seconds = measure_queries(small_count)
        if small_seconds > 1.5 * reference_seconds:
            return small_seconds
        if cell.query_count == MAX_QUERY_COUNT:
            seconds_per_query = (measure_queries(4 * small_count) - small_seconds) / (3 * small_count)
            estimate = small_seconds + seconds_per_query * (cell.query_count - small_count)
            if estimate > 3 * reference_seconds:
                return estimate
    return measure_queries(cell.query_count)


def measure_algorithms(cell: Cell) -> list[float]:
    """Return the seconds of `auto`, then of each fixed algorithm. They run together, so all meet the same noise."""
    auto_seconds = measure_cell("auto", cell)
    fixed_seconds = [measure_cell(algorithm, cell, auto_seconds) for algorithm in FIXED_ALGORITHMS]
    return [min(auto_seconds, measure_cell("auto", cell)), *fixed_seconds]


def measure_peer(name: str, cells: list[Cell], auto_seconds: np.ndarray) -> list[float]:
    python = find_peer_python() if isinstance(PEERS[name], OnPeerPython) else sys.executable
    request = json.dumps([cells, auto_seconds.tolist()])
    return run_module(python, ["benchmarks.grid", "--worker", name], make_environment(name), request)


def run_peer_worker(name: str) -> None:
    cells, auto_seconds = json.load(sys.stdin)
    for cell in WARM_UP_CELLS:
        measure_cell(name, cell)
    print(
        json.dumps(
            [measure_cell(name, Cell(*cell), seconds) for cell, seconds in zip(cells, auto_seconds, strict=True)]
        )
    )


def print_slow_cells(
    title: str, cells: list[Cell], auto_seconds: np.ndarray, baselines: dict[str, np.ndarray], max_ratio: float
) -> None:
    """Print the cells in which `auto` takes over `max_ratio` times as long as the fastest of `baselines`."""
    baseline_seconds = np.array(list(baselines.values()))
    ratios = auto_seconds / baseline_seconds.min(axis=0)
    slow_indices = np.flatnonzero(ratios > max_ratio)
    print(f"\n{title}: auto takes over {max_ratio}× as long in {len(slow_indices)} of {len(cells)} cells.\n")
    print("| Data | Rows | Columns | Queries | k | auto, ms | Fastest | Ratio |\n|" + "---|" * 8)
    for index in slow_indices:
        fastest_name = list(baselines)[baseline_seconds[:, index].argmin()]
        values = (*cells[index], f"{auto_seconds[index] * 1e3:.3g}", fastest_name, f"{ratios[index]:.2f}")
        print("|", " | ".join(map(str, values)), "|")


def run_grid(cells: list[Cell], peer_names: list[str]) -> None:
    if any(isinstance(PEERS[name], OnPeerPython) for name in peer_names):
        find_peer_python()  # fails now, and not after nearkin's cells
    for cell in WARM_UP_CELLS:
        measure_algorithms(cell)
    auto_seconds, *fixed_seconds = np.array([measure_algorithms(cell) for cell in cells]).T
    algorithms = dict(zip(FIXED_ALGORITHMS, fixed_seconds, strict=True))
    print_slow_cells("Against nearkin's best algorithm", cells, auto_seconds, algorithms, MAX_RATIO_TO_BEST_ALGORITHM)
    if not peer_names:
        return
    peers = {name: np.array(measure_peer(name, cells, auto_seconds)) for name in peer_names}
    is_small = auto_seconds < SMALL_JOB_SECONDS
    for title, mask, max_ratio in (
        ("Against the fastest peer, from 1 ms", ~is_small, 1.0),
        ("Against the fastest peer, under 1 ms", is_small, MAX_SMALL_JOB_RATIO_TO_PEER),
    ):
        selected_peers = {name: seconds[mask] for name, seconds in peers.items()}
        print_slow_cells(title, list(itertools.compress(cells, mask)), auto_seconds[mask], selected_peers, max_ratio)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.grid", description=__doc__)
    parser.add_argument("--fraction", type=float, default=1, help="of the cells, chosen at random")
    parser.add_argument("--max-rows", type=int, default=math.inf, metavar="N", help="skip the cells with more rows")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--peers", nargs="*", default=list(PEERS), choices=list(PEERS))
    parser.add_argument("--worker", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.worker:
        run_peer_worker(options.worker)
        return
    is_sampled = np.random.default_rng(options.seed).random(len(CELLS)) < options.fraction
    run_grid(
        [cell for cell in itertools.compress(CELLS, is_sampled) if cell.row_count <= options.max_rows], options.peers
    )


if __name__ == "__main__":
    main()
