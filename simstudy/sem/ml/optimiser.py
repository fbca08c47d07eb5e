"""Minimise the discrepancy by Fisher scoring, for a whole batch.

Each lane works on its own replication, and takes the next one as soon as it has finished.
Steps and the stopping rule are measured by the information, so units make no difference.
"""

from typing import NamedTuple

import numpy as np

from simstudy.core.estimates import Status
from simstudy.kernels.compiling import kernel, subroutine
from simstudy.kernels.lanes import WIDTH, Lanes, lane_of, load_lane, store_lane, where, zeros
from simstudy.kernels.linalg import dot
from simstudy.sem.ml.block_solve import (
    BlockSystem,
    arrow_for,
    factor,
    inverse_row,
    solve,
    whiten_wanted,
)
from simstudy.sem.ml.likelihood import Cells, Workspace, evaluate, workspace
from simstudy.sem.ml.plan import Blocks, ModelIndex

TOLERANCE = 1e-8
"""Converged when g' I^-1 g is below this: within 0.0001 standard errors before the last step."""

_SHORTEST_STEP = 1e-6
_UNSEEN = 1e300  # the best F before any point has been accepted
_ROUNDING = 1e-13  # how much F may seem to rise, for each unit of its size
_OK, _NOT_CONVERGED, _SINGULAR = int(Status.OK), int(Status.NOT_CONVERGED), int(Status.SINGULAR)


class Minimum(NamedTuple):
    theta: np.ndarray  # (reps, free) in: the start; out: the estimates
    discrepancy: np.ndarray  # (reps,)
    covariance: np.ndarray  # (reps, wanted, wanted) the inverse information
    status: np.ndarray  # (reps,)
    iterations: np.ndarray  # (reps,)


class _Iterates(NamedTuple):
    """The point on trial, and what was found at the last point that was accepted."""

    theta: Lanes
    gradient: Lanes
    step: Lanes  # I^-1 g
    last_theta: Lanes
    last_gradient: Lanes
    last_step: Lanes


@subroutine
def _secant(search: _Iterates, usable: Lanes) -> tuple[Lanes, Lanes]:
    """Improve the step by the curvature seen along the last move s, with y the change in g.

    This is one BFGS update of I^-1. It gives step - alpha * (step - last_step) + beta * s.
    """
    sy, sg, y_step, y_change = 0.0, 0.0, 0.0, 0.0
    for i in range(len(search.step)):
        s, y = search.theta[i] - search.last_theta[i], search.gradient[i] - search.last_gradient[i]
        sy += s * y
        sg += s * search.gradient[i]
        y_step += y * search.step[i]
        y_change += y * (search.step[i] - search.last_step[i])
    usable = usable & (sy > 0) & (y_change < 8 * sy) & (8 * y_change > sy)
    alpha = sg / sy
    beta = alpha - (y_step - alpha * y_change) / sy
    return where(usable, alpha, 0), where(usable, beta, 0)


@subroutine
def _move(search: _Iterates, accepted: Lanes, alpha: Lanes, beta: Lanes, length: Lanes) -> None:
    """Step on where the trial was accepted. Elsewhere try a shorter step from the last point."""
    for i in range(len(search.step)):
        theta, step = search.theta[i], search.step[i]
        last_theta, last_step = search.last_theta[i], search.last_step[i]
        correction = beta * (theta - last_theta) - alpha * (step - last_step)
        onward = theta - step - where(alpha, correction, 0)
        search.theta[i] = where(accepted, onward, last_theta - length * last_step)
        search.last_theta[i] = where(accepted, theta, last_theta)
        search.last_step[i] = where(accepted, step, last_step)
        search.last_gradient[i] = where(accepted, search.gradient[i], search.last_gradient[i])


class _Desk(NamedTuple):
    """What the lanes work with."""

    cells: Cells
    work: Workspace
    arrow: BlockSystem
    search: _Iterates
    row: Lanes  # (wanted,) of the inverse information
    working: np.ndarray  # (WIDTH,) each lane's replication, or -1
    finished: np.ndarray  # (WIDTH, 2) lanes that have just ended, and their replications


