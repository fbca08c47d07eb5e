"""MLMV's test between nested models: Satorra's (2000), scaled and shifted.

The added statistic is a sum of chi-squares weighted by the roots of (I^-1 - N (N'I N)^-1 N') B.
As in lavaan, N regresses the smaller model's Jacobian on the larger's, unweighted, and B weighs by
the expected information, whichever I is. The regression is by QR, since the moments' units can
differ widely.
"""

from typing import NamedTuple

import numpy as np

from simstudy.core.estimates import Test
from simstudy.sem.bread import assembled, bread_of, own_and_shared
from simstudy.sem.dense import diagonal, symmetric
from simstudy.sem.fit_indices import Misfit, scaled_difference
from simstudy.sem.ml.fit import SolvedML, added_misfit
from simstudy.sem.ml.moment_space import jacobian
from simstudy.sem.ml.optimum import information_at
from simstudy.sem.ml.robust import chain_of, given_slots, satorra_bentler
from simstudy.sem.nesting import Nesting, nested_bread
from simstudy.sem.objective import places_of, slots
from simstudy.sem.table import ParameterTable


class _Model(NamedTuple):
    table: ParameterTable
    theta: np.ndarray
    slopes: np.ndarray  # (reps, groups, moments, slots) the Jacobian
    is_given: np.ndarray  # (groups, slots) the covariates' moments, if they are conditioned on

    @classmethod
    def of(cls, fit: SolvedML, names: tuple[str, ...], are_given: bool) -> "_Model":
        """With the variables in the order of `names`."""
        table, implied = fit.table, fit.table.ram(fit.theta).implied
        basis = np.eye(len(names))[:, [table.layout.index[name] for name in names]]
        slopes = jacobian(table, implied, basis).mT @ chain_of(table, implied, are_given)
        return cls(table, fit.theta, slopes, given_slots(table) & are_given)


@np.errstate(all="ignore")
def shifted_difference(smaller: SolvedML, larger: SolvedML) -> Test:
    robust, table, theta = larger.correction, larger.table, larger.theta
    assert robust is not None
    added, df = added_misfit(smaller, larger), smaller.table.df - table.df
    information = information_at(table, robust.data.cells, theta, robust.observed)
    bread = bread_of(table, theta, information)
    meat = satorra_bentler(table, theta, robust.data, robust.rows, robust.means)[0]
    are_given = set(smaller.table.covariates) == set(table.covariates)
    inner, outer = (_Model.of(fit, table.layout.observed, are_given) for fit in (smaller, larger))
    if inner.table.constraints or table.constraints:  # they may join any parameters
        basis, whole = _free_directions(outer), bread.at(places_of(table, (*range(table.size),)))
        v, b = (basis.mT @ m @ basis for m in (whole, assembled(table, meat.in_slots())))
        q, r = np.linalg.qr(_all_slopes(outer) @ basis)
        nested = _solved(r, q.mT @ _all_slopes(inner) @ _free_directions(inner))
        return scaled_difference(added, df, v, b, nested)
    nesting = _regression(inner, outer)
    change = bread.less(nested_bread(inner.table, inner.is_given, symmetric(information), nesting))
    _, *traces = change.sandwich(meat.in_slots())
    return Misfit.scaled_and_shifted(added, np.full(len(added), float(df)), *traces).test


def _regression(inner: _Model, outer: _Model) -> Nesting:
    """Each group's QR takes out its own parameters. What is left of all gives the shared ones."""
    (own, shared), (reps, groups, moments, size) = own_and_shared(outer.table), outer.slopes.shape
    both = np.zeros((reps, groups, moments + size, size + inner.slopes.shape[3]))
    both[:, :, :moments] = np.concatenate([outer.slopes, inner.slopes], axis=3)
    both[:, :, moments:, :size] = diagonal(outer.is_given)
    r, targets = np.split(np.asarray(np.linalg.qr(both, mode="r"))[:, :, :size], [size], axis=3)

    g, at = np.arange(groups)[:, None], own[:, None] + np.arange(shared)
    is_own, eye = (np.arange(size) < own[:, None])[..., None], np.eye(size)
    held = np.broadcast_to(eye[at].mT, (reps, groups, size, shared))
    local = _solved(np.where(is_own, r, eye), np.concatenate([targets * is_own, held], axis=3))
    left = r[:, g[..., None], at[..., None], at[:, None]]
    q, top = np.linalg.qr(left.reshape(reps, groups * shared, shared))
    pulls = targets[:, g, at].mT @ _solved(top, q.mT).mT.reshape(left.shape)
    return Nesting(local[..., : targets.shape[3]], local[..., targets.shape[3] :], pulls)


def _solved(r: np.ndarray, right: np.ndarray) -> np.ndarray:
    """R^-1 `right` for triangular R, or NaN where that is singular."""
    has_rank = abs(r.diagonal(0, -2, -1)).min(axis=-1, initial=1)[..., None, None] > 0
    r, right = np.where(has_rank, r, np.eye(r.shape[-1])), np.where(has_rank, right, np.nan)
    return np.linalg.solve(r, right)


def _all_slopes(model: _Model) -> np.ndarray:
    """(reps, moments of all groups, free)."""
    slopes = np.zeros((*model.slopes.shape[:3], model.table.size + 1))
    for g, at in enumerate(slots(model.table)):
        slopes[:, g][..., at] = model.slopes[:, g]
    return slopes[..., :-1].reshape(len(slopes), -1, model.table.size)


def _free_directions(model: _Model) -> np.ndarray:
    """(reps, free, directions): an orthonormal basis of the changes that equalities allow."""
    table = model.table
    basis = np.delete(np.eye(table.size), slots(table)[model.is_given], axis=1)[None]
    if not (count := table.equalities):
        return basis
    slopes = table.constraint_values(model.theta)[1][:, table.is_equality] @ basis
    return basis @ np.linalg.qr(slopes.mT, mode="complete")[0][..., count:]
