"""Minimise any discrepancy by Fisher scoring, for a whole batch.

Each lane works on its own replication, and takes the next one as soon as it has finished.
Steps and the stopping rule are measured by the information, so units make no difference.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from simstudy.core.estimates import Status
from simstudy.kernels.compiling import allocator, inlined, kernel, subroutine
from simstudy.kernels.lanes import (
    WIDTH,
    Lanes,
    lane_of,
    load,
    load_lanes,
    store,
    store_lane,
    where,
    zeros,
)
from simstudy.kernels.linalg import dot
from simstudy.optimiser.block_solve import (
    Blocks,
    BlockSystem,
    block_system,
    factor,
    solve,
    store_inverse,
)

TOLERANCE = 1e-8
"""Converged when g' I^-1 g is below this: within 0.0001 standard errors before the last step."""

EVALUATE = -1
"""As `max_iterations`: take no step, and give the gradient and the information at the start."""

SHORTEST_STEP = 1e-6
_NO_VALUE = 1e300  # the best F before any point has been accepted
_ROUNDING = 1e-13  # how much F may seem to rise, for each unit of its size
_OK, _NOT_CONVERGED, _SINGULAR = int(Status.OK), int(Status.NOT_CONVERGED), int(Status.SINGULAR)


class Minimum(NamedTuple):
    theta: np.ndarray  # (reps, free) in: the start; out: the estimates
    discrepancy: np.ndarray  # (reps,)
    covariance: np.ndarray  # (reps, wanted, wanted) the inverse information
    status: np.ndarray  # (reps,)
    gradients: np.ndarray  # (reps, 0), or after EVALUATE (reps, groups * slots)
    informations: np.ndarray  # (reps, 0), or after EVALUATE (reps, groups * slots * slots)

    @classmethod
    def starting_at(cls, start: np.ndarray, blocks: Blocks, max_iterations: int = 0) -> "Minimum":
        reps, k, (groups, slots) = len(start), len(blocks.wanted), blocks.parameters.shape
        theta, covariance = np.array(start, order="C"), np.empty((reps, k, k))
        size = groups * slots if max_iterations == EVALUATE else 0
        slopes = np.empty((reps, size)), np.empty((reps, size * slots))
        return cls(theta, np.empty(reps), covariance, np.empty(reps, np.int8), *slopes)


class Slopes(NamedTuple):
    """F and each group's part of its derivatives. Unused slots are not read."""

    value: np.ndarray  # (reps,) infinite or NaN outside the domain of F
    gradient: np.ndarray  # (reps, groups, slots)
    information: np.ndarray  # (reps, groups, slots, slots) only the lower triangle is read


class _Iterates(NamedTuple):
    """The point on trial, and what was found at the last point that was accepted."""

    theta: Lanes
    gradient: Lanes
    step: Lanes  # I^-1 g
    last_theta: Lanes
    last_gradient: Lanes
    last_step: Lanes


@inlined
def is_no_higher(value: Lanes, best: Lanes) -> Lanes:
    return value <= best + _ROUNDING * (abs(best) + 1e4)


@subroutine
def _secant(at: _Iterates, usable: Lanes) -> tuple[Lanes, Lanes]:
    """Improve the step by the curvature seen along the last move s, with y the change in g.

    This is one BFGS update of I^-1. It gives step - alpha * (step - last_step) + beta * s.
    """
    sy, sg, y_step, y_change = 0.0, 0.0, 0.0, 0.0
    for i in range(len(at.step)):
        s, y = at.theta[i] - at.last_theta[i], at.gradient[i] - at.last_gradient[i]
        sy += s * y
        sg += s * at.gradient[i]
        y_step += y * at.step[i]
        y_change += y * (at.step[i] - at.last_step[i])
    usable = usable & (sy > 0) & (y_change < 8 * sy) & (8 * y_change > sy)
    alpha = sg / sy
    beta = alpha - (y_step - alpha * y_change) / sy
    return where(usable, alpha, 0), where(usable, beta, 0)


@subroutine
def _move(at: _Iterates, accepted: Lanes, alpha: Lanes, beta: Lanes, length: Lanes) -> None:
    """Step on where the trial was accepted. Elsewhere try a shorter step from the last point."""
    for i in range(len(at.step)):
        theta, step = at.theta[i], at.step[i]
        last_theta, last_step = at.last_theta[i], at.last_step[i]
        correction = beta * (theta - last_theta) - alpha * (step - last_step)
        onward = theta - step - where(alpha, correction, 0)
        at.theta[i] = where(accepted, onward, last_theta - length * last_step)
        at.last_theta[i] = where(accepted, theta, last_theta)
        at.last_step[i] = where(accepted, step, last_step)
        at.last_gradient[i] = where(accepted, at.gradient[i], at.last_gradient[i])


