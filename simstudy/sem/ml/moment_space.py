"""Matrices over the saturated model's parameters: the covariances and means themselves.

Groups are independent, so each has its own matrices, which start with (reps, groups). A moment
is a pair i >= j of the variables followed by the constant, whose pairs are the means.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from simstudy.sem.ml.likelihood import Cells
from simstudy.sem.ml.robust import directions, precisions
from simstudy.sem.ram import Implied
from simstudy.sem.table import ParameterTable

# Sums over rows or cells are matrix products in runs of these lengths, padded with zeros. Their
# shapes then depend on one replication alone, and so does their rounding.
_ROWS_UNIT, _ROWS_AT_ONCE, _CELLS_AT_ONCE = 32, 256, 16

Where = tuple[np.ndarray, np.ndarray]
"""The replication and the group of each of some matrices."""


class Root(NamedTuple):
    """For some groups, F with F'F = X'X, and with no more rows than X has rows or columns."""

    at: Where
    factor: np.ndarray  # (len(at), rows, moments)


class Hessian(NamedTuple):
    """The saturated model's information W in one cell: W X = c (K X N + N X K), for symmetric X.

    K is Sigma^-1, bordered by zeros, and N = n (M - K / 2). For the observed information M is
    K (S + d d') K, bordered by K d and 1. For the expected one it is K, bordered by 0 and 1.
    """

    k: np.ndarray  # (..., p + 1, p + 1)
    n: np.ndarray

    @classmethod
    def of(
        cls, cells: Cells, means: np.ndarray, covariances: np.ndarray, observed: bool
    ) -> "Hessian":
        """Each cell's, at the groups' `means` and `covariances`."""
        counts, p = cells.counts[..., None, None], means.shape[-1]
        k = np.zeros((*cells.counts.shape, p + 1, p + 1))
        k[..., :p, :p] = precisions(cells, covariances)
        if observed:
            pulled = k[..., :p] @ np.nan_to_num(cells.means - means[:, :, None])[..., None]
            pulled[..., p, :] = 1
            m = k[..., :p] @ cells.covariances @ k[..., :p, :] + pulled * pulled.mT
        else:
            m = k.copy()
            m[..., p, p] = 1
        return cls(k, counts * (m - k / 2))

    def times(self, vectors: np.ndarray, at: Where | slice = slice(None)) -> np.ndarray:
        """`vectors` (..., count, moments) times the W of the groups `at`, for complete data."""
        k, n = self.k[:, :, 0][at], self.n[:, :, 0][at]
        size, moments = k.shape[-1], vectors.shape[-1]
        i, j = pairs(moments)
        # Without a mean structure the border is read from the last moment, but is not used.
        place, border = np.minimum(_places(size), moments - 1), _places(size) < moments
        out = np.empty(vectors.shape)
        for first in range(0, vectors.shape[-2], _ROWS_AT_ONCE):
            run = np.s_[..., first : first + _ROWS_AT_ONCE, :]
            x = vectors[run].take(place, -1) * border
            x = (x.reshape(*k.shape[:-2], -1, size) @ k).reshape(x.shape).mT
            x = (x.reshape(*k.shape[:-2], -1, size) @ n).reshape(*x.shape[:-2], -1)
            out[run] = x.take(i * size + j, -1) + x.take(j * size + i, -1)
        return out * halves(moments)


def moment_count(table: ParameterTable) -> int:
    """In one group."""
    return table.moment_count(len(table.layout.observed)) // table.groups


def pairs(moments: int) -> tuple[np.ndarray, np.ndarray]:
    """i and j for each moment, row by row, so that the means come last."""
    i, j = np.tril_indices(int(np.sqrt(2 * moments)) + 1)
    return i[:moments], j[:moments]


def halves(moments: int) -> np.ndarray:
    """c: a half for a variance, and otherwise 1."""
    return np.where(np.equal(*pairs(moments)), 0.5, 1)


def _places(size: int) -> np.ndarray:
    """(size, size): each pair's place among the moments."""
    i, j = np.indices((size, size))
    return np.maximum(i, j) * (np.maximum(i, j) + 1) // 2 + np.minimum(i, j)


def products(vectors: np.ndarray, moments: int) -> np.ndarray:
    """x_i x_j for each moment, given (..., p) variables. The constant's x is 1."""
    p = vectors.shape[-1]
    i, j = pairs(min(moments, p * (p + 1) // 2))
    return np.concatenate(
        [vectors.take(i, -1) * vectors.take(j, -1), vectors[..., : moments - len(i)]], -1
    )


def jacobian(table: ParameterTable, implied: Implied, order: list[int] | None = None) -> np.ndarray:
    """(reps, groups, entries, moments): D', for the centred entries of `robust.Meat`.

    An entry moves the covariances by c (u v' + v u'), and an intercept moves the means by u.
    `order` rearranges the variables.
    """
    u, v = (x.mT if order is None else x.mT.take(order, -1) for x in directions(table, implied))
    is_intercept = table.positions[:, 2:] == table.layout.constant
    i, j = np.tril_indices(u.shape[-1])
    covariances = u.take(i, -1) * v.take(j, -1) + u.take(j, -1) * v.take(i, -1)
    return np.concatenate([covariances, u * is_intercept], -1) if table.has_means else covariances


def information(
    cells: Cells, means: np.ndarray, covariances: np.ndarray, observed: bool
) -> np.ndarray:
    """The saturated model's, for incomplete data: the sum of the cells' Hessians.

    With U[ik, jl] the sum of K[i, k] N[j, l] + N[i, k] K[j, l], it is c c (U[ik, jl] + U[il, jk]).
    """
    size, count = means.shape[-1] + 1, cells.counts.shape[2]
    width = size * (size + 1) // 2
    length, (i, j), place = max(_CELLS_AT_ONCE, width // 32), pairs(width), _places(size)
    u = np.zeros((*means.shape[:2], width, width))
    for first in range(0, count, length):
        run = Cells(*(array[:, :, first : first + length] for array in cells))
        both = np.zeros((*means.shape[:2], 2, length, width))
        for side, matrices in enumerate(Hessian.of(run, means, covariances, observed)):
            flat = matrices.reshape(*run.counts.shape, -1)
            both[:, :, side, : flat.shape[2]] = flat.take(i * size + j, -1)
        shape = (*means.shape[:2], 2 * length, width)
        u += both.reshape(shape).mT @ both[:, :, ::-1].reshape(shape)
    u, (i, j), c = u.reshape(*u.shape[:2], -1), pairs(width - 1), halves(width - 1)
    out = np.empty((*means.shape[:2], width - 1, width - 1))
    for row in range(size):  # so that the indices take little memory
        own = slice(place[row, 0], place[row, row] + 1)
        first_pairs, second_pairs = place[row] * width, place[j[own]]
        terms = u.take(first_pairs[i] + second_pairs[:, j], -1)
        terms += u.take(first_pairs[j] + second_pairs[:, i], -1)
        out[:, :, own] = terms * np.outer(c[own], c)
    return out


def roots(
    group: np.ndarray, groups: int, moments: int, scores: Callable[[Where, np.ndarray], np.ndarray]
) -> Iterator[Root]:
    """The roots of X'X, where X has a row for each row in a `group` (reps, rows), or in none (-1).

    `scores(at, rows)` gives X (len(at), count, moments) for the rows numbered (len(at), count).
    """
    order = np.argsort(np.where(group < 0, groups, group), axis=1, kind="stable")
    counts = np.array([np.bincount(own + 1, minlength=groups + 1)[1:] for own in group])
    starts, lengths = counts.cumsum(axis=1) - counts, -(-np.maximum(counts, 1) // _ROWS_UNIT)

    def padded(at: Where, positions: np.ndarray) -> np.ndarray:
        is_row = positions < counts[at][:, None]
        x = scores(at, order[at[0][:, None], is_row * (starts[at][:, None] + positions)])
        x[~is_row] = 0
        return x

    for length in np.unique(lengths):
        r, g = np.nonzero(lengths == length)
        positions, step = np.arange(length * _ROWS_UNIT), max(_ROWS_AT_ONCE, moments // 8)
        runs = (padded((r, g), positions[k : k + step]) for k in positions[::step])
        if len(positions) <= moments:
            yield Root((r, g), np.concatenate(list(runs), axis=1))
        else:
            total = np.zeros((len(r), moments, moments))
            for x in runs:
                total += x.mT @ x
            yield Root((r, g), _semidefinite_roots(total))


def _semidefinite_roots(matrices: np.ndarray) -> np.ndarray:
    """F with F'F = A, by Cholesky's method with pivoting, which allows for any rank."""
    from scipy.linalg.lapack import dpstrf

    scales = np.sqrt(matrices.diagonal(0, 1, 2))[:, None]
    divisors, is_upper = (
        np.where(scales > 0, scales, 1),
        ~np.tri(matrices.shape[1], k=-1, dtype=bool),
    )
    matrices /= divisors
    matrices /= divisors.mT
    for matrix in matrices:
        factor, pivots, rank, _ = dpstrf(matrix)
        factor[rank:] = 0
        matrix[:, pivots - 1] = factor * is_upper
    return matrices * scales


def solve_where_used(matrices: np.ndarray, rows: np.ndarray | None = None) -> np.ndarray:
    """`rows` A^-1, or else A^-1, over the part of A that is not all zero.

    It is NaN where that is not positive definite.
    """
    from scipy.linalg.lapack import dposv

    diagonal = np.arange(matrices.shape[-1])
    is_used = matrices[:, diagonal, diagonal] != 0
    rows = (np.eye(len(diagonal)) if rows is None else rows) * is_used[:, None]
    filled = matrices.copy()
    filled[:, diagonal, diagonal] += ~is_used
    for matrix, right in zip(filled, rows, strict=True):
        _, solution, failure = dposv(matrix.T, right.T, overwrite_a=True, overwrite_b=True)
        right[:] = np.nan if failure else solution.T
    return rows
