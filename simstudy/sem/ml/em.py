"""The saturated model of incomplete rows, by the EM algorithm (Dempster, Laird and Rubin, 1977).

With K = Sigma^-1, the missing variables m of a cell have the conditional covariances
C = K[m, m]^-1 and the regression -C K[m, o] on the observed ones o. So a step inverts Sigma only
once. A point is an array (p + 1, p): Sigma, then the means less those of the start.
"""

from math import log, sqrt
from typing import NamedTuple

import numpy as np

from simstudy.core.sample import Moments
from simstudy.kernels.compiling import inlined, kernel, subroutine
from simstudy.kernels.linalg import SINGULAR, dot
from simstudy.sem.ml.likelihood import Cells

_TOLERANCE = 1e-10  # for a step's squared length in standard errors of complete data
_MOST_CYCLES = 1000
_ROUNDING = 1e-13  # how much F may seem to rise, for each unit of its size


class _Workspace(NamedTuple):
    seen: np.ndarray  # (p + 1, p) the observed values' sums of products, then their sums
    unseen: np.ndarray  # (p + 1, p) the missing values' share: a half of the symmetric products
    precision: np.ndarray  # (p, p) K
    rows: np.ndarray  # (p, p) a cell's C in the columns m, and C K[m, o] in the others
    products: np.ndarray  # (p, p)
    vectors: np.ndarray  # (3, p)
    missing: np.ndarray  # (p,) m


@inlined
def _add(out: np.ndarray, factor: float, x: np.ndarray) -> None:
    for j in range(len(out)):
        out[j] += factor * x[j]


@subroutine
def _sweep(matrix: np.ndarray, at: np.ndarray, count: int, rows: np.ndarray) -> float:
    """Gauss-Jordan elimination on the first `count` of the rows `at`, which go to `rows`.

    Returns the log determinant of their square block, or NaN if it is not positive definite.
    """
    log_determinant = 0.0
    for a in range(count):
        for j in range(len(matrix)):
            rows[a, j] = matrix[at[a], j]
    for a in range(count):
        pivot, rows[a, at[a]] = rows[a, at[a]], 1
        log_determinant += log(pivot) if pivot > SINGULAR * matrix[at[a], at[a]] else np.nan
        for j in range(len(matrix)):
            rows[a, j] *= 1 / pivot
        for b in range(count):
            if b != a:
                factor, rows[b, at[a]] = rows[b, at[a]], 0
                _add(rows[b], -factor, rows[a])
    return log_determinant


@inlined
def _expect(n: float, mean: np.ndarray, s: np.ndarray, mu: np.ndarray, w: _Workspace) -> float:
    """Add one cell to `w.unseen`. Returns its n/2 (log |K[m, m]| - the size of m)."""
    p, count, m = len(mu), 0, w.missing
    observed, residual, filled = w.vectors[0], w.vectors[1], w.vectors[2]
    for j in range(p):
        is_missing = np.isnan(mean[j])
        observed[j], residual[j] = (0.0, 0.0) if is_missing else (mean[j], mean[j] - mu[j])
        m[count] = j
        count += is_missing
    log_determinant = _sweep(w.precision, m, count, w.rows)
    for a in range(count):
        filled[a] = mu[m[a]] - dot(w.rows[a], residual, 0, p)
        w.unseen[p, m[a]] += n * filled[a]
        _add(w.unseen[m[a]], n * filled[a], observed)
        for b in range(a + 1):
            share = n / 2 if a == b else n
            w.unseen[m[a], m[b]] += share * (filled[a] * filled[b] + w.rows[a, m[b]])
    for a in range(count if n > 1 else 0):  # a single row has no spread
        covariances = w.products[0]  # of the predicted m[a] with the observed variables
        for j in range(p):
            covariances[j] = 0
        for j in range(p):
            _add(covariances, -w.rows[a, j], s[j])
        _add(w.unseen[m[a]], n, covariances)
        for b in range(a + 1):
            w.unseen[m[a], m[b]] -= (n / 2 if a == b else n) * dot(covariances, w.rows[b], 0, p)
    return n / 2 * (log_determinant - count)


@subroutine
def _step(cells: Cells, point: np.ndarray, out: np.ndarray, w: _Workspace) -> float:
    """Write the next point to `out`. Returns F at `point`, or NaN if its Sigma is singular."""
    p, n = point.shape[1], 0.0
    for i in range(p):
        w.missing[i] = i
    for i in range(p + 1):
        for j in range(p):
            w.unseen[i, j] = 0
    per_case, value = _sweep(point[:p], w.missing, p, w.precision), 0.0
    for cell in range(len(cells.counts)):
        if cells.counts[cell]:
            n += cells.counts[cell]
            value += _expect(
                cells.counts[cell], cells.means[cell], cells.covariances[cell], point[p], w
            )
    mu = out[p]
    for i in range(p):
        mu[i] = (w.seen[p, i] + w.unseen[p, i]) / n
    for i in range(p):
        for j in range(p):
            out[i, j] = (w.seen[i, j] + (w.unseen[i, j] + w.unseen[j, i])) / n - mu[i] * mu[j]
            scatter = out[i, j] + (mu[i] - point[p, i]) * (mu[j] - point[p, j])
            per_case += w.precision[i, j] * scatter
    return value + n / 2 * per_case


