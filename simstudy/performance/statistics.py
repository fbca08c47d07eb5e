"""Statistics over replications, each with its Monte Carlo standard error.

Arrays are (conditions, replications). No row's result depends on the other rows.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np


class Figure(NamedTuple):
    """A measure and its Monte Carlo standard error, for each condition."""

    value: np.ndarray
    mcse: np.ndarray

    def root(self) -> "Figure":
        """The square root, by the delta method."""
        root = np.sqrt(self.value)
        return Figure(root, np.where(self.mcse == 0, 0.0, self.mcse / (2 * root)))

    def minus(self, constant: np.ndarray) -> "Figure":
        difference = self.value - constant
        return Figure(difference, np.where(np.isnan(difference), np.nan, self.mcse))

    def over(self, constant: np.ndarray) -> "Figure":
        return Figure(self.value / constant, self.mcse / np.abs(constant))


class Spread(NamedTuple):
    """A quantity's mean and variance, and its deviations from the mean (0 where it is missing)."""

    mean: Figure
    variance: np.ndarray
    deviations: np.ndarray

    def standardised_squares(self) -> np.ndarray:
        return self.deviations**2 / self.variance[:, None]


class Among:
    """The replications that a statistic is taken over. Values elsewhere are never read."""

    def __init__(self, mask: np.ndarray) -> None:
        self.mask = mask
        self.n = count(mask)
        self.df = np.where(self.n > 1, self.n - 1, np.nan)
        self._gaps = np.flatnonzero(~mask)

    def _filled(self, values: np.ndarray, filler: float) -> np.ndarray:
        filled = np.array(values, float, order="C")
        filled.put(self._gaps, filler)
        return filled

    def spread(self, values: np.ndarray) -> Spread:
        deviations = self._filled(values, 0.0)
        mean = deviations.sum(axis=1) / self.n
        deviations -= mean[:, None]
        deviations.put(self._gaps, 0.0)
        variance = dot(deviations, deviations) / self.df
        return Spread(Figure(mean, np.sqrt(variance / self.n)), variance, deviations)

    def mean(self, values: np.ndarray) -> Figure:
        return self.spread(values).mean

    def rate(self, events: np.ndarray) -> Figure:
        rate = count(events & self.mask) / self.n
        return Figure(rate, np.sqrt(rate * (1 - rate) / self.n))

    def median(self, values: np.ndarray) -> Figure:
        return self.quantiles(values, [0.5])[0]

    def quantiles(self, values: np.ndarray, probabilities: Sequence[float]) -> list[Figure]:
        """Quantiles by linear interpolation, as R and NumPy give by default."""
        ordered = self._filled(values, np.nan)
        ordered.sort(axis=1)
        return [self._quantile(ordered, probability) for probability in probabilities]

    def _quantile(self, ordered: np.ndarray, p: float) -> Figure:
        """The standard error is the slope of the quantile function times that of the rank.

        The slope is taken over two standard errors of the rank on either side. There is none if
        less than one replication is expected beyond the quantile.
        """
        last = np.maximum(self.n - 1, 0)
        rank, rank_se = last * p, np.sqrt(self.n * p * (1 - p))
        down, up = np.minimum(2 * rank_se, rank), np.minimum(2 * rank_se, last - rank)
        ranks = np.array([rank - down, rank, np.minimum(rank + up, last)])
        rows, below, above = np.arange(len(ordered)), np.floor(ranks), np.ceil(ranks)
        low, high = ordered[rows, below.astype(int)], ordered[rows, above.astype(int)]
        lower, quantile, upper = low + (ranks - below) * (high - low)
        mcse = (upper - lower) / (down + up) * rank_se
        return Figure(quantile, np.where(self.n * min(p, 1 - p) > 1 - 1e-9, mcse, np.nan))

    def relative_mcse(
        self, normal_variance: np.ndarray, influence: np.ndarray, normal_theory: bool
    ) -> np.ndarray:
        """The standard error of the logarithm of a function of variances.

        The textbook's `normal_variance` is far too small for heavy-tailed estimates. It gives way
        to the variance of the mean of the `influence` values where the two clearly differ: by
        more than a half, and by three standard errors of their ratio under normality.
        """
        observed = self.mean(influence).mcse ** 2
        differ = np.abs(observed / normal_variance - 1) > np.maximum(0.5, 3 * np.sqrt(6 / self.n))
        return np.sqrt(np.where(differ & (not normal_theory), observed, normal_variance))


def count(mask: np.ndarray) -> np.ndarray:
    # Packing first is several times faster than adding up truth values.
    return np.bitwise_count(np.packbits(mask, axis=1)).sum(axis=1, dtype=np.int64)


def dot(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    return (x * y).sum(axis=1)  # BLAS would round differently with another number of threads
