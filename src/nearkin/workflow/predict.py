"""Predicting with a saved model, one batch at a time, with probabilities and explanations."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nearkin.base.serializable import get_stored_array, make_corrupt_state_error
from nearkin.data import Dataset, SavedModel, Schema
from nearkin.runtime.errors import InputError, format_parameter
from nearkin.workflow.formatting import format_column_importances
from nearkin.workflow.models.knn_predictor import StoredKnnPredictor
from nearkin.workflow.models.named_tree import NamedTree
from nearkin.workflow.models.pipeline import apply_transformers, compute_column_importances, set_device, split_pipeline
from nearkin.workflow.models.predictor import Prediction
from nearkin.workflow.models.registry import wrap_estimator
from nearkin.workflow.models.stored_values import StoredValues
from nearkin.workflow.naming import get_class_name, get_name_heading
from nearkin.workflow.search_options import SearchOptions

type Columns = dict[str, list[Any]]

RESULT_HEADINGS = frozenset(
    {"label", "class_name", "share", "probability", "probabilities", "rejected", "distance", "path", "neighbours"}
)
RESERVED_HEADINGS = RESULT_HEADINGS | {"source", "values"}
PROBABILITY_DECIMALS = 6

# A softmax vote has many neighbors, of which only the nearest carry weight.
MAX_EXPLAINED_SOFTMAX_NEIGHBORS = 10

# Limits on the results held at once, and the approximate number of values that each neighbor adds to a row's.
MAX_BATCH_ROWS = 2**15
MAX_BATCH_VALUES = 2**21
VALUES_PER_NEIGHBOR = 2
VALUES_PER_EXPLAINED_NEIGHBOR = 16


@dataclass(frozen=True)
class PredictOptions:
    """What `BatchPredictor` outputs.

    Attributes
    ----------
    explain : bool
        Add the neighbors, or a tree's path.
    all_probabilities : bool
        Add the probability of every class.
    rejection_rate : float or None
        Abstain on queries farther from the training rows than all but this fraction of those are from each other.
    submission : bool
        Output only the identifier and the prediction, under the column names of the training data.
    search : SearchOptions
    """

    explain: bool = False
    all_probabilities: bool = False
    rejection_rate: float | None = None
    submission: bool = False
    search: SearchOptions = field(default_factory=SearchOptions)


@dataclass(frozen=True)
class PredictionBatch:
    """The output for some rows.

    Attributes
    ----------
    columns : dict of lists
        Each row's name, its "label", and the other `RESULT_HEADINGS` that apply.
    neighbors : list of dicts of lists
        The name, "label", "distance" and original "values" of each row's nearest neighbor, then of its second, etc.
    """

    columns: Columns
    neighbors: list[Columns] = field(default_factory=list)


class BatchPredictor:
    """Predicts with any saved model.

    Attributes
    ----------
    schema : Schema
        How to read the input.
    notes : list of str
        Sentences for the user on the output.
    """

    def __init__(self, saved: SavedModel, options: PredictOptions | None = None) -> None:
        self._options = options = options or PredictOptions()
        self._metadata = saved.metadata
        self._steps, estimator = split_pipeline(saved.model)
        set_device(self._steps, options.search.device)
        if not hasattr(estimator, "predict"):
            raise InputError(f"The saved {type(estimator).__name__} has no labels to predict. Use nearkin fit.")
        if saved.schema is None:
            raise InputError("The model has no schema for reading its input. Save it again with schema=data.schema.")
        self.schema: Schema = saved.schema
        self._predictor = wrap_estimator(estimator, options.search)
        if not isinstance(calibration := saved.metadata.get("calibration", {}), dict):
            raise make_corrupt_state_error("calibration")
        self._predictor.load_calibration(calibration)
        self._knn = self._predictor if isinstance(self._predictor, StoredKnnPredictor) else None
        self._tree = NamedTree.from_estimator(estimator, self._steps, self.schema)
        self._validate_options()
        self._values = None
        if options.explain and self._knn and "values" in saved.metadata:
            self._values = StoredValues(saved.metadata["values"], self.schema, self._knn.row_count)
        self.notes = self._build_notes()

    def _validate_options(self) -> None:
        options = self._options
        if options.explain and not (self._knn or self._tree):
            raise InputError(f"{format_parameter('explain')} needs a k-NN model or a tree, and this model is neither.")
        if options.all_probabilities and self._predictor.classes is None:
            raise InputError(f"{format_parameter('proba')} needs a classifier, and this is a regression model.")
        if options.submission and (options.explain or options.rejection_rate is not None):
            other_option = format_parameter("explain" if options.explain else "reject")
            raise InputError(f"{format_parameter('submission')} has no column for {other_option}. Omit one of the two.")
        if options.rejection_rate is None:
            return
        if not 0 < options.rejection_rate < 1:
            raise InputError(f"{format_parameter('reject')} must be between 0 and 1, got {options.rejection_rate:g}.")
        if not self._knn or self._knn.row_count < 2:
            raise InputError(f"{format_parameter('reject')} needs a k-NN model with at least 2 training rows.")

    def _build_notes(self) -> list[str]:
        notes = []
        if self._options.all_probabilities and not self._predictor.is_calibrated:
            notes.append("This model holds no calibration, so its probabilities are uncalibrated.")
        if self._options.explain and (importances := compute_column_importances(self._steps, self.schema)):
            notes.append(f"Most important columns: {format_column_importances(importances)}.")
        return notes

    def iterate_predictions(self, batch: Dataset) -> Iterator[PredictionBatch]:
        """Yield the output in parts whose size is bounded for any number of classes and neighbors."""
        values_per_row = 1 if self._predictor.classes is None else len(self._predictor.classes)
        if self._knn:
            values_per_neighbor = VALUES_PER_EXPLAINED_NEIGHBOR if self._options.explain else VALUES_PER_NEIGHBOR
            if self._values:
                values_per_neighbor += len(self.schema.features)
            values_per_row += self._knn.probability_neighbor_count * values_per_neighbor
        row_count = min(MAX_BATCH_ROWS, 1 + MAX_BATCH_VALUES // values_per_row)
        for start in range(0, len(batch), row_count):
            yield self.predict(batch.take(slice(start, start + row_count)))

    def predict(self, batch: Dataset) -> PredictionBatch:
        rows = apply_transformers(self._steps, batch.X)
        prediction = self._predictor.predict(rows, with_probabilities=True)
        if prediction.labels.ndim > 1:
            raise InputError("This model predicts several columns at once. Use it from Python, with nearkin.load.")
        if self._options.submission:
            return PredictionBatch(self._build_submission_columns(batch, prediction))
        columns = self._build_name_column(batch.names, batch.rows) | self._build_label_columns(prediction.labels)
        columns |= self._build_probability_columns(prediction)
        if self._knn and self._options.rejection_rate is not None:
            columns = _add_rejections(columns, self._knn, prediction, self._options.rejection_rate)
        if self._options.explain and self._tree:
            columns["path"] = self._tree.get_paths(rows)
        if self._options.explain and self._knn:
            return PredictionBatch(columns, self._build_neighbor_columns(self._knn, prediction))
        return PredictionBatch(columns)

    @property
    def _class_names(self) -> list[str]:
        assert self._predictor.classes is not None
        return [str(label) for label in self._predictor.classes.tolist()]

    def _build_name_column(self, names: np.ndarray | None, row_numbers: np.ndarray) -> Columns:
        if names is None:
            return {"row": row_numbers.tolist()}
        return {get_identifier_heading(self.schema): names.tolist()}

    def _build_label_columns(self, labels: np.ndarray) -> Columns:
        columns = {"label": labels.tolist()}
        if self.schema.class_names:
            columns["class_name"] = [get_class_name(label, self.schema) for label in columns["label"]]
        return columns

    def _build_probability_columns(self, prediction: Prediction) -> Columns:
        columns: Columns = {}
        if prediction.raw_probabilities is not None:
            columns["share"] = _round_probabilities(prediction.raw_probabilities.max(axis=1))
        if (probabilities := prediction.probabilities) is None or self._predictor.classes is None:
            return columns
        if self._predictor.is_calibrated:
            class_indices = np.searchsorted(self._predictor.classes, prediction.labels)
            columns["probability"] = _round_probabilities(probabilities[np.arange(len(probabilities)), class_indices])
        if self._options.all_probabilities:
            class_names = self._class_names
            rows = _round_probabilities(probabilities)
            columns["probabilities"] = [dict(zip(class_names, row, strict=True)) for row in rows]
        return columns

    def _build_submission_columns(self, batch: Dataset, prediction: Prediction) -> Columns:
        """Return the identifier and the label; or the second of two classes' probability; or that of every class."""
        if batch.names is None:
            columns: Columns = {"row": batch.rows.tolist()}
        else:
            columns = {get_name_heading(self.schema): batch.names.tolist()}
        target_name = self.schema.label if self.schema.label and self.schema.has_header else "label"
        if not self._options.all_probabilities or prediction.probabilities is None:
            return columns | {target_name: prediction.labels.tolist()}
        class_columns = _round_probabilities(prediction.probabilities.T)
        if len(class_columns) == 2:
            return columns | {target_name: class_columns[1]}
        return columns | dict(zip(self._class_names, class_columns, strict=True))

    def _build_neighbor_columns(self, knn: StoredKnnPredictor, prediction: Prediction) -> list[Columns]:
        assert prediction.distances is not None and prediction.neighbor_indices is not None
        metadata = self._metadata
        names = get_stored_array(metadata, "names", "U", (knn.row_count,)) if "names" in metadata else None
        row_numbers = get_stored_array(metadata, "rows", "iu", (knn.row_count,)) if "rows" in metadata else None
        neighbor_count = knn.params.n_neighbors
        if knn.params.weights == "softmax":
            neighbor_count = min(neighbor_count, MAX_EXPLAINED_SOFTMAX_NEIGHBORS)
        neighbors = []
        for rank in range(neighbor_count):
            indices = prediction.neighbor_indices[:, rank]
            columns = self._build_name_column(
                None if names is None else names[indices], indices if row_numbers is None else row_numbers[indices]
            )
            columns |= self._build_label_columns(knn.estimator.targets_of(indices))
            columns["distance"] = prediction.distances[:, rank].tolist()
            if self._values:
                columns["values"] = [self._values.get_row(index) for index in indices]
            neighbors.append(columns)
        return neighbors


def get_identifier_heading(schema: Schema) -> str:
    """Return the output's heading for row names: the identifier's own name, unless the output uses that itself."""
    heading = get_name_heading(schema)
    return "id" if heading in RESERVED_HEADINGS else heading


def _round_probabilities(probabilities: np.ndarray) -> list[Any]:
    return probabilities.round(PROBABILITY_DECIMALS).tolist()


def _add_rejections(columns: Columns, knn: StoredKnnPredictor, prediction: Prediction, rate: float) -> Columns:
    """Add "rejected" and the nearest "distance", and blank the prediction of each rejected row."""
    assert prediction.distances is not None and prediction.neighbor_indices is not None
    is_rejected = knn.get_rejection_rule().find_rejected((prediction.distances, prediction.neighbor_indices), rate)
    rejected_flags = is_rejected.tolist()
    blanked_columns = {
        heading: [None if rejected else value for value, rejected in zip(columns[heading], rejected_flags, strict=True)]
        for heading in ("label", "class_name", "share", "probability")
        if heading in columns
    }
    return columns | blanked_columns | {"rejected": rejected_flags, "distance": prediction.distances[:, 0].tolist()}
