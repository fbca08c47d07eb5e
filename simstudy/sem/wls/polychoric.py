"""Polychoric correlations from two-way tables, with thresholds from the margins (Olsson, 1979).

Each lane holds one pair of items, so one data set fills the lanes. Pairs run (1, 0), (2, 0),
(2, 1) and so on. Categories count from 1, and 0 stands for a missing response.

A case's influence on an estimate is its term in the estimate's linear approximation. On
threshold k it is w_k ([x <= k] - P_k), and on a correlation (Muthen, 1984)

    (s - sum over both items' thresholds of A_k times the influence on k) / sum of s^2,

where s is its score for the correlation, and A_k sums s times the score for threshold k. It
depends on the case's cell alone.
"""

from typing import NamedTuple

import numpy as np

from simstudy.kernels.across import lane_sum
from simstudy.kernels.compiling import allocator, inlined, kernel, subroutine
from simstudy.kernels.lanes import WIDTH, Lanes, clear, load, load_lane, store, where, zeros
from simstudy.kernels.special import normal_density
from simstudy.sem.wls.bivariate import (
    FAR,
    LEAST_PROBABILITY,
    MOST_STEPS,
    Corners,
    edge,
    move,
    place,
    search_from,
    step,
)

SHARE, THRESHOLD, WEIGHT = range(3)
"""The rows of an item's margin: P_k, its normal quantile, and w_k = 1 / (n phi(quantile))."""


@np.errstate(all="ignore")
def margins_of(counts: np.ndarray) -> np.ndarray:
    """(..., 3, 1 + categories), from `counts`. Element k is the upper end of category k."""
    from scipy.special import ndtri

    cumulative = np.insert(counts, 0, 0, axis=-1).cumsum(axis=-1)
    n = cumulative[..., -1:]
    thresholds = ndtri(cumulative / n).clip(-FAR, FAR)
    weights = np.where(abs(thresholds) < FAR, np.sqrt(2 * np.pi * np.exp(thresholds**2)) / n, 0)
    return np.stack([cumulative / n, thresholds, weights], axis=-2)


class _Pairs(NamedTuple):
    """Arrays are (side, side) unless noted."""

    first: Lanes  # (3, side) the margin of the item in the rows
    second: Lanes  # (3, side)
    counts: Lanes
    adjusted: Lanes  # the counts from which the correlation is estimated
    corners: Corners
    inverse: Lanes  # of each cell's probability
    score: Lanes  # of each cell, for the correlation
    shifts: Lanes  # (2, side) each category's sum of A_k times its influence on threshold k
    influence: Lanes
    results: Lanes  # (3,) the correlation, the sum of s^2, and whether the table was adjusted


@allocator
def _pairs(side: int) -> _Pairs:
    grid = side, side
    corners = Corners(zeros(grid), zeros(grid), zeros(grid), zeros(grid))
    first, second, shifts = zeros((3, side)), zeros((3, side)), zeros((2, side))
    counts, adjusted, inverse, score = zeros(grid), zeros(grid), zeros(grid), zeros(grid)
    influence, results = zeros(grid), zeros((3,))
    return _Pairs(
        first, second, counts, adjusted, corners, inverse, score, shifts, influence, results
    )


@subroutine
def locate(case: np.ndarray, side: int, places: np.ndarray) -> None:
    """Where each item's response leads, among the flat tables of a later item with all before."""
    for j in range(len(case)):
        places[j] = j * side * side + case[j]


