"""The top-level package exports its names without importing the libraries behind them."""

from support.processes import run_python

import nearkin

PRINT_HEAVY_MODULES = "import sys; print(*sorted({'numba', 'pandas', 'sklearn', 'torch'} & set(sys.modules)))"


def test_importing_the_package_loads_no_heavy_library():
    assert run_python("-c", f"import nearkin; {PRINT_HEAVY_MODULES}").split() == []


def test_importing_the_search_loads_only_numba():
    assert run_python("-c", f"from nearkin import Index; {PRINT_HEAVY_MODULES}").split() == ["numba"]


def test_star_import_gives_every_listed_name():
    namespace = {}
    exec("from nearkin import *", namespace)
    assert sorted(namespace.keys() - {"__builtins__"}) == dir(nearkin)


def test_subpackage_loads_when_another_library_has_replaced_the_import_function():
    source = """
import builtins
original_import = builtins.__import__
builtins.__import__ = lambda *arguments, **keywords: original_import(*arguments, **keywords)
import nearkin
print(nearkin.features.__name__)
"""
    assert run_python("-c", source).strip() == "nearkin.features"
