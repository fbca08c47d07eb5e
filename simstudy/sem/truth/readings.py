"""One reading of the population in an analysis model's terms, and the constraints that it meets."""

from typing import NamedTuple

import numpy as np

from simstudy.sem.quantities import Quantity, evaluated
from simstudy.sem.ram import Ram
from simstudy.sem.table import ParameterTable
from simstudy.sem.truth.algebra import TOLERANCE, same
from simstudy.sem.truth.constraints import demanded


class Reading(NamedTuple):
    """`ram` may have entries that the analysis lacks."""

    ram: Ram
    ordinal: np.ndarray  # (..., rows) the table's thresholds and scale factors

    @property
    def rows(self) -> np.ndarray:
        """(..., rows): the value of each of the table's parameters."""
        entries = self.ram.entries.reshape(*self.ordinal.shape[:-1], -1)
        return np.concatenate([entries, self.ordinal], axis=-1)

    @property
    def with_variances(self) -> np.ndarray:
        """`rows`, followed by each group's total variances."""
        return np.concatenate([self.rows, self.ram.implied.covariances.diagonal(0, 1, 2).ravel()])


def shortfalls(table: ParameterTable, reading: Reading) -> np.ndarray:
    """(constraints,): by how much each of `table.constraints` is missed."""
    if not table.constraints:
        return np.zeros(0)
    names = tuple({name: None for c in table.constraints for name in c.formula.reads})
    values = evaluated(table, names, reading.with_variances[None])
    known: dict[str, Quantity] = {n: (v[0], {}) for n, v in zip(names, values, strict=True)}
    found = [(c.formula(known)[0], c.is_equality) for c in table.constraints]
    return np.array(
        [value if is_equality else np.minimum(value, 0) for value, is_equality in found]
    )


def violations(table: ParameterTable, reading: Reading) -> set[tuple[object, ...]]:
    """The constraints that it does not meet, named alike in all models of the same variables."""
    ram, rows, count = reading.ram, reading.rows, table.free.size
    allowed, names = demanded(table, rows), table.layout.names
    model = Ram.filled(table.layout, table.positions, allowed[:count].reshape(table.free.shape))
    violated = ~np.array([same(model.residuals, ram.residuals), same(model.paths, ram.paths)])
    violated[..., -1] &= table.has_means
    cells = np.argwhere(violated).tolist()
    found: set[tuple[object, ...]] = {(kind, g, names[i], names[j]) for kind, g, i, j in cells}
    found |= {table.parameters[count + k][:4] for k in np.flatnonzero(~same(allowed, rows)[count:])}
    unmet = np.flatnonzero(~(abs(shortfalls(table, reading)) < TOLERANCE))
    return found | {("".join(table.constraints[i].text.split()),) for i in unmet}
