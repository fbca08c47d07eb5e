"""Partial invariance: fits and tests in which each replication holds its own units equal."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from simstudy.core.estimates import Status, Test
from simstudy.core.inference import wald_statistic
from simstudy.core.sample import Sample
from simstudy.item_bias.units import Units
from simstudy.sem.block_parts import parts_from
from simstudy.sem.bread import Bread
from simstudy.sem.dense import inverse
from simstudy.sem.fit_indices import Misfit
from simstudy.sem.ml.optimum import is_improper
from simstudy.sem.slopes import free_parameters
from simstudy.sem.solved import Solved
from simstudy.sem.ties import Ties

_TOLERANCE = 1e-6  # within 0.001 standard errors before the last step
_WORSE_BY_ROUNDING = 1e-4  # in a chi-square


class Fits(NamedTuple):
    """A whole batch's fits, in terms of `units.wide`."""

    held: np.ndarray  # (reps, units)
    theta: np.ndarray
    discrepancy: np.ndarray  # half a chi-square, but for a constant
    status: np.ndarray

    def succeeded(self, reps: np.ndarray) -> np.ndarray:
        """The replications among `reps` whose fits succeeded."""
        return reps[self.status[reps] <= Status.IMPROPER]


@dataclass(frozen=True)
class Partial:
    """Methods take the numbers `reps` of the replications to work on, and return all of them."""

    units: Units
    ties: Ties
    start: Fits  # with every unit held, unless `rescued`

    @classmethod
    def of(cls, units: Units, sample: Sample) -> Self:
        solved, reps = units.start.solve(sample, ()), len(sample)
        objective = units.start.objective(solved, sample)
        assert objective is not None
        ties = Ties.of(objective, units.release)
        held = np.ones((reps, len(units)), bool)
        start = Fits(held, ties.larger.theta(solved.theta), np.zeros(reps), solved.status)
        partial = cls(units, ties, start)
        return replace(partial, start=partial.refit(start, held, np.arange(reps)))

    def rescued(self, sample: Sample) -> Self:
        """Refit failed starts, which gross bias can cause, with only the named anchors held."""
        units, start = self.units, self.start
        failed = np.flatnonzero(start.status == Status.NOT_CONVERGED)
        if not len(failed) or not all(link.is_anchored for link in units.links):
            return self
        solved = units.with_tested_free().solve(sample, ())
        rows, theta = solved.table.row_values(solved.theta), start.theta.copy()
        for row, p in enumerate(units.wide.parameters):
            if p.free >= 0:
                theta[failed, p.free] = rows[failed, row]
        status = np.where(start.status == Status.NOT_CONVERGED, solved.status, start.status)
        anchors = np.tile(~units.is_tested, (len(status), 1))
        fits = self.refit(start._replace(theta=theta, status=status), anchors, failed)
        return replace(self, start=fits)

    def refit(self, fits: Fits, held: np.ndarray, reps: np.ndarray) -> Fits:
        """From `fits`, to those in which `reps` hold the units `held`. Failed ones stay so."""
        new = Fits(*(array.copy() for array in fits))
        if len(reps := fits.succeeded(reps)):
            new.held[reps] = held[reps]
            most = getattr(self.units.start, "max_iterations", 200)
            found = self.ties.fit(fits.theta, self._ties(new), reps, most, _TOLERANCE)
            new.theta[reps], new.discrepancy[reps], new.status[reps] = found[:3]
        return new

    def _ties(self, fits: Fits) -> np.ndarray:
        return fits.held[:, self.units.unit_of_tie]

    @cached_property
    def is_robust(self) -> bool:
        return self._meat(self.start) is not None

    @np.errstate(all="ignore")
    def _meat(self, fits: Fits) -> np.ndarray | None:
        return self.ties.objective.meat(self.units.wide, fits.theta, observed=True)

    def no_tests(self) -> Test:
        return Test(*np.full((2, *self.start.held.shape), np.nan))

    @np.errstate(all="ignore")
    def score_tests(self, fits: Fits, reps: np.ndarray) -> Test:
        """Of each tested unit that is held.

        A robust estimator's is the generalised score test. For ordered items that rejects too often
        in small samples, so theirs is the plain one with Satterthwaite's adjustment.
        """
        tests, reps, of_tie = self.no_tests(), fits.succeeded(reps), self.units.unit_of_tie
        if not len(reps):
            return tests
        scorer = self.ties.scorer(fits.theta, self._ties(fits), reps)
        if len(of_tie) == self.units.is_tested.sum() and scorer.reduced.meat is None:
            tests.statistic[np.ix_(reps, of_tie)], tests.df[:] = scorer.singly().plain, 1
            return tests
        for u in np.flatnonzero(self.units.is_tested):
            joint = scorer.part(np.flatnonzero(of_tie == u).tolist()).jointly()
            test = joint.adjusted if self.units.table.categories else joint.robust
            tests.statistic[reps, u], tests.df[reps, u] = test[:2]
        return tests

    @np.errstate(all="ignore")
    def covariances(self, fits: Fits, reps: np.ndarray) -> tuple[Bread, Bread]:
        """For `reps` alone: the inverse information V within the ties, and V B V if robust."""
        plain, meat = self.ties.inverse(fits.theta, self._ties(fits), reps), self._meat(fits)
        return plain, plain if meat is None else plain.whitened().sandwich(meat[reps])[0]

    def differences(self, fits: Fits, reps: np.ndarray) -> Callable[[int], list[np.ndarray]]:
        """For `reps` alone: a unit's later groups less its first, and their two `covariances`."""
        values, both = self.ties.differences(fits.theta[reps]), self.covariances(fits, reps)

        def of_unit(unit: int) -> list[np.ndarray]:
            ties = np.flatnonzero(self.units.unit_of_tie == unit)
            return [values.take(ties, 1), *(self.ties.covariances(v, ties) for v in both)]

        return of_unit

    def solution(self, fits: Fits, names: tuple[str, ...]) -> Solved:
        """With the covariances that the quantities `names` need. They ignore the selection."""
        table, status = self.units.wide, fits.status.copy()
        wanted, reps = free_parameters(table, names), fits.succeeded(np.arange(len(status)))
        if wanted and len(reps):
            found = self.covariances(fits, reps)[1]
            is_lost = np.isnan(found.own).any(axis=(1, 2, 3)) | np.isnan(found.shared).any(
                axis=(1, 2)
            )
            status[reps[is_lost]] = Status.SINGULAR
            parts = parts_from(Bread(*(_at(reps, a, len(status)) for a in found)), table, wanted)
        else:
            parts = np.broadcast_to(np.nan, (len(status), 1, len(wanted), len(wanted)))
        with np.errstate(all="ignore"):
            status[(status == Status.OK) & is_improper(table, fits.theta)] = Status.IMPROPER
        return Solved(table, fits.theta, wanted, parts, status)