@kernel
def advance(iterates: np.ndarray, choices: np.ndarray) -> None:
    """One move, for a search that is steered from Python. `iterates` holds `_Iterates`, flat.

    `choices` (reps, 3) has whether to accept the trial, whether to use the secant, and the length.
    """
    at, chosen = zeros((6, iterates.shape[1] // 6)), zeros((3,))
    named = _Iterates(at[0], at[1], at[2], at[3], at[4], at[5])
    for first in range(0, len(iterates), WIDTH):
        load(at, first, iterates)
        load(chosen, first, choices)
        alpha, beta = _secant(named, chosen[1])
        _move(named, chosen[0], alpha, beta, chosen[2])
        store(at, first, iterates)


@subroutine
def _list_ended(ended: Lanes, working: np.ndarray, finished: np.ndarray) -> int:
    """List each lane that has just `ended`, with its replication. Returns their number."""
    count = 0
    for lane in range(WIDTH):  # without a branch, which the processor could not predict
        finished[count, 0], finished[count, 1] = lane, working[lane]
        count += (lane_of(ended, lane) != 0) & (working[lane] >= 0)
    return count


@subroutine
def _store_slopes(value: Lanes, system: BlockSystem, first: int, out: Minimum) -> int:
    """Write what the lanes found for the replications from `first` on. Returns their number."""
    count = min(WIDTH, len(out.theta) - first)
    for lane in range(count):
        out.discrepancy[first + lane] = lane_of(value, lane)
    store(system.parts, first, out.gradients)
    store(system.blocks, first, out.informations)
    return count


@allocator
def state_for(blocks: Blocks, q: int) -> Any:
    """The arrays for minimising over q parameters."""
    iterates = _Iterates(
        zeros((q,)), zeros((q,)), zeros((q,)), zeros((q,)), zeros((q,)), zeros((q,))
    )
    working = np.full(WIDTH, -1)  # each lane's replication
    finished = np.zeros((WIDTH, 2), np.uint32)  # lanes that end or begin, with their replications
    return blocks, block_system(blocks), iterates, working, finished


def minimiser(discrepancy: Callable[..., Lanes]) -> Any:
    """The subroutine that minimises `discrepancy`. Bind it to a global, and call it from a kernel.

    `discrepancy(model, theta, gradients, informations)` is a subroutine that returns F. It writes
    each group's gradient, and the lower triangle of its information, in the slots of `Blocks`.
    `data` holds pairs: a flat array of the batch, and the flat Lanes where `model` reads it.
    """

    def minimise(model: Any, data: Any, state: Any, max_iterations: int, out: Minimum) -> None:
        blocks, system, iterates, working, finished = state
        waiting, left, count = 0, len(out.theta), WIDTH
        for lane in range(WIDTH):
            finished[lane, 0] = lane
        ended, best, length, steps = 1.0, 0.0, 0.0, 0.0
        while left:
            count = min(count, len(out.theta) - waiting)
            for n in range(count):
                finished[n, 1] = working[finished[n, 0]] = waiting + n
            for batch, lanes in data:
                load_lanes(lanes, finished[:count], batch)
            load_lanes(iterates.theta, finished[:count], out.theta)
            waiting += count
            best, steps = where(ended, _NO_VALUE, best), where(ended, 0, steps + 1)

            value = discrepancy(model, iterates.theta, system.parts, system.blocks)
            if max_iterations == EVALUATE:
                left -= _store_slopes(value, system, len(out.theta) - left, out)
                continue
            singular = factor(blocks, system)
            solve(blocks, system, iterates.gradient, iterates.step)
            decrement = dot(iterates.gradient, iterates.step, 0, len(iterates.step))

            accepted = is_no_higher(value, best)
            best, length = where(accepted, value, best), where(accepted, 1, length / 2)
            alpha, beta = _secant(iterates, steps > 0)
            _move(iterates, accepted, alpha, beta, length)

            converged = accepted & (decrement < TOLERANCE)
            stuck = (length < SHORTEST_STEP) | (best == _NO_VALUE) | (steps >= max_iterations)
            ended = converged | stuck
            status = where(converged, where(singular, _SINGULAR, _OK), _NOT_CONVERGED)
            count = _list_ended(ended, working, finished)
            for n in range(count):
                lane, r = finished[n, 0], finished[n, 1]
                store_lane(iterates.theta, lane, out.theta[r])
                out.discrepancy[r], out.status[r] = lane_of(best, lane), lane_of(status, lane)
                working[lane] = -1
            if count:
                store_inverse(blocks, system, finished[:count], out.covariance)
                left -= count

    # Cached machine code is linked by name, so each discrepancy's copy needs a name of its own.
    minimise.__qualname__ = f"{discrepancy.__module__}.{discrepancy.__qualname__}.minimise"
    return subroutine(minimise)
