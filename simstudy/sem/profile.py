"""Likelihood-based intervals: the values t of a quantity h that a test of h = t does not reject.

Each limit solves r(t) = z, where r^2 is the rise in chi-square under that constraint. The
constraint's multiplier is dF/dt = r r', which gives Newton's method, kept within a bracket.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from simstudy.core.estimates import Status
from simstudy.core.inference import critical_value
from simstudy.core.sample import Sample
from simstudy.optimiser.constrained import Optimum
from simstudy.sem.constrained import batches, constraints_of, problem_of, quantity_constraint
from simstudy.sem.objective import Objective
from simstudy.sem.slopes import free_parameters
from simstudy.sem.solved import Solved

if TYPE_CHECKING:
    from simstudy.sem.method import SemMethod

_CLOSE = 3e-4  # to z, before a last step of Newton's
_NARROW = 1e-6  # in standard errors: a bracket that has closed
_FAR = 1e5  # in standard errors: a limit beyond that is infinite
_GROWTH = 3
_TRIALS = 80
_ITERATIONS = 200
_STRAIGHT = 0.95  # the cosine between a quantity's gradients at the estimate and at a limit
_AXES = 3  # along which other branches are sought


def likelihood_intervals(
    method: "SemMethod", solved: Solved, sample: Sample, names: Sequence[str], level: float
) -> tuple[np.ndarray, np.ndarray]:
    """The lower and upper limits, each (reps, names).

    A limit is infinite if no value on that side is rejected, and NaN if it was not found. One
    that meets the edge of what the model's constraints allow stops there.
    """
    objective = method.objective(solved, sample)
    assert objective is not None
    limits = np.full((2, len(solved.status), len(names)), np.nan)
    wald, z = solved.estimates(names), critical_value(1 - level)
    reps = np.flatnonzero(solved.status <= Status.IMPROPER)
    for i, name in enumerate(names):
        limits[:, reps, i] = wald.estimate[reps, i]
        if len(reps) and free_parameters(solved.table, (name,)):
            profile = _Profile(objective, solved, name)
            for at in (reps[part] for part in batches(profile.problem, reps)):
                limits[:, at, i] = profile.limits(at, wald.se[at, i], z)
    return limits[0], limits[1]


class _Profile:
    """The fits in which one quantity is held at each replication's `target`."""

    def __init__(self, objective: Objective, solved: Solved, name: str) -> None:
        table, self.theta = solved.table, solved.theta
        held = replace(table, constraints=(*table.constraints, quantity_constraint(name, True)))
        self.constraints, self.target = constraints_of(held), np.zeros(len(self.theta))
        moved = self.constraints._replace(at=self._less_target)
        self.problem = problem_of(objective, table, moved, len(self.theta))
        self.read = np.array(free_parameters(table, (name,)))
        at = [solved.wanted.index(free) for free in self.read]
        self.variances = solved.parts[:, :, at, at][:, 0]

    def _less_target(self, theta: np.ndarray, reps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        values, jacobian = self.constraints.at(theta, reps)
        values[:, -1] -= self.target[reps]
        return values, jacobian

    def fit(self, start: np.ndarray, reps: np.ndarray, target: np.ndarray) -> Optimum:
        self.target[reps] = target
        return self.problem.minimum(start, reps, _ITERATIONS)

    @np.errstate(all="ignore")
    def limits(self, reps: np.ndarray, se: np.ndarray, z: float) -> list[np.ndarray]:
        theta = self.theta[reps]
        best = self.problem.evaluate(theta, reps)
        unit = self.problem.reduced(theta, reps, best).units[:, -1]
        scale = np.where(se > 1e-3 * unit, se, unit)  # at a bound there is no standard error
        return [_Side(self, reps, best.value, sign * scale, z).limit() for sign in (-1, 1)]

    def other_starts(
        self, reps: np.ndarray, reached: np.ndarray, z: float
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Positions in `reps` where the quantity's gradient has turned, and a start for each.

        There the profile may have several branches: a product reaches 0 by either factor. The
        starts lie z standard errors along the parameters whose slopes have changed the most.
        """
        se, columns = np.sqrt(self.variances[reps]), np.isin(self.constraints.read, self.read)
        slopes = [self.constraints.at(x, reps)[1][:, -1] for x in (self.theta[reps], reached)]
        first, last = (each.compress(columns, axis=1) * se for each in slopes)
        lengths = np.sqrt(np.vecdot(first, first) * np.vecdot(last, last))
        if not len(at := np.flatnonzero(np.vecdot(first, last) < _STRAIGHT * lengths)):
            return
        for axis in np.argsort(-np.abs(last - first)[at], kind="stable").T[:_AXES]:
            for step in -z, z:
                start = self.theta[reps[at]]
                start[np.arange(len(at)), self.read[axis]] += step * se[at, axis]
                yield at, start


class _Side:
    """The search for some replications' limits on one side. Distances are in units of `scale`."""

    def __init__(
        self, profile: _Profile, reps: np.ndarray, best: np.ndarray, scale: np.ndarray, z: float
    ) -> None:
        self.profile, self.reps, self.best, self.scale, self.z = profile, reps, best, scale, z
        self.theta = profile.theta[reps]  # where the next fit starts
        self.estimate = profile.constraints.at(self.theta, reps)[0][:, -1]
        self.found = np.full(len(reps), np.nan)
        self.inside, self.outside = np.zeros(len(reps)), np.full(len(reps), np.inf)
        self.is_edge = np.zeros(len(reps), bool)  # whether no parameters give `outside`

    def limit(self) -> np.ndarray:
        at = np.flatnonzero(np.isfinite(self.estimate + self.scale))
        self._search(at, np.full(len(at), self.z))
        for at, start in self.profile.other_starts(self.reps, self.theta.copy(), self.z):
            self._try_branch(at, start)
        limit = self.estimate + self.scale * self.found
        # An edge is usually a round number, such as 0, and a true value may lie exactly on it.
        grid = 10 ** np.floor(-np.log10(4 * _NARROW * np.abs(self.scale)))
        is_at_edge = self.is_edge & (self.outside - self.inside < _NARROW)
        return np.where(is_at_edge, np.rint(limit * grid) / grid + 0, limit)

    def _fit(
        self, at: np.ndarray, start: np.ndarray, distance: np.ndarray
    ) -> tuple[Optimum, np.ndarray]:
        """The fit at this distance from the estimate, and its r."""
        fit = self.profile.fit(start, self.reps[at], self.estimate[at] + self.scale[at] * distance)
        return fit, np.sqrt(2 * np.maximum(fit.discrepancy - self.best[at], 0))

    def _search(self, at: np.ndarray, distance: np.ndarray) -> None:
        for _ in range(_TRIALS):
            if not len(at):
                break
            fit, root = self._fit(at, self.theta[at], distance)
            converged, is_inside = fit.status != Status.NOT_CONVERGED, root < self.z
            self.inside[at[is_inside]] = distance[is_inside]
            self.outside[at[~is_inside]] = distance[~is_inside]
            self.is_edge[at[~is_inside]] = np.isinf(root[~is_inside])
            # A fit far outside may lie on another branch of the profile, so it starts no other.
            is_near = is_inside | (converged & (root < 1.1 * self.z))
            self.theta[at[is_near]] = fit.theta[is_near]

            inside, outside = self.inside[at], self.outside[at]
            newton = distance + (self.z - root) * root / (fit.multipliers[:, -1] * self.scale[at])
            is_found = converged & (np.abs(root - self.z) < _CLOSE) & np.isfinite(newton)
            is_closed, is_far = outside - inside < _NARROW, inside > _FAR
            ends = [is_found, is_closed & self.is_edge[at], is_far]
            self.found[at] = np.select(ends, [newton, inside, np.inf], np.nan)
            goes_on = ~(is_found | is_closed | is_far)
            distance = _safeguarded(np.where(converged, newton, np.nan), inside, outside)
            at, distance = at[goes_on], distance[goes_on]

    def _try_branch(self, at: np.ndarray, start: np.ndarray) -> None:
        """Search on where a fit from `start` is not rejected just beyond the limit so far."""
        beyond = np.where(np.isnan(self.found), self.outside, self.found)[at] + 2 * _NARROW
        at, start, beyond = (array[np.isfinite(beyond)] for array in (at, start, beyond))
        fit, root = self._fit(at, start, beyond)
        is_better = root < self.z - _NARROW
        at = at[is_better]
        self.theta[at], self.outside[at] = fit.theta[is_better], np.inf
        self._search(at, beyond[is_better])


def _safeguarded(newton: np.ndarray, inside: np.ndarray, outside: np.ndarray) -> np.ndarray:
    """Newton's distance if it is within the bracket; else its middle, or a longer one."""
    is_open = np.isinf(outside)
    farthest = np.where(is_open, _GROWTH * inside, outside)
    otherwise = np.where(is_open, farthest, (inside + outside) / 2)
    return np.where((newton > inside) & (newton < farthest), newton, otherwise)
