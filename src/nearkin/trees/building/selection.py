"""The choice of each node's split among the best candidates of all features."""

import numpy as np

from nearkin.runtime.jit import jit_inline, kernel, single_signature
from nearkin.trees.building.criteria import get_gain_tolerance
from nearkin.trees.building.level import C45, CART, GrowthParams, Level
from nearkin.trees.thresholds import compute_midpoint_threshold, interpolate_threshold

# The first two constants are those of Weka's J48.
_C45_GAIN_TOLERANCE = 1e-6
_C45_AVERAGE_GAIN_SLACK = 1e-3
# C4.5 later lowers a threshold to a training value. A value exactly at the midpoint must qualify despite rounding.
_C45_THRESHOLD_FRACTION = 0.5001


@single_signature
@kernel
def select_splits(
    level: Level,
    candidates: np.ndarray,
    candidate_links: np.ndarray,
    column_info: np.ndarray,
    counts_toward_average: np.ndarray,
    params: GrowthParams,
    links: np.ndarray,
    node_count: int,
    link_count: int,
) -> tuple[int, int]:
    """Write each node's best split and reserve indices for its children. Return the new node and link counts."""
    for node_index in range(len(level.nodes)):
        node = level.nodes[node_index]
        start = level.offsets[node_index]
        if start == level.offsets[node_index + 1]:
            continue
        feature = _select_feature(candidates[:, node_index], counts_toward_average, node, params)
        if feature < 0:
            continue
        candidate = candidates[feature, node_index]
        node.feature = feature
        node.threshold = compute_threshold(candidate, params)
        node.missing_branch = candidate.missing_branch
        node.first_child = node_count
        node.child_count = candidate.link_count if candidate.link_count and params.algorithm != CART else 2
        node.first_link = link_count
        node.link_count = candidate.link_count
        for offset in range(candidate.link_count):
            links[link_count + offset] = candidate_links[column_info[feature].categorical_index, start + offset]
        node_count += node.child_count
        link_count += candidate.link_count
    return node_count, link_count


@jit_inline
def compute_threshold(candidate: np.record, params: GrowthParams) -> float:
    """Return the candidate's threshold: 0 for a categorical split, and infinity if it only separates missing values."""
    if candidate.link_count:
        return 0.0
    if candidate.low == np.inf:
        return np.inf
    if params.algorithm == C45:
        return interpolate_threshold(candidate.low, candidate.high, _C45_THRESHOLD_FRACTION)
    return compute_midpoint_threshold(candidate.low, candidate.high, params.significant_digits)


@jit_inline
def _select_feature(
    candidates: np.ndarray, counts_toward_average: np.ndarray, node: np.record, params: GrowthParams
) -> int:
    """Return the feature with the highest gain, or -1 if none qualifies. Ties go to the first feature.

    C4.5 takes the highest gain ratio among the features with at least average gain. CART breaks ties by margin first,
    because many features split a few rows equally well by chance, and a wide margin generalizes better.
    """
    tolerance = _C45_GAIN_TOLERANCE if params.algorithm == C45 else get_gain_tolerance(node, params.criterion)
    min_gain = params.min_gain - tolerance
    averaged_count = 0
    if params.algorithm == C45:
        gain_sum = 0.0
        for feature in range(len(candidates)):
            min_valid_gain = -np.inf if candidates[feature].link_count else tolerance
            if counts_toward_average[feature] and candidates[feature].gain > min_valid_gain:
                gain_sum += candidates[feature].gain
                averaged_count += 1
        min_gain = max(min_gain, gain_sum / max(averaged_count, 1) - _C45_AVERAGE_GAIN_SLACK)
    elif params.min_gain == 0:
        min_gain = np.finfo(np.float64).min  # accept every valid split: a negative gain is rounding error

    best_feature = -1
    best_score = -np.inf
    for feature in range(len(candidates)):
        candidate = candidates[feature]
        if candidate.gain >= min_gain and (averaged_count or counts_toward_average[feature]):
            score = candidate.gain / candidate.split_info if params.algorithm == C45 else candidate.gain
            is_cart_tie = params.algorithm == CART and score >= best_score - tolerance
            if score > best_score + tolerance or (is_cart_tie and candidate.margin > candidates[best_feature].margin):
                best_feature = feature
                best_score = max(score, best_score)
    return best_feature
