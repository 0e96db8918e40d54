"""New input is read as the training data was, or rejected with a message that names the ambiguity."""

import pandas as pd
import pytest
from support.tables import convert_to_lists, join_lines, read_input_columns, read_single_batch

from nearkin import InputError, KNeighborsClassifier, read, save
from nearkin.data import open_model

GERMAN = "price;size;label\n12.500,75;1;a\n900,5;2;b\n"
NAMED_CLASSES = "size,label\n1.5,a\n2.5,b\n"
NUMBERED_CLASSES = "size,label\n" + "1.5,0\n2.5,5\n" * 2
WITH_ID = "id,a,b,label\n1,1.5,7,0\n2,2.5,8,1\n3,3.5,9,0\n4,4.5,7,1\n"
TWO_FEATURES = "a,b,label\n" + "1.5,7,0\n2.5,8,1\n" * 2
HOUSES = "rooms,area,label\n" + "".join(f"{1 + row % 7},{30.5 + 3 * row},{90 + 11 * row}\n" for row in range(60))
LABEL_FIRST = "".join("{2},{0},{1}\n".format(*line.split(",")) for line in HOUSES.split())
GRADES = "a,b,label\n" + "".join(f"{row * 37 % 100},{row * 13 % 100},{row * 7 % 100}\n" for row in range(60))
PASSED = "a,b,label\n" + "".join(f"{row * 37 % 100},{row * 13 % 100},{row % 2}\n" for row in range(60))
SMOKERS = "age,smokes,label\n" + "".join(f"{row * 37 % 100},{row // 2 % 2},{row % 2}\n" for row in range(60))
FIVE_ROWS = "1,40,0\n2,35,1\n3,70,1\n4,20,0\n5,66,1\n"
SHIFTED = 'its first may be an identifier .* with no "label". Add a header, or keep only'
MIXED = "fruit,price,count,label\napple,1.5,3,yes\npear,2.5,4,no\napple,3.5,3,no\n"


def read_rows(path, schema, **options):
    return read_single_batch(path, schema, **options).X.to_numpy().tolist()


def round_trip_schema(data, path):
    save(KNeighborsClassifier(1).fit(data.X, data.y), path, schema=data.schema)
    return open_model(path).schema


@pytest.mark.parametrize(
    ("training", "new", "expected"),
    [
        (GERMAN, "price\tsize\n12.500\t1\n", [[12500, 1]]),
        (GERMAN, "12.500;1,250\n", [[12500, 1.25]]),
        (GERMAN, "price\tsize\n12.500\t1.5\n", [[12.5, 1.5]]),
        (GERMAN, "price,size\n12.500,1\n", "decimal or a thousands separator. Pass `decimal="),
        (TWO_FEATURES, "12.500\t1\n", [[12.5, 1]]),
        (TWO_FEATURES, "1,250;1\n", "decimal or a thousands separator. Pass `decimal="),
        ("size;label\n1,5;0\n2,5;5\n", "12.500\n", [[12500]]),
        ("size;label\n1,5;0\n2,5;5\n", "1,5\n", [[1.5]]),
        (NAMED_CLASSES, "1,5\n2,25\n", [[1.5], [2.25]]),
        (NAMED_CLASSES, "1,a\n", [[1]]),
        (NUMBERED_CLASSES, "1,5\n2\n", [[1.5], [2]]),
        (NUMBERED_CLASSES, "1.5,5\n", [[1.5]]),
        (NUMBERED_CLASSES, "1,5\n", '"1,5", which may be one number or two columns. Pass `decimal=.* `separator='),
        (TWO_FEATURES, "3.5,9,1.0\n", [[3.5, 9]]),
        (TWO_FEATURES, "3.5,9,?\n", [[3.5, 9]]),
        (TWO_FEATURES, "17,3.5,9\n", 'has 3 columns, .* Add a header, or keep only "a", "b"'),
        (WITH_ID, "17,3.5,9,1\n", [[3.5, 9]]),
        (WITH_ID, "17,3.5,9\n", [[3.5, 9]]),
        (WITH_ID, "3.5,9,1\n", "has 3 columns, .* Add a header"),
        (HOUSES, "3,80.5,400\n", [[3, 80.5]]),
        (HOUSES, "1,80,400\n2,95,\n", [[1, 80], [2, 95]]),
        (HOUSES, "1,3,80.5\n", SHIFTED),
        (HOUSES, "1001,3,80\n1001,4,120\n", SHIFTED),
        (HOUSES, "H-1,3,80\n", SHIFTED),
        (GRADES, "1,50,60\n2,70,20\n", SHIFTED),
        (GRADES, "1,50,60\n1,70,20\n", [[1, 50], [1, 70]]),
        (PASSED, FIVE_ROWS, [[1, 40], [2, 35], [3, 70], [4, 20], [5, 66]]),
        (SMOKERS, FIVE_ROWS, SHIFTED),
        (LABEL_FIRST, "400,3,80.5\n", [[3, 80.5]]),
        (LABEL_FIRST, "3,80.5,1001\n", "its last may be an identifier"),
    ],
)
def test_input_is_read_as_the_training_data_or_rejected(write_file, training, new, expected):
    schema = read(write_file(training)).schema
    if isinstance(expected, str):
        with pytest.raises(InputError, match=expected):
            read_rows(write_file(new), schema)
    else:
        assert read_rows(write_file(new), schema) == expected


