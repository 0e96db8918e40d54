"""Slow reference implementations. This module imports nothing from nearkin."""

import math
from collections import Counter
from decimal import Decimal, localcontext

import numpy as np

POWERS = {"euclidean": 2, "manhattan": 1, "chebyshev": math.inf}


def compute_distances(Q, X, metric="euclidean", p=2):
    """Return every pair's distance in float64. On small integers it is exact up to the final root or quotient."""
    Q = np.asarray(Q, float)
    X = np.asarray(X, float)
    if metric not in ("cosine", "inner_product"):
        return np.array([np.linalg.norm(X - query, POWERS.get(metric, p), axis=1) for query in Q])
    dot_products = np.array([(X * query).sum(axis=1) for query in Q])
    if metric == "inner_product":
        return -dot_products
    squared_norms = np.outer((Q * Q).sum(axis=1), (X * X).sum(axis=1))
    return 1 - np.sign(dot_products) * np.sqrt(dot_products**2 / np.where(squared_norms, squared_norms, 1))


def compute_precise_distance(query, row, metric="euclidean", p=2):
    """Return one distance, computed with 60 digits so that neither overflow nor cancellation matters."""
    with localcontext(prec=60):
        pairs = [(Decimal(q), Decimal(x)) for q, x in zip(query.tolist(), row.tolist(), strict=True)]
        dot_product = sum(q * x for q, x in pairs)
        if metric == "inner_product":
            return -float(dot_product)
        if metric == "cosine":
            norms = (sum(q * q for q, _ in pairs) * sum(x * x for _, x in pairs)).sqrt()
            return float(1 - dot_product / norms) if norms else 1.0
        power = Decimal(POWERS.get(metric, p))
        differences = [abs(q - x) for q, x in pairs]
        if power.is_infinite():
            return float(max(differences))
        return float(sum(difference**power for difference in differences) ** (1 / power))


def select_top_k(matrix, k):
    """Return the k smallest pairs (distance, row index) of each query."""
    indices = np.argsort(matrix, axis=1, kind="stable")[:, :k]
    return np.take_along_axis(matrix, indices, 1), indices


def select_eligible_top_k(matrix, eligibility, k):
    """As `select_top_k` among the pairs where `eligibility` is true, padded with infinity and -1."""
    distances = np.full((len(matrix), k), np.inf)
    indices = np.full((len(matrix), k), -1)
    for query, query_distances in enumerate(matrix):
        eligible_rows = np.flatnonzero(eligibility[query])
        nearest = eligible_rows[np.argsort(query_distances[eligible_rows], kind="stable")[:k]]
        distances[query, : len(nearest)] = query_distances[nearest]
        indices[query, : len(nearest)] = nearest
    return distances, indices


def find_neighbors(Q, X, k, metric="euclidean", p=2):
    """Return the distances and indices of each query's k nearest rows."""
    return select_top_k(compute_distances(Q, X, metric, p), k)


def get_majority_label(labels):
    """Return the most frequent label; of several, the lowest."""
    counts = Counter(labels)
    return min(counts, key=lambda label: (-counts[label], label))
