"""Build a population or a method from its table in a design, and describe it for storing."""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePath
from typing import Any

from pydantic_core import to_jsonable_python

from simstudy import registry
from simstudy.core import resampling
from simstudy.core.errors import InputError, located, unknown
from simstudy.core.expansion import GROUP, as_text
from simstudy.core.interfaces import Level, Method, Options, Population
from simstudy.core.settings import Settings
from simstudy.design import written
from simstudy.design.variants import Variant, crossed
from simstudy.design.varying import (
    Recipe,
    Varying,
    VaryingMethod,
    VaryingPopulation,
    own_identity,
    with_options,
)
from simstudy.user_functions.fingerprint import is_users
from simstudy.user_functions.function import (
    IN_PYTHON,
    Call,
    LiveFunction,
    OwnPart,
    UserFunction,
    compiled_identity,
)
from simstudy.user_functions.method import OwnMethod
from simstudy.user_functions.population import OwnPopulation

Levels = Mapping[str, list[Level]]


@dataclass(frozen=True)
class Builder:
    """Builds a design's parts. Files are found in `folder`."""

    folder: Path
    known: Collection[str] = ()  # the values of a condition
    analysis: Mapping[str, Any] = field(default_factory=dict)  # the methods' defaults
    factors: Collection[str] = ()  # the analysis factors

    def population(self, given: Any) -> Population:
        """The population that a design's `[population]` describes."""
        with located("population"):
            kind, options = self._as_written("population", given, "sem", registry.POPULATIONS)
            has_groups = GROUP not in self.known
            reads = written.names_read(options, [*self.known, GROUP])
            varies = written.is_varying(options, self.known)
            if not varies and not written.is_by_group(options, has_groups):
                return self._unvaried(given, kind, options)
            reads &= {*self.known}
            return VaryingPopulation(
                recipe=Recipe(kind, options, (*sorted(reads),), (*self.known,))
            )

    def methods(self, name: str, given: Any, levels: Levels) -> Iterator[tuple[Variant, Method]]:
        """Each variant of `[methods.name]`, at those of the `levels` that it reads."""
        with located(f"methods.{name}"):
            when, given = self._without_when(given)
            kind, options = self._as_written(f"methods.{name}", given, name, registry.METHODS)
            written.check_labels(options, self.factors)
            known = [*self.known, *self.factors]
            reads = written.names_read(options, known)
            with located("when"):
                deciding = written.names_in_expression(when or "true", known)
            if not (when or written.is_varying(options, known)):
                yield Variant(name, {}), self._unvaried(given, kind, options)
                return
            read = {factor: levels[factor] for factor in levels if factor in reads | deciding}
            of_conditions = (*sorted(reads & {*self.known}),)
            for variant in crossed(name, read):
                recipe = Recipe(kind, options, of_conditions, (*self.known,), variant.levels)
                method = VaryingMethod(recipe=recipe, when=when)
                if deciding & {*self.known} or method.applies({}):
                    yield variant, method

    def method_at(self, name: str, table: Any, levels: Mapping[str, Level]) -> Method:
        """One variant, from the table that was stored for it."""
        each = {factor: [level] for factor, level in levels.items()}
        return next(replace(self, factors=each).methods(name, table, each))[1]

    def analysis_at(self, levels: Mapping[str, Level]) -> Method | None:
        """ML for the `[analysis]` model. None if that reads factors besides those of `levels`."""
        _, options = self._as_written("analysis", {}, "ml", registry.METHODS)
        if written.names_read(options, [*self.known, *self.factors]) & {*self.factors} - {*levels}:
            return None
        return self.method_at("ml", {}, levels)

    def _without_when(self, given: Any) -> tuple[str, Any]:
        """`when` is ours, unless the method is a function with a parameter of that name."""
        if not isinstance(given, Mapping) or "when" not in given:
            return "", given
        function = _user_function(given.get("use", ""), self.folder)
        if function and "when" in function.signature.named(True)[0]:
            return "", given
        if not isinstance(given["when"], bool | str):
            raise InputError('when: expected a comparison in quotes, such as "n > 100"')
        return as_text(given["when"]), {key: v for key, v in given.items() if key != "when"}

    def _as_written(
        self, place: str, given: Any, default: str, entries: dict[str, registry.Entry]
    ) -> tuple[Any, dict[str, Any]]:
        """A class with its options, or a user's part with those of its options that vary."""
        is_method = entries is registry.METHODS
        if isinstance(given, Method if is_method else Population):
            if registry.is_own(given) or isinstance(given, Varying):
                return given, {}
            return type(given), given.model_dump(exclude_unset=True)
        options = {"use": default, **_table(given)}
        use = options.pop("use")
        if function := _user_function(use, self.folder):
            return self._own(place, function, options, is_method)
        kind = _named(use, entries, "method" if is_method else "population")
        if is_method:
            options = {k: v for k, v in self.analysis.items() if k in kind.model_fields} | options
        return kind, self._with_functions(place, options)

    def _own(
        self, place: str, function: UserFunction, options: dict[str, Any], is_method: bool
    ) -> tuple[OwnPart, dict[str, Any]]:
        parameters, takes_any = function.signature.named(is_method)
        varying = {}
        if is_method:
            options = {name: f"{{{name}}}" for name in self.factors if name in parameters} | options
            if "model" in self.analysis and "model" in parameters:
                shared = self.analysis["model"]
                if options.setdefault("model", shared) is shared and _is_function(shared):
                    varying = self._with_functions(place, {"model": shared})
                    options["model"] = varying["model"].call.function.use
        kind = OwnMethod if is_method else OwnPopulation
        known = [*self.known, *(self.factors if is_method else ())]
        named = {k: v for k, v in options.items() if is_method and k in resampling.OPTIONS}
        named = {key: setting for key, setting in named.items() if key not in parameters}
        options = {key: setting for key, setting in options.items() if key not in named}
        part: OwnPart = kind.of(place, function, dict(options), self.known)
        if written.is_varying(named, known):
            varying |= named
        elif takes_any and not resampling.asks_for_resampling(named):
            call = replace(part.call, options=part.call.options | named)  # for its **options
            part = part.model_copy(update={"call": call})
        else:
            part = with_options(part, named)
        for key, setting in options.items():
            if written.is_meant_to_vary(key, setting, known, part.call):
                varying[key] = setting
        return part, varying

    def _with_functions(self, place: str, options: Any) -> Any:
        """The options as plain tables, with each model that is a function ready to be called."""
        if isinstance(options, Settings):
            options = options.model_dump(exclude_unset=True)
        if isinstance(options, list | tuple):
            return [self._with_functions(place, item) for item in options]
        if not isinstance(options, Mapping):
            return options
        found = {key: self._with_functions(place, item) for key, item in options.items()}
        if _is_function(options.get("model")):
            with located("model"):
                function = _user_function(options["model"], self.folder)
                assert function is not None
                call = Call.plan(place, function, {}, [*self.known, *self.factors], False)
                if call.asks:
                    raise InputError("it is a function of the factors alone, and gets no `rng`")
            found["model"] = written.ModelFunction(call)
        return found

    def _unvaried(self, given: Any, kind: Any, options: dict[str, Any]) -> Any:
        if isinstance(given, Options):
            return given
        return kind if isinstance(kind, Options) else kind(**options)


