"""Fit a system of 2SLS equations to a batch: coefficients, their covariances and Sargan's J.

A coefficient's error and each part of J are linear in the cross-products of some vector a with
an equation's residual u_j. All their variances come from one formula, for each group:

    Cov(a'u_j, b'u_k) = [ (u_j'u_k)(a'b) + (a'u_k)(b'u_j) ] / n      (no second term if j = k)
"""

from math import sqrt
from typing import NamedTuple

import numpy as np

from simstudy.core.sample import Moments
from simstudy.kernels.compiling import allocator, inlined, kernel, subroutine
from simstudy.kernels.lanes import WIDTH, Lanes, clear, flat, indices, load, store, zeros
from simstudy.kernels.linalg import backward, dot, forward
from simstudy.sem.tsls.equations import Equation
from simstudy.sem.tsls.geometry import (
    add_multiple,
    combine,
    decompose,
    inner,
    instrument_basis,
    orthogonalise,
    project,
    variables_as_vectors,
)


class EquationIndex(NamedTuple):
    """The equations end to end. An equation's probes are the vectors a of the formula: an
    orthonormal basis of its instruments, then the Q of its fitted regressors."""

    outcomes: np.ndarray  # (equations, groups, p + 1)
    regressors: np.ndarray  # (coefficients, groups, p + 1)
    instruments: np.ndarray  # (equations, p) padded
    first_coefficient: np.ndarray  # (equations + 1,)
    first_probe: np.ndarray  # (equations + 1,)
    probes: np.ndarray  # (probes, 2) its equation, and whether it is part of Q
    wanted: np.ndarray  # (wanted, 2) a coefficient's equation, and its place there


class Fitted(NamedTuple):
    """Replications run along the first axis."""

    coefficients: np.ndarray  # (coefficients,)
    sargan: np.ndarray  # (equations, 2) with one residual variance, and as `pooled` asks
    calibration: np.ndarray  # (3,) the mean and half the variance of the summed J; 1 if singular
    residual_df: np.ndarray  # (equations, groups) n_g less the group's leverage
    parts: np.ndarray  # (wanted, groups, wanted) each group's part of the covariances
    influence: np.ndarray  # (wanted, groups, p + 1) forms f, with b - beta = the sum of f u


class _Work(NamedTuple):
    variables: Lanes  # (groups, p + 1, p + 1)
    probes: Lanes  # (probes, groups, p + 1)
    residuals: Lanes  # (equations, groups, p + 1)
    influence: Lanes  # (wanted, groups, p + 1) Q L^-1 e
    scratch: Lanes  # (groups, p + 1)
    weighted: Lanes  # (most coefficients, groups, p + 1) Q over each group's residual SD
    root: Lanes  # (most coefficients, most coefficients)
    weights: Lanes  # (most coefficients,)
    floors: Lanes  # (p + 1,)
    scales: Lanes  # (equations, groups) each residual's multiplier
    paired: Lanes  # (equations, equations, groups) the formula's u_j'u_k / n
    along: Lanes  # (vectors, equations, groups) and its a'u_k / sqrt(n)


def index_equations(
    equations: tuple[Equation, ...], variables: tuple[str, ...], wanted: tuple[int, ...]
) -> EquationIndex:
    homes = {free: (j, t) for j, e in enumerate(equations) for t, free in enumerate(e.parameters)}
    instruments = np.zeros((len(equations), len(variables)), int)
    probes = []
    for j, e in enumerate(equations):
        instruments[j, : len(e.instruments)] = [variables.index(name) for name in e.instruments]
        probes += [(j, 0)] * (len(e.instruments) + 1) + [(j, 1)] * len(e.parameters)
    return EquationIndex(
        np.array([e.outcome for e in equations]),
        np.concatenate([e.regressors for e in equations]),
        indices(instruments),
        np.cumsum([0] + [len(e.parameters) for e in equations]),
        np.searchsorted([j for j, _ in probes], np.arange(len(equations) + 1)),
        indices(probes),
        indices([homes[free] for free in wanted]).reshape(-1, 2),
    )


def fit_system(
    index: EquationIndex, moments: Moments, pooled: bool, with_influence: bool = False
) -> Fitted:
    """`pooled` takes one residual variance for all groups, with divisor n."""
    (equations, groups, size), k = index.outcomes.shape, len(index.wanted)
    reps = len(moments.counts)
    shapes = [(len(index.regressors),), (equations, 2), (3,), (equations, groups), (k, groups, k)]
    shapes.append((k if with_influence else 0, groups, size))
    fitted = Fitted(*(np.empty((reps, *shape)) for shape in shapes))
    _fit(index, Moments(*map(flat, moments)), pooled, Fitted(*map(flat, fitted)))
    return fitted