def test_a_stored_schema_detects_shifted_columns(write_file, tmp_path):
    data = read(write_file(HOUSES), test=write_file("3,80.5,400\n"))
    schema = round_trip_schema(data, tmp_path / "model")
    assert read_rows(write_file("3,80.5,400\n"), schema) == data.test.X.to_numpy().tolist()
    with pytest.raises(InputError, match=r"its first may be an identifier .* A test set needs"):
        read(write_file(HOUSES), test=write_file("1,3,80.5\n2,4,99.5\n"))


def test_a_stored_decimal_comma_applies_to_every_format(write_file, tmp_path):
    schema = round_trip_schema(read(write_file(GERMAN)), tmp_path / "model")
    frame = pd.DataFrame({"price": ["12.500"], "size": [1.125]})
    frame.to_excel(tmp_path / "new.xlsx", index=False)
    frame.to_parquet(tmp_path / "new.parquet")
    assert read_rows(tmp_path / "new.xlsx", schema) == read_rows(tmp_path / "new.parquet", schema) == [[12500, 1.125]]
    assert read_rows(write_file("12.500\t1\n"), schema, decimal=".") == [[12.5, 1]]


def test_an_option_or_a_required_label_resolves_one_number_or_two_columns(write_file):
    data = read(write_file(NUMBERED_CLASSES), test=write_file("1,5\n"))
    assert data.test.y.tolist() == [5]
    assert read_rows(write_file("1,5\n"), data.schema, decimal=",") == [[1.5]]
    assert read_rows(write_file("1,5\n"), data.schema, separator=",") == [[1]]


def test_columns_match_by_name(write_file):
    schema = read(write_file(MIXED)).schema
    batch = read_single_batch(write_file("Count,extra,PRICE,fruit\n4,x,?,Pear\n5,y,2,fig\n"), schema)
    assert convert_to_lists(batch.X) == {"fruit": ["pear", "fig"], "price": [None, 2], "count": [4, 5]}
    assert 'No training row has "fig"' in batch.notes[0]
    with pytest.raises(InputError, match=r'new\.csv lacks 1 column: "price". It has "cost"'):
        read_rows(write_file("fruit,cost,count\npear,1,2\n", "new.csv"), schema)
    with pytest.raises(InputError, match="has 2 columns, but the training data has 3"):
        read_rows(write_file("pear,1\n"), schema)


def test_unnamed_columns_in_another_order_are_rejected(write_file):
    schema = read(write_file("red,big,a\nblue,small,b\n" * 3), -1).schema
    with pytest.raises(InputError, match="must be in the same order"):
        read_rows(write_file("big,red\nsmall,red\n"), schema)


def test_an_input_row_of_consecutive_integers_is_not_a_header(write_file):
    schema = read(write_file("a,b,c,d,label\n1.5,2,3,4,x\n2.5,1,0,3,y\n")).schema
    assert read_input_columns(write_file("1,2,3,4\n5,6,7,8\n"), schema)["d"] == [4, 8]


def test_commas_in_a_single_column_are_decimal(write_file):
    schema = read(write_file(NAMED_CLASSES)).schema
    assert read_input_columns(write_file("size\n1,5\n2,25\n"), schema) == {"size": [1.5, 2.25]}


@pytest.mark.parametrize(("training", "new"), [("10%", "25%"), ("10%", "0.25"), ("0.1", "25%")])
def test_a_percentage_keeps_the_training_scale(write_file, training, new):
    schema = read(write_file(f"rate,size,label\n{training},1,a\n0,2,b\n")).schema
    assert read_rows(write_file(f"rate,size\n{new},1\n"), schema) == [[0.25, 1]]


@pytest.mark.parametrize(("training", "new"), [("10%", "25"), ("10", "25%")])
def test_a_percentage_of_unclear_scale_is_rejected(write_file, training, new):
    schema = read(write_file(f"rate,size,label\n{training},1,a\n0,2,b\n")).schema
    with pytest.raises(InputError, match=f'line 2, column "rate": "{new}" .* %'):
        read_rows(write_file(f"rate,size\n{new},1\n"), schema)


def make_ages_csv(ages):
    return join_lines(
        "age,town,label", *(f"{age},{'xy'[row % 2]},{'ab'[row // 2 % 2]}" for row, age in enumerate(ages))
    )


@pytest.mark.parametrize(("training_factor", "input_factor"), [(1, 365), (365, 1)])
@pytest.mark.parametrize("min_age", [0, 20])
def test_a_rescaled_column_gets_a_note(write_file, training_factor, input_factor, min_age):
    ages = [min_age + row * 37 % 60 for row in range(80)]
    schema = read(write_file(make_ages_csv([age * training_factor for age in ages]))).schema
    assert read_single_batch(write_file(make_ages_csv([age * training_factor for age in ages[:9]])), schema).notes == ()
    [note] = read_single_batch(write_file(make_ages_csv([age * input_factor for age in ages[:9]])), schema).notes
    assert 'The column "age"' in note


def test_an_entirely_missing_column_gets_a_note(write_file):
    schema = read(write_file(MIXED)).schema
    [note] = read_single_batch(write_file("fruit,price,count\n,,3\n,?,4\n"), schema).notes
    assert 'has only missing values in "fruit", "price"' in note
