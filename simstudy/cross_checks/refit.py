"""One replication: the other library's fit, and how far the stored results lie from it."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from simstudy.core.estimates import Estimates
from simstudy.core.sample import Sample
from simstudy.sem.method import SemMethod
from simstudy.sem.slopes import free_parameters
from simstudy.sem.solved import Solved
from simstudy.sem.truth.signs import open_signs


class Refit(NamedTuple):
    """NaN stands for what the library does not give."""

    theta: np.ndarray  # (free,)
    covariance: np.ndarray  # (free, free)
    tests: dict[str, float]
    loss: float = 0.0  # what an optimiser has minimised


class Uncheckable(Exception):
    """The other library cannot fit this. The message says why."""


def complete_rows(variables: Sequence[str], sample: Sample) -> tuple[np.ndarray, np.ndarray]:
    """The values and groups of the rows that have all of the `variables`."""
    values, group = (array[0] for array in sample.rows(variables))
    complete = (group >= 0) & ~np.isnan(values).any(axis=1)
    return values[complete], group[complete]


def gaps_between(
    method: SemMethod, sample: Sample, stored: Estimates, refit: Refit
) -> Iterator[tuple[str, dict[str, float]]]:
    """Stored less refitted, for all that was refitted. A stored NaN is infinitely far off."""
    table = method.table(len(sample.groups))
    everything, ok = tuple(range(table.size)), np.zeros(1, np.int8)
    solved = Solved(table, refit.theta[None], everything, refit.covariance[None, None], ok)
    solved = _oriented_like(stored, solved.among(sample), method.estimand_names(table))
    theirs = solved.estimates(method.estimand_names(table))
    for name, estimate, se in zip(theirs.names, theirs.estimate[0], theirs.se[0], strict=True):
        at = stored.names.index(name)
        ours = stored.estimate[0, at], stored.se[0, at]
        unit = (ours[1] if np.isnan(se) else se) or 1.0  # a fixed quantity has no standard error
        pairs = zip(("estimate", "se"), ours, (estimate, se), strict=True)
        if gap := {key: _gap(a, b, unit) for key, a, b in pairs if np.isfinite(b)}:
            yield name, gap
    joint = {
        test: solved.wald(names).statistic[0]
        for test, names in method.wald.items()
        if np.isfinite(refit.covariance[np.ix_(*[free_parameters(table, names)] * 2)]).all()
    }
    for name, statistic in (refit.tests | joint).items():
        if np.isfinite(statistic):
            test = stored.tests[name]
            spread = np.sqrt(2 * test.df[0] + 4 * statistic)
            yield name, {"statistic": _gap(test.statistic[0], statistic, spread)}


def _oriented_like(stored: Estimates, solved: Solved, names: Sequence[str]) -> Solved:
    """The other library gives a latent variable whose sign is open either one."""
    ours = stored.estimate[0, [stored.names.index(name) for name in names]]

    def distance(candidate: Solved) -> float:
        return np.nansum(abs(candidate.estimates(names).estimate[0] - ours))

    # A covariance changes sign with either of two latent variables, so go round twice.
    for reflection in 2 * open_signs(solved.table):
        signs = np.ones(solved.theta.shape)
        signs[:, reflection.negated] = -1
        solved = min(solved, solved.reflected(signs), key=distance)
    return solved


def _gap(ours: float, theirs: float, unit: float) -> float:
    return np.nan_to_num((ours - theirs) / unit, nan=np.inf, posinf=np.inf, neginf=-np.inf)
