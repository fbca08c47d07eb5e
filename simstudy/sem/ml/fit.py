"""One model's ML fit to a batch, with its test and its indices of fit."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from simstudy.core.estimates import Test
from simstudy.kernels.linalg import log_determinants
from simstudy.sem.fit_indices import MISFIT_INDICES, Misfit, scaled_difference
from simstudy.sem.ml.corrections import Correction
from simstudy.sem.ml.data import Data
from simstudy.sem.ml.moment_space import jacobian, moment_count
from simstudy.sem.ml.robust import chain_of, inverse, of_covariates, satorra_bentler
from simstudy.sem.objective import slots
from simstudy.sem.solved import Solved

INDICES = ("loglik", "npar", "aic", "bic", *MISFIT_INDICES, "srmr")


@dataclass(frozen=True, kw_only=True)
class SolvedML(Solved):
    data: Data
    chisq: np.ndarray  # (reps,) the plain likelihood ratio against the saturated model
    df: np.ndarray  # (reps,)
    scaling: np.ndarray  # (reps,) what a robust test divides it by; else 1
    shift: np.ndarray  # (reps,) what MLMV then adds; else 0
    correction: Correction | None = None
    bread: np.ndarray | None = None  # (reps, free, free) I^-1, kept for MLMV's difference test

    def reflected(self, signs: np.ndarray) -> Self:
        bread = None if self.bread is None else self.bread * signs[:, None] * signs[:, :, None]
        return replace(super().reflected(signs), bread=bread)

    @property
    def misfit(self) -> Misfit:
        return Misfit(self.chisq, self.df, self.scaling, self.shift)

    def loglik(self) -> np.ndarray:
        """The log-likelihood, conditional on the covariates."""
        counts, means, _ = self.data.cells
        at = self.table.covariate_columns
        seen = (counts * (~np.isnan(np.delete(means, at, -1))).sum(axis=-1)).sum(axis=(1, 2))
        given = 2 * _marginal_discrepancy(self.data, at)
        return (given - seen * np.log(2 * np.pi) - self.chisq) / 2 - self.data.least

    def srmr(self) -> np.ndarray:
        """Bentler's root mean square standardised residual, averaged over groups by size."""
        n, means, covariances = self.data.moments
        implied, p = self.table.ram(self.theta).implied, means.shape[-1]
        sd = np.sqrt(covariances.diagonal(0, 2, 3))
        gaps = covariances - implied.covariances[..., :p, :p]
        residuals = gaps / sd[..., None] / sd[..., None, :]
        unseen = np.zeros(residuals.shape, bool) if self.data.unseen is None else self.data.unseen
        squares = (np.tril(residuals * ~unseen) ** 2).sum(axis=(2, 3))
        squares += (((means - implied.means[..., :p]) / sd) ** 2).sum(axis=2)
        count = self.table.moment_count(p) / self.table.groups - unseen.sum(axis=(2, 3))
        each = np.sqrt(squares / count)
        return np.where(np.isnan(self.chisq), np.nan, (n * each).sum(axis=1) / n.sum(axis=1))

    def indices(self) -> dict[str, np.ndarray]:
        """Those of INDICES that are not made from a chi-square."""
        table, n, loglik = self.table, self.data.moments.counts.sum(axis=1), self.loglik()
        given = table.moment_count(len(table.covariates))
        npar = np.full(len(n), table.size - table.equalities - given)
        with np.errstate(all="ignore"):
            return {
                "loglik": loglik,
                "npar": npar,
                "aic": 2 * npar - 2 * loglik,
                "bic": np.log(n) * npar - 2 * loglik,
                "srmr": self.srmr(),
            }


