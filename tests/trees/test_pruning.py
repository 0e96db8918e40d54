import re
import shutil
import subprocess
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_iris, make_friedman1
from sklearn.tree import DecisionTreeRegressor
from support.tree_oracle import make_random_table

from nearkin import InputError
from nearkin.trees import C45Classifier, CARTClassifier, CARTRegressor, ID3Classifier

WEKA_JAR = Path("/usr/share/java/weka.jar")


def run_j48(frame, arff_path, options):
    """Return the text of J48's tree. The last column of `frame` is the label."""
    lines = ["@relation table"]
    for name, column in frame.items():
        attribute_type = "numeric" if column.dtype.kind == "f" else f"{{{','.join(sorted(set(column.dropna())))}}}"
        lines.append(f"@attribute {name} {attribute_type}")
    arff_path.write_text("\n".join([*lines, "@data", frame.to_csv(header=False, index=False, na_rep="?")]))
    command = ["java", "-cp", WEKA_JAR, "weka.classifiers.trees.J48", "-t", arff_path, "-no-cv", *options]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return output.split("------------------")[1].split("Number of Leaves")[0].strip()


def parse_tree_text(text):
    """Return each line without its parenthesis, and the leaf weight in that parenthesis, or 0."""
    parts = [line.partition(" (") for line in text.splitlines()]
    return [line for line, _, _ in parts], [float(re.match(r"[\d.]*", support)[0] or 0) for _, _, support in parts]


@pytest.mark.skipif(not (WEKA_JAR.exists() and shutil.which("java")), reason="needs Debian's weka")
@pytest.mark.parametrize(
    ("seed", "parameters", "j48_options"),
    [
        (0, {}, []),
        (1, {}, []),
        (2, {"confidence": 0.4, "min_samples_leaf": 4}, ["-C", "0.4", "-M", "4"]),
        (3, {"subtree_raising": False}, ["-S"]),
    ],
)
def test_c45_equals_j48_line_for_line(tmp_path, seed, parameters, j48_options):
    frame, _, y = make_random_table(seed, 900, 3)
    frame = frame.assign(a=frame.a.round(2) + 0.0)
    labels = [f"k{label}" for label in y]
    lines, weights = parse_tree_text(C45Classifier(**parameters).fit(frame, labels).export_text())
    j48_text = run_j48(frame.assign(label=labels), tmp_path / "table.arff", j48_options)
    expected_lines, expected_weights = parse_tree_text(j48_text)
    assert lines == expected_lines
    assert weights == pytest.approx(expected_weights, abs=0.011)


def test_c45_reproduces_j48_on_adult_and_mushrooms(shared):
    train, test = (
        pd.read_csv(shared / f"data/tables/adult-{split}.csv", header=None, skipinitialspace=True, na_values="?")
        for split in ("train", "test")
    )
    model = C45Classifier().fit(train.iloc[:, :14], train[14])
    assert model.get_n_leaves() == 564
    assert (model.predict(test.iloc[:, :14]) == test[14].str.rstrip(".")).sum() == 13_977
    X = pd.read_csv(shared / "data/tables/mushrooms.csv", na_values="?")
    y = X.pop("type")
    assert (model.fit(X, y).get_n_leaves(), model.score(X, y)) == (24, 1)


@pytest.mark.parametrize(
    "model",
    [
        C45Classifier(),
        ID3Classifier(pruning="collapse"),
        CARTClassifier(ccp_alpha=1e-6),
        CARTClassifier(pruning="reduced_error"),
    ],
)
def test_a_split_whose_leaves_predict_one_class_is_collapsed(model):
    X = [[0]] * 30 + [[1]] * 30
    y = [0] * 51 + [1] * 9
    assert CARTClassifier().fit(X, y).get_n_leaves() == 2
    assert model.fit(X, y).get_n_leaves() == 1


