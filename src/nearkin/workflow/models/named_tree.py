"""A fitted decision tree, presented with the data set's names for columns and classes."""

from dataclasses import dataclass
from typing import Literal, Self

import numpy as np

from nearkin.data import Dataset, Schema
from nearkin.runtime.errors import InputError, format_parameter
from nearkin.workflow.models.pipeline import apply_transformers, is_flattening_only
from nearkin.workflow.naming import get_class_name
from nearkin.workflow.type_aliases import Estimator, Matrix
lazy from nearkin.trees import Box, SplitTable

type TreeFormat = Literal["text", "rules", "dot"]


@dataclass(frozen=True, eq=False)
class NamedTree:
    """A tree estimator, the preprocessing steps before it, and the schema of their input."""

    estimator: Estimator
    steps: list[Estimator]
    schema: Schema

    @classmethod
    def from_estimator(cls, estimator: Estimator, steps: list[Estimator], schema: Schema) -> Self | None:
        """Return None if `estimator` is not a tree."""
        return cls(estimator, steps, schema) if hasattr(estimator, "export_text") else None

    @property
    def class_names(self) -> list[str] | None:
        classes = getattr(self.estimator, "classes_", None)
        return None if classes is None else [get_class_name(label, self.schema) for label in classes]

    @property
    def feature_names(self) -> list[str]:
        if hasattr(self.estimator, "feature_names_in_"):
            return list(self.estimator.feature_names_in_)
        feature_count = self.estimator.n_features_in_
        if not is_flattening_only(self.steps):
            return [f"feature {index}" for index in range(feature_count)]
        if len(self.schema.features) == feature_count:
            return [column.name for column in self.schema.features]
        if self.schema.kind == "images":
            return [f"pixel[{', '.join(map(str, position))}]" for position in np.ndindex(self.schema.shape)]
        return [f"column {index}" for index in range(feature_count)]

    @property
    def _name_arguments(self) -> dict[str, list[str] | None]:
        return {"feature_names": self.feature_names, "class_names": self.class_names}

    def export(self, output_format: TreeFormat = "text", depth: int | None = None, numbered: bool = False) -> str:
        if output_format == "rules":
            return self.estimator.export_rules(**self._name_arguments)
        if output_format == "dot":
            return self.estimator.export_graphviz(max_depth=depth, **self._name_arguments)
        return self.estimator.export_text(max_depth=depth, node_numbers=numbered, **self._name_arguments)

    def compute_layout(self, max_leaves: int) -> list[Box]:
        return self.estimator.layout(max_leaves=max_leaves, **self._name_arguments)

    def get_paths(self, rows: Matrix) -> list[list[str]]:
        """Return, for each preprocessed row, the conditions on the path to its leaf."""
        return [explanation.steps for explanation in self.estimator.explain(rows, **self._name_arguments)]

    def get_importances(self) -> list[tuple[str, float]]:
        """Return the columns that the tree uses with their importances, in descending order."""
        importances = zip(self.feature_names, self.estimator.feature_importances_.tolist(), strict=True)
        return sorted((pair for pair in importances if pair[1] > 0), key=lambda pair: -pair[1])

    def compute_gains(self, train: Dataset, node: int = 0) -> SplitTable:
        """Compute the gain of a split on each column, for the training rows that reach `node`."""
        if self.class_names is None:
            raise InputError(
                "Entropy and information gain are defined only for classification. "
                f"Omit {format_parameter('gains')}, or pass {format_parameter('regression', False)}."
            )
        rows = apply_transformers(self.steps, train.X)
        return self.estimator.split_table(rows, train.y, node=node, **self._name_arguments)
