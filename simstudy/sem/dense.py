"""Products and inverses of matrices of plain numbers. Those for kernels skip our many zeros."""

from math import prod

import numpy as np

from simstudy.kernels.compiling import inlined, kernel, subroutine
from simstudy.kernels.linalg import SINGULAR, log_determinants


@inlined
def add_multiple(factor: float, x: np.ndarray, out: np.ndarray) -> None:
    for j in range(len(out)):
        out[j] += factor * x[j]


@subroutine
def add_product(a: np.ndarray, b: np.ndarray, out: np.ndarray) -> None:
    """out += a b."""
    for i in range(len(a)):
        for k in range(len(b)):
            if a[i, k] != 0:
                add_multiple(a[i, k], b[k], out[i])


@subroutine
def sweep(a: np.ndarray, pivots: int, floors: np.ndarray) -> bool:
    """Turn [[A, B], [B', C]] into [[A^-1, A^-1 B], [-B'A^-1, C - B'A^-1 B]], by Gauss-Jordan.

    A has `pivots` rows. Returns whether it is positive definite. `floors` is scratch space.
    """
    for k in range(pivots):
        floors[k] = SINGULAR * a[k, k]
    for k in range(pivots):
        if not a[k, k] > floors[k]:
            return False
        inverse, a[k, k] = 1 / a[k, k], 1.0
        for j in range(len(a)):
            a[k, j] *= inverse
        for i in range(len(a)):
            if a[i, k] != 0 and i != k:
                factor, a[i, k] = -a[i, k], 0.0
                add_multiple(factor, a[k], a[i])
    return True


def traces(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """tr(a b) for stacks of square matrices."""
    return np.vecdot(a, b.mT).sum(axis=-1)


def symmetric(lower: np.ndarray) -> np.ndarray:
    """Matrices, from their lower triangles."""
    return np.where(np.tri(lower.shape[-1], dtype=bool), lower, lower.mT)


def diagonal(values: np.ndarray) -> np.ndarray:
    """Matrices with these diagonals."""
    return values[..., None] * np.eye(values.shape[-1])


def inverse(matrices: np.ndarray) -> np.ndarray:
    """Inverses, with NaN for a matrix that is not positive definite."""
    bad = np.isnan(log_determinants(matrices))[..., None, None]
    return np.where(bad, np.nan, np.linalg.inv(np.where(bad, np.eye(matrices.shape[-1]), matrices)))


def semidefinite_roots(matrices: np.ndarray) -> np.ndarray:
    """F with F'F = A, by Cholesky's method with pivoting, which allows for any rank.

    The `matrices` may be overwritten.
    """
    from scipy.linalg.lapack import dpstrf

    scales = np.sqrt(np.maximum(matrices.diagonal(0, -2, -1), 0))[..., None, :]
    divisors = np.where(scales > 0, scales, 1)
    matrices /= divisors
    matrices /= divisors.mT
    stack = np.ascontiguousarray(matrices).reshape(prod(matrices.shape[:-2]), *matrices.shape[-2:])
    for matrix in stack if stack.size else ():
        factor, pivots, rank, _ = dpstrf(matrix)
        _unpivot(factor.T, pivots, rank, matrix)
    return stack.reshape(matrices.shape) * scales


@kernel
def _unpivot(lower: np.ndarray, pivots: np.ndarray, rank: int, out: np.ndarray) -> None:
    for j in range(len(out)):
        for i in range(len(out)):
            out[i, pivots[j] - 1] = lower[j, i] if i <= j and i < rank else 0.0
