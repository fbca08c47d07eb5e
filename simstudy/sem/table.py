"""The parameter table of an analysis model."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np

from simstudy.core.expressions import Expression
from simstudy.sem.implied import reachable
from simstudy.sem.quantities import Formula, Quantity, plan
from simstudy.sem.ram import Layout, Ram

if TYPE_CHECKING:
    from simstudy.sem.impact import Request

Parameterization = Literal["delta", "theta"]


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


class Section(NamedTuple):
    """Rows of one kind, of which every group has the same k."""

    rows: np.ndarray  # (groups, k) their places in `parameters`
    free: np.ndarray  # (groups, k) each one's free parameter, or -1
    fixed: np.ndarray  # (groups, k) each one's fixed value, or NaN

    def values(self, theta: np.ndarray) -> np.ndarray:
        """(..., groups, k), given free parameters (..., size)."""
        padded = np.concatenate([theta, np.zeros((*theta.shape[:-1], 1))], axis=-1)
        return np.where(self.free < 0, self.fixed, padded[..., self.free])


class Constraint(NamedTuple):
    """A function of the parameters that must be 0, or else at least 0."""

    text: str  # as the user wrote it
    formula: Formula
    is_equality: bool


@dataclass(frozen=True, eq=False)
class ParameterTable:
    """`parameters` has the entries of A and S group by group, in the same order in every group.

    The groups' thresholds follow, and then their scale factors. Under the delta parameterisation
    an ordered variable's residual variance follows from its scale factor, and under theta the
    reverse. The one that follows is listed as fixed at 0.

    The moments of `covariates` are free here, so that FIML can use rows that lack one. With
    complete covariates they come out at their sample values, where lavaan fixes them. They do not
    count as parameters of the model.
    """

    layout: Layout
    groups: int
    parameters: tuple[Parameter, ...]
    definitions: Mapping[str, Expression]
    defined: tuple[str, ...]  # in the order written
    covariates: tuple[str, ...]
    has_means: bool
    categories: Mapping[str, int] = field(default_factory=dict)  # in the order of the layout
    parameterization: Parameterization = "delta"
    constraints: tuple[Constraint, ...] = ()  # besides fixed values and shared parameters
    start_values: Mapping[int, float] = field(default_factory=dict)  # by free parameter
    impact: "Request | None" = None  # what the method's option `impact` asks for

    @cached_property
    def _sections(self) -> list[Section]:
        ordinal = [sum(self.categories.values()) - len(self.categories), len(self.categories)]
        ends = np.cumsum([len(self.parameters) // self.groups - sum(ordinal), *ordinal])
        free = np.array([p.free for p in self.parameters])
        fixed = np.array([p.value for p in self.parameters])
        parts = np.split(np.arange(len(free)), self.groups * ends[:2])
        return [Section(rows := p.reshape(self.groups, -1), free[rows], fixed[rows]) for p in parts]

    @property
    def entries(self) -> Section:
        """Those of A and S."""
        return self._sections[0]

    @property
    def thresholds(self) -> Section:
        return self._sections[1]

    @property
    def scales(self) -> Section:
        return self._sections[2]

    @property
    def free(self) -> np.ndarray:
        """(groups, entries): each entry's free parameter, or -1."""
        return self.entries.free

    @property
    def fixed(self) -> np.ndarray:
        """(groups, entries): each entry's fixed value, or NaN."""
        return self.entries.fixed

    @cached_property
    def positions(self) -> np.ndarray:
        """(entries, 3): each entry's Position."""
        first_group = self.parameters[: self.free.shape[1]]
        return np.array([self.layout.position(*parameter[:3]) for parameter in first_group])

    @cached_property
    def variance_entries(self) -> np.ndarray:
        """(variables,): the entry that is each one's (residual) variance."""
        _, row, column = self.positions.T
        at = np.flatnonzero(row == column)
        return at[np.argsort(row[at])]

    @cached_property
    def ordered_columns(self) -> np.ndarray:
        """The ordered variables' places in the layout."""
        return np.array([self.layout.index[name] for name in self.categories], int)

    @cached_property
    def threshold_items(self) -> np.ndarray:
        """(thresholds,): which of the ordered variables each belongs to."""
        counts = np.array(list(self.categories.values()), int) - 1
        return np.repeat(np.arange(len(counts)), counts)

    @cached_property
    def implied_rows(self) -> np.ndarray:
        """(groups, ordered variables): the rows that follow from the others."""
        if self.parameterization == "theta" or not self.categories:
            return self.scales.rows
        return self.entries.rows[:, self.variance_entries[self.ordered_columns]]

    @cached_property
    def size(self) -> int:
        """The number of free parameters, with the covariates' moments."""
        return max(int(section.free.max(initial=-1)) for section in self._sections) + 1

    @cached_property
    def starts(self) -> np.ndarray:
        """(free,): the starting values that the model gives, or NaN."""
        starts = np.full(self.size, np.nan)
        starts[list(self.start_values)] = list(self.start_values.values())
        return starts

    @property
    def covariate_columns(self) -> list[int]:
        return [self.layout.index[name] for name in self.covariates]

    def moment_count(self, variables: int) -> int:
        return self.groups * variables * (variables + 1 + 2 * self.has_means) // 2

    @cached_property
    def is_equality(self) -> np.ndarray:
        """(constraints,)"""
        return np.array([constraint.is_equality for constraint in self.constraints], bool)

    @property
    def equalities(self) -> int:
        """How many of the `constraints` are equalities."""
        return int(self.is_equality.sum())

    def are_equal(self, rows: Iterable[int]) -> bool:
        """Whether these rows are one free parameter, or all fixed at one value."""
        each = [self.parameters[row] for row in rows]
        return len({p.free if p.free >= 0 else (p.value,) for p in each}) == 1

    @property
    def df(self) -> int:
        """An ordered variable has thresholds in place of a mean and a variance."""
        ordinal = self.thresholds.free.size - 2 * self.scales.free.size
        return self.moment_count(len(self.layout.observed)) + ordinal - self.size + self.equalities

    @cached_property
    def pattern(self) -> tuple[np.ndarray, np.ndarray]:
        """Where A and S can be nonzero, in some group."""
        ram = Ram.filled(self.layout, self.positions, (self.fixed != 0).sum(axis=0))
        residuals = ram.residuals > 0
        residuals[self.ordered_columns, self.ordered_columns] = True
        return ram.paths > 0, residuals

    @cached_property
    def causes(self) -> np.ndarray:
        """(m, m): whether j is i itself, or a chain of paths may lead from j to i."""
        return reachable(self.pattern[0]) | np.eye(len(self.layout.names), dtype=bool)

    def only_in(self, entries: np.ndarray) -> list[int]:
        """The free parameters that stand in none but the `entries` that are true."""
        own = np.setdiff1d(self.free[:, entries], self.free[:, ~entries])
        return own[own >= 0].tolist()

    def values(self, theta: np.ndarray) -> np.ndarray:
        """(..., groups, entries): every entry's value, given free parameters (..., size)."""
        values = self.entries.values(theta)
        if self.categories and self.parameterization == "delta":
            values[..., self.implied_rows[0]] = self._residual_variances(values, theta)
        return values

    @np.errstate(all="ignore")
    def _residual_variances(self, values: np.ndarray, theta: np.ndarray) -> np.ndarray:
        """Those that make each ordered variable's variance, given the covariates, 1 / scale^2."""
        at = self.ordered_columns
        effects, covariances = self.given_covariates(values).implied
        left = self.scales.values(theta) ** -2.0 - covariances[..., at, at]
        if np.count_nonzero(self.causes[np.ix_(at, at)]) == len(at):
            return left / effects[..., at, at] ** 2
        return np.linalg.solve(effects[..., at[:, None], at] ** 2, left[..., None])[..., 0]

    @cached_property
    def is_covariate_moment(self) -> np.ndarray:
        """(entries,)"""
        return np.isin(self.positions[:, 1], self.covariate_columns)

    def given_covariates(self, values: np.ndarray) -> Ram:
        """The model with these entries, among cases whose covariates are all 0."""
        given = np.where(self.is_covariate_moment, 0, values)
        return Ram.filled(self.layout, self.positions, given)

    def ram(self, theta: np.ndarray) -> Ram:
        return Ram.filled(self.layout, self.positions, self.values(theta))

    @np.errstate(all="ignore")
    def row_values(self, theta: np.ndarray) -> np.ndarray:
        """(..., rows): the value of each of `parameters`."""
        entries, scales = self.values(theta), self.scales.values(theta)
        if self.categories and self.parameterization == "theta":
            at = self.ordered_columns
            scales = self.given_covariates(entries).implied.covariances[..., at, at] ** -0.5
        parts = entries, self.thresholds.values(theta), scales
        return np.concatenate([p.reshape(*theta.shape[:-1], -1) for p in parts], axis=-1)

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
        first_group = self.parameters[: self.free.shape[1]]
        loadings = [p for p in first_group if p.lhs == latent and p.op == "=~"]
        return [p.rhs for p in sorted(loadings, key=lambda p: (p.value == 0, p.free >= 0))]

    def marker(self, latent: str) -> str:
        return self.indicators(latent)[0]

    @cached_property
    def own_names(self) -> tuple[str, ...]:
        """The free parameters, without the covariates' moments."""
        own = {p.free for p in self.parameters if p.free >= 0 and p.lhs not in self.covariates}
        return tuple(self.free_names[i] for i in sorted(own))

    def reads(self, names: Sequence[str]) -> dict[str, int]:
        """The parameters that the quantities `names` are made of, each with its row."""
        return plan(self, tuple(names)).parameters

    def quantities(self, names: Sequence[str], read: Mapping[str, Quantity]) -> list[Quantity]:
        """The quantities `names`, from a Quantity for each parameter and variance read."""
        return plan(self, tuple(names)).evaluate(read)

    def constraint_values(self, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Their values (reps, constraints), and their Jacobian (reps, constraints, free)."""
        from simstudy.sem.slopes import quantities_at  # which reads this module

        names = tuple({n: None for c in self.constraints for n in c.formula.reads})
        known = dict(zip(names, quantities_at(self, theta, names), strict=True))
        values = np.zeros((len(theta), len(self.constraints)))
        jacobian = np.zeros((*values.shape, self.size))
        for i, constraint in enumerate(self.constraints):
            values[:, i], gradient = constraint.formula(known)
            for free, slope in gradient.items():
                jacobian[:, i, free] = slope
        return values, jacobian
