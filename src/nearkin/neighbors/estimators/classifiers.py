"""Classifiers by the weighted vote of the k nearest rows, or of all rows within a radius."""

import warnings
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags

from nearkin.base.targets import ClassTargets, ClassWeight
from nearkin.base.validation import MatrixLike
from nearkin.neighbors.estimators.base import Metric
from nearkin.neighbors.estimators.batching import concatenate_batches
from nearkin.neighbors.estimators.supervised import (
    KNeighborsSupervisedBase,
    RadiusSupervisedBase,
    SupervisedBase,
    SupervisedSnapshot,
    make_zero_weights_error,
    validate_kneighbors_result,
)
from nearkin.neighbors.voting import (
    DEFAULT_TEMPERATURE,
    NO_PREDICTION,
    Neighborhoods,
    VotingParams,
    Weights,
    compute_weighted_mode,
    compute_weights,
)
from nearkin.runtime.errors import InputError
from nearkin.search import NeighborIndex

type Probabilities = np.ndarray | list[np.ndarray]  # a list if there are multiple outputs


class Classification(NamedTuple):
    """The result of the vote. Each field has one array per output."""

    classes: list[np.ndarray]
    codes: list[np.ndarray]  # `NO_PREDICTION` where no neighbor has weight
    fractions: list[np.ndarray]  # empty unless requested

    def validate_complete(self) -> Self:
        """Raise unless every query has a prediction."""
        for codes in self.codes:
            if codes[codes.argmin()] == NO_PREDICTION:  # argmin has a lower overhead than min
                raise make_zero_weights_error()
        return self

    def decode_labels(self) -> np.ndarray:
        return _stack_outputs([classes.take(codes) for classes, codes in zip(self.classes, self.codes, strict=True)])

    def get_probabilities(self) -> Probabilities:
        return self.fractions if len(self.fractions) > 1 else self.fractions[0]


def classify_neighborhoods(
    snapshot: SupervisedSnapshot[ClassTargets],
    batches: Iterable[Neighborhoods],
    params: VotingParams,
    return_fractions: bool,
    n_jobs: int | None,
) -> Classification:
    """Run the vote for every output on consecutive batches of queries."""
    targets = snapshot.targets
    code_batches: list[list[np.ndarray]] = [[] for _ in targets.classes]
    fraction_batches: list[list[np.ndarray]] = [[] for _ in targets.classes]
    for neighborhoods in batches:
        for output, classes in enumerate(targets.classes):
            neighbor_codes = targets.codes[output].take(neighborhoods.indices)
            weights = compute_weights(neighborhoods, params, snapshot.row_weights[output])
            codes, fractions = compute_weighted_mode(
                neighborhoods, neighbor_codes, weights, len(classes), params.tie_break, return_fractions, n_jobs
            )
            code_batches[output].append(codes)
            fraction_batches[output].append(fractions)
    return Classification(
        targets.classes, list(map(concatenate_batches, code_batches)), list(map(concatenate_batches, fraction_batches))
    )


class ClassifierBase(ClassifierMixin, SupervisedBase):
    """An estimator whose targets are class labels."""

    _targets_class = ClassTargets

    @property
    def classes_(self) -> np.ndarray | list[np.ndarray]:
        classes = self._get_snapshot().targets.classes
        return classes if len(classes) > 1 else classes[0]

    @property
    def outputs_2d_(self) -> bool:
        return self._get_snapshot().targets.output_count > 1

    def partial_fit(self, X: MatrixLike, y: ArrayLike, classes: ArrayLike | None = None, **params: Any) -> Self:
        """Add training rows, which may have new classes, with the same result as fitting all rows at once.

        `classes` is optional. Each class in it gets a column in `predict_proba`, even before it has a row.
        """
        return super().partial_fit(X, y, classes=classes, **params)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def _validate_targets(
        self, y: ArrayLike, params: dict[str, Any], row_count: int
    ) -> tuple[ClassTargets, np.ndarray | None]:
        classes = params.pop("classes", None)
        targets, sample_weight = super()._validate_targets(y, params, row_count)
        return targets if classes is None else targets.add_classes(classes), sample_weight


