"""Write the population in an analysis model's variables, with the others absorbed in residuals.

In the equation of variable i, substitute for the absorbed variables D until none is left. Its
residual becomes E[i] e, with E[i, i] = 1 and E[i, D] = A[i, D] (I - A[D, D])^-1. Then the paths
are E A and the residual covariances are E S E'.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from simstudy.sem.implied import reachable
from simstudy.sem.ram import Ram
from simstudy.sem.table import ParameterTable
from simstudy.sem.truth.algebra import agree, product
from simstudy.sem.truth.matching import ABSENT, measurement

Paths = tuple[tuple[int, int], ...]
"""Rows and columns of a population's A."""


class Reduced(NamedTuple):
    ram: Ram  # in the analysis's layout; zero for a variable that the population lacks
    doubts: np.ndarray  # (groups, entries) why an entry could mean two things, or ""
    zeros: np.ndarray  # (groups, entries) whether its row's intercept was 0 before the reduction


class _Structure(NamedTuple):
    """What an analysis model says of its variables i and j."""

    predicts: np.ndarray  # (m, m) it writes a path from j to i, if only as 0
    covaries: np.ndarray  # (m, m) their residuals may covary
    reaches: np.ndarray  # (m, m) a chain of paths may lead from j to i


@lru_cache(maxsize=64)
def _structure(table: ParameterTable) -> _Structure:
    predicts = Ram.filled(table.layout, table.positions, np.ones(len(table.positions))).paths > 0
    predicts[:, -1] = False
    paths, residuals = table.pattern
    return _Structure(predicts, residuals & ~np.eye(len(paths), dtype=bool), reachable(paths))


def reduced(
    table: ParameterTable, population: Ram, at: np.ndarray, unclear: list[int], varied: Paths
) -> Reduced:
    """`at` has each variable's index in the population. The mixes of `unclear` are in doubt.

    A path that the design varies is meant as a path, and so keeps its meaning where it is 0.
    """
    absorbed, present = _absorbed(table, population, at), at != ABSENT
    ram = absorbing(table, population, at)
    paths, residuals = ram.paths, ram.residuals
    direct = (population.paths[:, at] * ~absorbed)[..., at] * present * present[:, None]
    mediated = ~agree(paths, direct) | (np.eye(len(at)) * paths != 0)
    mediated[..., -1] = False
    is_varied = np.zeros(population.paths.shape[1:], bool)
    is_varied[tuple(np.reshape(varied, (-1, 2)).astype(int).T)] = True
    is_lacking = (paths == 0) & ~is_varied[np.ix_(at, at)]
    otherwise = _related_otherwise(table, population, at, absorbed) & is_lacking
    shared = _has_shared_cause(table, _residual_weights(population, at, absorbed), residuals)
    doubts = _doubts(table, at, unclear, mediated, otherwise, is_lacking, shared)
    return Reduced(ram, doubts, direct[:, table.positions[:, 1], -1] == 0)


def absorbing(table: ParameterTable, population: Ram, at: np.ndarray) -> Ram:
    """E A and E S E', for a population whose matrices may have any leading axes."""
    absorbed, present = _absorbed(table, population, at), at != ABSENT
    if present.all() and not len(_absorbers(population, at, absorbed)):  # E only picks variables
        cells = ..., at[:, None], at
        return Ram(
            table.layout, table.positions, population.paths[cells], population.residuals[cells]
        )
    weights = _residual_weights(population, at, absorbed)
    paths = (product(weights, population.paths) * ~absorbed)[..., at] * present
    residuals = product(weights, product(population.residuals, weights.mT))
    return Ram(table.layout, table.positions, paths, residuals)


def _absorbed(table: ParameterTable, population: Ram, at: np.ndarray) -> np.ndarray:
    """(m, the population's m): the variables that each equation's residual stands for.

    They are those that the analysis lacks, those that it relates to the variable by a covariance
    or as its effects and, if it does not explain the variable at all, every one.
    """
    predicts, covaries, reaches = _structure(table)
    absorbs = ((covaries | reaches.T) & ~predicts) | ~predicts.any(axis=1, keepdims=True)
    absorbed = np.ones((len(at), len(population.layout.names)), bool)
    absorbed[:, at[at != ABSENT]] = absorbs[:, at != ABSENT]
    absorbed[:, -1] = False
    return absorbed


