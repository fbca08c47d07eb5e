"""Muthen's (1984) second step where cases differ: with covariates or continuous variables.

Given two variables' `regressions`, their polychoric, polyserial or Pearson correlation maximises
their likelihood. Its influences follow the formula in `polychoric`.
"""

from math import sqrt
from typing import NamedTuple

import numpy as np

from simstudy.kernels.across import lane_sum
from simstudy.kernels.compiling import allocator, inlined, kernel, subroutine
from simstudy.kernels.lanes import WIDTH, Lanes, as_floats, lane_of, where, zeros
from simstudy.kernels.special import normal_between, normal_density
from simstudy.sem.wls.bivariate import (
    LEAST_PROBABILITY,
    MOST_STEPS,
    Corners,
    below,
    move,
    place,
    search_from,
    step,
)
from simstudy.sem.wls.regressions import Variable, regress, score_of

_LEAST_SINGLE = 2.0**-52  # in place of LEAST_PROBABILITY for a polyserial, as in lavaan


class _Pair(NamedTuple):
    seen: Lanes  # (blocks,) whether a case has both
    corners: Corners  # (blocks, 4) of each case's cell, if both are ordered
    independent: Lanes  # (blocks,) the cell's probability at a correlation of 0
    inverse: Lanes  # (blocks,) of its probability
    score: Lanes  # (blocks,) for the correlation
    pulls: Lanes  # (2, blocks, 2) for each of the variables


@allocator
def _pair(blocks: int) -> _Pair:
    four = blocks, 4
    corners = Corners(zeros(four), zeros(four), zeros(four), zeros(four))
    seen, independent, inverse = zeros((blocks,)), zeros((blocks,)), zeros((blocks,))
    return _Pair(seen, corners, independent, inverse, zeros((blocks,)), zeros((2, blocks, 2)))


@inlined
def _over_cell(corners: Lanes, b: int) -> Lanes:
    return corners[b, 0] - corners[b, 1] - corners[b, 2] + corners[b, 3]


@subroutine
def _polychoric(pair: _Pair, old: Lanes, rho: Lanes) -> None:
    move(pair.corners, (0, len(pair.seen)), (0, 4), old, rho)
    for b in range(len(pair.seen)):
        probability = pair.independent[b] + _over_cell(pair.corners.excess, b)
        pair.inverse[b] = 1 / max(probability, LEAST_PROBABILITY)
        pair.score[b] = _over_cell(pair.corners.density, b) * pair.inverse[b]


@subroutine
def _polychoric_pulls(own: Lanes, other: Lanes, rho: Lanes, inverse: Lanes, out: Lanes) -> None:
    steep = 1 / sqrt(1 - rho * rho)
    for b in range(len(out)):
        for side in range(2):
            h = own[b, side]
            inside = below(other[b, 1], h, rho, steep) - below(other[b, 0], h, rho, steep)
            out[b, side] = (2 * side - 1) * normal_density(h) * inside * inverse[b]


@inlined
def _continuous_pulls(ends: Lanes, by_z: Lanes, out: Lanes) -> None:
    """By the mean and the variance, given the derivative by the standardised residual."""
    out[0], out[1] = -by_z * ends[1], -(by_z * ends[0] + 1) * ends[1] * ends[1] / 2


@subroutine
def _polyserial(pair: _Pair, ordered: Lanes, continuous: Lanes, rho: Lanes) -> None:
    """The likelihood is phi(z) / SD times P(low < y* < high), given y* ~ N(rho z, 1 - rho^2)."""
    steep = 1 / sqrt(1 - rho * rho)
    for b in range(len(pair.seen)):
        low, high, z = ordered[b, 0], ordered[b, 1], continuous[b, 0]
        lower, upper = (low - rho * z) * steep, (high - rho * z) * steep
        pair.inverse[b] = 1 / max(normal_between(lower, upper), _LEAST_SINGLE)
        scale = steep * pair.inverse[b]
        down, up = -normal_density(lower) * scale, normal_density(upper) * scale
        pair.score[b] = (down * (rho * low - z) + up * (rho * high - z)) * steep * steep
        pair.pulls[0, b, 0], pair.pulls[0, b, 1] = down, up
        _continuous_pulls(continuous[b], -z - rho * (down + up), pair.pulls[1, b])


@subroutine
def _pearson(pair: _Pair, first: Lanes, second: Lanes, rho: Lanes) -> None:
    inverse = 1 / (1 - rho * rho)
    for b in range(len(pair.seen)):
        by_x = (rho * second[b, 0] - first[b, 0]) * inverse
        by_y = (rho * first[b, 0] - second[b, 0]) * inverse
        pair.score[b], pair.inverse[b] = rho * inverse + by_x * by_y, 1.0
        _continuous_pulls(first[b], by_x, pair.pulls[0, b])
        _continuous_pulls(second[b], by_y, pair.pulls[1, b])


