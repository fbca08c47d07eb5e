"""Declare kernels and their parts. Numba, which is slow to import, waits for the first call."""

import inspect
from collections.abc import Callable
from functools import cache, cached_property, wraps
from typing import Any

from simstudy.kernels.sources import digest


def kernel(function: Callable[..., Any]) -> Any:
    """Compile a function that only Python calls. Give it one signature: fix dtypes and layouts."""
    sources = digest(inspect.getfile(function))  # now, since they may be edited before the call

    @cache
    def compiled() -> Any:
        from simstudy.kernels.compiler import compiled_kernel

        return compiled_kernel(function, sources)

    @wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        return compiled()(*args, **kwargs)

    return call


def subroutine(function: Callable[..., Any]) -> Any:
    """Compile a function that only kernels call. It may not allocate, and counts no references."""
    return _Part(function)


def inlined(function: Callable[..., Any]) -> Any:
    """A subroutine that is too small to be worth a call."""
    return _Part(function, inline=True)


def allocator(function: Callable[..., Any]) -> Any:
    """Compile a function that only kernels call, and that makes arrays for them."""
    return _Part(function, allocates=True)


def instruction(declaration: Callable[..., Any]) -> Any:
    """A function without a body, for which the module `instructions` has one of the same name."""
    return _Instruction(declaration.__name__.lstrip("_"))


class _Part:
    """Numba asks for `_numba_type_` when it meets an object in the code that it compiles."""

    def __init__(
        self, function: Callable[..., Any], allocates: bool = False, inline: bool = False
    ) -> None:
        self.py_func, self._allocates, self._inline = function, allocates, inline
        self.__module__, self.__qualname__ = function.__module__, function.__qualname__
        self.__name__ = function.__name__

    @cached_property
    def _numba_type_(self) -> Any:
        from simstudy.kernels.compiler import compiled_part

        self._compiled = compiled_part(self.py_func, self._allocates, self._inline)  # kept alive
        return self._compiled._numba_type_


class _Instruction:
    def __init__(self, name: str) -> None:
        self._name = name

    @cached_property
    def _numba_type_(self) -> Any:
        from simstudy.kernels.compiler import type_of_instruction

        return type_of_instruction(self._name)
