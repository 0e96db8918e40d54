"""Targets in the form that training uses."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from nearkin.base.targets import ClassTargets, RegressionTargets


@dataclass(frozen=True)
class Targets:
    """Class indices or standardized regression targets, and each row's group.

    Rows of one group, such as duplicates or one subject's rows, never vote for each other in training or validation.
    """

    values: np.ndarray
    groups: np.ndarray
    class_count: int  # 0 in regression

    @classmethod
    def from_labels(cls, y: np.ndarray, groups: np.ndarray, *, is_regression: bool) -> Self:
        if not is_regression:
            labels = ClassTargets.from_array(y)
            return cls(labels.codes[0].astype(np.int32), groups, len(labels.classes[0]))
        values = RegressionTargets.from_array(y).values[:, 0]
        values = values / (np.abs(values).max() or 1.0)  # squares of raw targets might overflow
        return cls(((values - values.mean()) / (values.std() or 1.0)).astype(np.float32), groups, 0)

    @property
    def is_regression(self) -> bool:
        return self.class_count == 0

    def select_rows(self, row_indices: np.ndarray) -> Self:
        return replace(self, values=self.values[row_indices], groups=self.groups[row_indices])
