"""The `Predictor` protocol, its inputs and output, and its implementation for any scikit-learn estimator."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from nearkin.workflow.models.calibration import LogitCalibrator, compute_softmax
from nearkin.workflow.parameters import Value
from nearkin.workflow.search_options import SearchOptions
from nearkin.workflow.type_aliases import Estimator, Matrix, Metadata

TOP_CLASS_COUNT = 5

# Added to probabilities before taking logarithms, so that a pure leaf or a unanimous vote has a finite logit.
PROBABILITY_FLOOR = 1e-3


@dataclass(frozen=True, eq=False)
class TrainingSet:
    """Preprocessed training rows, and what a model needs to know about them.

    Attributes
    ----------
    rows, targets
    is_table : bool
        Whether the columns come from a table, and so have been scaled individually.
    seed : int
    search : SearchOptions
    groups : ndarray of int or None
        The group of each row, if the rows will also be queries that must exclude their own group.
    default_values : mapping
        Hyperparameter values that a preprocessing step chose on its own validation rows.
    cache : dict
        Structures that a model builds from `rows` and reuses in later fits.
    """

    rows: Matrix
    targets: np.ndarray
    is_table: bool = False
    seed: int = 0
    search: SearchOptions = field(default_factory=SearchOptions)
    groups: np.ndarray | None = None
    default_values: Mapping[str, Value] = field(default_factory=dict)
    cache: dict[Hashable, Any] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class ValidationSet:
    """Preprocessed validation rows. With `groups`, they are training rows, and each must exclude its own group."""

    rows: Matrix
    targets: np.ndarray
    groups: np.ndarray | None = None
    needs_probabilities: bool = False


@dataclass(frozen=True, eq=False)
class Prediction:
    """A model's output for some rows. Matrices of class values have a column for each of `Predictor.classes`.

    Attributes
    ----------
    labels : ndarray
        Class labels or regression targets.
    probabilities : ndarray or None
        Calibrated if the predictor is; otherwise `raw_probabilities`, or the softmax of the decision function.
    raw_probabilities : ndarray or None
        The vote fractions or `predict_proba`, if the model has either.
    top_classes : ndarray of int or None
        For each row, the indices of the `TOP_CLASS_COUNT` best classes, padded with -1.
    distances, neighbor_indices : ndarray or None
        The nearest training rows of an instance-based model. There may be more than vote.
    """

    labels: np.ndarray
    probabilities: np.ndarray | None = None
    raw_probabilities: np.ndarray | None = None
    top_classes: np.ndarray | None = None
    distances: np.ndarray | None = None
    neighbor_indices: np.ndarray | None = None


class Predictor(Protocol):
    """A fitted model, without its preprocessing steps."""

    @property
    def classes(self) -> np.ndarray | None:
        """The sorted class labels, or None in regression."""

    @property
    def estimator(self) -> Estimator:
        """The model as a fitted estimator that `nearkin.save` can store."""

    @property
    def is_calibrated(self) -> bool: ...

    def predict(self, rows: Matrix, *, with_probabilities: bool = False, with_ranking: bool = False) -> Prediction:
        """Predict labels and, for a classifier on request, probabilities and the best classes."""

    def fit_calibration(self, validation: ValidationSet) -> Metadata:
        """Estimate calibration parameters from rows that had no part in their own predictions."""

    def load_calibration(self, state: Metadata) -> None:
        """Apply the parameters from `fit_calibration` of this model, or of the same model fitted on a fold."""


class EstimatorPredictor:
    """A `Predictor` for a fitted estimator with `predict`, and `predict_proba` or `decision_function`."""

    def __init__(self, estimator: Estimator) -> None:
        self.estimator = estimator
        self.classes: np.ndarray | None = getattr(estimator, "classes_", None)
        self._calibrator: LogitCalibrator | None = None

    @property
    def is_calibrated(self) -> bool:
        return self._calibrator is not None

    def predict(self, rows: Matrix, *, with_probabilities: bool = False, with_ranking: bool = False) -> Prediction:
        labels = self.estimator.predict(rows)
        if self.classes is None or labels.ndim > 1 or not (with_probabilities or with_ranking):
            return Prediction(labels)
        raw_probabilities, logits = self.compute_class_scores(rows)
        if self._calibrator is not None:
            probabilities = self._calibrator.predict_proba(logits)
        else:
            probabilities = compute_softmax(logits) if raw_probabilities is None else raw_probabilities
        top_classes = np.argsort(-logits, axis=1, kind="stable")[:, :TOP_CLASS_COUNT] if with_ranking else None
        return Prediction(labels, probabilities, raw_probabilities, top_classes)

    def compute_class_scores(self, rows: Matrix) -> tuple[np.ndarray | None, np.ndarray]:
        """Return the estimator's own probabilities, if it has any, and a logit for each row and class."""
        if hasattr(self.estimator, "predict_proba"):
            probabilities = self.estimator.predict_proba(rows)
            return probabilities, np.log(probabilities + PROBABILITY_FLOOR / probabilities.shape[1])
        margins = self.estimator.decision_function(rows)
        return None, np.column_stack([-margins, margins]) if margins.ndim == 1 else margins

    def fit_calibration(self, validation: ValidationSet) -> Metadata:
        if self.classes is None:
            return {}
        _, logits = self.compute_class_scores(validation.rows)
        is_known = np.isin(validation.targets, self.classes)
        if not is_known.any():
            return {}
        class_indices = np.searchsorted(self.classes, validation.targets[is_known])
        return {"logits": LogitCalibrator.fit(logits[is_known], class_indices).to_json()}

    def load_calibration(self, state: Metadata) -> None:
        if "logits" in state and self.classes is not None:
            self._calibrator = LogitCalibrator.from_json(state["logits"])
