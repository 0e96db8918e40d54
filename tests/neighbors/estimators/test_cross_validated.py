import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn import neighbors as sklearn_neighbors
from sklearn.metrics import r2_score
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    LeaveOneGroupOut,
    LeaveOneOut,
    ShuffleSplit,
    StratifiedGroupKFold,
    check_cv,
    cross_val_predict,
)
from sklearn.utils import compute_class_weight

from nearkin import InputError, KNeighborsClassifier, KNeighborsClassifierCV, KNeighborsRegressorCV

rng = np.random.default_rng(0)
X = rng.normal(size=(47, 3))
values = X[:, 0] + rng.normal(size=47)
y = np.array(["low", "mid", "high"])[np.digitize(values, [-0.5, 0.5])]
GRID = {"n_neighbors": [1, 4, 7], "weights": ["uniform", "distance"]}


def assert_same_results(model, search):
    defaults = model.cv_results_["params"][0]
    assert model.cv_results_["params"] == [defaults | params for params in search.cv_results_["params"]]
    for key in search.cv_results_:
        if key.endswith("test_score"):
            assert_allclose(model.cv_results_[key], search.cv_results_[key], err_msg=key)
    assert model.n_neighbors_ == search.best_params_["n_neighbors"]


@pytest.mark.parametrize(
    ("cv", "scoring"), [(3, None), (ShuffleSplit(2, random_state=0), None), (2, "f1_macro"), (2, "neg_log_loss")]
)
def test_classifier_scores_equal_scikit_learns_grid_search(cv, scoring):
    model = KNeighborsClassifierCV(**GRID, cv=cv, scoring=scoring).fit(X, y)
    search = GridSearchCV(sklearn_neighbors.KNeighborsClassifier(), GRID, cv=cv, scoring=scoring).fit(X, y)
    assert_same_results(model, search)
    assert_array_equal(model.predict(X + 0.3), search.predict(X + 0.3))


@pytest.mark.parametrize("cv", ["loo", LeaveOneOut()])
def test_leaving_one_out_equals_separate_fits(cv):
    grid = {"n_neighbors": [2, 5]}
    search = GridSearchCV(sklearn_neighbors.KNeighborsClassifier(), grid, cv=LeaveOneOut()).fit(X[:15], y[:15])
    assert_same_results(KNeighborsClassifierCV(**grid, cv=cv).fit(X[:15], y[:15]), search)


def test_folds_that_run_concurrently_keep_their_order():
    rng = np.random.default_rng(1)
    wide_rows = rng.normal(size=(300, 250))
    labels = rng.integers(3, size=300)
    search = GridSearchCV(sklearn_neighbors.KNeighborsClassifier(), {"n_neighbors": [3]}).fit(wide_rows, labels)
    assert_same_results(KNeighborsClassifierCV([3]).fit(wide_rows, labels), search)


def test_groups_reach_the_splitter_and_distances_may_be_precomputed():
    groups = np.arange(47) % 4
    cv = GroupKFold(2)
    search = GridSearchCV(sklearn_neighbors.KNeighborsClassifier(), GRID, cv=cv).fit(X, y, groups=groups)
    assert_same_results(KNeighborsClassifierCV(**GRID, cv=cv, metric="precomputed").fit(cdist(X, X), y, groups), search)


def test_multiple_outputs_are_scored_together():
    Y = np.column_stack([values > 0, X[:, 1] > 0])
    search = GridSearchCV(sklearn_neighbors.KNeighborsClassifier(), GRID, cv=2).fit(X, Y)
    assert_same_results(KNeighborsClassifierCV(**GRID, cv=2).fit(X, Y), search)


@pytest.mark.parametrize("include_ties", [False, True])
@pytest.mark.parametrize("cv", [3, ShuffleSplit(2, random_state=0)])
def test_scores_equal_separate_fits_on_tied_weighted_data(include_ties, cv):
    tied_rows = X.round()
    weights = 1 + np.arange(47) % 3
    options = {"weights": ["uniform", lambda d: 1 + d[:, -1:] - d], "tie_break": ["lowest", "nearest"]}
    model = KNeighborsClassifierCV([1, 2, 6], **options, cv=cv, include_ties=include_ties)
    model.fit(tied_rows, y, sample_weight=weights)
    train, test = next(check_cv(cv, y, classifier=True).split(tied_rows, y))
    for params, score in zip(model.cv_results_["params"], model.cv_results_["split0_test_score"], strict=True):
        single_model = KNeighborsClassifier(**params, include_ties=include_ties)
        assert (
            single_model.fit(tied_rows[train], y[train], sample_weight=weights[train]).score(tied_rows[test], y[test])
            == score
        )


