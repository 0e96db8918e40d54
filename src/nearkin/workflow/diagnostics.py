"""The data behind a report's plots: errors with their neighbors, probability curves, distances, decision regions."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
lazy from pandas import DataFrame
lazy from sklearn.metrics import average_precision_score, precision_recall_curve

from nearkin.data import Dataset
from nearkin.neighbors.metrics import CALIBRATION_BIN_COUNT, compute_calibration_error
from nearkin.workflow.results import Evaluation, FittedModel
from nearkin.workflow.scores import ClassificationScores
from nearkin.workflow.type_aliases import Label

DISTANCE_SAMPLE_TEST_ROWS = 150
DISTANCE_SAMPLE_TRAIN_ROWS = 400

MAX_CLASSES_WITH_OWN_CURVE = 10
MAX_MICRO_AVERAGE_CELLS = 2_000_000

REGION_GRID_SIDE = 250
MAX_REGION_POINTS = 2000
REGION_MARGIN_FRACTION = 0.06
CONSTANT_AXIS_MARGIN = 0.5


@dataclass(frozen=True, eq=False)
class ErrorExample:
    """A mispredicted test row, with its nearest training rows (k-NN) or its decision path (trees)."""

    test_index: int
    prediction: Label
    neighbor_indices: np.ndarray
    neighbor_distances: np.ndarray
    decision_path: list[str]


@dataclass(frozen=True, eq=False)
class CalibrationCurve:
    """For each nonempty bin of the predicted class's probability: its mean, the accuracy, and the number of rows."""

    confidences: np.ndarray
    accuracies: np.ndarray
    row_counts: np.ndarray
    expected_error: float


@dataclass(frozen=True, eq=False)
class PrecisionRecallCurve:
    """One class against the rest, or the micro-average if `label` is None. `prevalence` is the chance precision."""

    label: Label | None
    precisions: np.ndarray
    recalls: np.ndarray
    average_precision: float
    prevalence: float


@dataclass(frozen=True, eq=False)
class DistanceSample:
    """The distances from a sample of test rows to a sample of training rows, both sorted by label."""

    distances: np.ndarray
    test_labels: np.ndarray
    train_labels: np.ndarray


@dataclass(frozen=True, eq=False)
class DecisionRegions:
    """Predictions on a 2-D grid, and training points. Values are indices into `classes`, or regression targets."""

    grid_values: np.ndarray
    extent: tuple[float, float, float, float]  # left, right, bottom, top
    points: np.ndarray
    point_values: np.ndarray
    classes: np.ndarray | None
    axis_names: list[str]


class _Plane(NamedTuple):
    predict: Callable[[np.ndarray], np.ndarray]
    points: np.ndarray
    axis_names: list[str]


def select_error_examples(evaluation: Evaluation, max_count: int, neighbor_count: int) -> list[ErrorExample]:
    """Select the largest regression errors, or misclassified rows that cover the most frequent confusions."""
    scores = evaluation.scores
    if isinstance(scores, ClassificationScores):
        test_indices = _order_misclassified_rows(scores)[:max_count]
    else:
        error_count = np.count_nonzero(scores.errors)
        test_indices = np.argsort(-np.abs(scores.errors), kind="stable")[: min(max_count, error_count)]
    if not len(test_indices):
        return []

    model = evaluation.model
    queries = model.transform(evaluation.test.take(test_indices).X)
    distances = np.empty((len(test_indices), 0))
    neighbor_indices = np.empty((len(test_indices), 0), np.int64)
    paths: list[list[str]] = [[] for _ in test_indices]
    if model.index is not None:
        distances, neighbor_indices = model.index.search(queries, min(neighbor_count, len(model.train)))
    elif model.tree:
        paths = model.tree.get_paths(queries)
    predictions = evaluation.predictions[test_indices].tolist()
    columns = zip(test_indices.tolist(), predictions, neighbor_indices, distances, paths, strict=True)
    return [ErrorExample(*fields) for fields in columns]


def compute_calibration_curve(evaluation: Evaluation) -> CalibrationCurve | None:
    """Return None for a model without probabilities."""
    probabilities = evaluation.probabilities
    if probabilities is None or evaluation.model.classes is None:
        return None
    predicted_columns = np.searchsorted(evaluation.model.classes, evaluation.predictions)
    confidences = probabilities[np.arange(len(probabilities)), predicted_columns]
    is_correct = evaluation.predictions == evaluation.test.y
    bin_indices = np.minimum((confidences * CALIBRATION_BIN_COUNT).astype(int), CALIBRATION_BIN_COUNT - 1)
    _, bin_indices, row_counts = np.unique(bin_indices, return_inverse=True, return_counts=True)
    return CalibrationCurve(
        confidences=np.bincount(bin_indices, confidences) / row_counts,
        accuracies=np.bincount(bin_indices, is_correct) / row_counts,
        row_counts=row_counts,
        expected_error=compute_calibration_error(confidences, is_correct),
    )


