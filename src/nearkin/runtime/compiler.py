"""A Numba compiler pipeline that optimizes each kernel once.

By default, Numba runs LLVM's optimizer and code generator on every function that a kernel calls, and again on each
caller into which it is inlined, although only the kernel's machine code ever runs. Here a function stays LLVM IR until
its address is requested, as in link-time optimization. This relies on Numba's internals, so its version is pinned.
"""

import gc
from collections.abc import Callable

from llvmlite import binding, ir
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler, CompileResult

# Prefixes of Numba's mangled symbol names.
_PYTHON_WRAPPER_PREFIX = "_ZN7cpython"
_ENVIRONMENT_PREFIX = "_ZN08NumbaEnv"


class KernelCompiler(Compiler):
    """Compiles a kernel, and every function that it calls, into `DeferredLibrary` objects."""

    def compile_extra(self, func: Callable[..., object]) -> CompileResult:
        # Numba holds its global compiler lock here, so no other thread sees the replaced class.
        codegen = self.state.targetctx.codegen()
        original_library_class = codegen._library_class
        was_gc_enabled = gc.isenabled()
        try:
            codegen._library_class = DeferredLibrary
            gc.disable()  # the IR is many small objects that stay alive, which each collection would traverse
            return super().compile_extra(func)
        finally:
            codegen._library_class = original_library_class
            if was_gc_enabled:
                gc.enable()


class DeferredLibrary(JITCodeLibrary):
    """A unit of LLVM IR. `finalize` only links it; it is optimized and assembled when its machine code is needed."""

    _has_machine_code = False

    def get_pointer_to_function(self, name: str) -> int:
        self._ensure_finalized()
        if any(function.name == name for function in self.get_defined_functions()):
            self._generate_machine_code()
        else:  # Numba asks for the Python wrapper even of a helper that has none, and then sets its environment
            self._define_environments()
        return super().get_pointer_to_function(name)

    def serialize_using_object_code(self) -> tuple[object, ...]:
        self._ensure_finalized()
        self._generate_machine_code()
        return super().serialize_using_object_code()

    def _set_compiled_object(self, value: bytes) -> None:
        """Called when the library is loaded from a cache."""
        super()._set_compiled_object(value)
        self._has_machine_code = True

    def _optimize_functions(self, ll_module: binding.ModuleRef) -> None:
        ll_module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        """Deferred to `_generate_machine_code`."""

    def _finalize_final_module(self) -> None:
        if self._has_machine_code:
            super()._finalize_final_module()
        self._finalized = True

    def _generate_machine_code(self) -> None:
        if self._has_machine_code:
            return
        for function in self.get_defined_functions():
            # Unpacking Python's arguments is a third of the code, but takes only a fraction of a microsecond.
            if function.name.startswith(_PYTHON_WRAPPER_PREFIX):
                function.add_function_attribute("optnone")
                function.add_function_attribute("noinline")
        pass_manager, pass_builder = self._codegen._module_pass_manager()
        pass_manager.run(self._final_module, pass_builder)
        super()._finalize_final_module()
        self._has_machine_code = True

    def _define_environments(self) -> None:
        """Define only the global variables in which Numba stores each function's environment pointer."""
        module = self._codegen._create_empty_module(self.name)
        for variable in self._final_module.global_variables:
            if variable.name.startswith(_ENVIRONMENT_PREFIX):
                environment = ir.GlobalVariable(module, ir.PointerType(), variable.name)
                environment.linkage = "common"
                environment.initializer = ir.PointerType()(None)
        self._codegen._engine.add_module(binding.parse_assembly(str(module)))
        self._codegen._engine.finalize_object()
