"""The same calls on nearkin's estimators and on scikit-learn's, with data that has no ties."""

import pickle
import subprocess
import sys
from contextlib import nullcontext
from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn import config_context
from sklearn import neighbors as sklearn_neighbors
from sklearn.cluster import DBSCAN
from sklearn.ensemble import BaggingClassifier
from sklearn.exceptions import NotFittedError
from sklearn.manifold import TSNE, Isomap
from sklearn.metrics import DistanceMetric, get_scorer
from sklearn.model_selection import GridSearchCV, cross_val_score, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks
from threadpoolctl import threadpool_limits

import nearkin.neighbors as nearkin_neighbors
from nearkin.runtime.threads import resolve_thread_count
from nearkin.search import METRIC_NAMES

ESTIMATORS = [
    name
    for name in nearkin_neighbors.__all__
    if name[0].isupper() and getattr(nearkin_neighbors, name) is not getattr(sklearn_neighbors, name, None)
]
COMMON_ESTIMATORS = [name for name in ESTIMATORS if hasattr(sklearn_neighbors, name)]
rng = np.random.default_rng(0)
X = rng.normal(size=(60, 4))
Q = rng.normal(size=(12, 4))
y = np.digitize(X[:, 0] + rng.normal(size=60), [-0.5, 0.5])
STRING_LABELS = np.array(["ant", "bee", "cat"])[y]


def assert_libraries_agree(call):
    """Assert that `call(module)` returns the same for both libraries."""
    assert_equal_results(call(nearkin_neighbors), call(sklearn_neighbors))


def assert_equal_results(actual, expected):
    assert type(actual) is type(expected)
    if sparse.issparse(expected):
        assert actual.nnz == expected.nnz
        assert_equal_results(actual.toarray(), expected.toarray())
    elif isinstance(expected, tuple | list) or (expected.dtype == object and np.ndim(expected[0])):
        for pair in zip(actual, expected, strict=True):
            assert_equal_results(*pair)
    else:
        assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
        (partial(assert_allclose, atol=1e-7) if expected.dtype.kind == "f" else assert_array_equal)(actual, expected)


@pytest.mark.parametrize("name", ESTIMATORS)
def test_scikit_learns_checks_pass(name):
    estimator = getattr(nearkin_neighbors, name)()
    estimator_checks.check_estimator(estimator, on_skip=None)
    estimator_checks.check_dataframe_column_names_consistency(name, estimator)


@pytest.mark.parametrize("name", ["KNeighborsClassifier", "KNeighborsRegressor"])
@pytest.mark.parametrize("check", ["pandas_series", "not_an_array", "list", "shape", "not_overwritten"])
def test_scikit_learns_checks_of_sample_weights_pass(name, check):
    getattr(estimator_checks, f"check_sample_weights_{check}")(name, getattr(nearkin_neighbors, name)())


@pytest.mark.parametrize("name", COMMON_ESTIMATORS)
def test_parameters_defaults_and_fitted_attributes_match(name):
    table = pd.DataFrame(X, columns=list("abcd"))
    actual = getattr(nearkin_neighbors, name)().fit(table, y)
    expected = getattr(sklearn_neighbors, name)().fit(table, y)
    assert expected.get_params().items() <= actual.get_params().items()
    for attribute in vars(expected):
        if attribute.endswith("_") and not attribute.startswith("_"):
            value = getattr(expected, attribute)
            compare = assert_allclose if np.asarray(value).dtype.kind == "f" else assert_array_equal
            compare(getattr(actual, attribute), value)


def test_star_import_provides_every_name_of_scikit_learn():
    namespace = {}
    exec("from nearkin.neighbors import *", namespace)
    assert namespace.keys() >= set(sklearn_neighbors.__all__)
    assert namespace["NearestCentroid"] is sklearn_neighbors.NearestCentroid


def test_every_metric_of_scikit_learns_is_supported():
    assert set().union(*sklearn_neighbors.VALID_METRICS.values()) <= {*METRIC_NAMES, "precomputed"}