@subroutine
def _tabulate(codes: np.ndarray, side: int, places: np.ndarray, tables: np.ndarray) -> None:
    for row in range(len(codes)):
        case = codes[row]
        locate(case, side, places)
        for i in range(1, len(case)):
            start = np.uint64((i * (i - 1) // 2 * side + case[i]) * side)
            for j in range(np.uint64(i)):
                tables[start + places[j]] += 1


@subroutine
def _adjust(pairs: _Pairs) -> Lanes:
    """lavaan's rule: one empty cell of a 2 by 2 table gets 0.5, and the margins are kept."""
    counts, side = pairs.counts, len(pairs.counts)
    for x in range(side):
        for y in range(side):
            pairs.adjusted[x, y] = counts[x, y]
    is_binary = (pairs.first[SHARE, 2] == 1) & (pairs.second[SHARE, 2] == 1)
    on = (counts[1, 1] == 0) + (counts[2, 2] == 0)
    off = (counts[1, 2] == 0) + (counts[2, 1] == 0)
    change = where(is_binary & (on + off == 1), (on - off) / 2, 0)
    for x in range(1, 3):
        for y in range(1, 3):
            pairs.adjusted[x, y] += change if x == y else -change
    return abs(change) > 0


@subroutine
def _guess(pairs: _Pairs, rows: int, columns: int) -> Lanes:
    """To first order, the categories' covariance is rho times both sums of phi(threshold)."""
    n, sum_x, sum_y, sum_xy, slope_x, slope_y = 0.0, 0.0, 0.0, 0.0, 0.0, 0.0
    for x in range(1, rows + 1):
        slope_x += normal_density(pairs.first[THRESHOLD, x])
        for y in range(1, columns + 1):
            count = pairs.adjusted[x, y]
            n, sum_xy = n + count, sum_xy + x * y * count
            sum_x, sum_y = sum_x + x * count, sum_y + y * count
    for y in range(1, columns):
        slope_y += normal_density(pairs.second[THRESHOLD, y])
    return (sum_xy - sum_x * sum_y / n) / (n * slope_x * slope_y)


@inlined
def _over_cell(corners: Lanes, x: int, y: int) -> Lanes:
    return corners[x, y] - corners[x - 1, y] - corners[x, y - 1] + corners[x - 1, y - 1]


@subroutine
def _scores(pairs: _Pairs, rows: int, columns: int) -> tuple[Lanes, Lanes]:
    """Each cell's score. Returns their sum and their sum of squares over the adjusted table."""
    total, squares = 0.0, 0.0
    for x in range(1, rows + 1):
        across = pairs.first[SHARE, x] - pairs.first[SHARE, x - 1]
        for y in range(1, columns + 1):
            down = pairs.second[SHARE, y] - pairs.second[SHARE, y - 1]
            probability = across * down + _over_cell(pairs.corners.excess, x, y)
            pairs.inverse[x, y] = inverse = 1 / max(probability, LEAST_PROBABILITY)
            pairs.score[x, y] = score = _over_cell(pairs.corners.density, x, y) * inverse
            total += pairs.adjusted[x, y] * score
            squares += pairs.adjusted[x, y] * score * score
    return total, squares


@subroutine
def _correlation(pairs: _Pairs, rows: int, columns: int) -> Lanes:
    """The maximum of the likelihood. Leaves the cells' scores there."""
    clear(pairs.corners.excess)
    clear(pairs.corners.density)
    for x in range(1, rows):
        for y in range(1, columns):
            place(pairs.corners, x, y, pairs.first[THRESHOLD, x], pairs.second[THRESHOLD, y])
    search = search_from(_guess(pairs, rows, columns))
    rho = 0 * search.rho
    for _ in range(MOST_STEPS):
        move(pairs.corners, (1, rows), (1, columns), rho, search.rho)
        rho = search.rho
        score, information = _scores(pairs, rows, columns)
        search = step(search, score, information)
        if lane_sum(search.done) == WIDTH:
            break
    return rho


@subroutine
def _shifts(
    own: Lanes, other: Lanes, sizes: tuple[int, int], rho: Lanes, pull: Lanes, out: Lanes
) -> None:
    """For the item in the rows of `pull`, which is each cell's count * score / probability."""
    clear(out)
    for k in range(1, sizes[0]):
        slope, below = 0.0, 0.0
        for y in range(1, sizes[1] + 1):
            upto = edge(own[THRESHOLD, k], other[THRESHOLD, y], rho)
            slope += (upto - below) * (pull[k, y] - pull[k + 1, y])
            below = upto
        for x in range(1, sizes[0] + 1):
            out[x] += slope * own[WEIGHT, k] * ((1.0 if x <= k else 0.0) - own[SHARE, k])


@subroutine
def _influences(pairs: _Pairs, rows: int, columns: int, rho: Lanes) -> Lanes:
    """Each cell's influence on the correlation. Returns the sum of squared scores."""
    pull, transposed, squares = pairs.inverse, pairs.adjusted, 0.0  # both have served
    for x in range(1, rows + 1):
        for y in range(1, columns + 1):
            squares += pairs.counts[x, y] * pairs.score[x, y] * pairs.score[x, y]
            pull[x, y] = transposed[y, x] = pull[x, y] * pairs.counts[x, y] * pairs.score[x, y]
    _shifts(pairs.first, pairs.second, (rows, columns), rho, pull, pairs.shifts[0])
    _shifts(pairs.second, pairs.first, (columns, rows), rho, transposed, pairs.shifts[1])
    scale = 1 / squares
    for x in range(rows + 1):
        for y in range(columns + 1):
            pairs.influence[x, y] = scale * (
                pairs.score[x, y] - pairs.shifts[0, x] - pairs.shifts[1, y]
            )
    return squares


@kernel
def polychorics(
    codes: np.ndarray, margins: np.ndarray, categories: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For one group's codes (cases, items): `_Pairs.results`, the tables, and the influences.

    The first is (pairs, 3), and the others (pairs, side * side).
    """
    items, _, side = margins.shape
    count, pairs = items * (items - 1) // 2, _pairs(side)
    tables, influences = np.zeros((count, side * side)), np.empty((count, side * side))
    results, flat_margins = np.empty((count, 3)), margins.reshape(items, 3 * side)
    _tabulate(codes, side, np.empty(items, np.uint64), tables.reshape(-1))
    i, j = 1, 0
    for first in range(0, count, WIDTH):
        rows = columns = 0
        clear(pairs.counts)
        load(pairs.counts, first, tables)
        for lane in range(min(WIDTH, count - first)):
            load_lane(pairs.first, lane, flat_margins[i])
            load_lane(pairs.second, lane, flat_margins[j])
            rows, columns = max(rows, categories[i]), max(columns, categories[j])
            i, j = (i, j + 1) if j + 1 < i else (i + 1, 0)
        pairs.results[2] = _adjust(pairs)
        pairs.results[0] = rho = _correlation(pairs, rows, columns)
        pairs.results[1] = _influences(pairs, rows, columns, rho)
        store(pairs.results, first, results)
        store(pairs.influence, first, influences)
    return results, tables, influences