@pytest.mark.parametrize("scoring", [None, "balanced_accuracy"])
@pytest.mark.parametrize("class_weight", ["balanced", {"low": 3}])
def test_class_weights_come_from_each_folds_training_rows(class_weight, scoring):
    def compute_weighted_accuracy(model, Q, y_true):
        weights = compute_class_weight(class_weight, classes=model.classes_, y=model.targets_of(slice(None)))
        return model.score(Q, y_true, weights[np.searchsorted(model.classes_, y_true)])

    cv = ShuffleSplit(4, test_size=0.6, random_state=0)
    search = GridSearchCV(
        KNeighborsClassifier(class_weight=class_weight), GRID, cv=cv, scoring=scoring or compute_weighted_accuracy
    )
    model = KNeighborsClassifierCV(**GRID, class_weight=class_weight, cv=cv, scoring=scoring)
    assert_same_results(model.fit(X, y), search.fit(X, y))


@pytest.mark.parametrize("scoring", [None, "neg_mean_absolute_error"])
@pytest.mark.parametrize("targets", [values, np.column_stack([values, X[:, 1]])])
def test_regressor_scores_equal_scikit_learns_grid_search(scoring, targets):
    model = KNeighborsRegressorCV(**GRID, cv=2, scoring=scoring).fit(X, targets)
    search = GridSearchCV(sklearn_neighbors.KNeighborsRegressor(), GRID, cv=2, scoring=scoring).fit(X, targets)
    assert_same_results(model, search)
    assert_allclose(model.predict(X + 0.3), search.predict(X + 0.3))


def test_the_regressor_scores_its_left_out_predictions_together():
    y_pred = cross_val_predict(sklearn_neighbors.KNeighborsRegressor(4), X[:20], values[:20], cv=LeaveOneOut())
    expected = r2_score(values[:20], y_pred)
    assert KNeighborsRegressorCV([4]).fit(X[:20], values[:20]).best_score_ == pytest.approx(expected)


def test_a_k_larger_than_a_fold_is_skipped():
    model = KNeighborsClassifierCV([40, 3], cv=2).fit(X, y)
    assert model.n_neighbors_ == 3
    assert np.isnan(model.cv_results_["mean_test_score"][0])
    with pytest.raises(InputError, match="fewer"):
        KNeighborsClassifierCV([40], cv=2).fit(X, y)


@pytest.mark.parametrize(
    "params",
    [
        {"n_neighbors": [0]},
        {"n_neighbors": []},
        {"weights": "x"},
        {"tie_break": ["x"]},
        {"temperature": [0.1, 0]},
        {"cv": "all"},
    ],
)
def test_invalid_candidates_are_rejected_by_name(params):
    with pytest.raises(InputError, match=next(iter(params))):
        KNeighborsClassifierCV(**params).fit(X, y)


@pytest.mark.parametrize("scoring", [None, "neg_log_loss"])
def test_temperatures_are_scored_as_by_separate_fits(scoring):
    grid = {"n_neighbors": [3, 9], "temperature": [0.03, 0.3, 3.0], "weights": ["softmax"]}
    model = KNeighborsClassifierCV(**grid, cv=3, scoring=scoring).fit(X, y)
    search = GridSearchCV(KNeighborsClassifier(), grid, cv=3, scoring=scoring).fit(X, y)
    assert_same_results(model, search)
    assert model.temperature_ == search.best_params_["temperature"]
    assert_array_equal(model.predict_proba(X + 0.3), search.predict_proba(X + 0.3))


@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_default_temperatures_follow_the_scale_of_the_data(scale):
    expected = KNeighborsRegressorCV([9], weights=["uniform", "softmax"]).fit(X, values).cv_results_
    actual = KNeighborsRegressorCV([9], weights=["uniform", "softmax"]).fit(X * scale, values).cv_results_
    assert actual["param_weights"].tolist() == ["uniform"] + ["softmax"] * 5
    assert_allclose(actual["param_temperature"], expected["param_temperature"] * scale)
    assert_allclose(actual["mean_test_score"], expected["mean_test_score"])


