"""The statistics that a model implies, and their derivatives, on Lanes.

With T and C as in `sem.implied`, given the covariates, and d the variables' scale factors (1 for
a continuous variable), the statistics are

    d_i d_j C[i, j],    T[i, 1],    d_i T[i, x]    and    d_i (threshold - T[i, 1]).

Under theta, d_i = C[i, i]^-1/2. Under delta it is a parameter, and the residual variance makes
that equation hold. Only that of a `mediator`, an ordered variable that affects others, is needed.
"""

from functools import lru_cache
from math import sqrt
from typing import NamedTuple

import numpy as np

from simstudy.kernels.compiling import allocator, inlined, subroutine
from simstudy.kernels.lanes import Lanes, indices, zeros
from simstudy.kernels.linalg import dot
from simstudy.sem.implied import imply, pattern_of, total_effects
from simstudy.sem.index import Matrices, fill, sources_of, value_at
from simstudy.sem.table import ParameterTable
from simstudy.sem.wls.shape import COVARIANCE, MEAN, SLOPE, THRESHOLD, Shape


class Structure(NamedTuple):
    """Its entries are those of A and S, then the thresholds, then the scale factors."""

    matrices: Matrices
    statistics: np.ndarray  # (statistics, 3) as in `Shape`, but with a column of T or an entry
    columns: np.ndarray  # (variables,) each one's place in the layout
    scales: np.ndarray  # (variables,) its scale factor's entry; 0 if it is continuous
    is_theta: bool
    mediators: np.ndarray
    linked: np.ndarray  # (mediators, mediators) whether j is i, or affects it
    ends: np.ndarray  # (entries + 1,) each entry's range of `terms`
    terms: np.ndarray  # the statistics whose derivatives by the entry are not always 0


def free_entries(table: ParameterTable) -> np.ndarray:
    """(groups, entries): each entry's free parameter, or -1."""
    return np.hstack([table.free, table.thresholds.free, table.scales.free])


def given_entries(table: ParameterTable) -> np.ndarray:
    """(entries,): whether it is a moment of covariates that are conditioned on."""
    given = table.is_covariate_moment & bool(table.categories)
    return np.pad(given, (0, free_entries(table).shape[1] - len(given)))


def threshold_order(table: ParameterTable, shape: Shape) -> np.ndarray:
    """The place of each of the shape's thresholds among the table's."""
    columns = np.array([table.layout.index[name] for name in shape.variables])
    _, i, k = shape.of_kind(THRESHOLD)
    return np.searchsorted(table.ordered_columns[table.threshold_items], columns[i]) + k


@lru_cache(maxsize=64)
def structure_of(table: ParameterTable, shape: Shape) -> Structure:
    given, place = given_entries(table), table.layout.index
    free = np.where(given, -1, free_entries(table))
    fixed = np.hstack([table.fixed, table.thresholds.fixed, table.scales.fixed])
    sources = sources_of(free, np.where(given, 0, fixed), table.size)
    matrices = Matrices(pattern_of(*table.pattern), indices(table.positions), *sources)

    columns = np.array([place[name] for name in shape.variables])
    item = np.searchsorted(table.ordered_columns, columns)
    scales = np.where(shape.is_ordered, free.shape[1] - len(table.categories) + item, 0)
    statistics = shape.statistics.copy()
    statistics[shape.of_kind(MEAN)[0], 2] = table.layout.constant
    at, _, k = shape.of_kind(SLOPE)
    statistics[at, 2] = np.array([place[name] for name in shape.covariates], int)[k]
    statistics[shape.of_kind(THRESHOLD)[0], 2] = len(table.positions) + threshold_order(
        table, shape
    )

    is_theta = table.parameterization == "theta"
    is_cause = table.pattern[0][:, columns].any(axis=0)
    mediators = np.flatnonzero(shape.is_ordered & is_cause & (not is_theta))
    linked = table.causes[np.ix_(columns[mediators], columns[mediators])]
    tables = indices(statistics), indices(columns), indices(scales), is_theta, indices(mediators)
    structure = Structure(matrices, *tables, np.ascontiguousarray(linked), indices([]), indices([]))
    terms = _terms(table, structure, free.max(axis=0) >= 0)
    ends = np.cumsum([0, *map(len, terms)])
    return structure._replace(ends=indices(ends), terms=indices(np.concatenate(terms)))


