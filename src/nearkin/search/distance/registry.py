"""The named metrics. Names and parameters follow scikit-learn and SciPy."""

__lazy_modules__ = [
    "nearkin.search.distance.external",
    "nearkin.search.distance.hamming",
    "nearkin.search.distance.transforms",
]

import warnings
from collections.abc import Callable, Mapping
from functools import partial
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from nearkin.runtime.errors import InputError, format_parameter
from nearkin.search.distance import additive
from nearkin.search.distance.additive import AdditiveMetric, NanEuclideanMetric
from nearkin.search.distance.external import FunctionMetric, PairwiseObjectMetric, ScipyMetric
from nearkin.search.distance.hamming import HammingMetric
from nearkin.search.distance.metric import COSINE, EUCLIDEAN, INNER_PRODUCT, Metric, get_minkowski_metric
from nearkin.search.distance.transforms import (
    CorrelationMetric,
    HaversineMetric,
    MahalanobisMetric,
    WeightedMinkowskiMetric,
)

type MetricLike = str | Callable[..., float] | Any
"""A metric's name, a function of two rows, or an object with a `pairwise` method."""


class MetricRequest(NamedTuple):
    """The arguments of a metric's factory."""

    name: str
    params: dict[str, Any]
    p: float
    column_count: int

    def get_required(self, parameter: str) -> Any:
        """Return a value from `metric_params`, which must be present."""
        if parameter not in self.params:
            raise InputError(f'The metric "{self.name}" requires metric_params={{"{parameter}": ...}}.')
        return self.params[parameter]

    def get_array(self, parameter: str, dimension_count: int = 1) -> np.ndarray:
        """Return a required, finite array with one value per column, or per pair of columns."""
        array = np.array(self.get_required(parameter), np.float64)
        expected_shape = (self.column_count,) * dimension_count
        if array.shape != expected_shape:
            raise InputError(
                f"{parameter} has shape {array.shape}, but {self.column_count} columns require shape {expected_shape}."
            )
        if not np.isfinite(array).all():
            raise InputError(f"{parameter} must be finite.")
        if dimension_count == 1 and array.min() < 0:
            raise InputError(f"{parameter} must be non-negative, got {array.min():g}.")
        return array

    def get_weights(self) -> np.ndarray:
        """Return the column weights `w`, or ones."""
        return self.get_array("w") if "w" in self.params else np.ones(self.column_count)


class MetricEntry(NamedTuple):
    """One entry of the registry."""

    create: Callable[[MetricRequest], Metric]
    parameters: tuple[str, ...] = ("w",)  # the accepted keys of `metric_params`
    aliases: tuple[str, ...] = ()


def _create_minkowski(request: MetricRequest, p: float | None = None) -> Metric:
    if p is None:
        p = request.params.get("p", request.p)
        if not (isinstance(p, Real) and float(p) > 0):
            raise InputError(f"{format_parameter('p')} must be a number > 0, got {p!r}.")
    if p < 1:
        warnings.warn("Mind that for 0 < p < 1, Minkowski metrics are not distance metrics.", stacklevel=4)
        return AdditiveMetric(additive.FRACTIONAL_POWER, request.get_weights(), p)
    if "w" in request.params:
        return WeightedMinkowskiMetric(p, request.get_weights())
    return get_minkowski_metric(p)


def _create_squared_euclidean(request: MetricRequest) -> Metric:
    return WeightedMinkowskiMetric(2, request.get_weights(), takes_root=False)


def _create_standardized_euclidean(request: MetricRequest) -> Metric:
    variances = request.get_array("V")
    return WeightedMinkowskiMetric(2, 1 / np.where(variances > 0, variances, np.inf))  # constant columns have no effect


def _create_mahalanobis(request: MetricRequest) -> Metric:
    if "V" in request.params and "VI" not in request.params:
        return MahalanobisMetric(np.linalg.inv(request.get_array("V", dimension_count=2)))
    return MahalanobisMetric(request.get_array("VI", dimension_count=2))


def _create_haversine(request: MetricRequest) -> Metric:
    if request.column_count != 2:
        raise InputError(f"Haversine distance requires 2 columns, latitude and longitude, got {request.column_count}.")
    return HaversineMetric()


