"""Predictions and scores for a grid of voting parameters from one search.

The nearest j neighbors are a prefix of the nearest k, so a search for the largest `n_neighbors` serves the whole grid.
The caller runs that search and so defines the fold: `index.search(X_validation, k)` for a held-out set,
`index.search(None, k)` for leave-one-out, or `index.search(None, k, exclude_group=groups)` for leave-group-out.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import product

import numpy as np

from nearkin.neighbors.metrics import (
    CLASSIFICATION_SCORES,
    REGRESSION_SCORES,
    compute_score,
    requires_probabilities,
)
from nearkin.neighbors.voting import (
    DEFAULT_TEMPERATURE,
    Neighborhoods,
    SearchResult,
    VotingParams,
    Weights,
    compute_weighted_mean,
    compute_weighted_mode,
    compute_weights,
)
from nearkin.runtime.errors import InputError

TEMPERATURE_FACTORS = (1 / 16, 1 / 8, 1 / 4, 1 / 2, 1)  # times the typical range of a query's neighbor distances


def make_voting_grid(
    n_neighbors: Iterable[int],
    weights: Iterable[Weights] = ("uniform",),
    tie_breaks: Iterable[str] = ("lowest",),
    temperatures: Iterable[float] = (DEFAULT_TEMPERATURE,),
) -> list[VotingParams]:
    """Return all combinations in the order of scikit-learn's `ParameterGrid`. Only "softmax" varies by temperature."""
    grid = []
    for k, (position, temperature), tie_break, weighting in product(
        n_neighbors, enumerate(temperatures), tie_breaks, weights
    ):
        if weighting == "softmax":
            grid.append(VotingParams(int(k), weighting, tie_break, float(temperature)))
        elif position == 0:
            grid.append(VotingParams(int(k), weighting, tie_break))
    return grid


def estimate_distance_range(neighbors: SearchResult | Neighborhoods) -> float:
    """Estimate the typical difference between a query's farthest and nearest neighbor; 1 if there is none."""
    distances, _, starts, stops, _ = _convert_to_neighborhoods(neighbors)
    has_several = stops - starts > 1
    farthest = distances[stops[has_several] - 1]
    nearest = distances[starts[has_several]]
    is_informative = np.isfinite(farthest) & (farthest > nearest)
    return float(np.median(farthest[is_informative] - nearest[is_informative])) if is_informative.any() else 1.0


def suggest_temperatures(neighbors: SearchResult | Neighborhoods) -> list[float]:
    """Return ascending softmax temperatures at the scale of the distances, rounded to two significant digits."""
    distance_range = estimate_distance_range(neighbors)
    return [float(f"{factor * distance_range:.2g}") for factor in TEMPERATURE_FACTORS]


def predict_grid(
    neighbors: SearchResult | Neighborhoods,
    targets: np.ndarray,
    grid: Sequence[VotingParams],
    *,
    regression: bool = False,
    row_weights: np.ndarray | None = None,
    n_jobs: int | None = None,
) -> Iterator[np.ndarray]:
    """Yield the predictions that an estimator would make with each entry of `grid`.

    Parameters
    ----------
    neighbors : (distances, indices)
        The result of a search for at least the largest `n_neighbors`. It may be padded.
    targets : array of shape (n_training_rows,)
        Class codes from 0, in the order of the sorted labels. For regression, numbers, with any number of columns.
    grid : sequence of VotingParams
    regression : bool
        Compute the weighted mean of the targets instead of their weighted mode.
    row_weights : array of shape (n_training_rows,), optional
        Sample weights times class weights. If all of a query's weights are 0, it gets -1, or NaN in regression.
    n_jobs : int, optional
    """
    if not regression:
        for predictions, _ in _classify_grid(neighbors, targets, grid, 0, row_weights, False, n_jobs):
            yield predictions
        return
    neighborhoods = _validate_neighbors(neighbors, len(targets), grid)
    values = np.ascontiguousarray(targets, np.float64).reshape(len(targets), -1)
    for _, nearest, weights in _iterate_weights(neighborhoods, grid, row_weights):
        yield compute_weighted_mean(nearest, values, weights, n_jobs).reshape(-1, *targets.shape[1:])


