"""Parts of the samplers and of Newton's method, for use inside kernels.

They work on one matrix at a time, where `kernels.linalg` works on `Lanes` of replications.
"""

import math
from typing import Any

import numpy as np

from simstudy.kernels.compiling import subroutine

WIDTH = 8.0
"""A good width of slice for a density whose standard deviation is about 1."""

_MOST_TRIES = 100  # reached only by a density that is NaN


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


def slice_sampler(log_density: Any) -> Any:
    """Neal's (2003) slice step under `log_density(x, given)`. `width` may not depend on x."""

    def move(rng: np.random.Generator, x: float, width: float, given: Any) -> float:
        level = log_density(x, given) - rng.standard_exponential()
        low = x - width * rng.random()
        high = low + width
        for _ in range(_MOST_TRIES):
            proposal = low + (high - low) * rng.random()
            if log_density(proposal, given) > level:
                return proposal
            low, high = (proposal, high) if proposal < x else (low, proposal)
        return x

    move.__qualname__ = f"slice{log_density.__name__}"  # compiled code is linked by name
    return subroutine(move)
