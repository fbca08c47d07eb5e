"""The sampling covariances of thresholds and polychoric correlations, from look-ups by cell.

They are the sums over cases of the products of influences. Only those of two correlations need
such products: a threshold's influence is a step, so its covariances are cumulative sums.
"""

import numpy as np

from simstudy.kernels.compiling import kernel, subroutine
from simstudy.kernels.lanes import WIDTH, Lanes, as_floats, zeros
from simstudy.sem.wls.polychoric import SHARE, WEIGHT

_CASES = 64  # at a time, so that their influences stay in the processor's cache


@subroutine
def _look_up(codes: np.ndarray, start: int, influences: np.ndarray, out: np.ndarray) -> None:
    """Write the influences on the correlations to `out`, for the cases from `start` on."""
    for i in range(len(codes)):
        for j in range(i):
            pair = np.uint64(i * (i - 1) // 2 + j)
            table, first, second = influences[pair], codes[i, start:], codes[j, start:]
            for case in range(len(out)):
                out[case, pair] = table[first[case], second[case]]


@kernel
def case_influences(codes: np.ndarray, side: int, influences: np.ndarray) -> np.ndarray:
    """(cases, pairs)."""
    out = np.empty((codes.shape[1], len(influences)))
    for start in range(0, len(out), _CASES):
        _look_up(codes, start, influences.reshape(-1, side, side), out[start : start + _CASES])
    return out


@subroutine
def _add_products(z: Lanes, floats: np.ndarray, count: int, out: Lanes) -> None:
    """out += z'z in the first `count` rows' lower triangle, eight rows at a time in registers.

    `floats` is z again, as (cases, any, 8).
    """
    for eight in range(-(-count // 8)):
        i = 8 * eight
        for j in range(i // WIDTH + 1):
            s0 = s1 = s2 = s3 = s4 = s5 = s6 = s7 = 0.0
            for case in range(len(z)):
                x, y = floats[case, eight], z[case, j]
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
def _add_by_category(codes: np.ndarray, start: int, z: Lanes, out: Lanes) -> None:
    for j in range(len(out)):
        sums = out[j]
        for case in range(len(z)):
            y, row = z[case, j], np.uint64(start + case)
            for i in range(len(codes)):
                sums[i, codes[i, row]] += y


@subroutine
def _with_correlations(margin: np.ndarray, sums: Lanes, out: Lanes) -> None:
    """One item's thresholds, from the `sums` (blocks, side) of influences in its categories."""
    for j in range(len(sums)):
        total = below = 0.0
        for x in range(1, sums.shape[1]):
            total += sums[j, x]
        for k in range(1, len(out) + 1):
            below += sums[j, k]
            out[k - 1, j] = margin[WEIGHT, k] * (below - margin[SHARE, k] * total)


@subroutine
def _with_thresholds(
    first: np.ndarray, second: np.ndarray, table: np.ndarray, out: np.ndarray
) -> None:
    """Two items' thresholds, from their margins and their `table`, which becomes cumulative."""
    side = len(table)
    for x in range(1, side):
        across = 0
        for y in range(1, side):
            across += table[x, y]
            table[x, y] = across + (table[x - 1, y] if x > 1 else 0)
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


@subroutine
def _thresholds(
    codes: np.ndarray, margins: np.ndarray, starts: np.ndarray, tables: np.ndarray, out: np.ndarray
) -> None:
    """The lower triangle of the thresholds' covariances with each other."""
    for i in range(len(codes)):
        rows, answered = out[starts[i] : starts[i + 1]], 0
        for case in range(codes.shape[1]):
            answered += codes[i, case] > 0
        _within_item(margins[i], answered, rows[:, starts[i] : starts[i + 1]])
        for j in range(i):
            table = tables[i * (i - 1) // 2 + j]
            _with_thresholds(margins[i], margins[j], table, rows[:, starts[j] : starts[j + 1]])


@subroutine
def _mirror(lower: np.ndarray, out: np.ndarray) -> None:
    """Make `out` symmetric, writing it in the order of memory."""
    for a in range(np.uint64(len(out))):
        for b in range(a):
            out[a, b] = lower[a, b]
        for b in range(a, np.uint64(len(out))):
            out[a, b] = lower[b, a]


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
    size, blocks = starts[-1], -(-pairs // WIDTH)
    z, sums = zeros((_CASES, blocks)), zeros((blocks, items, side))
    products = zeros((size + 8, -(-size // WIDTH)))  # with room for the last eight rows
    floats, eights = as_floats(z, (_CASES, blocks * WIDTH)), as_floats(z, (_CASES, 2 * blocks, 8))
    for start in range(0, codes.shape[1], _CASES):
        count = min(_CASES, codes.shape[1] - start)
        _look_up(codes, start, influences.reshape(pairs, side, side), floats[:count])
        _add_products(z[:count], eights, pairs, products)
        _add_by_category(codes, start, z[:count], sums)
    for i in range(items):
        _with_correlations(margins[i], sums[:, i], products[starts[i] : starts[i + 1]])
    lower = as_floats(products, (size, products.shape[1] * WIDTH))
    _thresholds(codes, margins, starts, tables.reshape(pairs, side, side), lower)
    out = np.empty((size, size))
    _mirror(lower, out)
    return out
