"""Kernels are optimized once, as a whole, without changing how Numba compiles anything else."""

import gc

import numba
import numpy as np
import pytest
from numba.core.errors import TypingError
from support.processes import run_python

from nearkin.runtime.compiler import DeferredLibrary
from nearkin.runtime.jit import jit_inline, kernel

# The user's function is first compiled, or loaded from Numba's own cache, while a kernel is being compiled.
CALL_USER_FUNCTION = """
import numba
import numpy as np
from nearkin.runtime.jit import kernel

@numba.njit({option}=True)
def sum_squares(values):
    total = 0.0
    for index in numba.prange(len(values)):
        total += values[index] ** 2
    return total

@kernel(allocates=True)
def call_user_function(values):
    return sum_squares(values)

print(call_user_function(np.arange(4.0)), sum_squares(np.arange(3.0)))
"""


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("NEARKIN_CACHE", str(tmp_path))


@jit_inline
def clamp_to_zero(value):
    return max(value, 0)


@jit_inline(forceinline=False)
def validate_length(values):
    if len(values) == 0:
        raise ValueError("values is empty")


def sum_positive_values(values):
    validate_length(values)
    total = 0
    for index in range(len(values)):
        total += clamp_to_zero(values[index])
    return total


@pytest.mark.skipif(numba.config.BOUNDSCHECK or numba.config.OPT < 2, reason="needs Numba's default optimization")
def test_loop_is_vectorized_across_its_helpers():
    dispatcher = kernel(sum_positive_values)
    assert dispatcher(np.arange(-50, 101)) == 5050
    assert " x i64>" in dispatcher.inspect_llvm(dispatcher.signatures[0])


def test_helper_raises_its_exception_before_and_after_caching():
    for _ in range(2):
        with pytest.raises(ValueError, match="values is empty"):
            kernel(sum_positive_values)(np.arange(0))


def test_numba_is_unchanged_after_a_failed_compilation():
    with pytest.raises(TypingError):
        kernel(sum_positive_values)(1.5)
    assert gc.isenabled()
    user_function = numba.njit(sum_positive_values)
    assert user_function(np.arange(-3, 4, dtype=np.int32)) == 6
    assert not isinstance(user_function.overloads[user_function.signatures[0]].library, DeferredLibrary)


@pytest.mark.parametrize(("option", "run_count"), [("parallel", 1), ("cache", 2)])
def test_kernel_can_call_a_users_numba_function(option, run_count, tmp_path):
    script = tmp_path / "script.py"
    script.write_text(CALL_USER_FUNCTION.format(option=option))
    for run_index in range(run_count):
        assert run_python(script, NEARKIN_CACHE=tmp_path / f"cache{run_index}").split() == ["14.0", "5.0"]
