"""Running a contender in a process of its own, with the interpreter and environment that it requires.

Separate processes keep libraries from affecting each other: importing FAISS, for example, makes scikit-learn's search
single-threaded. Peers that do not run on Python 3.15 get their own environment, which PEER_SETUP_COMMAND creates.
"""

import json
import os
import subprocess
import sys
from functools import cache
from pathlib import Path

from cpuinfo import get_cpu_info

REPOSITORY_ROOT = Path(__file__).resolve().parents[1]
PEER_PYTHON_VARIABLE = "NEARKIN_PEER_PYTHON"
PEER_SETUP_COMMAND = "python3.14 -m venv .venv-peers && .venv-peers/bin/pip install --group peers"

get_processor_info = cache(get_cpu_info)


class ContenderError(Exception):
    """A contender's process failed. The message is its standard error."""


def find_peer_python() -> Path:
    default_path = REPOSITORY_ROOT / ".venv-peers" / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    path = Path(os.environ.get(PEER_PYTHON_VARIABLE, default_path)).absolute()
    if not path.exists():
        sys.exit(
            f"Some peers need Python 3.14, and {path} does not exist. Run `{PEER_SETUP_COMMAND}`, "
            f"set {PEER_PYTHON_VARIABLE} to such an interpreter, or leave those peers out with --peers."
        )
    return path


def make_environment(contender_name: str, source_tree: Path | None = None) -> dict[str, str]:
    """Return the environment for a contender. With `source_tree`, nearkin is imported from that checkout."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("OPENBLAS_")}
    if "FAISS" in contender_name and "avx512f" in get_processor_info()["flags"]:
        environment["OPENBLAS_CORETYPE"] = "SkylakeX"  # its old OpenBLAS picks a slow kernel on newer processors
    if source_tree is not None:
        search_path = [str(source_tree / "src"), *filter(None, [environment.get("PYTHONPATH")])]
        environment["PYTHONPATH"] = os.pathsep.join(search_path)
    return environment


def run_module(python: str | Path, arguments: list[object], environment: dict[str, str], stdin: str = "") -> object:
    """Run `python -m *arguments`, and return the JSON value on the last line of its output."""
    command = [python, "-m", *map(str, arguments)]
    process = subprocess.run(command, input=stdin, env=environment, cwd=REPOSITORY_ROOT, capture_output=True, text=True)
    if process.returncode:
        raise ContenderError(process.stderr.strip() or f"exit status {process.returncode}")
    return json.loads(process.stdout.splitlines()[-1])
