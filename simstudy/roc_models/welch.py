"""Intervals and tests for maximum likelihood fits, adjusted for small classes as Welch's t is.

Areas are judged on the probit scale z, and b on the log scale. Since a = 0, z = 0 and auc = .5
are one hypothesis, they share one test; so does a difference on either of its scales.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from simstudy.core.estimates import Test
from simstudy.core.inference import satterthwaite, total
from simstudy.roc_models.curves import CurveTerm
from simstudy.roc_models.solution import Calibrated, Interval, Pivot, compared, sum_of_squares


class _Scale(NamedTuple):
    """Each curve's value on one scale, and Welch's adjustments to its variance."""

    value: np.ndarray  # (curves, reps)
    covariance: np.ndarray  # (curves, curves, reps), with divisors n - 1
    df: np.ndarray

    def around(self, terms: CurveTerm, pivot: Pivot) -> Interval:
        return pivot.interval(terms.of(self.value), terms.variance(self.covariance))

    def df_of(self, terms: CurveTerm) -> np.ndarray:
        if terms.baseline is None:
            return self.df[terms.curve]
        pair = np.array([terms.curve, terms.baseline])
        return satterthwaite(self.covariance[pair, pair], self.df[pair])


class Welch(Calibrated):
    def infer(self, terms: CurveTerm) -> Interval:
        if terms.quantity == "lambda":
            return super().infer(terms)
        if terms.baseline is not None:
            return self._difference(terms)
        if terms.quantity == "b":
            lower, upper, deviate = self._log_b.around(terms, self._pivot(terms, self._log_b))
            return Interval(np.exp(lower), np.exp(upper), deviate)
        chance = Pivot(*(x[terms.curve] for x in self._chance))
        if terms.quantity == "a":
            return self._scale("a").around(terms, chance)
        lower, upper, deviate = self._z.around(terms, chance)
        return Interval(ndtr(lower), ndtr(upper), deviate)

    def _difference(self, terms: CurveTerm) -> Interval:
        own = self._scale(terms.quantity)
        tested = {"auc": self._z, "a": own, "b": self._log_b}[terms.quantity]
        return own.around(terms, self._pivot(terms, tested))

    def homogeneity(self, terms: list[CurveTerm]) -> Test:
        """Cochran's Q, with each cluster's t turned into a normal deviate."""
        at = compared(terms)
        z, variance = self._z.value[at], self._z.covariance[at, at]
        t = (z - total(z / variance) / total(1 / variance)) / np.sqrt(variance)
        return sum_of_squares(_normal_deviate(t, self._z.df[at]), estimated=1)

    @cached_property
    def _z(self) -> _Scale:
        return self._scale("z")

    @cached_property
    def _log_b(self) -> _Scale:
        b, covariance, df = self._scale("b")
        return _Scale(np.log(b), covariance / b / b[:, None], df)

    @cached_property
    def _variances(self) -> np.ndarray:
        """The classes' shares of the sum of their variances: (2, curves, reps)."""
        b = self.curves.of("b")
        return np.array([b * b, np.ones(b.shape)]) / (1 + b * b)

    @cached_property
    def _of_means(self) -> tuple[np.ndarray, np.ndarray]:
        return _adjustments(self._variances, self.counts)

    @cached_property
    def _of_sds(self) -> tuple[np.ndarray, np.ndarray]:
        return _adjustments(1.0, self.counts)

    def _scale(self, quantity: str) -> _Scale:
        factor, df = self._of_sds if quantity == "b" else self._of_means
        covariance = self.curves.covariance_of(quantity) * factor * factor[:, None]
        return _Scale(self.curves.of(quantity), covariance, df)

    @cached_property
    def _chance(self) -> Pivot:
        """The test of z = 0. For normal scores it is Welch's t test.

        The variance of z has a part z^2 sum(share^2 / (2 n)) that is due to the classes' SDs.
        It is left out, since the t distribution allows for them.
        """
        (z, covariance, df), (factor, _) = self._z, self._of_means
        of_sds = (factor * z) ** 2 * total(self._variances**2 / (2 * self.counts))
        of_means = factor**2 * total(self._variances / self.counts)
        variance = np.maximum(np.einsum("ccr->cr", covariance) - of_sds, of_means)
        return self._referred(z / np.sqrt(variance), df)

    def _pivot(self, terms: CurveTerm, scale: _Scale) -> Pivot:
        _, _, t = self.symmetric(terms.of(scale.value), terms.variance(scale.covariance))
        return self._referred(t, scale.df_of(terms))

    def _referred(self, t: np.ndarray, df: np.ndarray) -> Pivot:
        critical = np.sqrt(df * np.expm1(self.critical**2 / (df - 0.5)))
        return Pivot(t, critical, _normal_deviate(t, df))


def _adjustments(variances: np.ndarray | float, n: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For a variance sum(variances / n): how divisors n - 1 raise its root, and its df."""
    unbiased = variances / (n - 1)
    return np.sqrt(total(unbiased) / total(variances / n)), satterthwaite(unbiased, n - 1)


def _normal_deviate(t: np.ndarray, df: np.ndarray) -> np.ndarray:
    """z^2 = (df - 1/2) log(1 + t^2 / df): within 1% from 5 df, and far quicker than t's tails."""
    return np.copysign(np.sqrt((df - 0.5) * np.log1p(t * t / df)), t)
