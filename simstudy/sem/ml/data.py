"""The data as the likelihood reads them, and the saturated model that fits them best."""

from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import combinations

import numpy as np

from simstudy.core.sample import Moments, Sample
from simstudy.kernels.linalg import log_determinants
from simstudy.sem.defaults import parameter_table
from simstudy.sem.dense import diagonal
from simstudy.sem.ml.em import saturated_fit
from simstudy.sem.ml.likelihood import Cells
from simstudy.sem.ml.patterns import cells_by_pattern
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

    def for_baseline(self) -> "Data":
        """The same cells, with the moments from which the baseline model is nearest its maximum."""
        return (
            self if self.unseen is None else replace(self, moments=_available_moments(self.cells))
        )


def complete_data(table: ParameterTable, moments: Moments) -> Data:
    counts, means, covariances = moments
    means = means if table.has_means else np.zeros_like(means)
    least = sum((counts * (log_determinants(covariances) + means.shape[-1])).T) / 2
    cells = Cells(counts[:, :, None], means[:, :, None], covariances[:, :, None])
    return Data(cells, Moments(counts, means, covariances), np.asarray(least), np.isnan(least))


def incomplete_data(table: ParameterTable, sample: Sample) -> Data:
    """One cell for each pattern of missing values. Only rows without any value are left out."""
    cells, cell = cells_by_pattern(sample.rows(table.layout.observed), table.groups)
    available, p = _available_moments(cells), len(table.layout.observed)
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


@lru_cache(maxsize=64)
def baseline(table: ParameterTable) -> ParameterTable:
    """The model in which only the covariates covary. They remain covariates."""
    pairs = [(name, name) for name in table.layout.observed]
    pairs += combinations(table.covariates, 2)
    text = "\n".join(f"{a}~~{b}" for a, b in pairs)
    independent = parameter_table(text, table.groups, (), (), table.has_means)
    return replace(independent, covariates=table.covariates)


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
    return Moments(cells.counts.sum(axis=2), mean, diagonal(variance))
