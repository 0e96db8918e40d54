import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from support.tree_oracle import make_random_table

import nearkin
from nearkin.base.serializable import CorruptModelError
from nearkin.cli.application import run
from nearkin.trees import C45Classifier, CARTClassifier, CARTRegressor, ID3Classifier

FRAME, _, LABELS = make_random_table(1, 150, 3)
ESTIMATORS = [ID3Classifier, C45Classifier, CARTClassifier, CARTRegressor]


@pytest.mark.parametrize("max_depth", [None, 0])
@pytest.mark.parametrize("estimator_class", ESTIMATORS)
def test_a_tree_survives_a_save_and_load(estimator_class, max_depth, tmp_path):
    X = FRAME.assign(f=FRAME.a > 0)
    model = estimator_class(max_depth=max_depth).fit(X, LABELS)
    nearkin.save(model, tmp_path / "tree.nearkin")
    loaded = nearkin.load(tmp_path / "tree.nearkin")
    assert loaded.export_text() == model.export_text()
    assert loaded.predict(X).tolist() == model.predict(X).tolist()
    assert loaded.feature_importances_.tolist() == model.feature_importances_.tolist()


@pytest.mark.parametrize("estimator_class", ESTIMATORS)
def test_a_state_with_dense_node_values_is_restored(estimator_class):
    model = estimator_class().fit(FRAME, LABELS)
    state = {key: value for key, value in model.export_state().items() if not key.startswith("value_")}
    state["values"] = np.array([model.tree_.values.get_dense_row(index) for index in range(len(model.tree_.nodes))])
    restored = estimator_class()
    restored.restore_state(state)
    assert restored.export_text() == model.export_text()
    assert restored.predict(FRAME).tolist() == model.predict(FRAME).tolist()


@pytest.mark.parametrize("estimator_class", ESTIMATORS)
def test_a_missing_or_truncated_state_entry_raises(estimator_class):
    state = estimator_class().fit(FRAME, LABELS).export_state()
    for key in state.keys() - {"feature_names_in"}:
        for invalid_value in (None, "text", -1 if key == "digits" else state[key][:-1]):
            with pytest.raises(CorruptModelError):
                estimator_class().restore_state(state | {key: invalid_value})


@pytest.mark.parametrize(
    ("key", "index", "value"),
    [
        ("parent", 0, 0),
        ("parent", 3, 3),
        ("parent", 3, -1),
        ("feature", 0, 5),
        ("feature", 0, -1),
        ("feature", 0, 2**32),
        ("threshold", 0, np.nan),
        ("gap_branch", 0, 2),
        ("n_links", 0, 2**31 - 1),
        ("weight", 1, 0),
        ("value_counts", 1, 0),
        ("value_classes", 0, 1),
        ("value_classes", 2, 3),
        ("value_classes", 0, -1),
        ("value_data", 1, -1),
        ("link_branch", 0, 7),
        ("link_category", 0, 99),
    ],
)
@pytest.mark.parametrize("estimator_class", [ID3Classifier, CARTClassifier])
def test_an_inconsistent_tree_raises(estimator_class, key, index, value):
    state = estimator_class().fit(FRAME, LABELS).export_state()
    state[key] = state[key].astype(state[key].dtype.kind + "8")
    state[key][index] = value
    with pytest.raises(CorruptModelError):
        estimator_class().restore_state(state)


@pytest.mark.parametrize("estimator_class", ESTIMATORS)
def test_a_mutated_index_raises_or_gives_a_usable_tree(estimator_class):
    model = estimator_class(max_depth=3).fit(FRAME, LABELS)
    state = model.export_state()
    rng = np.random.default_rng(0)
    index_keys = [key for key, value in state.items() if isinstance(value, np.ndarray) and value.dtype == np.int32]
    error_count = 0
    for key in rng.choice(index_keys, 80):
        mutated = state[key].copy()
        mutated[rng.integers(len(mutated))] += rng.choice([-2, -1, 1, 2])
        restored = clone(model)
        try:
            restored.restore_state(state | {key: mutated})
        except CorruptModelError:
            error_count += 1
        else:
            assert restored.apply(FRAME).max() < len(state["parent"])
            assert restored.export_rules() and restored.layout() and restored.explain(FRAME[:9])
    assert error_count > 10


@pytest.mark.parametrize("model_name", ["id3", "c45", "cart"])
def test_a_tree_fitted_at_the_command_line_reads_a_pandas_frame_like_its_file(model_name, tmp_path):
    """pandas parses TRUE as a boolean, keeps leading spaces, and does not read "?" as missing."""
    rng = np.random.default_rng(0)
    skies = rng.choice(["sunny", "rainy", "?"], 60)
    winds = rng.choice(["TRUE", "FALSE"], 60)
    labels = np.where((skies == "sunny") & (winds == "FALSE"), "yes", "no")
    lines = [f"{wind}, {sky}, {label}" for wind, sky, label in zip(winds, skies, labels, strict=True)]
    csv_path = tmp_path / "weather.csv"
    csv_path.write_text("\n".join(["windy,sky,play", *lines]))
    model_path = tmp_path / "tree.nearkin"
    run(["fit", str(csv_path), "--label", "play", "--model", model_name, "-o", str(model_path)])
    model = nearkin.load(model_path)
    frame = pd.read_csv(csv_path).drop(columns="play")
    np.testing.assert_array_equal(model.predict_proba(frame), model.predict_proba(nearkin.read(csv_path, "play").X))
    is_known = skies != "?"
    assert model.predict(frame)[is_known].tolist() == labels[is_known].tolist()
