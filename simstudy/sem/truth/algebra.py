"""Linear algebra that tells an exact zero from rounding error."""

import numpy as np

TOLERANCE = 1e-9


def product(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """left @ right, with exactly 0 where the terms cancel."""
    result = left @ right
    return np.where(abs(result) > TOLERANCE * (abs(left) @ abs(right)), result, 0.0)


def null_space(matrix: np.ndarray) -> np.ndarray:
    """An orthonormal basis, in columns, of the x with matrix @ x = 0. Entries are of order 1."""
    _, singular, axes = np.linalg.svd(np.linalg.qr(matrix, mode="r"))
    return axes[(singular > 10 * TOLERANCE).sum() :].T


def rank(matrix: np.ndarray) -> int:
    return matrix.shape[1] - null_space(matrix).shape[1]


def agree(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Whether values are equal but for rounding. NaN equals nothing."""
    return abs(first - second) <= TOLERANCE * np.maximum(abs(first), abs(second))


def same(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """As `agree`, and also where both are 0 but for rounding."""
    return agree(first, second) | (abs(first - second) < TOLERANCE / 10)
