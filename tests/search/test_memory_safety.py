"""No kernel reads or writes outside its arrays."""

import sys

import pytest
from support.processes import TESTS_DIRECTORY, run_python
from support.search_digest import compute_search_digest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's mmap")

# These start child processes or measure time and memory, which the instrumentation would distort.
EXCLUDED_MODULES = ("memory_safety", "instruction_sets", "interrupts", "concurrency", "budget")
KERNEL_TEST_ARGUMENTS = [
    *("-m", "pytest", "-qx", "-p", "no:cacheprovider", TESTS_DIRECTORY / "simd", TESTS_DIRECTORY / "search"),
    *(f"--ignore-glob=*/test_*{name}.py" for name in EXCLUDED_MODULES),
]
PRINT_GUARDED_DIGEST = """
from concurrent.futures import ThreadPoolExecutor
import numpy as np
from support.guard_pages import is_guarded
from support.search_digest import compute_search_digest
from nearkin.search.backends.scan.packing import pack_rows
from nearkin.simd.microkernel import get_fastest_microkernel

assert is_guarded(ThreadPoolExecutor().submit(np.ones, 3).result())
assert is_guarded(pack_rows(np.zeros((5, 3), np.int8), get_fastest_microkernel("dot")).codes)
print(compute_search_digest())
"""


@pytest.mark.parametrize("side", ["after", "before"])
def test_no_strategy_touches_a_guard_page(side):
    expected = compute_search_digest()
    assert run_python("-c", PRINT_GUARDED_DIGEST, GUARD_PAGE=side).strip() == expected


@pytest.mark.thorough
@pytest.mark.parametrize("side", ["after", "before"])
def test_kernel_tests_touch_no_guard_page(side):
    assert " passed" in run_python(*KERNEL_TEST_ARGUMENTS, "-p", "support.guard_pages", GUARD_PAGE=side)


@pytest.mark.thorough
def test_kernel_tests_pass_with_bounds_checks(tmp_path):
    assert " passed" in run_python(*KERNEL_TEST_ARGUMENTS, NUMBA_BOUNDSCHECK=1, NEARKIN_CACHE=tmp_path)
