"""Time exact search on a GPU beside PyTorch's usual search: a matrix product, then `topk`.

Run `python benchmarks/gpu.py`. Inputs and results stay on the GPU. Each time is a median, after one warm-up call.
A peer's result for a query is wrong if it has a row that is farther than the true k-th neighbor.
"""

import argparse
import re
import statistics
import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import torch

from nearkin.search import Index

CLUSTER_COUNT = 2000
SPECTRUM_OFFSET = 8
MAX_PEER_SCORES = 2**31  # per batch of queries
BYTE_SCALE = 256  # dividing bytes by this keeps the peers' float16 scores finite
VERIFIED_QUERY_COUNT = 32
REPEAT_COUNT = 5
PEER_REPEAT_COUNT = 2
DEFAULT_K = 10
LARGE_K = 100
COLUMN_TITLES = [
    "Data",
    "Build, ms",
    "Search, ms",
    "Queries/s",
    "1 query, ms",
    f"k = {LARGE_K}, ms",
    "float32 peer",
    "float16 peer",
]


class Workload(NamedTuple):
    """A set of generated rows, and its metric."""

    distribution: str
    row_count: int
    column_count: int
    metric: str = "euclidean"

    def __str__(self) -> str:
        return f"{self.row_count:,} × {self.column_count} {self.distribution}, {self.metric}"


WORKLOADS = [
    Workload("Gaussian", 1_000_000, 128),
    Workload("clustered", 1_000_000, 384),
    Workload("clustered", 1_000_000, 768),
    Workload("Gaussian", 1_000_000, 768),
    Workload("clustered", 1_000_000, 768, "cosine"),
    Workload("clustered", 1_000_000, 768, "inner_product"),
    Workload("bytes", 10_000_000, 128),
]


def generate_rows(distribution: str, row_count: int, column_count: int) -> torch.Tensor:
    """Return uniform bytes, Gaussian rows, or clustered unit vectors whose spectrum decays as in text embeddings."""
    shape = row_count, column_count
    if distribution == "bytes":
        return torch.randint(256, shape, dtype=torch.uint8, device="cuda")
    rows = torch.randn(shape, device="cuda")
    if distribution == "Gaussian":
        return rows
    centers = torch.randn((CLUSTER_COUNT, column_count), device="cuda")
    rows += centers[torch.randint(CLUSTER_COUNT, (row_count,), device="cuda")]
    rows *= (torch.arange(column_count, device="cuda") + SPECTRUM_OFFSET).rsqrt()
    rotation = torch.linalg.qr(torch.randn((column_count, column_count), device="cuda")).Q
    return torch.nn.functional.normalize(rows @ rotation)


def measure_milliseconds(function: Callable[[], object], repeat_count: int = REPEAT_COUNT) -> float:
    """Return the median wall time of `function`, including the kernels that it launches."""
    durations = []
    for _ in range(repeat_count + 1):
        torch.cuda.synchronize()
        start = time.perf_counter()
        function()
        torch.cuda.synchronize()
        durations.append(1000 * (time.perf_counter() - start))
    return statistics.median(durations[1:])


def build_peer(rows: torch.Tensor, metric: str, dtype: torch.dtype) -> Callable[[torch.Tensor], torch.Tensor]:
    """Convert the rows and compute their norms, and return a function that searches them."""
    scale = BYTE_SCALE if rows.dtype == torch.uint8 else 1
    rows = (rows / scale).to(dtype)
    negative_half_norms = (rows.float().square().sum(dim=1) / -2).to(dtype)

    def search_batch(queries: torch.Tensor) -> torch.Tensor:
        queries = (queries / scale).to(dtype)
        # The rows of the other metrics' workloads are unit vectors.
        scores = torch.addmm(negative_half_norms, queries, rows.T) if metric == "euclidean" else queries @ rows.T
        return scores.topk(DEFAULT_K).indices

    return lambda queries: torch.cat([search_batch(batch) for batch in queries.split(MAX_PEER_SCORES // len(rows))])


def compute_wrong_fraction(index: Index, queries: torch.Tensor, peer_indices: torch.Tensor) -> float:
    """Return the fraction of queries for which the peer misses a neighbor. Its order and choice among ties are free."""
    distances, indices = index.search(queries, LARGE_K)
    is_within_kth_distance = distances <= distances[:, DEFAULT_K - 1, None]
    is_correct = ((peer_indices[:, :, None] == indices[:, None]) & is_within_kth_distance[:, None]).any(dim=2)
    return float((~is_correct.all(dim=1)).float().mean())


def verify_against_cpu(index: Index, queries: torch.Tensor) -> None:
    """Exit unless a sample of the results has the same bits as a brute-force search on the CPU."""
    sample = slice(None, None, max(len(queries) // VERIFIED_QUERY_COUNT, 1))
    expected = Index(index.data, index.metric, algorithm="brute").search(queries[sample].cpu(), LARGE_K)
    for k in DEFAULT_K, LARGE_K:
        for actual_array, expected_array in zip(index.search(queries, k), expected, strict=True):
            if not np.array_equal(actual_array[sample].cpu().numpy(), expected_array[:, :k]):
                raise SystemExit(f"The GPU's result differs from the CPU's, for k={k}.")


def measure_workload(workload: Workload, query_count: int) -> list[str]:
    """Return one cell per entry of `COLUMN_TITLES`."""
    data = generate_rows(workload.distribution, workload.row_count + query_count, workload.column_count)
    rows, queries = data.split([workload.row_count, query_count])
    index = Index(rows, workload.metric, device="cuda")
    verify_against_cpu(index, queries)
    build_time = measure_milliseconds(lambda: Index(rows, workload.metric, device="cuda").prepare())
    search_time = measure_milliseconds(partial(index.search, queries, DEFAULT_K))
    cells = [
        str(workload),
        f"{build_time:.0f}",
        f"{search_time:.1f}",
        f"{1000 * query_count / search_time:,.0f}",
        f"{measure_milliseconds(partial(index.search, queries[0], DEFAULT_K)):.2f}",
        f"{measure_milliseconds(partial(index.search, queries, LARGE_K)):.1f}",
    ]
    for dtype in torch.float32, torch.float16:
        search_peer = build_peer(rows, workload.metric, dtype)
        peer_time = measure_milliseconds(partial(search_peer, queries), PEER_REPEAT_COUNT)
        wrong_fraction = compute_wrong_fraction(index, queries, search_peer(queries))
        cells.append(f"{peer_time:,.0f} ms ({peer_time / search_time:.1f}×), {wrong_fraction:.2%} wrong")
    return cells


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", metavar="REGEX", help="run only the workloads whose name matches")
    parser.add_argument("--queries", type=int, default=10_000, metavar="N", help="the number of queries")
    arguments = parser.parse_args()
    if not torch.cuda.is_available():
        raise SystemExit("This benchmark requires a CUDA GPU.")
    print(
        f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}, {arguments.queries:,} queries, k = {DEFAULT_K}\n"
    )
    print("|", " | ".join(COLUMN_TITLES), "|")
    print("|---" * len(COLUMN_TITLES) + "|")
    for workload in WORKLOADS:
        if re.search(arguments.only, str(workload)):
            torch.manual_seed(0)
            print("|", " | ".join(measure_workload(workload, arguments.queries)), "|", flush=True)


if __name__ == "__main__":
    main()
