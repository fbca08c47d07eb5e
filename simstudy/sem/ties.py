"""Fits and score tests in which each replication holds its own choice of a model's ties.

A search for biased items frees other parameters in each replication. One table serves them all:
that in which every tie is undone. A tie that holds gives its slot the place of the parameter that
it is tied to, so the work grows only in proportion to the number of groups.
"""

from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from simstudy.optimiser import TOLERANCE
from simstudy.optimiser.constrained import Constraints, Optimum, Problem
from simstudy.optimiser.program import Partition
from simstudy.optimiser.quadratic import solve
from simstudy.optimiser.reduced import Releases
from simstudy.sem.bread import Bread
from simstudy.sem.constrained import batches
from simstudy.sem.dense import symmetric
from simstudy.sem.objective import Objective, places_of, slots
from simstudy.sem.releases import Freed, Release, freed
from simstudy.sem.score_tests import Scorer

_NONE = np.arange(0)


@dataclass(frozen=True)
class Ties:
    """Each row of a release, held at its fixed value or to the first row of its parameter.

    `theta` is in terms of `larger.table`, and `held` is (reps, rows). Both cover the whole batch.
    """

    objective: Objective
    larger: Freed
    own: np.ndarray  # (rows,) each one's parameter
    first: np.ndarray  # (rows,) the parameter that it is held to, or -1 for a fixed value
    partition: Partition  # with every tie held

    @classmethod
    def of(cls, objective: Objective, release: Release) -> Self:
        """The table must have no other constraints, and each parameter keep its first row."""
        larger = freed(release)
        own = np.array([larger.table.parameters[row].free for row in release.rows])
        origin, at = larger.origin, slots(larger.table)
        firsts = np.unique(origin, return_index=True)[1][int(origin.min() < 0) :]
        first = np.where(origin[own] < 0, -1, firsts[origin[own]])
        if release.table.constraints or (first == own).any():
            raise ValueError("a parameter's first row is released, or the table has constraints")
        tied = Partition.of(at, origin, _NONE)
        partition = Partition(at, tied.place, firsts[tied.corner], len(origin))
        return cls(objective, larger, own, first, partition)

    def differences(self, theta: np.ndarray) -> np.ndarray:
        """(reps, rows): each row less what it is held to."""
        held_to = np.where(self.first < 0, self.larger.fixed[self.own], theta[:, self.first])
        return theta[:, self.own] - held_to

    def covariances(self, inverse: Bread, rows: np.ndarray) -> np.ndarray:
        """Those of some of the `differences`, given the parameters'."""
        count, is_tied = len(rows), self.first[rows] >= 0
        firsts, position = np.unique(self.first[rows].clip(0), return_inverse=True)
        v = inverse.at(places_of(self.larger.table, (*self.own[rows].tolist(), *firsts.tolist())))
        v = v[:, :count] - v.take(count + position, 1) * is_tied[:, None]
        return v[..., :count] - v.take(count + position, 2) * is_tied

    def fit(
        self,
        theta: np.ndarray,
        held: np.ndarray,
        reps: np.ndarray,
        max_iterations: int = 200,
        tolerance: float = TOLERANCE,
    ) -> Optimum:
        """Refit the replications `reps`, starting at `theta`."""
        problem, found = self._problem(held), []
        for at in (reps[run] for run in batches(problem, reps)):
            start = self._joined(problem, theta[at], held[at], at)
            found.append(problem.minimum(start, at, max_iterations, tolerance))
        return Optimum(*map(np.concatenate, zip(*found, strict=True)))

    @np.errstate(all="ignore")
    def _joined(
        self, problem: Problem, theta: np.ndarray, held: np.ndarray, reps: np.ndarray
    ) -> np.ndarray:
        """The point nearest to `theta`, as the information measures it, at which the ties hold."""
        change = np.zeros(theta.shape)
        change[:, self.own] = -self.differences(theta) * held
        if len(apart := np.flatnonzero((abs(change) > 0).any(axis=1))):
            slopes, at = problem.evaluate(theta[apart], reps[apart]), self.partition.parameters
            is_used = (at[..., None] >= 0) & (at[:, None] >= 0)
            h = np.where(is_used, symmetric(slopes.information), 0)
            slopes = slopes._replace(gradient=np.vecdot(h, change[apart][:, at[:, None]]))
            program = problem.program(slopes, problem.point(theta[apart], apart), reps[apart])
            change[apart] += solve(self.partition, program, program.applies).step
        theta = theta + change
        theta[:, self.own] -= self.differences(theta) * held  # what rounding has left
        return theta

    def scorer(self, theta: np.ndarray, held: np.ndarray, reps: np.ndarray) -> Scorer:
        """For the tests of `reps`. A tie that is not held has none."""
        problem, meat = self._problem(held), self.objective.meat(self.larger.table, theta)
        slopes = problem.evaluate(theta[reps], reps)
        reduced = problem.reduced(theta[reps], reps, slopes, None if meat is None else meat[reps])
        g, slot = self._places
        return Scorer(reduced, Releases(g, slot, _NONE))

    def inverse(self, theta: np.ndarray, held: np.ndarray, reps: np.ndarray) -> Bread:
        """For `reps` alone: the inverse of the information that standard errors use."""
        slopes = self.objective.at(self.larger.table, theta[reps], reps, True)
        return Bread(*self._problem(held).reduced(theta[reps], reps, slopes).inverse_parts())

    @property
    def _places(self) -> np.ndarray:
        return places_of(self.larger.table, tuple(self.own.tolist()))

    def _problem(self, held: np.ndarray) -> Problem:
        loose, none = np.zeros((len(held), *self.partition.place.shape), bool), Constraints.none()
        loose[:, *self._places] = ~held
        evaluate = partial(self.objective.at, self.larger.table)
        return Problem(evaluate, self.partition, none, none.for_all(len(held)), loose)
