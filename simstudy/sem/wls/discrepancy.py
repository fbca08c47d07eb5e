"""The least-squares discrepancy, with its gradient and its Gauss-Newton information.

    F = sum over groups of (s - sigma)' W (s - sigma) / 2

W includes the group's n - 1, as in lavaan, so 2 F is the plain test statistic.
"""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from simstudy.kernels.compiling import allocator, inlined, subroutine
from simstudy.kernels.lanes import Lanes, clear, indices, zeros
from simstudy.optimiser.block_solve import Blocks, blocks_of
from simstudy.sem.index import entries_by_slot
from simstudy.sem.table import ParameterTable
from simstudy.sem.wls.shape import COVARIANCE, Shape
from simstudy.sem.wls.structure import (
    Structure,
    differentiate,
    free_entries,
    given_entries,
    imply_statistics,
    structure_of,
    workspace,
)

DIAGONAL, FULL, NORMAL = range(3)
"""How W is held: as its diagonal, row by row, or as n - 1 and then the rows of S^-1."""

_KNOWN = 1e30  # the information on the covariates' moments, which stay at their sample values


class Index(NamedTuple):
    structure: Structure
    blocks: Blocks
    counts: np.ndarray  # (groups,) how many entries are free
    entries: np.ndarray  # (groups, entries, 3) slot, entry and whether it is given, by slot


@lru_cache(maxsize=64)
def index_of(table: ParameterTable, shape: Shape, wanted: tuple[int, ...]) -> Index:
    """The tables for fitting `table`, with the covariances of the free parameters `wanted`."""
    free, given = free_entries(table), given_entries(table)
    blocks, entries = blocks_of(free, wanted), np.zeros((*free.shape, 3), int)
    for g, ordered in enumerate(entries_by_slot(free, blocks)):
        entries[g, : len(ordered)] = np.column_stack([ordered, given[ordered[:, 1]]])
    counts = indices((free >= 0).sum(axis=1))
    return Index(structure_of(table, shape), blocks, counts, indices(entries))


class Model(NamedTuple):
    tables: Index
    form: int  # of W
    sample: Lanes  # (groups, statistics)
    weights: Lanes  # (groups, any)
    work: Any
    pulled: Lanes  # (statistics,) W times the residuals, or times one slot's derivatives


@allocator
def model_for(index: Index, form: int, weights: int) -> Model:
    """`weights` is how many numbers hold one group's W."""
    groups, size = len(index.counts), len(index.structure.statistics)
    data = zeros((groups, size)), zeros((groups, weights))
    return Model(index, form, data[0], data[1], workspace(index.structure), zeros((size,)))


@subroutine
def _add_normal_column(
    statistics: np.ndarray, p: int, weights: Lanes, m: int, factor: Lanes, out: Lanes
) -> None:
    """With P = S^-1, means have the weights P[i, k], and covariances P_ik P_jl + P_il P_jk.

    A variance stands once in S where a covariance stands twice, so its weights are halved.
    """
    kind, i, j = statistics[m, 0], 1 + p * statistics[m, 1], 1 + p * statistics[m, 2]
    factor *= weights[0] * (0.5 if kind == COVARIANCE and i == j else 1.0)
    for n in range(len(out)):
        a, b = statistics[n, 1], statistics[n, 2]
        if statistics[n, 0] == kind == COVARIANCE:
            both = weights[i + a] * weights[j + b] + weights[i + b] * weights[j + a]
            out[n] += factor * both * (0.5 if a == b else 1.0)
        elif statistics[n, 0] == kind:
            out[n] += factor * weights[i + a]


@subroutine
def _add_column(model: Model, g: int, m: int, factor: Lanes) -> None:
    """Add `factor` times column m of a W that is not diagonal to `pulled`."""
    structure, weights, out = model.tables.structure, model.weights[g], model.pulled
    if model.form == NORMAL:
        _add_normal_column(structure.statistics, len(structure.columns), weights, m, factor, out)
    else:
        for n in range(len(out)):
            out[n] += factor * weights[m * len(out) + n]


@inlined
def _pull(model: Model, g: int, m: int, factor: Lanes) -> None:
    if model.form == DIAGONAL:
        model.pulled[m] += factor * model.weights[g, m]
    else:
        _add_column(model, g, m, factor)


@subroutine
def _add_by_slot(model: Model, entries: np.ndarray, last: int, out: Lanes) -> None:
    """out += Delta' pulled, in the slots up to `last`."""
    ends, terms = model.tables.structure.ends, model.tables.structure.terms
    derivatives, pulled = model.work.derivatives, model.pulled
    for a in range(len(entries)):
        if entries[a, 0] > last:
            break
        total, e = 0.0, entries[a, 1]
        for n in range(ends[e], ends[e + 1]):
            total += derivatives[n] * pulled[terms[n]]
        out[entries[a, 0]] += total


@subroutine
def group_discrepancy(
    model: Model, g: int, theta: Lanes, gradient: Lanes, information: Lanes
) -> Lanes:
    """One group's part. Leaves its statistics and their derivatives in the workspace."""
    structure, work, pulled = model.tables.structure, model.work, model.pulled
    entries = model.tables.entries[g, : model.tables.counts[g]]
    imply_statistics(structure, g, theta, work)
    for a in range(len(entries)):
        differentiate(structure, entries[a, 1], work)

    clear(pulled)
    for m in range(len(pulled)):
        _pull(model, g, m, work.implied[m] - model.sample[g, m])
    value = 0.0
    for m in range(len(pulled)):
        value += (work.implied[m] - model.sample[g, m]) * pulled[m]
    clear(gradient)
    _add_by_slot(model, entries, len(gradient), gradient)

    clear(pulled)
    for slot in range(len(information)):
        clear(information[slot, : slot + 1])
    for a in range(len(entries)):
        slot, e = entries[a, 0], entries[a, 1]
        for n in range(structure.ends[e], structure.ends[e + 1]):
            _pull(model, g, structure.terms[n], work.derivatives[n])
        _add_by_slot(model, entries, slot, information[slot])
        information[slot, slot] += _KNOWN * entries[a, 2]
        if model.form == DIAGONAL:
            for n in range(structure.ends[e], structure.ends[e + 1]):
                pulled[structure.terms[n]] = 0.0
        else:
            clear(pulled)
    return value / 2


@subroutine
def discrepancy(model: Model, theta: Lanes, gradients: Lanes, informations: Lanes) -> Lanes:
    value = 0.0
    for g in range(len(gradients)):
        value += group_discrepancy(model, g, theta, gradients[g], informations[g])
    return value
