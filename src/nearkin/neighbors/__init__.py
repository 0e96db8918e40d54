"""Nearest-neighbor estimators, as a drop-in replacement for `sklearn.neighbors`, and the algorithms behind them.

`voting`, `scoring`, `metrics`, `calibration`, `abstention` and `audit` work on search results and don't import
scikit-learn, which is why the imports here are lazy.
"""

lazy from sklearn.neighbors import (
    VALID_METRICS,
    VALID_METRICS_SPARSE,
    BallTree,
    KDTree,
    KernelDensity,
    NearestCentroid,
    NeighborhoodComponentsAnalysis,
    sort_graph_by_row_values,
)

lazy from nearkin.neighbors.estimators.classifiers import KNeighborsClassifier, RadiusNeighborsClassifier
lazy from nearkin.neighbors.estimators.cross_validated import KNeighborsClassifierCV, KNeighborsRegressorCV
lazy from nearkin.neighbors.estimators.imputer import KNNImputer
lazy from nearkin.neighbors.estimators.outlier_factor import LocalOutlierFactor
lazy from nearkin.neighbors.estimators.regressors import KNeighborsRegressor, RadiusNeighborsRegressor
lazy from nearkin.neighbors.estimators.unsupervised import (
    KNeighborsTransformer,
    NearestNeighbors,
    RadiusNeighborsTransformer,
    kneighbors_graph,
    radius_neighbors_graph,
)

__all__ = [
    "VALID_METRICS",
    "VALID_METRICS_SPARSE",
    "BallTree",
    "KDTree",
    "KNNImputer",
    "KNeighborsClassifier",
    "KNeighborsClassifierCV",
    "KNeighborsRegressor",
    "KNeighborsRegressorCV",
    "KNeighborsTransformer",
    "KernelDensity",
    "LocalOutlierFactor",
    "NearestCentroid",
    "NearestNeighbors",
    "NeighborhoodComponentsAnalysis",
    "RadiusNeighborsClassifier",
    "RadiusNeighborsRegressor",
    "RadiusNeighborsTransformer",
    "kneighbors_graph",
    "radius_neighbors_graph",
    "sort_graph_by_row_values",
]
