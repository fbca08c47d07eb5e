"""The marginal likelihood as constraints and score tests read it, and the fit under constraints."""

from dataclasses import dataclass

import numpy as np

from simstudy.core.estimates import Status
from simstudy.sem import constrained
from simstudy.sem.mml.items import Items
from simstudy.sem.mml.patterns import Patterns
from simstudy.sem.mml.quadrature import EDGE_CASES, FINER, GRID_ERROR, integrate, is_affordable
from simstudy.sem.mml.reduction import Form, Reduction, form_of
from simstudy.sem.mml.search import Maximum, diverges
from simstudy.sem.objective import Objective, Slopes
from simstudy.sem.table import ParameterTable


@dataclass(frozen=True)
class Marginal(Objective):
    """Minus the log-likelihood, on each replication's own grid.

    The expected information is a sum over all possible patterns, so the observed one stands in for
    it. The scores' products would make score tests reject too often in small samples.
    """

    patterns: Patterns
    is_logit: bool
    grids: np.ndarray

    @np.errstate(all="ignore")
    def at(
        self, table: ParameterTable, theta: np.ndarray, reps: np.ndarray, observed: bool = False
    ) -> Slopes:
        at, grids = Reduction(form_of(table, self.is_logit), theta), self.grids[reps]
        items = at.form.items
        is_usable = at.is_feasible & is_affordable(items.dimensions, grids)
        found = integrate(items, self.patterns.of(reps), at.reduced, grids, only=is_usable)
        if observed:
            information = at.information(found.information) + at.curvature(found.gradient)
        else:
            reduced = np.where(is_usable[:, None, None], at.reduced, 1)
            information = at.information(_semidefinite(items, reduced, found.information))
        value = np.where(is_usable, found.value.sum(axis=1), np.inf)
        return Slopes(value, at.gradient(found.gradient), information)


def _semidefinite(items: Items, reduced: np.ndarray, information: np.ndarray) -> np.ndarray:
    """With its eigenvalues made positive, but 0 along a rotation of z, which changes nothing."""
    if items.dimensions == 2:
        turn = np.zeros((*reduced.shape, 1))
        turn[:, :, items.slopes, 0] = reduced[:, :, items.slopes[:, ::-1]] * [-1, 1]
        across = np.eye(reduced.shape[2]) - turn * turn.mT / (turn.mT @ turn)
        information = across @ information @ across
    values, vectors = np.linalg.eigh(information)
    return vectors * np.abs(values)[..., None, :] @ vectors.mT


@np.errstate(all="ignore")
def maximise_within(
    form: Form, patterns: Patterns, out: Maximum, wanted: tuple[int, ...], max_iterations: int
) -> Maximum:
    """`search.maximise` for a table with constraints. A finer grid confirms only its value."""
    items, live = form.items, np.flatnonzero(out.status == Status.NOT_CONVERGED)
    out.grids[:] += FINER
    while len(live := live[is_affordable(items.dimensions, out.grids[live] + FINER)]):
        objective = Marginal(patterns.of(live), items.is_logit, out.grids[live])
        fit = constrained.minimum(objective, form.table, out.theta[live], wanted, max_iterations)
        out.theta[live], reduced = fit.theta, Reduction(form, fit.theta).reduced
        status = np.where(diverges(items, reduced), Status.SEPARATED, fit.status)
        is_found = status == Status.OK
        finer = out.grids[live] + FINER
        check = integrate(items, objective.patterns, reduced, finer, False, only=is_found)
        loglik, is_narrow = -check.value.sum(axis=1), check.edge.sum(axis=1) > EDGE_CASES
        again = is_found & (is_narrow | (np.abs(loglik + fit.discrepancy) > GRID_ERROR / 10))
        out.status[live[~again]] = status[~again]
        done = is_found & ~again
        out.loglik[live[done]], out.covariance[live[done]] = loglik[done], fit.covariance[done]
        finer[:, 1] += is_narrow
        live = live[again]
        out.grids[live] = finer[again]
    return out
