"""The quantities of the option `impact` at given parameters, with their gradients.

They pass through integrals and roots, so the gradients are central differences.
"""

from collections.abc import Sequence
from functools import cache, lru_cache, partial

import numpy as np

from simstudy.sem.impact.effect_sizes import effect_sizes
from simstudy.sem.impact.names import OF_FOCAL, catalogue, options_of, rows_by_group, variables_of
from simstudy.sem.impact.people import People
from simstudy.sem.impact.selection import Selection
from simstudy.sem.quantities import DenseGradient, Quantity, scaling
from simstudy.sem.table import ParameterTable

_STEP = 1e-5  # in standardised units
_ROUNDING = 1e-12  # where groups' parameters differ by rounding error alone, there is no effect
_NUMBERS_AT_ONCE = 500_000


def sizes_for(table: ParameterTable, sizes: np.ndarray | None, n: int) -> np.ndarray:
    """(n, groups): the option's `shares`, or else the data's `sizes`."""
    chosen = options_of(table).shares or sizes
    assert chosen is not None
    return np.broadcast_to(np.asarray(chosen, float), (n, table.groups))


def selection_at(table: ParameterTable, theta: np.ndarray, sizes: np.ndarray | None) -> Selection:
    return Selection(People.of(table, table.row_values(theta), sizes_for(table, sizes, len(theta))))


def _at_once(table: ParameterTable) -> int:
    numbers = len(table.layout.names) ** 2 + 100 * len(table.threshold_items)
    return max(1, _NUMBERS_AT_ONCE // (table.groups * numbers))


@np.errstate(all="ignore")
def values_at(
    table: ParameterTable, names: Sequence[str], rows: np.ndarray, sizes: np.ndarray | None = None
) -> np.ndarray:
    """(names, n), from the values (n, rows) of the table's parameters."""
    found, sizes = np.empty((len(names), len(rows))), sizes_for(table, sizes, len(rows))
    for first in range(0, len(rows), step := _at_once(table)):
        part = slice(first, first + step)
        people = People.of(table, rows[part], sizes[part])
        selection, of_subject = Selection(people), cache(partial(effect_sizes, people))
        for name, out in zip(names, found[:, part], strict=True):
            if (key := catalogue(table)[name]).is_effect_size:
                value = of_subject(key.subject)[key.measure]
                out[:] = value if key.group is None else value[:, key.group]
            else:
                out[:] = selection.value(key)
    return np.where(abs(found) < _ROUNDING, 0, found)


@np.errstate(all="ignore")
def with_gradients(
    table: ParameterTable, names: Sequence[str], theta: np.ndarray, sizes: np.ndarray | None
) -> list[Quantity]:
    """Each quantity at `theta` (reps, free), with its gradient by free parameter.

    A quantity is found again only for the moves of parameters that it reads.
    """
    reads = [_reads(table, name) for name in names]
    free, reps = np.unique(np.concatenate(reads)), len(theta)
    is_read = np.zeros((len(names), table.size), bool)
    for row, own in zip(is_read, reads, strict=True):
        row[own] = True
    steps, sizes = _STEP * _units(table, theta), sizes_for(table, sizes, reps)
    slopes = np.empty((len(names), len(free) * reps))
    for first in range(0, slopes.shape[1], count := max(1, _at_once(table) // 2)):
        move, rep = np.divmod(np.arange(first, min(first + count, slopes.shape[1])), reps)
        step = steps[rep, free[move]]
        change = step[:, None] * (free[move, None] == np.arange(table.size))
        rows = table.row_values(np.concatenate([theta[rep] + change, theta[rep] - change]))
        some = np.flatnonzero(is_read[:, np.unique(free[move])].any(axis=1))
        values = values_at(
            table, [names[i] for i in some.tolist()], rows, np.tile(sizes[rep], (2, 1))
        )
        slopes[some, first : first + count] = np.subtract(*np.split(values, 2, 1)) / (2 * step)
    centre = values_at(table, names, table.row_values(theta), sizes)
    by_name = slopes.reshape(len(names), len(free), reps)
    return [
        (value, DenseGradient(zip(own.tolist(), each[free.searchsorted(own)], strict=True)))
        for value, own, each in zip(centre, reads, by_name, strict=True)
    ]


def _reads(table: ParameterTable, name: str) -> np.ndarray:
    """Its free parameters. A group's effect size reads only its own and the reference group's."""
    key = catalogue(table)[name]
    free = _free_by_group(table, variables_of(table, key))
    found = np.unique(free[[0, key.group or 0]] if key.measure in OF_FOCAL else free)
    return found[found >= 0]


@lru_cache(maxsize=256)
def _free_by_group(table: ParameterTable, variables: tuple[str, ...]) -> np.ndarray:
    """(groups, any): the free parameters behind these variables, or -1."""
    rows = rows_by_group(table, variables)
    return np.array([table.parameters[row].free for row in rows.flat], int).reshape(rows.shape)


def _units(table: ParameterTable, theta: np.ndarray) -> np.ndarray:
    """(reps, free): how much of each parameter is 1 when it is standardised."""
    variances = table.ram(theta).implied.covariances.diagonal(0, 2, 3).reshape(len(theta), -1)
    known = abs(np.concatenate([table.row_values(theta), variances], axis=1))
    rows = [table.rows[name] for name in table.free_names]
    first, second, p, q = (column[rows] for column in scaling(table))
    units = known[:, first] ** p * known[:, second] ** q
    return np.where((units > 0) & np.isfinite(units), units, 1)
