"""Every format gives the same table, and a format that is not read is rejected by name."""

import gzip
import io
import json
import pickle
import tarfile
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from PIL import Image
from pyarrow import parquet
from sklearn.datasets import dump_svmlight_file
from support.sample_files import make_pixels
from support.tables import convert_to_lists, read_input_columns, read_single_batch

from nearkin import InputError, read

FEATURES = {
    "fruit": ["rosé", "crème, brûlée", "rosé", "it's", None, "rosé"],
    "price": [1.5, 1234.25, None, 0.125, 20.75, 3.5],
    "count": [3, -2, 7, 3, 1000, 7],
}
LABELS = ["yes", "no"] * 3
FRAME = pd.DataFrame(FEATURES).assign(label=LABELS)
ARFF = r"""% A comment, with a comma
@RELATION tasting

@attribute fruit {rosé, 'crème, brûlée', 'it\'s'}
@attribute 'price'	REAL
@attribute count integer % per box
@attribute verdict {yes,no}
@data
rosé, 1.5, 3, yes
'crème, brûlée',1234.25,-2,no
% another comment
rosé,?,7,yes
'it\'s',0.125,3,no

?,20.75,1000,yes
rosé,3.5,7,no
"""
WRITERS = {
    "table.xlsx": lambda path: FRAME.to_excel(path, startrow=2, startcol=1),
    "table.parquet": FRAME.to_parquet,
    "table.parquet.gz": lambda path: path.write_bytes(gzip.compress(FRAME.to_parquet())),
    "table.feather": FRAME.to_feather,
    "table.arrow": lambda path: pl.from_pandas(FRAME).write_ipc_stream(path),
    "table.jsonl": lambda path: FRAME.to_json(path, orient="records", lines=True),
    "table.json": lambda path: FRAME.to_json(path, orient="records", lines=True, force_ascii=False),
    "table.arff": lambda path: path.write_text(ARFF, "utf-8", newline="\r\n"),
    "arff.txt": lambda path: path.write_text(ARFF, "utf-8-sig"),
    **{f"table.csv.{suffix}": lambda path: FRAME.to_csv(path, index=False) for suffix in ("zip", "bz2", "xz")},
}


def assert_is_sample_table(source):
    data = read(source)
    assert convert_to_lists(data.X) == read_input_columns(source, data.schema) == FEATURES
    assert data.y.tolist() == LABELS


def make_zip(members):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return file.getvalue()


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_same_table(tmp_path, name):
    WRITERS[name](tmp_path / name)
    assert_is_sample_table(tmp_path / name)


@pytest.mark.parametrize("frame", [FRAME, pl.from_pandas(FRAME), pa.table(FRAME), FRAME.astype(object)], ids=type)
def test_a_dataframe_gives_the_same_table(frame):
    assert_is_sample_table(frame)


def test_a_dataframe_column_of_mixed_types_is_parsed():
    frame = pd.DataFrame({"size": [1.5, "?", 3, "2.5"], "label": [0, 1, 0, 1]})
    assert convert_to_lists(read(frame).X) == {"size": [1.5, None, 3, 2.5]}


@pytest.mark.parametrize("name", sorted(name for name in WRITERS if "arff" not in name and name != "table.json"))
def test_a_truncated_file_is_rejected(tmp_path, name):
    WRITERS[name](tmp_path / name)
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:-30])
    with pytest.raises(InputError, match=f"{name}.* (corrupt|not valid)"):
        read(tmp_path / name)