@subroutine
def _squared_length(move: np.ndarray, w: _Workspace) -> float:
    """By the information of one complete row: tr((K dSigma)^2) / 2 + dmu' K dmu."""
    p, total = move.shape[1], 0.0
    for i in range(p):
        total += move[p, i] * dot(w.precision[i], move[p], 0, p)
        for j in range(p):
            w.products[i, j] = 0
        for j in range(p):
            _add(w.products[i], w.precision[i, j], move[j])
        for j in range(i + 1):
            total += w.products[i, j] * w.products[j, i] * (0.5 if i == j else 1)
    return total


@subroutine
def _combine(a: float, x: np.ndarray, b: float, y: np.ndarray, out: np.ndarray) -> None:
    for i in range(len(out)):
        for j in range(out.shape[1]):
            out[i, j] = a * x[i, j] + b * y[i, j]


@subroutine
def _climb(cells: Cells, n: float, point: np.ndarray, spare: np.ndarray, w: _Workspace) -> float:
    """Move `point` to the maximum and return its F, or NaN if there is none.

    Two steps are extrapolated as in SQUAREM (Varadhan and Roland, 2008), unless F then rises.
    """
    first, second, move, bend, longest = spare[0], spare[1], spare[2], spare[3], 4.0
    for _ in range(_MOST_CYCLES):
        value = _step(cells, point, first, w)
        _combine(1.0, first, -1.0, point, move)
        squared_move = _squared_length(move, w)
        if n * squared_move < _TOLERANCE:
            _combine(1.0, first, 0.0, move, point)
            return value
        value += 0 * _step(cells, first, second, w)
        if np.isnan(value):
            break
        _combine(1.0, second, -1.0, first, bend)
        _combine(1.0, bend, -1.0, move, bend)
        length = max(1, min(sqrt(squared_move / _squared_length(bend, w)), longest))
        _combine(2 * length, move, length**2, bend, move)
        _combine(1.0, point, 1.0, move, first)
        if _step(cells, first, point, w) <= value + _ROUNDING * (abs(value) + 1e4):
            longest *= 4 if length == longest else 1
        else:
            _combine(1.0, second, 0.0, second, point)
            longest = max(4, length / 4)
    return np.nan


@subroutine
def _add_seen(cells: Cells, seen: np.ndarray, observed: np.ndarray) -> None:
    p = len(observed)
    for cell, n in enumerate(cells.counts):
        for j in range(p):
            observed[j] = 0 if np.isnan(cells.means[cell, j]) else cells.means[cell, j]
        _add(seen[p], n, observed)
        for i in range(p):
            for j in range(p):
                seen[i, j] += n * (cells.covariances[cell, i, j] + observed[i] * observed[j])


@kernel
def _climb_all(
    batch: Cells, sizes: np.ndarray, points: np.ndarray, seen: np.ndarray, values: np.ndarray
) -> None:
    p = points.shape[2]
    squares, spare = np.zeros((3, p, p)), np.zeros((5, p + 1, p))
    vectors, missing = np.zeros((3, p)), np.zeros(p + 1, np.uint32)
    for k in range(len(points)):
        cells = Cells(batch.counts[k], batch.means[k], batch.covariances[k])
        w = _Workspace(seen[k], spare[4], squares[0], squares[1], squares[2], vectors, missing)
        _add_seen(cells, w.seen, vectors[0])
        values[k] = _climb(cells, sizes[k], points[k], spare, w)


def saturated_fit(cells: Cells, start: Moments) -> tuple[Moments, np.ndarray]:
    """The ML moments, and each replication's F. Without a maximum, the `start` and NaN."""
    centred = cells._replace(means=cells.means - start.means[:, :, None])
    points = np.concatenate([start.covariances, np.zeros_like(start.means)[:, :, None]], axis=2)
    values = np.empty(start.counts.shape)
    arrays = *centred, start.counts, points, np.zeros_like(points), values
    counts, means, covariances, *rest = (a.reshape(values.size, *a.shape[2:]) for a in arrays)
    _climb_all(Cells(counts, means, covariances), *rest)
    failed = np.isnan(values)
    points[failed, :-1], points[failed, -1] = start.covariances[failed], 0
    moments = Moments(start.counts, start.means + points[:, :, -1], points[:, :, :-1].copy())
    return moments, np.asarray(sum(values.T))
