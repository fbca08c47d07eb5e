"""Find the linear mixes of the population's latent variables that an analysis model means.

With f = V f', the loadings L become L V. So column k of V is, up to its length, the v for which
L v has the loadings that the analysis fixes for its k-th latent variable, zeros included. Time
that is recoded in a growth model is the usual case. `anchors` finds the lengths afterwards.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from simstudy.sem.ram import Ram
from simstudy.sem.table import ParameterTable
from simstudy.sem.truth.algebra import TOLERANCE, agree, null_space, product, rank
from simstudy.sem.truth.constraints import constraints
from simstudy.sem.truth.matching import ABSENT, measurement


class _Block(NamedTuple):
    """One group's latent variables of one order (the columns), and their indicators (the rows)."""

    loadings: np.ndarray  # the population's
    fixed: np.ndarray  # the analysis's; NaN where free
    fitted: np.ndarray  # those of an exact fit to the population; NaN without one
    shares: np.ndarray  # (k, k) whether the analysis gives two of them an indicator in common
    oblique: np.ndarray  # (k, k) whether two covary that the analysis keeps unrelated
    omitted: np.ndarray  # the loadings of the latent variables that the analysis lacks


def mixed(
    table: ParameterTable, population: Ram, at: np.ndarray, exact_fit: Ram, each_group: bool
) -> tuple[Ram, list[int]]:
    """The population in the analysis's mixes, and the latent variables whose mix is unclear.

    The reference group's mix holds for all, unless `each_group` may have a further one.
    """
    unclear: list[int] = []
    for level in measurement(table).levels if len(population.layout.latent) > 1 else ():
        if not (level := [k for k in level if at[k] != ABSENT]):
            continue
        for groups in ([0], range(table.groups)) if each_group else ([0],):
            mixes = [_mix(_block(table, population, at, exact_fit, level, g)) for g in groups]
            if any(mix is None for mix in mixes):
                unclear += level
                break
            population = _transformed(population, at[level], np.array(mixes))
    return population, unclear


def _block(
    table: ParameterTable, population: Ram, at: np.ndarray, exact_fit: Ram, level: list[int], g: int
) -> _Block:
    loads, layout = measurement(table).loads[:, level], population.layout
    rows = np.setdiff1d(np.flatnonzero(loads.any(axis=1) & (at != ABSENT)), level)
    cells, within = np.ix_(rows, np.array(level)), np.ix_(level, level)
    paths, residuals = table.pattern
    related = (paths | paths.T | residuals)[within]
    covaries = population.residuals[g] != 0
    covaries = (covaries | (population.paths[g] != 0))[np.ix_(at[level], at[level])]
    others = np.setdiff1d(range(len(layout.observed), layout.constant), at)
    omitted = population.paths[g][np.ix_(at[rows], others)]
    return _Block(
        population.paths[g][np.ix_(at[rows], at[level])],
        constraints(table).fixed.paths[g][cells],
        exact_fit.paths[g][cells],
        (loads.T @ loads) & ~np.eye(len(level), dtype=bool),
        (covaries | covaries.T) & ~related,
        omitted[:, omitted.any(axis=0)],
    )


def _mix(block: _Block) -> np.ndarray | None:
    """V, or None if it cannot be told."""
    identity = np.eye(len(block.shares))
    lengths = np.linalg.norm(block.loadings, axis=0)
    unit = block.loadings / np.where(lengths, lengths, 1)
    if rank(unit) < len(identity):
        return None if block.shares.any() else identity
    for other in block.omitted.T:  # it could be part of these, or else a source of bias
        if rank(np.c_[unit, other / np.linalg.norm(other)]) == len(identity):
            return None
    if len(identity) == 1:
        return identity
    columns = [_column(block, unit, k) for k in range(len(identity))]
    if any(column is None for column in columns):
        return None
    mix = np.array(columns).T
    mix[abs(mix) < 10 * TOLERANCE] = 0
    if rank(mix) < len(mix) or (block.omitted.size and (mix * (1 - identity)).any()):
        return None
    mix /= lengths[:, None]
    return mix / np.where(mix.diagonal(), mix.diagonal(), 1)


def _column(block: _Block, unit: np.ndarray, k: int) -> np.ndarray | None:
    """The direction of V's column k, for the loadings `unit`, whose columns have length 1."""
    own = np.eye(unit.shape[1])[k]
    directions = _directions(unit, block.fixed[:, k])
    is_own = np.linalg.norm(own @ directions) > 1 - TOLERANCE**1.5
    if directions.shape[1] == 0:  # no mix has these loadings: the model is misspecified
        return own if _is_confirmed(block, unit, k) else None
    if directions.shape[1] == 1:
        return None if not is_own and _is_coincidence(block, unit, k) else directions[:, 0]
    # The fixed loadings leave a rotation open, which the model's other constraints decide.
    fitted = _directions(unit, block.fitted[:, k])
    if fitted.shape[1] == 1:
        return fitted[:, 0]
    return own if is_own and not block.oblique[k].any() else None


def _directions(loadings: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """A basis of the v for which L v is proportional to the targets that are not NaN."""
    known = ~np.isnan(targets)
    loadings, t = loadings[known], targets[known]
    return null_space(loadings - np.outer(t, t @ loadings) / (t @ t or 1))


def _is_confirmed(block: _Block, unit: np.ndarray, k: int) -> bool:
    """Whether the fixed loadings that hold rule out a mix with those that share indicators."""
    holding = unit[agree(block.loadings[:, k], block.fixed[:, k])]
    sharing = np.flatnonzero(block.shares[k])
    return rank(holding[:, [k, *sharing]]) - rank(holding[:, [k]]) == len(sharing)


def _is_coincidence(block: _Block, unit: np.ndarray, k: int) -> bool:
    """Whether a mix absorbs omitted cross-loadings only because the items are all alike."""
    omitted = unit[(block.fixed[:, k] == 0) & (unit[:, k] != 0)]
    distinct = np.unique(omitted.round(9), axis=0)
    return not block.shares[k].any() and len(distinct) <= rank(distinct)


def _transformed(population: Ram, latent: np.ndarray, mixes: np.ndarray) -> Ram:
    """With z = V z', A becomes V^-1 A V and S becomes V^-1 S V^-1'."""
    if (mixes == np.eye(len(latent))).all():
        return population
    v = np.tile(np.eye(len(population.layout.names)), (len(mixes), 1, 1))
    v[:, latent[:, None], latent] = mixes
    inverse = np.linalg.inv(v)
    inverse[abs(inverse) < TOLERANCE**1.5 * abs(inverse).max(axis=2, keepdims=True)] = 0
    return replace(
        population,
        paths=product(inverse, product(population.paths, v)),
        residuals=product(inverse, product(population.residuals, inverse.mT)),
    )
