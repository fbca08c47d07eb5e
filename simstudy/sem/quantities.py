"""Quantities made of a model's parameters: `:=` lines, `std(NAME)` and the items' impact."""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from graphlib import CycleError, TopologicalSorter
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from simstudy.core.errors import InputError, unknown
from simstudy.core.expressions import CONSTANTS, STANDARDISED, Expression, parse
from simstudy.sem.impact.names import catalogue, listed, rows_behind

if TYPE_CHECKING:
    from simstudy.sem.table import ParameterTable

Quantity = tuple[Any, dict[int, Any]]
"""A value, and its derivatives by free parameter."""


class DenseGradient(dict[int, Any]):
    """One with so many terms that its variance is best found by matrix products."""


class Formula(NamedTuple):
    """An expression, and the quantity that each of its names stands for."""

    expression: Expression
    bound: Mapping[str, str]

    @property
    def reads(self) -> tuple[str, ...]:
        return tuple(self.bound.values())

    def __call__(self, known: Mapping[str, Quantity]) -> Quantity:
        values = {name: known[meant][0] for name, meant in self.bound.items()}
        gradients = {name: known[meant][1] for name, meant in self.bound.items()}
        return self.expression.differentiate(values, gradients)


class Plan(NamedTuple):
    """How some quantities are computed."""

    names: tuple[str, ...]
    parameters: dict[str, int]  # those that are read, each with its row
    variances: dict[str, tuple[int, int]]  # the total variances that are read: group and variable
    formulas: dict[str, Formula]  # each after those that it reads
    impacts: tuple[str, ...]  # those of the option `impact`, which are read too

    def evaluate(self, read: Mapping[str, Quantity]) -> list[Quantity]:
        known = dict(read)
        for name, formula in self.formulas.items():
            known[name] = formula(known)
        return [known[name] for name in self.names]


class Scaling(NamedTuple):
    """A row's standardised value is value / (first^p * second^q), as lavaan's `std.all`.

    A path from j to i is multiplied by sd_j / sd_i. A residual variance becomes a share of the
    total, and a residual covariance a correlation. `first` and `second` count through the table's
    rows, and then through each group's total variances.
    """

    first: np.ndarray  # (rows,)
    second: np.ndarray
    p: np.ndarray
    q: np.ndarray


@lru_cache(maxsize=64)
def scaling(table: "ParameterTable") -> Scaling:
    m, (is_path, row, column) = len(table.layout.names), table.positions.T
    total = len(table.parameters) + np.arange(table.groups * m).reshape(-1, m)
    residual = table.entries.rows[:, np.append(table.variance_entries, 0)]
    is_covariance = (is_path == 0) & (row != column)
    is_intercept = column == table.layout.constant
    column = np.where(is_intercept, row, column)
    first, second = (np.where(is_covariance, residual[:, i], total[:, i]) for i in (row, column))
    is_variance = (is_path == 0) & ~is_covariance  # divided once, so that a whole is exactly 1
    p = np.where(is_variance, 1, 0.5)
    q = np.select([is_intercept | is_variance, is_path == 1], [0, -0.5], 0.5)
    cut, scaled = table.ordered_columns[table.threshold_items], table.ordered_columns
    sections: list[tuple[Any, ...]] = [
        (first, second, p, q),
        (total[:, cut], total[:, cut], 0.5, 0),
        (total[:, scaled], total[:, scaled], -0.5, 0),
    ]
    columns = zip(*(np.broadcast_arrays(*section) for section in sections), strict=True)
    return Scaling(*(np.concatenate([part.ravel() for part in parts]) for parts in columns))


