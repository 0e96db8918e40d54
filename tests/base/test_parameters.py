from types import SimpleNamespace

import numpy as np
import pytest

from nearkin.base.parameters import NONE, IntegerRange, InvalidParameterError, Options, RealRange, validate_parameters


@pytest.mark.parametrize(
    ("constraint", "valid_values", "invalid_values"),
    [
        (IntegerRange(1), [1, np.int8(5)], [0, 1.0, "1", None]),
        (RealRange(0), [0, 1e300, np.float32(2)], [-1, np.inf, np.nan, "1"]),
        (RealRange(0, 0.5, include_minimum=False, include_maximum=True), [0.1, 0.5], [0, 0.6]),
        (Options("a", None), ["a", None], ["b", ["a"], np.array(["a", "a"])]),
    ],
)
def test_a_constraint_accepts_exactly_its_values(constraint, valid_values, invalid_values):
    assert all(map(constraint.is_satisfied_by, valid_values))
    assert not any(map(constraint.is_satisfied_by, invalid_values))


def test_the_error_names_the_parameter_the_alternatives_and_the_value():
    constraints = {"absent": [NONE], "depth": [IntegerRange(0), NONE]}
    with pytest.raises(InvalidParameterError, match=r"'depth' .* an integer >= 0 or None\. Got -1"):
        validate_parameters(SimpleNamespace(depth=-1), constraints)
