"""Decorators for Numba functions. A kernel is compiled on its first call, and cached on disk by `kernel_cache`."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numba
from numba import types
from numba.core.dispatcher import Dispatcher
from numba.extending import register_jitable

from nearkin.runtime.compiler import KernelCompiler
from nearkin.runtime.errors import InputError
from nearkin.runtime.kernel_cache import KernelCache

# A compiled function takes Numba's types, such as raw pointers, which a type checker cannot follow.
type JitFunction = Any

_COMMON_OPTIONS: dict[str, Any] = {"error_model": "numpy", "no_cfunc_wrapper": True}
_cfunc_dispatchers: list[Dispatcher] = []  # keeps the machine code at the returned addresses alive


def kernel(function: Callable[..., object] | None = None, /, *, allocates: bool = False, **options: Any) -> JitFunction:
    """Compile a function that Python calls. It releases the GIL, and divides by zero as NumPy does.

    Unless it `allocates` arrays, it is compiled without reference counting, whose atomic updates are slow in inner
    loops and slower still between threads. Other `options` go to `numba.njit`.
    """
    if function is None:
        return partial(kernel, allocates=allocates, **options)
    if vars(numba.config)["DISABLE_JIT"]:
        raise InputError("NUMBA_DISABLE_JIT is set, but nearkin's kernels run only as compiled code. Unset it.")
    defaults: dict[str, Any] = _COMMON_OPTIONS | {"nogil": True, "_nrt": allocates, "pipeline_class": KernelCompiler}
    dispatcher: JitFunction = numba.njit(**(defaults | options))(function)
    dispatcher._cache = KernelCache(function)
    return dispatcher


def jit_inline(
    function: Callable[..., object] | None = None, /, *, allocates: bool = False, **options: Any
) -> JitFunction:
    """Make a function callable from kernels, inlined unless `forceinline=False`. From Python it stays plain Python."""
    if function is None:
        return partial(jit_inline, allocates=allocates, **options)
    defaults = _COMMON_OPTIONS | {"forceinline": True, "no_cpython_wrapper": True, "_nrt": allocates}
    return register_jitable(**(defaults | options))(function)


def single_signature(dispatcher: Dispatcher) -> JitFunction:
    """Skip Numba's type dispatch, which is 90% of the call overhead, for a kernel that has only one signature.

    The first call fixes the argument types and array layouts. Later calls are not checked, except in the tests.
    Read-only and writable arrays are interchangeable.
    """
    entry_point = None

    def call_kernel(*arguments: object) -> object:
        nonlocal entry_point
        entry_point = entry_point or dispatcher.compile(get_argument_types(arguments))
        return entry_point(*arguments)

    return call_kernel


def get_argument_types(arguments: tuple[object, ...]) -> tuple[types.Type, ...]:
    """Return the Numba types of `arguments`, with every array writable so that the flag adds no cache entry."""
    return tuple(_clear_readonly_flags(numba.typeof(argument)) for argument in arguments)


def _clear_readonly_flags(numba_type: Any) -> types.Type:
    if isinstance(numba_type, types.Array):
        return numba_type.copy(readonly=False)
    if isinstance(numba_type, types.Tuple | types.UniTuple | types.NamedTuple | types.NamedUniTuple):
        member_types = [_clear_readonly_flags(member_type) for member_type in numba_type.types]
        return types.BaseTuple.from_types(member_types, getattr(numba_type, "instance_class", None))
    return numba_type


def compile_cfunc(function: Callable[..., object], *argument_types: types.Type) -> int:
    """Compile `function` with the C calling convention, and return its address.

    A kernel that calls through an address is compiled once, whereas one that takes the function as an argument is
    compiled again for each function.
    """
    dispatcher = kernel(function, no_cfunc_wrapper=False, forceinline=True)
    dispatcher.compile(argument_types)
    _cfunc_dispatchers.append(dispatcher)
    compiled = dispatcher.overloads[argument_types]
    return compiled.library.get_pointer_to_function(compiled.fndesc.llvm_cfunc_wrapper_name)
