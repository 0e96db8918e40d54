"""Handling queries that have fewer than k eligible rows."""

import numpy as np

from nearkin.runtime.errors import InputError
from nearkin.search.results import PADDING_INDEX, SENTINEL_INDEX, TopKResult


def pad_or_reject(result: TopKResult, k: int, pad: bool) -> TopKResult:
    """Return `result` with k columns, and with padding in its unfilled positions. Without `pad`, those are an error."""
    is_unfilled = result.indices >= SENTINEL_INDEX
    if result.indices.shape[1] == k and not is_unfilled[:, -1].any():
        return result
    if not pad:
        counts = np.count_nonzero(~is_unfilled, axis=1)
        query = int((counts < k).argmax())
        raise InputError(
            f"k={k:,}, but query {query} has only {counts[query]:,} eligible rows. Lower k, or pass pad=True."
        )
    padded = TopKResult(np.full((len(is_unfilled), k), np.inf), np.full((len(is_unfilled), k), PADDING_INDEX))
    for target, source in zip(padded, result, strict=True):
        np.copyto(target[:, : source.shape[1]], source, where=~is_unfilled)
    return padded