class KNeighborsClassifier(KNeighborsSupervisedBase, ClassifierBase):
    """Classify by the vote of the k nearest training rows.

    Parameters
    ----------
    n_neighbors : int, default=5
    weights : {"uniform", "distance", "softmax"} or callable, default="uniform"
        "distance" weights a vote by 1 / distance, and neighbors at distance 0 take the whole vote. "softmax" weights
        it by exp(-distance / temperature). A callable maps a matrix of distances, one row per query, to weights of
        the same shape.
    algorithm : {"auto", "kd_tree", "brute", "pruned", "ball_tree"}, default="auto"
        Affects the speed, never the result. "ball_tree" means "auto".
    leaf_size : int, default=30
        Accepted for compatibility with scikit-learn; it has no effect.
    p : float, default=2
        The power of the Minkowski metric.
    metric : str or callable, default="minkowski"
        Any metric of `Index`, or "precomputed".
    metric_params : dict, optional
        Such as `w` for "minkowski", `V` for "seuclidean" and `VI` for "mahalanobis".
    n_jobs : int, optional
        The number of threads. None means every core that this process may use.
    tie_break : {"lowest", "nearest"}, default="lowest"
        A tied vote goes to the lowest label, or to the tied class with the nearest member.
    include_ties : bool, default=False
        Include every row at the k-th distance, so that the order of the training rows has no effect.
    class_weight : dict, list of dicts or "balanced", optional
        Multiplies the votes for each class. "balanced" gives every class the same total weight.
    temperature : float, default=0.07
        For `weights="softmax"`, in units of distance. The default suits cosine distance.
    memory : int or str, optional
        A budget for the search's working memory, as in `Index`.
    device : str, default="cpu"
        Where the search runs, as in `Index`. It is not stored in a model file.

    Attributes
    ----------
    classes_ : array of shape (n_classes,), or a list of such arrays for multiple outputs
    index_ : Index
    effective_metric_, effective_metric_params_, feature_names_in_, n_features_in_, n_samples_fit_, outputs_2d_
        As in scikit-learn.

    Examples
    --------
    >>> KNeighborsClassifier(3).fit([[0], [1], [2], [3]], ["a", "a", "b", "b"]).predict([[1.1]]).tolist()
    ['a']
    """

    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        weights: Weights = "uniform",
        algorithm: str = "auto",
        leaf_size: int = 30,
        p: float | None = 2,
        metric: Metric = "minkowski",
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        tie_break: str = "lowest",
        include_ties: bool = False,
        class_weight: ClassWeight = None,
        temperature: float = DEFAULT_TEMPERATURE,
        memory: int | str | None = None,
        device: str = "cpu",
    ) -> None:
        self.n_neighbors = n_neighbors
        self.weights = weights
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.p = p
        self.metric = metric
        self.metric_params = metric_params
        self.n_jobs = n_jobs
        self.tie_break = tie_break
        self.include_ties = include_ties
        self.class_weight = class_weight
        self.temperature = temperature
        self.memory = memory
        self.device = device

    def predict(self, X: MatrixLike | None) -> np.ndarray:
        """Predict each query's label. With X=None, predict each training row from the other rows."""
        return self._classify_queries(X, return_fractions=False).decode_labels()

    def predict_proba(self, X: MatrixLike | None) -> Probabilities:
        """Return each class's fraction of each query's vote, in the order of `classes_`."""
        return self._classify_queries(X, return_fractions=True).get_probabilities()

    def vote(self, distances: ArrayLike, rows: ArrayLike) -> tuple[np.ndarray, Probabilities]:
        """Return the labels and probabilities for a result of `kneighbors`, without searching again.

        Exactly the given neighbors vote, regardless of `n_neighbors` and `include_ties`.
        """
        snapshot = self._get_snapshot()
        batches = [validate_kneighbors_result(distances, rows, len(snapshot.index))]
        params = self._get_voting_params(snapshot)
        result = classify_neighborhoods(snapshot, batches, params, True, self.n_jobs).validate_complete()
        return result.decode_labels(), result.get_probabilities()

    def _classify_queries(self, X: MatrixLike | None, return_fractions: bool) -> Classification:
        snapshot = self._get_snapshot()
        batches = self._iterate_neighborhoods(snapshot, X)
        params = self._get_voting_params(snapshot)
        return classify_neighborhoods(snapshot, batches, params, return_fractions, self.n_jobs).validate_complete()


