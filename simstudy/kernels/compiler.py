"""What Numba is asked to do with kernels and their parts.

Left to itself, Numba optimises each function with all that it calls, and makes machine code for
it, so the innermost ones are compiled once for every caller above them. Here that is done only
for a whole kernel.
"""

import gc
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import llvmlite.binding as llvm
import numba
from numba import types
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.registry import cpu_target

from simstudy.kernels import instructions
from simstudy.kernels.cache import KernelCache

_FLAGS: dict[str, Any] = {"error_model": "numpy", "nogil": True, "no_cfunc_wrapper": True}


def compiled_kernel(function: Callable[..., Any], sources: bytes) -> Any:
    """`sources` is the digest of all the code that `function` can reach."""
    compiled = numba.njit(**_FLAGS, pipeline_class=_KernelCompiler)(function)
    compiled._cache = KernelCache(function, sources)
    return compiled


def compiled_part(function: Callable[..., Any], allocates: bool, inline: bool) -> Any:
    flags = _FLAGS | {"no_cpython_wrapper": True, "_nrt": allocates, "forceinline": inline}
    compiled = numba.njit(**flags, pipeline_class=_PartCompiler)(function)
    # Numba would compile it again for each constant that it is called with.
    template = compiled.get_call_template
    compiled.get_call_template = lambda args, kws: template(tuple(map(types.unliteral, args)), kws)
    return compiled


def type_of_instruction(name: str) -> Any:
    return cpu_target.typing_context.resolve_value_type(getattr(instructions, name))


class _PartLibrary(JITCodeLibrary):
    """LLVM's code for one part, simplified by itself but neither inlined nor assembled."""

    codegen = SimpleNamespace(set_env=lambda *_: None)  # without machine code it has no address

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        self._ensure_finalized()
        return 0


class _KernelLibrary(JITCodeLibrary):
    """A kernel, linked with all of its parts."""

    _final_module: Any

    def _optimize_final_module(self) -> None:
        # Numba links parts as replaceable, so LLVM would tell their callers nothing about them.
        for function in self._final_module.functions:
            if function.linkage == llvm.Linkage.linkonce_odr:
                function.linkage = "internal"
        super()._optimize_final_module()


class _PartCompiler(Compiler):
    def compile_extra(self, function: Callable[..., Any]) -> Any:
        self.state.library = _PartLibrary(self.state.targetctx.codegen(), function.__qualname__)
        return super().compile_extra(function)


class _KernelCompiler(Compiler):
    def compile_extra(self, function: Callable[..., Any]) -> Any:
        self.state.library = _KernelLibrary(self.state.targetctx.codegen(), function.__qualname__)
        self.state.library.enable_object_caching()
        # Compiling makes millions of objects, which collections would search again and again.
        was_collecting = gc.isenabled()
        gc.disable()
        try:
            return super().compile_extra(function)
        finally:
            if was_collecting:
                gc.enable()
