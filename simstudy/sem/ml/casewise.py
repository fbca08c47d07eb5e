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

_DEPTH = 4  # rows in each lane, which share one pass over the outer products


class Scoring(NamedTuple):
    """What scores a row. Each array starts with (reps, groups)."""

    centre: np.ndarray  # (p,) r = x - centre
    fitted: np.ndarray  # (p, p) r's regression on the covariates is r @ fitted; or (0, p)
    w: np.ndarray  # (cells, p, p), with zeros for missing variables
    vectors: np.ndarray  # (vectors, p) every u and v
    mean: np.ndarray  # (entries,) mean_j, where it is the constant's; else 0
    expected: np.ndarray  # (cells, entries) c u'W v


class Entries(NamedTuple):
    """Each array is (entries,)."""

    u: np.ndarray  # its place among the vectors
    v: np.ndarray
    c: np.ndarray


class Sums(NamedTuple):
    """Sums over each group's rows. Each array starts with (reps, groups)."""

    outer: np.ndarray  # (entries, entries) of the scores' outer products
    total: np.ndarray  # (entries,) of the scores
    powers: np.ndarray  # (2,) of the squared lengths of the whitened r and r r'


class _Pending(NamedTuple):
    """The rows that wait in the lanes, and the sums so far. An empty lane is all zeros."""

    pulled: Lanes  # (2, _DEPTH, p) W r, and W times its fitted part
    scores: Lanes  # (_DEPTH, entries) start as c u'W v and end negated; only products are used
    projected: Lanes  # (vectors,)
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


@inlined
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


@subroutine
def _add_products(
    entries: Entries,
    vectors: np.ndarray,
    mean: np.ndarray,
    pulled: Lanes,
    sign: float,
    rows: _Pending,
    out: Lanes,
) -> None:
    """out += sign c (u'W r)(v'W r + mean_j) for each entry, given W r."""
    for k in range(len(vectors)):
        rows.projected[k] = dot(vectors[k], pulled, 0, len(pulled))
    for e in range(len(out)):
        left, right = rows.projected[entries.u[e]], rows.projected[entries.v[e]]
        out[e] += sign * entries.c[e] * left * (right + mean[e])


@subroutine
def _add_pending(
    entries: Entries, vectors: np.ndarray, mean: np.ndarray, fits: bool, rows: _Pending
) -> None:
    for d in range(_DEPTH):
        _add_products(entries, vectors, mean, rows.pulled[0, d], -1.0, rows, rows.scores[d])
        if fits:
            _add_products(entries, vectors, mean, rows.pulled[1, d], 1.0, rows, rows.scores[d])
    s = rows.scores
    for a in range(len(rows.total)):
        w, x, y, z = s[0, a], s[1, a], s[2, a], s[3, a]
        rows.total[a] += w + x + y + z
        for b in range(a + 1):
            rows.outer[a, b] += w * s[0, b] + x * s[1, b] + y * s[2, b] + z * s[3, b]
    clear(rows.scores)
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
    entries: Entries,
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
    vectors, mean, fitted = scoring.vectors[at], scoring.mean[at], scoring.fitted[at]
    centre, w, expected, count = scoring.centre[at], scoring.w[at], scoring.expected[at], 0
    for row in range(len(values)):
        if group[row] == at[1]:
            for i in range(len(centre)):
                parts[0, i] = 0 if np.isnan(values[row, i]) else values[row, i] - centre[i]
            _pull(w[cell[row]], fitted, parts, sums.powers[at])
            depth, lane = divmod(count, WIDTH)
            load_lane(rows.pulled[0, depth], lane, parts[2])
            load_lane(rows.pulled[1, depth], lane, parts[3, : len(fitted)])
            load_lane(rows.scores[depth], lane, expected[cell[row]])
            count += 1
        if count == _DEPTH * WIDTH or (count and row == len(values) - 1):
            _add_pending(entries, vectors, mean, len(fitted) > 0, rows)
            count = 0
    _take_sums(rows, sums.total[at], sums.outer[at])


@kernel
def add_rows(
    entries: Entries,
    scoring: Scoring,
    values: np.ndarray,
    group: np.ndarray,
    cell: np.ndarray,
    sums: Sums,
) -> None:
    """Fill `sums` from rows (reps, rows, p), each in a `group` (or -1) and a `cell` of it."""
    (reps, groups, k, p), e = scoring.vectors.shape, len(entries.c)
    parts, pulled = np.zeros((4, p)), zeros((2, _DEPTH, p))
    rows = _Pending(pulled, zeros((_DEPTH, e)), zeros((k,)), zeros((e,)), zeros((e, e)))
    for r in range(reps):
        for g in range(groups):
            _add_group(entries, scoring, values[r], group[r], cell[r], (r, g), parts, rows, sums)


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
