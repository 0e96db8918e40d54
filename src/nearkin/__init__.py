"""Exact k-nearest-neighbor classification of images, embeddings, text and tables."""

import sys

__version__ = "0.2.0"

# The imports below are lazy, so `import nearkin` loads neither Numba nor scikit-learn. This list replaces the
# `lazy` keyword, which Python 3.12 cannot parse.
__lazy_modules__ = [
    "nearkin.api",
    "nearkin.dask",
    "nearkin.data",
    "nearkin.data.preparation",
    "nearkin.features",
    "nearkin.neighbors",
    "nearkin.runtime.errors",
    "nearkin.search",
    "nearkin.trees",
]

from nearkin.runtime.errors import InputError
from nearkin.search import Index, pairwise_distances

__all__ = ["Index", "InputError", "pairwise_distances"]

# Only the search also runs on older versions of Python, which GPU images often have.
if sys.version_info >= (3, 15):
    # A lazy `from nearkin import features` here would fail as a cycle once `__import__` is replaced, as Qt does.
    import nearkin.dask as dask  # noqa: F401 (it needs an extra, so it is not in __all__)
    import nearkin.features as features
    import nearkin.neighbors as neighbors
    import nearkin.trees as trees
    from nearkin.api import EvaluationResult, evaluate
    from nearkin.data import load, read, save
    from nearkin.data.preparation import TablePreparation
    from nearkin.neighbors import (
        KNeighborsClassifier,
        KNeighborsClassifierCV,
        KNeighborsRegressor,
        KNeighborsRegressorCV,
        KNeighborsTransformer,
        KNNImputer,
        LocalOutlierFactor,
        NearestNeighbors,
        RadiusNeighborsClassifier,
        RadiusNeighborsRegressor,
        RadiusNeighborsTransformer,
        kneighbors_graph,
        radius_neighbors_graph,
    )

    __all__ += [
        "EvaluationResult",
        "KNNImputer",
        "KNeighborsClassifier",
        "KNeighborsClassifierCV",
        "KNeighborsRegressor",
        "KNeighborsRegressorCV",
        "KNeighborsTransformer",
        "LocalOutlierFactor",
        "NearestNeighbors",
        "RadiusNeighborsClassifier",
        "RadiusNeighborsRegressor",
        "RadiusNeighborsTransformer",
        "TablePreparation",
        "evaluate",
        "features",
        "kneighbors_graph",
        "load",
        "neighbors",
        "radius_neighbors_graph",
        "read",
        "save",
        "trees",
    ]


def __dir__() -> list[str]:
    """List the public names only, so that `help(nearkin)` does not import the optional Dask package."""
    return sorted(__all__)
