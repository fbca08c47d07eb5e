"""The simplicity function of alignment, its least value, and how that moves with the data.

F = sum over groups g < h and parameters j of w_g w_h f(x_gj - x_hj), with f(d) = (d^2 + e)^(1/4).
A group with the latent standard deviation exp(t) and mean b exp(t) has the aligned loadings
x = loading exp(-t) and intercepts x = intercept - b loading. So the two kinds are separate problems
in one number u for each group, t or b. The weighted mean of u is held at 0, by a stiff penalty.
Fixing one group's u instead would let the order of the groups matter, and would let many groups
lower F by shrinking all their loadings together.
"""

from dataclasses import dataclass, replace
from math import sqrt
from typing import Any, Self

import numpy as np

from simstudy.core.estimates import Status
from simstudy.kernels.compiling import kernel, subroutine
from simstudy.kernels.lanes import Lanes, clear, flat, zeros
from simstudy.kernels.special import exp
from simstudy.optimiser import Minimum, minimiser, state_for
from simstudy.optimiser.block_solve import Blocks, blocks_of
from simstudy.sem.dense import inverse

_STIFFNESS = 1e5
_MOST_ANCHORS = 15  # to start from
_MOST_ITERATIONS = 2000
_LEAST_LOADING = 0.05  # by which a start divides


