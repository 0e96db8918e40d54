import json

import numpy as np
import pytest

from nearkin import Index, InputError
from nearkin.neighbors.abstention import RejectionRule

rng = np.random.default_rng(0)
X = rng.normal(size=(4000, 4))
Q = rng.normal(size=(8000, 4))


@pytest.mark.parametrize("rate", [0, 0.01, 0.04, 0.25, 0.6])
def test_the_requested_fraction_of_in_distribution_queries_is_rejected(rate):
    index = Index(X)
    stored = json.dumps(RejectionRule.fit(index.search(None, 1)).to_json(), allow_nan=False)
    is_rejected = RejectionRule.from_json(json.loads(stored)).find_rejected(index.search(Q, 1), rate)
    assert is_rejected.mean() == pytest.approx(rate, abs=0.04 * rate**0.5 + 0.03 * rate)


def test_distant_queries_are_rejected():
    index = Index(X)
    assert RejectionRule.fit(index.search(None, 1)).find_rejected(index.search(Q + 6, 1), 0.01).mean() > 0.99


def test_leaving_groups_out_keeps_the_rate_when_rows_are_duplicated():
    groups = np.tile(np.arange(len(X)), 2)
    index = Index(X[groups], groups=groups)
    rule = RejectionRule.fit(index.search(None, 1, exclude_group=groups))
    assert rule.find_rejected(index.search(Q, 1), 0.1).mean() == pytest.approx(0.1, abs=0.02)


@pytest.mark.parametrize("rate", [-0.1, 1, np.nan])
def test_a_rate_outside_the_unit_interval_is_rejected(rate):
    with pytest.raises(InputError, match="rate"):
        RejectionRule((0, 1), (2, 1)).get_threshold(rate)


@pytest.mark.parametrize(
    "stored",
    [
        {},
        [],
        {"rates": [0, 1], "thresholds": [1]},
        {"rates": [1, 0], "thresholds": [1, 2]},
        {"rates": 1, "thresholds": 1},
    ],
)
def test_a_corrupt_rule_is_rejected(stored):
    with pytest.raises(InputError, match="corrupt"):
        RejectionRule.from_json(stored)
