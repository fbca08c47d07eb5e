"""Which sample statistics a model is fitted to, and in what order."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import chain

import numpy as np

from simstudy.core.sample import Moments
from simstudy.sem.table import ParameterTable

COVARIANCE, MEAN, SLOPE, THRESHOLD = range(4)


@dataclass(frozen=True)
class Shape:
    """The covariances of pairs (1, 0), (2, 0), (2, 1)..., then each variable's own statistics.

    Those are its thresholds or its mean, its slopes on the covariates, and its variance if it is
    continuous. An ordered variable has mean 0 and variance 1, given the covariates. As in lavaan,
    covariates are conditioned on only if some variable is ordered.
    """

    variables: tuple[str, ...]
    categories: tuple[int, ...]  # 0 for a continuous variable
    covariates: tuple[str, ...]
    has_means: bool

    @cached_property
    def statistics(self) -> np.ndarray:
        """(statistics, 3): its kind, its variable, and another variable, covariate or threshold."""
        rows = [(COVARIANCE, i, j) for i in range(len(self.variables)) for j in range(i)]
        for i, categories in enumerate(self.categories):
            rows += [(THRESHOLD, i, k) for k in range(categories - 1)]
            rows += [(MEAN, i, 0)] * (self.has_means and not categories)
            rows += [(SLOPE, i, k) for k in range(len(self.covariates))]
            rows += [(COVARIANCE, i, i)] * (not categories)
        return np.fromiter(chain.from_iterable(rows), int).reshape(-1, 3)

    @property
    def size(self) -> int:
        return len(self.statistics)

    @property
    def pairs(self) -> int:
        return len(self.variables) * (len(self.variables) - 1) // 2

    @cached_property
    def starts(self) -> np.ndarray:
        """Where each variable's own statistics start, and where the last one's end."""
        own = self.statistics[self.pairs :, 1]
        return self.pairs + np.searchsorted(own, np.arange(len(self.variables) + 1))

    @cached_property
    def sizes(self) -> np.ndarray:
        return np.array(self.categories)

    @cached_property
    def is_ordered(self) -> np.ndarray:
        return self.sizes > 0

    def of_kind(self, kind: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Their places, and the two columns of `statistics` that tell them apart."""
        at = np.flatnonzero(self.statistics[:, 0] == kind)
        return at, self.statistics[at, 1], self.statistics[at, 2]

    def unpacked(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The means, slopes and covariance matrices in `values` (..., statistics)."""
        p, stack = len(self.variables), values.shape[:-1]
        means, slopes = np.zeros((*stack, p)), np.zeros((*stack, p, len(self.covariates)))
        covariances = np.ones((*stack, p, p))
        at, i, _ = self.of_kind(MEAN)
        means[..., i] = values[..., at]
        at, i, j = self.of_kind(SLOPE)
        slopes[..., i, j] = values[..., at]
        at, i, j = self.of_kind(COVARIANCE)
        covariances[..., i, j] = covariances[..., j, i] = values[..., at]
        return means, slopes, covariances

    def packed(self, moments: Moments, thresholds: np.ndarray | float = 0.0) -> np.ndarray:
        """The statistics of normal variables, then covariates, that are cut at `thresholds`."""
        p, (_, means, s) = len(self.variables), moments
        slopes = np.linalg.solve(s[..., p:, p:], s[..., p:, :p]).mT
        means = means[..., :p] - (slopes @ means[..., p:, None])[..., 0]
        s = s[..., :p, :p] - slopes @ s[..., p:, :p]
        sd = np.sqrt(np.where(self.is_ordered, s.diagonal(0, -2, -1), 1))
        values = np.empty((*means.shape[:-1], self.size))
        at, i, _ = self.of_kind(MEAN)
        values[..., at] = means[..., i]
        at, i, _ = self.of_kind(THRESHOLD)
        values[..., at] = (thresholds - means[..., i]) / sd[..., i]
        at, i, j = self.of_kind(SLOPE)
        values[..., at] = slopes[..., i, j] / sd[..., i]
        at, i, j = self.of_kind(COVARIANCE)
        values[..., at] = s[..., i, j] / (sd[..., i] * sd[..., j])
        return values

    def is_constant(self, values: np.ndarray) -> np.ndarray:
        """(..., variables): whether its variance in `values` is 0, but for rounding."""
        means, _, covariances = self.unpacked(values)
        return ~(covariances.diagonal(0, -2, -1) > 1e-24 * means**2)

    def units(self, values: np.ndarray, covariates: Moments) -> np.ndarray:
        """What each of `values` is divided by to standardise it."""
        sd = np.sqrt(self.unpacked(values)[2].diagonal(0, -2, -1))
        units = sd[..., self.statistics[:, 1]]
        at, _, j = self.of_kind(COVARIANCE)
        units[..., at] *= sd[..., j]
        at, _, j = self.of_kind(SLOPE)
        units[..., at] /= np.sqrt(covariates.covariances[..., j, j])
        return units


@lru_cache(maxsize=64)
def shape_of(table: ParameterTable) -> Shape:
    covariates = table.covariates if table.categories else ()
    variables = tuple(name for name in table.layout.observed if name not in covariates)
    categories = tuple(table.categories.get(name, 0) for name in variables)
    return _shared(Shape(variables, categories, covariates, table.has_means))


@lru_cache(maxsize=64)
def _shared(shape: Shape) -> Shape:
    """One instance for all equal shapes, so that its index tables are made once."""
    return shape
