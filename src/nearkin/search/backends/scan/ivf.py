"""An inverted file: codes are clustered, so that a query visits near rows first and can skip whole clusters.

Let s(v, j) be the score of code v for centroid j. The difference s(v, j) - s(v, h) is Lipschitz in v: its constant
L(h, j) is 2|j - h| for squared Euclidean scores, and 2 for scores that are distances. Over the rows of cluster j, the
difference is at most -margin(h, j). So the distance from a query with nearest centroid h to any row of cluster j is
at least

    (s(q, j) - s(q, h) + margin(h, j)) / L(h, j).

Scores are exact and margins are measured, so the bound holds for any centroids.
"""

from typing import NamedTuple, Self

import numpy as np

from nearkin.runtime.jit import jit_inline, kernel, single_signature
from nearkin.runtime.threads import parallel_for
from nearkin.search.arrays import get_rows_per_block, sample_rows
from nearkin.search.backends.scan.packing import compute_all_scores, pack_queries, pack_rows
from nearkin.simd.microkernel import Microkernel

# A query probes its nearest cluster, then the next few, then more if k is large, and finally all others.
NEAREST_ROUND, NEARBY_ROUND, LARGE_K_ROUND, FINAL_ROUND = range(4)
NEARBY_CLUSTER_COUNT = 7
NEIGHBORS_PER_ORDERED_CLUSTER = 4
MAX_ORDERED_FRACTION = 0.25

ROWS_PER_CLUSTER = 400
MIN_CLUSTER_COUNT = 16
MAX_CLUSTER_COUNT = 512
TRAINING_ROWS_PER_CLUSTER = 16
KMEANS_ITERATION_COUNT = 2
MAX_SCORES_PER_BLOCK = 2**16
MAX_ASSIGNMENT_TASKS = 32  # each allocates a margin table

# A sort key has a centroid's score in its high bits and the cluster id in its low bits.
CLUSTER_ID_BITS = np.uint64(16)
CLUSTER_ID_MASK = np.uint64(0xFFFF)
MAX_MARGIN = np.uint32(2**32 - 1)


class ProbePlan(NamedTuple):
    """The arrays have the shape (cluster count, query count)."""

    probe_rounds: np.ndarray
    lower_bounds: np.ndarray  # on the code distance to any row of the cluster
    used_rounds: int  # a bit for each round that occurs

    @classmethod
    def from_single_cluster(cls, query_count: int) -> Self:
        """Return the plan of a flat scan."""
        return cls(np.full((1, query_count), NEAREST_ROUND, np.uint8), np.zeros((1, query_count)), 1 << NEAREST_ROUND)


