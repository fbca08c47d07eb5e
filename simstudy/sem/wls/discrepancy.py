"""The least-squares discrepancy, with its gradient and its Gauss-Newton information.

    F = sum over groups of (s - sigma)' W (s - sigma) / 2

W includes the group's n - 1, as in lavaan, so 2 F is the plain test statistic.
"""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from simstudy.kernels.compiling import allocator, subroutine
from simstudy.kernels.lanes import WIDTH, Lanes, clear, indices, lane_of, load_lane, zeros
from simstudy.optimiser.block_solve import Blocks, blocks_of
from simstudy.sem.dense import add_multiple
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
    weights: Lanes  # (groups, any) or, where W is FULL, the replication's number plus 1
    full: np.ndarray  # (reps, groups * statistics^2) that W, which is too large to hold in lanes
    work: Any
    every: np.ndarray  # (statistics,) their numbers
    residuals: Lanes  # (statistics,)
    pulled: Lanes  # (statistics,) W times the residuals, or times one slot's derivatives
    one_lane: np.ndarray  # (statistics,) of `pulled`
    # The rest is for `_pull_normally`.
    half: Lanes  # (variables, variables) H P
    means: Lanes  # (variables,) P x
    uses: np.ndarray  # (variables,)
    is_filled: np.ndarray  # (variables,)


@allocator
def model_for(index: Index, form: int, weights: int, full: np.ndarray) -> Model:
    """`weights` is how many Lanes hold one group's W."""
    groups, size = len(index.counts), len(index.structure.statistics)
    p, every = len(index.structure.columns), np.empty(size, index.structure.terms.dtype)
    for m in range(size):
        every[m] = m
    data = zeros((groups, size)), zeros((groups, weights)), full
    vectors = every, zeros((size,)), zeros((size,)), np.empty(size)
    normal = zeros((p, p)), zeros((p,)), np.empty(p, np.int64), np.empty(p, np.bool_)
    return Model(index, form, *data, workspace(index.structure), *vectors, *normal)


@subroutine
def _pull_normally(model: Model, g: int, terms: np.ndarray, values: Lanes) -> None:
    """With P = S^-1, W takes means x to P x, and covariances X to P X P, less half its diagonal.

    X is H + H', where each term goes to the row of H that more terms could go to. The derivatives
    by one parameter then fill few rows, and only those are multiplied.
    """
    statistics, weights = model.tables.structure.statistics, model.weights[g]
    half, means, uses, p = model.half, model.means, model.uses, len(model.uses)
    uses.fill(0)
    for m in terms:
        if statistics[m, 0] == COVARIANCE:
            uses[statistics[m, 1]] += 1
            uses[statistics[m, 2]] += 1
    is_filled = model.is_filled
    is_filled.fill(False)
    clear(means)
    for n, m in enumerate(terms):
        i, j, target, value = statistics[m, 1], statistics[m, 2], means, values[n] * weights[0]
        if statistics[m, 0] == COVARIANCE:
            row, i = (i, j) if uses[i] >= uses[j] else (j, i)
            target, value = half[row], value * (0.5 if row == i else 1.0)
            if not is_filled[row]:
                is_filled[row] = True
                clear(target)
        for b in range(p):
            target[b] += value * weights[1 + p * i + b]
    for m in range(len(statistics)):
        if statistics[m, 0] != COVARIANCE:
            model.pulled[m] = means[statistics[m, 1]]
    for row in range(p):
        for m in range(len(statistics) if is_filled[row] else 0):
            if statistics[m, 0] == COVARIANCE:
                a, b, own = statistics[m, 1], statistics[m, 2], 1 + p * row
                both = weights[own + a] * half[row, b] + weights[own + b] * half[row, a]
                model.pulled[m] += 0.5 * both if a == b else both


@subroutine
def _pull_fully(model: Model, g: int, terms: np.ndarray, values: Lanes) -> None:
    """Lane by lane, but for those that have never had a replication."""
    out, size = model.one_lane, len(model.one_lane)
    for lane in range(WIDTH):
        rep = int(lane_of(model.weights[g, 0], lane)) - 1
        if rep >= 0:
            out.fill(0.0)
            for n, m in enumerate(terms):
                row = model.full[rep, (g * size + m) * size :]
                add_multiple(lane_of(values[n], lane), row, out)
            load_lane(model.pulled, lane, out)


@subroutine
def _pull(model: Model, g: int, terms: np.ndarray, values: Lanes) -> None:
    """Write W x to `pulled`, which holds zeros. x has these `values` at the statistics `terms`."""
    weights, out = model.weights[g], model.pulled
    if model.form == DIAGONAL:
        for n, m in enumerate(terms):
            out[m] += values[n] * weights[m]
    elif model.form == NORMAL:
        _pull_normally(model, g, terms, values)
    else:
        _pull_fully(model, g, terms, values)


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
        model.residuals[m] = work.implied[m] - model.sample[g, m]
    _pull(model, g, model.every, model.residuals)
    value = 0.0
    for m in range(len(pulled)):
        value += model.residuals[m] * pulled[m]
    clear(gradient)
    _add_by_slot(model, entries, len(gradient), gradient)

    clear(pulled)
    for slot in range(len(information)):
        clear(information[slot, : slot + 1])
    for a in range(len(entries)):
        slot, e = entries[a, 0], entries[a, 1]
        first, last = structure.ends[e], structure.ends[e + 1]
        _pull(model, g, structure.terms[first:last], work.derivatives[first:last])
        _add_by_slot(model, entries, slot, information[slot])
        information[slot, slot] += _KNOWN * entries[a, 2]
        if model.form == DIAGONAL:
            for n in range(first, last):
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
