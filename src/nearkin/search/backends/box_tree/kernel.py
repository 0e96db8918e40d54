"""Searching a box tree. One query is compared with a tile of rows, or of boxes' nearest points, in vector lanes."""

from typing import NamedTuple, Self

import numpy as np

from nearkin.runtime.jit import jit_inline, kernel, single_signature
from nearkin.search.backends.box_tree.builder import TILE_SIZE, BoxTree
from nearkin.search.distance.additive import (
    BRAY_CURTIS,
    CANBERRA,
    FIRST_BOOLEAN_FORMULA,
    FRACTIONAL_POWER,
    HAMMING,
    NAN_SQUARED_EUCLIDEAN,
    SQUARE_ROOT,
    Formula,
    combine_sums,
    compute_terms,
    view_as_word,
)
from nearkin.search.results import TopKResult
from nearkin.search.selection.filters import RowFilter, is_eligible
from nearkin.search.selection.top_k import (
    TopKSelector,
    get_threshold,
    push_candidate,
    reset_top_k,
    would_accept,
    write_sorted_result,
)
from nearkin.simd.intrinsics import popcount

BOUND_MARGIN = 1 - 2.0**-28  # more than rounding can change a sum over all columns
FINISHED = -1  # in place of a level


class BoxTreeQueries(NamedTuple):
    """The queries of one task."""

    points: np.ndarray
    max_distances: np.ndarray
    row_filter: RowFilter


class BoxTreeWorkspace(NamedTuple):
    """The mutable state of one task."""

    selector: TopKSelector
    nearest_points: np.ndarray  # one tile: each box's point that is nearest to the query
    sums: np.ndarray  # [first or second][lane]
    distances: np.ndarray  # [level][lane]: distances at level 0, lower bounds above

    @classmethod
    def allocate(cls, tree: BoxTree, query_count: int, k: int) -> Self:
        """Return an uninitialized workspace."""
        return cls(
            selector=TopKSelector.allocate(query_count, k),
            nearest_points=np.empty(tree.lower_corners.shape[1:]),
            sums=np.empty((2, TILE_SIZE)),
            distances=np.empty((len(tree.level_sizes), TILE_SIZE)),
        )


@jit_inline
def _evaluate_tile_as(
    formula_type: int, formula: Formula, tile: np.ndarray, query: np.ndarray, level: int, workspace: BoxTreeWorkspace
) -> None:
    first_sums, second_sums = workspace.sums[0], workspace.sums[1]
    distances = workspace.distances[level]
    lane_count = tile.shape[1]
    for lane in range(lane_count):
        first_sums[lane] = second_sums[lane] = 0.0
    query_true_count = 0.0
    for column in range(len(query)):
        values = tile[column]
        query_value = query[column]
        weight = formula.weights[column]
        query_true_count += popcount(view_as_word(query_value))
        for lane in range(lane_count):
            first_term, second_term = compute_terms(formula_type, values[lane], query_value, formula.p, level > 0)
            first_sums[lane] += weight * first_term
            if formula_type not in (CANBERRA, FRACTIONAL_POWER, SQUARE_ROOT):
                second_sums[lane] += weight * second_term
    # Rounding can make the terms of these three formulas decrease slightly as a value moves away from the query's.
    margin = BOUND_MARGIN if level and formula_type in (CANBERRA, BRAY_CURTIS, FRACTIONAL_POWER) else 1.0
    undefined_value = 0.0 if level else np.inf  # as a bound it prunes nothing, and as a distance it sorts last
    for lane in range(lane_count):
        distance = combine_sums(formula_type, formula, first_sums[lane] * margin, second_sums[lane], query_true_count)
        distances[lane] = undefined_value if np.isnan(distance) else distance


@jit_inline(forceinline=False)
def _evaluate_tile(
    formula: Formula, tile: np.ndarray, query: np.ndarray, level: int, workspace: BoxTreeWorkspace
) -> None:
    """Fill `workspace.distances[level]`. With the formula type as a constant, each branch gets its own vector loop."""
    if formula.formula_type == CANBERRA:
        _evaluate_tile_as(CANBERRA, formula, tile, query, level, workspace)
    elif formula.formula_type == BRAY_CURTIS:
        _evaluate_tile_as(BRAY_CURTIS, formula, tile, query, level, workspace)
    elif formula.formula_type == HAMMING:
        _evaluate_tile_as(HAMMING, formula, tile, query, level, workspace)
    elif formula.formula_type == FRACTIONAL_POWER:
        _evaluate_tile_as(FRACTIONAL_POWER, formula, tile, query, level, workspace)
    elif formula.formula_type == SQUARE_ROOT:
        _evaluate_tile_as(SQUARE_ROOT, formula, tile, query, level, workspace)
    elif formula.formula_type <= NAN_SQUARED_EUCLIDEAN:
        _evaluate_tile_as(NAN_SQUARED_EUCLIDEAN, formula, tile, query, level, workspace)
    else:
        _evaluate_tile_as(FIRST_BOOLEAN_FORMULA, formula, tile, query, level, workspace)


