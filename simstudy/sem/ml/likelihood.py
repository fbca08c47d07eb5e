"""The normal discrepancy of a RAM model, with its gradient and information.

    F = sum over cells of n/2 * (log |Sigma| + tr(Sigma^-1 (S + d d'))),   d = mean - mu

A cell is a group's cases that have the same variables observed; complete data have one per
group. Vectors are whitened by Sigma's root and get one more element for the constant, so that
means and covariances share every formula.

The lanes hold 16 replications. A replication with many cells takes all of them instead: its cells
are dealt out to the lanes, whose results are added up.
"""

from typing import Any, NamedTuple

import numpy as np

from simstudy.kernels.across import lane_sum
from simstudy.kernels.compiling import allocator, subroutine
from simstudy.kernels.lanes import WIDTH, Lanes, clear, lane_of, where, zeros
from simstudy.kernels.linalg import SINGULAR, cholesky, dot, log_determinant, span, two_dots
from simstudy.sem.implied import imply
from simstudy.sem.index import Derivatives, fill

_CELLS_TO_DEAL = 2 * WIDTH  # a group; with fewer, too many lanes would be empty
_NUMBERS_TO_DEAL = 8000  # in the cells' covariances; with fewer, the call would cost more


class Cells(NamedTuple):
    """A missing variable has a NaN mean and zero covariances; an unused cell has count 0."""

    counts: Lanes  # (groups, cells)
    means: Lanes  # (groups, cells, p)
    covariances: Lanes  # (groups, cells, p, p)


