from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.model_selection import PredefinedSplit, cross_val_score
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from support import oracle
from support.commands import get_error_line, run_command, write_images

from nearkin.workflow.model_selection.splitting import SplitKeys, assign_stratified_folds


def write_imbalanced_data():
    """Write imbalanced.npz, in which a tenth of the rows are positive, and return its arrays."""
    rng = np.random.default_rng(0)
    y = (rng.random(1500) < 0.1).astype(int)
    X = rng.normal(size=(1500, 4)) + 0.5 * y[:, None]
    arrays = {"X_train": X[:1000], "y_train": y[:1000], "X_test": X[1000:], "y_test": y[1000:]}
    np.savez("imbalanced.npz", **arrays)
    return tuple(arrays.values())


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine"])
def test_scores_equal_the_oracle(blobs, metric):
    X, y, Q, y_true = blobs
    y_pred = [oracle.get_majority_label(y[indices]) for indices in oracle.find_neighbors(Q, X, 4, metric)[1]]
    result = run_command("evaluate", "blobs.npz", "-k", 4, "--metric", metric, "--json").json
    assert (result["correct"], result["total"]) == (np.sum(y_pred == y_true), 60)
    precision, recall, f1, support = metrics.precision_recall_fscore_support(y_true, y_pred, average=None)
    class_scores = {"precision": precision, "accuracy": recall, "recall": recall, "f1": f1, "total": support}
    for key, expected in class_scores.items():
        assert [entry[key] for entry in result["classes"]] == pytest.approx(expected)
    macro_averages = [precision.mean(), recall.mean(), f1.mean(), metrics.balanced_accuracy_score(y_true, y_pred)]
    assert [result[key] for key in ("precision", "recall", "f1", "balanced_accuracy")] == pytest.approx(macro_averages)


@pytest.mark.parametrize(
    ("options", "reference"), [("-k 7", KNeighborsClassifier(7)), ("--model bayes", GaussianNB(var_smoothing=0.01))]
)
def test_binary_scores_equal_scikit_learn(options, reference):
    X, y, Q, y_true = write_imbalanced_data()
    y_pred = reference.fit(X, y).predict(Q)
    result = run_command("evaluate", "imbalanced.npz", *options.split(), "--json").json
    expected = metrics.precision_recall_fscore_support(y_true, y_pred, average="binary")[:3]
    assert [result["precision"], result["recall"], result["f1"]] == pytest.approx(expected)
    assert result["roc_auc"] == pytest.approx(metrics.roc_auc_score(y_true, reference.predict_proba(Q)[:, 1]), abs=1e-3)
    assert result["positive_label"] == 1


def test_top5_accuracy_is_given_for_many_classes():
    rng = np.random.default_rng(0)
    y = np.arange(1200) % 30
    X = rng.normal(size=(30, 8))[y] + rng.normal(size=(1200, 8))
    np.savez("many.npz", X_train=X[:900], y_train=y[:900], X_test=X[900:], y_test=y[900:])
    knn, bayes = run_command("evaluate", "many.npz", "--model", "knn,bayes", "-k", 1, "--json").json["models"]
    log_probabilities = GaussianNB(var_smoothing=0.01).fit(X[:900], y[:900]).predict_log_proba(X[900:])
    assert bayes["top5_accuracy"] == pytest.approx(metrics.top_k_accuracy_score(y[900:], log_probabilities, k=5))
    assert knn["accuracy"] + 0.2 < knn["top5_accuracy"] < bayes["top5_accuracy"]


def test_model_that_does_not_beat_the_baseline_is_called_so(blobs):
    write_imbalanced_data()
    output = run_command("evaluate", "imbalanced.npz", "-k", 31).stdout
    assert "k-NN does not beat the baseline in accuracy" in output
    assert "Balanced accuracy 50.00%" in output and "Recall 0.00%" in output
    assert run_command("evaluate", "imbalanced.npz", "-k", 31, "--json").json["beats_baseline"] is False
    assert "does not beat" not in run_command("evaluate", "blobs.npz").stdout


