"""Which columns are features, and of what type."""

import numpy as np
import pandas as pd
import pytest
from support.tables import convert_to_lists, join_lines, read_input_columns, read_single_batch

from nearkin import InputError, read

ANIMALS = ["cat", "dog", "owl"]
ROW_COUNT = 120
RNG = np.random.default_rng(0)
BASE = pd.DataFrame({"size": RNG.normal(size=ROW_COUNT).round(3), "label": RNG.choice(ANIMALS, ROW_COUNT)})
INCREASING = 10**6 + np.cumsum(RNG.integers(1, 9000, ROW_COUNT))
SENTENCES = [f"my card number {row} has not arrived, where is it?" for row in range(ROW_COUNT)]


def read_with_first_column(name, values, **options):
    return read(pd.concat([pd.Series(values, name=name), BASE], axis=1), **options)


def test_options_override_the_inferred_roles(write_file):
    path = write_file("id;size;zone;drop;y\n1;1,234;1;a;x\n2;5,678;2;b;z\n3;1,000;1;a;x\n")
    data = read(path, "Y", decimal=",", keep="id", categorical="zone", ignore=[3])
    assert convert_to_lists(data.X) == {"id": [1, 2, 3], "size": [1.234, 5.678, 1], "zone": ["1", "2", "1"]}


def test_a_comma_separates_column_names_unless_a_name_has_one(write_file):
    path = write_file('Age,Fare,"a,b",c,label\n3,2,3,4,x\n5,6,7,8,y\n')
    assert list(read(path, ignore="Age,Fare").X) == ["a,b", "c"]
    assert list(read(path, ignore="a,b").X) == ["Age", "Fare", "c"]


@pytest.mark.parametrize(
    ("name", "values", "reason"),
    [
        ("user", [f"U{row:03}" for row in range(ROW_COUNT)], "identifier"),
        ("sample", np.arange(ROW_COUNT) + 1, "identifier"),
        ("customer_no", INCREASING, "identifier"),
        ("Sample code number", RNG.permutation(INCREASING), "identifier"),
        ("V1", INCREASING, "identifier"),
        ("invoice", INCREASING, "identifier"),
        (
            "who",
            [f"Smith, Mr. John {'ABCDEFGHIJKL'[row % 12]}. {'MNOPQRSTUV'[row // 12]}." for row in range(120)],
            "free text",
        ),
        ("day", [f"2024-01-{row * 11 % 28 + 1:02}" for row in range(ROW_COUNT)], "dates"),
        ("month", [f"2020-{row * 5 % 12 + 1:02}" for row in range(ROW_COUNT)], "dates"),
        ("order date", RNG.integers(44_000, 45_000, ROW_COUNT), "dates"),
        ("hour", [f"{row % 24:02}:{row * 7 % 60:02}" for row in range(ROW_COUNT)], "times"),
    ],
)
def test_a_column_is_left_out_with_its_reason(name, values, reason):
    data = read_with_first_column(name, values)
    assert list(data.X) == ["size"]
    assert f'Left out "{name}" ({reason})' in data.notes[-1]
    assert list(read_with_first_column(name, values, keep=name).X) == [name, "size"]


@pytest.mark.parametrize(("name", "values"), [("income", INCREASING), ("V1", RNG.permutation(INCREASING))])
def test_large_distinct_integers_may_be_measurements(name, values):
    assert list(read_with_first_column(name, values).X) == [name, "size"]


def test_possible_serial_dates_under_another_name_are_noted():
    data = read_with_first_column("seen", 45_000 + np.arange(ROW_COUNT) * 37 % 101)
    assert '"seen" may hold Excel\'s serial dates' in data.notes[-1]


def test_the_first_identifier_names_the_rows():
    assert read_with_first_column("user", [f"U{row:03}" for row in range(ROW_COUNT)]).names[3] == "U003"


def test_a_row_counter_is_left_out_in_any_position():
    assert list(read(BASE.assign(run=np.arange(ROW_COUNT) + 1)).X) == ["size"]


@pytest.mark.parametrize("name", ["species_id", "SpeciesCode", "target", "species"])
def test_a_recoded_label_is_left_out(write_file, name):
    rows = [f"{row % 7},{ANIMALS[row % 3]},{row % 3}" for row in range(30)]
    path = write_file(join_lines(f"size,species,{name}", *rows))
    assert list(read(path, "species").X) == ["size"]
    assert read(path, "species", keep=[2]).X.shape == (30, 2)


