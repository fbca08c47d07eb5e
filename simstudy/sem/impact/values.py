"""The quantities of the option `impact` at given parameters, with their gradients.

They pass through integrals and roots, so the gradients are central differences.
"""

from collections.abc import Sequence
from functools import cache, partial

import numpy as np

from simstudy.sem.impact.effect_sizes import effect_sizes
from simstudy.sem.impact.names import catalogue, options_of, rows_behind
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
    numbers = len(table.layout.names) ** 2 + 100 * table.thresholds.rows.size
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
    """Each quantity at `theta` (reps, free), with its gradient by free parameter."""
    reads = [
        sorted({table.parameters[row].free for row in rows_behind(table, name).values()} - {-1})
        for name in names
    ]
    free = sorted(set().union(*reads))
    moves = np.zeros((len(free), table.size))
    moves[np.arange(len(free)), free] = 1
    moves = np.concatenate([np.zeros((1, table.size)), moves, -moves])
    steps, sizes = _STEP * _units(table, theta), sizes_for(table, sizes, len(theta))
    values = np.empty((len(names), len(theta) * len(moves)))
    for first in range(0, values.shape[1], step := _at_once(table)):
        rep, move = np.divmod(np.arange(first, min(first + step, values.shape[1])), len(moves))
        rows = table.row_values(theta[rep] + steps[rep] * moves[move])
        values[:, first : first + step] = values_at(table, names, rows, sizes[rep])
    centre, up, down = np.split(values.reshape(len(names), len(theta), -1), [1, 1 + len(free)], 2)
    slopes, place = (up - down) / (2 * steps[:, free]), {f: k for k, f in enumerate(free)}
    return [
        (centre[i, :, 0], DenseGradient({f: slopes[i, :, place[f]] for f in own}))
        for i, own in enumerate(reads)
    ]


def _units(table: ParameterTable, theta: np.ndarray) -> np.ndarray:
    """(reps, free): how much of each parameter is 1 when it is standardised."""
    variances = table.ram(theta).implied.covariances.diagonal(0, 2, 3).reshape(len(theta), -1)
    known = abs(np.concatenate([table.row_values(theta), variances], axis=1))
    rows = [table.rows[name] for name in table.free_names]
    first, second, p, q = (column[rows] for column in scaling(table))
    units = known[:, first] ** p * known[:, second] ** q
    return np.where((units > 0) & np.isfinite(units), units, 1)
