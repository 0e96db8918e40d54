"""Whole processes, from start to exit, against the scikit-learn script that a user would otherwise write.

Needs .pyc files in place. Peak memory is that of the largest process.
"""

import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import NamedTuple

from benchmarks.definitions import Benchmark, TimedCall
from benchmarks.input_files import INPUT_DIRECTORY, WRITERS_BY_NAME, get_cached_file
from benchmarks.sklearn_scripts import make_script
lazy from nearkin.data.datasets import fetch_dataset

SMALL_FILES = ("table-300x8.csv", "vectors-300x64.npz", "images-60")
MEDIUM_FILES = ("table-20000x20.csv", "vectors-10000x384.npz", "images-2000")
LARGE_FILES = ("table-200000x20.csv", "table-1000x2000.csv", "vectors-100000x384.npz", "images-20000")
MODEL_OPTIONS = [f"--model {name}" for name in ("id3", "c45", "cart", "bayes", "svm")]
METRIC_OPTIONS = [
    *(f"-k 5 --metric {name}" for name in ("manhattan", "cosine", "chebyshev", "correlation", "hamming")),
    "-k 5 -p 3",
]


class Job(NamedTuple):
    arguments: str  # DATA and OPTIONS are placeholders
    expected_output: str


JOBS = {
    "evaluate": Job("evaluate DATA OPTIONS", "accuracy"),
    "report": Job("evaluate DATA OPTIONS --report report.html", "accuracy"),
    "tune": Job("tune DATA", "best"),
    "fit": Job("fit DATA OPTIONS -o model.nearkin", "model"),
    "predict": Job("predict model.nearkin DATA", "label"),
    "audit": Job("audit DATA", "duplicate"),
}


def run_python(*arguments: str, **variables: str) -> str:
    INPUT_DIRECTORY.mkdir(parents=True, exist_ok=True)
    command = [sys.executable, *arguments]
    environment = os.environ | variables
    return subprocess.run(
        command, cwd=INPUT_DIRECTORY, env=environment, check=True, stdout=subprocess.PIPE, text=True
    ).stdout


def get_generated_file(name: str) -> Path:
    return get_cached_file(name, WRITERS_BY_NAME[name])


def prepare_command(job: str, data_name: str, options: str) -> TimedCall:
    if job == "predict":
        prepare_command("fit", data_name, options)()
    data = str(get_generated_file(data_name)) if data_name in WRITERS_BY_NAME else data_name
    words = JOBS[job].arguments.replace("OPTIONS", options).split()
    return partial(run_python, "-m", "nearkin", *(data if word == "DATA" else word for word in words))


def prepare_script(job: str, data_name: str, options: str) -> TimedCall:
    if job == "predict":
        prepare_script("fit", data_name, options)()
    if data_name in WRITERS_BY_NAME:
        path = get_generated_file(data_name)
    else:
        path = Path() if data_name == "digits" else fetch_dataset(data_name)
    return partial(run_python, "-c", make_script(job, data_name, options), str(path))


def evaluate_with_empty_cache() -> str:
    with tempfile.TemporaryDirectory() as cache_directory:
        return run_python("-m", "nearkin", "evaluate", "digits", NEARKIN_CACHE=cache_directory)


def check_output(output: str, expected: str) -> None:
    assert expected in output.lower(), output


def make_benchmark(
    job: str, data_name: str, options: str = "", expected_output: str | None = None, *, has_peer: bool = True
) -> Benchmark:
    """A job that would take the script many minutes is run without a peer."""
    return Benchmark(
        f"{job} {data_name} {options}".strip(),
        nearkin=partial(prepare_command, job, data_name, options),
        peers={"scikit-learn": partial(prepare_script, job, data_name, options)} if has_peer else {},
        check_result=partial(check_output, expected=expected_output or JOBS[job].expected_output),
    )


BENCHMARKS = [
    Benchmark(
        "nearkin --help",
        nearkin=lambda: partial(run_python, "-m", "nearkin", "--help"),
        check_result=partial(check_output, expected="usage"),
    ),
    Benchmark(
        "evaluate digits, with an empty kernel cache",
        nearkin=lambda: evaluate_with_empty_cache,
        check_result=partial(check_output, expected="accuracy"),
    ),
    make_benchmark("evaluate", "digits"),
    make_benchmark("evaluate", "mnist", "-k 3", "9,705 of"),
    make_benchmark("evaluate", "cifar10", "-k 10", "3,386 of"),
    *(make_benchmark(job, name, has_peer=False) for job in ("evaluate", "tune") for name in ("mnist", "cifar10")),
    make_benchmark("evaluate", "mnist", "--model svm"),
    *(
        make_benchmark(job, name, has_peer=name not in LARGE_FILES)
        for job in ("evaluate", "tune")
        for name in WRITERS_BY_NAME
    ),
    *(
        make_benchmark(job, name, "-k 5")
        for job in ("evaluate", "report", "fit", "predict", "audit")
        for name in WRITERS_BY_NAME
    ),
    *(make_benchmark("evaluate", name, options) for options in MODEL_OPTIONS for name in WRITERS_BY_NAME),
    *(make_benchmark("evaluate", name, options) for options in METRIC_OPTIONS for name in SMALL_FILES + MEDIUM_FILES),
]
