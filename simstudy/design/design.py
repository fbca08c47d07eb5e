"""A study's design: the same fields in a TOML file and in Python."""

import itertools
import math
import re
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, StrictInt

from simstudy import registry
from simstudy.core.errors import InputError, located, unknown
from simstudy.core.expressions import CONSTANTS, FUNCTIONS, NAME, compared_texts, names_in, parse
from simstudy.core.interfaces import Generator, Level, Method, Options, Population
from simstudy.core.sample import Sample
from simstudy.core.settings import Names, Settings
from simstudy.core.streams import Streams
from simstudy.design import building
from simstudy.design.displays import Published, check_declared
from simstudy.design.factors import (
    Condition,
    as_list,
    checked_levels,
    derivation_order,
    derive,
    restricted,
)
from simstudy.design.variants import Variant, analysis_levels
from simstudy.design.varying import VaryingMethod, plain

MAX_CONDITIONS = 1_000_000
MAX_REPLICATIONS = 1_000_000_000
_ANALYSIS = ("model", "estimands", "factors")

Probability = Annotated[float, Field(gt=0, lt=1)]


class Design(Settings):
    """What to draw, what to fit and how often. The design reference describes each field."""

    name: str = Field("study", pattern=r"^\w[\w. -]*$", max_length=100)
    description: str = ""
    seed: StrictInt = Field(ge=0)
    replications: StrictInt = Field(ge=1, le=MAX_REPLICATIONS)
    factors: dict[str, Any] = {}
    derived: dict[str, Level] = {}
    exclude: Names = ()
    common_random_numbers: bool = False
    population: Any
    analysis: dict[str, Any] = {}
    methods: dict[str, Any] = Field(min_length=1)
    true: dict[str, float | str] = {}
    null: dict[str, float | str] = {}
    outcomes: dict[str, str] = {}
    sets: dict[str, Names] = {}
    quantiles: Annotated[tuple[Probability, ...], BeforeValidator(as_list)] = ()
    labels: dict[str, str] = {}
    tables: dict[str, dict[str, Any]] = {}
    plots: dict[str, dict[str, Any]] = {}
    published: dict[str, Any] = {}
    source: Path | None = Field(None, exclude=True)  # the file it was read from

    def __init__(self, /, **fields: Any) -> None:
        super().__init__(**fields)
        if keys := self.analysis.keys() - {*_ANALYSIS}:
            raise InputError(f"analysis: {unknown('key', min(keys), _ANALYSIS)}")
        self._check_names()
        self._check_compared_levels()
        check_declared(self.tables, self.plots, self.levels | self.analysis_levels)
        if self.published:
            with located("published"):
                Published(**self.published)

    def replace(self, **changes: Any) -> "Design":
        """This design with some fields changed. A change to None is no change."""
        changes = {key: value for key, value in changes.items() if value is not None}
        fields = {key: getattr(self, key) for key in type(self).model_fields}
        return Design(**fields | changes) if changes else self

    def __getstate__(self) -> dict[Any, Any]:
        # The built parts carry users' code with them; a bare function would pickle as its name.
        built = {"population": self.built_population, "methods": self.built_methods}
        built |= {"analysis": self._analysis_document, "_analyses": self._analyses}
        return super().__getstate__() | {"__dict__": vars(self) | built}

    @property
    def _value_names(self) -> list[str]:
        return [*self.factors, *self.derived]

    @property
    def folder(self) -> Path:
        """Where the files that the design names are looked for."""
        return self.source.parent if self.source else Path.cwd()

    @cached_property
    def levels(self) -> dict[str, list[Level]]:
        levels = {}
        for name, given in self.factors.items():
            with located(f"factors.{name}"):
                levels[name] = checked_levels(name, given)
        return levels

    @cached_property
    def analysis_levels(self) -> dict[str, list[Level]]:
        return analysis_levels(self.analysis.get("factors", {}), self._value_names)

    @property
    def _builder(self) -> building.Builder:
        return building.Builder(self.folder, self._value_names, self.analysis, self.analysis_levels)

    @cached_property
    def built_population(self) -> Population:
        return building.Builder(self.folder, self._value_names).population(self.population)

    @cached_property
    def _crossed(self) -> dict[str, tuple[Variant, Method]]:
        crossed, names = {}, set()
        for name, given in self.methods.items():
            for variant, method in self._builder.methods(name, given, self.analysis_levels):
                if variant.name.casefold() in names:
                    raise InputError(
                        "methods: names must differ in more than capitals, as folders' do"
                    )
                names.add(variant.name.casefold())
                crossed[variant.name] = variant, method
        if idle := self.methods.keys() - {variant.method for variant, _ in crossed.values()}:
            raise InputError(f"methods.{min(idle)}: when: it never holds")
        return crossed

    @cached_property
    def variants(self) -> dict[str, Variant]:
        """Each method at each combination of the analysis factors that it reads, by stored name."""
        return {name: variant for name, (variant, _) in self._crossed.items()}

    @cached_property
    def built_methods(self) -> dict[str, Method]:
        """By the names of `variants`."""
        return {name: method for name, (_, method) in self._crossed.items()}

    def methods_at(self, condition: Condition, only: Mapping[str, Any] | None = None) -> list[str]:
        """The variants whose `when` holds, at the levels of analysis factors that `only` keeps."""
        kept = self._restricted(only) if only and self.analysis_levels else {}
        values, names = condition.values, []
        for name, method in self.built_methods.items():
            try:
                applies = not isinstance(method, VaryingMethod) or method.applies(values)
            except InputError as error:
                raise InputError(f"methods.{name}, at {condition}: when: {error}") from None
            if applies and self.variants[name].is_among(kept):
                names.append(name)
        return names

    @property
    def whens(self) -> dict[str, str]:
        """The `when` of each variant that has one."""
        methods = self.built_methods.items()
        return {name: m.when for name, m in methods if isinstance(m, VaryingMethod) and m.when}

    def method_at(self, name: str, condition: Condition) -> Method:
        """A variant with its options expanded for one condition."""
        return plain(self.built_methods[name], condition.values)

    def analysis_for(self, name: str) -> Method | None:
        """ML for the `[analysis]` model, from which a user's function gets its true values."""
        if name not in self._analyses:
            self._analyses[name] = self._builder.analysis_at(self.variants[name].levels)
        return self._analyses[name]

    @cached_property
    def _analyses(self) -> dict[str, Method | None]:
        # A function from Python can be sent to workers only as part of a built method.
        names = [name for name, method in self.built_methods.items() if method.is_plain_function]
        if not callable(self.analysis.get("model")):
            return {}
        return {name: self._builder.analysis_at(self.variants[name].levels) for name in names}

    @property
    def _analysis_document(self) -> dict[str, Any]:
        return building.analysis_document(self.analysis, self.analysis_levels)

    @property
    def parts(self) -> dict[str, Options]:
        """The population and the methods, by their place in the design."""
        methods = {f"methods.{name}": method for name, method in self.built_methods.items()}
        return {"population": self.built_population, **methods}

    @cached_property
    def own_places(self) -> frozenset[str]:
        """Those of the `parts` that the user wrote, and that might therefore do anything."""
        return frozenset(place for place, part in self.parts.items() if registry.is_own(part))

    @cached_property
    def _derivation_order(self) -> list[str]:
        return derivation_order(self.derived, self.factors)

    def _check_names(self) -> None:
        """Every name that is read exists, and every factor is read."""
        known = [*self.levels, *self._derivation_order]
        for place, part in self.parts.items():
            with located(place):
                if strange := part.names() - {*known, *CONSTANTS}:
                    raise InputError(unknown("name", min(strange), known) + part.unknown_name_hint)
        settings: list[tuple[str, float | str]] = [("exclude", rule) for rule in self.exclude]
        stated = self.true.items() - self._random_truths.items()
        settings += [(f"true.{name}", value) for name, value in sorted(stated, key=str)]
        settings += [(f"null.{name}", value) for name, value in self.null.items()]
        is_random = bool(getattr(self.built_population, "random", None))
        for place, setting in settings:
            # Ranges, and a population's random values, are known only in a condition.
            if "{" not in f"{place}{setting}" and not (is_random and place.startswith("true.")):
                with located(place):
                    parse(str(setting)).check(known)
        self.check_factors_used(self.built_population.names())

    @cached_property
    def _random_truths(self) -> dict[str, float | str]:
        """The lines of `[true]` that may read random parameters, whose names vary by condition."""
        if not building.document(self.built_population).get("random"):
            return {}
        known = {*self._value_names, *CONSTANTS, *FUNCTIONS, "and", "or", "not"}
        return {
            name: setting
            for name, setting in self.true.items()
            if isinstance(setting, str) and {*re.findall(rf"(?<![\w.]){NAME}", setting)} - known
        }

    def _names_judged_by(self) -> set[str]:
        """The values that change a null hypothesis, an outcome, a set or the methods that run."""
        texts = [*self.null, *map(str, self.null.values()), *self.outcomes.values()]
        texts += self.whens.values()
        texts += [item for items in self.sets.values() for item in items]
        return {name for text in texts for name in re.findall(NAME, text)}

    def check_factors_used(self, by_population: set[str]) -> None:
        """Refuse a factor that changes nothing, given the names that the population reads."""
        used = by_population | self._names_judged_by()
        used = used.union(*(method.names() for method in self.built_methods.values()))
        for name in reversed(self._derivation_order):
            if name in used:
                used |= names_in(self.derived[name])
        crossed = {name for variant in self.variants.values() for name in variant.levels}
        if unused := self.analysis_levels.keys() - crossed:
            name = min(unused)
            raise InputError(
                f"analysis.factors.{name}: no method reads it; write {{{name}}} in one"
            )
        if unused := self.factors.keys() - used:
            raise InputError(f"factors.{min(unused)}: neither the population nor a method uses it")

    def _check_compared_levels(self) -> None:
        """A comparison with a misspelt level would be false in every condition."""
        settings = {key: getattr(self, key) for key in ("derived", "exclude", "true", "null")}
        settings["population"] = building.document(self.built_population)
        settings |= {
            f"methods.{self.variants[name].method}": [method.when, method.recipe.options]
            for name, method in self.built_methods.items()
            if isinstance(method, VaryingMethod)
        }
        levels = self.levels | self.analysis_levels
        for place, setting in settings.items():
            for name, text in compared_texts(setting):
                if name in levels and text not in (known := [*map(str, levels[name])]):
                    hint = "to run just some levels, keep them all and use --only"
                    raise InputError(f"{place}: {name}: {unknown('level', text, known)}; {hint}")

    def condition(self, levels: Mapping[str, Level]) -> Condition:
        """The condition at these levels, which need not be among the design's."""
        values = dict(levels)
        for name in self._derivation_order:
            try:
                values[name] = derive(self.derived[name], values)
            except InputError as error:
                where = Condition(dict(levels), {})
                raise InputError(f"derived.{name}, at {where}: {error}") from None
        return Condition(dict(levels), {name: values[name] for name in self.derived})

    def conditions(self, only: Mapping[str, Any] | None = None) -> list[Condition]:
        """Every combination of levels that is not excluded, and in which some method runs.

        The last factor varies fastest.
        """
        factors = self.levels_kept(only or {})
        size = math.prod(map(len, factors.values()))
        if size > MAX_CONDITIONS:
            raise InputError(f"factors: {size:,} conditions, but the limit is {MAX_CONDITIONS:,}")
        crossed = (dict(zip(factors, c, strict=True)) for c in itertools.product(*factors.values()))
        conditions = [self.condition(levels) for levels in crossed if not self._excludes(levels)]
        if not conditions:
            raise InputError("exclude: no condition is left")
        if self.exclude and not only:
            self._check_levels_remain(conditions)
        return self._with_methods(conditions, only) if self.whens else conditions

    def levels_kept(self, only: Mapping[str, Any]) -> dict[str, list[Level]]:
        """The factors with the levels that `only` keeps. It may name analysis factors too."""
        return {name: kept for name, kept in self._restricted(only).items() if name in self.levels}

    def _restricted(self, only: Mapping[str, Any]) -> dict[str, list[Level]]:
        with located("only"):
            return restricted(self.levels | self.analysis_levels, only)

    def _with_methods(
        self, conditions: list[Condition], only: Mapping[str, Any] | None
    ) -> list[Condition]:
        running, kept = set[str](), []
        for condition in conditions:
            if names := self.methods_at(condition, only):
                running.update(self.variants[name].method for name in names)
                kept.append(condition)
        if not only and (idle := {v.method for v in self.variants.values()} - running):
            raise InputError(f"methods.{min(idle)}: when: it holds in no condition")
        if not kept:
            raise InputError("only: no method's `when` holds at these levels")
        return kept

    def _check_levels_remain(self, conditions: list[Condition]) -> None:
        for name, levels in self.levels.items():
            if gone := set(levels) - {condition.levels[name] for condition in conditions}:
                raise InputError(f"factors.{name}: the level {min(gone)!r} is excluded everywhere")

    def _excludes(self, levels: dict[str, Level]) -> bool:
        # Rules on levels alone come first: derived values may not exist where they hold.
        for rule in sorted(map(parse, self.exclude), key=lambda r: not levels.keys() >= {*r.names}):
            values = levels if levels.keys() >= {*rule.names} else self.condition(levels).values
            with located("exclude"):
                verdict = derive(rule.text, values)
                if not isinstance(verdict, bool):
                    raise InputError(f"'{rule.text}' is not a comparison, such as n == 100")
            if verdict:
                return True
        return False

    def streams(self, condition: Condition) -> Streams:
        return Streams(self.seed, "" if self.common_random_numbers else condition.key)

    def document(self) -> dict[str, Any]:
        """The design as JSON, with defaults from `[analysis]` filled in to each method."""
        built = {"factors", "population", "analysis", "methods"}
        variants = {name: v._asdict() for name, v in self.variants.items() if v.levels}
        document = self.model_dump(mode="json", exclude=built) | {
            "analysis": self._analysis_document,
            "factors": self.levels,
            "population": building.document(self.built_population),
            "methods": {name: building.document(m) for name, m in self.built_methods.items()},
        }
        return document | ({"variants": variants} if variants else {})

    def identity(self) -> dict[str, Any]:
        """What decides the data of a condition, besides its levels and derived values."""
        return {
            "seed": self.seed,
            "common_random_numbers": self.common_random_numbers,
            "factors": sorted(self.factors),
            "population": building.identity(self.built_population),
        }

    def method_identity(self, name: str) -> dict[str, Any]:
        """What decides one method's results, given the data."""
        return building.identity(self.built_methods[name])


def draw(
    design: Design, condition: Condition, replications: range, generator: Generator | None = None
) -> Sample:
    """These replications' data, counted from 0. Give the `generator` if it is already built."""
    generator = generator or design.built_population.at(condition.values)
    return replace(generator.draw(design.streams(condition), replications), values=condition.values)
