"""The groups' moments in resamples, without building their rows."""

import numpy as np

from simstudy.core.sample import Moments
from simstudy.kernels.compiling import kernel, subroutine
from simstudy.kernels.lanes import WIDTH, Lanes, as_floats, clear, flat, store, where, zeros

_PLACES = 32  # gathered at a time, so that the waits for their rows overlap
_ROUNDING = 1e-12  # a variance below this share of the mean square is that of a constant


def resampled_moments(
    values: np.ndarray, centre: np.ndarray, rows: np.ndarray, group: np.ndarray, groups: int
) -> Moments:
    """From `values` (n, p), the `rows` (resamples, places) and each place's `group`.

    Sums are taken about `centre`, which should be near the means. A row of -1 is left out.
    """
    n, p = values.shape
    padded = np.zeros((n + 1, p + 1))  # a last row that adds nothing, and a column that counts
    np.subtract(values, centre, out=padded[:n, :p])
    padded[:n, p] = 1
    shapes = (groups,), (groups, p), (groups, p, p)
    found = Moments(*(np.empty((len(rows), *shape)) for shape in shapes))
    rows = np.where(rows < 0, n, rows) if rows.min() < 0 else rows
    # Unsigned indices are not checked for being negative.
    rows, group = (np.require(a, np.intp, ["C", "W"]).view(np.uintp) for a in (rows, group))
    _moments(padded, rows, group, Moments(*map(flat, found)))
    return found._replace(means=found.means + centre)


@subroutine
def _add_products(
    values: np.ndarray, rows: np.ndarray, group: np.ndarray, x: Lanes, sums: Lanes
) -> None:
    """Each group's sum of x x' over its places, with one of `rows` in each lane."""
    floats, width = as_floats(x, (*x.shape, WIDTH)), x.shape[1]
    for first in range(0, len(group), len(x)):
        for lane in range(len(rows)):
            for k, at in enumerate(rows[lane, first : first + len(x)]):
                for i in range(width):
                    floats[k, i, lane] = values[at, i]
        for k, g in enumerate(group[first : first + len(x)]):
            own, row = sums[g], x[k]
            for i in range(width):
                for j in range(i + 1):
                    own[i, j] += row[i] * row[j]


@kernel
def _moments(values: np.ndarray, rows: np.ndarray, group: np.ndarray, out: Moments) -> None:
    groups, p = out.counts.shape[1], values.shape[1] - 1
    x, sums, varies = zeros((_PLACES, p + 1)), zeros((groups, p + 1, p + 1)), zeros((p,))
    n, mean, s = zeros((groups,)), zeros((groups, p)), zeros((groups, p, p))
    for first in range(0, len(rows), WIDTH):
        clear(sums)
        _add_products(values, rows[first : first + WIDTH], group, x, sums)
        for g in range(groups):
            n[g] = sums[g, p, p]
            for i in range(p):
                mean[g, i], square = sums[g, p, i] / n[g], sums[g, i, i] / n[g]
                varies[i] = square - mean[g, i] * mean[g, i] > _ROUNDING * square
                for j in range(i + 1):
                    covariance = sums[g, i, j] / n[g] - mean[g, i] * mean[g, j]
                    s[g, i, j] = s[g, j, i] = where(varies[i] & varies[j], covariance, 0)
        store(n, first, out.counts)
        store(mean, first, out.means)
        store(s, first, out.covariances)