def choose_cluster_count(row_count: int) -> int:
    """Return the number of clusters for `row_count` rows."""
    return min(max(row_count // ROWS_PER_CLUSTER, MIN_CLUSTER_COUNT), MAX_CLUSTER_COUNT, row_count)


@jit_inline
def _find_next_key(scores: np.ndarray, vector: int, cluster_count: int, min_key: int) -> int:
    """Return the smallest sort key that is at least `min_key`."""
    min_offset = ~np.uint64(0)
    for cluster in range(np.uint64(0), np.uint64(cluster_count)):
        key = np.uint64(scores[vector, cluster]) << CLUSTER_ID_BITS | cluster
        min_offset = min(min_offset, key - min_key)  # a smaller key wraps around to a large offset
    return min_offset + min_key  # type: ignore[return-value]


@single_signature
@kernel
def _assign_to_clusters(scores: np.ndarray, cluster_ids: np.ndarray, margins: np.ndarray) -> None:
    """Find each row's nearest centroid j, and lower `margins[j, h]` to what the row allows."""
    cluster_count = len(margins)
    for row in range(len(scores)):
        key = _find_next_key(scores, row, cluster_count, np.uint64(0))
        cluster = key & CLUSTER_ID_MASK
        nearest_score = key >> CLUSTER_ID_BITS
        cluster_ids[row] = cluster
        for other in range(cluster_count):
            margins[cluster, other] = min(margins[cluster, other], np.uint32(scores[row, other] - nearest_score))


@kernel
def _sum_by_cluster(codes: np.ndarray, cluster_ids: np.ndarray, sums: np.ndarray) -> None:
    for row in range(len(codes)):
        for column in range(codes.shape[1]):
            sums[cluster_ids[row], column] += codes[row, column]


@single_signature
@kernel
def _fill_probe_plan(
    scores: np.ndarray, margins: np.ndarray, inverse_lipschitz: np.ndarray, ordered_count: int, plan: ProbePlan
) -> None:
    cluster_count = len(margins)
    for query in range(len(scores)):
        key = _find_next_key(scores, query, cluster_count, np.uint64(0))
        nearest = key & CLUSTER_ID_MASK
        nearest_score = np.float64(key >> CLUSTER_ID_BITS)
        for cluster in range(cluster_count):
            score_difference = np.float64(scores[query, cluster]) - nearest_score + margins[nearest, cluster]
            plan.lower_bounds[cluster, query] = score_difference * inverse_lipschitz[nearest, cluster]
        plan.probe_rounds[nearest, query] = NEAREST_ROUND
        for rank in range(min(ordered_count, cluster_count - 1)):
            key = _find_next_key(scores, query, cluster_count, key + np.uint64(1))
            plan.probe_rounds[key & CLUSTER_ID_MASK, query] = (
                NEARBY_ROUND if rank < NEARBY_CLUSTER_COUNT else LARGE_K_ROUND
            )


class InvertedFile:
    """Clusters of byte codes. `cluster_ids` holds each row's cluster. The microkernel's scores must be exact."""

    def __init__(self, codes: np.ndarray, microkernel: Microkernel, n_jobs: int | None) -> None:
        self._microkernel = microkernel
        self.cluster_count = choose_cluster_count(len(codes))
        sample = sample_rows(codes, TRAINING_ROWS_PER_CLUSTER * self.cluster_count)
        centroids = sample[: self.cluster_count].copy()
        for _ in range(KMEANS_ITERATION_COUNT):
            self._centroids = pack_rows(centroids, microkernel)
            cluster_ids = self.find_nearest_clusters(sample, n_jobs)
            sums = np.zeros(centroids.shape, np.int64)
            _sum_by_cluster(sample, cluster_ids, sums)
            sizes = np.bincount(cluster_ids, minlength=self.cluster_count)
            centroids[sizes > 0] = np.rint(sums[sizes > 0] / sizes[sizes > 0, None])
        self._centroids = pack_rows(centroids, microkernel)
        self.cluster_ids, margins = self._assign_codes(codes, n_jobs)
        self._margins = np.ascontiguousarray(margins.T)
        if microkernel.uses_squared_norms:
            centroid_scores = self._score_centroids(centroids)[:, : self.cluster_count]
            self._inverse_lipschitz = 0.5 / np.sqrt(np.maximum(centroid_scores, 1.0))
        else:
            self._inverse_lipschitz = np.full(margins.shape, 0.5)

    def _score_centroids(self, codes: np.ndarray) -> np.ndarray:
        return compute_all_scores(self._centroids, pack_queries(codes, self._microkernel))

    def _assign_codes(self, codes: np.ndarray, n_jobs: int | None) -> tuple[np.ndarray, np.ndarray]:
        """Return each code's nearest centroid, and the margins of these codes."""
        cluster_ids = np.empty(len(codes), np.int64)
        margins_by_task = []
        block_size = min(get_rows_per_block(codes), MAX_SCORES_PER_BLOCK // self.cluster_count)

        def assign_range(start: int, stop: int) -> None:
            margins = np.full((self.cluster_count, self.cluster_count), MAX_MARGIN)
            for block_start in range(start, stop, block_size):
                block = slice(block_start, min(block_start + block_size, stop))
                _assign_to_clusters(self._score_centroids(codes[block]), cluster_ids[block], margins)
            margins_by_task.append(margins)

        parallel_for(assign_range, len(codes), max(8 * block_size, len(codes) // MAX_ASSIGNMENT_TASKS), n_jobs)
        return cluster_ids, np.minimum.reduce(margins_by_task)

    def find_nearest_clusters(self, codes: np.ndarray, n_jobs: int | None) -> np.ndarray:
        """Return the id of each code's nearest centroid."""
        return self._assign_codes(codes, n_jobs)[0]

    def plan_probes(self, query_codes: np.ndarray, k: int) -> ProbePlan:
        """Return the order in which each query probes the clusters, and a lower bound for each cluster."""
        shape = self.cluster_count, len(query_codes)
        ordered_count = min(k // NEIGHBORS_PER_ORDERED_CLUSTER, int(MAX_ORDERED_FRACTION * self.cluster_count))
        ordered_count = max(ordered_count, NEARBY_CLUSTER_COUNT)
        used_rounds = -1 if ordered_count > NEARBY_CLUSTER_COUNT else ~(1 << LARGE_K_ROUND)
        plan = ProbePlan(np.full(shape, FINAL_ROUND, np.uint8), np.empty(shape), used_rounds)
        _fill_probe_plan(
            self._score_centroids(query_codes), self._margins, self._inverse_lipschitz, ordered_count, plan
        )
        return plan
