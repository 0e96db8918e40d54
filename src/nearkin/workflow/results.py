"""The results of fitting, cross-validating and evaluating a model."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import cached_property
from statistics import NormalDist

import numpy as np
lazy from sklearn.pipeline import make_pipeline

from nearkin.data import Dataset
from nearkin.workflow.model_selection.scorers import Scorer
from nearkin.workflow.models.class_weights import compute_balanced_weights
from nearkin.workflow.models.named_tree import NamedTree
from nearkin.workflow.models.pipeline import apply_transformers, compute_column_importances
from nearkin.workflow.models.predictor import Predictor
from nearkin.workflow.models.spec import ModelConfig
from nearkin.workflow.scores import ClassificationScores, RegressionScores, Scores, compute_standard_error, compute_std
from nearkin.workflow.search_options import SearchOptions
from nearkin.workflow.type_aliases import Estimator, JsonObject, Matrix, Metadata, Rows
lazy from nearkin.features import Pixels
lazy from nearkin.search import NeighborIndex
lazy from nearkin.workflow.models.knn_predictor import NeighborPredictor, build_config_index

# Mean scores are compared at this precision, so that the order of summation cannot break a tie.
RANKING_SIGNIFICANT_DIGITS = 12
Z_ONE_SIDED_95 = NormalDist().inv_cdf(0.95)


@dataclass(frozen=True, eq=False)
class CvResult:
    """One config's score on each fold."""

    config: ModelConfig
    scores: np.ndarray

    @cached_property
    def mean(self) -> float:
        return float(self.scores.mean())

    @property
    def std(self) -> float:
        return compute_std(self.scores)

    def to_json(self) -> JsonObject:
        return self.config.to_json() | {"mean": self.mean, "spread": self.std, "folds": self.scores.tolist()}


@dataclass(frozen=True, eq=False)
class GridSearchResult:
    """Configs scored on the same folds.

    Their features may have been chosen in a `first_round` on fewer rows, whose scores are not comparable with these.
    """

    results: list[CvResult]
    description: str
    scorer: Scorer
    first_round: GridSearchResult | None = None

    @cached_property
    def ranked(self) -> list[CvResult]:
        """The results, best first. Equal scores keep their order."""
        sign = 1 if self.scorer.is_loss else -1
        return sorted(self.results, key=lambda result: sign * float(f"{result.mean:.{RANKING_SIGNIFICANT_DIGITS}g}"))

    @property
    def best(self) -> CvResult:
        return self.ranked[0]

    def filter(self, predicate: Callable[[ModelConfig], bool]) -> GridSearchResult:
        results = [result for result in self.results if predicate(result.config)]
        return GridSearchResult(results, self.description, self.scorer)

    def to_json(self) -> JsonObject:
        document = {
            "scheme": self.description,
            "scoring": self.scorer.name,
            "best": self.best.to_json(),
            "trials": [result.to_json() for result in self.ranked],
        }
        return document | ({"first_round": self.first_round.to_json()} if self.first_round else {})


class StageTimer(dict[str, float]):
    """The seconds spent in each stage. Compiling or loading kernels counts as the stage "kernels"."""

    @contextmanager
    def measure_stage(self, stage: str) -> Iterator[None]:
        start_time = time.perf_counter()
        compile_times: list[float] = []
        numba_events = sys.modules.get("numba.core.event")  # a model without kernels does not import Numba
        with numba_events.install_timer("numba:compiler_lock", compile_times.append) if numba_events else nullcontext():
            yield
        compile_seconds = sum(compile_times)
        if compile_seconds:
            self["kernels"] = self.get("kernels", 0.0) + compile_seconds
        self[stage] = self.get(stage, 0.0) + time.perf_counter() - start_time - compile_seconds


@dataclass(frozen=True, eq=False)
class FittedModel:
    """A fitted pipeline, and how it was obtained.

    Attributes
    ----------
    config : ModelConfig
        With every choice made.
    steps : list
        The fitted preprocessing steps.
    predictor : Predictor
    train : Dataset
    method_notes : list of str
        Sentences for the user on preprocessing and model selection.
    leak_notes : list of str
        Sentences on how cross-validation grouped the training rows, unless the task's notes already say so.
    fit_calibration : callable
        Computes the predictor's calibration from the training rows.
    selection : GridSearchResult or None
        The cross-validation that chose `config`, if there was a choice.
    seconds : StageTimer
    """

    config: ModelConfig
    steps: list[Estimator]
    predictor: Predictor
    train: Dataset
    method_notes: list[str]
    leak_notes: list[str]
    fit_calibration: Callable[[], Metadata]
    selection: GridSearchResult | None = None
    seconds: StageTimer = field(default_factory=StageTimer)

    @property
    def notes(self) -> list[str]:
        return [*self.leak_notes, *self.method_notes]

    def transform(self, X: Rows) -> Matrix:
        return apply_transformers(self.steps, X)

    def predict(self, X: Rows) -> np.ndarray:
        return self.predictor.predict(self.transform(X)).labels

    def predict_proba(self, X: Rows) -> np.ndarray | None:
        """Return calibrated probabilities with a column for each of `classes`, or None in regression."""
        if self.classes is None:
            return None
        self.predictor.load_calibration(self.calibration)
        return self.predictor.predict(self.transform(X), with_probabilities=True).probabilities

    @cached_property
    def calibration(self) -> Metadata:
        return self.fit_calibration()

    @property
    def classes(self) -> np.ndarray | None:
        return self.predictor.classes

    @property
    def index(self) -> NeighborIndex | None:
        """The index of the transformed training rows, if the model has one."""
        if self.config.spec.is_instance_based and isinstance(self.predictor, NeighborPredictor):
            return self.predictor.index
        return None

    def build_index(self, rows: Matrix) -> NeighborIndex:
        """Index other transformed rows with the metric of this k-NN model."""
        return build_config_index(self.config, rows, SearchOptions())

    @property
    def tree(self) -> NamedTree | None:
        if self.config.spec.is_instance_based:  # whose estimator is created only for saving
            return None
        return NamedTree.from_estimator(self.predictor.estimator, self.steps, self.train.schema)

    @property
    def column_importances(self) -> list[tuple[str, float]]:
        """The input columns with their importances in a tree or a learned metric, in descending order."""
        if tree := self.tree:
            return tree.get_importances()
        return compute_column_importances(self.steps, self.train.schema)

    def build_pipeline(self) -> Estimator:
        """Return the model as a scikit-learn `Pipeline`."""
        needs_flattening = self.train.kind == "images" and not self.steps
        return make_pipeline(*([Pixels()] if needs_flattening else self.steps), self.predictor.estimator)


