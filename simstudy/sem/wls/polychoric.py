"""Polychoric correlations from two-way tables, with thresholds from the margins (Olsson, 1979).

Each lane holds one pair of items, so one data set fills the lanes. Pairs run (1, 0), (2, 0),
(2, 1) and so on. Categories count from 1, and 0 stands for a missing response.

A case's influence on an estimate is its term in the estimate's linear approximation. On
threshold k it is w_k ([x <= k] - P_k), and on a correlation (Muthen, 1984)

    (s - sum over both items' thresholds of A_k times the influence on k) / sum of s^2,

where s is its score for the correlation, and A_k sums s times the score for threshold k. It
depends on the case's cell alone.
"""

from math import sqrt
from typing import NamedTuple

import numpy as np

from simstudy.kernels.across import lane_sum
from simstudy.kernels.compiling import allocator, inlined, instruction, kernel, subroutine
from simstudy.kernels.lanes import WIDTH, Lanes, clear, load, load_lane, store, where, zeros
from simstudy.kernels.special import normal_density
from simstudy.sem.wls.bivariate import (
    FAR,
    LEAST_PROBABILITY,
    MOST_STEPS,
    Corners,
    below,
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

    margins = np.zeros((*counts.shape[:-1], 3, counts.shape[-1] + 1))
    share, threshold, weight = np.moveaxis(margins, -2, 0)
    cumulative = counts.cumsum(axis=-1)
    share[..., 1:] = cumulative / (n := cumulative[..., -1:])
    is_inner = (share > 0) & (share < 1)
    inner = ndtri(share[is_inner])
    threshold[:] = np.where(share > 0, FAR, -FAR)
    threshold[is_inner], weight[is_inner] = inner, np.sqrt(2 * np.pi * np.exp(inner * inner))
    weight /= n
    return margins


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


@kernel
def item_by_item(codes: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """(items, cases): some `rows` of `Responses.codes`, with categories counted from 1."""
    out = np.empty((codes.shape[1], len(rows)), np.uint8)
    for i in range(len(out)):
        for case in range(len(rows)):
            out[i, case] = codes[np.uint64(rows[case]), i] + 1
    return out


@instruction
def _ones(word: int) -> int:
    """How many of its bits are set."""


@subroutine
def _tabulate(codes: np.ndarray, bits: np.ndarray, tables: np.ndarray) -> None:
    """With one of the `bits` (items, side, words) for each case, a cell counts those in common."""
    for i in range(len(codes)):
        for case in range(np.uint64(codes.shape[1])):
            bits[i, codes[i, case], case >> np.uint64(6)] |= np.uint64(1) << (case & np.uint64(63))
    for i in range(len(codes)):
        for j in range(i):
            table = tables[i * (i - 1) // 2 + j]
            for x in range(1, len(table)):
                for y in range(1, len(table)):
                    count = np.uint64(0)
                    for word in range(bits.shape[2]):
                        count += _ones(bits[i, x, word] & bits[j, y, word])
                    table[x, y] = count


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
    """The categories' Pearson correlation. Outliers can make a second peak, further from 0."""
    n = sum_x = sum_y = sum_xx = sum_yy = sum_xy = 0.0
    for x in range(1, rows + 1):
        for y in range(1, columns + 1):
            count = pairs.adjusted[x, y]
            n, sum_x, sum_y = n + count, sum_x + x * count, sum_y + y * count
            sum_xx, sum_yy = sum_xx + x * x * count, sum_yy + y * y * count
            sum_xy += x * y * count
    spread = (n * sum_xx - sum_x * sum_x) * (n * sum_yy - sum_y * sum_y)
    return (n * sum_xy - sum_x * sum_y) / sqrt(spread)


@inlined
def _over_cell(corners: Lanes, x: int, y: int) -> Lanes:
    return corners[x, y] - corners[x - 1, y] - corners[x, y - 1] + corners[x - 1, y - 1]


@subroutine
def _scores(pairs: _Pairs, rows: int, columns: int) -> tuple[Lanes, Lanes, Lanes]:
    """Each cell's score. Returns their sum, their sum of squares, and the number of outliers."""
    total, squares, outliers = 0.0, 0.0, 0.0
    for x in range(1, rows + 1):
        across = pairs.first[SHARE, x] - pairs.first[SHARE, x - 1]
        for y in range(1, columns + 1):
            down = pairs.second[SHARE, y] - pairs.second[SHARE, y - 1]
            probability = across * down + _over_cell(pairs.corners.excess, x, y)
            pairs.inverse[x, y] = inverse = 1 / max(probability, LEAST_PROBABILITY)
            pairs.score[x, y] = score = _over_cell(pairs.corners.density, x, y) * inverse
            total += pairs.adjusted[x, y] * score * (probability > LEAST_PROBABILITY)
            squares += pairs.adjusted[x, y] * score * score
            outliers += pairs.adjusted[x, y] * (inverse > 1e4)
    return total, squares, outliers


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
        score, information, outliers = _scores(pairs, rows, columns)
        # Short steps do not pass the peak, to where outliers have ceased to count.
        search = step(search, score, information, where(outliers, 0.05, 0.4))
        if lane_sum(search.done) == WIDTH:
            break
    return rho


@subroutine
def _shifts(
    own: Lanes, other: Lanes, sizes: tuple[int, int], rho: Lanes, pull: Lanes, out: Lanes
) -> None:
    """For the item in the rows of `pull`, which is each cell's count * score / probability."""
    clear(out)
    steep = 1 / sqrt(1 - rho * rho)
    for k in range(1, sizes[0]):
        slope, lower = 0.0, 0.0
        for y in range(1, sizes[1] + 1):
            is_last = y == sizes[1]
            upper = 1.0 if is_last else below(other[THRESHOLD, y], own[THRESHOLD, k], rho, steep)
            slope += (upper - lower) * (pull[k, y] - pull[k + 1, y])
            lower = upper
        slope *= normal_density(own[THRESHOLD, k])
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
    """For one group's codes (items, cases): `_Pairs.results`, the tables, and the influences.

    The first is (pairs, 3), and the others (pairs, side * side).
    """
    items, _, side = margins.shape
    count, pairs = items * (items - 1) // 2, _pairs(side)
    tables, influences = np.zeros((count, side * side), np.int32), np.empty((count, side * side))
    results, flat_margins = np.empty((count, 3)), margins.reshape(items, 3 * side)
    bits = np.zeros((items, side, codes.shape[1] // 64 + 1), np.uint64)
    _tabulate(codes, bits, tables.reshape(count, side, side))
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
