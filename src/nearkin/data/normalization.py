"""The input normalization of a loaded model.

A model's first step calls its `input_normalizer_` on each query, through `base.validation.normalize_input`. The
attribute is never stored, and fitting the step again removes it.
"""

from dataclasses import dataclass
from typing import Any

from nearkin.data.schema import Schema
lazy from nearkin.data.tables.normalization import normalize_dataframe
lazy from nearkin.features import Pixels

INPUT_STEP_NAME = "normalize_input"


@dataclass(frozen=True)
class InputNormalizer:
    """Converts a DataFrame to the columns, categories and units of `schema`. Other input is returned unchanged."""

    schema: Schema

    def __call__(self, X: Any) -> Any:
        return normalize_dataframe(X, self.schema) if is_dataframe(X) else X


def is_dataframe(value: object) -> bool:
    """Return whether `value` is a table in memory: a pandas or Polars DataFrame, or an Arrow table."""
    return hasattr(value, "columns") and hasattr(value, "__arrow_c_stream__")


def attach_input_normalizer(model: Any, schema: Schema) -> None:
    """Make `model` normalize DataFrames, if it was fitted on the table that `schema` describes."""
    if not schema.features:
        return
    if hasattr(model, "steps"):
        first_step = next(step for _, step in model.steps if hasattr(step, "fit"))
        if schema.kind == "vectors" and _ignores_column_names(first_step):
            first_step = Pixels()  # the identity on vectors, in front of a scikit-learn step
            model.steps = [(INPUT_STEP_NAME, first_step), *model.steps]
        attach_input_normalizer(first_step, schema)
    elif hasattr(model, "transformer_list"):
        for _, part in model.transformer_list:
            if hasattr(part, "fit"):
                attach_input_normalizer(part, schema)
    elif hasattr(model, "export_state") and _has_schema_columns(model, schema):
        model.input_normalizer_ = InputNormalizer(schema)


def _ignores_column_names(step: Any) -> bool:
    """Return whether `step` is a scikit-learn estimator that was fitted on unnamed columns."""
    return not any(hasattr(step, name) for name in ("export_state", "steps", "transformer_list", "feature_names_in_"))


def _has_schema_columns(step: Any, schema: Schema) -> bool:
    """Return False for a step that was fitted on an edited copy of the table, but saved with its schema."""
    if schema.kind != "table":
        return True
    names = getattr(step, "columns_", getattr(step, "feature_names_in_", None))
    return names is not None and list(names) == [column.name for column in schema.features]
