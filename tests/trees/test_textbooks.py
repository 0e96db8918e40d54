"""Published gains and trees: Quinlan's weather, Li Hang's loans and Zhou Zhihua's watermelons."""

import pandas as pd
import pytest
from sklearn.datasets import load_iris

from nearkin.trees import C45Classifier, CARTClassifier, ID3Classifier


@pytest.fixture
def load_table(shared):
    def load(name):
        frame = pd.read_csv(shared / f"data/tables/{name}.csv").drop(columns=["ID", "编号"], errors="ignore")
        return frame.iloc[:, :-1], frame.iloc[:, -1]

    return load


def get_outline(model):
    return [line.partition(" (")[0] for line in model.export_text().splitlines()]


def get_scores(table, name):
    return [getattr(attribute, name) for attribute in table.attributes]


@pytest.mark.parametrize(
    ("name", "entropy", "gains"),
    [
        ("weather", 0.940, [0.247, 0.029, 0.152, 0.048]),
        ("loan", 0.971, [0.083, 0.324, 0.420, 0.363]),
        ("watermelon2", 0.998, [0.108, 0.143, 0.141, 0.381, 0.289, 0.006]),
        ("watermelon3", 0.998, [0.108, 0.143, 0.141, 0.381, 0.289, 0.006, 0.262, 0.349]),
        ("watermelon2a_missing_bom", 0.998, [0.252, 0.171, 0.145, 0.424, 0.289, 0.006]),
    ],
)
def test_root_gains_equal_the_published_values(load_table, name, entropy, gains):
    actual = ID3Classifier().fit(*load_table(name)).split_table(*load_table(name))
    assert [actual.entropy, *get_scores(actual, "gain")] == pytest.approx([entropy, *gains], abs=6e-4)


def test_weather_gain_ratios_and_subtree_gains_equal_the_published_values(load_table):
    X, y = load_table("weather")
    model = C45Classifier().fit(X, y)
    assert get_scores(model.split_table(X, y), "gain_ratio") == pytest.approx([0.156, 0.019, 0.152, 0.049], abs=6e-4)
    assert "[3] outlook = sunny" in model.export_text(node_numbers=True)
    sunny_table = model.split_table(X, y, node=3)
    assert get_scores(sunny_table, "gain") == pytest.approx([0, 0.571, 0.971, 0.020], abs=6e-4)
    assert str(sunny_table).startswith("5 rows, entropy 0.971, Gini 0.480\nAttribute")


def test_loan_gini_impurities_equal_the_published_values(load_table):
    actual = CARTClassifier().fit(*load_table("loan")).split_table(*load_table("loan"))
    assert get_scores(actual, "gini") == pytest.approx([0.44, 0.32, 0.27, 0.32], abs=5e-3)


@pytest.mark.parametrize("estimator_class", [ID3Classifier, C45Classifier])
def test_weather_tree_equals_the_published_tree(load_table, estimator_class):
    X, y = load_table("weather")
    model = estimator_class().fit(X, y)
    assert get_outline(model) == [
        "outlook = overcast: yes",
        "outlook = rainy",
        "|   windy = False: yes",
        "|   windy = True: no",
        "outlook = sunny",
        "|   humidity = high: no",
        "|   humidity = normal: yes",
    ]
    assert model.predict_proba(X.assign(outlook="foggy"))[0] == pytest.approx([5 / 14, 9 / 14])


@pytest.mark.parametrize("estimator_class", [ID3Classifier, C45Classifier, CARTClassifier])
def test_loan_tree_equals_the_published_tree(load_table, estimator_class):
    expected = ["有自己的房子 = 否", "|   有工作 = 否: 否", "|   有工作 = 是: 是", "有自己的房子 = 是: 是"]
    assert get_outline(estimator_class().fit(*load_table("loan"))) == expected


def test_watermelon_tree_has_an_empty_branch_with_its_parents_majority(load_table):
    model = ID3Classifier().fit(*load_table("watermelon2"))
    assert get_outline(model) == [
        "纹理 = 模糊: 否",
        "纹理 = 清晰",
        "|   根蒂 = 硬挺: 否",
        "|   根蒂 = 稍蜷",
        "|   |   色泽 = 乌黑",
        "|   |   |   触感 = 硬滑: 是",
        "|   |   |   触感 = 软粘: 否",
        "|   |   色泽 = 浅白: 是",
        "|   |   色泽 = 青绿: 是",
        "|   根蒂 = 蜷缩: 是",
        "纹理 = 稍糊",
        "|   触感 = 硬滑: 否",
        "|   触感 = 软粘: 是",
    ]
    assert (model.get_n_leaves(), model.get_depth()) == (9, 4)


def test_watermelon_tree_splits_a_numeric_feature_at_the_published_threshold(load_table):
    lines = get_outline(ID3Classifier().fit(*load_table("watermelon3")))
    assert lines[1:4] == ["纹理 = 清晰", "|   密度 <= 0.3815: 否", "|   密度 > 0.3815: 是"]


def test_watermelon_pre_pruning_keeps_only_the_root_split(load_table):
    X, y = load_table("watermelon2")
    X = X[["脐部", *X.columns.drop("脐部")]]  # the book breaks a tie in favor of this feature
    is_validation = X.index.isin([3, 4, 7, 8, 10, 11, 12])
    model = ID3Classifier(pruning="early_stopping").fit(
        X[~is_validation], y[~is_validation], X_val=X[is_validation], y_val=y[is_validation]
    )
    assert [line[:2] for line in get_outline(model)] == ["脐部"] * 3


def test_iris_gives_the_published_j48_tree():
    X, y = load_iris(return_X_y=True)
    model = C45Classifier().fit(X, y)
    assert (model.get_n_leaves(), (model.predict(X) == y).sum()) == (5, 147)
    assert [line.strip("| ") for line in get_outline(model) if "<=" in line] == [
        "x3 <= 0.6: 0",
        "x3 <= 1.7",
        "x2 <= 4.9: 1",
        "x3 <= 1.5: 2",
    ]
