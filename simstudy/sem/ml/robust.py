"""Sandwich covariances, from the sums of the rows' scores."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from simstudy.core.sample import Rows
from simstudy.kernels.lanes import indices
from simstudy.sem.bread import Bread, over_groups
from simstudy.sem.dense import inverse, semidefinite_roots
from simstudy.sem.ml.casewise import Entries, Scoring, Sums, add_rows, invert_cells
from simstudy.sem.ml.data import Data
from simstudy.sem.ml.likelihood import Cells
from simstudy.sem.objective import slots
from simstudy.sem.ram import Implied
from simstudy.sem.table import ParameterTable

_CELLS_AT_ONCE = 64


class Meat(NamedTuple):
    """A matrix B of the free parameters, as the sum over groups of J' outer J.

    A path's score is a centred part plus mean_j times its intercept's score. Kept apart, large
    means cost the sandwich no precision.
    """

    table: ParameterTable
    outer: np.ndarray  # (reps, groups, entries, entries) of the centred scores
    chain: np.ndarray  # (reps, groups, entries, slots) J

    def in_slots(self) -> np.ndarray:
        """(reps, groups, slots, slots): each group's part of B."""
        return self.chain.mT @ self.outer @ self.chain

    def trace(self, bread: Bread) -> np.ndarray:
        """tr(V B)."""
        terms = np.vecdot(self.chain @ bread.within_groups(), self.outer @ self.chain)
        return terms.reshape(len(terms), -1).sum(axis=1)

    def product_trace(self, bread: Bread, other: "Meat") -> np.ndarray:
        """tr(V B V A), for a `whitened` V and the matrix A of `other`, which has the same J.

        It is the inner product of R'B R and R'A R, for V = R R'. V B V would lose twice the digits.
        """
        own = self.chain @ semidefinite_roots(bread.own.copy()).mT
        follow = self.chain @ bread.follow

        def blocks(outer: np.ndarray) -> list[np.ndarray]:
            half = own.mT @ outer
            return [half @ own, half @ follow, over_groups(follow.mT @ outer @ follow)[:, None]]

        first = blocks(self.outer)
        pairs = zip(first, first if other is self else blocks(other.outer), strict=True)
        within, across, shared = (over_groups(np.vecdot(a, b).sum(axis=2)) for a, b in pairs)
        return within + 2 * across + shared

    def sandwich(self, bread: Bread) -> tuple[Bread, np.ndarray]:
        """V B V and tr(V B), for a `whitened` V."""
        size, both = bread.own.shape[3], self.chain @ np.concatenate(bread[:2], axis=3)
        pulled = self.outer @ both
        products, within = both.mT @ pulled, np.vecdot(self.chain, pulled[..., :size]).sum(axis=2)
        blocks, carried = products[..., :size, :size], products[..., :size, size:]
        middle = over_groups(products[..., size:, size:])
        return bread.around(blocks, carried, middle), over_groups(within) + middle.trace(0, 1, 2)


def satorra_bentler(
    table: ParameterTable, theta: np.ndarray, data: Data, rows: Rows, means: np.ndarray
) -> tuple[Meat, np.ndarray]:
    """MLM: scores about the sample `means`, less the part that the covariates account for.

    Also gives tr(I^-1 B) of the saturated model.
    """
    (n, _, s), implied = data.moments, table.ram(theta).implied
    scoring = _scoring(table, implied, data, means, on_covariates(table, s))
    outer, total, powers = _summed(_entries(table)[1], scoring, data, rows)
    outer -= total[..., None] * total[..., None, :] / n[..., None, None]
    ws = scoring.w[:, :, 0] @ (s - s @ scoring.fitted if table.covariates else s)
    trace = _saturated_trace(table, powers, n, (ws * ws.mT).sum(axis=(2, 3)))
    return Meat(table, outer, chain_of(table, implied)), trace


def huber_white(
    table: ParameterTable, theta: np.ndarray, data: Data, rows: Rows, means: np.ndarray
) -> Meat:
    """MLR: B from the scores of the rows' likelihoods. `means` serve where the model has none."""
    implied = table.ram(theta).implied
    centre = implied.means[..., : means.shape[-1]] if table.has_means else means
    scoring = _scoring(table, implied, data, centre, data.moments.covariances[:, :, :0])
    return Meat(
        table, _summed(_entries(table)[1], scoring, data, rows).outer, chain_of(table, implied)
    )


def kurtosis_trace(table: ParameterTable, data: Data, rows: Rows, means: np.ndarray) -> np.ndarray:
    """tr(I^-1 B) of the saturated model at complete rows' own moments. No entry is scored."""
    n, _, s = data.moments
    w = precisions(data.cells, s)
    arrays = means, s[:, :, :0], w, s[:, :, :0], means[..., :0], w[..., 0, :0]
    scoring = Scoring(*(np.array(array, order="C") for array in arrays))
    none = Entries(*(array[:0] for array in _entries(table)[1]))
    powers = _summed(none, scoring, data, rows).powers
    return _saturated_trace(table, powers, n, s.shape[-1])


def _saturated_trace(
    table: ParameterTable, powers: np.ndarray, n: np.ndarray, square: np.ndarray | int
) -> np.ndarray:
    """The whitened r r' has the variance mean(|r|^4) - |mean(r r')|^2, the latter the `square`."""
    trace = (powers[..., 1] / n - square) / 2 + table.has_means * powers[..., 0] / n
    return trace.sum(axis=1)


