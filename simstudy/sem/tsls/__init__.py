"""Two-stage least squares with model-implied instruments."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import lru_cache, reduce
from itertools import product
from typing import Any, ClassVar, Literal, Self

import numpy as np

from simstudy.core.errors import InputError, unknown
from simstudy.core.estimates import Status, Test
from simstudy.core.inference import Joint, total
from simstudy.core.sample import Sample
from simstudy.core.settings import Names
from simstudy.core.solution import Gradient
from simstudy.sem.defaults import table_revision
from simstudy.sem.generic import generic_moments
from simstudy.sem.method import SemMethod
from simstudy.sem.quantities import plan
from simstudy.sem.roles import Roles
from simstudy.sem.slopes import free_parameters
from simstudy.sem.solved import Solved, variances_given_paths
from simstudy.sem.syntax import read
from simstudy.sem.table import ParameterTable
from simstudy.sem.tsls.covariances import GroupParts, white
from simstudy.sem.tsls.equations import (
    Equation,
    check_separate,
    explained_equations,
    mean_equations,
    variables_of,
)
from simstudy.sem.tsls.index import SHARED, System, system_of
from simstudy.sem.tsls.system import Fitted, fit_system

_Instruments = tuple[tuple[str, tuple[str, ...]], ...]
STANDARD_ERRORS = {
    "groupwise": "a residual variance for each group",
    "pooled": "one residual variance for all groups",
    "hc0": "HC0 standard errors",
}


@dataclass(frozen=True, kw_only=True)
class SolvedSystem(Solved):
    """The last axis of `part_df` runs over the equations, whose coefficients share theirs."""

    homes: tuple[int, ...]  # each wanted coefficient's equation
    equations: tuple[Equation, ...]

    def variance(self, gradient: Gradient) -> tuple[np.ndarray, np.ndarray | None]:
        """Of many groups, only those that have a part in it."""
        if not (isinstance(self.parts, GroupParts) and gradient):
            return super().variance(gradient)
        groups, pairs = self.parts.groups_of(gradient), product(gradient.items(), repeat=2)
        variances = total(x * y * self.parts[:, groups, a, b].T for (a, x), (b, y) in pairs)
        return variances, None if self.part_df is None else self._least_df([gradient], groups)

    def joint(self, gradients: Sequence[Gradient]) -> Joint:
        if isinstance(self.parts, GroupParts):
            return self.parts.joint(gradients)
        return super().joint(gradients)

    def _least_df(self, gradients: Sequence[Gradient], groups: Any = slice(None)) -> np.ndarray:
        assert self.part_df is not None
        equations = {self.homes[a] for gradient in gradients for a in gradient}
        return reduce(np.minimum, (self.part_df[:, groups, j].T for j in equations))


class LeastSquares(SemMethod):
    """What 2SLS and OLS share: they estimate the coefficients of equations."""

    estimates_variances: ClassVar[bool] = False

    se: Literal["groupwise", "pooled", "hc0"] = "groupwise"

    @property
    def needs_rows(self) -> bool:
        return self.se == "hc0"

    def on_moments(self) -> Self:
        return self.model_copy(update={"se": "groupwise"}) if self.needs_rows else self

    def wanted(self, table: ParameterTable, names: Sequence[str]) -> tuple[int, ...]:
        """The free parameters that the quantities `names` need, none being standardised."""
        if plan(table, tuple(names)).variances:
            name = next(name for name in names if plan(table, (name,)).variances)
            raise InputError(
                f"'{name}' is standardised, but 2SLS and OLS estimate no variances and so have no "
                "standard error for it; use ml or sam"
            )
        return free_parameters(table, tuple(names))


class TSLS(LeastSquares):
    """2SLS on each equation, for all groups together.

    `se` is "groupwise" (a residual variance for each group, and t and F tests), "hc0", or "pooled"
    (one variance, z tests, and the classical Sargan tests with their plain sum). `instruments`
    replaces those of the equations that it names, as the model's `|~` lines do. They may be
    variables that the model does not contain.
    """

    instruments: dict[str, Names] = {}

    @property
    def revision(self) -> int:
        return table_revision(self.model, self.equal, self.partial) if self.se == "pooled" else 2

    def _chosen(self) -> _Instruments:
        chosen: dict[str, tuple[str, ...]] = {}
        syntax = read(self.model)
        indicators = Roles.of(syntax.terms).indicators if syntax.instruments else {}
        measured = {names[0]: latent for latent, names in indicators.items()}
        for outcome, instruments in syntax.instruments:
            name = measured.get(outcome, outcome)  # lavaan names an equation by its marker
            if name in self.instruments:
                raise InputError(f"instruments.{name}: the model gives them too, with |~")
            chosen[name] = chosen.get(name, ()) + instruments
        return tuple((chosen | self.instruments).items())

    def variables(self, table: ParameterTable) -> tuple[str, ...]:
        return variables_of(table, dict(self._chosen()))

    def check_available(self, table: ParameterTable, variables: Collection[str]) -> None:
        for name, instruments in self._chosen():
            if absent := set(instruments).difference(variables, table.layout.names):
                message = unknown("variable", min(absent), variables)
                raise InputError(f"instruments.{name}: {message}")

    def equations(self, table: ParameterTable) -> tuple[Equation, ...]:
        return self.equations_for(table, ())

    def equations_for(self, table: ParameterTable, wanted: tuple[int, ...]) -> tuple[Equation, ...]:
        """With those of the means among the `wanted` parameters."""
        return _system(table, self._chosen(), wanted).equations

    def estimable(self, table: ParameterTable) -> tuple[str, ...]:
        """The names of the free parameters that the equations estimate."""
        equations = self.equations(table)
        return tuple(table.free_names[f] for e in equations for f in e.parameters if f >= 0)

    def check(self, table: ParameterTable) -> None:
        _system(table, self._chosen(), self.wanted(table, self.names_needed(table)))

    def solve(self, sample: Sample, names: Sequence[str]) -> SolvedSystem:
        table = self.table(len(sample.groups))
        system = _system(table, self._chosen(), self.wanted(table, names))
        return solve_system(table, system, sample, self.se)

    def covariances_held(self, table: ParameterTable, names: Sequence[str]) -> int:
        system = _system(table, self._chosen(), self.wanted(table, names))
        return table.groups * (len(system.tables.wanted) ** 2 + len(system.equations))

    def heading(self) -> str:
        return f"Two-stage least squares, with {STANDARD_ERRORS[self.se]}"

    def model_notes(self, table: ParameterTable) -> list[str]:
        equations = self.equations(table)
        why = "just identified, with as many instruments as coefficients"
        if equations and not any(e.df for e in equations):
            return [f"There is no J or Sargan test, since every equation is {why}."]
        if exact := [e.name for e in equations if not e.df and e.instruments]:
            return [f"There is no Sargan test for {', '.join(exact)}: each is {why}."]
        return []

    def variances(self, solved: Solved, sample: Sample) -> np.ndarray:
        table = solved.table
        covariances = sample.moments(table.layout.observed).covariances[0]
        effects = table.ram(np.nan_to_num(solved.theta)).implied.effects[0]
        return np.array(
            [variances_given_paths(table, g, effects[g], s) for g, s in enumerate(covariances)]
        )


def solve_system(table: ParameterTable, system: System, sample: Sample, se: str) -> SolvedSystem:
    equations, variables, index = system[:3]
    fitted = fit_system(index, sample.moments(variables), se == "pooled", with_forms=se == "hc0")
    theta = np.full((table.size + 1, len(sample)), np.nan)
    theta[system.parameters] = fitted.coefficients.T
    wanted = list(system.wanted.values())
    parts: Any = fitted.parts.transpose(0, 3, 1, 2)
    if se == "hc0":
        parts = white(fitted.forms, index.wanted[:, 0], sample.rows(variables))
    if any(each.group != SHARED for each in wanted):
        parts = GroupParts(parts, fitted.gains, wanted)
    singular = (fitted.calibration[:, 2] != 0) | ~np.isfinite(fitted.calibration[:, 1])
    return SolvedSystem(
        table,
        theta[:-1].T,
        tuple(system.wanted),
        parts,
        status=np.where(singular, Status.SINGULAR, Status.OK).astype(np.int8),
        tests=_tests(equations, fitted, se == "pooled"),
        part_df=fitted.residual_df.mT if se == "groupwise" else None,
        homes=tuple(each.equation for each in wanted),
        equations=equations,
    )


@lru_cache(maxsize=64)
def _identified(table: ParameterTable, chosen: _Instruments) -> tuple[Equation, ...]:
    """The equations of the explained variables, once it is clear that some data could fit them."""
    equations = explained_equations(table, dict(chosen))
    variables = variables_of(table, dict(chosen))
    moments = generic_moments(table, len(variables))

    def is_singular(some: tuple[Equation, ...]) -> bool:
        if any(equation.df < 0 for equation in some):
            return True
        return bool(
            fit_system(system_of(some, variables, ()).tables, moments, True).calibration[0, 2]
        )

    if equations and is_singular(equations):
        equation = next(equation for equation in equations if is_singular((equation,)))
        raise InputError(
            f"the equation of {equation.name} has too few instruments to be estimated; "
            f"it has {', '.join(equation.instruments) or 'none'}"
        )
    return equations


@lru_cache(maxsize=64)
def _system(table: ParameterTable, chosen: _Instruments, wanted: tuple[int, ...]) -> System:
    """The equations with their index, once it is clear that they estimate what is wanted."""
    variables = variables_of(table, dict(chosen))
    equations = _identified(table, chosen) + mean_equations(table, variables, wanted)
    if not equations:
        raise InputError("the model has no loading or regression for 2SLS to estimate")
    check_separate(table, equations, "2SLS")
    if others := set(wanted).difference(*(equation.parameters for equation in equations)):
        name = table.free_names[min(others)]
        if table.parameters[table.rows[name]].op == "~~":
            raise InputError(f"2SLS does not estimate variances or covariances, such as '{name}'")
        raise InputError(
            f"2SLS estimates '{name}' only if the markers' intercepts are fixed; write, for "
            "instance, 'x1 ~ 0*1' for the marker and 'f ~ 1' for its latent variable"
        )
    return system_of(equations, variables, wanted)


def _tests(equations: tuple[Equation, ...], fitted: Fitted, pooled: bool) -> dict[str, Test]:
    """Sargan's J: calibrated, plainly summed if `pooled`, and for each overidentified equation."""
    tested = {j: e for j, e in enumerate(equations) if e.df}
    if not tested:
        return {}
    ones, (mean, half_variance, _) = np.ones(len(fitted.sargan)), fitted.calibration.T
    j_sum = sum((fitted.sargan[:, j, 0] for j in tested), 0 * ones)
    with np.errstate(all="ignore"):
        tests = {"j": Test(j_sum * mean / half_variance, mean**2 / half_variance)}
    if pooled:
        tests["j_sum"] = Test(j_sum, sum(e.df for e in equations) * ones)
    for j, e in tested.items():
        tests[f"sargan_{e.name}"] = Test(fitted.sargan[:, j, 1].copy(), e.df * ones)
    return tests
