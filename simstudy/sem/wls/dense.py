"""Products and inverses of single matrices that skip zeros, of which ours have many."""

import numpy as np

from simstudy.kernels.compiling import inlined, kernel, subroutine
from simstudy.kernels.linalg import SINGULAR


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


@kernel
def _products(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    out = np.zeros((len(a), a.shape[1], b.shape[2]))
    for n in range(len(a)):
        add_product(a[n], b[n], out[n])
    return out


def product(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """a @ b for stacks (reps, groups, ., .), of which `a` is sparse."""
    stacks = (np.ascontiguousarray(x).reshape(len(x) * x.shape[1], *x.shape[2:]) for x in (a, b))
    return _products(*stacks).reshape(*a.shape[:3], b.shape[3])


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
