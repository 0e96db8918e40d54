import tracemalloc

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_digits, load_iris, make_friedman1
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from support import tree_oracle as oracle

from nearkin.trees import C45Classifier, CARTClassifier, CARTRegressor, ID3Classifier
from nearkin.trees.building import builder

CLASSIFIERS = [ID3Classifier, C45Classifier, CARTClassifier]


def get_branch_masks(tree, node_index, matrix):
    node = tree.get_node(node_index)
    links = tree.get_links(node)
    column = matrix[:, node.feature]
    if len(links):
        masks = [np.isin(column, links["category"][links["branch"] == branch]) for branch in range(node.child_count)]
    else:
        masks = [column <= node.threshold, column > node.threshold]
    return np.array([mask | (np.isnan(column) & (node.missing_branch == branch)) for branch, mask in enumerate(masks)])


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize(
    ("estimator", "criterion", "class_count"),
    [
        (ID3Classifier(), "entropy", 3),
        (CARTClassifier(), "gini", 2),
        (CARTClassifier(), "gini", 4),
        (CARTClassifier(criterion="entropy"), "entropy", 3),
        (CARTRegressor(), "squared_error", 0),
    ],
)
def test_every_split_is_optimal_and_no_leaf_can_be_split(estimator, criterion, class_count, seed):
    frame, matrix, y = oracle.make_random_table(seed, 70 if seed % 3 else 30, class_count)
    sample_weight = np.random.default_rng(seed).uniform(1, 5, len(y)) if seed % 2 else np.ones(len(y))
    min_leaf_size = 3 if seed > 3 else 1
    is_binary = not isinstance(estimator, ID3Classifier)
    tree = estimator.set_params(min_samples_leaf=min_leaf_size).fit(frame, y, sample_weight).tree_
    row_fractions = {0: np.ones(len(y))}
    for node_index, node in enumerate(tree.nodes):
        fractions = row_fractions[node_index]
        is_present = fractions > 0
        targets = y[is_present]
        weights = (fractions * sample_weight)[is_present]
        assert node["weight"] == pytest.approx(weights.sum())
        assert node["impurity"] == pytest.approx(oracle.compute_impurity(targets, weights, criterion))
        gains = [
            oracle.compute_gain(split, targets, weights, criterion)
            for name, column in zip(frame.columns, matrix[is_present].T, strict=True)
            if len(set(targets)) > 1
            for split in oracle.enumerate_splits(
                column, is_categorical=name in oracle.CATEGORICAL_COLUMNS, is_binary=is_binary
            )
            if sum(fractions[is_present][mask].sum() > min_leaf_size - 1e-6 for mask in split) >= 2
        ]
        children = tree.get_children(node_index)
        assert bool(gains) == bool(children)
        if gains:
            masks = get_branch_masks(tree, node_index, matrix) & is_present
            gain = oracle.compute_gain(masks[:, is_present], targets, weights, criterion)
            assert gain == pytest.approx(max(gains), abs=1e-10)
            known_weights = masks @ (fractions * sample_weight)
            for child, mask, missing_fraction in zip(children, masks, known_weights / known_weights.sum(), strict=True):
                row_fractions[child] = fractions * np.where(masks.any(axis=0), mask, missing_fraction)


@pytest.mark.parametrize(
    "limits", [{"max_depth": 4}, {"max_leaf_nodes": 20}, {"min_samples_leaf": 100}, {"min_samples_split": 0.2}]
)
@pytest.mark.parametrize(
    ("estimator_class", "reference_class"),
    [(CARTRegressor, DecisionTreeRegressor), (CARTClassifier, DecisionTreeClassifier)],
)
def test_shallow_trees_equal_scikit_learns(estimator_class, reference_class, limits):
    X, y = make_friedman1(3000, random_state=0)
    X = X.astype(np.float32)
    y = y if estimator_class is CARTRegressor else y // 8
    actual = estimator_class(**limits).fit(X, y)
    expected = reference_class(**limits, random_state=0).fit(X, y)
    assert actual.predict(X) == pytest.approx(expected.predict(X))
    assert actual.feature_importances_ == pytest.approx(expected.feature_importances_)
    assert (actual.get_n_leaves(), actual.get_depth()) == (expected.get_n_leaves(), expected.get_depth())


