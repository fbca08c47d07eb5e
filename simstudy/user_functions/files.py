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
import uuid
import warnings
from collections.abc import Iterator, Sequence
from contextlib import chdir
from dataclasses import dataclass
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path, PurePosixPath
from types import ModuleType
from typing import Any, NamedTuple

from simstudy.core.errors import InputError
from simstudy.user_functions import watching

PREFIX = "simstudy_own_"
_OURS = (str(Path(__file__).parents[1]), str(Path(importlib.__file__).parent), "<frozen importlib")


def traceback_of(error: BaseException) -> str:
    """An error in the user's code, without the frames that led to that code."""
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
        return cls(tuple(found.values()))

    def loaded(self) -> "Loaded":
        """The files as run by this process, once for each run of a design."""
        if self in _LOADED and _LOADED[self].run is watching.run:
            return _LOADED[self]
        for files, loaded in list(_LOADED.items()):
            loaded.forget_imports()
            if loaded.run is not watching.run:
                _LOADED.pop(files).unload()
        _LOADED[self] = Loaded(self.files)
        return _LOADED[self]


class Loaded:
    """Imports the files into a package of their own, so that two designs' files never clash."""

    def __init__(self, files: Sequence[File]) -> None:
        self.run, self.package = watching.run, f"{PREFIX}{uuid.uuid4().hex}"
        main, *others = files
        self._files = {_module_name(file.name): file for file in others} | {"_main": main}
        self._beside = {name.partition(".")[0] for name in self._files}
        spec = ModuleSpec(self.package, None, is_package=True)
        sys.modules[self.package] = module_from_spec(spec)
        sys.meta_path.insert(0, self)
        here = Path.cwd()
        try:
            # The file's warning filters are not to hide ours.
            with chdir(here), warnings.catch_warnings(), watching.watched(self.package):
                self.module = importlib.import_module(f"{self.package}._main")
                self.working_folder = None if Path.cwd() == here else Path.cwd()
        except BaseException:
            self.unload()
            raise

    @property
    def read(self) -> dict[str, str]:
        """The digests of the user's other files that loading these has read or imported."""
        return self.run.read.get(self.package, {})

    def find_spec(self, name: str, *_: Any) -> ModuleSpec | None:
        package, _dot, inner = name.partition(".")
        if package != self.package:
            return None
        if file := self._files.get(inner):
            return spec_from_file_location(
                name, file.path, loader=_Loader(name, file, self._import)
            )
        is_folder = any(other.startswith(f"{inner}.") for other in self._files)
        return ModuleSpec(name, None, is_package=True) if is_folder else None

    def _import(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> ModuleType:
        first = name.partition(".")[0]
        if level or first not in self._beside:
            return __import__(name, globals, locals, fromlist, level)
        module = __import__(f"{self.package}.{name}", fromlist=fromlist)
        return module if fromlist else sys.modules[f"{self.package}.{first}"]

    def forget_imports(self) -> None:
        """Modules from the user's other folders are then read again, and seen to be."""
        seen = {path for read in self.run.read.values() for path in read}
        for name, module in list(sys.modules.items()):
            file = vars(module).get("__file__") if isinstance(module, ModuleType) else None
            if file and str(Path(file)) in seen and not name.startswith(PREFIX):
                del sys.modules[name]

    def unload(self) -> None:
        sys.meta_path.remove(self)
        for name in [name for name in sys.modules if name.startswith(self.package)]:
            del sys.modules[name]


_LOADED: dict[Files, Loaded] = {}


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


def _parsed(path: Path) -> tuple[str, ast.Module]:
    try:
        with tokenize.open(path) as file:
            text = file.read()
        compile(tree := ast.parse(text, path.name), path.name, "exec", dont_inherit=True)
        return text, tree
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"{path}: the file is not UTF-8 text; save it as UTF-8") from None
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
