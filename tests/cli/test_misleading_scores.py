"""Data on which a naive evaluation gives a score that does not hold on new data."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from support.commands import get_error_line, run_command


def evaluate_to_json(*arguments):
    return run_command("evaluate", *arguments, "--json").json


def get_best_cv_score(result):
    return result["cross_validation"]["best"]["mean"]


def write_table(name, columns):
    pd.DataFrame(columns).round(3).to_csv(name, index=False)
    return name


def make_noise_columns(rng, row_count, column_count=4):
    return {f"x{index}": rng.normal(size=row_count) for index in range(column_count)}


def write_subjects(subject_column="subject_id"):
    """Write 8 similar rows for each of 80 subjects, whose labels are random."""
    rng = np.random.default_rng(0)
    subjects = np.repeat(np.arange(80), 8)
    features = {
        name: values[subjects] + rng.normal(0, 0.05, 640) for name, values in make_noise_columns(rng, 80).items()
    }
    labels = rng.choice(["ill", "well"], 80)[subjects]
    return write_table("subjects.csv", {subject_column: [f"P{s:03}" for s in subjects], **features, "status": labels})


def write_random_walks():
    walks = np.random.default_rng(0).normal(size=(5, 600)).cumsum(axis=1) + 100
    columns = dict(zip(["oil", "gold", "fx", "rate", "price"], walks, strict=True))
    return write_table("walks.csv", {"date": pd.date_range("2022-01-01", periods=600).astype(str), **columns})


def make_smooth_image(rng, size=48):
    return Image.fromarray(rng.integers(256, size=(6, 6, 3), dtype=np.uint8)).resize((size, size), Image.BICUBIC)


@pytest.mark.parametrize("copy_count", [2, 4])
@pytest.mark.parametrize("noise", [0, 1e-7])
def test_copied_embeddings_with_random_labels_score_at_chance(copy_count, noise):
    rng = np.random.default_rng(0)
    X = np.tile(rng.normal(size=(150, 48)), (copy_count, 1))
    np.savez("copies.npz", X=X + noise * rng.normal(size=X.shape), y=np.tile(rng.integers(5, size=150), copy_count))
    for options in ([], ["--folds", 5], ["--scale", "standard"]):
        result = evaluate_to_json("copies.npz", *options)
        assert result["accuracy"] < 0.45 and get_best_cv_score(result) < 0.35
    assert result["total"] == 30 * copy_count
    assert run_command("tune", "copies.npz", "--features", "none", "--json").json["best"]["mean"] < 0.35
    assert evaluate_to_json("copies.npz", "--split", "random", "-k", 1)["accuracy"] > 0.7
    assert f"Found {150 * (copy_count - 1)} duplicates" in run_command("evaluate", "copies.npz").stderr


def test_copied_table_rows_with_random_labels_score_at_chance():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({**make_noise_columns(rng, 300, 6), "label": rng.choice(list("abcd"), 300)})
    write_table("copies.csv", pd.concat([table] * 3))
    assert evaluate_to_json("copies.csv")["accuracy"] < 0.45


def test_wine_quality_scores_as_without_its_duplicates(shared):
    arguments = (shared / "data/tables/winequality-red.csv", "--label", "quality", "--metric", "euclidean")
    results = [evaluate_to_json(*arguments, "--seed", seed) for seed in range(5)]
    assert 0.52 < np.mean([result["accuracy"] for result in results]) < 0.595
    assert all(result["k"] > 1 for result in results)


def test_chance_repeats_in_a_small_categorical_table_are_split_like_other_rows():
    rng = np.random.default_rng(0)
    columns = {name: rng.choice(["low", "mid", "high"], 400) for name in ("size", "price")}
    write_table("repeats.csv", columns | {"label": np.where(columns["size"] == columns["price"], "yes", "no")})
    result = run_command("evaluate", "repeats.csv", "-k", 1, "--json")
    assert (result.json["accuracy"], result.json["total"]) == (1, 80)
    assert "duplicate" not in result.stderr


def test_recompressed_copies_of_images_with_random_labels_score_at_chance():
    rng = np.random.default_rng(0)
    for index in range(100):
        (directory := Path(f"photos/{index % 5}")).mkdir(parents=True, exist_ok=True)
        image = make_smooth_image(rng)
        image.save(directory / f"{index}.png")
        image.save(directory / f"{index}.jpg", quality=70)
    assert evaluate_to_json("photos")["accuracy"] < 0.5
    assert evaluate_to_json("photos", "--split", "random", "-k", 1)["accuracy"] > 0.7
    assert len(run_command("audit", "photos", "--json").json["duplicates"]) == 100


def test_audit_finds_half_size_copies_in_the_test_set():
    rng = np.random.default_rng(0)
    for index in range(60):
        image = make_smooth_image(rng, 64)
        test_image = image.resize((32, 32)) if index < 10 else make_smooth_image(rng, 64)
        for part, part_image in (("train", image), ("test", test_image)):
            Path(f"photos/{part}/{index % 2}").mkdir(parents=True, exist_ok=True)
            part_image.save(f"photos/{part}/{index % 2}/{index}.png")
    overlap = run_command("audit", "photos", "--json").json["overlap"]
    assert sorted(int(Path(pair["test"]["file"]).stem) for pair in overlap) == list(range(10))


def test_overlap_of_a_given_test_set_is_counted_and_scored_apart():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(260, 48))
    y = rng.integers(4, size=260)
    np.savez("overlap.npz", X_train=X[:200], y_train=y[:200], X_test=X[160:], y_test=y[160:])
    np.savez("clean.npz", X_train=X[:200], y_train=y[:200], X_test=X[200:], y_test=y[200:])
    result = evaluate_to_json("overlap.npz", "-k", 1)
    clean = evaluate_to_json("clean.npz", "-k", 1)
    assert (result["total"], result["correct"], result["overlap"]) == (100, clean["correct"] + 40, 40)
    assert (result["without_overlap"]["correct"], result["without_overlap"]["total"]) == (clean["correct"], 60)
    assert (clean["overlap"], clean["without_overlap"]) == (0, None)
    output = run_command("evaluate", "overlap.npz", "-k", 1)
    assert "40 of 100" in output.stderr and f"Without overlap: Accuracy {clean['accuracy']:.2%}" in output.stdout


def test_test_set_that_lies_wholly_in_training_gives_a_warning():
    X = np.random.default_rng(0).normal(size=(100, 48))
    y = np.arange(100) % 2
    np.savez("inside.npz", X_train=X, y_train=y, X_test=X[:30], y_test=y[:30])
    assert "Every test row overlaps" in run_command("evaluate", "inside.npz").stdout


def test_subject_column_groups_the_split_and_the_folds():
    arguments = (write_subjects(), "--label", "status")
    result = run_command("evaluate", *arguments, "--json")
    assert result.json["accuracy"] < 0.8 and not result.json["beats_baseline"]
    assert 'Grouped the rows by "subject_id"' in result.stderr and "--split random" in result.stderr
    assert get_best_cv_score(evaluate_to_json(*arguments, "--metric", "euclidean")) < 0.7
    assert evaluate_to_json(*arguments, "--split", "random", "-k", 1)["accuracy"] > 0.95


def test_group_option_names_the_subject_column():
    arguments = (write_subjects("hall"), "--label", "status", "--group", "hall", "-k", 1)
    assert evaluate_to_json(*arguments)["accuracy"] < 0.8
    table = pd.read_csv("subjects.csv")
    table[:400].to_csv("train.csv", index=False)
    table[396:].to_csv("test.csv", index=False)
    assert evaluate_to_json("train.csv", *arguments[1:], "--test", "test.csv")["overlap"] == 4


def test_time_series_is_split_chronologically():
    arguments = (write_random_walks(), "--label", "price")
    result = run_command("evaluate", *arguments, "--json")
    assert result.json["r2"] < 0.2
    assert "Warning" in run_command("evaluate", *arguments).stdout
    assert "chronological" in result.stderr and '"date"' in result.stderr
    assert "chronological" in evaluate_to_json(*arguments, "--metric", "euclidean")["cross_validation"]["scheme"]
    assert evaluate_to_json(*arguments, "--split", "random", "-k", 3)["r2"] > 0.8


def test_time_option_orders_shuffled_rows():
    arguments = ("--label", "price", "-k", 3)
    expected = evaluate_to_json(write_random_walks(), *arguments)["rmse"]
    table = pd.read_csv("walks.csv").drop(columns="date").assign(step=range(600))
    table.sample(frac=1, random_state=0).to_csv("shuffled.csv", index=False)
    assert evaluate_to_json("shuffled.csv", *arguments, "--time", "step")["rmse"] == pytest.approx(expected)


def test_rare_class_of_coil2000_is_not_headlined_as_a_success(shared):
    output = run_command("evaluate", shared / "data/benchmark_tables/coil2000.csv", "--label", "target", "-k", 9).stdout
    assert re.search(r"Balanced accuracy (49|5\d)\.", output) and "Recall" in output and "does not beat" in output


@pytest.mark.parametrize(
    ("name", "label", "task", "override"),
    [
        ("age_label.csv", "age", "regression", "--classification"),
        ("pay.csv", "salary", "regression", "--classification"),
        ("class_codes.csv", "product_id", "classification", "--regression"),
    ],
)
def test_integer_labels_get_the_right_task_and_name_its_override(shared, name, label, task, override):
    result = run_command("evaluate", shared / "failing" / name, "--label", label, "-k", 1, "--json")
    assert result.json["task"] == task
    assert f"The task is {task}" in result.stderr and override in result.stderr


def test_censored_value_in_a_numeric_label_is_rejected_with_its_line():
    values = [f"{index * 1.37:.2f}" for index in range(1, 40)]
    values[6] = "<1.0"
    write_table("assay.csv", {"dose": np.arange(39) % 7, "level": values})
    line = get_error_line("evaluate", "assay.csv", "--label", "level")
    assert "line 8" in line and "<1.0" in line


@pytest.mark.parametrize(
    ("name", "label", "column"), [("id_with_holes.csv", "-1", "customer_no"), ("leak_reg.csv", "target", "target_eur")]
)
def test_column_that_leaks_the_label_is_left_out_and_named(shared, name, label, column):
    result = run_command("fit", shared / "failing" / name, "--label", label, "-k", 5, "-o", "model.nearkin")
    assert f'"{column}"' in result.stderr
    assert f'"{column}"' not in run_command("show", "model.nearkin").stdout


def test_wide_table_with_one_large_column_is_scaled():
    rng = np.random.default_rng(0)
    y = np.arange(300) % 2
    X = rng.normal(size=(300, 60)) + 2 * y[:, None]
    X[:, 7] = rng.normal(size=300) * 1000
    write_table("wide.csv", {f"V{index + 1}": X[:, index] for index in range(60)} | {"label": y})
    assert evaluate_to_json("wide.csv", "-k", 5)["accuracy"] == 1


@pytest.mark.parametrize("command", [["evaluate"], ["tune"], ["fit", "-o", "model.nearkin"], ["tree"]])
def test_single_class_is_rejected(command):
    np.savez("same.npz", X=np.arange(20.0)[:, None], y=["cat"] * 20)
    assert "at least 2 classes" in get_error_line(*command, "same.npz")


@pytest.mark.parametrize("ages", [[None] * 30, np.arange(20, 50) * 365])
def test_predict_names_a_column_that_is_empty_or_in_another_unit(ages):
    rng = np.random.default_rng(0)
    columns = {"age": rng.integers(20, 70, 100), "bmi": rng.normal(25, 3, 100), "label": rng.choice(["a", "b"], 100)}
    run_command("fit", write_table("train.csv", columns), "-k", 3, "-o", "model.nearkin")
    write_table("new.csv", {"age": ages, "bmi": rng.normal(25, 3, 30)})
    assert '"age"' in run_command("predict", "model.nearkin", "new.csv").stderr


def test_duplicates_do_not_inflate_calibrated_probabilities():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(500, 48))
    np.savez("copies.npz", X=np.tile(X[:300], (2, 1)), y=np.tile(rng.integers(4, size=300), 2))
    np.save("new.npy", X[300:])
    run_command("fit", "copies.npz", "-k", 1, "-o", "model.nearkin")
    records = run_command("predict", "model.nearkin", "new.npy", "--reject", 0.1, "--json").json
    assert np.mean([record["probability"] for record in records if not record["rejected"]]) < 0.4
    assert np.mean([record["rejected"] for record in records]) < 0.25
