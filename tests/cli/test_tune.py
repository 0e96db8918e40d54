import shlex
from pathlib import Path

import numpy as np
import pytest
from sklearn.decomposition import PCA
from sklearn.model_selection import PredefinedSplit, cross_val_score
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from support.commands import get_error_line, run_command, write_images

import nearkin
from nearkin.workflow.model_selection import grid_search
from nearkin.workflow.model_selection.splitting import SplitKeys, assign_stratified_folds
from nearkin.workflow.models import knn_predictor


def make_splitter(y, fold_count, is_regression=False):
    return PredefinedSplit(assign_stratified_folds(SplitKeys(y, is_regression, np.arange(len(y))), fold_count, seed=0))


def get_reference_weights(trial):
    if trial["weights"] != "softmax":
        return trial["weights"]
    return lambda distances: np.exp((distances[:, :1] - distances) / trial["temperature"])


def test_scores_equal_separate_fits_with_every_step_refitted_in_each_fold(blobs):
    X, y, *_ = blobs
    options = ("--scale", "standard", "--pca", "2,4", "-k", "6", "--tie-break", "lowest", "--folds", 4)
    trials = run_command("tune", "blobs.npz", *options, "--json").json["trials"]
    temperature_count = 5
    assert len(trials) == 2 * 3 * (2 + temperature_count)
    for trial in trials:
        classifier = KNeighborsClassifier(trial["k"], weights=get_reference_weights(trial), metric=trial["metric"])
        model = make_pipeline(StandardScaler(), PCA(trial["pca"]), classifier)
        expected = cross_val_score(model, X, y, cv=make_splitter(y, 4))
        assert trial["folds"] == pytest.approx(expected)
        assert (trial["mean"], trial["spread"]) == pytest.approx((expected.mean(), expected.std()))


@pytest.mark.parametrize("scoring", ["balanced_accuracy", "precision", "recall", "f1", "roc_auc", "mae", "r2"])
def test_scoring_equals_scikit_learn_and_ranks_the_trials(blobs, scoring):
    X, y, *_ = blobs
    is_regression = scoring in ("mae", "r2")
    y = X.sum(axis=1) if is_regression else (y == 0).astype(int)
    np.savez("rows.npz", X=X, y=y)
    options = ("-k", "1,5,15", "--weights", "uniform", "--metric", "euclidean", "--pca", "none", "--features", "none")
    trials = run_command("tune", "rows.npz", *options, "--scoring", scoring, "--folds", 4, "--json").json["trials"]
    estimator_class = KNeighborsRegressor if is_regression else KNeighborsClassifier
    reference_scoring, sign = ("neg_mean_absolute_error", -1) if scoring == "mae" else (scoring, 1)
    splitter = make_splitter(y, 4, is_regression)
    expected = [
        cross_val_score(estimator_class(trial["k"]), X, y, cv=splitter, scoring=reference_scoring).mean()
        for trial in trials
    ]
    assert [sign * trial["mean"] for trial in trials] == pytest.approx(expected)
    assert expected == sorted(expected, reverse=True)


def test_one_index_serves_every_way_of_voting(blobs, monkeypatch):
    calls = []
    build_index = knn_predictor.build_index
    monkeypatch.setattr(knn_predictor, "build_index", lambda *arguments: calls.append(1) or build_index(*arguments))
    trials = run_command("tune", "blobs.npz", "--pca", "none", "--folds", 5, "--json").json["trials"]
    assert (len(trials), len(calls)) == (3 * 9 * (2 * 2 + 5), 3 * 5)


def test_table_is_tried_with_every_hyperparameter(iris):
    trials = run_command("tune", *iris, "--json").json["trials"]
    for name in ("k", "weights", "temperature", "tie_break", "metric", "scale", "pca"):
        assert len({trial.get(name) for trial in trials}) > 1


@pytest.mark.parametrize("options", [[], ["--weights", "softmax"]])
def test_printed_options_fit_the_saved_winner(iris, options):
    output = run_command("tune", *iris, *options, "--folds", 3, "-o", "tuned.nearkin").stdout
    assert "±" in output
    run_command("fit", *iris, *shlex.split(output.splitlines()[-1].removeprefix("Best:")), "-o", "fitted.nearkin")
    assert Path("tuned.nearkin").read_bytes() == Path("fitted.nearkin").read_bytes()


def test_saved_model_has_the_best_features():
    write_images(Path("fruit"), ["lime", "plum", "quince"], 8)
    options = ("--features", "binary", "--features", "color", "--pca", "none", "--metric", "euclidean")
    result = run_command("tune", "fruit", *options, "-o", "fruit.nearkin", "--json").json
    assert {trial["features"] for trial in result["trials"]} == {"binary", "color"}
    steps = nearkin.features.make_steps(result["best"]["features"])
    assert isinstance(nearkin.load("fruit.nearkin")[0], type(steps[0]))


def test_lowest_error_wins_in_regression(blobs):
    X, *_ = blobs
    np.savez("sums.npz", X=X, y=X.sum(1))
    result = run_command("tune", "sums.npz", "--model", "knn,svm", "--json").json
    assert result["best"]["mean"] == min(trial["mean"] for trial in result["trials"])
    assert result["best"]["model"] == "svm"  # the target is linear


def test_only_the_best_features_are_tried_with_every_metric():
    options = ("--features", "pixels", "--features", "color:2", "--pca", "none", "--limit-train", 300)
    trials = run_command("tune", "digits", *options, "--json").json["trials"]
    searches = {(trial["features"], trial["metric"]) for trial in trials}
    assert searches == {("color:2", "euclidean"), *(("pixels", name) for name in ("euclidean", "manhattan", "cosine"))}


def test_features_of_a_large_set_are_chosen_on_a_sample(monkeypatch):
    monkeypatch.setattr(grid_search, "MIN_SAMPLED_ROUND_ROWS", 100)
    monkeypatch.setattr(grid_search, "MAX_FIRST_ROUND_ROWS", 300)
    options = ("--features", "color:2", "--features", "pixels", "--pca", "none", "--limit-train", 600)
    result = run_command("tune", "digits", *options, "--json").json
    first_round = result.pop("first_round")
    assert "100 of 300" in first_round["scheme"]
    assert {trial["features"] for trial in first_round["trials"]} == {"color:2", "pixels"}
    assert result == run_command("tune", "digits", *options[2:], "--json").json
    assert "color:2" in run_command("tune", "digits", *options).stdout


def test_invalid_model_is_rejected_before_any_is_fitted(blobs, monkeypatch):
    monkeypatch.delattr(knn_predictor, "build_index")
    assert "--classification" in get_error_line("tune", "blobs.npz", "--regression", "--model", "knn,c45")
