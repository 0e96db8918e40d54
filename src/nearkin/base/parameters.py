"""Validation of an estimator's constructor parameters against a table of constraints.

    PARAMETER_CONSTRAINTS = {
        "max_depth": [IntegerRange(0), Options(None)],
        "criterion": [Options("gini", "entropy")],
    }

A value is valid if it satisfies any constraint in its list.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Protocol

import numpy as np

from nearkin.runtime.errors import InputError


class InvalidParameterError(InputError, TypeError):
    """A parameter has an invalid type or value. Like scikit-learn's, it is both a `ValueError` and a `TypeError`."""


class Constraint(Protocol):
    """A set of valid values. `description` completes the sentence "The parameter must be ..."."""

    @property
    def description(self) -> str: ...

    def is_satisfied_by(self, value: object) -> bool: ...


type ParameterConstraints = Mapping[str, Sequence[Constraint]]


@dataclass(frozen=True)
class IntegerRange:
    """The integers from `minimum` upward."""

    minimum: int

    @property
    def description(self) -> str:
        return f"an integer >= {self.minimum}"

    def is_satisfied_by(self, value: object) -> bool:
        return isinstance(value, Integral) and int(value) >= self.minimum


@dataclass(frozen=True)
class RealRange:
    """An interval of real numbers. It is half-open by default, so `RealRange(0)` excludes infinity."""

    minimum: float
    maximum: float = math.inf
    include_minimum: bool = True
    include_maximum: bool = False

    @property
    def description(self) -> str:
        opening = "[" if self.include_minimum else "("
        closing = "]" if self.include_maximum else ")"
        return f"a number in the range {opening}{self.minimum:g}, {self.maximum:g}{closing}"

    def is_satisfied_by(self, value: object) -> bool:
        if not isinstance(value, Real):
            return False
        return (
            self.minimum < float(value) < self.maximum
            or (self.include_minimum and value == self.minimum)
            or (self.include_maximum and value == self.maximum)
        )


class Options:
    """A fixed set of strings, which may include None."""

    def __init__(self, *options: str | None) -> None:
        self.options = options

    @property
    def description(self) -> str:
        listing = ", ".join(map(repr, self.options))
        return listing if len(self.options) == 1 else f"one of {listing}"

    def is_satisfied_by(self, value: object) -> bool:
        return isinstance(value, str | None) and value in self.options


@dataclass(frozen=True)
class Predicate:
    """The values for which a function returns true."""

    description: str
    function: Callable[[object], bool]

    def is_satisfied_by(self, value: object) -> bool:
        return self.function(value)


NONE = Options(None)
BOOLEAN = Predicate("a boolean", lambda value: isinstance(value, bool | np.bool))
INTEGER = Predicate("an integer", lambda value: isinstance(value, Integral))
STRING = Predicate("a string", lambda value: isinstance(value, str))
DICT = Predicate("a dict", lambda value: isinstance(value, dict))
CALLABLE = Predicate("a callable", callable)
ARRAY_LIKE = Predicate("an array-like", lambda value: hasattr(value, "__len__") and not np.isscalar(value))


def validate_parameter(name: str, value: object, constraints: Sequence[Constraint], owner_name: str) -> None:
    """Raise `InvalidParameterError` unless `value` satisfies one of `constraints`."""
    if not any(constraint.is_satisfied_by(value) for constraint in constraints):
        expected = " or ".join(constraint.description for constraint in constraints)
        raise InvalidParameterError(
            f"The {name!r} parameter of {owner_name} must be {expected}. Got {value!r} instead."
        )


def validate_parameters(estimator: object, constraints: ParameterConstraints) -> None:
    """Validate each parameter in `constraints` that `estimator` has, so that one table can serve several classes."""
    for name, alternatives in constraints.items():
        if hasattr(estimator, name):
            validate_parameter(name, getattr(estimator, name), alternatives, type(estimator).__name__)
