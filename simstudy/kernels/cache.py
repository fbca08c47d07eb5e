"""Keep kernels' machine code where it is safe to share, and load it quickly.

Numba's own cache misses edits to a callee in another file, mixes processor types and writes
beside the source. Ours has one folder for each combination of source, processor and versions.
"""

import atexit
import hashlib
import os
import shutil
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite.binding as llvm
import numba
from numba.core.caching import CompileResultCacheImpl, FunctionCache
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import compile_result
from numba.core.runtime import _nrt_python
from platformdirs import user_cache_path

from simstudy.kernels.sources import digest


class _Loaded(JITCodeLibrary):
    """Machine code without the bitcode that would list its symbols."""

    def get_pointer_to_function(self, name: str) -> int:
        return self.codegen._engine.get_function_address(name)


class _MachineCode(CompileResultCacheImpl):
    """Only what Python needs to call a kernel. The rest would take most of the time to load."""

    def reduce(self, compiled: Any) -> tuple[Any, ...]:
        description = compiled.fndesc
        description.typemap = description.calltypes = None
        code = compiled.library._get_compiled_object()
        return code, description, compiled.environment, compiled.signature

    def rebuild(self, context: Any, stored: tuple[Any, ...]) -> Any:
        code, description, environment, signature = stored
        _expose_runtime()
        library = _Loaded(context.codegen(), description.qualname)
        library.enable_object_caching()
        library._set_compiled_object(code)
        library._finalize_final_module()
        return compile_result(
            entry_point=context.get_executable(library, description, environment),
            typing_context=context.typing_context,
            target_context=context,
            library=library,
            fndesc=description,
            environment=environment,
            signature=signature,
            objectmode=False,
            lifted=(),
        )


@cache
def _expose_runtime() -> None:
    """Name the C functions that manage arrays. Numba would also compile what kernels hold."""
    for name, address in _nrt_python.c_helpers.items():
        llvm.add_symbol(name if name.startswith("_") else f"NRT_{name}", address)


class KernelCache(FunctionCache):
    """One kernel's cache, whose damaged or unwritable files cost a compilation, not the run."""

    _impl_class = _MachineCode

    def __init__(self, function: Callable[..., Any], sources: bytes) -> None:
        key = hashlib.sha256(sources + _platform().encode()).hexdigest()[:20]
        users_folder = numba.config.CACHE_DIR
        numba.config.CACHE_DIR = str(_cache_root() / key)
        try:
            super().__init__(function)
        finally:
            numba.config.CACHE_DIR = users_folder

    def load_overload(self, signature: Any, context: Any) -> Any:
        # Numba would first import all that it can compile, which machine code has no use for.
        try:
            compiled = self._load_overload(signature, context)
        except Exception:  # unpickling a truncated file can raise anything
            with suppress(OSError):
                self.flush()
            compiled = None
        if compiled is None:
            _announce()
        return compiled

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(OSError):
            super().save_overload(signature, compiled)


@cache
def _announce() -> None:
    print("Compiling for this processor; later runs reuse the result.", file=sys.stderr)


@cache
def _platform() -> str:
    """What decides the machine code, besides a kernel's own sources."""
    key = [digest(str(Path(__file__).with_name("compiler.py"))), numba.__version__, sys.version]
    key += [llvm.get_host_cpu_name(), bool(numba.config.ENABLE_AVX)]
    with suppress(RuntimeError):  # on some processors LLVM cannot list the features
        key.append(llvm.get_host_cpu_features().flatten())
    return repr(key)


@cache
def _cache_root() -> Path:
    root = Path(os.environ.get("SIMSTUDY_CACHE") or user_cache_path("simstudy"))
    try:
        root.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=root).close()
    except OSError:
        root = Path(tempfile.mkdtemp(prefix="simstudy-"))
        atexit.register(shutil.rmtree, root, ignore_errors=True)
        os.environ["SIMSTUDY_CACHE"] = str(root)  # so that our workers share it
    return root
