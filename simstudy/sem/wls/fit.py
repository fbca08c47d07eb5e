"""One model's least-squares fit to a batch, with its test and its indices of fit."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Literal

import numpy as np

from simstudy.core.estimates import Status, Test
from simstudy.sem.bread import over_groups
from simstudy.sem.constrained import constraints_of
from simstudy.sem.fit_indices import Misfit
from simstudy.sem.ml.data import baseline
from simstudy.sem.ml.optimum import is_improper
from simstudy.sem.quantities import Quantity
from simstudy.sem.solved import Solved
from simstudy.sem.table import ParameterTable
from simstudy.sem.wls import data as weighting
from simstudy.sem.wls.data import Data
from simstudy.sem.wls.optimum import LeastSquares, evaluate, minimise
from simstudy.sem.wls.robust import Robust, residual_statistic
from simstudy.sem.wls.shape import COVARIANCE, MEAN, THRESHOLD
from simstudy.sem.wls.statistics import Statistics, with_normal_spreads
from simstudy.sem.wls.structure import free_entries, threshold_order

Estimator = Literal["wlsmv", "ulsmv", "wls", "dwls", "uls", "gls"]


@dataclass(frozen=True)
class Problem:
    """A batch's statistics as one estimator weights them. Its rules are lavaan's.

    WLS and GLS have the best weights, and so plain standard errors and tests. The others have
    sandwich standard errors, and WLSMV and ULSMV scale and shift the test. For continuous data,
    DWLS and ULS assume normality and use Browne's residual test; for ordered data they have no
    p value.
    """

    estimator: Estimator
    statistics: Statistics
    max_iterations: int

    @property
    def is_scaled(self) -> bool:
        return self.estimator in ("wlsmv", "ulsmv")

    @property
    def is_unweighted(self) -> bool:
        return self.estimator in ("uls", "ulsmv")

    @property
    def has_residual_test(self) -> bool:
        return self.estimator in ("dwls", "uls") and not self.statistics.shape.is_ordered.any()

    @property
    def has_p_value(self) -> bool:
        return self.estimator not in ("dwls", "uls") or self.has_residual_test

    @cached_property
    def unit(self) -> np.ndarray | float:
        """What 2 F is multiplied by to give the plain statistic."""
        return weighting.typical_unit(self.statistics) if self.is_unweighted else 1.0

    @cached_property
    def objective(self) -> LeastSquares:
        statistics = self.statistics
        if self.estimator == "wls":
            return LeastSquares(weighting.fully_weighted(statistics))
        if self.estimator == "gls":
            return LeastSquares(weighting.normally_weighted(statistics))
        if self.has_residual_test:
            statistics = with_normal_spreads(statistics)
        if self.is_unweighted:
            return Robust(weighting.unweighted(statistics, self.unit), statistics.spreads)
        return Robust(weighting.diagonally_weighted(statistics), statistics.spreads)

    @property
    def data(self) -> Data:
        return self.objective.data

    @np.errstate(all="ignore")
    def solve(self, table: ParameterTable, wanted: tuple[int, ...]) -> "SolvedWLS":
        objective, data = self.objective, self.data
        is_robust = isinstance(objective, Robust)
        found = minimise(table, data, () if is_robust else wanted, self.max_iterations)
        status, parts = self._status(table, found.theta, found.status), found.covariance[:, None]
        chisq = np.where(status > Status.IMPROPER, np.nan, 2 * found.discrepancy)
        misfit = Misfit(chisq * self.unit, np.full(len(status), float(table.df)))
        if isinstance(objective, Robust) and (wanted or self.is_scaled):
            parts, *traces = objective.sandwich(table, found.theta, wanted)
            misfit = self._scaled(misfit, *traces) if self.is_scaled else misfit
        if self.has_residual_test:
            best = evaluate(table, weighting.normally_weighted(self.statistics), found.theta)
            residual = np.maximum(residual_statistic(table, found.theta, best.slopes), 0)
            misfit = misfit._replace(chisq=np.where(np.isnan(chisq), np.nan, residual))
        tests = {"chisq": self.as_reported(misfit.test)} if table.df else {}
        return SolvedWLS(
            table,
            found.theta,
            wanted,
            parts,
            status,
            tests,
            problem=self,
            misfit=misfit,
        )

    def _scaled(self, plain: Misfit, trace: np.ndarray, square_trace: np.ndarray) -> Misfit:
        traces = trace * self.unit, square_trace * self.unit**2
        return Misfit.scaled_and_shifted(plain.chisq, plain.df, *traces)

    def _status(self, table: ParameterTable, theta: np.ndarray, found: np.ndarray) -> np.ndarray:
        status, own = np.where(self.data.is_usable, found, Status.SINGULAR), self.statistics.status
        improper = is_improper(table, theta) | (own == Status.IMPROPER)
        status[(status == Status.OK) & improper] = Status.IMPROPER
        status[(self.absent(table) & ~_is_private(table)).any(axis=1)] = Status.TOO_FEW_CATEGORIES
        return np.where(own > Status.IMPROPER, own, status).astype(np.int8)

    def absent(self, table: ParameterTable) -> np.ndarray:
        """(reps, thresholds): those of the table that an empty category leaves without data."""
        shape = self.statistics.shape
        at = shape.of_kind(THRESHOLD)[0][np.argsort(threshold_order(table, shape))]
        return self.statistics.findings.absent[:, 0, at]

    def as_reported(self, test: Test) -> Test:
        return test if self.has_p_value else test._replace(p=np.full(len(test.df), np.nan))

    @np.errstate(all="ignore")
    def baseline_misfit(self, table: ParameterTable) -> Misfit:
        """That of the model in which only covariates covary.

        With ordered variables, that model sets the pairs' statistics to 0 and leaves the rest free.
        """
        if not table.categories:
            return self.solve(baseline(table), ()).misfit
        objective, pairs = self.objective, self.statistics.shape.pairs
        s, df = self.data.values[..., :pairs], np.full(len(self.data.values), table.groups * pairs)
        if not isinstance(objective, Robust):
            weights = weighting.best_weights(self.statistics, pairs)
            return Misfit(over_groups(np.vecdot(s, (weights @ s[..., None])[..., 0])), 1.0 * df)
        chisq = over_groups(np.vecdot(s, self.data.weights[..., :pairs] * s))
        plain = Misfit(chisq * self.unit, 1.0 * df)
        return self._scaled(plain, *objective.leading_traces(pairs)) if self.is_scaled else plain


def _is_private(table: ParameterTable) -> np.ndarray:
    """(thresholds,): whether it is free in the first group, and tied to nothing."""
    free, own = free_entries(table), table.thresholds.free[0]
    is_single = np.bincount(free.ravel() + 1)[own + 1] == 1
    return (own >= 0) & is_single & ~np.isin(own, constraints_of(table).read)


@dataclass(frozen=True, kw_only=True)
class SolvedWLS(Solved):
    problem: Problem
    misfit: Misfit

    def quantities(self, names: Sequence[str]) -> list[Quantity]:
        """Whatever reads an absent threshold is NaN."""
        found = super().quantities(names)
        if not (absent := self.problem.absent(self.table)).any():
            return found
        blanks = dict(
            zip(self.table.thresholds.free[0], np.where(absent.T, np.nan, 1), strict=True)
        )
        for n, (value, gradient) in enumerate(found):
            blank = prod(blanks.get(self.wanted[a], 1) for a in gradient)
            found[n] = value * blank, {a: slope * blank for a, slope in gradient.items()}
        return found

    @np.errstate(all="ignore")
    def srmr(self) -> np.ndarray:
        """Bentler's root mean square standardised residual, averaged over groups by size.

        As in lavaan, it counts the means only if no variable is ordered.
        """
        data, counts = self.problem.data, self.problem.statistics.counts
        shape, p = data.shape, len(data.shape.variables)
        residuals = data.values - evaluate(self.table, data, self.theta).implied
        residuals /= shape.units(data.values, data.covariates)
        means = shape.of_kind(MEAN)[0][: 0 if shape.is_ordered.any() else p]
        counted = residuals.take([*shape.of_kind(COVARIANCE)[0], *means], axis=2)
        each = np.sqrt(np.vecdot(counted, counted) / (p * (p + 1) / 2 + len(means)))
        srmr = over_groups(counts * each) / counts.sum(axis=1)
        return np.where(np.isnan(self.misfit.chisq), np.nan, srmr)
