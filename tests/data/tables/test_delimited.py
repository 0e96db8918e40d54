"""Delimited text as people save it. The expected values are written out here, or come from pandas or `csv`."""

import bz2
import csv
import gzip
import io
import lzma

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from support.tables import convert_to_lists, join_lines, make_labeled_csv, read_input_columns

from nearkin import InputError, read
from nearkin.data import read_batches
from nearkin.data.options import Options
from nearkin.data.tables.formats import text
from nearkin.data.tables.formats.delimited import read_delimited
from nearkin.data.tables.formats.table_file import TableFile
from nearkin.data.tables.raw_table import ReadRequest, concatenate_tables

CLEAN = """\
café,price,count,label
rosé,1.5,3,yes
crème,1234.25,-2,no
rosé,,7,yes
brûlée,0.125,3,no
crème,20.75,1000,yes
rosé,3.5,7,no
"""
EXPECTED = {
    "café": ["rosé", "crème", "rosé", "brûlée", "crème", "rosé"],
    "price": [1.5, 1234.25, None, 0.125, 20.75, 3.5],
    "count": [3, -2, 7, 3, 1000, 7],
}
LINES = CLEAN.splitlines(keepends=True)
GERMAN = CLEAN.replace(",", ";").replace(".", ",")
VARIANTS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", " | "),
    "decimal commas": GERMAN,
    "thousands points": GERMAN.replace("1234", "1.234").replace("1000", "1.000"),
    "thousands commas": CLEAN.replace("1234.25", '"1,234.25"').replace("1000", '"1,000"'),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no final newline": CLEAN.rstrip(),
    "stray spaces": CLEAN.replace(",", " , ").replace("\n", " \n"),
    "quotes": "".join('"' + line.strip().replace(",", '","') + '"\n' for line in LINES),
    "title": "Tasting notes, spring\n\n" + CLEAN,
    "padded title": "Tasting notes,,,\n,,,\n" + CLEAN,
    "sep line": "sep=;\n" + GERMAN,
    "units row": "".join([LINES[0], ",$,-,\n", *LINES[1:]]),
    "empty rows": "".join([*LINES[:3], "\n,,,\n", *LINES[3:], ",,,\n\n"]),
    "repeated header": "".join([*LINES[:3], LINES[0], *LINES[3:]]),
    "totals": CLEAN + "Total,1260.125,1018,\n",
    "totals and averages": CLEAN + "Total,1260.125,1018,6\nMean,252.025,169.7,1\nMax,1234.25,1000,1\n",
    "footnote": CLEAN + "\nSource: the kitchen\n",
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "row numbers": "".join(f"{row or ''},{line}" for row, line in enumerate(LINES)),
    "row names from R": "".join([LINES[0], *(f'"{row}",{line}' for row, line in enumerate(LINES[1:], 1))]),
    "letter case": CLEAN.replace("rosé,3.5,7,no", "ROSÉ,3.5,7,No."),
    "decomposed accents": CLEAN.replace("rosé,3.5", "rose\u0301,3.5"),
    "question mark": CLEAN.replace(",,", ",?,"),
    "spreadsheet error": CLEAN.replace(",,", ",#N/A,"),
    "broken reference": CLEAN.replace(",,", ",#REF!,"),
    "rupees": CLEAN.replace("1.5,", "Rs. 1.5,"),
    "currency": CLEAN.replace("1.5,", "$1.50,").replace("-2", "(2)"),
    "units in cells": "".join([LINES[0], *(" kg,".join(line.rsplit(",", 1)) for line in LINES[1:])]),
    **{encoding: CLEAN.encode(encoding) for encoding in ("utf-8-sig", "utf-16", "utf-16-le")},
    "gzipped": gzip.compress(CLEAN.encode()),
    "bzip2": bz2.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode()),
    "declared separator": "sep=~\n" + CLEAN.replace(",", "~"),
    "full-width commas": CLEAN.replace(",", "，"),
    "single quotes": "".join("'" + line.strip().replace(",", "','") + "'\n" for line in LINES),
    "spaces before quotes": "".join('"' + line.strip().replace(",", '", "') + '"\n' for line in LINES),
    "extra empty cell": CLEAN.replace("-2,no", "-2,no,"),
    "double-spaced": CLEAN.replace("\n", "\r\r\n"),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_every_variant_reads_as_the_clean_file(write_file, variant):
    data = read(write_file(VARIANTS[variant]))
    assert convert_to_lists(data.X) == EXPECTED
    assert data.y.tolist() == ["yes", "no"] * 3


