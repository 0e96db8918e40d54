"""The linear SVM, with the squared hinge loss in classification and the squared error in regression."""

from importlib import import_module
from typing import override

lazy import numpy as np
lazy from sklearn.svm import LinearSVR

from nearkin.workflow.models.spec import GridContext, ModelConfig, ModelSpec
from nearkin.workflow.parameters import CLASS_WEIGHT, POSITIVE_NUMBER, PREPROCESSING_PARAMETERS, Grid, Parameter
from nearkin.workflow.type_aliases import Estimator, Matrix
lazy from nearkin.svm import LinearSVM
lazy from nearkin.workflow.background import run_in_background
lazy from nearkin.workflow.models.predictor import EstimatorPredictor, Predictor, TrainingSet

COST = Parameter("cost", "C", "The SVM's penalty for an error.", "Baselines", POSITIVE_NUMBER)
COST_VALUES = (1.0, 0.1, 0.01, 10.0)


class LinearSvmSpec(ModelSpec):
    name = "svm"
    title = "Linear SVM"
    parameters = (*PREPROCESSING_PARAMETERS, COST, CLASS_WEIGHT)
    supports_regression = True
    accepts_sparse = True

    @override
    def get_default_grid(self, context: GridContext) -> Grid:
        return {"cost": COST_VALUES if context.tune else COST_VALUES[:1]}

    @override
    def import_dependencies(self) -> None:
        import_module("nearkin.svm")

    @override
    def fit(self, config: ModelConfig, training: TrainingSet) -> Predictor:
        normalize = not training.is_table  # a table's columns are already scaled
        if config.is_regression:
            return EstimatorPredictor(_fit_regressor(training.rows, training.targets, config.get("cost"), normalize))
        classifier = LinearSVM(config.get("cost"), normalize=normalize, class_weight=config.get("class_weight"))
        return EstimatorPredictor(classifier.fit(training.rows, training.targets))


def _fit_regressor(rows: Matrix, targets: np.ndarray, cost: float, normalize: bool) -> Estimator:
    """Fit `LinearSVR` with squared errors and no margin, which is ridge regression.

    liblinear penalizes the intercept, so this fits centered data and then corrects the intercept.
    """
    mean = np.zeros(rows.shape[1])
    if isinstance(rows, np.ndarray):
        mean = rows.mean(axis=0, dtype=np.float64)
        rows = rows - mean
        if normalize:
            cost /= float(np.vdot(rows, rows)) / len(rows) or 1.0
    regressor = LinearSVR(C=cost, loss="squared_epsilon_insensitive", dual=False)
    # liblinear does not return to Python while it runs, so on the main thread it would block Ctrl-C.
    run_in_background(regressor.fit, rows, targets - targets.mean())()
    regressor.intercept_ += targets.mean() - regressor.coef_ @ mean
    return regressor
