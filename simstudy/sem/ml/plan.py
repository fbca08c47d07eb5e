"""A parameter table as the index tables that the ML kernels follow."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from simstudy.kernels.lanes import indices
from simstudy.sem.implied import Pattern, pattern_of
from simstudy.sem.table import ParameterTable


class Matrices(NamedTuple):
    """How to fill A and S from `theta`: the free parameters, followed by `constants`."""

    pattern: Pattern
    positions: np.ndarray  # (entries, 3)
    source: np.ndarray  # (groups, entries), into theta
    constants: np.ndarray  # the first is 0


class Derivatives(NamedTuple):
    """Each free entry's derivative of the moments, c (u v' + v u'), by the vectors it uses.

    The first `effects` vectors are columns of T, and the rest are columns of C. A path from j
    to i has u = T[:, i] and v = C[:, j]; an entry of S has u = T[:, i] and v = T[:, j].
    """

    variables: np.ndarray  # (vectors,) the column that each vector is
    effects: int
    counts: np.ndarray  # (groups,) how many entries are free
    entries: np.ndarray  # (groups, entries, 3) slot, u and v, in order of slot
    weights: np.ndarray  # (groups, entries) c


class Blocks(NamedTuple):
    """Each group's block of the information: its own parameters, then those that groups share."""

    own: np.ndarray  # (groups,) how many parameters belong to that group alone
    shared: int
    parameters: np.ndarray  # (groups, slots) the parameter in each slot
    wanted: np.ndarray  # (wanted, 2) a group and slot for each whose covariances are asked for


class ModelIndex(NamedTuple):
    matrices: Matrices
    derivatives: Derivatives
    blocks: Blocks


@lru_cache(maxsize=64)
def plan_of(table: ParameterTable, wanted: tuple[int, ...]) -> ModelIndex:
    """The plan for fitting `table`, with the covariances of the free parameters `wanted`."""
    slots, shared = _slots(table, set(wanted))
    homes = {parameter: (g, s) for g, row in enumerate(slots) for s, parameter in enumerate(row)}
    blocks = Blocks(
        indices([len(row) - shared for row in slots]),
        shared,
        indices(_padded(slots)),
        indices([homes[parameter] for parameter in wanted]).reshape(-1, 2),
    )
    return ModelIndex(matrices_of(table), _derivatives(table, slots), blocks)


def matrices_of(table: ParameterTable) -> Matrices:
    constants = list(dict.fromkeys([0.0, *table.fixed[table.free < 0]]))
    source = table.free.copy()
    source[source < 0] = [table.size + constants.index(v) for v in table.fixed[table.free < 0]]
    pattern = pattern_of(*table.pattern)
    return Matrices(pattern, indices(table.positions), indices(source), np.array(constants))


def _slots(table: ParameterTable, wanted: set[int]) -> tuple[list[list[int]], int]:
    """Wanted parameters stand last in their part, where their covariances cost the least."""
    used = [np.unique(row[row >= 0]) for row in table.free]
    is_shared = np.bincount(np.concatenate(used), minlength=table.size) > 1
    shared = sorted(np.flatnonzero(is_shared).tolist(), key=wanted.__contains__)
    own = [sorted(row[~is_shared[row]].tolist(), key=wanted.__contains__) for row in used]
    return [row + shared for row in own], len(shared)


def _derivatives(table: ParameterTable, slots: list[list[int]]) -> Derivatives:
    is_path, row, column = table.positions.T
    varies = (table.free >= 0).any(axis=0)
    effects = np.union1d(row[varies], column[varies & (is_path == 0)])
    causes = np.unique(column[varies & (is_path == 1)])
    u = np.asarray(np.searchsorted(effects, row))
    v = np.where(
        is_path, len(effects) + np.searchsorted(causes, column), np.searchsorted(effects, column)
    )
    weight = np.where(row == column, 0.5, 1.0)
    entries = np.zeros((*table.free.shape, 3), int)
    weights = np.zeros(table.free.shape)
    for g, free in enumerate(table.free):
        slot_of = {parameter: slot for slot, parameter in enumerate(slots[g])}
        ordered = sorted(
            (slot_of[parameter], e) for e, parameter in enumerate(free) if parameter >= 0
        )
        for n, (slot, e) in enumerate(ordered):
            entries[g, n], weights[g, n] = (slot, u[e], v[e]), weight[e]
    counts = (table.free >= 0).sum(axis=1)
    variables = np.concatenate([effects, causes])
    return Derivatives(indices(variables), len(effects), indices(counts), indices(entries), weights)


def _padded(rows: list[list[int]]) -> list[list[int]]:
    width = max(map(len, rows))
    return [row + [0] * (width - len(row)) for row in rows]
