"""Satorra's (2000) scaled and shifted test between nested models.

The added statistic is a sum of chi-squares weighted by the roots of (I^-1 - N (N'I N)^-1 N') B,
with the larger model's information I and meat B. As in lavaan, N regresses the smaller model's
derivatives on the larger's, unweighted, each at its own estimates.
"""

from typing import NamedTuple

import numpy as np

from simstudy.core.estimates import Test
from simstudy.sem.bread import assembled, bread_of
from simstudy.sem.dense import diagonal, inverse, symmetric
from simstudy.sem.fit_indices import Misfit, scaled_difference
from simstudy.sem.nesting import Nesting, nested_bread
from simstudy.sem.objective import slots
from simstudy.sem.table import ParameterTable
from simstudy.sem.wls.optimum import evaluate
from simstudy.sem.wls.robust import Robust, dense_jacobian
from simstudy.sem.wls.structure import free_entries, given_entries

Fit = tuple[ParameterTable, np.ndarray]


class _Parts(NamedTuple):
    """Each group's, with the larger model's slots in the rows."""

    information: np.ndarray
    meat: np.ndarray
    gram: np.ndarray  # of the larger model's derivatives
    cross: np.ndarray  # their products with the smaller's


def difference_test(objective: Robust, smaller: Fit, larger: Fit, added: np.ndarray) -> Test:
    """`added` is the difference in 2 F."""
    data, df = objective.of_all, smaller[0].df - larger[0].df
    found = evaluate(larger[0], data, larger[1])
    own = dense_jacobian(larger[0], data.shape, found)
    other = dense_jacobian(smaller[0], data.shape, evaluate(smaller[0], data, smaller[1]))
    meat = objective.meat_at(larger[0], found)
    parts = _Parts(symmetric(found.information), meat, own @ own.mT, own @ other.mT)
    if smaller[0].constraints or larger[0].constraints:
        return scaled_difference(added, df, *_within_equalities(smaller, larger, parts))
    g, e, k = bread_of(*larger, parts.gram + diagonal(_is_given(larger[0])))
    nesting = Nesting(g @ parts.cross, e, parts.cross.mT @ e @ k[:, None])
    nested = nested_bread(smaller[0], _is_given(smaller[0]), parts.information, nesting)
    change = bread_of(*larger, parts.information).less(nested)
    _, *traces = change.sandwich(meat)
    return Misfit.scaled_and_shifted(added, np.full(len(added), float(df)), *traces).test


def _given(table: ParameterTable) -> np.ndarray:
    """The free parameters that are moments of covariates, and change no statistic."""
    given = free_entries(table)[:, given_entries(table)]
    return given[given >= 0]


def _is_given(table: ParameterTable) -> np.ndarray:
    """(groups, slots): where those stand. They get a 1 on the diagonal of what is inverted."""
    return np.isin(slots(table), _given(table))


def _within_equalities(smaller: Fit, larger: Fit, parts: _Parts) -> tuple[np.ndarray, ...]:
    """I^-1, B and N as whole matrices, since constraints may join any parameters."""
    table, basis = larger[0], _basis(*larger)
    information, meat, gram = (basis.mT @ assembled(table, part) @ basis for part in parts[:3])
    cross = basis.mT @ assembled(table, parts.cross, smaller[0]) @ _basis(*smaller)
    return inverse(information), meat, inverse(gram) @ cross


def _basis(table: ParameterTable, theta: np.ndarray) -> np.ndarray:
    """(reps or 1, free, directions): those in which the estimates can move, given equalities."""
    basis = np.delete(np.eye(table.size), _given(table), axis=1)[None]
    if not (count := table.equalities):
        return basis
    slopes = np.nan_to_num(table.constraint_values(theta)[1][:, table.is_equality] @ basis)
    return basis @ np.linalg.qr(slopes.mT, mode="complete")[0][..., count:]
