import errno
import json
import os
import pickle
import shutil
import signal
import subprocess
import sys
import tracemalloc
import zlib
from importlib import import_module

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.ensemble import RandomForestClassifier
from sklearn.pipeline import FeatureUnion, make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from support.limits import limit_file_size
from support.sample_files import decode_model_file, encode_model_file, make_pixels

from nearkin import InputError, KNeighborsClassifier, KNeighborsClassifierCV, TablePreparation, load, save
from nearkin.base.serializable import Serializable
from nearkin.data import Column, Schema, open_model
from nearkin.data.model_file.registry import NEARKIN_CLASSES, SKLEARN_CLASSES, resolve_class

RNG = np.random.default_rng(0)
X = RNG.standard_normal((60, 8))
LABELS = np.array(["cat", "dog", "猫"])[np.arange(60) % 3]
TABLE = pd.DataFrame({"size": np.where(X[:, 0] > 1, np.nan, X[:, 1]), "port": RNG.choice(["S", "C", None], 60)})
LARGE_X = make_pixels(12_000, 1000)
LARGE_LABELS = np.arange(12_000) % 7
SMALL_BUDGET = "16MB"  # LARGE_X takes more than half of it


@pytest.fixture
def path(tmp_path):
    """A file that contains a small model."""
    save(KNeighborsClassifier(1).fit(X, LABELS), tmp_path / "model.nearkin")
    return tmp_path / "model.nearkin"


def save_large_model(path, memory):
    save(KNeighborsClassifier(1, memory=memory).fit(LARGE_X, LARGE_LABELS), path)
    os.utime(path, (0, 0))  # so that a write within the same clock tick changes the modification time


def flip_bit(path, offset):
    with path.open("r+b") as file:
        file.seek(offset)
        byte = file.read(1)[0]
        file.seek(offset)
        file.write(bytes([byte ^ 1]))


def make_document_editor(edit_document):
    def edit_content(content):
        document, array_bytes = decode_model_file(content)
        edit_document(document)
        return encode_model_file(document, array_bytes)

    return edit_content


def test_predictions_are_identical_in_a_new_process(path):
    model = make_pipeline(TablePreparation(), KNeighborsClassifier(weights="distance")).fit(TABLE[:40], LABELS[:40])
    save(model, path)
    script = (
        "import sys, json, nearkin, pandas; "
        "print(nearkin.load(sys.argv[1]).predict_proba(pandas.DataFrame(json.load(sys.stdin))).tolist())"
    )
    columns_json = json.dumps(TABLE.to_dict("list"))
    output = subprocess.check_output([sys.executable, "-c", script, path], input=columns_json, text=True)
    assert json.loads(output) == model.predict_proba(TABLE).tolist()


@pytest.mark.parametrize("stored_name", SKLEARN_CLASSES)
def test_each_registered_scikit_learn_class_round_trips(path, stored_name):
    estimator_class = resolve_class(stored_name)
    y = np.arange(60) % 3
    if stored_name == "sklearn.Pipeline":
        step = make_pipeline(StandardScaler(), "passthrough")
    elif stored_name == "sklearn.FeatureUnion":
        step = FeatureUnion([("a", StandardScaler()), ("b", "drop")])
    else:
        step = estimator_class(n_components=2) if hasattr(estimator_class(), "n_components") else estimator_class()
    if "Group" in stored_name:
        model = KNeighborsClassifierCV([1, 3], cv=step).fit(X, y, groups=np.arange(60) % 7)
    elif hasattr(step, "split"):
        model = KNeighborsClassifierCV([1, 3], cv=step).fit(X, y)
    else:
        model = (step if hasattr(step, "predict") else make_pipeline(step, KNeighborsClassifier())).fit(X, y)
    save(model, path)
    assert repr(load(path)) == repr(model)
    assert_array_equal(load(path).predict(X + 0.5), model.predict(X + 0.5), strict=True)


@pytest.mark.parametrize("package_name", ["nearkin.neighbors", "nearkin.features", "nearkin.trees"])
def test_every_public_serializable_class_is_registered(package_name):
    package = import_module(package_name)
    public_objects = {name: getattr(package, name) for name in package.__all__}
    for name, value in public_objects.items():
        if isinstance(value, type) and issubclass(value, Serializable):
            assert f"{package.__name__}:{name}" in NEARKIN_CLASSES.values()