@np.errstate(all="ignore")  # a negative variance has no standard deviation
def standardized(table: "ParameterTable", values: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """(rows,) from one data set's `row_values`, and its total variances (groups, m)."""
    first, second, p, q = scaling(table)
    known = np.concatenate([values, variances.ravel()])
    return values / (known[first] ** p * known[second] ** q)


@np.errstate(all="ignore")
def evaluated(table: "ParameterTable", names: Sequence[str], known: np.ndarray) -> list[np.ndarray]:
    """The quantities `names`, for each set of `known` rows, which total variances follow."""
    needed, m = plan(table, tuple(names)), len(table.layout.names)
    columns = {name: len(table.parameters) + g * m + i for name, (g, i) in needed.variances.items()}
    read: dict[str, Quantity] = {
        name: (known[:, column], {}) for name, column in (needed.parameters | columns).items()
    }
    if needed.impacts:
        from simstudy.sem.impact.values import values_at  # which reads this module

        values = values_at(table, needed.impacts, known)
        read |= {name: (value, {}) for name, value in zip(needed.impacts, values, strict=True)}
    return [value + np.zeros(len(known)) for value, _ in needed.evaluate(read)]


def formula_of(table: "ParameterTable", expression: Expression) -> Formula:
    """An expression in the model's labels, `:=` lines and standardised values."""
    known = [name for name in expression.names if _is_known(table, _plain(name))]
    if set(expression.names) - set(known) - set(CONSTANTS):
        labels = sorted({p.label for p in table.parameters} - {""})
        expression.check([*labels, *table.definitions, *known])
    return Formula(expression, {name: name for name in known})


def _is_known(table: "ParameterTable", name: str) -> bool:
    return name in table.definitions or name in table.rows


def _plain(name: str) -> str:
    """The name without its spaces, and without `std()`."""
    match = re.fullmatch(STANDARDISED, name := name.replace(" ", ""))
    return match[1] if match else name


def is_standardised(name: str) -> bool:
    return _plain(name) != name.replace(" ", "")


@lru_cache(maxsize=256)
def plan(table: "ParameterTable", names: tuple[str, ...]) -> Plan:
    parameters: dict[str, int] = {}
    variances: dict[str, tuple[int, int]] = {}
    formulas: dict[str, Formula] = {}
    waiting = list(dict.fromkeys(names))
    for name in waiting:  # which grows
        if name in parameters or name in variances or name in formulas:
            continue
        if name in catalogue(table):
            parameters |= rows_behind(table, name)
            continue
        plain = _plain(name)
        if not _is_known(table, plain):
            known = [*table.defined, *table.free_names, *listed(table)]
            raise InputError(unknown("estimand", name if plain in known else plain, known))
        if plain in table.definitions:
            formula = formula_of(table, table.definitions[plain])
            if is_standardised(name):  # as in lavaan, the same function of standardised values
                bound = {key: f"std({_plain(key)})" for key in formula.bound}
                formula = formula._replace(bound=bound)
        elif is_standardised(name):
            formula = _standardising(table, plain, variances)
        else:
            parameters[name] = table.rows[plain]
            continue
        formulas[name] = formula
        waiting += formula.reads
    impacts = tuple(name for name in dict.fromkeys(names) if name in catalogue(table))
    return Plan(names, parameters, variances, _in_order(formulas), impacts)


def _standardising(
    table: "ParameterTable", name: str, variances: dict[str, tuple[int, int]]
) -> Formula:
    """The formula of std(name). The total variances that it reads are added to `variances`."""
    first, second, p, q = (column[table.rows[name]] for column in scaling(table))
    bound = {"value": name}
    for key, index in ("a", int(first)), ("b", int(second)):
        if index < len(table.parameters):
            bound[key] = table.parameters[index].name
        else:
            group, variable = divmod(index - len(table.parameters), len(table.layout.names))
            bound[key] = f"var({table.layout.names[variable]}).g{group + 1}"
            variances[bound[key]] = group, variable
    return Formula(parse(f"value / (a^{p} * b^{q})"), bound)


def _in_order(formulas: dict[str, Formula]) -> dict[str, Formula]:
    graph = {name: [n for n in f.reads if n in formulas] for name, f in formulas.items()}
    try:
        return {name: formulas[name] for name in TopologicalSorter(graph).static_order()}
    except CycleError as error:
        raise InputError(f"these define each other: {', '.join(error.args[1])}") from None
