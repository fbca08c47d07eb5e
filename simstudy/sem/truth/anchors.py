"""Put the population on the scales, signs and origins of an analysis model's latent variables.

The analysis's latent variable is a f + b. A path from j to i is then multiplied by a_i / a_j and
a covariance by a_i a_j, and the intercept of i moves by b_i less the sum of A[i, k] b_k. So each
constraint of the analysis is an anchor: a linear equation in log |a|, in the signs of a, or in b.

An anchor that holds already keeps its direction as it is, and any other in that direction is then
a violated assumption. Elsewhere the anchors are followed, if they agree with each other.
"""

from dataclasses import replace
from enum import Enum, auto
from typing import Any, NamedTuple

import numpy as np

from simstudy.sem.ram import Ram
from simstudy.sem.table import ParameterTable
from simstudy.sem.truth import signs
from simstudy.sem.truth.algebra import TOLERANCE, agree, null_space
from simstudy.sem.truth.constraints import constraints, demanded


class Interpretation(Enum):
    """How far the anchors are followed. A value that depends on this is in doubt."""

    COMMON = auto()  # all groups have one a and b
    OWN = auto()  # a group's own fixed values may set its own
    BOLD = auto()  # so may equalities across groups, and what nothing decides is arbitrary


class _Anchors(NamedTuple):
    """own @ x[group] - other @ x[other_group] = miss. For a fixed value, `other` is 0."""

    own: np.ndarray  # (anchors, latent)
    other: np.ndarray
    group: np.ndarray  # (anchors,)
    other_group: np.ndarray
    miss: np.ndarray
    confirms: np.ndarray | bool = False  # it fails only by what its equation absorbs


def converted(
    table: ParameterTable,
    ram: Ram,
    clear: np.ndarray,
    zeros: np.ndarray,
    interpretation: Interpretation,
) -> Ram:
    """`ram` in the analysis's units. `clear` and `zeros` are as in `reduction.Reduced`."""
    if not table.layout.latent:
        return ram
    clear = clear.ravel()
    usable = clear & clear[constraints(table).first] & constraints(table).is_constrained
    ram = _reflected(table, _rescaled(table, ram, usable, interpretation), usable, interpretation)
    return _recentred(table, ram, usable, zeros, interpretation) if table.has_means else ram


def transformed(ram: Ram, scales: np.ndarray, origins: np.ndarray | None = None) -> Ram:
    """The model of the variables a z + b, for `scales` a and `origins` b: (..., groups, m)."""
    a = scales[..., None]
    paths = ram.paths * a / a.mT
    if origins is not None:
        paths[..., -1] += origins - (paths @ origins[..., None])[..., 0]
    return replace(ram, paths=paths, residuals=ram.residuals * a * a.mT)


def _values_and_targets(table: ParameterTable, ram: Ram) -> tuple[np.ndarray, np.ndarray]:
    """Each row's value, and what it would be if the analysis's constraints held."""
    values = ram.entries.ravel()
    return values, demanded(table, values)


def latent_columns(table: ParameterTable) -> np.ndarray:
    """(m, latent): picks the latent variables out of all."""
    return np.eye(len(table.layout.names))[:, len(table.layout.observed) : -1]


def scale_powers(table: ParameterTable) -> np.ndarray:
    """(entries, latent): the power of each a by which an entry is multiplied."""
    (is_path, row, column), latent = table.positions.T, latent_columns(table)
    return latent[row] + np.where(is_path, -1, 1)[:, None] * latent[column]


def _rescaled(
    table: ParameterTable, ram: Ram, usable: np.ndarray, interpretation: Interpretation
) -> Ram:
    values, targets = _values_and_targets(table, ram)
    rows = np.flatnonzero(usable & ~constraints(table).is_intercept & (values * targets != 0))
    latent, powers = latent_columns(table), scale_powers(table)
    powers = np.broadcast_to(powers, (table.groups, *powers.shape))
    anchors = _anchors(table, rows, powers, np.log(abs(targets[rows] / values[rows])))
    return transformed(ram, np.exp(_solved(anchors, table.groups, interpretation) @ latent.T))


