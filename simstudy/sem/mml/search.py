"""Maximise the marginal likelihood of a batch by Newton's method, and check its quadrature.

A maximum counts only if a finer grid confirms it. Otherwise the search goes on with that grid.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from simstudy.core.estimates import Status
from simstudy.optimiser import SHORTEST_STEP
from simstudy.sem.mml.items import LOGIT_SCALE, Items
from simstudy.sem.mml.likelihood import Likelihood
from simstudy.sem.mml.patterns import Patterns
from simstudy.sem.mml.quadrature import (
    EDGE_CASES,
    FINER,
    FIRST_REACH,
    GRID_ERROR,
    integrate,
    is_affordable,
    level_for,
)
from simstudy.sem.mml.reduction import Form, Reduction

STEEPEST = 25.0
"""A slope diverges above this many logits per standard deviation: a loading of .997."""

_TOLERANCE = 1e-3  # for g' H^-1 g: within 0.03 standard errors, two steps before the end
_SLOW_TOLERANCE = 1e-6  # for steps that are damped or at the wall, and so converge only linearly
_NEAR = 0.05
_LAST_CHANGE = 0.01  # in a reduced parameter, since a diverging one also has a small gradient
_GRID_STEP = 0.003  # how far the finer grid may move the estimates, in standard errors
_DAMPINGS = 4.0 ** np.arange(-3, 7)


class Maximum(NamedTuple):
    theta: np.ndarray  # (reps, free)
    loglik: np.ndarray  # (reps,)
    covariance: np.ndarray  # (reps, wanted, wanted) the inverse of the observed information
    status: np.ndarray  # (reps,)
    grids: np.ndarray  # (reps, 2) the level and the reach

    @classmethod
    @np.errstate(all="ignore")
    def starting_at(cls, start: Reduction, status: np.ndarray, wanted: int) -> "Maximum":
        """Replications whose data are OK have yet to converge. The others keep their `status`."""
        reps, reduced = len(status), np.where(np.isfinite(start.reduced), start.reduced, 0)
        grids = np.column_stack([level_for(start.form.items, reduced), np.full(reps, FIRST_REACH)])
        status = np.where(status == Status.OK, Status.NOT_CONVERGED, status).astype(np.int8)
        blanks = np.full(reps, np.nan), np.full((reps, wanted, wanted), np.nan)
        return cls(start.theta.copy(), *blanks, status, grids)


def steepness(items: Items, reduced: np.ndarray) -> np.ndarray:
    """(reps, groups, items): each one's slope along its steepest direction, in logits."""
    return np.linalg.norm(reduced[..., items.slopes], axis=3) * (LOGIT_SCALE / items.scale)


def diverges(items: Items, reduced: np.ndarray) -> np.ndarray:
    return steepness(items, reduced).max(axis=(1, 2)) > STEEPEST


@np.errstate(all="ignore")
def maximise(
    form: Form, patterns: Patterns, out: Maximum, wanted: tuple[int, ...], max_iterations: int
) -> Maximum:
    """Fit the replications of `out` that have yet to converge, in place."""
    reps, first = len(out.theta), Reduction(form, out.theta)
    search = _Search(
        form,
        patterns,
        wanted,
        out,
        step=np.zeros(out.theta.shape),
        best=np.full(reps, np.inf),
        length=np.zeros(reps),
        multipliers=np.zeros(first.reduced.shape),
        is_near=np.zeros(reps, bool),
        at_wall=np.zeros(reps, bool),
    )
    live = np.flatnonzero((out.status == Status.NOT_CONVERGED) & first.is_feasible)
    for _ in range(max_iterations + 1):
        live = live[is_affordable(form.items.dimensions, out.grids[live] + FINER)]
        if not len(live):
            break
        live = search.iterate(live)
    return out


