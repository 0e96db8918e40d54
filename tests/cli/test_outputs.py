"""What an output may overwrite, and the formats of prediction files."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support.commands import get_error_line, run_command, write_images

from nearkin.data import open_model
from nearkin.workflow import predict

READERS = {
    "out.csv": pd.read_csv,
    "out.tsv": lambda path: pd.read_csv(path, sep="\t"),
    "out.json": pd.read_json,
    "out.parquet": pd.read_parquet,
    "out.txt": pd.read_csv,
}


@pytest.fixture
def commands(iris):
    """For each kind of output, the arguments before its path."""
    run_command("fit", *iris, "-k", 5, "-o", "iris.nearkin")
    return {
        "model": ["fit", *iris, "-k", 1, "-o"],
        "predictions": ["predict", "iris.nearkin", iris[0], "-o"],
        "report": ["tree", *iris, "--report"],
    }


@pytest.mark.parametrize("kind", ["model", "predictions", "report"])
def test_output_replaces_only_its_own_kind_unless_forced(commands, kind):
    for other_kind, arguments in commands.items():
        run_command(*arguments, other_kind)
    shutil.copy("iris.csv", "training.data")
    Path("labels.csv").write_text("file,label\na.png,cat\n")
    Path("notes.txt").write_text("row,label,remark\n0,cat,checked\n")
    Path("page.html").write_text("<!doctype html><title>nearkin</title>")
    Path("binary.webp").write_bytes(bytes(range(256)))
    Path("list.json").write_text("[\n1,\n2\n]")
    Path("empty").touch()
    for name in {*commands, "training.data", "labels.csv", "notes.txt", "page.html", "binary.webp", "list.json"} - {
        kind
    }:
        content = Path(name).read_bytes()
        assert name in get_error_line(*commands[kind], name)
        assert Path(name).read_bytes() == content
    assert "--force" in get_error_line(*commands[kind], "training.data")
    for arguments in ([kind], ["empty"], ["training.data", "--force"]):
        run_command(*commands[kind], *arguments)
        assert Path(arguments[0]).read_bytes()[:8] == Path(kind).read_bytes()[:8]


def test_input_is_not_replaced_even_if_forced(commands):
    Path("link.csv").symlink_to("iris.csv")
    for arguments in commands.values():
        assert "also an input" in get_error_line(*arguments, "link.csv", "--force")
    assert "also an input" in get_error_line(*commands["predictions"], "iris.nearkin", "--force")


def test_data_that_is_read_without_being_named_is_not_replaced(commands, blobs):
    np.save("X.npy", blobs[0])
    np.save("y.npy", blobs[1])
    Path("contest").mkdir()
    for part in ("train", "test"):
        shutil.copy("iris.csv", f"contest/{part}.csv")
    pd.read_csv("iris.csv").to_parquet("iris.parquet")
    assert "would be lost" in get_error_line("fit", "X.npy", "-o", "y.npy")
    assert "would be lost" in get_error_line("tune", "X.npy", "-o", "y.npy")
    assert "would be lost" in get_error_line("evaluate", "digits", "--report", "iris.csv")
    assert "would be lost" in get_error_line("audit", "digits", "--report", "iris.csv")
    assert "would be lost" in get_error_line("predict", "iris.nearkin", "contest", "-o", "contest/test.csv")
    assert "would be lost" in get_error_line(*commands["predictions"], "iris.parquet")


@pytest.mark.parametrize("name", READERS)
def test_prediction_file_has_the_format_of_its_suffix_and_can_be_rewritten(commands, name):
    expected = pd.DataFrame(run_command("predict", "iris.nearkin", "iris.csv", "--json").json)
    run_command(*commands["predictions"], name, "--explain", "--proba", "--reject", 0.1)
    assert not run_command(*commands["predictions"], name).stdout
    pd.testing.assert_frame_equal(READERS[name](name), expected)


def test_parquet_output_allows_a_first_batch_of_only_rejected_rows(commands, monkeypatch):
    monkeypatch.setattr(predict, "MAX_BATCH_ROWS", 2)
    table = pd.read_csv("iris.csv").iloc[:6, :4]
    table.iloc[[0, 1, 4, 5]] += 100
    table.to_csv("far.csv", index=False)
    run_command("predict", "iris.nearkin", "far.csv", "--reject", 0.01, "-o", "out.parquet")
    assert pd.read_parquet("out.parquet").label.fillna("").tolist() == ["", "", "setosa", "setosa", "", ""]


@pytest.mark.parametrize("options", ["out.xlsx", "out.csv.gz", "out.npy", "out.csv --json"])
def test_suffix_of_another_format_is_rejected(commands, options):
    name = options.split()[0]
    assert name in get_error_line(*commands["predictions"], *options.split())
    assert not Path(name).exists()


@pytest.mark.skipif(not Path("/dev/stdout").exists(), reason="needs /dev/stdout")
def test_dev_stdout_appends_to_a_redirected_file(commands):
    Path("log.txt").write_text("earlier\n")
    with Path("log.txt").open("a") as log:
        subprocess.run(
            [sys.executable, "-m", "nearkin", *commands["predictions"], "/dev/stdout"], stdout=log, check=True
        )
    assert Path("log.txt").read_text() == "earlier\n" + run_command("predict", "iris.nearkin", "iris.csv").stdout


@pytest.mark.parametrize("content", ["", "sepal length (cm),x\n1,2\n", "\x00\x01\x02"])
def test_failure_leaves_an_earlier_output_intact(commands, content):
    Path("bad.csv").write_text(content)
    run_command(*commands["predictions"], "out.csv")
    contents = {name: Path(name).read_bytes() for name in ("out.csv", "iris.nearkin")}
    assert "bad.csv" in get_error_line("predict", "iris.nearkin", "iris.csv", "bad.csv", "-o", "out.csv")
    assert "bad.csv" in get_error_line("fit", "bad.csv", "--label", "species", "-o", "iris.nearkin")
    assert {name: Path(name).read_bytes() for name in contents} == contents
    assert not list(Path().glob(".*"))


def test_thumbnails_and_file_names_can_be_omitted():
    write_images(Path("fruit"), ["lime", "plum"], 6)
    arguments = ("fit", "fruit", "--features", "color", "-o", "fruit.nearkin")
    run_command(*arguments)
    assert {"pictures", "names"} <= open_model("fruit.nearkin").metadata.keys()
    run_command(*arguments, "--no-pictures", "--no-names")
    assert not {"pictures", "names"} & open_model("fruit.nearkin").metadata.keys()
    assert ".png".encode("utf-32-le") not in Path("fruit.nearkin").read_bytes()


@pytest.mark.parametrize("options", ["", "--features pixels", "--scale standard", "--scale minmax"])
def test_no_pictures_is_rejected_if_the_rows_are_the_images(options):
    assert "--no-pictures" in get_error_line("fit", "digits", "-k", 1, *options.split(), "--no-pictures", "-o", "model")
    assert not Path("model").exists()
