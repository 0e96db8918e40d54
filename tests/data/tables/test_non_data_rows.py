"""Titles, totals and blank rows are skipped in labeled data. Input for prediction never loses a row."""

import numpy as np
import pandas as pd
import pytest
from support.tables import join_lines, read_input_columns, read_single_batch

from nearkin import read

CEREALS = join_lines(
    "name,price,sugar,label", *(f"brand{row},{3 + row % 2},{row * 5 % 7},{'ab'[row % 2]}" for row in range(8))
)
NUMBERS = "a,b,label\n1.5,2.5,x\n2.5,1.5,y\n"


@pytest.mark.parametrize("words", ["#ff0000,#c0ffee", "Partial,Total", "Good,Average", "Oslo,Rio de Janeiro"])
def test_categories_that_resemble_comments_or_totals_are_retained(write_file, words):
    first, last = words.split(",")
    data = read(write_file(join_lines("kind,size,label", *[f"{first},1,a", f"{last},2,b"] * 3, f"{last},,a")))
    assert len(data) == 7
    assert read_input_columns(write_file(f"kind,size\n{first},1\n{last},\n"), data.schema)["kind"] == [first, last]
    assert read_input_columns(write_file(f"{last},\n{first},1\n"), data.schema)["kind"] == [last, first]


@pytest.mark.parametrize(("name", "expected_count"), [("Total", 9), ("Average", 9), ("Max", 10)])
def test_a_full_summary_row_is_skipped_but_a_name_is_not(write_file, name, expected_count):
    rows = [f"p{row},{row % 4},{row % 2}" for row in range(9)]
    assert len(read(write_file(join_lines("who,size,label", *rows, f"{name},12,4")))) == expected_count


def test_a_labeled_item_named_total_is_retained(write_file):
    assert read(write_file(CEREALS + "Total,3,3,a\n")).names[-1] == "Total"


@pytest.mark.parametrize("heading", ["Subtotal", "{} Total"])
def test_subtotals_are_skipped(write_file, heading):
    rows = [row for shop in ("East", "West") for row in (f"{shop},1,5", f"{shop},2,6", f"{heading.format(shop)},3,11")]
    assert read(write_file(join_lines("shop,size,label", *rows, "Grand Total,6,22"))).y.tolist() == [5, 6, 5, 6]


@pytest.mark.parametrize("last_row", ["Total,3,3", "Total,3,1", "Average,3,2", "Total,,", "Honey Nut Rings,,"])
def test_input_keeps_a_last_row_that_resembles_a_footer(write_file, last_row):
    batch = read_single_batch(
        write_file(f"name,price,sugar\nRings,3,1\n{last_row}\n"), read(write_file(CEREALS)).schema
    )
    assert batch.names.tolist() == ["Rings", last_row.split(",")[0]]


def test_input_skips_a_row_that_holds_the_sums_and_notes_it(write_file):
    path = write_file("name,price,sugar\nRings,3,1\nPops,4,12\nTotal,7,13\n")
    batch = read_single_batch(path, read(write_file(CEREALS)).schema)
    assert batch.names.tolist() == ["Rings", "Pops"]
    assert "Skipped 1 line of comments or totals" in batch.notes[0]


@pytest.mark.parametrize("header", ["a,b\n", ""])
def test_input_keeps_rows_of_missing_values_under_their_own_index(write_file, header):
    path = write_file(header + ",\n1.5,2.5\n?,NA\n,\n\n3.5,1\n,\n")
    batch = read_single_batch(path, read(write_file(NUMBERS)).schema)
    assert batch.rows.tolist() == list(range(6))
    np.testing.assert_array_equal(batch.X["a"], [np.nan, 1.5, np.nan, np.nan, 3.5, np.nan])


def test_a_workbook_keeps_its_blank_input_rows(write_file, tmp_path):
    pd.DataFrame({"a": [1.5, None, 3.5], "b": [1, None, 2]}).to_excel(tmp_path / "new.xlsx", index=False)
    assert read_input_columns(tmp_path / "new.xlsx", read(write_file(NUMBERS)).schema)["a"] == [1.5, None, 3.5]


def test_an_empty_line_in_a_single_column_is_a_missing_value(write_file):
    schema = read(write_file("size,label\n1.5,x\n2.5,y\n")).schema
    assert read_input_columns(write_file("size\n1\n\n2\n3\n\n\n"), schema) == {"size": [1, None, 2, 3]}


def test_vectors_skip_a_blank_row_without_renumbering(write_file):
    schema = read(write_file(NUMBERS), kind="vectors").schema
    batch = read_single_batch(write_file("a,b\n1,2\n,\n3,4\n"), schema)
    assert batch.rows.tolist() == [0, 2]
    assert "Skipped 1 blank row" in batch.notes[0]


def test_labeled_rows_keep_their_index_past_blank_and_unlabeled_rows(write_file):
    data = read(write_file("a,b,label\n1.5,2,x\n,,\n2.5,3,\n3.5,4,y\n"))
    assert data.rows.tolist() == [0, 3]
    assert any("no label (first: line 4)" in note for note in data.notes)
