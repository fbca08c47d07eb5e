"""A user's Python file, and the modules and packages beside it that it imports, held as text.

The text travels to workers, so they need not share our disk, and they run exactly the code that
was identified even if the file is edited during the run.
"""

import ast
import builtins
import importlib
import linecache
import sys
import tokenize
import traceback
import warnings
from collections.abc import Iterator
from contextlib import chdir, contextmanager, suppress
from dataclasses import dataclass
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import find_spec, spec_from_file_location
from itertools import accumulate
from pathlib import Path, PurePosixPath
from types import ModuleType
from typing import Any, NamedTuple

from simstudy.core.errors import InputError
from simstudy.user_functions import watching
from simstudy.user_functions.fingerprint import Fingerprint

PREFIX = "simstudy_own_"
_OURS = (str(Path(__file__).parents[1]), str(Path(importlib.__file__).parent), "<frozen importlib")


class Failure(Exception):
    """An error in another language, whose message is its whole traceback."""


def traceback_of(error: BaseException) -> str:
    """An error in the user's code, without the frames that led to that code."""
    if isinstance(error, Failure):
        return str(error)
    frames = error.__traceback__
    while frames and frames.tb_frame.f_code.co_filename.startswith(_OURS):
        frames = frames.tb_next
    return "".join(traceback.format_exception(type(error), error, frames)).rstrip()


class File(NamedTuple):
    name: str  # as it is imported: "helpers.py", or "package/module.py"
    path: str
    text: str


@dataclass(frozen=True)
class Files:
    """The file that a design names comes first. No path is an object: workers may be on Linux."""

    files: tuple[File, ...]
    folders: tuple[str, ...]  # in which its imports are looked for

    @classmethod
    def read(cls, path: Path, folder: Path) -> "Files":
        """What it imports is looked for beside it, and then in the design's `folder`."""
        found: dict[str, File] = {}
        waiting = [(path.parent, path.name)]
        while waiting:
            root, name = waiting.pop()
            if name in found:
                continue
            text, tree = _parsed(root / name)
            found[name] = File(name, (root / name).as_posix(), text)
            for imported in _imports(tree, PurePosixPath(name).parent.parts):
                roots = (place for place in (path.parent, folder) if (place / imported).is_file())
                waiting += [(place, imported) for place in roots][:1]
        return cls(
            tuple(found.values()), tuple(p.absolute().as_posix() for p in (path.parent, folder))
        )

    def loaded(self) -> "Loaded":
        """The files as run by this process, once for each run of a design."""
        if self in _LOADED and _LOADED[self].run is watching.run:
            return _LOADED[self]
        for files, loaded in list(_LOADED.items()):
            loaded.forget_imports()
            if loaded.run is not watching.run:
                del _LOADED[files]
        _LOADED[self] = Loaded(self)
        return _LOADED[self]