def make_tar():
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w") as archive:
        archive.addfile(tarfile.TarInfo("table.csv"))
    return file.getvalue()


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("table.csv", FRAME.to_json(orient="records"), "JSON with other than one object per line"),
        ("table.json", FRAME.to_json(indent=1), "JSON with other than one object per line"),
        ("table.json", FRAME.to_json(), "JSON with other than one object per line"),
        ("table.xls", FRAME.to_html(), "HTML"),
        ("table.data", pickle.dumps([1, 2]), "Python pickle"),
        ("table.db", b"SQLite format 3\0" + bytes(99), "SQLite"),
        ("table.csv", "version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 5\n", "Git LFS pointer"),
        ("table.arff", "@relation r\n@attribute a real\n@attribute b real\n@data\n{0 1, 1 2}\n", "sparse"),
        ("table.tar", make_tar(), "tar archive. Extract it first"),
        ("table.zip", make_zip({"a.csv": "x", "b.csv": "y"}), '"a.csv", "b.csv". Extract one first'),
        ("table.zip", make_zip({"a/1.png": "x", "b/1.png": "y"}), "Extract it first"),
    ],
    ids=range(11),
)
def test_an_unsupported_format_is_rejected_by_name(write_file, name, content, message):
    with pytest.raises(InputError, match=message):
        read(write_file(content, name))


def test_a_zip_archive_may_hold_a_training_and_a_test_table(write_file):
    members = {"set/train.csv": FRAME.to_csv(), "set/test.csv": FRAME[:2].to_csv(), "__MACOSX/set/._train.csv": "x"}
    data = read(write_file(make_zip(members), "set.zip"))
    assert (len(data), len(data.test)) == (6, 2)


def test_json_lines_may_have_nan_nested_objects_and_missing_keys(write_file):
    lines = [
        '{"a": NaN, "b": {"c": 1}, "label": 0}',
        "",
        '{"label": 1, "a": 2.5}',
        '{"a": "NA", "b": {"c": 3}, "label": 0}',
    ]
    content = "\n".join(lines)
    assert convert_to_lists(read(write_file(content, "table.jsonl")).X) == {"a": [None, 2.5, None], "b.c": [1, None, 3]}
    with pytest.raises(InputError, match="line 5 is not valid JSON Lines"):
        read(write_file(content + "\n[1]", "table.jsonl"))


def test_arff_declares_categories_and_errors_name_the_line(write_file):
    content = "@relation r\n@attribute a {1,2}\n@attribute b numeric\n@attribute c {1,2}\n@data\n1,5,2\n2,6,1\n"
    assert convert_to_lists(read(write_file(content)).X) == {"a": ["1", "2"], "b": [5, 6]}
    with pytest.raises(InputError, match="line 8 has 2 cells"):
        read(write_file(content + "1,2\n"))


@pytest.mark.parametrize("zero_based", [False, True])
@pytest.mark.parametrize("name", ["table.libsvm", "table.txt"])
def test_libsvm_keeps_its_feature_numbers_in_every_file(tmp_path, write_file, name, zero_based):
    X = np.array([[5.1, 0, 1.4], [0, 3.5, 0], [4.5, 2.5, 0], [0, 0, 7]])
    dump_svmlight_file(X, [1, -1, 1, -1], str(tmp_path / name), zero_based=zero_based)
    dump_svmlight_file(X[1:2], [-1], str(tmp_path / "test"), zero_based=zero_based)
    data = read(tmp_path / name, test=tmp_path / "test")
    assert_array_equal(data.X, X)
    assert data.y.tolist() == [1, -1, 1, -1]
    assert_array_equal(data.test.X, X[1:2])


def test_libsvm_is_input_for_a_model_of_a_csv_file(write_file):
    schema = read(write_file("a,b,c,label\n1.5,2,3,x\n2.5,3,4,y\n")).schema
    assert read_input_columns(write_file("0 2:1.5\n"), schema) == {"a": [0], "b": [1.5], "c": [0]}


def test_one_of_several_sheets_must_be_named(tmp_path):
    with pd.ExcelWriter(tmp_path / "book.xlsx") as workbook:
        FRAME[:3].to_excel(workbook, sheet_name="May", index=False)
        FRAME.to_excel(workbook, sheet_name="June", index=False)
    with pytest.raises(InputError, match=r'"May", "June". Choose one with `sheet`'):
        read(tmp_path / "book.xlsx")
    assert convert_to_lists(read(tmp_path / "book.xlsx", sheet="june").X) == FEATURES


