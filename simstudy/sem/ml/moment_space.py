"""Matrices over the saturated model's parameters: the covariances and means themselves.

Groups are independent, so each has its own matrices, which start with (reps, groups). A moment
is a pair i >= j of the variables followed by the constant, whose pairs are the means.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from simstudy.kernels.compiling import inlined, kernel, subroutine
from simstudy.kernels.lanes import WIDTH, load, store, zeros
from simstudy.kernels.linalg import dot
from simstudy.sem.ml.casewise import row_times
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
        out, size = np.empty(vectors.shape), k.shape[-1]
        stacks = [np.ascontiguousarray(a).reshape(-1, size, size) for a in (k, n)]
        shape = (-1, *vectors.shape[-2:])
        _times(*stacks, np.ascontiguousarray(vectors).reshape(shape), out.reshape(shape))
        return out


@kernel
def _times(k: np.ndarray, n: np.ndarray, vectors: np.ndarray, out: np.ndarray) -> None:
    """With one vector in each lane."""
    size, moments = k.shape[1], vectors.shape[2]
    packed, x, kx = zeros((moments,)), zeros((size, size)), zeros((size, size))
    for a in range(len(k)):
        for first in range(0, vectors.shape[1], WIDTH):
            load(packed, first, vectors[a])
            for i in range(size):
                row = packed[i * (i + 1) // 2 :][: i + 1]
                for j in range(len(row)):
                    x[i, j] = x[j, i] = row[j]
            for i in range(size):
                for j in range(size):
                    kx[j, i] = dot(k[a, j], x[i], 0, size)
            for i in range(size):
                row = packed[i * (i + 1) // 2 :][: i + 1]
                for j in range(len(row)):
                    row[j] = dot(kx[i], n[a, j], 0, size)
                    if j < i:
                        row[j] += dot(kx[j], n[a, i], 0, size)
            store(packed, first, out[a])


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


def jacobian(table: ParameterTable, implied: Implied, basis: np.ndarray) -> np.ndarray:
    """(reps, groups, entries, moments): D', for the centred entries of `robust.Meat`.

    An entry moves the covariances by c (u v' + v u'), and an intercept moves the means by u.
    The moments are those of the variables x @ `basis`.
    """
    u, v = (x.mT @ basis for x in directions(table, implied))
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


class RowProducts(NamedTuple):
    """X, with a row a a' - f f' - Q and then a - f for each row of the data.

    For a row's deviations r, which are 0 where it has no value, a = r P and f = r `fitted`.
    """

    values: np.ndarray  # (reps, rows, p)
    cell: np.ndarray  # (reps, rows)
    centre: np.ndarray  # (reps, groups, p)
    fitted: np.ndarray  # (reps, groups, p or 0, p)
    pull: np.ndarray  # (reps, groups, cells, p, p) P
    expected: np.ndarray  # (reps, groups, cells, p, p) Q


@inlined
def _row_products(
    data: RowProducts, at: tuple[int, int], row: int, vectors: np.ndarray, out: np.ndarray
) -> None:
    r, a, f = vectors[0], vectors[1], vectors[2]
    values, cell, p = data.values[at[0], row], data.cell[at[0], row], len(r)
    centre, expected = data.centre[at], data.expected[at][cell]
    for i in range(p):
        r[i] = 0 if np.isnan(values[i]) else values[i] - centre[i]
    row_times(data.pull[at][cell], r, a)
    row_times(data.fitted[at], r, f)
    for i in range(p):
        part = out[i * (i + 1) // 2 :]
        for j in range(i + 1):
            part[j] = a[i] * a[j] - f[i] * f[j] - expected[i, j]
    means = out[p * (p + 1) // 2 :]
    for i in range(len(means)):
        means[i] = a[i] - f[i]


@subroutine
def _group_products(
    data: RowProducts, at: tuple[int, int], rows: np.ndarray, vectors: np.ndarray, out: np.ndarray
) -> None:
    for k, row in enumerate(rows):
        if row >= 0:
            _row_products(data, at, row, vectors, out[k])


@kernel
def _fill_products(data: RowProducts, at: Where, rows: np.ndarray, out: np.ndarray) -> None:
    """X for each group `at`, and its `rows`. Those numbered -1 are left as they are."""
    vectors = np.zeros((3, data.values.shape[2]))
    for k in range(len(rows)):
        _group_products(data, (at[0][k], at[1][k]), rows[k], vectors, out[k])


def roots(data: RowProducts, group: np.ndarray, moments: int) -> Iterator[Root]:
    """The roots of each group's X'X. `group` (reps, rows) is -1 for a row that is left out."""
    reps, groups, _ = data.centre.shape
    data = RowProducts(*(np.require(array, requirements=["C", "W"]) for array in data))
    order = np.argsort(group, axis=1, kind="stable")
    places = np.arange(reps)[:, None] * (groups + 1) + group + 1
    counts = np.bincount(places.ravel(), minlength=reps * (groups + 1)).reshape(reps, -1)
    starts, counts = counts.cumsum(axis=1)[:, :-1], counts[:, 1:]
    lengths = -(-np.maximum(counts, 1) // _ROWS_UNIT)

    def padded(at: Where, positions: np.ndarray) -> np.ndarray:
        is_row = positions < counts[at][:, None]
        rows = order[at[0][:, None], is_row * (starts[at][:, None] + positions)]
        x = np.zeros((*rows.shape, moments))
        _fill_products(data, at, np.where(is_row, rows, -1), x)
        return x

    for length in np.unique(lengths):
        r, g = np.divmod(np.flatnonzero(lengths == length), groups)
        positions, step = np.arange(length * _ROWS_UNIT), max(_ROWS_AT_ONCE, moments // 8)
        runs = (padded((r, g), positions[k : k + step]) for k in positions[::step])
        if len(positions) <= moments:
            yield Root((r, g), np.concatenate(list(runs), axis=1))
        else:
            total = np.zeros((len(r), moments, moments))
            for x in runs:
                total += x.mT @ x
            yield Root((r, g), semidefinite_roots(total))


def semidefinite_roots(matrices: np.ndarray) -> np.ndarray:
    """F with F'F = A, by Cholesky's method with pivoting, which allows for any rank.

    The `matrices` are overwritten.
    """
    from scipy.linalg.lapack import dpstrf

    scales = np.sqrt(np.maximum(matrices.diagonal(0, 1, 2), 0))[:, None]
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
