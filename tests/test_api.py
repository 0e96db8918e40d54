"""`nearkin.evaluate`."""

import html

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_digits
from sklearn.neighbors import KNeighborsClassifier
from support.commands import run_command, write_iris

import nearkin


@pytest.fixture
def iris_path(tmp_path):
    return write_iris(tmp_path / "iris.csv")


def test_every_form_of_input_gives_the_command_lines_result(iris_path):
    arguments = ("--label", "species", "-k", "1,5", "--metric", "manhattan", "--seed", 3, "--json")
    expected = run_command("evaluate", iris_path, *arguments).json | {"seconds": None}
    table = pd.read_csv(iris_path)
    X = table.drop(columns="species")
    for inputs in ((iris_path, "species"), (table, "species"), ((X, table.species),), (X, table.species.to_numpy())):
        result = nearkin.evaluate(*inputs, k=[1, 5], metric="manhattan", seed=3)
        assert result.to_dict() | {"seconds": None} == expected
    assert list(X.columns) == list(table.columns[:4])


def test_predictions_on_arrays_equal_scikit_learn():
    X, y = load_digits(return_X_y=True)
    result = nearkin.evaluate((X[:1000], y[:1000]), test=(X[1000:], y[1000:]), k=1)
    expected = KNeighborsClassifier(1).fit(X[:1000], y[:1000]).predict(X[1000:])
    assert result.predictions.y_pred.tolist() == expected.tolist() == result.model.predict(X[1000:]).tolist()
    assert result.probabilities.idxmax(axis=1).tolist() == expected.tolist()
    assert result.scores.accuracy == np.mean(expected == y[1000:])


def test_predictions_are_indexed_by_position_in_the_input(iris_path):
    table = pd.read_csv(iris_path)
    predictions = nearkin.evaluate(table, "species").predictions
    assert predictions.y_true.tolist() == table.species.iloc[predictions.index].tolist()


def test_group_and_time_take_arrays():
    rng = np.random.default_rng(0)
    pair = (rng.normal(size=(100, 3)), rng.normal(size=100))
    grouped_rows = nearkin.evaluate(pair, group=np.arange(100) // 10).predictions.index
    assert set(np.bincount(grouped_rows // 10)) == {0, 10}
    assert nearkin.evaluate(pair, time=-np.arange(100)).predictions.index.tolist() == list(range(20))


def test_notebook_displays_the_report_in_a_frame(iris_path):
    result = nearkin.evaluate(iris_path, "species", model=["knn", "bayes"])
    frame = result._repr_html_()
    assert frame.startswith("<iframe sandbox") and frame.count("<") == 2
    assert f"{result.scores.accuracy:.2%}" in html.unescape(frame)
    assert f"Accuracy {result.scores.accuracy:.2%}" in repr(result) and "Naive Bayes" in repr(result)


def test_report_does_not_replace_data(iris_path, tmp_path):
    other_path = write_iris(tmp_path / "other.csv")
    with pytest.raises(nearkin.InputError, match="force=True"):
        nearkin.evaluate(iris_path, "species", report=other_path)
    nearkin.evaluate(iris_path, "species", report=other_path, force=True)
    assert other_path.read_text("utf-8").lstrip().startswith("<!doctype html>")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"k": 0}, "`k` must be"),
        ({"folds": 1}, "`folds` must be"),
        ({"split": "time"}, "`split`"),
        ({"pca": 9}, "`pca`"),
    ],
)
def test_errors_name_keywords_and_not_flags(iris_path, options, message):
    with pytest.raises(nearkin.InputError, match=message) as error:
        nearkin.evaluate(iris_path, "species", **options)
    assert "--" not in str(error.value)


def test_unknown_keyword_is_a_type_error(iris_path):
    with pytest.raises(TypeError, match="'metrc'"):
        nearkin.evaluate(iris_path, "species", metrc="cosine")
