"""Spelling parameters as command-line flags. The rest of nearkin refers to them by their Python keywords."""

import shlex
from collections.abc import Sequence

from nearkin.runtime.errors import format_parameter, replace_parameters_with_flags
from nearkin.workflow.config import ModelConfig

# The library's names for some options. `register_flag` adds the commands' own.
_flags = {"n_neighbors": "-k", "n_jobs": "--jobs", "min_samples_leaf": "--min-leaf"}
_negative_flags: dict[str, str] = {}


def get_flag(parameter_name: str) -> str:
    """Return the flag of a hyperparameter."""
    return f"-{parameter_name}" if len(parameter_name) == 1 else f"--{parameter_name.replace('_', '-')}"


def register_flag(parameter_name: str, flags: Sequence[str], negative_flags: Sequence[str]) -> None:
    _flags[parameter_name] = flags[0]
    if negative_flags:
        _negative_flags[parameter_name] = negative_flags[0]


def spell_as_flags(message: str) -> str:
    """Rewrite each parameter reference in `message` as its flag."""
    for name, negative_flag in _negative_flags.items():
        message = message.replace(format_parameter(name, False), negative_flag)
    return replace_parameters_with_flags(message, _flags)


def format_config_flags(config: ModelConfig) -> str:
    """Return the shell arguments that select `config`."""
    words = [word for name, value in config.to_json().items() for word in (get_flag(name), str(value))]
    return shlex.join([*words, "--regression"] if config.is_regression else words)
