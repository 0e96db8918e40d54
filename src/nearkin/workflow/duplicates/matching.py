"""Finding pairs of near-duplicate descriptors.

No single distance suits a whole data set: two different handwritten ones are closer than a photo and its JPEG copy.
So a pair is judged by its relative distance: its distance divided by the query's distance to its 16th neighbor.

Among distinct rows of intrinsic dimension d, the probability that the nearest of k neighbors has a relative distance
below t is about (k - 1) * t**d (Levina and Bickel, 2004). The automatic threshold is the largest t at which that
predicts almost none of the matches, so it rises where copies are common or the data is diverse.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from nearkin.runtime.threads import limit_blas_threads, parallel_for
from nearkin.search import Index
from nearkin.workflow.duplicates.budget import MemoryBudget, gather_rows, iterate_gathered_rows, split_into_blocks
from nearkin.workflow.duplicates.descriptors import Descriptors, sample_indices
from nearkin.workflow.duplicates.hashing import find_first_occurrences, hash_block

MAX_NEIGHBOR_COUNT = 16
MIN_NEIGHBOR_COUNT = 4
# In a small data set, the farthest neighbor must stay within a class, or a compact class would look like copies.
ROWS_PER_NEIGHBOR = 16
# In a group of more copies than neighbors, the farthest neighbor is a copy too. This fraction of the median serves.
MIN_SCALE_FRACTION = 0.25
MIN_SCALE = 1e-30  # avoids 0 / 0 where most descriptors are equal
# A row whose middle neighbor has a smaller relative distance has many copies, and says nothing about the dimension.
MIN_INFORMATIVE_RATIO = 0.2

MAX_FALSE_DISCOVERY_RATE = 0.003
MAX_EXPECTED_FALSE_MATCHES = 0.02  # the limit when there are few matches or none
THRESHOLD_STEP_COUNT = 200
MAX_CANDIDATE_RATIO = 0.8  # at an automatic threshold, farther neighbors are not worth refining

MAX_SAMPLE_SIZE = 2048  # queries that estimate the dimension and the median scale
SCREENING_AXIS_COUNT = 8
SCREENING_NEIGHBOR_COUNT = 3
SCREENING_MIN_SCALE_FRACTION = 0.5
SCREENING_MARGIN = 1.25
SCREENING_BLOCK_SIZE = 1024
VERIFICATION_BLOCK_SIZE = 128
GRID_CELL_TO_NOISE_RATIO = 16


class Matches(NamedTuple):
    """Pairs of row indices, ordered by query and then by distance, and the threshold on their relative distance."""

    query_indices: np.ndarray
    reference_indices: np.ndarray
    threshold: float


class RowSubset(NamedTuple):
    """The rows of a data set that take part in a search."""

    descriptors: Descriptors
    indices: np.ndarray


class _Candidates(NamedTuple):
    query_positions: np.ndarray
    reference_positions: np.ndarray
    distances: np.ndarray
    relative_distances: np.ndarray


def find_matches(
    reference: RowSubset, queries: RowSubset | None, threshold: float | None, budget: MemoryBudget
) -> Matches:
    """Find the near-duplicates of `queries` in `reference`, or with `queries=None` those within `reference`."""
    search = _PairSearch(reference, queries, budget)
    descriptors = reference.descriptors
    sample_distances, _ = search.find_neighbors(sample_indices(search.query_count, MAX_SAMPLE_SIZE))
    median_scale = float(np.median(sample_distances[:, -1]))

    positions = np.arange(search.query_count)
    max_ratio = descriptors.max_refinement * (threshold or descriptors.max_threshold)
    if threshold is None:
        max_ratio = min(max_ratio, MAX_CANDIDATE_RATIO)
        if search.query_count > MAX_SAMPLE_SIZE:
            positions = search.screen_queries(median_scale)
    batches = list(budget.split_queries(positions)) or [positions]
    parts = [search.find_candidates(batch, median_scale, max_ratio) for batch in batches]
    candidates = _Candidates(*map(np.concatenate, zip(*parts, strict=True)))

    if threshold is None:
        min_relative_distances = np.full(search.query_count, np.inf)
        np.minimum.at(min_relative_distances, candidates.query_positions, candidates.relative_distances)
        threshold = _choose_threshold(sample_distances, min_relative_distances, descriptors.max_threshold)
    is_close = (candidates.relative_distances <= threshold) | (candidates.distances <= descriptors.noise_distance)
    query_indices = search.queries.indices[candidates.query_positions[is_close]]
    reference_indices = reference.indices[candidates.reference_positions[is_close]]
    is_match = _verify_pairs(search.queries.descriptors, query_indices, descriptors, reference_indices)
    return Matches(query_indices[is_match], reference_indices[is_match], threshold)


def find_rounding_representatives(rows: RowSubset) -> np.ndarray:
    """For each row, return the index of an earlier row that differs only by rounding, or else its own index.

    No bound prunes a search among thousands of such rows, so hashing a coarse grid removes nearly all of them first.
    """
    descriptors, indices = rows
    if not descriptors.noise_distance:
        return indices
    cell_side = GRID_CELL_TO_NOISE_RATIO * descriptors.noise_distance
    blocks = iterate_gathered_rows(descriptors.vectors, indices)
    cell_hashes = np.concatenate([hash_block(np.rint(block / cell_side)) for block in blocks])
    representatives = indices[find_first_occurrences(cell_hashes)]
    for positions in split_into_blocks(np.flatnonzero(representatives != indices), VERIFICATION_BLOCK_SIZE):
        pairs = indices[positions], descriptors, representatives[positions]
        is_match = (descriptors.compute_distances(*pairs) <= descriptors.noise_distance) & descriptors.verify_pairs(
            *pairs
        )
        representatives[positions[~is_match]] = indices[positions[~is_match]]
    return representatives


class _PairSearch:
    """Searches of `queries` in `reference`. A position is an index into a subset's `indices`."""

    def __init__(self, reference: RowSubset, queries: RowSubset | None, budget: MemoryBudget) -> None:
        self.queries = queries or reference
        self.query_count = len(self.queries.indices)
        self._reference = reference
        self._excludes_self = queries is None
        self._budget = budget
        vectors = budget.concatenate_blocks(self._iterate_reference_vectors(), len(reference.indices))
        self._index = Index(vectors, memory=budget.index_bytes)

    def find_neighbors(self, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the distances and positions of the exact neighbors of the queries at `positions`."""
        neighbor_count = max(MIN_NEIGHBOR_COUNT, min(len(self._index) // ROWS_PER_NEIGHBOR, MAX_NEIGHBOR_COUNT))
        return self._search_index(self._index, self._get_query_vectors(positions), positions, neighbor_count)

    def find_candidates(self, positions: np.ndarray, median_scale: float, max_ratio: float) -> _Candidates:
        """Refine the distances of the neighbors whose relative Euclidean distance is at most `max_ratio`."""
        descriptors = self._reference.descriptors
        distances, neighbor_positions = self.find_neighbors(positions)
        noise_scale = descriptors.noise_distance / descriptors.max_threshold
        scales = np.maximum(distances[:, -1], max(MIN_SCALE_FRACTION * median_scale, noise_scale, MIN_SCALE))
        result_rows, ranks = np.nonzero(distances <= max_ratio * scales[:, None])
        query_positions = positions[result_rows]
        reference_positions = neighbor_positions[result_rows, ranks]
        refined_distances = np.empty(len(result_rows))
        for block in split_into_blocks(np.arange(len(result_rows)), SCREENING_BLOCK_SIZE):
            refined_distances[block] = self._compute_distances(query_positions[block], reference_positions[block])
        relative_distances = refined_distances / scales[result_rows]
        return _Candidates(query_positions, reference_positions, refined_distances, relative_distances)

    def screen_queries(self, median_scale: float) -> np.ndarray:
        """Return the positions of the queries that may have a match, without a quadratic search.

        A copy is nearly always among a row's first few neighbors on the leading principal axes, which a kd-tree finds.
        """
        descriptors, indices = self._reference
        sample = gather_rows(descriptors.vectors, indices[sample_indices(len(indices), MAX_SAMPLE_SIZE)])
        with limit_blas_threads():
            axes = np.linalg.svd(sample - sample.mean(axis=0), full_matrices=False).Vh[:SCREENING_AXIS_COUNT].T

        def project_vectors(vectors: np.ndarray) -> np.ndarray:
            # Unlike that of a matrix product, this rounding does not depend on the number of rows.
            return np.einsum("ij,kj->ik", vectors, np.ascontiguousarray(axes.T))

        projections = self._budget.concatenate_blocks(
            map(project_vectors, self._iterate_reference_vectors()), len(indices)
        )
        index = Index(projections, algorithm="kd_tree", memory=self._budget.index_bytes)
        selected_positions = []
        for positions in self._budget.split_queries(np.arange(self.query_count)):
            queries = project_vectors(self._get_query_vectors(positions))
            _, neighbor_positions = self._search_index(index, queries, positions, SCREENING_NEIGHBOR_COUNT)
            selected_positions.append(positions[self._may_match(positions, neighbor_positions, median_scale)])
        return np.concatenate(selected_positions)

    def _may_match(self, positions: np.ndarray, neighbor_positions: np.ndarray, median_scale: float) -> np.ndarray:
        descriptors = self._reference.descriptors
        may_match = np.empty(len(positions), bool)

        def screen_block(start: int, stop: int) -> None:
            distances = self._compute_distances(positions[start:stop, None], neighbor_positions[start:stop])
            scales = np.maximum(distances.max(axis=1), SCREENING_MIN_SCALE_FRACTION * median_scale)
            max_distances = SCREENING_MARGIN * descriptors.max_threshold * scales + descriptors.noise_distance
            may_match[start:stop] = distances.min(axis=1) <= max_distances

        parallel_for(screen_block, len(positions), SCREENING_BLOCK_SIZE)
        return may_match

    def _compute_distances(self, query_positions: np.ndarray, reference_positions: np.ndarray) -> np.ndarray:
        descriptors, indices = self._reference
        query_indices = self.queries.indices[query_positions]
        return self.queries.descriptors.compute_distances(query_indices, descriptors, indices[reference_positions])

    def _iterate_reference_vectors(self) -> Iterator[np.ndarray]:
        return iterate_gathered_rows(self._reference.descriptors.vectors, self._reference.indices)

    def _get_query_vectors(self, positions: np.ndarray) -> np.ndarray:
        return gather_rows(self.queries.descriptors.vectors, self.queries.indices[positions])

    def _search_index(
        self, index: Index, vectors: np.ndarray, positions: np.ndarray, neighbor_count: int
    ) -> tuple[np.ndarray, np.ndarray]:
        if not self._excludes_self:
            return index.search(vectors, min(neighbor_count, len(index)))
        return index.search(vectors, min(neighbor_count, len(index) - 1), exclude_row=positions)


def _verify_pairs(
    descriptors: Descriptors, indices: np.ndarray, other: Descriptors, other_indices: np.ndarray
) -> np.ndarray:
    is_verified = np.empty(len(indices), bool)
    for block in split_into_blocks(np.arange(len(indices)), VERIFICATION_BLOCK_SIZE):
        is_verified[block] = descriptors.verify_pairs(indices[block], other, other_indices[block])
    return is_verified


def _choose_threshold(sample_distances: np.ndarray, min_relative_distances: np.ndarray, max_threshold: float) -> float:
    """Return the largest threshold at which few enough of the matched queries are expected to be false matches."""
    query_count = len(min_relative_distances)
    neighbor_count = sample_distances.shape[1]
    thresholds = np.linspace(0, max_threshold, THRESHOLD_STEP_COUNT + 1)
    match_counts = np.searchsorted(np.sort(min_relative_distances), thresholds, side="right")
    expected_false_counts = query_count * (neighbor_count - 1) * thresholds ** _estimate_dimension(sample_distances)
    is_acceptable = expected_false_counts <= np.maximum(
        MAX_FALSE_DISCOVERY_RATE * match_counts, MAX_EXPECTED_FALSE_MATCHES
    )
    return round(float(thresholds[is_acceptable][-1]), 5)


def _estimate_dimension(distances: np.ndarray) -> float:
    """Estimate the intrinsic dimension d from the median query: doubling the neighbors scales a radius by 2**(1/d)."""
    neighbor_count = distances.shape[1]
    middle_rank = (neighbor_count + 1) // 2
    middle_distances = distances[:, middle_rank - 1]
    farthest_distances = distances[:, -1]
    is_informative = middle_distances > MIN_INFORMATIVE_RATIO * farthest_distances
    if not is_informative.any():
        return np.inf
    log_growth = np.median(np.log(farthest_distances[is_informative] / middle_distances[is_informative]))
    return float(np.log(neighbor_count / middle_rank) / log_growth) if log_growth > 0 else np.inf
