"""Monotone dropout: a case that misses a wave misses all later ones."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from math import sqrt

import numpy as np

from simstudy.core.interfaces import Values
from simstudy.kernels.compiling import kernel, subroutine
from simstudy.sem.population.cases import Cases
from simstudy.sem.population.rules import Missing, between

_CELLS = 2048


@dataclass(frozen=True)
class Dropout:
    """Before each later wave, the cases that remain leave as `missing.ByChance` loses values."""

    summed: np.ndarray  # (waves - 1, observed) 1 for the variables of the wave before
    patterns: np.ndarray  # (waves, observed) what is lost, by the last wave attended
    integrals: np.ndarray  # (waves - 1, _CELLS + 2), see `_integral`
    score: str | None

    def lost(self, cases: Cases, drawn: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        if self.score is None:
            scores = self.summed @ drawn[:, : self.summed.shape[1]].T
        else:
            scores = np.tile(cases.score(self.score, drawn), (len(self.summed), 1))
        last = _last_waves(scores, scores.argsort(), rng.random(scores.shape), self.integrals)
        return self.patterns.take(last, axis=0)


def by_wave(rules: Sequence[Missing], observed: Sequence[str], values: Values) -> list[Dropout]:
    mechanisms = []
    for rule in (rule for rule in rules if rule.waves):
        rates = [between(rate, values, "rate", 0, 1) for rate in rule.rates]
        strength = between(rule.strength or 0, values, "strength", -1, 1)
        waves = np.array([np.isin(observed, wave) for wave in rule.waves])
        patterns = np.array([waves[last + 1 :].any(axis=0) for last in range(len(waves))])
        integrals = np.array([_integral(rate, strength) for rate in rates])
        summed = waves[:-1] * float(strength != 0)  # equal scores are quick to sort
        if any(rates):
            mechanisms.append(Dropout(summed, patterns, integrals, rule.score))
    return mechanisms


@lru_cache(maxsize=256)
def _integral(rate: float, strength: float) -> np.ndarray:
    """At u = 0, 1 / _CELLS, ...: the chance that a case is in the lowest share u, and leaves.

    One at the normal score z leaves if strength * z + sqrt(1 - strength^2) * e exceeds a cut,
    which is solved for so that the whole integral is the rate.
    """
    from scipy.optimize import brentq
    from scipy.special import ndtr, ndtri

    chances = np.full(_CELLS, rate)
    if strength and 0 < rate < 1:
        pull = strength * ndtri((np.arange(_CELLS) + 0.5) / _CELLS)
        noise = max(sqrt(1 - strength**2), 1e-4)
        cut = brentq(lambda cut: ndtr((pull - cut) / noise).mean() - rate, -50, 50)
        chances = ndtr((pull - cut) / noise)
    return np.r_[0, chances, 0].cumsum() / _CELLS


@subroutine
def _up_to(integral: np.ndarray, share: float) -> float:
    cell = int(share * _CELLS)
    return integral[cell] + (share * _CELLS - cell) * (integral[cell + 1] - integral[cell])


@kernel
def _last_waves(
    scores: np.ndarray, order: np.ndarray, uniforms: np.ndarray, integrals: np.ndarray
) -> np.ndarray:
    """Each case's last wave, from 0. Equal scores share the mean chance of their ranks."""
    last, ranked = np.zeros(scores.shape[1], np.intp), np.empty(scores.shape[1], np.intp)
    for wave in range(len(scores)):
        remaining = 0
        for case in order[wave]:
            ranked[remaining] = case
            remaining += last[case] == wave
        first, below = 0, 0.0
        for stop in range(1, remaining + 1):
            if stop == remaining or scores[wave, ranked[stop]] != scores[wave, ranked[first]]:
                above = _up_to(integrals[wave], stop / remaining)
                chance = (above - below) * remaining / (stop - first)
                for rank in range(first, stop):
                    last[ranked[rank]] += uniforms[wave, ranked[rank]] >= chance
                first, below = stop, above
    return last