def test_parameter_missing_from_the_file_takes_its_default(path):
    def keep_only_k(document):
        document["model"]["parameters"] = {"n_neighbors": 1}

    path.write_bytes(make_document_editor(keep_only_k)(path.read_bytes()))
    assert load(path).get_params() == KNeighborsClassifier(1).get_params()
    assert_array_equal(load(path).predict(X), LABELS)


def test_schema_and_metadata_round_trip(path):
    columns = (Column("size", "number", unit="kg"), Column("port", "category", ("C", "S")), Column("y", "label"))
    schema = Schema("table", (2,), columns=columns, has_header=True)
    values = {"text": "猫\n", 3: (None, True, [2**70, -np.inf]), "ks": range(1, 9, 2), "array": "not one"}
    arrays = [np.arange(6, dtype=">i4").reshape(2, 3).T, np.empty((0, 4)), np.array(2.5), LABELS, LABELS.astype(object)]
    save(load(path), path, schema=schema, metadata={"values": values, "arrays": arrays})
    saved = open_model(path)
    assert saved.schema == schema
    assert saved.metadata["values"] == values
    assert [array.tolist() for array in saved.metadata["arrays"]] == [array.tolist() for array in arrays]


def test_missing_schema_is_inferred_from_the_first_step(path):
    assert open_model(path).schema == Schema("vectors", (8,))
    save(make_pipeline(TablePreparation(), KNeighborsClassifier()).fit(TABLE, LABELS), path)
    assert open_model(path).schema.columns == (Column("size", "number"), Column("port", "category", ("C", "S")))
    save(KNeighborsClassifier().fit(make_pixels(60, 4, 5, 3), LABELS), path)
    assert open_model(path).schema == Schema("images", (4, 5, 3))


def test_file_has_the_documented_layout_and_stores_bytes_as_bytes(path):
    rows = make_pixels(60, 100)
    save(KNeighborsClassifier().fit(rows, LABELS), path)
    document, array_bytes = decode_model_file(path.read_bytes())
    assert document["model"]["step"] == "neighbors.KNeighborsClassifier"
    assert "device" not in document["model"]["parameters"]
    assert document["model"]["state"]["rows"] == {"array": 0}
    assert document["arrays"][0] == {"dtype": "|u1", "shape": [60, 100]}
    assert array_bytes[:6004] == rows.tobytes() + zlib.crc32(rows).to_bytes(4, "little")


@pytest.mark.skipif(sys.platform == "win32", reason="a mapped file can't be replaced")
def test_model_over_its_budget_is_mapped_and_can_be_saved_over_its_own_file(path):
    save_large_model(path, SMALL_BUDGET)
    tracemalloc.start()
    model = load(path)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < LARGE_X.nbytes / 10
    save(model, path)
    assert_array_equal(model.predict(LARGE_X[-2:]), LARGE_LABELS[-2:])
    assert_array_equal(load(path).predict(LARGE_X[-2:]), LARGE_LABELS[-2:])


@pytest.mark.parametrize("memory", [None, SMALL_BUDGET], ids=["in memory", "mapped"])
def test_flipped_bit_is_detected_by_default(path, memory):
    save_large_model(path, memory)
    flip_bit(path, 10_000_000)
    with pytest.raises(InputError, match=r"model\.nearkin is corrupt: an array fails its checksum"):
        load(path)


def test_verify_false_skips_only_mapped_arrays(path):
    save_large_model(path, SMALL_BUDGET)
    flip_bit(path, 10_000_000)
    assert load(path, verify=False).n_features_in_ == 1000
    flip_bit(path, path.stat().st_size - 5)
    with pytest.raises(InputError, match="fails its checksum"):
        load(path, verify=False)


def test_overwriting_the_file_does_not_affect_a_loaded_model(path, tmp_path):
    save_large_model(tmp_path / "large.nearkin", None)
    model = load(tmp_path / "large.nearkin")
    shutil.copyfile(path, tmp_path / "large.nearkin")
    assert_array_equal(model.predict(LARGE_X[-20:]), LARGE_LABELS[-20:])


