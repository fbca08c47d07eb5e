"""Pickle a script's or notebook's objects for workers that have none of the user's modules."""

import io
import pickle
import sys
from functools import lru_cache
from pathlib import Path, PurePath
from pkgutil import resolve_name
from typing import Any

import cloudpickle

from simstudy.core.errors import InputError
from simstudy.user_functions.fingerprint import Fingerprint, is_users

_CACHED = type(lru_cache(print))
_GLOBAL_GENERATORS = {
    path: resolve_name(path) for path in ("numpy.random:random.__self__", "random:random.__self__")
}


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
