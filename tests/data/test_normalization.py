"""A loaded model predicts the same for `pandas.read_csv` of a file as for `read_batches` of that file."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from support.tables import join_lines, read_single_batch

import nearkin
from nearkin.trees import C45Classifier, CARTClassifier

RNG = np.random.default_rng(0)
ROWS = [
    f"{RNG.choice(['TRUE', 'FALSE'])}, {RNG.choice(['Private', 'State', 'None', '?'], p=[0.4, 0.3, 0.2, 0.1])},"
    f"{RNG.choice(['007', '010'])},{RNG.choice(['None', 'Brick'])},{RNG.integers(99)}%, {RNG.choice(['yes', 'no'])}"
    for _ in range(200)
]
MODELS = {
    "k-NN": lambda: make_pipeline(nearkin.TablePreparation(), nearkin.KNeighborsClassifier(1)),
    "CART": CARTClassifier,
    "C4.5": lambda: C45Classifier(pruning=None),
}


def fit_and_reload(model, data, path):
    nearkin.save(model.fit(data.X, data.y), path, schema=data.schema)
    return nearkin.load(path)


@pytest.mark.parametrize("header", [["windy,work,zip,veneer,rate,label"], []], ids=["header", "no header"])
@pytest.mark.parametrize("name", MODELS)
def test_a_loaded_model_reads_a_dataframe_as_its_file(tmp_path, name, header):
    path = tmp_path / "table.csv"
    path.write_text(join_lines(*header, *ROWS))
    data = nearkin.read(path, -1, categorical=[2])
    model = MODELS[name]()
    loaded = fit_and_reload(model, data, tmp_path / "model")
    expected = model.predict_proba(read_single_batch(path, data.schema).X)
    frame = pd.read_csv(path, header=0 if header else None)
    assert type(loaded) is type(model)
    assert_array_equal(loaded.predict_proba(data.X), expected)
    assert_array_equal(loaded.predict_proba(frame), expected)
    assert_array_equal(loaded.predict_proba(frame.iloc[:, :-1]), expected)
    if header:
        assert_array_equal(loaded.predict_proba(frame.iloc[:, ::-1]), expected)
        assert_array_equal(loaded.predict_proba(pl.read_csv(path)), expected)


@pytest.mark.parametrize("model", [nearkin.KNeighborsClassifier(1), make_pipeline(GaussianNB())], ids=["k-NN", "Bayes"])
def test_a_model_of_vectors_selects_and_orders_its_columns(tmp_path, model):
    frame = pd.DataFrame(RNG.normal(size=(30, 40))).add_prefix("emb").assign(label=np.arange(30) % 3)
    data = nearkin.read(frame)
    loaded = fit_and_reload(model, data, tmp_path / "model")
    nearkin.save(loaded, tmp_path / "copy", schema=data.schema)
    for reloaded in (loaded, nearkin.load(tmp_path / "copy")):
        assert_array_equal(reloaded.predict(frame[sorted(frame)]), model.predict(data.X))


@pytest.mark.parametrize("name", MODELS)
def test_fitting_again_removes_the_normalization(tmp_path, name):
    data = nearkin.read(pd.DataFrame({"size": [1.5, 2.5, 3.5, 4.5], "label": list("aabb")}))
    loaded = fit_and_reload(MODELS[name](), data, tmp_path / "model")
    other = pd.DataFrame({"mass": [1, 2, 8, 9]})
    assert loaded.fit(other, [0, 0, 1, 1]).predict(other).tolist() == [0, 0, 1, 1]
