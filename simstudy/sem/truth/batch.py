"""True values for many populations at once, where parameters are drawn in each replication.

Which constraints hold, and so which are followed as anchors, is worked out in full for one
population. Every other in which the same ones hold is converted by solving the same equations.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from simstudy.sem.ram import Ram
from simstudy.sem.table import ParameterTable
from simstudy.sem.truth import Truth, signs
from simstudy.sem.truth.algebra import agree, same
from simstudy.sem.truth.anchors import latent_columns, scale_powers
from simstudy.sem.truth.constraints import constraints, demanded
from simstudy.sem.truth.items import Items, continuous
from simstudy.sem.truth.reduction import absorbing


def truths(
    populations: Ram, cuts: Mapping[Any, np.ndarray], truth_of: Callable[[int], Truth]
) -> Iterator[tuple[np.ndarray, Truth, np.ndarray]]:
    """Sets of replications, each with the Truth of one and the values of all.

    The values are (reps, rows and variances), as in `Reading.with_variances`.
    """
    for waiting in kinds_of(populations):
        while len(waiting):
            example = truth_of(waiting[0])
            part = populations if len(waiting) == len(populations.paths) else populations[waiting]
            with np.errstate(all="ignore"):
                values, follows = _converted_like(
                    example, part, {k: v[waiting] for k, v in cuts.items()}
                )
            rows = example.own.rows
            if not (follows[0] and same(values[0, : len(rows)], rows).all()):
                values, follows = example.own.with_variances[None], np.ones(1, bool)  # a mix, say
            yield waiting[: len(follows)][follows], example, values[follows]
            waiting = np.delete(waiting, np.flatnonzero(follows))


def kinds_of(populations: Ram) -> list[np.ndarray]:
    """Sets of replications in which the same parameters are 0, or equal to the first group's."""
    entries = populations.entries
    marks = np.concatenate([entries == 0, entries == entries[:, :1]], axis=1)
    marks = marks.reshape(len(entries), -1)
    if not (varies := (marks != marks[0]).any(axis=0)).any():
        return [np.arange(len(entries))]
    kinds = np.unique(marks[:, varies], axis=0, return_inverse=True)[1].ravel()
    return [np.flatnonzero(kinds == kind) for kind in range(kinds.max() + 1)]


