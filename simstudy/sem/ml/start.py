"""Starting values from the sample moments, in the data's own units.

Each latent variable is approximated by the reliable part of an observed `proxy`. That gives
covariances and means of all the variables, from which paths and variances follow by regression.
"""

from collections import defaultdict
from functools import lru_cache
from heapq import heappop, heappush
from math import sqrt
from typing import NamedTuple

import numpy as np

from simstudy.core.sample import Moments
from simstudy.kernels.compiling import kernel, subroutine
from simstudy.kernels.lanes import WIDTH, Lanes, clear, flat, indices, load, store, where, zeros
from simstudy.sem.index import Matrices, matrices_of
from simstudy.sem.table import ParameterTable


class Proxies(NamedTuple):
    order: np.ndarray  # the latent variables, each after its marker and its lead
    marker: np.ndarray  # (m,) the indicator that gives each latent variable its scale
    lead: np.ndarray  # (m,) the indicator that stands in for it: at first the marker
    proxy: np.ndarray  # (m,) the observed variable at the end of its chain of leads
    triads: np.ndarray  # (triads, 3) a latent variable and the proxies of two more of its effects
    loading: np.ndarray  # (groups, m) the marker's loading, if it is fixed; else 0
    variance: np.ndarray  # (groups, m) the variable's variance, if it is fixed; else 0


class _StartIndex(NamedTuple):
    matrices: Matrices
    proxies: Proxies
    paths: np.ndarray  # (groups, m, m) where in theta each entry of A stands
    is_loading: np.ndarray  # (entries,)
    is_exogenous: np.ndarray  # (m,)
    mean_steps: np.ndarray  # (steps, 3) a group, a variable's equation, and its one unknown


def starting_values(
    table: ParameterTable, moments: Moments, cautious: bool = False, turn: int = 0
) -> np.ndarray:
    """(reps, free). A `cautious` start is cruder, but depends less on the sample's covariances.

    Each `turn` takes the next indicator as the proxy, in case the marker is a weak one.
    """
    theta = np.empty((len(moments.counts), table.size))
    _start(_start_index(table, turn), Moments(*map(flat, moments)), cautious, theta)
    return theta


@lru_cache(maxsize=64)
def _start_index(table: ParameterTable, turn: int) -> _StartIndex:
    matrices, m = matrices_of(table), len(table.layout.names)
    is_path, row, column = table.positions.T
    paths = np.full((table.groups, m, m), table.size)
    paths[:, row[is_path == 1], column[is_path == 1]] = matrices.source[:, is_path == 1]
    is_loading = np.array([p.op == "=~" for p in table.parameters[: len(row)]])
    is_exogenous = table.pattern[0][:, :-1].sum(axis=1) == 0
    steps = indices(_mean_steps(table, paths) if table.has_means else []).reshape(-1, 3)
    proxies = _proxies(table, turn)
    return _StartIndex(matrices, proxies, indices(paths), is_loading, is_exogenous, steps)


def _proxies(table: ParameterTable, turn: int) -> Proxies:
    p, m = len(table.layout.observed), len(table.layout.names)
    fixed, effects = table.ram(np.zeros(table.size)), table.pattern[0]
    marker, lead, proxy = np.arange(m), np.arange(m), np.where(np.arange(m) < p, np.arange(m), 0)
    for k, name in enumerate(table.layout.latent, p):
        indicators = [table.layout.index[indicator] for indicator in table.indicators(name)]
        marker[k], lead[k] = indicators[0], indicators[turn % len(indicators)]
    order: list[int] = []
    for _ in table.layout.latent:
        ready = [k for k in range(p, m - 1) if {marker[k], lead[k]} <= {*range(p), *order}]
        order += [k for k in ready if k not in order]
    triads = []
    for k in order:
        proxy[k] = proxy[lead[k]]
    for k in order:
        others = sorted(set(proxy[effects[:, k]]) - {proxy[k]})
        triads += [(k, i, j) for i in others for j in others if j < i]
    loading, variance = fixed.paths[:, marker, np.arange(m)], fixed.residuals.diagonal(0, 1, 2)
    tables = indices(order), indices(marker), indices(lead), indices(proxy)
    return Proxies(*tables, indices(triads).reshape(-1, 3), loading.copy(), variance.copy())


