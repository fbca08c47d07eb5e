"""The user's code and constants that a Python object reaches: their digest, and their pickle.

These stand in for a file's text where there is none, as for a function from a notebook.
The digest is the same in every process: it holds no address, line number or order of a set.
"""

import dis
import hashlib
import io
import pickle
import sys
import sysconfig
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import lru_cache
from pathlib import Path, PurePath
from pkgutil import resolve_name
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle
import numpy as np

from simstudy.core.errors import InputError

_CACHED = type(lru_cache(print))
_GLOBAL_GENERATORS = {
    path: resolve_name(path) for path in ("numpy.random:random.__self__", "random:random.__self__")
}
_READS = dict.fromkeys(("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS"), "")
_READS |= dict.fromkeys(("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR", "IMPORT_FROM"), ".")
_BOOKKEEPING = {"__dict__", "__weakref__", "__module__", "__firstlineno__", "__slotnames__"}
_BOOKKEEPING |= {"__dataclass_fields__", "__annotations__", "_abc_impl"}
_BOOKKEEPING |= {"__annotate__", "__annotate_func__", "__annotations_cache__"}  # Python 3.14
_PYDANTICS = ("__pydantic", "__signature__", "__class_vars__", "__private_attributes__")


def is_users(module: str | None) -> bool:
    """Whether a module is the user's own, and not Python's or an installed library's."""
    if module is None or module.partition(".")[0] == "simstudy":
        return False
    file = getattr(sys.modules.get(module), "__file__", None)
    if module == "__main__" or file is None:
        return module == "__main__" or module.partition(".")[0] not in sys.modules
    installed = {"site-packages", "dist-packages"} & {*Path(file).parts}
    return not installed and not Path(file).is_relative_to(sysconfig.get_path("stdlib"))