def has_many_cells(batch: Cells) -> np.ndarray:
    """(reps,): whether to deal a replication out to the lanes. Its neighbours play no part."""
    _, groups, _, p = batch.means.shape
    fewest = max(groups * _CELLS_TO_DEAL, _NUMBERS_TO_DEAL // p**2)
    return np.count_nonzero(batch.counts, axis=(1, 2)) >= fewest


def cells_of(batch: Cells, reps: np.ndarray) -> Cells:
    """Some replications' cells, without those that none of them uses."""
    used = np.count_nonzero(batch.counts[reps], axis=2).max(initial=1)
    return Cells(*(array[reps, :, :used] for array in batch))


def dealt(batch: Cells, r: int | np.integer) -> Cells:
    """The cells of replication `r`, as a batch with a share of them for each lane."""
    used = np.count_nonzero(batch.counts[r], axis=1).max()
    shares = []
    for array, unused in zip(batch, (0, np.nan, 0), strict=True):
        share = np.full((WIDTH, array.shape[1], -(-used // WIDTH), *array.shape[3:]), float(unused))
        for lane in range(WIDTH):
            own = array[r, :, lane:used:WIDTH]
            share[lane, :, : own.shape[1]] = own
        shares.append(share)
    return Cells(*shares)


class _Workspace(NamedTuple):
    t: Lanes  # (m, m) total effects
    s: Lanes  # (m, m)
    ts: Lanes  # (m, m)
    c: Lanes  # (m, m) covariances of all variables
    root: Lanes  # (p, p) of Sigma
    floors: Lanes  # (p,)
    vectors: Lanes  # (vectors, p + 1) every u and v
    sample: Lanes  # (p + 1, p) S L^-T, then L^-1 d
    misfit: Lanes  # (p + 1, p + 1) E = I - the whitened sample moments about mu
    pulled: Lanes  # (vectors, p + 1) E times each vector
    gram: Lanes  # (vectors, vectors) K, the vectors' inner products
    residual_gram: Lanes  # (vectors, vectors) R, the same through E
    bent_gram: Lanes  # (vectors, vectors) P - K


@allocator
def workspace(m: int, p: int, k: int) -> _Workspace:
    t, s, ts, c = zeros((m, m)), zeros((m, m)), zeros((m, m)), zeros((m, m))
    root, floors, sample, e = zeros((p, p)), zeros((p,)), zeros((p + 1, p)), zeros((p + 1, p + 1))
    vectors, pulled = zeros((k, p + 1)), zeros((k, p + 1))
    gram, residual, bent = zeros((k, k)), zeros((k, k)), zeros((k, k))
    return _Workspace(t, s, ts, c, root, floors, vectors, sample, e, pulled, gram, residual, bent)


@subroutine
def factor_sigma(c: Lanes, mean: Lanes, root: Lanes, floors: Lanes) -> Lanes:
    """log |Sigma| over the observed variables; infinite if Sigma is not positive definite."""
    p, missing = len(mean), 0.0
    for i in range(p):
        observed = mean[i] == mean[i]
        missing += 1 - observed
        floors[i] = where(observed, SINGULAR * abs(c[i, i]), np.inf)
        for j in range(i + 1):
            root[i, j] = c[i, j]
    return where(cholesky(root, p, p, floors) > missing, np.inf, log_determinant(root, p))


@subroutine
def _misfit(
    t: Lanes, root: Lanes, mean: Lanes, covariance: Lanes, sample: Lanes, e: Lanes
) -> Lanes:
    """E = I - [[Z + z z', z], [z', 1]], for Z = L^-1 S L^-T, z = L^-1 d; returns tr(Z + z z')."""
    p, z, trace = len(mean), sample[len(mean)], 0.0
    for i in range(p):
        d = where(mean[i] == mean[i], mean[i] - t[i, len(t) - 1], 0)
        z[i] = (d - dot(root[i], z, 0, i)) * root[i, i]
        for j in range(0, p, 2):
            k = min(j + 1, p - 1)
            of_j, of_k = two_dots(root[i], sample[j], sample[k], 0, i)
            sample[j, i] = (covariance[j, i] - of_j) * root[i, i]
            sample[k, i] = (covariance[k, i] - of_k) * root[i, i]
    for i in range(p):
        for j in range(i + 1):  # the second whitening, of which symmetry spares half
            e[i, j] = (sample[j, i] - dot(root[j], e[i], 0, j)) * root[j, j]
        e[i, p] = e[p, i] = -z[i]
        for j in range(i + 1):
            e[i, j] = e[j, i] = -(e[i, j] + z[i] * z[j])
        trace -= e[i, i]
        e[i, i] += 1
    return trace


@subroutine
def _vectors(derivatives: Derivatives, t: Lanes, c: Lanes, root: Lanes, vectors: Lanes) -> None:
    """u = (L^-1 T[:, i], 0) and v = (L^-1 C[:, j], the mean of j)."""
    p = len(root)
    for k in range(derivatives.effects, len(vectors)):
        vectors[k, p] = t[derivatives.variables[k], len(t) - 1]
    for i in range(p):
        for k in range(len(vectors)):
            j, first = derivatives.variables[k], derivatives.firsts[k]
            if first <= i:
                raw = t[i, j] if k < derivatives.effects else c[i, j]
                vectors[k, i] = (raw - dot(root[i], vectors[k], first, i)) * root[i, i]


@subroutine
def _pull(vectors: Lanes, firsts: np.ndarray, e: Lanes, out: Lanes) -> None:
    """E times each of the `vectors`."""
    for k in range(len(vectors)):
        for i in range(0, len(e), 2):
            j = min(i + 1, len(e) - 1)
            out[k, i], out[k, j] = two_dots(vectors[k], e[i], e[j], firsts[k], len(e))


@subroutine
def _gram(x: Lanes, firsts: np.ndarray, y: Lanes, out: Lanes) -> None:
    """out = x y', which is known to be symmetric."""
    for k in range(len(x)):
        for i in range(0, k + 1, 2):
            j = min(i + 1, k)
            with_i, with_j = two_dots(x[k], y[i], y[j], firsts[k], x.shape[1])
            out[k, i] = out[i, k] = with_i
            out[k, j] = out[j, k] = with_j


@subroutine
def _add_gradient(
    entries: np.ndarray, firsts: np.ndarray, n: Lanes, vectors: Lanes, pulled: Lanes, out: Lanes
) -> None:
    """g_a = n c_a v_a' E u_a."""
    for a in range(len(entries)):
        slot, u, v = entries[a, 0], entries[a, 1], entries[a, 2]
        weight = n / 2 if u == v else n
        out[slot] += weight * dot(vectors[v], pulled[u], firsts[v], vectors.shape[1])


@subroutine
def _add_pairs(entries: np.ndarray, n: Lanes, x: Lanes, y: Lanes, out: Lanes) -> None:
    """out_ab += n c_a c_b (X[u_a, u_b] Y[v_a, v_b] + X[u_a, v_b] Y[v_a, u_b]), for b <= a."""
    stop = 0
    for a in range(len(entries)):
        slot, row, xu, yv = entries[a, 0], out[entries[a, 0]], x[entries[a, 1]], y[entries[a, 2]]
        weight = n / 2 if entries[a, 1] == entries[a, 2] else n
        while stop < len(entries) and entries[stop, 0] <= slot:
            stop += 1
        for b in span(entries[a, 3], stop):
            u, v = entries[b, 1], entries[b, 2]
            if u == v:
                row[entries[b, 0]] += weight * (xu[u] * yv[u])
            else:
                row[entries[b, 0]] += weight * (xu[u] * yv[v] + xu[v] * yv[u])


@subroutine
def _bend(derivatives: Derivatives, t: Lanes, c: Lanes, gram: Lanes, out: Lanes) -> None:
    """out = P - K, where P says how the vectors themselves move with the parameters.

    P[u_i, u_k] = 0, P[v_j, u_k] = T[j, k] and P[v_j, v_l] = C[j, l] + mean_j mean_l.
    """
    for a in range(len(gram)):
        for b in range(a + 1):
            j, k, p = derivatives.variables[a], derivatives.variables[b], 0.0
            if b >= derivatives.effects:
                p = c[j, k] + t[j, len(t) - 1] * t[k, len(t) - 1]
            elif a >= derivatives.effects:
                p = t[j, k]
            out[a, b] = out[b, a] = p - gram[a, b]


@subroutine
def _pool(gradients: Lanes, informations: Lanes) -> None:
    for g in range(len(informations)):
        for i in range(gradients.shape[1]):
            gradients[g, i] = lane_sum(gradients[g, i])
            for j in range(i + 1):
                informations[g, i, j] = lane_sum(informations[g, i, j])


@subroutine
def discrepancy(model: Any, theta: Lanes, gradients: Lanes, informations: Lanes) -> Lanes:
    """F at `theta`. Leaves each group's part of the gradient and of the information.

    The expected information pairs K with K. The observed one adds R with P - K, both ways.
    If the cells are `dealt`, the first lane has the parameters.
    """
    matrices, derivatives, cells, observed, is_dealt, w = model
    for i in range(len(theta) if is_dealt else 0):
        theta[i] = lane_of(theta[i], 0)
    value, firsts = 0.0, derivatives.firsts
    to_pull = w.vectors[: len(firsts) if observed else derivatives.effects]
    clear(gradients)
    for g in range(len(informations)):
        entries, information = derivatives.entries[g, : derivatives.counts[g]], informations[g]
        for i in range(len(information)):
            clear(information[i, : i + 1])
        fill(matrices, g, theta, w.t, w.s)
        imply(matrices.pattern, w.t, w.s, w.ts, w.c)
        for cell in range(cells.counts.shape[1]):
            n, mean = cells.counts[g, cell], cells.means[g, cell]
            if cell and not lane_sum(n):
                break
            value += n / 2 * factor_sigma(w.c, mean, w.root, w.floors)
            trace = _misfit(w.t, w.root, mean, cells.covariances[g, cell], w.sample, w.misfit)
            value += n / 2 * trace
            _vectors(derivatives, w.t, w.c, w.root, w.vectors)
            _pull(to_pull, firsts, w.misfit, w.pulled)
            _add_gradient(entries, firsts, n, w.vectors, w.pulled, gradients[g])
            _gram(w.vectors, firsts, w.vectors, w.gram)
            _add_pairs(entries, n, w.gram, w.gram, information)
            if observed:
                _gram(w.vectors, firsts, w.pulled, w.residual_gram)
                _bend(derivatives, w.t, w.c, w.gram, w.bent_gram)
                _add_pairs(entries, n, w.residual_gram, w.bent_gram, information)
                _add_pairs(entries, n, w.bent_gram, w.residual_gram, information)
    if is_dealt:
        _pool(gradients, informations)
        value = lane_sum(value)
    return value
