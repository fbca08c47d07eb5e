"""Sandwich standard errors and scaled test statistics, from the sums of the rows' scores."""

from typing import NamedTuple

import numpy as np

from simstudy.core.sample import Rows
from simstudy.kernels.linalg import log_determinants
from simstudy.sem.ml.casewise import Scoring, Sums, add_rows
from simstudy.sem.ml.data import Data
from simstudy.sem.ram import Implied
from simstudy.sem.table import ParameterTable


class Meat(NamedTuple):
    """B, the sum of the scores' outer products, as the sum over groups of J' outer J.

    A path's score is a centred part plus mean_j times its intercept's score. Kept apart, large
    means cost the sandwich no precision.
    """

    outer: np.ndarray  # (reps, groups, entries, entries) of the centred scores
    chain: np.ndarray  # (reps, groups, entries, free) J

    def sandwich(self, bread: np.ndarray, wanted: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
        """I^-1 B I^-1 for the `wanted` parameters, and tr(I^-1 B), given I^-1."""
        spread = self.chain @ bread[:, None]
        arrays = self.chain, spread, self.outer @ spread
        chain, spread, filled = (a.reshape(len(a), -1, a.shape[-1]) for a in arrays)
        trace = np.vecdot(chain, filled).sum(axis=1)
        if wanted != tuple(range(bread.shape[1])):
            spread, filled = spread.take(list(wanted), 2), filled.take(list(wanted), 2)
        return spread.mT @ filled, trace


def satorra_bentler(
    table: ParameterTable,
    theta: np.ndarray,
    data: Data,
    rows: Rows,
    means: np.ndarray,
    at: list[int],
) -> tuple[Meat, np.ndarray]:
    """MLM: scores about the sample `means`, less the part that the covariates `at` account for.

    Also gives tr(I^-1 B) of the saturated model.
    """
    (n, _, s), implied = data.moments, table.ram(theta).implied
    fitted = np.zeros_like(s) if at else s[:, :, :0]
    if at:
        fitted[:, :, at] = inverse(s[..., at, :][..., at]) @ s[:, :, at]
        s = s - s @ fitted
    scoring = _scoring(table, implied, data, means, fitted)
    outer, total, powers = _summed(scoring, data, rows)
    outer -= total[..., None] * total[..., None, :] / n[..., None, None]
    ws = scoring.w[:, :, 0] @ s
    trace = (powers[..., 1] / n - (ws * ws.mT).sum(axis=(2, 3))) / 2
    trace += table.has_means * powers[..., 0] / n
    return Meat(outer, _chain(table, implied)), trace.sum(axis=1)


def huber_white(
    table: ParameterTable, theta: np.ndarray, data: Data, rows: Rows, means: np.ndarray
) -> Meat:
    """MLR: B from the scores of the rows' likelihoods. `means` serve where the model has none."""
    implied = table.ram(theta).implied
    centre = implied.means[..., : means.shape[-1]] if table.has_means else means
    scoring = _scoring(table, implied, data, centre, data.moments.covariances[:, :, :0])
    return Meat(_summed(scoring, data, rows).outer, _chain(table, implied))


def directions(table: ParameterTable, implied: Implied) -> tuple[np.ndarray, np.ndarray]:
    """c u and v of `sem.index.Derivatives`, each (reps, groups, p, entries)."""
    is_path, row, column = table.positions.T
    p = len(table.layout.observed)
    t, c = implied.effects[:, :, :p], implied.covariances[:, :, :p]
    u = t[..., row] * np.where(row == column, 0.5, 1)
    return u, np.where(is_path, c[..., column], t[..., column])


def _scoring(
    table: ParameterTable, implied: Implied, data: Data, centre: np.ndarray, fitted: np.ndarray
) -> Scoring:
    p, column = centre.shape[-1], table.positions[:, 2]
    u, v = directions(table, implied)
    seen = ~np.isnan(data.cells.means)
    both = seen[..., None] & seen[..., None, :]
    w = inverse(np.where(both, implied.covariances[:, :, None, :p, :p], np.eye(p))) * both
    expected = (w @ u[:, :, None] * v[:, :, None]).sum(axis=3)
    mean = (column == table.layout.constant) * implied.means[..., column]
    arrays = centre, fitted, w, u, v, mean, expected
    return Scoring(*(np.array(array, order="C") for array in arrays))


def _summed(scoring: Scoring, data: Data, rows: Rows) -> Sums:
    cell = data.cell_of_row
    if cell is None:
        cell = np.where(np.isnan(rows.values).any(axis=2), -1, 0)
    *each, entries = scoring.mean.shape
    sums = Sums(*(np.zeros((*each, *shape)) for shape in [(entries, entries), (entries,), (2,)]))
    group = np.array(np.where(cell < 0, -1, rows.group), np.int64, order="C")
    values = np.require(rows.values, float, ["C", "W"])
    add_rows(scoring, values, group, np.ascontiguousarray(cell), sums)
    return sums


def _chain(table: ParameterTable, implied: Implied) -> np.ndarray:
    """How each entry's centred score enters each free parameter's score."""
    is_path, row, column = table.positions.T
    is_intercept = column == table.layout.constant
    shifts = (is_intercept[:, None] & (row[:, None] == row)) * is_path * ~is_intercept
    gather = 1.0 * (table.free[..., None] == np.arange(table.size))  # (groups, entries, free)
    return (np.eye(len(row)) + shifts * implied.means[..., None, column]) @ gather


def inverse(matrices: np.ndarray) -> np.ndarray:
    """Inverses, with NaN for a matrix that is not positive definite."""
    bad = np.isnan(log_determinants(matrices))[..., None, None]
    return np.where(bad, np.nan, np.linalg.inv(np.where(bad, np.eye(matrices.shape[-1]), matrices)))
