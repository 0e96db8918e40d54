"""Searching a kd-tree depth first and nearest box first, eight boxes or eight points at a time.

A "sum" is a distance in the tree's norm before any root: a sum of squares, a sum of magnitudes, or a maximum.
"""

import math
from typing import NamedTuple, Self

import numpy as np

from nearkin.runtime.jit import jit_inline, kernel, single_signature
from nearkin.search.backends.kd_tree.builder import LANE_MASK, LEVELS_PER_GROUP, LOWER, MAX_LEAF_SIZE, KdTree
from nearkin.search.distance.bounds import BoundParams, compute_code_radius
from nearkin.search.distance.metric import DistanceComputer, VectorMetric, compute_distance
from nearkin.search.distance.normalize import MAX_SAFE_SUM, MIN_SAFE_SUM, get_normalization_error
from nearkin.search.results import TopKResult
from nearkin.search.selection.filters import RowFilter, is_eligible, is_filtering
from nearkin.search.selection.top_k import (
    TopKSelector,
    get_threshold,
    is_full,
    prefetch_result,
    push_candidate,
    reset_top_k,
    would_accept,
    write_sorted_result,
)
from nearkin.simd.bounding_boxes import (
    FANOUT,
    compute_box_distances,
    compute_point_distances,
    mask_nearest_pending,
    mask_top_k_candidates,
)
from nearkin.simd.intrinsics import count_trailing_zeros, get_address, popcount, prefetch_l1

MAX_NORM, L1_NORM, L2_NORM = range(3)  # as `simd.bounding_boxes` numbers them
MAX_P_FOR_L2_BOUND = 4
MAX_GROUP_DEPTH = 12  # 8^11 leaves would fit
FIRST_GROUP_SLOT = MAX_LEAF_SIZE // FANOUT  # in the array of sums, the slots before it hold a leaf's
ALL_LANES = (1 << FANOUT) - 1
VALUE_BYTES = 8
PREFETCH_DISTANCE = 4  # queries
DESCENT_BLOCK_SIZE = 64
SUM_UNDERFLOW = 1e-300  # more than underflow can add to a sum
UNKNOWN_DISTANCE = 0.0
UNKNOWN_LEAF = 0


class TreeMetric(NamedTuple):
    """How sums over the tree's coordinates relate to the metric."""

    norm: int
    bounds: BoundParams
    coordinate_error: float
    has_canonical_sums: bool  # a point's sum is the one that the canonical distance computes

    @classmethod
    def from_metric(cls, metric: VectorMetric, column_count: int) -> Self:
        """Other powers are bounded through |v|∞ <= |v|p and |v|₂ <= columns^max(0, 1/2 - 1/p) × |v|p."""
        norm = L1_NORM if metric.p == 1 else L2_NORM if metric.p <= MAX_P_FOR_L2_BOUND else MAX_NORM
        scale = column_count ** max(0, 1 / 2 - 1 / metric.p) if norm == L2_NORM else 1
        bounds = BoundParams.from_metric(metric, column_count, scale, score_power=norm)
        coordinate_error = 2 * get_normalization_error(column_count) if metric.is_angular else 0.0
        return cls(norm, bounds, coordinate_error, metric.is_summed_sequentially(column_count))


class TreeQueries(NamedTuple):
    """The queries of a search. `order` lists those of one task; the other arrays are indexed by query."""

    order: np.ndarray
    points: np.ndarray
    leaf_nodes: np.ndarray  # the leaf that contains each query, or `UNKNOWN_LEAF`
    max_distances: np.ndarray
    computer: DistanceComputer
    row_filter: RowFilter
    guess_factor: float  # if positive, a query first tries this multiple of the previous query's k-th distance


class TreeWorkspace(NamedTuple):
    """The mutable state of one task."""

    selector: TopKSelector
    sums: np.ndarray  # one slot of `FANOUT` values per vector of a leaf, then one per depth
    pending_by_slot: np.ndarray  # at each depth, a mask of the nodes that are still to be visited

    @classmethod
    def allocate(cls, k: int) -> Self:
        """Return an uninitialized workspace."""
        slot_count = FIRST_GROUP_SLOT + MAX_GROUP_DEPTH
        return cls(TopKSelector.allocate(1, k), np.empty(slot_count * FANOUT), np.empty(slot_count, np.int64))


@jit_inline
def _compute_sum_threshold(metric: TreeMetric, selector: TopKSelector) -> float:
    radius = compute_code_radius(metric.bounds, get_threshold(selector, 0), metric.coordinate_error)
    return (radius * radius if metric.norm == L2_NORM else radius) + SUM_UNDERFLOW