@pytest.mark.parametrize("variant", sorted(VARIANTS.keys() - {"units in cells", "empty rows"}))
def test_every_variant_is_valid_input_for_a_model_of_the_clean_file(write_file, variant):
    assert read_input_columns(write_file(VARIANTS[variant]), read(write_file(CLEAN)).schema) == EXPECTED


def test_columns_without_a_header_match_by_position(write_file):
    data = read(write_file("".join(LINES[1:])), -1)
    assert list(convert_to_lists(data.X).values()) == list(EXPECTED.values())
    assert read_input_columns(write_file("rosé,2,5\n"), read(write_file(CLEAN)).schema)["count"] == [5]


@pytest.mark.parametrize(
    ("content", "label", "message"),
    [
        ("", None, "is empty"),
        (LINES[0], None, "has no data rows"),
        (CLEAN.replace("0.125,3", "0.125"), None, "line 5 has 3 cells, but the table has 4"),
        (CLEAN.replace("0.125,3", "0,125,3"), None, "line 5 has 5 cells"),
        (CLEAN.replace("0.125", "3.2.1"), None, 'line 5, column "price": "3.2.1" is not a number.*`ignore=.price.`'),
        (CLEAN.replace("brûlée,0.125", "\n\nbrûlée,3.2.1"), None, 'line 7, column "price"'),
        (CLEAN.replace("0.125", "inf"), None, '"inf" is not a number'),
        (CLEAN.replace("brûlée", '"brûlée'), None, "line 5: a quote is never closed"),
        (CLEAN.replace("-2,no", '-2,"no'), None, "line 3: a quote is never closed"),
        (CLEAN.replace("label", "tasty"), None, "Which column .* is the label. Pass `label`"),
        (CLEAN, "quality", 'has no column "quality". Its columns are "café"'),
        (CLEAN, 4, "position from 0 to 3"),
        ("size;label\n1,234;a\n5,678;b\n", None, 'line 2, column "size": "1,234" .* `decimal='),
        (bytes(range(256)) * 9, None, "`encoding`"),
    ],
    ids=range(14),
)
def test_an_error_names_the_location_the_cause_and_the_remedy(write_file, content, label, message):
    with pytest.raises(InputError, match=message) as error:
        read(write_file(content, "table.csv"), label)
    assert "table.csv" in str(error.value)
    assert "\n" not in str(error.value)


def test_input_may_omit_a_unit_but_not_change_it(write_file):
    schema = read(write_file(VARIANTS["units in cells"])).schema
    assert read_input_columns(write_file(CLEAN), schema) == EXPECTED
    with pytest.raises(InputError, match='"3 lb" is not a number of kg'):
        read_input_columns(write_file(VARIANTS["units in cells"].replace("kg", "lb")), schema)


def test_batches_join_up_and_keep_their_line_numbers(write_file, small_chunks):
    rows = [f'"line\n\nbreak",{row}.5,{row % 9},yes\n' if row % 2 else f"rosé,{row},1,no\n" for row in range(900)]
    path = write_file("".join([LINES[0], *rows]))
    schema = read(write_file(CLEAN)).schema
    batches = list(read_batches(path, schema))
    assert len(batches) > 5
    assert_array_equal(np.concatenate([batch.rows for batch in batches]), range(900))
    assert (
        read_input_columns(path, schema)["price"] == read(path).X["price"].tolist() == pd.read_csv(path).price.tolist()
    )
    with pytest.raises(InputError, match='line 1802, column "price"'):
        list(read_batches(write_file("".join([LINES[0], *rows, "rosé,oops,1,no\n"])), schema))


