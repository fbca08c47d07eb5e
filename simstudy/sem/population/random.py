"""A population whose parameters are drawn anew in each replication."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from simstudy.core.errors import InputError, located, unknown
from simstudy.core.expressions import names_in, number
from simstudy.core.interfaces import Values
from simstudy.core.sample import Sample
from simstudy.core.streams import BLOCK, Streams, blocks
from simstudy.kernels.linalg import log_determinants
from simstudy.sem.population.model import PopulationModel, SemGenerator
from simstudy.sem.ram import Ram
from simstudy.sem.truth import Thresholds

TRIALS = 200
"""How many draws must give a valid population before a run. A rarer failure is counted."""

_TRIAL_STREAMS = Streams(0, "trial")


class _Family(NamedTuple):
    method: str  # of NumPy's generator
    arguments: dict[str, float | None]  # by R's names, with its defaults
    is_valid: Callable[..., bool]


_FAMILIES = {
    "runif": _Family("uniform", {"min": 0, "max": 1}, lambda low, high: low <= high),
    "rnorm": _Family("normal", {"mean": 0, "sd": 1}, lambda _, sd: sd >= 0),
    "rlnorm": _Family("lognormal", {"meanlog": 0, "sdlog": 1}, lambda _, sd: sd >= 0),
    "rbeta": _Family("beta", {"shape1": None, "shape2": None}, lambda a, b: min(a, b) > 0),
    "rbinom": _Family(
        "binomial", {"size": None, "prob": None}, lambda n, p: 0 <= p <= 1 and 0 <= n == int(n)
    ),
}


class Distribution(NamedTuple):
    """A call such as `runif(0.6, high)`, whose arguments are expressions in the factors."""

    family: str
    arguments: tuple[float | str, ...]

    def at(self, values: Values) -> Callable[[np.random.Generator], np.ndarray]:
        """A function that draws one block of replications."""
        family = _FAMILIES[self.family]
        numbers = [number(argument, values) for argument in self.arguments]
        if not family.is_valid(*numbers):
            given = ", ".join(
                f"{k} = {x:g}" for k, x in zip(family.arguments, numbers, strict=True)
            )
            raise InputError(f"{self.family} cannot take {given}")
        return lambda rng: getattr(rng, family.method)(*numbers, size=BLOCK).astype(float)


@lru_cache(maxsize=256)
def distribution(text: str) -> Distribution:
    """Read a call to one of R's generators, written without the count."""
    if not (call := re.fullmatch(r"\s*(\w+)\s*\((.*)\)\s*", text, re.DOTALL)):
        raise InputError(f"expected a distribution such as runif(0.6, 0.8), not '{text:.80}'")
    if call[1] not in _FAMILIES:
        raise InputError(unknown("distribution", call[1], _FAMILIES))
    defaults, given = _FAMILIES[call[1]].arguments, _split(call[2])
    named = {m[1]: m[2] for item in given if (m := re.fullmatch(r"(\w+)\s*=(?!=)(.*)", item))}
    unnamed = [item for item in given if not re.match(r"\w+\s*=(?!=)", item)]
    rest = [name for name in defaults if name not in named]
    arguments: dict[str, Any] = defaults | named | dict(zip(rest, unnamed, strict=False))
    is_complete = arguments.keys() == defaults.keys() and None not in arguments.values()
    if not is_complete or len(given) > len(defaults) or len(named) + len(unnamed) < len(given):
        raise InputError(f"{call[1]} takes ({', '.join(defaults)}), as in R but without the count")
    names_in(arguments)  # raises at a mistake in an argument
    return Distribution(call[1], tuple(arguments.values()))


def _split(arguments: str) -> list[str]:
    """Cut at the commas that are outside brackets."""
    items, depth = [""], 0
    for character in arguments:
        depth += (character == "(") - (character == ")")
        if character == "," and not depth:
            items.append("")
        else:
            items[-1] += character
    return [item.strip() for item in items] if arguments.strip() else []


@dataclass(frozen=True)
class Parameters:
    """The random values of one condition. Each has a stream of its own."""

    draws: Mapping[str, Callable[[np.random.Generator], np.ndarray]]

    @classmethod
    def at(cls, random: Mapping[str, str], values: Values) -> "Parameters":
        draws = {}
        for name, text in random.items():
            with located(f"random.{name}"):
                if name in values:
                    raise InputError("a factor or derived value has the same name")
                draws[name] = distribution(text).at(values)
        return cls(draws)

    def drawn(self, streams: Streams, replications: range) -> dict[str, np.ndarray]:
        parts = blocks(replications)
        return {
            name: np.concatenate([draw(streams.rng(f"random/{name}", b))[at] for b, at in parts])
            for name, draw in self.draws.items()
        }

    def trials(self) -> dict[str, np.ndarray]:
        """Draws that belong to no replication."""
        return self.drawn(_TRIAL_STREAMS, range(TRIALS))


@dataclass(frozen=True, kw_only=True)
class RandomSample(Sample):
    """Data sets with the population of each: matrices of shape (reps, groups, m, m)."""

    populations: Ram


@dataclass(frozen=True, kw_only=True)
class RandomGenerator(SemGenerator):
    """`typical` is the generator for one trial draw, whose model is `ram`."""

    typical: SemGenerator
    model: PopulationModel
    parameters: Parameters
    values: Values

    @property
    def cuts(self) -> Thresholds:
        return self.typical.cuts

    @property
    def keeps_moments(self) -> bool:
        return False

    @property
    def random_names(self) -> frozenset[str]:
        return frozenset(self.parameters.draws)

    def trial_populations(self) -> Ram:
        return self.model.batch({**self.values, **self.parameters.trials()}, TRIALS)

    def draw(self, streams: Streams, replications: range) -> Sample:
        drawn = self.parameters.drawn(streams, replications)
        populations = self.model.batch({**self.values, **drawn}, len(replications))
        if (invalid := ~is_valid(populations)).any():  # their results are discarded
            populations.paths[invalid] = self.ram.paths
            populations.residuals[invalid] = self.ram.residuals
            populations = replace(populations)  # without the implied moments of the others
        sample = self.typical.draw_each(streams, replications, populations)
        invalid = invalid if sample.invalid is None else invalid | sample.invalid
        sample = replace(sample, true=drawn, invalid=invalid)
        return RandomSample(**vars(sample), populations=populations)


def is_valid(populations: Ram) -> np.ndarray:
    """(reps,): whether S is a covariance matrix, and the observed variables' has full rank."""
    p, s = len(populations.layout.observed), populations.residuals
    if _has_covariances(populations):
        ridge = np.eye(s.shape[-1]) * (1e-9 * abs(s) + 1e-100)
        residuals = log_determinants(s + ridge)
    else:
        residuals = np.where(s.diagonal(0, 2, 3) >= 0, 0, np.nan).sum(axis=2)
    implied = populations.implied
    observed = log_determinants(implied.covariances[..., :p, :p]) + implied.means.sum(axis=2)
    return np.isfinite(residuals + observed).all(axis=1)


def _has_covariances(ram: Ram) -> bool:
    is_path, row, column = ram.positions.T
    return bool(((is_path == 0) & (row != column)).any())
