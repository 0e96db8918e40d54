"""Aggregation of search results: neighbor weights, the weighted mode of labels and the weighted mean of targets.

Every estimator, the grid scoring and the label audit predict through these functions.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from nearkin.runtime.errors import InputError
from nearkin.runtime.jit import kernel
from nearkin.runtime.threads import parallel_for

type Weights = str | Callable[[np.ndarray], ArrayLike] | None
type SearchResult = tuple[Any, Any]  # (distances, indices): 2-D arrays, or ragged arrays from a radius search

WEIGHT_NAMES = ("uniform", "distance", "softmax")
TIE_BREAK_NAMES = ("lowest", "nearest")
DEFAULT_TEMPERATURE = 0.07  # that of the k-NN evaluation in DINO and DINOv2, which uses cosine distance
NO_PREDICTION = -1  # the class code of a query whose neighbors all have weight 0
UNIFORM_WEIGHTS = np.empty(0)  # the kernels read an empty array as all ones

MIN_INVERTIBLE_DISTANCE = 1e-150  # below it, 1 / distance times a row weight may overflow
NEIGHBORS_PER_BLOCK = 1 << 15

# How `_compute_mode` resolves classes with equal total weight.
TIE_LOWEST_CODE = 0
TIE_FIRST_NEIGHBOR = 1
TIE_NEAREST_THEN_LOWEST_CODE = 2


class VotingParams(NamedTuple):
    """How neighbors are aggregated. The fields are parameters of `KNeighborsClassifier`."""

    n_neighbors: int
    weights: Weights = "uniform"
    tie_break: str = "lowest"
    temperature: float = DEFAULT_TEMPERATURE


class Neighborhoods(NamedTuple):
    """A search result in flat arrays: the neighbors of query i are `indices[starts[i]:stops[i]]`, nearest first."""

    distances: np.ndarray
    indices: np.ndarray
    starts: np.ndarray
    stops: np.ndarray
    includes_ties: bool  # no row at the same distance as a neighbor is missing, so row order must not matter

    @classmethod
    def from_search(cls, neighbors: SearchResult) -> Self:
        """Wrap the result of `search`, with or without padding, or of `search_radius`."""
        distances, indices = neighbors
        if not isinstance(indices, np.ndarray):
            offsets = indices.offsets.astype(np.int64)
            return cls(distances.values, indices.values, offsets[:-1], offsets[1:], includes_ties=True)
        offsets = np.arange(0, indices.size + 1, indices.shape[1], dtype=np.int64)
        stops = offsets[1:]
        if indices[:, -1].min(initial=0) < 0:
            stops = stops - np.count_nonzero(indices < 0, axis=1)
        return cls(distances.ravel(), indices.ravel(), offsets[:-1], stops, includes_ties=False)

    @property
    def query_count(self) -> int:
        return len(self.starts)

    def truncate(self, k: int | np.ndarray) -> Self:
        """Keep at most k neighbors per query and, with `includes_ties`, all others at the k-th distance."""
        stops = np.minimum(self.starts + k, self.stops)
        if self.includes_ties:
            run_ends = np.append(np.flatnonzero(self.distances[1:] != self.distances[:-1]) + 1, len(self.distances))
            stops = np.minimum(run_ends[np.searchsorted(run_ends, stops)], self.stops)
        return self._replace(stops=stops)


def compute_weights(
    neighborhoods: Neighborhoods, params: VotingParams, row_weights: np.ndarray | None = None
) -> np.ndarray:
    """Return each neighbor's weight: a function of its distance, times the entry of `row_weights` for its row."""
    distances, indices, starts, stops, _ = neighborhoods
    base_weights = UNIFORM_WEIGHTS if row_weights is None else row_weights.take(indices)
    if params.weights is None or params.weights == "uniform":
        return base_weights
    weights = np.zeros(len(indices))
    if params.weights == "distance":
        if not _compute_inverse_distance_weights(starts, stops, distances, base_weights, weights):
            raise InputError('weights="distance" is undefined for negative distances. Use weights="softmax".')
    elif params.weights == "softmax":
        if not params.temperature > 0:
            raise InputError(f"temperature must be > 0, got {params.temperature!r}.")
        _compute_softmax_weights(starts, stops, distances, float(params.temperature), base_weights, weights)
    elif callable(params.weights):
        counts = stops - starts
        # The function takes a matrix, so it is called once per distinct neighbor count.
        for count in np.unique(counts[counts > 0]):
            positions = starts[counts == count, None] + np.arange(count)
            weights[positions] = _call_weight_function(params.weights, distances[positions])
        if base_weights.size:
            weights *= base_weights
    else:
        raise InputError(f"weights must be one of {WEIGHT_NAMES} or a callable, got {params.weights!r}.")
    return weights