class Loaded:
    """The files as modules. They have their usual names, by which pickles and caches find them.

    Those names mean them only within `importable`, so that two designs' files never clash.
    """

    def __init__(self, files: Files) -> None:
        self.run, self._folders = watching.run, files.folders
        self.place = watching.loading_place()
        main = _module_name(files.files[0].name)
        held = {_module_name(file.name): file for file in files.files}
        paths = {Path(file.path).resolve() for file in files.files}
        tops = {name.partition(".")[0] for name in held}
        self._renamed = {top for top in tops if _means_another_module(top, paths)}
        self._files = {self._own(name): file for name, file in held.items()}
        self.names = {package for name in self._files for package in _with_parents(name)}
        self._modules: dict[str, ModuleType] = {}
        main, here = self._own(main), Path.cwd()
        self._renamed.discard(main.removeprefix(PREFIX))  # a file semopy.py imports the library
        # The file's warning filters are not to hide ours.
        with (
            self.importable(),
            chdir(here),
            warnings.catch_warnings(),
            watching.watched(self.place),
        ):
            self.module = importlib.import_module(main)
            self.working_folder = None if Path.cwd() == here else Path.cwd()

    @property
    def read(self) -> dict[str, str]:
        """The digests of the user's other files that loading these has read or imported."""
        return self.run.read.get(self.place, {})

    @contextmanager
    def importable(self) -> Iterator[None]:
        """Inside, any code can import these modules, and failing that others from their folders."""
        if self in sys.meta_path:
            yield
            return
        hidden = self._take_modules()
        added = [folder for folder in dict.fromkeys(self._folders) if folder not in sys.path]
        sys.modules.update(self._modules)
        sys.meta_path.insert(0, self)
        sys.path += added
        # Python would reuse the bytecode after an edit of equal length within the same second.
        writes_none, sys.dont_write_bytecode = sys.dont_write_bytecode, True
        try:
            yield
        finally:
            sys.dont_write_bytecode = writes_none
            sys.path[:] = [folder for folder in sys.path if folder not in added]
            sys.meta_path.remove(self)
            self._modules = self._take_modules()
            sys.modules.update(hidden)

    def _take_modules(self) -> dict[str, ModuleType]:
        return {name: sys.modules.pop(name) for name in self.names if name in sys.modules}

    def _own(self, name: str) -> str:
        """A file that is named like a library hides it only from the user's `import` statements."""
        return PREFIX + name if name.partition(".")[0] in self._renamed else name

    def find_spec(self, name: str, *_: Any) -> ModuleSpec | None:
        if file := self._files.get(name):
            return spec_from_file_location(
                name, file.path, loader=_Loader(name, file, self._import)
            )
        return ModuleSpec(name, None, is_package=True) if name in self.names else None

    def _import(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> ModuleType:
        with self.importable():  # another file's function may be the caller
            return __import__(name if level else self._own(name), globals, locals, fromlist, level)

    def forget_imports(self) -> None:
        """Modules from the user's other folders are then read again, and seen to be."""
        seen = {path for read in self.run.read.values() for path in read}
        for name, module in list(sys.modules.items()):
            file = vars(module).get("__file__") if isinstance(module, ModuleType) else None
            if file and str(Path(file)) in seen:
                del sys.modules[name]


_LOADED: dict[Files, Loaded] = {}


def is_from_files(value: Any) -> bool:
    """Whether `value` holds a class or function of the files that this process has loaded."""
    modules = Fingerprint(value).modules
    return any(modules & loaded.names for loaded in _LOADED.values())


def _means_another_module(name: str, paths: set[Path]) -> bool:
    """Whether Python imports this name from elsewhere than `paths`."""
    with suppress(ValueError):  # it is imported, but from nowhere, as __main__ can be
        origin = getattr(find_spec(name), "origin", None)
        return origin is not None and Path(origin).resolve() not in paths
    return True


def _with_parents(name: str) -> Iterator[str]:
    return accumulate(name.split("."), "{}.{}".format)


class _Loader(SourceFileLoader):
    def __init__(self, name: str, file: File, importer: Any) -> None:
        super().__init__(name, file.path)
        self._text, self._importer = file.text, importer

    def exec_module(self, module: ModuleType) -> None:
        text, path = self._text, self.path
        vars(module)["__builtins__"] = vars(builtins) | {"__import__": self._importer}
        linecache.cache[path] = (len(text), None, text.splitlines(keepends=True), path)
        exec(compile(text, path, "exec", dont_inherit=True), vars(module))


def _module_name(file: str) -> str:
    return file.removesuffix(".py").removesuffix("/__init__").replace("/", ".")


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn a failure to read a text file into an InputError."""
    try:
        yield
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"{path}: the file is not UTF-8 text; save it as UTF-8") from None


def _parsed(path: Path) -> tuple[str, ast.Module]:
    try:
        with reading(path), tokenize.open(path) as file:
            text = file.read()
        compile(tree := ast.parse(text, path.name), path.name, "exec", dont_inherit=True)
        return text, tree
    except InputError:
        raise
    except (SyntaxError, ValueError) as error:
        raise InputError(f"{path.name} is not valid Python: {error}") from None


def _imports(tree: ast.AST, package: tuple[str, ...]) -> Iterator[str]:
    """Every file that an import in `tree` could mean, the packages on the way included."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            level, module = getattr(node, "level", 0), getattr(node, "module", None) or ""
            start = package[: len(package) + 1 - level] if level else ()
            for alias in node.names:
                parts = [*start, *filter(None, f"{module}.{alias.name}".split("."))]
                for count in range(1, len(parts) + 1):
                    yield "/".join(parts[:count]) + ".py"
                    yield "/".join(parts[:count]) + "/__init__.py"