class Fingerprint:
    """`digest` changes with `value`. `modules` names the modules met on the way."""

    def __init__(self, value: Any) -> None:
        self.modules: set[str] = set()
        self._open: set[int] = set()  # containers being described, to stop at a cycle
        self._met: dict[int, Any] = {}  # objects described once, with their numbers
        is_function = isinstance(value, FunctionType)  # then it counts even if it is a library's
        text = repr(self._once(self._function, value) if is_function else self._of(value))
        self.digest = hashlib.blake2b(text.encode(), digest_size=12).hexdigest()

    @property
    def definitions(self) -> list[FunctionType | type]:
        """The functions and classes that were described, apart from the methods of those."""
        met = [value for _, value in self._met.values() if isinstance(value, FunctionType | type)]
        classes = {value.__qualname__ for value in met if isinstance(value, type)}
        return [value for value in met if value.__qualname__.rpartition(".")[0] not in classes]

    def _of(self, value: Any) -> Any:
        if value is None or isinstance(value, int | complex | str | bytes):
            return repr(value)
        if isinstance(value, float):
            return f"{value:.12g}"  # the last bits of a computed constant vary between processors
        if isinstance(value, FunctionType | type):
            return self._definition(value)
        if id(value) in self._open:
            return "cycle"
        self._open.add(id(value))
        description = self._contents(value)
        self._open.remove(id(value))
        return description

    def _contents(self, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [self._of(item) for item in value]
        if isinstance(value, dict):
            return [self._of(item) for item in value.items()]
        if isinstance(value, set | frozenset):
            return sorted(repr(self._of(item)) for item in value)
        if isinstance(value, np.ndarray):
            return self._array(value)
        if isinstance(value, CodeType):
            return value.co_code, value.co_names, value.co_varnames, self._of(value.co_consts)
        if isinstance(value, ModuleType):
            self.modules.add(value.__name__)
            return value.__name__
        if isinstance(value, np.random.RandomState | np.random.Generator):
            return "random numbers"  # every frozen SciPy distribution holds the global state
        if isinstance(value, property):
            return self._of(value.fget)
        if hasattr(type(value), "to_numpy"):
            columns = [*getattr(value, "columns", ())]
            return self._of([value.to_numpy(), columns, *_labels(value)])
        if isinstance(value, PurePath):
            return value.as_posix()
        if callable(value) and hasattr(value, "__wrapped__"):  # cached, compiled or static
            return self._of(value.__wrapped__)
        return self._once(self._state, value)

    def _array(self, array: np.ndarray) -> Any:
        if array.dtype == object:
            return self._of(array.tolist())
        rounded = array.astype(np.float32) if array.dtype == float else array
        return array.shape, hashlib.blake2b(rounded.tobytes(), digest_size=12).hexdigest()

    def _state(self, value: Any) -> Any:
        """What pickling would keep of an object."""
        try:
            reduced = value.__reduce_ex__(4)
        except Exception:  # an open file or a lock decides no result
            return self._of(type(value))
        if isinstance(reduced, str):
            return reduced
        return self._of([list(part) if isinstance(part, Iterator) else part for part in reduced])

    def _once(self, describe: Callable[[Any], Any], value: Any) -> Any:
        if id(value) in self._met:
            return self._met[id(value)][0]
        self._met[id(value)] = len(self._met), value
        return describe(value)

    def _definition(self, value: FunctionType | type) -> Any:
        if isinstance(value, type):
            users = is_users(value.__module__)
            return self._once(self._class, value) if users else value.__qualname__
        if is_users(value.__globals__.get("__name__", "__main__")):
            return self._once(self._function, value)
        return value.__qualname__, self._of(getattr(value, "__wrapped__", None))

    def _class(self, value: type) -> Any:
        self.modules.add(value.__module__)
        members = sorted(item for item in vars(value).items() if item[0] not in _BOOKKEEPING)
        if fields := getattr(value, "__pydantic_fields__", None):  # as a Method's options are
            members += [(name, field.default) for name, field in fields.items()]
        members = [item for item in members if not item[0].startswith(_PYDANTICS)]
        return self._of([value.__bases__, members])

    def _function(self, function: FunctionType) -> Any:
        self.modules.add(function.__module__)
        enclosed = [cell.cell_contents for cell in function.__closure__ or ()]
        used = _reached(function.__globals__, mentions(function.__code__), enclosed)
        defaults = function.__defaults__, function.__kwdefaults__
        return self._of([function.__code__, defaults, used])


def _labels(table: Any) -> Iterator[list[Any]]:
    """Of a pandas object's rows, unless they are just counted, and of its categories."""
    index = getattr(table, "index", None)
    if hasattr(index, "to_numpy") and [*table.index] != [*range(len(table))]:
        yield [*table.index]
    kinds = getattr(table, "dtypes", ())
    for kind in kinds if isinstance(kinds, Iterable) else [kinds]:
        if hasattr(kind, "ordered"):
            yield [*kind.categories]


def mentions(code: CodeType) -> set[str]:
    """The global names that `code` reads, and the attributes, each with a dot before it."""
    found = {
        _READS[step.opname] + step.argval
        for step in dis.get_instructions(code)
        if step.opname in _READS
    }
    inner = (mentions(constant) for constant in code.co_consts if isinstance(constant, CodeType))
    return found.union(*inner)


def _reached(namespace: Mapping[str, Any], names: set[str], more: Iterable[Any] = ()) -> list[Any]:
    """The values of `names` and `more`, and the named attributes of the user's modules in them."""
    read = [name for name in sorted(names) if not name.endswith("__")]  # __file__ decides nothing
    attributes = [name[1:] for name in read if name.startswith(".")]
    found, opened = [*(namespace[name] for name in read if name in namespace), *more], set()
    for value in found:
        if isinstance(value, ModuleType) and is_users(value.__name__) and value not in opened:
            opened.add(value)
            found += [vars(value)[name] for name in attributes if name in vars(value)]
    return found


class Unsendable(InputError):
    """The design can run only in this process."""


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        # A frozen SciPy distribution holds the global generator. With a copy of that, which we
        # could not seed, every worker would draw the same data.
        for path, generator in _GLOBAL_GENERATORS.items():
            if value is generator:
                return resolve_name, (path,)
        if isinstance(value, PurePath):  # a WindowsPath cannot be made on Linux
            return Path, (value.as_posix(),)
        if type(value) is _CACHED and is_users(value.__module__):
            return lru_cache(**value.cache_parameters()), (value.__wrapped__,)
        return super().reducer_override(value)


def with_users_code(value: Any, code: Any) -> bytes:
    """A pickle of `value` that holds the user's code which `code` reaches, not just its names."""
    names = Fingerprint(code).modules - cloudpickle.list_registry_pickle_by_value()
    modules = [sys.modules[name] for name in names if name in sys.modules and is_users(name)]
    for module in modules:
        cloudpickle.register_pickle_by_value(module)
    try:
        _Pickler(file := io.BytesIO()).dump(value)
        return file.getvalue()
    except (TypeError, pickle.PicklingError) as error:
        raise Unsendable(
            f"the design uses something that cannot be sent to workers ({error}); "
            "create it inside the function, or run with workers=1"
        ) from None
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)
