"""Small dense linear algebra on Lanes.

A Cholesky factor L overwrites the lower triangle of its matrix, with 1 / L[i, i] on the
diagonal. A pivot that is too small gets 0 there, which drops its variable from every solve. That
one rule serves for missing variables and for singular matrices, and spoils no other lane.
"""

from math import log, prod, sqrt

import numpy as np

from simstudy.kernels.compiling import inlined, kernel, subroutine
from simstudy.kernels.lanes import WIDTH, Lanes, flat, load, split_power, store, where, zeros

SINGULAR = 1e-12
"""A pivot below this share of its diagonal element counts as zero."""

_LOG_2 = log(2)
_ODD_RECIPROCALS = 1 / np.arange(21.0, 0, -2)


@inlined
def span(start: int, stop: int) -> range:
    """A range of indices that are known not to count from the end, which spares each a test."""
    return range(np.uint64(start), np.uint64(stop))


@inlined
def dot(x: Lanes, y: Lanes, start: int, stop: int) -> Lanes:
    total = 0.0
    for k in span(start, stop):
        total += x[k] * y[k]
    return total


@inlined
def two_dots(x: Lanes, y: Lanes, z: Lanes, start: int, stop: int) -> tuple[Lanes, Lanes]:
    """x'y and x'z, in less time than two `dot`s, since x is read once."""
    with_y, with_z = 0.0, 0.0
    for k in span(start, stop):
        with_y += x[k] * y[k]
        with_z += x[k] * z[k]
    return with_y, with_z


@subroutine
def set_floors(a: Lanes, n: int, floors: Lanes) -> None:
    """The smallest pivots that `cholesky` should accept in the leading n by n of `a`."""
    for i in range(n):
        floors[i] = SINGULAR * abs(a[i, i])


@inlined
def _first(envelope: np.ndarray | None, i: int) -> int:
    return 0 if envelope is None else envelope[i]


@inlined
def _pivot(row: Lanes, start: int, j: int, floor: Lanes) -> Lanes:
    """Finish row j, whose diagonal becomes 1 / L[j, j]. Returns 1 if it is dropped."""
    pivot = row[j] - dot(row, row, start, j)
    row[j] = where(pivot > floor, 1 / sqrt(pivot), 0)
    return 1 - (pivot > floor)


@inlined
def _eliminate(row: Lanes, above: Lanes, start: int, j: int) -> None:
    """L[i, j] = (A[i, j] - the sum of L[i, k] L[j, k] for k < j) / L[j, j]."""
    row[j] = (row[j] - dot(row, above, start, j)) * above[j]


@inlined
def _eliminate_two(row: Lanes, first: Lanes, second: Lanes, start: int, j: int) -> None:
    """The same for the columns j and j + 1, for which the row is read only once."""
    with_first, with_second = two_dots(row, first, second, start, j)
    row[j] = (row[j] - with_first) * first[j]
    row[j + 1] = (row[j + 1] - (with_second + row[j] * second[j])) * second[j + 1]


@subroutine
def cholesky(
    a: Lanes, n: int, pivots: int, floors: Lanes, envelope: np.ndarray | None = None
) -> Lanes:
    """Factor the first `pivots` of n columns, and leave their Schur complement in the rest.

    Returns how many pivots were dropped for not exceeding their `floors`. The `envelope` says how
    many zeros each row is known to begin with. L begins with the same zeros, so they are skipped.
    """
    dropped = 0.0
    if pivots % 2:
        dropped += _pivot(a[0], 0, 0, floors[0])
        for i in span(1, n):
            _eliminate(a[i], a[0], 0, 0)
    for pair in range(pivots // 2):
        j = (pivots & 1) + 2 * pair
        start = min(_first(envelope, j), _first(envelope, j + 1))
        dropped += _pivot(a[j], start, j, floors[j])
        _eliminate(a[j + 1], a[j], start, j)
        dropped += _pivot(a[j + 1], start, j + 1, floors[j + 1])
        for i in span(j + 2, n):
            if _first(envelope, i) <= j + 1:
                _eliminate_two(a[i], a[j], a[j + 1], max(start, _first(envelope, i)), j)
    for i in span(pivots, n):
        for j in span(pivots, i + 1):
            a[i, j] -= dot(a[i], a[j], max(_first(envelope, i), _first(envelope, j)), pivots)
    return dropped


@subroutine
def forward(root: Lanes, n: int, pivots: int, x: Lanes, start: int) -> None:
    """x <- L^-1 x for the factored columns, where x is zero before `start`."""
    for i in span(start, pivots):
        x[i] = (x[i] - dot(root[i], x, start, i)) * root[i, i]
    for i in span(pivots, n):
        x[i] -= dot(root[i], x, start, pivots)


@subroutine
def backward(root: Lanes, n: int, pivots: int, x: Lanes) -> None:
    """x <- L'^-1 x for the factored columns, where the rest of x is already solved."""
    for i in span(0, pivots):
        column = np.uint64(pivots - 1 - i)
        left = x[column]
        for k in range(n - 1, pivots - 1 - i, -1):
            left -= root[np.uint64(k), column] * x[np.uint64(k)]
        x[column] = left * root[column, column]


@subroutine
def whiten(root: Lanes, n: int, vectors: Lanes) -> None:
    """Replace the first n elements of each row x of `vectors` by L^-1 x."""
    for i in range(n):
        for v in range(0, len(vectors), 2):
            x, y = vectors[v], vectors[min(v + 1, len(vectors) - 1)]
            of_x, of_y = two_dots(root[i], x, y, 0, i)
            x[i], y[i] = (x[i] - of_x) * root[i, i], (y[i] - of_y) * root[i, i]


@subroutine
def log_determinant(root: Lanes, n: int) -> Lanes:
    """log |L L'|, over the variables that were not dropped."""
    product, powers = 1.0, 0.0
    for i in range(n):  # with the powers of 2 set aside, the product cannot overflow
        product, power = split_power(product * where(root[i, i], root[i, i], 1))
        powers += power
    return -2 * (powers * _LOG_2 + _log_near_one(product))


@inlined
def _log_near_one(x: Lanes) -> Lanes:
    """log x = 2 (r + r^3 / 3 + ...) for r = (x - 1) / (x + 1), to rounding if |r| < 0.18."""
    r, series = (x - 1) / (x + 1), 0.0
    for coefficient in _ODD_RECIPROCALS:
        series = series * (r * r) + coefficient
    return 2 * r * series


@kernel
def _log_determinants(matrices: np.ndarray, n: int) -> np.ndarray:
    a, floors, result = zeros((n, n)), zeros((n,)), zeros((1,))
    out = np.empty((len(matrices), 1))
    for first in range(0, len(matrices), WIDTH):
        load(a, first, matrices)
        set_floors(a, n, floors)
        result[0] = where(cholesky(a, n, n, floors), np.nan, log_determinant(a, n))
        store(result, first, out)
    return out


def log_determinants(matrices: np.ndarray) -> np.ndarray:
    """log |A| for a stack of symmetric matrices; NaN for any that is not positive definite."""
    *stack, n, _ = matrices.shape
    return _log_determinants(flat(matrices.reshape(prod(stack), n, n)), n).reshape(stack)
