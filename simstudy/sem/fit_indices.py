"""The indices of fit and the scaled tests that all estimators share. Arrays are (reps,)."""

from typing import NamedTuple

import numpy as np

from simstudy.core.estimates import Test

COMPARATIVE = ("cfi", "tli")
INTERVAL = ("rmsea_lower", "rmsea_upper")
MISFIT_INDICES = (*COMPARATIVE, "rmsea", *INTERVAL)


class Misfit(NamedTuple):
    """A model's plain chi-square. Its test refers chisq / scaling + shift to `df`."""

    chisq: np.ndarray
    df: np.ndarray
    scaling: np.ndarray | float = 1.0
    shift: np.ndarray | float = 0.0

    @classmethod
    def scaled(cls, chisq: np.ndarray, df: np.ndarray, trace: np.ndarray) -> "Misfit":
        """With the mean of a chi-square, given tr(U Gamma) (Satorra and Bentler, 1994)."""
        return cls(chisq, df, np.where(df > 0, trace / np.maximum(df, 1), 1))

    @classmethod
    @np.errstate(all="ignore")
    def scaled_and_shifted(
        cls, chisq: np.ndarray, df: np.ndarray, trace: np.ndarray, square_trace: np.ndarray
    ) -> "Misfit":
        """With its variance too, given tr((U Gamma)^2) (Asparouhov and Muthen, 2010)."""
        scaling = np.where(df > 0, np.sqrt(square_trace / df), 1)
        return cls(chisq, df, scaling, np.where(df > 0, df - trace / scaling, 0))

    @property
    def _usable_scaling(self) -> np.ndarray:
        return np.where(np.greater(self.scaling, 0), self.scaling, np.nan)

    @property
    def test(self) -> Test:
        statistic = self.chisq / self._usable_scaling + self.shift
        return Test(np.where(self.df > 0, statistic, np.nan), np.maximum(self.df, 0))

    @property
    def excess(self) -> np.ndarray:
        """The plain chi-square, less its expectation if the model is true."""
        return self.chisq - self._usable_scaling * (self.df - self.shift)

    @property
    def excess_per_df(self) -> np.ndarray:
        """Without degrees of freedom it is 0, unless the fit failed."""
        return np.where(self.df > 0, self.excess / np.maximum(self.df, 1), 0 * self.excess)


def cfi(own: Misfit, baseline: Misfit) -> np.ndarray:
    worst = np.maximum(own.excess, baseline.excess)
    return 1 - np.maximum(own.excess, 0) / np.maximum(worst, 1e-8)


@np.errstate(all="ignore")
def tli(own: Misfit, baseline: Misfit) -> np.ndarray:
    return 1 - own.excess_per_df * baseline.df / baseline.excess


@np.errstate(all="ignore")
def rmsea(own: Misfit, n: np.ndarray, groups: int) -> np.ndarray:
    """With Steiger's (1998) correction for several groups, of `n` cases in all."""
    return np.sqrt(np.maximum(own.excess_per_df, 0) * groups / n)


@np.errstate(all="ignore")
def rmsea_limit(own: Misfit, n: np.ndarray, groups: int, quantile: float) -> np.ndarray:
    """The RMSEA under which the test statistic is this `quantile` of a noncentral chi-square.

    The noncentrality is multiplied by the test's scaling (Brosseau-Liard and others, 2012).
    """
    from scipy.special import chdtr, chndtrinc

    statistic, df, _ = own.test
    is_positive = chdtr(df, statistic) > quantile
    noncentrality = 0 * abs(own.excess)  # NaN stays NaN
    noncentrality[is_positive] = chndtrinc(statistic[is_positive], df[is_positive], quantile)
    return np.sqrt(own.scaling * noncentrality / np.maximum(df, 1) * groups / n)


def scaled_difference(
    added: np.ndarray, df: int, bread: np.ndarray, meat: np.ndarray, nested: np.ndarray
) -> Test:
    """Satorra's (2000) test of the chi-square `added` by `df` constraints, scaled and shifted.

    `bread` is the larger model's inverse information P^-1 and `meat` its gradient's covariances
    B, both (reps, q, q). The q - df columns of `nested`, H, span the changes in its parameters
    that the constraints allow. Then U Gamma has the roots of (P^-1 - H (H'P H)^-1 H') B, which
    is P^-1 A (A'P^-1 A)^-1 A'P^-1 B for the orthogonal complement A of H.
    """
    usable = np.isfinite([a.sum(axis=(1, 2)) for a in (bread, meat, nested)]).all(axis=0)
    bread, meat, nested = bread[usable], meat[usable], nested[usable]
    # In units of the standard errors, so that the variables' units cost no precision.
    variances = bread.diagonal(0, 1, 2)[..., None]
    se = np.sqrt(np.where(variances > 0, variances, 1))  # a parameter at its bound has none
    complement = np.linalg.qr(nested / se, mode="complete")[0][..., -df:] / se
    spread = bread @ complement
    roots = np.linalg.pinv(complement.mT @ spread, hermitian=True) @ spread.mT @ meat @ spread
    traces = np.full((2, len(added)), np.nan)
    traces[:, usable] = roots.trace(0, 1, 2), np.vecdot(roots, roots.mT).sum(axis=1)
    return Misfit.scaled_and_shifted(added, np.full(len(added), float(df)), *traces).test
