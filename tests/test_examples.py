import re
import runpy
from pathlib import Path

import pytest

EXAMPLE_DIRECTORY = Path(__file__).parent.parent / "examples"


@pytest.fixture
def run_example(dataset_directory, monkeypatch, tmp_path, capsys):
    def run_example(script_name, train_count, test_count):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr("sys.argv", [script_name, f"--train={train_count}", f"--test={test_count}"])
        runpy.run_path(EXAMPLE_DIRECTORY / script_name)
        return capsys.readouterr().out

    return run_example


def test_cifar10_exercise_computes_equal_distances_and_plots_its_errors(run_example, tmp_path):
    assert "of 30 test images are classified correctly" in run_example("cifar10_exercise.py", 300, 30)
    assert (tmp_path / "mistakes.png").read_bytes().startswith(b"\x89PNG")


def test_hog_beats_pixels_on_handwritten_digits(run_example):
    output = run_example("handwritten_digits.py", 2000, 500)
    accuracies = dict(re.findall(r"\| (pixels|HOG) \| ([\d.]+)%", output))
    assert 80 < float(accuracies["pixels"]) < float(accuracies["HOG"])
