"""Compile kernels and their parts with Numba.

Left to itself, Numba optimises each function with all that it calls, and makes machine code for
it, so the innermost ones are compiled once for every caller above them. Here that is done only
for a whole kernel.
"""

import gc
from collections.abc import Callable
from functools import cached_property, update_wrapper
from types import SimpleNamespace
from typing import Any, NoReturn

import numba
from numba import types
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler

from simstudy.kernels.cache import KernelCache

_FLAGS: dict[str, Any] = {"error_model": "numpy", "nogil": True, "no_cfunc_wrapper": True}


def kernel(function: Callable[..., Any]) -> Any:
    """Compile a function that Python calls. Give it one signature: fix dtypes and layouts."""
    compiled = numba.njit(**_FLAGS, pipeline_class=_KernelCompiler)(function)
    compiled._cache = KernelCache(function)
    compiled.get_call_template = _refuse_inner_call
    return compiled


def subroutine(function: Callable[..., Any], inline: bool = False) -> Any:
    """Compile a function that only kernels call. It may not allocate, and counts no references."""
    return _Part(function, _nrt=False, forceinline=inline)


def inlined(function: Callable[..., Any]) -> Any:
    """A subroutine that is too small to be worth a call."""
    return subroutine(function, inline=True)


def allocator(function: Callable[..., Any]) -> Any:
    """Compile a function that only kernels call, and that makes arrays for them."""
    return _Part(function)


def _refuse_inner_call(*_: Any) -> NoReturn:
    """A cached kernel is machine code alone, which cannot be linked into another."""
    raise numba.TypingError("only Python calls a kernel; move what both need to a subroutine")


class _Part:
    """A function that Numba first hears of when it compiles a kernel that calls it."""

    def __init__(self, function: Callable[..., Any], **flags: bool) -> None:
        update_wrapper(self, function)
        self.py_func, self._flags = function, _FLAGS | flags | {"no_cpython_wrapper": True}

    @cached_property
    def _dispatcher(self) -> Any:
        compiled = numba.njit(**self._flags, pipeline_class=_PartCompiler)(self.py_func)
        # Numba would compile it again for each constant that it is called with.
        template = compiled.get_call_template
        compiled.get_call_template = lambda xs, kws: template(tuple(map(types.unliteral, xs)), kws)
        return compiled

    @property
    def _numba_type_(self) -> Any:
        return self._dispatcher._numba_type_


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


class _PartCompiler(Compiler):
    def compile_extra(self, function: Callable[..., Any]) -> Any:
        self.state.library = _PartLibrary(self.state.targetctx.codegen(), function.__qualname__)
        return super().compile_extra(function)


class _KernelCompiler(Compiler):
    def compile_extra(self, function: Callable[..., Any]) -> Any:
        # Compiling makes millions of objects, which collections would search again and again.
        was_collecting = gc.isenabled()
        gc.disable()
        try:
            return super().compile_extra(function)
        finally:
            if was_collecting:
                gc.enable()
