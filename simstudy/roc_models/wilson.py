"""Intervals and tests for empirical areas that hold in small and in separated samples.

An area's variance falls to 0 as it nears a bound, so Wald's interval is shortest where the sample
has been luckiest. As a share s of its range, an area is here given the variance q s (1 - s) of a
proportion, and so Wilson's score interval. The constants below come from simulation.
"""

from typing import NamedTuple

import numpy as np

from simstudy.core.estimates import Test
from simstudy.core.inference import total
from simstudy.roc_models.curves import CurveTerm, RateRange
from simstudy.roc_models.empirical import YOUDEN
from simstudy.roc_models.solution import Calibrated, Interval, Pivot, compared, sum_of_squares

_ENOUGH = 4  # DeLong's test needs (smallest class) * (least distance from 0 or 1) >= this


class _Shares(NamedTuple):
    """Areas as shares of their range."""

    share: np.ndarray
    spread: np.ndarray  # s (1 - s), kept above 0
    q: np.ndarray
    bias: np.ndarray | float  # of a partial area, over sqrt(s (1 - s))
    lacking: np.ndarray | float  # what DeLong's variance of a partial area leaves out of q


class Wilson(Calibrated):
    def infer(self, terms: CurveTerm) -> Interval:
        if terms.quantity in YOUDEN:
            return super().infer(terms)
        least, span = self.bounds(terms.quantity)
        if terms.baseline is None:
            lower, upper, deviate = self._area(terms)
            return Interval(least + span * lower, least + span * upper, deviate)
        lower, upper, deviate = self._difference(terms)
        return Interval(span * np.maximum(lower, -1), span * np.minimum(upper, 1), deviate)

    def _shares(self, quantity: str, curves: np.ndarray) -> _Shares:
        """q is DeLong's variance over s (1 - s), with one person added to avoid 0 / 0.

        That person adds 1/4 to the smaller class's sum of squares. Their q goes from Mann and
        Whitney's at chance to Birnbaum and Klose's upper bound, 1 / min(n0, n1), at separation.
        """
        least, span = self.bounds(quantity)
        area, variance = self.curves.moments(CurveTerm(quantity, curves))
        share, (n0, n1) = np.clip((area - least) / span, 0, 1), self.counts[:, curves]
        spread, bound = share * (1 - share), 1 / np.minimum(n0, n1)
        added = bound + 4 * spread * ((n0 + n1 + 1) / (3 * n0 * n1) - bound)
        spread += bound / 4
        q = (variance / span**2 + added * bound / 4) / spread
        if quantity == "auc":
            return _Shares(share, spread, q, 0.0, 0.0)
        return _Shares(share, spread, q, *_edges(self.rates, n1 if self.rates.mirrored else n0))

    def _area(self, terms: CurveTerm) -> Interval:
        """The shares s where |(share - s) / sqrt(s (1 - s)) - bias| is at most z sqrt(q)."""
        least, span = self.bounds(terms.quantity)
        share, _, q, bias, lacking = self._shares(terms.quantity, terms.curve)
        null, se = (terms.null(self.rates) - least) / span, np.sqrt(q + lacking)
        lower, upper = (_score_limit(share, bias + z * se) for z in (self.critical, -self.critical))
        return Interval(lower, upper, ((share - null) / np.sqrt(null * (1 - null)) - bias) / se)

    def _difference(self, terms: CurveTerm) -> Interval:
        """DeLong's test for whole areas far enough from their bounds, or else a score test."""
        if terms.quantity != "auc":
            return self._score_test(terms)
        pair = np.array([terms.curve, terms.baseline])
        areas, smallest = self.curves.of("auc")[pair], self.counts[:, pair].min((0, 1))
        doubtful = smallest * np.minimum(areas, 1 - areas).min(0) < _ENOUGH - 1e-9
        delong = super().infer(terms)
        if not doubtful.any():
            return delong
        return Interval(*np.where(doubtful, self._score_test(terms), delong))

    def _score_test(self, terms: CurveTerm) -> Interval:
        """As for two proportions: both variances are taken at the shares' weighted mean."""
        x, y = (self._shares(terms.quantity, at) for at in (terms.curve, terms.baseline))
        covariance = self.curves.covariance_of(terms.quantity)[terms.curve, terms.baseline]
        covariance = covariance / self.bounds(terms.quantity)[1] ** 2
        common = (x.share * y.q + y.share * x.q) / (x.q + y.q)
        sd = np.sqrt(np.maximum(common * (1 - common), 1e-12))
        distance = x.share - y.share - sd * (x.bias - y.bias)
        lacking = np.abs(x.lacking - y.lacking)  # due to skew, which cancels for equal sizes
        q = x.q + y.q + lacking - 2 * covariance / np.sqrt(x.spread * y.spread)
        z = distance / (sd * np.sqrt(q))
        variance = x.q * x.spread + y.q * y.spread + lacking * sd**2 - 2 * covariance
        return Pivot(z, np.array(self.critical), z).interval(distance, variance)

    def homogeneity(self, terms: list[CurveTerm]) -> Test:
        """Pearson's chi-square for equal proportions, of 1 / q trials each."""
        share, _, q, *_ = self._shares("auc", np.array(compared(terms)))
        common = total(share / q) / total(1 / q)
        variance = q * np.maximum(common * (1 - common), 1e-12)
        return sum_of_squares((share - common) / np.sqrt(variance), estimated=1)


def _edges(rates: RateRange, n: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A partial area's bias over sqrt(s (1 - s)), and what its q lacks, as `n` people set its ends.

    The k-th of them lies at the rate k / (n + 1) on average, but is drawn at (k - 1/2) / n. At
    chance, that raises the share by (1/2 - m) / (n + 1), where m is the middle of the range.
    If few lie within the range, the share is also skewed, and DeLong's variance too small.
    """
    middle = (rates.low + rates.high) / 2
    bias = (0.5 - middle) / (n + 1) / np.sqrt(middle * (1 - middle))
    return bias, 1.5 * (1 - rates.width) / (rates.width * n**2)


def _score_limit(share: np.ndarray, k: np.ndarray) -> np.ndarray:
    """The s that solves share - s = k sqrt(s (1 - s))."""
    root = np.sqrt(share * (1 - share) + k * k / 4)  # exactly |k| / 2 at a bound
    return np.clip(share + k * (k * (0.5 - share) - root) / (1 + k * k), 0, 1)
