"""Statistics over replications, each with its Monte Carlo standard error.

Arrays are (conditions, replications). No row's result depends on the other rows.
"""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

_WORTH_PARTITIONING = 1000  # values of a row that then need no sorting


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

    def standardised_squares(self, factor: float = 1.0) -> np.ndarray:
        squares = np.square(self.deviations)
        squares *= (factor / self.variance)[:, None]
        return squares


class Among:
    """The replications that a statistic is taken over. Values elsewhere are never read."""

    def __init__(self, mask: np.ndarray) -> None:
        self.mask = mask
        self.n = count(mask)

    @cached_property
    def df(self) -> np.ndarray:
        return np.where(self.n > 1, self.n - 1, np.nan)

    @cached_property
    def _gaps(self) -> np.ndarray:
        return np.flatnonzero(~self.mask)

    def _filled(self, values: np.ndarray, filler: float) -> np.ndarray:
        """A copy, with `filler` in the gaps."""
        filled = np.array(values, float, order="C")
        filled.put(self._gaps, filler)
        return filled

    def _summable(self, values: np.ndarray) -> np.ndarray:
        """With 0 in the gaps. Without any, `values` need not be copied."""
        return self._filled(values, 0.0) if len(self._gaps) else np.ascontiguousarray(values, float)

    def average(self, values: np.ndarray) -> np.ndarray:
        """The mean, without its standard error."""
        return self._summable(values).sum(axis=1) / self.n

    def _centred(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean, and a new array of the deviations from it."""
        summable = self._summable(values)
        mean = summable.sum(axis=1) / self.n
        deviations = summable - mean[:, None]
        deviations.put(self._gaps, 0.0)
        return mean, deviations

    def spread(self, values: np.ndarray) -> Spread:
        mean, deviations = self._centred(values)
        variance = dot(deviations, deviations) / self.df
        return Spread(Figure(mean, np.sqrt(variance / self.n)), variance, deviations)

    def mean(self, values: np.ndarray) -> Figure:
        mean, deviations = self._centred(values)
        variance = np.square(deviations, out=deviations).sum(axis=1) / self.df
        return Figure(mean, np.sqrt(variance / self.n))

    def rate(self, events: np.ndarray) -> Figure:
        rate = count(events & self.mask) / self.n
        return Figure(rate, np.sqrt(rate * (1 - rate) / self.n))

    def median(self, values: np.ndarray) -> Figure:
        return self.quantiles(values, [0.5])[0]

    def quantiles(self, values: np.ndarray, probabilities: Sequence[float]) -> list[Figure]:
        """Quantiles by linear interpolation, as R and NumPy give by default."""
        around = [self._ranks_around(probability) for probability in probabilities]
        ordered = self._filled(values, np.nan)
        _sort_between(ordered, int(np.min(around)), math.ceil(np.max(around)))
        return [self._quantile(ordered, *pair) for pair in zip(probabilities, around, strict=True)]

    def _ranks_around(self, p: float) -> np.ndarray:
        """A quantile's rank, counted from 0, between those two standard errors away from it."""
        last = np.maximum(self.n - 1, 0)
        rank, margin = last * p, 2 * np.sqrt(self.n * (p * (1 - p)))
        return np.array([np.maximum(rank - margin, 0), rank, np.minimum(rank + margin, last)])

    def _quantile(self, ordered: np.ndarray, p: float, ranks: np.ndarray) -> Figure:
        """The standard error is the slope of the quantile function times that of the rank.

        There is none if less than one replication is expected beyond the quantile.
        """
        rows, below, above = np.arange(len(ordered)), np.floor(ranks), np.ceil(ranks)
        low, high = ordered[rows, below.astype(int)], ordered[rows, above.astype(int)]
        lower, quantile, upper = low + (ranks - below) * (high - low)
        mcse = (upper - lower) / (ranks[2] - ranks[0]) * np.sqrt(self.n * (p * (1 - p)))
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


def _sort_between(rows: np.ndarray, first: int, last: int) -> None:
    """Put the values from rank `first` to rank `last` where sorting each row would."""
    if rows.shape[1] - (last - first) > _WORTH_PARTITIONING:
        rows.partition(last, axis=1)
        rows[:, : last + 1].partition(first, axis=1)
        rows = rows[:, first : last + 1]
    rows.sort(axis=1)


def count(mask: np.ndarray) -> np.ndarray:
    """How many in each row are true."""
    if (total := np.count_nonzero(mask)) in (0, mask.size):  # as with most masks of failures
        return np.full(len(mask), total and mask.shape[1], np.int64)
    # Packing first is several times faster than adding up truth values.
    return np.bitwise_count(np.packbits(mask, axis=1)).sum(axis=1, dtype=np.int64)


def blanked(values: np.ndarray, where: np.ndarray) -> np.ndarray:
    """`values` with NaN in these places. They are not copied if there is none."""
    return np.where(where, np.nan, values) if where.any() else values


def dot(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    return (x * y).sum(axis=1)  # BLAS would round differently with another number of threads