SEARCH_PARAMS = [
    *({"algorithm": name, "leaf_size": 2} for name in ("auto", "brute", "kd_tree", "ball_tree")),
    *({"p": p} for p in (0.5, 1, 1.5, 3, np.inf)),
    *({"n_jobs": n_jobs} for n_jobs in (1, -1)),
    *({"metric": name} for name in ("l1", "l2", "cityblock", "infinity", "chebyshev", "p", "cosine", "correlation")),
    *({"metric": name} for name in ("sqeuclidean", "canberra", "nan_euclidean")),
    {"metric": "braycurtis", "algorithm": "brute"},
    {"metric_params": {"p": 3}, "p": None},
    {"metric_params": {"w": np.arange(4.0)}, "p": 3},
    {"metric": "seuclidean", "metric_params": {"V": X.var(axis=0)}},
    {"metric": "mahalanobis", "metric_params": {"V": np.cov(X.T)}},
    {"metric": "mahalanobis", "metric_params": {"VI": np.linalg.inv(np.cov(X.T))}},
    {"metric": lambda a, b, scale: scale * np.abs(a - b).sum(), "metric_params": {"scale": 2}},
    {"metric": "pyfunc", "metric_params": {"func": lambda a, b: np.abs(a - b).max()}},
]


def run_searches(module, rows, queries, **params):
    model = module.NearestNeighbors(**params).fit(rows)
    radius = model.kneighbors(queries)[0].mean()
    return [
        [model.kneighbors(batch, 3), model.radius_neighbors_graph(batch, radius, "distance")]
        for batch in (queries, None)
    ]


@pytest.mark.filterwarnings("ignore:Mind that")
@pytest.mark.parametrize("params", SEARCH_PARAMS, ids=lambda params: "-".join(str(v)[:12] for v in params.values()))
def test_each_parameter_of_the_search_gives_the_same_neighbors(params):
    if params.get("metric") == "braycurtis":
        assert_libraries_agree(lambda module: run_searches(module, abs(X), abs(Q), **params))
    else:
        assert_libraries_agree(lambda module: run_searches(module, X, Q, **params))


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine"])
@pytest.mark.parametrize(
    ("rows", "queries"),
    [(sparse.csr_matrix, sparse.csc_array), (sparse.coo_array, np.array), (np.array, sparse.csr_array)],
)
def test_sparse_and_dense_input_mix(metric, rows, queries):
    assert_libraries_agree(lambda module: run_searches(module, rows(X), queries(Q), metric=metric, algorithm="brute"))


def test_a_callable_metric_receives_sparse_rows():
    rows = sparse.csr_matrix(X[:8])
    queries = sparse.csr_matrix(Q[:2])
    assert_libraries_agree(lambda module: run_searches(module, rows, queries, metric=lambda a, b: abs(a - b).sum()))


def test_a_metric_object_gives_the_same_means():
    metric = DistanceMetric.get_metric("manhattan")
    assert_libraries_agree(
        lambda module: module.KNeighborsRegressor(metric=metric, algorithm="brute").fit(X, y).predict(Q)
    )


def test_haversine_and_precomputed_distances_give_the_same_neighbors():
    assert_libraries_agree(lambda module: run_searches(module, X[:, :2] / 3, Q[:, :2] / 3, metric="haversine"))
    assert_libraries_agree(lambda module: run_searches(module, cdist(X, X), cdist(Q, X), metric="precomputed"))


@pytest.mark.parametrize(
    "metric", ["hamming", "jaccard", "dice", "rogerstanimoto", "russellrao", "sokalmichener", "sokalsneath", "yule"]
)
def test_metrics_of_booleans_give_the_same_distances(metric):
    bits = np.random.default_rng(1).random((30, 14)) < 0.5
    assert_libraries_agree(lambda module: module.NearestNeighbors(metric=metric).fit(bits[5:]).kneighbors(bits[:5])[0])


