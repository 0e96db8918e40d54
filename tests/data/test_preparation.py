import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.impute import SimpleImputer
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler

from nearkin import InputError, TablePreparation, load, save

TRAINING = pd.DataFrame({"age": [10, 20, None, 60], "port": ["S", "C", None, "S"], "deck": [3, 3, 3, 3]})


@pytest.mark.parametrize(("scale", "scaler"), [("standard", StandardScaler()), ("minmax", MinMaxScaler())])
def test_numbers_are_imputed_and_scaled_as_by_scikit_learn(scale, scaler):
    rng = np.random.default_rng(0)
    X = np.where(rng.random((60, 3)) < 0.2, np.nan, rng.lognormal(size=(60, 3)) * [1, 100, 1e-3])
    expected = make_pipeline(SimpleImputer(strategy="median"), scaler).fit(X[:40]).transform(X[40:] * 5)
    assert_allclose(TablePreparation(scale).fit(X[:40]).transform(X[40:] * 5), expected, atol=1e-12)


def test_columns_match_by_name_and_an_unseen_category_is_all_zeros():
    preparation = TablePreparation("minmax").fit(TRAINING)
    queries = pd.DataFrame({"deck": [9, 3, 3], "PORT": ["s ", "Q", None], "other": 0, "age": [None, 35, 110]})
    assert preparation.get_feature_names_out().tolist() == ["age", "port=", "port=C", "port=S", "deck"]
    assert preparation.get_source_columns().tolist() == ["age", "port", "port", "port", "deck"]
    assert_array_equal(preparation.transform(queries), [[0.2, 0, 0, 1, 0], [0.5, 0, 0, 0, 0], [2, 1, 0, 0, 0]])
    assert 'Missing values in "age" become the training median' in preparation.describe()[0]


@pytest.mark.parametrize("magnitude", [1e-200, 1e200])
def test_standardization_neither_overflows_nor_underflows(magnitude):
    assert_allclose(TablePreparation().fit_transform([[magnitude], [3 * magnitude]]), [[-1], [1]])


def test_max_categories_keeps_the_most_frequent():
    frame = pd.DataFrame({"town": ["a"] * 5 + ["b"] * 3 + ["c"] * 2 + list("defgh")})
    assert TablePreparation(max_categories=2).fit(frame).categories_ == [["a", "b"]]


@pytest.mark.parametrize(
    ("queries", "message"),
    [
        (TRAINING.drop(columns="port"), 'lacks the columns "port"'),
        (TRAINING.assign(age="old"), 'Row 0, column "age": "old" is not a finite number'),
        (np.zeros((1, 2)), "X has 2 features"),
    ],
)
def test_incompatible_input_is_rejected(queries, message):
    with pytest.raises(InputError, match=message):
        TablePreparation().fit(TRAINING).transform(queries)


def make_mixed_table(informative_part):
    """Return sentences and five numeric columns, of which only `informative_part` depends on the label."""
    rng = np.random.default_rng(0)
    y = rng.integers(4, size=400)
    topics = y if informative_part == "text" else rng.integers(4, size=400)
    fillers = ["please", "today", "again", "help", "my", "the", "new", "old", "why", "when", "can", "you"]
    sentences = [" ".join([*rng.choice(fillers, 5), ["card", "loan", "fees", "bonus"][topic]]) for topic in topics]
    numbers = rng.normal(size=(400, 5)) + (3 * np.eye(5)[y] if informative_part == "numbers" else 0)
    return pd.DataFrame(numbers).add_prefix("x").assign(message=sentences), y


@pytest.mark.parametrize("informative_part", ["text", "numbers"])
def test_neither_text_nor_numbers_drown_the_informative_part(informative_part):
    X, y = make_mixed_table(informative_part)
    model = make_pipeline(TablePreparation(), KNeighborsClassifier(15)).fit(X[:300], y[:300])
    assert model[0].text_columns_ == ["message"]
    assert model.score(X[300:], y[300:]) >= 0.9


def test_the_text_encoding_is_stored(tmp_path):
    X, y = make_mixed_table("text")
    preparation = TablePreparation(text_columns=["message"])
    expected = preparation.fit_transform(X, y).toarray()
    save(preparation, tmp_path / "model")
    loaded = load(tmp_path / "model")
    assert_array_equal(loaded.transform(X.iloc[:, ::-1]).toarray(), expected)
    assert len(loaded.get_feature_names_out()) == len(loaded.get_source_columns()) == expected.shape[1]
    assert "message:card" in loaded.get_feature_names_out()