RNG = np.random.default_rng(0)
LONG_TABLE = pd.DataFrame(
    {
        "size": RNG.integers(10**6, size=600) / 1000,
        "count": RNG.integers(200, size=600).astype(float),
        "color": RNG.choice(["red", "green"], 600),
    }
)
LONG_LINES = LONG_TABLE.astype({"count": int}).assign(label=["a", "b"] * 300).to_csv(index=False).splitlines(True)
LONG_VARIANTS = {
    "plain": "".join(LONG_LINES),
    "empty lines": "\n".join(LONG_LINES),
    "repeated header": "".join([*LONG_LINES[:400], LONG_LINES[0], *LONG_LINES[400:]]),
    "comment": "".join([*LONG_LINES[:400], "# second day\n", *LONG_LINES[400:]]),
    "totals": "".join(LONG_LINES) + "Total,5,,\n",
    "spaces": "".join(LONG_LINES).replace(",", "  ").replace("\n", " \r\n"),
}


@pytest.mark.parametrize("separators", [",.", ";,"])
@pytest.mark.parametrize("variant", LONG_VARIANTS)
def test_the_result_does_not_depend_on_chunk_boundaries(write_file, small_chunks, variant, separators):
    content = LONG_VARIANTS[variant].translate(str.maketrans(",.", separators))
    data = read(write_file(content), separator="space" if variant == "spaces" else None)
    assert convert_to_lists(data.X) == convert_to_lists(LONG_TABLE)
    assert data.y.tolist() == ["a", "b"] * 300
    assert data.schema.decimal_comma == (separators == ";,")


def insert_row(row):
    return "".join(LONG_LINES[:501]).encode() + row + b"\n" + "".join(LONG_LINES[501:]).encode()


@pytest.mark.parametrize(("row", "expected"), [(b"NA,1,red,a", np.nan), (b"$5,1,red,a", 5)])
def test_a_late_cell_may_be_spelled_differently(write_file, small_chunks, row, expected):
    assert_array_equal(read(write_file(insert_row(row))).X["size"], np.insert(LONG_TABLE["size"], 500, expected))


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (b"3.2.1,1,red,a", 'line 502, column "size": "3.2.1"'),
        (b"1,red,a", "line 502 has 3 cells"),
        (b'1,1,"red,a', "line 502: a quote is never closed"),
        (b"1,1,r\xe9d,a", "not all utf-8"),
    ],
)
def test_a_late_error_is_located(write_file, small_chunks, row, message):
    with pytest.raises(InputError, match=message):
        read(write_file(insert_row(row)), encoding="utf-8")


def test_a_late_point_in_a_semicolon_file_is_ambiguous(write_file, small_chunks):
    rows = "".join(f"{row % 7};{row * 3};a\n" for row in range(1500))
    with pytest.raises(InputError, match=r'"1.234" may have a decimal or a thousands separator'):
        read(write_file(f"x;size;label\n{rows}1;1.234;b\n\nSource: the kitchen\n"))


CELL = st.lists(st.sampled_from([*"ab\",'\né", "abcdefgh"]), max_size=5).map(lambda parts: f"<{''.join(parts)}>")


@settings(max_examples=60)
@given(st.lists(st.tuples(CELL, CELL), min_size=1, max_size=8), st.sampled_from([16, 10_000]))
def test_cells_and_line_numbers_equal_those_of_the_csv_module(tmp_path_factory, rows, chunk_length):
    file = io.StringIO()
    csv.writer(file, lineterminator="\n").writerows([("x", "label"), *rows])
    path = tmp_path_factory.getbasetemp() / "cells.csv"
    path.write_text(file.getvalue(), "utf-8")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(text, "CHUNK_LENGTH", chunk_length)
        request = ReadRequest(Options(separator=",", encoding="utf-8"))
        table = concatenate_tables(list(read_delimited(TableFile(path), request)))
    assert list(zip(*(column.to_pylist() for column in table.columns), strict=True)) == rows
    line_counts = [1 + "".join(row).count("\n") for row in rows]
    assert table.line_numbers.tolist() == (2 + np.cumsum([0, *line_counts[:-1]])).tolist()


