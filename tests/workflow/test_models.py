import numpy as np
import pytest
from sklearn.linear_model import Ridge
from sklearn.neighbors import NearestCentroid

from nearkin.workflow.config import DataSource, SearchSpace
from nearkin.workflow.evaluate import evaluate_models
from nearkin.workflow.models.knn_predictor import rank_classes
from nearkin.workflow.models.predictor import EstimatorPredictor, TrainingSet
from nearkin.workflow.models.registry import MODELS
from nearkin.workflow.models.spec import ModelConfig, ModelSpec
from nearkin.workflow.parameters import PREPROCESSING_PARAMETERS
from nearkin.workflow.task import load_task


@pytest.mark.parametrize("is_table", [True, False])
def test_svm_regression_equals_ridge_far_from_the_origin(is_table):
    rng = np.random.default_rng(0)
    X = rng.normal(500, 3, size=(100, 4))
    y = 2000 + X[:, 0] + rng.normal(size=100)
    config = ModelConfig(MODELS["svm"], is_regression=True).with_values({"cost": 0.1})
    predictor = config.spec.fit(config, TrainingSet(X, y, is_table=is_table))
    alpha = 0.5 / 0.1 * (1 if is_table else X.var(axis=0).sum())
    assert predictor.predict(X).labels == pytest.approx(Ridge(alpha).fit(X, y).predict(X), abs=0.01)


def test_ranked_classes_start_with_the_prediction_and_are_padded():
    neighbor_classes = np.array([[7, 2, 2, 2, 0, 1, 3, 4], [5, 5, 5, 5, 5, 5, 5, 1]])
    assert rank_classes(neighbor_classes, np.array([0, 5])).tolist() == [[0, 2, 7, 1, 3], [5, 1, -1, -1, -1]]


def test_new_model_needs_only_a_spec_and_a_registry_entry(monkeypatch):
    class CentroidSpec(ModelSpec):
        name = "centroid"
        title = "Nearest centroid"
        parameters = PREPROCESSING_PARAMETERS

        def get_default_grid(self, context):
            return {"pca": [2, 30]}

        def import_dependencies(self):
            pass

        def fit(self, config, training):
            return EstimatorPredictor(NearestCentroid().fit(training.rows, training.targets))

    monkeypatch.setitem(MODELS, "centroid", CentroidSpec())
    [evaluation] = evaluate_models(load_task(DataSource("digits"), SearchSpace(["centroid"]), 0.2))
    assert str(evaluation.model.config) == "Nearest centroid, pca 30"
    assert evaluation.scores.accuracy > 0.85 and evaluation.probabilities.shape == (359, 10)
