"""The label column: finding it, parsing it, and inferring the task."""

import numpy as np
import pandas as pd
import pytest
from support.tables import join_lines, make_labeled_csv

from nearkin import InputError, read


@pytest.mark.parametrize("labels", ["007 7 070", "A+ A- A", "a A b B c C", "NA EU AS", "none mild bad", "0.5 2.25"])
def test_distinct_labels_stay_distinct(write_file, labels):
    assert list(map(str, read(write_file(make_labeled_csv(labels.split() * 3))).y)) == labels.split() * 3


@pytest.mark.parametrize("spellings", ["3.1 3.10", "3.9 3.10 3.11", "1.2 1.20 2", "1 2 01"])
def test_versions_and_codes_keep_their_spelling(write_file, spellings):
    first, *others = spellings.split()
    labels = [first] * 400 + others * 2
    data = read(write_file(make_labeled_csv(labels)), test=write_file(make_labeled_csv(others)))
    assert data.y.tolist() == labels
    assert data.test.y.tolist() == others


@pytest.mark.parametrize(
    "labels", [["1", "1.0", "2.00", "2"], ["3.10", "3.20"], ["1.5", *(f"{row / 20:.2f}" for row in range(50))]]
)
def test_trailing_zeros_do_not_make_numbers_codes(write_file, labels):
    assert read(write_file(make_labeled_csv(labels * 2))).y.tolist() == list(map(float, labels * 2))


def test_labels_that_may_be_one_number_or_two_codes_are_rejected(write_file):
    path = write_file(make_labeled_csv(["1.5", "1.50"] * 2))
    with pytest.raises(InputError, match=r'"1.5" and "1.50". .* `categorical=.label.`'):
        read(path)
    assert read(path, categorical="label").y.tolist() == ["1.5", "1.50"] * 2


def test_na_can_be_made_a_class_and_the_note_says_how(write_file):
    path = write_file(make_labeled_csv(["NA", "EMEA", "LATAM"] * 2))
    assert any("`categorical='label'` makes \"NA\" a class" in note for note in read(path).notes)
    assert read(path, categorical="label").y.tolist() == ["NA", "EMEA", "LATAM"] * 2


def test_a_censored_value_among_measurements_is_rejected_with_its_line(write_file):
    labels = [f"{row * 1.37:.2f}" if row % 6 else "<1.0" for row in range(1, 25)]
    with pytest.raises(InputError, match=r'line 7, column "label": "<1.0" is not a number'):
        read(write_file(make_labeled_csv(labels)))


def test_the_label_cannot_be_ignored(write_file):
    with pytest.raises(InputError, match='"y" is both `label` and in `ignore`'):
        read(write_file("x,z,y\n1,2,a\n2,1,b\n"), "y", ignore=[-1])


@pytest.mark.parametrize("source", ["", " "])
def test_an_empty_path_is_rejected(write_file, source):
    with pytest.raises(InputError, match="path of the data is empty"):
        read(source)
    with pytest.raises(InputError, match="path of the data is empty"):
        read(write_file(make_labeled_csv("ab")), test=source)


def test_labels_are_optional_on_request(write_file):
    path = write_file("width,height\n1.5,2\n2.5,3\n")
    data = read(path, test=path, requires_labels=False)
    assert data.y is None
    assert data.X.shape == data.test.X.shape == (2, 2)


def make_frame(label_name, y, signal):
    rng = np.random.default_rng(0)
    return pd.DataFrame({"a": signal + rng.normal(size=len(y)), "b": rng.normal(size=len(y)), label_name: y})


CODES = np.random.default_rng(1).integers(60, size=1500)
CLASS_MEANS = 5 * np.random.default_rng(2).normal(size=60)


@pytest.mark.parametrize(
    ("name", "y", "signal", "expected"),
    [
        ("age", 18 + CODES, 0, "regression"),
        ("outcome", 18 + CODES, 0, "regression"),
        ("outcome", CODES, CODES / 10, "regression"),
        ("outcome", CODES, 0, "classification"),
        ("outcome", 65 + CODES, CLASS_MEANS[CODES], "classification"),
        ("product_id", 1000 + CODES, CODES / 10, "classification"),
        ("quality", 3 + CODES % 6, CODES % 6, "classification"),
        ("outcome", 30_000 + 1700 * np.arange(10) ** 2, np.arange(10), "regression"),
        ("outcome", CODES / 7, 0, "regression"),
    ],
)
def test_the_task_follows_from_the_name_the_values_and_their_order(name, y, signal, expected):
    assert read(make_frame(name, y, signal), name).task == expected


def test_a_categorical_label_means_classification(write_file):
    path = write_file(join_lines("x,age", *(f"{row % 7}.5,{row % 30}" for row in range(90))))
    assert read(path, "age").task == "regression"
    assert read(path, "age", categorical="age").task == "classification"
