"""The parameter table of an analysis model, and quantities defined on its parameters."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from simstudy.core.errors import InputError, unknown
from simstudy.core.expressions import Expression
from simstudy.sem.ram import Layout, Ram


class Parameter(NamedTuple):
    """One row of the table. An intercept is `lhs ~ 1`."""

    lhs: str
    op: str
    rhs: str
    group: int  # counted from 0
    label: str
    free: int  # its place among the free parameters, or -1
    value: float  # if it is fixed

    @property
    def name(self) -> str:
        """As in lavaan's `coef()`: `f=~x2`, or `x2~1.g2` in the second group."""
        return f"{self.lhs}{self.op}{self.rhs}" + (f".g{self.group + 1}" if self.group else "")


Quantity = tuple[Any, dict[int, Any]]
"""A value, and its derivatives by free parameter."""


@dataclass(frozen=True, eq=False)
class ParameterTable:
    """Every group has the same entries in the same order; `parameters` runs group by group.

    The moments of `covariates` are free here, so that FIML can use rows that lack one. With
    complete covariates they come out at their sample values, where lavaan fixes them. They do not
    count as parameters of the model.
    """

    layout: Layout
    groups: int
    parameters: tuple[Parameter, ...]
    definitions: Mapping[str, Expression]  # each after those that it reads
    defined: tuple[str, ...]  # in the order written
    covariates: tuple[str, ...]
    has_means: bool

    @cached_property
    def positions(self) -> np.ndarray:
        """(entries, 3): each entry's Position."""
        first_group = self.parameters[: len(self.parameters) // self.groups]
        return np.array([self.layout.position(*parameter[:3]) for parameter in first_group])

    @cached_property
    def free(self) -> np.ndarray:
        """(groups, entries): each entry's free parameter, or -1."""
        return np.array([p.free for p in self.parameters]).reshape(self.groups, -1)

    @cached_property
    def fixed(self) -> np.ndarray:
        """(groups, entries): each entry's fixed value, or NaN."""
        return np.array([p.value for p in self.parameters]).reshape(self.groups, -1)

    @cached_property
    def size(self) -> int:
        """The number of free parameters, with the covariates' moments."""
        return int(self.free.max()) + 1

    @property
    def covariate_columns(self) -> list[int]:
        return [self.layout.index[name] for name in self.covariates]

    def moment_count(self, variables: int) -> int:
        return self.groups * variables * (variables + 1 + 2 * self.has_means) // 2

    @property
    def df(self) -> int:
        return self.moment_count(len(self.layout.observed)) - self.size

    @cached_property
    def pattern(self) -> tuple[np.ndarray, np.ndarray]:
        """Where A and S can be nonzero, in some group."""
        ram = Ram.filled(self.layout, self.positions, (self.fixed != 0).sum(axis=0))
        return ram.paths > 0, ram.residuals > 0

    def values(self, theta: np.ndarray) -> np.ndarray:
        """(..., groups, entries): every entry's value, given free parameters (..., size)."""
        padded = np.concatenate([theta, np.zeros((*theta.shape[:-1], 1))], axis=-1)
        return np.where(self.free < 0, self.fixed, padded[..., self.free])

    def ram(self, theta: np.ndarray) -> Ram:
        return Ram.filled(self.layout, self.positions, self.values(theta))

    @cached_property
    def rows(self) -> dict[str, int]:
        """The row of `parameters` that each name or label stands for."""
        rows = {p.label: i for i, p in reversed(list(enumerate(self.parameters))) if p.label}
        for i, p in enumerate(self.parameters):
            rows[p.name] = i
            if p.op == "~~":
                rows[p._replace(lhs=p.rhs, rhs=p.lhs).name] = i
        return rows

    @cached_property
    def free_names(self) -> tuple[str, ...]:
        """Each free parameter's label, or else the name of its first row."""
        names = {p.free: p.label or p.name for p in reversed(self.parameters)}
        return tuple(names[i] for i in range(self.size))

    def indicators(self, latent: str) -> list[str]:
        """Those with a fixed loading in the first group, then free ones, then those fixed at 0."""
        loadings = [p for p in self.parameters if p[:2] == (latent, "=~") and p.group == 0]
        return [p.rhs for p in sorted(loadings, key=lambda p: (p.value == 0, p.free >= 0))]

    def marker(self, latent: str) -> str:
        return self.indicators(latent)[0]

    @cached_property
    def own_names(self) -> tuple[str, ...]:
        """The free parameters, without the covariates' moments."""
        own = {p.free for p in self.parameters if p.free >= 0 and p.lhs not in self.covariates}
        return tuple(self.free_names[i] for i in sorted(own))

    def reads(self, names: Sequence[str]) -> dict[str, int]:
        """The parameters that the quantities `names` depend on, each with its row."""
        needed = dict.fromkeys(names)
        for name in reversed(list(self.definitions)):
            if name in needed:
                needed |= dict.fromkeys(self.definitions[name].names)
        for name in names:
            if name not in self.definitions and name.replace(" ", "") not in self.rows:
                raise InputError(unknown("estimand", name, [*self.defined, *self.free_names]))
        rows = {name: self.rows.get(name.replace(" ", "")) for name in needed}
        return {name: row for name, row in rows.items() if row is not None}

    def quantities(self, names: Sequence[str], read: Mapping[str, Quantity]) -> list[Quantity]:
        """The quantities `names`, from a Quantity for each parameter that they read."""
        values = {name: value for name, (value, _) in read.items()}
        gradients = {name: gradient for name, (_, gradient) in read.items()}
        for name, expression in self.definitions.items():
            if all(
                n in values for n in expression.names if n in self.rows or n in self.definitions
            ):
                values[name], gradients[name] = expression.differentiate(values, gradients)
        return [(values[name], gradients[name]) for name in names]
