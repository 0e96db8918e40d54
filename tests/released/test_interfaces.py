"""Programs written against release 0.1.0's manual keep working: Python names, examples, options and JSON keys."""

import inspect
import json
import pkgutil

import pytest
import typer
from support.released import RELEASED_DIRECTORY, collect_key_paths, read_manifest, run_command

from nearkin.cli import application

PUBLIC_NAMES = read_manifest("public_names.json")  # name -> its positional and keyword-only parameters, if callable
CLI_OPTIONS = read_manifest("cli_options.json")  # command -> option -> whether it takes a value
JSON_KEYS = read_manifest("json_keys.json")  # arguments -> key paths with their types
EXAMPLE_PATHS = sorted((RELEASED_DIRECTORY / "documented_examples").glob("*.txt"))


@pytest.mark.parametrize("name", PUBLIC_NAMES)
def test_public_name_accepts_its_released_parameters(name):
    if name.startswith("nearkin.dask"):
        pytest.importorskip("distributed", reason="needs the dask extra")
    target = pkgutil.resolve_name(name)
    assert target is not None
    if not (expected := PUBLIC_NAMES[name]):
        return
    parameters = [parameter for parameter in inspect.signature(target).parameters.values() if parameter.name != "self"]
    positional_names = [parameter.name for parameter in parameters if parameter.kind == parameter.POSITIONAL_OR_KEYWORD]
    assert positional_names[: len(expected["positional"])] == expected["positional"]
    assert set(expected["keyword"]) <= {parameter.name for parameter in parameters}


@pytest.mark.parametrize("path", EXAMPLE_PATHS, ids=lambda path: path.stem)
def test_documented_examples_run(path, tmp_path, monkeypatch):
    source = path.read_text("utf-8")
    if "nearkin.dask" in source:
        pytest.importorskip("distributed", reason="needs the dask extra")
    monkeypatch.chdir(tmp_path)
    exec(compile(source, path, "exec"), {"__name__": "example"})  # the examples hold their own assertions


@pytest.mark.parametrize("command", CLI_OPTIONS)
def test_command_accepts_its_released_options(command):
    parameters = typer.main.get_command(application.app).commands[command].params
    takes_value = {
        flag: not parameter.is_flag
        for parameter in parameters
        if parameter.param_type_name == "option"
        for flag in [*parameter.opts, *parameter.secondary_opts]
    }
    assert {flag: takes_value.get(flag) for flag in CLI_OPTIONS[command]} == CLI_OPTIONS[command]


@pytest.mark.parametrize("arguments", JSON_KEYS)
def test_json_output_has_its_released_keys_and_types(arguments):
    output = json.loads(run_command([*arguments.split(), "--json"]))
    # That stage exists only if the command loaded a kernel, which an earlier test in this process may have done.
    expected = {path for path in JSON_KEYS[arguments] if not path.endswith(".seconds.kernels: number")}
    assert expected - collect_key_paths(output) == set()
