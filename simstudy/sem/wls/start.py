"""Starting values: those of maximum likelihood, for the normal variables behind the items."""

import numpy as np

from simstudy.core.sample import Moments
from simstudy.sem.ml.start import starting_values
from simstudy.sem.table import ParameterTable
from simstudy.sem.wls.data import Data
from simstudy.sem.wls.shape import THRESHOLD
from simstudy.sem.wls.structure import threshold_order


@np.errstate(all="ignore")
def start_for(table: ParameterTable, data: Data, cautious: bool, turn: int) -> np.ndarray:
    """(reps, free). The last two arguments are those of `starting_values`."""
    sd = np.ones((*data.values.shape[:2], len(table.categories)))
    if table.parameterization == "delta":
        sd /= np.nan_to_num(table.scales.fixed, nan=1)
    theta = starting_values(table, _moments(table, data, sd), cautious, turn)
    if not table.categories:
        return theta
    if table.parameterization == "theta":
        sd = _sd_under_theta(table, theta)
        theta = starting_values(table, _moments(table, data, sd), cautious, turn)

    at = data.shape.of_kind(THRESHOLD)[0]
    in_order = at[np.argsort(threshold_order(table, data.shape))]
    thresholds = data.values[..., in_order] * sd[..., table.threshold_items]
    _pool(theta, table.thresholds.free, thresholds)
    _pool(theta, table.scales.free, 1 / sd)
    if table.covariates:
        _set_covariates(table, data, theta)
    return theta


def _sd_under_theta(table: ParameterTable, theta: np.ndarray) -> np.ndarray:
    """The items' SDs, if the share of variance that is explained is as in the start `theta`."""
    at, own = table.ordered_columns, table.variance_entries[table.ordered_columns]
    values = table.values(theta)
    explained = table.given_covariates(values).implied.covariances[..., at, at] - values[..., own]
    residual = np.where(table.fixed[:, own] > 0, table.fixed[:, own], 1)
    return np.sqrt(residual / (1 - explained.clip(0, 0.9)))


def _moments(table: ParameterTable, data: Data, sd: np.ndarray) -> Moments:
    """Of all the observed variables, in the table's order, if the items have these SDs."""
    shape, (counts, x_means, xx) = data.shape, data.covariates
    means, slopes, yy = shape.unpacked(data.values)
    if shape.covariates:
        yx = slopes @ xx
        means = np.concatenate([means + (slopes @ x_means[..., None])[..., 0], x_means], axis=2)
        yy = np.block([[yy + yx @ slopes.mT, yx], [yx.mT, xx]])
    at = [(shape.variables + shape.covariates).index(name) for name in table.layout.observed]
    units = np.ones(means.shape)
    units[..., table.ordered_columns] = sd
    covariances = yy.take(at, 2).take(at, 3) * units[..., None] * units[..., None, :]
    return Moments(counts, means[..., at] * units, covariances)


def _pool(theta: np.ndarray, free: np.ndarray, guesses: np.ndarray) -> None:
    """Give each of the parameters in `free` the mean of its `guesses` (reps, *free.shape)."""
    parameters, which, counts = np.unique(free[free >= 0], return_inverse=True, return_counts=True)
    sums = np.zeros((len(parameters), len(theta)))
    np.add.at(sums, which, guesses[:, free >= 0].T)
    theta[:, parameters] = sums.T / counts


def _set_covariates(table: ParameterTable, data: Data, theta: np.ndarray) -> None:
    """Their moments are not estimated: they stay at their sample values."""
    place = {table.layout.index[name]: k for k, name in enumerate(data.shape.covariates)}
    _, means, covariances = data.covariates
    for e in np.flatnonzero(table.is_covariate_moment & (table.free >= 0).all(axis=0)):
        is_mean, row, column = table.positions[e]
        value = means[..., place[row]] if is_mean else covariances[..., place[row], place[column]]
        theta[:, table.free[:, e]] = value