@dataclass(frozen=True, eq=False)
class Evaluation:
    """A model's predictions and scores on test rows that had no part in fitting or choosing it.

    Attributes
    ----------
    model : FittedModel
    test : Dataset
    predictions : ndarray
    scores : ClassificationScores or RegressionScores
    scorer : Scorer
        What model selection optimized.
    overlap_mask : ndarray of bool or None
        For a given test set, the rows that duplicate a training row or share its subject.
    cross_validation : GridSearchResult or None
        The model's selection or, if there was no choice to make, the cross-validation that the user requested.
    """

    model: FittedModel
    test: Dataset
    predictions: np.ndarray
    scores: Scores
    scorer: Scorer
    overlap_mask: np.ndarray | None = None
    cross_validation: GridSearchResult | None = None

    @cached_property
    def probabilities(self) -> np.ndarray | None:
        """Calibrated probabilities of the test rows, with a column for each of `model.classes`."""
        return self.model.predict_proba(self.test.X)

    @property
    def overlap_count(self) -> int:
        return 0 if self.overlap_mask is None else int(np.count_nonzero(self.overlap_mask))

    @cached_property
    def scores_without_overlap(self) -> Scores | None:
        """None if no test row overlaps the training rows, or if all do."""
        if self.overlap_mask is None or self.overlap_count in (0, len(self.test)):
            return None
        return self.scores.take(np.flatnonzero(~self.overlap_mask))

    @cached_property
    def baseline_scores(self) -> Scores:
        """The scores of always predicting the most frequent training class, or the training mean."""
        training_targets = self.model.train.y
        if self.model.config.is_regression:
            return RegressionScores(self.test.y, np.full(len(self.test), training_targets.mean()))
        classes, class_sizes = np.unique(training_targets, return_counts=True)
        return ClassificationScores.from_labels(self.test.y, classes[[class_sizes.argmax()]].repeat(len(self.test)))

    @property
    def baseline(self) -> float:
        """The accuracy or the RMSE of the baseline."""
        scores = self.baseline_scores
        return scores.accuracy if isinstance(scores, ClassificationScores) else scores.rmse

    @property
    def is_compared_by_balanced_accuracy(self) -> bool:
        """A model that was not chosen for accuracy may give some up deliberately, to recall the smaller classes."""
        return not self.scorer.is_regression and self.scorer.name != "accuracy"

    @cached_property
    def baseline_improvements(self) -> np.ndarray:
        """For each test row, the baseline's loss minus the model's, in arbitrary units."""
        scores = self.scores
        baseline_scores = self.baseline_scores
        if isinstance(scores, RegressionScores) and isinstance(baseline_scores, RegressionScores):
            scale = max(scores.rmse, baseline_scores.rmse) or 1.0
            return (baseline_scores.errors / scale) ** 2 - (scores.errors / scale) ** 2
        improvements = (scores.y_true == scores.y_pred).astype(float) - (
            baseline_scores.y_true == baseline_scores.y_pred
        )
        if self.is_compared_by_balanced_accuracy:
            return improvements * compute_balanced_weights(scores.y_true)
        return improvements

    @property
    def beats_baseline(self) -> bool:
        """Whether the improvement on the baseline is significant at 5% in a one-sided paired z-test."""
        improvements = self.baseline_improvements
        return bool(improvements.mean() > Z_ONE_SIDED_95 * compute_standard_error(improvements, self.scores.group_ids))

    def to_json(self) -> JsonObject:
        document = self.model.config.to_json() | self.scores.to_json()
        document |= {
            "task": "regression" if self.model.config.is_regression else "classification",
            "baseline": self.baseline,
            "beats_baseline": self.beats_baseline,
            "train_rows": len(self.model.train),
            "seconds": dict(self.model.seconds),
        }
        if self.overlap_mask is not None:
            clean_scores = self.scores_without_overlap
            document["overlap"] = self.overlap_count
            document["without_overlap"] = None if clean_scores is None else clean_scores.to_json()
        if self.cross_validation:
            document["cross_validation"] = self.cross_validation.to_json()
        return document