def _is_function(model: Any) -> bool:
    if not isinstance(model, str):
        return callable(model)
    is_one_name = "#" not in model and "\n" not in model.strip()  # a comment may name a file
    return is_one_name and (registry.names_a_function(model) or model.startswith(IN_PYTHON))


def analysis_document(analysis: Mapping[str, Any], levels: Levels) -> dict[str, Any]:
    """`[analysis]` as JSON."""
    document = dict(analysis) | ({"factors": levels} if levels else {})
    if callable(analysis.get("model")):
        document["model"] = LiveFunction(analysis["model"]).use
    return to_jsonable_python(document)


def document(part: Options) -> dict[str, Any]:
    """The table of options that builds `part` again."""
    return {"use": registry.name_of(part)} | part.document()


def identity(part: Options) -> dict[str, Any]:
    """What decides the results of `part`, with its code if the user wrote that."""
    if isinstance(part, Varying):
        return part.identity()
    if part.is_plain_function:
        return own_identity(part)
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
    if not re.search(r":|\.(py|[Rr])$", str(use)):
        return None
    file, _, name = (part.strip() for part in use.rpartition(":"))
    if not (language := registry.LANGUAGES.get(PurePath(file).suffix)):
        languages = " or ".join(dict.fromkeys(e.title for e in registry.LANGUAGES.values()))
        raise InputError(f"name a function in a {languages} file, as mine.py:function, not '{use}'")
    return language.load().load(file, name, folder)


def _named(use: object, known: dict[str, registry.Entry], kind: str) -> Any:
    if str(use).lower() not in known:
        own = 'a function of your own is named as "file.py:function"'
        raise InputError(f"use: {unknown(kind, str(use), known)}; {own}")
    return known[str(use).lower()].load()