def predict_proba_grid(
    neighbors: SearchResult | Neighborhoods,
    codes: np.ndarray,
    grid: Sequence[VotingParams],
    *,
    class_count: int = 0,
    row_weights: np.ndarray | None = None,
    n_jobs: int | None = None,
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Like `predict_grid`, but yield the predictions and the vote fractions of at least `class_count` classes."""
    return _classify_grid(neighbors, codes, grid, class_count, row_weights, True, n_jobs)


def score_grid(
    neighbors: SearchResult | Neighborhoods,
    targets: np.ndarray,
    y_true: np.ndarray,
    grid: Sequence[VotingParams],
    *,
    scoring: str | None = None,
    regression: bool = False,
    row_weights: np.ndarray | None = None,
    n_jobs: int | None = None,
) -> np.ndarray:
    """Score the predictions of `predict_grid` against `y_true`, the targets of the queries.

    `scoring` is a name in `metrics.SCORES`. The default is "accuracy", or "r2" in regression.
    """
    valid_names = REGRESSION_SCORES if regression else CLASSIFICATION_SCORES
    name = scoring or ("r2" if regression else "accuracy")
    if name not in valid_names:
        raise InputError(f"scoring must be one of {', '.join(valid_names)}, got {name!r}.")
    if requires_probabilities(name):
        results = _classify_grid(neighbors, targets, grid, int(y_true.max()) + 1, row_weights, True, n_jobs)
        return np.array([compute_score(name, y_true, y_pred, fractions) for y_pred, fractions in results])
    predictions = predict_grid(neighbors, targets, grid, regression=regression, row_weights=row_weights, n_jobs=n_jobs)
    return np.array([compute_score(name, y_true, y_pred) for y_pred in predictions])


def _classify_grid(
    neighbors: SearchResult | Neighborhoods,
    codes: np.ndarray,
    grid: Sequence[VotingParams],
    class_count: int,
    row_weights: np.ndarray | None,
    return_fractions: bool,
    n_jobs: int | None,
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    neighborhoods = _validate_neighbors(neighbors, len(codes), grid)
    if not (codes.ndim == 1 and codes.dtype.kind in "iu" and codes.min() >= 0):
        raise InputError("targets must be class codes from 0, as from numpy.unique(labels, return_inverse=True).")
    neighbor_codes = codes.astype(np.int64, copy=False).take(neighborhoods.indices)
    class_count = max(class_count, int(codes.max()) + 1)
    for params, nearest, weights in _iterate_weights(neighborhoods, grid, row_weights):
        yield compute_weighted_mode(
            nearest, neighbor_codes, weights, class_count, params.tie_break, return_fractions, n_jobs
        )


def _iterate_weights(
    neighborhoods: Neighborhoods, grid: Sequence[VotingParams], row_weights: np.ndarray | None
) -> Iterator[tuple[VotingParams, Neighborhoods, np.ndarray]]:
    """Yield each entry of `grid` with its truncated neighborhoods and their weights."""
    weights_cache = {}
    for params in grid:
        nearest = neighborhoods.truncate(params.n_neighbors)
        if callable(params.weights):  # it may depend on the k-th distance, unlike the named weightings
            yield params, nearest, compute_weights(nearest, params, row_weights)
            continue
        key = (params.weights, params.temperature)
        if key not in weights_cache:
            weights_cache[key] = compute_weights(neighborhoods, params, row_weights)
        yield params, nearest, weights_cache[key]


def _convert_to_neighborhoods(neighbors: SearchResult | Neighborhoods) -> Neighborhoods:
    return neighbors if isinstance(neighbors, Neighborhoods) else Neighborhoods.from_search(neighbors)


def _validate_neighbors(
    neighbors: SearchResult | Neighborhoods, row_count: int, grid: Sequence[VotingParams]
) -> Neighborhoods:
    neighborhoods = _convert_to_neighborhoods(neighbors)
    _, indices, starts, _, _ = neighborhoods
    if not -1 <= indices.min(initial=0) <= indices.max(initial=0) < row_count:
        raise InputError(f"The search result has row indices outside the {row_count} rows of targets.")
    for k in {params.n_neighbors for params in grid}:
        if k < 1 or k * len(starts) > len(indices):
            raise InputError(f"n_neighbors must be between 1 and the k of the search, got {k}.")
    return neighborhoods
