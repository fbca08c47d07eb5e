"""A population given as a structural equation model."""

from collections.abc import Iterator
from dataclasses import fields
from functools import lru_cache
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from pydantic import model_validator

from simstudy.core.errors import InputError, located
from simstudy.core.expressions import count, names_in, number, parse
from simstudy.core.interfaces import Generator, Level, Population, Values
from simstudy.core.sample import ONE_GROUP, Moments
from simstudy.sem.population import discrete, rules
from simstudy.sem.population.items import Items
from simstudy.sem.population.margins import Shape
from simstudy.sem.population.misfit import ModelError
from simstudy.sem.population.model import LABELS, PopulationModel, SemGenerator, population_model
from simstudy.sem.population.normal import NormalGenerator
from simstudy.sem.population.random import TRIALS, Parameters, RandomGenerator, distribution
from simstudy.sem.population.realistic import Group, RealisticGenerator
from simstudy.sem.population.shapes import shapes
from simstudy.sem.population.stack import Populations, Specification
from simstudy.sem.syntax import canonical

MAX_GROUPS = 200
MAX_SIZE = 10**9
MAX_DRAWN = 10**9  # the values in one data set, when its rows have to be drawn
_RULES = ("misfit", "discrete", "nonnormal", "ordinal", "selection", "missing", "planned")


class _Condition(NamedTuple):
    """What the rules settle in one condition, whatever its random values."""

    holding: list[dict[str, list[Any]]]  # each group's rules of each kind
    covariates: list[dict[str, Shape]]  # each group's discrete ones
    specification: Specification


class _Tried(NamedTuple):
    """What a condition's trial draws show."""

    drawn: dict[str, float]  # the first that fails, to be built in full for its message, or any
    guessing: frozenset[str]


_TRIED: dict[tuple[str, str], _Tried] = {}
_REMEMBERED = 1024