def _terms(table: ParameterTable, structure: Structure, varies: np.ndarray) -> list[np.ndarray]:
    """`differentiate` in logical values: which statistics each entry can change."""
    causes, residuals = table.causes, table.pattern[1].copy()
    if table.categories:
        residuals[table.covariate_columns] = False
    columns, is_ordered = structure.columns, structure.scales > 0
    t, c = causes[columns], causes[columns] @ residuals @ causes.T
    kind, i, other = structure.statistics.T.astype(int)
    is_pair = kind == COVARIANCE
    j = np.where(is_pair, other, i)
    source = np.where(is_pair | (kind == THRESHOLD), table.layout.constant, other)
    terms = [np.zeros(0, int)] * len(varies)
    for e in np.flatnonzero(varies):
        rescaled = (structure.scales == e) & is_ordered
        changes, variance = (kind == THRESHOLD) & (other == e), rescaled.copy()
        if e < len(table.positions):
            is_path, row, column = table.positions[e]
            u, v = t[:, row], c[:, column] if is_path else t[:, column]
            shifts = u[i] & causes[column, source] & bool(is_path)
            changes = np.where(is_pair, u[i] & v[j] | u[j] & v[i], shifts)
            variance, rescaled = u & v, u & v & is_ordered & structure.is_theta
        for k in structure.mediators[structure.linked @ variance[structure.mediators]]:
            changes |= is_pair & t[i, columns[k]] & t[j, columns[k]]
        terms[e] = np.flatnonzero(changes | rescaled[i] | rescaled[j])
    return terms


class Workspace(NamedTuple):
    t: Lanes  # (m, m)
    s: Lanes  # (m, m)
    scratch: Lanes  # (m, m)
    c: Lanes  # (m, m)
    d: Lanes  # (variables,)
    implied: Lanes  # (statistics,)
    unmix: Lanes  # (mediators, mediators) turns `left` into `residual`
    left: Lanes  # (mediators,) the changes that are needed in their variances
    # For one entry, dC = u v' + v u' as in `sem.index.Derivatives`.
    u: Lanes  # (variables,)
    v: Lanes  # (variables,)
    stretch: Lanes  # (variables,) the derivative of log d
    residual: Lanes  # (mediators,) the residual variance, or its derivative
    derivatives: Lanes  # (terms,)


@allocator
def workspace(structure: Structure) -> Workspace:
    square, p = structure.matrices.pattern.reach.shape, (len(structure.columns),)
    t, s, scratch, c = zeros(square), zeros(square), zeros(square), zeros(square)
    implied, derivatives = zeros((len(structure.statistics),)), zeros((len(structure.terms),))
    d, u, v, stretch = zeros(p), zeros(p), zeros(p), zeros(p)
    unmix, left, residual = zeros(structure.linked.shape), zeros(p), zeros(p)
    return Workspace(
        t, s, scratch, c, d, implied, unmix, left, u, v, stretch, residual, derivatives
    )


@inlined
def _solve_residuals(w: Workspace) -> None:
    for n in range(len(w.unmix)):
        w.residual[n] = dot(w.unmix[n], w.left, 0, len(w.unmix))


@subroutine
def _add_residual(reach: np.ndarray, k: int, variance: Lanes, t: Lanes, c: Lanes) -> None:
    """Give variable k this residual `variance`, in place of none."""
    for i in range(len(c)):
        for j in range(len(c) if reach[i, k] or i == k else 0):
            if reach[j, k] or j == k:
                c[i, j] += variance * t[i, k] * t[j, k]


@subroutine
def _add_mediators(structure: Structure, w: Workspace) -> None:
    """Their residual variances r solve: the sum of T[i, k]^2 r_k is 1 / d_i^2 - C[i, i]."""
    columns, mediators = structure.columns, structure.mediators
    for a, i in enumerate(mediators):
        w.left[a] = 1 / (w.d[i] * w.d[i]) - w.c[columns[i], columns[i]]
        for b, k in enumerate(mediators):
            effect = w.t[columns[i], columns[k]]
            w.unmix[a, b] = (1.0 if a == b else 0.0) - effect * effect
    total_effects(w.unmix, structure.linked, range(len(mediators)))  # X becomes (I - X)^-1
    _solve_residuals(w)
    for a, k in enumerate(mediators):
        _add_residual(structure.matrices.pattern.reach, columns[k], w.residual[a], w.t, w.c)


