import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from support import oracle
from support.commands import get_error_line, run_command, write_images

import nearkin
from nearkin.cli.output.records import TEXT_FORMATTERS
from nearkin.workflow import predict


@pytest.fixture
def model(iris):
    run_command("fit", *iris, "-k", 5, "-o", "iris.nearkin")
    return "iris.nearkin"


def write_gaussian_classes(class_count):
    """Write classes.npz with 2,000 training rows and 2,000 test rows of overlapping classes. Return y_test."""
    rng = np.random.default_rng(0)
    y = rng.integers(class_count, size=4000)
    X = rng.normal(size=(4000, 4)) + 1.5 * np.eye(4)[y]
    X = np.hstack([X, X[:, :2] + rng.normal(0, 0.1, (4000, 2))])  # correlated columns make naive Bayes overconfident
    np.savez("classes.npz", X_train=X[:2000], y_train=y[:2000], X_test=X[2000:], y_test=y[2000:])
    return y[2000:]


def test_labels_shares_and_neighbors_equal_the_oracle(blobs):
    X, y, Q, _ = blobs
    np.save("new.npy", Q)
    run_command("fit", "blobs.npz", "-k", 4, "-o", "blobs.nearkin")
    records = run_command("predict", "blobs.nearkin", "new.npy", "--explain", "--json").json
    rows = run_command("predict", "blobs.nearkin", "new.npy", "--explain", "--algorithm", "kd_tree").rows
    for record, row, distances, indices in zip(records, rows, *oracle.find_neighbors(Q, X, 4), strict=True):
        assert record["label"] == int(row["label"]) == oracle.get_majority_label(y[indices])
        assert record["share"] == float(row["share"]) == np.mean(y[indices] == record["label"])
        assert [neighbor["row"] for neighbor in record["neighbours"]] == indices.tolist()
        assert [neighbor["label"] for neighbor in record["neighbours"]] == y[indices].tolist()
        assert [neighbor["distance"] for neighbor in record["neighbours"]] == pytest.approx(distances)
        assert int(row["neighbour_4_row"]) == indices[3]


def test_softmax_vote_follows_the_dinov2_protocol(blobs):
    X, y, Q, _ = blobs
    run_command("fit", "blobs.npz", "--metric", "cosine", "--temperature", 0.07, "-k", 20, "-o", "blobs.nearkin")
    records = run_command("predict", "blobs.nearkin", "blobs.npz", "--json").json
    for record, distances, indices in zip(records, *oracle.find_neighbors(Q, X, 20, "cosine"), strict=True):
        votes = np.bincount(y[indices], np.exp((1 - distances) / 0.07))
        assert (record["label"], record["share"]) == pytest.approx(
            (votes.argmax(), votes.max() / votes.sum()), abs=1e-6
        )


@pytest.mark.parametrize(
    "options",
    [
        "-k 4 --tie-break nearest",
        "--pca 3",
        "--weights softmax",
        "--class-weight balanced",
        "--model bayes",
        "--model svm",
    ],
)
def test_saved_model_scores_as_in_evaluate(blobs, options):
    run_command("fit", "blobs.npz", *options.split(), "-o", "blobs.nearkin")
    labels = [record["label"] for record in run_command("predict", "blobs.nearkin", "blobs.npz", "--json").json]
    assert (
        np.sum(labels == blobs[3]) == run_command("evaluate", "blobs.npz", *options.split(), "--json").json["correct"]
    )


