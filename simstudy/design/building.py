"""Build a population or a method from its table in a design, and describe it for storing."""

import re
from collections.abc import Collection, Mapping
from pathlib import Path, PurePath
from typing import Any

from simstudy import registry
from simstudy.core.errors import InputError, located, unknown
from simstudy.core.interfaces import Method, Options, Population
from simstudy.user_functions.fingerprint import is_users
from simstudy.user_functions.function import (
    IN_PYTHON,
    LiveFunction,
    UserFunction,
    compiled_identity,
)
from simstudy.user_functions.method import OwnMethod
from simstudy.user_functions.population import OwnPopulation


def population(given: Any, folder: Path, known: Collection[str] = ()) -> Population:
    """The population that a design's `[population]` describes.

    Files are found in `folder`. A user's function may read the `known` values of a condition.
    """
    with located("population"):
        if isinstance(given, Population):
            return given
        options = {"use": "sem", **_table(given)}
        use = options.pop("use")
        if function := _user_function(use, folder):
            return OwnPopulation.of("population", function, options, known)
        return _named(use, registry.POPULATIONS, "population")(**options)


def method(
    name: str, given: Any, analysis: Mapping[str, Any], folder: Path, known: Collection[str] = ()
) -> Method:
    """The method that a design's `[methods.name]` describes, with `[analysis]` as its default."""
    with located(f"methods.{name}"):
        if isinstance(given, Method):
            return given
        options = {"use": name, **_table(given)}
        use = options.pop("use")
        if function := _user_function(use, folder):
            if "model" in analysis and "model" in function.signature.named(True)[0]:
                options.setdefault("model", analysis["model"])
            return OwnMethod.of(f"methods.{name}", function, options, known)
        kind = _named(use, registry.METHODS, "method")
        inherited = {key: value for key, value in analysis.items() if key in kind.model_fields}
        return kind(**inherited | options)


def document(part: Options) -> dict[str, Any]:
    """The table of options that builds `part` again."""
    return {"use": registry.name_of(part)} | part.document()


def identity(part: Options) -> dict[str, Any]:
    """What decides the results of `part`, with its code if the user wrote that."""
    if part.is_plain_function:
        return part.identity()
    code = compiled_identity(type(part)) if is_users(type(part).__module__) else {}
    return code | {"use": registry.name_of(part)} | part.identity()


def _table(given: Any) -> Mapping[str, Any]:
    if isinstance(given, str) or callable(given):
        return {"use": given}
    if not isinstance(given, Mapping):
        raise InputError(f"expected a table of options, not {given!r:.80}")
    return given


def _user_function(use: Any, folder: Path) -> UserFunction | None:
    """The function that `use` is, or names as "file.py:function". None if it is a plain name."""
    if callable(use):
        return LiveFunction(use)
    if str(use).startswith(IN_PYTHON):
        raise InputError(f"'{use}' was given in Python, so only that script or notebook has it")
    if not re.search(r":|\.py$", str(use)):
        return None
    file, _, name = (part.strip() for part in use.rpartition(":"))
    if not (language := registry.LANGUAGES.get(PurePath(file).suffix)):
        languages = " or ".join(entry.title for entry in registry.LANGUAGES.values())
        raise InputError(f"name a function in a {languages} file, as mine.py:function, not '{use}'")
    return language.load().load(file, name, folder)


def _named(use: object, known: dict[str, registry.Entry], kind: str) -> Any:
    if str(use).lower() not in known:
        own = 'a function of your own is named as "file.py:function"'
        raise InputError(f"use: {unknown(kind, str(use), known)}; {own}")
    return known[str(use).lower()].load()
