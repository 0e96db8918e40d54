"""Classification and regression scores of a set of predictions."""

from dataclasses import dataclass, replace
from functools import cached_property
from statistics import NormalDist
from typing import Self

import numpy as np

from nearkin.neighbors.metrics import (
    ClassScores,
    compute_balanced_accuracy,
    compute_binary_roc_auc,
    compute_class_scores,
)
from nearkin.workflow.type_aliases import JsonObject, Label

Z_TWO_SIDED_95 = NormalDist().inv_cdf(0.975)


def compute_root_mean_square(values: np.ndarray) -> float:
    """Compute sqrt(mean(values ** 2)) without overflow or underflow in the squares."""
    scale = float(np.abs(values).max())
    return scale * float(np.sqrt(np.mean((values / scale) ** 2))) if scale else 0.0


def compute_std(values: np.ndarray) -> float:
    return compute_root_mean_square(values - values.mean())


def compute_standard_error(values: np.ndarray, group_ids: np.ndarray | None = None) -> float:
    """Compute the standard error of the mean. With `group_ids`, only values of different groups are independent."""
    deviations = values - values.mean()
    standard_error = np.linalg.norm(deviations) / len(values)
    if group_ids is None:
        return float(standard_error)
    if not np.ptp(group_ids):  # one group is one observation
        return float(values.std())
    return float(max(standard_error, np.linalg.norm(np.bincount(group_ids, weights=deviations)) / len(values)))


def choose_positive_class(class_sizes: np.ndarray) -> int | None:
    """Return the index of the smaller of two classes, or of the second if they are equal. None unless there are two."""
    if len(class_sizes) != 2:
        return None
    return 0 if class_sizes[0] < class_sizes[1] else 1


