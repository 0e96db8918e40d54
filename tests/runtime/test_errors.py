"""Python callers see keywords in an error message, and the command line sees flags."""

import pickle
import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nearkin.runtime.errors import InputError, MissingExtraError, format_parameter, import_extra

FLAGS = {"label": "--label", "ignore": "--ignore", "header": "--header", "n_neighbors": "-k"}


@pytest.mark.parametrize(
    ("name", "value", "python_text", "cli_text"),
    [
        ("label", None, "`label`", "--label"),
        ("label", "a b", "`label='a b'`", "--label 'a b'"),
        ("n_neighbors", 5, "`n_neighbors=5`", "-k 5"),
        ("header", True, "`header=True`", "--header"),
        ("header", False, "`header=False`", "--no-header"),
        ("ignore", ["pH", "id"], "`ignore=['pH', 'id']`", "--ignore pH --ignore id"),
        ("metric_params", None, "`metric_params`", "`metric_params`"),
    ],
)
def test_parameter_is_spelled_for_its_audience(name, value, python_text, cli_text):
    error = InputError(f"Pass {format_parameter(name, value)}.")
    assert str(error) == f"Pass {python_text}."
    assert error.format_with_flags(FLAGS) == f"Pass {cli_text}."
    assert error.parameters == (name,)


def test_parameters_survive_wrapping_and_pickling():
    inner = InputError(f"Pass {format_parameter('label')} or {format_parameter('header', False)}.")
    outer = pickle.loads(pickle.dumps(InputError(f"wine.csv: {inner}")))
    assert outer.parameters == ("label", "header")
    assert outer.format_with_flags(FLAGS) == "wine.csv: Pass --label or --no-header."


@given(st.text())
def test_any_suggested_value_can_be_pasted_into_a_shell(value):
    command = InputError(format_parameter("label", value)).format_with_flags(FLAGS)
    assert shlex.split(command) == ["--label", value]


def test_user_text_that_resembles_a_reference_is_unchanged():
    message = 'The column "`label=a b(`" is empty.'
    assert InputError(message).format_with_flags(FLAGS) == message


def test_missing_extra_names_the_install_command():
    with pytest.raises(MissingExtraError, match=r'pip install "\.\[example\]"'):
        import_extra("nearkin_missing_module", "example")