@pytest.mark.parametrize("options", ["--model knn", "--model bayes", "--model svm", "--model cart --max-depth 3"])
def test_balanced_class_weights_recall_the_small_class(options):
    write_imbalanced_data()
    arguments = ("evaluate", "imbalanced.npz", *options.split(), "--json")
    weighted = run_command(*arguments, "--class-weight", "balanced").json
    assert run_command(*arguments).json["recall"] < 0.2 < 0.45 < weighted["recall"]
    assert weighted["beats_baseline"]


def test_k_is_the_best_by_leave_one_out(blobs):
    X, y, *_ = blobs
    other_indices = oracle.find_neighbors(X, X, 32)[1][:, 1:]
    result = run_command("evaluate", "blobs.npz", "--json").json
    means = {trial["k"]: trial["mean"] for trial in result["cross_validation"]["trials"]}
    expected = {
        k: np.mean([oracle.get_majority_label(y[indices[:k]]) for indices in other_indices] == y) for k in sorted(means)
    }
    assert means == pytest.approx(expected)
    assert result["k"] == max(expected, key=expected.get)
    assert result["correct"] == run_command("evaluate", "blobs.npz", "-k", result["k"], "--json").json["correct"]


def test_folds_cross_validates_fixed_settings_on_all_rows(blobs):
    X, y, *_ = blobs
    np.savez("rows.npz", X=X, y=y)
    fold_ids = assign_stratified_folds(SplitKeys(y, False, np.arange(len(y))), 10, seed=0)
    expected = cross_val_score(KNeighborsClassifier(5), X, y, cv=PredefinedSplit(fold_ids))
    arguments = ("evaluate", "rows.npz", "-k", 5, "--folds", 10)
    assert run_command(*arguments, "--json").json["cross_validation"]["best"]["folds"] == pytest.approx(expected)
    assert f"{expected.mean():.2%} ± {expected.std():.2%} by 10-fold" in run_command(*arguments).stdout


def test_test_set_has_no_part_in_any_choice(blobs):
    *_, Q, y_true = blobs
    np.savez("other.npz", X=Q * 50, y=y_true[::-1])
    arguments = ("evaluate", "blobs.npz", "--scale", "standard", "--pca", "2,4", "--json")
    own = run_command(*arguments).json
    other = run_command(*arguments, "--test", "other.npz").json
    assert own["cross_validation"] == other["cross_validation"]
    assert own["correct"] > other["correct"]


def test_results_go_to_stdout_and_notices_to_stderr():
    result = run_command("evaluate", "digits")
    lines = result.stdout.splitlines()
    assert [line.split()[0] for line in lines[1:11]] == list("0123456789")
    assert sum(int(line.split()[1]) for line in lines[1:11]) == 359
    assert all(word in result.stdout for word in ("k = ", "read", "choose", "fit", "predict"))
    assert lines[-1].startswith("Accuracy  9")
    assert "Held out 359" in result.stderr and "Held out" not in result.stdout


def test_split_depends_only_on_the_seed():
    first, repeated, other = (run_command("evaluate", "digits", "--seed", seed, "--json").json for seed in (1, 1, 2))
    assert first["cross_validation"] == repeated["cross_validation"] != other["cross_validation"]


def test_limits_take_rows_of_each_class():
    result = run_command("evaluate", "digits", "--train-per-class", 7, "--test-per-class", 2, "--json").json
    assert result["train_rows"] == 70
    assert [entry["total"] for entry in result["classes"]] == [2] * 10


def test_limit_that_drops_classes_gives_a_notice(iris):
    assert "only 1 of the 3 classes" in run_command("evaluate", *iris, "--limit-train", 20).stderr