@settings(max_examples=25)
@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1, max_size=9), st.sampled_from(".,"))
def test_floats_round_trip_exactly(tmp_path_factory, values, separator):
    path = tmp_path_factory.getbasetemp() / "floats.csv"
    path.write_text("x;label\n" + "".join(f"{value!r};a\n".replace(".", separator) for value in values))
    assert read(path, decimal=separator).X["x"].tolist() == values


@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        ("cp1250", "Łódź Kraków Gdańsk"),
        ("cp1250", "žlutá červená třešeň"),
        ("cp1250", "szőlő körte gyümölcs"),
        ("cp1252", "niño pequeño Málaga"),
        ("cp1252", "blå grøn æble"),
        ("cp1252", "groß süß Köln"),
        ("cp1251", "яблоко груша"),
        ("cp932", "りんご バナナ ポテト"),
        ("gbk", "苹果 香蕉"),
        ("big5", "蘋果 香蕉"),
        ("cp949", "사과 바나나"),
    ],
)
def test_a_legacy_encoding_is_detected_and_noted(write_file, encoding, words):
    data = read(write_file(make_labeled_csv(words.split() * 50).encode(encoding)))
    assert data.y.tolist() == words.split() * 50
    assert "`encoding` overrides that" in data.notes[0]


def test_an_explicit_encoding_overrides_the_detection(write_file):
    assert convert_to_lists(read(write_file(CLEAN.encode("cp1252")), encoding="cp1252").X) == EXPECTED


@pytest.mark.parametrize("encoding", ["utf-8", "gbk"])
def test_detection_tolerates_a_character_cut_by_the_end_of_its_sample(write_file, monkeypatch, encoding):
    labels = ["苹果", "香蕉", "红色"] * 40
    for byte_count in range(500, 510):
        monkeypatch.setattr(text, "DETECTION_BYTES", byte_count)
        assert read(write_file(make_labeled_csv(labels).encode(encoding))).y.tolist() == labels


def test_utf_8_may_start_after_the_detection_sample(write_file, monkeypatch):
    monkeypatch.setattr(text, "DETECTION_BYTES", 1000)
    assert read(write_file("x,label\n" + "1,a\n2,b\n" * 500 + "3,猫\n")).y[-1] == "猫"


@pytest.mark.parametrize("separator", ", ")
def test_the_header_of_numpy_savetxt_is_read(write_file, separator):
    rows = [separator.join(row) for row in ("350", "461") * 2]
    data = read(write_file(join_lines("# " + separator.join(["a", "b", "label"]), *rows)))
    assert list(read_input_columns(write_file("b,a\n1,2\n"), data.schema).values()) == [[2], [1]]


def test_spaces_followed_by_one_tab_all_separate_cells(write_file):
    rows = [f'{row % 3}   {row}.5  {row % 4}\t"boat model {row}"' for row in range(4, 16)]
    data = read(write_file(join_lines(*rows), "boats.data"), 0)
    assert len(data.schema.columns) == 4
    assert data.X["column 1"].tolist() == [row + 0.5 for row in range(4, 16)]


def test_an_apostrophe_is_not_a_quote(write_file):
    labels = ["'90s", "rock 'n' roll", "'80s"] * 2
    assert read(write_file(make_labeled_csv(labels))).y.tolist() == labels


def test_wekas_single_quotes_are_removed(write_file):
    assert read(write_file("1.5,'-1'\n2.5,'1'\n3.5,'-1'\n"), -1).y.tolist() == [-1, 1, -1]


def test_oranges_header_declares_the_types_and_the_label(write_file):
    rows = [f"{['go', 'stay'][row % 2]}\t{row % 3}\t{row}.5\tx{row % 2}" for row in range(8)]
    header = ["plan\twind\theat\tnote", "discrete\td\tcontinuous\tstring", "class\t\t\tmeta"]
    data = read(write_file(join_lines(*header, *rows), "words.tab"))
    assert data.y.tolist() == ["go", "stay"] * 4
    assert [(column.name, column.role) for column in data.schema.features] == [("wind", "category"), ("heat", "number")]


def test_columns_with_the_same_name_are_all_retained(write_file):
    data = read(write_file("a,a,a (2),label\n7,2,3,x\n4,5,6,y\n"))
    assert data.X.to_numpy().tolist() == [[7, 2, 3], [4, 5, 6]]
