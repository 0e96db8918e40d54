"""The preprocessing steps before a model: creating them from a config, fitting them and applying them."""

from collections import defaultdict
from itertools import takewhile
from typing import Any

import numpy as np
lazy from sklearn.pipeline import FeatureUnion, Pipeline

from nearkin.data import Schema
from nearkin.runtime.errors import InputError, format_parameter
from nearkin.workflow.models.spec import ModelConfig
from nearkin.workflow.parameters import Value
from nearkin.workflow.type_aliases import Estimator, Matrix, Rows
lazy from nearkin.data.preparation import TablePreparation
lazy from nearkin.features import LearnedMetric, Pixels, make_steps, requires_fit, requires_labels, requires_text

DEFAULT_TEXT_FEATURES = "tfidf"
TEMPERATURE_SIGNIFICANT_DIGITS = 3


def add_text_step(features: Value, schema: Schema) -> Value:
    """Prefix the default text step to a feature expression for text that does not start with one."""
    if schema.kind != "text" or (features and requires_text(str(features))):
        return features
    return f"{DEFAULT_TEXT_FEATURES},{features}" if features else DEFAULT_TEXT_FEATURES


def make_stateless_steps(features: str | None, schema: Schema) -> list[Estimator]:
    """Create the leading steps that learn nothing, and so can run once for all folds."""
    if schema.kind == "table":  # its first step is `TablePreparation`
        return []
    return list(takewhile(lambda step: not requires_fit(step), _make_feature_steps(features, schema)))


def make_trainable_steps(config: ModelConfig, schema: Schema, seed: int = 0) -> list[Estimator]:
    """Create the steps between the stateless ones and the model, which each fold must fit for itself."""
    features = config.get("features")
    if schema.kind == "table":
        steps = _make_table_steps(config, schema)
    else:
        steps = _make_feature_steps(features, schema)[len(make_stateless_steps(features, schema)) :]
        steps += _make_scaling_steps(config.get("scale"))
    if component_count := config.get("pca"):
        steps += make_steps(f"pca:{component_count}", "vectors")
    if learned_metric := find_learned_metric(steps):
        learned_metric.set_params(
            task="regression" if config.is_regression else "classification",
            input_type="table" if schema.kind == "table" else "auto",
            random_state=seed,
        )
    return steps


def _make_feature_steps(features: str | None, schema: Schema) -> list[Estimator]:
    return make_steps(features, "vectors" if schema.kind == "table" else schema.kind) if features else []


def _make_scaling_steps(scale: str | None) -> list[Estimator]:
    if scale == "standard":
        return make_steps("standardize", "vectors")
    if scale == "minmax":
        return [Pixels(), TablePreparation(scale="minmax")]
    return []


def _make_table_steps(config: ModelConfig, schema: Schema) -> list[Estimator]:
    """Create `TablePreparation`, if needed, and the feature steps. A leading text step applies to the text columns."""
    features = config.get("features", "")
    text_options: dict[str, Any] = {}
    if schema.text_columns:
        text_features = DEFAULT_TEXT_FEATURES
        if features and requires_text(features):
            text_features, _, features = features.partition(",")
        text_options = {"text_columns": schema.text_columns, "text_features": text_features}
    steps = _make_feature_steps(features, schema)
    if config.spec.accepts_raw_tables and not (steps or text_options or config.get("pca")):
        return []
    return [TablePreparation(scale=config.get("scale", "standard"), **text_options), *steps]


def set_device(steps: list[Estimator], device: str | None) -> list[Estimator]:
    """Make every pretrained step, including nested ones, run on `device` unless that is None. Return `steps`."""
    if device is not None:
        for step in steps:
            for part in (step, *step.get_params().values()):
                if getattr(part, "supports_device", False):
                    part.set_params(device=device)
    return steps


