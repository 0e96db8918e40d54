"""Real tables, byte for byte as people saved them. The oracle is pandas, told exactly how each is written."""

import pandas as pd
import pytest

from nearkin import read

ADULT_OPTIONS = {"header": None, "skipinitialspace": True, "na_values": "?"}
# The label, the options for pandas, and the columns that must be left out.
TABLES = {
    "adult-train.csv": (-1, ADULT_OPTIONS, []),
    "adult-test.csv": (-1, ADULT_OPTIONS, []),
    "lenses.txt": (-1, {"header": None, "sep": "\t"}, []),
    "letter-recognition.data": (0, {}, []),
    "loan.csv": (-1, {}, ["ID"]),
    "mushrooms.csv": ("type", {"na_values": "?"}, []),
    "titanic.csv": ("Survived", {}, ["PassengerId", "Name", "Ticket", "Cabin"]),
    "watermelon2.csv": ("好瓜", {}, ["编号"]),
    "watermelon2a_missing_bom.csv": (-1, {}, []),
    "watermelon3.csv": (-1, {}, ["编号"]),
    "watermelon3_gbk.csv": ("好瓜", {"encoding": "gbk"}, []),
    "weather.csv": ("play", {"dtype": str}, []),
    "winequality-red.csv": ("quality", {"sep": ";"}, []),
    "winequality-red_decimal_comma.csv": ("quality", {"sep": ";", "decimal": ","}, ["Id"]),
}


@pytest.mark.parametrize("name", TABLES)
def test_a_real_table_needs_no_option_but_its_label(shared, name):
    label, options, excluded = TABLES[name]
    expected = pd.read_csv(shared / "data/tables" / name, **options)
    y = expected.pop(label if isinstance(label, str) else expected.columns[label])
    data = read(shared / "data/tables" / name, label)
    assert data.y.tolist() == y.tolist()
    assert convert_to_rows(data.X) == convert_to_rows(expected.drop(columns=excluded))
    assert (data.task, data.group_column, data.time_column) == ("classification", None, None)


def convert_to_rows(frame):
    return frame.astype(object).fillna("").to_numpy().tolist()


def test_no_benchmark_table_has_groups_or_times(shared):
    paths = sorted((shared / "data/benchmark_tables").glob("*.csv"))
    decisions = {(data.task, data.group_column, data.time_column) for data in map(read, paths)}
    assert decisions == {("classification", None, None)}


def test_adults_test_labels_match_without_their_trailing_period(shared):
    data = read(shared / "data/tables/adult-train.csv", -1, test=shared / "data/tables/adult-test.csv")
    assert pd.Series(data.test.y).value_counts().to_dict() == {"<=50K": 12_435, ">50K": 3_846}


def test_adults_unnamed_age_column_is_a_regression_target(shared):
    assert read(shared / "data/tables/adult-train.csv", 0).task == "regression"
