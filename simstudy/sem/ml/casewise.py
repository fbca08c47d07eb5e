"""Add up the rows' scores and their outer products, with one row in each lane.

With W = Sigma^-1 and a row's deviation r, its score for an entry is
c [(u'W r)(v'W r + mean_j) - u'W v], where u, v and c are as in `sem.index.Derivatives`.
"""

from typing import NamedTuple

import numpy as np

from simstudy.kernels.across import lane_sum
from simstudy.kernels.compiling import inlined, kernel, subroutine
from simstudy.kernels.lanes import WIDTH, Lanes, clear, load, load_lane, store, zeros
from simstudy.kernels.linalg import dot, forward
from simstudy.sem.ml.likelihood import factor_sigma


class Scoring(NamedTuple):
    """What scores a row. Each array starts with (reps, groups)."""

    centre: np.ndarray  # (p,) r = x - centre
    fitted: np.ndarray  # (p, p) r's regression on the covariates is r @ fitted; or (0, p)
    w: np.ndarray  # (cells, p, p), with zeros for missing variables
    u: np.ndarray  # (p, entries) c u
    v: np.ndarray  # (p, entries)
    mean: np.ndarray  # (entries,) mean_j, where it is the constant's; else 0
    expected: np.ndarray  # (cells, entries) c u'W v


class Sums(NamedTuple):
    """Sums over each group's rows. Each array starts with (reps, groups)."""

    outer: np.ndarray  # (entries, entries) of the scores' outer products
    total: np.ndarray  # (entries,) of the scores
    powers: np.ndarray  # (2,) of the squared lengths of the whitened r and r r'


class _Pending(NamedTuple):
    """The rows that wait in the lanes, and the sums so far. An empty lane is all zeros."""

    pulled: Lanes  # (2, p) W r, and W times its fitted part
    score: Lanes  # (entries,) starts as c u'W v and ends negated; only products of scores are used
    total: Lanes  # (entries,)
    outer: Lanes  # (entries, entries)


@inlined
def row_times(matrix: np.ndarray, x: np.ndarray, out: np.ndarray) -> None:
    """out = x @ matrix."""
    for j in range(len(out)):
        out[j] = 0
    for i in range(len(matrix)):
        factor = x[i]
        for j in range(len(out)):
            out[j] += factor * matrix[i, j]


@subroutine
def _pull(w: np.ndarray, fitted: np.ndarray, parts: np.ndarray, powers: np.ndarray) -> None:
    """Given r, complete `parts` = (r, its fitted part f, W r, W f), and add to `powers`."""
    row_times(w, parts[0], parts[2])
    if len(fitted):
        row_times(fitted, parts[0], parts[1])
        row_times(w, parts[1], parts[3])
    own, other, cross = 0.0, 0.0, 0.0
    for i in range(len(w)):
        own += parts[0, i] * parts[2, i]
        other += parts[1, i] * parts[3, i]
        cross += parts[1, i] * parts[2, i]
    powers[0] += own + other - 2 * cross
    powers[1] += own**2 + other**2 - 2 * cross**2


@inlined
def _product(u: np.ndarray, v: np.ndarray, mean: np.ndarray, e: int, pulled: Lanes) -> Lanes:
    """c (u'W r)(v'W r + mean_j) for the entry e, given W r."""
    left, right = 0.0, 0.0
    for i in range(len(pulled)):
        left += u[i, e] * pulled[i]
        right += v[i, e] * pulled[i]
    return left * (right + mean[e])


@subroutine
def _add_pending(
    u: np.ndarray, v: np.ndarray, mean: np.ndarray, fits: bool, rows: _Pending
) -> None:
    score = rows.score
    for a in range(len(score)):
        score[a] -= _product(u, v, mean, a, rows.pulled[0])
        if fits:
            score[a] += _product(u, v, mean, a, rows.pulled[1])
        rows.total[a] += score[a]
        for b in range(a + 1):
            rows.outer[a, b] += score[a] * score[b]
    clear(score)
    clear(rows.pulled)


@subroutine
def _take_sums(rows: _Pending, total: np.ndarray, outer: np.ndarray) -> None:
    for a in range(len(total)):
        total[a], rows.total[a] = lane_sum(rows.total[a]), 0.0
        for b in range(a + 1):
            outer[a, b] = outer[b, a] = lane_sum(rows.outer[a, b])
            rows.outer[a, b] = 0.0


@subroutine
def _add_group(
    scoring: Scoring,
    values: np.ndarray,
    group: np.ndarray,
    cell: np.ndarray,
    at: tuple[int, int],
    parts: np.ndarray,
    rows: _Pending,
    sums: Sums,
) -> None:
    """The sums of one replication and group."""
    u, v, mean, fitted = scoring.u[at], scoring.v[at], scoring.mean[at], scoring.fitted[at]
    centre, w, expected, lane = scoring.centre[at], scoring.w[at], scoring.expected[at], 0
    for row in range(len(values)):
        if group[row] == at[1]:
            for i in range(len(centre)):
                parts[0, i] = 0 if np.isnan(values[row, i]) else values[row, i] - centre[i]
            _pull(w[cell[row]], fitted, parts, sums.powers[at])
            load_lane(rows.pulled[0], lane, parts[2])
            load_lane(rows.pulled[1], lane, parts[3, : len(fitted)])
            load_lane(rows.score, lane, expected[cell[row]])
            lane += 1
        if lane == WIDTH or row == len(values) - 1:
            _add_pending(u, v, mean, len(fitted) > 0, rows)
            lane = 0
    _take_sums(rows, sums.total[at], sums.outer[at])


@kernel
def add_rows(
    scoring: Scoring, values: np.ndarray, group: np.ndarray, cell: np.ndarray, sums: Sums
) -> None:
    """Fill `sums` from rows (reps, rows, p), each in a `group` (or -1) and a `cell` of it."""
    reps, groups, p, entries = scoring.u.shape
    parts = np.zeros((4, p))
    rows = _Pending(zeros((2, p)), zeros((entries,)), zeros((entries,)), zeros((entries, entries)))
    for r in range(reps):
        for g in range(groups):
            _add_group(scoring, values[r], group[r], cell[r], (r, g), parts, rows, sums)


@kernel
def invert_cells(covariances: np.ndarray, means: np.ndarray, count: int, out: np.ndarray) -> None:
    """Each cell's W, flat, given its `means` and the Sigma of each `count` cells in a row."""
    p = means.shape[1]
    sigma, root, units = zeros((p, p)), zeros((p, p)), zeros((p, p))
    mean, floors = zeros((p,)), zeros((p,))
    for first in range(0, len(means), WIDTH):
        load(mean, first, means)
        for lane in range(min(WIDTH, len(means) - first)):
            load_lane(sigma, lane, covariances[(first + lane) // count])
        nan_if_singular = 0 * factor_sigma(sigma, mean, root, floors)
        for i in range(p):
            clear(units[i])
            units[i, i] = 1.0
            forward(root, p, p, units[i], i)
            for j in range(i + 1):
                sigma[i, j] = sigma[j, i] = dot(units[i], units[j], i, p) + nan_if_singular
        store(sigma, first, out)
