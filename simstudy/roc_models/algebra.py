"""Cholesky algebra on one small matrix, for use inside kernels."""

import math

import numpy as np

from simstudy.kernels.compiling import subroutine


@subroutine
def cholesky(matrix: np.ndarray) -> bool:
    """Replace the lower triangle by L, where L L' = matrix. False unless positive definite."""
    for i in range(len(matrix)):
        for j in range(i + 1):
            total = matrix[i, j]
            for k in range(j):
                total -= matrix[i, k] * matrix[j, k]
            matrix[i, j] = total / matrix[j, j] if j < i else math.sqrt(total)
        if not matrix[i, i] > 0:
            return False
    return True


@subroutine
def forward(root: np.ndarray, x: np.ndarray) -> None:
    """x <- L^-1 x."""
    for i in range(len(root)):
        for k in range(i):
            x[i] -= root[i, k] * x[k]
        x[i] /= root[i, i]


@subroutine
def backward(root: np.ndarray, x: np.ndarray) -> None:
    """x <- L'^-1 x."""
    for i in range(len(root) - 1, -1, -1):
        for k in range(i + 1, len(root)):
            x[i] -= root[k, i] * x[k]
        x[i] /= root[i, i]


@subroutine
def draw_normal(rng: np.random.Generator, precision: np.ndarray, x: np.ndarray) -> None:
    """x <- a draw from N(precision^-1 x, precision^-1). Overwrites `precision`."""
    cholesky(precision)
    forward(precision, x)
    for i in range(len(x)):
        x[i] += rng.standard_normal()
    backward(precision, x)