@subroutine
def imply_statistics(structure: Structure, g: int, theta: Lanes, w: Workspace) -> None:
    """Write group g's statistics to `w.implied`."""
    matrices, columns, t, c, d = structure.matrices, structure.columns, w.t, w.c, w.d
    fill(matrices, g, theta, t, w.s)
    imply(matrices.pattern, t, w.s, w.scratch, c)
    for i, k in enumerate(columns):
        if not structure.scales[i]:
            d[i] = 1.0
        elif structure.is_theta:
            d[i] = 1 / sqrt(c[k, k])
        else:
            d[i] = value_at(matrices, g, structure.scales[i], theta)
    _add_mediators(structure, w)
    for m in range(len(w.implied)):
        kind, i, j = _row(structure.statistics, m)
        if kind == COVARIANCE:
            w.implied[m] = d[i] * d[j] * c[columns[i], columns[j]]
        elif kind == THRESHOLD:
            w.implied[m] = d[i] * (value_at(matrices, g, j, theta) - t[columns[i], len(t) - 1])
        else:
            w.implied[m] = d[i] * t[columns[i], j]


@inlined
def _row(table: np.ndarray, i: int) -> tuple[int, int, int]:
    return table[i, 0], table[i, 1], table[i, 2]


@subroutine
def _directions(structure: Structure, e: int, w: Workspace) -> int:
    """Write entry e's u, v, stretch and residual. Returns its cause if it is a path, or else -1."""
    positions, columns, t = structure.matrices.positions, structure.columns, w.t
    is_entry = e < len(positions)
    is_path, row, column = _row(positions, e if is_entry else 0)
    source, half = w.c if is_path else t, 0.5 if row == column else 1.0
    for i, k in enumerate(columns):
        w.u[i] = half * t[k, row] if is_entry else 0.0
        w.v[i] = source[k, column] if is_entry else 0.0
        w.stretch[i] = 0.0
        if structure.scales[i] and structure.is_theta:
            w.stretch[i] = -w.u[i] * w.v[i] * w.d[i] * w.d[i]
        elif structure.scales[i] and structure.scales[i] == e:
            w.stretch[i] = 1 / w.d[i]
    for n, i in enumerate(structure.mediators):
        w.left[n] = -2 * (w.stretch[i] / (w.d[i] * w.d[i]) + w.u[i] * w.v[i])
    _solve_residuals(w)
    return int(column) if is_entry and is_path else -1


@inlined
def _through_mediators(structure: Structure, i: int, j: int, w: Workspace) -> Lanes:
    """What the mediators' residual variances add to the derivative of C[i, j]."""
    total, columns = 0.0, structure.columns
    for n in range(len(structure.mediators)):
        k = columns[structure.mediators[n]]
        total += w.t[columns[i], k] * w.t[columns[j], k] * w.residual[n]
    return total


@subroutine
def differentiate(structure: Structure, e: int, w: Workspace) -> None:
    """After `imply_statistics`, write the derivatives by entry e to its range of terms."""
    cause, u, v, d = _directions(structure, e, w), w.u, w.v, w.d
    for n in range(structure.ends[e], structure.ends[e + 1]):
        m = structure.terms[n]
        kind, i, j = _row(structure.statistics, m)
        stretch = w.stretch[i]
        if kind == COVARIANCE:
            change = d[j] * (u[i] * v[j] + u[j] * v[i] + _through_mediators(structure, i, j, w))
            stretch += w.stretch[j]
        elif kind == THRESHOLD:
            change = -u[i] * w.t[cause, -1] if cause >= 0 else 1.0 * (j == e)
        else:
            change = u[i] * w.t[cause, j] if cause >= 0 else 0.0
        w.derivatives[n] = d[i] * change + w.implied[m] * stretch
