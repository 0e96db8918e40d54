"""Access to tests/released, which holds what release 0.1.0 stored, printed and documented.

Those files were written once by that release, from synthetic data and scikit-learn's bundled data. They are never
regenerated: a test that fails on them means that an upgrade would break a user's files or programs.
"""

import csv
import io
import json
from contextlib import chdir, redirect_stderr, redirect_stdout
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse

from nearkin.cli import application

RELEASED_DIRECTORY = Path(__file__).parents[1] / "released"
INPUT_DIRECTORY = RELEASED_DIRECTORY / "inputs"


def read_manifest(relative_path):
    return json.loads((RELEASED_DIRECTORY / relative_path).read_text("utf-8"))


def load_input(name):
    """Return the DataFrame, sparse matrix or array in the input file `name`."""
    path = INPUT_DIRECTORY / name
    if path.suffix == ".csv":
        return pd.read_csv(path)
    if path.suffix == ".npz":
        return sparse.load_npz(path)
    return np.load(path)


def call_method(model, method, queries):
    """Return the result of `model.method(queries)` as one dense array. Neighbors are distances, then row indices."""
    result = getattr(model, method)(queries)
    return result.toarray() if sparse.issparse(result) else np.asarray(result)


def run_command(arguments):
    """Run a nearkin command in the input directory, and return its standard output."""
    with chdir(INPUT_DIRECTORY), redirect_stdout(io.StringIO()) as stdout, redirect_stderr(io.StringIO()) as stderr:
        exit_status = application.run([str(argument) for argument in arguments])
    assert exit_status == 0, stderr.getvalue()
    return stdout.getvalue()


def parse_csv_header(text):
    return next(csv.reader(io.StringIO(text)))


def collect_key_paths(value, path=""):
    """Return "path: type" for every value in parsed JSON, such as ".classes[].label: string". Nulls have no type."""
    if isinstance(value, dict):
        children = [(f"{path}.{key}", child) for key, child in value.items()]
    elif isinstance(value, list):
        children = [(f"{path}[]", child) for child in value]
    else:
        children = []
    paths = {path} if value is None else {path, f"{path}: {_get_json_type(value)}"}
    return paths.union(*(collect_key_paths(child, child_path) for child_path, child in children))


def _get_json_type(value):
    return {dict: "object", list: "array", str: "string", bool: "boolean", int: "number", float: "number"}[type(value)]