@subroutine
def _prepare(pair: _Pair, x: Variable, y: Variable) -> None:
    for b in range(len(pair.seen)):
        pair.seen[b] = (x.values[b] == x.values[b]) & (y.values[b] == y.values[b])
        if y.categories:
            for corner in range(4):
                place(pair.corners, b, corner, x.ends[b, corner // 2], y.ends[b, corner % 2])
            across = normal_between(x.ends[b, 0], x.ends[b, 1])
            pair.independent[b] = across * normal_between(y.ends[b, 0], y.ends[b, 1])


@subroutine
def _correlation(pair: _Pair, x: Variable, y: Variable) -> tuple[float, float]:
    """The maximum and the sum of squared scores there. `y` is ordered only if `x` is."""
    _prepare(pair, x, y)
    search = search_from(0 * pair.seen[0])
    rho, squares, least = search.rho, 0.0, LEAST_PROBABILITY if y.categories else _LEAST_SINGLE
    for _ in range(MOST_STEPS):
        if y.categories:
            _polychoric(pair, rho, search.rho)
        elif x.categories:
            _polyserial(pair, x.ends, y.ends, search.rho)
        else:
            _pearson(pair, x.ends, y.ends, search.rho)
        rho, total, each = search.rho, 0.0, 0.0
        for b in range(len(pair.seen)):
            pair.score[b] = score = where(pair.seen[b], pair.score[b], 0)
            total += score * (pair.inverse[b] < 1 / least)
            each += score * score
        squares, everywhere = lane_sum(each), 0 * rho
        search = step(search, everywhere + lane_sum(total), everywhere + squares, 0.75)
        if lane_of(search.done, 0):
            break
    if y.categories:
        _polychoric_pulls(x.ends, y.ends, rho, pair.inverse, pair.pulls[0])
        _polychoric_pulls(y.ends, x.ends, rho, pair.inverse, pair.pulls[1])
    return lane_of(rho, 0), squares


@subroutine
def _add_influence(
    pair: _Pair, pulls: Lanes, y: Variable, rho: float, squares: float, out: Lanes
) -> None:
    """What `y`'s own statistics add to the influence on the covariance, in units of both SDs."""
    for k in range(len(y.design)):
        total = 0.0
        for b in range(len(out)):
            total += pair.score[b] * score_of(y.design[k], pulls, b)
        slope = -lane_sum(total) / squares
        if not y.categories and k == len(y.design) - 1:
            slope += rho * lane_of(y.ends[0, 1], 0) ** 2 / 2
        for b in range(len(out)):
            out[b] += slope * y.influence[k, b]


@inlined
def _sd(y: Variable) -> float:
    return 1.0 if y.categories else 1 / lane_of(y.ends[0, 1], 0)


@kernel
def by_case(
    columns: np.ndarray,
    categories: np.ndarray,
    starts: np.ndarray,
    wanted: np.ndarray,
    estimates: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Fill in `estimates`, which hold starting thresholds, with the covariances of `wanted` pairs.

    `columns` (variables then covariates, cases) is padded with NaN to whole blocks. Returns each
    variable's success, each pair's correlation and sum of squared scores, and the influences.
    """
    p, cases, pairs = len(categories), columns.shape[1], starts[0]
    blocks = cases // WIDTH
    values, ends = zeros((len(columns), blocks)), zeros((p, blocks, 2))
    design, influence = zeros((starts[-1] - pairs, blocks, 2)), zeros((starts[-1], blocks))
    floats = as_floats(values, columns.shape)
    for i in range(len(columns)):
        for case in range(cases):
            floats[i, case] = columns[i, case]

    def variable(i: int) -> Variable:
        first, last = starts[i], starts[i + 1]
        own = design[first - pairs : last - pairs]
        return Variable(categories[i], values[i], ends[i], own, influence[first:last])

    found, results, pair = np.empty(p, np.bool_), np.empty((pairs, 2)), _pair(blocks)
    for i in range(p):
        found[i] = regress(variable(i), values[p:], estimates[starts[i] : starts[i + 1]])
    for m, i, j in wanted:
        x, y, out = variable(i), variable(j), influence[m]
        results[m, 0], results[m, 1] = rho, squares = _correlation(pair, x, y)
        _add_influence(pair, pair.pulls[0], x, rho, squares, out)
        _add_influence(pair, pair.pulls[1], y, rho, squares, out)
        estimates[m] = rho * _sd(x) * _sd(y)
        for b in range(blocks):
            out[b] = (out[b] + pair.score[b] / squares) * _sd(x) * _sd(y)
    return found, results, as_floats(influence, (starts[-1], cases))