def _marginal_discrepancy(data: Data, at: list[int]) -> np.ndarray | float:
    """The discrepancy of the variables `at` alone, at the saturated model's moments."""
    if not at:
        return 0.0
    counts, means, covariances = data.cells
    d = means[..., at] - data.moments.means[:, :, None, at]
    both = ~np.isnan(d[..., None] + d[..., None, :])
    scatter = np.where(both, covariances[..., at, :][..., at] + d[..., None] * d[..., None, :], 0)
    sigma = np.where(both, data.moments.covariances[:, :, None, at][..., at], np.eye(len(at)))
    each = counts * (log_determinants(sigma) + (inverse(sigma) * scatter).sum(axis=(3, 4)))
    # A running sum is not changed by the empty cells that pad it, as a pairwise one would be.
    return each.reshape(len(each), -1).cumsum(axis=1)[:, -1] / 2


def likelihood_ratio(first: SolvedML, second: SolvedML) -> Test:
    """The test between nested models, scaled after MLM or MLR as by Satorra and Bentler (2001)."""
    df = first.table.df - second.table.df
    if first.bread is not None:
        return _shifted_difference(*((first, second) if df > 0 else (second, first)))
    scaling = (first.df * first.scaling - second.df * second.scaling) / df
    statistic = added_misfit(first, second) / np.where(scaling > 0, scaling, np.nan)
    return Test(statistic, np.full(len(statistic), float(abs(df))))


def added_misfit(first: SolvedML, second: SolvedML) -> np.ndarray:
    """The plain chi-square difference. A larger model that fits worse has missed its maximum."""
    difference = np.sign(first.table.df - second.table.df) * (first.chisq - second.chisq)
    return np.where(difference > -1e-6, np.maximum(difference, 0), np.nan)


@np.errstate(all="ignore")
def _shifted_difference(smaller: SolvedML, larger: SolvedML) -> Test:
    """MLMV's test.

    As in lavaan, H regresses the smaller model's Jacobian on the larger's, and B weighs by the
    expected information, whichever the bread is.
    """
    robust, bread, names = larger.correction, larger.bread, larger.table.layout.observed
    assert robust is not None
    assert bread is not None
    meat = satorra_bentler(larger.table, larger.theta, robust.data, robust.rows, robust.means)[0]
    are_given = set(smaller.table.covariates) == set(larger.table.covariates)
    basis, inner = (_free_directions(fit, are_given) for fit in (larger, smaller))
    q, r = np.linalg.qr(_moment_slopes(larger, names) @ basis)
    has_rank = abs(r.diagonal(0, 1, 2)).min(axis=1)[:, None, None] > 0
    projected = np.where(has_rank, q.mT @ _moment_slopes(smaller, names) @ inner, np.nan)
    nested = np.linalg.solve(np.where(has_rank, r, np.eye(r.shape[1])), projected)
    df = smaller.table.df - larger.table.df
    matrices = basis.mT @ bread @ basis, basis.mT @ meat.total() @ basis
    return scaled_difference(added_misfit(smaller, larger), df, *matrices, nested)


def _moment_slopes(fit: SolvedML, names: tuple[str, ...]) -> np.ndarray:
    """(reps, moments of all groups, free): the Jacobian, with the variables in this order."""
    table, implied = fit.table, fit.table.ram(fit.theta).implied
    order = [table.layout.index[name] for name in names]
    parts = jacobian(table, implied, np.eye(len(order))[:, order]).mT @ chain_of(table, implied)
    slopes = np.zeros((len(parts), table.groups, moment_count(table), table.size + 1))
    for g, at in enumerate(slots(table)):
        slopes[:, g][..., at] = parts[:, g]
    return slopes[..., :-1].reshape(len(parts), -1, table.size)


def _free_directions(fit: SolvedML, covariates_are_given: bool) -> np.ndarray:
    """(reps, free, directions): an orthonormal basis of the changes that equalities allow."""
    table = fit.table
    given = table.free[:, of_covariates(table) & covariates_are_given]
    basis = np.delete(np.eye(table.size), given[given >= 0], axis=1)
    equalities = [i for i, constraint in enumerate(table.constraints) if constraint.is_equality]
    if not equalities:
        return basis[None]
    slopes = table.constraint_values(fit.theta)[1].take(equalities, 1) @ basis
    return basis @ np.linalg.qr(slopes.mT, mode="complete")[0][..., len(equalities) :]
