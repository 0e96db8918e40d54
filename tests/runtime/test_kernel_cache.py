"""The kernel cache under concurrent writers, edited sources, corruption, other settings and unsafe permissions."""

import logging
import os
import shutil
from pathlib import Path

import numba
import pytest
from support.processes import run_python, start_python, wait_for_output

import nearkin
from nearkin.runtime.errors import InputError
from nearkin.runtime.jit import kernel

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")

COMPILE_MESSAGE = "Compiling"
OTHER_USER_ID = 54321
# Each dtype has its own compiled function, which would give a wrong distance for another dtype.
COMPUTE_DISTANCES = """
import logging, sys
import numpy as np
import nearkin

logging.basicConfig(level=logging.INFO, stream=sys.stdout)
for dtype in sys.argv[1:]:
    assert nearkin.pairwise_distances(np.array([[0.5, 1]], dtype), np.array([[3.5, 5]], dtype), "manhattan") == 7
print(nearkin.__file__)
"""
HELPER_MODULE = """
from nearkin.runtime.jit import jit_inline

@jit_inline
def get_increment():
    return {increment}
"""
KERNEL_MODULE = """
from nearkin.runtime.jit import kernel
from {helper_module} import get_increment

@kernel
def add_increment(value):
    return value + get_increment()

print(add_increment(10))
"""


def add_one(value):
    return value + 1


def is_loaded_from_cache(argument=1):
    """Call a new dispatcher, as a new process would."""
    dispatcher = kernel(add_one)
    assert dispatcher(argument) == argument + 1
    return bool(dispatcher.stats.cache_hits)


@pytest.fixture
def entry_path(tmp_path, monkeypatch):
    """The only entry of a new cache."""
    monkeypatch.setenv("NEARKIN_CACHE", str(tmp_path))
    assert not is_loaded_from_cache()
    assert is_loaded_from_cache()
    [path] = (tmp_path / "kernels").iterdir()
    return path


def copy_package(directory):
    source = Path(nearkin.__file__).parent
    return shutil.copytree(source, directory / "nearkin", ignore=shutil.ignore_patterns("__pycache__"))


def test_concurrent_processes_fill_one_empty_cache_consistently(tmp_path):
    dtype_orders = [("f4", "f8"), ("f8", "f4"), ("f4", "f8")]
    processes = [start_python("-c", COMPUTE_DISTANCES, *order, NEARKIN_CACHE=tmp_path) for order in dtype_orders]
    assert COMPILE_MESSAGE in "".join(map(wait_for_output, processes))
    assert list((tmp_path / "kernels").glob("*.part")) == []
    assert COMPILE_MESSAGE not in run_python("-c", COMPUTE_DISTANCES, "f8", "f4", NEARKIN_CACHE=tmp_path)


@pytest.mark.parametrize(
    ("kernel_module", "helper_module"),
    [
        ("user.kernels", "user.nested.helpers"),
        ("nearkin.base.first.kernels", "nearkin.base.second.nested.helpers"),
        ("nearkin.workflow.kernels", "nearkin.base.nested.helpers"),
    ],
)
def test_editing_a_helper_recompiles_the_kernel(kernel_module, helper_module, tmp_path):
    def write_module(name, source):
        path = tmp_path.joinpath(*name.split(".")).with_suffix(".py")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(source)

    copy_package(tmp_path)
    write_module(kernel_module, KERNEL_MODULE.format(helper_module=helper_module))
    for increment in (1, 2):
        write_module(helper_module, HELPER_MODULE.format(increment=increment))
        output = run_python("-B", "-m", kernel_module, search_path=[tmp_path], NEARKIN_CACHE=tmp_path / "cache")
        assert int(output) == 10 + increment


@pytest.mark.parametrize("position", [0.0, 0.1, 0.3, 0.6, 0.9])
def test_entry_with_overwritten_bytes_is_recompiled_and_replaced(entry_path, position):
    content = bytearray(entry_path.read_bytes())
    offset = int(position * len(content))
    content[offset : offset + 64] = bytes(byte ^ 0xFF for byte in content[offset : offset + 64])
    entry_path.write_bytes(content)
    assert not is_loaded_from_cache()
    assert is_loaded_from_cache()


