"""Which of the population's variables each of an analysis model's variables is."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from simstudy.sem.ram import Ram
from simstudy.sem.table import ParameterTable
from simstudy.sem.truth.constraints import constraints

ABSENT = -1


class Measurement(NamedTuple):
    """An analysis model's `=~` lines. Variables are numbered as in its layout."""

    loads: np.ndarray  # (m, m) whether i is written as an indicator of j
    levels: list[list[int]]  # the latent variables of the first order, the second, and so on


@lru_cache(maxsize=64)
def measurement(table: ParameterTable) -> Measurement:
    layout = table.layout
    loads = np.zeros((len(layout.names),) * 2, bool)
    for p in table.parameters[: len(table.positions)]:
        loads[layout.index[p.rhs], layout.index[p.lhs]] |= p.op == "=~"
    levels, waiting = [], [layout.index[name] for name in layout.latent]
    while waiting:
        levels.append([k for k in waiting if not loads[waiting, k].any()] or waiting)
        waiting = [k for k in waiting if k not in levels[-1]]
    return Measurement(loads, levels)


def counterparts(table: ParameterTable, population: Ram, fits: bool) -> np.ndarray:
    """Each variable's index in the population, or ABSENT.

    A latent variable is its namesake, if that affects any of its indicators and, unless the model
    `fits` exactly, is their main cause. The rest are paired by their indicators, if the population
    has just as many to spare.
    """
    at = np.array([population.layout.index.get(name, ABSENT) for name in table.layout.names])
    loads, levels = measurement(table)
    affects = (population.implied.effects != 0).any(axis=0)
    for level in levels:
        namesakes = at.copy()
        for k in level:
            indicators = at[loads[:, k] & (at != ABSENT)]
            is_outweighed = not fits and _is_outweighed(table, population, namesakes, k, indicators)
            if is_outweighed or not affects[indicators, at[k]].any():
                at[k] = ABSENT
        if absent := [k for k in level if at[k] == ABSENT]:
            at[absent] = _renamed(population, at, loads[:, absent], loads[:, level].sum(axis=1) > 0)
    return at


def _is_outweighed(
    table: ParameterTable, population: Ram, at: np.ndarray, k: int, indicators: np.ndarray
) -> bool:
    """Whether free loadings would follow another latent variable, which explains more of them."""
    loads = measurement(table).loads
    if not np.isnan(constraints(table).fixed.paths[:, loads[:, k], k]).any():
        return False
    variances = population.implied.covariances.diagonal(0, 1, 2) + 1e-300
    shares = population.paths[:, indicators] ** 2 / variances[:, indicators, None]
    explained = (shares.sum(axis=1) * variances).sum(axis=0)
    latent = np.arange(len(population.layout.observed), population.layout.constant)
    rivals = np.setdiff1d(latent, at[(loads.T @ loads)[k] | loads[:, k]])
    return bool((explained[rivals] > 1.001 * explained[at[k]]).any())


def _renamed(population: Ram, at: np.ndarray, loads: np.ndarray, items: np.ndarray) -> np.ndarray:
    """For each column of `loads`, a spare latent variable that has no other `items` than those."""
    layout = population.layout
    causes = (population.paths != 0).any(axis=0)[at] & (items & (at != ABSENT))[:, None]
    latent = range(len(layout.observed), layout.constant)
    spare = [j for j in latent if j not in at and causes[loads.any(axis=1), j].any()]
    spare.sort(key=lambda j: -causes[:, j].sum())
    found = np.full(loads.shape[1], ABSENT)
    for k in np.argsort(loads.sum(axis=0), kind="stable"):
        fitting = (j for j in spare if j not in found and (causes[:, j] <= loads[:, k]).all())
        found[k] = next(fitting, ABSENT)
    return found if sorted(found) == sorted(spare) else np.full(len(found), ABSENT)