@pytest.mark.parametrize("estimator_class", CLASSIFIERS)
def test_tree_is_invariant_to_dtype_memory_layout_and_thread_count(estimator_class):
    X, y = load_digits(return_X_y=True)
    expected = estimator_class(n_jobs=1).fit(X, y).export_text()
    for variant in (
        X.astype(np.uint8),
        np.asfortranarray(X, np.float32),
        X.astype(">i2"),
        X.repeat(2, 1)[:, ::2],
        X.tolist(),
        X.reshape(-1, 8, 8),
    ):
        assert estimator_class(n_jobs=3).fit(variant, y).export_text() == expected


@pytest.mark.parametrize("estimator_class", CLASSIFIERS)
def test_tree_is_invariant_to_buffer_limits(estimator_class, monkeypatch):
    frame, _, y = oracle.make_random_table(0, 400, 3)
    frame = frame.mask(np.random.default_rng(0).random(frame.shape) < 0.3)
    expected = estimator_class().fit(frame, y).export_text()
    for name in ("_MIN_EXTRA_ENTRIES", "_MAX_INITIAL_CAPACITY", "_MAX_ACCUMULATOR_SIZE"):
        monkeypatch.setattr(builder, name, 0)
    assert estimator_class().fit(frame, y).export_text() == expected


@pytest.mark.parametrize("estimator_class", CLASSIFIERS)
def test_one_split_isolates_the_middle_category(estimator_class):
    X = pd.DataFrame({"color": ["red", "green", "blue"] * 4})
    model = estimator_class().fit(X, X.color == "green")
    assert (model.get_depth(), model.score(X, X.color == "green")) == (1, 1)


@pytest.mark.parametrize("estimator_class", CLASSIFIERS)
@pytest.mark.parametrize("values", [(0, 1), ("a", "b")])
def test_xor_is_learned_through_a_split_with_zero_gain(estimator_class, values):
    X = [[first, second] for first in values for second in values] * 5
    assert estimator_class().fit(X, [0, 1, 1, 0] * 5).predict(X[:4]).tolist() == [0, 1, 1, 0]


def test_inseparable_rows_form_a_leaf_with_the_lowest_label():
    model = CARTClassifier().fit([[1, "a"]] * 4, ["y", "x", "y", "x"])
    assert (model.get_n_leaves(), model.predict([[1, "a"]])) == (1, "x")


def test_ties_go_to_the_first_feature_and_the_lowest_threshold():
    X, y = load_iris(return_X_y=True)
    assert CARTClassifier().fit(X, y).export_text().startswith("x2 <= 2.45")
    assert CARTClassifier().fit(X[:, ::-1], y).export_text().startswith("x0 <= 0.8")
    assert CARTClassifier().fit([[0], [1], [2]], [0, 1, 0]).export_text().startswith("x0 <= 0.5")


def test_cart_breaks_ties_by_the_wider_margin():
    X = [[0, 0, 0], [0, 1, 9], [1, 0, 4], [1, 1, 4], [1, 2, 5]]
    y = [0, 1, 2, 2, 2]
    assert "x2 <= 4.5: 0" in CARTClassifier().fit(X, y).export_text()
    assert "x1 <= 0.5: 0" in ID3Classifier().fit(X, y).export_text()


def test_min_gain_is_compared_with_the_gain_at_the_node():
    X, y = load_iris(return_X_y=True)  # the first two splits gain 0.918 and 0.690 bits
    assert [ID3Classifier(min_gain=gain).fit(X, y).get_n_leaves() for gain in (0.92, 0.91, 0.69)] == [1, 2, 3]


@pytest.mark.parametrize("estimator_class", [ID3Classifier, CARTClassifier, CARTRegressor])
def test_extreme_and_adjacent_floats_are_separated(estimator_class):
    float_max = np.finfo(float).max
    values = [-float_max, -1e308, -5e-324, 0, 5e-324, 1, np.nextafter(1, 2), 1.7e9, 1.7e9 + 1, 1e308, float_max]
    X = np.array(values)[:, None]
    y = np.arange(len(X)) % 2
    assert estimator_class().fit(X, y).predict(X).tolist() == y.tolist()
    assert estimator_class().fit([[0.0], [-0.0]], [0, 1]).get_n_leaves() == 1


