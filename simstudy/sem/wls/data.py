"""Sample statistics with their weights, as the discrepancy reads them."""

from typing import NamedTuple

import numpy as np

from simstudy.core.estimates import Status
from simstudy.core.sample import Moments
from simstudy.kernels.linalg import SINGULAR
from simstudy.sem.dense import inverse, symmetric
from simstudy.sem.wls.discrepancy import DIAGONAL, FULL, NORMAL
from simstudy.sem.wls.shape import Shape
from simstudy.sem.wls.statistics import Statistics

EXACT_CASES = 1e6


class Data(NamedTuple):
    shape: Shape
    form: int  # of the weights
    values: np.ndarray  # (reps, groups, statistics) NaN for a replication that cannot be fitted
    weights: np.ndarray  # (reps, groups, any)
    covariates: Moments

    def take(self, reps: np.ndarray | slice) -> "Data":
        covariates = Moments(*(array[reps] for array in self.covariates))
        return Data(self.shape, self.form, self.values[reps], self.weights[reps], covariates)

    @property
    def is_usable(self) -> np.ndarray:
        return np.isfinite(self.values).all(axis=(1, 2)) & np.isfinite(self.weights).all(
            axis=(1, 2)
        )


def _data(statistics: Statistics, form: int, weights: np.ndarray) -> Data:
    failed = statistics.status[:, None, None] > Status.IMPROPER
    values = np.where(failed, np.nan, statistics.values)
    return Data(statistics.shape, form, values, weights, statistics.covariates)


def _variances(statistics: Statistics) -> np.ndarray:
    """The diagonal of Gamma = n V."""
    variances = np.full(statistics.values.shape, np.nan)
    for place, spread in statistics.spreads.items():
        variances[place] = spread.diagonal()
    return variances * statistics.counts[..., None]


def diagonally_weighted(statistics: Statistics) -> Data:
    return _data(statistics, DIAGONAL, (statistics.counts[..., None] - 1) / _variances(statistics))


def typical_unit(statistics: Statistics) -> np.ndarray:
    """(reps,): the square of a typical statistic's unit of measurement."""
    units = statistics.shape.units(statistics.values, statistics.covariates)
    return np.median(units.reshape(len(units), -1), axis=1) ** 2


def unweighted(statistics: Statistics, unit: np.ndarray | float) -> Data:
    """Dividing all weights by `unit` changes no estimate, but suits the optimiser's tolerance."""
    weights = (statistics.counts - 1) / np.reshape(unit, (-1, 1))
    return _data(statistics, DIAGONAL, weights[..., None].repeat(statistics.shape.size, axis=2))


def best_weights(statistics: Statistics, size: int) -> np.ndarray:
    """(n - 1) Gamma^-1 for the first `size` statistics, or NaN where Gamma is singular.

    These matrices are large, so each is factored by itself and not in lanes.
    """
    from scipy.linalg.lapack import dpotrf, dpotri

    found = np.full((*statistics.counts.shape, size, size), np.nan)
    for place, spread in statistics.spreads.items():
        if statistics.counts[place] > size:
            root, failure = dpotrf(v := spread.matrix[:size, :size].T)
            if not failure and (root.diagonal() ** 2 > SINGULAR * v.diagonal()).all():
                found[place] = dpotri(root, overwrite_c=True)[0].T
    found *= (1 - 1 / statistics.counts)[..., None, None]
    return symmetric(found)


def fully_weighted(statistics: Statistics) -> Data:
    weights = best_weights(statistics, statistics.shape.size)
    return _data(statistics, FULL, weights.reshape(*statistics.counts.shape, -1))


def normally_weighted(statistics: Statistics) -> Data:
    """The weights are NaN where the sample covariance matrix is singular."""
    precision = inverse(statistics.shape.unpacked(statistics.values)[2])
    parts = statistics.counts[..., None] - 1, precision.reshape(*statistics.counts.shape, -1)
    return _data(statistics, NORMAL, np.concatenate(parts, axis=2))


def exact_data(shape: Shape, values: np.ndarray, covariates: Moments) -> Data:
    """A population's statistics, weighted like standardised ones from very many cases."""
    weights = EXACT_CASES / values.shape[1] / shape.units(values, covariates) ** 2
    return Data(shape, DIAGONAL, values, weights, covariates)
