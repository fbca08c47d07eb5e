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

from simstudy.core.errors import InputError, located, unknown
from simstudy.core.expressions import CONSTANTS, NAME, compared_texts, names_in, parse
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

MAX_CONDITIONS = 1_000_000
MAX_REPLICATIONS = 1_000_000_000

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
        if keys := self.analysis.keys() - {"model", "estimands"}:
            raise InputError(f"analysis: {unknown('key', min(keys), ['model', 'estimands'])}")
        if len({name.casefold() for name in self.methods}) < len(self.methods):
            raise InputError("methods: names must differ in more than capitals, as folders' do")
        self._check_names()
        self._check_compared_levels()
        check_declared(self.tables, self.plots, self.levels)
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
    def built_population(self) -> Population:
        return building.population(self.population, self.folder, self._value_names)

    @cached_property
    def built_methods(self) -> dict[str, Method]:
        return {
            name: building.method(name, given, self.analysis, self.folder, self._value_names)
            for name, given in self.methods.items()
        }

    @property
    def parts(self) -> dict[str, Options]:
        """The population and the methods, by their place in the design."""
        methods = {f"methods.{name}": method for name, method in self.built_methods.items()}
        return {"population": self.built_population, **methods}

    @cached_property
    def _derivation_order(self) -> list[str]:
        return derivation_order(self.derived, self.factors)

    def _check_names(self) -> None:
        """Every name that is read exists, and every factor is read."""
        known = [*self.levels, *self._derivation_order]
        used: set[str] = set()
        for place, part in self.parts.items():
            with located(place):
                used |= part.names()
                if strange := part.names() - {*known, *CONSTANTS}:
                    raise InputError(unknown("name", min(strange), known) + part.unknown_name_hint)
        settings: list[tuple[str, float | str]] = [("exclude", rule) for rule in self.exclude]
        settings += [(f"true.{name}", value) for name, value in self.true.items()]
        settings += [(f"null.{name}", value) for name, value in self.null.items()]
        for place, setting in settings:
            with located(place):
                if "{" not in f"{place}{setting}":  # else it is checked once it is expanded
                    parse(str(setting)).check(known)
        used |= self._names_judged_by()
        for name in reversed(self._derivation_order):
            if name in used:
                used |= names_in(self.derived[name])
        self._check_factors_among(used)

    def _names_judged_by(self) -> set[str]:
        """The values that change a null hypothesis, an outcome or a set."""
        texts = [*self.null, *map(str, self.null.values()), *self.outcomes.values()]
        texts += [item for items in self.sets.values() for item in items]
        return {name for text in texts for name in re.findall(NAME, text)}

    def _check_factors_among(self, used: set[str]) -> None:
        if unused := self.factors.keys() - used:
            raise InputError(f"factors.{min(unused)}: neither the population nor a method uses it")

    def _check_compared_levels(self) -> None:
        """A comparison with a misspelt level would be false in every condition."""
        settings = {key: getattr(self, key) for key in ("derived", "exclude", "true", "null")}
        settings["population"] = building.document(self.built_population)
        for place, setting in settings.items():
            for name, text in compared_texts(setting):
                if name in self.levels and text not in (known := [*map(str, self.levels[name])]):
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
        """Every combination of levels that is not excluded; the last factor varies fastest."""
        with located("only"):
            factors = restricted(self.levels, only or {})
        size = math.prod(map(len, factors.values()))
        if size > MAX_CONDITIONS:
            raise InputError(f"factors: {size:,} conditions, but the limit is {MAX_CONDITIONS:,}")
        crossed = (dict(zip(factors, c, strict=True)) for c in itertools.product(*factors.values()))
        conditions = [self.condition(levels) for levels in crossed if not self._excludes(levels)]
        if not conditions:
            raise InputError("exclude: no condition is left")
        if self.exclude and not only:
            self._check_levels_remain(conditions)
        return conditions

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
        return self.model_dump(mode="json", exclude={"factors", "population", "methods"}) | {
            "factors": self.levels,
            "population": building.document(self.built_population),
            "methods": {name: building.document(m) for name, m in self.built_methods.items()},
        }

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