@subroutine
def _fit_equation(
    index: EquationIndex, j: int, w: _Work, b: Lanes, leverage: Lanes
) -> tuple[Lanes, Lanes]:
    """Leave the equation's probes, coefficients and residual. Returns u'Pu, and 1 if singular."""
    first, k = index.first_coefficient[j], len(b)
    stop = index.first_probe[j + 1]
    basis, q = w.probes[index.first_probe[j] : stop - k], w.probes[stop - k : stop]
    u = w.residuals[j]
    singular = instrument_basis(index.instruments[j], w.variables, basis)
    for t in range(k):
        combine(index.regressors[first + t], w.variables, w.scratch)
        project(w.scratch, basis, q[t])
    singular = singular | decompose(q, w.root)
    combine(index.outcomes[j], w.variables, u)
    project(u, basis, w.scratch)
    explained = orthogonalise(w.scratch, q, b)
    backward(w.root, k, k, b)
    clear(leverage)
    for t in range(k):
        combine(index.regressors[first + t], w.variables, w.scratch)
        for g in range(len(u)):
            add_multiple(u[g], -b[t], w.scratch[g])
            leverage[g] += dot(q[t, g], q[t, g], 0, u.shape[1])
    for a in range(len(index.wanted)):
        if index.wanted[a, 0] == j:
            _influence(w.root, q, int(index.wanted[a, 1]), w.weights, w.influence[a])
    return explained, singular


@subroutine
def _groupwise_sargan(index: EquationIndex, j: int, residual_df: Lanes, w: _Work) -> Lanes:
    """The least, over the coefficients, of the sum over groups of (u'Pu)_g / s2_g.

    This is the J of two-step GMM, where s2_g is the variance of the group's 2SLS residuals.
    """
    k, stop = index.first_coefficient[j + 1] - index.first_coefficient[j], index.first_probe[j + 1]
    u, q = w.residuals[j], w.weighted[:k]
    project(u, w.probes[index.first_probe[j] : stop - k], w.scratch)
    for g in range(len(u)):
        weight = sqrt(residual_df[g] / dot(u[g], u[g], 0, u.shape[1]))
        for i in range(u.shape[1]):
            w.scratch[g, i] *= weight
            for t in range(k):
                q[t, g, i] = weight * w.probes[stop - k + t, g, i]
    decompose(q, w.root)
    return orthogonalise(w.scratch, q, w.weights)


@subroutine
def _influence(root: Lanes, q: Lanes, coefficient: int, weights: Lanes, out: Lanes) -> None:
    """Q L^-1 e, the vector whose cross-product with the outcome is this coefficient."""
    clear(out)
    clear(weights)
    weights[coefficient] = 1.0
    forward(root, len(q), len(q), weights, coefficient)
    for t in range(coefficient, len(q)):
        for g in range(len(out)):
            add_multiple(out[g], weights[t], q[t, g])


@subroutine
def _prepare(w: _Work, vectors: Lanes) -> None:
    """The formula's terms for these `vectors`, with each residual multiplied by its scale."""
    u, scales = w.residuals, w.scales
    for j in range(len(u)):
        for g in range(u.shape[1]):
            for k in range(j + 1):
                product = dot(u[j, g], u[k, g], 0, u.shape[2]) * scales[j, g] * scales[k, g]
                w.paired[j, k, g] = w.paired[k, j, g] = product
            for a in range(len(vectors)):
                w.along[a, j, g] = dot(vectors[a, g], u[j, g], 0, u.shape[2]) * scales[j, g]


@inlined
def _covariance(w: _Work, vectors: Lanes, a: int, j: int, b: int, k: int, g: int) -> Lanes:
    term = w.paired[j, k, g] * dot(vectors[a, g], vectors[b, g], 0, vectors.shape[2])
    return term if j == k else term + w.along[a, k, g] * w.along[b, j, g]


@subroutine
def _calibration(probes: np.ndarray, w: _Work) -> tuple[Lanes, Lanes]:
    """tr(Q Omega) and tr((Q Omega)^2) of the summed J.

    J adds the square of a'u for each basis vector in each group, and takes away that of each
    vector of Q, which spans the groups.
    """
    mean, half_variance = 0.0, 0.0
    for a in range(len(probes)):
        for b in range(a + 1):
            total, squares = 0.0, 0.0
            for g in range(w.probes.shape[1]):
                term = _covariance(w, w.probes, a, probes[a, 0], b, probes[b, 0], g)
                total += term
                squares += term * term
            squares = total * total if probes[a, 1] and probes[b, 1] else squares
            half_variance += (1 if a == b else 2 if probes[a, 1] == probes[b, 1] else -2) * squares
            if a == b:
                mean += -total if probes[a, 1] else total
    return mean, half_variance


@subroutine
def _pool(n: Lanes, total: Lanes, residuals: Lanes) -> None:
    for j in range(len(residuals)):
        for k in range(len(residuals)):
            pooled = dot(n, residuals[j, k], 0, len(n)) / total
            for g in range(len(n)):
                residuals[j, k, g] = pooled