def test_splits_are_invariant_to_a_large_target_offset():
    X, y = make_friedman1(300, random_state=0)
    y = np.round(y * 64) / 64
    shifted_model = CARTRegressor().fit(X, y + 1e12)
    assert shifted_model.apply(X).tolist() == CARTRegressor().fit(X, y).apply(X).tolist()
    assert (shifted_model.predict(X) == y + 1e12).all()


def test_extreme_sample_weights_give_a_full_tree():
    X, y = load_iris(return_X_y=True)
    assert CARTClassifier().fit(X, y, 10 ** np.random.default_rng(0).uniform(-20, 20, 150)).score(X, y) == 1
    assert C45Classifier().fit(X, y, np.full(150, 1e-9)).get_n_leaves() == 5


def test_a_missing_value_takes_each_branch_in_proportion_to_its_weight():
    model = C45Classifier().fit([["a"]] * 6 + [["b"]] * 2 + [[None]] * 4, [0] * 6 + [1] * 2 + [0, 0, 1, 1])
    assert model.predict_proba([["a"], ["b"], [None]])[:, 0] == pytest.approx([7.5 / 9, 0.5 / 3, 8 / 12])


def test_cart_splits_on_missingness():
    X = [[1], [2], [3], [np.nan], [np.nan]]
    assert CARTClassifier().fit(X, [0, 0, 0, 1, 1]).predict([[9], [np.nan]]).tolist() == [0, 1]


def test_depth_is_not_limited_by_recursion():
    X = np.arange(3000.0)[:, None]
    y = np.arange(3000) % 2
    model = CARTClassifier().fit(X, y)
    assert (model.get_depth(), model.score(X, y)) == (2999, 1)
    assert model.predict_proba([[np.nan]])[0] == pytest.approx([0.5, 0.5])
    assert len(model.export_text()) < 500 * 3000
    assert model.export_rules().count("\n") == 2999
    assert model.export_graphviz().count("->") == 2 * 2999
    assert len(model.explain(X[-1:])[0].steps) == 2999
    assert CARTClassifier(ccp_alpha=1e-3).fit(X, y).get_n_leaves() == 1
    assert C45Classifier().fit(np.arange(9000.0)[:, None], np.arange(9000) // 30 % 2).get_depth() == 299


@pytest.mark.parametrize(
    ("estimator_class", "expected_leaf_count"),
    [(ID3Classifier, 10_000), (C45Classifier, 10_000), (CARTClassifier, 3), (CARTRegressor, 3)],
)
def test_a_feature_may_have_ten_thousand_categories(estimator_class, expected_leaf_count):
    categories = np.arange(40_000) % 10_000
    X = pd.DataFrame({"name": pd.Categorical(categories)})
    y = np.random.default_rng(0).integers(3, size=10_000)[categories]
    model = estimator_class().fit(X, y)
    assert model.score(X, y) == 1
    assert model.get_n_leaves() == expected_leaf_count
    assert max(box.x for box in model.layout(max_leaves=10)) <= 9


def test_small_row_fractions_do_not_multiply_the_nodes():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.integers(500, size=(1500, 2))).mask(rng.random((1500, 2)) < 0.1)
    model = ID3Classifier(categorical_features="all").fit(X, rng.integers(5, size=1500))
    assert len(model.tree_.nodes) < 16 * 1500


@pytest.mark.parametrize(
    "model", [CARTClassifier(criterion="entropy"), C45Classifier(), ID3Classifier(pruning="reduced_error")]
)
def test_memory_does_not_grow_with_nodes_times_classes(model, monkeypatch):
    class_count = 3000
    rng = np.random.default_rng(0)
    y = np.arange(12_000) % class_count
    X = rng.normal(size=(class_count, 4))[y] + rng.normal(0, 1e-4, (len(y), 4))
    model.fit(X[:50], y[:50] % 5).predict(X[:50])  # compiles the kernels
    monkeypatch.setattr(builder, "_MAX_INITIAL_CAPACITY", 0)  # tracemalloc also counts untouched pages
    tracemalloc.start()
    try:
        accuracy = model.fit(X, y).score(X, y)
        model.export_state()
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert accuracy > 0.9
    assert peak_bytes < len(model.tree_.nodes) * class_count * 8 / 4