def _mean_steps(table: ParameterTable, paths: np.ndarray) -> list[tuple[int, int, int]]:
    """An order in which each equation mean_i = sum of A[i, k] mean_k has just one unknown.

    The equations are swept in order, again and again. Where none has one, an unknown stays at 0.
    """
    unknowns, readers = _mean_unknowns(table, paths), defaultdict(list)
    for number, own in enumerate(unknowns):
        for key in own:
            readers[key].append(number)
    steps, waiting = [], [(0, number) for number in range(len(unknowns))]  # by sweep and equation

    def settle(key: tuple[int, int], sweep: int, now: int) -> None:
        for number in readers[key]:
            del unknowns[number][key]
            heappush(waiting, (sweep + (number <= now), number))

    for first_unsolved in unknowns:
        while waiting or first_unsolved:
            if not waiting:
                settle(next(iter(first_unsolved)), 0, -1)
            sweep, number = heappop(waiting)
            if len(unknowns[number]) == 1:
                [(key, k)] = unknowns[number].items()
                steps.append((*divmod(number, table.layout.constant), k))
                settle(key, sweep, number)
    return steps


def _mean_unknowns(table: ParameterTable, paths: np.ndarray) -> list[dict[tuple[int, int], int]]:
    """For each group's equation, the column of each latent mean and free intercept in it."""
    p, constant, found = len(table.layout.observed), table.layout.constant, []
    for g, rows in enumerate(paths[:, :constant, p:].tolist()):
        for i, (*of_latent, intercept) in enumerate(rows):
            causes = [k for k, path in enumerate(of_latent, p) if path != table.size]
            found.append({(g, k): k for k in (i, *causes) if k >= p})
            if intercept < table.size:
                found[-1][-1, intercept] = constant
    return found


@subroutine
def _reliability(proxies: Proxies, k: int, s: Lanes) -> Lanes:
    """Spearman's r_0i r_0j / r_ij for the proxy 0, by least squares over pairs of other effects."""
    own, top, bottom = proxies.proxy[k], 0.6e-3, 1e-3  # without any pair it is 0.6
    for n in range(len(proxies.triads)):
        if proxies.triads[n, 0] == k:
            i, j = proxies.triads[n, 1], proxies.triads[n, 2]
            weight = s[i, j] / (s[i, i] * s[j, j])
            top += weight * s[own, i] * s[own, j] / s[own, own]
            bottom += weight * s[i, j]
    return min(max(top / bottom, 0.15), 0.97)


@subroutine
def _covariances(
    proxies: Proxies, g: int, s: Lanes, cautious: bool, share: Lanes, units: Lanes, c: Lanes
) -> None:
    """All variables' covariances, with latent = unit * (the reliable `share` of its proxy)."""
    unit = units[g]
    for i in range(len(c)):
        share[i] = unit[i] = 1.0
    for k in proxies.order:
        marker, lead, proxy = proxies.marker[k], proxies.lead[k], proxies.proxy[k]
        share[k] = 0.5 * share[lead] if cautious else _reliability(proxies, k, s)
        share[k] = min(share[k], 0.97 * share[lead])
        if proxies.loading[g, k]:
            unit[k] = unit[marker] / proxies.loading[g, k]
            if proxies.proxy[marker] != proxy:  # by the marker's regression on that share
                unit[k] *= s[proxies.proxy[marker], proxy] / (share[k] * s[proxy, proxy])
        elif proxies.variance[g, k] > 0:
            sign = where(s[proxies.proxy[marker], proxy] < 0, -1, 1)
            unit[k] = sign * sqrt(proxies.variance[g, k] / (share[k] * s[proxy, proxy]))
        else:
            unit[k] = units[0, k]
    for i in range(len(c) - 1):
        for j in range(i + 1):
            a, b = proxies.proxy[i], proxies.proxy[j]
            reliable = min(share[i], share[j]) if a == b else 1.0
            c[i, j] = c[j, i] = unit[i] * unit[j] * reliable * s[a, b]


