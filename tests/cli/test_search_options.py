import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from support.commands import get_error_line, run_command

from nearkin.features import make_steps
from nearkin.workflow.models.pipeline import set_device
from nearkin.workflow.subsets import take_rows


def get_scores(*arguments):
    return run_command("evaluate", *arguments, "--json").json | {"seconds": None}


@pytest.mark.parametrize("options", ["--algorithm brute", "--algorithm pruned", "--memory 2MB", "--device cpu"])
def test_search_options_change_no_score(options):
    assert get_scores("digits", *options.split()) == get_scores("digits")


def test_search_options_are_not_stored():
    run_command("fit", "digits", "-o", "plain.nearkin")
    run_command("fit", "digits", "--memory", "2MB", "--algorithm", "brute", "--device", "cpu", "-o", "other.nearkin")
    assert Path("plain.nearkin").read_bytes() == Path("other.nearkin").read_bytes()
    arguments = ("predict", "plain.nearkin", "digits")
    assert run_command(*arguments, "--memory", "2MB").stdout == run_command(*arguments).stdout


def test_invalid_memory_budget_is_rejected():
    assert "500MB" in get_error_line("evaluate", "digits", "--memory", "lots")


def test_invalid_device_is_rejected_by_every_command_that_searches():
    run_command("fit", "digits", "-k", 1, "-o", "model.nearkin")
    commands = (["evaluate"], ["tune"], ["audit"], ["search"], ["fit", "-o", "other"], ["predict", "model.nearkin"])
    for command in commands:
        assert "--device" in get_error_line(*command, "digits", "--device", "tpu")


def test_device_reaches_nested_pretrained_steps():
    [union] = set_device(make_steps("hog+dinov2"), "cuda:1")
    assert [value for name, value in union.get_params().items() if name.endswith("__device")] == ["cuda:1"]


def test_file_of_four_times_the_budget_is_split_and_searched_within_it():
    rng = np.random.default_rng(0)
    y = rng.integers(4, size=70_000)
    np.save("X.npy", rng.integers(0, 200, (70_000, 1000), np.uint8) + (10 * y[:, None]).astype(np.uint8))
    np.save("y.npy", y)
    arguments = ("X.npy", "--label", "y.npy", "-k", 3, "--limit-test", 50)
    expected = get_scores(*arguments)
    tracemalloc.start()
    try:
        assert get_scores(*arguments, "--memory", "17MB") == expected
        assert tracemalloc.get_traced_memory()[1] < 17e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("memory", ["2MB", None])
def test_rows_of_a_mapped_file_are_taken_in_the_requested_order(memory):
    rows = np.random.default_rng(0).random((3000, 8, 8))
    np.save("rows.npy", np.asfortranarray(rows))
    indices = np.random.default_rng(1).permutation(3000)[:2000]
    assert np.array_equal(take_rows(np.load("rows.npy", mmap_mode="r"), indices, memory), rows[indices])
