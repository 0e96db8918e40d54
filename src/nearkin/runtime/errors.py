"""Errors that the user can correct. The command line prints them as one line, without a traceback.

A message refers to a parameter through `format_parameter`, which writes the Python keyword between backticks. The
command line rewrites those references as its own flags. The references are part of the text, so they survive
pickling and inclusion in another message, and work in warnings and notes too.
"""

import ast
import re
import shlex
from collections.abc import Mapping
from importlib import import_module
from types import ModuleType

type ParameterValue = str | int | float | bool | list[str]

_PARAMETER_REFERENCE = re.compile(r"`(?P<name>[A-Za-z_]\w*)(?:=(?P<value>[^`]+))?`")


class InputError(ValueError):
    """Invalid input. The message names the parameter or the location, the value, and the remedy."""

    @property
    def parameters(self) -> tuple[str, ...]:
        """The names of the parameters that the message refers to, in order of first appearance."""
        names = (reference["name"] for reference in _PARAMETER_REFERENCE.finditer(str(self)))
        return tuple(dict.fromkeys(names))

    def format_with_flags(self, flags: Mapping[str, str]) -> str:
        """Return the message for the command line. `flags` maps a parameter name to its flag."""
        return replace_parameters_with_flags(str(self), flags)


class MissingExtraError(ImportError):
    """An optional dependency of nearkin is not installed."""


def format_parameter(name: str, value: ParameterValue | None = None) -> str:
    """Return a reference to the parameter `name`, optionally with a suggested `value`, for use in a message."""
    if value is None:
        return f"`{name}`"
    literal = repr(value).replace("`", r"\x60")  # a backtick would end the reference
    return f"`{name}={literal}`"


def replace_parameters_with_flags(message: str, flags: Mapping[str, str]) -> str:
    """Rewrite each parameter reference in `message` as shell arguments. Names missing from `flags` are unchanged."""

    def replace_reference(reference: re.Match[str]) -> str:
        flag = flags.get(reference["name"])
        if flag is None:
            return reference[0]
        if reference["value"] is None:
            return flag
        try:
            value = ast.literal_eval(reference["value"])
        except (ValueError, SyntaxError):  # nan, a NumPy scalar, or user text that resembles a reference
            return reference[0]
        return _format_flag_with_value(flag, value)

    return _PARAMETER_REFERENCE.sub(replace_reference, message)


def _format_flag_with_value(flag: str, value: ParameterValue) -> str:
    if isinstance(value, bool):
        return flag if value else flag.replace("--", "--no-", 1)
    values = value if isinstance(value, list) else [value]
    return " ".join(f"{flag} {shlex.quote(str(item))}" for item in values)


def import_extra(module: str, extra: str) -> ModuleType:
    """Import `module`, or raise `MissingExtraError` with the command that installs nearkin's optional `extra`."""
    try:
        return import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f'This needs {module} ({error}). In nearkin\'s source directory, run: pip install ".[{extra}]"'
        ) from error
