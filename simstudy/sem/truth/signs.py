"""The signs of latent variables: those that an analysis model decides, and those it leaves open.

Reflecting a latent variable negates its paths, its mean and its covariances with others. So each
constraint is an equation, modulo 2, in which variables are reflected. A set of reflections is held
as the bits of an integer, one for each group and latent variable.
"""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from simstudy.sem.ram import Ram
from simstudy.sem.syntax import read
from simstudy.sem.table import ParameterTable
from simstudy.sem.truth.algebra import same
from simstudy.sem.truth.constraints import constraints
from simstudy.sem.truth.matching import measurement

_NOT_ZERO = re.compile(r"-?[0.]*[1-9][0-9.]*")


class Reflection(NamedTuple):
    """A change of sign that leaves an analysis model's fit as it is."""

    negated: np.ndarray  # the free parameters that it negates
    loadings: np.ndarray  # the table's rows with its latent variables' loadings of lowest order


def _bits(table: ParameterTable, row: int, shared: bool = False) -> int:
    """The reflections that negate one of the table's rows. If `shared`, groups have the same."""
    group, entry = divmod(int(row), len(table.positions))
    count, bits = len(table.layout.latent), 0
    for k in table.positions[entry, 1:].tolist():
        if 0 <= (k := k - len(table.layout.observed)) < count:
            bits ^= 1 << (k + (0 if shared else group * count))
    return bits


def _equation(table: ParameterTable, row: int, shared: bool = False) -> int:
    """The reflections that change whether a constrained row has the sign that it should."""
    other = _bits(table, constraints(table).first[row], shared) if table.free.flat[row] >= 0 else 0
    return _bits(table, row, shared) ^ other


def _eliminated(equations: Iterable[tuple[int, bool]]) -> dict[int, tuple[int, bool]]:
    """Gaussian elimination: equations by highest bit, less those that contradict earlier ones."""
    pivots: dict[int, tuple[int, bool]] = {}
    for bits, odd in equations:
        while (top := bits.bit_length() - 1) in pivots:
            bits, odd = bits ^ pivots[top][0], odd ^ pivots[top][1]
        if bits:
            pivots[top] = bits, odd
    return pivots


def _substituted(pivots: dict[int, tuple[int, bool]], chosen: int = 0) -> int:
    """The solution in which, of the bits that no equation decides, just the `chosen` are set."""
    for top, (bits, odd) in sorted(pivots.items()):
        chosen |= (((bits & chosen).bit_count() + odd) % 2) << top
    return chosen


def solution(
    table: ParameterTable, rows: np.ndarray, wrong: np.ndarray, shared: bool
) -> np.ndarray:
    """(groups * latent): the reflections that negate the `wrong` ones of some constrained rows."""
    equations = (_equation(table, row, shared) for row in rows)
    bits = _substituted(_eliminated(zip(equations, wrong.tolist(), strict=True)))
    count = len(table.layout.latent) * (1 if shared else table.groups)
    return np.tile([bits >> k & 1 for k in range(count)], table.groups if shared else 1)


@lru_cache(maxsize=64)
def open_signs(table: ParameterTable) -> tuple[Reflection, ...]:
    """A basis of the reflections that keep every constraint, those of lowest order first."""
    is_constrained = constraints(table).is_constrained[: table.free.size]
    rows = np.flatnonzero(is_constrained & (table.fixed.ravel() != 0))
    pivots = _eliminated((_equation(table, row), False) for row in rows.tolist())
    undecided = [k for k in range(table.groups * len(table.layout.latent)) if k not in pivots]
    found = [_reflection(table, _substituted(pivots, 1 << k)) for k in undecided]
    found.sort(key=lambda pair: pair[0])
    return tuple(reflection for _, reflection in found if _keeps_constraints(table, reflection))


def _keeps_constraints(table: ParameterTable, reflection: Reflection) -> bool:
    """Whether it leaves the general constraints as they are, at arbitrary parameters."""
    if not table.constraints:
        return True
    theta = np.tile(np.random.default_rng(0).uniform(0.3, 0.6, table.size), (2, 1))
    theta[1, reflection.negated] *= -1
    before, after = table.constraint_values(theta)[0]
    return bool((same(before, after) | (table.is_equality & same(before, -after))).all())


def may_leave_signs_open(model: str) -> bool:
    """False only if each latent variable has a loading fixed in all groups, and not at 0."""
    loadings = [term for term in read(model).terms if term.op == "=~"]
    first = {term.lhs: term.rhs for term in reversed(loadings)}
    unsigned = {t.lhs for t in loadings if first[t.lhs] == t.rhs and t.modifiers}
    for term in loadings:
        if any(all(map(_NOT_ZERO.fullmatch, modifier)) for modifier in term.modifiers):
            unsigned.discard(term.lhs)
    return bool(unsigned)


def _reflection(table: ParameterTable, bits: int) -> tuple[int, Reflection]:
    """One set of reflections, with the lowest order of its latent variables."""
    count, (loads, levels) = len(table.layout.latent), measurement(table)
    reflected = np.zeros((table.groups, len(loads)), bool)
    flags = [bits >> k & 1 for k in range(table.groups * count)]
    reflected[:, len(table.layout.observed) : -1] = np.reshape(flags, (table.groups, count))
    is_path, row, column = table.positions.T
    negated = (reflected[:, row] ^ reflected[:, column]) & (table.free >= 0)
    order = next(i for i, level in enumerate(levels) if reflected[:, level].any())
    is_loading = (is_path == 1) & loads[row, column] & np.isin(column, levels[order])
    loadings = np.flatnonzero(negated & reflected[:, column] & is_loading)
    return order, Reflection(np.unique(table.free[negated]), loadings)


def orientation_weights(table: ParameterTable, true: Ram) -> np.ndarray:
    """For each row, the w for which w * true * estimate is a product of standardised loadings."""
    if not open_signs(table):
        return np.zeros(0)
    _, row, column = true.positions.T
    variances = true.implied.covariances.diagonal(0, 1, 2)
    indicators = np.where(variances[:, row] > 0, variances[:, row], np.inf)
    return (variances[:, column] / indicators).ravel()


def leading_loadings(table: ParameterTable, true: Ram) -> dict[str, float]:
    """The least standardised first loading of each latent variable that cannot be oriented.

    Those have no fixed loading, and a mean fixed at a value other than 0. Reflecting one would
    move its indicators' intercepts too, so the fit's own choice of sign stands.
    """
    fixed, layout, leads = np.nan_to_num(constraints(table).fixed.paths), table.layout, {}
    for k, name in enumerate(layout.latent, len(layout.observed)):
        if (unsigned := (fixed[:, k, -1] != 0) & ~fixed[:, :, k].any(axis=1)).any():
            i, c = layout.index[table.marker(name)], true.implied.covariances[unsigned]
            if c[:, k, k].all():
                leads[name] = min(true.paths[unsigned, i, k] * np.sqrt(c[:, k, k] / c[:, i, i]))
    return leads


def orienting(table: ParameterTable, theta: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """(reps, free): the signs that turn each replication's loadings towards the true ones.

    `weights` are the true values times their `orientation_weights`, for all or for each.
    """
    signs = np.ones(theta.shape)
    for negated, loadings in open_signs(table):
        free = table.free.ravel()[loadings]
        # NumPy would add a batch of one in another order.
        agreement = sum(
            (theta[:, free] * signs[:, free] * weights[..., loadings]).T, np.zeros(len(theta))
        )
        signs[np.ix_(agreement < 0, negated)] *= -1
    return signs