def _converted_like(
    example: Truth, populations: Ram, cuts: Mapping[Any, np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """The values, and whether the constraints hold just where the example's do."""
    table, items = continuous(example.table), Items.of(example.table, populations, example.at, cuts)
    ram = absorbing(table, items.population, example.at)
    variances = items.population.implied.covariances[..., example.at, example.at]
    values = ram.entries.reshape(len(ram.paths), -1)
    before = _holding(table, values)
    if table.layout.latent:
        clear = example.doubts[: table.free.size] == ""
        anchors = _holding(table, example.ram.entries.reshape(1, -1))[0]
        anchors &= clear & clear[constraints(table).first]
        scales = _scales(table, values, anchors & ~constraints(table).is_intercept)
        is_path, row, column = table.positions.T
        by_column = np.where(is_path, 1 / scales[..., column], scales[..., column])
        values = values * (scales[..., row] * by_column).reshape(values.shape)
        variances = variances * scales**2
        if table.has_means:
            latent = slice(len(table.layout.observed), -1)
            slopes = ram.paths[..., latent] * scales[..., None] / scales[..., None, latent]
            values = _recentred(table, values, slopes, anchors & constraints(table).is_intercept)
    after = _holding(table, values)
    if example.table.categories:
        entries = values.reshape(ram.entries.shape)
        values = items.reading(Ram.filled(table.layout, table.positions, entries)).rows
    follows = ((before == before[0]) & (after == after[0])).all(axis=1)
    return np.concatenate([values, variances.reshape(len(values), -1)], axis=1), follows


def _holding(table: ParameterTable, values: np.ndarray) -> np.ndarray:
    holds = np.zeros(values.shape, bool)
    rows = np.flatnonzero(constraints(table).is_constrained)
    holds[:, rows] = same(values[:, rows], demanded(table, values, rows))
    return holds


def _scales(table: ParameterTable, values: np.ndarray, anchors: np.ndarray) -> np.ndarray:
    """a, as (reps, groups, m)."""
    rows = np.flatnonzero(anchors & (values[0] != 0))
    powers = np.broadcast_to(scale_powers(table), (1, *table.free.shape, len(table.layout.latent)))
    rows, ties = _deciding(table, rows, powers)
    ratios = demanded(table, values, rows) / values[:, rows]
    logs = np.linalg.inv(np.concatenate([_slopes(table, rows, powers)[0], ties]))[:, : len(rows)]
    # A product for each replication, so that its rounding does not depend on the batch.
    sizes = np.exp((logs @ np.log(abs(ratios))[..., None])[..., 0])
    if (wrong := ratios < 0).any():
        for pattern in np.unique(wrong, axis=0):
            flips = signs.solution(table, rows, pattern, shared=False)
            sizes[(wrong == pattern).all(axis=1)] *= 1 - 2 * flips
    scales = np.ones((len(values), table.groups, len(table.layout.names)))
    scales[..., len(table.layout.observed) : -1] = sizes.reshape(len(values), table.groups, -1)
    return scales


def _recentred(
    table: ParameterTable, values: np.ndarray, slopes: np.ndarray, anchors: np.ndarray
) -> np.ndarray:
    """`slopes` are the converted paths from the latent variables, (reps, groups, m, latent)."""
    rows = np.flatnonzero(anchors)
    if agree(values[:, rows], demanded(table, values, rows)).all():
        return values
    is_intercept = constraints(table).is_intercept[: len(table.positions), None]
    moves = (latent_columns(table) - slopes)[:, :, table.positions[:, 1]] * is_intercept
    rows, ties = _deciding(table, rows, moves)
    ties = np.broadcast_to(ties, (len(values), *ties.shape))
    equations = np.concatenate([_slopes(table, rows, moves), ties], axis=1)
    misses = np.zeros(equations.shape[:2])
    misses[:, : len(rows)] = demanded(table, values, rows) - values[:, rows]
    origins = np.linalg.solve(equations, misses[..., None]).reshape(*moves.shape[:2], -1, 1)
    return values + (moves @ origins).reshape(values.shape)


def _slopes(table: ParameterTable, rows: np.ndarray, moves: np.ndarray) -> np.ndarray:
    """(reps, rows, groups * latent): the left sides of the anchors' equations."""
    slopes = np.zeros((len(moves), len(rows), table.groups, moves.shape[-1]))
    group, entry = np.divmod(rows, len(table.positions))
    other, other_entry = np.divmod(constraints(table).first[rows], len(table.positions))
    each, is_equality = np.arange(len(rows)), table.free[group, entry][:, None] >= 0
    slopes[:, each, group] = moves[:, group, entry]
    slopes[:, each, other] -= moves[:, other, other_entry] * is_equality
    return slopes.reshape(len(moves), len(rows), table.groups * moves.shape[-1])


def _deciding(
    table: ParameterTable, rows: np.ndarray, moves: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The first anchors that decide all that they can, and equations for what they leave open.

    Those keep a later group's part equal to the first group's, and the first group's at 0.
    """
    size, count = table.groups * moves.shape[-1], moves.shape[-1]
    ties = np.eye(size)
    ties[count:, :count] -= np.tile(np.eye(count), (table.groups - 1, 1))
    candidates = np.concatenate([_slopes(table, rows, moves[:1])[0], ties[::-1]])
    basis, chosen = np.zeros((size, size)), np.zeros(len(candidates), bool)
    for i in np.flatnonzero(abs(candidates).max(axis=1) > 1e-9):
        rest = candidates[i] - basis.T @ (basis @ candidates[i])
        if (length := np.linalg.norm(rest)) > 1e-7 * np.linalg.norm(candidates[i]):
            basis[chosen.sum()], chosen[i] = rest / length, True
            if chosen.sum() == size:
                break
    return rows[chosen[: len(rows)]], ties[::-1][chosen[len(rows) :]]
