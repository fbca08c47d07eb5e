"""Products and inverses of matrices of plain numbers. Those for kernels skip our many zeros."""

from math import prod

import numpy as np

from simstudy.kernels.compiling import inlined, subroutine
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


def inverse(matrices: np.ndarray) -> np.ndarray:
    """Inverses, with NaN for a matrix that is not positive definite."""
    bad = np.isnan(log_determinants(matrices))[..., None, None]
    return np.where(bad, np.nan, np.linalg.inv(np.where(bad, np.eye(matrices.shape[-1]), matrices)))


def semidefinite_roots(matrices: np.ndarray) -> np.ndarray:
    """F with F'F = A, by Cholesky's method with pivoting, which allows for any rank.

    The `matrices` are overwritten.
    """
    from scipy.linalg.lapack import dpstrf

    scales = np.sqrt(np.maximum(matrices.diagonal(0, -2, -1), 0))[..., None, :]
    divisors = np.where(scales > 0, scales, 1)
    is_upper = ~np.tri(matrices.shape[-1], k=-1, dtype=bool)
    matrices /= divisors
    matrices /= divisors.mT
    stack = matrices.reshape(prod(matrices.shape[:-2]), *matrices.shape[-2:])
    pivots, ranks = np.zeros(stack.shape[:2], int), np.zeros(len(stack), int)
    for k, matrix in enumerate(stack if stack.size else ()):
        matrix[:], pivots[k], ranks[k], _ = dpstrf(matrix)
    stack *= is_upper & (np.arange(len(is_upper)) < ranks[:, None])[..., None]
    roots = np.take_along_axis(stack, pivots.argsort()[:, None], 2).reshape(matrices.shape)
    return np.multiply(roots, scales, out=roots)