@pytest.mark.parametrize("class_count", [2, 4])
@pytest.mark.parametrize("options", ["-k 1", "-k 1 --features lda", "--model cart", "--model bayes", "--model svm"])
def test_probabilities_are_calibrated(options, class_count):
    y_true = write_gaussian_classes(class_count)
    run_command("fit", "classes.npz", *options.split(), "-o", "model.nearkin")
    table = pd.DataFrame(run_command("predict", "model.nearkin", "classes.npz", "--proba").rows).astype(float)
    probabilities = table[[f"probability_{label}" for label in range(class_count)]].to_numpy()
    assert probabilities.sum(axis=1) == pytest.approx(1, abs=1e-4)
    assert table.probability.tolist() == probabilities[np.arange(2000), table.label.astype(int)].tolist()
    errors = (table.label == y_true) - table.probability
    assert errors.groupby(table.probability // 0.2).sum().abs().sum() / 2000 < 0.06


def test_reject_abstains_on_distant_rows_and_on_the_given_fraction_of_others():
    write_gaussian_classes(2)
    arrays = np.load("classes.npz")
    np.save("far.npy", arrays["X_test"][:50] + 10)
    run_command("fit", "classes.npz", "-k", 3, "-o", "fitted.nearkin")
    nearkin.save(nearkin.KNeighborsClassifier(3).fit(arrays["X_train"], arrays["y_train"]), "saved.nearkin")
    for model in ("fitted.nearkin", "saved.nearkin"):
        records = run_command("predict", model, "classes.npz", "--reject", 0.1, "--json").json
        assert np.mean([record["rejected"] for record in records]) == pytest.approx(0.1, abs=0.03)
        assert all((record["label"] is None) == record["rejected"] for record in records)
        rows = run_command("predict", model, "far.npy", "--reject", 0.01).rows
        assert {(row["label"], row["rejected"]) for row in rows} == {("", "True")}


@pytest.mark.parametrize(
    ("fit_options", "predict_options", "cause"),
    [
        ("--model bayes", "--reject 0.1", "k-NN"),
        ("--model bayes", "--explain", "k-NN model or a tree"),
        ("--regression", "--proba", "classifier"),
        ("-k 1", "--reject 5", "between 0 and 1"),
        ("-k 1", "--submission --explain", "--explain"),
    ],
)
def test_option_that_the_model_cannot_serve_is_rejected(blobs, fit_options, predict_options, cause):
    run_command("fit", "blobs.npz", *fit_options.split(), "-o", "model.nearkin")
    assert cause in get_error_line("predict", "model.nearkin", "blobs.npz", *predict_options.split())


def test_submission_has_the_identifier_and_the_target_under_their_own_names(iris):
    table = pd.read_csv(iris[0]).sample(frac=1, random_state=0)
    table.insert(0, "PassengerId", range(1, 151))
    table["Survived"] = (table.pop("species") == "setosa").astype(int)
    table[:120].to_csv("train.csv", index=False)
    table[120:].drop(columns="Survived").to_csv("test.csv", index=False)
    run_command("fit", "train.csv", "--label", "Survived", "-o", "model.nearkin")
    run_command("predict", "model.nearkin", "test.csv", "--submission", "-o", "submission.csv")
    expected = table[120:][["PassengerId", "Survived"]].reset_index(drop=True)
    pd.testing.assert_frame_equal(pd.read_csv("submission.csv"), expected)
    rows = run_command("predict", "model.nearkin", "test.csv", "--submission", "--proba").rows
    assert [round(float(row["Survived"])) for row in rows] == expected.Survived.tolist()


def test_submission_with_probabilities_has_a_column_for_each_of_many_classes(model):
    output = run_command("predict", model, "iris.csv", "--submission", "--proba").stdout
    assert output.startswith("row,setosa,versicolor,virginica\n")


def test_explanation_shows_the_original_values_unless_they_were_omitted():
    Path("pets.csv").write_text("weight,color,label\n4.5,black,cat\n,tabby,cat\n30,,dog\n25,black,dog\n3,tabby,cat\n")
    run_command("fit", "pets.csv", "-k", 1, "-o", "pets.nearkin")
    records = run_command("predict", "pets.nearkin", "pets.csv", "--explain", "--json").json
    assert [record["neighbours"][0]["values"] for record in records[:3]] == [
        {"weight": 4.5, "color": "black"},
        {"weight": None, "color": "tabby"},
        {"weight": 30, "color": None},
    ]
    rows = run_command("predict", "pets.nearkin", "pets.csv", "--explain").rows
    assert rows[3]["neighbour_1_values"] == "weight=25; color=black"
    run_command("fit", "pets.csv", "-k", 1, "--no-names", "-o", "pets.nearkin")
    assert "values" not in run_command("predict", "pets.nearkin", "pets.csv", "--explain").stdout


def test_new_process_gives_identical_predictions_from_standard_input(model, iris):
    command = [sys.executable, "-m", "nearkin", "predict", model, "-", "--explain"]
    process = subprocess.run(command, input=iris[0].read_text(), capture_output=True, text=True, check=True)
    assert process.stdout == run_command("predict", model, iris[0], "--explain").stdout


def test_columns_match_by_name(model, iris):
    table = pd.read_csv(iris[0])
    table.iloc[:, 3::-1].assign(remark="new").to_csv("new.csv", index=False, sep=";", decimal=",")
    assert run_command("predict", model, "new.csv").stdout == run_command("predict", model, iris[0]).stdout
    table.iloc[:, 1:].to_csv("narrow.csv", index=False)
    assert "sepal length" in get_error_line("predict", model, "narrow.csv")


def test_array_is_accepted_for_a_numeric_table(model, iris):
    np.save("new.npy", pd.read_csv(iris[0]).iloc[:, :4].to_numpy())
    assert run_command("predict", model, "new.npy").stdout == run_command("predict", model, iris[0]).stdout


def test_images_are_named_by_their_files():
    write_images(Path("fruit"), ["lime", "자두"], 6)
    shutil.copy("fruit/자두/3.png", "new.png")
    run_command("fit", "fruit", "--features", "color", "-k", 1, "-o", "fruit.nearkin")
    first, *others = run_command("predict", "fruit.nearkin", "new.png", "fruit/lime", "--explain", "--json").json
    assert (first["file"], first["label"], first["neighbours"][0]["distance"]) == ("new.png", "자두", 0)
    assert [record["label"] for record in others] == ["lime"] * 6
    assert all(Path("fruit", record["neighbours"][0]["file"]).is_file() for record in others)


def test_several_tables_get_a_source_column(model, iris):
    shutil.copy(iris[0], "again.csv")
    rows = run_command("predict", model, "iris.csv", "again.csv").rows
    assert [row["source"] for row in rows] == ["iris.csv"] * 150 + ["again.csv"] * 150


def test_regression_predicts_the_mean_of_the_neighbors(blobs):
    X, _, Q, _ = blobs
    np.savez("sums.npz", X=X, y=X.sum(1))
    np.save("new.npy", Q)
    run_command("fit", "sums.npz", "-k", 3, "-o", "sums.nearkin")
    y_pred = [float(row["label"]) for row in run_command("predict", "sums.nearkin", "new.npy").rows]
    assert y_pred == pytest.approx(X.sum(1)[oracle.find_neighbors(Q, X, 3)[1]].mean(1))


def test_csv_escapes_formulas_and_json_is_exact():
    labels = ["=1+1", "+SUM(A1)", "@cmd", "-2+3", "\t=A1", "-5", 'a,"b', "한\u3000글"]
    np.savez("odd.npz", X=np.arange(8.0)[:, None], y=labels)
    run_command("fit", "odd.npz", "-k", 1, "-o", "odd.nearkin")
    assert [record["label"] for record in run_command("predict", "odd.nearkin", "odd.npz", "--json").json] == labels
    rows = run_command("predict", "odd.nearkin", "odd.npz", "--explain").rows
    expected = ["'=1+1", "'+SUM(A1)", "'@cmd", "'-2+3", "' =A1", *labels[5:]]
    assert [row["label"] for row in rows] == [row["neighbour_1_label"] for row in rows] == expected
    assert "'=1+1" in run_command("predict", "odd.nearkin", "odd.npz", "--submission", "--proba").rows[0]


@pytest.mark.parametrize("output_format", TEXT_FORMATTERS)
def test_each_batch_is_formatted_before_the_next_is_read(output_format):
    batches = iter([predict.PredictionBatch({"label": [label]}) for label in ("first", "second")])
    assert "first" in next(TEXT_FORMATTERS[output_format](batches))
    assert next(batches).columns == {"label": ["second"]}


@pytest.mark.parametrize("format_flags", [[], ["--json"]])
def test_output_is_invariant_to_batch_size(model, iris, format_flags, monkeypatch):
    arguments = ("predict", model, iris[0], "--explain", "--proba", *format_flags)
    expected = run_command(*arguments).stdout
    monkeypatch.setattr(predict, "MAX_BATCH_ROWS", 37)
    assert run_command(*arguments).stdout == expected


def test_model_saved_from_python_predicts(iris):
    table = pd.read_csv(iris[0])
    model = make_pipeline(StandardScaler(), nearkin.KNeighborsClassifierCV()).fit(table.iloc[:, :4], table.species)
    nearkin.save(model, "own.nearkin")
    labels = [row["label"] for row in run_command("predict", "own.nearkin", iris[0]).rows]
    assert labels == model.predict(table.iloc[:, :4]).tolist()
    assert "uncalibrated" in run_command("predict", "own.nearkin", iris[0], "--proba").stderr


def test_file_that_is_not_a_model_is_rejected(iris):
    assert "not a nearkin model" in get_error_line("predict", iris[0], iris[0])
    assert "missing.nearkin" in get_error_line("predict", "missing.nearkin", iris[0])


def test_show_describes_the_model_and_its_input(model):
    output = run_command("show", model).stdout
    assert all(text in output for text in ("k = 5", "150 rows", "petal width (cm)", "versicolor"))
    assert "is not one" in get_error_line("show", model, "--format", "dot")


def test_number_reads_a_row_of_digits():
    digits = nearkin.read("digits")
    page = Image.new("L", (330, 110))
    for position, digit in enumerate([0, 4, 2]):  # the first ten rows are the digits in order
        page.paste(Image.fromarray(digits.X[digit] * 15).resize((56, 72), Image.BICUBIC), (30 + 100 * position, 20))
    page.save("number.png")
    run_command("fit", "digits", "--features", "handwriting", "-k", 3, "-o", "digits.nearkin")
    assert run_command("predict", "digits.nearkin", "number.png", "--number").rows[0]["label"] == "042"
    assert "--explain" in get_error_line("predict", "digits.nearkin", "number.png", "--number", "--explain")
