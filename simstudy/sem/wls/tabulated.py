"""The sampling covariances of thresholds and polychoric correlations, from look-ups by cell.

They are the sums over cases of the products of influences. Only those of two correlations need
such products: a threshold's influence is a step, so its covariances are cumulative sums.
"""

import numpy as np

from simstudy.kernels.compiling import kernel, subroutine
from simstudy.kernels.lanes import WIDTH, Lanes, _as_floats, zeros
from simstudy.sem.wls.polychoric import SHARE, WEIGHT, locate

_CASES = 64  # at a time, so that their influences stay in the processor's cache


@subroutine
def _look_up(
    codes: np.ndarray, side: int, influences: np.ndarray, places: np.ndarray, out: np.ndarray
) -> None:
    """Each case's influences on the correlations, in the first columns of `out`."""
    for row in range(len(codes)):
        case, found = codes[row], out[row]
        locate(case, side, places)
        for i in range(1, len(case)):
            pair = np.uint64(i * (i - 1) // 2)
            start = (pair * np.uint64(side) + case[i]) * np.uint64(side)
            for j in range(np.uint64(i)):
                found[pair + j] = influences[start + places[j]]


@kernel
def case_influences(codes: np.ndarray, side: int, influences: np.ndarray) -> np.ndarray:
    """(cases, pairs)."""
    out = np.empty((len(codes), len(influences)))
    _look_up(codes, side, influences.reshape(-1), np.empty(codes.shape[1], np.uint64), out)
    return out


@subroutine
def _add_products(z: Lanes, floats: np.ndarray, count: int, out: Lanes) -> None:
    """out += z'z in the first `count` rows' lower triangle, eight rows at a time in registers."""
    for i in range(0, count, 8):
        for j in range(i // WIDTH + 1):
            s0 = s1 = s2 = s3 = s4 = s5 = s6 = s7 = 0.0
            for case in range(len(z)):
                x, y = floats[case, i:], z[case, j]
                s0, s1, s2, s3 = s0 + x[0] * y, s1 + x[1] * y, s2 + x[2] * y, s3 + x[3] * y
                s4, s5, s6, s7 = s4 + x[4] * y, s5 + x[5] * y, s6 + x[6] * y, s7 + x[7] * y
            out[i, j] += s0
            out[i + 1, j] += s1
            out[i + 2, j] += s2
            out[i + 3, j] += s3
            out[i + 4, j] += s4
            out[i + 5, j] += s5
            out[i + 6, j] += s6
            out[i + 7, j] += s7


@subroutine
def _add_by_category(codes: np.ndarray, z: Lanes, out: Lanes) -> None:
    for row in range(len(codes)):
        for i in range(codes.shape[1]):
            sums, case = out[i, codes[row, i]], z[row]
            for j in range(len(case)):
                sums[j] += case[j]


@subroutine
def _with_correlations(margin: np.ndarray, sums: np.ndarray, out: np.ndarray) -> None:
    """One item's thresholds, from the `sums` (side, pairs) of influences in its categories."""
    for x in range(2, len(sums)):
        for m in range(out.shape[1]):
            sums[x, m] += sums[x - 1, m]
    for k in range(1, len(out) + 1):
        for m in range(out.shape[1]):
            out[k - 1, m] = margin[WEIGHT, k] * (sums[k, m] - margin[SHARE, k] * sums[-1, m])


@subroutine
def _with_thresholds(
    first: np.ndarray, second: np.ndarray, table: np.ndarray, out: np.ndarray
) -> None:
    """Two items' thresholds, from their margins and their `table`, which becomes cumulative."""
    side = len(table)
    for x in range(1, side):
        across = 0.0
        for y in range(1, side):
            across += table[x, y]
            table[x, y] = across + (table[x - 1, y] if x > 1 else 0.0)
    for x in range(1, out.shape[0] + 1):
        for y in range(1, out.shape[1] + 1):
            p, q = first[SHARE, x], second[SHARE, y]
            both = table[x, y] - p * table[-1, y] - q * (table[x, -1] - p * table[-1, -1])
            out[x - 1, y - 1] = first[WEIGHT, x] * second[WEIGHT, y] * both


@subroutine
def _within_item(margin: np.ndarray, n: float, out: np.ndarray) -> None:
    for x in range(1, len(out) + 1):
        for y in range(1, x + 1):
            both = n * margin[SHARE, y] * (1 - margin[SHARE, x])
            out[x - 1, y - 1] = margin[WEIGHT, x] * margin[WEIGHT, y] * both


@kernel
def covariances(
    codes: np.ndarray,
    margins: np.ndarray,
    starts: np.ndarray,
    tables: np.ndarray,
    influences: np.ndarray,
) -> np.ndarray:
    """Of the correlations, then each item's thresholds from its place in `starts` to the next."""
    (items, _, side), pairs = margins.shape, len(tables)
    blocks, places = -(-pairs // WIDTH), np.empty(items, np.uint64)
    width = blocks * WIDTH
    z, sums = zeros((_CASES, blocks)), zeros((items, side, blocks))
    products, floats = zeros((width, blocks)), _as_floats(z, (_CASES, width))
    for first in range(0, len(codes), _CASES):
        part = codes[first : first + _CASES]
        _look_up(part, side, influences.reshape(-1), places, floats)
        _add_products(z[: len(part)], floats, pairs, products)
        _add_by_category(part, z, sums)

    out, lower = np.empty((starts[-1], starts[-1])), _as_floats(products, (width, width))
    by_category, grids = _as_floats(sums, (items, side, width)), tables.reshape(pairs, side, side)
    for a in range(pairs):
        for b in range(a + 1):
            out[a, b] = lower[a, b]
    for i in range(items):
        rows, answered = out[starts[i] : starts[i + 1]], 0.0
        for row in range(len(codes)):
            answered += codes[row, i] > 0
        _with_correlations(margins[i], by_category[i], rows[:, :pairs])
        _within_item(margins[i], answered, rows[:, starts[i] : starts[i + 1]])
        for j in range(i):
            grid = grids[i * (i - 1) // 2 + j]
            _with_thresholds(margins[i], margins[j], grid, rows[:, starts[j] : starts[j + 1]])
    for a in range(len(out)):
        for b in range(a):
            out[b, a] = out[a, b]
    return out