@dataclass(frozen=True)
class _Search:
    """Arrays are for the whole batch. Methods take the numbers of the replications to work on."""

    form: Form
    patterns: Patterns
    wanted: tuple[int, ...]
    out: Maximum  # its `theta` is the last point that was accepted
    step: np.ndarray  # Newton's, from there
    best: np.ndarray  # minus the log-likelihood there
    length: np.ndarray  # the share of the step to try next
    multipliers: np.ndarray  # the reduced gradient that is expected after the step
    is_near: np.ndarray  # whether that step is a small part of a standard error
    at_wall: np.ndarray  # whether a step has led to a negative variance, or a correlation above 1

    def iterate(self, live: np.ndarray) -> np.ndarray:
        """Try each one's next point. Returns those that go on."""
        items, out, at = self.form.items, self.out, self._trial(live)
        found = integrate(items, self.patterns.of(live), at.reduced, out.grids[live])
        value = found.value.sum(axis=1)
        accepted = value <= self.best[live] + 1e-9 + 1e-11 * np.abs(value)
        is_near = self.is_near[live, None, None]
        multipliers = np.where(is_near, found.gradient, self.multipliers[live])
        gradient, hessian = self._derivatives(live, at, found, multipliers)
        step, decrement, is_damped = self._descent(at, found, gradient, hessian, accepted)
        change = self._advance(live, at, found, step, accepted)
        self.best[live[accepted]] = value[accepted]
        self.is_near[live[accepted]] = decrement[accepted] < _NEAR

        diverged = accepted & diverges(items, at.reduced)
        tolerance = np.where(self.at_wall[live] | is_damped, _SLOW_TOLERANCE, _TOLERANCE)
        settled = accepted & (decrement < tolerance) & (change < _LAST_CHANGE)
        stuck = ~(self.length[live] >= SHORTEST_STEP)
        needed = self._needed_grids(live, at, found, decrement)
        regrids = accepted & ~diverged & (needed != out.grids[live]).any(axis=1)
        self._regrid(live[regrids], needed[regrids])

        settled &= ~diverged & ~regrids
        out.status[live[diverged]] = Status.SEPARATED
        out.status[live[settled & is_damped]] = Status.SINGULAR
        ended = diverged | settled | (stuck & ~regrids)
        if (done := settled & ~is_damped).any():
            ended[done] = self._confirm(live[done], (value - decrement / 2)[done])
        return live[~ended]

    def _advance(
        self,
        live: np.ndarray,
        at: Reduction,
        found: Likelihood,
        step: np.ndarray,
        accepted: np.ndarray,
    ) -> np.ndarray:
        """Keep the accepted points with their steps, and halve the others' last steps.

        Returns each step's largest relative change of a reduced parameter. It is cut to at most 1.
        """
        moves, moved = at.change(step), live[accepted]
        expected = found.gradient + (found.information @ moves[..., None])[..., 0]
        self.out.theta[moved], self.step[moved] = at.theta[accepted], np.nan_to_num(step[accepted])
        self.multipliers[moved] = expected[accepted]
        change = (np.abs(moves) / (1 + np.abs(at.reduced) / 2)).max(axis=(1, 2))
        self.length[live] = np.where(accepted, np.minimum(1, 1 / change), self.length[live] / 2)
        return change

    def _derivatives(
        self, reps: np.ndarray, at: Reduction, found: Likelihood, multipliers: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The gradient and the Hessian by slot, which is exact if `multipliers` is the gradient.

        Far from the maximum, the exact Hessian bends with every product of a loading and a standard
        deviation. The gradient that the last step should have left avoids that, as in sequential
        quadratic programming, and saves half of the steps.
        """
        gradient = at.gradient(found.gradient)
        hessian = at.information(found.information) + at.curvature(multipliers)
        if (at_wall := self.at_wall[reps]).any():
            first, second = at.barrier(found.gradient)
            gradient[at_wall] += first[at_wall]
            hessian[at_wall] += second[at_wall]
        return gradient, hessian

    def _needed_grids(
        self, live: np.ndarray, at: Reduction, found: Likelihood, decrement: np.ndarray
    ) -> np.ndarray:
        """Finer where slopes have outgrown the grid, and wider where cases reach its edge."""
        grids, level = self.out.grids[live], level_for(self.form.items, at.reduced)
        grids[:, 0] = np.where(level > grids[:, 0] + 1, level, grids[:, 0])
        grids[:, 1] += (found.edge.sum(axis=1) > EDGE_CASES) & (decrement < 10)
        return grids

    def _trial(self, live: np.ndarray) -> Reduction:
        """The next points, with each step halved until it stays in the parameter space."""
        while True:
            theta = self.out.theta[live] + self.length[live, None] * self.step[live]
            if (near := self.at_wall[live] & (self.length[live] > 0)).any():
                here = Reduction(self.form, self.out.theta[live[near]])
                theta[near] = here.kept_from_wall(theta[near])
            at = Reduction(self.form, theta)
            if (is_feasible := at.is_feasible).all():
                return at
            self.at_wall[live[~at.is_definite]] = True
            self.length[live[~is_feasible]] /= 2

    def _descent(
        self,
        at: Reduction,
        found: Likelihood,
        gradient: np.ndarray,
        hessian: np.ndarray,
        accepted: np.ndarray,
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Newton's step, g' H^-1 g, and whether H had to be made definite first.

        For that it gains a multiple of the scores' products, with a ridge for small groups.
        """
        answer = self.form.newton(gradient, hessian)
        left = np.flatnonzero(answer.singular & accepted)
        if len(left):
            products = found.products[left]
            products *= 1 + 0.02 * np.eye(products.shape[-1])
            metric = Reduction(self.form, at.theta[left]).information(products)
            for damping in _DAMPINGS:
                # Twice what makes it definite, which alone could give a step of any length.
                trying = hessian[left] + damping * metric
                is_singular = self.form.newton(gradient[left], trying).singular
                answer.step[left] = self.form.newton(gradient[left], trying + damping * metric).step
                left, metric = left[is_singular], metric[is_singular]
                if not len(left):
                    break
            answer.step[left] = 0  # the data say nothing of some parameter
        return answer.step, -np.vecdot(answer.gradient, answer.step), answer.singular

    def _regrid(self, reps: np.ndarray, grids: np.ndarray) -> None:
        """Evaluate the same points again on these grids."""
        self.out.grids[reps], self.best[reps], self.length[reps] = grids, np.inf, 0

    def _confirm(self, reps: np.ndarray, value: np.ndarray) -> np.ndarray:
        """Take the last step on a finer grid. Finish those that it confirms, and tell which."""
        out, at, finer = self.out, self._trial(reps), self.out.grids[reps] + FINER
        found = integrate(self.form.items, self.patterns.of(reps), at.reduced, finer)
        gradient, hessian = self._derivatives(reps, at, found, found.gradient)
        answer, precise = self.form.newton(gradient, hessian), found.value.sum(axis=1)
        out.theta[reps], self.step[reps] = at.theta, np.nan_to_num(answer.step)
        out.theta[reps] = self._trial(reps).theta
        agrees = np.abs(precise - value) < GRID_ERROR
        agrees &= -np.vecdot(answer.gradient, answer.step) < _GRID_STEP**2
        self._regrid(reps[~agrees], finer[~agrees])

        pinned = at.vanishing
        unknown = np.where(pinned[:, list(self.wanted)], np.nan, 0)
        covariance = self.form.inverse(hessian).inverse(self.wanted) if self.wanted else 0
        covariance = covariance + unknown[:, None] + unknown[:, :, None]
        done = reps[agrees]
        out.loglik[done], out.covariance[done] = -precise[agrees], covariance[agrees]
        faults = [answer.singular, pinned.any(axis=1)]
        out.status[done] = np.select(faults, [Status.SINGULAR, Status.IMPROPER], Status.OK)[agrees]
        return agrees