@subroutine
def _unexplained(paths: np.ndarray, theta: Lanes, own: Lanes, causes: Lanes) -> Lanes:
    """own - sum of A[i, k] causes[k], for the row of A that `paths` finds in theta."""
    for k in range(len(causes)):
        own -= theta[paths[k]] * causes[k]
    return own


@subroutine
def _entry(index: _StartIndex, e: int, g: int, c: Lanes, theta: Lanes, cautious: bool) -> Lanes:
    """One group's own guess at a path, variance or covariance, given the paths so far."""
    i, j = index.matrices.positions[e, 1], index.matrices.positions[e, 2]
    if index.matrices.positions[e, 0] and cautious:
        return where(c[i, j] < 0, -0.6, 0.6) * sqrt(c[i, i] / c[j, j]) * index.is_loading[e]
    left = _unexplained(index.paths[g, i], theta, c[i, j], c[j])
    if index.matrices.positions[e, 0]:
        return theta[index.matrices.source[g, e]] + left / c[j, j]
    if i == j:
        return max(left, (0.5 if cautious else 0.03) * c[i, i])
    return c[i, j] * (index.is_exogenous[i] and index.is_exogenous[j] and not cautious)


@subroutine
def _structure(
    index: _StartIndex, n: Lanes, c: Lanes, cautious: bool, theta: Lanes, sums: Lanes
) -> None:
    """Paths, then S, one entry at a time. Groups that share a parameter pool their guesses."""
    positions, source, q = index.matrices.positions, index.matrices.source, len(sums)
    for is_path in (1, 0):
        for e in range(len(positions)):
            if positions[e, 0] != is_path or positions[e, 2] == c.shape[1] - 1:
                continue
            for g in range(len(n)):
                if source[g, e] < q:
                    sums[source[g, e], 0] += n[g] * _entry(index, e, g, c[g], theta, cautious)
                    sums[source[g, e], 1] += n[g]
            for g in range(len(n)):
                if source[g, e] < q:
                    theta[source[g, e]] = sums[source[g, e], 0] / sums[source[g, e], 1]


@subroutine
def _intercepts(index: _StartIndex, observed: Lanes, means: Lanes, theta: Lanes) -> None:
    constant = means.shape[1] - 1
    for g in range(len(means)):
        for i in range(constant):
            means[g, i] = observed[g, i] if i < observed.shape[1] else 0.0
        means[g, constant] = 1.0
    for step in index.mean_steps:
        g, i, unknown = step[0], step[1], step[2]
        left = _unexplained(index.paths[g, i], theta, means[g, i], means[g])
        if unknown == constant:
            theta[index.paths[g, i, constant]] = left
        elif unknown == i:
            means[g, i] = -left
        else:
            path = theta[index.paths[g, i, unknown]]
            means[g, unknown] = where(path, left / path, 0)


@kernel
def _start(index: _StartIndex, batch: Moments, cautious: bool, out: np.ndarray) -> None:
    (groups, m, _), q, constants = index.paths.shape, out.shape[1], index.matrices.constants
    p = batch.means.shape[1] // groups
    n, mean, s = zeros((groups,)), zeros((groups, p)), zeros((groups, p, p))
    share, units, c = zeros((m,)), zeros((groups, m)), zeros((groups, m, m))
    theta, sums, all_means = zeros((q + len(constants),)), zeros((q, 2)), zeros((groups, m))
    for first in range(0, len(out), WIDTH):
        load(n, first, batch.counts)
        load(mean, first, batch.means)
        load(s, first, batch.covariances)
        clear(sums)
        for i in range(len(theta)):
            theta[i] = 0.0 if i < q else constants[i - q]
        for g in range(groups):
            _covariances(index.proxies, g, s[g], cautious, share, units, c[g])
        _structure(index, n, c, cautious, theta, sums)
        _intercepts(index, mean, all_means, theta)
        store(theta, first, out)