def make_workbook(rows):
    workbook = openpyxl.Workbook()
    for row in rows:
        workbook.active.append(row)
    return workbook


def test_a_far_corner_is_rejected_only_if_it_has_a_value(tmp_path):
    workbook = make_workbook([("size", "label"), (1.5, "cat"), (2.5, "dog")])
    workbook.active["AMJ1048576"].number_format = "0.00"
    workbook.save(tmp_path / "book.xlsx")
    assert read(tmp_path / "book.xlsx").y.tolist() == ["cat", "dog"]
    workbook.active["XFD100000"] = "x"
    workbook.save(tmp_path / "book.xlsx")
    with pytest.raises(InputError, match="up to XFD100000"):
        read(tmp_path / "book.xlsx")


def test_a_legend_beside_the_table_is_left_out(tmp_path):
    workbook = make_workbook([("girth", "kind"), *((row + 0.5, ["ash", "oak"][row % 2]) for row in range(8))])
    for row, text in enumerate(["Key:", "girth is in meters", "kind is the species"], 1):
        workbook.active[f"E{row}"] = text
    workbook.save(tmp_path / "book.xlsx")
    assert list(read(tmp_path / "book.xlsx", -1).X) == ["girth"]


def test_a_merged_excel_cell_applies_to_each_row(tmp_path):
    workbook = make_workbook([("size", "label"), (1.5, "cat"), (2.5, None), (3.5, "dog"), (4.5, None)])
    workbook.active.merge_cells("B2:B3")
    workbook.save(tmp_path / "book.xlsx")
    assert read(tmp_path / "book.xlsx").y.tolist() == ["cat", "cat", "dog"]


def test_a_merged_opendocument_cell_applies_to_each_row(write_file):
    def format_cell(text, attributes=""):
        return f'<table:table-cell {attributes} office:value-type="string"><text:p>{text}</text:p></table:table-cell>'

    rows = [
        format_cell("size") + format_cell("label"),
        format_cell("1.5") + format_cell("cat", 'table:number-rows-spanned="2"'),
        format_cell("2.5") + "<table:covered-table-cell/>",
        format_cell("") + format_cell("dog"),
    ]
    namespaces = " ".join(
        f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"' for name in ("office", "table", "text")
    )
    body = "".join(f"<table:table-row>{row}</table:table-row>" for row in rows)
    members = {
        "mimetype": "application/vnd.oasis.opendocument.spreadsheet",
        "META-INF/manifest.xml": "<manifest:manifest/>",
        "content.xml": f'<table:table {namespaces} table:name="Sheet1">{body}</table:table>',
    }
    assert read(write_file(make_zip(members), "book.ods")).y.tolist() == ["cat", "cat", "dog"]


@pytest.mark.parametrize(
    "index", [pd.Index([0, 2, 3, 7, 8, 9]), pd.Index([0, 1, 2] * 2), pd.Index([5, 9] * 3, name="batch")], ids=str
)
def test_a_pandas_index_is_neither_a_feature_nor_the_last_column(tmp_path, index):
    frame = FRAME.set_index(index)
    frame.to_parquet(tmp_path / "table.parquet")
    for source in (frame, tmp_path / "table.parquet"):
        data = read(source, -1)
        assert list(data.X) == list(FEATURES)
        assert data.y.tolist() == LABELS


def test_a_ragged_list_column_is_left_out_and_a_tensor_is_a_vector(tmp_path):
    vectors = np.random.default_rng(0).normal(size=(6, 2, 3))
    tensors = pa.FixedShapeTensorArray.from_numpy_ndarray(vectors)
    table = pa.table({"tokens": [[1] * row for row in range(6)], "embedding": tensors, "label": LABELS})
    parquet.write_table(table, tmp_path / "table.parquet")
    for ignore in ((), "tokens"):
        data = read(tmp_path / "table.parquet", ignore=ignore)
        assert data.kind == "vectors"
        assert_array_equal(data.X, vectors.reshape(6, 6))


