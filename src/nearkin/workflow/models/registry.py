"""The registry of models."""

from nearkin.workflow.models.bayes import NaiveBayesSpec
from nearkin.workflow.models.knn import KnnSpec
from nearkin.workflow.models.spec import ModelSpec
from nearkin.workflow.models.svm import LinearSvmSpec
from nearkin.workflow.models.trees import C45Spec, CartSpec, Id3Spec
from nearkin.workflow.parameters import MODEL_SECTION, Parameter, join_alternatives, make_choice_parser
from nearkin.workflow.search_options import SearchOptions
from nearkin.workflow.type_aliases import Estimator
lazy from nearkin.workflow.models.predictor import EstimatorPredictor, Predictor

MODELS: dict[str, ModelSpec] = {
    spec.name: spec for spec in (KnnSpec(), Id3Spec(), C45Spec(), CartSpec(), NaiveBayesSpec(), LinearSvmSpec())
}

PARAMETERS = {parameter.name: parameter for spec in MODELS.values() for parameter in spec.parameters}

MODEL = Parameter(
    "model",
    "NAME",
    f"{join_alternatives(MODELS)}. Default: knn.",
    MODEL_SECTION,
    make_choice_parser(list(MODELS), {alias: spec.name for spec in MODELS.values() for alias in spec.aliases}),
)


def wrap_estimator(estimator: Estimator, search: SearchOptions) -> Predictor:
    """Return a predictor for an estimator that was loaded from a model file."""
    for spec in MODELS.values():
        if predictor := spec.wrap_estimator(estimator, search):
            return predictor
    return EstimatorPredictor(estimator)