def test_a_feature_that_determines_the_label_is_retained_and_noted():
    data = read(BASE.assign(legs=BASE["label"].map(ANIMALS.index)))
    assert list(data.X) == ["size", "legs"]
    assert 'determined by "legs"' in data.notes[-1]


def test_a_rescaled_regression_target_is_left_out():
    price = np.random.default_rng(1).lognormal(5, size=ROW_COUNT).round()
    frame = BASE[["size"]].assign(
        eur=(0.92 * price).round(2), log_price=np.log(price), estimate=price + 5 * BASE["size"], price=price
    )
    data = read(frame, "price")
    assert list(data.X) == ["size", "estimate"]
    assert '"eur", "log_price" (a copy of the label)' in data.notes[-1]


@pytest.mark.parametrize(("cells", "cause"), [(("10%", "11"), "lacks the %"), (("$10", "¥1100"), "another currency")])
def test_a_column_on_two_scales_is_rejected(write_file, cells, cause):
    with pytest.raises(InputError, match=f"line 3, .*{cause}"):
        read(write_file(f"cost,size,label\n{cells[0]},1,a\n{cells[1]},2,b\n"))


def test_spaces_may_group_digits_before_a_unit(write_file):
    data = read(write_file(join_lines("cena;label", *(f"1 20{row},50 zł;{row % 2}" for row in range(3)))))
    assert data.X["cena"].tolist() == [1200.5, 1201.5, 1202.5]


def test_postal_codes_are_categories_with_or_without_leading_zeros(write_file):
    data = read(write_file(join_lines("zip_code,size,label", *["02134,1,a", "90210,2,b"] * 2)))
    assert read_input_columns(write_file("zip_code,size\n2134,1\n"), data.schema)["zip_code"] == ["02134"]


def test_na_values_are_suggested_applied_and_remembered(write_file):
    ages = ["refused", "not asked", -999, *(20 + row * 7 % 40 for row in range(60))]
    path = write_file(join_lines("age,label", *(f"{age},{'ab'[row % 2]}" for row, age in enumerate(ages))))
    with pytest.raises(InputError, match=r"line 2, .* `na_values=\['refused', 'not asked'\]`"):
        read(path)
    data = read(path, na_values=["Refused", "not asked", -999])
    assert convert_to_lists(data.X)["age"] == [None] * 3 + ages[3:]
    assert read_input_columns(pd.DataFrame({"age": [-999.0, 30]}), data.schema) == {"age": [None, 30]}


def test_sentences_are_text(write_file):
    frame = pd.DataFrame({"message": SENTENCES, "intent": BASE["label"]})
    data = read(write_file(frame.to_csv()))
    assert data.kind == "text"
    assert data.X["message"].tolist() == SENTENCES
    assert data.y.tolist() == BASE["label"].tolist()


@pytest.mark.parametrize("header", ["", "message\n"])
@pytest.mark.parametrize("lines", [["lost card"], ["hello, is it lost?", "i want a new one", "well, why not"]])
def test_a_text_model_reads_one_sentence_per_line(write_file, header, lines):
    schema = read(pd.DataFrame({"message": SENTENCES, "label": BASE["label"]})).schema
    assert read_single_batch(write_file(header + join_lines(*lines), "new.txt"), schema).X["message"].tolist() == lines


def test_sentences_without_spaces_are_text():
    assert read_with_first_column(
        "note", [f"我的银行卡还没有收到请问第{row}张在哪里" for row in range(120)]
    ).schema.text_columns


def test_text_beside_other_features_can_be_dropped():
    data = read_with_first_column("comment", SENTENCES)
    assert data.kind == "table"
    assert data.schema.text_columns == ("comment",)
    without_text = data.drop_text_columns()
    assert list(without_text.X) == [column.name for column in without_text.schema.features] == ["size"]


def test_a_long_repeated_phrase_is_a_category():
    answers = ["I do not agree with this statement at all", "I agree with this statement in every way"] * 60
    assert read_with_first_column("answer", answers).schema.features[0].role == "category"
