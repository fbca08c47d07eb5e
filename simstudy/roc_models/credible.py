"""Intervals and tests for Bayesian fits."""

from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc, ndtri

from simstudy.core.estimates import Test
from simstudy.core.inference import total
from simstudy.roc_models.curves import CurveTerm
from simstudy.roc_models.solution import Calibrated, Deviates, Interval, compared, sum_of_squares


class Credible(Calibrated):
    """Central posterior intervals, whose p is twice the smaller tail beyond the null."""

    def infer(self, terms: CurveTerm) -> Interval:
        normal = np.array(self.symmetric(*self.curves.moments(terms)))  # for two scores
        for i, curve in enumerate(terms.curve):
            term = CurveTerm(
                terms.quantity, curve, None if terms.baseline is None else terms.baseline[i]
            )
            normal[:, i] = self.curves.tails.get(term, normal[:, i])
        return Interval(*normal)


class Broca(Credible):
    """The paper's tests: m' S^-1 m, from the posterior's mean and covariance."""

    def test(self, kind: str, terms: list[CurveTerm], deviates: Deviates) -> Test:
        return self.chi_square(terms)


class Unpooled(NamedTuple):
    """Each curve's d and z from its own class means, and their variances. NaN for an empty cell."""

    d: np.ndarray
    d_variance: np.ndarray
    z: np.ndarray
    z_variance: np.ndarray

    @classmethod
    def of(cls, classes: np.ndarray, variances: np.ndarray) -> "Unpooled":
        """From counts and means (3, curves, 2), and draws of the variances (curves, 2, draws)."""
        n, mean, _ = classes
        d = np.where(n.all(1), mean[:, 1] - mean[:, 0], np.nan)
        variance, both = (variances.mean(2) / n).sum(1), variances.sum(1)
        z = d / np.sqrt(both.mean(1))
        return cls(d, variance, z, variance / both.mean(1) + z * z * np.log(both).var(1) / 4)


class TwoLevel(Credible):
    """Tests that take the class means from each cluster's data, and only the SDs from the model.

    The posterior pulls the clusters together. Its m' S^-1 m is therefore too small where they are
    alike, and too large for a cluster that has no effect among others that have one.
    """

    def test(self, kind: str, terms: list[CurveTerm], deviates: Deviates) -> Test:
        assert self.curves.unpooled is not None
        own = Unpooled(*self.curves.unpooled)
        if kind == "equal_clusters":
            at = compared(terms)
            return _mean_and_spread(own.z[at], own.z_variance[at])[1]
        stacked = CurveTerm.stacked(terms)
        distance, variance = stacked.of(own.d), own.d_variance[stacked.curve]
        if stacked.baseline is not None:
            variance = variance + own.d_variance[stacked.baseline]
        if len(terms) == 1:
            return sum_of_squares(distance / np.sqrt(variance))
        return _all_zero(distance, variance)


def _mean_and_spread(value: np.ndarray, variance: np.ndarray) -> tuple[np.ndarray, Test]:
    """The deviate of the clusters' weighted mean, and Cochran's Q, over those that have a value."""
    known = ~np.isnan(value)
    value, weight = np.where(known, value, 0), np.where(known, 1 / variance, 0)
    mean, df = total(weight * value) / total(weight), np.maximum(known.sum(0) - 1.0, 0)
    q = np.where(df > 0, total(weight * (value - mean) ** 2), np.nan)
    return mean * np.sqrt(total(weight)), Test(q, df)


def _all_zero(value: np.ndarray, variance: np.ndarray) -> Test:
    """One df for the clusters' mean, and one for all of their differences: the two are independent.

    The model expects clusters to be alike, and a df for each would waste power where they are.
    """
    mean, (q, df, _) = _mean_and_spread(value, variance)
    spread = ndtri(np.maximum(chdtrc(df, q), 1e-300) / 2)
    return Test(mean**2 + np.where(df > 0, spread**2, 0), np.where(df > 0, 2.0, 1.0))
