"""The options of an index that affect speed and memory use, but never results."""

import re
from typing import NamedTuple

from nearkin.runtime.errors import InputError, format_parameter
from nearkin.runtime.threads import resolve_thread_count
from nearkin.search.memory_budget import parse_memory_size

ALGORITHMS = ("auto", "brute", "pruned", "kd_tree")
SPLIT_RULES = ("widest", "variance", "cyclic")
CPU = "cpu"


class IndexConfig(NamedTuple):
    """Validated options of `Index`, which documents them. `memory` is in bytes."""

    algorithm: str = "auto"
    n_jobs: int | None = None
    split: str = "widest"
    memory: int | None = None
    device: str = CPU

    @classmethod
    def from_options(
        cls, algorithm: str, n_jobs: int | None, split: str, memory: int | str | None, device: object = CPU
    ) -> "IndexConfig":
        """Validate the options as the user passed them."""
        _validate_choice("algorithm", algorithm, ALGORITHMS)
        _validate_choice("split", split, SPLIT_RULES)
        if n_jobs is not None:
            resolve_thread_count(n_jobs)
        return cls(algorithm, n_jobs, split, parse_memory_size(memory), CPU if device == CPU else _parse_device(device))


def _parse_device(device: object) -> str:
    name = CPU if device is None else str(device)  # which also accepts a `torch.device`
    if not re.fullmatch(r"cpu|cuda(:[0-9]{1,9})?", name):
        raise InputError(f"{format_parameter('device')} must be cpu, cuda or cuda:N, got {device!r}.")
    return name


def _validate_choice(parameter: str, value: str, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise InputError(f"{format_parameter(parameter)} must be one of {', '.join(choices)}, got {value!r}.")
