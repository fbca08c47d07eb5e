"""Fit a system of 2SLS equations to a batch: coefficients, their covariances and Sargan's J.

A coefficient's error and each part of J are linear in the cross-products of some vector a with
an equation's residual u_j. All their variances come from one formula, for each group:

    Cov(a'u_j, b'u_k) = [ (u_j'u_k)(a'b) + (a'u_k)(b'u_j) ] / n      (no second term if j = k)

The vectors a are the probes of `EquationIndex`, and the influences of its wanted slots.
"""

from math import prod, sqrt
from typing import NamedTuple

import numpy as np

from simstudy.core.sample import Moments
from simstudy.kernels.compiling import allocator, inlined, kernel, subroutine
from simstudy.kernels.lanes import WIDTH, Lanes, clear, flat, load, store_columns, zeros
from simstudy.kernels.linalg import backward, dot, forward
from simstudy.sem.tsls.geometry import (
    add_multiple,
    combine,
    complement_basis,
    decompose,
    decompose_own,
    inner,
    instrument_basis,
    orthogonalise,
    orthogonalise_within,
    project,
    variables_as_vectors,
)
from simstudy.sem.tsls.index import EquationIndex


class Fitted(NamedTuple):
    """Replications run along the first axis, but lie next to each other in memory."""

    coefficients: np.ndarray  # (coefficients,)
    sargan: np.ndarray  # (equations, 2) with one residual variance, and as `pooled` asks
    calibration: np.ndarray  # (3,) the mean and half the variance of the summed J; 1 if singular
    residual_df: np.ndarray  # (equations, groups) n_g less the group's leverage
    parts: np.ndarray  # (wanted, wanted, groups or 1) each group's part of the covariances
    gains: np.ndarray  # (wanted, groups, most shared) how an own slot falls with the shared ones
    forms: np.ndarray  # (wanted + equations, groups, p + 1) f and then u; b - beta = the sum of f u


class _Work(NamedTuple):
    variables: Lanes  # (groups, p + 1, p + 1)
    probes: Lanes  # (probes, groups, p + 1)
    residuals: Lanes  # (equations, groups, p + 1)
    influence: Lanes  # (wanted, groups, p + 1) Q L^-1 e
    scratch: Lanes  # (groups, p + 1)
    weighted: Lanes  # (most slots, groups, p + 1) Q over each group's residual SD
    root: Lanes  # (most slots, most slots) L of the shared slots
    roots: Lanes  # (groups, most slots + 1, most own) see `decompose_own`; then the outcome's
    weights: Lanes  # (most slots,)
    floors: Lanes  # (p + 1,) of the Cholesky factor, and later a rotation's axis
    scales: Lanes  # (equations, groups) each residual's multiplier
    paired: Lanes  # (equations, equations, groups) the formula's u_j'u_k / n
    along: Lanes  # (vectors, equations, groups) and its a'u_k / sqrt(n)


def fit_system(
    index: EquationIndex, moments: Moments, pooled: bool, with_forms: bool = False
) -> Fitted:
    """`pooled` takes one residual variance for all groups, with divisor n.

    The groups' parts are then added up, unless `GroupParts` needs them.
    """
    (equations, groups, size), k = index.outcomes.shape, len(index.wanted)
    shapes = [(index.first_coefficient[-1],), (equations, 2), (3,), (equations, groups)]
    parts = 1 if pooled and not index.own.any() else groups
    shapes += [(k, k, parts), (k, groups, index.most_shared)]
    shapes.append((k + equations if with_forms else 0, groups, size))
    reps = len(moments.counts)
    out = Fitted(*(np.empty((prod(shape), reps)) for shape in shapes))
    _fit(index, Moments(*map(flat, moments)), pooled, parts, out)
    return Fitted(*(a.T.reshape(reps, *shape) for a, shape in zip(out, shapes, strict=True)))


@inlined
def _probes(index: EquationIndex, j: int, w: _Work) -> tuple[Lanes, Lanes]:
    """An equation's basis, and its Q."""
    stop = index.first_probe[j + 1]
    first_q = stop - (index.first_slot[j + 1] - index.first_slot[j])
    return w.probes[index.first_probe[j] : first_q], w.probes[first_q:stop]