def compute_precision_recall_curves(evaluation: Evaluation) -> list[PrecisionRecallCurve]:
    """Return a curve for the positive class, for each of a few classes, or for the micro-average of many classes."""
    probabilities = evaluation.probabilities
    classes = evaluation.model.classes
    scores = evaluation.scores
    if probabilities is None or classes is None or not isinstance(scores, ClassificationScores):
        return []
    if len(classes) > MAX_CLASSES_WITH_OWN_CURVE:
        sample = slice(None, None, 1 + probabilities.size // MAX_MICRO_AVERAGE_CELLS)
        problems = [(None, (evaluation.test.y[sample, None] == classes).ravel(), probabilities[sample].ravel())]
    else:
        problems = [
            (label, evaluation.test.y == label, probabilities[:, column])
            for column, label in enumerate(classes.tolist())
            if scores.positive_label is None or label == scores.positive_label
        ]
    return [_compute_curve(label, is_positive, values) for label, is_positive, values in problems if is_positive.any()]


def sample_distances(evaluation: Evaluation) -> DistanceSample:
    """Measure the distances with a k-NN model's own features and metric."""
    model = evaluation.model
    test = evaluation.test.take(_sample_in_label_order(evaluation.test.y, DISTANCE_SAMPLE_TEST_ROWS))
    train = model.train.take(_sample_in_label_order(model.train.y, DISTANCE_SAMPLE_TRAIN_ROWS))
    index = model.build_index(model.transform(train.X))
    distances, neighbor_indices = index.search(model.transform(test.X), len(train))
    return DistanceSample(np.take_along_axis(distances, neighbor_indices.argsort(axis=1), 1), test.y, train.y)


def compute_decision_regions(model: FittedModel) -> DecisionRegions | None:
    """Return None unless the data has two numeric columns, or the model's steps reduce it to two."""
    sample = model.train.take(_sample_in_label_order(model.train.y, MAX_REGION_POINTS))
    plane = _find_plane(model, sample)
    if plane is None:
        return None
    is_complete = ~np.isnan(plane.points).any(axis=1)
    if not is_complete.any():
        return None
    points = plane.points[is_complete]
    point_values = sample.y[is_complete]

    ranges = np.ptp(points, axis=0)
    margins = np.where(ranges > 0, REGION_MARGIN_FRACTION * ranges, CONSTANT_AXIS_MARGIN)
    lower = points.min(axis=0) - margins
    upper = points.max(axis=0) + margins
    cell_centers = lower + (np.arange(REGION_GRID_SIDE)[:, None] + 0.5) / REGION_GRID_SIDE * (upper - lower)
    queries = np.stack(np.meshgrid(*cell_centers.T), axis=-1).reshape(-1, 2)
    grid_values = plane.predict(queries).reshape(REGION_GRID_SIDE, -1)
    if model.classes is not None:
        grid_values = np.searchsorted(model.classes, grid_values)
        point_values = np.searchsorted(model.classes, point_values)
    extent = (lower[0], upper[0], lower[1], upper[1])
    return DecisionRegions(grid_values, extent, points, point_values, model.classes, plane.axis_names)


def _order_misclassified_rows(scores: ClassificationScores) -> np.ndarray:
    """Order by rank within the row's cell of the confusion matrix, and then by descending size of that cell."""
    indices = np.flatnonzero(~scores.is_correct)
    cell_ids = scores.y_true[indices] * len(scores.classes) + scores.y_pred[indices]
    order = np.argsort(cell_ids, kind="stable")
    sorted_ids = cell_ids[order]
    cell_starts = np.searchsorted(sorted_ids, sorted_ids)
    cell_sizes = np.searchsorted(sorted_ids, sorted_ids, side="right") - cell_starts
    ranks_in_cell = np.arange(len(indices)) - cell_starts
    return indices[order][np.lexsort((-cell_sizes, ranks_in_cell))]


def _compute_curve(label: Label | None, is_positive: np.ndarray, probabilities: np.ndarray) -> PrecisionRecallCurve:
    precisions, recalls, _ = precision_recall_curve(is_positive, probabilities, drop_intermediate=True)
    average_precision = float(average_precision_score(is_positive, probabilities))
    return PrecisionRecallCurve(label, precisions, recalls, average_precision, float(is_positive.mean()))


def _sample_in_label_order(labels: np.ndarray, max_count: int) -> np.ndarray:
    """Return evenly spaced indices from the rows sorted by label."""
    positions = np.linspace(0, len(labels) - 1, min(max_count, len(labels))).astype(int)
    return np.argsort(labels, kind="stable")[positions]


def _find_plane(model: FittedModel, sample: Dataset) -> _Plane | None:
    schema = sample.schema
    names = [column.name for column in schema.features]
    if schema.kind == "table" and [column.role for column in schema.features] == ["number", "number"]:
        return _Plane(lambda points: model.predict(DataFrame(points, columns=names)), np.asarray(sample.X), names)
    if schema.kind == "vectors" and schema.shape == (2,):
        return _Plane(model.predict, np.asarray(sample.X, float), names or ["Column 0", "Column 1"])
    if model.config.get("features") or model.config.get("pca"):
        first_row = model.transform(sample.take(slice(1)).X)
        if isinstance(first_row, np.ndarray) and first_row.shape[1] == 2:
            features = np.asarray(model.transform(sample.X))
            return _Plane(lambda points: model.predictor.predict(points).labels, features, ["Feature 0", "Feature 1"])
    return None
