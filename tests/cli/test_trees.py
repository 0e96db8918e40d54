from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support.commands import get_error_line, run_command


@pytest.fixture
def lights():
    """The arguments that name a table in which only green means go, and whose first column numbers the rows."""
    colors = ["red", "green", "blue"] * 6
    labels = ["yes" if color == "green" else "no" for color in colors]
    table = pd.DataFrame({"id": range(1, 19), "color": colors, "size": [1, 2] * 9, "go": labels})
    table.to_csv("lights.csv", index=False)
    return "lights.csv", "--label", "go"


@pytest.mark.parametrize("model", ["id3", "c45", "cart"])
def test_saved_tree_predicts_and_explains_its_path(lights, model):
    assert '"id"' in run_command("fit", *lights, "--model", model, "-o", "tree.nearkin").stderr
    Path("new.csv").write_text("size,color\n1,green\n2,red\n1,mauve\n")
    green, red, unseen = run_command("predict", "tree.nearkin", "new.csv", "--explain", "--json").json
    assert (green["label"], red["label"], unseen["label"]) == ("yes", "no", "no")
    assert len(green["path"]) == 1 and "color" in green["path"][0]
    assert run_command("predict", "tree.nearkin", "new.csv", "--explain").rows[0]["path"] == green["path"][0]


@pytest.mark.parametrize("tree_format", ["text", "rules", "dot"])
def test_show_prints_the_same_tree_as_the_tree_command(lights, tree_format):
    expected = run_command("tree", *lights, "--model", "id3", "--format", tree_format).stdout
    run_command("fit", *lights, "--model", "id3", "-o", "tree.nearkin")
    assert run_command("show", "tree.nearkin", "--format", tree_format).stdout.endswith(expected)
    assert "green" in expected and "size" not in expected
    assert expected.startswith("digraph") == (tree_format == "dot")


@pytest.mark.parametrize(
    ("name", "published_values"),
    [
        ("weather", "0.940 0.247 0.029 0.152 0.048"),
        ("loan", "0.971 0.083 0.324 0.420 0.363"),
        ("watermelon2", "0.998 0.108 0.143 0.141 0.381 0.289 0.006"),
    ],
)
def test_gains_equal_the_textbooks(shared, name, published_values):
    output = run_command("tree", shared / f"data/tables/{name}.csv", "--label", -1, "--model", "id3", "--gains").stdout
    assert all(value in output for value in published_values.split())


def test_c45_gives_the_published_tree_for_iris(iris):
    output = run_command("evaluate", *iris, "--test", iris[0], "--model", "c45").stdout
    assert all(text in output for text in ("5 leaves", "147 of 150", "petal width (cm)"))


def test_tree_report_covers_all_rows(iris):
    assert "Held out" not in run_command("tree", *iris, "--report", "tree.html").stderr
    report = Path("tree.html").read_text("utf-8")
    assert "150" in report and "petal width (cm)" in report


def test_trees_are_tuned_beside_other_models(iris):
    options = ("--model", "cart,c45,bayes", "--max-depth", "1,3", "--min-leaf", 2, "--pruning", "off,reduced-error")
    trials = run_command("tune", *iris, *options, "--folds", 3, "--json").json["trials"]
    stump_scores = [trial["mean"] for trial in trials if trial.get("max_depth") == 1]
    assert max(stump_scores) < 0.68 and trials[0]["mean"] > 0.9  # two leaves cannot predict three classes


def test_regression_uses_cart():
    x = np.arange(100.0)
    np.savez("step.npz", X=x[:, None], y=np.where(x < 50, 0.5, 7.25))
    run_command("fit", "step.npz", "--regression", "--model", "cart", "-o", "step.nearkin")
    assert {row["label"] for row in run_command("predict", "step.nearkin", "step.npz").rows} == {"0.5", "7.25"}
    result = run_command("tree", "step.npz")
    assert "CART regression" in result.stderr and "7.25" in result.stdout
    assert "--model knn, cart or svm" in get_error_line("tree", "step.npz", "--model", "c45")


def test_tree_of_images_names_pixels():
    assert "pixel[" in run_command("tree", "digits", "--model", "cart", "--max-depth", 2).stdout


@pytest.mark.parametrize(
    ("options", "cause"),
    [("--model knn", "id3, c45 or cart"), ("--node 99", "99"), ("--gains --format dot", "--format dot")],
)
def test_invalid_tree_option_is_rejected(lights, options, cause):
    assert cause in get_error_line("tree", *lights, *options.split())
