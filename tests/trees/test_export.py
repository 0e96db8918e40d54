import shutil
import subprocess
from xml.etree import ElementTree

import pandas as pd
import pytest
from support.tree_oracle import CATEGORICAL_COLUMNS, make_random_table

from nearkin import InputError
from nearkin.trees import CARTClassifier, CARTRegressor, ID3Classifier

X = pd.DataFrame({"sky": ["sun"] * 3 + ["rain"] * 3, "wind": [1, 2, 9, 1, 2, 9]})
LABELS = ["go", "go", "stay", "stay", "stay", "stay"]


def test_text_rules_and_paths_describe_the_same_tree():
    model = ID3Classifier().fit(X, LABELS)
    assert model.export_text().splitlines() == [
        "sky = rain: stay (3 rows)",
        "sky = sun",
        "|   wind <= 5.5: go (2 rows)",
        "|   wind > 5.5: stay (1 row)",
    ]
    assert model.export_text(max_depth=1).splitlines()[1] == "sky = sun: go (3 rows, 1 wrong) ... 2 leaves"
    assert model.export_rules().splitlines()[1] == "if sky = sun and wind <= 5.5 then go (2 rows)"
    assert list(map(str, model.explain(pd.DataFrame({"sky": ["sun", "fog", "sun"], "wind": [3, 3, None]})))) == [
        "go, because sky = sun; wind <= 5.5",
        "stay, because sky = fog, which no training row here had",
        "go, because sky = sun; wind is missing, so all branches are weighted by their training rows",
    ]


def test_a_single_leaf_can_be_exported():
    model = CARTRegressor(max_depth=0).fit([[0], [1]], [1, 4])
    assert model.export_text() == "2.5 (2 rows, deviation 1.5)"
    assert model.export_rules() == "always 2.5 (2 rows, deviation 1.5)"
    assert len(model.layout()) == 1
    assert model.explain([[0]])[0].steps == []


def evaluate_condition(condition, row):
    name = next(token for token in condition.strip("(").split() if token in row)
    if pd.isna(row[name]):
        return "missing" in condition
    condition = condition.strip("()").removesuffix(" or missing")
    if " is " in condition:
        return condition.endswith("known")
    return row[name] in condition if name in CATEGORICAL_COLUMNS else eval(condition, {}, row)


@pytest.mark.parametrize("seed", range(4))
def test_each_training_row_matches_one_rule_with_its_prediction(seed):
    frame, _, y = make_random_table(seed, 60, 3)
    model = CARTClassifier().fit(frame, y)
    rules = [line.removeprefix("if ").split(" then ") for line in model.export_rules().splitlines()]
    for row, prediction in zip(frame.to_dict("records"), model.predict(frame), strict=True):
        matched_labels = [
            outcome.split()[0]
            for conditions, outcome in rules
            if all(evaluate_condition(condition, row) for condition in conditions.split(" and "))
        ]
        assert matched_labels == [str(prediction)]


@pytest.mark.parametrize("max_leaves", [1, 2, 5, 24, 1000])
@pytest.mark.parametrize("estimator_class", [ID3Classifier, CARTClassifier, CARTRegressor])
def test_a_layout_fits_its_width_and_accounts_for_every_leaf(estimator_class, max_leaves):
    frame, _, y = make_random_table(2, 200, 3)
    model = estimator_class().fit(frame, y)
    boxes = model.layout(max_leaves=max_leaves)
    leaf_boxes = [box for box in boxes if not box.test]
    assert len(leaf_boxes) <= max_leaves
    assert [box.x for box in leaf_boxes] == list(range(len(leaf_boxes)))
    assert sum(box.hidden_leaves or 1 for box in leaf_boxes) == model.get_n_leaves()
    assert all(boxes[box.parent].depth == box.depth - 1 for box in boxes[1:])
    assert len({(box.x, box.depth) for box in boxes}) == len(boxes)


@pytest.mark.skipif(not shutil.which("dot"), reason="needs Graphviz")
def test_graphviz_renders_user_text_literally():
    names = ['a"]; x -> y; //', "back\\N", "<b>&amp;</b>", "猫\\"]
    source = ID3Classifier().fit(pd.DataFrame({names[0]: names}), names).export_graphviz()
    svg = subprocess.run(["dot", "-Tsvg"], input=source.encode(), capture_output=True, check=True).stdout
    texts = {element.text.strip() for element in ElementTree.fromstring(svg).iter("{http://www.w3.org/2000/svg}text")}
    assert texts == {*names, *(f"= {name}" for name in names), "1 row", "4 rows"}


def test_invalid_names_and_node_indices_raise():
    model = ID3Classifier().fit(X, LABELS)
    with pytest.raises(InputError, match="class_names must have 2 names"):
        model.export_text(class_names=["one"])
    with pytest.raises(InputError, match="from 0 to 4"):
        model.split_table(X, LABELS, node=5)
