"""The columns that a split must respect: the subject of each row, and its time."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from nearkin import InputError, read

RNG = np.random.default_rng(0)
SUBJECTS = np.repeat(np.arange(40), 5)
ROW_COUNT = len(SUBJECTS)
LABELS = {
    "per subject": RNG.choice(["well", "ill"], 40)[SUBJECTS],
    "per subject, numeric": RNG.normal(size=40)[SUBJECTS] + 0.05 * RNG.normal(size=ROW_COUNT),
    "per row": RNG.choice(["well", "ill"], ROW_COUNT),
}
CODES = [f"P{subject:03}" for subject in SUBJECTS]
WORDS = [f"{'abcdefgh'[subject % 8]}{'vwxyz'[subject // 8]}town" for subject in SUBJECTS]
DATES = pd.date_range("2022-01-01", periods=ROW_COUNT)
SHUFFLED = RNG.permutation(ROW_COUNT)


def make_frame(name, values, labels="per row"):
    return pd.DataFrame(
        {"size": np.random.default_rng(1).normal(size=ROW_COUNT), name: values, "label": LABELS[labels]}
    )


@pytest.mark.parametrize(
    ("name", "values", "labels"),
    [
        ("subject_id", CODES, "per subject"),
        ("subject#", SUBJECTS, "per row"),
        ("PatientID", SUBJECTS, "per row"),
        ("speaker", WORDS, "per subject"),
        ("session", SUBJECTS, "per subject"),
        ("device_id", SUBJECTS, "per subject"),
        ("device_id", SUBJECTS, "per subject, numeric"),
        ("unit", CODES, "per subject"),
    ],
)
def test_a_subject_column_is_a_group_and_not_a_feature(name, values, labels):
    data = read(make_frame(name, values, labels))
    assert data.group_column == name
    assert data.groups.tolist() == list(map(str, values))
    assert list(data.X) == ["size"]
    assert data.take(SHUFFLED).groups.tolist() == data.groups[SHUFFLED].tolist()


@pytest.mark.parametrize(
    ("name", "values", "labels"),
    [
        ("city", WORDS, "per subject"),
        ("subject", WORDS, "per row"),
        ("store_id", SUBJECTS, "per row"),
        ("grade", CODES, "per row"),
        ("region_id", SUBJECTS % 4, "per subject"),
        ("customer_type", SUBJECTS, "per subject"),
        ("age", SUBJECTS, "per subject"),
        ("country_code", WORDS, "per subject"),
    ],
)
def test_an_ordinary_category_stays_a_feature(name, values, labels):
    data = read(make_frame(name, values, labels))
    assert data.groups is None
    assert data.group_column is None
    assert list(data.X) == ["size", name]


def test_a_subject_that_is_the_class_is_not_a_group():
    assert read(make_frame("subject_id", SUBJECTS).assign(label=WORDS)).groups is None


def test_options_name_or_keep_the_group_column():
    frame = make_frame("city", WORDS)
    data = read(frame, group="city", test=frame[:3])
    assert list(data.X) == ["size"]
    assert data.groups.tolist() == WORDS
    assert data.test.groups.tolist() == WORDS[:3]
    assert list(read(frame, group="city", keep="city").X) == ["size", "city"]
    assert read(make_frame("subject_id", CODES), keep="subject_id").groups is None
    assert read(make_frame("subject_id", CODES), ignore="subject_id").group_column == "subject_id"


def test_each_row_without_a_subject_is_its_own_group():
    data = read(make_frame("subject_id", [None, None, *CODES[2:]]))
    assert len(set(data.groups)) == 42


@pytest.mark.parametrize("option", ["group", "time"])
def test_group_and_time_need_a_table_column_other_than_the_label(option):
    with pytest.raises(InputError, match=f"both the label and `{option}`"):
        read(make_frame("city", WORDS), "label", **{option: "label"})
    with pytest.raises(InputError, match=f"`{option}` names a column of a table"):
        read((np.eye(3), np.arange(3)), **{option: "city"})


@pytest.mark.parametrize(
    "date_format", ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%y", "%d %b %Y", "%Y-%m-%dT%H:%M:%SZ", "%Y年%m月%d日"]
)
@pytest.mark.parametrize("step", [1, -1])
def test_sorted_dates_are_the_time_column(date_format, step):
    data = read(make_frame("when", DATES.strftime(date_format)[::step]))
    assert data.time_column == "when"
    assert_array_equal(data.times, DATES[::step])
    assert list(data.X) == ["size"]


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("timestamp", 1_700_000_000 + 60 * np.arange(ROW_COUNT)),
        ("Time", np.arange(ROW_COUNT) / 4),
        ("date", 44_000 + SUBJECTS),
    ],
)
def test_a_sorted_numeric_time_axis_is_the_time_column(name, values):
    data = read(make_frame(name, values))
    assert_array_equal(data.times, values)
    assert list(data.X) == ["size"]


def test_a_datetime_index_is_the_time_column():
    assert_array_equal(read(make_frame("age", SUBJECTS).set_index(DATES)).times, DATES)


@pytest.mark.parametrize(
    ("name", "values"), [("when", DATES[SHUFFLED]), ("time", SHUFFLED / 4), ("year", 1970 + SUBJECTS)]
)
def test_unsorted_times_and_sorted_measurements_do_not_order_the_rows(name, values):
    data = read(make_frame(name, values))
    assert data.times is None
    assert data.time_column is None


def test_a_named_time_column_may_be_unsorted():
    assert_array_equal(
        read(make_frame("when", DATES[SHUFFLED].strftime("%d.%m.%Y")), time="when").times, DATES[SHUFFLED]
    )


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["2020-01-01", "soon"] * 100, '"soon" is not a date'),
        (["01/02/2020", "02/01/2020"] * 100, "may have the day or the month first"),
    ],
)
def test_an_invalid_or_ambiguous_time_is_rejected(values, message):
    with pytest.raises(InputError, match=message):
        read(make_frame("when", values), time="when")
