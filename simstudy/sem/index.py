"""A parameter table as index tables, by which kernels find its moments and their derivatives."""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from simstudy.kernels.compiling import inlined, subroutine
from simstudy.kernels.lanes import Lanes, clear, indices
from simstudy.optimiser.block_solve import Blocks, Orthogonal, blocks_of
from simstudy.sem.implied import Pattern, pattern_of
from simstudy.sem.table import ParameterTable


class Matrices(NamedTuple):
    """How to fill A and S from the free parameters, followed by `constants`."""

    pattern: Pattern
    positions: np.ndarray  # (entries, 3)
    source: np.ndarray  # (groups, entries) each entry's place among those
    constants: np.ndarray  # the first is 0


class Derivatives(NamedTuple):
    """Each free entry's derivative of the moments, c (u v' + v u'), by the vectors it uses.

    The first `effects` vectors are columns of T, and the rest are columns of C. A path from j
    to i has u = T[:, i] and v = C[:, j]; an entry of S has u = T[:, i] and v = T[:, j].
    c is 1/2 for a variance, where u = v, and otherwise 1.
    """

    variables: np.ndarray  # (vectors,) the column that each vector is
    firsts: np.ndarray  # (vectors,) how many observed variables lead it with zeros
    effects: int
    counts: np.ndarray  # (groups,) how many entries are free
    entries: np.ndarray  # (groups, entries, 4) by slot: slot, u, v, and where its envelope begins


class ModelIndex(NamedTuple):
    matrices: Matrices
    derivatives: Derivatives
    blocks: Blocks


@lru_cache(maxsize=64)
def index_model(table: ParameterTable, wanted: tuple[int, ...], is_sparse: bool) -> ModelIndex:
    """The tables for fitting `table` by ML, with the covariances of the parameters `wanted`.

    If it `is_sparse`, the slots are reordered to skip the zeros of the expected information.
    """
    blocks = blocks_of(table.free, wanted, _orthogonal(table) if is_sparse else None)
    matrices = matrices_of(table)
    derivatives = _derivatives(table, matrices.pattern, blocks)
    causes = derivatives.variables[derivatives.effects :]
    pattern = _as_read(matrices.pattern, causes, len(table.layout.observed))
    return ModelIndex(matrices._replace(pattern=pattern), derivatives, blocks)


def _orthogonal(table: ParameterTable) -> Orthogonal:
    """The parameters that move only covariances, and those that move only means."""
    is_path, _, column = table.positions.T
    is_intercept = (is_path == 1) & (column == table.layout.constant)
    return Orthogonal(
        frozenset(table.only_in(is_path == 0)), frozenset(table.only_in(is_intercept))
    )


def _as_read(pattern: Pattern, causes: np.ndarray, p: int) -> Pattern:
    """Only the terms for Sigma's lower triangle, and for the columns `causes` of C."""
    i, j = np.divmod(pattern.complete[:, 0], len(pattern.reach))
    complete = pattern.complete[((j <= i) & (i < p)) | np.isin(j, causes)]
    return pattern._replace(complete=complete)


@lru_cache(maxsize=64)
def matrices_of(table: ParameterTable) -> Matrices:
    sources = sources_of(table.free, table.fixed, table.size)
    return Matrices(pattern_of(*table.pattern), indices(table.positions), *sources)


def sources_of(free: np.ndarray, fixed: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """`Matrices.source` and `.constants`, for entries that are `free` or else `fixed`."""
    constants = list(dict.fromkeys([0.0, *fixed[free < 0]]))
    source = free.copy()
    source[free < 0] = [size + constants.index(value) for value in fixed[free < 0]]
    return indices(source), np.array(constants)


@inlined
def value_at(matrices: Matrices, g: int, e: int, theta: Lanes) -> Lanes:
    """The value of entry e in group g."""
    k = matrices.source[g, e]
    return theta[k] if k < len(theta) else matrices.constants[k - len(theta)]


@subroutine
def fill(matrices: Matrices, g: int, theta: Lanes, a: Lanes, s: Lanes) -> None:
    """Write group g's A and S."""
    clear(a)
    for e in range(len(matrices.positions)):
        i, j = matrices.positions[e, 1], matrices.positions[e, 2]
        value = value_at(matrices, g, e, theta)
        if matrices.positions[e, 0]:
            a[i, j] = value
        else:
            s[i, j] = s[j, i] = value


def entries_by_slot(free: np.ndarray, blocks: Blocks) -> Iterator[np.ndarray]:
    """For each group, (free entries, 2): the slot and the number of each, in that order."""
    for g, own in enumerate(free.tolist()):
        used = blocks.parameters[g, : blocks.own[g] + blocks.shared].tolist()
        slot_of = {k: slot for slot, k in enumerate(used)}
        ordered = sorted((slot_of[k], e) for e, k in enumerate(own) if k >= 0)
        yield np.array(ordered, int).reshape(-1, 2)


def _derivatives(table: ParameterTable, pattern: Pattern, blocks: Blocks) -> Derivatives:
    is_path, row, column = table.positions.T
    varies = (table.free >= 0).any(axis=0)
    effects = np.union1d(row[varies], column[varies & (is_path == 0)])
    causes = np.unique(column[varies & (is_path == 1)])
    u = np.asarray(np.searchsorted(effects, row))
    as_cause = len(effects) + np.searchsorted(causes, column)
    v = np.where(is_path, as_cause, np.searchsorted(effects, column))
    entries = np.zeros((*table.free.shape, 4), int)
    for g, ordered in enumerate(entries_by_slot(table.free, blocks)):
        slot, e = ordered.T
        first = np.searchsorted(slot, blocks.envelope[g, slot])
        entries[g, : len(e)] = np.column_stack([slot, u[e], v[e], first])
    counts = (table.free >= 0).sum(axis=1)
    variables = indices(np.concatenate([effects, causes]))
    firsts = indices(_leading_zeros(pattern, effects, causes, len(table.layout.observed)))
    return Derivatives(variables, firsts, len(effects), indices(counts), indices(entries))


def _leading_zeros(pattern: Pattern, effects: np.ndarray, causes: np.ndarray, p: int) -> np.ndarray:
    """Among the first p rows of the columns `effects` of T, and then of those `causes` of C."""
    t, c = pattern.reach | np.eye(len(pattern.reach), dtype=bool), np.zeros_like(pattern.reach)
    c.flat[pattern.complete[:, 0]] = True
    return (np.hstack([t[:p, effects], c[:p, causes]]).cumsum(axis=0) == 0).sum(axis=0)