def on_covariates(table: ParameterTable, covariances: np.ndarray) -> np.ndarray:
    """The matrix that turns a row's deviations into their regression on the covariates."""
    if not (at := table.covariate_columns):
        return covariances[:, :, :0]
    fitted = np.zeros_like(covariances)
    fitted[:, :, at] = inverse(covariances[..., at, :][..., at]) @ covariances[:, :, at]
    return fitted


def directions(table: ParameterTable, implied: Implied) -> tuple[np.ndarray, np.ndarray]:
    """c u and v of `sem.index.Derivatives`, each (reps, groups, p, entries)."""
    vectors, entries = _vectors(table, implied).mT, _entries(table)[1]
    return vectors.take(entries.u, 3) * entries.c, vectors.take(entries.v, 3)


@lru_cache(maxsize=64)
def _entries(table: ParameterTable) -> tuple[np.ndarray, Entries]:
    """The columns of T and C, side by side, that are some entry's u or v; and which each uses."""
    is_path, row, column = table.positions.T
    columns = np.array([row, column + is_path * len(table.layout.names)])
    used = np.unique(columns)
    u, v = indices(np.searchsorted(used, columns))
    return used, Entries(u, v, np.where(row == column, 0.5, 1))


def _vectors(table: ParameterTable, implied: Implied) -> np.ndarray:
    """(reps, groups, vectors, p): those columns."""
    p = len(table.layout.observed)
    both = np.concatenate([implied.effects[:, :, :p], implied.covariances[:, :, :p]], axis=3)
    return both.mT.take(_entries(table)[0], 2)


def precisions(cells: Cells, covariances: np.ndarray) -> np.ndarray:
    """(reps, groups, cells, p, p): Sigma^-1 of each cell's variables, and zero for the others.

    It is NaN where that Sigma is not positive definite.
    """
    (reps, groups, count, p), out = cells.means.shape, np.empty(cells.covariances.shape)
    arrays = covariances.reshape(reps * groups, -1), cells.means.reshape(-1, p)
    invert_cells(*(np.require(a, float, ["C", "W"]) for a in arrays), count, out.reshape(-1, p * p))
    return out


def complete_groups(rows: Rows) -> np.ndarray:
    """(reps, rows): each row's group, or -1 if it lacks a value."""
    missing = np.isnan(rows.values)
    return np.where(missing.any(axis=2), -1, rows.group) if missing.any() else rows.group


def _scoring(
    table: ParameterTable, implied: Implied, data: Data, centre: np.ndarray, fitted: np.ndarray
) -> Scoring:
    p, column = centre.shape[-1], table.positions[:, 2]
    u, v = directions(table, implied)
    w = precisions(data.cells, implied.covariances[:, :, :p, :p])
    runs = np.split(w, range(_CELLS_AT_ONCE, w.shape[2], _CELLS_AT_ONCE), axis=2)
    expected = np.concatenate([(k @ u[:, :, None] * v[:, :, None]).sum(axis=3) for k in runs], 2)
    mean = (column == table.layout.constant) * implied.means[..., column]
    arrays = centre, fitted, w, _vectors(table, implied), mean, expected
    return Scoring(*(np.require(array, float, ["C", "W"]) for array in arrays))


def _summed(entries: Entries, scoring: Scoring, data: Data, rows: Rows) -> Sums:
    if (cell := data.cell_of_row) is None:
        cell, group = np.zeros(rows.group.shape, np.int64), complete_groups(rows)
    else:
        group = np.where(cell < 0, -1, rows.group)
    *each, count = scoring.mean.shape
    sums = Sums(*(np.zeros((*each, *shape)) for shape in [(count, count), (count,), (2,)]))
    values = np.require(rows.values, float, ["C", "W"])
    add_rows(entries, scoring, values, np.array(group, np.int64, order="C"), cell, sums)
    return sums


def chain_of(table: ParameterTable, implied: Implied, given_covariates: bool = False) -> np.ndarray:
    """How each entry's centred score enters the score of each of its group's slots.

    If the covariates are given, their own moments get none.
    """
    gather, shifts = _chain_parts(table, given_covariates)
    means = implied.means.take(table.positions[:, 2], 2)
    return (np.eye(len(shifts)) + shifts * means[:, :, None]) @ gather


@lru_cache(maxsize=16)
def _chain_parts(table: ParameterTable, given_covariates: bool) -> tuple[np.ndarray, np.ndarray]:
    """Whether each entry is each slot's parameter, and whether it is each path's intercept."""
    is_path, row, column = table.positions.T
    is_intercept = column == table.layout.constant
    shifts = (is_intercept[:, None] & (row[:, None] == row)) * is_path * ~is_intercept
    counts = (table.free >= 0) & ~(given_covariates & of_covariates(table))
    gather = (table.free[..., None] == slots(table)[:, None]) & counts[..., None]
    return 1.0 * gather, shifts


def given_slots(table: ParameterTable) -> np.ndarray:
    """(groups, slots): whether each is a moment of the covariates, and nothing else."""
    return np.isin(slots(table), table.only_in(of_covariates(table)))


def of_covariates(table: ParameterTable) -> np.ndarray:
    """(entries,): whether each is a moment of the covariates."""
    (_, row, column), own = table.positions.T, table.covariate_columns
    return np.isin(row, own) & np.isin(column, [*own, table.layout.constant])