def _at(reps: np.ndarray, values: np.ndarray, count: int) -> np.ndarray:
    """The `values` of `reps` among `count` replications, with NaN for the others."""
    if len(reps) == count:
        return values
    whole = np.full((count, *values.shape[1:]), np.nan)
    whole[reps] = values
    return whole


@np.errstate(all="ignore")
def wald(values: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    """d' V^-1 d, in units of the standard errors."""
    se, df = np.sqrt(covariance.diagonal(0, 1, 2)), np.full(len(values), values.shape[1])
    return wald_statistic(values / se, covariance / se[:, None] / se[..., None], df, 1e-12)


def added_misfit(smaller: np.ndarray, larger: np.ndarray) -> np.ndarray:
    """The chi-square from two discrepancies. A larger model that fits worse missed its minimum."""
    added = 2 * (smaller - larger)
    return np.where(added > -_WORSE_BY_ROUNDING, np.maximum(added, 0), np.nan)


@np.errstate(all="ignore")
def scaled_difference(added: np.ndarray, plain: np.ndarray, robust: np.ndarray) -> np.ndarray:
    """Satorra's (2000) difference test. Its weights are the roots of plain^-1 robust.

    Those are the two covariance matrices of the tested differences, in the larger model.
    """
    roots, df = inverse(plain) @ robust, np.full(len(added), float(plain.shape[1]))
    traces = roots.trace(0, 1, 2), np.vecdot(roots, roots.mT).sum(axis=1)
    return Misfit.scaled_and_shifted(added, df, *traces).test.statistic
