"""Expanding a search space into the configs to compare."""

import math
from collections.abc import Iterator, Sequence
from itertools import product

from nearkin.data import Dataset, Schema
from nearkin.runtime.errors import InputError, format_parameter
from nearkin.workflow.config import SearchSpace
from nearkin.workflow.models.pipeline import (
    add_text_step,
    find_learned_metric,
    fit_transformers,
    flatten_rows,
    make_stateless_steps,
    make_trainable_steps,
)
from nearkin.workflow.models.registry import MODELS
from nearkin.workflow.models.spec import GridContext, ModelConfig, ModelSpec
from nearkin.workflow.parameters import Grid, Value, join_alternatives
lazy from nearkin.features import get_candidate_features

LEARNED_FEATURES = "learned"
MIN_LEARNED_METRIC_ROWS = 200
MIN_EMBEDDING_COLUMNS = 32

PCA_SIZES = (2, 5, 10, 20, 50, 100)
TUNED_PCA_SIZE_COUNT = 2
MAX_PCA_COLUMN_FRACTION = 0.75
MIN_ROWS_PER_COMPONENT = 4


def build_candidates(specs: Sequence[ModelSpec], space: SearchSpace, train: Dataset) -> list[ModelConfig]:
    """Return every distinct combination of the user's values and, for other hyperparameters, the default values."""
    return list(dict.fromkeys(config for spec in specs for config in _iterate_configs(spec, space, train)))


def get_default_learned_config(spec: ModelSpec, space: SearchSpace, train: Dataset) -> ModelConfig | None:
    """Return the config with a learned metric that is tried first on tables and text if the user gave no settings."""
    has_settings = space.values or space.tune or space.scoring
    is_table_or_text = train.kind != "images" and train.schema.features
    if has_settings or not (is_table_or_text and spec.is_instance_based and len(train) >= MIN_LEARNED_METRIC_ROWS):
        return None
    return next(_iterate_feature_configs(spec, LEARNED_FEATURES, space, train))


def _iterate_configs(spec: ModelSpec, space: SearchSpace, train: Dataset) -> Iterator[ModelConfig]:
    if space.is_regression and not spec.supports_regression:
        regressor_names = join_alternatives(other.name for other in MODELS.values() if other.supports_regression)
        raise InputError(
            f"{spec.title} does not support regression. "
            f"Pass {format_parameter('model')} {regressor_names}, or {format_parameter('regression', False)}."
        )
    for features in space.values.get("features") or _get_default_features(spec, space, train):
        yield from _iterate_feature_configs(spec, features, space, train)


def _iterate_feature_configs(
    spec: ModelSpec, features: Value, space: SearchSpace, train: Dataset
) -> Iterator[ModelConfig]:
    base_config = ModelConfig(spec, bool(space.is_regression))
    base_config = base_config.with_values({"features": add_text_step(features, train.schema)})
    has_learned_metric = features is not None and uses_learned_metric(base_config, train.schema)
    context = GridContext(
        tune=space.tune,
        is_regression=base_config.is_regression,
        row_count=len(train),
        is_text=train.kind == "text",
        has_learned_metric=has_learned_metric,
        user_grid=space.values,
    )
    grid = dict(spec.get_default_grid(context))
    if space.tune and spec.is_instance_based and not has_learned_metric:
        grid |= _get_preprocessing_grid(base_config, train)
    grid |= space.values
    names = [name for name in spec.parameter_names if name in grid and name != "features"]
    for values in product(*(grid[name] for name in names)):
        yield base_config.with_values(dict(zip(names, values, strict=True)))


def uses_learned_metric(config: ModelConfig, schema: Schema) -> bool:
    return find_learned_metric(make_trainable_steps(config, schema)) is not None


def _get_default_features(spec: ModelSpec, space: SearchSpace, train: Dataset) -> Sequence[Value]:
    if not space.tune:
        return [None]
    if train.kind == "images":
        return get_candidate_features(train.schema.shape, len(train))
    is_suitable = bool(train.schema.features) or math.prod(train.schema.shape) >= MIN_EMBEDDING_COLUMNS
    fixes_distance = "metric" in space.values or "p" in space.values
    if spec.is_instance_based and is_suitable and not fixes_distance and len(train) >= MIN_LEARNED_METRIC_ROWS:
        return [None, LEARNED_FEATURES]
    return [None]


def _get_preprocessing_grid(config: ModelConfig, train: Dataset) -> Grid:
    """Return the PCA sizes and scalings to tune, which matter for a model that depends on distances."""
    grid: dict[str, Sequence[Value]] = {"pca": [None, *_get_pca_sizes(config, train)]}
    if train.kind == "table" and any(column.role == "number" for column in train.schema.columns):
        grid["scale"] = ["standard", "minmax", "none"]
    return grid


def _get_pca_sizes(config: ModelConfig, train: Dataset) -> Sequence[int]:
    """Return the largest default sizes that reduce the width substantially; none after trainable features."""
    features = config.get("features")
    if features and make_trainable_steps(config, train.schema):
        return []
    if train.kind == "table":
        column_count = len(train.schema.features)
    else:
        first_row = fit_transformers(make_stateless_steps(features, train.schema), train.take(slice(1)).X)
        column_count = flatten_rows(first_row).shape[1]
    max_size = min(MAX_PCA_COLUMN_FRACTION * column_count, len(train) / MIN_ROWS_PER_COMPONENT)
    return [size for size in PCA_SIZES if size <= max_size][-TUNED_PCA_SIZE_COUNT:]