def remove_supervised_steps(steps: list[Estimator]) -> list[Estimator]:
    """Drop the steps that learn from labels, which would move a mislabeled row toward its wrong class."""
    if any(requires_labels(step) and isinstance(step, FeatureUnion) for step in steps):
        raise InputError(
            f"One of the joined parts of {format_parameter('features')} learns from the labels, and would hide "
            "wrong ones. Audit with each part separately."
        )
    return [step for step in steps if not requires_labels(step)]


def has_supervised_step(steps: list[Estimator]) -> bool:
    return any(requires_labels(step) for step in steps)


def is_flattening_only(steps: list[Estimator]) -> bool:
    """Return whether the steps leave every input value in its own column, unchanged."""
    return all(isinstance(step, Pixels) for step in steps)


def find_learned_metric(steps: list[Estimator]) -> Estimator | None:
    return next((step for step in steps if requires_labels(step) and isinstance(step, LearnedMetric)), None)


def get_learned_voting_values(steps: list[Estimator]) -> dict[str, Value]:
    """Return the k-NN hyperparameters that a fitted `LearnedMetric` chose on its validation rows."""
    learned_metric = find_learned_metric(steps)
    if learned_metric is None:
        return {}
    temperature = float(f"{learned_metric.temperature_:.{TEMPERATURE_SIGNIFICANT_DIGITS}g}")
    return {"k": int(learned_metric.n_neighbors_), "weights": "softmax", "temperature": temperature}


def compute_column_importances(steps: list[Estimator], schema: Schema) -> list[tuple[str, float]]:
    """Return the input columns' importances in a fitted `LearnedMetric` that receives them directly, descending."""
    learned_metric = find_learned_metric(steps)
    if learned_metric is None:
        return []
    preceding_step_count = steps.index(learned_metric)
    if schema.kind == "table" and preceding_step_count == 1:
        column_names = list(steps[0].get_source_columns())
    elif schema.kind == "vectors" and schema.features and preceding_step_count == 0:
        column_names = [column.name for column in schema.features]
    else:
        return []
    totals: dict[str, float] = defaultdict(float)
    for name, importance in zip(column_names, learned_metric.feature_importances_.tolist(), strict=True):
        totals[name] += importance
    return sorted(totals.items(), key=lambda item: -item[1])


def fit_transformers(
    steps: list[Estimator],
    rows: Rows,
    targets: np.ndarray | None = None,
    groups: np.ndarray | None = None,
    component_count: int | None = None,
) -> Rows:
    """Fit the steps in order, and return their output.

    `groups` keeps related rows together in the validation split of a `LearnedMetric`. `component_count` is the `pca`
    hyperparameter, whose step comes last.
    """
    learned_metric = find_learned_metric(steps)
    for step in steps:
        if component_count and step is steps[-1]:
            _validate_component_count(component_count, rows)
        fit_parameters = {"groups": groups} if step is learned_metric else {}
        rows = step.fit_transform(rows, targets, **fit_parameters)
    return rows


def _validate_component_count(component_count: int, rows: Rows) -> None:
    column_count = flatten_rows(rows).shape[1]
    if component_count > column_count:
        raise InputError(
            f"{format_parameter('pca')} must be <= {column_count:,}, the number of columns, got {component_count}."
        )


def apply_transformers(steps: list[Estimator], rows: Rows) -> Matrix:
    """Return `rows` as the model after the fitted `steps` receives them."""
    for step in steps:
        rows = step.transform(rows)
    return flatten_rows(rows)


def flatten_rows(rows: Rows) -> Matrix:
    """Reshape an array of images to a matrix. Return anything else unchanged."""
    return rows.reshape(len(rows), -1) if isinstance(rows, np.ndarray) and rows.ndim > 2 else rows


def split_pipeline(model: Estimator) -> tuple[list[Estimator], Estimator]:
    """Return a stored model's preprocessing steps and its final estimator."""
    if not isinstance(model, Pipeline):
        return [], model
    *steps, estimator = (step for _, step in model.steps if step not in (None, "passthrough"))
    return steps, estimator