@pytest.mark.skipif(sys.platform == "win32", reason="a mapped file can't be truncated")
@pytest.mark.parametrize("modify_file", [lambda path: flip_bit(path, 10_000_000), lambda path: path.write_bytes(b"")])
def test_modifying_the_file_of_a_mapped_model_is_detected(path, tmp_path, modify_file):
    save_large_model(path, SMALL_BUDGET)
    model = load(path)
    model.predict(LARGE_X[:2])
    modify_file(path)
    with pytest.raises(InputError, match=r"model\.nearkin was modified"):
        save(model, tmp_path / "copy.nearkin")
    with pytest.raises(InputError, match=r"model\.nearkin was modified"):
        model.predict(LARGE_X[:2])


@pytest.mark.parametrize(
    ("corrupt_content", "cause"),
    [
        (lambda content: b"", "is empty"),
        (lambda content: pickle.dumps([1]), "is not a nearkin model"),
        (lambda content: content[:20], "truncated"),
        (lambda content: content[:100], "truncated"),
        (lambda content: content[:-1], "truncated"),
        (lambda content: content + b"\n", "trailing bytes"),
        (lambda content: content.replace(b"uniform", b"unifarm"), "description fails its checksum"),
        (lambda content: content.replace(X[9].tobytes(), X[8].tobytes()), "an array fails its checksum"),
        (lambda content: encode_model_file(*decode_model_file(content), version=2), "version 2.*Upgrade nearkin"),
        (make_document_editor(lambda document: document["model"].update(step="pathlib.Path")), "unknown class"),
        (make_document_editor(lambda document: document["model"]["parameters"].update(new=1)), '"new".*Upgrade'),
        (make_document_editor(lambda document: document["arrays"][0].update(shape=[2**40, 2**40])), "truncated"),
        (make_document_editor(lambda document: document["arrays"][0].update(dtype="|O")), "list of arrays is invalid"),
    ],
    ids=range(13),
)
def test_invalid_file_is_rejected_with_its_name_and_the_cause(path, corrupt_content, cause):
    path.write_bytes(corrupt_content(path.read_bytes()))
    with pytest.raises(InputError, match=f"model.nearkin.*{cause}"):
        load(path)


@pytest.mark.parametrize(
    ("make_model", "cause"),
    [
        (KNeighborsClassifier, "not fitted"),
        (lambda: RandomForestClassifier(1).fit(X, LABELS), "RandomForestClassifier can't be saved"),
        (lambda: KNeighborsClassifier(weights=lambda d: d).fit(X, LABELS), '"weights" of .* contains a function'),
        (lambda: make_pipeline(FunctionTransformer(), KNeighborsClassifier()).fit(X, LABELS), "FunctionTransformer"),
    ],
)
def test_unsupported_model_is_rejected_and_the_old_file_is_intact(path, make_model, cause):
    old_content = path.read_bytes()
    with pytest.raises(InputError, match=cause):
        save(make_model(), path)
    assert path.read_bytes() == old_content


def test_full_disk_leaves_the_old_file_intact_and_no_partial_file(path):
    old_content = path.read_bytes()
    model = KNeighborsClassifier().fit(make_pixels(60, 5000), LABELS)
    with pytest.raises(OSError, match=f"{os.strerror(errno.EFBIG)}.*model.nearkin"), limit_file_size(100_000):
        save(model, path)
    assert path.read_bytes() == old_content
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.skipif(sys.platform == "win32", reason="needs a file size limit")
def test_kill_during_save_leaves_the_old_file_intact(path):
    script = """if True:
        import resource, signal, sys, nearkin, numpy
        model = nearkin.load(sys.argv[1])
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)  # terminates without cleanup on writing byte 1,000,001
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (10**6, 10**6))
        nearkin.save(model, sys.argv[1], metadata={"padding": numpy.ones(10**6)})
    """
    old_content = path.read_bytes()
    assert subprocess.run([sys.executable, "-c", script, path]).returncode == -signal.SIGXFSZ
    assert path.read_bytes() == old_content
    assert [partial_path.stat().st_size for partial_path in path.parent.glob(".*.part")] in ([], [10**6])
