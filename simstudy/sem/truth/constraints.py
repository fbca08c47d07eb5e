"""An analysis model's constraints, by the rows of its parameter table."""

from collections import defaultdict
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from simstudy.sem.ram import Ram
from simstudy.sem.syntax import CONSTANT
from simstudy.sem.table import ParameterTable


class Constraints(NamedTuple):
    """Arrays have an item for each of the table's rows."""

    fixed: Ram  # the fixed values, with NaN for what is free
    free: np.ndarray  # its free parameter, or -1
    values: np.ndarray  # its fixed value, or NaN
    first: np.ndarray  # the first row that has the same free parameter; itself if it is fixed
    is_constrained: np.ndarray  # it is fixed, or equal to an earlier row
    is_intercept: np.ndarray
    tied: dict[int, list[int]]  # the rows of each `first`
    labelled: dict[str, list[int]]  # the rows of each label


@lru_cache(maxsize=64)
def constraints(table: ParameterTable) -> Constraints:
    starts: dict[int, int] = {}
    first, tied, labelled = [], defaultdict(list), defaultdict(list)
    for row, p in enumerate(table.parameters):
        first.append(row if p.free < 0 else starts.setdefault(p.free, row))
        tied[first[-1]].append(row)
        labelled[p.label].append(row)
    free = np.array([p.free for p in table.parameters])
    is_constrained = (free < 0) | (np.arange(len(first)) != first)
    is_constrained[table.implied_rows] = False
    return Constraints(
        Ram.filled(table.layout, table.positions, table.fixed),
        free,
        np.array([p.value for p in table.parameters]),
        np.array(first),
        is_constrained,
        np.array([p.rhs == CONSTANT for p in table.parameters]),
        dict(tied),
        dict(labelled),
    )


def demanded(
    table: ParameterTable, values: np.ndarray, rows: np.ndarray | slice = slice(None)
) -> np.ndarray:
    """What the `values` (..., rows) of some rows would be if the constraints held."""
    found = constraints(table)
    is_fixed = (found.is_constrained & (found.free < 0))[rows]
    return np.where(is_fixed, found.values[rows], values[..., found.first[rows]])
