"""A model's quantities at given parameters, with their gradients.

Most parameters are free or fixed. The rest, and all standardised values, depend on the variances
C[i, i] of C = T S T', whose derivatives are 2 T[i, k] C[l, i] for a path from l to k, and
2 T[i, k] T[i, l] for a covariance (half of that for a variance). As in lavaan, the moments of
covariates count as fixed.
"""

from collections.abc import Iterable, Sequence
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from simstudy.sem.quantities import Quantity, plan
from simstudy.sem.ram import Implied, Ram
from simstudy.sem.table import ParameterTable


def quantities_at(
    table: ParameterTable, theta: np.ndarray, names: Sequence[str], sizes: np.ndarray | None = None
) -> list[Quantity]:
    """The quantities `names` at `theta` (reps, free), with gradients by free parameter.

    The groups' `sizes` (reps, groups) are for the option `impact`.
    """
    needed, point = plan(table, tuple(names)), _Point(table, theta)
    read = {name: point.row(row) for name, row in needed.parameters.items()}
    read |= {name: point.variance(*at) for name, at in needed.variances.items()}
    if needed.impacts:
        from simstudy.sem.impact.values import with_gradients  # late, since few analyses need it

        read |= zip(
            needed.impacts, with_gradients(table, needed.impacts, theta, sizes), strict=True
        )
    return needed.evaluate(read)


@lru_cache(maxsize=64)
def free_parameters(table: ParameterTable, names: tuple[str, ...]) -> tuple[int, ...]:
    """The free parameters that the quantities `names` depend on."""
    needed, implied = plan(table, names), _implied_rows(table)
    rows = needed.parameters.values()
    free = {table.parameters[row].free for row in rows}
    variables = [
        (implied[r][0], table.ordered_columns[implied[r][1]]) for r in rows if r in implied
    ]
    for g, i in {*variables, *needed.variances.values()}:
        free.update(table.free[g, _entries_behind(table, i)].tolist())
        free.update(table.scales.free[g, table.causes[i, table.ordered_columns]].tolist())
    return tuple(sorted(free - {-1}))


@lru_cache(maxsize=64)
def _implied_rows(table: ParameterTable) -> dict[int, tuple[int, int]]:
    """The rows that follow from the others, each with its group and ordered variable."""
    return {int(row): (g, k) for (g, k), row in np.ndenumerate(table.implied_rows)}


@lru_cache(maxsize=1024)
def _entries_behind(table: ParameterTable, i: int) -> np.ndarray:
    """The entries on which variable i's variance depends."""
    _, row, column = table.positions.T
    causes = table.causes[i] & (np.arange(len(table.causes)) != table.layout.constant)
    return np.flatnonzero(causes[row] & causes[column] & ~table.is_covariate_moment)


def _combined(terms: Iterable[tuple[Any, dict[int, Any]]]) -> dict[int, Any]:
    """The sum of weight * gradient."""
    total: dict[int, Any] = {}
    for weight, gradient in terms:
        for free, slope in gradient.items():
            total[free] = total.get(free, 0.0) + weight * slope
    return total


class _Point:
    def __init__(self, table: ParameterTable, theta: np.ndarray) -> None:
        self.table, self.theta = table, theta
        self.known: dict[int, Quantity] = {}

    @cached_property
    def values(self) -> np.ndarray:
        return self.table.values(self.theta)

    @cached_property
    def total(self) -> Implied:
        return Ram.filled(self.table.layout, self.table.positions, self.values).implied

    @cached_property
    def conditional(self) -> Implied:
        table = self.table
        return table.given_covariates(self.values).implied if table.covariates else self.total

    def row(self, row: int) -> Quantity:
        if row not in _implied_rows(self.table):
            free, value = self.table.parameters[row][-2:]
            return (value, {}) if free < 0 else (self.theta[:, free], {free: 1.0})
        if row not in self.known:
            is_delta = self.table.parameterization == "delta"
            find = self._residual_variance if is_delta else self._scale
            with np.errstate(all="ignore"):
                self.known[row] = find(*_implied_rows(self.table)[row])
        return self.known[row]

    def variance(self, g: int, i: int) -> Quantity:
        return self.total.covariances[:, g, i, i], self._gradient(self.total, g, i)

    def _gradient(self, implied: Implied, g: int, i: int, without: int = -1) -> dict[int, Any]:
        """That of C[i, i], less its part through the entry `without`."""
        entries = _entries_behind(self.table, i)
        is_path, row, column = self.table.positions[entries := entries[entries != without]].T
        t, c = implied.effects[:, g, i], implied.covariances[:, g, i]
        slopes = (1 + (row != column)) * t[:, row] * np.where(is_path, c[:, column], t[:, column])
        gradients = (self.row(row)[1] for row in self.table.entries.rows[g, entries].tolist())
        return _combined(zip(slopes.T, gradients, strict=True))

    def _scale(self, g: int, item: int) -> Quantity:
        """1 / sd, given the covariates."""
        i = self.table.ordered_columns[item]
        scale = self.conditional.covariances[:, g, i, i] ** -0.5
        return scale, _combined([(-(scale**3) / 2, self._gradient(self.conditional, g, i))])

    def _residual_variance(self, g: int, item: int) -> Quantity:
        """What the variable's causes leave of 1 / scale^2."""
        i = self.table.ordered_columns[item]
        own, weight = self.table.variance_entries[i], self.conditional.effects[:, g, i, i] ** -2
        scale, scale_gradient = self.row(int(self.table.scales.rows[g, item]))
        explained = self._gradient(self.conditional, g, i, without=own)
        terms = [(-2 * weight / scale**3, scale_gradient), (-weight, explained)]
        return self.values[:, g, own], _combined(terms)
