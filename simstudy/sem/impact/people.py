"""The groups that a model describes, with their own items or with one another's."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from simstudy.kernels.compiling import kernel
from simstudy.kernels.lanes import WIDTH, as_floats, where, zeros
from simstudy.kernels.special import exp, normal_cdf
from simstudy.sem.impact.names import scales
from simstudy.sem.ram import Ram
from simstudy.sem.roles import LINK_VARIANCES
from simstudy.sem.table import ParameterTable


def block(matrices: np.ndarray, rows: list[int], columns: list[int]) -> np.ndarray:
    """These rows and columns of each, where -1 is the last."""
    *stack, size, _ = matrices.shape
    at = np.array(rows)[:, None] % size * size + np.array(columns) % size
    return matrices.reshape(*stack, -1).take(at, -1)


@dataclass(frozen=True)
class People:
    """Arrays are (n, groups, ...), for n sets of parameters. The variables are normal."""

    table: ParameterTable
    entries: np.ndarray
    thresholds: np.ndarray
    shares: np.ndarray  # each row sums to 1

    @classmethod
    def of(cls, table: ParameterTable, rows: np.ndarray, sizes: np.ndarray) -> Self:
        """From the values (n, rows) of the table's parameters, and the groups' sizes."""
        entries, thresholds = (
            rows.take(part.rows, 1) for part in (table.entries, table.thresholds)
        )
        return cls(table, entries, thresholds, sizes / sizes.sum(axis=1, keepdims=True))

    @cached_property
    def ram(self) -> Ram:
        return Ram.filled(self.table.layout, self.table.positions, self.entries)

    def mean(self, i: int) -> np.ndarray:
        return self.ram.implied.means[..., i]

    def sd(self, i: int) -> np.ndarray:
        return np.sqrt(self.ram.implied.covariances[..., i, i])

    def covariances(self, first: list[int], second: list[int]) -> np.ndarray:
        """Of the sum of the variables `first` with that of `second`."""
        return block(self.ram.implied.covariances, first, second).sum(axis=3).sum(axis=2)

    def pooled(self, values: np.ndarray) -> np.ndarray:
        """(n,): the mean over all people of a value (n, groups)."""
        return (self.shares * values).sum(axis=1)

    def unbiased(self) -> Self:
        """Every group with the reference group's items."""
        entries = np.where(self._is_of_items, self.entries[:, :1], self.entries)
        thresholds = np.repeat(self.thresholds[:, :1], self.table.groups, axis=1)
        return replace(self, entries=entries, thresholds=thresholds)

    def matched(self) -> Self:
        """Every group with its own items, but otherwise like the reference group."""
        return replace(self, entries=np.where(self._is_of_items, self.entries, self.entries[:, :1]))

    @property
    def _is_of_items(self) -> np.ndarray:
        """(entries,): the loadings, intercepts and residual variances and covariances."""
        index, (is_path, row, column) = self.table.layout.index, self.table.positions.T
        items = [index[item] for own in scales(self.table).values() for item in own]
        return np.isin(row, items) & ((is_path == 1) | np.isin(column, items))

    def scores(self, item: str) -> np.ndarray:
        """Those of an ordered item's categories."""
        assert self.table.impact is not None
        return np.array(dict(self.table.impact.levels)[item])

    def response(self, item: str, parent: int, at: np.ndarray) -> np.ndarray:
        """intercept + loading x `at`, which is (..., n, groups or 1, nodes)."""
        paths = self.ram.paths[:, :, self.table.layout.index[item]]
        return paths[..., -1, None] + paths[..., parent, None] * at

    def exceedances(self, item: str, parent: int, at: np.ndarray) -> np.ndarray:
        """(..., n, groups, thresholds, nodes): P(x > k) = F((response - threshold k) / scale)."""
        table = self.table
        assert table.impact is not None
        i, is_logistic = table.layout.index[item], table.impact.link == "logit"
        own = np.flatnonzero(table.ordered_columns[table.threshold_items] == i)
        variance = LINK_VARIANCES["logit" if is_logistic else "probit"]
        scale = np.sqrt(self.ram.residuals[..., i, i, None] / variance)
        above = (self.response(item, parent, at) / scale)[..., None, :]
        above = above - (self.thresholds.take(own, 2) / scale)[..., None]
        return _cumulative(above.ravel(), is_logistic).reshape(above.shape)


@kernel
def _cumulative(x: np.ndarray, is_logistic: bool) -> np.ndarray:
    """The logistic or the normal distribution function, by vector instructions."""
    lanes = zeros((len(x) // WIDTH + 1,))
    floats = as_floats(lanes, (len(x),))
    for i in range(len(x)):
        floats[i] = x[i]
    for i in range(len(lanes)):
        if is_logistic:
            odds = exp(-abs(lanes[i]))
            lanes[i] = where(lanes[i] > 0, 1, odds) / (1 + odds)
        else:
            lanes[i] = normal_cdf(lanes[i])
    return floats
