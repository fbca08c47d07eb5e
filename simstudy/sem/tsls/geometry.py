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
def complement_basis(others: np.ndarray, variables: Lanes, axis: Lanes, basis: Lanes) -> Lanes:
    """Each group's orthonormal basis of all that is orthogonal to the constant and the instruments.

    Variable i lies within the first i + 1 axes. So the basis starts as the axes of the `others`,
    and each instrument's own axis is rotated with those before it until they are orthogonal to
    the instrument. Returns 1 if the instruments are singular.
    """
    singular = 0.0
    clear(basis)
    for g in range(len(variables)):
        count = 0
        for i in range(variables.shape[1] - 1):
            if count < len(basis) and others[count] == i:
                basis[count, g, i] = 1.0
                count += 1
                continue
            x = variables[g, i]
            clear(axis)
            axis[i], along = 1.0, x[i]
            for a in range(count):
                along = _rotate(axis, along, basis[a, g], dot(x, basis[a, g], 0, i), i + 1)
            singular = singular | (1 - (along * along > SINGULAR * dot(x, x, 0, i + 1)))
    return singular


@inlined
def _rotate(x: Lanes, along_x: Lanes, y: Lanes, along_y: Lanes, size: int) -> Lanes:
    """Givens: turn x and y until a vector lies along x alone. Returns its length there."""
    length = sqrt(along_x * along_x + along_y * along_y)
    cosine, sine = where(length, along_x / length, 1), where(length, along_y / length, 0)
    for i in range(size):
        x[i], y[i] = cosine * x[i] + sine * y[i], cosine * y[i] - sine * x[i]
    return length


@subroutine
def project(x: Lanes, basis: Lanes, is_complement: bool, out: Lanes) -> None:
    """The first stage's fitted values of x."""
    clear(out)
    for g in range(len(x)):
        for a in range(len(basis)):
            add_multiple(out[g], dot(x[g], basis[a, g], 0, x.shape[1]), basis[a, g])
        if is_complement:
            for i in range(x.shape[1]):
                out[g, i] = x[g, i] - out[g, i]


@subroutine
def orthogonalise(x: Lanes, q: Lanes, weights: Lanes) -> Lanes:
    """Take the orthonormal vectors `q` out of x, noting their weights. Returns the new x'x."""
    for t in range(len(q)):
        weights[t] = inner(x, q[t])
        for g in range(len(x)):
            add_multiple(x[g], -weights[t], q[t, g])
    return inner(x, x)


@subroutine
def orthogonalise_within(x: Lanes, q: Lanes, g: int, weights: Lanes) -> Lanes:
    """The same for one group's part of x, where each of `q` has unit length in every group."""
    for t in range(len(q)):
        weights[t] = dot(x, q[t, g], 0, len(x))
        add_multiple(x, -weights[t], q[t, g])
    return dot(x, x, 0, len(x))


@inlined
def _is_dependent(left: Lanes, whole: Lanes) -> Lanes:
    """Given a fitted regressor's square after the others are taken out of it, and before."""
    return 1 - (left > SINGULAR**1.5 * whole)


@subroutine
def decompose_own(q: Lanes, own: int, used: np.ndarray, roots: Lanes) -> Lanes:
    """`decompose` each group's own regressors, and take them out of the shared ones that follow.

    `roots[g]` gets L, and below it the shared regressors' weights. Returns 1 if singular.
    """
    singular, size = 0.0, q.shape[2]
    for t in range(len(q)):
        wholes, squares = 0.0, 0.0
        for g in range(q.shape[1]):
            whole = dot(q[t, g], q[t, g], 0, size)
            square = orthogonalise_within(q[t, g], q[: min(t, own)], g, roots[g, t])
            wholes += whole
            squares += square
            if t < used[g]:
                singular = singular | _is_dependent(square, whole)
                roots[g, t, t] = 1 / sqrt(square)
                for i in range(size):
                    q[t, g, i] *= roots[g, t, t]
            elif t < own:
                roots[g, t, t] = 0.0
        singular = singular | _is_dependent(squares, wholes)
    return singular


@subroutine
def decompose(q: Lanes, root: Lanes) -> Lanes:
    """Turn the fitted regressors X into Q, with X = Q L' and L as a Cholesky factor is kept.

    Returns 1 if they are linearly dependent.
    """
    singular = 0.0
    for t in range(len(q)):
        whole = inner(q[t], q[t])
        square = orthogonalise(q[t], q[:t], root[t])
        singular = singular | _is_dependent(square, whole)
        root[t, t] = 1 / sqrt(square)
        for g in range(q.shape[1]):
            for i in range(q.shape[2]):
                q[t, g, i] *= root[t, t]
    return singular
