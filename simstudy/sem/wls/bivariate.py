"""The bivariate normal distribution, and the search for one correlation, on Lanes.

With u = sqrt((1 - rho) / (1 + rho)), a = (h + k)^2 / 8 and b = (h - k)^2 / 8, Plackett's identity
dPhi2/drho = phi2 becomes

    dPhi2(h, k) / du = -exp(-a (1 + u^2) - b (1 + 1 / u^2)) / (pi (1 + u^2)).

This is smooth in log u for every correlation. So each step of a search integrates it from the
last correlation to the next, in panels that are short in log u, with errors below 1e-11.
"""

from math import pi, sqrt
from typing import NamedTuple

import numpy as np

from simstudy.kernels.across import lane_sum
from simstudy.kernels.compiling import inlined, subroutine
from simstudy.kernels.lanes import Lanes, where
from simstudy.kernels.special import exp, normal_cdf

FAR = 30.0
"""Stands for an infinite threshold."""

LARGEST = 0.999
"""The bound on a correlation's size, as in lavaan."""

LEAST_PROBABILITY = 2.0 ** (-52 * 2 / 3)
"""A case counts as at least this likely, as in lavaan, so a rarer one pulls no estimate."""

MOST_STEPS = 100

_PANEL = 1.5  # the largest ratio of a panel's ends
_SHORT = 0.02  # of u: a panel that is no longer needs only three nodes
_NODES, _WEIGHTS = np.hstack([np.polynomial.legendre.leggauss(count) for count in (3, 6)])
_TOLERANCE = 1e-10  # for the squared distance to the maximum, in standard errors


class Corners(NamedTuple):
    """Points (h, k), in two dimensions of any meaning."""

    a: Lanes
    b: Lanes
    excess: Lanes  # Phi2(h, k) - Phi(h) Phi(k)
    density: Lanes  # phi2(h, k)


@inlined
def place(corners: Corners, i: int, j: int, h: Lanes, k: Lanes) -> None:
    """Make (h, k) the corner i, j, at a correlation of 0."""
    corners.a[i, j], corners.b[i, j] = (h + k) * (h + k) / 8, (h - k) * (h - k) / 8
    corners.excess[i, j] = 0.0


@subroutine
def move(
    corners: Corners, rows: tuple[int, int], columns: tuple[int, int], old: Lanes, new: Lanes
) -> None:
    """Bring the corners in these ranges from the correlation `old` to `new`."""
    a, b, excess, density = corners
    u, goal = sqrt((1 - old) / (1 + old)), sqrt((1 - new) / (1 + new))
    while lane_sum(abs(goal - u) > 0):
        end = min(max(goal, u / _PANEL), u * _PANEL)
        first, last = (3, 9) if lane_sum(abs(end - u) > _SHORT * u) else (0, 3)
        for n in range(first, last):
            v = (u + end + (end - u) * _NODES[n]) / 2
            near, far = 1 + v * v, 1 + 1 / (v * v)
            weight = (u - end) * (_WEIGHTS[n] / (2 * pi)) / near
            for i in range(rows[0], rows[1]):
                for j in range(columns[0], columns[1]):
                    excess[i, j] += weight * exp(-a[i, j] * near - b[i, j] * far)
        u = end
    near, far = 1 + u * u, 1 + 1 / (u * u)
    weight = near / (4 * pi * u)
    for i in range(rows[0], rows[1]):
        for j in range(columns[0], columns[1]):
            density[i, j] = weight * exp(-a[i, j] * near - b[i, j] * far)


@inlined
def below(k: Lanes, h: Lanes, rho: Lanes, steep: Lanes) -> Lanes:
    """P(y < k), given x = h. Times phi(h), it is dPhi2 / dh. `steep` is (1 - rho^2)^-1/2."""
    return normal_cdf((k - rho * h) * steep)


class Search(NamedTuple):
    """The secant method for the root of a score, kept inside the bracket found so far."""

    rho: Lanes
    low: Lanes
    high: Lanes
    last_rho: Lanes
    last_score: Lanes
    done: Lanes


@subroutine
def search_from(guess: Lanes) -> Search:
    rho = where(guess == guess, min(max(guess, -0.9), 0.9), 0)
    zero = 0 * rho
    return Search(rho, zero - 1, zero + 1, rho, zero, zero)


@subroutine
def step(search: Search, score: Lanes, information: Lanes, stride: Lanes) -> Search:
    """The next trial, given the score at `search.rho`. A search that is done stays where it is.

    A step covers at most the share `stride` of the way to 1 or -1.
    """
    rho = search.rho
    low, high = where(score > 0, rho, search.low), where(score > 0, search.high, rho)
    secant = (search.last_score - score) / (rho - search.last_rho)
    curvature = where((secant > 0) & (secant < np.inf), secant, information)
    is_far = (score * score > _TOLERANCE * curvature) & (high - low > 1e-12)
    done = search.done | (1 - is_far) | (low >= LARGEST) | (high <= -LARGEST)
    trial = rho + min(max(score / curvature, -stride * (1 + rho)), stride * (1 - rho))
    trial = min(max(trial, -LARGEST), LARGEST)
    trial = where((trial > low) & (trial < high), trial, (low + high) / 2)
    return Search(where(done, rho, trial), low, high, rho, score, done)
