"""Populations and methods whose options vary: each condition has a plain one of its own."""

import re
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

from pydantic import InstanceOf
from pydantic_core import to_jsonable_python

from simstudy import registry
from simstudy.core.errors import InputError, unknown
from simstudy.core.estimates import Estimates
from simstudy.core.expansion import GROUP, Formula, holds
from simstudy.core.expressions import CONSTANTS
from simstudy.core.interfaces import (
    DataShape,
    Estimand,
    Fitter,
    Generator,
    Level,
    Method,
    Options,
    Population,
    Values,
)
from simstudy.core.memory import Need
from simstudy.core.model_expansion import as_written
from simstudy.core.resampling import OPTIONS
from simstudy.core.sample import Sample
from simstudy.core.statements import Place, canonical, statements
from simstudy.design import written
from simstudy.design.factors import level_key
from simstudy.user_functions.function import OwnPart

_MOST_KEPT = 1024


@dataclass(frozen=True)
class Recipe:
    """How to make the plain part for a condition."""

    kind: Any  # a built-in class, or a user's function with its options as they were written
    options: dict[str, Any]  # all of a class's, or those of a function that vary
    reads: tuple[str, ...]  # the condition's values on which the expansion depends
    known: tuple[str, ...]  # all of the condition's values
    levels: dict[str, Level] = field(default_factory=dict)  # of analysis factors
    made: dict[tuple[str, ...], Any] = field(default_factory=dict, compare=False, repr=False)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"made": {}}

    def __call__(self, values: Values) -> Any:
        key = tuple(level_key(values[name]) for name in self.reads)
        if (part := self.made.get(key)) is None:
            if len(self.made) >= _MOST_KEPT:
                self.made.clear()
            part = self.made[key] = self._made({name: values[name] for name in self.reads})
        return part

    def _made(self, values: dict[str, Level]) -> Options:
        if isinstance(self.kind, OwnPart):
            options = written.method_options(self.options, values | self.levels)
            return with_options(self.kind, options)
        if issubclass(self.kind, Method):
            return self.kind(**written.method_options(self.options, values | self.levels))
        part = self.kind(
            **written.population_options(self.options, values, GROUP not in self.known)
        )
        if strange := part.names() - {*self.known, *CONSTANTS}:
            raise InputError(unknown("name", min(strange), self.known) + part.unknown_name_hint)
        return part

    @property
    def is_fixed(self) -> bool:
        """Whether all conditions have one plain part, which no user's code is needed to make."""
        return not self.reads and not written.functions_in(self.options)

    @property
    def typical(self) -> Any:
        """A part that can answer for all conditions, or None."""
        if self.is_fixed:
            return self({})
        return self.kind if isinstance(self.kind, OwnPart) else None


def with_options(part: OwnPart, options: dict[str, Any]) -> OwnPart:
    """A user's part with some options changed, whether they are its function's or ours."""
    theirs = {key: options[key] for key in options.keys() & part.call.options.keys()}
    ours = {key: getattr(part, key) for key in part.model_fields_set}
    ours |= {key: setting for key, setting in options.items() if key not in theirs}
    return type(part)(**ours | {"call": replace(part.call, options=part.call.options | theirs)})


def own_identity(part: Options) -> dict[str, Any]:
    """That of a user's function, with the resampling around it."""
    return part.identity() | (part.resampling_options() if isinstance(part, Method) else {})


