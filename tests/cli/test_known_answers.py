"""Complete published data sets, against results that were computed without nearkin."""

import numpy as np
import pytest
from support.commands import run_command

import nearkin

FIRST_ROWS = ("--limit-train", 5000, "--limit-test", 500)


@pytest.mark.parametrize(
    ("name", "limits", "k", "correct_count"),
    [
        *[("mnist", (), k, count) for k, count in {1: 9691, 3: 9705, 5: 9688, 10: 9665}.items()],
        ("fashion-mnist", (), 10, 8515),
        *[("cifar10", (), k, count) for k, count in {1: 3539, 10: 3386}.items()],
        *[("cifar10", FIRST_ROWS, k, count) for k, count in {1: 137, 5: 139, 10: 141}.items()],
    ],
)
def test_raw_pixels_give_the_known_result(dataset_directory, name, limits, k, correct_count):
    result = run_command("evaluate", name, "-k", k, *limits, "--json").json
    assert (result["correct"], result["total"]) == (correct_count, 500 if limits else 10_000)
    assert result["accuracy"] == correct_count / result["total"]


def test_pickled_batches_give_the_same_result(dataset_directory):
    result = run_command("evaluate", dataset_directory / "cifar10-python", "-k", 10, *FIRST_ROWS, "--json").json
    assert result["correct"] == 141


def test_audit_finds_nine_in_ten_changed_labels_of_mnist(dataset_directory):
    mnist = nearkin.read("mnist")
    rng = np.random.default_rng(0)
    changed_indices = rng.choice(60_000, 600, replace=False)
    y = mnist.y.copy()
    y[changed_indices] = (y[changed_indices] + rng.integers(1, 10, 600)) % 10
    np.savez("noisy.npz", X=mnist.X, y=y)
    suspects = run_command("audit", "noisy.npz", "--top", 1200, "--json").json["suspects"]
    assert len(suspects) <= 1200
    assert np.isin(changed_indices, [suspect["row"] for suspect in suspects]).mean() >= 0.9
