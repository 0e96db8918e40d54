"""Running a command in this process, and writing small inputs for it."""

import csv
import io
import json
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass

import numpy as np
from PIL import Image
from sklearn.datasets import load_iris

from nearkin.cli import application


@dataclass
class CommandResult:
    status: int
    stdout: str
    stderr: str

    @property
    def json(self):
        """Standard output as strict JSON, in which NaN and Infinity are errors."""
        return json.loads(self.stdout, parse_constant=_reject_constant)

    @property
    def rows(self):
        return list(csv.DictReader(io.StringIO(self.stdout)))


def _reject_constant(name):
    raise ValueError(f"{name} is not valid JSON")


def invoke_command(*arguments):
    with redirect_stdout(io.StringIO()) as stdout, redirect_stderr(io.StringIO()) as stderr:
        status = application.run([str(argument) for argument in arguments])
    return CommandResult(status, stdout.getvalue(), stderr.getvalue())


def run_command(*arguments):
    """Run a command that must succeed."""
    result = invoke_command(*arguments)
    assert result.status == 0, result.stderr
    return result


def get_error_line(*arguments):
    """Run a command that must fail with an expected error and no output, and return its message."""
    result = invoke_command(*arguments)
    assert result.status in (1, 2) and not result.stdout
    line = result.stderr.splitlines()[-1]
    assert line.startswith("nearkin: ") and "NEARKIN_DEBUG" not in line, line
    return line


def write_iris(path):
    """Write Fisher's iris data as a table whose label column is "species"."""
    iris = load_iris(as_frame=True)
    iris.data.assign(species=iris.target_names[iris.target]).to_csv(path, index=False)
    return path


def write_images(directory, class_names, images_per_class):
    """Write a subdirectory for each class, with noisy images of mixed sizes around a color of its own."""
    rng = np.random.default_rng(0)
    for class_name in class_names:
        color = rng.uniform(30, 225, 3)
        (directory / class_name).mkdir(parents=True)
        for index in range(images_per_class):
            pixels = rng.normal(color + rng.normal(0, 8, 3), 10, (*rng.integers(14, 18, 2), 3))
            Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(directory / class_name / f"{index}.png")
    return directory
