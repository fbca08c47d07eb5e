"""Sort incomplete rows into cells: a group's rows that have the same variables observed."""

import numpy as np

from simstudy.core.sample import Rows, moments_of
from simstudy.kernels.compiling import inlined, kernel, subroutine
from simstudy.sem.ml.likelihood import Cells

_SCRAMBLE = np.uint64(0x9E3779B97F4A7C15)  # 2^64 over the golden ratio, for Fibonacci hashing


@inlined
def _are_alike(values: np.ndarray, group: np.ndarray, a: int, b: int) -> bool:
    same = group[a] == group[b]
    for j in range(values.shape[1]):
        same &= np.isnan(values[a, j]) == np.isnan(values[b, j])
    return same


@subroutine
def _number(
    values: np.ndarray, group: np.ndarray, firsts: np.ndarray, used: np.ndarray, cell: np.ndarray
) -> None:
    """One data set. `firsts` is a hash table of each cell's first row; `used` counts the cells."""
    last = len(firsts) - 1  # a power of 2, less 1
    for row, g in enumerate(group):
        code, missing = np.uint64(g + 1), 0
        for j in range(values.shape[1]):
            missing += np.isnan(values[row, j])
            code = (code + np.uint64(np.isnan(values[row, j]))) * _SCRAMBLE
        if g < 0 or missing == values.shape[1]:
            continue
        place = np.int64(code >> np.uint64(32)) & last
        while firsts[place] >= 0 and not _are_alike(values, group, row, firsts[place]):
            place = (place + 1) & last
        if firsts[place] < 0:
            firsts[place], cell[row] = row, used[g]
            used[g] += 1
        cell[row] = cell[firsts[place]]


@kernel
def _number_all(values: np.ndarray, group: np.ndarray, used: np.ndarray, size: int) -> np.ndarray:
    cell = np.full(group.shape, -1)
    for r in range(len(values)):
        _number(values[r], group[r], np.full(size, -1), used[r], cell[r])
    return cell


def number_cells(rows: Rows, groups: int) -> tuple[np.ndarray, np.ndarray]:
    """Each row's cell within its group (reps, rows), and each group's count (reps, groups).

    Cells are numbered as they appear. A row without a group or without any value gets -1.
    """
    values, group = np.require(rows.values, float, ["C", "W"]), np.array(rows.group, int, order="C")
    used = np.zeros((len(group), groups), int)
    return _number_all(values, group, used, 2 << group.shape[1].bit_length()), used


def cells_by_pattern(rows: Rows, groups: int) -> tuple[Cells, np.ndarray]:
    """The cells, and each row's cell."""
    cell, used = number_cells(rows, groups)
    count, missing = max(1, used.max()), np.isnan(rows.values)
    index = np.where(cell < 0, -1, rows.group * count + cell)
    filled = Rows(np.where(missing, 0, rows.values), index)
    counts, means, covariances = moments_of(filled, groups * count)
    r, row, variable = np.unravel_index(np.flatnonzero(missing), missing.shape)
    is_used = cell[r, row] >= 0
    means[r[is_used], index[r, row][is_used], variable[is_used]] = np.nan
    covariances[counts == 0] = 0
    arrays = counts, means, covariances
    return Cells(*(a.reshape(len(a), groups, count, *a.shape[2:]) for a in arrays)), cell
