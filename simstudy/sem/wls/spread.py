"""V, the sampling covariance matrix of one group's statistics, and what a sandwich needs of it.

With few cases for many statistics, the cases' influences take less room and time than V itself.
"""

from typing import NamedTuple

import numpy as np

from simstudy.kernels.compiling import inlined, kernel, subroutine
from simstudy.sem.dense import add_multiple


class Jacobian(NamedTuple):
    """Delta, the derivatives of one group's statistics by the parameters in its slots."""

    statistic: np.ndarray  # (terms,)
    slot: np.ndarray  # (terms,) -1 if the term's parameter is fixed in this group
    value: np.ndarray  # (terms,)


class Covariances(NamedTuple):
    matrix: np.ndarray

    def diagonal(self) -> np.ndarray:
        return self.matrix.diagonal()

    def padded(self, is_new: np.ndarray, variance: float) -> "Covariances":
        """With further statistics that have this `variance`, and no covariances."""
        matrix, old = np.diag(variance * is_new), np.flatnonzero(~is_new)
        matrix[old[:, None], old] = self.matrix
        return Covariances(matrix)

    def meat(self, delta: Jacobian, weights: np.ndarray, slots: int) -> np.ndarray:
        """Delta'W V W Delta, for a diagonal W."""
        half = _projected(self.matrix, *delta, weights, slots)
        return _projected(half.T.copy(), *delta, weights, slots)

    def sandwiched(
        self, delta: Jacobian, weights: np.ndarray, bread: np.ndarray, meat: np.ndarray
    ) -> tuple[float, float, float]:
        """Write the `meat` to that array, which holds zeros.

        Returns tr(W V), tr((W V)^2) and tr(bread Delta'W V W V W Delta).
        """
        return _sandwiched(self.matrix, *delta, weights, bread, meat)


class Influences(NamedTuple):
    """V = Z Z'."""

    z: np.ndarray  # (statistics, cases)

    @property
    def matrix(self) -> np.ndarray:
        return self.z @ self.z.T

    def diagonal(self) -> np.ndarray:
        return np.vecdot(self.z, self.z)

    def padded(self, is_new: np.ndarray, variance: float) -> "Influences":
        cases, new = self.z.shape[1], np.flatnonzero(is_new)
        z = np.zeros((len(is_new), cases + len(new)))
        z[~is_new, :cases] = self.z
        z[new, cases + np.arange(len(new))] = np.sqrt(variance)
        return Influences(z)

    def meat(self, delta: Jacobian, weights: np.ndarray, slots: int) -> np.ndarray:
        scores = _projected(self.z, *delta, weights, slots)
        return scores @ scores.T

    def sandwiched(
        self, delta: Jacobian, weights: np.ndarray, bread: np.ndarray, meat: np.ndarray
    ) -> tuple[float, float, float]:
        scores = _projected(self.z, *delta, weights, len(meat))
        weighted = self.z * np.sqrt(weights)[:, None]
        meat[:], cases = scores @ scores.T, weighted.T @ weighted
        return cases.trace(), np.vdot(cases, cases), np.vdot(bread @ scores, scores @ cases)


Spread = Covariances | Influences


def has_few_cases(cases: int, statistics: int) -> bool:
    return 2 * cases < statistics


def spread_of(z: np.ndarray) -> Spread:
    """From the cases' influences (statistics, cases)."""
    return Influences(z) if has_few_cases(z.shape[1], len(z)) else Covariances(z @ z.T)


@subroutine
def _project(x: np.ndarray, delta: Jacobian, weights: np.ndarray, out: np.ndarray) -> None:
    """out += Delta'W x."""
    for n, m in enumerate(delta.statistic):
        if delta.slot[n] >= 0:
            add_multiple(delta.value[n] * weights[m], x[m], out[delta.slot[n]])


@kernel
def _projected(
    x: np.ndarray,
    statistic: np.ndarray,
    slot: np.ndarray,
    value: np.ndarray,
    weights: np.ndarray,
    slots: int,
) -> np.ndarray:
    out = np.zeros((slots, x.shape[1]))
    _project(x, Jacobian(statistic, slot, value), weights, out)
    return out


@inlined
def _add_products(factor: float, x: np.ndarray, y: np.ndarray, out: np.ndarray) -> None:
    for j in range(len(out)):
        out[j] += factor * x[j] * y[j]


@subroutine
def _add_squares(v: np.ndarray, weights: np.ndarray, out: np.ndarray) -> None:
    """Add the diagonal of V W V."""
    for m in range(len(v)):
        _add_products(weights[m], v[m], v[m], out)


@subroutine
def _add_through(bread: np.ndarray, half: np.ndarray, out: np.ndarray) -> None:
    """Add the diagonal of half' bread half."""
    for a in range(len(bread)):
        for b in range(a + 1):
            if bread[a, b] != 0:
                _add_products(bread[a, b] * (1 if a == b else 2), half[a], half[b], out)


@kernel
def _sandwiched(
    v: np.ndarray,
    statistic: np.ndarray,
    slot: np.ndarray,
    value: np.ndarray,
    weights: np.ndarray,
    bread: np.ndarray,
    meat: np.ndarray,
) -> tuple[float, float, float]:
    """It takes Delta's arrays one by one, since Numba is slow to unpack a tuple from Python."""
    delta = Jacobian(statistic, slot, value)
    half, diagonals = np.zeros((len(meat), len(v))), np.zeros((2, len(v)))
    _add_squares(v, weights, diagonals[0])
    _project(v, delta, weights, half)
    _project(half.T, delta, weights, meat)
    _add_through(bread, half, diagonals[1])
    first = second = third = 0.0
    for m, weight in enumerate(weights):
        first += weight * v[m, m]
        second += weight * diagonals[0, m]
        third += weight * diagonals[1, m]
    return first, second, third
