"""Two-stage least squares with model-implied instruments."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import ClassVar, Literal, Self

import numpy as np

from simstudy.core.errors import InputError
from simstudy.core.estimates import Status, Test
from simstudy.core.sample import Rows, Sample
from simstudy.core.settings import Names
from simstudy.sem.defaults import table_revision
from simstudy.sem.method import SemMethod, free_parameters, generic_point
from simstudy.sem.solved import Solved, variances_given_paths
from simstudy.sem.table import ParameterTable
from simstudy.sem.tsls.equations import Equation, equations_of
from simstudy.sem.tsls.system import EquationIndex, Fitted, fit_system, index_equations

_Instruments = tuple[tuple[str, tuple[str, ...]], ...]
STANDARD_ERRORS = {
    "groupwise": "a residual variance for each group",
    "pooled": "one residual variance for all groups",
    "hc0": "HC0 standard errors",
}


@dataclass(frozen=True, kw_only=True)
class SolvedSystem(Solved):
    equations: tuple[Equation, ...]
    coefficients: np.ndarray  # (reps, coefficients) of all equations, end to end


class LeastSquares(SemMethod):
    """What 2SLS and OLS share: they estimate the coefficients of equations."""

    estimates_variances: ClassVar[bool] = False

    se: Literal["groupwise", "pooled", "hc0"] = "groupwise"

    @property
    def needs_rows(self) -> bool:
        return self.se == "hc0"

    def on_moments(self) -> Self:
        return self.model_copy(update={"se": "groupwise"}) if self.needs_rows else self


class TSLS(LeastSquares):
    """2SLS on each equation, for all groups together.

    `se` is "groupwise" (a residual variance for each group, and t and F tests), "hc0", or "pooled"
    (one variance, z tests, and the classical Sargan tests with their plain sum). `instruments`
    replaces those of the equations that it names.
    """

    instruments: dict[str, Names] = {}

    @property
    def revision(self) -> int:
        return table_revision(self.model, self.equal, self.partial) if self.se == "pooled" else 2

    def equations(self, table: ParameterTable) -> tuple[Equation, ...]:
        return _system(table, tuple(self.instruments.items()), ())[0]

    def equations_for(self, table: ParameterTable, wanted: tuple[int, ...]) -> tuple[Equation, ...]:
        """With those of the means among the `wanted` parameters."""
        return _system(table, tuple(self.instruments.items()), wanted)[0]

    def estimable(self, table: ParameterTable) -> tuple[str, ...]:
        """The names of the free parameters that the equations estimate."""
        equations = self.equations(table)
        return tuple(table.free_names[f] for e in equations for f in e.parameters if f >= 0)

    def check(self, table: ParameterTable) -> None:
        wanted = free_parameters(table, self.names_needed(table))
        _system(table, tuple(self.instruments.items()), wanted)

    def solve(self, sample: Sample, names: Sequence[str]) -> SolvedSystem:
        table = self.table(len(sample.groups))
        wanted = free_parameters(table, tuple(names))
        equations, plan = _system(table, tuple(self.instruments.items()), wanted)
        return solve_system(table, equations, plan, sample, table.layout.observed, self.se)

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


def solve_system(
    table: ParameterTable,
    equations: tuple[Equation, ...],
    plan: EquationIndex,
    sample: Sample,
    variables: tuple[str, ...],
    se: str,
) -> SolvedSystem:
    """Fit equations whose forms combine `variables`."""
    fitted = fit_system(plan, sample.moments(variables), se == "pooled", with_influence=se == "hc0")
    theta = np.full((table.size + 1, len(sample)), np.nan)
    theta[[free for e in equations for free in e.parameters]] = fitted.coefficients.T
    wanted = tuple(equations[j].parameters[t] for j, t in plan.wanted.tolist())
    parts = fitted.parts.swapaxes(1, 2)
    if se == "hc0":
        parts = _hc0(plan, fitted, sample.rows(variables))
    singular = (fitted.calibration[:, 2] != 0) | ~np.isfinite(fitted.calibration[:, 1])
    return SolvedSystem(
        *(table, theta[:-1].T, wanted, parts),
        status=np.where(singular, Status.SINGULAR, Status.OK).astype(np.int8),
        tests=_tests(equations, fitted, se == "pooled"),
        part_df=fitted.residual_df[:, plan.wanted[:, 0]].mT if se == "groupwise" else None,
        equations=equations,
        coefficients=fitted.coefficients,
    )


@lru_cache(maxsize=64)
def _system(
    table: ParameterTable, instruments: _Instruments, wanted: tuple[int, ...]
) -> tuple[tuple[Equation, ...], EquationIndex]:
    """The equations and their plan, once it is clear that they estimate what is wanted."""
    equations = equations_of(table, dict(instruments), wanted)
    for equation in equations:
        alone = index_equations((equation,), table.layout.observed, ())
        if equation.df < 0 or fit_system(alone, generic_point(table)[1], True).calibration[0, 2]:
            raise InputError(
                f"the equation of {equation.name} has too few instruments to be estimated; "
                f"it has {', '.join(equation.instruments) or 'none'}"
            )
    if others := set(wanted).difference(*(equation.parameters for equation in equations)):
        name = table.free_names[min(others)]
        if table.parameters[table.rows[name]].op == "~~":
            raise InputError(f"2SLS does not estimate variances or covariances, such as '{name}'")
        raise InputError(
            f"2SLS estimates '{name}' only if the markers' intercepts are fixed; write, for "
            "instance, 'x1 ~ 0*1' for the marker and 'f ~ 1' for its latent variable"
        )
    return equations, index_equations(equations, table.layout.observed, wanted)


def _tests(equations: tuple[Equation, ...], fitted: Fitted, pooled: bool) -> dict[str, Test]:
    """Sargan's J: calibrated, plainly summed if `pooled`, and for each overidentified equation."""
    tested = {j: e for j, e in enumerate(equations) if e.df}
    if not tested:
        return {}
    ones, (mean, half_variance, _) = np.ones(len(fitted.sargan)), fitted.calibration.T
    total = sum((fitted.sargan[:, j, 0] for j in tested), 0 * ones)
    with np.errstate(all="ignore"):
        tests = {"j": Test(total * mean / half_variance, mean**2 / half_variance)}
    if pooled:
        tests["j_sum"] = Test(total, sum(e.df for e in equations) * ones)
    for j, e in tested.items():
        tests[f"sargan_{e.name}"] = Test(fitted.sargan[:, j, 1].copy(), e.df * ones)
    return tests


def _hc0(plan: EquationIndex, fitted: Fitted, rows: Rows) -> np.ndarray:
    """White's covariances: the cross-products of each row's influence times its residual."""
    complete = ~np.isnan(rows.values).any(axis=2)
    x = np.concatenate([np.nan_to_num(rows.values), np.ones((*complete.shape, 1))], axis=2)
    residuals = np.repeat(plan.outcomes[None], len(x), axis=0)
    for j, own in enumerate(map(slice, plan.first_coefficient, plan.first_coefficient[1:])):
        residuals[:, j] -= np.einsum(
            "rt,tgi->rgi", fitted.coefficients[:, own], plan.regressors[own]
        )
    parts = []
    for g in range(plan.outcomes.shape[1]):
        member = (complete & (rows.group == g))[:, :, None]
        terms = (x @ fitted.influence[:, :, g].mT) * (x @ residuals[:, plan.wanted[:, 0], g].mT)
        parts.append((terms * member).mT @ terms)
    return np.stack(parts, axis=1)
