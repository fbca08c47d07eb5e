"""An analysis model's constraints, by the rows of its parameter table."""

from collections import defaultdict
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from simstudy.sem.ram import Ram
from simstudy.sem.table import ParameterTable


class Constraints(NamedTuple):
    """Arrays have an item for each of the table's rows."""

    fixed: Ram  # the fixed values, with NaN for what is free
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
    return Constraints(
        table.ram(np.full(table.size, np.nan)),
        np.array(first),
        (table.free.ravel() < 0) | (np.arange(len(first)) != first),
        np.tile(table.positions[:, 2] == table.layout.constant, table.groups),
        dict(tied),
        dict(labelled),
    )


def demanded(
    table: ParameterTable, values: np.ndarray, rows: np.ndarray | slice = slice(None)
) -> np.ndarray:
    """What the `values` (..., rows) of some rows would be if the constraints held."""
    others = values[..., constraints(table).first[rows]]
    return np.where(table.free.ravel()[rows] < 0, table.fixed.ravel()[rows], others)