@subroutine
def _fit_equation(
    index: EquationIndex, j: int, w: _Work, b: Lanes, leverage: Lanes
) -> tuple[Lanes, Lanes]:
    """Leave the equation's probes, coefficients and residual. Returns u'Pu, and 1 if singular."""
    basis, q = _probes(index, j, w)
    first, own, is_complement = index.first_slot[j], index.own[j], index.is_complement[j]
    u, shared = w.residuals[j], len(q) - own
    if is_complement:
        singular = complement_basis(index.listed[j], w.variables, w.floors, basis)
    else:
        singular = instrument_basis(index.listed[j], w.variables, basis)
    for t in range(len(q)):
        combine(index.regressors[first + t], w.variables, w.scratch)
        project(w.scratch, basis, is_complement, q[t])
    combine(index.outcomes[j], w.variables, u)
    project(u, basis, is_complement, w.scratch)
    if own:
        singular = singular | decompose_own(q, own, index.used[j], w.roots)
        for g in range(len(u)):
            orthogonalise_within(w.scratch[g], q[:own], g, w.roots[g, len(q)])
    singular = singular | decompose(q[own:], w.root)
    explained = orthogonalise(w.scratch, q[own:], b)
    backward(w.root, shared, shared, b)
    if own:
        _solve_own(w.roots, own, shared, b)
    clear(leverage)
    for t in range(len(q)):
        combine(index.regressors[first + t], w.variables, w.scratch)
        for g in range(len(u)):
            add_multiple(u[g], -b[shared + t * len(u) + g if t < own else t - own], w.scratch[g])
            leverage[g] += dot(q[t, g], q[t, g], 0, u.shape[1])
    return explained, singular


@subroutine
def _solve_own(roots: Lanes, own: int, shared: int, b: Lanes) -> None:
    """Regress the shared regressors and the outcome on each group's own, and finish `b`."""
    for g in range(len(roots)):
        for row in range(own, own + shared + 1):
            backward(roots[g], own, own, roots[g, row])
        for t in range(own):
            left = roots[g, own + shared, t]
            for s in range(shared):
                left -= roots[g, own + s, t] * b[s]
            b[shared + t * len(roots) + g] = left


@subroutine
def _influences(index: EquationIndex, j: int, w: _Work, gains: Lanes) -> None:
    """Those of the wanted slots of the equation that has just been fitted."""
    q, own, groups = _probes(index, j, w)[1], index.own[j], len(w.roots)
    for a in range(len(index.wanted)):
        if index.wanted[a, 0] != j:
            continue
        slot = np.int64(index.wanted[a, 1])
        clear(w.influence[a])
        if slot >= own:
            _influence(w.root, q[own:], slot - own, 0, groups, w.weights, w.influence[a])
            continue
        for g in range(groups):
            _influence(w.roots[g], q[:own], slot, g, g + 1, w.weights, w.influence[a])
            for s in range(len(q) - own):
                gains[a, g, s] = w.roots[g, own + s, slot]


@subroutine
def _influence(
    root: Lanes, q: Lanes, slot: int, first: int, stop: int, weights: Lanes, out: Lanes
) -> None:
    """Add Q L^-1 e in some groups: its cross-product with the outcome is this coefficient."""
    clear(weights)
    weights[slot] = 1.0
    forward(root, len(q), len(q), weights, slot)
    for t in range(slot, len(q)):
        for g in range(first, stop):
            add_multiple(out[g], weights[t], q[t, g])


