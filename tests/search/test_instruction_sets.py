"""The whole search, compiled for older processors than this machine's, gives bit-identical results."""

import platform

import pytest
from numba.core.codegen import get_host_cpu_features
from support.processes import run_python
from support.search_digest import compute_search_digest

HOST_FEATURES = {feature[1:] for feature in get_host_cpu_features().split(",") if feature.startswith("+")}
# instruction set -> (processor, features)
TARGETS = {
    "portable": ("x86-64" if platform.machine() in ("x86_64", "AMD64") else "generic", []),
    "avx2": ("x86-64-v3", ["avx2", "fma"]),
}
# AVX-512 VNNI has the same 256-bit instruction as AVX-VNNI, in another encoding.
FORCE_AVX_VNNI = """
import runpy
from nearkin.simd import instruction_sets
instruction_sets.find_instruction_sets = lambda *target: instruction_sets.INSTRUCTION_SETS[1:3]
runpy.run_module("support.search_digest", run_name="__main__")
"""


@pytest.fixture(scope="module")
def native_digest():
    return compute_search_digest()


def run_for_target(processor, features, *arguments):
    if not HOST_FEATURES.issuperset(features):
        pytest.skip(f"needs a processor with {', '.join(features)}")
    feature_list = ",".join(f"+{feature}" for feature in features)
    return run_python(*arguments, NUMBA_CPU_NAME=processor, NUMBA_CPU_FEATURES=feature_list).split()


@pytest.mark.parametrize("name", TARGETS)
def test_instruction_set_matches_the_oracle_and_the_native_results(name, native_digest):
    assert run_for_target(*TARGETS[name], "-m", "support.search_digest") == [name, native_digest]


@pytest.mark.thorough
def test_avx_vnni_matches_the_oracle_and_the_native_results(native_digest):
    output = run_for_target("x86-64-v3", ["avx512vl", "avx512vnni"], "-c", FORCE_AVX_VNNI)
    assert output == ["avx-vnni", native_digest]