def test_each_query_method_returns_the_same_format():
    def run_queries(module):
        model = module.NearestNeighbors(n_neighbors=3, radius=1.2).fit(X)
        with config_context(sparse_interface="sparray"):
            as_array = model.kneighbors_graph(Q, 2, "distance")
        return [
            as_array,
            model.kneighbors(Q, return_distance=False),
            model.kneighbors_graph(),
            model.radius_neighbors(Q, sort_results=True),
            model.radius_neighbors(Q, np.linspace(0, 2, 12), sort_results=True),
            [np.sort(rows) for rows in model.radius_neighbors(return_distance=False)],
            model.radius_neighbors_graph(Q),
            module.kneighbors_graph(model, 2, include_self=True),
            *(
                module.kneighbors_graph(X, 2, mode=mode, include_self="auto", p=1)
                for mode in ("distance", "connectivity")
            ),
            *(module.radius_neighbors_graph(X, 1, include_self=include_self) for include_self in (True, False)),
        ]

    assert_libraries_agree(run_queries)


@pytest.mark.parametrize("weights", ["uniform", "distance", None, lambda d: 1 / (1 + d)])
@pytest.mark.parametrize(
    "targets", [y, STRING_LABELS, np.column_stack([y, y > 0])], ids=["numbers", "strings", "two outputs"]
)
@pytest.mark.parametrize(
    ("name", "params"),
    [("KNeighborsClassifier", {"n_neighbors": 4}), ("RadiusNeighborsClassifier", {"outlier_label": "most_frequent"})],
)
def test_classifiers_give_the_same_labels_and_probabilities(name, params, targets, weights):
    def classify(module):
        model = getattr(module, name)(**params, weights=weights).fit(X, targets)
        return [model.classes_, *([model.predict(batch), model.predict_proba(batch)] for batch in (Q, X[:3], None))]

    assert_libraries_agree(classify)


@pytest.mark.filterwarnings("ignore:One or more samples")
@pytest.mark.parametrize("weights", ["uniform", "distance", lambda d: 1 / (1 + d)])
@pytest.mark.parametrize("targets", [X[:, 0], X[:, :1], X[:, :3]], ids=["1-D", "column", "three outputs"])
@pytest.mark.parametrize("name", ["KNeighborsRegressor", "RadiusNeighborsRegressor"])
def test_regressors_give_the_same_means(name, targets, weights):
    assert_libraries_agree(
        lambda module: list(map(getattr(module, name)(weights=weights).fit(X, targets).predict, (Q, X[:3], None)))
    )


@pytest.mark.parametrize("label", [1, -1, [2]])
@pytest.mark.parametrize("method", ["predict", "predict_proba"])
def test_outliers_get_the_same_label_and_warning(label, method):
    def predict_outliers(module):
        model = module.RadiusNeighborsClassifier(outlier_label=label).fit(X, y)
        with pytest.warns(UserWarning, match="not in training classes") if label == -1 else nullcontext():
            return getattr(model, method)(Q + 1)

    assert_libraries_agree(predict_outliers)


@pytest.mark.parametrize("mode", ["distance", "connectivity"])
@pytest.mark.parametrize("name", ["KNeighborsTransformer", "RadiusNeighborsTransformer"])
def test_transformers_give_the_same_graphs(name, mode):
    def transform(module):
        model = getattr(module, name)(mode=mode)
        return [model.fit_transform(X), model.transform(Q), model.get_feature_names_out()]

    assert_libraries_agree(transform)