class Varying(Options):
    """It stands in the design for the plain parts, and hands each question on to one of them."""

    recipe: InstanceOf[Recipe]

    def __getattr__(self, name: str) -> Any:
        """An option such as `time_limit`, for those who look for it in every part."""
        recipe = vars(self).get("recipe")
        if recipe is not None and not name.startswith("_"):
            if recipe.typical is not None:
                return getattr(recipe.typical, name)
            if name in recipe.options:
                return recipe.options[name]
        raise AttributeError(name)

    def _typically(self, name: str, otherwise: Any) -> Any:
        return getattr(self.recipe.typical, name, otherwise)

    @property
    def runs_users_code(self) -> bool:
        return self.is_plain_function or bool(written.functions_in(self.recipe.options))

    @property
    def is_plain_function(self) -> bool:
        return isinstance(self.recipe.kind, OwnPart)

    @property
    def revision(self) -> int:
        return self._typically("revision", 1)

    def names(self) -> set[str]:
        typical = self.recipe.typical
        return {*self.recipe.reads, *(typical.names() if typical else ())}

    def document(self) -> dict[str, Any]:
        if self.recipe.is_fixed:
            return {"use": registry.name_of(plain := self.recipe({}))} | plain.document()
        options = to_jsonable_python(_named(self.recipe.options), fallback=repr)
        if self.is_plain_function:
            return self.recipe.kind.document() | options
        return {"use": registry.name_of(self.recipe.kind)} | options

    def identity(self) -> dict[str, Any]:
        if self.recipe.is_fixed:
            plain = self.recipe({})
            if self.is_plain_function:
                return own_identity(plain)
            return {"use": registry.name_of(plain)} | plain.identity()
        functions = {
            path: function.call.function.identity()
            for path, function in written.functions_in(self.recipe.options).items()
        }
        if self.is_plain_function:
            ours = self.recipe.options.keys() & {*OPTIONS} - self.recipe.kind.call.options.keys()
            varied = {key: self.recipe.options[key] for key in sorted(ours)}
            return own_identity(self.recipe.kind) | varied | functions
        options = Varying.document(self)
        order = [[*options[k]] for k in ("groups", "random") if isinstance(options.get(k), dict)]
        return _essential("", options) | functions | {"order": order}

    def models(self, values: Values) -> dict[str, str]:
        """The models that were expanded, by their place, with a statement on each line."""
        part = self.recipe(values)
        options = part.call.options if self.is_plain_function else part.model_dump()
        given = dict(written.settings_in(self.recipe.options))
        return {
            path: "\n".join(place.text for place in statements(model))
            for path, model in written.settings_in(options)
            if written.is_model(path)
            and isinstance(model, str)
            and path in given
            and canonical(model) != canonical(str(given[path]))
        }

    def explained(self, message: str) -> str:
        """A message on a line of the plain model, followed by that line as it was written."""
        line = re.search(r"(?:compare[.:] ?([^:]+): )?(?:model: )?line (\d+): ", message)
        if line is None:
            return message
        models = dict(written.settings_in(self.recipe.options))
        model = models.get(f"compare.{line[1]}.model", models.get("model"))
        statement = as_written(model, int(line[2])) if isinstance(model, str) else ""
        if statement[:50] in message:
            return message
        return f"{message}\nThat is expanded from:\n    {statement:.300}"


def _named(setting: Any) -> Any:
    """The options with each function's name in its place."""
    if isinstance(setting, dict):
        return {key: _named(item) for key, item in setting.items()}
    return setting.call.function.use if isinstance(setting, written.ModelFunction) else setting


def _essential(key: str, setting: Any) -> Any:
    """The options without a model's comments and spaces, or the brackets around one item."""
    if isinstance(setting, dict):
        return {name: _essential(name, item) for name, item in setting.items()}
    if isinstance(setting, list) and len(setting) == 1 and not isinstance(setting[0], list):
        return setting[0]
    return canonical(setting) if key == "model" and isinstance(setting, str) else setting


def plain(part: Any, values: Values) -> Any:
    """The population or method as it is in one condition."""
    return part.recipe(values) if isinstance(part, Varying) else part


class VaryingPopulation(Varying, Population):
    unknown_name_hint: ClassVar[str] = ""

    @property
    def drawn_together(self) -> int:
        return self._typically("drawn_together", 1)

    @property
    def may_set_seed(self) -> bool:
        return self._typically("may_set_seed", False)

    def names(self) -> set[str]:
        """The plain model reads further values, and a function's text may read any."""
        recipe = self.recipe
        if recipe.typical is not None:
            return super().names()
        if written.functions_in(recipe.options):
            return set(recipe.known)
        return super().names() | written.may_read(recipe.options, recipe.known)

    def at(self, values: Values) -> Generator:
        return self.recipe(values).at(values)


class VaryingMethod(Varying, Method):
    """`when` says in which conditions it is run. That is no part of its identity."""

    when: str = ""

    def applies(self, values: Values) -> bool:
        if not self.when:
            return True
        return holds(Formula.at(Place.whole(self.when)), {**values, **self.recipe.levels})

    def document(self) -> dict[str, Any]:
        return super().document() | ({"when": self.when} if self.when else {})

    @property
    def needs_rows(self) -> bool:
        return self._typically("needs_rows", True)

    @property
    def is_repeatable(self) -> bool:
        return self._typically("is_repeatable", True)

    @property
    def is_sampler(self) -> bool:
        return self._typically("is_sampler", bool(self.recipe.options.get("bayes")))

    @property
    def is_batched_function(self) -> bool:
        return self._typically("is_batched_function", False)

    def memory_need(self, shape: DataShape) -> Need:
        return self.recipe(shape.values).memory_need(shape)

    def __call__(self, sample: Sample) -> Estimates:
        return self.recipe(sample.values)(sample)

    def estimands_in(self, generator: Generator, values: Values) -> dict[str, Estimand]:
        return self.recipe(values).estimands_in(generator, values)

    def at(self, values: Values, generator: Generator) -> Fitter:
        return self.recipe(values).at(values, generator)
