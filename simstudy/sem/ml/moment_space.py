"""Matrices over the saturated model's parameters: the covariances and means themselves.

Groups are independent, so each has its own matrices, which start with (reps, groups). A moment
is a pair i >= j of the variables followed by the constant, whose pairs are the means.
"""

from typing import NamedTuple

import numpy as np

from simstudy.kernels.compiling import kernel
from simstudy.kernels.lanes import WIDTH, load, store, zeros
from simstudy.kernels.linalg import dot
from simstudy.sem.ml.likelihood import Cells
from simstudy.sem.ml.robust import directions, precisions
from simstudy.sem.ml.row_products import Where
from simstudy.sem.ram import Implied
from simstudy.sem.table import ParameterTable

# Cells are summed in runs of one length, padded with zeros, so that the rounding of a replication
# does not depend on how many its neighbours have.
_CELLS_AT_ONCE = 16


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


def solve_where_used(matrices: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """`rows` A^-1, over the part of A that is not all zero.

    It is NaN where that is not positive definite. The `matrices` are overwritten.
    """
    from scipy.linalg.lapack import dposv

    diagonal = np.arange(matrices.shape[-1])
    is_used = matrices[:, diagonal, diagonal] != 0
    rows = rows * is_used[:, None]
    matrices[:, diagonal, diagonal] += ~is_used
    for matrix, right in zip(matrices, rows, strict=True):
        _, solution, failure = dposv(matrix.T, right.T, overwrite_a=True, overwrite_b=True)
        right[:] = np.nan if failure else solution.T
    return rows