def _reflected(
    table: ParameterTable, ram: Ram, usable: np.ndarray, interpretation: Interpretation
) -> Ram:
    """Only the anchors that hold in size have a say in the signs."""
    values, targets = _values_and_targets(table, ram)
    usable = (
        usable & ~constraints(table).is_intercept & (values != 0) & agree(abs(values), abs(targets))
    )
    rows, groups = np.flatnonzero(usable), table.groups
    for shared in (True,) if interpretation is Interpretation.COMMON else (True, False):
        values, targets = _values_and_targets(table, ram)
        wrong = values[rows] * targets[rows] < 0
        if wrong.any():
            group = rows // len(table.positions)
            if interpretation is not Interpretation.BOLD:
                wrong &= group == constraints(table).first[rows] // len(table.positions)
            order = np.lexsort((wrong, group * shared))
            flips = signs.solution(table, rows[order], wrong[order], shared).reshape(groups, -1)
            ram = transformed(ram, 1 - 2 * flips @ latent_columns(table).T)
    return ram


def _recentred(
    table: ParameterTable,
    ram: Ram,
    usable: np.ndarray,
    zeros: np.ndarray,
    interpretation: Interpretation,
) -> Ram:
    values, targets = _values_and_targets(table, ram)
    rows, latent = np.flatnonzero(usable & constraints(table).is_intercept), latent_columns(table)
    moves = (latent - ram.paths @ latent)[:, table.positions[:, 1]]
    misses = np.where(agree(values, targets), 0, targets - values)[rows]
    confirms = (zeros & (table.fixed == 0)).ravel()[rows]
    anchors = _anchors(table, rows, moves, misses)._replace(confirms=confirms)
    origins = _solved(anchors, table.groups, interpretation) @ latent.T
    return transformed(ram, np.ones_like(origins), origins)


def _anchors(
    table: ParameterTable, rows: np.ndarray, moves: np.ndarray, misses: np.ndarray
) -> _Anchors:
    """The anchors of some rows, from how each (group, entry) `moves` with its group's x."""
    own = np.divmod(rows, len(table.positions))
    other = np.divmod(constraints(table).first[rows], len(table.positions))
    is_equality = table.free[own][:, None] >= 0
    return _Anchors(moves[own], moves[other] * is_equality, own[0], other[0], misses)


def _solved(anchors: _Anchors, groups: int, interpretation: Interpretation) -> np.ndarray:
    """x, as (groups, latent): what all groups have in common, and then each group's own part."""
    slopes, x = anchors.own - anchors.other, np.zeros(anchors.own.shape[1])
    holds = abs(anchors.miss) < TOLERANCE
    for g in range(groups):
        if not holds[earlier := anchors.group <= g].all():
            x += _followed(slopes[earlier], (anchors.miss - slopes @ x)[earlier], holds[earlier])
            holds = abs(anchors.miss - slopes @ x) < TOLERANCE
        if not null_space(slopes[holds & earlier]).size:
            break
    if interpretation is Interpretation.BOLD:
        undecided = null_space(slopes[holds | anchors.confirms])
        x += undecided @ undecided.T @ np.sqrt(np.arange(2, len(x) + 2)) / 3
    misses = anchors.miss - slopes @ x
    holds = abs(misses) < TOLERANCE
    if interpretation is Interpretation.COMMON or groups == 1 or holds.all():
        return np.tile(x, (groups, 1))
    frozen = holds | (
        (anchors.group != anchors.other_group) & (interpretation is Interpretation.OWN)
    )
    return x + _followed(_by_group(anchors, groups), misses, frozen).reshape(groups, -1)


def _by_group(anchors: _Anchors, groups: int) -> Any:
    """The anchors' slopes as a sparse matrix, with a column for each group and latent variable."""
    from scipy.sparse import csr_array

    def placed(slopes: np.ndarray, group: np.ndarray) -> Any:
        row, k = np.nonzero(slopes)
        shape = len(slopes), groups * slopes.shape[1]
        return csr_array((slopes[row, k], (row, group[row] * slopes.shape[1] + k)), shape)

    return placed(anchors.own, anchors.group) - placed(anchors.other, anchors.other_group)


def _followed(slopes: Any, misses: np.ndarray, frozen: np.ndarray) -> np.ndarray:
    """The shortest x that leaves the `frozen` anchors alone and meets all others that it can move.

    Anchors that contradict each other are frozen too.
    """
    while True:
        squares = slopes[frozen].T @ slopes[frozen] @ np.eye(slopes.shape[1])
        roots, axes = np.linalg.eigh(squares)
        free = axes[:, roots <= 1e-13 * max(roots.max(), 1e-10)]
        rest = slopes @ free
        movable = ~frozen & (abs(rest).max(axis=1, initial=0) > 1e-7)
        move = np.linalg.lstsq(rest[movable], misses[movable], 1e-8)[0]
        contradicted = movable & (abs(misses - rest @ move) > TOLERANCE)
        if not contradicted.any():
            return free @ move
        frozen = frozen | contradicted
