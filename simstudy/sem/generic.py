"""Arbitrary parameter values of a model, at which it is checked before any data are seen."""

from functools import lru_cache

import numpy as np

from simstudy.core.sample import Moments
from simstudy.sem.table import ParameterTable


def _within_items(table: ParameterTable, steps: np.ndarray) -> np.ndarray:
    """Thresholds that rise by `steps` (groups, thresholds) within each ordered variable."""
    items = table.threshold_items
    return steps @ np.triu(items[:, None] == items) - 0.5


@lru_cache(maxsize=64)
def generic_point(table: ParameterTable) -> tuple[np.ndarray, Moments]:
    """Arbitrary parameter values and their moments: what is singular there is so everywhere."""
    is_path, row, column = table.positions.T
    neighbours = np.bincount(2 * row + is_path)[2 * row + is_path]
    largest = np.abs(np.nan_to_num(table.fixed[:, is_path == 0])).max()
    size = np.where(is_path, 1 / neighbours**0.5, np.where(row == column, 2 + 4 * largest, 0.3))
    size = size / np.where((is_path == 0) & (row != column), (is_path == 0).sum() ** 0.5, 1)
    theta = np.zeros(table.size + 1)
    rng = np.random.default_rng(0)
    theta[table.free] = size * rng.uniform(0.5, 1, table.free.shape)
    steps = rng.uniform(0.2, 0.4, table.thresholds.free.shape)
    theta[table.thresholds.free] = _within_items(table, steps)
    theta[table.scales.free] = rng.uniform(0.3, 0.4, table.scales.free.shape)
    implied, p = table.ram(theta[None, :-1]).implied, len(table.layout.observed)
    counts = np.full((1, table.groups), 1000.0)
    return theta[None, :-1], Moments(
        counts, implied.means[..., :p], implied.covariances[..., :p, :p]
    )


def generic_moments(table: ParameterTable, variables: int) -> Moments:
    """Those of `generic_point`, and of further variables that are related to all of the model's."""
    counts, means, covariances = generic_point(table)[1]
    p = means.shape[-1]
    mix = np.vstack([np.eye(p), np.random.default_rng(0).normal(size=(variables - p, p))])
    noise = np.diag(np.arange(variables) >= p)
    return Moments(counts, means @ mix.T, mix @ covariances @ mix.T + noise)
