"""A full distance matrix of short rows, computed eight rows at a time as in a kd-tree's leaves."""

import numpy as np

from nearkin.runtime.jit import kernel, single_signature
from nearkin.runtime.threads import parallel_for
from nearkin.search.backends.kd_tree.kernel import UNKNOWN_DISTANCE, VALUE_BYTES, TreeMetric, convert_sum_to_distance
from nearkin.search.distance.metric import DistanceComputer, VectorMetric, compute_distance
from nearkin.simd.bounding_boxes import FANOUT, compute_point_distances
from nearkin.simd.intrinsics import get_address

PAIRS_PER_TASK = 2**19


@single_signature
@kernel
def _fill_query_range(
    norm: int,
    vectors: np.ndarray,
    points: np.ndarray,
    computer: DistanceComputer,
    start: int,
    stop: int,
    out: np.ndarray,
) -> None:
    vectorized_count = FANOUT * len(vectors)
    for query in range(start, stop):
        distances = out[query]
        query_address = get_address(points) + VALUE_BYTES * computer.column_count * query
        for vector in range(len(vectors)):
            compute_point_distances(
                norm, vectors, vector, query_address, computer.column_count, np.inf, distances, vector
            )
        has_unknown = False
        for row in range(vectorized_count):
            distances[row] = convert_sum_to_distance(norm, distances[row])
            has_unknown |= distances[row] == UNKNOWN_DISTANCE
        for row in range(0 if has_unknown else vectorized_count, len(distances)):
            if row >= vectorized_count or distances[row] == UNKNOWN_DISTANCE:
                distances[row] = compute_distance(computer, query, row)


def fill_short_row_distance_matrix(
    queries: np.ndarray, rows: np.ndarray, metric: VectorMetric, n_jobs: int | None, out: np.ndarray
) -> None:
    """Write all distances to `out`. `metric.is_summed_sequentially` must hold."""
    full_vectors = rows[: len(rows) - len(rows) % FANOUT].reshape(-1, FANOUT, rows.shape[1])
    vectors = full_vectors.transpose(0, 2, 1).astype(np.float64, order="C")
    points = queries.astype(np.float64)
    norm = TreeMetric.from_metric(metric, rows.shape[1]).norm
    computer = metric.make_distance_computer(rows, queries)

    def fill_block(start: int, stop: int) -> None:
        _fill_query_range(norm, vectors, points, computer, start, stop, out)

    parallel_for(fill_block, len(queries), max(PAIRS_PER_TASK // len(rows), 1), n_jobs, "Computing distances")
