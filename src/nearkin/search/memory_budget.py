"""Parsing a memory budget."""

import math
import re
from numbers import Real

from nearkin.runtime.errors import InputError, format_parameter

MIN_MEMORY = 2**20

_SIZE_PATTERN = re.compile(r"\s*(?P<number>\d+\.?\d*)\s*(?P<prefix>[kmgt]i?|)b?\s*")
_PREFIX_FACTORS = {
    "": 1,
    "k": 10**3,
    "m": 10**6,
    "g": 10**9,
    "t": 10**12,
    "ki": 2**10,
    "mi": 2**20,
    "gi": 2**30,
    "ti": 2**40,
}


def parse_memory_size(memory: float | str | None) -> int | None:
    """Return a byte count from a number, or from text such as "500MB" or "2 GiB"."""
    if memory is None:
        return None
    byte_count: object = memory
    if isinstance(memory, str) and (match := _SIZE_PATTERN.fullmatch(memory.lower())):
        byte_count = float(match["number"]) * _PREFIX_FACTORS[match["prefix"]]
    if not (isinstance(byte_count, Real) and MIN_MEMORY <= float(byte_count) < math.inf):
        raise InputError(
            f'The memory budget {format_parameter("memory")} must be a size of at least 2MB, such as "500MB", '
            f"got {memory!r}."
        )
    return int(float(byte_count))