class RadiusNeighborsClassifier(RadiusSupervisedBase, ClassifierBase):
    """Classify by the vote of all training rows within a radius.

    Parameters
    ----------
    radius : float, default=1.0
    outlier_label : label, list of labels or "most_frequent", optional
        The prediction for a query without neighbors, or one per output. By default such a query is an error.
    weights, algorithm, leaf_size, p, metric, metric_params, n_jobs, tie_break, temperature, memory, device
        As in `KNeighborsClassifier`.

    Attributes
    ----------
    outlier_label_ : list with one label per output, or None
    classes_, index_, effective_metric_, effective_metric_params_, n_features_in_, n_samples_fit_, outputs_2d_
        As in `KNeighborsClassifier`.
    """

    def __init__(
        self,
        radius: float = 1.0,
        *,
        weights: Weights = "uniform",
        algorithm: str = "auto",
        leaf_size: int = 30,
        p: float | None = 2,
        metric: Metric = "minkowski",
        outlier_label: ArrayLike | None = None,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        tie_break: str = "lowest",
        temperature: float = DEFAULT_TEMPERATURE,
        memory: int | str | None = None,
        device: str = "cpu",
    ) -> None:
        self.radius = radius
        self.weights = weights
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.p = p
        self.metric = metric
        self.outlier_label = outlier_label
        self.metric_params = metric_params
        self.n_jobs = n_jobs
        self.tie_break = tie_break
        self.temperature = temperature
        self.memory = memory
        self.device = device

    @property
    def outlier_label_(self) -> list[Any] | None:
        return self._get_snapshot().outlier_labels

    def predict(self, X: MatrixLike | None) -> np.ndarray:
        """Predict each query's label. With X=None, predict each training row from the other rows."""
        result, outlier_labels = self._classify_queries(X, return_fractions=False)
        columns = [classes.take(codes) for classes, codes in zip(result.classes, result.codes, strict=True)]
        for output, label in outlier_labels.items():
            columns[output][result.codes[output] == NO_PREDICTION] = label
        return _stack_outputs(columns)

    def predict_proba(self, X: MatrixLike | None) -> Probabilities:
        """Return each class's fraction of each query's vote, in the order of `classes_`."""
        result, outlier_labels = self._classify_queries(X, return_fractions=True)
        for output, label in outlier_labels.items():
            result.fractions[output][result.codes[output] == NO_PREDICTION] = result.classes[output] == label
        return result.get_probabilities()

    def _make_snapshot(
        self, index: NeighborIndex, targets: ClassTargets, sample_weight: np.ndarray | None
    ) -> SupervisedSnapshot:
        snapshot = super()._make_snapshot(index, targets, sample_weight)
        return replace(snapshot, outlier_labels=_resolve_outlier_labels(self.outlier_label, targets))

    def _classify_queries(
        self, X: MatrixLike | None, return_fractions: bool
    ) -> tuple[Classification, dict[int, object]]:
        """Return the vote, and the outlier label of each output in which some query has no prediction."""
        snapshot = self._get_snapshot()
        batches = self._iterate_neighborhoods(snapshot, X)
        params = self._get_voting_params(snapshot)
        result = classify_neighborhoods(snapshot, batches, params, return_fractions, self.n_jobs)
        outlier_labels = {}
        for output, codes in enumerate(result.codes):
            outliers = np.flatnonzero(codes == NO_PREDICTION)
            if not outliers.size:
                continue
            if snapshot.outlier_labels is None:
                condition = "" if snapshot.sample_weight is None else " with sample_weight > 0"
                raise InputError(
                    f"No neighbors found for test samples {outliers!r}{condition}. "
                    f"Raise radius={self.radius}, or set outlier_label."
                )
            label = snapshot.outlier_labels[output]
            if label not in result.classes[output]:
                warnings.warn(
                    f"Outlier label {label} is not in training classes. "
                    "All class probabilities of outliers will be assigned with 0.",
                    stacklevel=3,
                )
            outlier_labels[output] = label
        return result, outlier_labels


def _stack_outputs(columns: list[np.ndarray]) -> np.ndarray:
    return np.stack(columns, axis=1) if len(columns) > 1 else columns[0]


def _resolve_outlier_labels(outlier_label: Any, targets: ClassTargets) -> list[Any] | None:
    """Return one outlier label per output. The error types and messages are scikit-learn's."""
    if outlier_label is None:
        return None
    if isinstance(outlier_label, str) and outlier_label == "most_frequent":
        outputs = zip(targets.classes, targets.codes, strict=True)
        return [classes[np.bincount(codes).argmax()] for classes, codes in outputs]
    labels: list[Any] = [outlier_label] * targets.output_count if np.isscalar(outlier_label) else list(outlier_label)
    if len(labels) != targets.output_count:
        raise InputError(f"The length of outlier_label: {outlier_label} is inconsistent with the output length.")
    for classes, label in zip(targets.classes, labels, strict=True):
        if np.ndim(label):
            raise TypeError(f"The outlier_label of classes {classes} is supposed to be a scalar, got {label}.")
        if np.append(classes, label).dtype != classes.dtype:
            raise TypeError(f"The dtype of outlier_label {label} is inconsistent with classes {classes} in y.")
    return labels
