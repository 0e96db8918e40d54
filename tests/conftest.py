"""Settings and fixtures for all tests. A test that uses real data is skipped when the data is absent."""

import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from numba._dispatcher import compute_fingerprint

from nearkin.runtime import jit

DATASET_DIRECTORY_NAMES = ("mnist", "fashion-mnist", "cifar10", "cifar10-python")

# The first example of a property test may have to wait for a kernel to compile.
settings.register_profile("nearkin", derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
settings.load_profile("nearkin")


def check_single_signature(dispatcher, single_signature=jit.single_signature):
    """Like `single_signature`, but fail if the kernel is ever called with a second set of argument types."""
    call_kernel = single_signature(dispatcher)
    types_by_fingerprint = {}

    def call_checked(*arguments):
        fingerprint = compute_fingerprint(arguments)
        if fingerprint not in types_by_fingerprint:
            argument_types = jit.get_argument_types(arguments)
            expected_types = next(iter(types_by_fingerprint.values()), argument_types)
            assert argument_types == expected_types, f"{dispatcher} was called with a second signature"
            types_by_fingerprint[fingerprint] = argument_types
        return call_kernel(*arguments)

    return call_checked


jit.single_signature = check_single_signature


@pytest.fixture(scope="session")
def shared():
    """The directory of real data and hard cases next to the checkout."""
    directory = Path(__file__).resolve().parents[2] / "shared"
    if not (directory / "data").is_dir():
        pytest.skip("needs ../shared")
    return directory


@pytest.fixture(scope="session")
def dataset_directory():
    """The directory that holds MNIST, Fashion-MNIST and CIFAR-10 in their published file formats."""
    directory = Path(os.environ.get("NEARKIN_DATA", "unset"))
    if not all((directory / name).is_dir() for name in DATASET_DIRECTORY_NAMES):
        pytest.skip("needs NEARKIN_DATA, written by ../shared/data/lay_out.py")
    return directory
