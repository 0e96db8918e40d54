"""Hyperparameters: their names, help text and valid values. The command line generates its options from these."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from nearkin.runtime.errors import InputError, format_parameter

type Value = str | int | float | None
"""One value of a hyperparameter. None selects the model's default, such as no PCA or no depth limit."""

type Grid = Mapping[str, Sequence[Value]]
"""The values to try for each hyperparameter."""

MODEL_SECTION = "Model (a list, such as -k 1,3,5, is compared)"


@dataclass(frozen=True)
class ValueParser:
    """Converts text to a value. `parse` raises ValueError or KeyError for text that `description` does not cover."""

    description: str
    parse: Callable[[str], Value]


def join_alternatives(names: Iterable[str]) -> str:
    """Format `names` as "a, b or c"."""
    *leading_names, last_name = names
    return f"{', '.join(leading_names)} or {last_name}" if leading_names else last_name


def make_choice_parser(names: Sequence[str], aliases: Mapping[str, Value] = frozendict()) -> ValueParser:
    """Accept `names` and the keys of `aliases`, ignoring case and treating "_" as "-"."""
    values = {name: name for name in names} | dict(aliases)
    normalized_values = {name.replace("_", "-"): value for name, value in values.items()}
    return ValueParser(join_alternatives(names), lambda text: normalized_values[text.lower().replace("_", "-")])


def make_number_parser(
    number_type: type[int | float], description: str, is_valid: Callable[[float], bool], allow_none: bool = False
) -> ValueParser:
    """Accept a number for which `is_valid` holds and, with `allow_none`, the word "none"."""

    def parse_number(text: str) -> Value:
        if allow_none and text.lower() == "none":
            return None
        value = number_type(text)
        if not is_valid(value):
            raise ValueError(text)
        return value

    return ValueParser(f"{description}, or none" if allow_none else description, parse_number)


POSITIVE_INTEGER = make_number_parser(int, "an integer >= 1", lambda value: value >= 1)
OPTIONAL_POSITIVE_INTEGER = make_number_parser(int, "an integer >= 1", lambda value: value >= 1, allow_none=True)
POSITIVE_NUMBER = make_number_parser(float, "a number > 0", lambda value: 0 < value < math.inf)
NON_NEGATIVE_NUMBER = make_number_parser(float, "a number >= 0", lambda value: 0 <= value < math.inf)


@dataclass(frozen=True)
class Parameter:
    """A hyperparameter of one or more models.

    Attributes
    ----------
    name : str
        The keyword of `nearkin.evaluate`, and the key in JSON output and in stored metadata.
    metavar, help, section : str
        Its entry in the command line's help, and the heading above that entry.
    parser : ValueParser
    is_comma_separated : bool
        Whether a comma separates values to try.
    allows_auto : bool
        Whether "auto" is accepted, with the same effect as omitting the parameter.
    is_sorted : bool
        Whether values are tried in ascending order, so that the smallest wins a tie.
    """

    name: str
    metavar: str
    help: str
    section: str
    parser: ValueParser
    is_comma_separated: bool = True
    allows_auto: bool = False
    is_sorted: bool = False

    def parse_values(self, texts: Sequence[str]) -> list[Value]:
        """Return the distinct values in `texts`. The list is empty for "auto"."""
        words = ",".join(texts).split(",") if self.is_comma_separated else texts
        words = [word.strip() for word in words]
        if self.allows_auto and [word.lower() for word in words] == ["auto"]:
            return []
        values = list(dict.fromkeys(map(self._parse_value, words)))
        return sorted(values, key=lambda value: value or 0) if self.is_sorted else values

    def _parse_value(self, text: str) -> Value:
        try:
            return self.parser.parse(text)
        except KeyError, ValueError:
            expected = f"{self.parser.description}, or auto by itself" if self.allows_auto else self.parser.description
            raise InputError(f'{format_parameter(self.name)} must be {expected}, got "{text}".') from None


FEATURES = Parameter(
    "features",
    "TEXT",
    "Such as deskew,hog, learned or tfidf: see nearkin features.",
    MODEL_SECTION,
    ValueParser("a feature expression", lambda text: None if text.lower() in ("", "none") else text),
    is_comma_separated=False,  # a comma chains steps
)
SCALE = Parameter(
    "scale",
    "NAME",
    "standard (the default for tables), minmax or none.",
    MODEL_SECTION,
    make_choice_parser(["standard", "minmax", "none"]),
)
PCA = Parameter("pca", "N", "Keep N principal components.", MODEL_SECTION, OPTIONAL_POSITIVE_INTEGER)
CLASS_WEIGHT = Parameter(
    "class_weight",
    "NAME",
    "balanced gives every class the same total weight; or none.",
    MODEL_SECTION,
    make_choice_parser(["balanced", "none"], {"none": None}),
)
PREPROCESSING_PARAMETERS = (FEATURES, SCALE, PCA)