def test_several_models_share_a_split_and_a_table(blobs):
    X, y, Q, y_true = blobs
    models = run_command("evaluate", "blobs.npz", "--model", "knn,bayes", "--model", "svm", "--json").json["models"]
    assert [model["model"] for model in models] == ["knn", "bayes", "svm"]
    assert models[1]["accuracy"] == GaussianNB(var_smoothing=0.01).fit(X, y).score(Q, y_true)
    lines = run_command("evaluate", "blobs.npz", "--model", "knn,bayes,svm").stdout.splitlines()[-3:]
    assert all(f"{model['accuracy']:.2%}" in line for model, line in zip(models, lines, strict=True))


def test_regression_scores_equal_scikit_learn(blobs):
    X, _, Q, _ = blobs
    np.savez("sums.npz", X_train=X, y_train=X.sum(1), X_test=Q, y_test=Q.sum(1))
    result = run_command("evaluate", "sums.npz", "-k", 5, "--weights", "distance", "--json")
    y_pred = KNeighborsRegressor(5, weights="distance").fit(X, X.sum(1)).predict(Q)
    assert result.json["rmse"] == pytest.approx(metrics.root_mean_squared_error(Q.sum(1), y_pred))
    assert result.json["r2"] == pytest.approx(metrics.r2_score(Q.sum(1), y_pred))
    assert "regression" in result.stderr and "--classification" in result.stderr
    assert "--classification" in get_error_line("evaluate", "sums.npz", "--model", "knn,bayes")
    assert "--limit-train" in get_error_line("evaluate", "sums.npz", "--train-per-class", 5)
    assert "--class-weight" in get_error_line("evaluate", "sums.npz", "--class-weight", "balanced")


@pytest.mark.parametrize("scale", [1e200, 1e-200])
def test_extreme_targets_give_scaled_scores_in_valid_json(blobs, scale):
    X, *_ = blobs
    np.savez("plain.npz", X=X, y=X.sum(1))
    np.savez("scaled.npz", X=X, y=X.sum(1) * scale)
    plain = run_command("evaluate", "plain.npz", "--json").json
    scaled = run_command("evaluate", "scaled.npz", "--regression", "--json").json
    assert (scaled["k"], scaled["beats_baseline"]) == (plain["k"], True)
    assert (scaled["rmse"] / scale, scaled["r2"]) == pytest.approx((plain["rmse"], plain["r2"]))


def test_few_integers_are_classes_unless_regression_is_requested(blobs):
    assert "accuracy" in run_command("evaluate", "blobs.npz", "--json").json
    assert "rmse" in run_command("evaluate", "blobs.npz", "--regression", "--json").json


def test_fractions_can_be_class_labels(iris):
    pd.read_csv(iris[0]).assign(species=np.repeat([0.5, 1, 1.5], 50)).to_csv("stars.csv", index=False)
    result = run_command("evaluate", "stars.csv", *iris[1:], "--classification", "--json").json
    assert [entry["label"] for entry in result["classes"]] == ["0.5", "1", "1.5"]


def test_one_fractional_test_label_leaves_the_others_comparable():
    np.savez("odd.npz", X_train=[[0], [1], [9]], y_train=[0, 0, 1], X_test=[[0], [9], [5]], y_test=[0, 1, 0.5])
    result = run_command("evaluate", "odd.npz", "-k", 1, "--json").json
    assert (result["correct"], result["baseline"]) == (2, 1 / 3)


def test_testing_on_the_training_file_gives_a_notice_under_any_path(iris):
    assert "is the training set" in run_command("evaluate", *iris, "--test", "./iris.csv").stderr


