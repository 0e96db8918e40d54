"""No lower bound exceeds the canonical distance."""

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from support.data_generators import DATA_GENERATORS
from support.strategies import create_all_strategy_states

from nearkin import pairwise_distances
from nearkin.search.backends.scan.ivf import InvertedFile
from nearkin.search.backends.scan.strategy import FlatScanStrategy
from nearkin.search.distance.bounds import BoundParams, compute_code_radius
from nearkin.search.distance.registry import create_metric
from nearkin.search.validation import convert_to_rows
from nearkin.simd.microkernel import get_fastest_microkernel


@pytest.mark.parametrize("metric_name", ["euclidean", "manhattan", "chebyshev", "cosine", "inner_product"])
@settings(max_examples=25)
@given(st.sampled_from(sorted(DATA_GENERATORS)), st.sampled_from([1, 7, 100, 300, 700]), st.integers(0, 999))
def test_codes_lie_within_the_radius_of_their_distance(metric_name, data_name, column_count, seed):
    assume(metric_name != "inner_product" or data_name not in ("huge", "tiny", "mixed magnitudes"))
    points = convert_to_rows(
        DATA_GENERATORS[data_name](np.random.default_rng(seed), 60, column_count), "X", 1, copy=True
    )
    X, Q = points[:50], points[45:]
    metric = create_metric(metric_name, 2, None, column_count)
    distances = pairwise_distances(Q, X, metric_name)
    for state in create_all_strategy_states(X, metric):
        if not isinstance(state.strategy, FlatScanStrategy):
            continue
        state.fit(k=1)
        encoder = state.strategy.encoder
        scaled_distances = distances * encoder.compute_distance_scales(Q)[:, None]
        stages = zip(encoder.encode(X, 1), encoder.encode(Q, 1, are_queries=True), encoder.scales, strict=True)
        for rows, queries, scale in stages:
            code_distances = np.linalg.norm(queries.codes[:, None].astype(float) - rows.codes, metric.p, axis=2)
            bounds = BoundParams.from_metric(metric, column_count, scale, score_power=1)
            errors = queries.errors[:, None] + rows.errors
            with np.errstate(over="ignore"):
                radii = np.vectorize(compute_code_radius, excluded=[0])(bounds, scaled_distances, errors)
            assert (code_distances <= radii).all()


@pytest.mark.parametrize(("operation", "p"), [("dot", 2), ("sum", 1), ("max", np.inf)])
@pytest.mark.parametrize("column_count", [1, 2, 30])
def test_no_code_is_nearer_than_the_bound_of_its_cluster(operation, p, column_count):
    codes = convert_to_rows(DATA_GENERATORS["bytes"](np.random.default_rng(0), 700, column_count), "X", 1, copy=True)
    ivf = InvertedFile(codes[:600], get_fastest_microkernel(operation), 1)
    code_distances = np.linalg.norm(codes[:600, None].astype(float) - codes[550:], p, axis=2)
    lower_bounds = ivf.plan_probes(codes[550:], k=1).lower_bounds[ivf.cluster_ids]
    assert (lower_bounds <= code_distances + 1e-9).all()
    assert (lower_bounds > 0).mean() > 0.5