@pytest.mark.parametrize("fraction", [0, 0.5])
def test_truncated_entry_is_recompiled_and_replaced(entry_path, fraction):
    os.truncate(entry_path, int(fraction * entry_path.stat().st_size))
    assert not is_loaded_from_cache()
    assert is_loaded_from_cache()


def test_entry_of_another_signature_is_not_loaded(entry_path):
    assert not is_loaded_from_cache(0.5)
    [float_entry_path] = set(entry_path.parent.iterdir()) - {entry_path}
    shutil.copyfile(entry_path, float_entry_path)
    assert not is_loaded_from_cache(0.5)


@pytest.mark.parametrize(
    ("variable", "value", "is_same_code"),
    [
        ("NUMBA_OPT", "0", False),
        ("NUMBA_LOOP_VECTORIZE", "0", False),
        ("NUMBA_SLP_VECTORIZE", "1", False),
        ("NUMBA_BOUNDSCHECK", "1", False),
        ("NUMBA_DEBUGINFO", "1", False),
        ("NUMBA_CACHE_DIR", "elsewhere", True),
    ],
)
def test_key_depends_on_code_generation_settings(entry_path, monkeypatch, variable, value, is_same_code):
    if variable in os.environ:
        pytest.skip(f"{variable} is already set")
    try:
        with monkeypatch.context() as patch:
            patch.setenv(variable, value)
            numba.core.config.reload_config()
            assert is_loaded_from_cache() == is_same_code
    finally:
        numba.core.config.reload_config()
    assert is_loaded_from_cache()


@posix_only
@pytest.mark.parametrize("mode", [0o770, 0o707])
def test_directory_that_others_can_write_is_neither_read_nor_written(entry_path, mode, caplog):
    entry_path.parent.chmod(mode)
    with caplog.at_level(logging.WARNING):
        assert not is_loaded_from_cache()
        assert not is_loaded_from_cache(0.5)
    assert list(entry_path.parent.iterdir()) == [entry_path]
    [warning] = caplog.messages
    assert str(entry_path.parent) in warning and "NEARKIN_CACHE" in warning


@posix_only
def test_entry_that_others_can_write_is_recompiled_and_replaced(entry_path):
    entry_path.chmod(0o666)
    assert not is_loaded_from_cache()
    assert is_loaded_from_cache()


@posix_only
@pytest.mark.parametrize("is_directory", [False, True])
def test_cache_owned_by_another_user_is_not_loaded(entry_path, is_directory):
    try:
        os.chown(entry_path.parent if is_directory else entry_path, OTHER_USER_ID, -1)
    except OSError:
        pytest.skip("needs permission to change a file's owner")
    assert not is_loaded_from_cache()


@posix_only
def test_permissive_umask_does_not_disable_the_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("NEARKIN_CACHE", str(tmp_path / "new"))
    previous_umask = os.umask(0)
    try:
        assert not is_loaded_from_cache()
    finally:
        os.umask(previous_umask)
    assert is_loaded_from_cache()


def test_disabled_jit_is_reported_by_its_variable(monkeypatch):
    monkeypatch.setattr(numba.config, "DISABLE_JIT", 1)
    with pytest.raises(InputError, match="NUMBA_DISABLE_JIT"):
        kernel(add_one)


@posix_only
def test_read_only_installation_works_without_a_writable_cache(tmp_path):
    # Root can write anywhere, unless it drops that capability.
    launcher = ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-dac_override"] if os.geteuid() == 0 else []
    if launcher and not shutil.which("setpriv"):
        pytest.skip("as root, needs setpriv")
    package_directory = copy_package(tmp_path)
    initial_paths = {tmp_path, *tmp_path.rglob("*")}
    for path in initial_paths:
        path.chmod(0o555)
    try:
        variables = {"NEARKIN_CACHE": "", "HOME": tmp_path, "XDG_CACHE_HOME": tmp_path}
        output = run_python("-c", COMPUTE_DISTANCES, "f8", search_path=[tmp_path], launcher=launcher, **variables)
    finally:
        for path in initial_paths:
            path.chmod(0o755)
    assert COMPILE_MESSAGE in output and str(package_directory) in output
    assert {tmp_path, *tmp_path.rglob("*")} == initial_paths