def test_tuning_the_temperature_takes_one_search(monkeypatch):
    searched_ks = []
    search_batch = KNeighborsRegressorCV._search_batch

    def record_search(self, index, k, queries):
        searched_ks.append(k)
        return search_batch(self, index, k, queries)

    monkeypatch.setattr(KNeighborsRegressorCV, "_search_batch", record_search)
    KNeighborsRegressorCV([3, 9], weights="softmax", scoring="r2").fit(X, values)
    assert searched_ks == [9]


@pytest.mark.parametrize("cv", ["loo", LeaveOneOut()])
@pytest.mark.parametrize("metric", ["euclidean", "precomputed"])
def test_leave_one_out_with_groups_leaves_each_group_out(cv, metric):
    groups = np.array(list("abcdefghi"))[np.arange(47) % 9]
    rows = cdist(X, X) if metric == "precomputed" else X
    model = KNeighborsClassifierCV([1, 4, 42], cv=cv, metric=metric).fit(rows, y, groups=groups)
    expected_scores = []
    for k in (1, 4):
        y_pred = cross_val_predict(
            sklearn_neighbors.KNeighborsClassifier(k), X, y, groups=groups, cv=LeaveOneGroupOut()
        )
        expected_scores.append(np.mean(y_pred == y))
    assert_allclose(
        model.cv_results_["mean_test_score"], [*expected_scores, np.nan]
    )  # the largest group leaves 41 rows


def test_an_integer_cv_keeps_groups_together():
    groups = np.arange(47) % 9
    search = GridSearchCV(sklearn_neighbors.KNeighborsClassifier(), GRID, cv=StratifiedGroupKFold(3)).fit(
        X, y, groups=groups
    )
    assert_same_results(KNeighborsClassifierCV(**GRID, cv=3).fit(X, y, groups), search)
    search = GridSearchCV(sklearn_neighbors.KNeighborsRegressor(), GRID, cv=GroupKFold(3)).fit(X, values, groups=groups)
    assert_same_results(KNeighborsRegressorCV(**GRID, cv=3).fit(X, values, groups), search)


def test_a_model_fitted_with_groups_accepts_rows_without_them():
    model = KNeighborsClassifierCV([1], cv="loo").fit(X, y, groups=np.arange(47) // 2)
    assert model.partial_fit([[9, 9, 9]], ["new"]).predict([[8, 8, 8]]) == ["new"]


@pytest.mark.parametrize("groups", [np.arange(5), [None] + ["a"] * 46, np.zeros(47)])
def test_unusable_groups_are_rejected(groups):
    with pytest.raises(InputError, match=r"groups|0 training rows"):
        KNeighborsClassifierCV(cv="loo").fit(X, y, groups=groups)


def test_a_scorer_that_predicts_other_rows_is_rejected():
    with pytest.raises(InputError, match="scoring"):
        KNeighborsClassifierCV([1], scoring=lambda model, Q, y_true: model.score(Q[::-1], y_true[::-1])).fit(X, y)


@pytest.mark.parametrize("scoring", [None, "accuracy"])
@pytest.mark.parametrize("group_size", [1, 4])
def test_leave_one_out_with_many_ties_needs_bounded_memory(scoring, group_size, monkeypatch):
    monkeypatch.setattr("nearkin.neighbors.estimators.batching.NEIGHBORS_PER_BATCH", 10_000)
    monkeypatch.setattr("nearkin.neighbors.estimators.folds.MAX_CACHED_NEIGHBORS", 10_000)
    row_indices = np.arange(2000)
    rows = row_indices[:, None] % 2
    labels = rows[:, 0] ^ (row_indices < 200)
    groups = row_indices // group_size if group_size > 1 else None
    model = KNeighborsClassifierCV([1, 3], cv="loo", include_ties=True, scoring=scoring)
    model.fit(rows, labels, groups)  # compiles outside the measurement
    tracemalloc.start()
    model.fit(rows, labels, groups)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert model.best_score_ == pytest.approx(0.9)
    assert peak_bytes < 2000 * 1000 * 16 / 2
