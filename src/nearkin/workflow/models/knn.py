"""The k-NN model's hyperparameters, and its cross-validation with one search for every way of voting."""

import math
from collections.abc import Iterator, Sequence
from importlib import import_module
from typing import override

from nearkin.runtime.errors import InputError, format_parameter
from nearkin.workflow.models.spec import GridContext, ModelConfig, ModelSpec, group_configs
from nearkin.workflow.parameters import (
    CLASS_WEIGHT,
    POSITIVE_INTEGER,
    POSITIVE_NUMBER,
    PREPROCESSING_PARAMETERS,
    Grid,
    Parameter,
    Value,
    make_choice_parser,
    make_number_parser,
)
from nearkin.workflow.search_options import SearchOptions
from nearkin.workflow.type_aliases import Estimator
lazy from nearkin.neighbors.scoring import suggest_temperatures
lazy from nearkin.workflow.models.knn_predictor import KnnPredictor, StoredKnnPredictor, make_voting_params
lazy from nearkin.workflow.models.predictor import Prediction, Predictor, TrainingSet, ValidationSet

SECTION = "Neighbors"
METRIC_PARSER = make_choice_parser(
    ["euclidean", "manhattan", "cosine", "chebyshev", "minkowski", "correlation", "hamming", "inner_product"],
    aliases={"l2": "euclidean", "l1": "manhattan", "cityblock": "manhattan"},
)
DISTANCE_PARAMETERS = (
    Parameter("metric", "NAME", f"{METRIC_PARSER.description}.", SECTION, METRIC_PARSER),
    Parameter(
        "p",
        "P",
        "The power of the Minkowski metric.",
        SECTION,
        make_number_parser(float, "a number >= 1", lambda value: 1 <= value < math.inf),
    ),
)
VOTING_PARAMETERS = (
    Parameter(
        "k",
        "N|auto",
        "The number of neighbors. Default: auto, by cross-validation.",
        SECTION,
        POSITIVE_INTEGER,
        allows_auto=True,
        is_sorted=True,
    ),
    Parameter(
        "weights",
        "NAME",
        "uniform, distance or softmax.",
        SECTION,
        make_choice_parser(["uniform", "distance", "softmax"]),
    ),
    Parameter(
        "temperature",
        "T|auto",
        "A softmax vote weighs exp(-distance / T). Default: auto.",
        SECTION,
        POSITIVE_NUMBER,
        allows_auto=True,
    ),
    Parameter(
        "tie_break",
        "NAME",
        "A tied vote goes to the lowest label, or to the nearest class.",
        SECTION,
        make_choice_parser(["lowest", "nearest"]),
    ),
)
VOTING_PARAMETER_NAMES = tuple(parameter.name for parameter in VOTING_PARAMETERS)
DEFAULT_K_VALUES = (1, 3, 5, 7, 9, 11, 15, 21, 31)


class KnnSpec(ModelSpec):
    name = "knn"
    title = "k-NN"
    aliases = ("k-nn",)
    parameters = (*PREPROCESSING_PARAMETERS, *DISTANCE_PARAMETERS, *VOTING_PARAMETERS, CLASS_WEIGHT)
    supports_regression = True
    accepts_sparse = True
    is_instance_based = True

    @override
    def get_default_grid(self, context: GridContext) -> Grid:
        is_plain_text = context.is_text and not context.has_learned_metric
        grid: dict[str, Sequence[Value]] = {"metric": ["cosine" if is_plain_text else "euclidean"]}
        if not context.has_learned_metric:  # a learned metric chooses k and the vote on its own validation rows
            grid["k"] = [k for k in DEFAULT_K_VALUES if k == 1 or k <= context.row_count / 2]
            if context.tune:
                grid |= {"weights": ["uniform", "distance", "softmax"], "tie_break": ["lowest", "nearest"]}
            if context.tune and not context.is_text:
                grid["metric"] = ["euclidean", "manhattan", "cosine"]
        return grid | _get_implied_values(context.user_grid)

    @override
    def import_dependencies(self) -> None:
        import_module("nearkin.search")
        import_module("nearkin.workflow.models.knn_predictor")

    @override
    def normalize_config(self, config: ModelConfig) -> ModelConfig:
        if config.get("metric") != "minkowski":
            config = config.without("p")
        if config.get("weights") != "softmax":
            config = config.without("temperature")
        if config.is_regression or config.get("weights") == "softmax":
            config = config.without("tie_break")
        return config

    @override
    def requires_validation(self, config: ModelConfig) -> bool:
        return config.get("weights") == "softmax" and config.get("temperature") is None

    @override
    def fit(self, config: ModelConfig, training: TrainingSet) -> Predictor:
        row_count = len(training.targets)
        if config.get("k", 1) > row_count:
            raise InputError(
                f"{format_parameter('k')} must be <= {row_count:,}, the number of training rows, got {config.get('k')}."
            )
        return KnnPredictor(config, training)

    @override
    def predict_fold(
        self, configs: Sequence[ModelConfig], training: TrainingSet, validation: ValidationSet
    ) -> Iterator[tuple[ModelConfig, Prediction]]:
        """Search once for the largest k: the neighbors for every smaller k are a prefix of the result."""
        for group in group_configs(configs, lambda config: config.without(*VOTING_PARAMETER_NAMES)):
            predictor = KnnPredictor(group[0], training)
            max_k = max(config.with_defaults(training.default_values).get("k") for config in group)
            neighbors = predictor.search(validation.rows, max_k, validation.groups)
            if any(map(self.requires_validation, group)):
                group = self._fill_temperatures(group, suggest_temperatures(neighbors))
            grid = [make_voting_params(config.with_defaults(training.default_values)) for config in group]
            yield from zip(group, predictor.vote_grid(neighbors, grid, validation.needs_probabilities), strict=True)

    def _fill_temperatures(self, configs: list[ModelConfig], temperatures: Sequence[float]) -> list[ModelConfig]:
        """Replace each softmax config that has no temperature by one config for each of `temperatures`."""
        filled_configs = []
        for config in configs:
            if self.requires_validation(config):
                filled_configs += [config.with_values({"temperature": value}) for value in temperatures]
            else:
                filled_configs.append(config)
        return filled_configs

    @override
    def wrap_estimator(self, estimator: Estimator, search: SearchOptions) -> Predictor | None:
        return StoredKnnPredictor(estimator, search) if hasattr(estimator, "vote") else None


def _get_implied_values(user_grid: Grid) -> dict[str, Sequence[Value]]:
    """Return the metric that `p` implies and the weights that `temperature` implies."""
    implied_values: dict[str, Sequence[Value]] = {}
    for name, parent_name, parent_value in (("p", "metric", "minkowski"), ("temperature", "weights", "softmax")):
        if name not in user_grid:
            continue
        if parent_value not in user_grid.get(parent_name, [parent_value]):
            raise InputError(
                f"{format_parameter(name)} applies only to {format_parameter(parent_name, parent_value)}. "
                "Omit one of the two."
            )
        implied_values[parent_name] = [parent_value]
    return implied_values