@subroutine
def _refill(data: Cells, start: np.ndarray, waiting: int, ended: Lanes, desk: _Desk) -> int:
    """Give each lane that has ended the next replication. Returns the first that still waits."""
    for lane in range(WIDTH):
        if lane_of(ended, lane) and waiting < len(start):
            load_lane(desk.cells.counts, lane, data.counts[waiting])
            load_lane(desk.cells.means, lane, data.means[waiting])
            load_lane(desk.cells.covariances, lane, data.covariances[waiting])
            load_lane(desk.search.theta, lane, start[waiting])
            desk.working[lane] = waiting
            waiting += 1
    return waiting


@subroutine
def _collect(
    ended: Lanes, value: Lanes, status: Lanes, steps: Lanes, desk: _Desk, out: Minimum
) -> int:
    """Store the results of the lanes that have ended, and list them. Returns how many did."""
    count = 0
    for lane in range(WIDTH):
        if lane_of(ended, lane) and desk.working[lane] >= 0:
            r, desk.working[lane] = desk.working[lane], -1
            store_lane(desk.search.theta, lane, out.theta[r])
            out.discrepancy[r], out.status[r] = lane_of(value, lane), lane_of(status, lane)
            out.iterations[r] = lane_of(steps, lane)
            desk.finished[count, 0], desk.finished[count, 1] = lane, r
            count += 1
    return count


@subroutine
def _store_covariances(
    blocks: Blocks, arrow: BlockSystem, row: Lanes, finished: np.ndarray, out: np.ndarray
) -> None:
    """Write the inverse information of the `finished` (lane, replication) pairs."""
    whiten_wanted(blocks, arrow)
    for a in range(len(row)):
        inverse_row(blocks, arrow, a, row)
        for n in range(len(finished)):
            covariance = out[finished[n, 1]]
            store_lane(row, finished[n, 0], covariance[a, : a + 1])
            for b in range(a):
                covariance[b, a] = covariance[a, b]


@subroutine
def _iterate(
    plan: ModelIndex, data: Cells, observed: bool, most: int, desk: _Desk, out: Minimum
) -> None:
    search, arrow = desk.search, desk.arrow
    waiting, left = 0, len(out.theta)
    ended, best, length, steps = 1.0, 0.0, 0.0, 0.0
    while left:
        waiting = _refill(data, out.theta, waiting, ended, desk)
        best, steps = where(ended, _UNSEEN, best), where(ended, 0, steps + 1)

        value = evaluate(
            plan, desk.cells, search.theta, observed, desk.work, arrow.parts, arrow.blocks
        )
        singular = factor(plan.blocks, arrow)
        solve(plan.blocks, arrow, search.gradient, search.step)
        decrement = dot(search.gradient, search.step, 0, len(search.step))

        accepted = value <= best + _ROUNDING * (abs(best) + 1e4)
        best, length = where(accepted, value, best), where(accepted, 1, length / 2)
        alpha, beta = _secant(search, steps > 0)
        _move(search, accepted, alpha, beta, length)

        converged = accepted & (decrement < TOLERANCE)
        ended = converged | (length < _SHORTEST_STEP) | (best == _UNSEEN) | (steps >= most)
        status = where(converged, where(singular, _SINGULAR, _OK), _NOT_CONVERGED)
        count = _collect(ended, best, status, steps, desk, out)
        if count:
            _store_covariances(plan.blocks, arrow, desk.row, desk.finished[:count], out.covariance)
            left -= count


@kernel
def minimise(
    plan: ModelIndex, data: Cells, p: int, observed: bool, max_iterations: int, out: Minimum
) -> None:
    """Fit every replication of `data`, whose arrays are flat. `observed` gives Newton's method."""
    q, groups, constants = out.theta.shape[1], len(plan.blocks.own), plan.matrices.constants
    theta, shape = zeros((q + len(constants),)), (groups, data.counts.shape[1] // groups)
    for i in range(len(constants)):
        theta[q + i] = constants[i]
    desk = _Desk(
        Cells(zeros(shape), zeros((*shape, p)), zeros((*shape, p, p))),
        workspace(len(plan.matrices.pattern.reach), p, len(plan.derivatives.variables)),
        arrow_for(plan.blocks),
        _Iterates(theta, zeros((q,)), zeros((q,)), zeros((q,)), zeros((q,)), zeros((q,))),
        zeros((len(plan.blocks.wanted),)),
        np.full(WIDTH, -1),
        np.zeros((WIDTH, 2), np.int64),
    )
    _iterate(plan, data, observed, max_iterations, desk, out)
