import subprocess
import sys

import numpy as np
import pytest
from support.commands import invoke_command, run_command

import nearkin
from nearkin.cli.application import COMMANDS
from nearkin.workflow import task


def get_imported_modules(*arguments):
    script = "import atexit, sys; from nearkin import cli; atexit.register(lambda: print(*sys.modules)); cli.main()"
    process = subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True, check=True)
    return set(process.stdout.decode(errors="replace").splitlines()[-1].split())


@pytest.mark.parametrize("arguments", [["--help"], ["evaluate", "--help"]])
def test_help_imports_no_heavy_library(arguments):
    assert not get_imported_modules(*arguments) & {"numpy", "numba", "sklearn", "pandas", "matplotlib", "PySide6"}


def test_evaluating_arrays_imports_no_unneeded_library(blobs):
    run_command("evaluate", "blobs.npz")  # fills the kernel cache
    assert not get_imported_modules("evaluate", "blobs.npz") & {"sklearn", "pandas", "matplotlib", "PySide6"}


def test_model_without_kernels_does_not_import_numba(blobs):
    assert "numba" not in get_imported_modules("evaluate", "blobs.npz", "--model", "bayes")


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help(command):
    assert command in run_command().stdout
    assert "Usage" in run_command(command, "--help").stdout


def test_version_and_features_are_printed():
    assert run_command("--version").stdout == f"nearkin {nearkin.__version__}\n"
    assert "handwriting" in run_command("features").stdout


def test_control_characters_of_a_label_are_not_printed():
    np.savez("odd.npz", X=np.arange(20.0)[:, None], y=["\x1b[2J[bold]a"] * 10 + ["b"] * 10)
    output = run_command("evaluate", "odd.npz").stdout
    assert "\x1b" not in output and "[bold]a" in output


@pytest.mark.parametrize(
    ("error", "status", "message"),
    [(KeyboardInterrupt(), 130, ""), (MemoryError(), 1, "out of memory"), (KeyError("x"), 1, "NEARKIN_DEBUG")],
)
def test_exception_gives_an_exit_status_and_no_traceback(monkeypatch, error, status, message):
    def raise_error(*_, **__):
        raise error

    monkeypatch.delenv("NEARKIN_DEBUG", raising=False)
    monkeypatch.setattr(task, "read", raise_error)
    result = invoke_command("evaluate", "digits")
    assert result.status == status
    assert message in result.stderr and result.stderr.count("\n") <= 1


def test_json_escapes_control_characters_and_preserves_the_label():
    labels = ["\x9b2J\x7f", "a\u202eb"]
    np.savez("odd.npz", X=np.arange(20.0)[:, None], y=np.repeat(labels, 10))
    run_command("fit", "odd.npz", "-o", "odd.nearkin")
    evaluation = run_command("evaluate", "odd.npz", "--json")
    prediction = run_command("predict", "odd.nearkin", "odd.npz", "--json")
    assert (evaluation.stdout + prediction.stdout).isascii() and "\x7f" not in prediction.stdout
    assert {entry["label"] for entry in evaluation.json["classes"]} == set(labels)
    assert {record["label"] for record in prediction.json} == set(labels)


def test_interrupt_during_the_first_imports_prints_nothing():
    script = """
import signal, sys
sys.addaudithook(lambda event, details: event == "import" and details[0] == "typer" and signal.raise_signal(2))
signal.signal(2, signal.default_int_handler)
from nearkin.cli import main
main()
"""
    process = subprocess.run([sys.executable, "-c", script], capture_output=True)
    assert (process.returncode, process.stderr) == (130, b"")