@pytest.mark.parametrize(
    "consumer",
    [
        lambda module: DBSCAN(1.0, min_samples=3, metric="precomputed").fit_predict,
        lambda module: Isomap(n_neighbors=12, metric="precomputed", eigen_solver="dense").fit_transform,
        lambda module: (
            TSNE(perplexity=3, metric="precomputed", init="random", max_iter=250, random_state=0).fit_transform
        ),
        lambda module: lambda graph: module.KNeighborsClassifier(metric="precomputed").fit(graph, y).predict(None),
    ],
    ids=["DBSCAN", "Isomap", "t-SNE", "classifier"],
)
@pytest.mark.filterwarnings("error::sklearn.exceptions.EfficiencyWarning")
def test_other_estimators_accept_the_graph(consumer):
    with threadpool_limits(1):  # on so few rows, OpenMP's threads only wait for each other
        assert_libraries_agree(
            lambda module: consumer(module)(module.KNeighborsTransformer(n_neighbors=12).fit_transform(X))
        )


@pytest.mark.parametrize("sparse_format", ["csc", "coo", "lil", "bsr", "dia"])
def test_a_graph_keeps_its_distances_of_0_or_is_rejected(sparse_format):
    graph = nearkin_neighbors.KNeighborsTransformer().fit_transform(X[:9]).asformat(sparse_format)
    with pytest.raises(TypeError, match=sparse_format) if sparse_format in ("bsr", "dia") else nullcontext():
        rows = nearkin_neighbors.NearestNeighbors(metric="precomputed").fit(graph).kneighbors(graph, 1)[1]
        assert_array_equal(rows[:, 0], np.arange(9))


def test_meta_estimators_give_the_same_results():
    def fit_meta_estimators(module):
        pipeline = make_pipeline(StandardScaler(), module.KNeighborsClassifier())
        search = GridSearchCV(pipeline, {"kneighborsclassifier__n_neighbors": [1, 5]}, cv=2).fit(X, STRING_LABELS)
        bagging = BaggingClassifier(module.KNeighborsClassifier(), 3, random_state=0)
        return [
            search.cv_results_["mean_test_score"],
            pickle.loads(pickle.dumps(search)).predict(Q),
            bagging.fit(X, y).predict_proba(Q),
            cross_val_score(module.KNeighborsRegressor(metric="precomputed"), cdist(X, X), X[:, 0], cv=2),
        ]

    assert_libraries_agree(fit_meta_estimators)