class SemPopulation(Population):
    """`model` in lavaan syntax, with a `size` or, for several groups, their sizes by name.

    Data are normal and complete, except where one of the rules holds.
    """

    unknown_name_hint: ClassVar[str] = LABELS

    model: str
    size: int | str | None = None
    groups: dict[str, int | str] = {}
    standardized: bool = False
    random: dict[str, str] = {}
    random_sizes: bool | str = False
    misfit: rules.Several[rules.Misfit] = ()
    discrete: rules.Several[rules.Discrete] = ()
    nonnormal: rules.Several[rules.Nonnormal] = ()
    ordinal: rules.Several[rules.Ordinal] = ()
    selection: rules.Several[rules.Selection] = ()
    missing: rules.Several[rules.Missing] = ()
    planned: rules.Several[rules.PlannedMissing] = ()

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.size is None) == (not self.groups):
            raise InputError('give either size = "n" or groups = { first = "n1", second = "n2" }')
        if len(self.groups) > MAX_GROUPS:
            raise InputError(f"groups: there may be {MAX_GROUPS}, not {len(self.groups)}")
        with located("model"):
            layout = self._model().layout
        for name, text in self.random.items():
            with located(f"random.{name}"):
                distribution(text)
                if name not in self._may_be_random():
                    raise InputError("the model does not use it")
        for kind, rule in self._rules():
            with located(kind):
                rule.check(layout, list(self._sizes()))
        return self

    def _rules(self) -> Iterator[tuple[str, rules.Rule]]:
        return ((kind, rule) for kind in _RULES for rule in getattr(self, kind))

    def _sizes(self) -> dict[str, int | str]:
        return self.groups if self.size is None else {ONE_GROUP[0]: self.size}

    def _model(self) -> PopulationModel:
        """As written. Where rules can give variances, each condition checks that none lacks."""
        is_open = self.discrete or any(rule.link for rule in self.ordinal)
        return population_model(self.model, len(self._sizes()), self.standardized or bool(is_open))

    def _may_be_random(self) -> set[str]:
        """The names that the model and its items' settings read."""
        settings = [(rule.thresholds, rule.guessing) for rule in self.ordinal]
        return self._model().names() | names_in(settings)

    def names(self) -> set[str]:
        arguments = [distribution(text).arguments for text in self.random.values()]
        names = self._may_be_random() - self.random.keys()
        names |= names_in(self._sizes(), self.random_sizes, arguments)
        return names.union(*(rule.names(self._model().layout) for _, rule in self._rules()))

    def identity(self) -> dict[str, object]:
        return super().identity() | {"model": canonical(self.model), "order": list(self.groups)}

    def at(self, values: Values) -> Generator:
        condition = self._condition(values)
        if not self.random:
            return self._generator(condition, values)[0]
        parameters, specification = Parameters.at(self.random, values), condition.specification
        drawn, guessing = self._tried(specification, parameters, values)
        listed = ", ".join(f"{name} = {value:.3g}" for name, value in list(drawn.items())[:12])
        with located(f"with the random values {listed}{', ...' if len(drawn) > 12 else ''}"):
            typical, stand_in = self._generator(condition, {**values, **drawn})
        shared = {field.name: getattr(typical, field.name) for field in fields(SemGenerator)}
        shared["normal"] = None  # its moments differ between replications
        shared["guessing"] = guessing
        return RandomGenerator(
            **shared,
            typical=typical,
            stand_in=stand_in,
            specification=specification,
            parameters=parameters,
            values=values,
        )

    def _tried(
        self, specification: Specification, parameters: Parameters, values: Values
    ) -> _Tried:
        """Check the trial draws, once for each condition."""
        if (key := (self.model_dump_json(), repr({**values}))) not in _TRIED:
            if len(_TRIED) >= _REMEMBERED:
                _TRIED.clear()
            trials = parameters.trials(values)
            populations, is_valid = specification.batch(trials, TRIALS)
            drawn = {name: float(trials[name][np.argmin(is_valid)]) for name in self.random}
            _TRIED[key] = _Tried(drawn, specification.items.guessed_in(populations.items))
        return _TRIED[key]

    def _condition(self, values: Values) -> _Condition:
        holding = [self._holding(group, values) for group in self._sizes()]
        if not (self.discrete or self.ordinal or self.misfit):
            model = self._model()
            items = Items.under([()] * len(holding), model, ())
            return _Condition(holding, [{}] * len(holding), Specification(model, items, None))
        with located("discrete"):
            covariates = [discrete.covariates(own["discrete"], values) for own in holding]
        with located("ordinal"):
            ordinal = [own["ordinal"] for own in holding]
            items = Items.under(ordinal, self._model(), set().union(*covariates))
        with located("misfit"):
            error = ModelError.under([own["misfit"] for own in holding], values)
        given = items.given()
        for g, own in enumerate(covariates):
            given += discrete.moments(own, g)
        with located("model"):
            model = population_model(self.model, len(holding), self.standardized, tuple(given))
        return _Condition(holding, covariates, Specification(model, items, error))

    def _generator(self, condition: _Condition, values: Values) -> tuple[SemGenerator, Populations]:
        model, items, error = condition.specification
        variables, groups = model.layout.observed, tuple(self._sizes())
        p = len(variables)
        cuts = items.cuts(values)
        population = condition.specification.at(values, groups)
        sizes = tuple(_size(name, size, values, p) for name, size in self._sizes().items())
        shared: dict[str, Any] = {"variables": variables, "groups": groups, "sizes": sizes}
        shared |= {"ram": population.ram[0], "varied": model.varied, "error": error}
        random_sizes = len(groups) > 1 and bool(number(self.random_sizes, values))
        if random_sizes or cuts or any(any(own.values()) for own in condition.holding):
            members = [_group(condition, population, g, values) for g in range(len(groups))]
            if random_sizes or not all(member.plain for member in members):
                if p * sum(sizes) > MAX_DRAWN:
                    raise InputError(f"a data set that is not normal may have {MAX_DRAWN:,} values")
                shared |= {"cuts": cuts, "logistic": items.logistic}
                shared |= {"guessing": items.guessed_in(population.items), "members": members}
                return RealisticGenerator(**shared, random_sizes=random_sizes), population
        means, covariances = population.ram.implied.means, population.covariances
        normal = Moments(np.array([sizes], float), means[..., :p], covariances[..., :p, :p])
        return NormalGenerator(**shared, normal=normal), population

    def _holding(self, group: str, values: Values) -> dict[str, list[Any]]:
        """The rules of each kind that hold in one group and condition."""
        return {
            kind: [rule for rule in getattr(self, kind) if rule.holds(group, values)]
            for kind in _RULES
        }


def _group(condition: _Condition, population: Populations, g: int, values: Values) -> Group:
    holding, covariates, ram = condition.holding[g], condition.covariates[g], population.ram[0]
    logistic = condition.specification.items.logistic
    with located("discrete"):
        discrete.check(covariates, ram, g)
    with located("nonnormal"):
        shaped = shapes(holding["nonnormal"], covariates, logistic, ram, g, values)
    if shaped.residual and population.errors is not None and population.errors[0, g].any():
        raise InputError(
            "misfit: model error is added to the observed variables, and so does not go with "
            "discrete covariates, logistic items, or shapes of latent variables and errors"
        )
    return Group.under(holding, population, shaped, g, values)


def _size(group: str, setting: int | str, values: Values, variables: int) -> int:
    names = parse(setting).names if isinstance(setting, str) else ()
    read = tuple((name, values[name]) for name in names if name in values)
    return _checked_size(group, setting, read, variables)


@lru_cache(maxsize=1024)
def _checked_size(
    group: str, setting: int | str, read: tuple[tuple[str, Level], ...], variables: int
) -> int:
    with located("size" if group in ONE_GROUP else f"groups.{group}"):
        size = count(setting, dict(read))
        if size <= variables:
            raise InputError(f"{size} cases are too few for {variables} observed variables")
        if size > MAX_SIZE:
            raise InputError(f"a group may have {MAX_SIZE:,} cases, not {size:,}")
    return size
