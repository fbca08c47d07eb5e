"""Likelihood-based intervals: the values t of a quantity h that a test of h = t does not reject.

Each limit solves r(t) = z, where r^2 is the rise in chi-square under that constraint. The
constraint's multiplier is dF/dt = r r', which gives Newton's method, kept within a bracket.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from simstudy.core.estimates import Status
from simstudy.core.inference import critical_value
from simstudy.core.sample import Sample
from simstudy.optimiser.constrained import Problem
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
                for side, sign in enumerate((-1, 1)):
                    limits[side, at, i] = profile.limit(at, wald.se[at, i], sign * z)
    return limits[0], limits[1]


class _Profile:
    """The fits in which one quantity is held at each replication's `target`."""

    def __init__(self, objective: Objective, solved: Solved, name: str) -> None:
        table, self.theta = solved.table, solved.theta
        held = replace(table, constraints=(*table.constraints, quantity_constraint(name, True)))
        self.constraints, self.target = constraints_of(held), np.zeros(len(self.theta))
        moved = self.constraints._replace(at=self._less_target)
        self.problem: Problem = problem_of(objective, table, moved, len(self.theta))

    def _less_target(self, theta: np.ndarray, reps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        values, jacobian = self.constraints.at(theta, reps)
        values[:, -1] -= self.target[reps]
        return values, jacobian

    @np.errstate(all="ignore")
    def limit(self, reps: np.ndarray, se: np.ndarray, z: float) -> np.ndarray:
        """On the side of z's sign. Distances from the estimate are in standard errors."""
        theta = self.theta[reps]
        estimate, best = (
            self.constraints.at(theta, reps)[0][:, -1],
            self.problem.evaluate(theta, reps),
        )
        unit = self.problem.reduced(theta, reps, best).units[:, -1]
        scale = np.sign(z) * np.where(se > 1e-3 * unit, se, unit)  # at a bound there is none
        z, at = abs(z), np.flatnonzero(np.isfinite(estimate + scale))
        found, distance = np.full(len(reps), np.nan), np.full(len(reps), z)
        inside, outside = np.zeros(len(reps)), np.full(len(reps), np.inf)
        is_edge = np.zeros(len(reps), bool)  # whether no parameters give the value at `outside`
        for _ in range(_TRIALS):
            if not len(at):
                break
            self.target[reps[at]] = estimate[at] + scale[at] * distance[at]
            fit = self.problem.minimum(theta[at], reps[at], _ITERATIONS)
            root = np.sqrt(2 * np.maximum(fit.discrepancy - best.value[at], 0))
            converged, is_inside = fit.status != Status.NOT_CONVERGED, root < z
            inside[at[is_inside]] = distance[at[is_inside]]
            outside[at[~is_inside]] = distance[at[~is_inside]]
            is_edge[at[~is_inside]] = np.isinf(root[~is_inside])
            # A fit far outside may lie on another branch of the profile, so it starts no other.
            is_near = is_inside | (converged & (root < 1.1 * z))
            theta[at[is_near]] = fit.theta[is_near]

            newton = distance[at] + (z - root) * root / (fit.multipliers[:, -1] * scale[at])
            distance[at] = _safeguarded(
                np.where(converged, newton, np.nan), inside[at], outside[at]
            )
            is_found = converged & (np.abs(root - z) < _CLOSE) & np.isfinite(newton)
            is_closed, is_far = outside[at] - inside[at] < _NARROW, inside[at] > _FAR
            ends = [is_found, is_closed & is_edge[at], is_far]
            found[at] = np.select(ends, [newton, inside[at], np.inf], np.nan)
            at = at[~(is_found | is_closed | is_far)]
        limit = estimate + scale * found
        # An edge is usually a round number, such as 0, and a true value may lie exactly on it.
        grid = 10 ** np.floor(-np.log10(4 * _NARROW * np.abs(scale)))
        return np.where(
            is_edge & (outside - inside < _NARROW), np.rint(limit * grid) / grid + 0, limit
        )


def _safeguarded(newton: np.ndarray, inside: np.ndarray, outside: np.ndarray) -> np.ndarray:
    """Newton's distance if it is within the bracket; else its middle, or a longer one."""
    is_open = np.isinf(outside)
    farthest = np.where(is_open, _GROWTH * inside, outside)
    otherwise = np.where(is_open, farthest, (inside + outside) / 2)
    return np.where((newton > inside) & (newton < farthest), newton, otherwise)
