"""The decision trees: ID3, C4.5 and CART."""

from abc import abstractmethod
from typing import override

from nearkin.runtime.errors import InputError, format_parameter
from nearkin.workflow.models.spec import GridContext, ModelConfig, ModelSpec
from nearkin.workflow.parameters import (
    CLASS_WEIGHT,
    FEATURES,
    NON_NEGATIVE_NUMBER,
    OPTIONAL_POSITIVE_INTEGER,
    PCA,
    POSITIVE_INTEGER,
    Grid,
    Parameter,
    Value,
    make_choice_parser,
    make_number_parser,
)
from nearkin.workflow.type_aliases import Estimator
lazy from nearkin.trees import C45Classifier, CARTClassifier, CARTRegressor, ID3Classifier
lazy from nearkin.workflow.models.class_weights import compute_sample_weights
lazy from nearkin.workflow.models.predictor import EstimatorPredictor, Predictor, TrainingSet

SECTION = "Trees"
PRUNING_PARSER = make_choice_parser(
    ["off", "collapse", "early-stopping", "reduced-error", "error-based"], aliases={"none": "off"}
)
TREE_PARAMETERS = (
    FEATURES,
    PCA,
    Parameter("max_depth", "N", "The maximum number of splits on a path.", SECTION, OPTIONAL_POSITIVE_INTEGER),
    Parameter("min_leaf", "N", "The minimum row count in two branches of a split.", SECTION, POSITIVE_INTEGER),
    Parameter("min_gain", "X", "The minimum gain of a split.", SECTION, NON_NEGATIVE_NUMBER),
    Parameter("pruning", "NAME", f"{PRUNING_PARSER.description}.", SECTION, PRUNING_PARSER),
)
CONFIDENCE = Parameter(
    "confidence",
    "X",
    "C4.5's confidence level. Below 0.25, it prunes more.",
    SECTION,
    make_number_parser(float, "a number > 0 and <= 0.5", lambda value: 0 < value <= 0.5),
)
CCP_ALPHA = Parameter("ccp_alpha", "X", "The cost of a leaf in CART's pruning.", SECTION, NON_NEGATIVE_NUMBER)


class TreeSpec(ModelSpec):
    """What the three trees share."""

    accepts_raw_tables = True
    supports_error_based_pruning = False

    @abstractmethod
    def get_estimator_class(self, is_regression: bool) -> type[Estimator]: ...

    @override
    def import_dependencies(self) -> None:
        self.get_estimator_class(is_regression=False)

    @override
    def normalize_config(self, config: ModelConfig) -> ModelConfig:
        if config.get("pruning") == "error-based" and not self.supports_error_based_pruning:
            raise InputError(
                f"{format_parameter('pruning', 'error-based')} applies only to C4.5. "
                f"Pass {format_parameter('model', 'c45')}, or {format_parameter('pruning', 'reduced-error')}."
            )
        return config

    @override
    def fit(self, config: ModelConfig, training: TrainingSet) -> Predictor:
        parameters = config.select_values(
            max_depth="max_depth",
            min_samples_leaf="min_leaf",
            min_gain="min_gain",
            confidence="confidence",
            ccp_alpha="ccp_alpha",
        )
        if pruning := config.get("pruning"):
            parameters["pruning"] = None if pruning == "off" else pruning.replace("-", "_")
        estimator = self.get_estimator_class(config.is_regression)(random_state=training.seed, **parameters)
        sample_weights = compute_sample_weights(config.get("class_weight"), training.targets)
        return EstimatorPredictor(estimator.fit(training.rows, training.targets, sample_weights))

    @override
    def describe_fit(self, config: ModelConfig, predictor: Predictor) -> list[str]:
        if config.get("pruning") not in ("reduced-error", "early-stopping"):
            return []
        return [f"Held out {predictor.estimator.validation_fraction:.0%} of the training rows to prune the tree."]


class Id3Spec(TreeSpec):
    name = "id3"
    title = "ID3"
    parameters = (*TREE_PARAMETERS, CLASS_WEIGHT)

    @override
    def get_estimator_class(self, is_regression: bool) -> type[Estimator]:
        return ID3Classifier

    @override
    def get_default_grid(self, context: GridContext) -> Grid:
        return {"max_depth": [2, 4, 8, None], "min_leaf": [1, 5, 20]} if context.tune else {}


class C45Spec(TreeSpec):
    name = "c45"
    title = "C4.5"
    aliases = ("c4.5",)
    parameters = (*TREE_PARAMETERS, CONFIDENCE, CLASS_WEIGHT)
    supports_error_based_pruning = True

    @override
    def get_estimator_class(self, is_regression: bool) -> type[Estimator]:
        return C45Classifier

    @override
    def get_default_grid(self, context: GridContext) -> Grid:
        return {"confidence": [0.25, 0.1, 0.01, 0.5], "min_leaf": [2, 5, 20]} if context.tune else {}


class CartSpec(TreeSpec):
    name = "cart"
    title = "CART"
    parameters = (*TREE_PARAMETERS, CCP_ALPHA, CLASS_WEIGHT)
    supports_regression = True

    @override
    def get_estimator_class(self, is_regression: bool) -> type[Estimator]:
        return CARTRegressor if is_regression else CARTClassifier

    @override
    def get_default_grid(self, context: GridContext) -> Grid:
        if not context.tune:
            return {}
        grid: dict[str, list[Value]] = {"max_depth": [2, 4, 6, 10, None], "min_leaf": [1, 5, 20]}
        if not context.is_regression:  # in regression, ccp_alpha has the squared unit of the target
            grid["ccp_alpha"] = [0.0, 0.001, 0.01]
        return grid