@dataclass(frozen=True)
class Simplicity:
    """A batch of problems. Without `intercepts`, it is the loadings that are aligned."""

    loadings: np.ndarray  # (reps, groups, parameters)
    intercepts: np.ndarray | None
    weights: np.ndarray  # (reps, groups), with the mean 1
    epsilon: float

    def aligned(self, u: np.ndarray) -> np.ndarray:
        """x, of (..., reps, groups, parameters), given u of (..., reps, groups)."""
        if self.intercepts is None:
            return self.loadings * np.exp(-u[..., None])
        return self.intercepts - u[..., None] * self.loadings

    def slopes(self, u: np.ndarray) -> np.ndarray:
        """dx / du."""
        return -(self.aligned(u) if self.intercepts is None else self.loadings)

    def least(self) -> tuple[np.ndarray, np.ndarray]:
        """u at the lowest of the minima found, and whether it converged. No start is random.

        F has a local minimum for each set of items that could be the unbiased ones. So each item
        in turn is the only anchor of a start, and their median is another. From the best, each
        group moves to the item that suits it best, for as long as that lowers F.
        """
        anchored = self._anchored()
        count = len(anchored)
        some = np.linspace(0, count - 1, min(count, _MOST_ANCHORS)).round().astype(int)
        u, value = self.descend(np.concatenate([np.median(anchored, 0)[None], anchored[some]]))
        live = np.flatnonzero(np.isfinite(value))
        while len(live):
            part = self._of(live)
            moved, lower = part.descend(part._moved(u[live])[None])
            is_lower = lower < value[live] - 1e-6
            live = live[is_lower]
            u[live], value[live] = moved[is_lower], lower[is_lower]
        return u, np.isfinite(value)

    def descend(self, starts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The best u and F from `starts` (starts, reps, groups). F is inf if none converged."""
        count, reps, groups = starts.shape
        centred = starts - (starts * self.weights).mean(axis=2, keepdims=True)
        blocks = blocks_of(np.arange(groups)[None], ())
        found = Minimum.starting_at(centred.reshape(-1, groups), blocks)
        offsets = self.loadings if self.intercepts is None else self.intercepts
        data = (np.tile(flat(a), (count, 1)) for a in (self.loadings, offsets, self.weights))
        _minimise_all(blocks, *data, self.intercepts is None, float(self.epsilon), found)
        values = np.where(found.status == Status.OK, found.discrepancy, np.inf).reshape(count, reps)
        best = values.argmin(axis=0), np.arange(reps)
        return found.theta.reshape(starts.shape)[best], values[best]

    def _of(self, reps: np.ndarray) -> Self:
        intercepts = None if self.intercepts is None else self.intercepts[reps]
        own = self.loadings[reps], self.weights[reps]
        return replace(self, loadings=own[0], intercepts=intercepts, weights=own[1])

    def _reaching(self, x: np.ndarray) -> np.ndarray:
        """(parameters, reps, groups): the u that makes each parameter x (reps, 1, parameters)."""
        size = np.maximum(abs(self.loadings), _LEAST_LOADING)
        if self.intercepts is None:
            u = np.log(size / np.maximum(abs(x), _LEAST_LOADING))
        else:
            u = (self.intercepts - x) / np.copysign(size, self.loadings)
        return np.ascontiguousarray(np.moveaxis(u, 2, 0))

    def _anchored(self) -> np.ndarray:
        middle = np.median(self.aligned(np.zeros(self.weights.shape)), axis=1, keepdims=True)
        return self._reaching(middle)

    def _moved(self, u: np.ndarray) -> np.ndarray:
        """Each group's u that brings it closest to the groups' median, by matching one item."""
        middle = np.median(self.aligned(u), axis=1, keepdims=True)
        choices = self._reaching(middle)
        losses = [
            np.sqrt(np.sqrt((self.aligned(choice) - middle) ** 2 + self.epsilon)).sum(axis=2)
            for choice in choices
        ]
        return np.take_along_axis(choices, np.argmin(losses, axis=0)[None], 0)[0]

    def changes(
        self, u: np.ndarray, of_loadings: np.ndarray, of_intercepts: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Derivatives by the groups' own k estimates, given those of the loadings and intercepts.

        Those are (reps, groups, parameters, k), as is the first result: that of x at a fixed u.
        The second is that of u at the minimum, (reps, groups, groups, k). With x' = dx / du and
        pull_gj = dF / dx_gj, the minimum has sum_j pull_gj x'_gj = 0 but for the penalty, and the
        implicit function theorem differentiates that.
        """
        w, x, slopes = self.weights, self.aligned(u), self.slopes(u)
        if of_intercepts is None:
            direct = of_loadings * np.exp(-u)[..., None, None]
        else:
            direct = of_intercepts - u[..., None, None] * of_loadings
        of_slopes = -(direct if of_intercepts is None else of_loadings)
        d, pairs = x[:, :, None] - x[:, None], w[:, :, None] * w[:, None]
        squares = d * d + self.epsilon
        ratio = pairs[..., None] / 2 * np.sqrt(np.sqrt(squares)) / squares  # w w f'(d) / d
        pull, second = (ratio * d).sum(axis=2), ratio * (1.5 * d * d / squares - 1)
        own = np.arange(w.shape[1])
        second[:, own, own] -= second.sum(axis=2)  # d pull_gj / dx_hj
        mixed = second * slopes[:, None]  # at [h, g, j]: x'_gj d pull_gj / dx_hj
        hessian = np.vecdot(mixed, slopes[:, :, None]) + _STIFFNESS * pairs
        if of_intercepts is None:
            hessian[:, own, own] += np.vecdot(pull, x)
        forces = mixed @ direct
        forces[:, own, own] += (pull[:, :, None] @ of_slopes)[:, :, 0]
        by_group = forces.swapaxes(1, 2)
        moves = -inverse(hessian) @ by_group.reshape(*w.shape, -1)
        return direct, moves.reshape(by_group.shape)


@subroutine
def _simplicity(model: Any, u: Lanes, gradients: Lanes, informations: Lanes) -> Lanes:
    """The information is that of the least squares that majorise F, with the weights f'(d) / d."""
    loadings, intercepts, w, are_loadings, epsilon, x, slopes = model
    gradient, information, groups = gradients[0], informations[0], len(u)
    count, centre = x.shape[1], 0.0
    for g in range(groups):
        centre += w[g] * u[g]
        shrink = exp(-u[g])
        for j in range(count):
            if are_loadings:
                x[g, j] = loadings[g * count + j] * shrink
                slopes[g, j] = -x[g, j]
            else:
                x[g, j] = intercepts[g * count + j] - u[g] * loadings[g * count + j]
                slopes[g, j] = -loadings[g * count + j]
    value = _STIFFNESS * centre * centre / 2
    clear(gradients)
    for g in range(groups):
        gradient[g] += _STIFFNESS * centre * w[g]
        information[g, g] = _STIFFNESS * w[g] * w[g]
        for h in range(g):
            loss, by_g, by_h, gg, gh, hh = 0.0, 0.0, 0.0, 0.0, 0.0, 0.0
            for j in range(count):
                d = x[g, j] - x[h, j]
                square = d * d + epsilon
                f = sqrt(sqrt(square))
                weight = 0.5 * f / square
                own, other = weight * slopes[g, j], weight * slopes[h, j]
                loss += f
                by_g += own * d
                by_h += other * d
                gg += own * slopes[g, j]
                gh += own * slopes[h, j]
                hh += other * slopes[h, j]
            pair = w[g] * w[h]
            value += pair * loss
            gradient[g] += pair * by_g
            gradient[h] -= pair * by_h
            information[g, g] += pair * gg
            information[h, h] += pair * hh
            information[g, h] = pair * (_STIFFNESS - gh)
    return value


_minimise = minimiser(_simplicity)


@kernel
def _minimise_all(
    blocks: Blocks,
    loadings: np.ndarray,
    intercepts: np.ndarray,
    weights: np.ndarray,
    are_loadings: bool,
    epsilon: float,
    out: Minimum,
) -> None:
    size, groups = loadings.shape[1], weights.shape[1]
    own_loadings, own_intercepts, w = zeros((size,)), zeros((size,)), zeros((groups,))
    x, slopes = zeros((groups, size // groups)), zeros((groups, size // groups))
    model = own_loadings, own_intercepts, w, are_loadings, epsilon, x, slopes
    data = (loadings, own_loadings), (intercepts, own_intercepts), (weights, w)
    _minimise(model, data, state_for(blocks, groups), _MOST_ITERATIONS, out)