@subroutine
def _groupwise_sargan(index: EquationIndex, j: int, residual_df: Lanes, w: _Work) -> Lanes:
    """The least, over the coefficients, of the sum over groups of (u'Pu)_g / s2_g.

    This is the J of two-step GMM, where s2_g is the variance of the group's 2SLS residuals. The
    weights leave a group's own regressors orthogonal to the rest, so only the shared ones count.
    """
    basis, fitted = _probes(index, j, w)
    u, shared = w.residuals[j], fitted[index.own[j] :]
    q = w.weighted[: len(shared)]
    project(u, basis, index.is_complement[j], w.scratch)
    for g in range(len(u)):
        weight = sqrt(residual_df[g] / dot(u[g], u[g], 0, u.shape[1]))
        for i in range(u.shape[1]):
            w.scratch[g, i] *= weight
            for t in range(len(q)):
                q[t, g, i] = weight * shared[t, g, i]
    decompose(q, w.root)
    return orthogonalise(w.scratch, q, w.weights)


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

    J adds the square of a'u for each vector of a basis of the instruments, and takes away that of
    each other probe. It does so in each group, unless the probe spans the groups.
    """
    mean, half_variance = 0.0, 0.0
    for a in range(len(probes)):
        for b in range(a + 1):
            total, squares = 0.0, 0.0
            for g in range(w.probes.shape[1]):
                term = _covariance(w, w.probes, a, probes[a, 0], b, probes[b, 0], g)
                total += term
                squares += term * term
            squares = total * total if probes[a, 2] and probes[b, 2] else squares
            half_variance += (1 if a == b else 2 if probes[a, 1] == probes[b, 1] else -2) * squares
            if a == b:
                mean += -total if probes[a, 1] else total
    return mean, half_variance


@subroutine
def _whole_space(index: EquationIndex, k: int, w: _Work) -> tuple[Lanes, Lanes]:
    """What `_calibration` lacks of equation k, if some J is u'u less the complement's part.

    Each axis is then one more probe of that equation j. With c for u_j'u_k / n, the formula's
    terms for the axes and a probe b make the vector c b + (b'u_j) u_k / n, whose square is known.
    """
    mean, half_variance, size = 0.0, 0.0, w.probes.shape[2]
    for g in range(w.probes.shape[1]):
        of_k = w.paired[k, k, g]
        mean += index.is_complement[k] * size * of_k
        for b in range(index.first_probe[k], index.first_probe[k + 1]):
            square = dot(w.probes[b, g], w.probes[b, g], 0, size)
            for j in index.complements:
                c, along = w.paired[j, k, g], w.along[b, j, g]
                crossed = (j != k) * along * (2 * c * w.along[b, k, g] + along * of_k)
                half_variance += (-2 if index.probes[b, 1] else 2) * (c * c * square + crossed)
        if index.is_complement[k]:
            for j in index.complements:
                c = w.paired[j, k, g]
                half_variance += size * c * c + (j != k) * (2 * c * c + w.paired[j, j, g] * of_k)
    return mean, half_variance


@subroutine
def _pool(n: Lanes, total: Lanes, residuals: Lanes) -> None:
    for j in range(len(residuals)):
        for k in range(len(residuals)):
            pooled = dot(n, residuals[j, k], 0, len(n)) / total
            for g in range(len(n)):
                residuals[j, k, g] = pooled


@subroutine
def _store_forms(data: Moments, vectors: Lanes, first: int, out: np.ndarray, row: int) -> None:
    """Undo `variables_as_vectors`: which combination of the variables is each vector?"""
    p = data.means.shape[1]
    for a in range(len(vectors)):
        for g in range(vectors.shape[1]):
            vector = vectors[a, g]
            for i in range(p + 1):
                vector[i] /= sqrt(data.counts[g])
            backward(data.covariances[g], p, p, vector)
            vector[p] -= dot(data.means[g], vector, 0, p)
    store_columns(vectors, first, out, row)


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
        _influences(index, j, w, out.gains)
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
    for k in range(len(index.outcomes) if len(index.complements) else 0):
        mean, half_variance = _whole_space(index, k, w)
        out.calibration[0] += mean
        out.calibration[1] += half_variance


@subroutine
def _store_parts(wanted: np.ndarray, w: _Work, entry: Lanes, first: int, out: np.ndarray) -> None:
    """The parts of the wanted coefficients' covariances, an `entry` at a time."""
    for a in range(len(wanted)):
        for b in range(a + 1):
            for g in range(w.influence.shape[1]):
                part = _covariance(w, w.influence, a, wanted[a, 0], b, wanted[b, 0], g)
                if g < len(entry):
                    entry[g] = part
                else:
                    entry[0] += part
            store_columns(entry, first, out, (a * len(wanted) + b) * len(entry))
            store_columns(entry, first, out, (b * len(wanted) + a) * len(entry))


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
    if len(out.forms):
        _store_forms(data, w.influence, first, out.forms, 0)
        _store_forms(data, w.residuals, first, out.forms, w.influence.size)
    if index.most_shared:
        store_columns(found.gains, first, out.gains)
    store_columns(found.coefficients, first, out.coefficients)
    store_columns(found.sargan, first, out.sargan)
    store_columns(found.calibration, first, out.calibration)
    store_columns(found.residual_df, first, out.residual_df)


@allocator
def _workspace(index: EquationIndex) -> _Work:
    (equations, groups, size), k = index.outcomes.shape, len(index.wanted)
    most, own = 0, 0
    for j in range(equations):
        most, own = max(most, index.first_slot[j + 1] - index.first_slot[j]), max(own, index.own[j])
    variables, probes = zeros((groups, size, size)), zeros((len(index.probes), groups, size))
    residuals, influence = zeros((equations, groups, size)), zeros((k, groups, size))
    scratch, weighted = zeros((groups, size)), zeros((most, groups, size))
    root, weights, floors = zeros((most, most)), zeros((most,)), zeros((size,))
    scales, paired = zeros((equations, groups)), zeros((equations, equations, groups))
    along = zeros((len(index.probes) + k, equations, groups))
    vectors = variables, probes, residuals, influence, scratch, weighted
    roots = zeros((groups, most + 1, own))
    return _Work(*vectors, root, roots, weights, floors, scales, paired, along)


@kernel
def _fit(index: EquationIndex, batch: Moments, pooled: bool, parts: int, out: Fitted) -> None:
    """Each array of `out` is flat, with a column for each replication."""
    (equations, groups, size), w = index.outcomes.shape, _workspace(index)
    data = Moments(zeros((groups,)), zeros((groups, size - 1)), zeros((groups, size - 1, size - 1)))
    b, sargan = zeros((len(out.coefficients),)), zeros((equations, 2))
    k = len(index.wanted)
    entry, gains = zeros((parts,)), zeros((k, groups, index.most_shared))
    found = Fitted(b, sargan, zeros((3,)), zeros(w.scales.shape), entry, gains, w.influence)
    for first in range(0, len(batch.counts), WIDTH):
        load(data.counts, first, batch.counts)
        load(data.means, first, batch.means)
        load(data.covariances, first, batch.covariances)
        _fit_lanes(index, data, pooled, w, found, first, out)