def test_class_with_one_row_stays_in_training():
    write_images(Path("pets"), ["cat", "dog"], 10)
    write_images(Path("pets"), ["yak"], 1)
    result = run_command("evaluate", "pets", "--features", "color", "--json").json
    assert {entry["label"] for entry in result["classes"] if entry["total"]} == {"cat", "dog"}


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("-k 0", "-k must be an integer >= 1"),
        ("-k 500", "-k must be <= 120"),
        ("--pca 999", "--pca must be <= 4"),
        ("--pca 2,999", "--pca must be <= 4"),
        ("--ignore species", "--ignore"),
        ("--metric bogus", "euclidean, manhattan"),
        ("--metric cosine -p 3", "--metric minkowski"),
        ("--weights uniform --temperature 1", "--weights softmax"),
        ("--model bayes -k 3", "-k is a parameter of knn"),
        ("--features hog", "images"),
        ("--features hug", "Did you mean hog?"),
        ("--folds 500", "--folds"),
        ("--scoring rmse", "does not apply to classification"),
        ("--scoring roc_auc", "needs 2 classes"),
        ("--split random --group 0", "--split random ignores --group"),
        ("--test-share 20", "between 0 and 1"),
        ("--regression", "numeric labels"),
        ("--size large", "32x32"),
        ("--report missing/report.html", "missing does not exist"),
        ("--bogus", "--bogus"),
    ],
)
def test_invalid_option_gives_one_line_that_names_the_cause(iris, options, cause):
    assert cause in get_error_line("evaluate", *iris, *options.split())


def test_empty_data_argument_is_rejected():
    write_images(Path(), ["cat", "dog"], 5)
    assert "empty" in get_error_line("evaluate", "")


def test_ignore_takes_a_comma_separated_list(iris):
    run_command("fit", *iris, "--ignore", "sepal length (cm),sepal width (cm)", "-o", "petals.nearkin")
    output = run_command("show", "petals.nearkin").stdout
    assert "petal" in output and "sepal" not in output


def test_mode_gray_reads_color_images_as_grayscale():
    write_images(Path("pets"), ["cat", "dog"], 5)
    run_command("fit", "pets", "--mode", "gray", "-o", "pets.nearkin")
    assert "grayscale images" in run_command("show", "pets.nearkin").stdout


def test_na_values_apply_to_training_and_to_prediction():
    rows = [f"{'-999' if row % 7 == 0 else row % 10},{row % 3},{'ab'[row % 10 > 4]}" for row in range(70)]
    Path("coded.csv").write_text("\n".join(["x,z,label", *rows]))
    Path("blank.csv").write_text(Path("coded.csv").read_text().replace("-999", ""))
    run_command("fit", "coded.csv", "--na-values", "-999", "-k", 3, "-o", "coded.nearkin")
    run_command("fit", "blank.csv", "-k", 3, "-o", "blank.nearkin")
    expected = run_command("predict", "blank.nearkin", "blank.csv").stdout
    assert run_command("predict", "coded.nearkin", "coded.csv", "--na-values", "-999").stdout == expected


@pytest.mark.parametrize(
    ("name", "options", "min_accuracy"),
    [
        ("titanic.csv", "--label Survived", 0.75),
        ("mushrooms.csv", "--label 0 --limit-test 300 -k 1", 0.99),
        ("winequality-red_decimal_comma.csv", "--label quality -k auto --metric euclidean", 0.5),
        ("watermelon3_gbk.csv", "--label -1", 0.3),
        ("adult-train.csv", "--label -1 --test {}/adult-test.csv --limit-train 2000 --limit-test 500", 0.8),
    ],
)
def test_real_tables_need_no_preparation(shared, name, options, min_accuracy):
    directory = shared / "data/tables"
    arguments = [word.format(directory) for word in options.split()]
    assert run_command("evaluate", directory / name, *arguments, "--json").json["accuracy"] >= min_accuracy


def test_baseline_equals_scikit_learns_dummy_estimators(blobs):
    X, y, Q, y_true = blobs
    accuracy = DummyClassifier().fit(X, y).score(Q, y_true)
    assert run_command("evaluate", "blobs.npz", "--json").json["baseline"] == accuracy
    rmse = metrics.root_mean_squared_error(y_true, DummyRegressor().fit(X, y).predict(Q))
    assert run_command("evaluate", "blobs.npz", "--regression", "--json").json["baseline"] == pytest.approx(rmse)
