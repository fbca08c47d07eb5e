"""Model error of a given RMSEA, at which ML still finds the model's parameters.

As in Cudeck and Browne (1992), the observed covariances are Sigma + E. In coordinates where Sigma
is I, let D_a be its derivative by parameter a. The ML discrepancy F then has the gradient
-tr(E D_a), so E is a random symmetric matrix less its projection on the D_a. It is scaled until
F = tr(E) - log|I + E| is RMSEA^2 df.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

import numpy as np

from simstudy.core.errors import InputError
from simstudy.core.expressions import count
from simstudy.core.interfaces import Values
from simstudy.core.streams import Streams
from simstudy.sem.population.rules import Misfit, between
from simstudy.sem.ram import Ram


class _Target(NamedTuple):
    rmsea: float
    df: float | None  # the group's share, or None for those of the population's model
    seed: int


@dataclass(frozen=True)
class ModelError:
    targets: tuple[_Target | None, ...]  # by group

    @classmethod
    def under(cls, rules: Sequence[Sequence[Misfit]], values: Values) -> "ModelError | None":
        """The error given the rules that hold in each group, or None if there is none."""
        targets = tuple(_target(own, values, len(rules)) for own in rules)
        return cls(targets) if any(targets) else None

    def __call__(self, ram: Ram) -> np.ndarray:
        """E in each group, (groups, p, p)."""
        p, parameters = len(ram.layout.observed), _parameters(ram)
        errors = np.zeros((len(self.targets), p, p))
        for g, target in enumerate(self.targets):
            if target:
                errors[g] = _error(_Tangents(ram[g], parameters), target)
        return errors


def _target(rules: Sequence[Misfit], values: Values, groups: int) -> _Target | None:
    if len(rules) > 1:
        raise InputError("two tables hold in the same group and condition")
    if not rules or not (rmsea := between(rules[0].rmsea, values, "rmsea", 0, 1)):
        return None
    df = None if rules[0].df is None else count(rules[0].df, values) / groups
    return _Target(rmsea, df, count(rules[0].seed, values))


def _parameters(ram: Ram) -> np.ndarray:
    """(parameters, 3): the written positions, and the covariances that lavaan frees by default."""
    written = [p for p in ram.positions.tolist() if p[2] != ram.layout.constant]
    explained = {row for is_path, row, _ in written if is_path}
    for names in (ram.layout.observed, ram.layout.latent):
        exogenous = sorted({ram.layout.index[name] for name in names} - explained)
        written += [[0, j, i] for i, j in combinations(exogenous, 2)]
    return np.unique(written, axis=0)


class _Tangents:
    """The derivatives D_a = u_a v_a' + v_a u_a' of one group's whitened covariances.

    With T_i and C_i for whitened columns of T and C, the path from j to i has u = T_i and
    v = C_j, and the covariance of i and j has u = T_i and v = T_j.
    """

    def __init__(self, ram: Ram, parameters: np.ndarray) -> None:
        p, (self.effects, self.covariances) = len(ram.layout.observed), ram.implied
        self.is_path, self.row, self.column = parameters.T
        self.root = np.linalg.cholesky(self.covariances[:p, :p])
        self.t, c = (np.linalg.solve(self.root, matrix[:p]) for matrix in ram.implied)
        self.u = self.t[:, self.row]
        self.v = np.where(self.is_path, c[:, self.column], self.t[:, self.column])
        gram = self.products(np.eye(p))
        lengths = np.sqrt(gram.diagonal()) + 1e-150
        sizes, vectors = np.linalg.eigh(gram / np.outer(lengths, lengths))
        is_kept = sizes > 1e-10
        # Each column combines the D_a into one of an orthonormal basis.
        self.basis = vectors[:, is_kept] / np.sqrt(sizes[is_kept]) / lengths[:, None]
        self.df = p * (p + 1) // 2 - is_kept.sum()

    def products(self, m: np.ndarray) -> np.ndarray:
        """tr(D_a M D_b)."""
        u, v = self.u, self.v
        crossed = (v.T @ m @ u) * (u.T @ v)
        return crossed + crossed.T + (v.T @ m @ v) * (u.T @ u) + (u.T @ m @ u) * (v.T @ v)

    def residual(self, m: np.ndarray) -> np.ndarray:
        """M less its projection on the D_a."""
        weights = self.basis @ (self.basis.T @ (2 * (self.u * (m @ self.v)).sum(axis=0)))
        half = (self.u * weights) @ self.v.T
        return m - half - half.T

    def hessian(self, e: np.ndarray) -> np.ndarray:
        """F's, in the basis: tr(D_a (I + 2 E) D_b) - tr(E D_ab).

        D_ab is 0 for two covariances. For the path a from j to i and any b at (k, l), it follows
        from dT = T dA T and C = T S T' that tr(E D_ab) / 2 is T[j, k] u_a' E v_b, plus
        T[l, i] v_a' E u_b + C[j, l] u_a' E u_b if b is a path, or else T[j, l] u_a' E u_b.
        """
        t, c, row, column = self.effects, self.covariances, self.row, self.column
        uev, ueu = self.u.T @ e @ self.v, self.u.T @ e @ self.u
        both = np.ix_(column, column)
        first = t[np.ix_(column, row)] * uev
        half = first + np.where(self.is_path, first.T + c[both] * ueu, t[both] * ueu)
        half *= self.is_path[:, None]
        second = 2 * np.where(self.is_path[:, None], half, half.T)
        return self.basis.T @ (self.products(np.eye(len(e)) + 2 * e) - second) @ self.basis


def _error(tangents: _Tangents, target: _Target) -> np.ndarray:
    from scipy.optimize import brentq

    if not tangents.df:
        raise InputError("the population's model has no degrees of freedom, so it fits any data")
    p = len(tangents.root)
    noise = Streams(target.seed).rng("misfit", 0).standard_normal((p, p))
    direction = tangents.residual(noise + noise.T)
    sizes = np.linalg.eigvalsh(direction)
    wanted = target.rmsea**2 * (target.df or tangents.df)

    def excess(scale: float) -> float:
        return (scale * sizes - np.log1p(scale * sizes)).sum() - wanted

    largest = (1 - 1e-6) / -sizes[0]  # beyond it, I + E is not positive definite
    if excess(largest) > 0:
        error = direction * float(brentq(excess, 0, largest, xtol=1e-15))
        if np.linalg.eigvalsh(tangents.hessian(error))[0] > 0:
            coloured = tangents.root @ error @ tangents.root.T
            return (coloured + coloured.T) / 2
    raise InputError(
        f"at an RMSEA of {target.rmsea:g}, other parameters would fit better than the "
        "population's; lower it, or try another `seed`"
    )
