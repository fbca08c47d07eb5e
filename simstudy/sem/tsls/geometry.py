"""Two-stage least squares as geometry, from the groups' moments.

In each group, every variable is a vector of length p + 1 whose inner products are the data's
cross-products. The first stage is then a projection on the instruments, and the second a QR
decomposition. Arrays of vectors are (vectors, groups, p + 1).
"""

from math import sqrt

import numpy as np

from simstudy.kernels.compiling import inlined, subroutine
from simstudy.kernels.lanes import Lanes, clear, where
from simstudy.kernels.linalg import SINGULAR, cholesky, dot, set_floors


@subroutine
def variables_as_vectors(n: Lanes, mean: Lanes, s: Lanes, floors: Lanes, out: Lanes) -> None:
    """Row i is sqrt(n) (L[i], mean_i) with L L' = S, and the last row is the constant."""
    p, root_n = len(mean), sqrt(n)
    set_floors(s, p, floors)
    cholesky(s, p, p, floors)
    for i in range(p):
        for j in range(i):
            out[i, j] = root_n * s[i, j]
        out[i, i], out[i, p] = where(s[i, i], root_n / s[i, i], 0), root_n * mean[i]
    out[p, p] = root_n


@inlined
def add_multiple(x: Lanes, multiple: Lanes, y: Lanes) -> None:
    for i in range(len(x)):
        x[i] += multiple * y[i]


@inlined
def inner(x: Lanes, y: Lanes) -> Lanes:
    """The cross-product over all groups."""
    total = 0.0
    for g in range(len(x)):
        total += dot(x[g], y[g], 0, x.shape[1])
    return total


@subroutine
def combine(form: np.ndarray, variables: Lanes, out: Lanes) -> None:
    """The vector of a linear combination of the variables."""
    clear(out)
    for g in range(len(out)):
        for i in range(out.shape[1]):
            if form[g, i]:
                add_multiple(out[g], form[g, i], variables[g, i])


@subroutine
def instrument_basis(instruments: np.ndarray, variables: Lanes, basis: Lanes) -> Lanes:
    """Each group's orthonormal basis of the constant and the instruments. Returns 1 if singular."""
    p, singular = variables.shape[1] - 1, 0.0
    for g in range(len(variables)):
        basis[0, g, p] = 1.0
        for a in range(1, len(basis)):
            x, source = basis[a, g], variables[g, instruments[a - 1]]
            for i in range(p):
                x[i] = source[i]
            for b in range(1, a):
                add_multiple(x, -dot(x, basis[b, g], 0, p), basis[b, g])
            square = dot(x, x, 0, p)
            singular = singular | (1 - (square > SINGULAR * dot(source, source, 0, p)))
            scale = 1 / sqrt(square)
            for i in range(p):
                x[i] *= scale
    return singular


@subroutine
def project(x: Lanes, basis: Lanes, out: Lanes) -> None:
    """The first stage's fitted values of x."""
    clear(out)
    for g in range(len(x)):
        for a in range(len(basis)):
            add_multiple(out[g], dot(x[g], basis[a, g], 0, x.shape[1]), basis[a, g])


@subroutine
def orthogonalise(x: Lanes, q: Lanes, weights: Lanes) -> Lanes:
    """Take the orthonormal vectors `q` out of x, noting their weights. Returns the new x'x."""
    for t in range(len(q)):
        weights[t] = inner(x, q[t])
        for g in range(len(x)):
            add_multiple(x[g], -weights[t], q[t, g])
    return inner(x, x)


@subroutine
def decompose(q: Lanes, root: Lanes) -> Lanes:
    """Turn the fitted regressors X into Q, with X = Q L' and L as a Cholesky factor is kept.

    Returns 1 if they are linearly dependent.
    """
    singular = 0.0
    for t in range(len(q)):
        whole = inner(q[t], q[t])
        square = orthogonalise(q[t], q[:t], root[t])
        singular = singular | (1 - (square > SINGULAR**1.5 * whole))
        root[t, t] = 1 / sqrt(square)
        for g in range(q.shape[1]):
            for i in range(q.shape[2]):
                q[t, g, i] *= root[t, t]
    return singular
