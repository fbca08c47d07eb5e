"""The populations and methods that `use` can name, and how their options are read."""

from collections.abc import Collection, Mapping
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from simstudy.core.errors import InputError, located, unknown
from simstudy.core.interfaces import Method, Options, Population
from simstudy.user_functions.fingerprint import is_users
from simstudy.user_functions.function import (
    Call,
    FileFunction,
    LiveFunction,
    OwnPart,
    compiled_identity,
    own_function,
)
from simstudy.user_functions.method import OwnMethod
from simstudy.user_functions.population import OwnPopulation

# Classes are named in text so that a study imports only the ones that it uses.
POPULATIONS = {
    "sem": "simstudy.sem.population:SemPopulation",
    "binormal": "simstudy.roc_models.population:BinormalPopulation",
}
METHODS = {
    "ml": "simstudy.sem.ml:ML",
    "2sls": "simstudy.sem.tsls:TSLS",
    "ols": "simstudy.sem.ols:OLS",
    "roc": "simstudy.roc_models.method:ROC",
}


def population(given: Any, folder: Path, known: Collection[str] = ()) -> Population:
    """The population that a design's `[population]` describes.

    Files are found in `folder`. A user's function may read the `known` values of a condition.
    """
    with located("population"):
        if isinstance(given, Population):
            return given
        options = {"use": "sem", **_table(given)}
        use = options.pop("use")
        if function := own_function(use, folder):
            return _own(OwnPopulation, "population", function, options, known)
        return _named(use, POPULATIONS, "population")(**options)


def method(
    name: str, given: Any, analysis: Mapping[str, Any], folder: Path, known: Collection[str] = ()
) -> Method:
    """The method that a design's `[methods.name]` describes, with `[analysis]` as its default."""
    with located(f"methods.{name}"):
        if isinstance(given, Method):
            return given
        options = {"use": name, **_table(given)}
        use = options.pop("use")
        if function := own_function(use, folder):
            if "model" in analysis and "model" in function.signature.named(True)[0]:
                options.setdefault("model", analysis["model"])
            return _own(OwnMethod, f"methods.{name}", function, options, known)
        kind = _named(use, METHODS, "method")
        inherited = {key: value for key, value in analysis.items() if key in kind.model_fields}
        return kind(**inherited | options)


def _own(
    kind: type[OwnPart],
    place: str,
    function: FileFunction | LiveFunction,
    options: dict[str, Any],
    known: Collection[str],
) -> Any:
    """A key such as `time_limit` is ours, unless the function has a parameter of that name."""
    takes_data = kind is OwnMethod
    parameters = function.signature.named(takes_data)[0].keys() - {"estimands"}
    ours = {
        key: options.pop(key)
        for key in options.keys() & (kind.model_fields.keys() - parameters - {"call"})
    }
    return kind(call=Call.plan(place, function, options, known, takes_data), **ours)


def is_own(part: Options) -> bool:
    """Whether the user wrote it, as a function or as a subclass."""
    return isinstance(part, OwnPart) or ":" in _use(part)["use"]


def document(part: Options) -> dict[str, Any]:
    """The table of options that builds `part` again."""
    if isinstance(part, OwnPart):
        return part.document()
    return _use(part) | part.model_dump(mode="json", exclude_defaults=True)


def identity(part: Options) -> dict[str, Any]:
    if isinstance(part, OwnPart):
        return part.identity()
    code = compiled_identity(type(part)) if is_users(type(part).__module__) else {}
    return code | _use(part) | part.identity()


def _use(part: Options) -> dict[str, str]:
    path = f"{type(part).__module__}:{type(part).__qualname__}"
    names = {known: use for use, known in (POPULATIONS | METHODS).items()}
    return {"use": names.get(path, path)}


def _table(given: Any) -> Mapping[str, Any]:
    if isinstance(given, str) or callable(given):
        return {"use": given}
    if not isinstance(given, Mapping):
        raise InputError(f"expected a table of options, not {given!r:.80}")
    return given


def _named(use: object, known: dict[str, str], kind: str) -> Any:
    if str(use).lower() not in known:
        own = 'a function of your own is named as "file.py:function"'
        raise InputError(f"use: {unknown(kind, str(use), known)}; {own}")
    return resolve_name(known[str(use).lower()])
