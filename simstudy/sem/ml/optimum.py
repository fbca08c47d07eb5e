"""Find the maximum of the likelihood, with further starts for the rare hard sample."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from simstudy.core.sample import Moments
from simstudy.kernels.compiling import kernel
from simstudy.kernels.lanes import as_lanes, flat, load, zeros
from simstudy.kernels.linalg import log_determinants
from simstudy.optimiser import EVALUATE, Minimum, minimiser, state_for
from simstudy.sem.index import ModelIndex, index_model
from simstudy.sem.ml.likelihood import (
    Cells,
    cells_of,
    dealt,
    discrepancy,
    has_many_cells,
    workspace,
)
from simstudy.sem.ml.start import starting_values
from simstudy.sem.objective import Objective, Slopes
from simstudy.sem.restarts import Reps, best_minimum
from simstudy.sem.table import ParameterTable

_NEWTON_STEPS = 20  # from a converged solution, most take none or one

_minimise = minimiser(discrepancy)


@kernel
def _search(index: ModelIndex, batch: Cells, observed: bool, most: int, out: Minimum) -> None:
    groups, cells = len(index.blocks.own), batch.counts.shape[1]
    shape, p = (groups, cells // groups), batch.means.shape[1] // cells
    n, means, s = zeros(shape), zeros((*shape, p)), zeros((*shape, p, p))
    work = workspace(len(index.matrices.pattern.reach), p, len(index.derivatives.variables))
    is_dealt = len(batch.counts) > len(out.theta)
    model = index.matrices, index.derivatives, Cells(n, means, s), observed, is_dealt, work
    lanes = as_lanes(n, (n.size,)), as_lanes(means, (means.size,)), as_lanes(s, (s.size,))
    data = (batch.counts, lanes[0]), (batch.means, lanes[1]), (batch.covariances, lanes[2])
    if is_dealt:
        for shares, target in data:
            load(target, 0, shares)
    _minimise(model, data, state_for(index.blocks, out.theta.shape[1]), most, out)


def search(
    table: ParameterTable,
    cells: Cells,
    start: np.ndarray,
    wanted: tuple[int, ...],
    max_iterations: int,
    observed: bool = False,
) -> Minimum:
    """Iterate from `start`. The covariances are those of the free parameters `wanted`."""
    index = index_model(table, wanted, not observed and max_iterations != EVALUATE)
    minimum = Minimum.starting_at(start, index.blocks, max_iterations)

    def fit(batch: Cells, out: Minimum) -> None:
        _search(index, Cells(*map(flat, batch)), observed, max_iterations, out)

    if cells.counts.shape[2] == 1 or not (is_large := has_many_cells(cells)).any():
        fit(cells, minimum)
        return minimum
    for r in np.flatnonzero(is_large):
        fit(dealt(cells, int(r)), Minimum(*(array[r : r + 1] for array in minimum)))
    if len(small := np.flatnonzero(~is_large)):
        fit(cells_of(cells, small), part := Minimum(*(array[small] for array in minimum)))
        for array, values in zip(minimum, part, strict=True):
            array[small] = values
    return minimum


def information_at(
    table: ParameterTable, cells: Cells, theta: np.ndarray, observed: bool
) -> np.ndarray:
    """(reps, groups, slots, slots): the lower triangle of each group's."""
    return Slopes.evaluated(table, search(table, cells, theta, (), EVALUATE, observed)).information


@dataclass(frozen=True)
class Likelihood(Objective):
    """Minus the normal log-likelihood. After MLM or MLR, `robust` gives the `meat`."""

    cells: Cells
    uses_observed_information: bool = False
    robust: Callable[[ParameterTable, np.ndarray, bool], np.ndarray] | None = None

    def at(
        self, table: ParameterTable, theta: np.ndarray, reps: np.ndarray, observed: bool = False
    ) -> Slopes:
        cells = Cells(*(a[reps] for a in self.cells))
        observed = observed and self.uses_observed_information
        return Slopes.evaluated(table, search(table, cells, theta, (), EVALUATE, observed))

    def meat(
        self, table: ParameterTable, theta: np.ndarray, observed: bool = False
    ) -> np.ndarray | None:
        return self.robust(table, theta, observed) if self.robust else None


def maximise(
    table: ParameterTable,
    cells: Cells,
    moments: Moments,
    wanted: tuple[int, ...],
    max_iterations: int,
    observed: bool,
) -> Minimum:
    """The ML solution, starting from `moments`, with the expected or `observed` information."""
    early = () if observed else wanted

    def own(reps: Reps) -> Cells:
        return Cells(*(a[reps] for a in cells))

    def finished(reps: Reps, found: Minimum) -> Minimum:
        if not observed:
            return found
        final = search(table, own(reps), found.theta, wanted, _NEWTON_STEPS, observed=True)
        return final._replace(status=np.where(found.status, found.status, final.status))

    def unconstrained(reps: Reps, start: np.ndarray) -> Minimum:
        found = search(table, own(reps), start, early, max_iterations)
        return finished(reps, found) if table.constraints else found

    solution = best_minimum(
        table,
        lambda reps, *how: starting_values(table, Moments(*(a[reps] for a in moments)), *how),
        unconstrained,
        lambda reps: Likelihood(own(reps), observed),
        wanted,
        max_iterations,
    )
    return solution if table.constraints else finished(slice(None), solution)


def is_improper(table: ParameterTable, theta: np.ndarray) -> np.ndarray:
    """Whether S has a negative variance, or is otherwise not positive semidefinite."""
    is_path, row, column = table.positions.T
    variances = np.unique(table.free[:, (is_path == 0) & (row == column)])
    improper = (theta < 0).T[variances[variances >= 0]].any(axis=0)
    if table.categories:  # under delta, their residual variances are no parameters
        residuals = table.values(theta)[..., table.variance_entries[table.ordered_columns]]
        improper |= (residuals < 0).any(axis=(1, 2))
    covaries = (is_path == 0) & (row != column) & (table.fixed != 0).any(axis=0)
    if covaries.any():
        at = np.union1d(row[covaries], column[covaries])
        s = table.ram(theta).residuals[..., at[:, None], at]
        s[..., np.arange(len(at)), np.arange(len(at))] *= 1 + 1e-9
        improper |= np.isnan(log_determinants(s + 1e-100 * np.eye(len(at)))).any(axis=1)
    return improper
