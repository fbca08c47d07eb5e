"""Compile kernels with Numba, and keep the machine code where it is safe to share.

Numba's own cache misses edits to a callee in another file, mixes processor types and writes
beside the source. Ours has one folder for each combination of source, processor and versions.
"""

import atexit
import hashlib
import inspect
import os
import re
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
from numba import types
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys
from platformdirs import user_cache_path

_ROOT = Path(__file__).parents[2]
_IMPORT = re.compile(r"^from (simstudy[\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)
_FLAGS: dict[str, Any] = {"error_model": "numpy", "nogil": True, "no_cfunc_wrapper": True}
_INNER: dict[str, Any] = _FLAGS | {"no_cpython_wrapper": True}


def kernel(function: Callable[..., Any]) -> Any:
    """Compile a function that Python calls. Give it one signature: fix dtypes and layouts."""
    compiled = numba.njit(**_FLAGS)(function)
    users_folder = numba.config.CACHE_DIR
    numba.config.CACHE_DIR = str(_cache_folder(Path(inspect.getfile(function))))
    try:
        compiled._cache = _Cache(function)
    finally:
        numba.config.CACHE_DIR = users_folder
    return compiled


def subroutine(function: Callable[..., Any], inline: bool = False) -> Any:
    """Compile a function that only kernels call. It may not allocate, and counts no references."""
    compiled = numba.njit(**_INNER, _nrt=False, forceinline=inline)(function)
    # Numba would compile it again for each constant that it is called with.
    template = compiled.get_call_template
    compiled.get_call_template = lambda args, kws: template(tuple(map(types.unliteral, args)), kws)
    return compiled


def inlined(function: Callable[..., Any]) -> Any:
    """A subroutine that is too small to be worth a call."""
    return subroutine(function, inline=True)


def allocator(function: Callable[..., Any]) -> Any:
    """Compile a function that only kernels call, and that makes arrays for them."""
    return numba.njit(**_INNER)(function)


class _Cache(FunctionCache):
    """A cache whose damaged or unwritable files cost a compilation, not the run."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        # Numba would first import all that it can compile, which machine code has no use for.
        rtsys.initialize(context)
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
def _read(path: Path) -> tuple[bytes, list[Path]]:
    """The digest of the file at `path`, and the files of our modules that it imports from."""
    text = path.read_text(encoding="utf-8")
    modules = []
    for origin, names in _IMPORT.findall(text):
        # Each name may itself be a module, as in `from package import module`.
        modules += [origin, *(f"{origin}.{name}" for name in re.findall(r"\w+", names))]
    imported = [file for module in modules for file in _files_of(module)]
    return hashlib.sha256(text.encode()).digest(), imported


@cache
def _files_of(module: str) -> list[Path]:
    name = module.replace(".", "/")
    return [path for path in (_ROOT / f"{name}.py", _ROOT / name / "__init__.py") if path.exists()]


def _sources(path: Path, found: dict[Path, bytes]) -> dict[Path, bytes]:
    """The digest of the file at `path`, and of every module of ours that it depends on."""
    if path not in found:
        found[path], imported = _read(path)
        for other in imported:
            _sources(other, found)
    return found


@cache
def _cache_folder(path: Path) -> Path:
    sources = _sources(path, {}) if path.exists() else {}
    key = [*sources.values(), numba.__version__, sys.version]
    key += [llvm.get_host_cpu_name(), bool(numba.config.ENABLE_AVX)]
    with suppress(RuntimeError):  # on some processors LLVM cannot list the features
        key.append(llvm.get_host_cpu_features().flatten())
    return _cache_root() / hashlib.sha256(repr(key).encode()).hexdigest()[:20]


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