@jit_inline
def convert_sum_to_distance(norm: int, total: float) -> float:
    """Return the distance for a canonical sum, or `UNKNOWN_DISTANCE` if the sum may have overflowed or underflowed."""
    if norm != L2_NORM:
        return total
    return math.sqrt(total) if (total > MIN_SAFE_SUM) & (total < MAX_SAFE_SUM) else UNKNOWN_DISTANCE


@jit_inline
def _get_known_distance(metric: TreeMetric, total: float) -> float:
    return convert_sum_to_distance(metric.norm, total) if metric.has_canonical_sums else UNKNOWN_DISTANCE


@jit_inline
def _clear_ineligible(
    tree: KdTree, queries: TreeQueries, query: int, leaf: int, candidates: int, sums: np.ndarray
) -> int:
    """Remove a leaf's ineligible points from the mask. Their sums become NaN, which preselection ignores."""
    remaining = candidates
    while remaining:
        position = count_trailing_zeros(remaining)
        remaining &= remaining - 1
        if not is_eligible(queries.row_filter, query, tree.row_indices[np.uint64(leaf), np.uint64(position)]):
            candidates &= ~(1 << position)
            sums[np.uint64(position)] = np.nan
    return candidates


@jit_inline
def _visit_leaf(
    tree: KdTree,
    metric: TreeMetric,
    queries: TreeQueries,
    query: int,
    leaf: int,
    threshold: float,
    workspace: TreeWorkspace,
) -> None:
    selector, sums = workspace.selector, workspace.sums
    column_count = queries.computer.column_count
    vector_count = tree.row_indices.shape[1] // FANOUT
    first_vector = leaf * vector_count
    query_address = get_address(queries.points) + VALUE_BYTES * column_count * query
    candidates = 0
    for vector in range(vector_count):
        mask = compute_point_distances(
            metric.norm, tree.points, first_vector + vector, query_address, column_count, threshold, sums, vector
        )
        candidates |= mask << (FANOUT * vector)
    if is_filtering(queries.row_filter):
        candidates = _clear_ineligible(tree, queries, query, leaf, candidates, sums)
    if metric.has_canonical_sums and selector.k <= FANOUT and popcount(candidates) > 2 * selector.k:
        candidates &= mask_top_k_candidates(sums, vector_count, selector.k)
    while candidates:
        position = np.uint64(count_trailing_zeros(candidates))
        candidates &= candidates - 1
        row = tree.row_indices[np.uint64(leaf), position]
        distance = _get_known_distance(metric, sums[position])
        if distance == UNKNOWN_DISTANCE:
            if sums[position] > _compute_sum_threshold(metric, selector):
                continue
            is_equal = metric.has_canonical_sums  # comparing here spares a query that is also a row a cache miss
            for column in range(column_count * is_equal):
                value = tree.points[first_vector + (position >> LEVELS_PER_GROUP), column, position & LANE_MASK]
                is_equal &= value == queries.points[query, column]
            distance = 0.0 if is_equal else compute_distance(queries.computer, query, row)
        push_candidate(selector, 0, distance, row)


@jit_inline
def _can_skip_node(metric: TreeMetric, selector: TopKSelector, box_sum: float, threshold: float, min_row: int) -> bool:
    """A node exactly at the k-th distance is skipped too if its rows would lose the tie, as among many duplicates."""
    may_tie = box_sum >= 0.99 * threshold - 1e-20  # a cheap test, which spares most nodes the square root
    return box_sum > threshold or (
        may_tie and not would_accept(selector, 0, _get_known_distance(metric, box_sum), min_row)
    )


