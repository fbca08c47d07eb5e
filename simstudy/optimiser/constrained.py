"""Minimise any discrepancy under equalities and inequalities, for a whole batch.

This is Fisher scoring on a feasible path. Each step solves a quadratic program, and is then
brought back to the constraints, so that F alone judges it. Replications may differ in which
constraints apply, and in which slots are tied.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np

from simstudy.core.estimates import Status
from simstudy.kernels.lanes import flat
from simstudy.optimiser import SHORTEST_STEP, TOLERANCE, Slopes, advance, is_no_higher
from simstudy.optimiser.program import Answer, Partition, Program
from simstudy.optimiser.quadratic import solve
from simstudy.optimiser.reduced import Reduced

_FEASIBLE = 1e-10  # in standard errors
_ROUNDING = 1e-13  # of the terms of a constraint
_BINDING = 1e-6  # in standard errors: an inequality this close to 0 holds as an equality
_PROJECTIONS = 12
_APPROACHES = 100

_T = TypeVar("_T", "_Point", Answer)


def binds(values: np.ndarray, units: np.ndarray, terms: np.ndarray) -> np.ndarray:
    """Whether inequalities hold as equalities, given their standard errors and terms' size."""
    return values <= _BINDING * units + _ROUNDING * terms


class Constraints(NamedTuple):
    """Functions of the parameters that must be 0, or else at least 0.

    `at(theta, reps)` gives their values (len(reps), constraints), and their derivatives
    (len(reps) or 1, constraints, read) by the parameters that they `read`.
    """

    at: Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]
    read: np.ndarray
    is_equality: np.ndarray

    @classmethod
    def none(cls) -> "Constraints":
        def at(theta: np.ndarray, _reps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            return np.zeros((len(theta), 0)), np.zeros((1, 0, 0))

        return cls(at, np.arange(0), np.zeros(0, bool))

    def for_all(self, reps: int) -> np.ndarray:
        """As `Problem.applies`: each of `reps` replications has every constraint."""
        return np.ones((reps, len(self.is_equality)), bool)


class Optimum(NamedTuple):
    theta: np.ndarray  # (reps, parameters)
    discrepancy: np.ndarray  # (reps,)
    status: np.ndarray  # (reps,)
    multipliers: np.ndarray  # (reps, constraints) as in `quadratic.Answer`; 0 where inactive


class _Point(NamedTuple):
    """The constraints at some replications' parameters."""

    values: np.ndarray
    jacobian: np.ndarray
    rounding: np.ndarray  # (reps, constraints) how far from 0 a value may be for that alone


@dataclass(frozen=True)
class Problem:
    """Methods take `reps`, the numbers of the replications that their arrays are for."""

    evaluate: Callable[[np.ndarray, np.ndarray], Slopes]  # at theta, for reps
    partition: Partition
    constraints: Constraints
    applies: np.ndarray  # (all replications, constraints)
    loose: np.ndarray | None = None  # (all replications, groups, slots) as in `Program`

    @np.errstate(all="ignore")
    def minimum(
        self, start: np.ndarray, reps: np.ndarray, max_iterations: int, tolerance: float = TOLERANCE
    ) -> Optimum:
        """Iterate from `start`, which need not be feasible, until d'H d is below `tolerance`."""
        status, shape = np.full(len(reps), Status.NOT_CONVERGED, np.int8), self.applies[reps].shape
        found = Optimum(start.copy(), np.full(len(reps), np.inf), status, np.zeros(shape))
        at, search = self._first(start, reps)
        for iteration in range(max_iterations + 1):
            if iteration:
                search.evaluate(self, reps[at])
            converged = search.move(tolerance)
            ended = converged | (search.length < SHORTEST_STEP) | (iteration == max_iterations)
            ending = np.where(search.answer.singular, Status.SINGULAR, Status.OK)
            results = (
                search.iterates[:, 0],
                search.best,
                np.where(converged, ending, Status.NOT_CONVERGED),
                search.answer.multipliers,
            )
            for whole, part in zip(found, results, strict=True):
                whole[at[ended]] = part[ended]
            if ended.all():
                break
            at = at[~ended]
            search.keep(~ended)
        return found

    def reduced(
        self, theta: np.ndarray, reps: np.ndarray, slopes: Slopes, meat: np.ndarray | None = None
    ) -> Reduced:
        """At a minimum. Inequalities that bind are held as equalities, and the rest ignored."""
        point, applies = self.point(theta, reps), self.applies[reps]
        program = self.program(slopes, point, reps)._replace(values=np.zeros(applies.shape))
        if not self.constraints.is_equality.all():
            units = solve(self.partition, program._replace(applies=applies & False), applies).units
            is_binding = binds(point.values, units, point.rounding / _ROUNDING)
            program = program._replace(
                is_equality=np.ones(applies.shape[1], bool),
                applies=applies & (is_binding | self.constraints.is_equality),
            )
        return Reduced.of(self.partition, program, meat)

    def point(self, theta: np.ndarray, reps: np.ndarray) -> _Point:
        values, jacobian = self.constraints.at(theta, reps)
        terms = np.abs(jacobian) @ np.abs(theta.take(self.constraints.read, 1))[..., None]
        return _Point(values, jacobian, _ROUNDING * terms[..., 0])

    def program(self, slopes: Slopes, point: _Point, reps: np.ndarray) -> Program:
        loose = None if self.loose is None else self.loose[reps]
        is_equality = self.constraints.is_equality
        return Program(*slopes[1:], *point[:2], is_equality, self.applies[reps], loose)

    def violation(self, point: _Point, reps: np.ndarray, units: np.ndarray) -> np.ndarray:
        """(reps,): the sum of squares in `units`. It is 0 if feasible, and NaN if undefined."""
        misses = np.where(self.constraints.is_equality, np.abs(point.values), -point.values)
        is_met = ~self.applies[reps] | (misses <= _FEASIBLE * units + point.rounding)
        shares = np.where(is_met, 0, misses / units)
        return np.vecdot(shares, shares)

    def projection(self, point: _Point, reps: np.ndarray, metric: np.ndarray) -> np.ndarray:
        """The shortest step, as the information `metric` measures it, to the linearised set."""
        slopes = Slopes(np.zeros(len(reps)), np.zeros(metric.shape[:-1]), metric)
        program = self.program(slopes, point, reps)
        return solve(self.partition, program, point.values <= 0).step

    def restore(
        self, theta: np.ndarray, reps: np.ndarray, metric: np.ndarray, units: np.ndarray
    ) -> np.ndarray:
        """Bring `theta` back to the constraints in place, and tell where that has succeeded."""
        at, is_feasible = np.arange(len(reps)), np.zeros(len(reps), bool)
        for _ in range(_PROJECTIONS):
            point = self.point(theta[at], reps[at])
            violation = self.violation(point, reps[at], units[at])
            is_feasible[at[violation == 0]] = True
            if not (violation > 0).any():
                break
            at, point = at[violation > 0], _part(point, violation > 0)
            theta[at] += self.projection(point, reps[at], metric[at])
        return is_feasible

    def _first(self, start: np.ndarray, reps: np.ndarray) -> tuple[np.ndarray, "_Search"]:
        """The search from a feasible point near `start`, and where in `reps` one was found."""
        search = _Search(self, start, reps)
        is_feasible = self.violation(search.first_point, reps, search.units) == 0
        if (far := ~is_feasible).any():
            start = start.copy()
            start[far], is_feasible[far] = self.approached(start[far], reps[far], search.units[far])
            search = _Search(self, start, reps)
        is_ready = is_feasible & np.isfinite(search.value)
        if not is_ready.all():
            search.keep(is_ready)
            search.answer = _part(search.answer, is_ready)
        return np.flatnonzero(is_ready), search

    def approached(
        self, theta: np.ndarray, reps: np.ndarray, units: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Newton's method on the constraints, with steps halved to stay in the domain of F.

        Returns the points reached, and whether they are feasible.
        """
        theta = theta.copy()
        at, step = np.arange(len(reps)), np.zeros_like(theta)
        length, least = np.ones(len(reps)), np.full(len(reps), np.inf)
        for _ in range(_APPROACHES):
            trial = theta[at] + length[at, None] * step[at]
            slopes, point = self.evaluate(trial, reps[at]), self.point(trial, reps[at])
            violation = self.violation(point, reps[at], units[at])
            better = np.isfinite(slopes.value) & (violation < least[at])
            moved = at[better]
            length[at] = np.where(better, 1, length[at] / 2)
            theta[moved], least[moved] = trial[better], violation[better]
            step[moved] = self.projection(point, reps[at], slopes.information)[better]
            if not len(at := at[(least[at] > 0) & (length[at] >= SHORTEST_STEP)]):
                break
        return theta, least == 0


class _Search:
    """The replications that are still iterating. `iterates` are those of `optimiser.advance`."""

    value: np.ndarray  # F at the point on trial
    answer: Answer  # and the step from there
    is_settled: np.ndarray  # whether the constraints that are active in that step bind already

    def __init__(self, problem: Problem, start: np.ndarray, reps: np.ndarray) -> None:
        slopes, point = problem.evaluate(start, reps), problem.point(start, reps)
        self.iterates = np.zeros((len(reps), 6, start.shape[1]))
        self.iterates[:, 0] = start
        self.best, self.length = np.full(len(reps), np.inf), np.ones(len(reps))
        self.active, self.was_settled = point.values <= 0, np.zeros(len(reps), bool)
        self._solve(problem, slopes, point, reps)
        self.first_point, self.units = point, self.answer.units
        # Without constraints, steps need no metric to return by.
        self.metric = slopes.information if point.values.size else None

    def evaluate(self, problem: Problem, reps: np.ndarray) -> None:
        theta, is_feasible = self.iterates[:, 0], np.ones(len(reps), bool)
        if self.metric is not None:
            is_feasible = problem.restore(theta, reps, self.metric, self.units)
        self._solve(problem, problem.evaluate(theta, reps), problem.point(theta, reps), reps)
        self.value = np.where(is_feasible, self.value, np.inf)

    def _solve(self, problem: Problem, slopes: Slopes, point: _Point, reps: np.ndarray) -> None:
        self.answer = solve(problem.partition, problem.program(slopes, point, reps), self.active)
        self.value = slopes.value
        is_away = np.abs(point.values) > _BINDING * self.answer.units + point.rounding
        self.is_settled = ~(self.answer.active & is_away).any(axis=1)

    def move(self, tolerance: float) -> np.ndarray:
        """Accept or reject the trial point, and set the next. Returns which have converged."""
        answer, accepted = self.answer, is_no_higher.py_func(self.value, self.best)
        accepted &= np.isfinite(self.value)
        # The curvature seen along the last move only helps while the same constraints bind.
        same = self.was_settled & self.is_settled & (answer.active == self.active).all(axis=1)
        self.best = np.where(accepted, self.value, self.best)
        self.length = np.where(accepted, 1, self.length / 2)
        self.was_settled = np.where(accepted, self.is_settled, self.was_settled)
        self.active = np.where(accepted[:, None], answer.active, self.active)
        self.iterates[:, 1], self.iterates[:, 2] = answer.gradient, -answer.step
        advance(flat(self.iterates), np.column_stack([accepted, same, self.length]))
        return accepted & self.is_settled & (-np.vecdot(answer.gradient, answer.step) < tolerance)

    def keep(self, kept: np.ndarray) -> None:
        for name, array in vars(self).items():
            if isinstance(array, np.ndarray):
                setattr(self, name, array[kept])


def _part(arrays: _T, kept: np.ndarray) -> _T:
    """Some replications of each array. One that all of them share stays whole."""
    return type(arrays)(*(a[kept] if len(a) == len(kept) else a for a in arrays))
