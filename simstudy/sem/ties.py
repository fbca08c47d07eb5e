"""Fits and score tests in which each replication holds its own choice of a model's ties.

A search for biased items frees other parameters in each replication. One table serves them all:
that in which every tie is undone, with a linear constraint for each that a mask can switch off.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from simstudy.optimiser import TOLERANCE
from simstudy.optimiser.constrained import Constraints, Optimum, Problem
from simstudy.optimiser.reduced import Releases
from simstudy.sem.constrained import batches, problem_of
from simstudy.sem.objective import Objective
from simstudy.sem.releases import Freed, Release, freed
from simstudy.sem.score_tests import Scorer


@dataclass(frozen=True)
class Ties:
    """Each row of a release, held at its fixed value or to the first row of its parameter.

    `theta` is in terms of `larger.table`, and `held` is (reps, rows). Both cover the whole batch.
    """

    objective: Objective
    larger: Freed
    constraints: Constraints

    @classmethod
    def of(cls, objective: Objective, release: Release) -> Self:
        """The table must have no other constraints, and each parameter keep its first row."""
        larger = freed(release)
        own = np.array([larger.table.parameters[row].free for row in release.rows])
        origin, eye = larger.origin[own], np.eye(len(larger.origin))
        first = (larger.origin == origin[:, None]).argmax(axis=1)
        if release.table.constraints or ((origin >= 0) & (first == own)).any():
            raise ValueError("a parameter's first row is released, or the table has constraints")
        matrix = eye[own] - eye[first] * (origin >= 0)[:, None]
        return cls(objective, larger, Constraints.linear(matrix, np.nan_to_num(larger.fixed[own])))

    def fit(
        self,
        theta: np.ndarray,
        held: np.ndarray,
        reps: np.ndarray,
        max_iterations: int = 200,
        tolerance: float = TOLERANCE,
    ) -> Optimum:
        """Refit the replications `reps`, starting at `theta`. Their plain score tests come free."""
        problem = self._problem(held)
        parts = [reps[at] for at in batches(problem, reps)]
        found = [problem.minimum(theta[at], at, max_iterations, tolerance) for at in parts]
        return Optimum(*map(np.concatenate, zip(*found, strict=True)))

    def scorer(self, theta: np.ndarray, held: np.ndarray, reps: np.ndarray) -> Scorer:
        """For robust and joint tests in `reps`. A tie that is not held has none."""
        problem, meat = self._problem(held), self.objective.meat(self.larger.table, theta)
        slopes = problem.evaluate(theta[reps], reps)
        reduced = problem.reduced(theta[reps], reps, slopes, None if meat is None else meat[reps])
        none = np.arange(0)
        return Scorer(reduced, Releases(none, none, np.arange(held.shape[1])))

    def _problem(self, held: np.ndarray) -> Problem:
        return problem_of(self.objective, self.larger.table, self.constraints, held)
