"""Gaussian naive Bayes, by scikit-learn's `GaussianNB`."""

from importlib import import_module
from typing import override

lazy import numpy as np
lazy from sklearn.naive_bayes import GaussianNB

from nearkin.workflow.models.spec import GridContext, ModelConfig, ModelSpec
from nearkin.workflow.parameters import CLASS_WEIGHT, POSITIVE_NUMBER, PREPROCESSING_PARAMETERS, Grid, Parameter
lazy from nearkin.workflow.models.predictor import EstimatorPredictor, Predictor, TrainingSet

SMOOTHING = Parameter(
    "smoothing",
    "X",
    "The fraction of the largest variance that naive Bayes adds to each.",
    "Baselines",
    POSITIVE_NUMBER,
)
SMOOTHING_VALUES = (0.01, 0.1, 1.0, 1e-4, 1e-9)


class NaiveBayesSpec(ModelSpec):
    name = "bayes"
    title = "Naive Bayes"
    parameters = (*PREPROCESSING_PARAMETERS, SMOOTHING, CLASS_WEIGHT)

    @override
    def get_default_grid(self, context: GridContext) -> Grid:
        return {"smoothing": SMOOTHING_VALUES if context.tune else SMOOTHING_VALUES[:1]}

    @override
    def import_dependencies(self) -> None:
        import_module("sklearn.naive_bayes")

    @override
    def fit(self, config: ModelConfig, training: TrainingSet) -> Predictor:
        priors = None
        if config.get("class_weight") == "balanced":
            class_count = len(np.unique(training.targets))
            priors = np.full(class_count, 1 / class_count)
        estimator = GaussianNB(priors=priors, var_smoothing=config.get("smoothing"))
        return EstimatorPredictor(estimator.fit(training.rows, training.targets))
