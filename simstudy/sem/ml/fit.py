"""One model's ML fit to a batch, with its test and its indices of fit."""

from dataclasses import dataclass

import numpy as np

from simstudy.core.estimates import Test
from simstudy.kernels.linalg import log_determinants
from simstudy.sem.dense import inverse
from simstudy.sem.fit_indices import MISFIT_INDICES, Misfit
from simstudy.sem.ml.corrections import Correction
from simstudy.sem.ml.data import Data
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
    scaling = (first.df * first.scaling - second.df * second.scaling) / df
    statistic = added_misfit(first, second) / np.where(scaling > 0, scaling, np.nan)
    return Test(statistic, np.full(len(statistic), float(abs(df))))


def added_misfit(first: SolvedML, second: SolvedML) -> np.ndarray:
    """The plain chi-square difference. A larger model that fits worse has missed its maximum."""
    difference = np.sign(first.table.df - second.table.df) * (first.chisq - second.chisq)
    return np.where(difference > -1e-6, np.maximum(difference, 0), np.nan)
