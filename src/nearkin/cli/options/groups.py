"""Option groups, which declare shared options once.

A group is a function whose parameters are options. A command, or another group, receives the function's result by
declaring `name: T = include_options(function)`.
"""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from typing import Any

import typer
from typer.models import OptionInfo


def make_flag(names: str, help_text: str, **settings: Any) -> OptionInfo:
    """Create an option that takes no value. By default, Typer's help would show it with the metavar <bool>."""
    return typer.Option(names, help=help_text, metavar="", **settings)


def make_option(section: str, metavar: str, help_text: str, *names: str, **settings: Any) -> OptionInfo:
    """Create an option that the help lists under the heading `section`."""
    return typer.Option(
        *names, help=help_text, metavar=metavar, rich_help_panel=section, show_default=False, **settings
    )


def drop_none_values(**values: object) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


@dataclass(frozen=True)
class _OptionGroup:
    function: Callable[..., object]


def include_options(function: Callable[..., object]) -> Any:
    return _OptionGroup(function)


def _collect_options(function: Callable[..., object]) -> list[inspect.Parameter]:
    options = []
    for parameter in inspect.signature(function).parameters.values():
        if isinstance(parameter.default, _OptionGroup):
            options += _collect_options(parameter.default.function)
        else:
            options.append(parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY))
    return options


def _call_with_options(function: Callable[..., object], values: dict[str, object]) -> object:
    arguments = {}
    for name, parameter in inspect.signature(function).parameters.items():
        is_group = isinstance(parameter.default, _OptionGroup)
        arguments[name] = _call_with_options(parameter.default.function, values) if is_group else values[name]
    return function(**arguments)


def set_signature(function: Callable[..., object], options: list[inspect.Parameter]) -> None:
    """Make a function that takes only **keywords appear to take `options`."""
    function.__signature__ = inspect.Signature(options)  # type: ignore[attr-defined]
    function.__annotations__ = {option.name: option.annotation for option in options}


def expand_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Wrap `command` for Typer, replacing each group in its signature by the group's options."""

    @wraps(command)
    def run_command(**values: object) -> None:
        _call_with_options(command, values)

    set_signature(run_command, _collect_options(command))
    return run_command