@jit_inline
def _push_tile(row_indices: np.ndarray, row_filter: RowFilter, query: int, workspace: BoxTreeWorkspace) -> None:
    distances = workspace.distances[0]
    candidate_count = 0
    for lane in range(len(row_indices)):  # this loop vectorizes, and most tiles have no candidate
        candidate_count += would_accept(workspace.selector, query, distances[lane], row_indices[lane])
    for lane in range(len(row_indices) if candidate_count else 0):
        row = row_indices[lane]
        if would_accept(workspace.selector, query, distances[lane], row) and is_eligible(row_filter, query, row):
            push_candidate(workspace.selector, query, distances[lane], row)


@jit_inline
def _find_nearest_points(tree: BoxTree, box_tile: int, is_boolean: bool, query: np.ndarray, out: np.ndarray) -> None:
    lower_corners, upper_corners = tree.lower_corners[box_tile], tree.upper_corners[box_tile]
    for column in range(len(query)):
        value = query[column]
        for lane in range(lower_corners.shape[1]):
            lower, upper = lower_corners[column, lane], upper_corners[column, lane]
            nearest_bits = np.int64(view_as_word(value) & view_as_word(upper) | view_as_word(lower)).view(np.float64)
            # A box with a missing value has NaN for both corners, so its nearest value is the query's.
            clamped = upper if value > upper else lower if value < lower else value
            out[column, lane] = nearest_bits if is_boolean else clamped


@jit_inline
def _find_next_tile(tree: BoxTree, level: int, tile: int, query: int, workspace: BoxTreeWorkspace) -> tuple[int, int]:
    """Return the level and index of the next tile, depth first and nearest box first, or the level `FINISHED`."""
    bounds = workspace.distances
    while level < len(tree.level_sizes):
        min_bound = get_threshold(workspace.selector, query)
        nearest_lane = -1
        box_count = min(TILE_SIZE, tree.level_sizes[level] - TILE_SIZE * tile) if level else 0
        for lane in range(box_count - 1, -1, -1):
            if bounds[level, lane] <= min_bound:
                min_bound = bounds[level, lane]
                nearest_lane = lane
        if nearest_lane < 0:
            level += 1
            tile //= TILE_SIZE
            continue
        bounds[level, nearest_lane] = np.nan  # marks the box as visited
        min_row = tree.min_row_indices[tree.level_offsets[level] + tile, nearest_lane]
        if would_accept(workspace.selector, query, min_bound, min_row):  # among duplicates, only low indices can win
            return level - 1, TILE_SIZE * tile + nearest_lane
    return FINISHED, 0


@single_signature
@kernel
def search_box_tree(
    formula: Formula,
    tree: BoxTree,
    queries: BoxTreeQueries,
    tile_start: int,
    tile_stop: int,
    workspace: BoxTreeWorkspace,
    out: TopKResult,
) -> int:
    """Search below a range of the top level's tiles, and return the number of tiles evaluated."""
    is_boolean = formula.formula_type >= FIRST_BOOLEAN_FORMULA
    visit_count = 0
    for query in range(len(queries.points)):
        reset_top_k(workspace.selector, query, queries.max_distances[query])
    for top_tile in range(tile_start, tile_stop):
        for query in range(len(queries.points)):
            point = queries.points[query]
            level = len(tree.level_sizes) - 1
            tile = top_tile
            while level != FINISHED:
                if level:
                    box_tile = tree.level_offsets[level] + tile
                    _find_nearest_points(tree, box_tile, is_boolean, point, workspace.nearest_points)
                _evaluate_tile(
                    formula, workspace.nearest_points if level else tree.points[tile], point, level, workspace
                )
                if not level:
                    row_indices = tree.row_indices[TILE_SIZE * tile : TILE_SIZE * (tile + 1)]
                    _push_tile(row_indices, queries.row_filter, query, workspace)
                level, tile = _find_next_tile(tree, level, tile, query, workspace)
                visit_count += 1
    for query in range(len(queries.points)):
        write_sorted_result(workspace.selector, query, out, query)
    return visit_count
