"""Missing values: each mechanism says which of a group's values are lost."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import sqrt

import numpy as np

from simstudy.core.errors import InputError
from simstudy.core.interfaces import Values
from simstudy.sem.population.cases import Cases
from simstudy.sem.population.rules import Missing, PlannedMissing, between, shares_of


@dataclass(frozen=True)
class ByChance:
    """Each value is lost with probability `rate`, and the more often the higher its case's score.

    A value is lost if strength * z + sqrt(1 - strength^2) * e is above the normal quantile for
    the rate. Here z is the normal score of the case's rank in its group, and e is noise.
    """

    columns: np.ndarray  # (observed,) whether each can be lost
    rate: float
    score: str | None
    strength: float

    def lost(self, cases: Cases, drawn: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        from scipy.special import ndtri

        size = len(drawn)
        lost = np.zeros((size, len(self.columns)), bool)
        shape = size, self.columns.sum()
        if self.score is None:
            lost[:, self.columns] = rng.random(shape) < self.rate
            return lost
        # Spreading each rank over its interval makes z exactly normal, and so the rate exact.
        z = np.empty((size, 1))
        order = np.argsort(cases.score(self.score, drawn), kind="stable")
        z[order, 0] = ndtri((np.arange(size) + rng.random(size)) / size)
        propensity = self.strength * z + sqrt(1 - self.strength**2) * rng.standard_normal(shape)
        lost[:, self.columns] = propensity > -ndtri(self.rate)
        return lost


@dataclass(frozen=True)
class ByPlan:
    patterns: np.ndarray  # (patterns, observed) whether each is left out
    bounds: np.ndarray  # (patterns - 1,) cumulative shares

    def lost(self, _cases: Cases, drawn: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return self.patterns[np.searchsorted(self.bounds, rng.random(len(drawn)), side="right")]


def by_chance(rules: Sequence[Missing], observed: Sequence[str], values: Values) -> list[ByChance]:
    mechanisms = []
    for rule in (rule for rule in rules if not rule.waves):
        variables = rule.variables or [name for name in observed if name not in rule.scored()]
        rate = between(rule.rates[0], values, "rate", 0, 1)
        strength = between(rule.strength or 0, values, "strength", -1, 1)
        if not variables:
            raise InputError("the score reads every variable; say which `variables` go missing")
        if rate:
            mechanisms.append(ByChance(np.isin(observed, variables), rate, rule.score, strength))
    return mechanisms


def by_plan(
    rules: Sequence[PlannedMissing], observed: Sequence[str], values: Values
) -> list[ByPlan]:
    mechanisms = []
    for rule in rules:
        shares = shares_of(rule.shares, len(rule.patterns), values)
        patterns = np.array([[name in left for name in observed] for left in rule.patterns])
        if patterns[shares > 0].any():
            mechanisms.append(ByPlan(patterns, shares.cumsum()[:-1]))
    return mechanisms