def _create_cosine(request: MetricRequest) -> Metric:
    return ScipyMetric(request.name, request.params) if request.params else COSINE


def _create_correlation(request: MetricRequest) -> Metric:
    return ScipyMetric(request.name, request.params) if request.params else CorrelationMetric()


def _create_hamming(request: MetricRequest) -> Metric:
    return AdditiveMetric(additive.HAMMING, request.get_weights()) if request.params else HammingMetric()


def _create_boolean(request: MetricRequest) -> Metric:
    if request.params:
        return ScipyMetric(request.name, request.params)
    return AdditiveMetric(additive.BOOLEAN_FORMULAS[request.name], request.get_weights())


METRICS = {
    "euclidean": MetricEntry(partial(_create_minkowski, p=2), aliases=("l2",)),
    "manhattan": MetricEntry(partial(_create_minkowski, p=1), aliases=("l1", "cityblock")),
    "chebyshev": MetricEntry(partial(_create_minkowski, p=np.inf), aliases=("infinity",)),
    "minkowski": MetricEntry(_create_minkowski, parameters=("p", "w"), aliases=("p",)),
    "cosine": MetricEntry(_create_cosine),
    "inner_product": MetricEntry(lambda _request: INNER_PRODUCT, parameters=()),
    "sqeuclidean": MetricEntry(_create_squared_euclidean),
    "seuclidean": MetricEntry(_create_standardized_euclidean, parameters=("V",)),
    "mahalanobis": MetricEntry(_create_mahalanobis, parameters=("V", "VI")),
    "haversine": MetricEntry(_create_haversine, parameters=()),
    "correlation": MetricEntry(_create_correlation),
    "hamming": MetricEntry(_create_hamming),
    "canberra": MetricEntry(lambda request: AdditiveMetric(additive.CANBERRA, request.get_weights())),
    "braycurtis": MetricEntry(lambda request: AdditiveMetric(additive.BRAY_CURTIS, request.get_weights())),
    "nan_euclidean": MetricEntry(
        lambda request: NanEuclideanMetric(request.column_count, **request.params),
        parameters=("squared", "missing_values"),
    ),
    "dice": MetricEntry(_create_boolean),
    "jaccard": MetricEntry(_create_boolean),
    "rogerstanimoto": MetricEntry(_create_boolean, aliases=("sokalmichener",)),
    "russellrao": MetricEntry(_create_boolean),
    "sokalsneath": MetricEntry(_create_boolean),
    "yule": MetricEntry(_create_boolean),
    "pyfunc": MetricEntry(lambda request: FunctionMetric(request.get_required("func"), {}), parameters=("func",)),
}

_CANONICAL_NAMES = {alias: name for name, entry in METRICS.items() for alias in (name, *entry.aliases)}
METRIC_NAMES = frozenset(_CANONICAL_NAMES)
_FIXED_METRICS = {"euclidean": EUCLIDEAN, "cosine": COSINE}  # a shortcut for the commonest, which small jobs notice


def create_metric(metric: MetricLike, p: float, metric_params: Mapping[str, Any] | None, column_count: int) -> Metric:
    """Return the metric for rows of `column_count` columns, or raise `InputError` for an invalid name or parameter."""
    if not metric_params and type(metric) is str and metric in _FIXED_METRICS:
        return _FIXED_METRICS[metric]
    if hasattr(metric, "pairwise"):
        return PairwiseObjectMetric(metric)
    if callable(metric):
        return FunctionMetric(metric, dict(metric_params or {}))
    if not isinstance(metric, str) or metric not in _CANONICAL_NAMES:
        raise InputError(
            f"{format_parameter('metric')} must be a function or one of {', '.join(METRICS)}, got {metric!r}."
        )
    name = _CANONICAL_NAMES[metric]
    entry = METRICS[name]
    params = {}
    if metric_params:
        params = {key: value for key, value in metric_params.items() if value is not None}
        if unknown := params.keys() - entry.parameters:
            raise InputError(f'The metric "{name}" takes no "{min(unknown)}". Remove it from metric_params.')
    return entry.create(MetricRequest(name, params, p, column_count))