def compute_weighted_mode(
    neighborhoods: Neighborhoods,
    neighbor_codes: np.ndarray,
    weights: np.ndarray,
    class_count: int,
    tie_break: str = "lowest",
    return_fractions: bool = False,
    n_jobs: int | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Return each query's class with the largest total weight, or `NO_PREDICTION`, and the vote fractions.

    The fractions have shape (queries, class_count), or no rows unless `return_fractions`. Their argmax is the
    prediction. The kernel has no bounds checks: `neighbor_codes` must be int64 values in `range(class_count)`.
    """
    if tie_break == "lowest":
        tie_rule = TIE_LOWEST_CODE
    elif tie_break == "nearest":
        tie_rule = TIE_NEAREST_THEN_LOWEST_CODE if neighborhoods.includes_ties else TIE_FIRST_NEIGHBOR
    else:
        raise InputError(f"tie_break must be one of {TIE_BREAK_NAMES}, got {tie_break!r}.")
    distances, _, starts, stops, _ = neighborhoods
    predictions = np.empty(len(starts), np.int64)
    fractions = np.zeros((len(starts) if return_fractions else 0, class_count))

    def process_block(start: int, stop: int) -> None:
        totals = np.zeros(class_count)
        _compute_mode(
            start, stop, starts, stops, distances, neighbor_codes, weights, tie_rule, totals, predictions, fractions
        )

    parallel_for(process_block, len(starts), _get_block_size(neighborhoods), n_jobs)
    if return_fractions and tie_rule != TIE_LOWEST_CODE:
        break_probability_ties(fractions, predictions)
    return predictions, fractions


def break_probability_ties(probabilities: np.ndarray, predictions: np.ndarray) -> None:
    """Raise a prediction's probability by one ulp where it ties with a lower class, so that argmax selects it."""
    tied = np.flatnonzero(probabilities.argmax(axis=1) < predictions)
    probabilities[tied, predictions[tied]] = np.nextafter(probabilities[tied, predictions[tied]], 1)


def compute_weighted_mean(
    neighborhoods: Neighborhoods, targets: np.ndarray, weights: np.ndarray, n_jobs: int | None = None
) -> np.ndarray:
    """Return the weighted mean of each query's neighbors' rows of `targets`, or NaN if their weights sum to 0.

    The kernel has no bounds checks: `targets` must have a row for every neighbor index.
    """
    _, indices, starts, stops, _ = neighborhoods
    means = np.zeros((len(starts), targets.shape[1]))

    def process_block(start: int, stop: int) -> None:
        _compute_mean(start, stop, starts, stops, indices, targets, weights, means)

    parallel_for(process_block, len(means), _get_block_size(neighborhoods), n_jobs)
    return means


def _call_weight_function(function: Callable[[np.ndarray], ArrayLike], distances: np.ndarray) -> np.ndarray:
    weights = np.asarray(function(distances), dtype=np.float64)
    if weights.shape != distances.shape or not (weights > -np.inf).all():
        raise InputError(f"The weights function must return an array of shape {distances.shape} without NaN.")
    # Neighbors with infinite weight, such as 1 / d**2 at d = 0, share the whole vote.
    is_infinite = np.isinf(weights)
    return np.where(is_infinite.any(axis=1, keepdims=True), is_infinite, weights)


def _get_block_size(neighborhoods: Neighborhoods) -> int:
    return 1 + NEIGHBORS_PER_BLOCK * len(neighborhoods.starts) // (1 + len(neighborhoods.indices))


@kernel
def _compute_inverse_distance_weights(
    starts: np.ndarray, stops: np.ndarray, distances: np.ndarray, base_weights: np.ndarray, weights: np.ndarray
) -> bool:
    """Write base weight / distance to the zero-filled `weights`. Return false if a distance is negative."""
    for query in range(len(starts)):
        min_distance = -1.0  # among the neighbors with a nonzero base weight, once one is seen
        for neighbor in range(starts[query], stops[query]):
            weight = base_weights[neighbor] if base_weights.size else 1.0
            distance = distances[neighbor]
            if distance < 0:
                return False
            if weight == 0:
                continue
            if min_distance < 0:
                min_distance = distance
            if min_distance > MIN_INVERTIBLE_DISTANCE:
                weight *= 1 / distance
            elif distance > 0:
                # Scaling by min_distance avoids overflow, and leaves the whole vote to neighbors at distance 0.
                weight *= min_distance / distance
            weights[neighbor] = weight
    return True


@kernel
def _compute_softmax_weights(
    starts: np.ndarray,
    stops: np.ndarray,
    distances: np.ndarray,
    temperature: float,
    base_weights: np.ndarray,
    weights: np.ndarray,
) -> None:
    """Write base weight * exp(-distance / temperature), up to a factor per query, to the zero-filled `weights`."""
    for query in range(len(starts)):
        # Subtracting the smallest distance makes the largest exponential 1, so the sum neither overflows nor vanishes.
        min_distance = np.inf
        for neighbor in range(starts[query], stops[query]):
            weight = base_weights[neighbor] if base_weights.size else 1.0
            if weight == 0:
                continue
            distance = distances[neighbor]
            min_distance = min(min_distance, distance)
            if distance > min_distance:
                weight *= np.exp((min_distance - distance) / temperature)
            weights[neighbor] = weight


@kernel
def _compute_mode(
    query_start: int,
    query_stop: int,
    starts: np.ndarray,
    stops: np.ndarray,
    distances: np.ndarray,
    neighbor_codes: np.ndarray,
    weights: np.ndarray,
    tie_rule: int,
    class_totals: np.ndarray,
    predictions: np.ndarray,
    fractions: np.ndarray,
) -> None:
    # The unsigned casts remove Numba's handling of negative indices.
    for query in range(query_start, query_stop):
        weight_sum = 0.0
        for neighbor in range(starts[query], stops[query]):
            weight = weights[neighbor] if weights.size else 1.0
            class_totals[np.uint64(neighbor_codes[neighbor])] += weight
            weight_sum += weight
        # Each total is read and reset at the class's nearest neighbor, so the cost is independent of the class count.
        best_code = NO_PREDICTION
        best_total = 0.0
        best_distance = 0.0
        for neighbor in range(starts[query], stops[query]):
            code = neighbor_codes[neighbor]
            total = class_totals[np.uint64(code)]
            class_totals[np.uint64(code)] = 0
            if fractions.size and total != 0:
                fractions[query, code] = total / weight_sum
            if total > best_total or (
                total == best_total
                and code < best_code
                and (
                    tie_rule == TIE_LOWEST_CODE
                    or (tie_rule == TIE_NEAREST_THEN_LOWEST_CODE and distances[neighbor] == best_distance)
                )
            ):
                best_code = code
                best_total = total
                best_distance = distances[neighbor]
        predictions[query] = best_code


@kernel
def _compute_mean(
    query_start: int,
    query_stop: int,
    starts: np.ndarray,
    stops: np.ndarray,
    indices: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray,
    means: np.ndarray,
) -> None:
    for query in range(query_start, query_stop):
        weight_sum = 0.0
        for neighbor in range(starts[query], stops[query]):
            weight = weights[neighbor] if weights.size else 1.0
            weight_sum += weight
            for output in range(targets.shape[1]):
                means[query, output] += weight * targets[indices[neighbor], output]
        for output in range(targets.shape[1]):
            means[query, output] /= weight_sum
