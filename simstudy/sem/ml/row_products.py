"""The fourth moments of each group's rows, as a root that is no larger than the rows themselves."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from simstudy.kernels.compiling import inlined, kernel, subroutine
from simstudy.sem.dense import semidefinite_roots
from simstudy.sem.ml.casewise import row_times

# Sums over rows are matrix products in runs of these lengths, padded with zeros. Their shapes then
# depend on one replication alone, and so does their rounding.
_ROWS_UNIT, _ROWS_AT_ONCE = 32, 256

Where = tuple[np.ndarray, np.ndarray]
"""The replication and the group of each of some matrices."""


class Root(NamedTuple):
    """For some groups, F with F'F = X'X, and with no more rows than X has rows or columns."""

    at: Where
    factor: np.ndarray  # (len(at), rows, moments)


class RowProducts(NamedTuple):
    """X, with a row a a' - f f' - Q and then a - f for each row of the data.

    For a row's deviations r, which are 0 where it has no value, a = r P and f = r `fitted`.
    """

    values: np.ndarray  # (reps, rows, p)
    cell: np.ndarray  # (reps, rows)
    centre: np.ndarray  # (reps, groups, p)
    fitted: np.ndarray  # (reps, groups, p or 0, p)
    pull: np.ndarray  # (reps, groups, cells, p, p) P
    expected: np.ndarray  # (reps, groups, cells, p, p) Q


@inlined
def _row_products(
    data: RowProducts, at: tuple[int, int], row: int, vectors: np.ndarray, out: np.ndarray
) -> None:
    r, a, f = vectors[0], vectors[1], vectors[2]
    values, cell, p = data.values[at[0], row], data.cell[at[0], row], len(r)
    centre, expected = data.centre[at], data.expected[at][cell]
    for i in range(p):
        r[i] = 0 if np.isnan(values[i]) else values[i] - centre[i]
    row_times(data.pull[at][cell], r, a)
    row_times(data.fitted[at], r, f)
    for i in range(p):
        part = out[i * (i + 1) // 2 :]
        for j in range(i + 1):
            part[j] = a[i] * a[j] - f[i] * f[j] - expected[i, j]
    means = out[p * (p + 1) // 2 :]
    for i in range(len(means)):
        means[i] = a[i] - f[i]


@subroutine
def _group_products(
    data: RowProducts, at: tuple[int, int], rows: np.ndarray, vectors: np.ndarray, out: np.ndarray
) -> None:
    for k, row in enumerate(rows):
        if row >= 0:
            _row_products(data, at, row, vectors, out[k])


@kernel
def _fill_products(data: RowProducts, at: Where, rows: np.ndarray, out: np.ndarray) -> None:
    """X for each group `at`, and its `rows`. Those numbered -1 are left as they are."""
    vectors = np.zeros((3, data.values.shape[2]))
    for k in range(len(rows)):
        _group_products(data, (at[0][k], at[1][k]), rows[k], vectors, out[k])


def roots(data: RowProducts, group: np.ndarray, moments: int) -> Iterator[Root]:
    """The roots of each group's X'X. `group` (reps, rows) is -1 for a row that is left out."""
    reps, groups, _ = data.centre.shape
    data = RowProducts(*(np.require(array, requirements=["C", "W"]) for array in data))
    order = np.argsort(group, axis=1, kind="stable")
    places = np.arange(reps)[:, None] * (groups + 1) + group + 1
    counts = np.bincount(places.ravel(), minlength=reps * (groups + 1)).reshape(reps, -1)
    starts, counts = counts.cumsum(axis=1)[:, :-1], counts[:, 1:]
    lengths = -(-np.maximum(counts, 1) // _ROWS_UNIT)

    def padded(at: Where, positions: np.ndarray) -> np.ndarray:
        is_row = positions < counts[at][:, None]
        rows = order[at[0][:, None], is_row * (starts[at][:, None] + positions)]
        x = np.zeros((*rows.shape, moments))
        _fill_products(data, at, np.where(is_row, rows, -1), x)
        return x

    for length in np.unique(lengths):
        r, g = np.divmod(np.flatnonzero(lengths == length), groups)
        positions, step = np.arange(length * _ROWS_UNIT), max(_ROWS_AT_ONCE, moments // 8)
        runs = (padded((r, g), positions[k : k + step]) for k in positions[::step])
        if len(positions) <= moments:
            yield Root((r, g), np.concatenate(list(runs), axis=1))
        else:
            total = np.zeros((len(r), moments, moments))
            for x in runs:
                total += x.mT @ x
            yield Root((r, g), semidefinite_roots(total))