@dataclass(frozen=True, eq=False)
class ClassificationScores:
    """Predicted and true classes, and the scores that follow from them.

    Attributes
    ----------
    classes : ndarray
        Sorted labels, including every true and predicted one.
    y_true, y_pred : ndarray of int
        For each row, an index into `classes`.
    positive_label : label or None
        The positive class of a binary task. Without it, `precision`, `recall` and `f1` are macro averages.
    positive_scores : ndarray or None
        For each row, the model's score for the positive class.
    is_in_top5 : ndarray of bool or None
        For each row, whether its true class is among the model's five best.
    group_ids : ndarray of int or None
        For each row, its group of duplicates or its subject, if any group has several rows.
    """

    classes: np.ndarray
    y_true: np.ndarray
    y_pred: np.ndarray
    positive_label: Label | None = None
    positive_scores: np.ndarray | None = None
    is_in_top5: np.ndarray | None = None
    group_ids: np.ndarray | None = None

    @classmethod
    def from_labels(cls, y_true: np.ndarray, y_pred: np.ndarray) -> Self:
        classes, class_indices = np.unique(np.concatenate([y_true, y_pred]), return_inverse=True)
        return cls(classes, class_indices[: len(y_true)], class_indices[len(y_true) :])

    def take(self, indices: np.ndarray) -> Self:
        """Return the scores of a subset of the rows."""
        return replace(
            self,
            y_true=self.y_true[indices],
            y_pred=self.y_pred[indices],
            positive_scores=None if self.positive_scores is None else self.positive_scores[indices],
            is_in_top5=None if self.is_in_top5 is None else self.is_in_top5[indices],
            group_ids=None if self.group_ids is None else self.group_ids[indices],
        )

    @cached_property
    def is_correct(self) -> np.ndarray:
        return self.y_true == self.y_pred

    @property
    def correct_count(self) -> int:
        return int(np.count_nonzero(self.is_correct))

    @property
    def row_count(self) -> int:
        return len(self.y_true)

    @property
    def accuracy(self) -> float:
        return self.correct_count / self.row_count

    @property
    def interval(self) -> tuple[float, float]:
        """The 95% Wilson score interval of the accuracy, which stays valid near 0 and 1 and for few rows."""
        pseudo_count = Z_TWO_SIDED_95**2
        correct_count = self.accuracy * self._effective_row_count
        total = self._effective_row_count + pseudo_count
        center = (correct_count + pseudo_count / 2) / total
        half_width = Z_TWO_SIDED_95 * (correct_count * (1 - self.accuracy) + pseudo_count / 4) ** 0.5 / total
        return max(0.0, center - half_width), min(1.0, center + half_width)

    @cached_property
    def _effective_row_count(self) -> float:
        """The number of independent rows that would give the accuracy the same standard error."""
        if self.group_ids is None:
            return self.row_count
        if self.correct_count in (0, self.row_count):  # no variance to measure, so each group counts once
            return len(np.unique(self.group_ids))
        return self.accuracy * (1 - self.accuracy) / compute_standard_error(self.is_correct, self.group_ids) ** 2

    @cached_property
    def _class_scores(self) -> ClassScores:
        return compute_class_scores(self.y_true, self.y_pred, len(self.classes))

    @cached_property
    def _predicted_counts(self) -> np.ndarray:
        return np.bincount(self.y_pred, minlength=len(self.classes))

    @property
    def balanced_accuracy(self) -> float:
        return float(compute_balanced_accuracy(self.y_true, self.y_pred))

    @property
    def precision(self) -> float:
        return self._average_classes(self._class_scores.precision)

    @property
    def recall(self) -> float:
        return self._average_classes(self._class_scores.recall)

    @property
    def f1(self) -> float:
        return self._average_classes(self._class_scores.f1)

    def _average_classes(self, class_values: np.ndarray) -> float:
        """Return the positive class's value, or the mean over the classes that are true or predicted for some row."""
        if self.positive_label is not None:
            return float(class_values[self.classes == self.positive_label].sum())
        return float(class_values[self._class_scores.support + self._predicted_counts > 0].mean())

    @property
    def roc_auc(self) -> float | None:
        """None unless the task is binary and the rows include both classes."""
        if self.positive_scores is None:
            return None
        auc = compute_binary_roc_auc(self.classes[self.y_true] == self.positive_label, self.positive_scores)
        return None if np.isnan(auc) else auc

    @property
    def top5_accuracy(self) -> float | None:
        return None if self.is_in_top5 is None else float(self.is_in_top5.mean())

    def get_class_scores(self) -> list[JsonObject]:
        """Return the counts and scores of each class. "accuracy" equals "recall". A ratio over no rows is None."""
        precisions, recalls, f1_scores, true_counts = (values.tolist() for values in self._class_scores)
        correct_counts = np.bincount(self.y_true[self.is_correct], minlength=len(self.classes)).tolist()
        return [
            {
                "label": label,
                "total": true_counts[index],
                "correct": correct_counts[index],
                "accuracy": recalls[index] if true_counts[index] else None,
                "precision": precisions[index] if self._predicted_counts[index] else None,
                "recall": recalls[index] if true_counts[index] else None,
                "f1": f1_scores[index],
            }
            for index, label in enumerate(self.classes.tolist())
        ]

    def get_confusion_counts(self) -> list[tuple[int, int, int]]:
        """Return the nonzero cells of the confusion matrix as (true index, predicted index, count), largest first."""
        class_count = len(self.classes)
        cells, counts = np.unique(self.y_true * class_count + self.y_pred, return_counts=True)
        order = np.argsort(-counts, kind="stable")
        return [(*divmod(int(cells[index]), class_count), int(counts[index])) for index in order]

    def to_json(self) -> JsonObject:
        optional_scores = {
            "positive_label": self.positive_label,
            "roc_auc": self.roc_auc,
            "top5_accuracy": self.top5_accuracy,
        }
        return {
            "accuracy": self.accuracy,
            "correct": self.correct_count,
            "total": self.row_count,
            "interval": list(self.interval),
            "balanced_accuracy": self.balanced_accuracy,
            "precision": self.precision,
            "recall": self.recall,
            "f1": self.f1,
            **{name: value for name, value in optional_scores.items() if value is not None},
            "classes": self.get_class_scores(),
        }


@dataclass(frozen=True, eq=False)
class RegressionScores:
    """Predicted and true regression targets, and their scores. `group_ids` is as in `ClassificationScores`."""

    y_true: np.ndarray
    y_pred: np.ndarray
    group_ids: np.ndarray | None = None

    def take(self, indices: np.ndarray) -> Self:
        """Return the scores of a subset of the rows."""
        group_ids = None if self.group_ids is None else self.group_ids[indices]
        return type(self)(self.y_true[indices], self.y_pred[indices], group_ids)

    @property
    def row_count(self) -> int:
        return len(self.y_true)

    @cached_property
    def errors(self) -> np.ndarray:
        return self.y_pred.astype(np.float64) - self.y_true

    @property
    def rmse(self) -> float:
        return compute_root_mean_square(self.errors)

    @property
    def mae(self) -> float:
        return float(np.mean(np.abs(self.errors)))

    @property
    def r2(self) -> float | None:
        """The coefficient of determination, or None if the true targets are constant."""
        if not np.ptp(self.y_true):
            return None
        relative_error = self.rmse / compute_std(self.y_true)
        return 1 - relative_error * relative_error

    def to_json(self) -> JsonObject:
        return {"rmse": self.rmse, "mae": self.mae, "r2": self.r2, "total": self.row_count}


type Scores = ClassificationScores | RegressionScores