def test_durations_are_seconds_in_any_unit(tmp_path):
    for unit in ("s", "us"):
        durations = pa.array([5, 90], pa.duration("s")).cast(pa.duration(unit))
        parquet.write_table(pa.table({"wait": durations, "label": ["a", "b"]}), tmp_path / f"{unit}.parquet")
    data = read(tmp_path / "s.parquet", test=tmp_path / "us.parquet")
    assert data.X["wait"].tolist() == data.test.X["wait"].tolist() == [5, 90]


def test_a_categorical_of_integers_stays_categorical(tmp_path):
    pd.DataFrame({"zone": pd.Categorical([10, 20, 30] * 2), "label": LABELS}).to_parquet(tmp_path / "table.parquet")
    assert read(tmp_path / "table.parquet").schema.features[0].categories == ("10", "20", "30")


def test_parquet_columns_with_the_same_name_are_all_retained(tmp_path):
    table = pa.table([[1.5, 2.5], [3.5, 4.5], ["a", "b"]], names=["x", "x", "label"])
    parquet.write_table(table, tmp_path / "table.parquet")
    assert read(tmp_path / "table.parquet").X.to_numpy().tolist() == [[1.5, 3.5], [2.5, 4.5]]


@pytest.mark.parametrize("name", ["table", "train.parquet"])
def test_a_partitioned_directory_is_one_table(tmp_path, name):
    FRAME.to_parquet(tmp_path / name, partition_cols=["label"])
    for source in (tmp_path / name, tmp_path):
        data = read(source)
        assert data.y.tolist() == sorted(LABELS)
        assert convert_to_lists(data.X) == convert_to_lists(FRAME.sort_values("label", kind="stable")[list(FEATURES)])


def test_shards_are_joined_in_order_and_by_split(tmp_path):
    (tmp_path / "data").mkdir()
    FRAME[:4].to_parquet(tmp_path / "data/train-00000-of-00002.parquet", index=False)
    FRAME[4:].to_parquet(tmp_path / "data/train-00001-of-00002.parquet", index=False)
    FRAME[:2].to_parquet(tmp_path / "data/test-00000-of-00001.parquet", index=False)
    data = read(tmp_path)
    assert convert_to_lists(data.X) == FEATURES
    assert len(data.test) == len(read_single_batch(tmp_path, data.schema)) == 2


def test_shards_with_other_columns_are_rejected(tmp_path):
    FRAME.to_parquet(tmp_path / "a.parquet")
    FRAME.drop(columns="price").to_parquet(tmp_path / "b.parquet")
    with pytest.raises(InputError, match=r"b\.parquet has other columns than"):
        read(tmp_path)


def test_a_hugging_face_data_set_has_images_class_names_and_an_unlabeled_test_split(tmp_path):
    images = make_pixels(4, 8, 8)
    cells = []
    for image in images:
        Image.fromarray(image).save(file := io.BytesIO(), "PNG")
        cells.append({"bytes": file.getvalue(), "path": None})
    features = {"image": {"_type": "Image"}, "label": {"_type": "ClassLabel", "names": ["ash", "oak"]}}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    for split, labels in (("train", [0, 1, 0, 1]), ("test", [-1] * 4)):
        table = pa.table({"image": cells, "label": labels}, metadata=metadata)
        parquet.write_table(table, tmp_path / f"{split}-00000-of-00001.parquet")
    data = read(tmp_path)
    assert_array_equal(data.X, images)
    assert data.schema.class_names == ("ash", "oak")
    assert data.test is None
    assert "they have no labels" in data.notes[-1]
    assert_array_equal(read_single_batch(tmp_path, data.schema).X, images)