def test_cost_complexity_pruning_equals_scikit_learns():
    X, y = make_friedman1(200, random_state=0)
    path = CARTRegressor().cost_complexity_pruning_path(X, y)
    expected_path = DecisionTreeRegressor().cost_complexity_pruning_path(X, y)
    assert path.ccp_alphas == pytest.approx(expected_path.ccp_alphas, abs=1e-9)
    assert path.impurities == pytest.approx(expected_path.impurities, abs=1e-9)
    for alpha, impurity in zip(path.ccp_alphas[::20], path.impurities[::20], strict=True):
        predictions = CARTRegressor(ccp_alpha=alpha).fit(X, y).predict(X)
        assert np.mean((predictions - y) ** 2) == pytest.approx(impurity)
        assert predictions == pytest.approx(DecisionTreeRegressor(ccp_alpha=alpha * 1.000001).fit(X, y).predict(X))
    assert CARTRegressor(ccp_alpha=path.ccp_alphas[-1]).fit(X, y).get_n_leaves() == 1


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("estimator_class", "class_count"), [(CARTClassifier, 3), (CARTRegressor, 0)])
def test_reduced_error_pruning_is_optimal_among_all_pruned_trees(estimator_class, class_count, seed):
    X, _, y = make_random_table(seed, 120, class_count)
    X = X.fillna({"a": 0, "b": 0, "c": "none", "d": "none", "e": 0})
    X_train, X_val = X[:40], X[40:]
    y_train, y_val = y[:40], y[40:]

    def compute_validation_error(model):
        predictions = model.predict(X_val)
        return (predictions != y_val).sum() if class_count else ((predictions - y_val) ** 2).sum()

    model = estimator_class(max_depth=3).fit(X_train, y_train)
    full_tree = model.tree_
    errors = []
    for leaf_mask in product(*([True, False] if count else [True] for count in full_tree.nodes["child_count"])):
        model.tree_ = full_tree.prune(np.array(leaf_mask))
        errors.append(compute_validation_error(model))
    model.set_params(pruning="reduced_error").fit(X_train, y_train, X_val=X_val, y_val=y_val)
    assert compute_validation_error(model) == pytest.approx(min(errors))


@pytest.mark.parametrize("leaf_count", [2, 3, 9, 40, 500])
def test_best_first_growth_equals_scikit_learns(leaf_count):
    X, y = make_friedman1(300, random_state=leaf_count)
    y += 30 * ((X[:, 5] > 0.5) ^ (X[:, 0] > 0.9))  # low-gain splits lead to high-gain ones
    expected = DecisionTreeRegressor(max_leaf_nodes=leaf_count).fit(X, y).predict(X)
    assert CARTRegressor(max_leaf_nodes=leaf_count).fit(X, y).predict(X) == pytest.approx(expected)


@pytest.mark.parametrize(("pruning", "expected_leaf_count"), [("early_stopping", 1), ("reduced_error", 4)])
def test_only_post_pruning_keeps_the_xor_tree(pruning, expected_leaf_count):
    X = [[0, 0], [0, 1], [1, 0], [1, 1]]
    y = [0, 1, 1, 0]
    assert ID3Classifier(pruning=pruning).fit(X, y, X_val=X, y_val=y).get_n_leaves() == expected_leaf_count


def test_the_validation_holdout_is_stratified():
    model = CARTClassifier(pruning="reduced_error", validation_fraction=0.2).fit(*load_iris(return_X_y=True))
    assert model.tree_.values.get_dense_row(0).tolist() == [40, 40, 40]


def test_unusable_validation_rows_raise():
    X, y = load_iris(return_X_y=True)
    with pytest.raises(InputError, match="pruning"):
        CARTClassifier().fit(X, y, X_val=X, y_val=y)
    with pytest.raises(InputError, match="None of the labels"):
        CARTClassifier(pruning="reduced_error").fit(X, y, X_val=X, y_val=y.astype(str))
