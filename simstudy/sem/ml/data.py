"""The data as the likelihood reads them, and the saturated model that fits them best."""

from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import combinations

import numpy as np

from simstudy.core.sample import Moments, Rows, Sample, moments_of
from simstudy.kernels.linalg import log_determinants
from simstudy.sem.defaults import parameter_table
from simstudy.sem.ml.em import saturated_fit
from simstudy.sem.ml.likelihood import Cells
from simstudy.sem.table import ParameterTable


@dataclass(frozen=True)
class Data:
    """A batch's cells. Without a mean structure the means are zero."""

    cells: Cells
    moments: Moments  # those of the saturated model
    least: np.ndarray  # (reps,) its discrepancy; NaN if it has no solution
    singular: np.ndarray  # (reps,) whether no model can be fitted
    cell_of_row: np.ndarray | None = None  # (reps, rows) within its group; -1 if left out
    unseen: np.ndarray | None = None  # (reps, groups, p, p) the pairs i > j that no row has

    def df(self, table: ParameterTable) -> np.ndarray:
        """(reps,): the moments that these data have, less the free parameters."""
        unseen = 0 if self.unseen is None else self.unseen.sum(axis=(1, 2, 3))
        return np.full(len(self.least), float(table.df)) - unseen


def complete_data(table: ParameterTable, moments: Moments) -> Data:
    counts, means, covariances = moments
    means = means if table.has_means else np.zeros_like(means)
    least = sum((counts * (log_determinants(covariances) + means.shape[-1])).T) / 2
    cells = Cells(counts[:, :, None], means[:, :, None], covariances[:, :, None])
    return Data(cells, Moments(counts, means, covariances), np.asarray(least), np.isnan(least))


def incomplete_data(table: ParameterTable, sample: Sample) -> Data:
    """One cell for each pattern of missing values. Only rows without any value are left out."""
    values, group = sample.rows(table.layout.observed)
    missing = np.isnan(values)
    usable = (group >= 0) & ~missing.all(axis=2)
    cell = _number_patterns(missing, np.where(usable, group, -1), table.groups)
    cells = _cells(Rows(values, group), cell, table.groups)

    available, p = _available_moments(cells), values.shape[2]
    moments, least = saturated_fit(cells, available)
    # A pair that is never observed together makes the information singular, but the maximum is
    # valid. With few such rows there may be no maximum: models then have estimates but no tests.
    seen = 1.0 * ~np.isnan(cells.means)
    together = (seen * cells.counts[..., None]).mT @ seen
    unseen, rare = np.tril(together == 0, -1), np.tril((together > 0) & (together <= p), -1)
    varies = (available.covariances.diagonal(0, 2, 3) > 0).all(axis=2)
    unusable = (~varies | (moments.counts <= p)).any(axis=1)
    singular = unusable | (np.isnan(least) & ~rare.any(axis=(1, 2, 3)))
    least[unusable] = np.nan
    return Data(cells, moments, least, singular, cell, unseen)


def unstructured(table: ParameterTable, covarying: tuple[str, ...] | None = None) -> ParameterTable:
    """The same variables with free means and variances, and some or all covariances."""
    names = table.layout.observed
    pairs = [(name, name) for name in names]
    pairs += combinations(names if covarying is None else covarying, 2)
    text = "\n".join(f"{a}~~{b}" for a, b in pairs)
    return parameter_table(text, table.groups, (), (), table.has_means)


@lru_cache(maxsize=64)
def baseline(table: ParameterTable) -> ParameterTable:
    """The model in which only the covariates covary. They remain covariates."""
    return replace(unstructured(table, table.covariates), covariates=table.covariates)


def _number_patterns(missing: np.ndarray, group: np.ndarray, groups: int) -> np.ndarray:
    """Number the patterns within each replication and group, independently of the batch."""
    usable = group >= 0
    home = (np.arange(len(group))[:, None] * groups + group)[usable]
    code = home
    for first in range(0, missing.shape[2], 24):
        bits = missing[usable, first : first + 24]
        code = np.unique_inverse(code << 24 | bits @ (1 << np.arange(bits.shape[1])))[1]
    lowest = np.full(len(group) * groups, len(code))
    np.minimum.at(lowest, home, code)
    cell = np.full(group.shape, -1)
    cell[usable] = code - lowest[home]
    return cell


def _cells(rows: Rows, cell: np.ndarray, groups: int) -> Cells:
    reps, _, p = rows.values.shape
    count = max(1, int(cell.max()) + 1)
    index = np.where(cell < 0, -1, rows.group * count + cell)
    counts, means, covariances = moments_of(Rows(np.nan_to_num(rows.values), index), groups * count)
    r, row, variable = np.nonzero(np.isnan(rows.values) & (cell >= 0)[:, :, None])
    means[r, index[r, row], variable] = np.nan
    covariances[counts == 0] = 0
    shape = (reps, groups, count)
    return Cells(counts.reshape(shape), means.reshape(*shape, p), covariances.reshape(*shape, p, p))


def _available_moments(cells: Cells) -> Moments:
    """Each variable's mean and variance over the cases that have it, with no covariances."""
    weights = cells.counts[..., None] * ~np.isnan(cells.means)
    means = np.nan_to_num(cells.means)
    with np.errstate(all="ignore"):
        # A running sum is not changed by the empty cells that pad it, as a pairwise one would be.
        weights = weights / weights.sum(axis=2, keepdims=True)
        mean = (weights * means).cumsum(axis=2)[:, :, -1]
        squares = cells.covariances.diagonal(0, 3, 4) + (means - mean[:, :, None]) ** 2
        variance = (weights * squares).cumsum(axis=2)[:, :, -1]
    return Moments(cells.counts.sum(axis=2), mean, variance[..., None] * np.eye(mean.shape[-1]))
