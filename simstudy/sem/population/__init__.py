"""A population given as a structural equation model."""

from collections.abc import Iterator
from dataclasses import fields
from typing import Any, ClassVar, Self

import numpy as np
from pydantic import model_validator

from simstudy.core.errors import InputError, located
from simstudy.core.expressions import count, names_in, number
from simstudy.core.interfaces import Generator, Population, Values
from simstudy.core.sample import ONE_GROUP, Moments
from simstudy.sem.population import rules
from simstudy.sem.population.model import LABELS, PopulationModel, SemGenerator, population_model
from simstudy.sem.population.normal import NormalGenerator
from simstudy.sem.population.random import (
    TRIALS,
    Parameters,
    RandomGenerator,
    distribution,
    is_valid,
)
from simstudy.sem.population.realistic import Group, RealisticGenerator
from simstudy.sem.ram import Ram
from simstudy.sem.syntax import canonical

MAX_GROUPS = 200
MAX_SIZE = 10**9
MAX_DRAWN = 10**9  # the values in one data set, when its rows have to be drawn
_RULES = ("nonnormal", "ordinal", "selection", "missing", "planned")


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
                if name not in self._model().names():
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
        return population_model(self.model, len(self._sizes()), self.standardized)

    def names(self) -> set[str]:
        arguments = [distribution(text).arguments for text in self.random.values()]
        names = self._model().names() - self.random.keys()
        names |= names_in(self._sizes(), self.random_sizes, arguments)
        return names.union(*(rule.names(self._model().layout) for _, rule in self._rules()))

    def identity(self) -> dict[str, object]:
        return super().identity() | {"model": canonical(self.model), "order": list(self.groups)}

    def at(self, values: Values) -> Generator:
        if not self.random:
            return self._generator(values)
        parameters, model = Parameters.at(self.random, values), self._model()
        trials = parameters.trials()
        # The first draw that fails, if any does, is built in full for its message.
        shown = np.argmin(is_valid(model.batch({**values, **trials}, TRIALS)))
        drawn = {name: float(draws[shown]) for name, draws in trials.items()}
        listed = ", ".join(f"{name} = {value:.3g}" for name, value in list(drawn.items())[:12])
        with located(f"with the random values {listed}{', ...' if len(drawn) > 12 else ''}"):
            typical = self._generator({**values, **drawn})
        shared = {field.name: getattr(typical, field.name) for field in fields(SemGenerator)}
        shared["normal"] = None  # its moments differ between replications
        return RandomGenerator(
            **shared, typical=typical, model=model, parameters=parameters, values=values
        )

    def _generator(self, values: Values) -> SemGenerator:
        ram = self._model().at(values)
        variables, groups = ram.layout.observed, tuple(self._sizes())
        p = len(variables)
        sizes = tuple(_size(name, size, values, p) for name, size in self._sizes().items())
        means, covariances = ram.implied.means[:, :p], ram.implied.covariances[:, :p, :p]
        _check_definite(ram, covariances, groups)
        shared: dict[str, Any] = {"variables": variables, "groups": groups, "sizes": sizes}
        shared |= {"ram": ram, "varied": self._model().varied}
        random_sizes = len(groups) > 1 and bool(number(self.random_sizes, values))
        if random_sizes or any(self._rules()):
            members = [
                Group.under(self._holding(g, values), ram, i, values) for i, g in enumerate(groups)
            ]
            if random_sizes or not all(member.plain for member in members):
                if p * sum(sizes) > MAX_DRAWN:
                    raise InputError(f"a data set that is not normal may have {MAX_DRAWN:,} values")
                return RealisticGenerator(**shared, members=members, random_sizes=random_sizes)
        normal = Moments(np.array([sizes], float), means[None], covariances[None])
        return NormalGenerator(**shared, normal=normal)

    def _holding(self, group: str, values: Values) -> dict[str, list[rules.Rule]]:
        """The rules of each kind that hold in one group and condition."""
        return {
            kind: [rule for rule in getattr(self, kind) if rule.holds(group, values)]
            for kind in _RULES
        }


def _size(group: str, setting: int | str, values: Values, variables: int) -> int:
    with located("size" if group in ONE_GROUP else f"groups.{group}"):
        size = count(setting, values)
        if size <= variables:
            raise InputError(f"{size} cases are too few for {variables} observed variables")
        if size > MAX_SIZE:
            raise InputError(f"a group may have {MAX_SIZE:,} cases, not {size:,}")
    return size


def _check_definite(ram: Ram, covariances: np.ndarray, groups: tuple[str, ...]) -> None:
    """S must be a covariance matrix, and the observed variables' must have full rank."""
    p, s = len(ram.layout.observed), ram.residuals

    def check(matrices: np.ndarray, what: str, first: int = 0, least: float = -1e-10) -> None:
        values, vectors = _standardized_eigh(matrices)
        for g in np.flatnonzero(~(values[:, 0] > least)):
            involved = first + np.flatnonzero(np.abs(vectors[g, :, 0]) > 0.05)
            names = ", ".join(ram.layout.names[i] for i in involved)
            where = f" in group '{groups[g]}'" if len(groups) > 1 else ""
            raise InputError(
                f"the population's {what} is not positive definite{where}; look at {names}"
            )

    if not (_standardized_eigh(s)[0][:, 0] > -1e-10).all():
        check(s[:, p:, p:], "(residual) covariance matrix of the latent variables", first=p)
        check(s[:, :p, :p], "residual covariance matrix of the observed variables")
        check(s, "joint residual covariance matrix of the latent and observed variables")
    check(covariances, "implied covariance matrix of the observed variables", least=1e-10)


def _standardized_eigh(matrices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    scale = np.sqrt(np.abs(matrices.diagonal(axis1=1, axis2=2))) + 1e-150
    return np.linalg.eigh(matrices / scale[:, None] / scale[:, :, None])
