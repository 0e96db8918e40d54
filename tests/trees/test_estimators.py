import numpy as np
import pandas as pd
import pytest
import sklearn
from scipy import sparse
from sklearn.datasets import load_iris
from sklearn.ensemble import AdaBoostClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency, check_estimator

from nearkin import InputError
from nearkin.trees import C45Classifier, CARTClassifier, CARTRegressor, ID3Classifier

ROWS = [["red", 1.5], ["red", 9], ["blue", 2], ["blue", 10], [None, 11]]
LABELS = [0, 1, 0, 0, 0]
FRAME = pd.DataFrame(ROWS, columns=["color", "size"])


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize("estimator_class", [ID3Classifier, C45Classifier, CARTClassifier, CARTRegressor])
def test_scikit_learn_estimator_checks_pass(estimator_class):
    results = check_estimator(estimator_class(), on_fail=None)
    assert [(result["check_name"], result["exception"]) for result in results if result["status"] == "failed"] == []
    check_dataframe_column_names_consistency(estimator_class.__name__, estimator_class())


def test_trees_can_be_boosted():
    X, y = load_iris(return_X_y=True)
    assert AdaBoostClassifier(CARTClassifier(max_depth=2), n_estimators=20, random_state=0).fit(X, y).score(X, y) == 1


def test_log_loss_criterion_equals_entropy():
    X, y = load_iris(return_X_y=True)
    model = CARTClassifier(criterion="log_loss").fit(X, y)
    assert model.export_text() == CARTClassifier(criterion="entropy").fit(X, y).export_text()
    expected = DecisionTreeClassifier(criterion="log_loss").fit(X, y).tree_.impurity[0]
    assert model.tree_.get_node(0).impurity == pytest.approx(expected)


def test_from_dtype_selects_categorical_dtypes():
    X = pd.DataFrame({"code": pd.Categorical([10, 20, 30]), "size": [10, 20, 30]})
    categories = CARTClassifier(categorical_features="from_dtype").fit(X, [0, 1, 0]).categories_
    assert (categories[0].tolist(), categories[1]) == ([10, 20, 30], None)


@pytest.mark.parametrize("is_requested", [None, True, False])
def test_sample_weight_is_routed_as_in_scikit_learn(is_requested):
    X, y = load_iris(return_X_y=True)
    sample_weight = np.random.default_rng(0).uniform(1, 9, len(y))

    def fit_pipeline(tree):
        if is_requested is not None:
            tree.set_fit_request(sample_weight=is_requested)
        scaler = StandardScaler().set_fit_request(sample_weight=True)
        return make_pipeline(scaler, tree).fit(X, y, sample_weight=sample_weight)

    with sklearn.config_context(enable_metadata_routing=True):
        actual = fit_pipeline(CARTClassifier(max_depth=2))
        expected = fit_pipeline(DecisionTreeClassifier(max_depth=2))
        assert actual.predict_proba(X) == pytest.approx(expected.predict_proba(X))
        assert actual.score(X, y, sample_weight=sample_weight) == expected.score(X, y, sample_weight=sample_weight)


def test_binary_integer_labels_keep_their_dtype():
    predictions = CARTClassifier().fit([[0], [0], [0]], [0, 1, 1]).predict([[0]])
    assert (predictions.tolist(), predictions.dtype.kind) == ([1], "i")


@pytest.mark.parametrize(
    "X",
    [
        ROWS,
        np.array(ROWS, object),
        FRAME.astype(object),
        FRAME.convert_dtypes(),
        FRAME.astype({"color": pd.CategoricalDtype(["red", "unused", "blue"])}),
    ],
)
def test_tree_is_invariant_to_the_container(X):
    expected = ID3Classifier().fit(FRAME, LABELS).export_text()
    assert ID3Classifier().fit(X, LABELS).export_text(feature_names=FRAME.columns) == expected


def test_numbers_in_a_string_array_are_numeric():
    assert ID3Classifier().fit(np.array(ROWS[:4]), LABELS[:4]).categories_[1] is None


@pytest.mark.parametrize("categorical_features", ["all", ["code"], "code", [0], 0, -1, [True]])
def test_numeric_features_can_be_declared_categorical(categorical_features):
    X = pd.DataFrame({"code": [10, 20, 30]})
    model = CARTClassifier(categorical_features=categorical_features).fit(X, [0, 1, 0])
    assert model.get_n_leaves() == 2
    assert model.predict(X.astype(float)).tolist() == model.predict(X.astype(str)).tolist() == [0, 1, 0]


def test_categories_are_matched_by_value_and_not_by_code():
    model = ID3Classifier().fit(pd.DataFrame({"color": pd.Categorical(["blue", "red"])}), [0, 1])
    assert model.predict(pd.DataFrame({"color": pd.Categorical(["red"])})) == 1


@pytest.mark.parametrize("estimator_class", [ID3Classifier, C45Classifier, CARTClassifier])
def test_entirely_missing_features_are_ignored(estimator_class):
    X = pd.DataFrame({"a": np.nan, "b": pd.Categorical([None] * 40), "c": None, "d": range(40)})
    assert estimator_class().fit(X, X.d > 9).feature_importances_.tolist() == [0, 0, 0, 1]


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (FRAME.assign(size=[1, 2, np.inf, 4, 5]), 'row 2, column "size"'),
        (FRAME.assign(size=[1, 2, "?", 4, 5]), "\"size\" has both numbers and '\\?'"),
        (FRAME.assign(size=pd.Timestamp(0)), '"size" has dtype datetime'),
        (sparse.eye_array(5), "sparse"),
    ],
)
def test_invalid_training_rows_raise_with_the_cause(X, message):
    with pytest.raises(InputError, match=message):
        CARTClassifier().fit(X, LABELS)


def test_invalid_queries_raise_with_the_cause():
    model = CARTClassifier().fit(FRAME, LABELS)
    with pytest.raises(InputError, match="Row 0, column \"size\": 'big'"):
        model.predict(FRAME.assign(size="big"))
    with pytest.raises(InputError, match='Expected column "color", got "size"'):
        model.predict(FRAME[["size", "color"]])


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("max_depth", -1),
        ("min_samples_leaf", 1.5),
        ("min_gain", np.nan),
        ("pruning", "error_based"),
        ("categorical_features", ["shape"]),
        ("categorical_features", 0.5),
        ("criterion", "mse"),
    ],
)
def test_an_invalid_parameter_is_named(name, value):
    with pytest.raises(InputError, match=name):
        CARTClassifier(**{name: value}).fit(FRAME, LABELS)


@pytest.mark.parametrize("estimator_class", [ID3Classifier, CARTClassifier])
def test_numeric_strings_match_a_batch_that_was_parsed_as_numbers(estimator_class):
    door_counts = np.array([["2"], ["04"], ["4"], ["5more"], ["5more"]])
    model = estimator_class().fit(door_counts, list("abcdd"))
    assert model.predict(door_counts[:3]).tolist() == list("abc")
    assert model.predict([[2], [4], [np.nan]]).tolist() == list("acd")
    assert model.predict([["02"], ["5more"]])[0] != "a"


def test_masked_values_are_missing():
    X = np.array([[1], [2], [-999], [8], [9]])
    y = [0, 0, 1, 1, 1]
    expected = ID3Classifier().fit(np.where(X < 0, np.nan, X), y).export_text()
    assert ID3Classifier().fit(np.ma.masked_less(X, 0), y).export_text() == expected