@jit_inline
def _traverse_tree(tree: KdTree, metric: TreeMetric, queries: TreeQueries, query: int, workspace: TreeWorkspace) -> int:
    """Search for one query, and return the number of nodes visited."""
    selector, sums = workspace.selector, workspace.sums
    leaf_count = len(tree.row_indices)
    height = count_trailing_zeros(leaf_count)
    column_count = queries.computer.column_count
    query_address = get_address(queries.points) + VALUE_BYTES * column_count * query
    threshold = _compute_sum_threshold(metric, selector)

    # If the height is not a multiple of 3, the search starts at the deepest level in group 0.
    top_node_count = 1 << height % LEVELS_PER_GROUP
    if top_node_count == 1 and leaf_count > 1:
        top_group, top_lanes = 1, ALL_LANES
    else:
        top_group, top_lanes = 0, ((1 << top_node_count) - 1) << top_node_count
    # While this is not negative, the search descends straight to the query's own leaf, this many levels below.
    own_leaf_node = queries.leaf_nodes[query]
    levels_to_own_leaf = (
        -1 if own_leaf_node == UNKNOWN_LEAF else (height // LEVELS_PER_GROUP - top_group) * LEVELS_PER_GROUP
    )

    slot = FIRST_GROUP_SLOT
    group = top_group
    has_visited_leaf = False
    visit_count = 0
    pending = top_lanes & compute_box_distances(
        metric.norm, tree.boxes, group, query_address, column_count, threshold, sums, slot
    )
    while True:
        if levels_to_own_leaf >= 0:
            next_lanes = 1 << (own_leaf_node >> levels_to_own_leaf & LANE_MASK)
            levels_to_own_leaf -= LEVELS_PER_GROUP
        elif pending == 0 or (has_visited_leaf and FANOUT * group >= leaf_count):
            next_lanes = pending  # once there is a threshold, ordering sibling leaves does not pay
        else:
            next_lanes = mask_nearest_pending(sums, slot, pending, threshold)
        if next_lanes == 0:
            if group == top_group:
                return visit_count
            slot -= 1
            group >>= LEVELS_PER_GROUP
            pending = workspace.pending_by_slot[np.uint64(slot)]
            continue
        lane = count_trailing_zeros(next_lanes)
        pending &= ~(1 << lane)
        node = FANOUT * group + lane
        box_sum = sums[np.uint64(FANOUT * slot + lane)]
        if _can_skip_node(metric, selector, box_sum, threshold, tree.min_row_indices[np.uint64(node)]):
            levels_to_own_leaf = -1
            continue
        visit_count += 1
        if node < leaf_count:
            workspace.pending_by_slot[np.uint64(slot)] = pending
            slot += 1
            group = node
            pending = compute_box_distances(
                metric.norm, tree.boxes, group, query_address, column_count, threshold, sums, slot
            )
        else:
            _visit_leaf(tree, metric, queries, query, node - leaf_count, threshold, workspace)
            threshold = _compute_sum_threshold(metric, selector)
            has_visited_leaf = True


@single_signature
@kernel
def search_tree(
    tree: KdTree, metric: TreeMetric, queries: TreeQueries, workspace: TreeWorkspace, out: TopKResult
) -> int:
    """Search for the queries in `queries.order`, and return the number of nodes visited."""
    selector = workspace.selector
    visit_count = 0
    guess = np.inf
    for position in range(len(queries.order)):
        upcoming = queries.order[min(position + PREFETCH_DISTANCE, len(queries.order) - 1)]
        prefetch_l1(get_address(queries.points) + VALUE_BYTES * queries.computer.column_count * upcoming)
        prefetch_l1(get_address(queries.leaf_nodes) + VALUE_BYTES * upcoming)
        prefetch_l1(get_address(queries.max_distances) + VALUE_BYTES * upcoming)
        prefetch_result(out, upcoming)
        query = queries.order[position]
        max_distance = queries.max_distances[query]
        # A guessed limit spares many insertions. If fewer than k rows lie within it, the search is repeated.
        for limit in (min(guess, max_distance), max_distance):
            reset_top_k(selector, 0, limit)
            visit_count += _traverse_tree(tree, metric, queries, query, workspace)
            if is_full(selector, 0) or limit == max_distance:
                break
        write_sorted_result(selector, 0, out, query)
        if queries.guess_factor:
            guess = out.distances[query, selector.k - 1] * queries.guess_factor
    return visit_count


@single_signature
@kernel
def find_leaf_nodes(tree: KdTree, points: np.ndarray, out: np.ndarray) -> None:
    """Find the leaf node that contains each point. A block descends level by level, so its cache misses overlap."""
    for start in range(0, len(points), DESCENT_BLOCK_SIZE):
        stop = min(start + DESCENT_BLOCK_SIZE, len(points))
        for point in range(start, stop):
            out[point] = 1
        for _ in range(count_trailing_zeros(len(tree.row_indices))):
            for index in range(np.uint64(start), np.uint64(stop)):
                right_child = np.uint64(2 * out[index] + 1)
                axis = np.uint64(tree.split_axes[right_child >> np.uint64(1)])
                group, lane = right_child >> np.uint64(LEVELS_PER_GROUP), right_child & np.uint64(LANE_MASK)
                out[index] = 2 * out[index] + (points[index, axis] >= tree.boxes[group, axis, LOWER, lane])