def _absorbers(population: Ram, at: np.ndarray, absorbed: np.ndarray) -> np.ndarray:
    """The variables that have a cause to absorb."""
    causes = np.asarray(population.paths.reshape(-1, *population.paths.shape[-2:]).any(axis=0))
    return np.flatnonzero((causes[at] & absorbed).any(axis=1) & (at != ABSENT))


def _residual_weights(population: Ram, at: np.ndarray, absorbed: np.ndarray) -> np.ndarray:
    """E, as (..., m, the population's m)."""
    a = population.paths
    weights = np.zeros((*a.shape[:-2], *absorbed.shape))
    own = np.flatnonzero(at[:-1] != ABSENT)
    weights[..., own, at[own]] = 1
    for i in _absorbers(population, at, absorbed):
        inner = np.linalg.inv(np.eye(a.shape[-1]) - a * absorbed[i])[..., at[i], :]
        weights[..., i, :] = np.where(population.implied.effects[..., at[i], :], inner, 0)
    return weights


def _related_otherwise(
    table: ParameterTable, population: Ram, at: np.ndarray, absorbed: np.ndarray
) -> np.ndarray:
    """(groups, m, m): whether predictor j and outcome i are related in a way the analysis lacks.

    That is by a path in the other direction, by a covariance of i's residual, or by a latent cause
    of i that j measures or stands in for. Any other omitted cause is a confounder, and leaves the
    meaning clear.
    """
    predicts, covaries, reaches = _structure(table)
    effects, covariances = population.implied
    layout = population.layout
    unmodelled = population.residuals[:, at]
    unmodelled[:, np.arange(len(at)), at] = 0
    unmodelled[..., at] *= ~covaries
    is_latent = np.arange(len(layout.names)) >= len(layout.observed)
    latent_causes = population.paths[:, at] * (absorbed & is_latent)
    related = (effects[:, at][..., at].mT != 0) & ~reaches.T
    related |= product(unmodelled, effects[:, at].mT) != 0
    measures = product(latent_causes, effects[:, at].mT) != 0
    stands_in = (product(latent_causes, covariances[..., at]) != 0) & measurement(table).loads
    related |= (measures | stands_in) & ~covaries
    return related & predicts & (at != ABSENT)


def _has_shared_cause(
    table: ParameterTable, weights: np.ndarray, residuals: np.ndarray
) -> np.ndarray:
    """(groups, m): whether a residual absorbs a cause, and covaries where the analysis says not."""
    predicts, covaries, _ = _structure(table)
    unmodelled = (residuals != 0) & ~covaries & ~np.eye(len(covaries), dtype=bool)
    absorbs = np.count_nonzero(weights[..., :-1], axis=2) > 1
    return absorbs & predicts.any(axis=1) & unmodelled.any(axis=2)


def _doubts(
    table: ParameterTable,
    at: np.ndarray,
    unclear: list[int],
    mediated: np.ndarray,
    otherwise: np.ndarray,
    is_lacking: np.ndarray,
    shared: np.ndarray,
) -> np.ndarray:
    names, (is_path, row, column) = table.layout.names, table.positions.T
    is_slope = (is_path == 1) & (column != table.layout.constant)
    doubts = np.full(table.free.shape, "", object)
    doubts[shared[:, row] & (row == column)] = "it may or may not include an omitted common cause"

    def doubt_residual(groups: int | slice, i: int, reason: str) -> None:
        """A residual means the same only if the rest of its equation does."""
        doubts[groups, ~is_slope & ((row == i) | (column == i))] = reason

    for g, i, j in np.argwhere(otherwise):
        reason = f"the population relates {names[i]} and {names[j]} in another way"
        doubts[g, is_slope & (row == i) & is_lacking[g, row, column]] = reason
        doubt_residual(g, i, reason)
    for g, i, j in np.argwhere(mediated):
        reason = (
            f"{names[j]} affects {'itself' if i == j else names[i]} through a variable that the "
            "analysis leaves out of that equation, so direct and total effects differ"
        )
        doubts[g, is_slope & (row == i) & ((column == j) | (i == j))] = reason
        doubt_residual(g, i, reason)
    for k in unclear:
        reason = f"'{names[k]}' may or may not be a mix of the population's latent variables"
        doubts[:, (row == k) | (column == k)] = reason
    for k in np.flatnonzero(at == ABSENT).tolist():
        reason = f"the population has no latent variable like '{names[k]}'"
        doubts[:, (row == k) | (column == k)] = reason
        for i in row[is_slope & (column == k)]:
            doubt_residual(slice(None), i, reason)
    return doubts
