"""Running Python in a child process, with the test helpers on its module search path."""

import os
import subprocess
import sys
from pathlib import Path

TESTS_DIRECTORY = Path(__file__).parents[1]
MAX_REPORTED_OUTPUT_LENGTH = 3000


def start_python(*arguments, search_path=(), launcher=(), stdout=subprocess.PIPE, cwd=None, **variables):
    """Start `python *arguments`, with `variables` added to the environment."""
    directories = [*map(str, search_path), str(TESTS_DIRECTORY), *filter(None, [os.environ.get("PYTHONPATH")])]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(directories)}
    environment |= {name: str(value) for name, value in variables.items()}
    command = [*launcher, sys.executable, "-X", "faulthandler", *map(str, arguments)]
    return subprocess.Popen(command, env=environment, cwd=cwd, stdout=stdout, stderr=subprocess.PIPE, text=True)


def wait_for_output(process):
    """Assert that `process` succeeds, and return its standard output."""
    stdout, stderr = process.communicate()
    assert process.returncode == 0, (stdout or "")[-MAX_REPORTED_OUTPUT_LENGTH:] + stderr[-MAX_REPORTED_OUTPUT_LENGTH:]
    return stdout


def run_python(*arguments, **options):
    return wait_for_output(start_python(*arguments, **options))