@subroutine
def _as_form(n: Lanes, mean: Lanes, root: Lanes, vector: Lanes) -> None:
    """Undo `variables_as_vectors`: which combination of the variables is this vector?"""
    p = len(mean)
    for i in range(p + 1):
        vector[i] /= sqrt(n)
    backward(root, p, p, vector)
    vector[p] -= dot(mean, vector, 0, p)


@subroutine
def _fit_equations(
    index: EquationIndex, data: Moments, total: Lanes, pooled: bool, w: _Work, out: Fitted
) -> None:
    """The coefficients and Sargan's tests."""
    n, singular = data.counts, 0.0
    for g in range(len(n)):
        variables_as_vectors(n[g], data.means[g], data.covariances[g], w.floors, w.variables[g])
    for j in range(len(index.outcomes)):
        own = out.coefficients[index.first_coefficient[j] : index.first_coefficient[j + 1]]
        explained, dependent = _fit_equation(index, j, w, own, out.residual_df[j])
        variance = inner(w.residuals[j], w.residuals[j]) / total
        out.sargan[j, 0] = out.sargan[j, 1] = explained / variance
        singular = singular | dependent
        for g in range(len(n)):
            out.residual_df[j, g] = n[g] - out.residual_df[j, g]
            w.scales[j, g] = 1 / sqrt(n[g] * variance)
        if len(n) > 1 and not pooled:
            out.sargan[j, 1] = _groupwise_sargan(index, j, out.residual_df[j], w)
    _prepare(w, w.probes)
    out.calibration[0], out.calibration[1] = _calibration(index.probes, w)
    out.calibration[2] = singular


@subroutine
def _store_parts(wanted: np.ndarray, w: _Work, row: Lanes, first: int, parts: np.ndarray) -> None:
    """Each group's part of the wanted coefficients' covariances, a row at a time."""
    for a in range(len(wanted)):
        for g in range(len(row)):
            for b in range(len(wanted)):
                row[g, b] = _covariance(w, w.influence, a, wanted[a, 0], b, wanted[b, 0], g)
        store(row, first, parts, a * row.size)


@subroutine
def _fit_lanes(
    index: EquationIndex,
    data: Moments,
    pooled: bool,
    w: _Work,
    found: Fitted,
    first: int,
    out: Fitted,
) -> None:
    """Fit the replications in the lanes, and store them in `out` from `first` on."""
    n, total = data.counts, 0.0
    for g in range(len(n)):
        total += n[g]
    _fit_equations(index, data, total, pooled, w, found)
    for j in range(len(w.scales)):
        for g in range(len(n)):
            w.scales[j, g] = 1 / sqrt(n[g] if pooled else found.residual_df[j, g])
    _prepare(w, w.influence)
    if pooled:
        _pool(n, total, w.paired)
    _store_parts(index.wanted, w, found.parts, first, out.parts)
    if out.influence.shape[1]:
        for a in range(len(w.influence)):
            for g in range(len(n)):
                _as_form(n[g], data.means[g], data.covariances[g], w.influence[a, g])
        store(w.influence, first, out.influence)
    store(found.coefficients, first, out.coefficients)
    store(found.sargan, first, out.sargan)
    store(found.calibration, first, out.calibration)
    store(found.residual_df, first, out.residual_df)


@allocator
def _workspace(index: EquationIndex) -> _Work:
    (equations, groups, size), k = index.outcomes.shape, len(index.wanted)
    most = 0
    for j in range(equations):
        most = max(most, index.first_coefficient[j + 1] - index.first_coefficient[j])
    variables, probes = zeros((groups, size, size)), zeros((len(index.probes), groups, size))
    residuals, influence = zeros((equations, groups, size)), zeros((k, groups, size))
    scratch, weighted = zeros((groups, size)), zeros((most, groups, size))
    root, weights, floors = zeros((most, most)), zeros((most,)), zeros((size,))
    scales, paired = zeros((equations, groups)), zeros((equations, equations, groups))
    along = zeros((len(index.probes) + k, equations, groups))
    vectors = variables, probes, residuals, influence, scratch, weighted
    return _Work(*vectors, root, weights, floors, scales, paired, along)


@kernel
def _fit(index: EquationIndex, batch: Moments, pooled: bool, out: Fitted) -> None:
    (equations, groups, size), w = index.outcomes.shape, _workspace(index)
    data = Moments(zeros((groups,)), zeros((groups, size - 1)), zeros((groups, size - 1, size - 1)))
    b, sargan, df = zeros((len(index.regressors),)), zeros((equations, 2)), zeros(w.scales.shape)
    found = Fitted(b, sargan, zeros((3,)), df, zeros((groups, len(index.wanted))), w.influence)
    for first in range(0, len(batch.counts), WIDTH):
        load(data.counts, first, batch.counts)
        load(data.means, first, batch.means)
        load(data.covariances, first, batch.covariances)
        _fit_lanes(index, data, pooled, w, found, first, out)
