"""Range restriction: a group's size counts the cases that were selected."""

from collections.abc import Callable, Sequence
from functools import partial
from math import ceil

import numpy as np

from simstudy.core.errors import InputError
from simstudy.core.expressions import number
from simstudy.core.interfaces import Values
from simstudy.sem.population.cases import Cases
from simstudy.sem.population.rules import Selection, between

LEAST_SHARE = 0.001
_TRIAL = 20_000

Draw = Callable[[Cases, np.random.Generator, int], np.ndarray]


def in_force(rules: Sequence[Selection], values: Values) -> Selection | None:
    """The rule that selects here, if one does."""
    if len(rules) > 1:
        raise InputError("two selections hold in the same group and condition")
    return next((r for r in rules if r.top is None or number(r.top, values) != 1), None)


def selecting(rule: Selection | None, cases: Cases) -> Draw:
    """A function that draws a number of selected cases."""
    if rule is None:
        return Cases.draw
    if rule.above is None:
        share = between(rule.top or 0, cases.values, "top", LEAST_SHARE, 1)
        return partial(_top, rule.score, share)
    cut = number(rule.above, cases.values)
    share = float(np.mean(cases.trial_scores(rule.score, _TRIAL) > cut))
    if share < LEAST_SHARE:
        raise InputError(f"fewer than {LEAST_SHARE:.1%} of cases score above {cut:g}")
    return partial(_above, rule.score, cut, round(share, 3))


def _top(score: str, share: float, cases: Cases, rng: np.random.Generator, size: int) -> np.ndarray:
    """The best of size / share applicants. Ties go to whoever came first."""
    applicants = cases.draw(rng, round(size / share))
    scores = cases.score(score, applicants)
    cut = np.partition(scores, -size)[-size] if size else np.inf
    chosen = scores > cut
    chosen[np.flatnonzero(scores == cut)[: size - chosen.sum()]] = True
    return applicants.compress(chosen, axis=0)


def _above(
    score: str, cut: float, share: float, cases: Cases, rng: np.random.Generator, size: int
) -> np.ndarray:
    """The first applicants who pass, of whom about `share` do."""
    chosen = np.empty((0, len(cases.names)))
    while (lacking := size - len(chosen)) > 0:
        applicants = cases.draw(rng, ceil((lacking + 2 * lacking**0.5) / share))
        passed = applicants.compress(cases.score(score, applicants) > cut, axis=0)
        chosen = np.concatenate([chosen, passed[:lacking]])
    return chosen
