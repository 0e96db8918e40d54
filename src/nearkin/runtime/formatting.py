"""Formatting values, counts and shapes for notes and error messages."""

from collections.abc import Iterable

MAX_VALUE_LENGTH = 60
_ELLIPSIS = "..."


def format_value(value: object) -> str:
    """Return a user's value in double quotes, on one line and truncated to `MAX_VALUE_LENGTH` characters."""
    text = str(value)
    if len(text) > MAX_VALUE_LENGTH:
        text = text[: MAX_VALUE_LENGTH - len(_ELLIPSIS)] + _ELLIPSIS
    printable_text = "".join(character if character.isprintable() else " " for character in text)
    return f'"{printable_text}"'


def format_values(values: Iterable[object], max_count: int = 5) -> str:
    """Return the first `max_count` values, quoted, followed by the number of omitted ones."""
    values = list(values)
    text = ", ".join(map(format_value, values[:max_count]))
    return text if len(values) <= max_count else f"{text} and {len(values) - max_count:,} more"


def format_count(count: int, noun: str) -> str:
    """Return text such as "1 row" or "1,200 rows". `noun` must have a regular plural."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_shape(shape: tuple[int, ...]) -> str:
    """Return text such as "28 × 28"."""
    return " × ".join(map(str, shape))
