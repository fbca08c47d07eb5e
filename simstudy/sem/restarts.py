"""Minimise an estimator's objective, with further starts for the rare hard sample."""

from collections.abc import Callable

import numpy as np

from simstudy.core.estimates import Status
from simstudy.optimiser import Minimum
from simstudy.sem import constrained
from simstudy.sem.objective import Objective
from simstudy.sem.table import ParameterTable

_STARTS = ((False, 0), (True, 0), (False, 1), (False, 2))  # `cautious` and `turn`

Reps = np.ndarray | slice


def best_minimum(
    table: ParameterTable,
    start_for: Callable[[Reps, bool, int], np.ndarray],
    search: Callable[[Reps, np.ndarray], Minimum],
    objective_for: Callable[[Reps], Objective],
    wanted: tuple[int, ...],
    max_iterations: int,
) -> Minimum:
    """The solution under the table's constraints. Each function concerns some replications.

    `start_for` takes the arguments of `starting_values`, and `search` ignores the constraints.
    """

    def fit(reps: Reps, start: np.ndarray) -> Minimum:
        if not table.constraints:
            return search(reps, start)
        return constrained.minimum(objective_for(reps), table, start, wanted, max_iterations)

    every = slice(None)
    start = constrained.with_starts(table, start_for(every, *_STARTS[0]))
    solution = search(every, start)
    if table.constraints and len(reps := np.flatnonzero(~_is_interior(table, solution))):
        # The minimum without the constraints, even if it is not unique, is near.
        has_failed = solution.status[:, None] == Status.NOT_CONVERGED
        _take(solution, reps, fit(reps, np.where(has_failed, start, solution.theta)[reps]))
    is_default = not table.constraints and not table.start_values
    for cautious, turn in _STARTS[1:] if is_default else _STARTS:
        if not len(hard := np.flatnonzero(solution.status)):
            break
        second = fit(hard, start_for(hard, cautious, turn))
        # A minimum that is higher than where the first search gave up is only a local one.
        no_higher = second.discrepancy < solution.discrepancy[hard] + 1e-6
        better = (second.status == Status.OK) & no_higher
        _take(solution, hard[better], Minimum(*(array[better] for array in second)))
    return solution


def _is_interior(table: ParameterTable, found: Minimum) -> np.ndarray:
    """Where the constraints are inequalities that this minimum meets anyway."""
    if table.equalities:
        return np.zeros(len(found.status), bool)
    return (found.status == Status.OK) & (table.constraint_values(found.theta)[0] > 0).all(axis=1)


def _take(solution: Minimum, reps: np.ndarray, other: Minimum) -> None:
    for mine, theirs in zip(solution, other, strict=True):
        mine[reps] = theirs