def test_worker_processes_share_the_cores():
    grid = {"n_neighbors": [1, 5]}
    scoring = {"accuracy": "accuracy", "threads": lambda *_: resolve_thread_count(None)}
    actual = GridSearchCV(nearkin_neighbors.KNeighborsClassifier(), grid, scoring=scoring, refit=False, n_jobs=2).fit(
        X, y
    )
    expected = GridSearchCV(sklearn_neighbors.KNeighborsClassifier(), grid).fit(X, y)
    assert_array_equal(actual.cv_results_["mean_test_accuracy"], expected.cv_results_["mean_test_score"])
    assert (actual.cv_results_["mean_test_threads"] <= max(1, resolve_thread_count(None) // 2)).all()


@pytest.mark.parametrize("source_name", ["NearestNeighbors", "KDTree", "BallTree"])
@pytest.mark.parametrize("name", ["NearestNeighbors", "KNeighborsClassifier", "KNeighborsRegressor"])
def test_fit_accepts_a_fitted_estimator_or_a_tree(name, source_name):
    def fit_and_query(module):
        source = (
            module.NearestNeighbors().fit(X) if source_name == "NearestNeighbors" else getattr(module, source_name)(X)
        )
        model = getattr(module, name)().fit(source, y)
        return getattr(model, "predict", model.kneighbors)(Q)

    assert_libraries_agree(fit_and_query)


def test_sample_weights_routed_to_a_scaler_or_a_scorer_bypass_the_estimator():
    sample_weight = np.arange(1.0, len(X) + 1)

    def route_weights(module):
        scaler = StandardScaler().set_fit_request(sample_weight=True)
        pipeline = make_pipeline(scaler, module.KNeighborsClassifier()).fit(X, y, sample_weight=sample_weight)
        scorer = get_scorer("accuracy").set_score_request(sample_weight=True)
        model = module.KNeighborsClassifier()
        results = cross_validate(model, X, y, scoring=scorer, params={"sample_weight": sample_weight})
        return [pipeline.predict_proba(Q), results["test_score"]]

    with config_context(enable_metadata_routing=True):
        assert_libraries_agree(route_weights)


def test_registering_a_virtual_subclass_satisfies_isinstance_checks():
    code = """
import nearkin, sklearn.neighbors
sklearn.neighbors.KNeighborsClassifier.register(nearkin.KNeighborsClassifier)
assert isinstance(nearkin.KNeighborsClassifier(), sklearn.neighbors.KNeighborsClassifier)
"""
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0  # the registration can't be undone


def test_sample_weights_can_be_routed_through_a_pipeline():
    with config_context(enable_metadata_routing=True):
        pipeline = make_pipeline(nearkin_neighbors.KNeighborsClassifier(3).set_fit_request(sample_weight=True))
        assert pipeline.fit([[1], [2], [3]], list("AAB"), sample_weight=[1, 1, 5]).predict([[0]]) == ["B"]


INVALID_CALLS = {
    "not fitted": lambda module: module.KNeighborsClassifier().predict(Q),
    "k of 0": lambda module: module.KNeighborsClassifier(0).fit(X, y),
    "k of 0 in a query": lambda module: module.NearestNeighbors().fit(X).kneighbors(Q, 0),
    "k not an integer": lambda module: module.NearestNeighbors().fit(X).kneighbors(Q, 1.5),
    "k too large": lambda module: module.NearestNeighbors().fit(X).kneighbors(None, 60),
    "metric": lambda module: module.NearestNeighbors(metric="near").fit(X),
    "algorithm": lambda module: module.NearestNeighbors(algorithm="guess").fit(X),
    "weights": lambda module: module.KNeighborsRegressor(weights="heavy").fit(X, y),
    "radius": lambda module: module.NearestNeighbors(radius=-1).fit(X),
    "mode": lambda module: module.NearestNeighbors().fit(X).kneighbors_graph(mode="x"),
    "sorting": lambda module: (
        module.NearestNeighbors().fit(X).radius_neighbors(Q, return_distance=False, sort_results=True)
    ),
    "column count": lambda module: module.NearestNeighbors().fit(X).kneighbors(Q[:, :2]),
    "one dimension": lambda module: module.NearestNeighbors().fit(X).kneighbors(Q[0]),
    "NaN": lambda module: module.NearestNeighbors().fit(X).kneighbors(Q * np.nan),
    "text": lambda module: module.NearestNeighbors().fit([["a"]]),
    "sparse metric": lambda module: module.NearestNeighbors(metric="chebyshev").fit(sparse.csr_array(X)),
    "outlier": lambda module: module.RadiusNeighborsClassifier(0.1).fit(X, y).predict(Q),
    "outlier type": lambda module: module.RadiusNeighborsClassifier(outlier_label="none").fit(X, y),
    "outlier count": lambda module: module.RadiusNeighborsClassifier(outlier_label=[1, 2]).fit(X, y),
    "zero weights": lambda module: module.KNeighborsClassifier(weights=lambda d: 0 * d).fit(X, y).predict(Q),
    "other metric": lambda module: module.kneighbors_graph(module.NearestNeighbors().fit(X), 2, p=1),
    "keyword": lambda module: module.KNeighborsClassifier().fit(X, y, weights=y),
}


@pytest.mark.parametrize("name", INVALID_CALLS)
def test_invalid_input_raises_the_same_exception_type(name):
    with pytest.raises((ValueError, TypeError)) as expected:
        INVALID_CALLS[name](sklearn_neighbors)
    with pytest.raises((ValueError, TypeError)) as actual:
        INVALID_CALLS[name](nearkin_neighbors)
    for exception_type in (ValueError, TypeError, NotFittedError):
        assert actual.errisinstance(exception_type) or not expected.errisinstance(exception_type)
