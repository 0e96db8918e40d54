"""A full distance matrix from the microkernel, for byte rows whose scores are exact."""

import numpy as np

from nearkin.runtime.threads import parallel_for
from nearkin.search.backends.scan.encoder import INTEGER_OPERATIONS
from nearkin.search.backends.scan.packing import compute_all_scores, pack_queries, pack_rows
from nearkin.search.distance.metric import VectorMetric
from nearkin.simd.microkernel import QUERIES_PER_TILE, get_fastest_microkernel

PAIRS_PER_QUERY_LANE = 2**19
MAX_TILES_PER_TASK = 16


def fill_byte_distance_matrix(
    queries: np.ndarray, rows: np.ndarray, metric: VectorMetric, n_jobs: int | None, out: np.ndarray
) -> None:
    """Write all distances to `out`. `has_exact_scores` must hold, and both arrays must have the same dtype."""
    microkernel = get_fastest_microkernel(INTEGER_OPERATIONS[metric.p])
    packed_rows = pack_rows(rows, microkernel, n_jobs)
    convert_scores = np.sqrt if metric.p == 2 else np.positive

    def fill_block(start: int, stop: int) -> None:
        scores = compute_all_scores(packed_rows, pack_queries(queries[start:stop], microkernel))
        convert_scores(scores[:, : len(rows)], out=out[start:stop], dtype=np.float64)

    tiles_per_task = min(max(PAIRS_PER_QUERY_LANE // len(rows), 1), MAX_TILES_PER_TASK)
    parallel_for(fill_block, len(queries), QUERIES_PER_TILE * tiles_per_task, n_jobs, "Computing distances")
