"""Abstention: rejecting queries that are far from the training data.

A query's novelty score is its distance to the nearest training row. The threshold for a rejection rate r is the
(1 - r) quantile of the training rows' own scores, each computed without its row or group. A fraction r of the
queries from the training distribution is therefore rejected, and a larger fraction of the others.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from nearkin.base.serializable import make_corrupt_state_error
from nearkin.neighbors.voting import SearchResult
from nearkin.runtime.errors import InputError

# The rates whose thresholds are stored. Thresholds for other rates are interpolated.
TABULATED_RATES = (0, 0.001, 0.002, 0.005, 0.01, 0.02, 0.03, 0.05, 0.075, 0.1, 0.15, 0.2, 0.3, 0.5, 0.7, 0.8, 0.9, 1)


def compute_novelty_scores(neighbors: SearchResult) -> np.ndarray:
    """Return each query's novelty score. Higher means farther from the training data."""
    distances, _ = neighbors
    return distances[:, 0]


@dataclass(frozen=True)
class RejectionRule:
    """A table of novelty score thresholds by rejection rate."""

    rates: tuple[float, ...]  # ascending
    thresholds: tuple[float, ...]  # descending

    @classmethod
    def fit(cls, neighbors: SearchResult) -> Self:
        """Fit to the result of a leave-one-out, leave-group-out or held-out search, which may be padded."""
        scores = compute_novelty_scores(neighbors)
        scores = scores[np.isfinite(scores)]
        if not len(scores):
            raise InputError("A rejection threshold requires training rows in at least 2 groups.")
        # With Weibull's plotting positions, the expected fraction of new scores above a threshold equals its rate.
        thresholds = np.quantile(scores, 1 - np.array(TABULATED_RATES), method="weibull")
        return cls(TABULATED_RATES, tuple(thresholds.tolist()))

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        """Restore the result of `to_json`, which is untrusted."""
        try:
            table = np.array([stored["rates"], stored["thresholds"]], np.float64)
        except (LookupError, TypeError, ValueError, OverflowError) as error:
            raise make_corrupt_state_error("rejection thresholds") from error
        if not (table.ndim == 2 and table.size and np.isfinite(table).all() and (np.diff(table[0]) > 0).all()):
            raise make_corrupt_state_error("rejection thresholds")
        rates, thresholds = table.tolist()
        return cls(tuple(rates), tuple(thresholds))

    def to_json(self) -> dict[str, Any]:
        return {"rates": list(self.rates), "thresholds": list(self.thresholds)}

    def get_threshold(self, rate: float) -> float:
        """Return the novelty score that a fraction `rate` of in-distribution queries exceeds."""
        if not 0 <= rate < 1:
            raise InputError(f"The rejection rate must be in the range [0, 1), got {rate!r}.")
        return float(np.interp(rate, self.rates, self.thresholds)) if rate else math.inf

    def find_rejected(self, neighbors: SearchResult, rate: float) -> np.ndarray:
        """Return a boolean mask of the queries to abstain on."""
        return compute_novelty_scores(neighbors) > self.get_threshold(rate)
