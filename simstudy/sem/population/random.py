"""A population whose parameters are drawn anew in each replication."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, cast

import numpy as np

from simstudy.core.errors import InputError, located
from simstudy.core.interfaces import Values
from simstudy.core.sample import Sample
from simstudy.core.streams import BLOCK, Streams, blocks
from simstudy.sem.population.distributions import Distribution, read_distribution
from simstudy.sem.population.items import ByItem
from simstudy.sem.population.model import SemGenerator
from simstudy.sem.population.stack import Populations, Specification
from simstudy.sem.ram import Ram

TRIALS = 200
"""How many draws must give a valid population before a run. A rarer failure is counted."""

_TRIAL_STREAMS = Streams(0, "trial")

_METHODS = {  # of NumPy's generator
    "runif": "uniform",
    "rnorm": "normal",
    "rlnorm": "lognormal",
    "rbeta": "beta",
    "rbinom": "binomial",
}


@lru_cache(maxsize=256)
def distribution(text: str) -> Distribution:
    return read_distribution(text, _METHODS)


@dataclass(frozen=True)
class Parameters:
    """The random values of one condition. Each has a stream of its own."""

    draws: tuple[tuple[str, str, tuple[float, ...]], ...]  # name, NumPy's method, its arguments

    @classmethod
    def at(cls, random: Mapping[str, str], values: Values) -> "Parameters":
        draws = []
        for name, text in random.items():
            with located(f"random.{name}"):
                if name in values:
                    raise InputError("a factor or derived value has the same name")
                call = distribution(text)
                draws.append((name, _METHODS[call.family], call.numbers(values)))
        return cls(tuple(draws))

    def drawn(self, streams: Streams, replications: range) -> dict[str, np.ndarray]:
        found = {}
        for name, method, numbers in self.draws:
            parts = [
                getattr(streams.rng(f"random/{name}", block), method)(*numbers, size=BLOCK)[part]
                for block, part in blocks(replications)
            ]
            found[name] = np.concatenate(parts, dtype=float)
        return found

    def trials(self, values: Values) -> dict[str, Any]:
        """A condition's values, with draws that belong to no replication."""
        return {**values, **_trials(self)}


@lru_cache(maxsize=16)
def _trials(parameters: Parameters) -> dict[str, np.ndarray]:
    return parameters.drawn(_TRIAL_STREAMS, range(TRIALS))


@dataclass(frozen=True, kw_only=True)
class RandomSample(Sample):
    """Data sets with the population of each: matrices of shape (reps, groups, m, m)."""

    populations: Ram
    cuts: ByItem[np.ndarray]  # (reps, k)

    def _part(self, at: slice) -> Sample:
        cuts = {item: thresholds[at] for item, thresholds in self.cuts.items()}
        part = cast(RandomSample, super()._part(at))
        return replace(part, populations=self.populations[at], cuts=cuts)


@dataclass(frozen=True, kw_only=True)
class RandomGenerator(SemGenerator):
    """`typical` is the generator for one trial draw, whose model is `ram`."""

    typical: SemGenerator
    stand_in: Populations  # that draw, which takes the place of any that is not valid
    specification: Specification
    parameters: Parameters
    values: Values

    @property
    def keeps_moments(self) -> bool:
        return False

    @property
    def is_shaped(self) -> bool:
        return self.typical.is_shaped

    @property
    def random_names(self) -> frozenset[str]:
        return frozenset(name for name, _, _ in self.parameters.draws)

    def trial_populations(self) -> Ram:
        return self.specification.model.batch(self.parameters.trials(self.values), TRIALS)

    def trial_cuts(self) -> ByItem[np.ndarray]:
        items = self.specification.items
        return items.cuts_in(items.batch(self.parameters.trials(self.values), TRIALS)[0])

    def draw(self, streams: Streams, replications: range) -> Sample:
        drawn = self.parameters.drawn(streams, replications)
        populations, is_valid = self.specification.batch(
            {**self.values, **drawn}, len(replications)
        )
        if (invalid := ~is_valid).any():  # their results are discarded
            populations = populations.replaced(invalid, self.stand_in)
        sample = self.typical.draw_each(streams, replications, populations)
        invalid = invalid if sample.invalid is None else invalid | sample.invalid
        sample = replace(sample, true=drawn, invalid=invalid)
        cuts = self.specification.items.cuts_in(populations.items)
        return RandomSample(**vars(sample), populations=populations.ram, cuts=cuts)
